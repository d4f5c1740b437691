"""`tf.lookup`: tables that are filled once, and their initializers."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op
from everflow._src.core.replay import evaluate
from everflow._src.core.specs import CompositeTensor
from everflow._src.core.state import init_scope, state
from everflow._src.core.tensor import SymbolicTensor
from everflow._src.core.trackable import Trackable
from everflow._src.ops import lookup_ops
from everflow._src.ops.lookup_files import TextFileIndex
from everflow._src.ops.tracked_resources import Asset, TrackableResource


def lifted(value: Any, dtype: Any) -> Any:
    """A tensor that outlives the current trace, unless it depends on the trace's inputs."""
    tensor = convert_to_tensor(value, dtype)
    with init_scope(), suppress(ValueError):
        return evaluate(tensor)
    return tensor


class _Typed:
    def __init__(self, key_dtype: Any, value_dtype: Any) -> None:
        self._key_dtype = dtypes.as_dtype(key_dtype)
        self._value_dtype = dtypes.as_dtype(value_dtype)

    @property
    def key_dtype(self) -> DType:
        return self._key_dtype

    @property
    def value_dtype(self) -> DType:
        return self._value_dtype


class TableInitializerBase(_Typed, Trackable):
    """Fills a table."""

    _is_symbolic = False

    def initialize(self, table: Any) -> Any:
        """Fills `table`."""
        wanted, own = (table.key_dtype, table.value_dtype), (self.key_dtype, self.value_dtype)
        if wanted != own:
            raise TypeError(
                f"The table's key and value dtypes are {wanted}, but the initializer's are {own}."
            )
        return self._fill(table.resource_handle)

    def _fill(self, handle: Any) -> Any:
        raise NotImplementedError


@export("lookup.KeyValueTensorInitializer")
class KeyValueTensorInitializer(TableInitializerBase):
    """Fills a table from a tensor of keys and one of values."""

    def __init__(
        self, keys: Any, values: Any, key_dtype: Any = None, value_dtype: Any = None, name: str | None = None
    ) -> None:
        self._keys, self._values = lifted(keys, key_dtype), lifted(values, value_dtype)
        self._is_symbolic = any(isinstance(part, SymbolicTensor) for part in (self._keys, self._values))
        super().__init__(self._keys.dtype, self._values.dtype)

    def _fill(self, handle: Any) -> Any:
        return lookup_ops.LookupTableImportV2(handle, self._keys, self._values)


def _check_column(role: str, index: int, dtype: DType) -> None:
    if index < TextFileIndex.WHOLE_LINE:
        raise ValueError(f"`{role}_index` must be a column or a `TextFileIndex`, got {index}.")
    if index == TextFileIndex.LINE_NUMBER and dtype is not dtypes.int64:
        raise ValueError(f"`{role}_dtype` must be int64 to hold line numbers, got {dtype.name}.")
    if index == TextFileIndex.WHOLE_LINE and not (dtype.is_integer or dtype is dtypes.string):
        raise ValueError(
            f"`{role}_dtype` must be an integer or string to hold whole lines, got {dtype.name}."
        )


@export("lookup.TextFileInitializer")
class TextFileInitializer(TableInitializerBase):
    """Fills a table with a key and a value from each line of a file, which a SavedModel keeps as an asset."""

    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str | None = None,
        value_index_offset: int = 0,
    ) -> None:
        super().__init__(key_dtype, value_dtype)
        if filename is None or (isinstance(filename, str | bytes) and not filename):
            raise ValueError("A `filename` is required for tf.lookup.TextFileInitializer.")
        _check_column("key", key_index, self.key_dtype)
        _check_column("value", value_index, self.value_dtype)
        if vocab_size is not None and vocab_size <= 0:
            raise ValueError(f"`vocab_size` must be positive or None, got {vocab_size}.")
        if isinstance(filename, SymbolicTensor):
            filename = lifted(filename, dtypes.string)
        self._is_symbolic = isinstance(filename, SymbolicTensor)
        self._filename = self._track_trackable(Asset(filename), "_filename")
        self._attrs: dict[str, Any] = {
            "key_index": key_index,
            "value_index": value_index,
            "vocab_size": -1 if vocab_size is None else int(vocab_size),
            "delimiter": delimiter,
            "offset": int(value_index_offset),
        }

    def _fill(self, handle: Any) -> Any:
        return lookup_ops.InitializeTableFromTextFileV2(handle, self._filename.asset_path, **self._attrs)


