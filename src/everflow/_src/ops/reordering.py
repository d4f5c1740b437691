"""Reversing and rolling."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op
from everflow._src.core.overloads import overloadable
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import pixels
from everflow._src.ops.array_rules import as_index, past_batch, require_in_range, static_ints, vector_items
from everflow._src.ops.families import INDEX, normalized_axis, same_shape

ReverseV2: Op = Op(
    "ReverseV2",
    "tensor: T, axis: Tidx -> output: T",
    types={"Tidx": INDEX},
    static=["axis"],
    moves=["tensor"],
    grad={"tensor": lambda g, axis: ReverseV2(g, axis)},
    batch=lambda batch, x, axis: NotImplemented if batch.mapped[1] else ReverseV2(x, past_batch(axis)),
)


def _distinct_axes(axes: list[int], rank: int) -> tuple[int, ...]:
    from_front = tuple([normalized_axis(axis, rank) for axis in axes])
    if len(set(from_front)) != len(axes):
        raise ValueError(f"an axis is named more than once in {axes}.")
    return from_front


@ReverseV2.rule("kernel")
def _reverse(xp: Any, value: Any, axis: Any) -> Any:
    if not value.ndim:
        return value
    if axis.ndim != 1:
        raise ValueError(f"`axis` must be a vector, got a tensor of shape {axis.shape}.")
    axes = _distinct_axes(axis.tolist(), value.ndim)
    is_pixels = xp is np and value.ndim > 2 and value.dtype != object and value.ndim - 1 not in axes
    if is_pixels and value.ndim - 2 in axes and pixels.suits(value.size, value.shape[-1]):
        # Every later op would crawl over a view with so short an inner loop, so whole pixels are moved now.
        value, axes = pixels.mirror(value), tuple(set(axes) - {value.ndim - 2})
    return xp.flip(value, axes)


@ReverseV2.rule("shape")
def _reverse_shape(x: Tensor, axis: Tensor) -> Any:
    axes = vector_items(axis, "axis")
    if axes is not None and x.shape.rank:
        _distinct_axes([item for item in axes if item is not None], x.shape.rank)
    return x.shape


ReverseSequence: Op = Op(
    "ReverseSequence",
    "input: T, seq_lengths: Tlen -> output: T",
    types={"Tlen": INDEX},
    defaults={"batch_dim": 0},
    grad={"input": lambda g, seq_lengths, attrs: ReverseSequence(g, seq_lengths, **attrs)},
)


@ReverseSequence.rule("shape")
def _reverse_sequence_shape(x: Any, seq_lengths: Any, seq_dim: int, batch_dim: int) -> Any:
    if seq_dim == batch_dim or min(seq_dim, batch_dim) < 0 or max(seq_dim, batch_dim) >= (x.ndim or np.inf):
        raise ValueError(f"wanted two different axes of shape {x.shape}, got {seq_dim} and {batch_dim}.")
    tf.TensorShape(seq_lengths.shape).assert_is_compatible_with([x.shape[batch_dim]])
    return x.shape


@ReverseSequence.rule("kernel")
def _reverse_sequence(xp: Any, value: Any, seq_lengths: Any, seq_dim: int, batch_dim: int) -> Any:
    _reverse_sequence_shape(value, seq_lengths, seq_dim, batch_dim)
    require_in_range(xp, seq_lengths, value.shape[seq_dim] + 1, "seq_lengths")
    places, lengths = xp.arange(value.shape[seq_dim]), seq_lengths[:, None]
    sources = xp.where(places < lengths, lengths - 1 - places, places)
    leading = xp.moveaxis(value, (batch_dim, seq_dim), (0, 1))
    return xp.moveaxis(leading[xp.arange(len(seq_lengths))[:, None], sources], (0, 1), (batch_dim, seq_dim))


@ReverseSequence.rule("batch")
def _reverse_sequence_batch(
    batch: Batch, x: Tensor, seq_lengths: Tensor, seq_dim: int, batch_dim: int
) -> Any:
    if not batch.mapped[1]:
        return ReverseSequence(x, seq_lengths, seq_dim=seq_dim + 1, batch_dim=batch_dim + 1)
    if batch_dim:
        return NotImplemented
    x = batch.stacked(0)
    dims = tf.shape(x)
    merged = tf.reshape(x, tf.concat([dims[:1] * dims[1], dims[2:]], 0))
    return tf.reshape(ReverseSequence(merged, tf.reshape(seq_lengths, [-1]), seq_dim=seq_dim), dims)


Roll: Op = Op(
    "Roll",
    "input: T, shift: Tshift, axis: Taxis -> output: T",
    types={"Tshift": INDEX, "Taxis": INDEX},
    shape=same_shape,
    static=["axis"],
    moves=["input"],
    grad={"input": lambda g, shift, axis: Roll(g, -shift, axis)},
)


@Roll.rule("kernel")
def _roll(xp: Any, value: Any, shift: Any, axis: Any) -> Any:
    if shift.ndim > 1 or shift.shape != axis.shape:
        raise ValueError(
            f"`shift` and `axis` must be scalars or vectors alike, got {shift.shape} and {axis.shape}."
        )
    totals: dict[int, Any] = collections.defaultdict(int)
    for i, along in enumerate(axis.ravel().tolist()):
        along = normalized_axis(along, value.ndim)
        totals[along] += shift.ravel()[i] % max(value.shape[along], 1)
    for along, total in totals.items():
        value = xp.roll(value, total, along)
    return value


@Roll.rule("batch")
def _roll_batch(batch: Batch, x: Tensor, shift: Tensor, axis: Tensor) -> Any:
    if not any(batch.mapped[1:]):
        return Roll(x, shift, past_batch(axis))
    if batch.mapped[2] or (axes := static_ints(axis)) is None:
        return NotImplemented
    x, shifts = batch.stacked(0), tf.reshape(shift, [batch.size, len(axes)])
    for i, along in enumerate(map(past_batch, axes)):
        size = tf.shape(x, shift.dtype)[along]
        x = tf.gather(x, (tf.range(size) - shifts[:, i, None]) % size, axis=along, batch_dims=1)
    return x


@export("reverse")
@overloadable
def reverse(tensor: Any, axis: Any, name: str | None = None) -> Any:
    """The tensor with its elements in the opposite order along each axis in the list `axis`."""
    return ReverseV2(tensor, as_index(axis), name=name)


@export("reverse_sequence")
def reverse_sequence(
    input: Any,
    seq_lengths: Any,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
) -> Any:
    """Turns each padded sequence of a batch back to front, and leaves what lies past its length."""
    if seq_axis is None:
        raise TypeError("`tf.reverse_sequence` needs `seq_axis`, got None.")
    return ReverseSequence(input, seq_lengths, seq_dim=seq_axis, batch_dim=batch_axis or 0, name=name)


@export("roll")
def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Any:
    """Moves elements `shift` places up along `axis`. Those that pass the end come round to the start."""
    return Roll(input, as_index(shift), as_index(axis), name=name)
