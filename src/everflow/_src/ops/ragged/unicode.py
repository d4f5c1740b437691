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

_REPLACEMENT = 0xFFFD
_LAST_CONTROL = 0x1F
_LAST_CODE = 0x10FFFF
_OUTPUT_ENCODINGS = ("UTF-8", "UTF-16-BE", "UTF-32-BE")
# Valid text holds no surrogate, so one can stand for each malformed sequence until it is dealt with.
_MALFORMED = 0xD800
_MARK = "everflow.mark"
codecs.register_error(_MARK, lambda error: (chr(_MALFORMED), error.end))  # type: ignore[attr-defined]


def _check_policy(errors: str, replacement_char: int) -> None:
    if errors not in ("strict", "replace", "ignore"):
        raise ValueError(f"`errors` must be 'strict', 'replace' or 'ignore', got {errors!r}.")
    if not 0 <= replacement_char <= _LAST_CODE:
        raise ValueError(f"`replacement_char` is out of the range of Unicode: {replacement_char}.")


def _decode(
    strings: np.ndarray,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
    Tsplits: DType,
) -> Any:
    _check_policy(errors, replacement_char)
    try:
        texts = [item.decode(input_encoding, _MARK) for item in strings.ravel().tolist()]
    except LookupError:
        raise ValueError(f"Could not create converter for input encoding: {input_encoding}") from None
    splits = rows.splits_array(list(map(len, texts)), Tsplits.numpy)
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<i4")
    bad = codes == _MALFORMED
    if errors == "strict" and bad.any():
        raise ValueError(f"Invalid formatting on input string: it is not {input_encoding}.")
    if replace_control_characters:
        bad |= codes <= _LAST_CONTROL
    if errors == "ignore":
        return rows.splits_array(~bad, Tsplits.numpy)[splits], codes[~bad]
    return splits, np.where(bad, np.int32(replacement_char), codes)


def _decode_shape(strings: Tensor, **attrs: Any) -> list[TensorShape]:
    count = strings.shape.num_elements()
    return [TensorShape([None if count is None else count + 1]), TensorShape([None])]


UnicodeDecode = Op(
    "UnicodeDecode",
    "input: string -> row_splits: Tsplits, char_values: int32",
    types={"Tsplits": INDEX},
    defaults={
        "errors": "replace",
        "replacement_char": _REPLACEMENT,
        "replace_control_characters": False,
        "Tsplits": dtypes.int64,
    },
    numpy=_decode,
    shape=_decode_shape,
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

    def decode(vector: Any) -> Any:
        splits, codes = UnicodeDecode(
            vector,
            input_encoding=as_text(input_encoding),
            errors=errors,
            replacement_char=replacement_char,
            replace_control_characters=bool(replace_control_characters),
            name=name,
        )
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
