"""Generates the kernels that prepare a product's operands and gather its partial results."""

from llvmlite import ir

from everflow._src.kernels.emit import KernelFunction, Variable, unravel
from everflow._src.kernels.stages import BAND_ROWS, Kernel, Pad, SumParts, Transpose

_SUM_WIDTH = 32


def emit(module: ir.Module, lanes: int) -> None:
    _emit_pad(module)
    _emit_transpose(module, lanes)
    _emit_sum_parts(module)


def _emit_pad(module: ir.Module) -> None:
    with KernelFunction(module, Kernel.PAD) as code:
        pad = code.arguments.read(Pad)
        length, padded_length = pad.size.width * pad.channels, pad.padded.width * pad.channels
        margin = pad.before.width * pad.channels
        with code.loop(*code.task_range(pad.task_rows, pad.rows)) as row:
            image, padded_z, padded_y = unravel(row, pad.padded.depth, pad.padded.height)
            z, y = padded_z - pad.before.depth, padded_y - pad.before.height
            target = code.floats_at(pad.result) + row * padded_length
            inside = (z >= 0) & (z < pad.size.depth) & (y >= 0) & (y < pad.size.height)
            with code.branches(inside) as (image_row, border_row):
                with image_row:
                    source_row = (image * pad.size.depth + z) * pad.size.height + y
                    target.fill_zeros(margin)
                    (target + margin).copy_from(code.floats_at(pad.source) + source_row * length, length)
                    (target + margin + length).fill_zeros(padded_length - margin - length)
                with border_row:
                    target.fill_zeros(padded_length)


def _emit_transpose(module: ir.Module, lanes: int) -> None:
    with KernelFunction(module, Kernel.TRANSPOSE) as code:
        job = code.arguments.read(Transpose)
        with code.loop(*code.task_range(job.task_bands, job.bands)) as index:
            matrix, band = unravel(index, job.rows.ceil_div(BAND_ROWS))
            source = code.floats_at(job.source) + matrix * job.rows * job.columns
            result = code.floats_at(job.result) + matrix * job.rows * job.columns
            first = band * BAND_ROWS
            end = (first + BAND_ROWS).at_most(job.rows)
            in_squares = (end - first).equals(BAND_ROWS).select(job.columns - job.columns % lanes, 0)
            with code.loop(0, in_squares, lanes) as column, code.loop(first, end, lanes) as row:
                square = [source.load((row + i) * job.columns + column, lanes) for i in range(lanes)]
                for i, values in enumerate(code.transposed(square)):
                    result[(column + i) * job.rows + row] = values
            with code.loop(in_squares, job.columns) as column, code.loop(first, end) as row:
                result[column * job.rows + row] = source[row * job.columns + column]


def _emit_sum_parts(module: ir.Module) -> None:
    with KernelFunction(module, Kernel.SUM_PARTS) as code:
        job = code.arguments.read(SumParts)
        source, result = code.floats_at(job.source), code.floats_at(job.result)
        start, end = code.task_range(job.task_size, job.size)
        for width in (_SUM_WIDTH, 1):
            stop = end - (end - start) % width
            with code.loop(start, stop, width) as index:
                total = Variable(source.load(index, width))
                with code.loop(1, job.parts) as part:
                    total.set(total.get() + source.load(part * job.size + index, width))
                result[index] = total.get()
            start = stop
