"""Reading many regions of images at once. These are gathers, which gives them their gradients."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.families import dims_of
from everflow._src.ops.image.geometry import check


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


@export("image.extract_patches")
def extract_patches(
    images: Any, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None
) -> Any:
    """The pixels under a sliding window, flattened into the last axis. Sizes are [1, rows, columns, 1]."""
    for label, steps in (("sizes", sizes), ("strides", strides), ("rates", rates)):
        if len(steps) != 4 or steps[0] != 1 or steps[3] != 1 or min(steps) < 1:
            raise ValueError(f"`{label}` must be [1, rows, columns, 1] and positive, got {steps}.")
    if padding not in ("SAME", "VALID"):
        raise ValueError(f"`padding` must be 'SAME' or 'VALID', got {padding!r}.")
    images = tf.ensure_shape(images, [None] * 4)
    dims = dims_of(images)
    margins, windows, counts = [], [], []
    for axis in (1, 2):
        side, stride, span = dims[axis], strides[axis], (sizes[axis] - 1) * rates[axis] + 1
        count = (side + stride - (1 if padding == "SAME" else span)) // stride
        missing = tf.maximum((count - 1) * stride + span - side, 0) if padding == "SAME" else 0
        margins.append([missing // 2, missing - missing // 2])
        windows.append(tf.range(count)[:, None] * stride + tf.range(sizes[axis]) * rates[axis])
        counts.append(count)
    padded = tf.pad(images, [[0, 0], *margins, [0, 0]]) if padding == "SAME" else images
    patches = tf.gather(tf.gather(padded, windows[1], axis=2), windows[0], axis=1)
    shape = [dims[0], *counts, sizes[1] * sizes[2] * dims[3]]
    return tf.reshape(tf.transpose(patches, [0, 1, 3, 2, 4, 5]), shape, name=name)
