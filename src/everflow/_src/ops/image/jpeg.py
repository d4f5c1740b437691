"""JPEG on arrays, with TensorFlow's pixels.

TensorFlow's default is libjpeg's fast DCT with smoothed chroma, a pair that simplejpeg offers and Pillow does
not. Pillow decodes the rare layouts that simplejpeg does not take, and tells damage from harmless flaws.
"""

from __future__ import annotations

import contextlib
import functools
import io
import re
import struct
from typing import Any, NamedTuple

import numpy as np

from everflow._src.ops.image import raster

MAGIC = b"\xff\xd8\xff"
MAX_SCANS = 1000
"""Each scan of a progressive file costs a pass over the whole image, however few bytes it has."""

_MARKER = re.compile(rb"\xff[^\x00\xff\x01\xd0-\xd8]")
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BASELINE, _END, _SCAN, _JFIF, _ADOBE = 0xC0, 0xD9, 0xDA, 0xE0, 0xEE
_TABLES = (0xC4, 0xDB)
_LONGEST_SIDE = 65500
# The sampling factors of luma and of chroma that libjpeg-turbo's simple interface knows.
_USUAL_SAMPLINGS = {(luma, (1, 1)) for luma in ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1))} | {
    ((2, 2), (1, 2)),
    ((2, 2), (2, 1)),
}


class Header(NamedTuple):
    height: int
    width: int
    sampling: list[tuple[int, int]]  # for each component, across and down
    is_ycbcr: bool
    is_adobe: bool
    scans: int


def read_header(data: bytes) -> Header:
    if not data.startswith(MAGIC):
        raise ValueError(f"Invalid JPEG data: it starts with {data[:8]!r}, not with {MAGIC!r}.")
    frame, transform, is_jfif, is_baseline, scans, position = b"", None, False, False, 0, 2
    while (found := _MARKER.search(data, position)) and (marker := data[(start := found.end()) - 1]) != _END:
        position = start + (int.from_bytes(data[start : start + 2]) or 2)
        if marker in _TABLES:
            continue
        body = data[start + 2 : position]
        if marker in _FRAME_MARKERS and not frame:
            frame, is_baseline = body, marker == _BASELINE
        elif marker == _SCAN:
            scans += 1
            if is_baseline and body[:1] == frame[5:6]:
                break  # a sequential scan of all the components is the only one
        elif marker == _JFIF and not scans:
            is_jfif |= body.startswith(b"JFIF\0")
        elif marker == _ADOBE and not scans and body.startswith(b"Adobe") and len(body) >= 12:
            transform = body[11]
    if not scans or not frame:
        raise ValueError("the JPEG data is truncated or corrupt: it has no complete header.")
    precision, height, width, count = raster.fields("JPEG", ">BHHB", frame, 0)
    if precision != 8 or count not in (1, 3, 4) or len(frame) != 6 + 3 * count:
        raise ValueError(
            f"a JPEG must have 1, 3 or 4 components of 8 bits, but its header gives {count} of "
            f"{precision} bits in {len(frame)} bytes."
        )
    is_rgb = not is_jfif and (frame[6::3] == b"RGB" if transform is None else transform == 0)
    sampling = [divmod(factors, 16) for factors in frame[7::3]]
    return Header(height, width, sampling, count == 3 and not is_rgb, transform is not None, scans)


def decode(
    data: bytes,
    channels: int,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
) -> np.ndarray:
    if ratio not in (1, 2, 4, 8):
        raise ValueError(f"`ratio` must be 1, 2, 4 or 8, got {ratio}.")
    if dct_method not in ("", "INTEGER_FAST", "INTEGER_ACCURATE"):
        raise ValueError(
            f"`dct_method` must be '', 'INTEGER_FAST' or 'INTEGER_ACCURATE', got {dct_method!r}."
        )
    if channels not in (0, 1, 3):
        raise ValueError(f"a JPEG decodes to 1 or 3 channels, but `channels` is {channels}.")
    header = read_header(data)
    raster.check_size("JPEG", header.height, header.width)
    if header.scans > MAX_SCANS:
        raise ValueError(f"the JPEG has {header.scans} scans, more than the limit of {MAX_SCANS}.")
    if try_recover_truncated:
        data += bytes([0xFF, _END])
    is_gray = channels == 1 or (channels == 0 and len(header.sampling) == 1)
    try:
        return _pixels(data, header, is_gray, ratio, fancy_upscaling, dct_method != "INTEGER_ACCURATE")
    except ValueError as error:
        if acceptable_fraction < 1 and not try_recover_truncated:
            raise ValueError(
                f"{error} `acceptable_fraction` is supported only with `try_recover_truncated=True`."
            ) from None
        raise


