"""What the image formats share: the size limit, and Pillow's decoders on bare compressed data.

Containers are parsed here and not by `PIL.Image.open`, which would make the result depend on Pillow's
global settings, warn about metadata that we never use, and pass some damaged files as whole.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

MAX_PIXELS = 2**27
"""In one file, over all its frames."""


def check_size(kind: str, height: int, width: int, frames: int = 1) -> None:
    if height <= 0 or width <= 0:
        raise ValueError(f"the {kind} header gives an invalid size of {width}x{height} pixels.")
    if height * width * frames > MAX_PIXELS:
        raise ValueError(
            f"the {kind} holds {frames} frame(s) of {width}x{height} pixels, more than the limit of "
            f"{MAX_PIXELS} pixels in one file. Split it or scale it down first."
        )


def truncated(kind: str) -> ValueError:
    return ValueError(f"the {kind} data is truncated: it ends before the image does.")


def fields(kind: str, layout: str, data: bytes, offset: int) -> tuple[Any, ...]:
    """`struct.unpack_from`, where running out of data means a truncated file."""
    try:
        return struct.unpack_from(layout, data, offset)
    except struct.error:
        raise truncated(kind) from None


def decompress(kind: str, mode: str, height: int, width: int, data: bytes, *decoder: Any) -> np.ndarray:
    """[height, width, channels] bytes, in the mode L, P, RGB, RGBX, RGBA or CMYK."""
    from PIL import Image

    if mode == "RGB":
        pixels, image = None, Image.new(mode, (width, height))
    else:
        # In these modes the image shares the array's memory, so no copy is made with the GIL held.
        pixels = np.zeros((height, width, 1 if len(mode) == 1 else 4), np.uint8)
        image = Image.frombuffer(mode, (width, height), pixels, "raw", mode, 0, 1)
    try:
        image.frombytes(data, *decoder)
    except ValueError as error:
        if "not enough" in str(error):
            raise truncated(kind) from None
        raise ValueError(f"the {kind} data is corrupt: {error}.") from None
    return np.asarray(image) if pixels is None else pixels


def with_alpha(pixels: np.ndarray) -> np.ndarray:
    opaque = np.full((*pixels.shape[:-1], 1), np.iinfo(pixels.dtype).max, pixels.dtype)
    return np.concatenate([pixels, opaque], -1)


def first_three(pixels: np.ndarray) -> np.ndarray:
    """`pixels[..., :3]` in an array of its own. Copying by channel is several times faster."""
    return np.stack([pixels[..., channel] for channel in range(3)], -1)
