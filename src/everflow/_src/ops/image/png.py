"""PNG on arrays, in every bit depth and colour type."""

from __future__ import annotations

import struct
import zlib

import numpy as np

from everflow._src.ops.image import raster

MAGIC = b"\x89PNG\r\n\x1a\n"

_GRAY, _RGB, _PALETTE, _GRAY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_SAMPLES = {_GRAY: 1, _RGB: 3, _PALETTE: 1, _GRAY_ALPHA: 2, _RGBA: 4}
_DEPTHS = {_GRAY: (1, 2, 4, 8, 16), _PALETTE: (1, 2, 4, 8)}
_USED_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
# The first column and row of each pass of an interlaced image, and its steps.
_PASSES = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_GRAY_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)  # in 15 fractional bits
_PAETH = 4


def decode(data: bytes, channels: int, wide: bool) -> np.ndarray:
    """[height, width, channels] of uint16 if `wide`, else of uint8."""
    chunks = _chunks(data)
    width, height, depth, color, *methods, interlace = raster.fields("PNG", ">IIBBBBB", chunks[b"IHDR"], 0)
    if color not in _SAMPLES or depth not in _DEPTHS.get(color, (8, 16)) or any(methods) or interlace > 1:
        raise ValueError(f"the PNG header is invalid (colour type {color}, {depth} bits).")
    raster.check_size("PNG", height, width)
    pixels = _samples(chunks[b"IDAT"], height, width, depth, _SAMPLES[color], interlace)
    transparency = chunks[b"tRNS"]
    if color == _PALETTE:
        pixels = _looked_up(pixels[..., 0], chunks[b"PLTE"], transparency)
    channels = channels or pixels.shape[2]
    alpha = None
    if pixels.shape[2] % 2 == 0:
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
    elif channels % 2 == 0 and len(transparency) == 2 * pixels.shape[2]:
        is_opaque = (pixels != np.frombuffer(transparency, ">u2")).any(-1, keepdims=True)
        alpha = is_opaque.astype(pixels.dtype) * np.iinfo(pixels.dtype).max
    if color == _GRAY and depth < 8:
        pixels = pixels * (255 // (2**depth - 1))
    if channels < 3 and pixels.shape[2] == 3:
        rounding = 1 << 14 if depth == 16 else 0
        pixels = ((pixels @ _GRAY_WEIGHTS + rounding) >> 15).astype(pixels.dtype)[..., None]
    elif channels >= 3 and pixels.shape[2] == 1:
        pixels = pixels.repeat(3, -1)
    if channels % 2 == 0:
        pixels = raster.with_alpha(pixels) if alpha is None else np.concatenate([pixels, alpha], -1)
    if wide == (depth == 16):
        return np.ascontiguousarray(pixels)
    return pixels.astype(np.uint16) * 257 if wide else (pixels >> 8).astype(np.uint8)


def _chunks(data: bytes) -> dict[bytes, bytes]:
    """The contents of the chunks that decide the pixels, once their checksums are verified."""
    parts: dict[bytes, list[bytes]] = {name: [] for name in _USED_CHUNKS}
    position = len(MAGIC)
    while not parts[b"IEND"]:
        length, name = raster.fields("PNG", ">I4s", data, position)
        (checksum,) = raster.fields("PNG", ">I", data, position + 8 + length)
        if name in parts:
            body = data[position + 8 : position + 8 + length]
            if zlib.crc32(body, zlib.crc32(name)) != checksum:
                raise ValueError(f"the PNG data is corrupt: its {name.decode()} chunk fails its checksum.")
            parts[name].append(body)
        elif not (name.isalpha() and name[:1].islower()):
            raise ValueError(f"the PNG data is corrupt: it has an unknown critical chunk {name!r}.")
        position += 12 + length
    return {name: b"".join(bodies) for name, bodies in parts.items()}


def _samples(stream: bytes, height: int, width: int, depth: int, count: int, interlace: int) -> np.ndarray:
    """The values as they are stored, [height, width, count]."""
    expected = 0
    for left, top, across, down in _PASSES if interlace else [(0, 0, 1, 1)]:
        if columns := len(range(left, width, across)):
            expected += len(range(top, height, down)) * (1 + -(-columns * count * depth // 8))
    # Pillow takes a stream that ends early for a whole image, so it gets one of a length that we checked.
    inflater = zlib.decompressobj()
    try:
        rows = inflater.decompress(stream, expected + 1)
    except zlib.error as error:
        raise ValueError(f"the PNG data is corrupt: {error}.") from None
    if len(rows) < expected:
        raise raster.truncated("PNG")
    stored = zlib.compress(rows, 0)

    def unfiltered(mode: str, layout: str) -> np.ndarray:
        return raster.decompress("PNG", mode, height, width, stored, "zip", layout, interlace)

    if depth < 8:
        return unfiltered("P", f"P;{depth}")
    if depth == 16 and count > 2:
        # Pillow keeps one byte of each sample, so it is asked for each in turn.
        mode = "RGBA"[:count]
        high, low = (unfiltered(mode, f"{mode};16{order}") for order in "BL")
        return high.astype(np.uint16) << 8 | low
    pixel_bytes = count * depth // 8
    if pixel_bytes == 1:
        return unfiltered("L", "L")
    if pixel_bytes == 2:
        octets = np.ascontiguousarray(unfiltered("RGBA", "LA")[..., 2:])
    elif pixel_bytes == 3:
        octets = raster.first_three(unfiltered("RGBX", "RGB"))
    else:
        octets = unfiltered("RGBA", "RGBA")
    return octets.view(">u2").astype(np.uint16) if depth == 16 else octets


def _looked_up(indices: np.ndarray, palette: bytes, transparency: bytes) -> np.ndarray:
    if not 0 < len(palette) <= 3 * 256 or len(palette) % 3:
        raise ValueError(f"the PNG data is corrupt: its palette has {len(palette)} bytes.")
    colors = np.frombuffer(palette.ljust(3 * 256, b"\0"), np.uint8).reshape(256, 3)
    if transparency:
        colors = np.column_stack([colors, np.frombuffer(transparency[:256].ljust(256, b"\xff"), np.uint8)])
    return colors.take(indices, 0)


def encode(image: np.ndarray, compression: int) -> bytes:
    """Written directly, since Pillow has no modes for colour in 16 bits."""
    height, width, count = image.shape
    color = {1: _GRAY, 2: _GRAY_ALPHA, 3: _RGB, 4: _RGBA}[count]
    octets = np.ascontiguousarray(image, image.dtype.newbyteorder(">")).view(np.uint8)
    rows = np.insert(_paeth_residuals(octets).reshape(height, -1), 0, _PAETH, axis=1)
    header = struct.pack(">IIBBBBB", width, height, 8 * image.itemsize, color, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes(), compression), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return MAGIC + b"".join(framed)


def _paeth_residuals(octets: np.ndarray) -> np.ndarray:
    padded = np.pad(octets, [(1, 0), (1, 0), (0, 0)]).astype(np.int16)
    left, above, corner = padded[1:, :-1], padded[:-1, 1:], padded[:-1, :-1]
    to_left, to_above, to_corner = abs(above - corner), abs(left - corner), abs(left + above - 2 * corner)
    other = np.where(to_above <= to_corner, above, corner)
    return octets - np.where((to_left <= to_above) & (to_left <= to_corner), left, other).astype(np.uint8)
