"""Tensors whose values are fed."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import Placeholder
from everflow._src.core.op import Op
from everflow._src.core.shapes import TensorShape
from everflow._src.core.state import state

PlaceholderWithDefault = Op(
    "PlaceholderWithDefault",
    "input: dtype -> output: dtype",
    kernel=lambda xp, value, shape: value,
    shape=lambda value, shape: shape,
    known=lambda value, shape: None,  # it may be fed, so its value is never taken for granted
    grad=lambda g: g,
)


@export("compat.v1.placeholder")
def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Any:
    """A tensor that must be given in `feed_dict` whenever it is needed."""
    if state.graph is None:
        raise RuntimeError(
            "tf.placeholder() is not compatible with eager execution. "
            "Call `tf.compat.v1.disable_eager_execution()` first, or use `with tf.Graph().as_default()`."
        )
    return Placeholder(dtype=dtypes.as_dtype(dtype), shape=TensorShape(shape), name=name)


@export("compat.v1.placeholder_with_default")
def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Any:
    """A tensor that is `input` unless it is fed."""
    value, shape = convert_to_tensor(input), TensorShape(shape)
    shape.assert_is_compatible_with(value.shape)
    return PlaceholderWithDefault(value, shape=shape, name=name)


@export("compat.v1.sparse_placeholder")
def sparse_placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Any:
    """A sparse tensor that is fed as `(indices, values, dense_shape)`."""

    def part(suffix: str) -> str | None:
        return name and f"{name}/{suffix}"

    static = TensorShape(None if shape is None else [None if size == -1 else size for size in shape])
    if static.is_fully_defined():
        dense_shape = placeholder_with_default(
            tf.constant(list(static), tf.int64), [static.rank], part("shape")
        )
    else:
        dense_shape = placeholder(tf.int64, [static.rank], part("shape"))
    values = placeholder(dtype, [None], part("values"))
    sparse = tf.SparseTensor(placeholder(tf.int64, [None, static.rank], part("indices")), values, dense_shape)
    sparse.set_shape(static)
    return sparse
