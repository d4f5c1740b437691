"""Jacobians: the backward pass, vectorised over one upstream gradient for each element of the target."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.autodiff.explain import warn_all_none
from everflow._src.autodiff.gradients import DIFFERENTIABLE, dense, zero_gradient
from everflow._src.autodiff.tape import Tape
from everflow._src.autodiff.vectorize import map_indices, vectorize_function
from everflow._src.core.shapes import TensorShape
from everflow._src.core.state import state
from everflow._src.core.tensor import Tensor


def rows_at_once(parallel_iterations: int | None, vectorized: bool) -> int | None:
    """How many rows of a Jacobian to compute together, which bounds the memory. None means all."""
    if parallel_iterations is not None and parallel_iterations < 1:
        raise ValueError(f"`parallel_iterations` must be None or positive, got {parallel_iterations}.")
    return parallel_iterations if vectorized else 1


def jacobian(
    tape: Tape, target: Tensor, sources: Sequence[Tensor], fill: bool, chunk: int | None
) -> list[Any]:
    shape = tf.shape(target)
    count = _static(tf.size(target))

    def upstream(row: Tensor) -> Tensor:
        return tf.reshape(tf.one_hot(row, count, dtype=target.dtype), shape)

    found = _rows(tape, target, sources, upstream, count, chunk)
    if not fill and found and all(rows is None for rows in found):
        warn_all_none(tape, [target], sources)
    results: list[Any] = []
    for rows, source in zip(found, sources, strict=True):
        if rows is None and not fill:
            results.append(None)
            continue
        like = zero_gradient(source)
        full = tf.concat([shape, tf.shape(like)], 0)
        results.append(tf.zeros(full, like.dtype) if rows is None else tf.reshape(rows, full))
        results[-1].set_shape(target.shape.concatenate(like.shape))
    return results


def batch_jacobian(tape: Tape, target: Tensor, source: Tensor, chunk: int | None) -> Tensor:
    shape = tf.shape(target)
    count = _static(tf.reduce_prod(shape[1:]))

    def upstream(row: Tensor) -> Tensor:
        return tf.broadcast_to(tf.reshape(tf.one_hot(row, count, dtype=target.dtype), shape[1:]), shape)

    (rows,) = _rows(tape, target, [source], upstream, count, chunk)
    like = zero_gradient(source)
    full = tf.concat([shape, tf.shape(like)[1:]], 0)
    if rows is None:
        result = tf.zeros(full, like.dtype)
    else:
        flat = tf.reshape(rows, [count, shape[0], tf.reduce_prod(tf.shape(like)[1:])])
        result = tf.reshape(tf.transpose(flat, [1, 0, 2]), full)
    result.set_shape(target.shape.concatenate(like.shape[1:]))
    return result


def _static(count: Tensor) -> Any:
    value = tf.get_static_value(count)
    return count if value is None else int(value)


def _rows(
    tape: Tape, target: Tensor, sources: Sequence[Tensor], upstream: Any, count: Any, chunk: int | None
) -> list[Any]:
    """For each source, its gradients under `upstream(0)`, `upstream(1)` and so on, stacked; or None."""
    if target.dtype not in DIFFERENTIABLE:
        return [None] * len(sources)

    def row(index: Tensor) -> list[Any]:
        seed = upstream(index)
        seed.set_shape(target.shape)
        return [dense(gradient) for gradient in tape.gradients([target], [seed], sources)]

    if chunk is None or (isinstance(count, int) and count <= chunk):
        return vectorize_function(row, [tf.range(count)], count)
    if state.graph is None:
        # Plain eager rows serve gradient rules that cannot be traced, too.
        parts = [
            [None if g is None else g[None] for g in row(tf.constant(start))]
            if chunk == 1
            else vectorize_function(
                row, [tf.range(start, min(start + chunk, count))], min(chunk, count - start)
            )
            for start in range(0, count, chunk)
        ]
        return [None if column[0] is None else tf.concat(column, 0) for column in zip(*parts, strict=True)]
    return _rows_in_a_loop(row, count, chunk)


def _rows_in_a_loop(row: Any, count: Any, chunk: int) -> list[Any]:
    def block(index: Tensor) -> list[Any]:
        # Rows past the end have an upstream gradient of zeros, and are cut off below.
        return vectorize_function(row, [index * chunk + tf.range(chunk)], chunk)

    likes = block(tf.constant(0))  # only for its shapes; nothing uses these nodes
    present = [like for like in likes if like is not None]
    if not present:
        return likes
    blocks = iter(
        map_indices(lambda i: [g for g in block(i) if g is not None], (count + chunk - 1) // chunk, present)
    )
    results: list[Any] = []
    for like in likes:
        if like is None:
            results.append(None)
            continue
        rows = next(blocks)
        shape = tf.shape(rows)
        results.append(tf.reshape(rows, tf.concat([[shape[0] * shape[1]], shape[2:]], 0))[:count])
        results[-1].set_shape(TensorShape([None]).concatenate(like.shape[1:]))
    return results
