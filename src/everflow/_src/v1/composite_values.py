"""Sparse, ragged and sliced tensors as the NumPy values that sessions take and give."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import everflow as tf
from everflow._src.core import nest
from everflow._src.core.exports import export
from everflow._src.core.specs import CompositeTensor
from everflow._src.ops.indexed_slices import IndexedSlices


class IndexedSlicesValue(NamedTuple):
    values: np.ndarray
    indices: np.ndarray
    dense_shape: np.ndarray | None


@export("compat.v1.ragged.RaggedTensorValue")
class RaggedTensorValue:
    """A ragged tensor in NumPy arrays."""

    def __init__(self, values: Any, row_splits: np.ndarray) -> None:
        self.values = values
        self.row_splits = row_splits

    @property
    def flat_values(self) -> Any:
        return getattr(self.values, "flat_values", self.values)

    @property
    def nested_row_splits(self) -> tuple[np.ndarray, ...]:
        return (self.row_splits, *getattr(self.values, "nested_row_splits", ()))

    @property
    def ragged_rank(self) -> int:
        return len(self.nested_row_splits)

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def shape(self) -> tuple[int | None, ...]:
        return (len(self.row_splits) - 1, None, *self.values.shape[1:])

    def to_list(self) -> list[Any]:
        items = self.values.to_list() if isinstance(self.values, RaggedTensorValue) else self.values.tolist()
        return [
            items[start:end] for start, end in zip(self.row_splits[:-1], self.row_splits[1:], strict=True)
        ]

    def __str__(self) -> str:
        return f"<tf.RaggedTensorValue {self.to_list()}>"

    def __repr__(self) -> str:
        return f"tf.RaggedTensorValue(values={self.values!r}, row_splits={self.row_splits!r})"


def parts(leaf: Any) -> list[Any]:
    """The tensors of a composite, in the order that `join` takes their values; anything else by itself."""
    if not isinstance(leaf, CompositeTensor):
        return [leaf]
    if isinstance(leaf, IndexedSlices):
        return [part for part in (leaf.values, leaf.indices, leaf.dense_shape) if part is not None]
    if isinstance(leaf, tf.SparseTensor):
        return [leaf.indices, leaf.values, leaf.dense_shape]
    if isinstance(leaf, tf.RaggedTensor):
        return [leaf.flat_values, *leaf.nested_row_splits]
    raise TypeError(f"A {type(leaf).__name__} cannot be fetched or fed.")


def join(composite: Any, values: list[Any]) -> Any:
    if isinstance(composite, IndexedSlices):
        return IndexedSlicesValue(values[0], values[1], values[2] if values[2:] else None)
    if isinstance(composite, tf.SparseTensor):
        return tf.compat.v1.SparseTensorValue(*values)
    result, *splits = values
    for row_splits in reversed(splits):
        result = RaggedTensorValue(result, row_splits)
    return result


def fed_parts(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    """The `(tensor or name, value)` pairs of one entry of a `feed_dict`."""
    if nest.is_nested(key):
        for inner, item in zip(nest.flatten(key), nest.flatten_up_to(key, value), strict=True):
            yield from fed_parts(inner, item)
    elif isinstance(value, RaggedTensorValue):
        yield from zip(parts(key), [value.flat_values, *value.nested_row_splits], strict=True)
    elif isinstance(key, CompositeTensor):
        yield from zip(parts(key), [item for item in value if item is not None], strict=True)
    else:
        yield key, value
