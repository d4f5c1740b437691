"""Generates the elementwise formulas. Each step is rounded, as it is in NumPy."""

from llvmlite import ir

from everflow._src.kernels.emit import KernelFunction, Value
from everflow._src.kernels.stages import Elementwise, Formula, Kernel


def emit(module: ir.Module, lanes: int) -> None:
    with KernelFunction(module, Kernel.ELEMENTWISE) as code:
        job = code.arguments.read(Elementwise)
        x, y, result = map(code.floats_at, (job.x, job.y, job.result))
        start, end = code.task_range(job.task_size, job.size)
        whole = end & -lanes
        rest = code.first_lanes(end - whole, lanes)
        for formula in Formula:
            with code.when(job.formula.equals(formula)):
                with code.loop(start, whole, lanes) as i:
                    result[i] = _value(formula, x.load(i, lanes), y.load(i, lanes))
                last = _value(formula, x.load_some(whole, rest), y.load_some(whole, rest))
                result.store_some(whole, last, rest)


def _value(formula: Formula, x: Value, y: Value) -> Value:
    zero, one = (x.code.constant(number, x.type) for number in (0, 1.0))
    match formula:
        case Formula.ADD:
            return x + y
        case Formula.SUBTRACT:
            return x - y
        case Formula.RELU:
            return (x <= 0).select(zero, x)
        case Formula.RELU_GRADIENT:
            return x * (y > 0).select(one, zero)
        case Formula.TANH_GRADIENT:
            return (one - x * x) * y
        case Formula.SIGMOID_GRADIENT:
            return y * x * (one - x)
