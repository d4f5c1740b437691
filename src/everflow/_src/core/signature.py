"""An op's inputs and outputs, named and typed as in TensorFlow's op registry."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType

_DTYPE_NAMES = {dtype.name: dtype for dtype in (*dtypes.BY_NUMPY.values(), dtypes.resource, dtypes.variant)}


@dataclasses.dataclass(frozen=True)
class Argument:
    """One of `x: float32`, `x: T`, `xs: N*T` (N tensors of one type) and `xs: *Ts` (of any types)."""

    name: str
    dtype: DType | None = None
    type_attr: str | None = None
    count_attr: str | None = None
    types_attr: str | None = None

    @property
    def is_list(self) -> bool:
        return bool(self.count_attr or self.types_attr)

    @classmethod
    def parse(cls, text: str) -> Argument:
        name, kind = (part.strip() for part in text.split(":"))
        if kind.startswith("*"):
            return cls(name, types_attr=kind[1:])
        count, _, kind = kind.rpartition("*")
        dtype = _DTYPE_NAMES.get(kind)
        return cls(name, dtype, None if dtype else kind, count or None)

    def stated_length(self, attrs: Mapping[str, Any]) -> int | None:
        if self.count_attr:
            return attrs.get(self.count_attr)
        if self.types_attr:
            return len(attrs[self.types_attr]) if self.types_attr in attrs else None
        return 1


def parse_signature(text: str) -> tuple[tuple[Argument, ...], tuple[Argument, ...]]:
    """The inputs and outputs of a text such as `"values: N*T, axis: Tidx -> output: T"`."""
    inputs, outputs = (
        tuple(Argument.parse(part) for part in side.split(",") if part.strip()) for side in text.split("->")
    )
    return inputs, outputs


def layout(arguments: Sequence[Argument], count: int, attrs: Mapping[str, Any]) -> list[range]:
    """Where each argument lies among `count` flat tensors.

    Lists whose length no attribute states share what is left equally.
    """
    lengths = [argument.stated_length(attrs) for argument in arguments]
    share = (count - sum(filter(None, lengths))) // max(1, lengths.count(None))
    spans, start = [], 0
    for length in lengths:
        spans.append(range(start, start + (share if length is None else length)))
        start = spans[-1].stop
    if start != count:
        names = ", ".join(argument.name for argument in arguments)
        raise TypeError(f"Got {count} tensors for the arguments ({names}).")
    return spans
