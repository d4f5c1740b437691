"""`CsvDataset`, and the reading of a CSV file's rows."""

from __future__ import annotations

import functools
import re
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from everflow._src.core import dtypes, errors, log
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.specs import TensorSpec
from everflow._src.data.blocks import BLOCK_ROWS, Block
from everflow._src.data.building import build, scalar
from everflow._src.data.dataset import StagedDataset
from everflow._src.data.files.source import FileSource, Pieces, common_parameters, names_tensor
from everflow._src.data.files.text import TextFile
from everflow._src.data.stage import invalid
from everflow._src.data.structure import Structure
from everflow._src.ops.parsing import csv_fields
from everflow._src.ops.parsing.csv import check_defaults
from everflow._src.ops.parsing.csv_fields import COUNT, END, FILLED, LINES, PROBLEM, START, Rows, shown

MAX_COLUMNS = 1 << 20

_SEPARATOR_LINE = re.compile(rb'"?sep=(.)"?(?:\r\n?|\n)', re.IGNORECASE)
_MOST_ERRORS_AT_ONCE = 64


class Chunk(NamedTuple):
    """Whole rows of a file. They start on `line`, and at `offset` in its text."""

    rows: Rows
    offset: int
    line: int

    def line_of(self, row: int) -> int:
        """The line on which a row ends."""
        return self.line + int(self.rows.table[row, LINES]) - 1


def chunks(file: TextFile, line: int, delimiter: bytes, quotes: bool) -> Generator[Chunk, None, None]:
    """The rows of a file, without the line in which a spreadsheet may name the separator."""
    while file.more(line, len(b'"sep=;"\r\n')):
        if file.position == 0 and (found := _SEPARATOR_LINE.match(file.unread)):
            if found[1] != delimiter:
                named = shown(found[1])
                raise invalid(
                    f"{file.path}: line 1 says that the separator is {named}: pass `field_delim={named}`."
                )
            file.consume(found.end())
            line += 1
        while file.unread:
            rows = Rows([file.unread], delimiter, quotes, MAX_COLUMNS)
            if not len(rows.table):
                message = f"{file.path}: line {line} has more fields than the limit of {MAX_COLUMNS}."
                raise errors.fail(errors.ResourceExhaustedError, message)
            last = rows.table[-1]
            is_whole = file.at_end or (file.unread.endswith(b"\n") and last[PROBLEM] == 0)
            reaches_end = last[END] == len(file.unread)
            if reaches_end and not is_whole:
                rows.table = rows.table[:-1]
            if len(rows.table):
                size, lines = rows.table[-1, [END, LINES]].tolist()
                yield Chunk(rows, file.position, line)
                file.consume(size)
                line += lines
            if reaches_end:
                break


def is_empty(rows: Rows) -> np.ndarray:
    """Which rows have nothing in any field."""
    return (rows.table[:, FILLED] == 0) & (rows.table[:, PROBLEM] == 0)


def take_header(rows: Rows, path: str) -> list[bytes] | None:
    """Removes the first row that is not empty, with those before it, and gives its fields."""
    filled = (~is_empty(rows)).nonzero()[0]
    header = None
    if len(filled):
        if rows.table[filled[0], PROBLEM]:
            raise invalid(f"Can't read header of file {path}: {rows.syntax_error(filled[0])}")
        header = rows.fields(filled[0])
    rows.table = rows.table[filled[0] + 1 :] if len(filled) else rows.table[:0]
    return header


