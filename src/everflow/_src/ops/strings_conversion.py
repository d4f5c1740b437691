"""Strings to and from numbers, raw bytes and base64."""

from __future__ import annotations

import base64
import functools
import re
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.core.text import as_text
from everflow._src.kernels import number_text
from everflow._src.ops.families import FLOAT, INDEX, INEXACT, NUMERIC, SIGNED
from everflow._src.ops.strings import each, string_op

_BASE64_DIGITS = re.compile(rb"[A-Za-z0-9_-]*")
_PADDED_TYPES = FLOAT | SIGNED | {dtypes.uint8, dtypes.uint16}

AsString = string_op("AsString", "input: T -> output: string")
AsString.types = {"T": NUMERIC | {dtypes.bool_, dtypes.string}}


@AsString.rule("numpy")
def _as_string(values: Any, precision: int, scientific: bool, shortest: bool, width: int, fill: str) -> Any:
    dtype = dtypes.BY_NUMPY[values.dtype]
    if dtype not in INEXACT and dtype is not dtypes.string and (scientific or shortest or precision >= 0):
        raise ValueError(f"`precision`, `scientific` and `shortest` are not supported for {dtype.name}.")
    if scientific and shortest:
        raise ValueError("choose `scientific` or `shortest` notation, not both.")
    if fill not in ("", " ", "+", "-", "0", "#"):
        raise ValueError(f"`fill` must be one character of ' +-0#', or empty; got {fill!r}.")
    notation = "g" if shortest else "e" if scientific else "f"
    return each(number_text.printf(values.dtype, fill, width, precision, notation), values)


StringToNumber = string_op("StringToNumber", "string_tensor: string -> output: out_type")
StringToNumber.types = {"out_type": INDEX | {dtypes.float32, dtypes.float64, dtypes.uint32, dtypes.uint64}}


@StringToNumber.rule("numpy")
def _to_number(strings: np.ndarray, out_type: DType) -> np.ndarray:
    texts = strings.ravel().tolist()
    parse: Any = number_text.parse_double
    if out_type.is_integer:
        parse = functools.partial(number_text.parse_integer, limits=range(out_type.min, out_type.max + 1))
    numbers = list(map(parse, texts))
    if None in numbers:
        text = texts[numbers.index(None)][:100].decode(errors="backslashreplace")
        raise ValueError(
            f"could not correctly convert string: {text!r} is not a number of type {out_type.name}."
        )
    if out_type is dtypes.float32:
        return number_text.to_single(np.array(numbers, np.float64), texts).reshape(strings.shape)
    return np.array(numbers, out_type.numpy).reshape(strings.shape)


