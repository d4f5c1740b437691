"""Running a cell over a sequence. A cell is called as `cell(inputs, state)`, and gives the same two."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core import nest
from everflow._src.core.exports import export
from everflow._src.core.state import state as thread
from everflow._src.v1.variable_scopes import variable_scope


def _first_state(cell: Any, given: Any, batch_size: Any, dtype: Any) -> Any:
    if not callable(cell) or not hasattr(cell, "state_size") or not hasattr(cell, "output_size"):
        raise TypeError(f"A cell must be callable, with `state_size` and `output_size`. Got {cell!r}.")
    if given is not None:
        return nest.map_structure(tf.convert_to_tensor, given)
    if dtype is None:
        raise ValueError("If there is no initial_state, you must give a dtype.")
    if getattr(cell, "get_initial_state", None) is not None:
        return cell.get_initial_state(inputs=None, batch_size=batch_size, dtype=dtype)
    return cell.zero_state(batch_size, dtype)


def _size(tensor: Any, axis: int) -> Any:
    return tf.shape(tensor)[axis] if tensor.shape[axis] is None else tensor.shape[axis]


def _step(cell: Any, inputs: Any, state: Any, time: Any, lengths: Any) -> tuple[Any, Any]:
    """Past the end of its sequence, an example gives zeros and keeps its state."""
    output, new_state = cell(inputs, state)
    if lengths is None:
        return output, new_state

    def chosen(new: Any, old: Any) -> Any:
        if isinstance(new, tf.TensorArray) or new.shape.rank == 0:
            return new
        return tf.compat.v1.where(time < lengths, new, old)

    output = nest.map_structure(lambda new: chosen(new, tf.zeros_like(new)), output)
    kept = map(chosen, nest.flatten(new_state), nest.flatten(state))
    return output, nest.pack_sequence_as(new_state, list(kept))


def _lengths(sequence_length: Any) -> Any:
    if sequence_length is None:
        return None
    lengths = tf.cast(sequence_length, tf.int32)
    if lengths.shape.rank not in (None, 1):
        raise ValueError(
            f"`sequence_length` must be a vector with one length an example, got {lengths.shape}."
        )
    return lengths


def _swap_first_axes(x: Any) -> Any:
    return tf.transpose(x, [1, 0, *range(2, x.shape.rank)])


@export("compat.v1.nn.dynamic_rnn")
def dynamic_rnn(
    cell: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    """The outputs and the last state for `[batch, time, ...]` inputs, from one loop."""
    with variable_scope(scope or "rnn"):
        flat = [tf.convert_to_tensor(x) for x in nest.flatten(inputs)]
        if any((x.shape.rank or 0) < 2 for x in flat):
            raise ValueError(f"The inputs need a known rank of at least 2, got {[x.shape for x in flat]}.")
        flat = flat if time_major else list(map(_swap_first_axes, flat))
        steps, lengths = _size(flat[0], 0), _lengths(sequence_length)
        first = _first_state(cell, initial_state, _size(flat[0], 1), dtype)
        sizes = nest.flatten(cell.output_size)
        kind = nest.flatten(first)[0].dtype if dtype is None else dtype
        shapes = [flat[0].shape[1:2].concatenate(tf.TensorShape(size)) for size in sizes]
        arrays = [tf.TensorArray(kind, steps, element_shape=shape) for shape in shapes]

        def body(time: Any, state: Any, arrays: Sequence[Any]) -> Any:
            rows = nest.pack_sequence_as(inputs, [tf.gather(x, time) for x in flat])
            output, new_state = _step(cell, rows, state, time, lengths)
            written = [array.write(time, y) for array, y in zip(arrays, nest.flatten(output), strict=True)]
            return time + 1, nest.pack_sequence_as(state, nest.flatten(new_state)), written

        _, last, arrays = tf.while_loop(lambda time, *_: time < steps, body, (0, first, arrays))
        outputs = [array.stack() for array in arrays]
        for output, shape in zip(outputs, shapes, strict=True):
            output.set_shape(flat[0].shape[:1].concatenate(shape))
        outputs = outputs if time_major else list(map(_swap_first_axes, outputs))
        return nest.pack_sequence_as(cell.output_size, outputs), last


def _reversed(sequences: Any, lengths: Any, time_axis: int) -> Any:
    def reverse(x: Any) -> Any:
        if lengths is None:
            return tf.reverse(x, [time_axis])
        return tf.reverse_sequence(x, lengths, time_axis, 1 - time_axis)

    return nest.map_structure(reverse, sequences)


@export("compat.v1.nn.bidirectional_dynamic_rnn")
def bidirectional_dynamic_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    """The pair of outputs and the pair of last states of `dynamic_rnn`, forwards and backwards."""
    axis, lengths = int(not time_major), sequence_length
    with variable_scope(scope or "bidirectional_rnn"):
        ahead = dynamic_rnn(cell_fw, inputs, lengths, initial_state_fw, dtype, None, False, time_major, "fw")
        inputs = _reversed(inputs, lengths, axis)
        back = dynamic_rnn(cell_bw, inputs, lengths, initial_state_bw, dtype, None, False, time_major, "bw")
    return (ahead[0], _reversed(back[0], lengths, axis)), (ahead[1], back[1])


@export("compat.v1.nn.static_rnn")
def static_rnn(
    cell: Any,
    inputs: Sequence[Any],
    initial_state: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any]:
    """An output for each of a list of inputs, and the last state."""
    if not nest.is_nested(inputs) or not inputs:
        raise (ValueError if nest.is_nested(inputs) else TypeError)("`inputs` must be a non-empty sequence.")
    with variable_scope(scope or "rnn") as own_scope:
        batch_size = _size(tf.convert_to_tensor(nest.flatten(inputs)[0]), 0)
        state, lengths = _first_state(cell, initial_state, batch_size, dtype), _lengths(sequence_length)
        outputs = []
        for time, row in enumerate(inputs):
            if time and thread.graph is not None:
                own_scope.reuse_variables()
            output, state = _step(cell, row, state, time, lengths)
            outputs.append(output)
        return outputs, state


@export("compat.v1.nn.static_bidirectional_rnn")
def static_bidirectional_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Sequence[Any],
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[Any, Any, Any]:
    """The joined outputs of `static_rnn` forwards and backwards, and the last state of each."""

    def reverse(rows: Sequence[Any]) -> list[Any]:
        stacked = _reversed(nest.map_structure(lambda *xs: tf.stack(xs), *rows), sequence_length, 0)
        return [nest.map_structure(operator.itemgetter(time), stacked) for time in range(len(rows))]

    with variable_scope(scope or "bidirectional_rnn"):
        ahead, state_fw = static_rnn(cell_fw, inputs, initial_state_fw, dtype, sequence_length, "fw")
        back, state_bw = static_rnn(cell_bw, reverse(inputs), initial_state_bw, dtype, sequence_length, "bw")
    return nest.map_structure(lambda *pair: tf.concat(pair, 1), ahead, reverse(back)), state_fw, state_bw
