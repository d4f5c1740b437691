"""Plans for convolution and its two gradients, on channels-last images of up to three spatial axes.

Each is a matrix product that reads its operands in place. Filters are `[*window, in, out]`, where
`in` may be a fraction of the images' channels, which makes a grouped convolution.
"""

import functools
import itertools
import math
from collections.abc import Sequence

from everflow._src.kernels import stretches
from everflow._src.kernels.plan import (
    MOVE_COST,
    Axes,
    Plan,
    PlanBuilder,
    Shape,
    Stage,
    dense_steps,
    share,
)
from everflow._src.kernels.product import Operand, add_product, transposed
from everflow._src.kernels.stages import Kernel, Pad, Product, Walk
from everflow._src.kernels.stretches import Stretch
from everflow._src.kernels.window import Window

_CACHED_PLANS = 256
# Skipping the padding takes a product for each edge and corner, with as few rows as there are images.
_MIN_BATCH_TO_CLIP = 16
_MAX_TAPS_TO_CLIP = 25


@functools.lru_cache(_CACHED_PLANS)
def forward(images: Shape, filters: Shape, window: Window) -> Plan:
    """The plan from (images, filters) to their convolution."""
    output = window.output_shape(images, filters[-1])
    builder = PlanBuilder([images, filters], output)
    axes = [stretches.forward(window, axis, length) for axis, length in enumerate(output[1:-1])]
    source, weights = Operand(builder.inputs[0], images), Operand(builder.inputs[1], filters)
    groups = images[-1] // filters[-2]
    _add_sums_over_taps(builder, axes, source, weights, output, groups, filters[-1] // groups)
    return builder.finish()


@functools.lru_cache(_CACHED_PLANS)
def input_gradient(images: Shape, filters: Shape, window: Window) -> Plan:
    """The plan from (filters, output gradient) to the images' gradient."""
    output = window.output_shape(images, filters[-1])
    builder = PlanBuilder([filters, output], images)
    axes = [stretches.backward(window, axis, length) for axis, length in enumerate(images[1:-1])]
    source, weights = (
        Operand(builder.inputs[1], output),
        transposed(builder, Operand(builder.inputs[0], filters)),
    )
    groups = images[-1] // filters[-2]
    _add_sums_over_taps(builder, axes, source, weights, images, groups, filters[-1] // groups * filters[-2])
    return builder.finish()


@functools.lru_cache(_CACHED_PLANS)
def filter_gradient(images: Shape, filters: Shape, window: Window) -> Plan:
    """The plan from (images, output gradient) to the filters' gradient."""
    output = window.output_shape(images, filters[-1])
    builder = PlanBuilder([images, output], filters)
    source = _padded(builder, Operand(builder.inputs[0], images), window.padding)
    steps = dense_steps(source.shape)
    pixels, taps = [(images[0], steps[0])], []
    for axis, length in enumerate(output[1:-1]):
        pixels.append((length, window.strides[axis] * steps[axis + 1]))
        taps.append((window.size[axis], window.dilations[axis] * steps[axis + 1]))
    groups = images[-1] // filters[-2]
    rows, columns, depth = math.prod(filters[:-1]), filters[-1] // groups, math.prod(output[:-1])
    product = Product(
        groups=groups,
        rows=rows,
        columns=columns,
        depth=depth,
        left=source.place,
        left_group_step=filters[-2],
        left_rows=Walk.over([*taps, (filters[-2], 1)]),
        left_depth=Walk.over(pixels),
        right=builder.inputs[1],
        right_group_step=columns,
        right_depth=Walk.over([(depth, filters[-1])]),
        result=builder.output,
        result_group_step=columns,
        result_rows=Walk.over([(rows, filters[-1])]),
    )
    add_product(builder, product, dense=True)
    return builder.finish()


def _add_sums_over_taps(
    builder: PlanBuilder,
    axes: list[list[Stretch]],
    source: Operand,
    weights: Operand,
    output: Shape,
    groups: int,
    weights_group_step: int,
) -> None:
    """Adds a product for each choice of one stretch along every axis."""
    batch, lengths = output[0], source.shape[1:-1]
    if batch >= _MIN_BATCH_TO_CLIP and math.prod(weights.shape[:-2]) <= _MAX_TAPS_TO_CLIP:
        axes = [
            [piece for stretch in along for piece in stretches.clipped(stretch, length)]
            for along, length in zip(axes, lengths, strict=True)
        ]
    padding = list(map(stretches.overhang, axes, lengths))
    source = _padded(builder, source, padding)
    source_steps, weight_steps, output_steps = (
        dense_steps(source.shape),
        dense_steps(weights.shape),
        dense_steps(output),
    )
    reads, writes = source.shape[-1] // groups, output[-1] // groups

    regions = sorted(itertools.product(*axes), key=lambda region: -math.prod(s.pixels for s in region))
    for index, region in enumerate(regions):
        left, right, result = source.place, weights.place, builder.output
        left_rows, result_rows = [(batch, source_steps[0])], [(batch, output_steps[0])]
        left_depth, right_depth = [], []
        for axis, stretch in enumerate(region):
            source_step, output_step = source_steps[axis + 1], output_steps[axis + 1]
            left = left.shifted((stretch.first_source + padding[axis][0]) * source_step)
            right = right.shifted(stretch.first_tap * weight_steps[axis])
            result = result.shifted(stretch.first_pixel * output_step)
            left_rows.append((stretch.pixels, stretch.source_per_pixel * source_step))
            result_rows.append((stretch.pixels, stretch.pixel_step * output_step))
            left_depth.append((stretch.taps, stretch.source_per_tap * source_step))
            right_depth.append((stretch.taps, stretch.tap_step * weight_steps[axis]))
        product = Product(
            groups=groups,
            rows=batch * math.prod(stretch.pixels for stretch in region),
            columns=writes,
            depth=reads * math.prod(stretch.taps for stretch in region),
            left=left,
            left_group_step=reads,
            left_rows=Walk.over(left_rows),
            left_depth=Walk.over([*left_depth, (reads, 1)]),
            right=right,
            right_group_step=weights_group_step,
            right_depth=Walk.over([*right_depth, (reads, weights.shape[-1])]),
            result=result,
            result_group_step=writes,
            result_rows=Walk.over(result_rows),
        )
        add_product(builder, product, dense=len(regions) == 1, waits=index == 0)


def _padded(builder: PlanBuilder, images: Operand, padding: Sequence[tuple[int, int]]) -> Operand:
    """The images with borders of zeros. They are copied only if they need any."""
    batch, *size, channels = images.shape
    padded_size = [length + sum(pair) for length, pair in zip(size, padding, strict=True)]
    if padded_size == size:
        return images
    shape = (batch, *padded_size, channels)
    result = builder.reserve(math.prod(shape))
    rows, work = math.prod(shape[:-2]), math.prod(shape) * MOVE_COST
    task_rows, tasks = share(rows, work)
    before = Axes.of([pair[0] for pair in padding], 0)
    pad = Pad(
        images.place, result, channels, Axes.of(size, 1), Axes.of(padded_size, 1), before, rows, task_rows
    )
    builder.add(Stage(Kernel.PAD, pad, tasks, work, waits=False))
    return Operand(result, shape)
