"""Matrix products."""

from __future__ import annotations

import math
import string
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import Node
from everflow._src.core.lowering import Batch, Lowering
from everflow._src.core.op import Op
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape, broadcast_shapes
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import matmul as tuned
from everflow._src.kernels import panels
from everflow._src.kernels.contraction import Terms
from everflow._src.ops.axes import aligned_batches, as_rows, summed_to_shape
from everflow._src.ops.families import INDEX, INEXACT, UNSIGNED, conj
from everflow._src.ops.precision import HALVES

_TYPES = INEXACT | INDEX | UNSIGNED

# OpenBLAS uses threads above the first of these counts of multiplications. Up to the second they save
# a few microseconds at best, and cost milliseconds whenever another process has one of the cores.
_SERIAL_WORK = 2**18
_THREADED_WORK = 2**21

MatMul = Op(
    "MatMul",
    "a: T, b: T -> product: T",
    types={"T": _TYPES},
    defaults={"transpose_a": False, "transpose_b": False},
    allocates=True,
)

BatchMatMulV2 = Op(
    "BatchMatMulV2",
    "x: T, y: T -> output: T",
    types={"T": _TYPES | {dtypes.int16}},
    defaults={"adj_x": False, "adj_y": False},
    allocates=True,
)


@MatMul.rule("numpy")
def _matmul(a: Any, b: Any, transpose_a: bool, transpose_b: bool) -> Any:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("both inputs must be matrices.")
    if a.dtype in HALVES:
        return _matmul(a.astype(np.float32), b.astype(np.float32), transpose_a, transpose_b).astype(a.dtype)
    work = a.size * b.shape[not transpose_b]
    if work > _SERIAL_WORK and (product := tuned.multiply(a, b, transpose_a, transpose_b)) is not None:
        return product
    a, b = a.T if transpose_a else a, b.T if transpose_b else b
    if _SERIAL_WORK < work <= _THREADED_WORK and a.shape[1] == b.shape[0]:
        return _product_in_pieces(a, b)
    return _plain_product(a, b)


def _plain_product(a: Any, b: Any) -> Any:
    # `dot` is the quicker call, but it takes one element as a scale, and skips the NaNs if that is zero.
    return a @ b if a.size == 1 or b.size == 1 else a.dot(b)


def _product_in_pieces(a: Any, b: Any) -> Any:
    """`a @ b` on one thread: the longest side is cut into pieces that are too little work for more."""
    (rows, inner), columns = a.shape, b.shape[1]
    if columns > max(rows, inner):
        return _product_in_pieces(b.T, a.T).T.copy()
    step = _SERIAL_WORK // (min(rows, inner) * columns)
    if inner > rows:
        product = _plain_product(a[:, :step], b[:step])
        for start in range(step, inner, step):
            product += _plain_product(a[:, start : start + step], b[start : start + step])
        return product
    product, b = np.empty((rows, columns), a.dtype), np.ascontiguousarray(b)
    for start in range(0, rows, step):
        np.matmul(a[start : start + step], b, out=product[start : start + step])
    return product


@MatMul.rule("xla")
def _matmul_xla(cx: Lowering, a: Any, b: Any, transpose_a: bool, transpose_b: bool) -> Any:
    """Also for stacks of matrices with the same leading axes."""
    is_tuned = cx.has_kernels and a.dtype == np.float32
    if is_tuned and (plan := tuned.plan_if_quicker(a.shape, b.shape, transpose_a, transpose_b)):
        if not transpose_a and (packed := cx.panels_of(b, transpose_b)) is not None:
            return cx.run_plan(panels.product(a.shape, packed.shape, range(plan.output_shape[1])), a, packed)
        stack = string.ascii_uppercase[: a.ndim - 2]
        pairs = "ki" if transpose_a else "ik", "jk" if transpose_b else "kj", "ij"
        return cx.run_plan(plan, a, b, terms=Terms(*(stack + pair for pair in pairs)) if stack else None)
    leading = tuple(range(a.ndim - 2))
    contracted = (len(leading) + (not transpose_a),), (len(leading) + transpose_b,)
    accumulator = np.float32 if a.dtype in HALVES else a.dtype
    product = cx.lax.dot_general(a, b, (contracted, (leading, leading)), preferred_element_type=accumulator)
    return product.astype(a.dtype)


