"""`tensorflow.compiler`: XLA's own operations."""

import math
from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.ops.dynamic_slices import XlaDynamicUpdateSlice


@export("compiler.tf2xla.python.xla.dynamic_update_slice")
def dynamic_update_slice(input: Any, update: Any, indices: Any, name: str | None = None) -> Any:
    """`input` with `update` written from `indices` on, which are moved as far as needed for it to fit."""
    return XlaDynamicUpdateSlice(input, update, indices, name=name)


@export("compiler.tf2xla.python.xla.dynamic_slice")
def dynamic_slice(input: Any, start_indices: Any, size_indices: Any, name: str | None = None) -> Any:
    """The block of a given size from `start_indices` on, which are moved as far as needed for it to fit."""
    starts = tf.convert_to_tensor(start_indices)
    size = tf.convert_to_tensor(size_indices, starts.dtype)
    return tf.slice(input, tf.clip_by_value(starts, 0, tf.shape(input, starts.dtype) - size), size, name)


@export("compiler.tf2xla.python.xla.variadic_reduce")
def variadic_reduce(
    inputs: Sequence[Any],
    init_values: Sequence[Any],
    dimensions_to_reduce: Sequence[int],
    reducer: Any,
    name: str | None = None,
) -> list[Any]:
    """Reduces tensors of one shape together. `reducer` is a concrete function of two sets of scalars."""
    inputs = [tf.convert_to_tensor(x) for x in inputs]
    shape = inputs[0].shape
    if not shape.is_fully_defined():
        raise NotImplementedError(f"variadic_reduce needs a shape that is known while tracing, got {shape}.")
    kept = [axis for axis in range(shape.rank) if axis not in dimensions_to_reduce]
    kept_shape = [shape[axis] for axis in kept]
    count, width = math.prod(shape[axis] for axis in dimensions_to_reduce), math.prod(kept_shape)
    # Filled up with the initial values to a power of two, the rows can be combined half with half.
    rows = 1 << count.bit_length()
    columns = []
    for x, initial in zip(inputs, init_values, strict=True):
        filling = tf.fill([(rows - count) * width], tf.convert_to_tensor(initial, x.dtype))
        columns.append(
            tf.concat([tf.reshape(tf.transpose(x, [*dimensions_to_reduce, *kept]), [-1]), filling], 0)
        )

    def combined(scalars: list[Any]) -> Any:
        args, kwargs = tf.nest.pack_sequence_as(reducer.structured_input_signature, scalars)
        return tf.nest.flatten(reducer(*args, **kwargs))

    while rows > 1:
        rows //= 2
        halves = [x[: rows * width] for x in columns] + [x[rows * width :] for x in columns]
        columns = tf.vectorized_map(combined, halves)
    return [tf.reshape(x, kept_shape) for x in columns]
