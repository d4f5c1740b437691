"""JPEG XL on arrays. libjxl does the work, through the optional package `imagecodecs`."""

from __future__ import annotations

import numpy as np

from everflow._src.core import errors
from everflow._src.ops.image import raster

_CODESTREAM, _CONTAINER = b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"
MAGICS = (_CODESTREAM, _CONTAINER)
_WIDTH_TO_HEIGHT = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_LONGEST_SIZE_HEADER = 11


def _codestream_start(data: bytes) -> bytes:
    """The bytes that hold the image's size. A container may divide them between its boxes."""
    if data.startswith(_CODESTREAM):
        return data[:_LONGEST_SIZE_HEADER]
    start, offset = b"", 0
    while len(start) < _LONGEST_SIZE_HEADER:
        (length, kind), header = raster.fields("JPEG XL", ">I4s", data, offset), 8
        if length == 1:
            (length,), header = raster.fields("JPEG XL", ">Q", data, offset + 8), 16
        end = offset + max(length, header) if length else len(data)
        if kind in (b"jxlc", b"jxlp"):
            body = offset + header + 4 * (kind == b"jxlp")
            start += data[body : min(end, body + _LONGEST_SIZE_HEADER)]
        offset = end
    return start


def read_size(data: bytes) -> tuple[int, int]:
    """The height and width that the header states."""
    bits = int.from_bytes(_codestream_start(data)[len(_CODESTREAM) :], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def side() -> int:
        return 8 * (take(5) + 1) if is_small else take((9, 13, 18, 30)[take(2)]) + 1

    is_small = take(1)
    height, ratio = side(), take(3)
    if not ratio:
        return height, side()
    numerator, denominator = _WIDTH_TO_HEIGHT[ratio - 1]
    return height, height * numerator // denominator


def decode(data: bytes, channels: int) -> np.ndarray:
    """[height, width, channels] of uint8. Of an animation it gives the first frame."""
    raster.check_size("JPEG XL", *read_size(data))
    try:
        import imagecodecs
    except ImportError:
        message = "Decoding JPEG XL needs the package imagecodecs: pip install 'everflow[jxl]'."
        raise errors.fail(errors.UnimplementedError, message) from None
    try:
        pixels = np.atleast_3d(imagecodecs.jpegxl_decode(data, index=0))
    except (RuntimeError, ValueError, IndexError) as error:
        raise ValueError(f"the JPEG XL data is corrupt or truncated: {error}.") from None
    if channels not in (0, pixels.shape[-1]):
        raise ValueError(f"the JPEG XL has {pixels.shape[-1]} channels, but `channels` is {channels}.")
    if pixels.dtype == np.uint8:
        return pixels
    shares = pixels / np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else pixels.astype(np.float32)
    return np.rint(np.clip(shares, 0, 1) * 255).astype(np.uint8)