class LookupInterface(_Typed, TrackableResource):
    """What all tables share."""

    def __init__(self, key_dtype: Any, value_dtype: Any, name: str | None, is_anonymous: bool) -> None:
        _Typed.__init__(self, key_dtype, value_dtype)
        TrackableResource.__init__(self)
        self._name = name
        # TensorFlow takes two tables with one shared name to be the same table.
        self._shared_name = None if is_anonymous else f"table_{uuid.uuid4().hex}"

    def _make(self, shared: Op, anonymous: Op, *inputs: Any, **attrs: Any) -> Any:
        attrs["value_dtype"] = self.value_dtype
        if not inputs:
            attrs["key_dtype"] = self.key_dtype
        if self._shared_name is None:
            return anonymous(*inputs, name=self._name, **attrs)
        return shared(*inputs, name=self._name, shared_name=self._shared_name, **attrs)

    @property
    def name(self) -> str | None:
        """None: a table that is made eagerly has no node to be named after."""
        return None

    def size(self, name: str | None = None) -> Any:
        """The number of keys."""
        return lookup_ops.LookupTableSizeV2(self.resource_handle, name=name)

    def lookup(self, keys: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __getitem__(self, keys: Any) -> Any:
        return self.lookup(keys)

    def _checked_keys(self, keys: Any) -> Any:
        if not hasattr(keys, "dtype"):
            return convert_to_tensor(keys, self.key_dtype)
        keys = keys if isinstance(keys, CompositeTensor) else convert_to_tensor(keys)
        if keys.dtype is not self.key_dtype:
            raise TypeError(f"Dtype of argument `keys` must be {self.key_dtype}, received: {keys.dtype}")
        return keys

    def _export(self, name: str | None) -> Any:
        return lookup_ops.LookupTableExportV2(
            self.resource_handle, Tkeys=self.key_dtype, Tvalues=self.value_dtype, name=name
        )


def _map_values(find: Callable[[Any], Any], keys: Any) -> Any:
    """Looks up a dense tensor, or the values of a sparse or ragged one."""
    if hasattr(keys, "with_values"):
        return keys.with_values(_map_values(find, keys.values))
    return find(keys)


@export("lookup.StaticHashTable")
class StaticHashTable(LookupInterface):
    """A table that never changes, with one value for all the keys that it lacks."""

    def __init__(
        self,
        initializer: Any,
        default_value: Any,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        name = name or "hash_table"
        super().__init__(initializer.key_dtype, initializer.value_dtype, name, experimental_is_anonymous)
        self._default_value = lifted(default_value, self.value_dtype)
        self._default_value.shape.assert_is_compatible_with([])
        self._initializer = initializer
        if isinstance(initializer, Trackable):
            self._track_trackable(initializer, "_initializer")
        with nullcontext() if getattr(initializer, "_is_symbolic", True) else init_scope():
            self._init_op = self._initialize()
            if state.graph is not None and state.graph.keeps_state:
                self._init_op = self._init_op or state.graph.nodes[-1]
                state.graph.add_to_collection("table_initializer", self._init_op)

    def _create_resource(self) -> Any:
        return self._make(lookup_ops.HashTableV2, lookup_ops.AnonymousHashTable)

    def _initialize(self) -> Any:
        return self._initializer.initialize(self)

    @property
    def default_value(self) -> Any:
        return self._default_value

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """The value of each key. Sparse and ragged keys give a result of the same form."""

        def find(dense: Any) -> Any:
            values = lookup_ops.LookupTableFindV2(self.resource_handle, dense, self._default_value, name=name)
            values.set_shape(dense.shape)
            return values

        return _map_values(find, self._checked_keys(keys))

    def export(self, name: str | None = None) -> tuple[Any, Any]:
        """All the keys, and their values."""
        keys, values = self._export(name)
        keys.set_shape([None])
        values.set_shape([None])
        return keys, values


@export("lookup.StaticVocabularyTable")
class StaticVocabularyTable(LookupInterface):
    """Maps keys to ids, and hashes each unknown key to one of `num_oov_buckets` ids after the known ones."""

    def __init__(
        self,
        initializer: Any,
        num_oov_buckets: int,
        lookup_key_dtype: Any = None,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        if num_oov_buckets <= 0:
            raise ValueError(f"`num_oov_buckets` must be > 0, got {num_oov_buckets}. Use a StaticHashTable.")
        self._num_oov_buckets = num_oov_buckets
        self._table = None
        key_dtype = dtypes.string
        if initializer is not None:
            key_dtype = dtypes.as_dtype(lookup_key_dtype or initializer.key_dtype)
            _check_vocabulary_dtypes(initializer, key_dtype)
            self._table = StaticHashTable(initializer, -1, None, experimental_is_anonymous)
            if isinstance(initializer, Trackable):
                self._initializer = self._track_trackable(initializer, "_initializer")
        name = name or (None if self._table else "hash_bucket")
        super().__init__(key_dtype, dtypes.int64, name, experimental_is_anonymous)

    def _create_resource(self) -> Any:
        return self._table and self._table._create_resource()

    def _initialize(self) -> Any:
        return self._table and self._table._initialize()

    @property
    def resource_handle(self) -> Any:
        return self._table and self._table.resource_handle

    @property
    def name(self) -> str | None:
        return self._name and self._name.rstrip("/").rpartition("/")[2]

    def size(self, name: str | None = None) -> Any:
        """The number of ids: the known keys and the buckets."""
        buckets = convert_to_tensor(self._num_oov_buckets, dtypes.int64)
        return buckets if self._table is None else self._table.size(name) + buckets

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """The id of each key. Sparse and ragged keys give a result of the same form."""
        return _map_values(self._ids, self._checked_keys(keys))

    def _ids(self, keys: Any) -> Any:
        text = keys
        if keys.dtype is not dtypes.string:
            keys = tf.cast(keys, dtypes.int64)
            text = tf.strings.as_string(keys)
        buckets = tf.strings.to_hash_bucket_fast(text, self._num_oov_buckets)
        if self._table is None:
            return buckets
        ids = self._table.lookup(keys)
        return tf.where(tf.not_equal(ids, self._table.default_value), ids, buckets + self._table.size())


def _check_vocabulary_dtypes(initializer: Any, key_dtype: DType) -> None:
    if (
        initializer.key_dtype not in (dtypes.int64, dtypes.string)
        or initializer.value_dtype is not dtypes.int64
    ):
        raise TypeError(
            "A vocabulary maps int64 or string keys to int64 values, got "
            f"{initializer.key_dtype.name} keys and {initializer.value_dtype.name} values."
        )
    if not (key_dtype.is_integer if initializer.key_dtype.is_integer else key_dtype is dtypes.string):
        raise TypeError(f"{key_dtype.name} keys cannot be looked up among {initializer.key_dtype.name} ones.")
