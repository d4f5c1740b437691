"""Blocks of stored tensors to and from TFRecords, one serialized TensorProto for each component.

Tensors of one shape differ only in their last bytes, so a column of them needs one message at most.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.dtypes import DType
from everflow._src.data import blocks
from everflow._src.data.blocks import Block, Column
from everflow._src.protos import tensors
from everflow._src.storage import checksums, records
from everflow._src.storage.records import RecordBlock

_content_prefix = functools.lru_cache(maxsize=4096)(tensors.content_prefix)


@functools.lru_cache(maxsize=4096)
def _string_prefix(length: int) -> bytes:
    """What precedes the text in a serialized scalar string."""
    serialized = tensors.serialize(np.array(bytes(length), object), dtypes.string)
    return serialized[: len(serialized) - length]


def _payload_rows(column: Column, dtype: DType) -> np.ndarray | None:
    """A uint8 matrix with a serialized tensor in each row, for an array of numbers."""
    if type(column) is list or column.dtype == object:
        return None
    prefix = np.frombuffer(_content_prefix(dtype, column.shape[1:]), np.uint8)
    content = np.ascontiguousarray(column).reshape(-1).view(np.uint8)
    rows = np.empty((len(column), len(prefix) + len(content) // len(column)), np.uint8)
    rows[:, : len(prefix)] = prefix
    rows[:, len(prefix) :] = content.reshape(len(column), rows.shape[1] - len(prefix))
    return rows


def _payload(value: Any, dtype: DType) -> bytes:
    if value.dtype != object:
        return _content_prefix(dtype, value.shape) + value.tobytes()
    if dtype is dtypes.string and not value.shape:
        return _string_prefix(len(value[()])) + value[()]
    return tensors.serialize(value, dtype)


def _payloads(column: Column, dtype: DType) -> list[bytes]:
    if dtype is dtypes.string and type(column) is not list and column.ndim == 1:
        return [_string_prefix(len(text)) + text for text in column.tolist()]
    return [_payload(value, dtype) for value in blocks.values_of(column)]


def encode(block: Block, kinds: Sequence[DType]) -> np.ndarray:
    """The block's framed records, as a vector of bytes."""
    if not kinds:
        return np.empty(0, np.uint8)
    matrices = [_payload_rows(column, kind) for column, kind in zip(block.columns, kinds, strict=True)]
    if all(rows is not None for rows in matrices):
        framed = [np.asarray(records.frame_rows(rows)) for rows in matrices if rows is not None]
        return np.hstack([part.reshape(block.size, -1) for part in framed]).reshape(-1)
    columns = [
        _payloads(column, kind) if rows is None else checksums.row_bytes(rows)
        for column, kind, rows in zip(block.columns, kinds, matrices, strict=True)
    ]
    payloads = list(itertools.chain.from_iterable(zip(*columns, strict=True)))
    return np.frombuffer(records.frame(payloads), np.uint8)


def parse(payload: bytes, dtype: DType) -> np.ndarray:
    """One tensor. Raises InvalidArgumentError if it is malformed or of another dtype."""
    value = tensors.parse(payload)
    if value.dtype != dtype.numpy or (value.size and tensors.dtype_of(value) is not dtype):
        message = f"a {tensors.dtype_of(value).name} tensor is in the place of a {dtype.name} one"
        raise errors.fail(errors.InvalidArgumentError, message)
    return value


def _pieces(data: bytes, starts: np.ndarray, length: int) -> np.ndarray:
    """A copy of the `length` bytes at each of `starts`, joined."""
    everywhere = np.ndarray(len(data) - length + 1, f"V{length}", data, strides=(1,))
    return everywhere[starts].view(np.uint8)


def _numbers(data: bytes, starts: np.ndarray, length: int, dtype: DType) -> np.ndarray | None:
    """The records at `starts` as one array, if all are raw numbers in the shape of the first."""
    first = parse(data[starts[0] : starts[0] + length], dtype)
    prefix = _content_prefix(dtype, first.shape)
    if not first.nbytes or len(prefix) + first.nbytes != length:
        return None
    if _pieces(data, starts, len(prefix)).tobytes() != prefix * len(starts):
        return None
    content = _pieces(data, starts + len(prefix), first.nbytes)
    values = content != 0 if dtype is dtypes.bool_ else content.view(dtype.numpy)
    return values.reshape(len(starts), *first.shape)


def _scalar_strings(payloads: list[bytes]) -> np.ndarray | None:
    prefixes: dict[int, bytes] = {}
    texts = []
    for payload in payloads:
        prefix = prefixes.get(len(payload))
        if prefix is None:
            value = parse(payload, dtypes.string)
            if value.shape:
                return None
            prefix = prefixes[len(payload)] = _string_prefix(len(value[()]))
            if prefix + value[()] != payload:
                return None
        if not payload.startswith(prefix):
            return None
        texts.append(payload[len(prefix) :])
    return tensors.objects(texts)


def _varied_numbers(payloads: list[bytes], dtype: DType) -> list[np.ndarray]:
    seen: dict[int, tuple[bytes, tuple[int, ...]]] = {}
    values = []
    for payload in payloads:
        known = seen.get(len(payload))
        if known and payload.startswith(known[0]):
            values.append(tensors.numbers_from_bytes(payload[len(known[0]) :], dtype, known[1]))
            continue
        values.append(value := parse(payload, dtype))
        prefix = _content_prefix(dtype, value.shape)
        if len(prefix) + value.nbytes == len(payload):
            seen[len(payload)] = prefix, value.shape
    return values


def _column(data: bytes, starts: np.ndarray, lengths: np.ndarray, dtype: DType) -> Column:
    is_numeric = dtype.numpy.kind != "O"
    if is_numeric and len(starts) > 1 and (lengths == lengths[0]).all():
        array = _numbers(data, starts, int(lengths[0]), dtype)
        if array is not None:
            return array
    payloads = [data[a:b] for a, b in zip(starts.tolist(), (starts + lengths).tolist(), strict=True)]
    if is_numeric:
        return _varied_numbers(payloads, dtype)
    if dtype is dtypes.string and (strings := _scalar_strings(payloads)) is not None:
        return strings
    return [parse(payload, dtype) for payload in payloads]


def decode(block: RecordBlock, kinds: Sequence[DType]) -> Block:
    """The elements of records that hold a whole number of them."""
    step, data = len(kinds), bytes(block.data)
    columns = [
        _column(data, block.starts[index::step], block.lengths[index::step], kind)
        for index, kind in enumerate(kinds)
    ]
    return Block(columns, len(block) // step)
