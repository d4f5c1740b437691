"""Which taps meet which pixels along one axis, in a convolution and in its input gradient."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from everflow._src.kernels.plan import ceil_div
from everflow._src.kernels.window import Window


class Stretch(NamedTuple):
    """Evenly spaced pixels of the result, each of which sums over the same evenly spaced taps.

    Pixel `i` of them and tap `j` of those read the source at
    `first_source + i * source_per_pixel + j * source_per_tap`.
    """

    first_pixel: int
    pixels: int
    pixel_step: int
    first_tap: int
    taps: int
    tap_step: int
    first_source: int
    source_per_pixel: int
    source_per_tap: int


def forward(window: Window, axis: int, outputs: int) -> list[Stretch]:
    stretch = Stretch(
        first_pixel=0,
        pixels=outputs,
        pixel_step=1,
        first_tap=0,
        taps=window.size[axis],
        tap_step=1,
        first_source=-window.padding[axis][0],
        source_per_pixel=window.strides[axis],
        source_per_tap=window.dilations[axis],
    )
    return [stretch] if outputs else []


def backward(window: Window, axis: int, inputs: int) -> list[Stretch]:
    """One stretch for each phase of the stride, so that no work goes on the gaps between outputs."""
    stride, dilation, before = window.strides[axis], window.dilations[axis], window.padding[axis][0]
    tap_step = stride // math.gcd(stride, dilation)
    first_taps = {tap * dilation % stride: tap for tap in range(min(tap_step, window.size[axis]))}
    phases = []
    for first in range(min(stride, inputs)):
        first_tap = first_taps.get((first + before) % stride, window.size[axis])
        phase = Stretch(
            first_pixel=first,
            pixels=ceil_div(inputs - first, stride),
            pixel_step=stride,
            first_tap=first_tap,
            taps=ceil_div(window.size[axis] - first_tap, tap_step),
            tap_step=tap_step,
            first_source=(first + before - first_tap * dilation) // stride,
            source_per_pixel=1,
            source_per_tap=-tap_step * dilation // stride,
        )
        phases.append(phase)
    return phases


def overhang(stretches: Sequence[Stretch], length: int) -> tuple[int, int]:
    """How far the stretches read before the start and past the end of a source of `length`."""
    extremes = [
        stretch.first_source + pixel * stretch.source_per_pixel + tap * stretch.source_per_tap
        for stretch in stretches
        if stretch.taps
        for pixel in (0, stretch.pixels - 1)
        for tap in (0, stretch.taps - 1)
    ]
    return -min([0, *extremes]), max([length - 1, *extremes]) - (length - 1)


def clipped(stretch: Stretch, length: int) -> list[Stretch]:
    """The stretch in pieces that leave out every read beyond a source of `length`."""
    starts = [stretch.first_source + tap * stretch.source_per_tap for tap in range(stretch.taps)]
    # A piece ends at each pixel where a tap enters or leaves the source.
    changes = {ceil_div(edge - start, stretch.source_per_pixel) for start in starts for edge in (0, length)}
    cuts = sorted({0, stretch.pixels, *(pixel for pixel in changes if 0 < pixel < stretch.pixels)})
    pieces = []
    for first, end in itertools.pairwise(cuts):
        moved = first * stretch.source_per_pixel
        inside = [tap for tap, start in enumerate(starts) if 0 <= start + moved < length]
        skipped = min(inside, default=0)
        piece = stretch._replace(
            first_pixel=stretch.first_pixel + first * stretch.pixel_step,
            pixels=end - first,
            first_tap=stretch.first_tap + skipped * stretch.tap_step,
            taps=len(inside),
            first_source=stretch.first_source + moved + skipped * stretch.source_per_tap,
        )
        pieces.append(piece)
    return pieces
