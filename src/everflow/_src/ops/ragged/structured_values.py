"""Structured tensors to and from dicts in nested lists."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.specs import TensorSpec
from everflow._src.ops.ragged.dynamic_shape import DynamicRaggedShape
from everflow._src.ops.ragged.partition import is_ragged


def _levels(value: Any) -> tuple[list[tuple[int, ...]], list[Any]]:
    """The lengths of the lists at each depth, and the items beneath them."""
    lengths, items = [], [value]
    while items and all(isinstance(item, list | tuple) for item in items):
        lengths.append(tuple(map(len, items)))
        items = [inner for item in items for inner in item]
    return lengths, items


def _at_depth(function: Callable[[Any], Any], value: Any, depth: int) -> Any:
    return [_at_depth(function, item, depth - 1) for item in value] if depth else function(value)


def from_python(value: Any, spec: Any) -> Any:
    structured: Any = tf.experimental.StructuredTensor
    lengths, items = _levels(value)
    if not isinstance(spec, structured.Spec) and not any(isinstance(item, dict) for item in items):
        return _as_tensor(value, spec)
    if spec is not None and not isinstance(spec, structured.Spec):
        raise ValueError(f"Value does not match typespec: {value!r:.200} vs {spec!r}")
    names = spec._fields if spec is not None else next(item for item in items if isinstance(item, dict))
    if not all(isinstance(item, dict) and item.keys() == names.keys() for item in items):
        raise ValueError(f"Each record must be a dict with the keys {list(names)}, got {value!r:.200}.")
    lengths += [()] * (0 if spec is None else spec.rank - len(lengths))
    columns = {name: _at_depth(operator.itemgetter(name), value, len(lengths)) for name in names}
    fields = {name: from_python(column, spec and names[name]) for name, column in columns.items()}
    shape = DynamicRaggedShape.from_lengths([*lengths[0], *lengths[1:]] if lengths else [])
    if spec is None:
        return structured(fields, shape)
    return structured.from_fields(fields, spec.shape) if fields else structured(fields, shape)


def _as_tensor(value: Any, spec: Any) -> Any:
    if spec is None:
        return tf.ragged.constant(value) if isinstance(value, list | tuple) else tf.constant(value)
    if isinstance(spec, TensorSpec):
        tensor = tf.constant(value, spec.dtype)
    else:
        tensor = tf.ragged.constant(
            value, spec.dtype, spec.ragged_rank, row_splits_dtype=spec.row_splits_dtype
        )
    if not spec.shape.is_compatible_with(tensor.shape):
        raise ValueError(f"Value does not match typespec: {value!r:.200} vs {spec!r}")
    return tensor


def to_python(value: Any) -> Any:
    if is_ragged(value):
        return value.to_list()
    if not isinstance(value, tf.experimental.StructuredTensor):
        items = value.numpy()
        return items.tolist() if isinstance(items, np.ndarray) else items
    columns = {name: to_python(value.field_value(name)) for name in value.field_names()}
    return _records(to_python(value._ragged_shape.filled(True)), columns)


def _records(like: Any, columns: dict[str, Any]) -> Any:
    if not isinstance(like, list):
        return columns
    return [
        _records(row, {name: column[i] for name, column in columns.items()}) for i, row in enumerate(like)
    ]
