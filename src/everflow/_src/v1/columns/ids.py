"""Columns that turn one raw feature into ids."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.v1.columns import base

_GZIPPED_RECORDS = "tfrecord_gzip"


class _IdColumn(base.KeyedColumn, base.CategoricalColumn):
    dtype: DType

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dtype is not dtypes.string and not self.dtype.is_integer:
            raise ValueError(
                f"column_name: {self.key} dtype must be string or integer, got {self.dtype.name}."
            )

    @abc.abstractmethod
    def _ids(self, values: Any, state_manager: Any) -> Any:
        """The id of each of a vector of strings or of int64."""

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {self.key: tf.io.VarLenFeature(self.dtype)}

    def transform_feature(
        self, transformation_cache: base.FeatureTransformationCache, state_manager: Any
    ) -> Any:
        sparse = base.without_blanks(transformation_cache.get(self.key, state_manager))
        if not (sparse.dtype.is_integer if self.dtype.is_integer else sparse.dtype is dtypes.string):
            raise ValueError(
                f"Column dtype and SparseTensors dtype must be compatible: {self.key!r} is declared as "
                f"{self.dtype.name}, and is {sparse.dtype.name}."
            )
        values = tf.cast(sparse.values, dtypes.int64) if self.dtype.is_integer else sparse.values
        return sparse.with_values(self._ids(values, state_manager))


@dataclasses.dataclass(frozen=True)
class HashedCategoricalColumn(_IdColumn):
    hash_bucket_size: int
    dtype: DType

    @property
    def num_buckets(self) -> int:
        return self.hash_bucket_size

    def _ids(self, values: Any, state_manager: Any) -> Any:
        texts = tf.strings.as_string(values) if self.dtype.is_integer else values
        return tf.strings.to_hash_bucket_fast(texts, self.hash_bucket_size)


@dataclasses.dataclass(frozen=True)
class IdentityCategoricalColumn(_IdColumn):
    number_buckets: int
    default_value: int | None
    dtype = dtypes.int64

    @property
    def num_buckets(self) -> int:
        return self.number_buckets

    def _ids(self, values: Any, state_manager: Any) -> Any:
        if self.default_value is None:
            return values
        return tf.where((values >= 0) & (values < self.number_buckets), values, self.default_value)


class _VocabularyColumn(_IdColumn):
    default_value: int
    num_oov_buckets: int

    @abc.abstractmethod
    def _initializer(self, key_dtype: DType) -> Any: ...

    def _ids(self, values: Any, state_manager: Any) -> Any:
        name = f"{self.key}_lookup"
        if state_manager is not None and state_manager.has_resource(self, name):
            return state_manager.get_resource(self, name).lookup(values)
        with tf.init_scope():
            initializer = self._initializer(values.dtype)
            if self.num_oov_buckets:
                table: Any = tf.lookup.StaticVocabularyTable(initializer, self.num_oov_buckets)
            else:
                table = tf.lookup.StaticHashTable(initializer, self.default_value)
        if state_manager is not None:
            state_manager.add_resource(self, name, table)
        return table.lookup(values)


def _numbered(words: Sequence[Any], key_dtype: DType) -> Any:
    return tf.lookup.KeyValueTensorInitializer(words, np.arange(len(words)), key_dtype, dtypes.int64)


def _records(path: str) -> list[bytes]:
    return list(tf.compat.v1.io.tf_record_iterator(path, tf.io.TFRecordOptions("GZIP")))


@dataclasses.dataclass(frozen=True)
class VocabularyListCategoricalColumn(_VocabularyColumn):
    vocabulary_list: tuple[Any, ...]
    dtype: DType
    default_value: int
    num_oov_buckets: int

    @property
    def num_buckets(self) -> int:
        return len(self.vocabulary_list) + self.num_oov_buckets

    def _initializer(self, key_dtype: DType) -> Any:
        return _numbered(self.vocabulary_list, key_dtype)


@dataclasses.dataclass(frozen=True)
class VocabularyFileCategoricalColumn(_VocabularyColumn):
    vocabulary_file: str
    vocabulary_size: int
    num_oov_buckets: int
    dtype: DType
    default_value: int
    file_format: str | None = None

    @property
    def num_buckets(self) -> int:
        return self.vocabulary_size + self.num_oov_buckets

    def _initializer(self, key_dtype: DType) -> Any:
        if self.file_format == _GZIPPED_RECORDS:
            words = _records(self.vocabulary_file)[: self.vocabulary_size]
            return _numbered(list(map(int, words)) if key_dtype.is_integer else words, key_dtype)
        line, number = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
        return tf.lookup.TextFileInitializer(
            self.vocabulary_file, key_dtype, line, dtypes.int64, number, self.vocabulary_size
        )


def _check_unknown_words(key: str, has_default: bool, num_oov_buckets: int | None) -> None:
    if num_oov_buckets and has_default:
        raise ValueError(f"Can't specify both num_oov_buckets and default_value in {key}.")
    if num_oov_buckets and num_oov_buckets < 0:
        raise ValueError(f"Invalid num_oov_buckets {num_oov_buckets} in {key}.")


@export("feature_column.categorical_column_with_hash_bucket")
def categorical_column_with_hash_bucket(key: str, hash_bucket_size: int, dtype: Any = dtypes.string) -> Any:
    """Ids that are the hashes of strings or integers."""
    if hash_bucket_size is None or hash_bucket_size < 1:
        raise ValueError(f"hash_bucket_size must be at least 1, got {hash_bucket_size} for {key!r}.")
    return HashedCategoricalColumn(key, hash_bucket_size, dtype)


@export("feature_column.categorical_column_with_identity")
def categorical_column_with_identity(key: str, num_buckets: int, default_value: int | None = None) -> Any:
    """Integers as their own ids. `default_value` takes the place of those that are out of range."""
    if num_buckets < 1:
        raise ValueError(f"num_buckets {num_buckets} < 1, column_name {key}")
    if default_value is not None and not 0 <= default_value < num_buckets:
        raise ValueError(f"default_value {default_value} not in range [0, {num_buckets}), column_name {key}")
    return IdentityCategoricalColumn(key, num_buckets, default_value)


@export("feature_column.categorical_column_with_vocabulary_list")
def categorical_column_with_vocabulary_list(
    key: str, vocabulary_list: Any, dtype: Any = None, default_value: int = -1, num_oov_buckets: int = 0
) -> Any:
    """Ids that are places in a list. Other values get `default_value`, or are hashed to further ids."""
    words = () if vocabulary_list is None else tuple(vocabulary_list)
    if not words or len(set(words)) != len(words):
        raise ValueError(
            f"vocabulary_list must be non-empty, with no duplicate keys, got {words!r:.200} for {key!r}."
        )
    _check_unknown_words(key, default_value != -1, num_oov_buckets)
    own = dtypes.as_dtype(np.array(words).dtype)
    column = VocabularyListCategoricalColumn(key, words, own, default_value, num_oov_buckets)
    if dtype is not None and dtype.is_integer != own.is_integer:
        raise ValueError(
            f"dtype {dtype.name} and vocabulary dtype {own.name} do not match, column_name: {key}"
        )
    return dataclasses.replace(column, dtype=dtype or own)


@export("feature_column.categorical_column_with_vocabulary_file")
def categorical_column_with_vocabulary_file(
    key: str,
    vocabulary_file: str,
    vocabulary_size: int | None = None,
    dtype: Any = dtypes.string,
    default_value: int | None = None,
    num_oov_buckets: int = 0,
    file_format: str | None = None,
) -> Any:
    """Ids that are the numbers of a file's lines, or with the format "tfrecord_gzip" of its records."""
    if not vocabulary_file:
        raise ValueError(f"Missing vocabulary_file in {key}.")
    if file_format is None and str(vocabulary_file).endswith("tfrecord.gz"):
        file_format = _GZIPPED_RECORDS
    if vocabulary_size is None:
        if not tf.io.gfile.exists(vocabulary_file):
            raise ValueError(f"vocabulary_file in {key} does not exist: {vocabulary_file}")
        if file_format == _GZIPPED_RECORDS:
            vocabulary_size = len(_records(vocabulary_file))
        else:
            with tf.io.gfile.GFile(vocabulary_file, "rb") as lines:
                vocabulary_size = sum(1 for _ in lines)
    if vocabulary_size < 1:
        raise ValueError(f"Invalid vocabulary_size {vocabulary_size} in {key}.")
    _check_unknown_words(key, default_value is not None, num_oov_buckets)
    default = -1 if default_value is None else default_value
    return VocabularyFileCategoricalColumn(
        key, vocabulary_file, vocabulary_size, num_oov_buckets or 0, dtype, default, file_format
    )


@export("compat.v1.feature_column.categorical_column_with_vocabulary_file")
def vocabulary_file_column_v1(
    key: str,
    vocabulary_file: str,
    vocabulary_size: int | None = None,
    num_oov_buckets: int = 0,
    default_value: int | None = None,
    dtype: Any = dtypes.string,
) -> Any:
    """Ids that are the numbers of a file's lines."""
    return categorical_column_with_vocabulary_file(
        key, vocabulary_file, vocabulary_size, dtype, default_value, num_oov_buckets
    )
