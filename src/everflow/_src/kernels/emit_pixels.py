"""Generates the loops of an image pipeline that NumPy runs too slowly, because a pixel is so short."""

from collections.abc import Callable

from llvmlite import ir

from everflow._src.kernels.emit import (
    BYTE,
    FLOAT,
    INT,
    POINTER,
    VOID,
    Array,
    Function,
    Value,
    Variable,
    vector,
)
from everflow._src.kernels.pixels import ENTRY, MOST_CHANNELS

_PAIR_LANES = 2 * MOST_CHANNELS
_RUN_PIXELS = 16


def bilinear(module: ir.Module, from_bytes: bool, channels: int) -> None:
    """(source, output, row pairs, row shares, column starts, value shares, old h, old w, new h, new w).

    A column's start is the offset of its left pixel. Its right one follows, unless its share is zero.
    """
    with Function(module, ENTRY, VOID, [POINTER] * 6 + [INT] * 4) as code:
        source = code.parameters[0].array_of(BYTE if from_bytes else FLOAT)
        output, rows, row_shares, starts, shares = (
            pointer.array_of(kind)
            for pointer, kind in zip(code.parameters[1:6], [FLOAT, INT, FLOAT, INT, FLOAT], strict=True)
        )
        old_height, old_width, height, width = code.parameters[6:]
        # With longer runs of bytes, LLVM's shuffles for three channels are four times as slow on Zen 3.
        run = 8 if from_bytes else 4

        def run_of_pairs(row: Array, x: Value) -> list[Value]:
            """Each pair is one load of eight values, which may reach past its end."""
            places = [row + starts[x + pixel] for pixel in range(run)]
            if from_bytes:
                words = [place.pointer.array_of(INT).load(0, 1, align=1) for place in places]
                pairs = code.joined(words).reinterpreted(vector(BYTE, run * _PAIR_LANES))
            else:
                pairs = code.joined([place.load(0, _PAIR_LANES) for place in places])
            lefts = [pixel * _PAIR_LANES + channel for pixel in range(run) for channel in range(channels)]
            return [pairs.picked([lane + shift for lane in lefts]) for shift in (0, channels)]

        def one_pair(row: Array, x: Value) -> list[Value]:
            right = (starts[x] + channels).at_most((old_width - 1) * channels)
            return [row.load(start, channels, align=1) for start in (starts[x], right)]

        def resample(y: Value, x: Value, count: int, read: Callable[[Array, Value], list[Value]]) -> None:
            share, mixed = shares.load(x * channels, count * channels), []
            for side in (0, 1):
                left, right = read(source + rows[y * 2 + side] * old_width * channels, x)
                if from_bytes:
                    left, right = left.unsigned_to_float(), right.unsigned_to_float()
                else:  # a neighbour that has no share may be NaN
                    right = (share > 0).select(right, left)
                mixed.append(_between(left, right, share))
            top, bottom = mixed
            output[(y * width + x) * channels] = _between(top, bottom, row_shares[y].splat(count * channels))

        with code.loop(0, height) as y:
            values_below = (old_height - 1 - rows[y * 2 + 1]) * old_width * channels
            whole = (values_below >= _PAIR_LANES).select(width - width % run, 0)
            with code.loop(0, whole, run) as x:
                resample(y, x, run, run_of_pairs)
            with code.loop(whole, width) as x:
                resample(y, x, 1, one_pair)


def _between(start: Value, end: Value, share: Value) -> Value:
    return start + (end - start) * share


def mirror(module: ir.Module, pixel_bytes: int) -> None:
    """(source, output, rows, bytes from one row of the source to the next, w)."""
    with Function(module, ENTRY, VOID, [POINTER] * 2 + [INT] * 3) as code:
        source, output = (pointer.array_of(BYTE) for pointer in code.parameters[:2])
        rows, row_step, width = code.parameters[2:]
        with code.loop(0, rows) as y, code.loop(0, width) as x:
            pixel = source.load(y * row_step + (width - 1 - x) * pixel_bytes, pixel_bytes, align=1)
            output.store((y * width + x) * pixel_bytes, pixel, align=1)


def contrast(module: ir.Module, channels: int) -> None:
    """(source, output, factor, h, w): one image, each channel moved away from its mean."""
    with Function(module, ENTRY, VOID, [POINTER] * 3 + [INT] * 2) as code:
        source, output, factor = (pointer.array_of(FLOAT) for pointer in code.parameters[:3])
        height, width = code.parameters[3:]
        run, row = _RUN_PIXELS * channels, width * channels
        # As (offset, lanes). LLVM would keep a vector as wide as a run of three channels in scalars.
        parts, pixel = [(first, _RUN_PIXELS) for first in range(0, run, _RUN_PIXELS)], (0, channels)

        def each_part(size: Value, apply: Callable[[Value, tuple[int, int]], None]) -> None:
            whole = size - size % run
            with code.loop(0, whole, run) as start:
                for part in parts:
                    apply(start + part[0], part)
            with code.loop(whole, size, channels) as start:
                apply(start, pixel)

        def zeros() -> dict[tuple[int, int], Variable]:
            return {part: Variable(code.constant(0, vector(FLOAT, part[1]))) for part in (*parts, pixel)}

        # Each row is summed apart, so that the rounding error of a large image stays small.
        totals = zeros()
        with code.loop(0, height) as y:
            sums = zeros()
            each_part(row, lambda at, part: sums[part].add(source.load(y * row + at, part[1])))
            for part, total in totals.items():
                total.add(sums[part].get())
        mean = totals[pixel].get()
        of_run = code.joined([totals[parts[i % channels]].get() for i in range(MOST_CHANNELS)])
        for first in range(0, run, channels):
            mean += of_run.picked(range(first, first + channels))
        mean /= (height * width).to_float().splat(channels)
        means = {
            part: mean.picked([(part[0] + lane) % channels for lane in range(part[1])]) for part in totals
        }
        scale = factor[0]

        def adjust(at: Value, part: tuple[int, int]) -> None:
            output[at] = (source.load(at, part[1]) - means[part]) * scale.splat(part[1]) + means[part]

        each_part(height * row, adjust)
