"""`tf.autograph`."""

import ast
import functools
import inspect
from collections.abc import Callable
from typing import Any

from everflow._src.core.exports import export
from everflow._src.tracing.autograph import compiler, conversion
from everflow._src.tracing.autograph.runtime import runtime_for
from everflow._src.tracing.autograph.source import NotConvertible


def converted(function: Any, features: Any = None) -> Any:
    """`function` with AutoGraph applied to it and to what it calls, or as it is if that cannot be done."""
    return conversion.convert(function, runtime_for(True, features))


@export("autograph.to_graph")
def to_graph(entity: Any, recursive: bool = True, experimental_optional_features: Any = None) -> Any:
    """Returns a version of a function whose control flow becomes graph control flow when it is traced."""
    _converted_syntax(entity)
    return conversion.convert(entity, runtime_for(recursive, experimental_optional_features))


@export("autograph.to_code")
def to_code(entity: Any, recursive: bool = True, experimental_optional_features: Any = None) -> str:
    """Returns the source of the converted function. It is the same whatever the other arguments are."""
    runtime_for(recursive, experimental_optional_features)
    node = _converted_syntax(entity)
    if isinstance(node, ast.FunctionDef):
        node.name = f"tf__{node.name}"
    return ast.unparse(node) + "\n"


def _converted_syntax(entity: Any) -> ast.AST:
    function = entity.__func__ if inspect.ismethod(entity) else entity
    if not inspect.isfunction(function):
        raise ValueError(
            f"AutoGraph converts Python functions and methods, got {entity!r}. "
            "For a tf.function, pass its `python_function`."
        )
    try:
        return compiler.converted_definition(function.__code__, function.__globals__).node
    except NotConvertible as reason:
        raise ValueError(f"AutoGraph cannot convert `{function.__qualname__}`, because {reason}.") from None


@export("autograph.experimental.do_not_convert")
def do_not_convert(func: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """A decorator that makes a function, and what it calls, run as written inside `tf.function`."""
    if func is None:
        return do_not_convert

    @functools.wraps(func)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    setattr(unconverted, conversion.OPT_OUT, True)
    return unconverted


@export("autograph.experimental.set_loop_options")
def set_loop_options(
    parallel_iterations: Any = None,
    swap_memory: Any = None,
    maximum_iterations: Any = None,
    shape_invariants: Any = None,
) -> None:
    """Gives `tf.while_loop` options to the loop whose body it opens, if that loop becomes a graph loop.

    `shape_invariants` is a list of `(variable, shape)` pairs. The converter reads this call; running it
    does nothing, as a Python loop needs no options.
    """
