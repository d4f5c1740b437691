"""GIF, BMP and WebP on arrays."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from everflow._src.ops.image import raster

_EXTENSION, _IMAGE, _TRAILER, _GRAPHIC_CONTROL = 0x21, 0x2C, 0x3B, 0xF9
_UNCOMPRESSED, _BIT_FIELDS = 0, 3


class _Frame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    is_interlaced: bool
    palette: bytes
    transparent: int  # an index into the palette, or -1
    codes: bytes  # the size of a code, then the blocks of them


def decode_gif(data: bytes, first_only: bool) -> np.ndarray:
    """[frames, height, width, 3]. Each frame is drawn over the one before, and the first over black."""
    frames = list(_gif_frames(data))
    if not frames:
        raise ValueError("the GIF holds no image.")
    height, width = max(frame.height for frame in frames), max(frame.width for frame in frames)
    frames = frames[:1] if first_only else frames
    raster.check_size("GIF", height, width, len(frames))
    output = np.zeros((len(frames), height, width, 3), np.uint8)
    for number, frame in enumerate(frames):
        raster.check_size("GIF", frame.height, frame.width)
        decoder = ("gif", frame.codes[0], frame.is_interlaced)
        indices = raster.decompress("GIF", "P", frame.height, frame.width, frame.codes[1:], *decoder)
        if number:
            output[number] = output[number - 1]
        fills_all = (frame.height, frame.width) == (height, width)
        top, left = (0, 0) if fills_all else (frame.top, frame.left)
        window = output[number, top : top + frame.height, left : left + frame.width]
        indices = indices[: window.shape[0], : window.shape[1]]
        colors = np.frombuffer(frame.palette, np.uint8).reshape(-1, 3)
        is_drawn = indices != frame.transparent
        if not len(colors) or indices.max(initial=0, where=is_drawn) >= len(colors):
            raise ValueError(f"the GIF data is corrupt: frame {number} uses a colour outside its palette.")
        np.copyto(window, colors.take(indices[..., 0], 0, mode="clip"), where=is_drawn)
    return output


def _gif_frames(data: bytes) -> Iterator[_Frame]:
    def byte(position: int) -> int:
        return raster.fields("GIF", "B", data, position)[0]

    def palette(flags: int, start: int) -> tuple[bytes, int]:
        end = start + (6 << (flags & 7) if flags & 0x80 else 0)
        return data[start:end], end

    def past_blocks(position: int) -> int:
        while length := byte(position):
            position += 1 + length
        return position + 1

    shared, position = palette(byte(10), 13)
    transparent = -1
    while (kind := byte(position)) != _TRAILER:
        if kind == _EXTENSION:
            if byte(position + 1) == _GRAPHIC_CONTROL:
                transparent = byte(position + 6) if byte(position + 3) & 1 else -1
            position = past_blocks(position + 2)
        elif kind == _IMAGE:
            left, top, width, height, flags = raster.fields("GIF", "<4HB", data, position + 1)
            own, start = palette(flags, position + 10)
            position = past_blocks(start + 1)
            codes = data[start:position]
            yield _Frame(left, top, width, height, bool(flags & 0x40), own or shared, transparent, codes)
            transparent = -1
        else:
            raise ValueError(f"the GIF data is corrupt: there is an unknown block at byte {position}.")


def decode_bmp(data: bytes, channels: int) -> np.ndarray:
    """[height, width, channels]. As in TensorFlow, 8-bit values are gray levels, whatever the palette."""
    start, _, width, height, _, bits, compression = raster.fields("BMP", "<IIiiHHI", data, 10)
    if bits not in (8, 24, 32) or compression not in (_UNCOMPRESSED, _BIT_FIELDS):
        raise ValueError(
            f"a BMP must be uncompressed with 8, 24 or 32 bits a pixel, but this one has {bits} bits "
            f"and compression {compression}."
        )
    raster.check_size("BMP", abs(height), width)
    count, stride = bits // 8, (width * bits + 31) // 32 * 4
    if start + abs(height) * stride > len(data):
        raise raster.truncated("BMP")
    rows = np.frombuffer(data, np.uint8, abs(height) * stride, start).reshape(-1, stride)
    pixels = rows[:: -1 if height > 0 else 1, : width * count].reshape(-1, width, count)
    channels = channels or count
    if channels == 1 and count > 1:
        raise ValueError("a colour BMP cannot be decoded to 1 channel. Use `tf.image.rgb_to_grayscale`.")
    pixels = pixels.take(([0, 0, 0] if count == 1 else [2, 1, 0, 3][:count])[:channels], -1)
    return raster.with_alpha(pixels) if pixels.shape[2] < channels else pixels


def decode_webp(data: bytes, channels: int, first_only: bool) -> np.ndarray:
    """[frames, height, width, channels]."""
    from PIL import Image, WebPImagePlugin

    length, kind, header = raster.fields("WebP", "<I4x4s4x10s", data.ljust(30, b"\0"), 4)
    if length + 8 > len(data):
        raise raster.truncated("WebP")
    if kind == b"VP8X":  # the other kinds cannot be larger than 16384 on a side
        raster.check_size(
            "WebP", int.from_bytes(header[7:], "little") + 1, int.from_bytes(header[4:7], "little") + 1
        )
    try:
        image = WebPImagePlugin.WebPImageFile(io.BytesIO(data))
        count = 1 if first_only else image.n_frames
        raster.check_size("WebP", image.height, image.width, count)
        if channels == 1:
            raise ValueError("a WebP decodes to 3 or 4 channels, but `channels` is 1.")
        channels = channels or (4 if image.is_animated else len(image.mode))
        output = np.empty((count, image.height, image.width, channels), np.uint8)
        for number in range(count):
            image.seek(number)
            output[number] = image.convert("RGBA"[:channels])
    except (OSError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"the WebP data is corrupt: {error}.") from None
    return output
