"""`tf.io.decode_csv`."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.core.text import as_bytes, as_text
from everflow._src.ops.parsing import csv_fields

CSV_TYPES = (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64, dtypes.string)

DecodeCSV: Op = Op(
    "DecodeCSV",
    "records: string, record_defaults: *OUT_TYPE -> output: *OUT_TYPE",
    grad=no_gradient,
    batch=lambda batch, *inputs, **attrs: (
        NotImplemented if any(batch.mapped[1:]) else DecodeCSV(*inputs, **attrs)
    ),
)


def check_defaults(defaults: Sequence[Any]) -> None:
    """Checks the tensors or arrays that give each column's type and default."""
    if not defaults:
        raise ValueError("`record_defaults` must have an item for each column, but is empty.")
    for number, default in enumerate(defaults):
        dtype, shape = dtypes.as_dtype(default.dtype), TensorShape(default.shape)
        if dtype not in CSV_TYPES:
            raise ValueError(
                f"Column {number} is {dtype.name}, but must be float32, float64, int32, int64 or string."
            )
        if (shape.rank or 0) > 1 or (shape.num_elements() or 0) > 1:
            raise ValueError(
                f"There should only be 1 default per field, but field {number} has shape {shape}."
            )


@DecodeCSV.rule("shape")
def _shapes(records: Tensor, *defaults: Tensor, **attrs: Any) -> list[TensorShape]:
    check_defaults(defaults)
    return [records.shape] * len(defaults)


@DecodeCSV.rule("numpy")
def _decode(
    records: np.ndarray,
    *defaults: Any,
    field_delim: str,
    use_quote_delim: bool,
    na_value: str,
    select_cols: tuple[int, ...],
) -> list[np.ndarray]:
    if not defaults or any(d.size > 1 or d.ndim > 1 or d.dtype.str[1:] not in _CODES for d in defaults):
        check_defaults(defaults)
    csv_fields.check_delimiter(as_bytes(field_delim))
    rows = csv_fields.Rows(records.ravel().tolist(), as_bytes(field_delim), use_quote_delim)
    rows.table[rows.table[:, csv_fields.START] == rows.table[:, csv_fields.END], csv_fields.COUNT] = 0
    numbers, count = (select_cols, None) if select_cols else (range(len(defaults)), len(defaults))
    columns, problems = rows.columns(numbers, defaults, as_bytes(na_value), count)
    if problems:
        index = min(problems)
        blank = "" if rows.text(index) else " The line is blank: filter such lines out, or use `CsvDataset`."
        raise ValueError(f"record {index}: {problems[index]()}{blank}")
    return [column.reshape(records.shape) for column in columns]


_CODES = {dtype.numpy.str[1:] for dtype in CSV_TYPES}


@export("io.decode_csv")
def decode_csv(
    records: Any,
    record_defaults: Sequence[Any],
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] | None = None,
    name: str | None = None,
) -> list[Tensor]:
    """A tensor for each column of the CSV `records`. An empty default makes its column required."""
    selected = () if select_cols is None else tuple(map(int, select_cols))
    if any(first >= second for first, second in itertools.pairwise((-1, *selected))):
        raise ValueError(f"select_cols must be strictly increasing and not negative, but is {select_cols}.")
    if select_cols is not None and len(selected) != len(record_defaults):
        raise ValueError("Length of select_cols and record_defaults do not match.")
    columns = DecodeCSV(
        convert_to_tensor(records, None, dtypes.string),
        *map(convert_to_tensor, record_defaults),
        field_delim=as_text(field_delim),
        use_quote_delim=bool(use_quote_delim),
        na_value=as_text(na_value),
        select_cols=selected,
        name=name,
    )
    return list(columns)
