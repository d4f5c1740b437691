"""Restoring a checkpoint of `tf.compat.v1.train.Saver`, which knows variables only by their names."""

from __future__ import annotations

import weakref
from typing import Any

from everflow._src.core.state import init_scope
from everflow._src.core.trackable import VARIABLE_VALUE_KEY
from everflow._src.saving.checkpoint.assignment import assign_all
from everflow._src.saving.checkpoint.matching import restore_uids, wait_on
from everflow._src.saving.checkpoint.object_graph import Children, ObjectGraph, children_of
from everflow._src.saving.checkpoint.writing import global_name, holds_tensors, own_tensors
from everflow._src.storage.bundle import BundleReader


class NameBasedRestoration:
    """Restores the objects that exist, and waits on each of them for children yet to come."""

    def __init__(self, reader: BundleReader) -> None:
        self._reader = reader
        self.restore_uid = next(restore_uids)
        weakref.finalize(self, reader.close)

    def restore(self, root: Any, children: Children = children_of) -> None:
        with init_scope():
            objects = ObjectGraph(root, children).objects
            targets = [
                (trackable, keys)
                for trackable in filter(holds_tensors, objects)
                if not self.has_restored(trackable) and (keys := self._keys_of(trackable))
            ]
            assign_all(self._reader, targets)
        for trackable, _ in targets:
            trackable._deferred_dependencies.restore_uid = self.restore_uid
        for trackable in objects:
            if not holds_tensors(trackable) and self not in trackable._deferred_dependencies.get(None, ()):
                wait_on(trackable, None, self)

    def has_restored(self, trackable: Any) -> bool:
        return bool(trackable._deferred_dependencies.restore_uid >= self.restore_uid)

    def _keys_of(self, trackable: Any) -> dict[str, str]:
        """The keys of an object's tensors, or none unless the checkpoint has them all."""
        keys = {
            name: global_name(trackable) + ("" if name == VARIABLE_VALUE_KEY else name.removeprefix("table"))
            for name in own_tensors(trackable)
        }
        return keys if all(key in self._reader for key in keys.values()) else {}