def _pixels(data: bytes, header: Header, is_gray: bool, ratio: int, smooth: bool, fast: bool) -> np.ndarray:
    import simplejpeg

    if not _is_usual(header, ratio):
        return _pixels_from_pillow(data, header, is_gray, ratio, smooth, fast)
    decompress = functools.partial(
        simplejpeg.decode_jpeg,
        data,
        "GRAY" if is_gray else "RGB",
        fastdct=fast,
        fastupsample=not smooth,
        min_height=-(-header.height // ratio),
        min_width=-(-header.width // ratio),
        min_factor=ratio,
    )
    with contextlib.suppress(ValueError):
        return decompress(strict=True)
    # Strict decoding refuses stray bytes, as cameras leave them. Lenient decoding accepts a cut file, so
    # Pillow goes first, and still refuses a flawed header, for which Pillow's pixels will do.
    nearly = _pixels_from_pillow(data, header, is_gray, ratio, smooth, fast or not smooth)
    try:
        return decompress(strict=False)
    except ValueError:
        return nearly


def _is_usual(header: Header, ratio: int) -> bool:
    # The scale is asked for by the size that it gives, and for a tiny image several scales give one size.
    if ratio > 1 and max(header.height, header.width) <= 8:
        return False
    luma, *chroma = header.sampling
    return header.is_ycbcr and chroma[0] == chroma[1] and (luma, chroma[0]) in _USUAL_SAMPLINGS


def _pixels_from_pillow(
    data: bytes, header: Header, is_gray: bool, ratio: int, smooth: bool, fast: bool
) -> np.ndarray:
    if is_gray and len(header.sampling) == 4:
        raise ValueError("a CMYK JPEG cannot be decoded to 1 channel. Use `channels=3`.")
    # Pillow smooths chroma with the accurate DCT, and only with it.
    if len(set(header.sampling)) > 1 and not (is_gray and header.is_ycbcr):
        if not fast and not smooth:
            raise ValueError(
                "`fancy_upscaling=False` is not supported together with `dct_method='INTEGER_ACCURATE'` "
                f"for a JPEG whose components are sampled as {header.sampling}."
            )
        fast = not smooth or (fast and ratio == 8)  # at an eighth of the size libjpeg never smooths
    height, width = -(-header.height // ratio), -(-header.width // ratio)

    def decompress(mode: str) -> np.ndarray:
        return raster.decompress("JPEG", mode, height, width, data, "jpeg", mode, "", ratio, int(fast))

    if is_gray:
        return decompress("L")
    if len(header.sampling) == 4:
        inks = decompress("CMYK").astype(np.uint16)
        light = inks if header.is_adobe else 255 - inks
        return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)
    return raster.first_three(decompress("RGBX"))


def encode(
    image: np.ndarray,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: Any = "",
) -> bytes:
    from PIL import Image

    allowed = {"": (1, 3), "grayscale": (1,), "rgb": (3,)}.get(format)
    if allowed is None or density_unit not in ("in", "cm"):
        raise ValueError(
            "`format` must be '', 'grayscale' or 'rgb' and `density_unit` 'in' or 'cm', "
            f"got {format!r} and {density_unit!r}."
        )
    if (
        image.ndim != 3
        or image.shape[2] not in allowed
        or not 0 < min(image.shape) <= max(image.shape) <= _LONGEST_SIDE
    ):
        raise ValueError(
            f"`image` must be [height, width, channels] with sides of 1 to {_LONGEST_SIDE} and channels "
            f"in {allowed}, got shape {list(image.shape)}."
        )
    if not 0 <= quality <= 100:
        raise ValueError(f"`quality` must be in [0, 100], got {quality}.")
    is_gray = image.shape[2] == 1
    file = io.BytesIO()
    Image.fromarray(image[..., 0] if is_gray else image).save(
        file,
        "JPEG",
        quality=max(quality, 1),
        progressive=progressive,
        optimize=optimize_size,
        subsampling=2 if chroma_downsampling and not is_gray else 0,
        xmp=xmp_metadata.encode() if isinstance(xmp_metadata, str) else xmp_metadata,
    )
    # Pillow knows only inches, so the JFIF segment's density is set here.
    density = struct.pack(">BHH", 1 if density_unit == "in" else 2, x_density & 0xFFFF, y_density & 0xFFFF)
    file.seek(13)
    file.write(density)
    return file.getvalue()
