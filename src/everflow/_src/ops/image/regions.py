"""Reading many regions of images at once. These are gathers, which gives them their gradients."""

from __future__ import annotations

import math
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.ops.families import dims_of
from everflow._src.ops.image.geometry import check
from everflow._src.ops.random_seed import unseeded_attrs
from everflow._src.ops.random_stateful import RandomStandardNormal, RandomUniform


def _samples_along(start: Any, end: Any, count: Any, side: Any) -> tuple[Any, Any]:
    """[boxes, count] positions in pixels, and which of them lie in the image. The others are made 0."""
    last, steps = tf.cast(side - 1, dtypes.float32), tf.cast(count - 1, dtypes.float32)
    spaced = start * last + tf.cast(tf.range(count), dtypes.float32) * (
        (end - start) * last / tf.maximum(steps, 1)
    )
    positions = tf.where(count > 1, spaced, 0.5 * (start + end) * last)
    is_inside = (positions >= 0) & (positions <= last)
    return tf.where(is_inside, positions, 0.0), is_inside


@export("image.crop_and_resize")
def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
) -> Any:
    """Each box [y1, x1, y2, x2], in fractions of the image that its index names, resampled to one size."""
    if method not in ("bilinear", "nearest"):
        raise ValueError(f"`method` must be 'bilinear' or 'nearest', got {method!r}.")
    image = tf.ensure_shape(image, [None] * 4)
    boxes = tf.ensure_shape(convert_to_tensor(boxes, dtypes.float32), [None, 4])
    box_indices = tf.ensure_shape(convert_to_tensor(box_indices, dtypes.int32), [boxes.shape[0]])
    crop_size = tf.ensure_shape(convert_to_tensor(crop_size, dtypes.int32), [2])
    check(tf.reduce_all(crop_size > 0), "`crop_size` must be positive.")
    count, height, width, channels = dims_of(image)
    ys, row_is_inside = _samples_along(boxes[:, 0:1], boxes[:, 2:3], crop_size[0], height)
    xs, column_is_inside = _samples_along(boxes[:, 1:2], boxes[:, 3:4], crop_size[1], width)
    ys, xs = ys[:, :, None], xs[:, None, :]
    pixels = tf.reshape(image, [count * height * width, channels])
    # The gather refuses an index that names no image.
    first_rows = tf.gather(tf.range(count) * height, box_indices)[:, None, None]

    def at(y: Any, x: Any) -> Any:
        places = (first_rows + tf.cast(y, dtypes.int32)) * width + tf.cast(x, dtypes.int32)
        return tf.cast(tf.gather(pixels, places), dtypes.float32)

    def between(read: Any, positions: Any) -> Any:
        below, above = tf.stop_gradient(tf.floor(positions)), tf.stop_gradient(tf.math.ceil(positions))
        first = read(below)
        return first + (read(above) - first) * (positions - below)[..., None]

    if method == "nearest":
        crops = at(ys + 0.5, xs + 0.5)
    else:
        crops = between(lambda y: between(lambda x: at(y, x), xs), ys)
    is_inside = row_is_inside[:, :, None, None] & column_is_inside[:, None, :, None]
    return tf.where(is_inside, crops, float(extrapolation_value), name=name)


