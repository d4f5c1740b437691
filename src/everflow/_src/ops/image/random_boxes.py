"""Random crop windows that cover enough of an object: `sample_distorted_bounding_box`."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from everflow._src.core.config import settings
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.kernels import philox
from everflow._src.ops.families import INDEX, INTEGER
from everflow._src.ops.random_seed import OpStream, seed_attrs, unseeded_attrs
from everflow._src.ops.random_stateless import unsigned_parts

_INPUTS = "image_size: T, bounding_boxes: float32, min_object_covered: float32"
_OUTPUTS = "begin: T, size: T, bboxes: float32"
_DEFAULTS: dict[str, Any] = {
    "aspect_ratio_range": (0.75, 1.33),
    "area_range": (0.05, 1.0),
    "max_attempts": 100,
    "use_image_if_no_bounding_boxes": False,
}

Window = tuple[int, int, int, int]  # top, left, bottom, right


def _words(stream: philox.Stream) -> Iterator[int]:
    while True:
        yield from philox.words(np, stream, philox.WORDS_PER_BLOCK).tolist()
        stream = stream.skip(1)


def _below(words: Iterator[int], limit: int) -> int:
    """An even draw from [0, limit). The few words that would favour some results are passed over."""
    return next(word for word in words if word >= 2**32 % limit) % limit


def _attempt(words: Iterator[int], height: int, width: int, ratios: Any, areas: Any) -> Window | None:
    """One try at a window. The arithmetic is in float32, so that a seed gives TensorFlow's window."""
    ratio = np.float32((next(words) & 0x7FFFFF) / 2**23) * (ratios[1] - ratios[0]) + ratios[0]
    least, most = areas * width * height
    if least > most:
        return None
    tallest = round(np.sqrt(most / ratio))
    if round(tallest * ratio) > width:
        tallest = int((width + 0.5 - 1e-7) / float(ratio))
        tallest -= round(tallest * ratio) > width
    tallest = min(tallest, height)
    rows = min(round(np.sqrt(least / ratio)), tallest)
    if rows < tallest:
        rows += _below(words, tallest - rows + 1)
    if rows * round(rows * ratio) < least:
        rows += 1
    if rows * round(rows * ratio) > most:
        rows -= 1
    columns = round(rows * ratio)
    if not (least <= rows * columns <= most and 0 < rows <= height and 0 < columns <= width):
        return None
    top = _below(words, height - rows) if rows < height else 0
    left = _below(words, width - columns) if columns < width else 0
    return top, left, top + rows, left + columns


def _covers(window: Window, box: Window, share: Any) -> bool:
    area = (box[2] - box[0]) * (box[3] - box[1])
    rows, columns = (max(min(window[i + 2], box[i + 2]) - max(window[i], box[i]), 0) for i in (0, 1))
    return area >= 1 and np.float32(rows * columns) / np.float32(area) >= share


def _sample(
    stream: philox.Stream,
    image_size: Any,
    boxes: Any,
    covered: Any,
    aspect_ratio_range: tuple[float, ...],
    area_range: tuple[float, ...],
    max_attempts: int,
    use_image_if_no_bounding_boxes: bool,
) -> list[np.ndarray]:
    ratios, areas = np.array(aspect_ratio_range, np.float32), np.array(area_range, np.float32)
    if ratios.shape != (2,) or not (np.isfinite(ratios).all() and ratios.min() > 0):
        raise ValueError(f"`aspect_ratio_range` must be two positive numbers, got {aspect_ratio_range}.")
    if areas.shape != (2,) or not 0 < areas.min() <= areas.max() <= 1:
        raise ValueError(f"`area_range` must be two numbers in (0, 1], got {area_range}.")
    if max_attempts <= 0 or covered.ndim or covered < 0:
        raise ValueError("`max_attempts` must be positive, and `min_object_covered` a scalar of 0 or more.")
    if image_size.shape != (3,) or image_size[:2].min() <= 0:
        raise ValueError(f"`image_size` must be [height, width, channels], got {image_size.tolist()}.")
    if boxes.ndim != 3 or boxes.shape[2] != 4 or not ((boxes >= 0) & (boxes <= 1)).all():
        raise ValueError(f"`bounding_boxes` must be [batch, boxes, 4] in [0, 1], got {boxes}.")
    if not boxes.size and not use_image_if_no_bounding_boxes:
        raise ValueError("No bounding boxes were given. Pass some, or `use_image_if_no_bounding_boxes=True`.")

    height, width = image_size[:2].tolist()
    whole, sides = (0, 0, height, width), np.array([height, width] * 2, np.float32)
    objects = (boxes.reshape(-1, 4) * sides).astype(int).tolist() or [whole]
    words = _words(stream)
    windows = (_attempt(words, height, width, ratios, areas) for _ in range(max_attempts))
    fitting = (w for w in windows if w and any(_covers(w, box, covered) for box in objects))
    top, left, bottom, right = window = next(fitting, whole)
    begin, size = np.array([[top, left, 0], [bottom - top, right - left, -1]]).astype(image_size.dtype)
    return [begin, size, np.array([[window]], np.float32) / sides]


