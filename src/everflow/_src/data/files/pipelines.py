"""Ready-made pipelines from files to batches of features."""

from __future__ import annotations

import collections
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.specs import TensorSpec
from everflow._src.core.static import get_static_value
from everflow._src.core.text import as_bytes
from everflow._src.data.dataset import Dataset
from everflow._src.data.files.csv import CsvDataset
from everflow._src.data.files.csv_inference import CsvFiles
from everflow._src.data.files.records import TFRecordDataset
from everflow._src.data.files.source import STRINGS, read_in_turn
from everflow._src.data.stage import AUTOTUNE
from everflow._src.ops.parsing.csv_fields import check_delimiter
from everflow._src.storage import files


class _InferredCsvDataset(CsvDataset):
    """The defaults are not the user's, so a row of nothing but defaults would be made up."""

    _keeps_empty_rows = False


def _epochs(dataset: Dataset, count: int | None, shuffle: bool, buffer_size: int, seed: Any) -> Dataset:
    dataset = dataset.shuffle(buffer_size, seed) if shuffle else dataset
    return dataset if count == 1 else dataset.repeat(count)


def _matching(file_pattern: Any) -> list[str]:
    patterns = file_pattern if isinstance(file_pattern, list | tuple) else [file_pattern]
    texts = [get_static_value(each).item() if tf.is_tensor(each) else each for each in patterns]
    paths = sorted(path for text in texts for path in files.glob(text))
    if not paths:
        raise ValueError(f"No files match `file_pattern` {file_pattern}.")
    return paths


def _column_number(column: Any, names: Sequence[str], argument: str) -> int:
    if isinstance(column, int) and argument == "select_columns" and 0 <= column < len(names):
        return column
    if column in names:
        return names.index(column)
    alike = [name for name in names if str(name).strip().casefold() == str(column).strip().casefold()]
    advice = f" {alike[0]!r} differs from it only in letter case or spaces: use that name." if alike else ""
    raise ValueError(f"`{argument}` must name one of the columns {list(names)}, but got {column!r}.{advice}")


def _require_distinct(items: Sequence[Any], what: str) -> None:
    if repeated := [item for item, count in collections.Counter(items).items() if count > 1]:
        raise ValueError(f"{what} contains duplicate columns: {repeated}.")


@export("data.experimental.make_csv_dataset")
def make_csv_dataset(
    file_pattern: Any,
    batch_size: Any,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[Any] | None = None,
    label_name: str | None = None,
    select_columns: Sequence[Any] | None = None,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: Any = None,
    prefetch_buffer_size: Any = None,
    num_parallel_reads: Any = None,
    sloppy: bool = False,
    num_rows_for_inference: int | None = 100,
    compression_type: Any = None,
    ignore_errors: bool = False,
    encoding: str = "utf-8",
) -> Dataset:
    """Batches of CSV rows, as a dict of columns by name, or with `label_name` as pairs of it and a label.

    Names that are not given come from the header, and types from the first rows.
    """
    paths = _matching(file_pattern)
    check_delimiter(as_bytes(field_delim))
    kind = get_static_value(compression_type).item() if tf.is_tensor(compression_type) else compression_type
    probe = CsvFiles(paths, kind, as_bytes(field_delim), use_quote_delim, header)
    if column_names is None and not header:
        raise ValueError("Expected `column_names` or `header` arguments. Neither is provided.")
    all_names = probe.column_names(encoding) if column_names is None else list(column_names)
    _require_distinct(all_names, "The header row" if column_names is None else "`column_names`")
    numbers = list(range(len(all_names)))
    if select_columns is not None:
        numbers = sorted(_column_number(column, all_names, "select_columns") for column in select_columns)
        _require_distinct(numbers, "`select_columns`")
    names = [all_names[number] for number in numbers]
    if label_name is not None:
        _column_number(label_name, names, "label_name")

    reader, defaults = CsvDataset, column_defaults
    if defaults is None:
        types = probe.column_types(
            all_names, numbers, as_bytes(na_value), num_rows_for_inference, ignore_errors
        )
        defaults = [convert_to_tensor([b"" if each is dtypes.string else 0], each) for each in types]
        reader = _InferredCsvDataset if len(all_names) > 1 else CsvDataset
    if len(defaults) != len(names):
        raise ValueError(f"`column_defaults` has {len(defaults)} items, but the columns are {names}.")

    def read(path: Any) -> Dataset:
        selected = None if select_columns is None else numbers
        rows = reader(path, defaults, kind, None, header, field_delim, use_quote_delim, na_value, selected)
        return rows.ignore_errors() if ignore_errors else rows

    @tf.autograph.experimental.do_not_convert
    def named(*columns: Any) -> Any:
        features = collections.OrderedDict(zip(names, columns, strict=True))
        return features if label_name is None else (features, features.pop(label_name))

    dataset = Dataset.from_tensor_slices(np.array(list(map(os.fsencode, paths)), object))
    dataset = dataset.shuffle(len(paths), shuffle_seed) if shuffle else dataset
    dataset = read_in_turn(dataset, read, num_parallel_reads, sloppy)
    dataset = _epochs(dataset, num_epochs, shuffle, shuffle_buffer_size, shuffle_seed)
    dataset = dataset.batch(batch_size, drop_remainder=num_epochs is None).map(named)
    return dataset.prefetch(AUTOTUNE if prefetch_buffer_size is None else prefetch_buffer_size)


