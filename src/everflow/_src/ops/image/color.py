"""The range of pixel values, colour spaces, and adjustments of colour."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.overloads import maps_over
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import pixels
from everflow._src.ops.array_rules import check_scalar
from everflow._src.ops.families import FLOAT
from everflow._src.ops.image.codecs import EncodeJpegVariableQuality
from everflow._src.ops.image.geometry import check

_ADJUSTABLE = frozenset({dtypes.float16, dtypes.float32})
_PIXEL_AXES = [-3, -2, -1]

# One row for each channel of the result.
_TO_GRAY = [[0.2989, 0.587, 0.114]]
_TO_YIQ = [[0.299, 0.587, 0.114], [0.59590059, -0.27455667, -0.32134392], [0.2115, -0.52273617, 0.31119955]]
_FROM_YIQ = [[1, 0.95598634, 0.6208248], [1, -0.27201283, -0.64720424], [1, -1.10674021, 1.70423049]]
_TO_YUV = [
    [0.299, 0.587, 0.114],
    [-0.14714119, -0.28886916, 0.43601035],
    [0.61497538, -0.51496512, -0.10001026],
]
_FROM_YUV = [[1, 0, 1.13988303], [1, -0.394642334, -0.58062185], [1, 2.03206185, 0]]


def _three_channels(images: Any, *scalars: Any, rank: int = 1) -> Any:
    """The shape rule of the ops on colours, and their kernels' check."""
    for value in scalars:
        check_scalar(value, "the adjustment")
    if images.ndim is not None and (images.ndim < rank or images.shape[-1] not in (3, None)):
        raise ValueError(f"`images` must have rank {rank} or more and 3 channels, got shape {images.shape}.")
    return images.shape


def _planes(images: Any, *scalars: Any, rank: int = 1) -> list[Any]:
    _three_channels(images, *scalars, rank=rank)
    wide = np.float64 if images.dtype == np.float64 else np.float32
    return [images[..., channel].astype(wide) for channel in range(3)]


def _hue_and_range(xp: Any, red: Any, green: Any, blue: Any) -> tuple[Any, Any, Any]:
    """The hue in sixths of a turn, and the lowest and highest channel. `xp` may also be `tf`."""
    low, high = xp.minimum(xp.minimum(red, green), blue), xp.maximum(xp.maximum(red, green), blue)
    spread = xp.where(high > low, high - low, xp.ones_like(high))
    others = xp.where(green == high, 2 + (blue - red) / spread, 4 + (red - green) / spread)
    hue = xp.where(red == high, (green - blue) / spread, others)
    return xp.where(hue < 0, hue + 6, hue), low, high


def _from_hue(xp: Any, hue: Any, low: Any, high: Any) -> Any:
    shares = (abs(hue - 3) - 1, 2 - abs(hue - 2), 2 - abs(hue - 4))
    return xp.stack([low + (high - low) * xp.clip(share, 0, 1) for share in shares], -1)


def _saturation(xp: Any, low: Any, high: Any) -> Any:
    return xp.where(
        high > 0, (high - low) / xp.where(high > 0, high, xp.ones_like(high)), xp.zeros_like(high)
    )


def _hsv(xp: Any, planes: list[Any]) -> Any:
    hue, low, high = _hue_and_range(xp, *planes)
    return xp.stack([hue / 6, _saturation(xp, low, high), high], -1)


def _hsv_to_rgb(xp: Any, images: Any) -> Any:
    hue, saturation, value = _planes(images)
    return _from_hue(xp, hue * 6, value * (1 - saturation), value).astype(images.dtype)


def _rgb_to_hsv_grad(g: Any, images: Any) -> Any:
    with tf.GradientTape() as tape:
        tape.watch(images)
        converted = _hsv(tf, tf.unstack(images, 3, -1))
    return tape.gradient(converted, images, g)


def _adjust_hue(xp: Any, images: Any, delta: Any) -> Any:
    hue, low, high = _hue_and_range(xp, *_planes(images, delta, rank=3))
    hue = hue + delta * 6
    return _from_hue(xp, hue - 6 * xp.floor(hue / 6), low, high).astype(images.dtype, copy=False)


def _adjust_saturation(xp: Any, images: Any, scale: Any) -> Any:
    hue, low, high = _hue_and_range(xp, *_planes(images, scale, rank=3))
    saturation = xp.clip(_saturation(xp, low, high) * scale, 0, 1)
    return _from_hue(xp, hue, high - saturation * high, high).astype(images.dtype, copy=False)


