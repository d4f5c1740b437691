"""The ops that resize images, and `tf.image.resize`."""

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
from everflow._src.core.op import Op
from everflow._src.core.overloads import overloadable
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import pixels
from everflow._src.ops.array_rules import as_index, vector_items
from everflow._src.ops.families import FLOAT, REAL, dims_of
from everflow._src.ops.image import taps

_ALIGNMENT = {"align_corners": False, "half_pixel_centers": False}
_FILTERING = {"kernel_type": "lanczos3", "antialias": True}


def _resized_shape(images: Tensor, size: Tensor, *others: Tensor, **attrs: Any) -> list[Any]:
    count, _, _, channels = images.shape.with_rank(4).as_list()
    items = vector_items(size, "size")
    sides = [None, None] if items is None else items
    if len(sides) != 2 or any(side is not None and side <= 0 for side in sides):
        raise ValueError(f"`size` must be a positive height and width, got {sides}.")
    return [count, *sides, channels]


def _sides(images: Any, size: Any) -> list[tuple[int, int]]:
    """The old and new length of the rows, and of the columns."""
    if images.ndim != 4 or 0 in images.shape[1:]:
        raise ValueError(
            f"`images` must be [batch, height, width, channels] with pixels, got {images.shape}."
        )
    if size.shape != (2,) or size.min() <= 0:
        raise ValueError(f"`size` must be a positive height and width, got {size.tolist()}.")
    return list(zip(images.shape[1:3], size.tolist(), strict=True))


def per_image_batch(op: Op, image_inputs: int = 1) -> Callable[..., Any]:
    """The batching rule of an op on [n, h, w, c] images: the mapped axis joins `n`."""

    def rule(batch: Batch, *inputs: Tensor, **attrs: Any) -> Any:
        if any(batch.mapped[image_inputs:]):
            return NotImplemented
        stacked = [tf.ensure_shape(batch.stacked(i), [None] * 5) for i in range(image_inputs)]
        outer, inner = dims_of(stacked[0])[:2]
        joined = [tf.reshape(images, [outer * inner, *dims_of(images)[2:]]) for images in stacked]
        result = op(*joined, *inputs[image_inputs:], **attrs)
        return tf.reshape(result, [outer, inner, *dims_of(result)[1:]])

    return rule


def _resizer(name: str, kernel: Any, output: str = "float32", more: str = "", **rules: Any) -> Op:
    signature = f"images: T, size: int32{more} -> resized_images: {output}"
    rules = {"static": ["size"], "defaults": _ALIGNMENT, **rules}
    op = Op(name, signature, types={"T": REAL}, kernel=kernel, shape=_resized_shape, heavy=True, **rules)
    op.batch = per_image_batch(op)
    return op


def _weighted(make_taps: Callable[..., taps.Taps]) -> Callable[..., Any]:
    """The kernel that resamples rows, then columns. Inputs after `size` have one item for each axis."""

    def kernel(xp: Any, images: Any, size: Any, *by_axis: Any, **attrs: Any) -> Any:
        result = images.astype(np.float32)
        for axis, arguments in enumerate(zip(_sides(images, size), *by_axis, strict=True), 1):
            result = make_taps(*arguments[0], *arguments[1:], **attrs).apply(xp, result, axis)
        return result

    return kernel


def _spread(xp: Any, make_taps: Any, grads: Any, sides: Any, *by_axis: Any, **attrs: Any) -> Any:
    """The transpose of resampling from `sides` to the size of `grads`."""
    for axis, (old, *arguments) in enumerate(zip(sides, *by_axis, strict=True), 1):
        grads = make_taps(old, grads.shape[axis], *arguments, **attrs).transposed(old).apply(xp, grads, axis)
    return grads


def _add_gradient(forward: Op, make_taps: Any, grads: str = "float32", more: str = "") -> None:
    """Defines the op for the gradient of `forward`. Both are linear, so each is the other's gradient."""

    def kernel(xp: Any, g: Any, original: Any, *by_axis: Any, **attrs: Any) -> Any:
        return _spread(xp, make_taps, g, original.shape[1:3], *by_axis, **attrs).astype(original.dtype)

    backward = Op(
        f"{forward.name}Grad",
        f"grads: {grads}, original_image: T{more} -> output: T",
        types={"T": FLOAT},
        defaults=forward.defaults,
        kernel=kernel,
        shape=lambda g, original, *others, **attrs: original.shape,
        static=[name for name in forward.static if name != "size"],
    )
    backward.batch = per_image_batch(backward, image_inputs=2)

    def to_images(g: Any, like: Any, attrs: Any, *others: Any) -> Any:
        if grads == "float32":
            return backward(g, like, *others, **attrs)
        return tf.cast(backward(g, tf.zeros(tf.shape(like)), *others, **attrs), like.dtype)

    def to_grads(g: Any, like: Any, attrs: Any, *others: Any) -> Any:
        return forward(g, tf.shape(like)[1:3], *others, **attrs)

    if more:
        forward.grad = {
            "images": lambda g, images_like, scale, translation, attrs: to_images(
                g, images_like, attrs, scale, translation
            )
        }
        backward.grad = {
            "grads": lambda g, grads_like, scale, translation, attrs: to_grads(
                g, grads_like, attrs, scale, translation
            )
        }
    else:
        forward.grad = {"images": lambda g, images_like, attrs: to_images(g, images_like, attrs)}
        backward.grad = {"grads": lambda g, grads_like, attrs: to_grads(g, grads_like, attrs)}


