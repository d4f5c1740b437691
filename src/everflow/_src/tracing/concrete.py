"""Concrete functions: one traced graph with the Python structure of its arguments and results."""

from __future__ import annotations

import inspect
import itertools
import types
from collections.abc import Callable, Sequence
from typing import Any

from everflow._src.autodiff.tape import variable_of
from everflow._src.core import errors, nest
from everflow._src.core.exports import export
from everflow._src.core.graph import Graph
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import CompositeTensor
from everflow._src.core.state import merged_device, overridden, state
from everflow._src.core.tensor import EagerTensor, SymbolicTensor, Tensor, handle_of
from everflow._src.core.trackable import TrackableFunction
from everflow._src.tracing import implementations, results
from everflow._src.tracing.autograph.api import converted
from everflow._src.tracing.autograph.conversion import explain_unconverted
from everflow._src.tracing.call import GraphCall
from everflow._src.tracing.parameters import Call, Parameters
from everflow._src.tracing.placeholders import Placeholders, as_specs
from everflow._src.tracing.trace_type import ContainerType, Describer, LiteralType, leaves

_serial_numbers = itertools.count(1)


def name_of(function: Any) -> str:
    function = getattr(function, "func", function) if not hasattr(function, "__name__") else function
    return getattr(function, "__name__", type(function).__name__)


def call_type(call: Call, describer: Describer) -> ContainerType:
    return ContainerType(Call, call.keywords, tuple([describer.describe(value) for value in call.values]))


def trace_with_specs(
    function: Callable[..., Any], args: Sequence[Any], name: str | None = None, autograph: bool = True
) -> ConcreteFunction:
    """Traces `function(*args)` once, with no cache. `args` hold specs, tensors or Python values."""
    parameters = Parameters(function, name or name_of(function))
    call = parameters.bind(tuple(args), {})
    describer = Describer(allow_specs=True)
    signature = call_type(call, describer)
    traced = converted(function) if autograph else function
    return ConcreteFunction(traced, parameters, call, signature, describer.tensors)


