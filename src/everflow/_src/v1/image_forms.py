"""The TensorFlow 1 forms of `tf.image`, which do not sample at the centres of pixels."""

from __future__ import annotations

import functools
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.op import registry
from everflow._src.ops.image import resizing  # noqa: F401  (defines the ops)
from everflow._src.v1.older_forms import older


@export("compat.v1.image.ResizeMethod")
class ResizeMethod:
    """The ways to resize an image."""

    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


_OP_TYPES = ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea")
_METHOD_NAMES = ("bilinear", "nearest", "bicubic", "area")


def _resize(
    op_type: str,
    images: Any,
    size: Any,
    align_corners: bool = False,
    name: Any = None,
    half_pixel_centers: bool = False,
) -> Any:
    return registry[op_type](
        images, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers, name=name
    )


def _resize_function(method: int) -> Any:
    function = functools.partial(_resize, _OP_TYPES[method])
    function.__doc__ = f"A batch of images at another `size`, by the {_METHOD_NAMES[method]} method."
    return function


resize_bilinear = export("compat.v1.image.resize_bilinear")(_resize_function(ResizeMethod.BILINEAR))
resize_nearest_neighbor = export("compat.v1.image.resize_nearest_neighbor")(
    _resize_function(ResizeMethod.NEAREST_NEIGHBOR)
)
resize_bicubic = export("compat.v1.image.resize_bicubic")(_resize_function(ResizeMethod.BICUBIC))
crop_and_resize = export("compat.v1.image.crop_and_resize")(
    older(
        tf.image.crop_and_resize,
        "image, boxes, box_ind:box_indices, crop_size, method, extrapolation_value, name, box_indices",
    )
)
draw_bounding_boxes = export("compat.v1.image.draw_bounding_boxes")(
    older(tf.image.draw_bounding_boxes, "images, boxes, name, colors")
)
extract_patches = export("compat.v1.image.extract_patches")(tf.image.extract_patches)


@export("compat.v1.image.resize_area")
def resize_area(images: Any, size: Any, align_corners: bool = False, name: str | None = None) -> Any:
    """Each new pixel is the mean of the area that it covers."""
    return registry["ResizeArea"](images, size, align_corners=align_corners, name=name)


@export("compat.v1.image.resize")
def resize(
    images: Any,
    size: Any,
    method: Any = 0,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: Any = None,
) -> Any:
    """Resizes an image, or a batch of them. Those that have the size already are left as they are."""
    if method not in (*range(4), *_METHOD_NAMES):
        raise ValueError(f"Resize method is not implemented: {method!r}.")
    images, size = tf.convert_to_tensor(images), tf.convert_to_tensor(size, tf.int32)
    if images.shape.rank not in (3, 4):
        raise ValueError(f"'images' must have either 3 or 4 dimensions, got shape {images.shape}.")
    if preserve_aspect_ratio:
        present = tf.cast(tf.shape(images)[-3:-1], tf.float32)
        size = tf.cast(tf.round(present * tf.reduce_min(tf.cast(size, tf.float32) / present)), tf.int32)
    if (known := tf.get_static_value(size)) is not None and images.shape[-3:-1].as_list() == known.tolist():
        return images
    op = registry[_OP_TYPES[_METHOD_NAMES.index(method) if isinstance(method, str) else method]]
    with tf.name_scope(name or "resize"):
        resized = op(images if images.shape.rank == 4 else images[None], size, align_corners=align_corners)
        return resized if images.shape.rank == 4 else tf.squeeze(resized, [0])
