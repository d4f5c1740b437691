"""Strings to and from Unicode code points."""

from __future__ import annotations

import codecs
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.core.text import as_text
from everflow._src.ops.families import INDEX
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.splitting import innermost_rows, row_for_each, split_rows
from everflow._src.ops.strings import string_op

_REPLACEMENT = 0xFFFD
_LAST_CONTROL = 0x1F
_LAST_CODE = 0x10FFFF
_OUTPUT_ENCODINGS = ("UTF-8", "UTF-16-BE", "UTF-32-BE")
_POLICY = {"errors": "replace", "replacement_char": _REPLACEMENT, "replace_control_characters": False}
# Valid text holds no surrogate, so one can stand for each malformed sequence until it is dealt with.
_MALFORMED = 0xD800
_MARK = "everflow.mark"
codecs.register_error(_MARK, lambda error: (chr(_MALFORMED), error.end))  # type: ignore[attr-defined]


def _check_policy(errors: str, replacement_char: int) -> None:
    if errors not in ("strict", "replace", "ignore"):
        raise ValueError(f"`errors` must be 'strict', 'replace' or 'ignore', got {errors!r}.")
    if not 0 <= replacement_char <= _LAST_CODE:
        raise ValueError(f"`replacement_char` is out of the range of Unicode: {replacement_char}.")


def _byte_starts(data: bytes, encoding: str) -> list[int]:
    """Where each character or malformed sequence begins."""
    if data.isascii() and codecs.lookup(encoding).name == "utf-8":
        return list(range(len(data)))
    decoder = codecs.getincrementaldecoder(encoding)()
    starts, start, end = [], 0, 0
    while end < len(data):
        end += 1
        pending, mode = decoder.getstate()
        try:
            count = len(decoder.decode(data[end - 1 : end], end == len(data)))
        except UnicodeDecodeError as error:
            count, end = 1, end - len(pending) - 1 + error.end
            decoder.setstate((b"", mode))
        starts += [start] * count
        start = end if count else start
    return starts


def _decode(
    strings: np.ndarray,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
    Tsplits: DType,
) -> Any:
    return _decoded(strings, input_encoding, errors, replacement_char, replace_control_characters, Tsplits)[
        :2
    ]


def _decode_with_offsets(
    strings: np.ndarray,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
    Tsplits: DType,
) -> Any:
    splits, codes, kept = _decoded(
        strings, input_encoding, errors, replacement_char, replace_control_characters, Tsplits
    )
    starts = [start for item in strings.ravel().tolist() for start in _byte_starts(item, input_encoding)]
    return splits, codes, np.array(starts, np.int64)[kept]


def _decoded(
    strings: np.ndarray,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replaces_controls: bool,
    dtype: DType,
) -> Any:
    """The row splits, the code points, and an index of those among all the characters."""
    _check_policy(errors, replacement_char)
    try:
        texts = [item.decode(input_encoding, _MARK) for item in strings.ravel().tolist()]
    except LookupError:
        raise ValueError(f"Could not create converter for input encoding: {input_encoding}") from None
    splits = rows.splits_array(list(map(len, texts)), dtype.numpy)
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<i4")
    bad = codes == _MALFORMED
    if errors == "strict" and bad.any():
        raise ValueError(f"Invalid formatting on input string: it is not {input_encoding}.")
    if replaces_controls:
        bad |= codes <= _LAST_CONTROL
    if errors == "ignore":
        return rows.splits_array(~bad, dtype.numpy)[splits], codes[~bad], ~bad
    return splits, np.where(bad, np.int32(replacement_char), codes), ...


def _decode_shape(strings: Tensor, **attrs: Any) -> list[TensorShape]:
    count = strings.shape.num_elements()
    return [TensorShape([None if count is None else count + 1]), TensorShape([None])]


UnicodeDecode = Op(
    "UnicodeDecode",
    "input: string -> row_splits: Tsplits, char_values: int32",
    types={"Tsplits": INDEX},
    defaults={**_POLICY, "Tsplits": dtypes.int64},
    numpy=_decode,
    shape=_decode_shape,
    grad=no_gradient,
)
UnicodeDecodeWithOffsets = Op(
    "UnicodeDecodeWithOffsets",
    "input: string -> row_splits: Tsplits, char_values: int32, char_to_byte_starts: int64",
    types={"Tsplits": INDEX},
    defaults=UnicodeDecode.defaults,
    numpy=_decode_with_offsets,
    shape=lambda strings, **attrs: [*_decode_shape(strings), TensorShape([None])],
    grad=no_gradient,
)


