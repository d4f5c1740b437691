"""Generates max and average pooling and their gradients, vectorised along the channels."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from everflow._src.kernels.emit import FLOAT, INT32, Array, KernelFunction, Value, Variable, unravel, vector
from everflow._src.kernels.stages import Kernel, Pool

# Channels are taken this many at a time, for as long as that many are left.
_WIDTHS = (32, 8, 1)
_LOWEST = float(np.finfo(np.float32).min)


class _Window(NamedTuple):
    """The part of one window that lies inside the image, for `width` adjacent channels."""

    code: KernelFunction
    pool: Pool
    corner: Value
    extent: list[Value]
    output: Value
    width: int

    @contextlib.contextmanager
    def positions(self) -> Iterator[Value]:
        """Loops over the offsets of the window's pixels, in row-major order."""
        code, pool = self.code, self.pool
        row_step = pool.size.width * pool.channels
        plane_step = pool.size.height * row_step
        with (
            code.loop(self.corner, self.corner + self.extent[0] * plane_step, plane_step) as plane,
            code.loop(plane, plane + self.extent[1] * row_step, row_step) as row,
            code.loop(row, row + self.extent[2] * pool.channels, pool.channels) as position,
        ):
            yield position

    def scatter(self, result: Array, share_at: Callable[[Value], Value]) -> None:
        """Gives each pixel its share of a gradient, on top of what other windows may have given it."""
        with self.code.branches(self.pool.tiling > 0) as (alone, among_others):
            with alone, self.positions() as position:
                result[position] = share_at(position)
            with among_others, self.positions() as position:
                result[position] = result.load(position, self.width) + share_at(position)

    def pixels(self) -> Value:
        return (self.extent[0] * self.extent[1] * self.extent[2]).to_float().splat(self.width)

    def variable(self, initial: float, element: ir.Type = FLOAT) -> Variable:
        return Variable(self.code.constant(initial, vector(element, self.width)))


class _Buffers(NamedTuple):
    images: Array
    gradient: Array
    result: Array


def emit(module: ir.Module) -> None:
    _emit_kernel(module, Kernel.MAX_POOL, _max, scatters=False)
    _emit_kernel(module, Kernel.AVERAGE_POOL, _average, scatters=False)
    _emit_kernel(module, Kernel.MAX_POOL_GRADIENT, _max_gradient, scatters=True)
    _emit_kernel(module, Kernel.AVERAGE_POOL_GRADIENT, _average_gradient, scatters=True)


def _emit_kernel(
    module: ir.Module, number: int, body: Callable[[_Window, _Buffers], None], *, scatters: bool
) -> None:
    with KernelFunction(module, number) as code:
        pool = code.arguments.read(Pool)
        buffers = _Buffers(*map(code.floats_at, (pool.images, pool.gradient, pool.result)))
        with _output_rows(code, pool, buffers.result, scatters) as row:
            image, z, y = unravel(row, pool.output.depth, pool.output.height)
            with code.loop(0, pool.output.width) as x:
                pixel, extent = image, []
                for axis, index in enumerate((z, y, x)):
                    start = index * pool.strides[axis] - pool.before[axis]
                    end = (start + pool.window[axis]).at_most(pool.size[axis])
                    pixel = pixel * pool.size[axis] + start.at_least(0)
                    extent.append(end - start.at_least(0))
                corner, output = pixel * pool.channels, (row * pool.output.width + x) * pool.channels
                done = code.constant(0)
                for width in _WIDTHS:
                    stop = pool.channels & -width
                    with code.loop(done, stop, width) as channel:
                        body(_Window(code, pool, corner + channel, extent, output + channel, width), buffers)
                    done = stop


@contextlib.contextmanager
def _output_rows(code: KernelFunction, pool: Pool, result: Array, scatters: bool) -> Iterator[Value]:
    """Loops over this task's rows. Windows may overlap, so a task that scatters owns whole images."""
    with code.loop(*code.task_range(pool.task_items, pool.items)) as item:
        if not scatters:
            yield item
            return
        image_size = pool.size.depth * pool.size.height * pool.size.width * pool.channels
        with code.when(pool.tiling.equals(0)):
            (result + item * image_size).fill_zeros(image_size)
        rows = pool.output.depth * pool.output.height
        with code.loop(item * rows, (item + 1) * rows) as row:
            yield row


def _max(window: _Window, buffers: _Buffers) -> None:
    floor = (window.pool.floored > 0).select(window.code.constant(_LOWEST, FLOAT), -np.inf)
    best = Variable(floor.splat(window.width))
    with window.positions() as position:
        best.set(buffers.images.load(position, window.width).at_least(best.get()))
    buffers.result[window.output] = best.get()


def _average(window: _Window, buffers: _Buffers) -> None:
    total = window.variable(0.0)
    with window.positions() as position:
        total.set(total.get() + buffers.images.load(position, window.width))
    buffers.result[window.output] = total.get() / window.pixels()


def _max_gradient(window: _Window, buffers: _Buffers) -> None:
    """The first pixel wins unless a later one is greater, which settles ties and NaNs."""
    width = window.width

    def label(position: Value) -> Value:
        return (position - window.corner).to_int32().splat(width)

    with window.code.when((window.extent[0] > 0) & (window.extent[1] > 0) & (window.extent[2] > 0)):
        best = Variable(buffers.images.load(window.corner, width))
        winner = window.variable(0, INT32)
        with window.positions() as position:
            value = buffers.images.load(position, width)
            winner.set((value > best.get()).select(label(position), winner.get()))
            best.set(value.at_least(best.get()))
        gradient = buffers.gradient.load(window.output, width)
        window.scatter(buffers.result, lambda at: winner.get().equals(label(at)).select(gradient, 0.0))


def _average_gradient(window: _Window, buffers: _Buffers) -> None:
    share = buffers.gradient.load(window.output, window.width) / window.pixels()
    window.scatter(buffers.result, lambda at: share)
