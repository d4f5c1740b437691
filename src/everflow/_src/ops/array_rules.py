"""What the ops that arrange elements share: index arguments, and pieces of their rules."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor, from_array, holds_tensors, to_array
from everflow._src.core.dtypes import DType
from everflow._src.core.lowering import Batch, require
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_items, static_value
from everflow._src.core.tensor import Tensor, wrap

_ONLY_INTS = frozenset({int})
_LONGEST_CACHED = 16


@functools.lru_cache(maxsize=1024)
def _cached_index(value: int | tuple[int, ...]) -> Tensor:
    return wrap(np.zeros(0, np.int32) if value == () else to_array(value))


def as_index(value: Any) -> Any:
    """An axis, a size or a short list of them as a tensor. The same few come back, so they are kept."""
    kind = type(value)
    if kind is int:
        return _cached_index(value)
    if kind in (list, tuple) and len(value) <= _LONGEST_CACHED and _ONLY_INTS.issuperset(map(type, value)):
        return _cached_index(tuple(value))
    tensor = convert_to_tensor(value)
    if tensor.dtype is dtypes.float32 and tensor.shape._dims == (0,):
        return _cached_index(())  # an empty sequence has no dtype of its own
    if tensor.dtype is dtypes.bool_ and isinstance(value, bool | list | tuple) and not holds_tensors([value]):
        return convert_to_tensor(value, dtypes.int32)  # Python's bools are integers
    if tensor.dtype.is_floating and kind in (list, tuple) and holds_tensors(value):
        return tf.cast(tensor, dtypes.int32)  # TensorFlow casts the tensors of a list as it packs them
    return tensor


def static_int(tensor: Tensor) -> int | None:
    """The value of a tensor with one element, if it is known."""
    value = static_value(tensor)
    return None if value is None else int(value.item())


def static_ints(vector: Tensor) -> list[int] | None:
    """The flat elements of a tensor, if all are known."""
    value = static_value(vector)
    return None if value is None else np.ravel(value).tolist()


def vector_items(vector: Tensor, name: str) -> list[Any] | None:
    """As `static_items`, for an input that must be a vector."""
    if vector.shape.rank not in (None, 1):
        raise ValueError(f"`{name}` must be a vector, got a tensor of shape {vector.shape}.")
    return static_items(vector)


def check_scalar(value: Any, name: str) -> None:
    """Refuses a tensor or array that is known not to be a scalar."""
    if value.ndim:
        raise ValueError(f"`{name}` must be a scalar, got a tensor of shape {value.shape}.")


def unknown_dims(rank: int | None) -> TensorShape:
    return TensorShape(None).with_rank(rank)


def zero_of(dtype: Any) -> Any:
    """The zero of a NumPy dtype, as a scalar array. That of strings is the empty one."""
    return np.array(b"" if dtype.kind == "O" else 0, dtype)


def scalar(value: int, dtype: DType) -> Tensor:
    """The constant 0 or 1 of a dtype. The zero of strings is the empty one."""
    return from_array(np.array(b"" if dtype is dtypes.string else value, dtype.numpy), dtype)


def zeros(xp: Any, shape: Any, dtype: Any) -> Any:
    """An array of zeros or empty strings."""
    return np.full(shape, b"", object) if dtype.kind == "O" else xp.zeros(shape, dtype)


def require_in_range(xp: Any, indices: Any, limit: int, name: str = "indices") -> None:
    """The check that every index lies in `[0, limit)`."""
    if xp is np and (not indices.size or (indices.min() >= 0 and indices.max() < limit)):
        return
    inside = (indices >= 0) & (indices.astype(np.int64) < limit)

    def message() -> str:
        place = np.argwhere(~inside)[0].tolist()
        return f"{name}{place or ''} = {indices[tuple(place)]} is not in [0, {limit})"

    require(xp, inside, message)


def past_batch(axis: Any) -> Any:
    """An axis of one element, or a tensor of axes, as the same of a batch of elements."""
    if isinstance(axis, int):
        return axis + (axis >= 0)
    if (value := static_value(axis)) is not None:
        return wrap(value + (value >= 0))
    return axis + tf.cast(axis >= 0, axis.dtype)


def prepended(first: Any, vector: Tensor) -> Any:
    """An integer vector with one more element at its front."""
    head = tf.cast(first, vector.dtype) if isinstance(first, Tensor) else np.array(first, vector.dtype.numpy)
    return tf.concat([tf.reshape(head, [1]), tf.reshape(vector, [-1])], 0)


def all_stacked(batch: Batch, count: int) -> list[Tensor]:
    """The first `count` inputs of a batching rule, each with the leading axis."""
    return [batch.stacked(i) for i in range(count)]


def shape_of(tensor: Tensor, dtype: DType = dtypes.int32) -> Any:
    """The shape vector, with no op where it is static."""
    if tensor.shape.is_fully_defined():
        return wrap(np.array(tensor.shape._dims, dtype.numpy), dtype)
    return tf.shape(tensor, dtype)


def refuse_layout(layout: Any) -> None:
    if layout is not None:
        raise NotImplementedError("`layout` is not supported: it describes a DTensor.")
