"""Decides which callables are converted, and makes their converted counterparts."""

import functools
import inspect
import sys
import sysconfig
import traceback
import types
from typing import Any

from everflow._src.core.errors import OperatorNotAllowedInGraphError
from everflow._src.tracing.autograph import compiler, verbosity
from everflow._src.tracing.autograph.syntax import RUNTIME

# These packages make their own arrangements for tensors, or never see one.
_TRACING_LIBRARIES = ("keras", "tf_keras", "tensorflow_probability", "tensorflow_datasets")
_LIBRARIES = frozenset(
    {
        *("everflow", "tensorflow", *_TRACING_LIBRARIES),
        *("numpy", "scipy", "pandas", "matplotlib", "PIL", "jax", "absl", "google", "pytest", "_pytest"),
    }
)
OPT_OUT = "_everflow_do_not_convert"
# Marks a method of ours with the name of its parameter that is converted if the method's caller is.
CALLS_BACK = "_everflow_calls_back"


def convert(target: Any, runtime: Any) -> Any:
    """Returns a callable that does what `target` does, with its control flow going through `runtime`."""
    kind = type(target)
    if kind is types.FunctionType:
        return _convert_function(target, runtime)
    if kind is types.MethodType:
        function = convert(target.__func__, runtime)
        return target if function is target.__func__ else types.MethodType(function, target.__self__)
    if kind is functools.partial:
        function = convert(target.func, runtime)
        return target if function is target.func else kind(function, *target.args, **target.keywords)
    if isinstance(target, type):
        return target
    call = next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)
    if type(call) is types.FunctionType and (function := _convert_function(call, runtime)) is not call:
        return types.MethodType(function, target)
    return target


def _convert_function(function: types.FunctionType, runtime: Any) -> types.FunctionType:
    code = function.__code__
    if RUNTIME in code.co_freevars or OPT_OUT in vars(function):
        return function
    if CALLS_BACK in vars(function):
        return _converting_callback(function, runtime)
    if _is_library(code, function.__globals__):
        return _convert_wrapped(function, runtime)
    return _convert_code(function, runtime)


def convert_traced(target: Any, runtime: Any) -> Any:
    """`convert` for what was given to `tf.function`. There a library has asked for it itself."""
    if type(target) is types.MethodType:
        function = convert_traced(target.__func__, runtime)
        return target if function is target.__func__ else types.MethodType(function, target.__self__)
    is_asked_for = (
        type(target) is types.FunctionType
        and _package(target.__globals__) in _TRACING_LIBRARIES
        and vars(target).keys().isdisjoint((OPT_OUT, "__wrapped__"))
        and RUNTIME not in target.__code__.co_freevars
    )
    return _convert_code(target, runtime) if is_asked_for else convert(target, runtime)


def _convert_code(function: types.FunctionType, runtime: Any) -> types.FunctionType:
    code = function.__code__
    is_new = not compiler.is_cached(code)
    converted = compiler.converted_code(code, function.__globals__)
    if is_new:
        verbosity.report(function, converted)
    if isinstance(converted, str):
        return function
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = types.CellType(runtime)
    return _like(function, converted, [cells[name] for name in converted.co_freevars])


def _converting_callback(method: types.FunctionType, runtime: Any) -> Any:
    name = vars(method)[CALLS_BACK]

    def converting(*args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(method).bind(*args, **kwargs)
        call.arguments[name] = convert(call.arguments[name], runtime)
        return method(*call.args, **call.kwargs)

    return converting


def _convert_wrapped(wrapper: types.FunctionType, runtime: Any) -> types.FunctionType:
    """Reaches a user's function through a library's decorator, by copying the wrapper around it."""
    wrapped = vars(wrapper).get("__wrapped__")
    if type(wrapped) is not types.FunctionType or not wrapper.__closure__:
        return wrapper
    converted = _convert_function(wrapped, runtime)
    if converted is wrapped:
        return wrapper
    original, replacement = types.CellType(wrapped), types.CellType(converted)
    cells = [replacement if _same_contents(cell, original) else cell for cell in wrapper.__closure__]
    return _like(wrapper, wrapper.__code__, cells)


def _same_contents(cell: types.CellType, other: types.CellType) -> bool:
    try:
        return cell.cell_contents is other.cell_contents
    except ValueError:  # the cell is empty
        return False


def _like(original: types.FunctionType, code: types.CodeType, cells: list[Any]) -> types.FunctionType:
    function = types.FunctionType(
        code, original.__globals__, original.__name__, original.__defaults__, tuple(cells)
    )
    function.__kwdefaults__ = original.__kwdefaults__
    function.__qualname__ = original.__qualname__
    function.__dict__ = original.__dict__
    return function


def _package(module_globals: dict[str, Any]) -> str:
    # A function's `__module__` would not do, since `functools.wraps` overwrites it.
    return str(module_globals.get("__name__")).partition(".")[0]


def _is_library(code: types.CodeType, module_globals: dict[str, Any]) -> bool:
    package = _package(module_globals)
    if package in sys.stdlib_module_names:  # a user's own module may be called `code` or `trace`
        return code.co_filename.startswith(("<", _standard_library_folder()))
    return package in _LIBRARIES


@functools.cache
def _standard_library_folder() -> str:
    return sysconfig.get_path("stdlib")


def explain_unconverted(error: OperatorNotAllowedInGraphError) -> None:
    """Adds to `error` why the function that asked for a symbolic tensor's value was not converted."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    frame = next((f for f in reversed(frames) if not _is_library(f.f_code, f.f_globals)), None)
    if frame is None or RUNTIME in frame.f_code.co_freevars or "AutoGraph did not convert" in str(error):
        return
    code = frame.f_code
    outcome = compiler.converted_code(code, frame.f_globals)
    if code.co_name in ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>"):
        return
    if not isinstance(outcome, str):
        outcome = (
            "it was not called from converted code (constructors, properties and callbacks of libraries are "
            "not), or conversion is turned off for it; decorating it with tf.function converts it"
        )
    error.args = (f"{error}\nAutoGraph did not convert `{code.co_qualname}`, because {outcome}.",)
