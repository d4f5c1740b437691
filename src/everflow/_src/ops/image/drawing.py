"""Drawing the outlines of boxes on images."""

from __future__ import annotations

from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.ops.families import same_shape

_DEFAULT_HALVES = ("220", "002", "200", "020", "101", "110", "100", "001", "022", "202")  # red, green, blue
_DEFAULT_COLORS = np.array([[*map(int, color), 2] for color in _DEFAULT_HALVES], np.float32) / 2


def _draw(images: Any, boxes: Any, colors: Any) -> np.ndarray:
    if images.ndim != 4 or images.shape[3] not in (1, 3, 4):
        raise ValueError(f"`images` must be [batch, height, width, 1, 3 or 4], got {list(images.shape)}.")
    count, height, width, channels = images.shape
    if boxes.ndim != 3 or boxes.shape[::2] != (count, 4):
        raise ValueError(f"`boxes` must be [{count}, boxes, 4], got {list(boxes.shape)}.")
    colors = colors if colors.size else _DEFAULT_COLORS
    if colors.ndim != 2 or colors.shape[1] < channels:
        raise ValueError(f"`colors` must be [colors, {channels} or more], got {list(colors.shape)}.")
    drawn = images.copy()
    corners = (boxes * np.array([height - 1, width - 1] * 2, np.float32)).astype(np.int64).tolist()
    for image, outlines in zip(drawn, corners, strict=True):
        for number, (top, left, bottom, right) in enumerate(outlines):
            if max(top, 0) > bottom or max(left, 0) > right:
                continue
            color = colors[number % len(colors), :channels]
            image[[y for y in (top, bottom) if 0 <= y < height], max(left, 0) : right + 1] = color
            image[max(top, 0) : bottom + 1, [x for x in (left, right) if 0 <= x < width]] = color
    return drawn


DrawBoundingBoxesV2 = Op(
    "DrawBoundingBoxesV2",
    "images: T, boxes: float32, colors: float32 -> output: T",
    types={"T": {dtypes.float16, dtypes.float32}},
    numpy=_draw,
    shape=same_shape,
    grad=no_gradient,
)


@export("image.draw_bounding_boxes")
def draw_bounding_boxes(images: Any, boxes: Any, colors: Any, name: str | None = None) -> Any:
    """The images with the outline of each box [y1, x1, y2, x2], taking the `colors` in turn."""
    colors = _DEFAULT_COLORS if colors is None else colors
    return DrawBoundingBoxesV2(images, boxes, colors, name=name)
