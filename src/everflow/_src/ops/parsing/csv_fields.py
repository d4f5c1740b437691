"""Splits CSV text into fields and converts whole columns of them."""

import enum
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from everflow._src.kernels import number_text
from everflow._src.ops.parsing import native
from everflow._src.ops.parsing.native import address

SEPARATORS = (b",", b";", b"\t", b"|")
NUMBER_WITH_COMMA = re.compile(rb"\s*[+-]?\d[\d.]*,[\d,.]*\d([eE][+-]?\d+)?\s*")

_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)]).tobytes()
_NO_QUOTE = 256
_SHOWN_BYTES = 80
_TYPE_NAMES = {"float32": "float", "float64": "double"}


class Problem(enum.IntEnum):
    """What is wrong with the quotes of a row."""

    STRAY_QUOTE = 1
    UNESCAPED_QUOTE = 2
    UNCLOSED_QUOTE = 3


class Decimal(enum.IntEnum):
    """What the number scanners made of a field."""

    PARSED = 0
    LONG = 1  # well formed, but with too many digits for them
    OTHER = 2


_QUOTE_ADVICE = " If quotes are ordinary characters here, pass `use_quote_delim=False`."
_PROBLEMS = {
    Problem.STRAY_QUOTE: "Unquoted fields cannot have quotes/CRLFs inside",
    Problem.UNESCAPED_QUOTE: "Quote inside a string has to be escaped by another quote",
    Problem.UNCLOSED_QUOTE: "Quoted field has to end with quote followed by delim or end",
}

# The columns of `Rows.table`. FILLED counts the bytes in a row's fields, LINES the lines up to its end.
FIRST, COUNT, START, END, PROBLEM, ESCAPES, FILLED, LINES = range(8)


def check_delimiter(delimiter: bytes) -> None:
    if len(delimiter) != 1 or delimiter in b"\r\n":
        raise ValueError(f"field_delim should be only 1 char, and no line end, but is {shown(delimiter)}.")


def shown(text: bytes) -> str:
    return repr(text[:_SHOWN_BYTES].decode(errors="replace")) + "..." * (len(text) > _SHOWN_BYTES)


def separator_advice(line: bytes, delimiter: bytes) -> str:
    """A sentence for an error message, if a line seems to be written in another way than it was read."""
    if line.count(0) * 3 > len(line):
        return " The text looks like UTF-16 with no byte order mark: save it as UTF-8."
    likely = max((each for each in SEPARATORS if each != delimiter), key=line.count)
    if line.count(likely) < max(1, line.count(delimiter) - 1):
        return ""
    return f" The fields seem to be separated by {shown(likely)}: pass `field_delim={shown(likely)}`."


