"""The summary writers that stored nodes name. Importing this also registers the ops that write to them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from everflow._src.core import dtypes, errors
from everflow._src.core.handles import Opaque
from everflow._src.core.tensor import wrap
from everflow._src.saving.graph_import.catalog import composition
from everflow._src.saving.summaries import writers
from everflow._src.saving.summaries.event_files import EventFile

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Site


class _WriterSlot(Opaque):
    """Stands for an event file, which a later op creates."""

    file: EventFile | None = None

    def _created(self) -> EventFile:
        if self.file is None:
            raise errors.fail(errors.NotFoundError, "The summary writer is used before it was initialized.")
        return self.file

    def add(self, event: Any) -> None:
        self._created().add(event)

    def flush(self) -> None:
        self._created().flush()

    def close(self) -> None:
        self._created().close()


@composition("SummaryWriter", takes_site=True)
def _writer(site: Site, *, shared_name: str = "") -> Any:
    key = site.resource_key(shared_name)
    return site.importer.writers.setdefault(key, wrap(_WriterSlot(), dtypes.resource))


def _create(slot: _WriterSlot, logdir: Any, max_queue: Any, flush_millis: Any, suffix: Any) -> None:
    if slot.file is None or not slot.file.is_open:
        folder, ending = os.fsdecode(logdir.item()), os.fsdecode(suffix.item())
        slot.file = EventFile(folder, ending, int(max_queue), int(flush_millis))


CreateSummaryFileWriter = writers.writer_op(
    "CreateSummaryFileWriter",
    ", logdir: string, max_queue: int32, flush_millis: int32, filename_suffix: string",
    _create,
)
