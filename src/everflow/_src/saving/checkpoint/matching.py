"""Matching a checkpoint's object graph to live objects, now and as they come to be made."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from everflow._src.core import log
from everflow._src.core.state import init_scope
from everflow._src.core.trackable import VARIABLE_VALUE_KEY
from everflow._src.saving.checkpoint.assignment import Keys, assign_all, read_tensors
from everflow._src.saving.checkpoint.object_graph import Children, children_of
from everflow._src.saving.checkpoint.writing import holds_tensors, nodes_with_values
from everflow._src.storage.bundle import BundleReader

restore_uids = itertools.count()

# Each waiting restore keeps its files open, so a loop of partial restores must not pile them up.
MAX_WAITING_RESTORES = 4

# Old checkpoints name one attribute for several tensors, whose keys add these.
_KEY_SUFFIXES = ("-keys", "-values", "_STATE")
_KERAS_CONFIG = "OBJECT_CONFIG_JSON"  # written by old versions of Keras, and never read
_TENSORFLOW_ITERATOR = ("ITERATOR", "ITERATOR_STATE", "_STATE")


def wait_on(owner: Any, name: str | None, position: Any) -> None:
    """Has `position.restore(child)` called when `owner` gains the child `name`, or any child for None."""
    waiting = owner._deferred_dependencies.setdefault(name, [])
    waiting.append(position)
    del waiting[:-MAX_WAITING_RESTORES]


def parent_links(proto: Any) -> dict[int, tuple[int, str]]:
    """For each node but the root, in breadth-first order, the parent and the name that reach it first."""
    links: dict[int, tuple[int, str]] = {}
    order = [0]
    for node_id in order:  # the list grows as it is walked
        for child in proto.nodes[node_id].children:
            if child.node_id and child.node_id not in links:
                links[child.node_id] = (node_id, child.local_name)
                order.append(child.node_id)
    return links


def stored_keys(node: Any, reader: BundleReader) -> Keys:
    keys = {}
    for attribute in node.attributes:
        name, key = attribute.name, attribute.checkpoint_key
        suffixes = [""] if key in reader else [end for end in _KEY_SUFFIXES if key + end in reader]
        if name != _KERAS_CONFIG:
            keys.update({name + suffix: key + suffix for suffix in suffixes or [""]})
    return keys


@dataclasses.dataclass(frozen=True)
class Position:
    """One node of a checkpoint that is being restored. Optimizers are handed these for their slots."""

    checkpoint: Restoration
    proto_id: int

    @property
    def restore_uid(self) -> int:
        return self.checkpoint.restore_uid

    def restore(self, trackable: Any) -> None:
        self.checkpoint.match({self.proto_id: trackable})

    def is_simple_variable(self) -> bool:
        node = self.checkpoint.proto.nodes[self.proto_id]
        return [attribute.name for attribute in node.attributes] == [VARIABLE_VALUE_KEY] and not node.children

    def value_tensors(self) -> dict[str, Any]:
        return read_tensors(self.checkpoint.reader, self.checkpoint.keys_of(self.proto_id))

    def value_shape(self) -> list[int] | None:
        key = self.checkpoint.keys_of(self.proto_id).get(VARIABLE_VALUE_KEY)
        return None if key is None else list(self.checkpoint.reader.info(key).shape)


class Restoration:
    """One restore of an object-based checkpoint. It lives as long as its status or a waiting position."""

    def __init__(self, reader: BundleReader, proto: Any, prefix: str, skip_slots: bool) -> None:
        self.reader = reader
        self.proto = proto
        self.prefix = prefix
        self.restore_uid = next(restore_uids)
        self.is_partial = True  # nothing is reported of a restore that failed
        self.objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.used: set[int] = set()
        self._wanted = nodes_with_values(proto)
        self._skipped: set[int] = set()
        self._slots: dict[int, list[tuple[int, Any]]] = collections.defaultdict(list)
        for owner_id, node in enumerate(proto.nodes):
            for slot in node.slot_variables:
                if skip_slots:
                    self._skipped.add(slot.slot_variable_node_id)
                else:
                    self._slots[owner_id].append((owner_id, slot))
                    self._slots[slot.original_variable_node_id].append((owner_id, slot))

    def match(self, starts: Mapping[int, Any], children: Children = children_of) -> None:
        """Restores the given objects, and all that the checkpoint reaches from them."""
        with init_scope():
            found, waiting = self._walk(starts, children)
            # An object keeps what a later restore has given it.
            due = {
                node_id: trackable
                for node_id, trackable in found.items()
                if holds_tensors(trackable)
                and trackable._deferred_dependencies.restore_uid < self.restore_uid
            }
            targets = [(due[node_id], keys) for node_id in due if (keys := self.keys_of(node_id))]
            assign_all(self.reader, targets)
        for trackable, _ in targets:
            trackable._deferred_dependencies.restore_uid = self.restore_uid
        self.objects.update(found)
        self.used.update(
            node_id for node_id in found if holds_tensors(found[node_id]) and self.keys_of(node_id)
        )
        for owner, name, node_id in waiting:
            wait_on(owner, name, Position(self, node_id))
        for node_id in found.keys() - self.used:
            self._explain_unused(node_id)

    def _walk(self, starts: Mapping[int, Any], children: Children) -> tuple[dict[int, Any], list[Any]]:
        found: dict[int, Any] = {}
        waiting = []
        slots_seen: set[int] = set()
        live = collections.ChainMap(found, self.objects)
        pending = collections.deque(starts.items())
        while pending:
            node_id, trackable = pending.popleft()
            if node_id in live:
                if live[node_id] is not trackable and node_id in self._wanted:
                    log.get_logger().warning(
                        "Inconsistent references: %s is one object in the checkpoint and two in the program. "
                        "Only the first is restored.",
                        *self.describe([node_id]),
                    )
                continue
            found[node_id] = trackable
            references = self.proto.nodes[node_id].children
            present = children(trackable) if references else {}
            for reference in references:
                if reference.local_name in present:
                    pending.append((reference.node_id, present[reference.local_name]))
                elif reference.node_id in self._wanted:
                    waiting.append((trackable, reference.local_name, reference.node_id))
            pending.extend(self._slot_variables(node_id, live, slots_seen))
        return found, waiting

    def _slot_variables(self, node_id: int, live: Mapping[int, Any], seen: set[int]) -> Iterator[Any]:
        """The slots whose optimizer and variable have both been found, now that `node_id` has."""
        for owner_id, slot in self._slots.get(node_id, ()):
            slot_id = slot.slot_variable_node_id
            owner, original = live.get(owner_id), live.get(slot.original_variable_node_id)
            if owner is None or original is None or slot_id in seen or slot_id in live:
                continue
            seen.add(slot_id)
            variable = None
            if hasattr(owner, "_create_or_restore_slot_variable"):
                variable = owner._create_or_restore_slot_variable(
                    slot_variable_position=Position(self, slot_id),
                    variable=original,
                    slot_name=slot.slot_name,
                )
            elif hasattr(owner, "get_slot"):
                with suppress(KeyError):
                    variable = owner.get_slot(original, slot.slot_name)
            if variable is not None:
                yield slot_id, variable

    def keys_of(self, node_id: int) -> Keys:
        return stored_keys(self.proto.nodes[node_id], self.reader)

    def _explain_unused(self, node_id: int) -> None:
        if any(attribute.name in _TENSORFLOW_ITERATOR for attribute in self.proto.nodes[node_id].attributes):
            log.get_logger().warning(
                "The iterator %s was NOT restored from %s: TensorFlow wrote its state, in a form that only "
                "TensorFlow can use. It goes on from where it is; the other values are restored.",
                *self.describe([node_id]),
                self.prefix,
            )

    def unused(self) -> list[int]:
        """The nodes whose stored values no object has taken."""
        return [
            node_id
            for node_id, node in enumerate(self.proto.nodes)
            if node_id not in self.used and node_id not in self._skipped
            if node.HasField("registered_saver") or any(a.name != _KERAS_CONFIG for a in node.attributes)
        ]

    def describe(self, node_ids: list[int]) -> list[str]:
        """How the program would spell each node."""
        links = parent_links(self.proto)

        def spelled(node_id: int) -> str:
            if node_id and node_id not in links:
                return next(iter(self.keys_of(node_id).values()), f"node {node_id}")
            names = []
            while node_id:
                node_id, name = links[node_id]
                names.append(name)
            return ".".join(["(root)", *reversed(names)])

        return [spelled(node_id) for node_id in node_ids]

    def __del__(self) -> None:
        self.reader.close()
        if not self.is_partial and (unused := self.unused()):
            log.get_logger().warning(
                "%d values in the checkpoint %s were never restored, such as %s. If that is intended, call "
                "`expect_partial()` on the status that `restore` returns.",
                len(unused),
                self.prefix,
                ", ".join(self.describe(unused[:5])),
            )
