"""`tf.lookup.experimental`: tables that change, and are saved in checkpoints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.state import init_scope
from everflow._src.ops import lookup_ops
from everflow._src.ops.lookup import LookupInterface, lifted


class _MutableTable(LookupInterface):
    _LEGACY_SAVEABLE_NAME = "table"

    def __init__(
        self, key_dtype: Any, value_dtype: Any, default_value: Any, name: str, is_anonymous: bool
    ) -> None:
        super().__init__(key_dtype, value_dtype, name, is_anonymous)
        self._default_value = lifted(default_value, self.value_dtype)
        self._value_shape = self._default_value.shape
        with init_scope():
            self._resource_handle = self._create_resource()

    def _find(self, keys: Any, default: Any, name: str | None) -> Any:
        keys, default = convert_to_tensor(keys, self.key_dtype), convert_to_tensor(default, self.value_dtype)
        return lookup_ops.LookupTableFindV2(self.resource_handle, keys, default, name=name)

    def insert(self, keys: Any, values: Any, name: str | None = None) -> Any:
        """Gives each key its value, replacing any that it had."""
        keys, values = convert_to_tensor(keys, self.key_dtype), convert_to_tensor(values, self.value_dtype)
        return lookup_ops.LookupTableInsertV2(self.resource_handle, keys, values, name=name)

    def remove(self, keys: Any, name: str | None = None) -> Any:
        """Removes those of the keys that the table has."""
        return lookup_ops.LookupTableRemoveV2(self.resource_handle, self._checked_keys(keys), name=name)

    def export(self, name: str | None = None) -> Any:
        """All the keys, and their values."""
        return self._export(name)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        keys, values = self.export()
        return {"-keys": keys, "-values": values}

    def _restore_from_tensors(self, restored_tensors: Mapping[str, Any]) -> Any:
        keys, values = restored_tensors["-keys"], restored_tensors["-values"]
        return lookup_ops.LookupTableImportV2(self.resource_handle, keys, values)


@export("lookup.experimental.MutableHashTable")
class MutableHashTable(_MutableTable):
    """A table with scalar keys, whose values are scalars or vectors like `default_value`."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        name: str = "MutableHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        self._checkpoint = checkpoint  # concerns only a name-based saver; a tracked table is always saved
        super().__init__(key_dtype, value_dtype, default_value, name, experimental_is_anonymous)

    def _create_resource(self) -> Any:
        if self._value_shape.rank == 0:
            return self._make(lookup_ops.MutableHashTableV2, lookup_ops.AnonymousMutableHashTable)
        return self._make(
            lookup_ops.MutableHashTableOfTensorsV2,
            lookup_ops.AnonymousMutableHashTableOfTensors,
            value_shape=self._value_shape,
        )

    def lookup(self, keys: Any, dynamic_default_values: Any = None, name: str | None = None) -> Any:
        """The value of each key. `dynamic_default_values` has one default for all the keys, or one each."""
        default = self._default_value if dynamic_default_values is None else dynamic_default_values
        return self._find(keys, default, name)


@export("lookup.experimental.DenseHashTable")
class DenseHashTable(_MutableTable):
    """A table whose keys may be vectors. Two keys are reserved, and `export` gives the empty buckets too."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        empty_key: Any,
        deleted_key: Any,
        initial_num_buckets: int | None = None,
        name: str = "MutableDenseHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        self._checkpoint = checkpoint  # concerns only a name-based saver; a tracked table is always saved
        self._reserved_keys = lifted(empty_key, key_dtype), lifted(deleted_key, key_dtype)
        self._sizing = {} if initial_num_buckets is None else {"initial_num_buckets": initial_num_buckets}
        super().__init__(key_dtype, value_dtype, default_value, name, experimental_is_anonymous)

    def _create_resource(self) -> Any:
        return self._make(
            lookup_ops.MutableDenseHashTableV2,
            lookup_ops.AnonymousMutableDenseHashTable,
            *self._reserved_keys,
            value_shape=self._value_shape,
            **self._sizing,
        )

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """The value of each key."""
        return self._find(keys, self._default_value, name)

    insert_or_assign = _MutableTable.insert
    erase = _MutableTable.remove
