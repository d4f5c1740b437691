"""Splitting strings into tokens, and joining tokens into n-grams."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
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
from everflow._src.ops.array_rules import check_scalar
from everflow._src.ops.families import INDEX
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.partition import is_ragged

_BYTES = [bytes([code]) for code in range(256)]


def _as_sparse(strings: np.ndarray, tokenize: Callable[[bytes], list[bytes]]) -> Any:
    if strings.ndim != 1:
        raise ValueError(f"input must be a vector, got shape {strings.shape}.")
    tokens = list(map(tokenize, strings.tolist()))
    lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
    splits = rows.splits_array(lengths)
    indices = np.column_stack([np.repeat(np.arange(len(tokens)), lengths), rows.positions_array(splits)])
    values = np.fromiter(itertools.chain.from_iterable(tokens), object, splits[-1])
    return indices, values, np.array([len(tokens), lengths.max(initial=0)], np.int64)


def _split_at_text(strings: np.ndarray, sep: np.ndarray, maxsplit: int) -> Any:
    check_scalar(sep, "sep")
    separator = sep.item() or None

    def tokenize(text: bytes) -> list[bytes]:
        tokens = text.split(separator, maxsplit) if maxsplit else [text]
        # Unlike Python, TensorFlow keeps what follows the last split at whitespace even if it is empty.
        return [*tokens, b""] if len(tokens) == maxsplit and separator is None else tokens

    return _as_sparse(strings, tokenize)


def _split_at_bytes(strings: np.ndarray, delimiter: np.ndarray, skip_empty: bool) -> Any:
    check_scalar(delimiter, "delimiter")
    if not delimiter.item():
        return _as_sparse(strings, lambda text: [_BYTES[code] for code in text])
    split = re.compile(b"[" + re.escape(delimiter.item()) + b"]").split
    return _as_sparse(
        strings, lambda text: [part for part in split(text) if part or (text and not skip_empty)]
    )


def _split_op(name: str, separator: str, kernel: Callable[..., Any], **defaults: Any) -> Op:
    def shape(strings: Tensor, sep: Tensor, **attrs: Any) -> list[TensorShape]:
        strings.shape.with_rank(1)
        check_scalar(sep, separator)
        return [TensorShape([None, 2]), TensorShape([None]), TensorShape([2])]

    signature = f"input: string, {separator}: string -> indices: int64, values: string, shape: int64"
    return Op(name, signature, defaults=defaults, numpy=kernel, shape=shape, grad=no_gradient)


StringSplit = _split_op("StringSplit", "delimiter", _split_at_bytes, skip_empty=True)
StringSplitV2 = _split_op("StringSplitV2", "sep", _split_at_text, maxsplit=-1)


def row_for_each(strings: Any, function: Callable[[Any], Any]) -> Any:
    """Applies a function from a vector of strings to their ragged rows, to strings of any shape."""
    strings = rows.as_tensor(strings, dtypes.string)
    rank = rows.rank_of(strings, "Splitting strings")
    if rank == 0:
        return function(tf.expand_dims(strings, 0)).values
    if rank == 1:
        return function(strings)
    dtype = rows.splits_dtype([strings])
    strings = rows.with_ragged_rank(strings, rank - 1, dtype)
    return strings.with_flat_values(function(strings.flat_values).with_row_splits_dtype(dtype))


def _split_with(op: Op, strings: Any, separator: Any, **attrs: Any) -> Any:
    def tokens(vector: Any) -> Any:
        indices, values, _ = op(vector, separator, **attrs)
        return rows.nested(values, [rows.from_rowids(indices[:, 0], rows.length_of(vector, dtypes.int64))])

    strings = rows.as_tensor(strings, dtypes.string)
    # Strings of unknown rank are taken to be a vector, which the op checks.
    return tokens(strings) if strings.shape.rank is None else row_for_each(strings, tokens)


@export("strings.split")
def split(input: Any, sep: Any = None, maxsplit: int = -1, name: str | None = None) -> Any:
    """The parts of each string between occurrences of `sep`, or by default between runs of whitespace."""
    return _split_with(StringSplitV2, input, "" if sep is None else sep, maxsplit=maxsplit, name=name)


@export("strings.bytes_split")
def bytes_split(input: Any, name: str | None = None) -> Any:
    """The bytes of each string, as strings."""
    return _split_with(StringSplit, input, "", skip_empty=False, name=name)


def split_rows(values: np.ndarray, splits: np.ndarray) -> list[tuple[int, int]]:
    """Where each row begins and ends, for a kernel whose inputs are a vector and its row splits."""
    if values.ndim != 1 or splits.ndim != 1 or not splits.size:
        raise ValueError("The values and their splits must be vectors, with at least one split.")
    if splits[0] or splits[-1] != len(values) or (np.diff(splits) < 0).any():
        raise ValueError(f"The splits must rise from 0 to the number of values, {len(values)}.")
    return list(itertools.pairwise(splits.tolist()))


def _ngrams(
    data: np.ndarray,
    splits: np.ndarray,
    separator: str,
    ngram_widths: Sequence[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> Any:
    if min(ngram_widths, default=1) < 1:
        raise ValueError(f"ngram_widths must contain positive values, got {list(ngram_widths)}.")
    spans, tokens, join = split_rows(data, splits), data.tolist(), separator.encode().join
    if not tokens:
        return data, np.zeros_like(splits)

    def padded(row: list[bytes], count: int) -> list[bytes]:
        return [left_pad.encode()] * count + row + [right_pad.encode()] * count

    grams: list[bytes] = []
    limits = [0]
    for start, limit in spans:
        row = tokens[start:limit]
        for width in ngram_widths:
            items = padded(row, width - 1 if pad_width < 0 else min(pad_width, width - 1))
            grams += [join(items[i : i + width]) for i in range(len(items) - width + 1)]
        if preserve_short_sequences and row and len(grams) == limits[-1]:
            grams.append(join(padded(row, pad_width)))
        limits.append(len(grams))
    return np.array(grams, object), np.array(limits, splits.dtype)


StringNGrams = Op(
    "StringNGrams",
    "data: string, data_splits: Tsplits -> ngrams: string, ngrams_splits: Tsplits",
    types={"Tsplits": INDEX},
    numpy=_ngrams,
    shape=lambda data, splits, **attrs: [TensorShape([None]), splits.shape.with_rank(1)],
    grad=no_gradient,
)


def innermost_rows(value: Any, what: str) -> tuple[Any, list[rows.Partition]]:
    """The elements of a tensor as a vector, and partitions for all its axes. A vector becomes one row."""
    value = rows.as_tensor(value)
    rank = rows.rank_of(value, what)
    if rank == 0:
        raise ValueError(f"{what} needs an input of rank at least 1.")
    dtype: DType = rows.splits_dtype([value])
    value = rows.with_ragged_rank(value if rank > 1 else tf.expand_dims(value, 0), max(rank - 1, 1), dtype)
    return value.flat_values, value._partitions


@export("strings.ngrams")
def ngrams(
    data: Any,
    ngram_width: Any,
    separator: str = " ",
    pad_values: Any = None,
    padding_width: int | None = None,
    preserve_short_sequences: bool = False,
    name: str | None = None,
) -> Any:
    """Each run of `ngram_width` neighbours along the last axis, joined. The result is ragged if `data` is."""
    pads = pad_values if isinstance(pad_values, list | tuple) else [pad_values or ""] * 2
    if len(pads) != 2 or not all(isinstance(pad, str | bytes) for pad in pads):
        raise TypeError(f"`pad_values` must be a string, a pair of strings, or None, got {pad_values!r}.")
    if padding_width is not None and (padding_width < 1 or pad_values is None):
        raise ValueError("`padding_width` must be greater than 0, and needs `pad_values`.")
    widths = tuple(ngram_width) if isinstance(ngram_width, list | tuple) else (ngram_width,)
    if min(widths, default=1) < 1:
        raise ValueError(f"All ngram_widths must be greater than 0, got {ngram_width}.")
    data = rows.as_tensor(data, dtypes.string)
    tokens, (*outer, last) = innermost_rows(data, "tf.strings.ngrams")
    grams, splits = StringNGrams(
        tokens,
        last.splits,
        separator=as_text(separator),
        ngram_widths=widths,
        left_pad=as_text(pads[0]),
        right_pad=as_text(pads[1]),
        pad_width=0 if pad_values is None else padding_width or -1,
        preserve_short_sequences=bool(preserve_short_sequences),
        name=name,
    )
    result = rows.nested(grams, [*outer, rows.Partition(splits)])
    if is_ragged(data):
        return result
    return grams if data.shape.rank == 1 else result.to_tensor()