class CsvRecords(FileSource):
    """With `keeps_empty_rows`, a row of empty fields is an element, if every column has a default."""

    defaults: tuple[Any, ...]
    header: bool
    delimiter: bytes
    quotes: bool
    na_value: bytes
    selected: Any
    excluded: Any
    keeps_empty_rows: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            check_defaults(self.defaults)
            csv_fields.check_delimiter(self.delimiter)
        except ValueError as error:
            raise invalid(str(error)) from None
        for name, numbers in (("select_cols", self.selected), ("exclude_cols", self.excluded)):
            if numbers.ndim != 1 or (np.diff(numbers, prepend=-1) <= 0).any():
                raise invalid(f"{name} should be strictly increasing indices, none negative: got {numbers}.")
        if self.selected.size and self.excluded.size:
            raise invalid("Either select_cols or exclude_cols should be empty.")
        if self.selected.size not in (0, len(self.defaults)):
            raise invalid("select_cols should match output size: give one default for each selected column.")

    @functools.cached_property
    def _numbers(self) -> list[int]:
        """Which fields make up an element."""
        kept = np.setdiff1d(np.arange(len(self.defaults) + self.excluded.size), self.excluded)
        return list((self.selected if self.selected.size else kept[: len(self.defaults)]).tolist())

    @property
    def _exact_count(self) -> int | None:
        return None if self.selected.size or self.excluded.size else len(self.defaults)

    def read_file(self, path: str, position: Any) -> Pieces:
        offset, line, awaits_header = position or (0, 1, self.header)
        warned = False
        with TextFile(path, self.compression, offset, self.read_size) as file:
            for chunk in chunks(file, line, self.delimiter, self.quotes):
                rows = chunk.rows
                if awaits_header:
                    awaits_header = take_header(rows, path) is None
                warned |= self._drop_empty_rows(chunk, None if warned else path)
                # Each error is kept until it is read, so few are made at a time.
                remaining, step = rows.table, BLOCK_ROWS
                while len(remaining):
                    rows.table = remaining[:step]
                    results, count = self._results(chunk, path)
                    end, lines = remaining[count - 1, [END, LINES]].tolist()
                    remaining, step = remaining[count:], 2 * count
                    yield results, (chunk.offset + end, chunk.line + lines, False)
        if awaits_header:
            raise invalid(f"Can't read header of file {path}: it is empty.")

    def _drop_empty_rows(self, chunk: Chunk, path: str | None) -> bool:
        """Drops those that are not elements. If given a path, it may warn, and says whether it did."""
        table, empty = chunk.rows.table, is_empty(chunk.rows)
        if not empty.any():
            return False
        is_blank_line = (table[:, COUNT] == 1) & (self._exact_count != 1)
        doubtful = empty & ~is_blank_line
        keeps = self.keeps_empty_rows and all(default.size for default in self.defaults)
        if warns := path is not None and bool(doubtful.any()):
            outcome = "are read as rows of defaults" if keeps else "are skipped"
            line = chunk.line_of(int(doubtful.argmax()))
            log.get_logger().warning(f"{path}: line {line} has only empty fields. Such rows {outcome}.")
        chunk.rows.table = table[~empty | (doubtful & keeps)]
        return warns

    def _results(self, chunk: Chunk, path: str) -> tuple[list[Block | Exception], int]:
        """The elements and errors for the first rows, and how many rows that is."""
        columns, problems = chunk.rows.columns(self._numbers, self.defaults, self.na_value, self._exact_count)
        block = Block(columns, len(chunk.rows.table))
        results: list[Block | Exception] = []
        start = 0
        for row in sorted(problems)[:_MOST_ERRORS_AT_ONCE]:
            if row > start:
                results.append(block.part(start, row))
            line = chunk.line_of(row) - _inner_lines(chunk.rows, row)
            results.append(invalid(f"{path}, line {line}: {problems[row]()}"))
            start = row + 1
        if len(problems) <= _MOST_ERRORS_AT_ONCE and start < block.size:
            return [*results, block.part(start, block.size)], block.size
        return results, start


def _inner_lines(rows: Rows, row: int) -> int:
    """How many line ends lie within a row's quotes."""
    start, end, problem = rows.table[row, [START, END, PROBLEM]].tolist()
    return rows.data.count(b"\n", start, end - (problem != csv_fields.Problem.UNCLOSED_QUOTE))


@export("data.experimental.CsvDataset")
class CsvDataset(StagedDataset):
    """The rows of CSV files, as tuples of scalars. Each of `record_defaults` is a default or a dtype."""

    _keeps_empty_rows = True

    def __init__(
        self,
        filenames: Any,
        record_defaults: Sequence[Any],
        compression_type: Any = None,
        buffer_size: Any = None,
        header: Any = False,
        field_delim: Any = ",",
        use_quote_delim: Any = True,
        na_value: Any = "",
        select_cols: Any = None,
        exclude_cols: Any = None,
    ) -> None:
        defaults = [
            convert_to_tensor([], item) if isinstance(item, dtypes.DType) else convert_to_tensor(item)
            for item in record_defaults
        ]
        structure = Structure(tuple(TensorSpec([], default.dtype) for default in defaults))
        variant = build(
            CsvRecords,
            structure,
            filenames=names_tensor(filenames),
            defaults=defaults,
            header=scalar(header, "header", dtypes.bool_),
            delimiter=scalar(field_delim, "field_delim", dtypes.string),
            quotes=scalar(use_quote_delim, "use_quote_delim", dtypes.bool_),
            na_value=scalar(na_value, "na_value", dtypes.string),
            selected=convert_to_tensor([] if select_cols is None else select_cols, dtypes.int64),
            excluded=convert_to_tensor([] if exclude_cols is None else exclude_cols, dtypes.int64),
            keeps_empty_rows=self._keeps_empty_rows,
            **common_parameters(compression_type, buffer_size),
        )
        super().__init__(variant, structure)


CsvDataset.__name__ += "V2"  # the name that TensorFlow's reprs show
