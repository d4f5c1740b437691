"""Plans for convolution and its two gradients, on channels-last images of up to three spatial axes.

Each is a matrix product that reads its operands in place. Filters are `[*window, in, out]`, where
`in` may be a fraction of the images' channels, which makes a grouped convolution.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from everflow._src.kernels.plan import (
    MOVE_COST,
    Axes,
    Place,
    Plan,
    PlanBuilder,
    Shape,
    Stage,
    ceil_div,
    share,
)
from everflow._src.kernels.product import add_product
from everflow._src.kernels.stages import Kernel, Pad, Product, Transpose, Walk
from everflow._src.kernels.window import Window

_CACHED_PLANS = 256
_TRANSPOSED_ROWS = 8


@functools.lru_cache(_CACHED_PLANS)
def forward(images: Shape, filters: Shape, window: Window) -> Plan:
    """The plan from (images, filters) to their convolution."""
    output = window.output_shape(images, filters[-1])
    builder = PlanBuilder([images, filters], output)
    source, pixels, taps = _patches(builder, images, filters, window)
    return _patch_product(builder, source, pixels, taps, filters, output, (images[-1], filters[-2]))


@functools.lru_cache(_CACHED_PLANS)
def filter_gradient(images: Shape, filters: Shape, window: Window) -> Plan:
    """The plan from (images, output gradient) to the filters' gradient."""
    output = window.output_shape(images, filters[-1])
    builder = PlanBuilder([images, output], filters)
    source, pixels, taps = _patches(builder, images, filters, window)
    return _patch_product(builder, source, taps, pixels, output, filters, (images[-1], filters[-2]))


def _patch_product(
    builder: PlanBuilder,
    source: Place,
    rows: Walk,
    depth: Walk,
    right: Shape,
    result: Shape,
    channels: tuple[int, int],
) -> Plan:
    """Multiplies patches by the second input. `channels` are those of the images, and of one group."""
    groups = channels[0] // channels[1]
    columns = result[-1] // groups
    product = Product(
        groups=groups,
        rows=math.prod(result[:-1]),
        columns=columns,
        depth=math.prod(right[:-1]),
        left=source,
        left_group_step=channels[1],
        left_rows=rows,
        left_depth=depth,
        right=builder.inputs[1],
        right_group_step=columns,
        right_depth=Walk.over([(math.prod(right[:-1]), right[-1])]),
        result=builder.output,
        result_group_step=columns,
        result_rows=Walk.over([(math.prod(result[:-1]), result[-1])]),
    )
    add_product(builder, product, dense=True)
    return builder.finish()


class _Phase(NamedTuple):
    """Along one axis, the pixels `first, first + stride, ...`, which the same filter taps reach.

    Pixel `i` of them and tap `j` of those meet at output `first_output + i - j * output_step`.
    """

    first: int
    pixels: int
    first_tap: int
    taps: int
    tap_step: int
    first_output: int
    output_step: int


@functools.lru_cache(_CACHED_PLANS)
def input_gradient(images: Shape, filters: Shape, window: Window) -> Plan:
    """The plan from (filters, output gradient) to the images' gradient.

    There is one product for each phase of the strides, so no work goes on the zeros between outputs.
    """
    output = window.output_shape(images, filters[-1])
    builder = PlanBuilder([filters, output], images)
    phases = [_phases(window, axis, size) for axis, size in enumerate(images[1:-1])]
    padding = [_reach(along, size) for along, size in zip(phases, output[1:-1], strict=True)]
    source, source_steps = _padded(builder, builder.inputs[1], output, padding)
    transposed = _transposed(builder, builder.inputs[0], filters)
    filter_steps, image_steps = _steps(filters), _steps(images)
    groups = images[-1] // filters[-2]
    group_outputs = filters[-1] // groups

    for index, phase in enumerate(itertools.product(*phases)):
        left, right, result = source, transposed, builder.output
        left_rows, result_rows = [(images[0], source_steps[0])], [(images[0], image_steps[0])]
        left_depth, right_depth = [], []
        for axis, along in enumerate(phase):
            source_step, image_step = source_steps[axis + 1], image_steps[axis + 1]
            left = left.shifted((along.first_output + padding[axis][0]) * source_step)
            right = right.shifted(along.first_tap * filter_steps[axis])
            result = result.shifted(along.first * image_step)
            left_rows.append((along.pixels, source_step))
            result_rows.append((along.pixels, window.strides[axis] * image_step))
            left_depth.append((along.taps, -along.output_step * source_step))
            right_depth.append((along.taps, along.tap_step * filter_steps[axis]))
        product = Product(
            groups=groups,
            rows=images[0] * math.prod(along.pixels for along in phase),
            columns=filters[-2],
            depth=group_outputs * math.prod(along.taps for along in phase),
            left=left,
            left_group_step=group_outputs,
            left_rows=Walk.over(left_rows),
            left_depth=Walk.over([*left_depth, (group_outputs, 1)]),
            right=right,
            right_group_step=group_outputs * filters[-2],
            right_depth=Walk.over([*right_depth, (group_outputs, filters[-2])]),
            result=result,
            result_group_step=filters[-2],
            result_rows=Walk.over(result_rows),
        )
        add_product(builder, product, dense=math.prod(window.strides) == 1, waits=index == 0)
    return builder.finish()