def _encode(codes: Any, splits: Any, output_encoding: str, errors: str, replacement_char: int) -> Any:
    _check_policy(errors, replacement_char)
    if output_encoding not in _OUTPUT_ENCODINGS:
        raise ValueError(f"The output encoding must be one of {_OUTPUT_ENCODINGS}, got {output_encoding!r}.")
    split_rows(codes, splits)
    is_surrogate = (codes >= 0xD800) & (codes <= 0xDFFF)
    bad = (codes < 0) | (codes > _LAST_CODE) | is_surrogate
    if errors == "strict" and bad.any():
        raise ValueError(f"Code point {codes[bad][0]} is out of range for Unicode, or a surrogate.")
    if errors == "ignore":
        codes, splits = codes[~bad], rows.splits_array(~bad)[splits]
    else:
        codes = np.where(bad, replacement_char, codes)
    text = codes.astype("<i4").tobytes().decode("utf-32-le")
    return np.array([text[a:b].encode(output_encoding) for a, b in split_rows(codes, splits)], object)


UnicodeEncode = Op(
    "UnicodeEncode",
    "input_values: int32, input_splits: Tsplits -> output: string",
    types={"Tsplits": INDEX},
    defaults={"errors": "replace", "replacement_char": _REPLACEMENT},
    numpy=_encode,
    shape=lambda codes, splits, **attrs: TensorShape([rows.Partition(splits).static_nrows]),
    grad=no_gradient,
)


def _transcode(
    strings: np.ndarray,
    input_encoding: str,
    output_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
) -> Any:
    splits, codes = _decode(
        strings, input_encoding, errors, replacement_char, replace_control_characters, dtypes.int64
    )
    return _encode(codes, splits, output_encoding, errors, replacement_char).reshape(strings.shape)


UnicodeTranscode = string_op("UnicodeTranscode", defaults=_POLICY, numpy=_transcode)


def _decoding(
    input_encoding: Any, errors: str, replacement_char: int, replaces_controls: bool
) -> dict[str, Any]:
    return {
        "input_encoding": as_text(input_encoding),
        "errors": errors,
        "replacement_char": replacement_char,
        "replace_control_characters": bool(replaces_controls),
    }


@export("strings.unicode_decode")
def unicode_decode(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> Any:
    """The code points of each string. `errors` is "replace", "ignore" or "strict"."""
    attrs = _decoding(input_encoding, errors, replacement_char, replace_control_characters)

    def decode(vector: Any) -> Any:
        splits, codes = UnicodeDecode(vector, name=name, **attrs)
        return rows.nested(codes, [rows.Partition(splits)])

    return row_for_each(input, decode)


@export("strings.unicode_encode")
def unicode_encode(
    input: Any,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    name: str | None = None,
) -> Any:
    """A string for each row of code points along the last axis."""
    input = rows.as_tensor(input, dtypes.int32)
    codes, (*outer, last) = innermost_rows(input, "tf.strings.unicode_encode")
    attrs = {
        "output_encoding": as_text(output_encoding),
        "errors": errors,
        "replacement_char": replacement_char,
    }
    strings = UnicodeEncode(codes, last.splits, name=name, **attrs)
    if not rows.is_ragged(input):
        return tf.reshape(strings, tf.shape(input)[:-1])
    if input.ragged_rank == len(outer) + 1:
        return rows.nested(strings, outer)
    return input.with_flat_values(tf.reshape(strings, tf.shape(input.flat_values)[:-1]))


@export("strings.unicode_split")
def unicode_split(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    name: str | None = None,
) -> Any:
    """The characters of each string, as strings in the same encoding."""
    codes = unicode_decode(input, input_encoding, errors, replacement_char)
    return unicode_encode(tf.expand_dims(codes, -1), input_encoding, errors, replacement_char, name)


@export("strings.unicode_decode_with_offsets")
def unicode_decode_with_offsets(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The code points of each string, and the byte at which each of them starts."""
    attrs = _decoding(input_encoding, errors, replacement_char, replace_control_characters)
    offsets = []

    def decode(vector: Any) -> Any:
        splits, codes, starts = UnicodeDecodeWithOffsets(vector, name=name, **attrs)
        offsets.append(starts)
        return rows.nested(codes, [rows.Partition(splits)])

    codes = row_for_each(input, decode)
    return codes, codes.with_flat_values(offsets[0]) if rows.is_ragged(codes) else offsets[0]


@export("strings.unicode_split_with_offsets")
def unicode_split_with_offsets(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The characters of each string, and the byte at which each of them starts."""
    codes, offsets = unicode_decode_with_offsets(input, input_encoding, errors, replacement_char)
    return unicode_encode(tf.expand_dims(codes, -1), input_encoding, errors, replacement_char, name), offsets


@export("strings.unicode_transcode")
def unicode_transcode(
    input: Any,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> Any:
    """The strings in another encoding: "UTF-8", "UTF-16-BE" or "UTF-32-BE"."""
    attrs = _decoding(input_encoding, errors, replacement_char, replace_control_characters)
    return UnicodeTranscode(input, output_encoding=as_text(output_encoding), name=name, **attrs)
