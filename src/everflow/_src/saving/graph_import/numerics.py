"""Op types of `tf.signal` and `tf.math` that our functions compose from others."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_import.catalog import composition

composition("FFTND")(lambda x, fft_length, axes: tf.fftnd(x, fft_length, axes))
composition("IFFTND")(lambda x, fft_length, axes: tf.ifftnd(x, fft_length, axes))


@composition("RFFTND")
def _rfftnd(x: Tensor, fft_length: Tensor, axes: Tensor, *, Tcomplex: DType = dtypes.complex64) -> Any:
    return tf.rfftnd(x, fft_length, axes, Tcomplex)


@composition("IRFFTND")
def _irfftnd(x: Tensor, fft_length: Tensor, axes: Tensor, *, Treal: DType = dtypes.float32) -> Any:
    return tf.irfftnd(x, fft_length, axes, Treal)


@composition("NthElement")
def _nth_element(x: Tensor, n: Tensor, *, reverse: bool = False) -> Any:
    ordered = tf.sort(x, direction="DESCENDING" if reverse else "ASCENDING")
    value = tf.stop_gradient(tf.gather(ordered, n, axis=-1))
    if not x.dtype.is_floating:
        return value
    # Elements that tie share the gradient.
    ties = tf.equal(x, value[..., None]) & tf.math.is_finite(x)
    moves = tf.reduce_sum(tf.where(ties, x - tf.stop_gradient(x), 0), -1)
    return value + tf.math.divide_no_nan(moves, tf.reduce_sum(tf.cast(ties, x.dtype), -1))


@composition("ApproxTopK", outputs="values indices")
def _approx_top_k(
    x: Tensor,
    *,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    is_max_k: bool = True,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> Any:
    options = (reduction_input_size_override, aggregate_to_topk)
    return tuple(tf.approx_top_k(x, k, reduction_dimension, recall_target, is_max_k, *options))


@composition("SyncDevice")
def _wait_for_device() -> None:
    """The ops of a graph have all ended when it returns."""
