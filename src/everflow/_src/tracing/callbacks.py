"""`tf.py_function` and `tf.numpy_function`: Python code that runs each time a graph does."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from everflow._src.autodiff.gradients import DIFFERENTIABLE, dense, zero_gradient
from everflow._src.autodiff.tape import Tape, record_composite
from everflow._src.core import dtypes, errors, nest
from everflow._src.core.conversion import convert_to_tensor, to_array
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.handles import Opaque
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import CompositeTensor, TensorSpec, TypeSpec
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import SymbolicTensor, Tensor, wrap
from everflow._src.tracing.control_ops import SubgraphOp
from everflow._src.tracing.recording import Pullback
from everflow._src.tracing.structures import as_leaf, component_specs, components, from_components, spec_of

_ERRORS = (
    ((ValueError, TypeError), errors.InvalidArgumentError),
    (StopIteration, errors.OutOfRangeError),
    (MemoryError, errors.ResourceExhaustedError),
    (NotImplementedError, errors.UnimplementedError),
    (Exception, errors.UnknownError),
)
_SIGNATURE = "input: *Tin -> output: *Tout"


@contextlib.contextmanager
def user_code() -> Iterator[None]:
    """Inside a kernel, restores plain eager execution and NumPy's warnings, and makes faults op errors."""
    with (
        overridden(handler=None, graph=None, recorders=(), name_scope="", origin=None),
        np.errstate(divide="warn", over="warn", invalid="warn"),
    ):
        try:
            yield
        except Exception as fault:
            kind = next(kind for caught, kind in _ERRORS if isinstance(fault, caught))
            raise errors.fail(kind, traceback.format_exception_only(fault)[-1].strip()) from fault


def _check_count(results: Sequence[Any], wanted: Sequence[Any]) -> None:
    if len(results) != len(wanted):
        raise ValueError(
            f"The function returns {len(results)} values, but expects to see {len(wanted)} values."
        )


def _listed(result: Any) -> list[Any]:
    return [] if result is None else list(result) if isinstance(result, list | tuple) else [result]


@dataclasses.dataclass(eq=False)
class _Run(Opaque):
    """One recorded call of a Python function. Its gradient continues on the same tape, to any order."""

    tape: Tape
    inputs: list[Tensor]
    outputs: list[Tensor]


def _run_eager(
    *values: Any,
    Tin: Sequence[DType],
    Tout: Sequence[DType],
    _function: Any,
    _records: bool,
    _continues: bool,
) -> list[Any]:
    """With `_continues` the first input is a `_Run`, and with `_records` the last output is."""
    inputs: list[Tensor] = list(map(wrap, values, Tin))
    tape, arguments = Tape(), inputs
    if _continues:
        run = values[0]
        tape, fresh = run.tape, inputs[1 + len(run.inputs) :]
        inputs, arguments = [inputs[0], *run.inputs, *fresh], [run, *fresh]
    with user_code():
        for tensor in inputs if _records else ():
            if tensor.dtype in DIFFERENTIABLE:
                tape.watch(tensor)
        with tape.recording() if _records else contextlib.nullcontext():
            outputs = _function(*arguments)
        results = [tensor._value for tensor in outputs]
    return [*results, _Run(tape, inputs, outputs)] if _records else results


def _eager_shapes(*inputs: Tensor, Tout: Sequence[DType], _records: bool, **attrs: Any) -> list[Any]:
    return [TensorShape([] if _records and i == len(Tout) - 1 else None) for i in range(len(Tout))]


EagerPyFunc = SubgraphOp(
    "EagerPyFunc",
    _SIGNATURE,
    defaults={"_records": False, "_continues": False},
    numpy=_run_eager,
    shape=_eager_shapes,
    stateful=True,
)


def _kinds(tensors: Sequence[Any]) -> tuple[DType, ...]:
    return tuple(tensor.dtype for tensor in tensors)


@EagerPyFunc.rule("differentiated")
def _differentiate(
    inputs: Sequence[Tensor], watched: Any, name: str | None, **attrs: Any
) -> Sequence[Tensor]:
    count = len(attrs["Tout"])
    if not attrs.get("_records"):
        attrs = {**attrs, "_records": True, "Tout": (*attrs["Tout"], dtypes.variant)}
    with overridden(recorders=()):
        *outputs, run = results = EagerPyFunc(*inputs, name=name, **attrs)

    def backward(upstream: list[Any], needs: Sequence[bool]) -> list[Any]:
        present = [i for i, gradient in enumerate(upstream) if gradient is not None]
        wanted = [i for i, needed in enumerate(needs) if needed and inputs[i].dtype.is_numeric]

        def gradients(run: _Run, *weights: Tensor) -> list[Tensor]:
            sources = [run.inputs[i] for i in wanted]
            found = run.tape.gradients([run.outputs[i] for i in present], weights, sources)
            return [zero_gradient(x) if g is None else dense(g) for g, x in zip(found, sources, strict=True)]

        # The inputs go in again only so that recorders see that the gradients depend on them.
        given = [run, *inputs, *(dense(upstream[i]) for i in present)]
        kinds = tuple(inputs[i].dtype for i in wanted)
        found = EagerPyFunc(*given, Tin=_kinds(given), Tout=kinds, _function=gradients, _continues=True) or ()
        by_position = dict(zip(wanted, found, strict=True))
        for i, gradient in by_position.items():
            gradient.set_shape(inputs[i].shape)
        return [by_position.get(i) for i in range(len(inputs))]

    record_composite(inputs, outputs, Pullback(backward, [run, *inputs]))
    return results[:count]


