"""The lookup tables that stored nodes name."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from everflow._src.core.dtypes import DType
from everflow._src.core.op import registry
from everflow._src.core.shapes import TensorShape
from everflow._src.core.state import state
from everflow._src.core.tensor import Tensor
from everflow._src.ops import lookup_ops
from everflow._src.saving.graph_import.catalog import composition

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Site


class MadeTable(NamedTuple):
    handle: Any
    make: Callable[..., Any]  # gives an empty table of the same kind


def _table(op_type: str) -> Callable[..., Any]:
    def table(
        site: Site,
        *inputs: Tensor,
        key_dtype: DType,
        value_dtype: DType,
        shared_name: str = "",
        use_node_name_sharing: bool = False,
        value_shape: TensorShape | None = None,
        initial_num_buckets: int | None = None,
        max_load_factor: float | None = None,
    ) -> Any:
        key = site.resource_key(shared_name)
        if key in site.importer.made_tables:
            return site.importer.made_tables[key].handle
        slot = site.importer.tables.setdefault(key, lookup_ops.TableSlot())
        sizes = {"value_shape": value_shape, "initial_num_buckets": initial_num_buckets}
        given: dict[str, Any] = {
            k: v for k, v in {**sizes, "max_load_factor": max_load_factor}.items() if v is not None
        }
        given.update(key_dtype=key_dtype, value_dtype=value_dtype)
        make = functools.partial(registry[op_type], *inputs, **given)
        handle = make(_slot=slot)
        if state.graph is None:
            site.importer.made_tables[key] = MadeTable(handle, make)
        return handle

    return table


for _name in ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable"):
    composition(f"{_name} {_name}V2", takes_site=True)(_table(f"{_name}V2"))
