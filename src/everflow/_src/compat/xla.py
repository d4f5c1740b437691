"""`tf.xla.experimental`, the ways to ask for compilation from before `jit_compile`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import nest
from everflow._src.core.exports import export


@export("xla.experimental.compile")
def compile_computation(computation: Callable[..., Any], inputs: Sequence[Any] | None = None) -> Any:
    """`computation(*inputs)`, compiled. A single tensor or a flat sequence of them comes back as a list."""
    if not isinstance(inputs, Sequence | None):
        raise TypeError(f"`inputs` must be a list, got {type(inputs).__name__}.")
    tensors = nest.map_structure(tf.convert_to_tensor, list(inputs or ()))
    # In a graph it is compiled with what surrounds it.
    result = (tf.function(computation, jit_compile=True) if tf.executing_eagerly() else computation)(*tensors)
    items = [] if result is None else result if isinstance(result, Sequence) else [result]
    if isinstance(result, Mapping) or any(map(nest.is_nested, items)):
        return result
    operations = [item for item in items if isinstance(item, tf.Operation)]
    with tf.control_dependencies(operations):
        outputs = [tf.identity(item) for item in items if not isinstance(item, tf.Operation)]
    return outputs or tf.group(operations)


@export("xla.experimental.jit_scope")
@contextlib.contextmanager
def jit_scope(compile_ops: Any = True, separate_compiled_gradients: bool = False) -> Iterator[None]:
    """A hint about the ops of a block. everflow decides by itself what to compile."""
    if tf.executing_eagerly():
        raise RuntimeError(
            "jit_scope is not supported when eager execution is enabled. Use it in a tf.function."
        )
    yield
