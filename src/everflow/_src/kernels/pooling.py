"""Plans for pooling and its gradients, on channels-last images of up to three spatial axes.

Padding takes no part in a maximum or an average. Windows are not dilated.
"""

import functools
import math

from everflow._src.kernels.plan import MOVE_COST, Axes, Plan, PlanBuilder, Shape, Stage, share
from everflow._src.kernels.stages import Kernel, Pool
from everflow._src.kernels.window import Window


def maximum(images: Shape, window: Window, floored: bool = True) -> Plan:
    """The plan from (images) to each window's maximum. NaNs are passed over; if `floored`, so is -inf."""
    return _plan(Kernel.MAX_POOL, images, window, floored)


def average(images: Shape, window: Window) -> Plan:
    """The plan from (images) to each window's average."""
    return _plan(Kernel.AVERAGE_POOL, images, window)


def maximum_gradient(images: Shape, window: Window) -> Plan:
    """The plan from (images, output gradient) to the images' gradient."""
    return _plan(Kernel.MAX_POOL_GRADIENT, images, window)


def average_gradient(images: Shape, window: Window) -> Plan:
    """The plan from (output gradient) to the images' gradient."""
    return _plan(Kernel.AVERAGE_POOL_GRADIENT, images, window)


def _is_tiling(images: Shape, output: Shape, window: Window) -> bool:
    axes = zip(images[1:-1], output[1:-1], window.size, window.padding, strict=True)
    return window.size == window.strides and all(
        count * size - pad[0] >= length for length, count, size, pad in axes
    )


@functools.lru_cache(256)
def _plan(kernel: Kernel, images: Shape, window: Window, floored: bool = False) -> Plan:
    output = window.output_shape(images, images[-1])
    if kernel in (Kernel.MAX_POOL, Kernel.AVERAGE_POOL):
        builder, items = PlanBuilder([images], output), math.prod(output[:-2])
    else:
        inputs = [images, output] if kernel == Kernel.MAX_POOL_GRADIENT else [output]
        builder, items = PlanBuilder(inputs, images), images[0]
    work = (math.prod(output) * math.prod(window.size) + math.prod(images)) * MOVE_COST // 2
    task_items, tasks = share(items, work)
    pool = Pool(
        images=builder.inputs[0],
        gradient=builder.inputs[-1],
        result=builder.output,
        channels=images[-1],
        size=Axes.of(images[1:-1], 1),
        output=Axes.of(output[1:-1], 1),
        window=Axes.of(window.size, 1),
        strides=Axes.of(window.strides, 1),
        before=Axes.of([before for before, _ in window.padding], 0),
        floored=floored,
        tiling=_is_tiling(images, output, window),
        items=items,
        task_items=task_items,
    )
    builder.add(Stage(kernel, pool, tasks, work))
    return builder.finish()
