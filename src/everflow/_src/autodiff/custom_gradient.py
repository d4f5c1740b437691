"""`tf.custom_gradient` and `tf.recompute_grad`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.autodiff.composites import gradient_parts, with_gradient_parts
from everflow._src.autodiff.gradient_tape import GradientTape, traced_tensor
from everflow._src.autodiff.gradients import DIFFERENTIABLE, dense
from everflow._src.autodiff.tape import variable_of
from everflow._src.autodiff.vectorize import (
    NodeBatch,
    Value,
    leading_size,
    stacked,
    trace_optional,
    vectorize,
)
from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.op import Op
from everflow._src.core.replay import replay
from everflow._src.core.specs import CompositeTensor, TensorSpec
from everflow._src.core.state import overridden, state
from everflow._src.core.static import Static
from everflow._src.core.tensor import Operand, Tensor, handle_of
from everflow._src.ops.indexed_slices import IndexedSlices

Backward = Callable[[Sequence[Tensor], Sequence[Tensor]], list[Any]]
"""From the upstream gradients and the saved tensors to a gradient, or None, for each source."""

_MAX_NESTED_TRACES = 3  # a gradient function may call the very function that it belongs to

# Passes `results` on. `saved` are the tensors that the gradient function's closure refers to, so that
# a replay of the graph can hand it their new counterparts.
_CustomGradient = Op(
    "_CustomGradient",
    "results: *Tout, sources: *Tin, saved: *Tsaved -> outputs: *Tout",
    kernel=lambda xp, *values, Tout, Tin, _backward: values[: len(Tout)],
    shape=lambda *inputs, Tout, Tin, _backward: [Static(x.shape, handle_of(x)) for x in inputs[: len(Tout)]],
    specialize=lambda *inputs, Tout, Tin, _backward: inputs[: len(Tout)],
    grad={"sources": lambda g, saved, _backward: _backward(g, saved)},
)


def _attach(
    results: Sequence[Tensor], sources: Sequence[Tensor], saved: Sequence[Tensor], backward: Backward
) -> Sequence[Tensor]:
    kinds: dict[str, Any] = {"Tout": tuple(x.dtype for x in results), "Tin": tuple(x.dtype for x in sources)}
    return _CustomGradient(*results, *sources, *saved, **kinds, _backward=backward) or ()


@_CustomGradient.rule("batch")
def _batch(batch: NodeBatch, *inputs: Tensor, Tout: Any, Tin: Any, _backward: Backward) -> Any:
    first, second = len(Tout), len(Tout) + len(Tin)
    source_mapped, saved_mapped = batch.mapped[first:second], batch.mapped[second:]

    def backward(upstream: Sequence[Tensor], saved: Sequence[Tensor]) -> list[Any]:
        values = [*(Value(g, True) for g in upstream), *map(Value, saved, saved_mapped)]
        likes = [TensorSpec(x.shape[1:], x.dtype) if mapped else x for x, mapped in values]
        graph, restore = trace_optional(
            lambda *xs: map(dense, _backward(xs[:first], xs[first:])), likes, "gradient"
        )
        size = leading_size(upstream[0])
        rows = [stacked(value, size) for value in vectorize(graph, [*values, *graph.captured], size)]
        pairs = zip(restore(rows), source_mapped, strict=True)
        return [g if g is None or mapped else tf.reduce_sum(g, 0) for g, mapped in pairs]

    return _attach([batch.stacked(i) for i in range(first)], inputs[first:second], inputs[second:], backward)


class _Tracing(threading.local):
    depth = 0


_tracing = _Tracing()


def _replayable(
    closure: Callable[[Sequence[Tensor]], list[Any]], results: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Backward]:
    """The tensors that a gradient function uses, and a form of it that takes others in their place."""
    graph = None
    if state.graph is not None and _tracing.depth < _MAX_NESTED_TRACES:
        _tracing.depth += 1
        # A function that fails here is called directly when its gradient is wanted, and fails there.
        with contextlib.suppress(Exception):
            graph, restore = trace_optional(
                lambda *upstream: map(dense, closure(upstream)), results, "gradient"
            )
        _tracing.depth -= 1
    originals = [] if graph is None else graph.captured

    def backward(upstream: Sequence[Tensor], saved: Sequence[Tensor]) -> list[Any]:
        if graph is None or all(new is old for new, old in zip(saved, originals, strict=True)):
            return closure(upstream)
        return restore(replay(graph, [*upstream, *saved]))

    return originals, backward


class _VariableFinder:
    """A recorder that only notes the trainable variables that are used."""

    def __init__(self) -> None:
        self.found: dict[int, Any] = {}

    def watches(self, tensor: Tensor) -> bool:
        variable = variable_of(tensor) if tensor.dtype is dtypes.resource else None
        if variable is not None and variable.trainable and variable.dtype in DIFFERENTIABLE:
            self.found[variable._serial] = variable
        return False

    def record(self, op: Op, inputs: Sequence[Tensor], attrs: Any, outputs: Sequence[Tensor]) -> None:
        for tensor in inputs:
            self.watches(tensor)


def _takes_variables(grad_fn: Callable[..., Any]) -> bool:
    parameters = inspect.signature(grad_fn).parameters
    return "variables" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _as_source(argument: Any) -> Tensor | None:
    is_tensor = isinstance(argument, Operand | CompositeTensor) or hasattr(argument, "handle")
    return traced_tensor(argument, "custom_gradient") if is_tensor else None


def _serial_of(argument: Any) -> int | None:
    """The number of the variable that an argument is, or that it wraps as a Keras weight does."""
    if not isinstance(argument, Operand) and isinstance(getattr(argument, "handle", None), Tensor):
        argument = variable_of(argument.handle)
    return getattr(argument, "_serial", None)


def _is_cast_weight(argument: Any) -> bool:
    """Under mixed precision a Keras weight stands for a cast of its variable, and has no handle."""
    return hasattr(argument, "_should_act_as_resource_variable") and not hasattr(argument, "handle")


def _as_gradient(gradient: Any, source: Tensor) -> Any:
    if gradient is None or isinstance(gradient, IndexedSlices):
        return gradient
    return convert_to_tensor(gradient, None, None if source.dtype is dtypes.resource else source.dtype)


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if any(map(_is_cast_weight, nest.flatten(args))):
        args = nest.map_structure(lambda x: convert_to_tensor(x) if _is_cast_weight(x) else x, args)
    finder = _VariableFinder()
    with overridden(recorders=(finder, *state.recorders)):
        result, grad_fn = function(*args, **kwargs)
    arguments = [_as_source(argument) for argument in gradient_parts(nest.flatten(args))]
    given = {_serial_of(argument) for argument in nest.flatten((args, kwargs))}
    variables = [variable for serial, variable in sorted(finder.found.items()) if serial not in given]
    if variables and not _takes_variables(grad_fn):
        raise TypeError(
            "The gradient function of a `tf.custom_gradient` must accept the keyword argument `variables`, "
            f"since the function uses {[variable.name for variable in variables]}."
        )
    sources = [*arguments, *(variable.handle for variable in variables)]
    leaves = [
        leaf if isinstance(leaf, CompositeTensor) else convert_to_tensor(leaf)
        for leaf in nest.flatten(result)
    ]
    results = [traced_tensor(leaf, "custom_gradient") for leaf in gradient_parts(leaves)]

    def closure(upstream: Sequence[Tensor]) -> list[Any]:
        upstream = with_gradient_parts(leaves, upstream)
        of_arguments, of_variables = (
            grad_fn(*upstream, variables=variables) if variables else (grad_fn(*upstream), [])
        )
        if len(of_variables) != len(variables):
            raise ValueError(f"Expected gradients for {len(variables)} variables, got {len(of_variables)}.")
        flat = gradient_parts(nest.flatten(of_arguments), keep_slices=True) if arguments else []
        if len(flat) != len(arguments):
            raise ValueError(
                f"The custom gradient function was expected to return {len(arguments)} gradients, one for "
                f"each positional argument, but returned {len(flat)}."
            )
        pairs = zip([*flat, *of_variables], sources, strict=True)
        return [_as_gradient(gradient, source) for gradient, source in pairs if source is not None]

    outputs = _attach(results, [x for x in sources if x is not None], *_replayable(closure, results))
    return nest.pack_sequence_as(result, with_gradient_parts(leaves, outputs))


class _Decorated:
    """Calls `call(function, args, kwargs)`. As a method it binds `function`, so `self` needs no gradient."""

    def __init__(self, function: Any, call: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._call = call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._function, args, kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        # Without it `inspect.getfullargspec` takes whatever has `__get__` for a built-in method.
        return inspect.signature(vars(self)["__wrapped__"])

    def __get__(self, instance: Any, owner: type | None = None) -> _Decorated:
        if instance is None or not hasattr(self._function, "__get__"):
            return self
        return _Decorated(self._function.__get__(instance, owner), self._call)


@export("custom_gradient")
def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """Decorates a function that returns its result and the function that gives its gradients."""
    return custom_gradient if f is None else _Decorated(f, _call)


# Keeps the compiler from merging a recomputation with the first computation, which would undo its point.
_Barrier: Op = Op(
    "_Barrier",
    "inputs: *T -> outputs: *T",
    numpy=lambda *values: values,
    xla=lambda cx, *values: cx.lax.optimization_barrier(values),
    shape=lambda *inputs: [x.shape for x in inputs],
    grad=lambda g_or_none: g_or_none,
    batch=lambda batch, *inputs: _Barrier(*map(batch.stacked, range(len(inputs)))),
)


def _call_recomputing(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def forward(*args: Any, **kwargs: Any) -> Any:
        with overridden(recorders=tuple(r for r in state.recorders if isinstance(r, _VariableFinder))):
            result = function(*args, **kwargs)

        def backward(*upstream: Tensor, variables: Sequence[Any] = ()) -> Any:
            flat, upstream = nest.flatten(args), tuple(gradient_parts(upstream))
            held = [i for i, x in enumerate(flat) if isinstance(x, Tensor) and x.dtype.is_numeric]
            fresh = _Barrier(*upstream, *(flat[i] for i in held))
            for i, tensor in zip(held, fresh[len(upstream) :], strict=True):
                flat[i] = tensor
            watched = [
                i for i, x in enumerate(flat) if _as_source(x) is not None and x.dtype in DIFFERENTIABLE
            ]
            sources = [*(flat[i] for i in watched), *variables]
            with GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(sources)
                again = function(*nest.pack_sequence_as(args, flat), **kwargs)
            found = tape.gradient(again, sources, fresh[: len(upstream)], unconnected_gradients="zero")
            by_position = dict(zip(watched, found, strict=False))
            of_arguments = [by_position.get(i) for i in range(len(flat))]
            return (of_arguments, found[len(watched) :]) if variables else of_arguments

        return result, backward

    return _call(forward, args, kwargs)


@export("recompute_grad")
def recompute_grad(f: Callable[..., Any]) -> Any:
    """`f` such that tapes keep none of its intermediates: the backward pass runs it again."""
    return _Decorated(f, _call_recomputing)


@export("grad_pass_through")
def grad_pass_through(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, with the gradient of the identity. The variables that it reads get none."""

    def gradient(*upstream: Any, variables: Any = None) -> Any:
        return upstream if variables is None else (upstream, [None] * len(variables))

    @custom_gradient
    @functools.wraps(f)
    def passing(*args: Any, **kwargs: Any) -> Any:
        return f(*args, **kwargs), gradient

    return passing
