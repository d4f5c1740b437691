"""Plans for the softmax along the last axis and its gradient, which finish a row while it is cached."""

import functools
import math
from typing import Any

import numpy as np

from everflow._src.kernels import host
from everflow._src.kernels.plan import MOVE_COST, Plan, PlanBuilder, Shape, Stage, share
from everflow._src.kernels.stages import Kernel, Softmax

_CACHED_PLANS = 256
# Shorter rows leave most of a vector empty.
_LEAST_COLUMNS = 16
_LEAST_SIZE = 1 << 15


def plan_if_quicker(*operands: Any) -> Plan | None:
    """The plan from (logits) to their softmax, or from (upstream, softmax) to the logits' gradient."""
    first = operands[0]
    if first.size < _LEAST_SIZE or first.shape[-1] < _LEAST_COLUMNS or not host.supported():
        return None
    are_alike = all(x.dtype == np.float32 and x.shape == first.shape for x in operands)
    return _plan(first.shape, len(operands)) if are_alike else None


@functools.lru_cache(_CACHED_PLANS)
def _plan(shape: Shape, inputs: int) -> Plan:
    builder = PlanBuilder([shape] * inputs, shape)
    rows, work = math.prod(shape[:-1]), 2 * math.prod(shape) * MOVE_COST
    task_rows, tasks = share(rows, work)
    arguments = Softmax(builder.inputs[0], builder.inputs[-1], builder.output, rows, shape[-1], task_rows)
    builder.add(Stage(Kernel.SOFTMAX if inputs == 1 else Kernel.SOFTMAX_GRADIENT, arguments, tasks, work))
    return builder.finish()
