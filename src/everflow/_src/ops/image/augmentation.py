"""Random changes to images. Each has a stateful form and a stateless one, which differ only in the draw."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.image import color
from everflow._src.ops.image.geometry import COLUMNS, ROWS, as_images, check

Uniform = Callable[..., Any]


def _stateful(seed: Any) -> Uniform:
    return functools.partial(tf.random.uniform, seed=seed)


def _stateless(seed: Any) -> Uniform:
    return functools.partial(tf.random.stateless_uniform, seed=seed)


def _flip(image: Any, axis: int, uniform: Uniform) -> Any:
    image = as_images(image)
    if image.shape.rank == 3:
        return tf.cond(uniform([]) < 0.5, lambda: tf.reverse(image, [axis]), lambda: image)
    draws = uniform(tf.shape(image)[:-3])[..., None, None, None]
    # TensorFlow flips a single image on a low draw, and one of a batch on a high draw.
    flips = tf.where(tf.rank(image) == 3, draws < 0.5, draws > 0.5)
    return tf.where(flips, tf.reverse(image, [axis]), image)


def _crop(value: Any, size: Any, uniform: Uniform, name: str | None) -> Any:
    value, size = convert_to_tensor(value), convert_to_tensor(size, dtypes.int32)
    shape = tf.shape(value)
    check(tf.reduce_all(shape >= size), f"Need value.shape >= size, but a value of {value.shape} is smaller.")
    draws = uniform(tf.shape(size), maxval=dtypes.int32.max, dtype=dtypes.int32)
    return tf.slice(value, draws % (shape - size + 1), size, name=name)


def _shift(max_delta: Any, uniform: Uniform) -> Any:
    check(max_delta >= 0, "max_delta must be non-negative.")
    return uniform([], minval=-max_delta, maxval=max_delta)


def _hue_shift(max_delta: Any, uniform: Uniform) -> Any:
    check(max_delta <= 0.5, "max_delta must be <= 0.5.")
    return _shift(max_delta, uniform)


def _factor(lower: Any, upper: Any, uniform: Uniform) -> Any:
    check(upper > lower, "upper must be > lower.")
    check(lower >= 0, "lower must be non-negative.")
    return uniform([], minval=lower, maxval=upper)


def _quality(lowest: Any, highest: Any, uniform: Uniform) -> Any:
    check((lowest >= 0) & (highest <= 100), "jpeg encoding range must be between 0 and 100.")
    check(lowest < highest, "`min_jpeg_quality` must be less than `max_jpeg_quality`.")
    return uniform([], minval=lowest, maxval=highest, dtype=dtypes.int32)


@export("image.random_flip_left_right")
def random_flip_left_right(image: Any, seed: Any = None) -> Any:
    """Mirrors the image, or each of a batch, along its width with a chance of one half."""
    return _flip(image, COLUMNS, _stateful(seed))


@export("image.stateless_random_flip_left_right")
def stateless_random_flip_left_right(image: Any, seed: Any) -> Any:
    """`random_flip_left_right`, decided by a `seed` of two integers."""
    return _flip(image, COLUMNS, _stateless(seed))


@export("image.random_flip_up_down")
def random_flip_up_down(image: Any, seed: Any = None) -> Any:
    """Mirrors the image, or each of a batch, along its height with a chance of one half."""
    return _flip(image, ROWS, _stateful(seed))


@export("image.stateless_random_flip_up_down")
def stateless_random_flip_up_down(image: Any, seed: Any) -> Any:
    """`random_flip_up_down`, decided by a `seed` of two integers."""
    return _flip(image, ROWS, _stateless(seed))


@export("image.random_crop")
def random_crop(value: Any, size: Any, seed: Any = None, name: str | None = None) -> Any:
    """A slice of shape `size` from a random place in `value`."""
    return _crop(value, size, _stateful(seed), name)


@export("image.stateless_random_crop")
def stateless_random_crop(value: Any, size: Any, seed: Any, name: str | None = None) -> Any:
    """`random_crop`, decided by a `seed` of two integers."""
    return _crop(value, size, _stateless(seed), name)


@export("image.random_brightness")
def random_brightness(image: Any, max_delta: Any, seed: Any = None) -> Any:
    """`adjust_brightness` by an amount from [-max_delta, max_delta)."""
    return color.adjust_brightness(image, _shift(max_delta, _stateful(seed)))


@export("image.stateless_random_brightness")
def stateless_random_brightness(image: Any, max_delta: Any, seed: Any) -> Any:
    """`random_brightness`, decided by a `seed` of two integers."""
    return color.adjust_brightness(image, _shift(max_delta, _stateless(seed)))


@export("image.random_contrast")
def random_contrast(image: Any, lower: Any, upper: Any, seed: Any = None) -> Any:
    """`adjust_contrast` by a factor from [lower, upper)."""
    return color.adjust_contrast(image, _factor(lower, upper, _stateful(seed)))


@export("image.stateless_random_contrast")
def stateless_random_contrast(image: Any, lower: Any, upper: Any, seed: Any) -> Any:
    """`random_contrast`, decided by a `seed` of two integers."""
    return color.adjust_contrast(image, _factor(lower, upper, _stateless(seed)))


@export("image.random_hue")
def random_hue(image: Any, max_delta: Any, seed: Any = None) -> Any:
    """`adjust_hue` by an amount from [-max_delta, max_delta)."""
    return color.adjust_hue(image, _hue_shift(max_delta, _stateful(seed)))


@export("image.stateless_random_hue")
def stateless_random_hue(image: Any, max_delta: Any, seed: Any) -> Any:
    """`random_hue`, decided by a `seed` of two integers."""
    return color.adjust_hue(image, _hue_shift(max_delta, _stateless(seed)))


@export("image.random_saturation")
def random_saturation(image: Any, lower: Any, upper: Any, seed: Any = None) -> Any:
    """`adjust_saturation` by a factor from [lower, upper)."""
    return color.adjust_saturation(image, _factor(lower, upper, _stateful(seed)))


@export("image.stateless_random_saturation")
def stateless_random_saturation(image: Any, lower: Any, upper: Any, seed: Any = None) -> Any:
    """`random_saturation`, decided by a `seed` of two integers."""
    return color.adjust_saturation(image, _factor(lower, upper, _stateless(seed)))


@export("image.random_jpeg_quality")
def random_jpeg_quality(image: Any, min_jpeg_quality: Any, max_jpeg_quality: Any, seed: Any = None) -> Any:
    """`adjust_jpeg_quality` with a quality from [min_jpeg_quality, max_jpeg_quality)."""
    return color.adjust_jpeg_quality(image, _quality(min_jpeg_quality, max_jpeg_quality, _stateful(seed)))


@export("image.stateless_random_jpeg_quality")
def stateless_random_jpeg_quality(image: Any, min_jpeg_quality: Any, max_jpeg_quality: Any, seed: Any) -> Any:
    """`random_jpeg_quality`, decided by a `seed` of two integers."""
    return color.adjust_jpeg_quality(image, _quality(min_jpeg_quality, max_jpeg_quality, _stateless(seed)))