def _wrapping(call: Callable[..., Any], func: Any, Tout: Any, **options: Any) -> Callable[..., Any]:
    @functools.wraps(func)
    def wrapper(*args: Any) -> Any:
        return call(func, args, Tout, **options)

    return wrapper


def _without_arguments(call: Callable[..., Any], func: Any, inp: Any, Tout: Any, **options: Any) -> Any:
    """The decorator, or the decorated function, for a call that lacks `func` or `inp`; otherwise None."""
    if Tout is None:
        raise TypeError("Missing required argument: `Tout`, the dtypes that the function returns.")
    if func is None and inp is not None:
        raise TypeError("`inp` must be left out when a decorator is made. Pass the tensors to the result.")
    if func is None:
        return functools.partial(call, Tout=Tout, **options)
    if not callable(func):
        raise ValueError(f"Expected `func` to be callable, got {func!r}.")
    return _wrapping(call, func, Tout, **options) if inp is None else None


def _as_result(value: Any, spec: TypeSpec) -> Any:
    if isinstance(spec, TensorSpec):
        return convert_to_tensor(value, spec.dtype)
    if not isinstance(value, CompositeTensor) or not spec.is_compatible_with(value):
        raise ValueError(f"py_function: expected the function to return a {spec}, got {value!r}.")
    return value


def _shaped_as(Tout: Any, results: list[Any]) -> Any:
    if not isinstance(Tout, list | tuple):
        return results[0]
    return results if results or state.graph is None else state.graph.nodes[-1]


@export("py_function")
def py_function(func: Any = None, inp: Any = None, Tout: Any = None, name: str | None = None) -> Any:
    """Runs `func` eagerly on `inp` as one differentiable op. With only `Tout` it is a decorator."""
    if partial := _without_arguments(py_function, func, inp, Tout, name=name):
        return partial
    leaves = [as_leaf(value) for value in inp]
    input_specs = [spec_of(leaf) for leaf in leaves]
    specs = [kind if isinstance(kind, TypeSpec) else TensorSpec(None, kind) for kind in _listed(Tout)]

    def flat_function(*tensors: Tensor) -> list[Tensor]:
        results = _listed(func(*from_components(input_specs, tensors)))[: len(specs)]
        _check_count(results, specs)
        return components(map(_as_result, results, specs))

    inputs, likes = components(leaves), component_specs(specs)
    outputs = (
        EagerPyFunc(*inputs, Tin=_kinds(inputs), Tout=_kinds(likes), _function=flat_function, name=name) or ()
    )
    for output, like in zip(outputs, likes, strict=True):
        if isinstance(output, SymbolicTensor):
            output.set_shape(like.shape)
    return _shaped_as(Tout, from_components(specs, outputs))


def _run_numpy(*values: Any, Tout: Sequence[DType], _function: Callable[..., Any]) -> list[np.ndarray]:
    # The function gets copies, which it may write to.
    arguments = [value.copy() if value.shape else value[()] for value in values]
    with user_code():
        returned = _function(*arguments)
        results = _listed(returned) if Tout else []
        _check_count(results, Tout)
        arrays = [to_array(x if isinstance(x, bytes | str) else np.array(x)) for x in results]
    for position, (array, wanted) in enumerate(zip(arrays, Tout, strict=True)):
        if array.dtype != wanted.numpy:
            got = dtypes.as_dtype(array.dtype).name
            raise ValueError(
                f"Value {position} returned by the function is {got}, but expects {wanted.name}."
            )
    return arrays


PyFunc = Op("PyFunc", _SIGNATURE, numpy=_run_numpy, grad=no_gradient, stateful=True, heavy=True)
PyFuncStateless = Op("PyFuncStateless", _SIGNATURE, numpy=_run_numpy, grad=no_gradient, heavy=True)


@export("numpy_function")
def numpy_function(
    func: Any = None, inp: Any = None, Tout: Any = None, stateful: bool = True, name: str | None = None
) -> Any:
    """Runs `func` on the NumPy values of `inp`, with no gradient. With only `Tout` it is a decorator."""
    if partial := _without_arguments(numpy_function, func, inp, Tout, stateful=stateful, name=name):
        return partial
    if state.graph is None:
        results = nest.flatten(func(*[np.array(value) for value in inp]))
        tensors = [None if result is None else convert_to_tensor(result) for result in results]
        return tensors[0] if len(tensors) == 1 else tensors
    kinds = tuple(map(dtypes.as_dtype, _listed(Tout)))
    op = PyFunc if stateful else PyFuncStateless
    return _shaped_as(
        Tout, list(op(*map(convert_to_tensor, inp), Tout=kinds, _function=func, name=name) or ())
    )
