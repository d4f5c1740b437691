"""Points an error from a running graph at the user's line."""

from __future__ import annotations

import types

from everflow._src.core import errors
from everflow._src.core.graph import Node, Origin

_NODE_MARK = "\n\t[[node "


def located(error: errors.OpError, node: Node) -> errors.OpError:
    """Names the node in the error, and adds the line that made it to the traceback.

    The innermost node wins: an error from a branch or a loop's body is left as it is.
    """
    if _NODE_MARK in str(error.message):
        return error
    error.message = f"{error.message}{_NODE_MARK}{node.name}{node.where()}]]"
    error.args = (error.message,)
    if node.origin is not None:
        frame = _frame_at(node.origin)
        # With no instruction to point at, Python shows the line and marks no columns in it.
        error.__traceback__ = types.TracebackType(error.__traceback__, frame, -1, node.origin.line)
    return error


def _blank() -> types.GeneratorType[None, None, None]:  # type: ignore[misc]
    yield


def _frame_at(origin: Origin) -> types.FrameType:
    """A frame that seems to belong to the user's function, which returned long ago."""
    code = _blank.__code__.replace(
        co_filename=origin.file, co_name=origin.function, co_firstlineno=origin.line
    )
    return types.FunctionType(code, {})().gi_frame
