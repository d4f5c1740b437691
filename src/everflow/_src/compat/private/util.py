"""`tensorflow.python.util`: inspection that sees through decorators, and helpers for variables."""

import collections
import contextlib
import functools
import inspect
from collections.abc import Callable
from inspect import (
    FullArgSpec,
    Parameter,
    Signature,
    currentframe,
    getdoc,
    getmembers,
    getmodule,
    getmro,
    getsource,
    isclass,
    isfunction,
    isgenerator,
    ismethod,
    ismodule,
    isroutine,
    signature,
    stack,
)
from typing import Any

import everflow as tf
from everflow._src.core import nest
from everflow._src.core.composite import CompositeTensor
from everflow._src.core.exports import export
from everflow._src.core.specs import without_variables
from everflow._src.core.tensor import Reference
from everflow._src.tracing.function import Function

export("python.util.object_identity.Reference")(Reference)
export("python.util.tf_inspect._inspect")(inspect)
export("python.util.tf_inspect.FullArgSpec")(FullArgSpec)
export("python.util.tf_inspect.Parameter")(Parameter)
export("python.util.tf_inspect.Signature")(Signature)
export("python.util.tf_inspect.currentframe")(currentframe)
export("python.util.tf_inspect.getdoc")(getdoc)
export("python.util.tf_inspect.getmembers")(getmembers)
export("python.util.tf_inspect.getmodule")(getmodule)
export("python.util.tf_inspect.getmro")(getmro)
export("python.util.tf_inspect.getsource")(getsource)
export("python.util.tf_inspect.isclass")(isclass)
export("python.util.tf_inspect.isfunction")(isfunction)
export("python.util.tf_inspect.isgenerator")(isgenerator)
export("python.util.tf_inspect.ismethod")(ismethod)
export("python.util.tf_inspect.ismodule")(ismodule)
export("python.util.tf_inspect.isroutine")(isroutine)
export("python.util.tf_inspect.signature")(signature)
export("python.util.tf_inspect.stack")(stack)

ArgSpec: Any = export("python.util.tf_inspect.ArgSpec")(
    collections.namedtuple("ArgSpec", "args varargs keywords defaults")
)


def _is_ours(function: Any) -> bool:
    """Whether everflow defines a function, or the class of another callable."""
    module = function.__globals__.get("__name__") if isfunction(function) else type(function).__module__
    return str(module).startswith("everflow.")


def _innermost(function: Any) -> Any:
    """What our own decorators and those of `make_decorator` wrap. Other wrappers are not looked through."""
    return inspect.unwrap(
        function.__func__ if ismethod(function) else function,
        stop=lambda wrapper: not (_is_ours(wrapper) or _record_of(wrapper)),
    )


@export("python.util.tf_inspect.getfullargspec")
def getfullargspec(obj: Any) -> FullArgSpec:
    """The parameters of a callable. Our own functions have no annotations here, as TensorFlow's have none."""
    for record in unwrap(obj)[0]:
        if (stated := record.decorator_argspec) is not None:
            return stated if isinstance(stated, FullArgSpec) else FullArgSpec(*stated, [], None, {})  # type: ignore[call-arg]
    function = _innermost(obj)
    spec = inspect.getfullargspec(function)
    return spec._replace(annotations={}) if _is_ours(function) else spec


@export("python.util.tf_inspect.getargspec")
def getargspec(obj: Any) -> Any:
    """The parameters of a callable in the older form, where those given only by keyword come last."""
    spec = getfullargspec(obj)
    keyword_defaults = spec.kwonlydefaults or {}
    defaults = (*(spec.defaults or ()), *keyword_defaults.values())
    return ArgSpec([*spec.args, *keyword_defaults], spec.varargs, spec.varkw, defaults or None)


def _defaults(spec: FullArgSpec) -> dict[str, Any]:
    positional = dict(zip(reversed(spec.args), reversed(spec.defaults or ()), strict=False))
    return positional | (spec.kwonlydefaults or {})


@export("python.util.tf_inspect.getcallargs")
def getcallargs(func: Any, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The value that a call gives each named parameter, together with its other keywords."""
    spec = getfullargspec(func)
    positional = (func.__self__, *args) if ismethod(func) else args
    unfilled = [name for name in spec.args if name not in kwargs]
    return _defaults(spec) | kwargs | dict(zip(unfilled, positional, strict=False))


@export("python.util.variable_utils.convert_variables_to_tensors")
def convert_variables_to_tensors(values: Any) -> Any:
    """A nest with the present value of each variable in its place, inside composites too."""

    def read(leaf: Any) -> Any:
        if isinstance(leaf, tf.Variable):
            return tf.convert_to_tensor(leaf)
        return without_variables(leaf) if isinstance(leaf, CompositeTensor) else leaf

    return nest.map_structure(read, values)


@export("python.util.tf_decorator.make_decorator", "__internal__.decorator.make_decorator")
def make_decorator(
    target: Any,
    decorator_func: Callable[..., Any],
    decorator_name: str | None = None,
    decorator_doc: str = "",
    decorator_argspec: Any = None,
) -> Any:
    """Marks `decorator_func` as a wrapper of `target`, with its name, docstring and parameters."""
    functools.update_wrapper(decorator_func, target, updated=())
    record = _Decorator(target, decorator_name, decorator_doc, decorator_argspec)
    vars(decorator_func).update(_tf_decorator=record, __original_wrapped__=target)
    if decorator_argspec is not None:
        spec = getfullargspec(decorator_func)
        if spec.args[:1] == ["self"] and ismethod(unwrap(target)[1]):
            spec = spec._replace(args=spec.args[1:])
        vars(decorator_func)["__signature__"] = _signature_of(spec)
    else:
        with contextlib.suppress(TypeError, ValueError):  # some built-in callables have none
            vars(decorator_func)["__signature__"] = signature(target)
    return decorator_func


def _signature_of(spec: FullArgSpec) -> Signature:
    defaults = _defaults(spec)
    groups: dict[Any, Any] = {
        Parameter.POSITIONAL_OR_KEYWORD: spec.args,
        Parameter.VAR_POSITIONAL: [spec.varargs],
        Parameter.KEYWORD_ONLY: spec.kwonlyargs,
        Parameter.VAR_KEYWORD: [spec.varkw],
    }
    named = [(name, kind) for kind, names in groups.items() for name in names or () if name]
    return Signature([Parameter(*each, default=defaults.get(each[0], Parameter.empty)) for each in named])


_Decorator = collections.namedtuple(
    "_Decorator", "decorated_target decorator_name decorator_doc decorator_argspec"
)


def _record_of(wrapper: Any) -> _Decorator | None:
    if isinstance(wrapper, Function):
        return _Decorator(wrapper.python_function, "tf.function", "", None)
    record = getattr(wrapper, "_tf_decorator", None)
    return record if isinstance(record, _Decorator) else None


@export("python.util.tf_decorator.unwrap", "__internal__.decorator.unwrap")
def unwrap(maybe_tf_decorator: Any) -> tuple[list[Any], Any]:
    """What `make_decorator` noted of each wrapper, outermost first, and the function inside them all."""
    records, target = [], maybe_tf_decorator
    while record := _record_of(target):
        records.append(record)
        target = record.decorated_target
    return records, target