def _bilinear(xp: Any, images: Any, size: Any, **alignment: bool) -> Any:
    rows, columns = (taps.linear_pairs(old, new, **alignment) for old, new in _sides(images, size))
    channels = images.shape[3]
    if images.dtype != np.uint8:
        images = images.astype(np.float32, copy=False)
    if xp is np and pixels.suits(math.prod(size.tolist()) * channels, channels):
        return pixels.bilinear(images, rows, columns)

    def across(row: Any) -> Any:
        left, right = (xp.take(row, side, 2).astype(np.float32, copy=False) for side in columns[0].T)
        return left + (right - left) * columns[1][:, None]

    top, bottom = (across(xp.take(images, side, 1)) for side in rows[0].T)
    return top + (bottom - top) * rows[1][:, None, None]


def _nearest(xp: Any, images: Any, size: Any, **alignment: bool) -> Any:
    rows, columns = (taps.nearest_indices(old, new, **alignment) for old, new in _sides(images, size))
    return xp.take(xp.take(images, rows, 1), columns, 2)


def _nearest_grad(xp: Any, grads: Any, size: Any, **alignment: bool) -> Any:
    sides = [new for _, new in _sides(grads, size)]
    return _spread(xp, taps.nearest, grads, sides, **alignment).astype(grads.dtype)


_PLACEMENT = ", scale: float32, translation: float32"

ResizeBilinear = _resizer("ResizeBilinear", _bilinear)
ResizeBicubic = _resizer("ResizeBicubic", _weighted(taps.cubic))
ResizeArea = _resizer("ResizeArea", _weighted(taps.area), defaults={"align_corners": False})
ScaleAndTranslate = _resizer(
    "ScaleAndTranslate",
    _weighted(taps.filtered),
    more=_PLACEMENT,
    defaults=_FILTERING,
    static=["size", "scale", "translation"],
)
_add_gradient(ResizeBilinear, taps.linear)
_add_gradient(ResizeBicubic, taps.cubic)
_add_gradient(ScaleAndTranslate, taps.filtered, grads="T", more=_PLACEMENT)

ResizeNearestNeighbor: Op = _resizer(
    "ResizeNearestNeighbor",
    _nearest,
    output="T",
    grad={
        "images": lambda g, images_like, attrs: ResizeNearestNeighborGrad(
            g, tf.shape(images_like)[1:3], **attrs
        )
    },
)
ResizeNearestNeighborGrad: Op = Op(
    "ResizeNearestNeighborGrad",
    "grads: T, size: int32 -> output: T",
    defaults=_ALIGNMENT,
    kernel=_nearest_grad,
    shape=_resized_shape,
    static=["size"],
    grad={"grads": lambda g, grads_like, attrs: ResizeNearestNeighbor(g, tf.shape(grads_like)[1:3], **attrs)},
)
ResizeNearestNeighborGrad.batch = per_image_batch(ResizeNearestNeighborGrad)


@export("image.ResizeMethod")
class ResizeMethod:
    """The names that `tf.image.resize` takes as its `method`."""

    BILINEAR = "bilinear"
    NEAREST_NEIGHBOR = "nearest"
    BICUBIC = "bicubic"
    AREA = "area"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    GAUSSIAN = "gaussian"
    MITCHELLCUBIC = "mitchellcubic"


_METHODS = sorted(value for name, value in vars(ResizeMethod).items() if name.isupper())
_DIRECT = {"bilinear": ResizeBilinear, "bicubic": ResizeBicubic, "nearest": ResizeNearestNeighbor}
_ANTIALIASED = {"bilinear": "triangle", "bicubic": "keyscubic"}


@export("image.resize")
@overloadable
def resize(
    images: Any,
    size: Any,
    method: str = ResizeMethod.BILINEAR,
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Any:
    """An image, or a batch of them, at the [height, width] of `size`. It is float32 unless `nearest`."""
    images = convert_to_tensor(images)
    if images.shape.rank is None:
        raise ValueError(
            "'images' contains no shape. If it comes from `decode_image`, pass `expand_animations=False`."
        )
    if images.shape.rank not in (3, 4):
        raise ValueError(f"'images' must have either 3 or 4 dimensions, got shape {images.shape}.")
    if method not in _METHODS:
        raise ValueError(f"Resize method is not implemented: {method}. Use one of {_METHODS}.")
    try:
        size = convert_to_tensor(size, dtypes.int32)
    except (TypeError, ValueError):
        raise ValueError(f"'size' must be a 1-D int32 Tensor, got {size!r}.") from None
    if not size.shape.is_compatible_with([2]):
        raise ValueError(f"'size' must be a 1-D Tensor of 2 elements: new_height, new_width; got {size}.")

    batch = images if images.shape.rank == 4 else tf.expand_dims(images, 0)
    if preserve_aspect_ratio:
        size = tf.cast(tf.round(tf.reduce_min(_scales(batch, size)) * _float_sides(batch)), dtypes.int32)
    kernel_type = _ANTIALIASED.get(method, method) if antialias else method
    if kernel_type in _DIRECT:
        resized = _DIRECT[method](batch, size, half_pixel_centers=True, name=name)
    elif method == ResizeMethod.AREA:
        resized = ResizeArea(batch, size, name=name)
    else:
        placement = _scales(batch, size), tf.zeros([2])
        resized = ScaleAndTranslate(
            batch, size, *placement, kernel_type=kernel_type, antialias=bool(antialias), name=name
        )
    return resized if images.shape.rank == 4 else tf.squeeze(resized, [0])


def _float_sides(batch: Tensor) -> Any:
    return tf.cast(as_index(dims_of(batch)[1:3]), dtypes.float32)


def _scales(batch: Tensor, size: Tensor) -> Any:
    return tf.cast(size, dtypes.float32) / _float_sides(batch)
