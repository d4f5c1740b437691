"""Lookup tables that are filled from a dataset."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.exports import export
from everflow._src.core.specs import TensorSpec
from everflow._src.core.state import init_scope
from everflow._src.core.tensor import EagerTensor
from everflow._src.data.dataset import Dataset
from everflow._src.data.dataset_base import Name
from everflow._src.data.experimental import assert_cardinality
from everflow._src.ops.lookup import KeyValueTensorInitializer, StaticHashTable, StaticVocabularyTable

_FAST_HASH = ("fasthash", None)
_PAIRS_AT_ONCE = 1 << 20


def _pair_dtypes(dataset: Dataset) -> list[dtypes.DType]:
    spec = dataset.element_spec
    is_pair = isinstance(spec, tuple) and len(spec) == 2
    if not is_pair or not all(isinstance(part, TensorSpec) and not part.shape.rank for part in spec):
        raise ValueError(f"A table needs a dataset of (key, value) pairs of scalars, but got {spec}.")
    return [part.dtype for part in spec]


def _appended(columns: Any, batch: Any) -> tuple[Any, ...]:
    return tuple(tf.concat(parts, 0) for parts in zip(columns, batch, strict=True))


@export("data.experimental.DatasetInitializer")
class DatasetInitializer(KeyValueTensorInitializer):
    """Fills a table from a dataset of (key, value) pairs of scalars, which is read once, now."""

    def __init__(self, dataset: Dataset) -> None:
        kinds = _pair_dtypes(dataset)
        with init_scope() if isinstance(dataset._variant_tensor, EagerTensor) else nullcontext():
            empty = tuple(tf.zeros([0], kind) for kind in kinds)
            super().__init__(*dataset.batch(_PAIRS_AT_ONCE).reduce(empty, _appended))
        self.dataset = dataset


@export("data.experimental.table_from_dataset")
def table_from_dataset(
    dataset: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: Any = None,
    default_value: Any = None,
    hasher_spec: Any = _FAST_HASH,
    key_dtype: Any = dtypes.string,
    name: Name = None,
) -> Any:
    """A table of the first `vocab_size` (key, value) pairs. Other keys get a bucket, or `default_value`."""
    _, value_dtype = _pair_dtypes(dataset)
    if default_value is None and not (value_dtype.is_integer or value_dtype.is_floating):
        raise ValueError(f"`default_value` must be specified for values of type {value_dtype.name}.")
    if num_oov_buckets < 0:
        raise ValueError(f"`num_oov_buckets` must be 0 or more, got {num_oov_buckets}.")
    if not (key_dtype.is_integer or key_dtype is dtypes.string):
        raise TypeError(f"`key_dtype` must be an integer or string type, got {key_dtype.name}.")
    if vocab_size is not None:
        if not tf.is_tensor(vocab_size) and vocab_size < 1:
            raise ValueError(f"`vocab_size` must be greater than 0, got {vocab_size}.")
        size = tf.cast(vocab_size, dtypes.int64)
        dataset = dataset.take(size).apply(assert_cardinality(size))
    if not num_oov_buckets:
        default = -1 if default_value is None else default_value
        return StaticHashTable(DatasetInitializer(dataset), default, name)
    if tuple(hasher_spec) != _FAST_HASH:
        raise errors.fail(errors.UnimplementedError, f"Only the fast hash is supported, not {hasher_spec}.")
    return StaticVocabularyTable(DatasetInitializer(dataset), num_oov_buckets, key_dtype, name)


@export("data.experimental.index_table_from_dataset")
def index_table_from_dataset(
    dataset: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: Any = None,
    default_value: Any = -1,
    hasher_spec: Any = _FAST_HASH,
    key_dtype: Any = dtypes.string,
    name: Name = None,
) -> Any:
    """A table from each of the dataset's keys to its position."""
    pairs = Dataset.zip(dataset, Dataset.counter())
    return table_from_dataset(pairs, num_oov_buckets, vocab_size, default_value, hasher_spec, key_dtype, name)
