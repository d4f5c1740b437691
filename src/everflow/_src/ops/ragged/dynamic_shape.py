"""`tf.experimental.DynamicRaggedShape`, which `tf.shape` gives for a ragged tensor."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.overloads import NotDense
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec
from everflow._src.core.static import static_shape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.checks import checked
from everflow._src.ops.extension.specs import ExtensionTypeBatchEncoder
from everflow._src.ops.extension.types import BatchableExtensionType
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.row_partition import RowPartition, RowPartitionSpec, index_dtype
from everflow._src.ops.ragged.spec import RaggedTensorSpec


class _AsTensors(ExtensionTypeBatchEncoder):
    """Shapes are batched as tensors that have them."""

    def encoding_specs(self, spec: Any) -> Any:
        shape = spec._to_tensor_shape()
        if not spec.num_row_partitions and (not shape.rank or shape[0] is not None):
            return TensorSpec(shape, dtypes.bool_)
        return RaggedTensorSpec(shape, dtypes.bool_, spec.num_row_partitions, spec.dtype)

    def batch(self, spec: Any, batch_size: int | None) -> Any:
        return spec_of_shape(self.encoding_specs(spec)._batch(batch_size), spec.dtype)

    def unbatch(self, spec: Any) -> Any:
        like = self.encoding_specs(spec) if spec.num_row_partitions else TensorSpec(spec._to_tensor_shape())
        return spec_of_shape(like._unbatch(), spec.dtype)

    def encode(self, spec: Any, value: Any, minimum_rank: int = 0) -> Any:
        return value.filled(True)

    def decode(self, spec: Any, encoded_value: Any) -> Any:
        return DynamicRaggedShape.from_tensor(encoded_value, spec.dtype)


def spec_of_shape(like: Any, dtype: DType) -> Any:
    """The spec of the shapes of the dense or ragged tensors of a spec."""
    count, shape = getattr(like, "ragged_rank", 0), like.shape
    if not count:
        return DynamicRaggedShape.Spec((), shape, dtype)
    levels = [RowPartitionSpec(None if i else shape[0], None, shape[i + 1], dtype) for i in range(count)]
    return DynamicRaggedShape.Spec(levels, TensorShape([None]).concatenate(shape[count + 1 :]), dtype)


def _agreed(a: int | None, b: int | None) -> int | None:
    if a is not None and b is not None and a != b:
        raise ValueError(f"The levels of a DynamicRaggedShape do not align: {a} values meet {b} rows.")
    return b if a is None else a


@export("experimental.DynamicRaggedShape")
class DynamicRaggedShape(BatchableExtensionType):
    """A shape that may be ragged: the row partitions, and the shape of the flat values."""

    __name__ = "tf.DynamicRaggedShape"
    __batch_encoder__ = _AsTensors()

    _row_partitions: tuple[RowPartition, ...]
    _inner_shape: Tensor
    _static_inner_shape: TensorShape

    def __init__(
        self,
        row_partitions: Sequence[RowPartition],
        inner_shape: Any,
        dtype: Any = None,
        validate: bool = False,
        static_inner_shape: Any = None,
    ) -> None:
        partitions = tuple(row_partitions)
        if not all(isinstance(each, RowPartition) for each in partitions):
            raise TypeError(f"`row_partitions` must hold RowPartitions, got {row_partitions!r}.")
        inner = rows.as_indices(inner_shape, "inner_shape")
        dtype = index_dtype(dtype or (partitions[0] if partitions else inner).dtype)
        partitions, inner = tuple(each.with_dtype(dtype) for each in partitions), tf.cast(inner, dtype)
        static = static_shape(inner).merge_with(static_inner_shape)
        for above, below in itertools.zip_longest(partitions, partitions[1:]):
            _agreed(above.static_nvals, static[0] if below is None else below.static_nrows)
            if validate:
                fits = tf.equal(above.nvals(), inner[0] if below is None else below.nrows())
                inner = checked(inner, fits, "The levels of a DynamicRaggedShape do not align.")
        self._row_partitions, self._inner_shape, self._static_inner_shape = partitions, inner, static

    @classmethod
    def from_lengths(
        cls, lengths: Sequence[Any], num_row_partitions: int | None = None, dtype: Any = dtypes.int64
    ) -> DynamicRaggedShape:
        """From a size for each uniform axis, and a tuple of the row lengths for each ragged one."""
        is_ragged = [isinstance(each, tuple) for each in lengths]
        sizes = [size for each in lengths for size in (each if isinstance(each, tuple) else [each])]
        if not isinstance(lengths, list) or not all(isinstance(size, int) for size in sizes):
            raise ValueError(f"`lengths` must be a list of ints and tuples of ints, got {lengths!r}.")
        needed = max((axis for axis, ragged in enumerate(is_ragged) if ragged), default=0)
        count = needed if num_row_partitions is None else num_row_partitions
        if not needed <= count < max(len(lengths), 1) or any(is_ragged[:1]):
            raise ValueError(f"The lengths {lengths} cannot have {count} row partitions.")
        partitions, inner = [], lengths[:1]
        for each in lengths[1 : count + 1]:
            if isinstance(each, tuple):
                _agreed(inner[0], len(each))
                partitions.append(RowPartition.from_row_lengths(each))
                inner = [sum(each)]
            else:
                partitions.append(RowPartition.from_uniform_row_length(each, nrows=inner[0]))
                inner = [inner[0] * each]
        return cls(partitions, tf.constant(inner + lengths[count + 1 :], dtype), dtype)

    @classmethod
    def from_row_partitions(
        cls, row_partitions: Sequence[RowPartition], dtype: Any = None
    ) -> DynamicRaggedShape:
        """The shape of a tensor with these partitions whose flat values are a vector."""
        if not row_partitions:
            raise ValueError("row_partitions cannot be empty")
        return cls(row_partitions, [row_partitions[-1].nvals()], dtype)

    @classmethod
    def from_tensor(cls, t: Any, dtype: Any = None) -> DynamicRaggedShape:
        """The shape of a dense or ragged tensor."""
        if not rows.is_ragged(t):
            return cls((), tf.shape(t), dtype)
        return cls(list(map(RowPartition.of, t._partitions)), tf.shape(t.flat_values, dtypes.int64), dtype)

    @property
    def row_partitions(self) -> tuple[RowPartition, ...]:
        return self._row_partitions

    @property
    def num_row_partitions(self) -> int:
        return len(self._row_partitions)

    @property
    def inner_shape(self) -> Any:
        """The shape of the flat values."""
        return self._inner_shape

    @property
    def dtype(self) -> DType:
        return self._inner_shape.dtype

    @property
    def inner_rank(self) -> int | None:
        return self._static_inner_shape.rank

    @property
    def rank(self) -> int | None:
        return None if self.inner_rank is None else self.inner_rank + self.num_row_partitions

    def with_dtype(self, dtype: Any) -> DynamicRaggedShape:
        return DynamicRaggedShape(
            self._row_partitions, self._inner_shape, dtype, False, self._static_inner_shape
        )

    def static_lengths(self, ragged_lengths: bool = True) -> list[Any]:
        """As `from_lengths` takes them, with None for what is unknown and `...` for an unknown rank."""

        def lengths(level: RowPartition) -> Any:
            if level.is_uniform() or not ragged_lengths:
                return level.static_uniform_row_length
            known = tf.get_static_value(level.row_lengths())
            return None if known is None else tuple(known.tolist())

        levels = self._row_partitions
        outer = [levels[0].static_nrows, *map(lengths, levels)] if levels else []
        return outer + ([...] if self.rank is None else self._static_inner_shape.as_list()[bool(levels) :])

    def _to_tensor_shape(self) -> TensorShape:
        return TensorShape(None if self.rank is None else self.static_lengths(ragged_lengths=False))

    def is_uniform(self, axis: int) -> bool:
        """Whether all the rows along `axis` are known to have one length."""
        if not isinstance(axis, int):
            raise TypeError(f"`axis` must be an int, got {axis!r}.")
        if axis < 0 or (self.rank is not None and axis >= self.rank):
            raise IndexError(f"Expected 0 <= axis < rank, got axis {axis} and rank {self.rank}.")
        return not 0 < axis <= self.num_row_partitions or self._row_partitions[axis - 1].is_uniform()

    def __getitem__(self, index: Any) -> Any:
        """The size of a uniform axis, or for a slice the shape of those axes."""
        if isinstance(index, slice):
            return self._sliced(index)
        if not isinstance(index, int):
            raise TypeError(f"A DynamicRaggedShape is indexed by an int or a slice, got {index!r}.")
        if index < 0 and self.rank is None:
            raise ValueError("Rank must be known to use __getitem__ with a negative index.")
        axis, count = index + (self.rank or 0) if index < 0 else index, self.num_row_partitions
        if not self.is_uniform(axis):
            raise ValueError(f"Index {axis} is not uniform: the rows differ in length along that axis.")
        if count and axis <= count:
            level = self._row_partitions[max(axis - 1, 0)]
            return level.uniform_row_length() if axis else level.nrows()
        size = self._static_inner_shape[axis - count]
        return self.inner_shape[axis - count] if size is None else tf.constant(size, self.dtype)

    def _sliced(self, key: slice) -> DynamicRaggedShape:
        if key.step not in (None, 1):
            raise IndexError("Cannot stride through a shape")
        if self.rank is None and (key.start or (key.stop or 0) < 0):
            raise ValueError("The rank must be known to slice a shape other than from its start.")
        if self.rank is None and key.stop is None:
            return self
        axes, count = range(key.stop if self.rank is None else self.rank)[key], self.num_row_partitions
        if axes.start or len(axes) < 2:
            return DynamicRaggedShape((), tf.convert_to_tensor([self[axis] for axis in axes], self.dtype))
        if axes.stop <= count:
            return self.from_row_partitions(self._row_partitions[: axes.stop - 1])
        kept = axes.stop - count
        return DynamicRaggedShape(
            self._row_partitions, self.inner_shape[:kept], None, False, self._static_inner_shape[:kept]
        )

    def holding(self, flat_values: Any) -> Any:
        """A tensor with these partitions around `flat_values`."""
        return rows.nested(flat_values, [level.partition for level in self._row_partitions])

    def filled(self, value: Any) -> Any:
        """A tensor of this shape in which every element is `value`."""
        return self.holding(tf.ensure_shape(tf.fill(self._inner_shape, value), self._static_inner_shape))

    def __repr__(self) -> str:
        lengths = str(self.static_lengths()).replace("Ellipsis", "...")
        return f"<DynamicRaggedShape lengths={lengths} num_row_partitions={self.num_row_partitions}>"

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> NoReturn:
        raise NotDense(self, "Index it for the size of a uniform axis.")

    def _overload(self, name: str, in_list: bool) -> Any:
        from everflow._src.ops.ragged.overloads import ON_SHAPES

        return ON_SHAPES.get(name, NotImplemented)

    def _map_elements(self, name: str, function: Any, operands: Sequence[Any]) -> Any:
        return NotImplemented

    class Spec:
        def __init__(self, row_partitions: Sequence[Any], static_inner_shape: Any, dtype: Any) -> None:
            inner, dtype = TensorShape(static_inner_shape), index_dtype(dtype)
            levels = _aligned(list(row_partitions), inner, dtype)
            if levels and inner.rank is not None:
                inner = TensorShape([levels[-1].nvals]).concatenate(inner[1:])
            self._row_partitions, self._static_inner_shape = levels, inner
            self._inner_shape = TensorSpec([inner.rank], dtype)

        @classmethod
        def from_value(cls, value: Any) -> Any:
            levels = [level._type_spec for level in value.row_partitions]
            return cls(levels, value._static_inner_shape, value.dtype)

        @property
        def dtype(self) -> DType:
            return self._inner_shape.dtype

        @property
        def num_row_partitions(self) -> int:
            return len(self._row_partitions)

        @property
        def inner_rank(self) -> int | None:
            return self._static_inner_shape.rank

        @property
        def rank(self) -> int | None:
            return None if self.inner_rank is None else self.inner_rank + self.num_row_partitions

        def with_dtype(self, dtype: Any) -> Any:
            levels = [
                RowPartitionSpec(x.nrows, x.nvals, x.uniform_row_length, dtype) for x in self._row_partitions
            ]
            return type(self)(levels, self._static_inner_shape, dtype)

        def _to_tensor_shape(self) -> TensorShape:
            if not self._row_partitions:
                return self._static_inner_shape
            outer = [self._row_partitions[0].nrows, *(x.uniform_row_length for x in self._row_partitions)]
            return TensorShape(outer).concatenate(self._static_inner_shape[1:])

        def __repr__(self) -> str:
            return (
                f"DynamicRaggedShape.Spec(row_partitions={self._row_partitions!r}, "
                f"static_inner_shape={self._static_inner_shape!r}, dtype={self.dtype!r})"
            )


def _aligned(levels: list[Any], inner: TensorShape, dtype: DType) -> list[RowPartitionSpec]:
    """The specs of partitions, each with what its neighbours tell of its numbers of rows and values."""
    if not all(isinstance(level, RowPartitionSpec) for level in levels):
        raise TypeError(f"`row_partitions` must hold RowPartitionSpecs, got {levels!r}.")
    if any(level.dtype is not dtype for level in levels) or (levels and inner.rank == 0):
        raise ValueError(
            f"The partitions {levels} do not go with the dtype {dtype.name} and the shape {inner}."
        )
    for i in [*range(len(levels)), *reversed(range(len(levels)))]:
        nrows = _agreed(levels[i - 1].nvals if i else None, levels[i].nrows)
        nvals = _agreed(levels[i].nvals, levels[i + 1].nrows if levels[i + 1 :] else inner[0])
        levels[i] = RowPartitionSpec(nrows, nvals, levels[i].uniform_row_length, dtype)
    return levels
