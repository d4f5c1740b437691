"""Checking the result of every op for NaNs and infinities. Ops pay nothing for it until it is enabled."""

from __future__ import annotations

import threading
import traceback
from functools import partial
from typing import Any

from everflow._src.core import nest
from everflow._src.core.exports import export
from everflow._src.core.interception import intercept, release
from everflow._src.core.op import Op
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import Tensor
from everflow._src.ops.debugging import CheckNumerics
from everflow._src.ops.debugging_tracebacks import is_our_file

# These only pass on values that they were given, such as the infinities of a mask.
_PASSING = frozenset(
    {
        "BroadcastTo",
        "CheckNumerics",
        "ConcatV2",
        "ExpandDims",
        "Fill",
        "GatherV2",
        "Maximum",
        "Minimum",
        "Pack",
    }
    | {"Reshape", "Slice", "Squeeze", "StridedSlice", "StridedSliceGrad", "Transpose", "Unpack"}
)


class _Checking(threading.local):
    limits: tuple[int | None, int | None] | None = None  # of the stack's height, and of a path's length
    is_busy = False

    def __init__(self) -> None:
        # Each thread has handlers of its own, so that releasing them leaves those of the others.
        self.handlers = {Op.__call__: partial(_call), Op.on_pair: partial(_call_on_pair)}


def _description(op: Op, position: int, output: Tensor) -> str:
    where = "an eager" if state.graph is None else f"`{state.graph.name}`'s"
    text = f'Detected Infinity or NaN in output {position} of {where} op "{op.name}"'
    text += f" (dtype {output.dtype.name}, shape {output.shape})"
    if state.graph is None or _checking.limits is None:
        return text
    height, length = _checking.limits
    frames = [frame for frame in traceback.extract_stack() if not is_our_file(frame.filename)]
    lines = [f"  {x.filename[-(length or 0) :]}:{x.lineno}: {x.line}" for x in frames[-(height or 0) :]]
    return "\n".join([f"{text}, which was made at", *lines, ""])


def _checked(op: Op, position: int, output: Any) -> Any:
    if not isinstance(output, Tensor) or output.dtype not in CheckNumerics.types["T"]:
        return output
    message = _description(op, position, output)
    if state.graph is not None and state.graph.is_dataflow:
        return CheckNumerics(output, message=message)  # a session runs only what its fetches need
    with overridden(recorders=()):
        CheckNumerics(output, message=message)
    return output


def _call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    op, *inputs = args
    # A graph that is being replayed has its checks already.
    if _checking.limits is None or _checking.is_busy or state.origin is not None or op.name in _PASSING:
        return NotImplemented
    _checking.is_busy = True
    try:
        result = op(*inputs, **kwargs)
        outputs = [_checked(op, *item) for item in enumerate(nest.flatten(result))]
        return nest.pack_sequence_as(result, outputs)
    finally:
        _checking.is_busy = False


def _call_on_pair(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _call(args[:3], {"name": args[3]} if args[3:] else kwargs)


_checking = _Checking()


@export("debugging.enable_check_numerics")
def enable_check_numerics(stack_height_limit: int | None = 30, path_length_limit: int | None = 50) -> None:
    """Has this thread's ops, and the graphs that it traces from now on, raise for a NaN or an infinity."""
    if _checking.limits is None:
        for function, handler in _checking.handlers.items():
            intercept(function, handler)
    _checking.limits = (stack_height_limit, path_length_limit)


@export("debugging.disable_check_numerics")
def disable_check_numerics() -> None:
    """Undoes `enable_check_numerics`. Graphs that were traced in between keep their checks."""
    if _checking.limits is not None:
        _checking.limits = None
        for function, handler in _checking.handlers.items():
            release(function, handler)