def _contrast_shape(images: Any, factor: Any) -> Any:
    check_scalar(factor, "contrast_factor")
    if images.ndim is not None and images.ndim < 3:
        raise ValueError(f"`images` must have rank 3 or more, got shape {images.shape}.")
    return images.shape


def _adjust_contrast(xp: Any, images: Any, factor: Any) -> Any:
    *batch, height, width, channels = _contrast_shape(images, factor)
    if xp is np and images.dtype == np.float32 and pixels.suits(height * width * channels, channels):
        return pixels.contrast(images, factor)
    # Whole rows at a time: NumPy is slow along an axis as short as the channels.
    rows = images.reshape(*batch, height, width * channels).astype(np.float32, copy=False)
    sums = rows.sum(-2).reshape(*batch, width, channels).sum(-2, keepdims=True)
    means = xp.tile(sums / np.float32(height * width), width)
    adjusted = rows - means
    adjusted *= factor
    adjusted += means
    return adjusted.reshape(images.shape).astype(images.dtype, copy=False)


def _color_op(name: str, parameter: str, **rules: Any) -> Op:
    def batch_rule(batch: Batch, *inputs: Tensor) -> Any:
        return NotImplemented if any(batch.mapped[1:]) else op(*inputs)

    signature = f"images: T, {parameter}: float32 -> output: T" if parameter else "images: T -> output: T"
    rules = {"shape": _three_channels, "batch": batch_rule, **rules}
    op = Op(name, signature, types={"T": _ADJUSTABLE if parameter else FLOAT}, **rules)
    return op


RGBToHSV = _color_op(
    "RGBToHSV", "", kernel=lambda xp, x: _hsv(xp, _planes(x)).astype(x.dtype), grad=_rgb_to_hsv_grad
)
HSVToRGB = _color_op("HSVToRGB", "", kernel=_hsv_to_rgb, grad=no_gradient)
AdjustHue = _color_op("AdjustHue", "delta", kernel=_adjust_hue)
AdjustSaturation = _color_op("AdjustSaturation", "scale", kernel=_adjust_saturation)
AdjustContrastv2 = _color_op(
    "AdjustContrastv2", "contrast_factor", kernel=_adjust_contrast, shape=_contrast_shape
)