def _phases(window: Window, axis: int, size: int) -> list[_Phase]:
    stride, dilation, before = window.strides[axis], window.dilations[axis], window.padding[axis][0]
    tap_step = stride // math.gcd(stride, dilation)
    first_taps = {tap * dilation % stride: tap for tap in range(min(tap_step, window.size[axis]))}
    phases = []
    for first in range(min(stride, size)):
        first_tap = first_taps.get((first + before) % stride, window.size[axis])
        phase = _Phase(
            first=first,
            pixels=ceil_div(size - first, stride),
            first_tap=first_tap,
            taps=ceil_div(window.size[axis] - first_tap, tap_step),
            tap_step=tap_step,
            first_output=(first + before - first_tap * dilation) // stride,
            output_step=tap_step * dilation // stride,
        )
        phases.append(phase)
    return phases


def _reach(phases: Sequence[_Phase], outputs: int) -> tuple[int, int]:
    """How far the phases read before the first output and after the last."""
    reading = [phase for phase in phases if phase.taps]
    before = [(phase.taps - 1) * phase.output_step - phase.first_output for phase in reading]
    after = [phase.first_output + phase.pixels - outputs for phase in reading]
    return max([0, *before]), max([0, *after])


def _patches(builder: PlanBuilder, images: Shape, filters: Shape, window: Window) -> tuple[Place, Walk, Walk]:
    """Pads the first input. Gives its place, the walk over patches, and the walk within a patch."""
    source, steps = _padded(builder, builder.inputs[0], images, window.padding)
    pixels, taps = [(images[0], steps[0])], []
    for axis, outputs in enumerate(window.output_size(images[1:-1])):
        pixels.append((outputs, window.strides[axis] * steps[axis + 1]))
        taps.append((window.size[axis], window.dilations[axis] * steps[axis + 1]))
    return source, Walk.over(pixels), Walk.over([*taps, (filters[-2], 1)])


def _padded(
    builder: PlanBuilder, source: Place, shape: Shape, padding: Sequence[tuple[int, int]]
) -> tuple[Place, Shape]:
    """The place and steps of images with borders of zeros, which are copied only if they need any."""
    size = [length + sum(pair) for length, pair in zip(shape[1:-1], padding, strict=True)]
    padded = (shape[0], *size, shape[-1])
    if padded == shape:
        return source, _steps(shape)
    result = builder.reserve(math.prod(padded))
    rows, work = math.prod(padded[:-2]), math.prod(padded) * MOVE_COST
    task_rows, tasks = share(rows, work)
    before = Axes.of([pair[0] for pair in padding], 0)
    pad = Pad(source, result, shape[-1], Axes.of(shape[1:-1], 1), Axes.of(size, 1), before, rows, task_rows)
    builder.add(Stage(Kernel.PAD, pad, tasks, work))
    return result, _steps(padded)


def _transposed(builder: PlanBuilder, source: Place, shape: Shape) -> Place:
    """The place of a copy whose last two axes are swapped."""
    result = builder.reserve(math.prod(shape))
    bands, work = math.prod(shape[:-2]) * ceil_div(shape[-2], _TRANSPOSED_ROWS), math.prod(shape) * MOVE_COST
    task_bands, tasks = share(bands, work)
    transpose = Transpose(source, result, shape[-2], shape[-1], _TRANSPOSED_ROWS, bands, task_bands)
    builder.add(Stage(Kernel.TRANSPOSE, transpose, tasks, work, waits=False))
    return result


def _steps(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
