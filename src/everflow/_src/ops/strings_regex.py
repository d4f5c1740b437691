"""Regular expressions, in RE2's syntax."""

from __future__ import annotations

import functools
import re
from typing import Any

import numpy as np

from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.overloads import maps_over
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import same_shape
from everflow._src.ops.strings import each
from everflow._src.ops.strings_regex_plain import for_ascii

_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)
_MULTIBYTE = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")


@functools.lru_cache(maxsize=256)
def _compiled(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise ValueError(f"Invalid pattern: {pattern.decode(errors='replace')}, error: {reason}") from None


@functools.lru_cache(maxsize=256)
def _plain(pattern: bytes) -> re.Pattern[bytes] | None:
    return for_ascii(pattern, _compiled)


def _scalar(name: str, value: np.ndarray) -> bytes:
    if value.ndim:
        raise ValueError(f"`{name}` must be a scalar, got shape {value.shape}.")
    return value.item()


def _parsed_rewrite(rewrite: bytes) -> tuple[list[bytes | int], bool]:
    """Literal text and group numbers, up to any escape that means nothing; and whether there was none."""
    parts: list[bytes | int] = []
    for index, piece in enumerate(_ESCAPE.split(rewrite)):
        if index % 2 == 0 or piece == b"\\":
            parts.append(piece)
        elif piece.isdigit():
            parts.append(int(piece))
        else:
            return parts, False
    return parts, True


def _python_rewrite(parts: list[bytes | int]) -> bytes:
    return b"".join(
        rb"\g<%d>" % part if isinstance(part, int) else part.replace(b"\\", rb"\\") for part in parts
    )


def _splits_a_character(text: bytes, position: int) -> bool:
    starts = range(max(position - 3, 0), position)
    return any((found := _MULTIBYTE.match(text, start)) and found.end() > position for start in starts)


def _replace(
    strings: np.ndarray, pattern: np.ndarray, rewrite: np.ndarray, replace_global: bool
) -> np.ndarray:
    regex = _compiled(_scalar("pattern", pattern))
    parts, well_formed = _parsed_rewrite(_scalar("rewrite", rewrite))
    # RE2 answers a rewrite that it cannot follow by changing nothing.
    if any(isinstance(part, int) and part > regex.groups for part in parts) or not (
        well_formed or replace_global
    ):
        return strings

    plain, template = _plain(pattern.item()), _python_rewrite(parts)

    def replaced(text: bytes) -> bytes:
        if plain is not None and text.isascii():
            return plain.sub(template, text, count=0 if replace_global else 1)
        pieces: list[bytes] = []
        done = 0
        for found in regex.finditer(text):
            start, end = found.span()
            # An empty match counts neither right after another match, nor inside a character.
            if start == end and ((pieces and start == done) or _splits_a_character(text, start)):
                continue
            pieces.append(text[done:start])
            pieces += [found.group(part) or b"" if isinstance(part, int) else part for part in parts]
            done = end
            if not replace_global:
                break
        return b"".join([*pieces, text[done:]])

    return each(replaced, strings)


def _full_match(strings: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    regex = _compiled(_scalar("pattern", pattern))
    return each(lambda text: regex.fullmatch(text) is not None, strings, dtype=np.bool_)


def _regex_op(name: str, signature: str, kernel: Any) -> Op:
    def batch_rule(batch: Batch, *inputs: Tensor, **attrs: Any) -> Any:
        return NotImplemented if any(batch.mapped[1:]) else op(*inputs, **attrs)

    op = Op(name, signature, numpy=kernel, shape=same_shape, grad=no_gradient, batch=batch_rule)
    return op


RegexReplace = _regex_op(
    "RegexReplace", "input: string, pattern: string, rewrite: string -> output: string", _replace
)
RegexFullMatch = _regex_op("RegexFullMatch", "input: string, pattern: string -> output: bool", _full_match)


@export("strings.regex_replace")
@maps_over("input")
def regex_replace(
    input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: str | None = None
) -> Any:
    r"""Each string with the matches of `pattern` replaced. In `rewrite`, `\1` to `\9` stand for groups."""
    return RegexReplace(input, pattern, rewrite, replace_global=bool(replace_global), name=name)


@export("strings.regex_full_match")
@maps_over("input")
def regex_full_match(input: Any, pattern: Any, name: str | None = None) -> Any:
    """Whether the whole of each string matches `pattern`."""
    return RegexFullMatch(input, pattern, name=name)
