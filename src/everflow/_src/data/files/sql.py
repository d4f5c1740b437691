"""The rows of a query on a SQLite file."""

from __future__ import annotations

import itertools
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.exports import export
from everflow._src.core.specs import TensorSpec
from everflow._src.data import blocks
from everflow._src.data.blocks import Block
from everflow._src.data.building import build, scalar
from everflow._src.data.dataset import StagedDataset
from everflow._src.data.files.source import FileSource, Pieces, common_parameters, names_tensor
from everflow._src.data.stage import invalid
from everflow._src.data.structure import Structure, map_leaves
from everflow._src.storage import file_use

_INTEGERS = (dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64, dtypes.uint8, dtypes.uint16, dtypes.bool_)
# For each dtype, the Python type of its values and the statement that converts any other.
_CONVERSIONS: dict[dtypes.DType, tuple[type, str]] = {
    dtypes.string: (bytes, "SELECT CAST(coalesce(?, '') AS TEXT)"),
    dtypes.float64: (float, "SELECT CAST(coalesce(?, 0) AS REAL)"),
    **dict.fromkeys(_INTEGERS, (int, "SELECT CAST(coalesce(?, 0) AS INTEGER)")),
}
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)


def _connect(path: str) -> sqlite3.Connection:
    """A read-only file is not enough to keep a query from writing: it could attach or vacuum into another."""
    if not Path(path).is_file():
        raise errors.fail(errors.NotFoundError, f"There is no SQLite database at {path}.")
    connection = sqlite3.connect(
        f"{Path(path).absolute().as_uri()}?mode=ro", uri=True, check_same_thread=False
    )
    connection.text_factory = bytes
    connection.set_authorizer(
        lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
    )
    return connection


def _column(connection: sqlite3.Connection, values: tuple[Any, ...], dtype: dtypes.DType) -> np.ndarray:
    kind, cast = _CONVERSIONS[dtype]
    items = [
        value if type(value) is kind else connection.execute(cast, (value,)).fetchone()[0] for value in values
    ]
    return np.array(items, object if kind is bytes else kind).astype(dtype.numpy, copy=False)


class SqlRows(FileSource):
    driver: bytes
    query: bytes

    def __post_init__(self) -> None:
        if self.driver != b"sqlite":
            raise invalid(f"The database type {self.driver!r} is not supported. The only one is 'sqlite'.")
        if others := [kind.name for kind in self.structure.dtypes if kind not in _CONVERSIONS]:
            allowed = ", ".join(kind.name for kind in _CONVERSIONS)
            raise invalid(f"Each of `output_types` must be one of {allowed}, but got {others[0]}.")

    def read_file(self, path: str, position: Any) -> Pieces:
        kinds, done, wanted = self.structure.dtypes, position or 0, 1
        file_use.note_file(f"{path}-wal")  # where the latest changes may be
        try:
            with closing(_connect(path)) as connection:
                cursor = connection.execute(self.query.decode())
                if (width := len(cursor.description or ())) != len(kinds):
                    raise invalid(f"The query has {width} columns, but `output_types` has {len(kinds)}.")
                remaining = itertools.islice(cursor, done, None)
                while rows := list(itertools.islice(remaining, wanted)):
                    pairs = zip(zip(*rows, strict=True), kinds, strict=True)
                    block = Block([_column(connection, *pair) for pair in pairs], len(rows))
                    done, wanted = done + block.size, blocks.rows_within_budget(block.nbytes / block.size)
                    yield [block], done
        except (sqlite3.Error, UnicodeDecodeError) as error:
            message = f"The query on {path} failed: {error}. It must be one statement that only reads."
            raise errors.fail(errors.UnknownError, message) from None


@export("data.experimental.SqlDataset")
class SqlDataset(StagedDataset):
    """The rows that `query` gives on the SQLite file `data_source_name`, as scalars of `output_types`."""

    def __init__(self, driver_name: Any, data_source_name: Any, query: Any, output_types: Any) -> None:
        structure = Structure(map_leaves(lambda kind: TensorSpec([], kind), output_types))
        variant = build(
            SqlRows,
            structure,
            filenames=names_tensor(data_source_name),
            driver=scalar(driver_name, "driver_name", dtypes.string),
            query=scalar(query, "query", dtypes.string),
            **common_parameters(None, None),
        )
        super().__init__(variant, structure)


SqlDataset.__name__ += "V2"  # the name that TensorFlow's reprs show
