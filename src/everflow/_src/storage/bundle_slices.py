"""Parts of a tensor that a bundle stores one by one, as it does for a partitioned variable."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

Extents = tuple[tuple[int, int], ...]
"""A start and a length for each dimension."""

WHOLE = (0, -1)
KEY_PREFIX = b"\0"

_ESCAPES = {b"\0": b"\0\xff", b"\xff": b"\xff\0"}


def _sortable(number: int) -> bytes:
    """A number of at least -1 in as few bytes as hold it, after as many one bits."""
    if number < 0:
        return b"\x7f"
    size = number.bit_length() // 7 + 1
    return (number | (2**size - 1) << 7 * size).to_bytes(size)


def key_of(name: bytes, extents: Extents) -> bytes:
    """The key under which one part is stored."""
    escaped = re.sub(b"[\0\xff]", lambda match: _ESCAPES[match[0]], name)
    rank = bytes([1, len(extents)] if extents else [0])
    numbers = [_sortable(number) for extent in extents for number in extent]
    return b"".join([KEY_PREFIX, escaped, b"\0\1", rank, *numbers])


def from_proto(proto: Any) -> Extents:
    return tuple((part.start, part.length) if part.HasField("length") else WHOLE for part in proto.extent)


def to_proto(extents: Extents) -> dict[str, Any]:
    return {"extent": [{} if part == WHOLE else {"start": part[0], "length": part[1]} for part in extents]}


def spec_of(shape: Sequence[int], extents: Sequence[tuple[int, int]]) -> str:
    """The text that `parse` reads, for parts that are each a start and a length."""
    return " ".join([*map(str, shape), ":".join(f"{start},{length}" for start, length in extents)])


def parse(text: str) -> tuple[tuple[int, ...], Extents]:
    """The full shape and the part that a text such as `"4 6 0,2:-"` describes."""
    if not re.fullmatch(r"(\d+ )+(-|\d+,\d+)(:(-|\d+,\d+))*", text):
        raise ValueError(f"a slice is written like '4 6 0,2:-', got {text!r}")
    *sizes, parts = text.split(" ")
    pairs = [WHOLE if part == "-" else part.split(",") for part in parts.split(":")]
    shape, extents = tuple(map(int, sizes)), tuple((int(start), int(length)) for start, length in pairs)
    box_of(extents, shape)
    return shape, extents


def box_of(extents: Extents, shape: Sequence[int]) -> list[range]:
    """The indices that a part covers in each dimension. Raises ValueError unless they lie in `shape`."""
    box = [
        range(size) if extent == WHOLE else range(extent[0], sum(extent))
        for extent, size in zip(extents, shape, strict=False)
    ]
    fits = all(0 <= side.start <= side.stop <= size for side, size in zip(box, shape, strict=False))
    if len(extents) != len(shape) or not fits:
        raise ValueError(f"the slice {list(extents)} does not lie in the shape {list(shape)}")
    return box


def shape_of(box: list[range]) -> tuple[int, ...]:
    return tuple(map(len, box))


def overlap(first: list[range], second: list[range]) -> list[range]:
    return [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True)]


def index_of(inner: list[range], outer: list[range]) -> Any:
    """The index that selects the box `inner` from an array that holds the box `outer`."""
    return (*(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True)), ...)


def assemble(wanted: list[range], parts: list[tuple[list[range], np.ndarray]], dtype: Any) -> np.ndarray:
    """The box `wanted`, from parts that overlap it. Raises ValueError unless they cover it just once."""
    shared = [overlap(box, wanted) for box, _ in parts]
    if sum(math.prod(shape_of(box)) for box in shared) == math.prod(shape_of(wanted)):
        result = np.empty(shape_of(wanted), dtype)
        covered = np.zeros(result.shape, bool)
        for common, (box, array) in zip(shared, parts, strict=True):
            result[index_of(common, wanted)] = array[index_of(common, box)]
            covered[index_of(common, wanted)] = True
        if covered.all():
            return result
    raise ValueError("its slices overlap or leave gaps")
