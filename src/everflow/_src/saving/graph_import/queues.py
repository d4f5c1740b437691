"""The queues and readers that stored nodes name, and the ops on them from before resources."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from everflow._src.core.op import Op, registry
from everflow._src.ops.queues import queue_ops, reader_ops  # noqa: F401
from everflow._src.saving.graph_import import catalog

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Site


def _named_resource(op: Op, site: Site, **attrs: Any) -> Any:
    key = attrs.get("shared_name") or f"{site.function}/{site.name}"
    return op(_slot=site.importer.queues.setdefault(key, queue_ops.ResourceSlot()), **attrs)


for _name, _op in list(registry.items()):
    if _name.endswith(("QueueV2", "ReaderV2")):
        _attrs = frozenset({*_op.defaults, "component_types", "record_bytes"})
        catalog.add(_name, catalog.Entry(functools.partial(_named_resource, _op), _attrs, takes_site=True))
    if _name.endswith(("QueueV2", "ReaderV2")) or _name.startswith(("Queue", "Reader")):
        catalog.alias(_name.removesuffix("V2"), _name)
