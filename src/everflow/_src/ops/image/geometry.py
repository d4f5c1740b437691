"""Flipping, turning, cropping and padding images."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.state import state
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import dims_of

ROWS, COLUMNS = -3, -2


def as_images(image: Any) -> Tensor:
    """An image or a batch of them as a tensor, whose rank may be unknown."""
    image = convert_to_tensor(image)
    if image.shape.rank not in (None, 3, 4):
        raise ValueError(f"'image' (shape {image.shape}) must have either 3 or 4 dimensions.")
    return image


def _ranked(image: Any) -> Tensor:
    """As `as_images`, where a tensor of unknown rank is taken for one image."""
    image = as_images(image)
    return tf.ensure_shape(image, [None] * 3) if image.shape.rank is None else image


def check(holds: Any, message: str) -> None:
    """Raises ValueError for a Python condition, and InvalidArgumentError when a tensor's value is false."""
    if isinstance(holds, Tensor):
        if state.graph is None or not static_value(holds):
            tf.debugging.Assert(holds, [message])
    elif not holds:
        raise ValueError(message)


def _size(value: Any) -> Any:
    return tf.cast(value, dtypes.int32) if tf.is_tensor(value) else value


def _at_least_zero(value: Any) -> Any:
    return tf.maximum(value, 0) if tf.is_tensor(value) else max(value, 0)


@export("image.flip_left_right")
def flip_left_right(image: Any) -> Any:
    """The image, or each of a batch, mirrored along its width."""
    return tf.reverse(as_images(image), [COLUMNS])


@export("image.flip_up_down")
def flip_up_down(image: Any) -> Any:
    """The image, or each of a batch, mirrored along its height."""
    return tf.reverse(as_images(image), [ROWS])


@export("image.transpose")
def transpose(image: Any, name: str | None = None) -> Any:
    """The image, or each of a batch, with height and width swapped."""
    return _transposed(_ranked(image), name)


def _transposed(image: Any, name: str | None = None) -> Any:
    if image.shape.rank is None:
        axes = tf.range(tf.rank(image))
        return tf.transpose(image, tf.concat([axes[:ROWS], axes[COLUMNS:-4:-1], axes[-1:]], 0), name=name)
    return tf.transpose(image, [1, 0, 2] if image.shape.rank == 3 else [0, 2, 1, 3], name=name)


@export("image.rot90")
def rot90(image: Any, k: Any = 1, name: str | None = None) -> Any:
    """The image, or each of a batch, after `k` quarter turns anticlockwise."""
    image, k = as_images(image), convert_to_tensor(k, dtypes.int32)
    k.shape.assert_has_rank(0)
    turns = [
        lambda: tf.identity(image),
        lambda: _transposed(flip_left_right(image)),
        lambda: tf.reverse(image, [ROWS, COLUMNS]),
        lambda: flip_left_right(_transposed(image)),
    ]
    known = static_value(k)
    return tf.switch_case(k % 4, turns, name=name or "rot90") if known is None else turns[int(known) % 4]()


def _window(image: Any, top: Any, left: Any, height: Any, width: Any) -> Any:
    *batch, _, _, channels = dims_of(image)
    return tf.slice(image, [*[0] * len(batch), top, left, 0], [*batch, height, width, channels])


@export("image.crop_to_bounding_box")
def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Any:
    """The window of the given size whose top left corner is at the given offsets."""
    image = _ranked(image)
    top, left, height, width = map(_size, (offset_height, offset_width, target_height, target_width))
    old_height, old_width = dims_of(image)[-3:-1]
    for side, offset, target, old in (("width", left, width, old_width), ("height", top, height, old_height)):
        check(offset >= 0, f"offset_{side} must be >= 0.")
        check(target > 0, f"target_{side} must be > 0.")
        check(old >= offset + target, f"{side} must be >= target + offset.")
    return _window(image, top, left, height, width)


@export("image.pad_to_bounding_box")
def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Any:
    """The image at the given offsets on a canvas of zeros of the given size."""
    image = _ranked(image)
    *batch, height, width, _ = dims_of(image)
    sides = (("height", offset_height, target_height, height), ("width", offset_width, target_width, width))
    margins = []
    for side, offset, target, old in sides:
        before, after = _size(offset), _size(target) - _size(offset) - old
        check(before >= 0, f"offset_{side} must be >= 0.")
        check(after >= 0, f"{side} must be <= target - offset.")
        margins.append([before, after])
    padded = tf.pad(image, [*[[0, 0]] * len(batch), *margins, [0, 0]])
    known = [tf.get_static_value(target) for target in (target_height, target_width)]
    padded.set_shape([*image.shape[:-3], *(None if n is None else int(n) for n in known), image.shape[-1]])
    return padded


@export("image.central_crop")
def central_crop(image: Any, central_fraction: Any) -> Any:
    """The middle of the image: `central_fraction` of its height and of its width."""
    image = _ranked(image)
    known = tf.get_static_value(central_fraction)
    fraction = tf.cast(central_fraction, dtypes.float64) if known is None else float(known)
    check((fraction > 0) & (fraction <= 1), "central_fraction must be within (0, 1].")

    def margin(side: Any) -> Any:
        if known is not None and isinstance(side, int):
            return int((side - side * fraction) / 2)
        side = tf.cast(side, dtypes.float64)
        return tf.cast((side - side * fraction) / 2, dtypes.int32)

    height, width = dims_of(image)[-3:-1]
    top, left = margin(height), margin(width)
    return _window(image, top, left, height - 2 * top, width - 2 * left)


def _target(target_height: Any, target_width: Any) -> tuple[Any, Any]:
    check(target_width > 0, "target_width must be > 0.")
    check(target_height > 0, "target_height must be > 0.")
    return _size(target_height), _size(target_width)


@export("image.resize_with_crop_or_pad")
def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Any:
    """The image at the given size, by cropping or padding with zeros evenly on both sides."""
    image, target = _ranked(image), _target(target_height, target_width)
    sides = dims_of(image)[-3:-1]
    excess = [old - new for old, new in zip(sides, target, strict=True)]
    kept = [old - _at_least_zero(extra) for old, extra in zip(sides, excess, strict=True)]
    top, left = (_at_least_zero(extra // 2) for extra in excess)
    cropped = _window(image, top, left, *kept)
    top, left = (_at_least_zero(-extra // 2) for extra in excess)
    return pad_to_bounding_box(cropped, top, left, *target)


@export("image.resize_with_pad")
def resize_with_pad(
    image: Any, target_height: Any, target_width: Any, method: str = "bilinear", antialias: bool = False
) -> Any:
    """The image resized to fit the given size in its own proportions, and centred on zeros."""
    image, target = _ranked(image), _target(target_height, target_width)
    old, new = (tf.cast(tf.stack(sides), dtypes.float32) for sides in (dims_of(image)[-3:-1], list(target)))
    fitted = old / tf.reduce_max(old / new)
    margins = tf.maximum(tf.cast((new - fitted) / 2, dtypes.int32), 0)
    resized = tf.image.resize(image, tf.cast(fitted, dtypes.int32), method, antialias=antialias)
    return pad_to_bounding_box(resized, margins[0], margins[1], *target)
