"""The nearest monotonic sequence."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import FLOAT, REAL, normalized_axis


def _pools(values: list[float]) -> tuple[list[float], list[int]]:
    """The sums and the lengths of the runs of a falling fit. Unlike SciPy's, equal runs stay apart."""
    sums: list[float] = []
    lengths: list[int] = []
    for total in values:
        length = 1
        while sums and sums[-1] / lengths[-1] < total / length:
            total, length = total + sums.pop(), length + lengths.pop()
        sums.append(total)
        lengths.append(length)
    return sums, lengths


def _fit(x: Any, output_dtype: DType) -> tuple[Any, Any]:
    if not x.ndim:
        raise ValueError("`input` cannot be a scalar.")
    fitted, segments = np.empty(x.shape, output_dtype.numpy), np.empty(x.shape, np.int32)
    for row in np.ndindex(x.shape[:-1]) if x.size else ():
        sums, lengths = _pools(x[row].astype(np.float64).tolist())
        fitted[row], segments[row] = (
            np.divide(sums, lengths).repeat(lengths),
            np.arange(len(sums)).repeat(lengths),
        )
    return fitted, segments


def _grad(g: list[Tensor], input_like: Tensor, segments: Tensor) -> Any:
    """Each segment is the mean of its elements."""
    steps = tf.reshape(tf.range(tf.size(segments)), tf.shape(segments))
    places = steps[..., :1] + segments
    means = tf.math.unsorted_segment_mean(g[0], places, tf.size(segments))
    return tf.cast(tf.gather(means, places), input_like.dtype)


IsotonicRegression = Op(
    "IsotonicRegression",
    "input: T -> output: output_dtype, segments: int32",
    types={"T": REAL, "output_dtype": FLOAT},
    defaults={"output_dtype": dtypes.float32},
    numpy=_fit,
    shape=lambda x, output_dtype: [x.shape.with_rank_at_least(1)] * 2,
    grad=_grad,
)


@export("nn.isotonic_regression")
def isotonic_regression(inputs: Any, decreasing: bool = True, axis: int = -1) -> tuple[Any, Any]:
    """The monotonic sequences along `axis` that are nearest to `inputs`, and the number of each run."""
    x = convert_to_tensor(inputs)
    is_narrow = x.dtype in (dtypes.int8, dtypes.int16)
    dtype = x.dtype if x.dtype.is_floating else dtypes.float32 if is_narrow else dtypes.float64
    if axis != -1:
        order = list(range(len(x.shape)))
        axis = normalized_axis(axis, len(order))
        order[axis], order[-1] = order[-1], order[axis]
        fitted, segments = isotonic_regression(tf.transpose(x, order), decreasing)
        return tf.transpose(fitted, order), tf.transpose(segments, order)
    x = tf.cast(x, dtype)
    fitted, segments = IsotonicRegression(x if decreasing else -x, output_dtype=dtype)
    return fitted if decreasing else -fitted, segments
