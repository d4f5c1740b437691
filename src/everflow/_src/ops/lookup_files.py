"""Reading the keys and values of a table from a text file."""

from __future__ import annotations

import codecs

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.kernels import number_text
from everflow._src.storage import file_use, files
from everflow._src.storage.filesystem import as_path


@export("lookup.TextFileIndex")
class TextFileIndex:
    """What to take from a line, in place of a column's number."""

    WHOLE_LINE = -2
    LINE_NUMBER = -1


def _as_utf8(data: bytes, path: str) -> bytes:
    if not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode("utf-16").encode()
    except UnicodeError as error:
        raise ValueError(f"{path} starts as UTF-16 text, but is not: {error}.") from None


class Vocabulary:
    """The lines of a file. A byte order mark and carriage returns are not part of them."""

    def __init__(self, filename: bytes, size: int) -> None:
        if not filename:
            raise ValueError("the vocabulary's filename cannot be empty.")
        self._path = as_path(filename)
        file_use.note_file(self._path)
        text = _as_utf8(files.read_bytes(self._path), self._path)
        text = text.replace(b"\r", b"" if b"\n" in text else b"\n")
        if not text:
            raise errors.fail(errors.OutOfRangeError, f"The vocabulary file {self._path} is empty.")
        lines = text.removesuffix(b"\n").split(b"\n")
        if len(lines) < size:
            raise ValueError(f"Invalid vocab_size in {self._path}: expected {size} but got {len(lines)}.")
        self._lines = lines if size < 0 else lines[:size]
        if b"" in self._lines:
            raise self._invalid(self._lines.index(b""), "it is empty")

    def _invalid(self, line: int, problem: str) -> ValueError:
        return ValueError(f"Invalid content in {self._path} at line {line + 1}: {problem}.")

    def column(self, index: int, dtype: DType, delimiter: bytes, offset: int) -> np.ndarray:
        """One item from each line. `offset` is added to line numbers."""
        if index == TextFileIndex.LINE_NUMBER:
            if dtype is not dtypes.int64:
                raise ValueError(f"line numbers are int64, but the table wants {dtype.name}.")
            return np.arange(len(self._lines), dtype=np.int64) + offset
        fields = self._lines if index == TextFileIndex.WHOLE_LINE else self._fields(index, delimiter)
        if dtype is dtypes.string:
            return np.array(fields, object)
        numbers: list[int | None] | list[float | None]
        if dtype.is_integer:
            limits = range(dtype.min, dtype.max + 1)
            numbers = [number_text.parse_integer(field, limits) for field in fields]
        elif dtype.is_floating:
            numbers = list(map(number_text.parse_double, fields))
        else:
            raise ValueError(f"a text file cannot give values of type {dtype.name}.")
        if None in numbers:
            line = numbers.index(None)
            raise self._invalid(line, f"{fields[line]!r} is not a valid {dtype.name}")
        return np.array(numbers, dtype.numpy)

    def _fields(self, index: int, delimiter: bytes) -> list[bytes]:
        fields = []
        for number, line in enumerate(self._lines):
            parts = line.split(delimiter)
            if not 0 <= index < len(parts):
                raise self._invalid(number, f"column {index} is wanted, but it has {len(parts)} columns")
            fields.append(parts[index])
        return fields
