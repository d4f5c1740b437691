"""Plans for products of matrices, and of stacks of them."""

import functools
import math
from typing import Any

import numpy as np

from everflow._src.kernels import ffi, host, native
from everflow._src.kernels.plan import Plan, PlanBuilder, Shape
from everflow._src.kernels.product import add_product
from everflow._src.kernels.stages import Product, Walk

_CACHED_PLANS = 1024
# In multiply-adds. Below these the call, from Python or from XLA, costs more than it saves.
_LEAST_EAGER_WORK = 2**20
_LEAST_COMPILED_WORK = 2**18
# A narrower product is bound by memory, and copying panels would double its time.
_LEAST_SIDE = 4


def suits(a: Any, b: Any, compiled: bool = False) -> bool:
    """Whether our kernel takes `a @ b`, and is the quicker for it."""
    rows, depth = a.shape[-2:]
    columns = b.shape[-1]
    if a.size * columns < (_LEAST_COMPILED_WORK if compiled else _LEAST_EAGER_WORK):
        return False
    fits = a.dtype == np.float32 and b.shape == (*a.shape[:-2], depth, columns)
    return fits and min(rows, columns) >= _LEAST_SIDE and (ffi.available() if compiled else host.supported())


def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`. An operand that is a transposed view is not copied."""
    transpose_a, transpose_b = a.strides[-1] > a.strides[-2], b.strides[-1] > b.strides[-2]
    a, b = a.mT if transpose_a else a, b.mT if transpose_b else b
    return native.run(product(a.shape, b.shape, transpose_a, transpose_b), a, b)


@functools.lru_cache(_CACHED_PLANS)
def product(a: Shape, b: Shape, transpose_a: bool, transpose_b: bool) -> Plan:
    """The plan from (a, b), whose leading axes are the same, to their product."""
    rows, depth = a[:-3:-1] if transpose_a else a[-2:]
    columns = b[-2] if transpose_b else b[-1]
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
            right=builder.inputs[1],
            right_group_step=depth * columns,
            right_depth=Walk.over([(depth, 1 if transpose_b else columns)]),
            right_column_step=depth if transpose_b else 1,
            result=builder.output,
            result_group_step=rows * columns,
            result_rows=Walk.over([(rows, columns)]),
        ),
        dense=True,
    )
    return builder.finish()
