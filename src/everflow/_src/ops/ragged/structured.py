"""`tf.experimental.StructuredTensor`: a tensor of records, kept as one tensor for each field."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.composite import CompositeTensor
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import EagerTensor, Tensor
from everflow._src.ops.checks import checked
from everflow._src.ops.extension.types import BatchableExtensionType
from everflow._src.ops.families import normalized_axis
from everflow._src.ops.ragged import indexing, structured_values
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.broadcasting import same_rows
from everflow._src.ops.ragged.dynamic_shape import DynamicRaggedShape
from everflow._src.ops.ragged.row_partition import RowPartition


def _as_field(name: Any, value: Any) -> Any:
    if not isinstance(name, str):
        raise TypeError(f"A field's name must be a string, got {name!r}.")
    if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_]*", name):
        raise ValueError(f"Field name {name!r} is not currently allowed.")
    try:
        return value if isinstance(value, CompositeTensor) else tf.convert_to_tensor(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"Unexpected type for value in `fields`: {value!r:.200}") from error


def _outer_shape(value: Any, rank: int, dtype: Any) -> DynamicRaggedShape:
    """The first `rank` axes of a field, with a row partition for each but the first."""
    if isinstance(value, StructuredTensor):
        value = value._ragged_shape.filled(True)
    if rank > 1:
        value = rows.with_ragged_rank(value, rank - 1, rows.splits_dtype([value]))
    if not rank:
        return DynamicRaggedShape((), tf.zeros([0], dtype))
    return DynamicRaggedShape.from_tensor(value, dtype)[:rank]


def _merged(a: DynamicRaggedShape, b: DynamicRaggedShape, validate: bool) -> DynamicRaggedShape:
    """One shape for two that should be equal. It is uniform wherever either is."""
    inner, levels = a.inner_shape, []
    if validate:
        inner = checked(inner, tf.equal(inner, b.inner_shape), "The fields have incompatible shapes.")
    for mine, theirs in zip(a.row_partitions, b.row_partitions, strict=True):
        kept, other = (theirs, mine) if theirs.is_uniform() else (mine, theirs)
        levels.append(RowPartition.of(same_rows(kept.partition, other.partition)) if validate else kept)
    return DynamicRaggedShape(
        levels, inner, a.dtype, False, a._static_inner_shape.merge_with(b._static_inner_shape)
    )


def _mapped(function: Callable[[Any], Any], value: Any, added_axes: int) -> Any:
    """Applies a function of the outer axes of a tensor to a field, which may be structured itself."""
    if not isinstance(value, StructuredTensor):
        return function(value)
    fields = {name: _mapped(function, field, added_axes) for name, field in value._fields.items()}
    shape = value._ragged_shape
    return StructuredTensor(
        fields, _outer_shape(function(shape.filled(True)), value.rank + added_axes, shape.dtype)
    )


def _merge_dims(value: Any, outer: int, inner: int) -> Any:
    return _mapped(lambda tensor: indexing.merge_dims(tensor, outer, inner), value, outer - inner)


@export("experimental.StructuredTensor")
class StructuredTensor(BatchableExtensionType):
    """Records with the same fields. The shape of each field starts with that of the records."""

    __name__ = "tf.StructuredTensor"

    _fields: Mapping[str, CompositeTensor | Tensor]
    _ragged_shape: DynamicRaggedShape

    def __init__(self, fields: Mapping[str, Any], ragged_shape: DynamicRaggedShape) -> None:
        self._fields, self._ragged_shape = fields, ragged_shape

    @classmethod
    def from_shape(cls, ragged_shape: DynamicRaggedShape) -> StructuredTensor:
        """Records with no fields."""
        return cls({}, ragged_shape)

    @classmethod
    def from_fields(
        cls,
        fields: Any,
        shape: Any = (),
        nrows: Any = None,
        row_partitions: Any = None,
        validate: bool = False,
    ) -> StructuredTensor:
        """Records of `shape`. `nrows` and `row_partitions` give sizes that neither it nor a field has."""
        shape = TensorShape(shape)
        if shape.rank is None:
            raise ValueError("StructuredTensor's shape must have known rank.")
        if nrows is not None and not shape.rank:
            raise ValueError("nrows must be None if shape.rank==0")
        if row_partitions is not None and len(row_partitions) != max(shape.rank - 1, 0):
            raise ValueError("len(row_partitions) must be shape.rank-1")
        stated = []
        if row_partitions:
            stated.append(DynamicRaggedShape.from_row_partitions(row_partitions))
        elif nrows is not None and shape.rank == 1:
            stated.append(DynamicRaggedShape((), [rows.as_indices(nrows, "nrows", rank=0)]))
        elif shape.is_fully_defined() and not fields:
            stated.append(DynamicRaggedShape.from_lengths(shape.as_list(), max(shape.rank - 1, 0)))
        return cls._of(fields, shape, stated, validate, stated[0].dtype if stated else None)

    @classmethod
    def from_fields_and_rank(
        cls, fields: Mapping[str, Any], rank: int, validate: bool = False, dtype: Any = None
    ) -> StructuredTensor:
        """Records whose shape is the first `rank` axes of each field."""
        if not fields or not isinstance(rank, int) or rank < 0:
            raise ValueError(f"At least one field and a rank of 0 or more are needed, got rank {rank!r}.")
        return cls._of(fields, TensorShape([None] * rank), [], validate, dtype)

    @classmethod
    def _of(cls, fields: Any, shape: Any, stated: list[Any], validate: bool, dtype: Any) -> StructuredTensor:
        if not isinstance(fields, Mapping):
            raise TypeError(f"`fields` must be a dictionary, got {type(fields).__name__}.")
        fields = {name: _as_field(name, value) for name, value in fields.items()}
        inner = [x._ragged_shape.dtype for x in fields.values() if isinstance(x, StructuredTensor)]
        dtype = dtypes.as_dtype(dtype or next(iter(inner), rows.splits_dtype(fields.values())))
        for name, value in fields.items():
            if not shape.is_compatible_with(value.shape[: shape.rank]):
                raise ValueError(f"Field {name} has shape {value.shape}, which is incompatible with {shape}.")
            shape = shape.merge_with(value.shape[: shape.rank])
        shapes = [*stated, *(_outer_shape(value, shape.rank, dtype) for value in fields.values())]
        if not shapes:
            raise ValueError(f"With no fields, the shape {shape} needs `nrows` or `row_partitions`.")
        return cls(fields, functools.reduce(lambda a, b: _merged(a, b, validate), shapes))

    @classmethod
    def from_pyval(cls, pyval: Any, typespec: Any = None) -> Any:
        """From a dict, or nested lists of dicts with the same keys."""
        return structured_values.from_python(pyval, typespec)

    def to_pyval(self) -> Any:
        """The records as dicts, in nested lists."""
        if not all(isinstance(x, EagerTensor) for x in tf.nest.flatten(self, expand_composites=True)):
            raise ValueError("StructuredTensor.to_pyval() is only supported in eager mode.")
        return structured_values.to_python(self)

    @property
    def rank(self) -> Any:
        return self._ragged_shape.rank

    @property
    def shape(self) -> TensorShape:
        return self._ragged_shape._to_tensor_shape()

    @property
    def row_partitions(self) -> tuple[RowPartition, ...]:
        """One for each axis but the first."""
        return _outer_shape(self, self.rank, self._ragged_shape.dtype).row_partitions

    def nrows(self) -> Any:
        """The size of the first axis, or None for a single record."""
        return self._ragged_shape[0] if self.rank else None

    def with_shape_dtype(self, dtype: Any) -> StructuredTensor:
        def changed(field: Any) -> Any:
            if isinstance(field, StructuredTensor):
                return field.with_shape_dtype(dtype)
            return field.with_row_splits_dtype(dtype) if rows.is_ragged(field) else field

        fields = {name: changed(field) for name, field in self._fields.items()}
        return StructuredTensor(fields, self._ragged_shape.with_dtype(dtype))

    def field_names(self) -> tuple[str, ...]:
        return tuple(self._fields)

    def field_value(self, field_name: str | Sequence[str]) -> Any:
        """A field, or for a list of names one that is nested in others."""
        value: Any = self
        for name in [field_name] if isinstance(field_name, str) else field_name:
            if not isinstance(value, StructuredTensor):
                raise KeyError(f"Field path {field_name} not found in {self}")
            value = value._fields[name]
        return value

    def with_updates(self, updates: Mapping[Any, Any], validate: bool = False) -> StructuredTensor:
        """A changed copy. Each name or path maps to a value, a function of the old one, or None."""
        paths = {(key,) if isinstance(key, str) else tuple(key): value for key, value in updates.items()}
        fields = dict(self._fields)
        for name in dict.fromkeys(path[0] if path else "" for path in paths):
            deeper = {path[1:]: value for path, value in paths.items() if len(path) > 1 and path[0] == name}
            update = paths.get((name,))
            if deeper and ((name,) in paths or not isinstance(fields.get(name), StructuredTensor)):
                raise ValueError(f"Cannot update inside `{name}`: it is replaced too, or is not structured.")
            if deeper:
                fields[name] = self.field_value(name).with_updates(deeper, validate)
            elif update is not None and not callable(update):
                fields[name] = update
            elif name not in fields:
                raise ValueError(f"Cannot delete or transform the field `{name}`, which does not exist.")
            elif update is None:
                del fields[name]
            else:
                fields[name] = update(fields[name])
        dtype = self._ragged_shape.dtype
        return self._of(fields, self.shape, [_outer_shape(self, self.rank, dtype)], validate, dtype)

    def promote(self, source_path: Sequence[str], new_name: str) -> StructuredTensor:
        """Copies a nested field to its grandparent as `new_name`, with the axes between them merged."""
        if not isinstance(new_name, str) or not isinstance(source_path, list | tuple):
            raise TypeError(f"Expected a path and a name, got {source_path!r} and {new_name!r}.")
        if len(source_path) < 2:
            raise ValueError("source_path must have length at least two")
        field, parent, grandparent = (self.field_value(source_path[:end]) for end in (None, -1, -2))
        inner = max(min(parent.rank, field.shape.rank - 1), grandparent.rank)
        return self.with_updates({(*source_path[:-2], new_name): _merge_dims(field, grandparent.rank, inner)})

    def partition_outer_dimension(self, row_partition: RowPartition) -> StructuredTensor:
        """The records with their first axis divided into rows."""
        if not isinstance(row_partition, RowPartition):
            raise TypeError("row_partition must be a RowPartition.")
        self.shape.with_rank_at_least(1)
        partition = row_partition.partition.cast(self._ragged_shape.dtype)

        def divided(tensor: Any) -> Any:
            if rows.is_ragged(tensor) or partition.uniform is None:
                return rows.nested(tensor, [partition])
            return rows.reshaped_front(tensor, 1, [partition.nrows(), partition.uniform])

        return _mapped(divided, self, 1)

    def merge_dims(self, outer_axis: int, inner_axis: int) -> StructuredTensor:
        """The axes from `outer_axis` to `inner_axis`, both included, as one."""
        outer, inner = normalized_axis(outer_axis, self.rank), normalized_axis(inner_axis, self.rank)
        if outer > inner:
            raise ValueError(f"Expected outer_axis ({outer}) to be at most inner_axis ({inner}).")
        return _merge_dims(self, outer, inner)

    def __getitem__(self, key: Any) -> Any:
        """Indices and slices for the axes of the records, and after them perhaps a field's name."""
        keys = tuple(key) if isinstance(key, list | tuple) else (key,)
        own, rest = keys[: self.rank], keys[self.rank :]
        if any(isinstance(each, str) or each is None or each is ... for each in own):
            raise TypeError(f"The axes of a StructuredTensor take integers and slices, got {key!r}.")
        kept = tuple(each for each in own if isinstance(each, slice))
        picked = _mapped(lambda tensor: tensor[own], self, len(kept) - len(own)) if own else self
        if not rest:
            return picked
        name, *inner = rest
        if isinstance(name, slice) and name == slice(None):
            return picked.with_updates(dict.fromkeys(picked._fields, lambda x: _within(x, len(kept), inner)))
        if not isinstance(name, str):
            raise ValueError(f"Key for indexing a StructuredTensor must be a string or ':', got {name!r}.")
        return _within(picked.field_value(name), len(kept), inner)

    def __repr__(self) -> str:
        indent = "\n" + " " * 12
        lines = [
            f'"{name}": ' + str(value).replace("\n", indent) for name, value in sorted(self._fields.items())
        ]
        fields = ",\n        ".join(lines)
        return f"<StructuredTensor(\n    fields={{\n        {fields}}},\n    shape={self.shape})>"

    class Spec:
        @property
        def shape(self) -> TensorShape:
            return vars(self)["_ragged_shape"]._to_tensor_shape()

        @property
        def rank(self) -> int | None:
            return self.shape.rank


def _within(field: Any, rank: int, keys: Sequence[Any]) -> Any:
    return field[(slice(None),) * rank + tuple(keys)] if keys else field
