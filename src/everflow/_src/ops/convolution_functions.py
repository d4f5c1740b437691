"""The public convolutions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops import window_arguments as arguments
from everflow._src.ops.convolution import DEPTHWISE, PLANAR, VOLUMETRIC
from everflow._src.ops.families import described
from everflow._src.ops.windows import DATA_FORMATS, over_batch_axes

# Defaults that are lists in TensorFlow's signatures. Nothing changes them.
_UNDILATED = [1, 1, 1, 1]
_NONE: list[int] = []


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


def _convolution(rank: int) -> Callable[..., Any]:
    def function(
        input: Any,
        filters: Any,
        strides: Any,
        padding: Any,
        data_format: str | None = DATA_FORMATS[rank][0],
        dilations: Any = None,
        name: str | None = None,
    ) -> Any:
        return _convolve(
            rank, input, filters, _attributes(rank, strides, padding, data_format, dilations), name
        )

    doc = f"Correlates {arguments.SUBJECTS[rank]} with filters of shape `[*window, in, out]`."
    return described(function, f"conv{rank}d", doc)


conv2d = export("nn.conv2d")(_convolution(2))
conv3d = export("nn.conv3d")(_convolution(3))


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


def _transposition(rank: int | None) -> Callable[..., Any]:
    """The public function for a number of spatial axes, or with None for as many as `output_shape` has."""
    layout = None if rank is None else DATA_FORMATS[rank][0]

    def function(
        input: Any,
        filters: Any,
        output_shape: Any,
        strides: Any,
        padding: Any = "SAME",
        data_format: str | None = layout,
        dilations: Any = None,
        name: str | None = None,
    ) -> Any:
        shape = convert_to_tensor(output_shape, dtype_hint=dtypes.int32)
        axes = rank or arguments.spatial_rank("output_shape", shape.shape.num_elements())
        attrs = _attributes(axes, strides, padding, data_format, dilations)
        return _transposed(axes, input, filters, shape, attrs, name)

    doc = f"The transposed convolution of {arguments.SUBJECTS[rank]}. Filters are `[*window, out, in]`."
    return described(function, "conv_transpose" if rank is None else f"conv{rank}d_transpose", doc)


conv_transpose = export("nn.conv_transpose")(_transposition(None))
conv1d_transpose = export("nn.conv1d_transpose")(_transposition(1))
conv2d_transpose = export("nn.conv2d_transpose")(_transposition(2))
conv3d_transpose = export("nn.conv3d_transpose")(_transposition(3))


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


@export("nn.depthwise_conv2d_backprop_input")
def depthwise_conv2d_backprop_input(
    input_sizes: Any,
    filter: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = _UNDILATED,
    name: str | None = None,
) -> Any:
    """The gradient of `depthwise_conv2d` for its input."""
    attrs = _attributes(2, strides, padding, data_format, dilations)
    return DEPTHWISE.input_gradient(input_sizes, filter, out_backprop, name=name, **attrs)


@export("nn.depthwise_conv2d_backprop_filter")
def depthwise_conv2d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = _UNDILATED,
    name: str | None = None,
) -> Any:
    """The gradient of `depthwise_conv2d` for its filter."""
    attrs = _attributes(2, strides, padding, data_format, dilations)
    return DEPTHWISE.filter_gradient(input, filter_sizes, out_backprop, name=name, **attrs)


def _stated_attributes(
    rank: int, strides: Any, padding: str, pads: Any, data_format: str, dilations: Any
) -> dict[str, Any]:
    """From the arguments of a function that takes explicit padding as one flat list."""
    if pads and padding != "EXPLICIT":
        raise ValueError(f"`explicit_paddings` needs `padding='EXPLICIT'`, got {padding!r}.")
    pairs = list(zip(pads[::2], pads[1::2], strict=True)) if padding == "EXPLICIT" else padding
    return arguments.attributes(
        rank, data_format, pairs, rank < 3, strides=strides, dilations=dilations or None
    )


def _backprop(target: str) -> Callable[..., Any]:
    def function(
        input: Any,
        filter: Any,
        out_backprop: Any,
        strides: Any,
        padding: str,
        use_cudnn_on_gpu: bool = True,
        explicit_paddings: Any = _NONE,
        data_format: str = "NHWC",
        dilations: Any = _UNDILATED,
        name: str | None = None,
    ) -> Any:
        attrs = _stated_attributes(2, strides, padding, explicit_paddings, data_format, dilations)
        if target == "input":
            return PLANAR.input_gradient(tf.shape(input), filter, out_backprop, name=name, **attrs)
        return PLANAR.filter_gradient(input, tf.shape(filter), out_backprop, name=name, **attrs)

    doc = f"The gradient of `conv2d` for `{target}`, of which only the shape is read."
    return described(function, f"conv2d_backprop_{target}_v2", doc)


conv2d_backprop_input_v2 = export("conv2d_backprop_input_v2")(_backprop("input"))
conv2d_backprop_filter_v2 = export("conv2d_backprop_filter_v2")(_backprop("filter"))


@export("conv")
def conv(
    input: Any,
    filter: Any,
    strides: Any,
    padding: str,
    explicit_paddings: Any = _NONE,
    data_format: str = "CHANNELS_LAST",
    dilations: Any = _NONE,
    batch_dims: int = 1,
    groups: int = 1,
    name: str | None = None,
) -> Any:
    """A convolution along one to three axes, after `batch_dims` batch axes, in `groups` of channels."""
    if data_format not in ("CHANNELS_LAST", "CHANNELS_FIRST"):
        raise ValueError(f"`data_format` must be 'CHANNELS_LAST' or 'CHANNELS_FIRST', got {data_format!r}.")
    input, filter = _of_one_dtype(input, filter)
    rank, is_first = arguments.spatial_rank("filter", filter.shape.rank), data_format == "CHANNELS_FIRST"
    dims: list[Any] = [None] * (batch_dims + rank + 1)
    if (width := filter.shape[-2]) is not None:
        dims[batch_dims if is_first else -1] = width * groups
    input, layout = tf.ensure_shape(input, dims), DATA_FORMATS[rank][is_first]
    attrs = _stated_attributes(rank, strides, padding, explicit_paddings, layout, dilations)
    if batch_dims == 0:
        return _convolve(rank, input[None], filter, attrs, name)[0]
    return _convolve(rank, input, filter, attrs, name)
