"""`SparseTensor` and its spec."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.composite import CompositeTensor, ValuesGradient
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.overloads import NotDense
from everflow._src.core.recognition import COMPOSITES_MODULE
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import BatchableTypeSpec, TensorSpec
from everflow._src.core.state import state
from everflow._src.core.static import static_shape
from everflow._src.core.tensor import SymbolicTensor, Tensor
from everflow._src.ops.checks import checked
from everflow._src.ops.sparse.counting import dense_bincount

# The ops and functions that TensorFlow applies to the values only. All but BesselI0e keep a zero.
_KEEP_ZERO = frozenset(
    {"Neg", "Sign", "Square", "Sqrt", "Tanh", "Erf", "Abs", "ComplexAbs", "absolute", "sign", "cast"}
    | {"Sin", "Tan", "Asin", "Atan", "Asinh", "Atanh", "BesselI0e", "BesselI1e"}
)

_OVERLOADS: dict[str, Callable[..., Any]] = {
    "shape": lambda input, out_type=None, name=None: tf.cast(input.dense_shape, out_type or dtypes.int32),
    "size": lambda input, out_type=None, name=None: tf.cast(
        tf.reduce_prod(input.dense_shape), out_type or dtypes.int32
    ),
    "rank": lambda input, name=None: tf.size(input.dense_shape),
    "bincount": dense_bincount,
}


@export("SparseTensor", "sparse.SparseTensor")
class SparseTensor(CompositeTensor):
    """A tensor of shape `dense_shape` that is zero except for `values[i]` at the place `indices[i]`."""

    __module__ = COMPOSITES_MODULE

    is_tensor_like = True
    __array_priority__ = 100
    __composite_gradient__ = ValuesGradient()

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        self._indices: Any = convert_to_tensor(indices, dtypes.int64)
        self._values: Any = convert_to_tensor(values)
        self._dense_shape: Any = convert_to_tensor(dense_shape, dtypes.int64)
        index_shape = self._indices.shape.with_rank(2)
        index_shape[:1].assert_is_compatible_with(self._values.shape.with_rank(1))
        index_shape[1:].assert_is_compatible_with(self._dense_shape.shape.with_rank(1))

    @classmethod
    def from_value(cls, sparse_tensor_value: Any) -> SparseTensor:
        """A sparse tensor with the parts of another, or of its NumPy form."""
        value = sparse_tensor_value
        if not all(hasattr(value, part) for part in ("indices", "values", "dense_shape")):
            raise TypeError(f"Expected a SparseTensor or a SparseTensorValue, got {value!r:.200}.")
        return cls(value.indices, value.values, value.dense_shape)

    @property
    def indices(self) -> Any:
        """The places of the values: an int64 matrix with a row for each."""
        return self._indices

    @property
    def values(self) -> Any:
        """The stored elements, one for each row of `indices`."""
        return self._values

    @property
    def dense_shape(self) -> Any:
        """The sizes of the whole tensor, as an int64 vector."""
        return self._dense_shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._values.dtype

    @property
    def shape(self) -> TensorShape:
        """What is statically known of `dense_shape`."""
        return static_shape(self._dense_shape)

    @property
    def op(self) -> Any:
        """The graph operation that gives `values`."""
        return self._values.op

    @property
    def graph(self) -> Any:
        """The graph in which its parts were traced."""
        return self._indices.graph

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """The value in NumPy arrays, from `session` or the default one."""
        parts = (self._indices, self._values, self._dense_shape)
        if session is None and (session := tf.compat.v1.get_default_session()) is None:
            raise ValueError("Cannot evaluate a SparseTensor: no session is given, and none is the default.")
        return tf.compat.v1.SparseTensorValue(*session.run(parts, feed_dict))

    def get_shape(self) -> TensorShape:
        """The same as `shape`."""
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Checks the static shape against `shape`, and refines it with what that adds."""
        if not self.shape.is_compatible_with(shape):
            raise ValueError(f"Tensor's shape {self.shape} is not compatible with supplied shape {shape}.")
        merged = self.shape.merge_with(shape)
        if isinstance(self._dense_shape, SymbolicTensor) and merged._dims != self.shape._dims:
            dims = tf.unstack(self._dense_shape, merged.rank)
            known = [dims[axis] if size is None else size for axis, size in enumerate(merged)]
            self._dense_shape = convert_to_tensor(known, dtypes.int64)
            self._indices.set_shape([None, merged.rank])

    def with_values(self, new_values: Any) -> SparseTensor:
        """Other values at the same places."""
        return SparseTensor(self._indices, new_values, self._dense_shape)

    @property
    def _type_spec(self) -> SparseTensorSpec:
        return SparseTensorSpec(self.shape, self.dtype)

    def _shape_invariant_to_type_spec(self, shape: Any) -> SparseTensorSpec:
        # The invariant is that of `dense_shape`, so all it can state is the rank.
        if shape.rank not in (None, 1):
            raise ValueError(f"The shape invariant of a SparseTensor is [rank], got {shape}.")
        return SparseTensorSpec(None if shape[0] is None else [None] * shape[0], self.dtype)

    def __str__(self) -> str:
        return (
            f"SparseTensor(indices={self._indices!s}, values={self._values!s}, "
            f"dense_shape={self._dense_shape!s})"
        )

    __repr__ = __str__

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> NoReturn:
        raise NotDense(self, "Use the functions of `tf.sparse`, or `tf.sparse.to_dense`.")

    def _overload(self, name: str, in_list: bool) -> Any:
        return NotImplemented if in_list else _OVERLOADS.get(name, NotImplemented)

    def _map_elements(self, name: str, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        if name not in _KEEP_ZERO or operands[0] is not self:
            return NotImplemented
        return self.with_values(function(self._values))

    def _row(self, index: Any) -> SparseTensor:
        """One element of a batch, for `tf.map_fn`."""
        inside = tf.equal(self._indices[:, 0], tf.cast(index, dtypes.int64))
        indices = tf.boolean_mask(self._indices, inside)[:, 1:]
        return SparseTensor(indices, tf.boolean_mask(self._values, inside), self._dense_shape[1:])

    def _at_places(self, dense: Any) -> Any:
        """The elements of a dense tensor, broadcast to this shape, that meet the values."""
        dense = convert_to_tensor(dense, self.dtype)
        if dense.shape.rank == 0:
            return dense
        dims = tf.shape(dense, dtypes.int64)
        skipped = tf.size(self._dense_shape) - tf.size(dims)
        fits = tf.equal(dims, 1) | tf.equal(dims, self._dense_shape[skipped:])
        dims = checked(dims, fits, "The dense operand must broadcast to the shape of the sparse one.")
        return tf.gather_nd(dense, tf.minimum(self._indices[:, skipped:], dims - 1))

    def __mul__(self, dense: Any) -> SparseTensor:
        return self.with_values(self._values * self._at_places(dense))

    def __truediv__(self, dense: Any) -> SparseTensor:
        return self.with_values(self._values / self._at_places(dense))


@export("SparseTensorSpec")
class SparseTensorSpec(BatchableTypeSpec):
    """The dtype and static shape of a `SparseTensor`."""

    __slots__ = ("_dtype", "_shape")
    _is_atom = True

    def __init__(self, shape: Any = None, dtype: Any = dtypes.float32) -> None:
        self._shape = TensorShape(shape)
        self._dtype = dtypes.as_dtype(dtype)

    @classmethod
    def from_value(cls, value: Any) -> SparseTensorSpec:
        return SparseTensor.from_value(value)._type_spec

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def value_type(self) -> type:
        return SparseTensor

    def _serialize(self) -> tuple[Any, ...]:
        return (self._shape, self._dtype)

    @property
    def _component_specs(self) -> list[TensorSpec]:
        rank = self._shape.rank
        return [
            TensorSpec([None, rank], dtypes.int64),
            TensorSpec([None], self._dtype),
            TensorSpec([rank], dtypes.int64),
        ]

    def _to_components(self, value: Any) -> list[Any]:
        return [value.indices, value.values, value.dense_shape]

    def _from_components(self, components: Any) -> SparseTensor:
        # Unchecked, because `nest` also packs things that are not tensors.
        value = SparseTensor.__new__(SparseTensor)
        value._indices, value._values, value._dense_shape = components
        if isinstance(value._dense_shape, SymbolicTensor) and value._dense_shape.graph is state.graph:
            value.set_shape(self._shape)
        return value

    def _batch(self, batch_size: int | None) -> SparseTensorSpec:
        return SparseTensorSpec(TensorShape([batch_size]).concatenate(self._shape), self._dtype)

    def _unbatch(self) -> SparseTensorSpec:
        if self._shape.rank == 0:
            raise ValueError("Unbatching a tensor is only supported for rank >= 1")
        return SparseTensorSpec(self._shape[1:], self._dtype)

    def _to_pieces(self, value: SparseTensor) -> list[Tensor]:
        """Tensors that `_from_pieces` makes a batch of, once each is concatenated with its like."""
        count = tf.shape(value.values, dtypes.int64)
        return [value.indices, value.values, tf.expand_dims(value.dense_shape, 0), count]

    @property
    def _piece_specs(self) -> list[TensorSpec]:
        indices, values, _ = self._component_specs
        return [indices, values, indices, TensorSpec([None], dtypes.int64)]

    def _from_pieces(self, pieces: Sequence[Any]) -> SparseTensor:
        indices, values, shapes, counts = pieces
        size = tf.shape(counts, dtypes.int64)
        rows = tf.repeat(tf.range(size[0]), counts)
        dense_shape = tf.concat([size, tf.maximum(tf.reduce_max(shapes, 0), 0)], 0)
        return SparseTensor(tf.concat([rows[:, None], indices], 1), values, dense_shape)


def as_sparse(value: Any) -> SparseTensor:
    """The argument of a `tf.sparse` function."""
    if isinstance(value, SparseTensor):
        return value
    if isinstance(value, tuple) and hasattr(value, "dense_shape"):
        return SparseTensor.from_value(value)
    raise TypeError(f"Input must be a SparseTensor, got {type(value).__name__}. See `tf.sparse.from_dense`.")
