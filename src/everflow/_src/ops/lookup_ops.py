"""The ops on lookup tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor, handle_of
from everflow._src.ops.families import scalar_shape
from everflow._src.ops.lookup_files import Vocabulary
from everflow._src.ops.lookup_values import DenseTable, StaticTable, Table, TableHandle

_SHARING = {"container": "", "shared_name": "", "use_node_name_sharing": False}
_SCALAR_VALUES = {"value_shape": TensorShape([])}
_DENSE = {**_SCALAR_VALUES, "initial_num_buckets": 131072, "max_load_factor": 0.8}
_RESERVED_KEYS = "empty_key: key_dtype, deleted_key: key_dtype "


class TableSlot:
    """As the attribute `_slot` of the ops that make tables, it has them all give one table at every run."""

    table: Table | None = None


def _maker(name: str, make: Callable[..., Table], defaults: dict[str, Any], inputs: str = "") -> Op:
    def kernel(*values: Any, _slot: TableSlot | None = None, **attrs: Any) -> Table:
        slot = _slot or TableSlot()
        if slot.table is None:
            slot.table = make(*values, **attrs)
        return slot.table

    signature = f"{inputs}-> table_handle: resource"
    return Op(
        name, signature, defaults=defaults, numpy=kernel, shape=scalar_shape, grad=no_gradient, stateful=True
    )


def _static(key_dtype: DType, value_dtype: DType, **attrs: Any) -> Table:
    return StaticTable(key_dtype, value_dtype)


def _mutable(key_dtype: DType, value_dtype: DType, value_shape: Any = (), **attrs: Any) -> Table:
    return Table(key_dtype, value_dtype, value_shape)


def _dense(empty_key: Any, deleted_key: Any, value_dtype: DType, value_shape: Any, **attrs: Any) -> Table:
    key_dtype = dtypes.string if empty_key.dtype == object else dtypes.as_dtype(empty_key.dtype)
    sizing = attrs["initial_num_buckets"], attrs["max_load_factor"]
    return DenseTable(empty_key, deleted_key, key_dtype, value_dtype, value_shape, *sizing)


HashTableV2 = _maker("HashTableV2", _static, _SHARING)
MutableHashTableV2 = _maker("MutableHashTableV2", _mutable, _SHARING)
MutableHashTableOfTensorsV2 = _maker("MutableHashTableOfTensorsV2", _mutable, _SHARING | _SCALAR_VALUES)
MutableDenseHashTableV2 = _maker("MutableDenseHashTableV2", _dense, _SHARING | _DENSE, _RESERVED_KEYS)
AnonymousHashTable = _maker("AnonymousHashTable", _static, {})
AnonymousMutableHashTable = _maker("AnonymousMutableHashTable", _mutable, {})
AnonymousMutableHashTableOfTensors = _maker("AnonymousMutableHashTableOfTensors", _mutable, _SCALAR_VALUES)
AnonymousMutableDenseHashTable = _maker("AnonymousMutableDenseHashTable", _dense, _DENSE, _RESERVED_KEYS)


def _table_op(name: str, signature: str, run: Callable[..., Any], **rules: Any) -> Op:
    def kernel(table: Any, *values: Any, **attrs: Any) -> Any:
        if not isinstance(table, Table):
            raise ValueError("the resource is not a lookup table.")
        return run(table, *values, **attrs)

    return Op(
        name, f"table_handle: resource{signature}", numpy=kernel, grad=no_gradient, stateful=True, **rules
    )


def _found_shape(table: Tensor, keys: Tensor, default: Tensor) -> TensorShape:
    handle = handle_of(table)
    if not isinstance(handle, TableHandle) or keys.shape.rank is None:
        return TensorShape(None)
    return keys.shape[: keys.shape.rank - handle.key_rank].concatenate(handle.shape)


def _find_batched(batch: Batch, table: Tensor, keys: Tensor, default: Tensor) -> Any:
    handle = handle_of(table)
    value_rank = handle.shape.rank if isinstance(handle, TableHandle) else 0
    if tuple(batch.mapped) != (False, True, False) or default.shape.rank != value_rank:
        return NotImplemented
    return LookupTableFindV2(table, keys, default)


def _export(table: Table, Tkeys: DType, Tvalues: DType) -> Any:
    if (Tkeys, Tvalues) != (table.key_dtype, table.value_dtype):
        raise ValueError(f"the table maps {table.key_dtype.name} to {table.value_dtype.name}.")
    return table.export()


def _load_file(
    table: Table,
    filename: Any,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
) -> None:
    if len(delimiter.encode()) != 1:
        raise ValueError(f"the delimiter must be one byte, got {delimiter!r}.")
    if isinstance(table, StaticTable) and table.is_filled:
        return
    vocabulary = Vocabulary(filename.item(), vocab_size)
    table.load(
        vocabulary.column(key_index, table.key_dtype, delimiter.encode(), offset),
        vocabulary.column(value_index, table.value_dtype, delimiter.encode(), offset),
    )


def _load(table: Table, keys: Any, values: Any) -> None:
    table.load(keys, values)


LookupTableFindV2: Op = _table_op(
    "LookupTableFindV2",
    ", keys: Tin, default_value: Tout -> values: Tout",
    lambda table, keys, default: table.find(keys, default),
    shape=_found_shape,
    batch=_find_batched,
    reads_only=True,
)
LookupTableSizeV2 = _table_op(
    "LookupTableSizeV2",
    " -> size: int64",
    lambda table: np.int64(table.count()),
    shape=scalar_shape,
    reads_only=True,
)
LookupTableExportV2 = _table_op(
    "LookupTableExportV2",
    " -> keys: Tkeys, values: Tvalues",
    _export,
    shape=lambda table, **attrs: [None, None],
    reads_only=True,
)
LookupTableInsertV2 = _table_op(
    "LookupTableInsertV2",
    ", keys: Tin, values: Tout ->",
    lambda table, keys, values: table.insert(keys, values),
)
LookupTableRemoveV2 = _table_op(
    "LookupTableRemoveV2", ", keys: Tin ->", lambda table, keys: table.remove(keys)
)
LookupTableImportV2 = _table_op("LookupTableImportV2", ", keys: Tin, values: Tout ->", _load)
InitializeTableV2 = _table_op("InitializeTableV2", ", keys: Tkey, values: Tval ->", _load)
InitializeTableFromTextFileV2 = _table_op(
    "InitializeTableFromTextFileV2",
    ", filename: string ->",
    _load_file,
    defaults={"vocab_size": -1, "delimiter": "\t", "offset": 0},
)
