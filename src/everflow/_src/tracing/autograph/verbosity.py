"""What AutoGraph says about its work."""

import ast
import os
import types

from everflow._src.core.exports import export
from everflow._src.core.log import get_logger
from everflow._src.tracing.autograph import compiler

_SHOW_CODE_FROM = 2

_level: int | None = None
_also_print = False


@export("autograph.set_verbosity")
def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """From level 1, logs each function that AutoGraph converts or cannot; from 2, the converted code too.

    This overrides the `AUTOGRAPH_VERBOSITY` environment variable.
    """
    global _level, _also_print
    _level, _also_print = level, alsologtostdout


def report(function: types.FunctionType, outcome: types.CodeType | str) -> None:
    level = int(os.environ.get("AUTOGRAPH_VERBOSITY") or 0) if _level is None else _level
    if level <= 0:
        return
    if isinstance(outcome, str):
        message = f"AutoGraph did not convert `{function.__qualname__}`, because {outcome}."
    else:
        message = f"AutoGraph converted `{function.__qualname__}`."
        if level >= _SHOW_CODE_FROM:
            definition = compiler.converted_definition(function.__code__, function.__globals__)
            message += f"\n{ast.unparse(definition.node)}"
    get_logger().info("%s", message)
    if _also_print:
        print(message)


@export("autograph.trace")
def trace(*args: object) -> None:
    """Prints its arguments while a function is traced, and not when its graph runs."""
    print(*args)
