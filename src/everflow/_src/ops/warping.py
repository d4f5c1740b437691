"""Projective transforms of images."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.op import Op
from everflow._src.core.static import static_shape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import FLOAT, INDEX

_FILL_MODES = ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
_INTERPOLATIONS = ("NEAREST", "BILINEAR")


def _brought_inside(xp: Any, place: Any, size: int, fill_mode: str) -> Any:
    """Where a coordinate outside the image reads from."""
    if fill_mode == "CONSTANT":
        return place
    if fill_mode == "REFLECT":
        phase = xp.fmod(xp.abs(place), 2 * size)
        below = xp.where(phase > size, 2 * size - phase, phase - 1)
        above = xp.where(phase >= size, 2 * size - phase - 1, phase)
        place = xp.where(place < 0, below, above)
    elif fill_mode == "WRAP" and size > 1:
        turns = xp.trunc(xp.abs(place) / (size - 1))
        place = xp.where(place < 0, place + size * (turns + 1), place - size * turns * (place > size - 1))
    return xp.clip(place, 0, size - 1)


def _transform(
    xp: Any,
    images: Any,
    transforms: Any,
    output_shape: Any,
    fill_value: Any,
    interpolation: str,
    fill_mode: str,
) -> Any:
    if images.ndim != 4 or transforms.shape not in ((1, 8), (len(images), 8)):
        raise ValueError(
            f"expected images of rank 4 and 8 numbers for each, or for all; got the shapes {images.shape} "
            f"and {transforms.shape}."
        )
    if output_shape.shape != (2,) or output_shape.min() <= 0:
        raise ValueError(f"`output_shape` must be a positive height and width, got {output_shape}.")
    count, height, width, _ = images.shape
    rows, columns = np.indices(output_shape.tolist(), np.float32, sparse=True)
    t = transforms.T[..., None, None]
    scale = t[6] * columns + t[7] * rows + 1
    x = _brought_inside(xp, (t[0] * columns + t[1] * rows + t[2]) / scale, width, fill_mode)
    y = _brought_inside(xp, (t[3] * columns + t[4] * rows + t[5]) / scale, height, fill_mode)
    fill = fill_value.astype(images.dtype)
    pixels = xp.asarray(images).reshape(count * height * width, images.shape[3])
    first_rows = np.arange(count, dtype=np.int64)[:, None, None] * height

    def read(row: Any, column: Any) -> Any:
        is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        row, column = (xp.where(is_inside, place, 0).astype(np.int64) for place in (row, column))
        return xp.where(is_inside[..., None], pixels.take((first_rows + row) * width + column, 0), fill)

    if interpolation == "NEAREST":
        result = read(*(xp.trunc(place + xp.copysign(np.float32(0.5), place)) for place in (y, x)))
    else:
        top, left = xp.floor(y), xp.floor(x)
        down, right = (y - top)[..., None], (x - left)[..., None]
        upper, lower = (
            (1 - right) * read(row, left).astype(np.float32) + right * read(row, left + 1).astype(np.float32)
            for row in (top, top + 1)
        )
        result = ((1 - down) * upper + down * lower).astype(images.dtype)
    return xp.where((scale == 0)[..., None], fill, result)


def _transformed_shape(
    images: Tensor, transforms: Tensor, output_shape: Tensor, *_: Any, **attrs: Any
) -> Any:
    shape = images.shape.with_rank(4)
    return [shape[0], *static_shape(output_shape).with_rank(2), shape[3]]


def _images_grad(g: Tensor, images_like: Tensor, transforms: Tensor, attrs: Any) -> Any:
    """As in TensorFlow this warps the gradient back, which is exact only where pixels map to pixels."""
    matrices = tf.reshape(tf.pad(transforms, [[0, 0], [0, 1]], constant_values=1.0), [-1, 3, 3])
    inverses = tf.reshape(tf.linalg.inv(matrices), [-1, 9])
    size = tf.shape(images_like)[1:3]
    return ImageProjectiveTransformV3(g, inverses[:, :8] / inverses[:, 8:], size, 0.0, **attrs)


ImageProjectiveTransformV3 = Op(
    "ImageProjectiveTransformV3",
    "images: dtype, transforms: float32, output_shape: int32, fill_value: float32"
    " -> transformed_images: dtype",
    types={"dtype": FLOAT | INDEX | {dtypes.uint8}},
    defaults={"fill_mode": "CONSTANT"},
    kernel=_transform,
    shape=_transformed_shape,
    static=["output_shape"],
    grad={"images": _images_grad},
)


@export("raw_ops.ImageProjectiveTransformV3")
def image_projective_transform(
    *,
    images: Any,
    transforms: Any,
    output_shape: Any,
    fill_value: Any,
    interpolation: str,
    fill_mode: str = "CONSTANT",
    name: str | None = None,
) -> Any:
    """Warps each image. A transform is the first 8 numbers of the matrix from output to input places."""
    if interpolation not in _INTERPOLATIONS or fill_mode not in _FILL_MODES:
        raise ValueError(
            f"`interpolation` must be one of {_INTERPOLATIONS} and `fill_mode` one of {_FILL_MODES}, "
            f"got {interpolation!r} and {fill_mode!r}."
        )
    options = {"interpolation": interpolation, "fill_mode": fill_mode, "name": name}
    return ImageProjectiveTransformV3(images, transforms, output_shape, fill_value, **options)