@export("image.convert_image_dtype")
@maps_over("image")
def convert_image_dtype(image: Any, dtype: Any, saturate: bool = False, name: str | None = None) -> Any:
    """The image in another dtype. Floats span [0, 1], and integers span 0 to their largest value."""
    image, dtype = convert_to_tensor(image), dtypes.as_dtype(dtype)
    source = image.dtype
    for kind in (dtype, source):
        if not (kind.is_floating or kind.is_integer):
            raise AttributeError(f"dtype must be either floating point or integer, got {kind.name}.")
    if dtype is source or (dtype.is_floating and source.is_floating):
        return tf.cast(image, dtype, name=name)
    if dtype.is_floating:
        return tf.multiply(tf.cast(image, dtype), 1.0 / source.max, name=name)
    cast = tf.saturate_cast if saturate else tf.cast
    if source.is_floating:
        return cast(image * (dtype.max + 0.5), dtype, name=name)
    levels, new_levels = int(source.max) + 1, int(dtype.max) + 1
    if levels > new_levels:
        return cast(image // (levels // new_levels), dtype, name=name)
    return tf.multiply(cast(image, dtype), new_levels // levels, name=name)


def _in_floats(image: Any, adjust: Callable[[Any], Any], saturate: bool = True) -> Any:
    image = convert_to_tensor(image)
    floats = image if image.dtype in _ADJUSTABLE else convert_image_dtype(image, dtypes.float32)
    return convert_image_dtype(adjust(floats), image.dtype, saturate)


@export("image.adjust_brightness")
@maps_over("image")
def adjust_brightness(image: Any, delta: Any) -> Any:
    """The image with `delta`, on the scale of [0, 1], added to every value."""
    return _in_floats(image, lambda floats: floats + tf.cast(delta, floats.dtype))


@export("image.adjust_contrast")
def adjust_contrast(images: Any, contrast_factor: Any) -> Any:
    """The images with each value's distance from its channel's mean multiplied by the factor."""
    return _in_floats(images, lambda floats: AdjustContrastv2(floats, contrast_factor))


@export("image.adjust_gamma")
@maps_over("image")
def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Any:
    """`gain * image ** gamma`, on the scale of [0, 1]."""
    check(gamma >= 0, "Gamma should be a non-negative real number.")
    return _in_floats(image, lambda floats: gain * floats**gamma)


@export("image.adjust_hue")
def adjust_hue(image: Any, delta: Any, name: str | None = None) -> Any:
    """The RGB image with its hue moved by `delta` turns, from -1 to 1."""
    if tf.executing_eagerly() and not -1 <= delta <= 1:
        raise ValueError(f"delta must be in the interval [-1, 1], got {delta}.")
    return _in_floats(image, lambda floats: AdjustHue(floats, delta, name=name), saturate=False)


@export("image.adjust_saturation")
def adjust_saturation(image: Any, saturation_factor: Any, name: str | None = None) -> Any:
    """The RGB image with its saturation multiplied by the factor."""
    return _in_floats(image, lambda floats: AdjustSaturation(floats, saturation_factor, name=name), False)


@export("image.adjust_jpeg_quality")
def adjust_jpeg_quality(image: Any, jpeg_quality: Any, dct_method: str = "", name: str | None = None) -> Any:
    """The image after being saved as a JPEG of that quality, from 0 to 100, and read again."""
    image = convert_to_tensor(image)
    contents = EncodeJpegVariableQuality(convert_image_dtype(image, dtypes.uint8, True), jpeg_quality)
    decoded = tf.io.decode_jpeg(contents, image.shape[-1], dct_method=dct_method, name=name)
    return convert_image_dtype(decoded, image.dtype, saturate=True)


@export("image.per_image_standardization")
def per_image_standardization(image: Any) -> Any:
    """Each image as float32, with mean 0 and variance 1."""
    image = tf.cast(image, dtypes.float32)
    sides = image.shape.with_rank_at_least(3)[-3:]
    count = math.prod(sides) if sides.is_fully_defined() else tf.reduce_prod(tf.shape(image)[-3:])
    deviation = tf.math.reduce_std(image, _PIXEL_AXES, keepdims=True)
    floor = tf.math.rsqrt(tf.cast(count, dtypes.float32))
    return (image - tf.reduce_mean(image, _PIXEL_AXES, keepdims=True)) / tf.maximum(deviation, floor)


def _mixed(images: Any, rows: list[list[float]]) -> Any:
    images = convert_to_tensor(images)
    return tf.tensordot(images, tf.constant(np.transpose(rows), images.dtype), [[-1], [0]])


@export("image.rgb_to_grayscale")
def rgb_to_grayscale(images: Any, name: str | None = None) -> Any:
    """The brightness of RGB images, as one channel of the same dtype."""
    images = convert_to_tensor(images)
    gray = _mixed(convert_image_dtype(images, dtypes.float32), _TO_GRAY)
    return convert_image_dtype(gray, images.dtype, name=name)


@export("image.grayscale_to_rgb")
def grayscale_to_rgb(images: Any, name: str | None = None) -> Any:
    """Images of one channel, with that channel three times."""
    images = convert_to_tensor(images)
    if images.shape.with_rank_at_least(2)[-1] not in (1, None):
        raise ValueError(f"Last dimension of a grayscale image should be size 1, got shape {images.shape}.")
    if images.shape[-1] is None:
        check(tf.shape(images)[-1] == 1, "Last dimension of a grayscale image should be size 1.")
    colored = tf.concat([images] * 3, -1, name=name)
    colored.set_shape(images.shape[:-1].concatenate([3]))
    return colored


@export("image.rgb_to_hsv")
def rgb_to_hsv(images: Any, name: str | None = None) -> Any:
    """Hue, saturation and value from RGB, all in [0, 1]."""
    return RGBToHSV(images, name=name)


@export("image.hsv_to_rgb")
def hsv_to_rgb(images: Any, name: str | None = None) -> Any:
    """RGB from hue, saturation and value, all in [0, 1]."""
    return HSVToRGB(images, name=name)


@export("image.rgb_to_yiq")
def rgb_to_yiq(images: Any) -> Any:
    """YIQ from RGB in [0, 1]."""
    return _mixed(images, _TO_YIQ)


@export("image.yiq_to_rgb")
def yiq_to_rgb(images: Any) -> Any:
    """RGB in [0, 1] from YIQ."""
    return _mixed(images, _FROM_YIQ)


@export("image.rgb_to_yuv")
def rgb_to_yuv(images: Any) -> Any:
    """YUV from RGB in [0, 1]."""
    return _mixed(images, _TO_YUV)


@export("image.yuv_to_rgb")
def yuv_to_rgb(images: Any) -> Any:
    """RGB in [0, 1] from YUV."""
    return _mixed(images, _FROM_YUV)
