"""Plans for products of matrices, and of stacks of them."""

import functools
import math

import numpy as np

from everflow._src.kernels import host, native
from everflow._src.kernels.plan import Plan, PlanBuilder, Shape
from everflow._src.kernels.product import LEAST_SIDE, add_product
from everflow._src.kernels.stages import Product, Walk

_CACHED_PLANS = 1024
_FLOAT32 = np.dtype(np.float32)


def multiply(a: np.ndarray, b: np.ndarray, transpose_a: bool, transpose_b: bool) -> np.ndarray | None:
    """The product, or None where BLAS should compute it. A transposed view is not copied."""
    if a.dtype != _FLOAT32 or b.dtype != _FLOAT32:
        return None
    plan, flips = _plan_for_views(a.shape, a.strides, transpose_a, b.shape, b.strides, transpose_b)
    if plan is None:
        return None
    if flips is None:
        return native.run_unchecked(plan, [a, b])
    return native.run(plan, a.mT if flips[0] else a, b.mT if flips[1] else b)


@functools.lru_cache(_CACHED_PLANS)
def _plan_for_views(
    a: Shape, a_strides: Shape, transpose_a: bool, b: Shape, b_strides: Shape, transpose_b: bool
) -> tuple[Plan | None, tuple[bool, bool] | None]:
    """A plan for the operands as they lie in memory. If they must be copied, also which to flip first."""
    a, flips_a, is_a_dense = _in_memory(a, a_strides)
    b, flips_b, is_b_dense = _in_memory(b, b_strides)
    plan = plan_if_quicker(a, b, transpose_a != flips_a, transpose_b != flips_b)
    return plan, None if is_a_dense and is_b_dense else (flips_a, flips_b)


def _in_memory(shape: Shape, strides: Shape) -> tuple[Shape, bool, bool]:
    """The shape with its last two axes in memory's order, whether that flips them, and if it is dense."""
    flips = strides[-1] > strides[-2]
    if flips:
        shape, strides = ((*values[:-2], values[-1], values[-2]) for values in (shape, strides))
    return shape, flips, strides == native.dense_strides(shape)


@functools.lru_cache(_CACHED_PLANS)
def plan_if_quicker(a: Shape, b: Shape, transpose_a: bool, transpose_b: bool) -> Plan | None:
    rows, depth = a[:-3:-1] if transpose_a else a[-2:]
    inner, columns = b[:-3:-1] if transpose_b else b[-2:]
    fits = inner == depth and a[:-2] == b[:-2] and host.supported()
    return (
        product(a, b, transpose_a, transpose_b) if fits and min(rows, columns, depth) >= LEAST_SIDE else None
    )


def product(a: Shape, b: Shape, transpose_a: bool, transpose_b: bool, only: range | None = None) -> Plan:
    """The plan from (a, b), whose leading axes are the same, to their product, or to `only` some columns."""
    rows, depth = a[:-3:-1] if transpose_a else a[-2:]
    width = b[-2] if transpose_b else b[-1]
    first, columns = (0, width) if only is None else (only.start, len(only))
    column_step = depth if transpose_b else 1
    builder = PlanBuilder([a, b], (*a[:-2], rows, columns))
    left_steps = (1, rows) if transpose_a else (depth, 1)
    add_product(
        builder,
        Product(
            groups=math.prod(a[:-2]),
            rows=rows,
            columns=columns,
            depth=depth,
            left=builder.inputs[0],
            left_group_step=rows * depth,
            left_rows=Walk.over([(rows, left_steps[0])]),
            left_depth=Walk.over([(depth, left_steps[1])]),
            right=builder.inputs[1].shifted(first * column_step),
            right_group_step=depth * width,
            right_depth=Walk.over([(depth, 1 if transpose_b else width)]),
            right_column_step=column_step,
            result=builder.output,
            result_group_step=rows * columns,
            result_rows=Walk.over([(rows, columns)]),
        ),
        dense=True,
    )
    return builder.finish()
