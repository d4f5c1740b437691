"""Divides the values of a `RaggedFeature` into rows. Partitions come from files, so all are checked."""

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.ops.parsing.features import RaggedFeature
from everflow._src.ops.parsing.layouts import splits_of

# Row ids are the one partition that can name rows for which it has no bytes.
MAX_EMPTY_ROWS = 1 << 26

PartitionRows = Op(
    "_PartitionRows",
    "item_splits: T, partition: int64, partition_splits: T -> row_splits: T, example_splits: T",
    shape=lambda item_splits, *_, **attrs: [TensorShape([None]), item_splits.shape],
    grad=no_gradient,
)


@PartitionRows.rule("numpy")
def _partition_rows(
    item_splits: np.ndarray, partition: np.ndarray, partition_splits: np.ndarray, kind: str, key: str
) -> list[np.ndarray]:
    """From each example's items and its own partition of them, the splits of items and of rows."""

    def require(holds: Any) -> None:
        if not np.all(holds):
            raise ValueError(f"Feature {key}: its {kind} partition does not fit its values.")

    require(len(item_splits) == len(partition_splits))
    items, sizes = np.diff(item_splits), np.diff(partition_splits).astype(np.int64)
    starts, total = item_splits[:-1].astype(np.int64), int(item_splits[-1])
    used = sizes > 0
    firsts, lasts = partition_splits[:-1][used], partition_splits[1:][used] - 1
    require(partition >= 0)
    require(items[~used] == 0)
    rows = sizes
    if kind == "ValueRowIds":
        require(sizes == items)
        require(partition < MAX_EMPTY_ROWS + total)
        rows = np.zeros_like(sizes)
        rows[used] = partition[lasts] + 1
        require(rows.sum() <= MAX_EMPTY_ROWS + total)
        ids = partition + splits_of(rows)[:-1].repeat(sizes)
        require(ids[1:] >= ids[:-1])
        require(partition < rows.repeat(sizes))
        splits = splits_of(np.bincount(ids))
    else:
        require(partition <= items.repeat(sizes))
        offsets = partition + starts.repeat(sizes)
        if kind in ("RowSplits", "RowStarts"):
            require(partition[firsts] == 0)
        if kind == "RowSplits":
            offsets, rows = np.delete(offsets, firsts), sizes - used
        if kind == "RowLengths":
            splits = splits_of(partition)
        else:
            splits = np.append(offsets, total) if kind == "RowStarts" else np.append(0, offsets)
        require(splits[1:] >= splits[:-1])
    example_splits = splits_of(rows)
    require(splits[example_splits] == item_splits)
    return [splits.astype(item_splits.dtype), example_splits.astype(item_splits.dtype)]


GroupRows = Op(
    "_GroupRows",
    "item_splits: T -> example_splits: T",
    shape=lambda item_splits, **attrs: item_splits.shape,
    grad=no_gradient,
)


@GroupRows.rule("numpy")
def _group_rows(item_splits: np.ndarray, length: int, key: str) -> np.ndarray:
    if length <= 0 or (item_splits % length).any():
        raise ValueError(f"Feature {key}: its values do not divide into rows of length {length}.")
    return item_splits // length


def _as_batch(values: Any, outermost: Any, *inner: Any) -> list[Any]:
    """The parts of one example as a batch of one. TensorFlow's op leaves the outermost splits unset."""
    count = tf.size(inner[0], outermost.dtype) - 1 if inner else tf.size(values, outermost.dtype)
    return [values, tf.stack([tf.zeros_like(count), count]), *inner]


def partitioned(key: str, feature: RaggedFeature, parsed: dict[str, list[Any]], is_batch: bool) -> Any:
    """The feature's tensor. `parsed` has the values and row splits of each key, outermost first."""
    if feature.partitions and not is_batch:
        parsed = {name: _as_batch(*parts) for name, parts in parsed.items()}
    values, *outer, splits = parsed[feature.value_key or key]
    for partition in reversed(feature.partitions):
        if isinstance(partition, RaggedFeature.UniformRowLength):
            length = int(partition.length)
            splits = GroupRows(splits, length=length, key=key)
            if isinstance(values, tf.RaggedTensor):
                row_length = tf.constant(length, splits.dtype)
                values = tf.RaggedTensor.from_uniform_row_length(values, row_length, validate=False)
            else:
                values = tf.reshape(values, [-1, length, *values.shape[1:]])
            continue
        numbers, *their_outer, their_splits = parsed[partition.key]
        for own, theirs in zip(outer, their_outer, strict=True):
            tf.debugging.assert_equal(own, theirs, f"Feature {key}: values and partitions are not aligned")
        rows, splits = PartitionRows(splits, numbers, their_splits, kind=type(partition).__name__, key=key)
        values = tf.RaggedTensor.from_row_splits(values, rows, validate=False)
    for level in reversed([*outer, splits][0 if is_batch else 1 :]):
        values = tf.RaggedTensor.from_row_splits(values, level, validate=False)
    return values
