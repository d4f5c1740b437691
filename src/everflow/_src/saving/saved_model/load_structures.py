"""The stored arguments of a function, which may also hold variables and tensors."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from everflow._src.saving import structures


def _values_in(proto: Any) -> Iterator[Any]:
    yield proto
    pairs = proto.named_tuple_value.values
    items = [*proto.list_value.values, *proto.tuple_value.values, *proto.dict_value.fields.values()]
    for item in [*items, *(pair.value for pair in pairs)]:
        yield from _values_in(item)


def decode(proto: Any) -> Any:
    """As `structures.decode`. A tensor comes back as an array."""
    proto = copy.deepcopy(proto)
    for value in list(_values_in(proto)):
        if value.HasField("tensor_value"):
            value.numpy_value.CopyFrom(copy.deepcopy(value.tensor_value))
    return structures.decode(proto)
