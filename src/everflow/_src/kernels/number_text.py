"""Numbers to text and back, as TensorFlow's `tf.print`, `as_string` and `to_number` do it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

_NAMED_ESCAPES = {b"\n": rb"\n", b"\r": rb"\r", b"\t": rb"\t", b'"': rb"\"", b"'": rb"\'", b"\\": rb"\\"}
_NEEDS_ESCAPE = re.compile(rb"""[\x00-\x1f\x7f"'\\]""")

# No integer type has more than 20 digits.
_INTEGER = re.compile(rb"([+-]?)0*([0-9]{1,20})")
_DECIMAL = re.compile(rb"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
_HEXADECIMAL = re.compile(rb"[+-]?0x(?:[\da-f]+(?:\.[\da-f]*)?|\.[\da-f]+)(?:p[+-]?\d+)?", re.IGNORECASE)
_NAN_WITH_PAYLOAD = re.compile(rb"[+-]?nan\(\w*\)", re.IGNORECASE)


def _not_finite(value: float) -> bytes:
    return (b"-" if math.copysign(1, value) < 0 else b"") + (b"nan" if math.isnan(value) else b"inf")


def _round_trip(value: float, is_double: bool) -> bytes:
    """The value with few digits if they identify it, and with all that it can need otherwise."""
    if not math.isfinite(value):
        return _not_finite(value)
    few, all_digits, kind = (15, 17, np.float64) if is_double else (6, 9, np.float32)
    short = b"%.*g" % (few, value)
    return short if float(kind(float(short))) == value else b"%.*g" % (all_digits, value)


def _quoted(text: bytes) -> bytes:
    escaped = _NEEDS_ESCAPE.sub(lambda found: _NAMED_ESCAPES.get(found[0], b"\\%03o" % found[0][0]), text)
    return b'"' + escaped + b'"'


def _element_writer(dtype: np.dtype) -> Callable[[Any], bytes]:
    if dtype.kind == "O":
        return lambda value: _quoted(value) if isinstance(value, bytes) else b"?"
    if dtype.kind in "biu":
        return lambda value: b"%d" % int(value)
    if dtype.kind == "c":
        return lambda value: b"?"
    return lambda value: _round_trip(float(value), dtype == np.float64)


def summarize(array: np.ndarray, edge_items: int) -> bytes:
    """Nested brackets with the first and last `edge_items` of each dimension; all, if it is negative."""
    write = _element_writer(array.dtype)
    if edge_items < 0 or edge_items > array.size:
        edge_items = array.size

    def nested(part: Any, depth: int) -> bytes:
        if depth == array.ndim:
            return write(part)
        size, inner = array.shape[depth], array.ndim - depth - 1
        gap = b"\n" * inner + b" " * (depth + 1) if inner else b" "
        head = range(min(edge_items, size))
        text = gap.join(nested(part[index], depth + 1) for index in head)
        if size > 2 * edge_items:
            text += gap + b"..."
        tail = range(max(edge_items, size - edge_items), size)
        return b"[" + text + b"".join(gap + nested(part[index], depth + 1) for index in tail) + b"]"

    return nested(array if array.ndim else array[()], 0)


def printf(dtype: np.dtype, flag: str, width: int, precision: int, notation: str) -> Callable[[Any], bytes]:
    """A function that writes one Python value of `dtype` as C's printf would.

    `notation` is "f", "e" or "g". A negative width or precision stands for none.
    """
    if dtype.kind == "b":
        return lambda value: b"true" if value else b"false"
    field = str(width) if width > 0 else ""
    pad = f"%{'-' if flag == '-' else ''}{field}s".encode()
    if dtype.kind == "O":
        # A precision cuts strings short, but only where there is a width.
        return lambda text: pad % text[: precision if width > 0 and precision >= 0 else None]
    if dtype.kind in "iu":
        signless = dtype.kind == "u" and flag in ("+", " ")
        return f"%{'' if signless else flag}{field}d".encode().__mod__
    template = f"%{flag}{field}.{precision if precision >= 0 else 6}{notation}".encode()

    def write(value: float) -> bytes:
        if math.isfinite(value):
            return template % value
        text = _not_finite(value)
        return pad % (flag.encode() + text if flag in ("+", " ") and not text.startswith(b"-") else text)

    if dtype.kind == "c":
        return lambda value: b"(%s,%s)" % (write(value.real), write(value.imag))
    return write


def parse_integer(text: bytes, limits: range) -> int | None:
    """The decimal integer in `text`, or None if there is none or it lies outside `limits`."""
    found = _INTEGER.fullmatch(text.strip())
    if found is None or (found[1] == b"-" and limits.start == 0):
        return None
    value = int(found[1] + found[2])
    return value if value in limits else None


def parse_double(text: bytes) -> float | None:
    """The decimal or hexadecimal float in `text`, or None."""
    text = text.strip()
    if _DECIMAL.fullmatch(text):
        return float(text)
    if _HEXADECIMAL.fullmatch(text):
        try:
            return float.fromhex(text.decode())
        except OverflowError:
            return -math.inf if text.startswith(b"-") else math.inf
    return math.nan if _NAN_WITH_PAYLOAD.fullmatch(text) else None


def to_single(doubles: np.ndarray, texts: list[bytes]) -> np.ndarray:
    """Parsed doubles as float32, rounded as if straight from their texts."""
    doubles = doubles.copy()
    # Only a double halfway between two float32 values can round the wrong way a second time.
    for index in np.flatnonzero(doubles.view(np.uint64) & (2**29 - 1) == 2**28):
        text = texts[index].strip()
        if _DECIMAL.fullmatch(text):
            side = int(Decimal(text.decode()).compare(Decimal(doubles[index])))
            if side:
                doubles[index] = math.nextafter(doubles[index], side * math.inf)
    with np.errstate(over="ignore"):
        return doubles.astype(np.float32)
