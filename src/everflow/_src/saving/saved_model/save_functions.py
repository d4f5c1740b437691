"""What a SavedModel records of a function's Python side: its traces and its parameters."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from inspect import Parameter
from typing import Any, NamedTuple

import numpy as np

from everflow._src.autodiff.gradients import dense
from everflow._src.autodiff.vectorize import trace_optional
from everflow._src.core import dtypes, log, nest
from everflow._src.core.graph import Graph, Node
from everflow._src.core.specs import TensorSpec
from everflow._src.core.state import overridden
from everflow._src.core.tensor import EagerTensor, Tensor, handle_of
from everflow._src.protos import messages
from everflow._src.saving import structures
from everflow._src.saving.saved_model.load_functions import known_sizes
from everflow._src.tracing.concrete import ConcreteFunction
from everflow._src.tracing.function import Function
from everflow._src.tracing.trace_type import VariableType, leaves

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
SAVING = ("saving",)
"""The trace scope in which a distributed variable acts as a plain one."""

_UNSAVED_DEFAULT = "<a default that could not be saved>"  # equal to no argument of a saved trace


def input_problem(function: ConcreteFunction) -> str | None:
    """Why a trace's arguments cannot be stored, if they cannot."""
    if any(type(leaf) is VariableType and leaf.identity is not None for leaf in leaves(function.signature)):
        return "It takes a variable that it also uses directly, so it suits no other."
    try:
        structures.encode(function.structured_input_signature)
    except TypeError as error:
        return str(error)
    return None


def traces_of(function: Function) -> list[ConcreteFunction]:
    """The traces to save. A function with an input signature is traced now if it never was."""
    if (loaded := getattr(function, "concrete_functions", None)) is not None:
        return list(loaded)
    if function.input_signature is not None:
        function.get_concrete_function()
    traces = []
    for trace in function._cache.traces.copy().values():
        if (problem := input_problem(trace)) is not None:
            log.get_logger().warning(
                "A trace of `%s` is left out of the SavedModel. %s", function.name, problem
            )
        elif trace.is_in_scope():
            traces.append(without_replicas(function, trace))
    traces = list(dict.fromkeys(traces))
    # TensorFlow calls the first that fits, so the most specific come first.
    return sorted(traces, key=lambda trace: -known_sizes(trace.graph.arguments))


def without_replicas(function: Function, trace: ConcreteFunction) -> ConcreteFunction:
    """The trace, or one made anew if it is a replica's or may use several copies of a variable."""
    if not trace.trace_scope and not any(variable._is_distributed for variable in trace.variables):
        return trace
    args, kwargs = ((), {}) if function.input_signature is not None else trace.structured_input_signature
    with overridden(trace_scope=SAVING):
        return function.get_concrete_function(*args, **kwargs)


def _storable_default(value: Any) -> Any:
    def plain(leaf: Any) -> Any:
        return np.asarray(leaf._value) if isinstance(leaf, EagerTensor) else leaf

    try:
        value = nest.map_structure(plain, value)
        structures.encode(value)
    except TypeError:
        return _UNSAVED_DEFAULT
    return value


def _argument_spec(parameters: Sequence[Parameter]) -> Any:
    def names(*kinds: Any) -> list[str]:
        return [parameter.name for parameter in parameters if parameter.kind in kinds]

    def defaults(*kinds: Any) -> dict[str, Any]:
        chosen = [p for p in parameters if p.kind in kinds and p.default is not Parameter.empty]
        return {parameter.name: _storable_default(parameter.default) for parameter in chosen}

    spec = inspect.FullArgSpec(
        args=names(*_POSITIONAL),
        varargs=next(iter(names(Parameter.VAR_POSITIONAL)), None),
        varkw=next(iter(names(Parameter.VAR_KEYWORD)), None),
        defaults=tuple(defaults(*_POSITIONAL).values()) or None,
        kwonlyargs=names(Parameter.KEYWORD_ONLY),
        kwonlydefaults=defaults(Parameter.KEYWORD_ONLY) or None,
        annotations={},
    )
    return structures.encode(spec)


def function_spec(function: Function, traces: Sequence[ConcreteFunction]) -> Any:
    spec = messages.FunctionSpec(
        fullargspec=_argument_spec(list(function._cache.parameters._signature.parameters.values())),
        input_signature=structures.encode(function.input_signature),
    )
    # TensorFlow's compiler refuses the lists of unstated length that the gradients of loops use.
    has_control_flow = any(node.subgraphs for trace in traces for node in trace.graph.nodes)
    if (jit_compile := function._options.jit_compile) is not None and not has_control_flow:
        spec.jit_compile = spec.ON if jit_compile else spec.OFF
    return spec


def bare_function_spec(function: ConcreteFunction) -> Any:
    """Keywords go to a `**` parameter, since the names of a signature's inputs can be any text."""
    args, kwargs = function.structured_input_signature
    parameters = list(function._parameters[: len(args)])
    if kwargs:
        parameters.append(Parameter("keyword_inputs", Parameter.VAR_KEYWORD))
    return messages.FunctionSpec(
        fullargspec=_argument_spec(parameters), input_signature=structures.encode(None)
    )


class GradientFunction(NamedTuple):
    """A custom gradient as TensorFlow calls it: with one gradient for each of `inputs`, then `saved`."""

    graph: Graph
    inputs: tuple[TensorSpec, ...]
    saved: Sequence[Any]
    outputs: list[TensorSpec | None]


def gradient_function(node: Node) -> GradientFunction:
    """Traces the gradient of a `_CustomGradient` node."""
    count = len(node.outputs)
    end = count + len(node.attrs["Tin"])
    likes = [handle_of(x) if x.dtype is dtypes.resource else x for x in node.inputs[:end]]
    inputs = tuple(TensorSpec(like.shape, like.dtype) for like in likes)

    def gradients(*tensors: Tensor) -> list[Any]:
        return [*[None] * count, *map(dense, node.attrs["_backward"](tensors[:count], tensors[end:]))]

    try:
        graph, with_none = trace_optional(gradients, [*inputs, *node.inputs[end:]], "internal_grad_fn")
    except Exception as error:
        raise ValueError(
            f"Error when tracing gradients for SavedModel: the custom gradient{node.where()} failed with "
            f"{error!r}. To save without it, pass `SaveOptions(experimental_custom_gradients=False)`."
        ) from error
    outputs = with_none(TensorSpec(tensor.shape, tensor.dtype) for tensor in graph.outputs)
    return GradientFunction(graph, inputs, node.inputs[end:], outputs)
