"""Runs plain patterns on Python's `re`, which replaces in C where RE2's binding loops in Python.

A pattern is plain if each alternative is a row of single characters or classes, of which only the last may
have a `+`. That never matches the empty string and never backtracks far, so on ASCII text both engines
agree and take linear time. RE2 itself says which characters each class holds.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

_CHARACTER = (
    r"\[\^?+\]?+(?:\[:\^?\w+:\]|\\.|[^\]\\])*+\]"  # a class
    r"|\\[pP](?:\{\^?\w+\}|\w)"  # a Unicode property
    r"|\\[dDsSwWfnrt\W]"
    r"|[^\\\[\](){}|*+?^$]"
)
_ALTERNATIVE = rf"(?:{_CHARACTER})++\+?"
_ALTERNATIVES = rf"{_ALTERNATIVE}(?:\|{_ALTERNATIVE})*+"
_PLAIN = rf"{_ALTERNATIVES}|\({_ALTERNATIVES}\)"
_LONGEST_PATTERN = 256
_ASCII = [bytes([code]) for code in range(128)]


def for_ascii(pattern: bytes, compile_re2: Callable[[bytes], Any]) -> re.Pattern[bytes] | None:
    """What matches ASCII text as the valid RE2 `pattern` does, or None unless that is plain."""
    text = pattern.decode(errors="replace")
    # In "-[:", the bracket may end a range and not open a named class.
    if len(text) > _LONGEST_PATTERN or "-[:" in text or not re.fullmatch(_PLAIN, text):
        return None

    def spelled_out(character: re.Match[str]) -> str:
        members = filter(compile_re2(character[0].encode()).fullmatch, _ASCII)
        listed = re.escape(b"".join(members).decode())
        return f"[{listed}]" if listed else "(?!)"

    return re.compile(re.sub(_CHARACTER, spelled_out, text).encode())