@export("data.experimental.parse_example_dataset")
def parse_example_dataset(
    features: Any, num_parallel_calls: Any = 1, deterministic: bool | None = None
) -> Callable[[Dataset], Dataset]:
    """A transformation for `Dataset.apply` that maps `tf.io.parse_example` over batches of Examples."""
    if features is None:
        raise ValueError("Argument `features` is required, but not specified.")

    def apply(dataset: Dataset) -> Dataset:
        if not TensorSpec([None], dtypes.string).is_compatible_with(dataset.element_spec):
            raise TypeError(
                f"Input dataset should be a dataset of vectors of strings, not {dataset.element_spec}."
            )
        parse = tf.autograph.experimental.do_not_convert(lambda batch: tf.io.parse_example(batch, features))
        return dataset.map(parse, num_parallel_calls, deterministic)

    return apply


@export("data.experimental.make_batched_features_dataset")
def make_batched_features_dataset(
    file_pattern: Any,
    batch_size: Any,
    features: Any,
    reader: Callable[..., Dataset] | None = None,
    label_key: str | None = None,
    reader_args: Sequence[Any] | None = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: Any = None,
    prefetch_buffer_size: Any = None,
    reader_num_threads: Any = None,
    parser_num_threads: Any = None,
    sloppy_ordering: bool = False,
    drop_final_batch: bool = False,
) -> Dataset:
    """Batches of parsed Examples from files, or with `label_key`, pairs of them and that feature."""
    if label_key and label_key not in features:
        raise ValueError(f"The `label_key` provided ({label_key}) must be one of the keys {list(features)}.")
    dataset = read_in_turn(
        Dataset.list_files(file_pattern, shuffle, shuffle_seed),
        lambda path: (reader or TFRecordDataset)(path, *(reader_args or ())),
        reader_num_threads,
        sloppy_ordering,
    )
    if dataset.element_spec == (STRINGS.spec, STRINGS.spec):
        dataset = dataset.map(lambda key, record: record)
    dataset = _epochs(dataset, num_epochs, shuffle, shuffle_buffer_size, shuffle_seed)
    dataset = dataset.batch(batch_size, drop_remainder=drop_final_batch or num_epochs is None)
    dataset = dataset.apply(parse_example_dataset(features, parser_num_threads))
    if label_key:
        dataset = dataset.map(lambda parsed: (parsed, parsed.pop(label_key)))
    return dataset.prefetch(AUTOTUNE if prefetch_buffer_size is None else prefetch_buffer_size)
