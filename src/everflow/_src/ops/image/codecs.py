"""The ops that decode and encode images."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_items
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import check_scalar
from everflow._src.ops.families import INDEX, scalar_shape
from everflow._src.ops.image import formats, jpeg, jxl, png

_ANY_FORMAT = ("JPEG", "PNG", "GIF", "BMP", "WebP", "JPEG XL")
_INTERCHANGEABLE = ("JPEG", "PNG", "GIF", "WebP", "JPEG XL")
_PNG_TYPES = frozenset({dtypes.uint8, dtypes.uint16})
_DECODED_TYPES = _PNG_TYPES | {dtypes.float32}


def _bytes_of(contents: Any) -> bytes:
    check_scalar(contents, "contents")
    return contents.item()


def _format_of(data: bytes, accepted: tuple[str, ...]) -> str:
    if not data:
        raise ValueError("Input is empty.")
    magics = {"JPEG": jpeg.MAGIC, "PNG": png.MAGIC, "GIF": b"GIF8", "BMP": b"BM"}
    found = next((kind for kind, magic in magics.items() if data.startswith(magic)), None)
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        found = "WebP"
    if data.startswith(jxl.MAGICS):
        found = "JPEG XL"
    if found is None:
        raise ValueError(
            f"Unknown image file format. One of {', '.join(_ANY_FORMAT)} required, but the data starts "
            f"with {data[:12]!r}."
        )
    if found not in accepted:
        raise ValueError(f"this op cannot decode {found} data. Use `tf.io.decode_image`.")
    return found


def _decode(
    accepted: tuple[str, ...],
    contents: Any,
    channels: int = 0,
    dtype: DType = dtypes.uint8,
    expand_animations: bool = True,
    **jpeg_options: Any,
) -> np.ndarray:
    """Rank 4 for the formats that can hold an animation, if it is expanded, and otherwise rank 3."""
    if channels not in (0, 1, 3, 4):
        raise ValueError(f"`channels` must be 0, 1, 3 or 4, got {channels}.")
    data = _bytes_of(contents)
    kind = _format_of(data, accepted)
    if kind == "JPEG":
        pixels = jpeg.decode(data, channels, **jpeg_options)
    elif kind == "PNG":
        pixels = png.decode(data, channels, wide=dtype is not dtypes.uint8)
    elif kind == "BMP":
        pixels = formats.decode_bmp(data, channels)
    elif kind == "JPEG XL":
        if dtype is not dtypes.uint8:
            raise ValueError(f"a JPEG XL decodes only to uint8, but `dtype` is {dtype.name}.")
        pixels = jxl.decode(data, channels)
    elif kind == "WebP":
        pixels = formats.decode_webp(data, channels, first_only=not expand_animations)
    elif channels in (0, 3):
        pixels = formats.decode_gif(data, first_only=not expand_animations)
    else:
        raise ValueError(f"a GIF decodes to 3 channels, but `channels` is {channels}.")
    if pixels.ndim == 4 and not expand_animations:
        pixels = pixels[0]
    if pixels.dtype == dtype.numpy:
        return pixels
    if dtype is dtypes.float32:
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    return pixels.astype(np.uint16) << 8


def _decode_still(contents: Any, **attrs: Any) -> np.ndarray:
    pixels = _decode(_INTERCHANGEABLE, contents, **attrs)
    if pixels.ndim == 4 and len(pixels) > 1:
        raise ValueError(f"got an animation of {len(pixels)} frames. Use `decode_image` for it.")
    return pixels.reshape(pixels.shape[-3:])


def _decode_frames(contents: Any) -> np.ndarray:
    pixels = _decode(_INTERCHANGEABLE, contents, channels=3)
    return pixels.reshape(-1, *pixels.shape[-3:])


def _decode_and_crop(contents: Any, window: Any, **attrs: Any) -> np.ndarray:
    if window.shape != (4,):
        raise ValueError(f"`crop_window` must be [y, x, height, width], got shape {list(window.shape)}.")
    pixels = _decode(("JPEG",), contents, **attrs)
    top, left, height, width = window.tolist()
    cropped = pixels[top : top + height, left : left + width]
    if min(top, left) < 0 or min(height, width) <= 0 or cropped.shape[:2] != (height, width):
        raise ValueError(f"Invalid crop window {window.tolist()} for an image of shape {list(pixels.shape)}.")
    return cropped.copy()


def _decoded_shape(rank: int, contents: Tensor, channels: int = 3, **attrs: Any) -> list[Any]:
    check_scalar(contents, "contents")
    return [*[None] * (rank - 1), channels or None]


def _cropped_shape(contents: Tensor, window: Tensor, channels: int, **attrs: Any) -> list[Any]:
    check_scalar(contents, "contents")
    window.shape.assert_is_compatible_with([4])
    return [*(static_items(window) or [None] * 4)[2:], channels or None]


def _any_shape(contents: Tensor, channels: int, expand_animations: bool, **attrs: Any) -> TensorShape:
    still = _decoded_shape(3, contents, channels)
    return TensorShape(None if expand_animations else still)


def _decoder(name: str, output: str, rank: int, kernel: Any, **rules: Any) -> Op:
    shape = functools.partial(_decoded_shape, rank)
    return Op(
        name,
        f"contents: string -> image: {output}",
        numpy=kernel,
        shape=shape,
        grad=no_gradient,
        heavy=True,
        decodes=True,
        **rules,
    )


def _jpeg_shape(contents: Any, output_type: DType) -> np.ndarray:
    header = jpeg.read_header(_bytes_of(contents))
    return np.array([header.height, header.width, len(header.sampling)], output_type.numpy)


def _encode_with_quality(image: Any, quality: Any) -> bytes:
    check_scalar(quality, "quality")
    return jpeg.encode(image, quality=int(quality))


def _encode_png(images: Any, compression: int) -> np.ndarray:
    if images.ndim < 3 or not 1 <= images.shape[-1] <= 4 or 0 in images.shape[-3:]:
        raise ValueError(
            f"`image` must be [..., height, width, 1 to 4 channels] and not empty, got {list(images.shape)}."
        )
    if not -1 <= compression <= 9:
        raise ValueError(f"`compression` must be in [-1, 9], got {compression}.")
    files = [png.encode(image, compression) for image in images.reshape(-1, *images.shape[-3:])]
    return np.array(files, object).reshape(images.shape[:-3])


DecodeJpeg = _decoder("DecodeJpeg", "uint8", 3, _decode_still)
DecodePng = _decoder("DecodePng", "dtype", 3, _decode_still, types={"dtype": _PNG_TYPES})
DecodeGif = _decoder("DecodeGif", "uint8", 4, _decode_frames)
DecodeBmp = _decoder("DecodeBmp", "uint8", 3, functools.partial(_decode, ("BMP",)))
DecodeWebP = _decoder(
    "DecodeWebP", "dtype", 4, functools.partial(_decode, ("WebP",)), types={"dtype": {dtypes.uint8}}
)
DecodeJxl = _decoder("DecodeJxl", "dtype", 3, _decode_still, types={"dtype": {dtypes.uint8}})
DecodeImage = Op(
    "DecodeImage",
    "contents: string -> image: dtype",
    types={"dtype": _DECODED_TYPES},
    numpy=functools.partial(_decode, _ANY_FORMAT),
    shape=_any_shape,
    grad=no_gradient,
    heavy=True,
    decodes=True,
)
DecodeAndCropJpeg = Op(
    "DecodeAndCropJpeg",
    "contents: string, crop_window: int32 -> image: uint8",
    numpy=_decode_and_crop,
    shape=_cropped_shape,
    grad=no_gradient,
    heavy=True,
    decodes=True,
)
ExtractJpegShape = Op(
    "ExtractJpegShape",
    "contents: string -> image_shape: output_type",
    types={"output_type": INDEX},
    numpy=_jpeg_shape,
    shape=lambda contents, output_type: [3],
    grad=no_gradient,
)
EncodeJpeg = Op(
    "EncodeJpeg",
    "image: uint8 -> contents: string",
    numpy=jpeg.encode,
    shape=scalar_shape,
    grad=no_gradient,
    heavy=True,
)
EncodeJpegVariableQuality = Op(
    "EncodeJpegVariableQuality",
    "images: uint8, quality: int32 -> contents: string",
    numpy=_encode_with_quality,
    shape=scalar_shape,
    grad=no_gradient,
    heavy=True,
)
EncodePng = Op(
    "EncodePng",
    "image: T -> contents: string",
    types={"T": _PNG_TYPES},
    numpy=_encode_png,
    shape=lambda image, compression: image.shape.with_rank_at_least(3)[:-3],
    grad=no_gradient,
    heavy=True,
)


@export("io.decode_jpeg", "image.decode_jpeg")
def decode_jpeg(
    contents: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Any:
    """A JPEG as [height, width, channels] of uint8, scaled down by `ratio`. Also takes PNG, GIF and WebP."""
    return DecodeJpeg(
        contents,
        channels=channels or 0,
        ratio=ratio,
        fancy_upscaling=fancy_upscaling,
        try_recover_truncated=try_recover_truncated,
        acceptable_fraction=float(acceptable_fraction),
        dct_method=dct_method,
        name=name,
    )


@export("io.decode_and_crop_jpeg", "image.decode_and_crop_jpeg")
def decode_and_crop_jpeg(
    contents: Any,
    crop_window: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Any:
    """The window [y, x, height, width] of what `decode_jpeg` gives."""
    return DecodeAndCropJpeg(
        contents,
        crop_window,
        channels=channels or 0,
        ratio=ratio,
        fancy_upscaling=fancy_upscaling,
        try_recover_truncated=try_recover_truncated,
        acceptable_fraction=float(acceptable_fraction),
        dct_method=dct_method,
        name=name,
    )


@export("io.extract_jpeg_shape", "image.extract_jpeg_shape")
def extract_jpeg_shape(contents: Any, output_type: Any = dtypes.int32, name: str | None = None) -> Any:
    """[height, width, components] of a JPEG, from its header alone."""
    return ExtractJpegShape(contents, output_type=dtypes.as_dtype(output_type), name=name)


@export("io.is_jpeg", "image.is_jpeg")
def is_jpeg(contents: Any, name: str | None = None) -> Any:
    """Whether the string starts as a JPEG does."""
    return tf.equal(tf.strings.substr(contents, 0, len(jpeg.MAGIC)), jpeg.MAGIC, name=name)


@export("io.decode_png", "image.decode_png")
def decode_png(contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None) -> Any:
    """A PNG as [height, width, channels] of uint8 or uint16. Also takes JPEG, GIF and WebP."""
    return DecodePng(contents, channels=channels or 0, dtype=dtypes.as_dtype(dtype), name=name)


@export("io.decode_gif", "image.decode_gif")
def decode_gif(contents: Any, name: str | None = None) -> Any:
    """A GIF as [frames, height, width, 3] of uint8."""
    return DecodeGif(contents, name=name)


@export("io.decode_bmp", "image.decode_bmp")
def decode_bmp(contents: Any, channels: int = 0, name: str | None = None) -> Any:
    """An uncompressed BMP as [height, width, channels] of uint8."""
    return DecodeBmp(contents, channels=channels or 0, name=name)


@export("io.decode_webp", "image.decode_webp")
def decode_webp(contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None) -> Any:
    """A WebP as [frames, height, width, channels] of uint8."""
    return DecodeWebP(contents, channels=channels or 0, dtype=dtypes.as_dtype(dtype), name=name)


@export("io.decode_jxl", "image.decode_jxl")
def decode_jxl(contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None) -> Any:
    """A JPEG XL as [height, width, channels] of uint8. It needs the `jxl` extra."""
    return DecodeJxl(contents, channels=channels or 0, dtype=dtypes.as_dtype(dtype), name=name)


@export("io.decode_image", "image.decode_image")
def decode_image(
    contents: Any,
    channels: int | None = None,
    dtype: Any = dtypes.uint8,
    name: str | None = None,
    expand_animations: bool = True,
) -> Any:
    """A JPEG, PNG, GIF, BMP, WebP or JPEG XL. Without `expand_animations` the result always has rank 3."""
    dtype = dtypes.as_dtype(dtype)
    decoded = dtype if dtype in _DECODED_TYPES else dtypes.uint16
    image = DecodeImage(
        contents, channels=channels or 0, dtype=decoded, expand_animations=expand_animations, name=name
    )
    return image if decoded is dtype else tf.image.convert_image_dtype(image, dtype)


@export("io.encode_jpeg", "image.encode_jpeg")
def encode_jpeg(
    image: Any,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: Any = "",
    name: str | None = None,
) -> Any:
    """The JPEG file of a uint8 image with 1 or 3 channels."""
    return EncodeJpeg(
        image,
        format=format,
        quality=quality,
        progressive=progressive,
        optimize_size=optimize_size,
        chroma_downsampling=chroma_downsampling,
        density_unit=density_unit,
        x_density=x_density,
        y_density=y_density,
        xmp_metadata=xmp_metadata,
        name=name,
    )


@export("io.encode_png", "image.encode_png")
def encode_png(image: Any, compression: int = -1, name: str | None = None) -> Any:
    """The PNG file of each uint8 or uint16 image in [..., height, width, channels]."""
    return EncodePng(convert_to_tensor(image), compression=compression, name=name)