def _product_dims(a: TensorShape, b: TensorShape, flip_a: bool, flip_b: bool) -> list[Any]:
    """The rows and columns of the product of the last two axes."""
    rows, inner_a = (a[-1], a[-2]) if flip_a else (a[-2], a[-1])
    inner_b, columns = (b[-1], b[-2]) if flip_b else (b[-2], b[-1])
    if inner_a != inner_b and None not in (inner_a, inner_b):
        hint = f" Was transpose_b={not flip_b} meant?" if inner_a == columns else ""
        raise ValueError(f"Matrix size-incompatible: the inner sizes of {a} and {b} differ.{hint}")
    return [rows, columns]


@MatMul.rule("shape")
def _matmul_shape(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> list[Any]:
    if a.shape.rank not in (None, 2) or b.shape.rank not in (None, 2):
        raise ValueError(f"both inputs must be matrices, got the shapes {a.shape} and {b.shape}.")
    return _product_dims(a.shape.with_rank(2), b.shape.with_rank(2), transpose_a, transpose_b)


def _matmul_a_grad(g: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Any:
    if transpose_a:
        return MatMul(conj(b), g, transpose_a=transpose_b, transpose_b=True)
    return MatMul(g, conj(b), transpose_b=not transpose_b)


def _matmul_b_grad(g: Tensor, a: Tensor, transpose_a: bool, transpose_b: bool) -> Any:
    if transpose_b:
        return MatMul(g, conj(a), transpose_a=True, transpose_b=transpose_a)
    return MatMul(conj(a), g, transpose_a=not transpose_a)


MatMul.grad = {"a": _matmul_a_grad, "b": _matmul_b_grad}


@MatMul.rule("batch")
def _matmul_batch(batch: Batch, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Any:
    a, b = conj(a) if transpose_a else a, conj(b) if transpose_b else b
    return BatchMatMulV2(a, b, adj_x=transpose_a, adj_y=transpose_b)


def _flops(node: Node, flipped: bool) -> float:
    inner = node.inputs[0].shape[-2 if flipped else -1] or 1
    return 2.0 * inner * (node.outputs[0].shape.num_elements() or 0)


MatMul.flops = lambda node: _flops(node, node.attrs["transpose_a"])
BatchMatMulV2.flops = lambda node: _flops(node, node.attrs["adj_x"])


def _flattened(x: Any) -> Any:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _conjugated(x: Any, wanted: bool) -> Any:
    return x.conj() if wanted and x.dtype.kind == "c" else x


@BatchMatMulV2.rule("numpy")
def _batch_matmul(x: Any, y: Any, adj_x: bool, adj_y: bool) -> Any:
    if x.ndim < 2 or y.ndim < 2:
        raise ValueError("both inputs must have rank 2 or more.")
    if x.dtype in HALVES:
        return _batch_matmul(x.astype(np.float32), y.astype(np.float32), adj_x, adj_y).astype(x.dtype)
    if adj_x:
        x = _conjugated(x, True).mT
    if adj_y:
        y = _conjugated(y, True).mT
    if y.ndim == 2:
        return _matmul(_flattened(x), y, False, False).reshape(*x.shape[:-1], y.shape[1])
    product = tuned.multiply(x, y, False, False) if x.size * y.shape[-1] > _SERIAL_WORK else None
    return x @ y if product is None else product


@BatchMatMulV2.rule("xla")
def _batch_matmul_xla(cx: Lowering, x: Any, y: Any, adj_x: bool, adj_y: bool) -> Any:
    x, y = _conjugated(x, adj_x), _conjugated(y, adj_y)
    if y.ndim == 2 and not adj_x:
        product = _matmul_xla(cx, _flattened(x), y, False, adj_y)
        return product.reshape(*x.shape[:-1], product.shape[1])
    leading = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = (cx.jnp.broadcast_to(value, (*leading, *value.shape[-2:])) for value in (x, y))
    return _matmul_xla(cx, x, y, adj_x, adj_y)


@BatchMatMulV2.rule("shape")
def _batch_matmul_shape(x: Tensor, y: Tensor, adj_x: bool, adj_y: bool) -> TensorShape:
    if x.shape.rank in (0, 1) or y.shape.rank in (0, 1):
        raise ValueError(f"both inputs must have rank 2 or more, got the shapes {x.shape} and {y.shape}.")
    if x.shape.rank is None or y.shape.rank is None:
        return TensorShape(None)
    return broadcast_shapes(x.shape[:-2], y.shape[:-2]) + _product_dims(x.shape, y.shape, adj_x, adj_y)


def _batch_matmul_x_grad(g: Tensor, x_like: Tensor, y: Tensor, adj_x: bool, adj_y: bool) -> Any:
    full = BatchMatMulV2(y, g, adj_x=adj_y, adj_y=True) if adj_x else BatchMatMulV2(g, y, adj_y=not adj_y)
    return full if y.shape.rank == 2 else summed_to_shape(full, x_like)


def _batch_matmul_y_grad(g: Tensor, x: Tensor, y_like: Tensor, adj_x: bool, adj_y: bool) -> Any:
    if y_like.shape.rank == 2 and x.shape.rank is not None and not adj_x:
        # One product over all rows, in place of a product for each matrix and their sum.
        x, g = as_rows(x), as_rows(g)
        return MatMul(conj(g), x, transpose_a=True) if adj_y else MatMul(conj(x), g, transpose_a=True)
    full = BatchMatMulV2(g, x, adj_x=True, adj_y=adj_x) if adj_y else BatchMatMulV2(x, g, adj_x=not adj_x)
    return summed_to_shape(full, y_like)


BatchMatMulV2.grad = {"x": _batch_matmul_x_grad, "y": _batch_matmul_y_grad}


@BatchMatMulV2.rule("batch")
def _batch_matmul_batch(batch: Batch, x: Tensor, y: Tensor, **attrs: Any) -> Any:
    aligned = aligned_batches(batch, x, y)
    return NotImplemented if aligned is None else BatchMatMulV2(*aligned, **attrs)


@export("matmul", "linalg.matmul")
@overloadable
def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Any:
    """The product over the last two axes; the others broadcast. `*_is_sparse` and `grad_*` are hints."""
    if not isinstance(a, Tensor):
        a = convert_to_tensor(a)
    if not isinstance(b, Tensor):
        b = convert_to_tensor(b, None, a.dtype)
    if output_type is not None:
        a, b = tf.cast(a, output_type), tf.cast(b, output_type)
    if adjoint_a or adjoint_b:
        if (adjoint_a and transpose_a) or (adjoint_b and transpose_b):
            raise ValueError("Only one of `transpose_*` and `adjoint_*` can be True for each matrix.")
        a, b = conj(a) if adjoint_a else a, conj(b) if adjoint_b else b
        transpose_a, transpose_b = transpose_a or adjoint_a, transpose_b or adjoint_b
    rank_a, rank_b = a.shape.rank, b.shape.rank
    if rank_a is not None and rank_b is not None and rank_a <= 2 and rank_b <= 2:
        return MatMul(a, b, transpose_a=bool(transpose_a), transpose_b=bool(transpose_b), name=name)
    a, b = conj(a) if transpose_a else a, conj(b) if transpose_b else b
    return BatchMatMulV2(a, b, adj_x=bool(transpose_a), adj_y=bool(transpose_b), name=name or "MatMul")


@export("linalg.matvec")
@overloadable
def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Any:
    """The matrices in `a` times the vectors in `b`."""
    a = convert_to_tensor(a)
    columns = tf.expand_dims(convert_to_tensor(b, None, a.dtype), -1)
    return tf.squeeze(matmul(a, columns, transpose_a, adjoint_a=adjoint_a), -1, name=name)
