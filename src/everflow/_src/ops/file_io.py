"""Ops that read, write and find whole files, and that expand compressed strings."""

import os
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.core.text import as_text
from everflow._src.ops.strings import each, string_op
from everflow._src.storage import file_use, files, limits, records
from everflow._src.storage.record_writer import TFRecordOptions

_WINDOW_BITS = {"ZLIB": zlib.MAX_WBITS, "GZIP": zlib.MAX_WBITS + 16}


def as_names(names: Any) -> Tensor:
    """File names as a tensor. They may be paths, and may hold bytes that are not UTF-8."""
    encoded = nest.map_structure(lambda x: os.fsencode(x) if isinstance(x, os.PathLike | str) else x, names)
    return convert_to_tensor(encoded, None, dtypes.string)


def _require_scalars(*tensors: Any) -> None:
    for tensor in tensors:
        if TensorShape(tensor.shape).rank:
            raise ValueError(f"Each input must be a scalar, but one has shape {tensor.shape}.")


def _read_shape(filename: Tensor) -> TensorShape:
    _require_scalars(filename)
    return TensorShape([])


def _write_shapes(filename: Tensor, contents: Tensor) -> list[TensorShape]:
    _require_scalars(filename, contents)
    return []


def _read(filename: np.ndarray) -> bytes:
    if filename.ndim:
        _require_scalars(filename)
    path = os.fsdecode(filename.item())
    file_use.note_file(path)
    return files.read_bytes(path)


def _write(filename: np.ndarray, contents: np.ndarray) -> None:
    _require_scalars(filename, contents)
    files.makedirs(files.parent(filename.item()))
    files.write_atomic(filename.item(), contents.item())


def _match(patterns: np.ndarray, _required: bool = False) -> np.ndarray:
    if patterns.ndim > 1:
        raise ValueError(f"The patterns must be a scalar or a vector, but have shape {patterns.shape}.")
    texts = list(map(os.fsdecode, patterns.flat))
    found: list[bytes] = []
    for pattern in texts:
        matches = files.glob(pattern)
        file_use.note_matches(pattern, matches)
        found += map(os.fsencode, matches)
    if _required and not found:
        raise ValueError(f"No files matched pattern: {', '.join(texts)}")
    return np.array(sorted(found), object)


ReadFile = Op(
    "ReadFile",
    "filename: string -> contents: string",
    numpy=lambda filename: np.array(_read(filename), object),
    shape=_read_shape,
    grad=no_gradient,
    stateful=True,
    reads_only=True,
    reads_files=True,
    heavy=True,
)
WriteFile = Op(
    "WriteFile",
    "filename: string, contents: string ->",
    numpy=_write,
    shape=_write_shapes,
    grad=no_gradient,
    stateful=True,
    writes_files=True,
)
MatchingFiles = Op(
    "MatchingFiles",
    "pattern: string -> filenames: string",
    numpy=_match,
    shape=lambda pattern, **attrs: TensorShape([None]),
    grad=no_gradient,
    stateful=True,
    reads_only=True,
)
DecodeCompressed = string_op("DecodeCompressed", "bytes: string -> output: string", heavy=True, decodes=True)


def _expanded(data: bytes, kind: str) -> bytes:
    parts: list[bytes] = []
    room = limits.MAX_RECORD_BYTES
    member = None
    # Feeding small pieces keeps the work linear where there are many members.
    for start in range(0, len(data), 1 << 14):
        piece = data[start : start + (1 << 14)]
        while piece:
            member = member or zlib.decompressobj(_WINDOW_BITS[kind])
            try:
                parts.append(member.decompress(piece))
            except zlib.error as error:
                raise errors.fail(errors.DataLossError, f"Corrupted {kind} data ({error}).") from None
            if (room := room - len(parts[-1])) < 0:
                message = f"The {kind} data expands past the limit of {limits.MAX_RECORD_BYTES} bytes."
                raise errors.fail(errors.ResourceExhaustedError, message)
            piece, member = member.unused_data, None if member.eof else member
    if member is not None:
        raise errors.fail(errors.DataLossError, f"Truncated {kind} data, cut at byte {len(data)}.")
    return b"".join(parts)


@DecodeCompressed.rule("numpy")
def _decode_compressed(strings: np.ndarray, compression_type: str) -> np.ndarray:
    if compression_type not in ("", *_WINDOW_BITS):
        raise ValueError(f"`compression_type` must be 'ZLIB', 'GZIP' or '', but is {compression_type!r}.")
    return each(lambda data: _expanded(data, compression_type), strings) if compression_type else strings


@export("io.read_file")
def read_file(filename: Any, name: str | None = None) -> Tensor:
    """Every byte of a file, in one scalar string tensor."""
    return ReadFile(as_names(filename), name=name)


@export("io.write_file")
def write_file(filename: Any, contents: Any, name: str | None = None) -> None:
    """Replaces a file in one step, creating the folders that lead to it."""
    WriteFile(as_names(filename), contents, name=name)


@export("io.matching_files")
def matching_files(pattern: Any, name: str | None = None) -> Tensor:
    """The sorted names of the files that match a pattern, or any of a vector of them."""
    return MatchingFiles(as_names(pattern), name=name)


@export("io.decode_compressed")
def decode_compressed(bytes: Any, compression_type: str = "", name: str | None = None) -> Tensor:
    """Expands each string, which is in the 'ZLIB' or 'GZIP' format."""
    return DecodeCompressed(bytes, compression_type=as_text(compression_type), name=name)


@export("compat.v1.io.tf_record_iterator", "compat.v1.python_io.tf_record_iterator")
def tf_record_iterator(path: Any, options: Any = None) -> Iterator[bytes]:
    """The records of a TFRecord file. `options` is a `TFRecordOptions` or a compression type."""
    compression = TFRecordOptions.get_compression_type_string(options)
    files.stat(path)  # a missing file is reported at the call

    def payloads() -> Iterator[bytes]:
        file_use.note_file(os.fsdecode(path))
        with records.RecordReader(path, compression) as reader:
            for block in reader:
                yield from block.tolist()

    return payloads()