def _window_shapes(*inputs: Any, **attrs: Any) -> list[list[int]]:
    return [[3], [3], [1, 1, 4]]


def _reserve(blocks: int, _stream: OpStream, **seeds: int) -> np.ndarray:
    return np.array(_stream.reserve(np, blocks), np.uint64)


# The stateful form is two ops, so that a parallel map can draw in order and search on any thread.
_ReserveRandomBlocks = Op(
    "_ReserveRandomBlocks",
    " -> stream: uint64",
    numpy=_reserve,
    shape=lambda **attrs: [3],
    grad=no_gradient,
    stateful=True,
)
_SampleDistortedBoundingBox = Op(
    "_SampleDistortedBoundingBox",
    f"{_INPUTS}, stream: uint64 -> {_OUTPUTS}",
    types={"T": INTEGER},
    defaults=_DEFAULTS,
    numpy=lambda *values, **attrs: _sample(philox.Stream(*values[3].tolist()), *values[:3], **attrs),
    shape=_window_shapes,
    grad=no_gradient,
)
StatelessSampleDistortedBoundingBox = Op(
    "StatelessSampleDistortedBoundingBox",
    f"{_INPUTS}, seed: Tseed -> {_OUTPUTS}",
    types={"T": INTEGER, "Tseed": INDEX},
    defaults=_DEFAULTS,
    shape=_window_shapes,
    grad=no_gradient,
)


@StatelessSampleDistortedBoundingBox.rule("numpy")
def _sample_stateless(image_size: Any, boxes: Any, covered: Any, seed: Any, **attrs: Any) -> Any:
    if seed.shape != (2,):
        raise ValueError(f"`seed` must have shape [2], got {list(seed.shape)}.")
    return _sample(philox.scrambled(*unsigned_parts(np, seed)), image_size, boxes, covered, **attrs)


_Sampled = collections.namedtuple("_Sampled", ["begin", "size", "bboxes"])


def _attrs(*given: Any) -> dict[str, Any]:
    return {
        name: default if value is None else type(default)(value)
        for (name, default), value in zip(_DEFAULTS.items(), given, strict=True)
    }


@export("image.sample_distorted_bounding_box")
def sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: Any = 0,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> Any:
    """`begin` and `size` for `tf.slice` of a random window that covers part of a box, and its corners.

    A `seed` of 0 gives other windows on every run, whatever the global seed.
    """
    attrs = _attrs(aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes)
    image_size = convert_to_tensor(image_size)
    if seed:
        seeds = seed_attrs(seed, _SampleDistortedBoundingBox, image_size.dtype, *attrs.values())
    elif settings.deterministic_ops:
        raise ValueError("sample_distorted_bounding_box needs a non-zero `seed` when determinism is enabled.")
    else:
        seeds = unseeded_attrs()
    stream = _ReserveRandomBlocks(blocks=max(attrs["max_attempts"], 0), **seeds)
    inputs = image_size, bounding_boxes, min_object_covered, stream
    return _Sampled(*_SampleDistortedBoundingBox(*inputs, name=name, **attrs))


@export("image.stateless_sample_distorted_bounding_box")
def stateless_sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: Any,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> Any:
    """`sample_distorted_bounding_box`, decided by a `seed` of two integers."""
    attrs = _attrs(aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes)
    inputs = image_size, bounding_boxes, min_object_covered, seed
    return _Sampled(*StatelessSampleDistortedBoundingBox(*inputs, name=name, **attrs))
