"""Elementwise formulas in one pass and on every core, where NumPy takes several passes or one core."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from everflow._src.core.op import Op
from everflow._src.kernels import native
from everflow._src.kernels.plan import (
    CACHE_LINE_FLOATS,
    MOVE_COST,
    Plan,
    PlanBuilder,
    Shape,
    Stage,
    ceil_div,
    share,
)
from everflow._src.kernels.stages import Elementwise, Formula, Kernel

_CACHED_PLANS = 1024
# Below this, the call costs more than the pass saves.
_LEAST_SIZE = 8192
_FLOAT32 = np.dtype(np.float32)


def tuned(formula: Formula, portable: Callable[..., Any]) -> Callable[..., Any]:
    """A function of one or two NumPy values that gives what `portable` does.

    The gain never justifies loading the kernels, so they are used only once something else has.
    """

    def apply(*values: Any) -> Any:
        x, y = values[0], values[-1]
        if x.size >= _LEAST_SIZE and native.is_loaded():
            plan = _plan_if_alike(formula, x.dtype, x.shape, x.strides, y.dtype, y.shape, y.strides)
            if plan is not None:
                return native.run_unchecked(plan, [x, y])
        return portable(*values)

    return apply


def attach(op: Op, formula: Formula) -> None:
    """Puts the formula in front of the NumPy kernel that the op has."""
    portable = op.numpy
    if portable is None:
        assert op.kernel is not None
        portable = functools.partial(op.kernel, np)
    op.numpy = tuned(formula, portable)


@functools.lru_cache(_CACHED_PLANS)
def _plan_if_alike(formula: Formula, *layouts: Any) -> Plan | None:
    shape = layouts[1]
    return _plan(formula, shape) if layouts == (_FLOAT32, shape, native.dense_strides(shape)) * 2 else None


def _plan(formula: Formula, shape: Shape) -> Plan:
    builder, size = PlanBuilder([shape, shape], shape), math.prod(shape)
    lines, tasks = share(ceil_div(size, CACHE_LINE_FLOATS), size * MOVE_COST)
    x, y = builder.inputs
    arguments = Elementwise(formula, x, y, builder.output, size, lines * CACHE_LINE_FLOATS)
    builder.add(Stage(Kernel.ELEMENTWISE, arguments, tasks, size * MOVE_COST))
    return builder.finish()
