"""`RaggedTensor`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.composite import CompositeTensor, ValuesGradient
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.overloads import NotDense
from everflow._src.core.recognition import RAGGED_MODULE
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import EagerTensor, SymbolicTensor
from everflow._src.ops.families import INDEX, normalized_axis
from everflow._src.ops.ragged import broadcasting, dense, indexing
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.factories import Factories, Name
from everflow._src.ops.ragged.partition import Partition
from everflow._src.ops.ragged.spec import RaggedTensorSpec


@export("RaggedTensor")
class RaggedTensor(Factories, CompositeTensor):
    """A tensor whose rows may differ in length: `values`, divided by `row_splits`."""

    __module__ = RAGGED_MODULE

    is_tensor_like = True
    __array_priority__ = 100
    __composite_gradient__ = ValuesGradient()

    def __init__(self, values: Any, row_partition: Partition, internal: bool = False) -> None:
        if not internal:
            raise ValueError(
                "RaggedTensor constructor is private; use a factory such as `RaggedTensor.from_row_lengths`."
            )
        self._values = values
        self._partition = row_partition

    @property
    def values(self) -> Any:
        """The rows joined end to end: a dense tensor, or a ragged one with one level fewer."""
        return self._values

    @property
    def flat_values(self) -> Any:
        """The dense tensor beneath all the levels."""
        return self._values.flat_values if isinstance(self._values, RaggedTensor) else self._values

    @property
    def _partitions(self) -> list[Partition]:
        inner = self._values._partitions if isinstance(self._values, RaggedTensor) else []
        return [self._partition, *inner]

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._values.dtype

    @property
    def shape(self) -> TensorShape:
        """The static shape, with None for each ragged dimension."""
        outer = [self._partition.static_nrows, self._partition.static_length]
        return TensorShape(outer).concatenate(self._values.shape[1:])

    def get_shape(self) -> TensorShape:
        """The same as `shape`."""
        return self.shape

    @property
    def ragged_rank(self) -> int:
        """How many partitions into rows lie above `flat_values`."""
        return len(self._partitions)

    @property
    def row_splits(self) -> Any:
        """Where each row starts in `values`, and then where the last one ends."""
        return self._partition.splits

    @property
    def uniform_row_length(self) -> Any:
        """The length of every row, or None if the dimension is ragged."""
        return self._partition.uniform

    @property
    def nested_row_splits(self) -> tuple[Any, ...]:
        """`row_splits` at each level, outermost first."""
        return tuple(partition.splits for partition in self._partitions)

    def nrows(self, out_type: Any = None, name: Name = None) -> Any:
        """How many rows there are, as a scalar tensor."""
        return tf.cast(self._partition.nrows(), out_type or self._partition.dtype)

    def value_rowids(self, name: Name = None) -> Any:
        """The row of each of `values`."""
        return self._partition.rowids()

    def nested_value_rowids(self, name: Name = None) -> tuple[Any, ...]:
        """`value_rowids` at each level, outermost first."""
        return tuple(partition.rowids() for partition in self._partitions)

    def row_starts(self, name: Name = None) -> Any:
        """Where each row starts in `values`."""
        return self.row_splits[:-1]

    def row_limits(self, name: Name = None) -> Any:
        """Where each row ends in `values`."""
        return self.row_splits[1:]

    def row_lengths(self, axis: int = 1, name: Name = None) -> Any:
        """The lengths along `axis`, with the shape of the axes before it."""
        if axis not in (0, 1):
            axis = normalized_axis(axis, rows.rank_of(self, "row_lengths"))
        if axis <= 1:
            return self._partition.lengths() if axis else self.nrows()
        if isinstance(self._values, RaggedTensor):
            return self.with_values(self._values.row_lengths(axis - 1))
        dims = tf.shape(self._values, self._partition.dtype)
        return self.with_values(tf.fill(dims[: axis - 1], dims[axis - 1]))

    def nested_row_lengths(self, name: Name = None) -> tuple[Any, ...]:
        """`row_lengths` at each level, outermost first."""
        return tuple(partition.lengths() for partition in self._partitions)

    def bounding_shape(self, axis: Any = None, name: Name = None, out_type: Any = None) -> Any:
        """The smallest dense shape that holds this tensor, or its sizes along `axis`."""
        outer = tf.stack([self.nrows(), *[partition.longest() for partition in self._partitions]])
        dims = tf.concat([outer, tf.shape(self.flat_values, outer.dtype)[1:]], 0)
        return tf.cast(dims if axis is None else tf.gather(dims, axis), out_type or outer.dtype)

    def with_values(self, new_values: Any) -> RaggedTensor:
        """Other `values` in the same rows."""
        values = rows.as_tensor(new_values)
        values.shape.with_rank_at_least(1)[:1].assert_is_compatible_with(self._values.shape[:1])
        rows.splits_dtype([self, values])
        return RaggedTensor(values, self._partition, internal=True)

    def with_flat_values(self, new_values: Any) -> RaggedTensor:
        """Other `flat_values` in the same rows."""
        if isinstance(self._values, RaggedTensor):
            new_values = self._values.with_flat_values(new_values)
        return self.with_values(new_values)

    def with_row_splits_dtype(self, dtype: Any) -> RaggedTensor:
        """The same rows, indexed by int32 or by int64."""
        dtype = dtypes.as_dtype(dtype)
        if dtype not in INDEX:
            raise ValueError(f"Row splits must be int32 or int64, got {dtype.name}.")
        return rows.nested(self.flat_values, [partition.cast(dtype) for partition in self._partitions])

    def merge_dims(self, outer_axis: int, inner_axis: int) -> Any:
        """The axes from `outer_axis` to `inner_axis`, both included, as one."""
        if outer_axis < 0 or inner_axis < 0 or self.shape.rank is not None:
            rank = rows.rank_of(self, "merge_dims")
            outer_axis, inner_axis = normalized_axis(outer_axis, rank), normalized_axis(inner_axis, rank)
        if outer_axis > inner_axis:
            raise ValueError(f"Expected outer_axis ({outer_axis}) to be at most inner_axis ({inner_axis}).")
        return indexing.merge_dims(self, outer_axis, inner_axis)

    def to_tensor(self, default_value: Any = None, name: Name = None, shape: Any = None) -> Any:
        """A dense tensor padded with `default_value`. `shape` cuts or pads it further."""
        return dense.to_tensor(self, default_value, shape)

    def to_sparse(self, name: Name = None) -> Any:
        """The same elements in a `SparseTensor` of the bounding shape."""
        return dense.to_sparse(self)

    @property
    def _is_eager(self) -> bool:
        return all(isinstance(part, EagerTensor) for part in (self.flat_values, *self.nested_row_splits))

    def _spans(self, method: str) -> Iterator[tuple[int, int]]:
        if not self._is_eager:
            raise ValueError(f"RaggedTensor.{method}() is only supported in eager mode.")
        return itertools.pairwise(self.row_splits.numpy().tolist())

    def to_list(self) -> list[Any]:
        """The value as nested Python lists."""
        spans, values = self._spans("to_list"), self._values
        items = values.to_list() if isinstance(values, RaggedTensor) else values.numpy().tolist()
        return [items[start:limit] for start, limit in spans]

    def numpy(self) -> np.ndarray:
        """The value as an array, which holds an array for each row if their lengths differ."""
        spans, values = list(self._spans("numpy")), self._values.numpy()
        lengths = {limit - start for start, limit in spans} or {0}
        if len(lengths) == 1:
            return values.reshape(len(spans), lengths.pop(), *values.shape[1:])
        return np.fromiter((values[start:limit] for start, limit in spans), object, len(spans))

    def __repr__(self) -> str:
        if not self._is_eager:
            return f"tf.RaggedTensor(values={self._values!s}, row_splits={self.row_splits!s})"
        with np.printoptions(formatter={"all": _text}):
            return f"<tf.RaggedTensor {_text(self.numpy())}>"

    def __getitem__(self, key: Any) -> Any:
        return indexing.getitem(self, key)

    def __iter__(self) -> Iterator[Any]:
        if self._partition.static_nrows is None:
            self.row_splits._disallow("Iterating over a symbolic `tf.RaggedTensor` of unknown length")
        return map(self.__getitem__, range(self._partition.static_nrows or 0))

    _row = __getitem__

    def __bool__(self) -> NoReturn:
        raise TypeError("RaggedTensor may not be used as a boolean.")

    def __hash__(self) -> int:
        if isinstance(self.row_splits, SymbolicTensor) and self.row_splits.graph.is_dataflow:
            return id(self)  # so that it can be a key of a `feed_dict`
        raise TypeError("RaggedTensor is unhashable.")

    def __eq__(self, other: object) -> Any:
        return broadcasting.compare(operator.eq, self, other, if_different=False)

    def __ne__(self, other: object) -> Any:
        return broadcasting.compare(operator.ne, self, other, if_different=True)

    @property
    def _type_spec(self) -> RaggedTensorSpec:
        return RaggedTensorSpec.from_value(self)

    def _shape_invariant_to_type_spec(self, shape: Any) -> RaggedTensorSpec:
        return RaggedTensorSpec(shape, self.dtype, self.ragged_rank, self.row_splits.dtype)

    def __tf_tensor__(self, dtype: DType | None = None, name: Name = None) -> NoReturn:
        raise NotDense(self, "Use its `to_tensor()`, or `tf.ragged.map_flat_values`.")

    def _overload(self, name: str, in_list: bool) -> Any:
        from everflow._src.ops.ragged.overloads import ON_LISTS, ON_TENSORS

        return (ON_LISTS if in_list else ON_TENSORS).get(name, NotImplemented)

    def _map_elements(self, name: str, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        if not any(operand is self for operand in operands):
            return NotImplemented
        return broadcasting.map_elements(function, *operands)


def _text(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return str(value)
    return np.array2string(value, separator=", ") if value.size else repr(value.tolist())


def _method(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: broadcasting.map_elements(function, *operands[:: -1 if reflected else 1])


for _name in ("neg", "abs", "invert", "lt", "le", "gt", "ge"):
    setattr(RaggedTensor, f"__{_name}__", _method(getattr(operator, _name)))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    setattr(RaggedTensor, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
    setattr(RaggedTensor, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), reflected=True))
