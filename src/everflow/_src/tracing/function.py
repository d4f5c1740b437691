"""`tf.function`."""

from __future__ import annotations

import dataclasses
import functools
import operator
import types
import weakref
from collections.abc import Callable
from typing import Any, cast

from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.state import state
from everflow._src.core.tensor import EagerTensor
from everflow._src.core.trackable import SaveType, TrackableFunction
from everflow._src.tracing import implementations
from everflow._src.tracing.autograph.conversion import convert_traced
from everflow._src.tracing.autograph.runtime import runtime_for
from everflow._src.tracing.concrete import ConcreteFunction, call_type, conform, name_of
from everflow._src.tracing.parameters import Call, Parameters
from everflow._src.tracing.placeholders import refusing_mutation
from everflow._src.tracing.trace_cache import TraceCache, remember
from everflow._src.tracing.trace_type import ContainerType, Describer, LiteralType

_MAX_REENTRIES = 8  # of one signature, while it is being traced

_run_eagerly = False


@export("config.run_functions_eagerly", "config.experimental_run_functions_eagerly")
def run_functions_eagerly(run_eagerly: bool) -> None:
    """Makes every `tf.function` call its Python function directly, which helps in debugging."""
    global _run_eagerly
    _run_eagerly = bool(run_eagerly)


@export("config.functions_run_eagerly", "config.experimental_functions_run_eagerly")
def functions_run_eagerly() -> bool:
    """The value last given to `tf.config.run_functions_eagerly`."""
    return _run_eagerly


@dataclasses.dataclass(frozen=True)
class Options:
    input_signature: Any = None
    autograph: bool = True
    autograph_features: Any = None
    jit_compile: bool | None = None
    reduce_retracing: bool = False
    attributes: Any = None


