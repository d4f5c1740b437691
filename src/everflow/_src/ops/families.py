"""What many ops share: sets of dtypes, constructors for elementwise ops, and pieces of rules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.op import Op, Rule
from everflow._src.core.shapes import TensorShape, broadcast_shapes
from everflow._src.core.tensor import Tensor

FLOAT = frozenset({dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64})
COMPLEX = frozenset({dtypes.complex64, dtypes.complex128})
SIGNED = frozenset({dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64})
UNSIGNED = frozenset({dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64})
INDEX = frozenset({dtypes.int32, dtypes.int64})
INTEGER = SIGNED | UNSIGNED
INEXACT = FLOAT | COMPLEX
REAL = FLOAT | INTEGER
NUMERIC = REAL | COMPLEX


def same_shape(first: Tensor, *others: Tensor, **attrs: Any) -> TensorShape:
    """The shape rule of an op whose output is shaped like its first input."""
    return first.shape


def scalar_shape(*inputs: Tensor, **attrs: Any) -> TensorShape:
    return TensorShape.of(())


def broadcast_shape(*inputs: Tensor, **attrs: Any) -> TensorShape:
    return functools.reduce(broadcast_shapes, [tensor.shape for tensor in inputs])


def elementwise(name: str, signature: str, types: Collection[DType] | None, **rules: Any) -> Op:
    """An op that maps over its broadcast inputs. Its batching and unbroadcasting are generic."""
    allowed = {} if types is None else {"T": types}
    return Op(name, signature, types=allowed, shape=broadcast_shape, elementwise=True, **rules)


def unary(name: str, types: Collection[DType] | None, **rules: Any) -> Op:
    return elementwise(name, "x: T -> y: T", types, **rules)


def binary(name: str, types: Collection[DType] | None, **rules: Any) -> Op:
    return elementwise(name, "x: T, y: T -> z: T", types, **rules)


def array_function(name: str) -> dict[str, Rule]:
    """The kernels of an op that is one function of both NumPy and jax.numpy, to pass as `**rules`."""
    import numpy

    return {"numpy": getattr(numpy, name), "xla": lambda cx, *values: getattr(cx.jnp, name)(*values)}


def unary_function(op: Op, name: str, doc: str) -> Callable[..., Any]:
    """The public function `name(x, name=None)` of an op."""

    def function(x: Any, name: str | None = None) -> Any:
        return op(x, name=name)

    return described(function, name, doc)


def binary_function(op: Op, name: str, doc: str) -> Callable[..., Any]:
    """The public function `name(x, y, name=None)` of an op."""

    def function(x: Any, y: Any, name: str | None = None) -> Any:
        return op(x, y, name=name)

    return described(function, name, doc)


def described(function: Callable[..., Any], name: str, doc: str) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def conj(x: Any) -> Any:
    """The complex conjugate, which gradients of complex functions need; real tensors pass through."""
    return tf.math.conj(x) if x.dtype.is_complex else x


def dims_of(tensor: Tensor) -> list[Any]:
    """Each dimension of a tensor of known rank: an int where it is static, else a scalar int32 tensor."""
    dims = tensor.shape.as_list()
    if None not in dims:
        return dims
    dynamic = tf.unstack(tf.shape(tensor), len(dims))
    return [dynamic[i] if dim is None else dim for i, dim in enumerate(dims)]


def normalized_axis(axis: Any, rank: int) -> int:
    """`axis` counted from the front. Raises ValueError if it is out of range."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range [{-rank}, {rank}).")
    return int(axis) % rank
