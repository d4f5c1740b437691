"""The geometry of a window that slides over the spatial axes of channels-last images."""

from collections.abc import Sequence
from typing import NamedTuple

from everflow._src.kernels.plan import Shape


class Window(NamedTuple):
    """Each field has one entry for each spatial axis. Padding is a (before, after) pair."""

    size: Shape
    strides: Shape
    dilations: Shape
    padding: tuple[tuple[int, int], ...]

    @property
    def spans(self) -> Shape:
        """How many pixels the dilated window reaches across."""
        return tuple(
            (size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations, strict=True)
        )

    def padded_size(self, image_size: Sequence[int]) -> Shape:
        return tuple(size + sum(padding) for size, padding in zip(image_size, self.padding, strict=True))

    def output_size(self, image_size: Sequence[int]) -> Shape:
        axes = zip(self.padded_size(image_size), self.spans, self.strides, strict=True)
        return tuple(max(0, (size - span) // stride + 1) for size, span, stride in axes)

    def output_shape(self, images: Shape, channels: int) -> Shape:
        return (images[0], *self.output_size(images[1:-1]), channels)
