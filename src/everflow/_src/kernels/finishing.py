"""Folds the elementwise ops that follow a product, a convolution or a softmax into its plan."""

from typing import Any, NamedTuple

import numpy as np

from everflow._src.kernels import host, stages
from everflow._src.kernels.plan import Place, Plan, PlanBuilder, Shape
from everflow._src.kernels.stages import BlockedProduct, Finish, Kernel, Softmax


class Finishing(NamedTuple):
    """The steps, in this order. Their arrays become further inputs of the plan."""

    scale: float = 1.0
    # The shape of the result, or of its last axis.
    addend: Shape | None = None
    rectifies: bool = False
    # Whether to zero the result where another array of its shape is not positive.
    masks: bool = False


def finished(plan: Plan, steps: Finishing) -> Plan | None:
    """A plan that also takes these steps, or None if it cannot."""
    scale = int(np.float32(steps.scale).view(np.int32))
    if steps == Finishing(steps.scale) and plan.stages and isinstance(plan.stages[0].arguments, Softmax):
        builder = PlanBuilder(plan.input_shapes, plan.output_shape)
        builder.add(plan.stages[0]._replace(arguments=plan.stages[0].arguments._replace(scale=scale)))
        return builder.finish()
    products = [stage for stage in plan.stages if isinstance(stage.arguments, BlockedProduct)]
    tiles = stages.tiles(host.vector_unit())
    if not products or any(tiles[stage.kernel - Kernel.PRODUCT].columns == 1 for stage in products):
        return None
    is_summed_later = any(stage.kernel == Kernel.SUM_PARTS for stage in plan.stages)
    if is_summed_later and (steps.rectifies or steps.masks):
        return None
    extra = [] if steps.addend is None else [steps.addend]
    extra += [plan.output_shape] * steps.masks
    count = len(plan.input_shapes)
    builder = PlanBuilder([*plan.input_shapes, *extra], plan.output_shape)
    builder.reserve(plan.workspace_size)
    bias_length = 0 if steps.addend in (None, plan.output_shape) else plan.output_shape[-1]
    for stage in plan.stages:
        arguments = _renumbered(stage.arguments, count, len(extra))
        if isinstance(arguments, BlockedProduct):
            offset = 0 if is_summed_later else arguments.product.result.offset
            finish = Finish(
                scale=scale,
                adds=steps.addend is not None,
                addend=Place(count, 0 if bias_length else offset),
                bias_length=bias_length,
                rectifies=steps.rectifies,
                masks=steps.masks,
                mask=Place(count + len(extra) - 1, offset),
            )
            arguments = arguments._replace(finish=finish)
        builder.add(stage._replace(arguments=arguments))
    return builder.finish()


def _renumbered(record: Any, inputs: int, added: int) -> Any:
    """The output and the workspace come after the inputs, so more of those move them."""
    if isinstance(record, Place):
        return record._replace(buffer=record.buffer + added) if record.buffer >= inputs else record
    if isinstance(record, tuple):
        return type(record)(*(_renumbered(field, inputs, added) for field in record))
    return record
