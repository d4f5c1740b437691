"""Maxima of windows that say where they were found: grey-scale dilation, and pooling with its indices."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import portable
from everflow._src.kernels.window import Window
from everflow._src.ops import windows
from everflow._src.ops.families import INDEX, REAL
from everflow._src.ops.window_arguments import per_axis


class PooledWithArgmax(NamedTuple):
    output: Tensor
    argmax: Tensor


def _sliding(strides: Any, padding: str, rates: Any = (1, 1, 1, 1)) -> windows.Sliding:
    attrs = {"data_format": "NHWC", "strides": strides, "dilations": rates, "padding": padding}
    return windows.Sliding.of(2, attrs)


def _dilated_shape(images: Any, filters: Any, **attrs: Any) -> TensorShape:
    """Takes tensors or arrays."""
    dims = windows.dims_of_rank(images.shape, 4, "input")
    *size, channels = windows.dims_of_rank(filters.shape, 3, "filter")
    if None not in (channels, dims[-1]) and channels != dims[-1]:
        raise ValueError(f"the input has {dims[-1]} channels, but the filter has {channels}.")
    return TensorShape(_sliding(**attrs).output_dims(dims, tuple(size), dims[-1] or channels))


def _dilate(xp: Any, images: Any, filters: Any, *gradient: Any, **attrs: Any) -> tuple[Any, Any, Window]:
    shape = _dilated_shape(images, filters, **attrs)
    for given in gradient:
        shape.assert_is_compatible_with(given.shape)
    window = _sliding(**attrs).window(images.shape, filters.shape[:2])
    return *portable.best_taps(xp, images, window, filters), window


def _input_gradient(xp: Any, images: Any, filters: Any, gradient: Any, **attrs: Any) -> Any:
    _, winner, window = _dilate(xp, images, filters, gradient, **attrs)
    return portable.to_taps(xp, gradient, winner, images.shape, window)


def _filter_gradient(xp: Any, images: Any, filters: Any, gradient: Any, **attrs: Any) -> Any:
    _, winner, window = _dilate(xp, images, filters, gradient, **attrs)
    shares = [(gradient * (winner == tap)).sum((0, 1, 2)) for tap in range(np.prod(window.size))]
    return xp.stack(shares).astype(filters.dtype).reshape(filters.shape)


def _dilation_op(name: str, signature: str, kernel: Any, **rules: Any) -> Op:
    def named_attrs(xp: Any, *values: Any, strides: Any, rates: Any, padding: str) -> Any:
        return kernel(xp, *values, strides=strides, rates=rates, padding=padding)

    return Op(name, f"input: T, filter: T{signature}", types={"T": REAL}, kernel=named_attrs, **rules)


def _dilation_batch(batch: Batch, images: Tensor, filters: Tensor, **attrs: Any) -> Any:
    if batch.mapped[1]:
        return NotImplemented
    return windows.over_batch_axes(lambda x: Dilation2D(x, filters, **attrs), [images], 2)


Dilation2DBackpropInput = _dilation_op(
    "Dilation2DBackpropInput",
    ", out_backprop: T -> in_backprop: T",
    _input_gradient,
    shape=lambda images, filters, gradient, **attrs: images.shape,
)
Dilation2DBackpropFilter = _dilation_op(
    "Dilation2DBackpropFilter",
    ", out_backprop: T -> filter_backprop: T",
    _filter_gradient,
    shape=lambda images, filters, gradient, **attrs: filters.shape,
)
Dilation2D = _dilation_op(
    "Dilation2D",
    " -> output: T",
    lambda xp, images, filters, **attrs: _dilate(xp, images, filters, **attrs)[0],
    shape=_dilated_shape,
    batch=_dilation_batch,
    grad={
        "input": lambda g, input, filter, attrs: Dilation2DBackpropInput(input, filter, g, **attrs),
        "filter": lambda g, input, filter, attrs: Dilation2DBackpropFilter(input, filter, g, **attrs),
    },
)


def _pooled_shapes(images: Any, ksize: Any, strides: Any, padding: str, **attrs: Any) -> list[Any]:
    dims, size = (
        windows.dims_of_rank(images.shape, 4, "input"),
        windows.spatial_entries("ksize", ksize, 2, False),
    )
    return [TensorShape(_sliding(strides, padding).output_dims(dims, size, dims[-1]))] * 2


def _pool_with_argmax(
    xp: Any, images: Any, ksize: Any, strides: Any, padding: str, Targmax: DType, include_batch_in_index: bool
) -> tuple[Any, Any]:
    _pooled_shapes(images, ksize, strides, padding)
    window = _sliding(strides, padding).window(images.shape, ksize[1:3])
    best, tap = portable.best_taps(xp, images, window)
    item, row, column, channel = np.indices(best.shape, np.int64, sparse=True)
    _, height, width, channels = images.shape
    y = row * window.strides[0] - window.padding[0][0] + tap // window.size[1]
    x = column * window.strides[1] - window.padding[1][0] + tap % window.size[1]
    index = ((item * (height * include_batch_in_index) + y) * width + x) * channels + channel
    return best, index.astype(Targmax.numpy)


def flat_places(images: Tensor, argmax: Any, include_batch_in_index: bool) -> Any:
    """The indices of a pooling as indices into the whole flat batch."""
    if include_batch_in_index:
        return argmax
    dims = tf.shape(images, argmax.dtype)
    return argmax + tf.reshape(tf.range(dims[0]) * tf.reduce_prod(dims[1:]), [-1, 1, 1, 1])


def unpooled(images: Tensor, values: Any, argmax: Any, include_batch_in_index: bool) -> Any:
    """Zeros shaped like `images`, with each value added where its maximum was."""
    places = flat_places(images, argmax, include_batch_in_index)
    return tf.reshape(tf.math.unsorted_segment_sum(values, places, tf.size(images)), tf.shape(images))


MaxPoolWithArgmax = Op(
    "MaxPoolWithArgmax",
    "input: T -> output: T, argmax: Targmax",
    types={"T": REAL, "Targmax": INDEX},
    defaults={"Targmax": dtypes.int64, "include_batch_in_index": False},
    kernel=_pool_with_argmax,
    shape=_pooled_shapes,
    grad=lambda g, input_like, argmax, include_batch_in_index: unpooled(
        input_like, g[0], argmax, include_batch_in_index
    ),
)


def _check_layout(data_format: str) -> None:
    if data_format != "NHWC":
        raise ValueError(f"`data_format` must be 'NHWC' here, got {data_format!r}.")


@export("nn.max_pool_with_argmax")
def max_pool_with_argmax(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    output_dtype: Any = dtypes.int64,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> Any:
    """The maximum of each window, and its index in the flattened image or batch."""
    _check_layout(data_format)
    attrs = {
        "ksize": per_axis("ksize", ksize, 2, None),
        "strides": per_axis("strides", strides, 2, None),
        "Targmax": dtypes.as_dtype(output_dtype),
        "include_batch_in_index": bool(include_batch_in_index),
    }
    return PooledWithArgmax(*MaxPoolWithArgmax(input, padding=padding, name=name, **attrs))


@export("nn.dilation2d")
def dilation2d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: str,
    data_format: str,
    dilations: Any,
    name: str | None = None,
) -> Any:
    """The maximum of each window plus `filters`, of shape `[height, width, channels]`."""
    _check_layout(data_format)
    steps = {
        "strides": per_axis("strides", strides, 2, None),
        "rates": per_axis("dilations", dilations, 2, None),
    }
    return Dilation2D(input, filters, padding=padding, name=name, **steps)


@export("nn.erosion2d")
def erosion2d(
    value: Any,
    filters: Any,
    strides: Any,
    padding: str,
    data_format: str,
    dilations: Any,
    name: str | None = None,
) -> Any:
    """The minimum of each window less the mirrored `filters`: the dual of `dilation2d`."""
    value = convert_to_tensor(value)
    mirrored = tf.reverse(convert_to_tensor(filters, dtype_hint=value.dtype), [0, 1])
    return tf.negative(dilation2d(-value, mirrored, strides, padding, data_format, dilations), name)
