"""`approx_top_k` and its kin. The approximation is for TPUs: as in TensorFlow on a CPU, these are exact."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.ops.families import normalized_axis


class ApproxTopK(NamedTuple):
    values: Any
    indices: Any


def _candidate_count(size: int, rank: int, k: int, recall: float, whole_size: int) -> int:
    """How many candidates XLA leaves: whole tiles, halved for as long as the expected recall is reached."""
    tile = 1024 if rank == 1 else 128
    if size <= tile or (k > 1 and recall == 1):
        return size
    if k == 1:
        return tile
    needed = min(max(int((1 - k) / math.log(recall)), tile), size)
    halvings = (max(whole_size, size) // needed).bit_length() - 1
    if not halvings:
        return size
    return tile * math.ceil(math.ceil(size / tile) / 2 ** min(halvings, (size // tile - 1).bit_length()))


@export("approx_top_k")
def approx_top_k(
    input: Any,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    is_max_k: bool = True,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
    name: str | None = None,
) -> ApproxTopK:
    """The `k` greatest or least elements along an axis, in order. Without `aggregate_to_topk`, more."""
    x = convert_to_tensor(input)
    if not x.dtype.is_floating:
        raise TypeError(f"`approx_top_k` takes floating point numbers, got {x.dtype.name}.")
    if not 0 < recall_target <= 1:
        raise ValueError(f"`recall_target` must be above 0 and at most 1, got {recall_target}.")
    order = None
    if reduction_dimension != -1:
        order = list(range(len(x.shape)))
        axis = normalized_axis(reduction_dimension, len(order))
        order[axis], order[-1] = order[-1], axis
        x = tf.transpose(x, order)
    if not aggregate_to_topk:
        if x.shape[-1] is None:
            raise ValueError("Without `aggregate_to_topk`, the size of the axis must be known while tracing.")
        k = _candidate_count(x.shape[-1], len(x.shape), k, recall_target, reduction_input_size_override)
    values, indices = tf.math.top_k(x if is_max_k else -x, k)
    if order is not None:
        values, indices = tf.transpose(values, order), tf.transpose(indices, order)
    return ApproxTopK(named(values if is_max_k else -values, name), indices)


@export("math.approx_max_k", "nn.approx_max_k")
def approx_max_k(
    operand: Any,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
    name: str | None = None,
) -> ApproxTopK:
    """The `k` greatest elements along an axis, and their indices."""
    options = (reduction_input_size_override, aggregate_to_topk, name)
    return approx_top_k(operand, k, reduction_dimension, recall_target, True, *options)


@export("math.approx_min_k", "nn.approx_min_k")
def approx_min_k(
    operand: Any,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
    name: str | None = None,
) -> ApproxTopK:
    """The `k` least elements along an axis, and their indices."""
    options = (reduction_input_size_override, aggregate_to_topk, name)
    return approx_top_k(operand, k, reduction_dimension, recall_target, False, *options)
