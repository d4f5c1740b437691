"""Finds the names and types of the columns of CSV files, for `make_csv_dataset`."""

from __future__ import annotations

import codecs
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors, log
from everflow._src.core.dtypes import DType
from everflow._src.data.files.csv import Chunk, chunks, is_empty, take_header
from everflow._src.data.files.text import TextFile
from everflow._src.kernels import number_text
from everflow._src.ops.parsing.csv_fields import COUNT, NUMBER_WITH_COMMA, PROBLEM, separator_advice, shown

_READ_BYTES = 1 << 16
_WIDENING = (dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64, dtypes.string)
_INT32, _INT64 = range(-(2**31), 2**31), range(-(2**63), 2**63)
_FLOAT32_OVERFLOW = float(np.finfo(np.float32).max) + 2.0**103


def _narrowest(text: bytes) -> int:
    """The place in `_WIDENING` of the first type that holds a field. As in TensorFlow, `nan` is a string."""
    if (integer := number_text.parse_integer(text, _INT64)) is not None:
        return 0 if integer in _INT32 else 1
    number = number_text.parse_double(text)
    if number is None or not number < np.inf or b"x" in text.lower():
        return 4
    return 2 if number < _FLOAT32_OVERFLOW else 3


@dataclasses.dataclass
class _Column:
    """What has been seen of a column. With no values at all, it holds strings."""

    name: str
    width: int = -1
    numbers: int = 0
    words: int = 0
    first_word: bytes = b""
    first_with_comma: bytes = b""

    def add(self, text: bytes) -> None:
        width = _narrowest(text)
        self.width = max(self.width, width)
        if _WIDENING[width] is not dtypes.string:
            self.numbers += 1
        elif NUMBER_WITH_COMMA.fullmatch(text):
            self.first_with_comma = self.first_with_comma or text
        else:
            self.words += 1
            self.first_word = self.first_word or text

    def report_doubts(self, has_decimal_commas: bool) -> None:
        """Says so if the column is about to be read as strings, but looks like numbers."""
        if self.first_with_comma and not self.words:
            message = (
                f"Column {self.name!r} holds numbers with commas, such as {shown(self.first_with_comma)}. "
                "Save them with a decimal point and no commas, or pass `column_defaults` to get strings."
            )
            if has_decimal_commas:
                raise ValueError(message)
            log.get_logger().warning(f"{message} It is read as strings.")
        elif 0 < self.words < self.numbers:
            log.get_logger().warning(
                f"Column {self.name!r} holds mostly numbers, but is read as strings because of "
                f"{shown(self.first_word)}. Correct that value, or pass it as `na_value`."
            )


@dataclasses.dataclass(frozen=True)
class CsvFiles:
    """Files and their syntax. What is wrong with them is a ValueError."""

    paths: Sequence[str]
    compression: Any
    delimiter: bytes
    quotes: bool
    header: bool

    def _chunks(self, path: str) -> Iterator[tuple[list[bytes] | None, Chunk]]:
        header = None
        try:
            with TextFile(path, self.compression, 0, _READ_BYTES) as file:
                for chunk in chunks(file, 1, self.delimiter, self.quotes):
                    if self.header and header is None:
                        header = take_header(chunk.rows, path)
                    yield header, chunk
        except errors.InvalidArgumentError as error:
            raise ValueError(error.message) from None

    def _names_in(self, path: str, encoding: str) -> list[str]:
        header = next((header for header, _ in self._chunks(path) if header), None)
        if header is None:
            raise ValueError(f"Failed when reading the header line of {path}. Is it an empty file?")
        line = self.delimiter.join(header)
        if (len(header) == 1 or 0 in line) and (advice := separator_advice(line, self.delimiter)):
            raise ValueError(f"{path}: the header is {shown(line)}.{advice} Or else pass `column_names`.")
        if header.count(b"") > 1:
            raise ValueError(
                f"{path}: several columns have no name in the header {shown(line)}. Remove any title above "
                "the header and any empty columns, or pass `column_names`."
            )
        is_transcoded = codecs.lookup(encoding).name.startswith(("utf-16", "utf-32"))
        try:
            return [name.decode("utf-8" if is_transcoded else encoding) for name in header]
        except UnicodeDecodeError:
            raise ValueError(
                f"{path}: the header {shown(line)} is not {encoding} text. Pass the file's `encoding`, such "
                "as 'cp1252', or save it as UTF-8."
            ) from None

    def column_names(self, encoding: str) -> list[str]:
        names = self._names_in(self.paths[0], encoding)
        for path in self.paths[1:]:
            if (theirs := self._names_in(path, encoding)) != names:
                raise ValueError(
                    f"All input CSV files should have the same column names in the header row, but {path} "
                    f"has {theirs} and {self.paths[0]} has {names}."
                )
        if padded := [name for name in names if name != name.strip()]:
            log.get_logger().warning(
                f"{self.paths[0]}: the column names {padded} keep their spaces. See `column_names`."
            )
        return names

    def _rows(self, count: int, skips_bad: bool) -> Iterator[list[bytes]]:
        for path in self.paths:
            for _, chunk in self._chunks(path):
                rows = chunk.rows
                for row in (~is_empty(rows)).nonzero()[0].tolist():
                    if not rows.table[row, PROBLEM] and rows.table[row, COUNT] == count:
                        yield rows.fields(row)
                    elif not skips_bad:
                        raise ValueError(
                            f"Problem inferring types: {path}, line {chunk.line_of(row)}: "
                            + (
                                rows.syntax_error(row)
                                if rows.table[row, PROBLEM]
                                else self._misfit(chunk, row, count)
                            )
                        )

    def _misfit(self, chunk: Chunk, row: int, count: int) -> str:
        text = chunk.rows.text(row)
        if text.isspace():
            return "the line holds only spaces. Remove it, or pass `ignore_errors=True`."
        advice = separator_advice(text, self.delimiter) or (
            " Remove any title above the header and any notes below the data, and quote fields that hold "
            f"{shown(self.delimiter)}."
        )
        return (
            f"{shown(text)} has {chunk.rows.table[row, COUNT]} fields, where {count} were expected.{advice}"
        )

    def column_types(
        self,
        names: Sequence[str],
        numbers: Sequence[int],
        na_value: bytes,
        most_rows: int | None,
        skips_bad: bool,
    ) -> list[DType]:
        """The narrowest type that holds the first values of each of the columns with those numbers."""
        columns = {number: _Column(names[number]) for number in numbers}
        for fields in itertools.islice(self._rows(len(names), skips_bad), most_rows):
            for number, column in columns.items():
                if fields[number] not in (b"", na_value):
                    column.add(fields[number])
        for column in columns.values():
            column.report_doubts(has_decimal_commas=self.delimiter == b";")
        return [_WIDENING[column.width] for column in columns.values()]
