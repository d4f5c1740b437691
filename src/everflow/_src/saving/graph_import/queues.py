"""The queues, readers and sparse maps that stored nodes name, and the ops on them from before resources."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from everflow._src.core.op import Op, registry
from everflow._src.ops.queues import queue_ops, reader_ops, sparse_maps  # noqa: F401
from everflow._src.saving.graph_import import catalog

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Site


def _named_resource(op: Op, site: Site, **attrs: Any) -> Any:
    key = site.resource_key(attrs.get("shared_name", ""))
    return op(_slot=site.importer.queues.setdefault(key, queue_ops.ResourceSlot()), **attrs)


def _on_named_map(op: Op, site: Site, *inputs: Any, shared_name: str = "", **attrs: Any) -> Any:
    name = shared_name or site.name
    held = site.importer.sparse_maps.setdefault(name, sparse_maps.SparseMap())
    return op(*inputs, _map=held, shared_name=name, **attrs)


for _op in (
    sparse_maps.AddSparseToTensorsMap,
    sparse_maps.AddManySparseToTensorsMap,
    sparse_maps.TakeManySparseFromTensorsMap,
):
    _entry = catalog.Entry(
        functools.partial(_on_named_map, _op),
        frozenset({"shared_name", "dtype"}),
        outputs=[output.name for output in _op.outputs],
        takes_site=True,
        has_effects=True,
    )
    catalog.add(_op.name, _entry)

for _name, _op in list(registry.items()):
    if _name.endswith(("QueueV2", "ReaderV2")):
        _attrs = frozenset({*_op.defaults, "component_types", "record_bytes"})
        catalog.add(_name, catalog.Entry(functools.partial(_named_resource, _op), _attrs, takes_site=True))
    if _name.endswith(("QueueV2", "ReaderV2")) or _name.startswith(("Queue", "Reader")):
        catalog.alias(_name.removesuffix("V2"), _name)
