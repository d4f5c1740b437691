"""`If`, `Case` and `While` with all their rules attached."""

import functools

from everflow._src.tracing import control_batching, control_lowering
from everflow._src.tracing.branch_gradient import differentiate_branches
from everflow._src.tracing.control_ops import Case, If, While
from everflow._src.tracing.loop_gradient import differentiate_loop

__all__ = ["Case", "If", "While"]

for _op in (If, Case):
    _op.differentiated = functools.partial(differentiate_branches, _op)
    _op.batch = functools.partial(control_batching.batch_branches, _op)
    _op.specialize = functools.partial(control_lowering.specialize_branches, _op)
    _op.compiles = control_lowering.branches_compile
    _op.xla = control_lowering.lower_branches

While.differentiated = differentiate_loop
While.batch = control_batching.batch_loop
While.specialize = control_lowering.specialize_loop
While.compiles = control_lowering.loop_compiles
While.xla = control_lowering.lower_loop
While.flops = control_lowering.loop_work
