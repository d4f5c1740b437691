"""Generates the loops of an image pipeline that NumPy runs too slowly, because a pixel is so short."""

from collections.abc import Callable

from llvmlite import ir

from everflow._src.kernels.emit import (
    BYTE,
    FLOAT,
    INT,
    INT32,
    POINTER,
    VOID,
    Array,
    Function,
    Value,
    Variable,
    vector,
)
from everflow._src.kernels.pixels import ENTRY, MOST_CHANNELS

_PIXELS_AT_ONCE = 4
_RUN_PIXELS = 16


def bilinear(module: ir.Module, from_bytes: bool, channels: int) -> None:
    """(source, output, row pairs, row shares, column pairs, column shares, old h, old w, new h, new w)."""
    with Function(module, ENTRY, VOID, [POINTER] * 6 + [INT] * 4) as code:
        source = code.parameters[0].array_of(BYTE if from_bytes else FLOAT)
        output, rows, row_shares, columns, column_shares = (
            pointer.array_of(kind)
            for pointer, kind in zip(code.parameters[1:6], [FLOAT, INT, FLOAT, INT, FLOAT], strict=True)
        )
        old_height, old_width, height, width = code.parameters[6:]

        def read(row: Array, x: Value, side: int, count: int, lanes: int) -> Value:
            starts = [columns[(x + pixel) * 2 + side] * channels for pixel in range(count)]
            if from_bytes and count > 1:
                words = [(row + start).pointer.array_of(INT32).load(0, 1, align=1) for start in starts]
                return code.joined(words).reinterpreted(vector(BYTE, count * lanes)).unsigned_to_float()
            pixels = code.joined([row.load(start, lanes, align=1) for start in starts])
            return pixels.unsigned_to_float() if from_bytes else pixels

        def resample(y: Value, x: Value, count: int, lanes: int) -> None:
            across = column_shares.load(x, count).picked([lane // lanes for lane in range(count * lanes)])
            top, bottom = (
                _between(read(row, x, 0, count, lanes), read(row, x, 1, count, lanes), across)
                for row in (source + rows[y * 2 + side] * old_width * channels for side in (0, 1))
            )
            mixed = _between(top, bottom, row_shares[y].splat(count * lanes))
            kept = [lane for lane in range(count * lanes) if lane % lanes < channels]
            output[(y * width + x) * channels] = mixed.picked(kept)

        with code.loop(0, height) as y:
            # A pixel is read as four lanes, which reach past its end. Near the image's end they must not.
            room = (old_height - 1 - rows[y * 2 + 1]) * old_width * channels
            whole = (room >= MOST_CHANNELS - channels).select(width - width % _PIXELS_AT_ONCE, 0)
            with code.loop(0, whole, _PIXELS_AT_ONCE) as x:
                resample(y, x, _PIXELS_AT_ONCE, MOST_CHANNELS)
            with code.loop(whole, width) as x:
                resample(y, x, 1, channels)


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

        def each_run(size: Value, apply: Callable[[Value, int], None]) -> None:
            whole = size - size % run
            with code.loop(0, whole, run) as start:
                apply(start, run)
            with code.loop(whole, size, channels) as start:
                apply(start, channels)

        def zeros() -> dict[int, Variable]:
            return {lanes: Variable(code.constant(0, vector(FLOAT, lanes))) for lanes in (run, channels)}

        # Each row is summed apart, so that the rounding error of a large image stays small.
        totals = zeros()
        with code.loop(0, height) as y:
            sums = zeros()
            each_run(row, lambda at, lanes: sums[lanes].add(source.load(y * row + at, lanes)))
            for lanes, total in totals.items():
                total.add(sums[lanes].get())
        mean = totals[channels].get()
        for first in range(0, run, channels):
            mean += totals[run].get().picked(range(first, first + channels))
        mean /= (height * width).to_float().splat(channels)
        means = {lanes: mean.picked([lane % channels for lane in range(lanes)]) for lanes in totals}
        scale = factor[0]

        def adjust(at: Value, lanes: int) -> None:
            output[at] = (source.load(at, lanes) - means[lanes]) * scale.splat(lanes) + means[lanes]

        each_run(height * row, adjust)
