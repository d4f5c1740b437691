"""The tables of a TensorFlow 1 model, as objects that can be saved."""

from __future__ import annotations

import uuid
from typing import Any

from everflow._src.core.state import init_scope
from everflow._src.ops import lookup_ops
from everflow._src.ops.tracked_resources import TrackableResource
from everflow._src.saving.graph_import.tables import MadeTable


class LoadedTable(TrackableResource):
    """Is saved with the entries that it has then, however the model first filled it."""

    def __init__(self, made: MadeTable) -> None:
        super().__init__()
        self._resource_handle, self._make = made
        # TensorFlow takes two tables with one shared name to be the same table.
        self._shared_name = f"table_{uuid.uuid4().hex}"

    def _create_resource(self) -> Any:
        return self._make(shared_name=self._shared_name)

    def _initialize(self) -> None:
        handle = self._resource_handle
        table = handle._value
        with init_scope():
            entries = lookup_ops.LookupTableExportV2(handle, Tkeys=table.key_dtype, Tvalues=table.value_dtype)
        lookup_ops.LookupTableImportV2(handle, *entries)
