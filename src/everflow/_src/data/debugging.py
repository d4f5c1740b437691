"""The debug mode of `tf.data`, in which functions run as Python and on the reader's thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.graph import Graph
from everflow._src.core.replay import trace
from everflow._src.core.state import state
from everflow._src.data.structure import Structure, describe

_enabled = False


@export("data.experimental.enable_debug_mode")
def enable_debug_mode() -> None:
    """Pipelines that are built from now on run their functions eagerly, with no threads."""
    global _enabled
    if state.graph is not None:
        raise ValueError("`enable_debug_mode()` is only supported in eager mode.")
    _enabled = True


def is_on() -> bool:
    """A pipeline in a traced function is left as it is, since its functions may use that one's tensors."""
    return _enabled and state.graph is None


def calling_python(call: Callable[[Any], Any], arguments: Structure, result: Structure, name: str) -> Graph:
    """A graph from flat components to flat components, which runs `call` on the element eagerly."""

    def run(*tensors: Any) -> list[Any]:
        return describe(call(arguments.pack(tensors)))[1]

    def body(*tensors: Any) -> list[Any]:
        outputs: list[Any] = tf.py_function(run, tensors, list(result.dtypes)) or []
        for output, shape in zip(outputs, result.shapes, strict=True):
            output.set_shape(shape)
        return outputs

    return trace(body, arguments.components, name)