@export("types.experimental.ConcreteFunction")
class ConcreteFunction(TrackableFunction):
    """A graph traced for one signature. Call it as the Python function, or with just its flat tensors."""

    trace_scope: tuple[Any, ...] = ()
    _attributes: Any = types.MappingProxyType({})

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Parameters,
        call: Call,
        signature: ContainerType,
        tensors: list[Any],
        jit_compile: bool | None = None,
        attributes: Any = None,
    ) -> None:
        """Traces `function` for `signature`, of which `call`, holding `tensors`, is an example."""
        self.graph = Graph(parameters.function_name, state.graph)
        self.graph.must_compile = bool(jit_compile)
        self.signature = signature
        self.trace_scope = state.trace_scope
        self.name = f"__inference_{parameters.function_name}_{next(_serial_numbers)}".encode()
        self._parameters = parameters.describe(call)
        self._keywords = call.keywords
        named = list(zip(call.values, signature.children, [p.name for p in self._parameters], strict=True))
        self.structured_input_signature = Call(
            tuple(as_specs(*item) for item in named), call.keywords
        ).split()
        self.structured_outputs = self._trace(function, named, tensors)
        self.output_specs = results.specs_of(self.structured_outputs)
        self.pack = results.packer(self.output_specs)
        self.captured = tuple(self.graph.captured)
        self._attributes = attributes or {}
        run = GraphCall(self.graph, jit_compile).__call__  # a bound method is quicker to call
        self.run = implementations.replaceable(run, self.graph, self._attributes)

    def _trace(self, function: Callable[..., Any], named: list[Any], tensors: list[Any]) -> Any:
        graph = self.graph
        graph.argument_values = tensors if all(tensor is not None for tensor in tensors) else ()
        try:
            # The graph will be called under other device scopes than the present one.
            around = merged_device(state.caller_device, state.device)
            with graph.as_default(), overridden(device="", caller_device=around, origin=None):
                placeholders = Placeholders(graph, tensors)
                call = Call(tuple(placeholders.stand_in(*item) for item in named), self._keywords)
                args, kwargs = call.split()
                outputs = results.as_outputs(function(*args, **kwargs), graph.name)
        except errors.OperatorNotAllowedInGraphError as error:
            explain_unconverted(error)
            raise
        graph.outputs = [leaf for leaf in nest.flatten(outputs, expand_composites=True) if leaf is not None]
        # A cached graph must not keep alive the first call's values, or the graph of its first caller.
        graph.argument_values, graph.outer = (), None
        return outputs

    def add_to_graph(self, g: Any = None, overwrite: bool = False) -> None:
        """Offers this trace in place of the call just traced, where both implement the same thing."""
        if g is None or g is state.graph:
            implementations.offer(self.graph, self._attributes)

    def add_gradient_functions_to_graph(self, g: Any = None) -> None:
        """Does nothing: a graph has no library of functions, and gradients are traced when asked for."""

    def is_in_scope(self) -> bool:
        """False if the graph uses tensors of a trace that is not the present one."""
        graphs = [] if state.graph is None else list(state.graph.lineage())
        return all(tensor.graph in graphs for tensor in self.captured if isinstance(tensor, SymbolicTensor))

    def call_flat(self, tensors: Sequence[Any]) -> Any:
        """Runs the graph on tensors that are known to fit, and gives the structured result."""
        captured = self.captured
        if state.trace_scope and not self.trace_scope:
            current = tuple(map(_current_handle, captured))
            if len(set(map(id, current))) == len(current):  # unless it is meant for all copies at once
                captured = current
        return self.pack(self.run((*tensors, *captured)))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            tensors = self._structured_arguments(args, kwargs)
        except TypeError as error:
            tensors = self._flat_arguments(args, kwargs, error)
        return self.call_flat(tensors)

    def _structured_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        count = len(self._parameters) - len(self._keywords)
        names = [*(parameter.name for parameter in self._parameters[:count]), *self._keywords]
        if len(args) > count:
            raise TypeError(f"it takes {count} positional arguments, got {len(args)}")
        if unexpected := [name for name in kwargs if name not in names[len(args) :]]:
            raise TypeError(f"got unexpected or repeated keyword arguments: {', '.join(unexpected)}")
        given = dict(zip(names, args, strict=False), **kwargs)
        describer = Describer()
        for name, wanted in zip(names, self.signature.children, strict=True):
            if name in given:
                conform(describer, given[name], wanted, name)
            elif any(type(leaf) is not LiteralType for leaf in leaves(wanted)):
                raise TypeError(f"missing a required argument: '{name}'")
        return describer.tensors

    def _flat_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any], reason: TypeError) -> list[Any]:
        """The graph's own inputs, by position or by their names."""
        wanted = self.graph.arguments
        names = [placeholder.op.name for placeholder in wanted[len(args) :]]
        tensors: list[Any] = [*args, *map(kwargs.get, names)]
        complete = len(args) + len(kwargs) == len(wanted)
        if not complete or not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise TypeError(
                f"Binding inputs to tf.function `{self.graph.name}` failed: {reason}. "
                f"It was traced for {self._short_signature()}."
            ) from None
        for tensor, placeholder in zip(tensors, wanted, strict=True):
            if tensor.dtype is not placeholder.dtype or not placeholder.shape.is_compatible_with(
                tensor.shape
            ):
                raise errors.fail(
                    errors.InvalidArgumentError,
                    f"cannot compute `{self.graph.name}`: input `{placeholder.op.name}` was traced as "
                    f"{placeholder.dtype.name} with shape {placeholder.shape}, but got {tensor.dtype.name} "
                    f"with shape {tensor.shape}.",
                ) from None
        return tensors

    @property
    def inputs(self) -> list[SymbolicTensor]:
        return self.graph.inputs

    @property
    def outputs(self) -> list[SymbolicTensor]:
        return self.graph.outputs

    @property
    def captured_inputs(self) -> list[Tensor]:
        return list(self.captured)

    @property
    def variables(self) -> tuple[Any, ...]:
        """The variables that the graph uses, other than its arguments."""
        references = [getattr(handle_of(tensor), "variable", None) for tensor in self.captured]
        alive = [reference() for reference in references if reference is not None]
        return tuple(variable for variable in alive if variable is not None)

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    @property
    def output_shapes(self) -> Any:
        return nest.map_structure(
            lambda x: getattr(x, "shape", TensorShape(None)), _as_components(self.structured_outputs)
        )

    @property
    def output_dtypes(self) -> Any:
        return nest.map_structure(
            lambda x: getattr(x, "dtype", None), _as_components(self.structured_outputs)
        )

    def pretty_printed_signature(self, verbose: bool = True) -> str:
        """The types of the parameters and of the result; if `verbose`, one a line, with the captures."""
        if not verbose:
            return self._short_signature()
        inputs = [
            f"  {parameter.name} ({parameter.kind.name}): {described}"
            for parameter, described in zip(self._parameters, self.signature.children, strict=True)
        ]
        captures = [f"  {id(tensor)}: {_capture_text(tensor)}" for tensor in self.captured]
        lines = ["Input Parameters:", *(inputs or ["  None"]), "Output Type:", f"  {self._output_text()}"]
        return "\n".join([*lines, "Captures:", *(captures or ["  None"])])

    def _short_signature(self) -> str:
        annotated = [
            parameter.replace(annotation=_Verbatim(described))
            for parameter, described in zip(self._parameters, self.signature.children, strict=True)
        ]
        return f"{inspect.Signature(annotated)} -> {self._output_text()}"

    def _output_text(self) -> str:
        return str(Describer(allow_specs=True).describe(self.output_specs))

    def __repr__(self) -> str:
        return f"<ConcreteFunction {self._short_signature()} at 0x{id(self):X}>"

    def __str__(self) -> str:
        return f"ConcreteFunction {self.pretty_printed_signature()}"


class _Verbatim(str):
    __repr__ = str.__str__


def _current_handle(tensor: Tensor) -> Tensor:
    """A distributed variable has another handle in each replica. Any other capture stays as it is."""
    variable = variable_of(tensor) if isinstance(tensor, EagerTensor) else None
    return variable.handle if variable is not None and variable._is_distributed else tensor


def _capture_text(tensor: Tensor) -> str:
    return repr(results.specs_of(tensor))


def conform(describer: Describer, value: Any, wanted: Any, name: str) -> None:
    try:
        describer.conform(value, wanted)
    except TypeError as error:
        raise TypeError(f"for `{name}`, {error}") from None


def _as_components(structure: Any) -> Any:
    """The structure with each composite tensor replaced by the tensors that it is made of."""

    def opened(leaf: Any) -> Any:
        if isinstance(leaf, CompositeTensor):
            return _as_components(leaf._type_spec._to_components(leaf))
        return leaf

    return nest.map_structure(opened, structure)