def _from_bytes(
    strings: np.ndarray, data: bytes, size: int, out_type: DType, little_endian: bool
) -> np.ndarray:
    """The numbers in `data`, which has `size` bytes for each of `strings`."""
    if size % out_type.size:
        raise ValueError(
            f"a length of {size} is not a multiple of {out_type.size}, the size of {out_type.name}."
        )
    if out_type is dtypes.bool_:
        values = np.frombuffer(data, np.uint8) != 0
    else:
        part = out_type.real_dtype.size
        words = np.frombuffer(data, f"{'<' if little_endian else '>'}u{part}")
        values = words.astype(f"=u{part}", copy=False).view(out_type.numpy)
    return values.reshape(*strings.shape, size // out_type.size)


DecodeRaw: Op = Op(
    "DecodeRaw",
    "bytes: string -> output: out_type",
    types={"out_type": _PADDED_TYPES | INEXACT | {dtypes.bool_}},
    shape=lambda strings, **attrs: strings.shape.concatenate([None]),
    grad=no_gradient,
    batch=lambda batch, strings, **attrs: DecodeRaw(strings, **attrs),
    decodes=True,
)


@DecodeRaw.rule("numpy")
def _decode_raw(strings: np.ndarray, out_type: DType, little_endian: bool) -> np.ndarray:
    texts = strings.ravel().tolist()
    sizes = set(map(len, texts))
    if len(sizes) > 1:
        raise ValueError(
            f"the strings must all be the same size, got sizes from {min(sizes)} to {max(sizes)}. "
            "Pass `fixed_length` to pad or cut them."
        )
    return _from_bytes(strings, b"".join(texts), max(sizes, default=0), out_type, little_endian)


DecodePaddedRaw: Op = Op(
    "DecodePaddedRaw",
    "input_bytes: string, fixed_length: int32 -> output: out_type",
    types={"out_type": _PADDED_TYPES},
    grad=no_gradient,
    batch=lambda batch, *inputs, **attrs: (
        NotImplemented if batch.mapped[1] else DecodePaddedRaw(*inputs, **attrs)
    ),
)


def _fixed_length(length: Any) -> int:
    if length.ndim or length <= 0:
        raise ValueError(f"`fixed_length` must be a scalar greater than zero, got {length}.")
    return int(length)


@DecodePaddedRaw.rule("numpy")
def _decode_padded_raw(strings: np.ndarray, length: Any, out_type: DType, little_endian: bool) -> np.ndarray:
    size = _fixed_length(length)
    data = b"".join([text[:size].ljust(size, b"\0") for text in strings.ravel().tolist()])
    return _from_bytes(strings, data, size, out_type, little_endian)


@DecodePaddedRaw.rule("shape")
def _padded_shape(strings: Tensor, length: Tensor, out_type: DType, little_endian: bool) -> TensorShape:
    size = static_value(length)
    return strings.shape.concatenate([None if size is None else _fixed_length(size) // out_type.size])


def _from_base64(text: bytes) -> bytes:
    digits = text.removesuffix(b"=").removesuffix(b"=") if len(text) % 4 == 0 else text
    if len(digits) % 4 == 1 or not _BASE64_DIGITS.fullmatch(digits):
        raise ValueError(
            f"{text[:100]!r} is not web-safe base64, which has '-' and '_' in place of '+' and '/'."
        )
    return base64.urlsafe_b64decode(digits + b"=" * (-len(digits) % 4))


def _to_base64(strings: np.ndarray, pad: bool) -> np.ndarray:
    return each(lambda text: base64.urlsafe_b64encode(text).rstrip(b"" if pad else b"="), strings)


EncodeBase64 = string_op("EncodeBase64", numpy=_to_base64)
DecodeBase64 = string_op("DecodeBase64", numpy=lambda strings: each(_from_base64, strings))


@export("strings.as_string", "as_string")
def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Any:
    """Each element as text, in the manner of C's printf. `fill` is its flag, such as "0"."""
    return AsString(
        input,
        precision=-1 if precision is None else int(precision),
        scientific=bool(scientific),
        shortest=bool(shortest),
        width=-1 if width is None else int(width),
        fill=as_text(fill or ""),
        name=name,
    )


@export("strings.to_number")
def to_number(input: Any, out_type: Any = dtypes.float32, name: str | None = None) -> Any:
    """The number that each string spells."""
    return StringToNumber(input, out_type=dtypes.as_dtype(out_type or dtypes.float32), name=name)


@export("io.decode_raw")
def decode_raw(
    input_bytes: Any,
    out_type: Any,
    little_endian: bool = True,
    fixed_length: Any = None,
    name: str | None = None,
) -> Any:
    """Each string's bytes read as a vector of numbers, after padding or cutting to any `fixed_length`."""
    op, extra = (DecodeRaw, ()) if fixed_length is None else (DecodePaddedRaw, (fixed_length,))
    return op(
        input_bytes, *extra, out_type=dtypes.as_dtype(out_type), little_endian=bool(little_endian), name=name
    )


@export("io.encode_base64")
def encode_base64(input: Any, pad: bool = False, name: str | None = None) -> Any:
    """Each string in web-safe base64."""
    return EncodeBase64(input, pad=bool(pad), name=name)


@export("io.decode_base64")
def decode_base64(input: Any, name: str | None = None) -> Any:
    """The bytes of each web-safe base64 string, padded or not."""
    return DecodeBase64(input, name=name)
