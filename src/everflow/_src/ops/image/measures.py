"""Edges in an image, and how alike two images are."""

from __future__ import annotations

import math
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.image.color import convert_image_dtype
from everflow._src.ops.image.geometry import as_images, check
from everflow._src.ops.stacks import size_of

_PIXEL_AXES = [-3, -2, -1]


def _differences(images: Any) -> tuple[Any, Any]:
    return images[..., 1:, :, :] - images[..., :-1, :, :], images[..., 1:, :] - images[..., :-1, :]


@export("image.total_variation")
def total_variation(images: Any, name: str | None = None) -> Any:
    """The sum of the absolute differences between neighbouring pixels, for each image."""
    down, across = (tf.reduce_sum(tf.abs(steps), _PIXEL_AXES) for steps in _differences(as_images(images)))
    return tf.add(down, across, name=name)


@export("image.image_gradients")
def image_gradients(image: Any) -> tuple[Any, Any]:
    """Each pixel's difference to the one below, and to the one on its right, in a batch of images."""
    image = convert_to_tensor(image)
    if image.shape.rank != 4:
        raise ValueError(f"image_gradients expects [batch, height, width, channels], got {image.shape}.")
    down, across = _differences(image)
    return tf.pad(down, [[0, 0], [0, 1], [0, 0], [0, 0]]), tf.pad(across, [[0, 0], [0, 0], [0, 1], [0, 0]])


@export("image.sobel_edges")
def sobel_edges(image: Any) -> Any:
    """The vertical and horizontal Sobel responses of a batch of images, along a new last axis."""
    padded = tf.pad(image, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
    down, across = padded[:, 2:] - padded[:, :-2], padded[:, :, 2:] - padded[:, :, :-2]
    vertical = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    return tf.stack([vertical, across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]], -1)


def _as_floats(first: Any, second: Any, max_val: Any) -> list[Any]:
    first, second = convert_to_tensor(first), convert_to_tensor(second)
    first.shape.with_rank_at_least(3)[-3:].assert_is_compatible_with(second.shape.with_rank_at_least(3)[-3:])
    check(tf.reduce_all(tf.shape(first)[-3:] == tf.shape(second)[-3:]), "The images must have one size.")
    return [convert_image_dtype(x, dtypes.float32) for x in (first, second, tf.cast(max_val, first.dtype))]


@export("image.psnr")
def psnr(a: Any, b: Any, max_val: Any, name: str | None = None) -> Any:
    """The peak signal-to-noise ratio of each pair of images, in decibels."""
    a, b, peak = _as_floats(a, b, max_val)
    error = tf.reduce_mean(tf.math.squared_difference(a, b), _PIXEL_AXES)
    return tf.multiply(2 * tf.math.log(peak) - tf.math.log(error), 10 / math.log(10), name=name)


def _similarity_maps(x: Any, y: Any, peak: Any, size: int, sigma: Any, k1: Any, k2: Any) -> tuple[Any, Any]:
    """For each window and channel: the similarity, and its part that ignores brightness."""
    check(tf.reduce_all(tf.shape(x)[-3:-1] >= size), f"The images must be at least {size} pixels a side.")
    offsets = tf.range(size, dtype=dtypes.float32) - (size - 1) / 2
    bell = tf.unstack(tf.nn.softmax(-0.5 * tf.square(offsets / sigma)), size)

    def blurred(images: Any) -> Any:
        ends = [i + 1 - size or None for i in range(size)]
        rows = tf.add_n([bell[i] * images[..., i:end, :, :] for i, end in enumerate(ends)])
        return tf.add_n([bell[i] * rows[..., i:end, :] for i, end in enumerate(ends)])

    mean_x, mean_y = blurred(x), blurred(y)
    products, squares = 2 * mean_x * mean_y, tf.square(mean_x) + tf.square(mean_y)
    c1, c2 = tf.square(k1 * peak), tf.square(k2 * peak)
    structure = (2 * blurred(x * y) - products + c2) / (blurred(x * x + y * y) - squares + c2)
    return (products + c1) / (squares + c1) * structure, structure


@export("image.ssim")
def ssim(
    img1: Any,
    img2: Any,
    max_val: Any,
    filter_size: int = 11,
    filter_sigma: Any = 1.5,
    k1: Any = 0.01,
    k2: Any = 0.03,
    return_index_map: bool = False,
) -> Any:
    """The structural similarity of each pair of images, or its value for each window."""
    x, y, peak = _as_floats(img1, img2, max_val)
    similarity, _ = _similarity_maps(x, y, peak, filter_size, filter_sigma, k1, k2)
    return tf.reduce_mean(similarity, -1 if return_index_map else _PIXEL_AXES)


def _halved(images: Any) -> Any:
    """The means of blocks of 2x2 pixels. An odd side repeats its last pixel."""
    for axis in (-3, -2):
        side = size_of(images, axis)
        even = tf.range(0, side, 2)
        odd = tf.minimum(even + 1, side - 1)
        images = (tf.gather(images, even, axis=axis) + tf.gather(images, odd, axis=axis)) / 2
    return images


@export("image.ssim_multiscale")
def ssim_multiscale(
    img1: Any,
    img2: Any,
    max_val: Any,
    power_factors: Any = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333),
    filter_size: int = 11,
    filter_sigma: Any = 1.5,
    k1: Any = 0.01,
    k2: Any = 0.03,
) -> Any:
    """Structural similarity over scales that halve, one for each of the `power_factors`."""
    x, y, peak = _as_floats(img1, img2, max_val)
    product = 1.0
    for scale, power in enumerate(power_factors):
        if scale:
            x, y = _halved(x), _halved(y)
        similarity, structure = _similarity_maps(x, y, peak, filter_size, filter_sigma, k1, k2)
        term = similarity if scale == len(power_factors) - 1 else structure
        product *= tf.nn.relu(tf.reduce_mean(term, [-3, -2])) ** power
    return tf.reduce_mean(product, -1)
