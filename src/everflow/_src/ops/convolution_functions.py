"""The public convolutions of `tf.nn`."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops import window_arguments as arguments
from everflow._src.ops.convolution import DEPTHWISE, PLANAR, VOLUMETRIC
from everflow._src.ops.windows import over_batch_axes


def _convolve(rank: int, images: Any, filters: Any, attrs: dict[str, Any], name: str | None) -> Any:
    """Convolves along `rank` axes. The images may have several batch axes."""
    images, filters = _of_one_dtype(images, filters)
    if rank == 1:
        axis = arguments.row_axis(attrs["data_format"])
        rows = _convolve(2, tf.expand_dims(images, axis), tf.expand_dims(filters, 0), attrs, name)
        return tf.squeeze(rows, [axis])
    op = (PLANAR if rank == 2 else VOLUMETRIC).forward
    batch_axes = (images.shape.rank or 0) - rank - 1
    if batch_axes > 1:
        return over_batch_axes(lambda batch: op(batch, filters, name=name, **attrs), [images], batch_axes)
    return op(images, filters, name=name, **attrs)


def _transposed(
    rank: int, images: Any, filters: Any, shape: Any, attrs: dict[str, Any], name: str | None
) -> Any:
    images, filters = _of_one_dtype(images, filters)
    shape = convert_to_tensor(shape, dtype_hint=dtypes.int32)
    if rank > 1:
        return (PLANAR if rank == 2 else VOLUMETRIC).input_gradient(
            shape, filters, images, name=name, **attrs
        )
    axis = arguments.row_axis(attrs["data_format"])
    shape = tf.concat([shape[: axis + 1], [1], shape[axis + 1 :]], 0)
    rows = _transposed(2, tf.expand_dims(images, axis), tf.expand_dims(filters, 0), shape, attrs, name)
    return tf.squeeze(rows, [axis])


def _of_one_dtype(images: Any, filters: Any) -> tuple[Any, Any]:
    """Both as tensors. One that is not a tensor yet takes the dtype of the other."""
    images = convert_to_tensor(images, dtype_hint=filters.dtype if tf.is_tensor(filters) else None)
    return images, convert_to_tensor(filters, dtype_hint=images.dtype)


def _attributes(
    rank: int, strides: Any, padding: Any, data_format: str | None, dilations: Any
) -> dict[str, Any]:
    return arguments.attributes(rank, data_format, padding, rank == 2, strides=strides, dilations=dilations)


@export("nn.conv1d")
def conv1d(
    input: Any,
    filters: Any,
    stride: Any,
    padding: Any,
    data_format: str | None = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """Correlates sequences with filters of shape `[width, in, out]`."""
    return _convolve(1, input, filters, _attributes(1, stride, padding, data_format, dilations), name)


@export("nn.conv2d")
def conv2d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """Correlates images with filters of shape `[height, width, in, out]`."""
    return _convolve(2, input, filters, _attributes(2, strides, padding, data_format, dilations), name)


@export("nn.conv3d")
def conv3d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """Correlates volumes with filters of shape `[depth, height, width, in, out]`."""
    return _convolve(3, input, filters, _attributes(3, strides, padding, data_format, dilations), name)


@export("nn.convolution")
def convolution(
    input: Any,
    filters: Any,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """`conv1d`, `conv2d` or `conv3d`, according to the rank of the filters."""
    input, filters = _of_one_dtype(input, filters)
    rank = arguments.spatial_rank("filters", filters.shape.rank or input.shape.rank)
    attrs = _attributes(rank, strides, padding, data_format, dilations)
    arguments.check_not_both(attrs["strides"], attrs["dilations"])
    return _convolve(rank, input, filters, attrs, name)


@export("nn.atrous_conv2d")
def atrous_conv2d(value: Any, filters: Any, rate: Any, padding: Any, name: str | None = None) -> Any:
    """`conv2d` with filters whose taps are `rate` pixels apart."""
    return conv2d(value, filters, 1, padding, dilations=rate, name=name)


@export("nn.conv1d_transpose")
def conv1d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """The transpose of `conv1d`. The filters have shape `[width, out, in]`."""
    attrs = _attributes(1, strides, padding, data_format, dilations)
    return _transposed(1, input, filters, output_shape, attrs, name)


@export("nn.conv2d_transpose")
def conv2d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """The transpose of `conv2d`. The filters have shape `[height, width, out, in]`."""
    attrs = _attributes(2, strides, padding, data_format, dilations)
    return _transposed(2, input, filters, output_shape, attrs, name)


@export("nn.conv3d_transpose")
def conv3d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """The transpose of `conv3d`. The filters have shape `[depth, height, width, out, in]`."""
    attrs = _attributes(3, strides, padding, data_format, dilations)
    return _transposed(3, input, filters, output_shape, attrs, name)


@export("nn.conv_transpose")
def conv_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """The transpose of `convolution`, along as many axes as `output_shape` implies."""
    shape = convert_to_tensor(output_shape, dtype_hint=dtypes.int32)
    rank = arguments.spatial_rank("output_shape", shape.shape.num_elements())
    attrs = _attributes(rank, strides, padding, data_format, dilations)
    return _transposed(rank, input, filters, shape, attrs, name)


@export("nn.atrous_conv2d_transpose")
def atrous_conv2d_transpose(
    value: Any, filters: Any, output_shape: Any, rate: Any, padding: Any, name: str | None = None
) -> Any:
    """The transpose of `atrous_conv2d`."""
    return conv2d_transpose(value, filters, output_shape, 1, padding, dilations=rate, name=name)


@export("nn.depthwise_conv2d")
def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """Correlates each channel with its own filters, of shape `[height, width, in, multiplier]`."""
    attrs = _attributes(2, strides, padding, data_format, dilations)
    # With both, TensorFlow strides within each phase of the dilation, and warns that the result is unusable.
    arguments.check_not_both(attrs["strides"], attrs["dilations"])
    return DEPTHWISE.forward(input, filter, name=name, **attrs)


@export("nn.separable_conv2d")
def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """`depthwise_conv2d`, then a 1x1 convolution that mixes the channels."""
    pointwise_filter = convert_to_tensor(pointwise_filter)
    if not pointwise_filter.shape.is_compatible_with([1, 1, None, None]):
        raise ValueError(f"`pointwise_filter` must have shape [1, 1, in, out], got {pointwise_filter.shape}.")
    filtered = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    return conv2d(filtered, pointwise_filter, 1, "VALID", data_format, name=name)