@export("types.experimental.PolymorphicFunction", "types.experimental.GenericFunction")
class Function(TrackableFunction):
    """A Python function that runs as a graph, traced once for each kind of arguments."""

    def __init__(self, python_function: Callable[..., Any], options: Options) -> None:
        if not callable(python_function):
            raise TypeError(f"tf.function needs a callable, got {python_function!r}.")
        functools.update_wrapper(self, python_function, updated=())
        for key, value in getattr(python_function, "__dict__", {}).items():
            if key[0] != "_" and not hasattr(type(self), key):  # such as the variables of a module
                vars(self)[key] = value
        self.__name__ = name_of(python_function)
        self._python_function = python_function
        self._start_afresh()
        if options.input_signature is not None:
            checked = self._cache.parameters.check_input_signature(options.input_signature)
            options = dataclasses.replace(options, input_signature=checked)
        self._options = options

    def _start_afresh(self) -> None:
        self._cache = TraceCache(Parameters(self._python_function, self.__name__))
        self._instance_caches: dict[int, tuple[TraceCache, weakref.ref[Any]]] | None = {}

    def _decorate(self, decorator: Callable[[Any], Any]) -> None:
        """Wraps the Python function in place, as Sonnet does to the methods of its modules."""
        if self._cache.tracing_count:
            raise ValueError("Functions cannot be decorated after they have been traced.")
        self._python_function = decorator(self._python_function)
        self._start_afresh()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _run_eagerly:
            return self._python_function(*args, **kwargs)
        cache = self._cache
        cache.calls += 1
        shortcut: Any = None
        if not kwargs:
            # The steady state of a training loop. Each line here is paid for on every step.
            shortcut = state.trace_scope
            for arg in args:
                if not isinstance(arg, EagerTensor):
                    shortcut = None
                    break
                shortcut += (arg.dtype.as_datatype_enum, arg._dims)
            if (trace := cache.shortcuts.get(shortcut)) is not None:
                return trace.pack(trace.run(args + trace.captured))
        call = cache.parameters.bind(args, kwargs)
        trace, tensors = self._trace_for(call, is_call=True)
        if shortcut is not None and _allows_shortcut(trace, args, tensors):
            remember(cache.shortcuts, shortcut, trace)
        return trace.call_flat(tensors)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The trace for these arguments, in which a `tf.TensorSpec` may stand for a tensor."""
        if implementations.is_never_chosen(self._options.attributes):
            return cast(ConcreteFunction, implementations.Untraced(lambda: self._concrete(args, kwargs)))
        return self._concrete(args, kwargs)

    def _concrete(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ConcreteFunction:
        parameters, input_signature = self._cache.parameters, self._options.input_signature
        if input_signature is not None and not args and not kwargs:
            return self._trace_for(parameters.bind_input_signature(input_signature), is_call=False)[0]
        return self._trace_for(parameters.bind(args, kwargs), is_call=False)[0]

    def _trace_for(self, call: Call, is_call: bool) -> tuple[ConcreteFunction, list[Any]]:
        """Finds or makes the trace that serves `call`, and gives it with the tensors to run it on."""
        cache = self._cache
        describer = Describer(not is_call, cache.variables_by_identity)
        if self._options.input_signature is None:
            signature = call_type(call, describer)
        else:
            call, signature = self._conformed(call, describer)
        if state.trace_scope:
            signature = _in_trace_scope(signature)
        trace = cache.find(signature)
        if trace is None or not trace.is_in_scope():
            with cache.lock:
                trace = cache.find(signature)  # another thread may have made it by now
                if trace is None or not trace.is_in_scope():
                    trace = self._add_trace(call, signature, describer.tensors, is_call)
        return trace, describer.tensors

    def _conformed(self, call: Call, describer: Describer) -> tuple[Call, ContainerType]:
        """Checks `call` against the input signature, and gives that signature as a call and as a type."""
        parameters = self._cache.parameters
        declared, signature, names = self._cache.declared(self._options.input_signature)
        try:
            if (len(call.values), call.keywords) != (len(declared.values), declared.keywords):
                raise TypeError(f"it takes the arguments ({', '.join(names)})")
            for value, wanted, name in zip(call.values, signature.children, names, strict=True):
                conform(describer, value, wanted, name)
        except TypeError as error:
            raise TypeError(
                f"Binding inputs to tf.function `{parameters.function_name}` failed, as they do not fit its "
                f"input_signature: {error}."
            ) from None
        return declared, signature

    def _add_trace(self, call: Call, signature: Any, tensors: list[Any], is_call: bool) -> ConcreteFunction:
        cache = self._cache
        if self._options.reduce_retracing:
            signature = cache.generalize(signature)
        may_create_variables = cache.may_create_variables
        trace = self._trace(call, signature, tensors)
        cache.may_create_variables = False
        if may_create_variables and trace.graph.created_variables:
            # The first trace may have taken paths that are meant for the first time only.
            trace = self._trace(call, signature, tensors)
        if trace.graph.created_variables:
            raise ValueError(
                "tf.function only supports singleton tf.Variables created on the first call, but "
                f"`{self.__name__}` created '{trace.graph.created_variables[0].name}' when it was traced "
                "again. Create the variable outside the function, or only if it does not exist yet."
            )
        if _captures_an_argument(trace):
            # The function reaches one variable in two ways, so this trace suits no other variable.
            cache.variables_by_identity = True
            signature = call_type(call, Describer(allow_specs=True, variables_by_identity=True))
            signature = _in_trace_scope(signature) if state.trace_scope else signature
        cache.add(signature, trace)
        if is_call:
            names = [parameter.name for parameter in cache.parameters.describe(call)]
            cache.monitor.note(self.__name__, cache.calls, names, signature)
        return trace

    def _trace(self, call: Call, signature: Any, tensors: list[Any]) -> ConcreteFunction:
        cache, options = self._cache, self._options
        in_progress = cache.in_progress
        if in_progress.count(signature) > _MAX_REENTRIES:
            raise RecursionError(
                f"`{self.__name__}` calls itself with the same kind of arguments while it is traced, so "
                "tracing would never end. A tf.function can recurse only on Python values; use a loop."
            )
        function = self._python_function
        if options.autograph:
            function = convert_traced(function, runtime_for(True, options.autograph_features))
        function = refusing_mutation(function, self.__name__)
        cache.tracing_count += 1
        in_progress.append(signature)
        try:
            return ConcreteFunction(
                function, cache.parameters, call, signature, tensors, options.jit_compile, options.attributes
            )
        finally:
            in_progress.pop()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """Binds like a method. Each instance has its own traces, which are dropped with it."""
        caches = self._instance_caches
        if instance is None or caches is None:
            return self
        method = types.MethodType(self._python_function, instance)
        if (entry := caches.get(id(instance))) is None:
            if not type(instance).__weakrefoffset__:
                return types.MethodType(self, instance)
            watcher = weakref.ref(instance, functools.partial(caches.pop, id(instance)))
            entry = caches.setdefault(id(instance), (TraceCache(Parameters(method, self.__name__)), watcher))
        cache = entry[0]
        # The bound function holds the instance, so it is remembered only while somebody else holds it.
        if (bound := cache.bound_function()) is None:
            bound = object.__new__(type(self))
            vars(bound).update(
                vars(self), _python_function=method, __wrapped__=method, _cache=cache, _instance_caches=None
            )
            cache.bound_function = weakref.ref(bound)
        return bound

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_cache", "_instance_caches")}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self._start_afresh()

    @property
    def python_function(self) -> Callable[..., Any]:
        """The function that was decorated."""
        return self._python_function

    @property
    def input_signature(self) -> tuple[Any, ...] | None:
        return self._options.input_signature

    @property
    def name(self) -> str:
        return self.__name__

    def experimental_get_tracing_count(self) -> int:
        """How many times the Python function has been traced."""
        return self._cache.tracing_count

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        """The traces, which Keras asks for as it exports. An input signature is traced if it has not been."""
        if self.input_signature is not None:
            self.get_concrete_function()
        return list(self._cache.traces.copy().values())

    def _trackable_children(self, save_type: str = SaveType.CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        """The traces, for Keras, which asks under a `save_type` of its own. Our savers use `traces_of`."""
        if save_type in tuple(SaveType):
            return {}
        return {f"trace_{i}": trace for i, trace in enumerate(self._list_all_concrete_functions())}

    def pretty_printed_concrete_signatures(self, verbose: bool = True) -> str:
        """The signatures of all the traces."""
        texts = [trace.pretty_printed_signature(verbose) for trace in self._cache.traces.copy().values()]
        return ("\n\n" if verbose else "\n").join(texts)

    def __repr__(self) -> str:
        return f"<tf.function {getattr(self, '__qualname__', self.__name__)} at {id(self):#x}>"


def _in_trace_scope(signature: ContainerType) -> ContainerType:
    return signature._replace(layout=(signature.layout, state.trace_scope))


def _allows_shortcut(trace: ConcreteFunction, args: tuple[Any, ...], tensors: list[Any]) -> bool:
    """Whether the dtypes and shapes of `args` alone decide that `trace` runs, on exactly those tensors."""
    return (
        len(args) == len(tensors)
        and all(map(operator.is_, args, tensors))
        and not any(arg.dtype is dtypes.resource or arg.dtype is dtypes.variant for arg in args)
        and all(type(default) is LiteralType for default in trace.signature.children[len(args) :])
        and all(isinstance(tensor, EagerTensor) for tensor in trace.captured)
    )


def _captures_an_argument(trace: ConcreteFunction) -> bool:
    marks = {tensor._mark for tensor in trace.graph.arguments if tensor.dtype is dtypes.resource} - {0}
    return any(tensor._mark in marks for tensor in trace.captured)


@export("function")
def function(
    func: Callable[..., Any] | None = None,
    input_signature: Any = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    experimental_implements: Any = None,
    experimental_autograph_options: Any = None,
    experimental_attributes: Any = None,
    experimental_relax_shapes: bool | None = None,
    experimental_compile: bool | None = None,
    experimental_follow_type_hints: Any = None,
) -> Any:
    """Makes a Python function run as a graph. Without `func`, gives a decorator.

    The function is traced once for each combination of its tensors' dtypes and shapes and its other
    arguments' values, or just once for an `input_signature`. With `reduce_retracing`, sizes that have
    varied are traced as unknown. With `jit_compile`, the graph is compiled at its first call.
    """
    # `experimental_implements` labels the graph for TensorFlow's own tools, and
    # `experimental_follow_type_hints` has no effect there either. Neither changes a result.
    runtime_for(True, experimental_autograph_options)  # refuses unsupported features now
    options = Options(
        input_signature,
        autograph,
        experimental_autograph_options,
        experimental_compile if jit_compile is None else jit_compile,
        bool(reduce_retracing or experimental_relax_shapes),
        experimental_attributes,
    )
    return functools.partial(Function, options=options) if func is None else Function(func, options)