class Rows:
    """Rows of CSV. Each of `texts` is a row, unless `most_fields` is given.

    Then line ends separate the rows, and splitting stops before the row that would pass that many fields.
    """

    def __init__(self, texts: Sequence[bytes], delimiter: bytes, quotes: bool, most_fields: int = 0) -> None:
        self.delimiter = delimiter
        self.data, lengths = native.joined(texts)
        codes = np.frombuffer(self.data, np.uint8)
        rows = len(texts) + (int(np.count_nonzero(codes <= ord("\r"))) if most_fields else 0)
        fields = rows + int(np.count_nonzero(codes == delimiter[0]))
        if most_fields:
            rows, fields = min(rows, most_fields), min(fields, most_fields)
        self._fields = np.empty((fields, 2), np.int64)
        table = np.empty((rows, LINES + 1), np.int64)
        syntax = (delimiter[0], ord('"') if quotes else _NO_QUOTE, most_fields)
        outputs = (address(self._fields), fields, address(table), rows)
        self.table = table[
            : native.scanners().split_csv(self.data, address(lengths), len(texts), *syntax, *outputs)
        ]

    def text(self, row: int) -> bytes:
        return self.data[self.table[row, START] : self.table[row, END]]

    def fields(self, row: int) -> list[bytes]:
        first, count, escapes = self.table[row, [FIRST, COUNT, ESCAPES]]
        fields: list[bytes] = native.cut(self.data, self._fields[first : first + count]).tolist()
        return [field.replace(b'""', b'"') for field in fields] if escapes else fields

    def syntax_error(self, row: int) -> str:
        advice = separator_advice(self.text(row), self.delimiter) or _QUOTE_ADVICE
        return f"{_PROBLEMS[self.table[row, PROBLEM]]}: {shown(self.text(row))}.{advice}"

    def columns(
        self, numbers: Sequence[int], defaults: Sequence[np.ndarray], na_value: bytes, exact_count: int | None
    ) -> tuple[list[np.ndarray], dict[int, Callable[[], str]]]:
        """The columns with those numbers, and for each bad row, a function that says why.

        A row must have `exact_count` fields, or with None, just reach the last column.
        """
        counts = self.table[:, COUNT]
        misfits = counts <= numbers[-1] if exact_count is None else counts != exact_count
        unusable = misfits | (self.table[:, PROBLEM] != 0)

        def row_error(row: int) -> str:
            if self.table[row, PROBLEM]:
                return self.syntax_error(row)
            return (
                f"Expect {exact_count or numbers[-1] + 1} fields but have {counts[row]} in record "
                f"{shown(self.text(row))}.{separator_advice(self.text(row), self.delimiter)}"
            )

        problems: dict[int, Callable[[], str]] = {
            row: _later(row_error, row) for row in unusable.nonzero()[0].tolist()
        }
        firsts = self.table[:, FIRST].copy()
        columns = []
        for number, default in zip(numbers, defaults, strict=True):
            spans = self._fields.take(firsts + number, 0, mode="clip")
            if problems:
                spans[unusable] = 0
            values, bad = self._column(spans, default, na_value)
            for row in bad:
                problems.setdefault(row, _later(self._field_error, row, number, default.dtype, na_value))
            columns.append(values)
        return columns, problems

    def _field_error(self, row: int, number: int, dtype: np.dtype, na_value: bytes) -> str:
        text = self.fields(row)[number]
        if text in (b"", na_value):
            return f"Field {number} is required but missing in record {shown(self.text(row))}."
        if NUMBER_WITH_COMMA.fullmatch(text):
            advice = (
                " Numbers need a decimal point and no commas: save them so, or read the column as strings."
            )
        else:
            advice = separator_advice(text, self.delimiter) or (
                " If this row is a header, skip it; if the value means 'missing', pass it as `na_value`."
            )
        kind = _TYPE_NAMES.get(dtype.name, dtype.name)
        return f"Field {number} in record is not a valid {kind}: {shown(text)}.{advice}"

    def _column(
        self, spans: np.ndarray, default: np.ndarray, na_value: bytes
    ) -> tuple[np.ndarray, list[int]]:
        """The values, and the rows where there is none."""
        lengths = spans[:, 1] - spans[:, 0]
        missing = lengths == 0
        if na_value:
            alike = (lengths == len(na_value)).nonzero()[0]
            missing[alike] = native.cut(self.data, spans[alike]) == np.array(na_value, object)
        bad: list[int] = []
        if default.dtype.kind == "O":
            values = native.cut(self.data, spans)
            for row in self.table[:, ESCAPES].nonzero()[0].tolist():
                values[row] = values[row].replace(b'""', b'"')
        else:
            parse = _integers if default.dtype.kind == "i" else _floats
            values, bad = parse(self.data, spans, missing, default.dtype)
        if not default.size:
            return values, bad + missing.nonzero()[0].tolist()
        values[missing] = default.flat[0]
        return values, bad


def _later(function: Callable[..., str], *arguments: Any) -> Callable[[], str]:
    return lambda: function(*arguments)


def _parse_rest(
    data: bytes, spans: np.ndarray, rest: np.ndarray, values: np.ndarray, parse: Callable[[bytes], Any]
) -> list[int]:
    """Parses one by one the fields that are marked in `rest`. Gives those that hold no number."""
    rows = rest.nonzero()[0]
    bad = []
    for row, text in zip(rows.tolist(), native.cut(data, spans[rows]) if len(rows) else (), strict=True):
        number = parse(text)
        if number is None:
            bad.append(row)
        else:
            values[row] = number
    return bad


def _integers(
    data: bytes, spans: np.ndarray, missing: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, list[int]]:
    values, outcomes = np.empty(len(spans), np.int64), np.empty(len(spans), np.int64)
    native.scanners().parse_integers(data, address(spans), len(spans), address(values), address(outcomes))
    narrowed = values.astype(dtype)
    rest = ((outcomes != Decimal.PARSED.value) | (narrowed != values)) & ~missing
    limits = range(-(1 << 8 * dtype.itemsize - 1), 1 << 8 * dtype.itemsize - 1)
    return narrowed, _parse_rest(
        data, spans, rest, narrowed, lambda text: number_text.parse_integer(text, limits)
    )


class _Texts:
    """The fields of a column, cut out when they are asked for."""

    def __init__(self, data: bytes, spans: np.ndarray) -> None:
        self._data, self._spans = data, spans

    def __getitem__(self, row: int) -> bytes:
        return self._data[slice(*self._spans[row])]


def _floats(
    data: bytes, spans: np.ndarray, missing: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, list[int]]:
    values, outcomes = np.zeros(len(spans)), np.empty(len(spans), np.int64)
    outputs = (address(values), address(outcomes))
    native.scanners().parse_doubles(data, address(spans), len(spans), *outputs, _POWERS_OF_TEN)
    bad = []
    if outcomes.any():
        long = outcomes == Decimal.LONG.value
        values[long] = list(map(float, native.cut(data, spans[long]).tolist()))
        bad = _parse_rest(
            data, spans, (outcomes == Decimal.OTHER.value) & ~missing, values, number_text.parse_double
        )
    if dtype == np.float32:
        return number_text.to_single(values, _Texts(data, spans)), bad  # type: ignore[arg-type]
    return values, bad