def _patches(images: Any, rank: int, padding: str, name: str | None, **steps: Any) -> Any:
    """`steps` are the window's sizes, strides and rates, under the names that the caller has for them."""
    for label, entries in steps.items():
        if len(entries) != rank + 2 or entries[0] != 1 or entries[-1] != 1 or min(entries) < 1:
            raise ValueError(f"`{label}` must be {rank} positive integers between two ones, got {entries}.")
    if padding not in ("SAME", "VALID"):
        raise ValueError(f"`padding` must be 'SAME' or 'VALID', got {padding!r}.")
    sizes, strides, rates = steps.values()
    images = tf.ensure_shape(images, [None] * (rank + 2))
    dims = dims_of(images)
    margins, windows, counts = [], [], []
    for axis in range(1, rank + 1):
        side, stride, span = dims[axis], strides[axis], (sizes[axis] - 1) * rates[axis] + 1
        count = (side + stride - (1 if padding == "SAME" else span)) // stride
        missing = tf.maximum((count - 1) * stride + span - side, 0) if padding == "SAME" else 0
        margins.append([missing // 2, missing - missing // 2])
        windows.append(tf.range(count)[:, None] * stride + tf.range(sizes[axis]) * rates[axis])
        counts.append(count)
    patches = tf.pad(images, [[0, 0], *margins, [0, 0]]) if padding == "SAME" else images
    for axis in range(rank, 0, -1):
        patches = tf.gather(patches, windows[axis - 1], axis=axis)
    order = [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1]
    return tf.reshape(
        tf.transpose(patches, order), [dims[0], *counts, math.prod(sizes) * dims[-1]], name=name
    )


@export("image.extract_patches")
def extract_patches(
    images: Any, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None
) -> Any:
    """The pixels under a sliding window, flattened into the last axis. Sizes are [1, rows, columns, 1]."""
    return _patches(images, 2, padding, name, sizes=sizes, strides=strides, rates=rates)


@export("extract_volume_patches")
def extract_volume_patches(
    input: Any, ksizes: Any, strides: Any, padding: str, name: str | None = None
) -> Any:
    """`tf.image.extract_patches` for volumes. Sizes are [1, planes, rows, columns, 1]."""
    return _patches(input, 3, padding, name, ksizes=ksizes, strides=strides, rates=[1] * 5)


def _noise(kind: str, images: Any, shape: Any) -> Any:
    """Values like those of each image, for where a glimpse leaves it."""
    if kind == "zero":
        return 0.0
    if kind not in ("uniform", "gaussian"):
        raise ValueError(f"`noise` must be 'uniform', 'gaussian' or 'zero', got {kind!r}.")
    op, axes = (RandomUniform, [1, 2, 3]) if kind == "uniform" else (RandomStandardNormal, [1, 2])
    draws = op(shape, dtype=dtypes.float32, **unseeded_attrs())
    low, high = tf.reduce_min(images, axes, keepdims=True), tf.reduce_max(images, axes, keepdims=True)
    if kind == "uniform":
        return low + draws * (high - low)
    mean, variance = tf.nn.moments(images, axes, keepdims=True)
    return tf.clip_by_value(mean + draws * tf.sqrt(variance), low, high)


def glimpses(
    images: Any, size: Any, offsets: Any, centered: bool, normalized: bool, noise: str, by_middle: bool
) -> Any:
    """`by_middle` says that an offset places the middle of its glimpse, and not the first corner."""
    images = tf.ensure_shape(convert_to_tensor(images, dtypes.float32), [None] * 4)
    size = tf.ensure_shape(convert_to_tensor(size, dtypes.int32), [2])
    places = tf.ensure_shape(convert_to_tensor(offsets, dtypes.float32), [images.shape[0], 2])
    sides = tf.shape(images)[1:3]
    extent = tf.cast(sides, dtypes.float32)
    places = places * extent if normalized else places
    if centered:
        places = (places / 2 if by_middle else places) + extent / 2
    corners = tf.cast(places - tf.cast(size, dtypes.float32) / 2 if by_middle else places, dtypes.int32)
    crops, is_inside = images, []
    for axis in (0, 1):
        wanted = corners[:, axis, None] + tf.range(size[axis])
        nearest = tf.clip_by_value(wanted, 0, sides[axis] - 1)
        crops = tf.gather(crops, nearest, axis=axis + 1, batch_dims=1)
        is_inside.append(tf.equal(wanted, nearest))
    filling = _noise(noise, tf.stop_gradient(images), tf.shape(crops))
    return tf.where(is_inside[0][:, :, None, None] & is_inside[1][:, None, :, None], crops, filling)


@export("image.extract_glimpse")
def extract_glimpse(
    input: Any,
    size: Any,
    offsets: Any,
    centered: bool = True,
    normalized: bool = True,
    noise: str = "uniform",
    name: str | None = None,
) -> Any:
    """A window of `size` from each image at its (y, x) offset, with noise where it leaves the image."""
    return named(glimpses(input, size, offsets, centered, normalized, noise, centered and normalized), name)
