"""Generates the softmax and its gradient."""

import math
from collections.abc import Callable

import numpy as np
from llvmlite import ir

from everflow._src.kernels.emit import FLOAT, INT32, Array, KernelFunction, Value, Variable, vector
from everflow._src.kernels.stages import Kernel, Softmax

# The series of the exponential is exact to a float32 after this power, within half of ln 2.
_HIGHEST_POWER = 7
# Adding this leaves a number's nearest integer, plus the bias of an exponent, in its lowest bits.
_ROUNDER = 1.5 * 2**23 + 127
# A part of ln 2 with so few bits that its product with an exponent is exact.
_SHORT_LN2 = round(math.log(2) * 2**12) / 2**12
_LEAST_EXPONENT = math.log(np.finfo(np.float32).tiny)


def emit(module: ir.Module, lanes: int) -> None:
    for kernel, emit_row in ((Kernel.SOFTMAX, _emit_softmax), (Kernel.SOFTMAX_GRADIENT, _emit_gradient)):
        with KernelFunction(module, kernel) as code:
            job = code.arguments.read(Softmax)
            with code.loop(*code.task_range(job.task_rows, job.rows)) as row:
                emit_row(_Row(code, job, row, lanes))


class _Row:
    """The same row of each array, a vector at a time."""

    def __init__(self, code: KernelFunction, job: Softmax, row: Value, lanes: int) -> None:
        self._code, self._columns, self.lanes = code, job.columns, lanes
        self.source, self.softmax, self.result = (
            code.floats_at(place) + row * job.columns for place in (job.source, job.softmax, job.result)
        )
        self.scale = job.scale.to_int32().reinterpreted(FLOAT).splat(lanes)

    def each(self, compute: Callable[..., Value | None], *arrays: Array, filler: float = 0) -> None:
        """Calls `compute` on vectors, with `filler` past the end. What it gives goes into the result."""
        code, whole = self._code, self._columns & -self.lanes
        with code.loop(0, whole, self.lanes) as i:
            if (value := compute(*(array.load(i, self.lanes) for array in arrays))) is not None:
                self.result[i] = value
        with code.when(whole < self._columns):
            rest = code.first_lanes(self._columns - whole, self.lanes)
            value = compute(*(rest.select(array.load_some(whole, rest), filler) for array in arrays))
            if value is not None:
                self.result.store_some(whole, value, rest)

    def constant(self, number: float) -> Value:
        return self._code.constant(number, vector(FLOAT, self.lanes))


def _emit_softmax(row: _Row) -> None:
    """A NaN reaches the whole row through the sum."""
    greatest, total = Variable(row.constant(-math.inf)), Variable(row.constant(0))
    row.each(lambda x: greatest.set(x.at_least(greatest.get())), row.source, filler=-math.inf)
    shift = greatest.get().across_lanes(Value.at_least).splat(row.lanes)

    def weigh(x: Value) -> Value:
        weight = _exponential(row, x - shift)
        total.add(weight)
        return weight

    row.each(weigh, row.source, filler=-math.inf)
    factor = row.scale / total.get().sum_of_lanes().splat(row.lanes)
    row.each(lambda weight: weight * factor, row.result)


def _emit_gradient(row: _Row) -> None:
    total = Variable(row.constant(0))
    row.each(lambda g, softmax: total.set(g.multiply_add(softmax, total.get())), row.source, row.softmax)
    mean = total.get().sum_of_lanes().splat(row.lanes)
    row.each(lambda g, softmax: (g - mean) * softmax * row.scale, row.source, row.softmax)


def _exponential(row: _Row, x: Value) -> Value:
    """For numbers that are not positive. A result too small to be normal is 0, as in TensorFlow."""
    rounded = x.multiply_add(row.constant(1 / math.log(2)), row.constant(_ROUNDER))
    exponent, rest = rounded - _ROUNDER, x
    for part in (_SHORT_LN2, math.log(2) - _SHORT_LN2):
        rest = exponent.multiply_add(row.constant(-part), rest)
    series = row.constant(1 / math.factorial(_HIGHEST_POWER))
    for power in reversed(range(_HIGHEST_POWER)):
        series = series.multiply_add(rest, row.constant(1 / math.factorial(power)))
    power_of_two = (rounded.reinterpreted(vector(INT32, row.lanes)) * 2**23).reinterpreted(x.type)
    return (x < _LEAST_EXPONENT).select(row.constant(0), series * power_of_two)
