"""`restore`, and the statuses that it gives."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NoReturn, Self

from everflow._src.saving.checkpoint.by_name import NameBasedRestoration
from everflow._src.saving.checkpoint.matching import Restoration
from everflow._src.saving.checkpoint.object_graph import Children, ObjectGraph, children_of
from everflow._src.saving.checkpoint.options import CheckpointOptions
from everflow._src.saving.checkpoint.reader import open_bundle, read_object_graph
from everflow._src.saving.checkpoint.writing import global_name, holds_tensors
from everflow._src.storage.filesystem import PathLike, as_path

_MAX_LISTED = 10


def restore(
    root: Any,
    prefix: PathLike | None,
    options: CheckpointOptions | None = None,
    known: Mapping[int, Any] | None = None,
    children: Children = children_of,
) -> LoadStatus:
    """Restores `root` and what it reaches. `known` has objects whose node ids the caller already knows."""
    if prefix is None:
        return NothingRestoredStatus()
    prefix = as_path(prefix)
    skip_slots = options is not None and options.experimental_skip_slot_variables
    with ExitStack() as on_failure:
        reader = on_failure.enter_context(open_bundle(prefix))
        proto = read_object_graph(reader, prefix)
        status: LoadStatus
        if proto is None:
            by_name = NameBasedRestoration(reader)
            by_name.restore(root, children)
            status = NameBasedSaverStatus(by_name, root, children)
        else:
            restoration = Restoration(reader, proto, prefix, skip_slots)
            starts = {key: value for key, value in (known or {}).items() if key < len(proto.nodes)}
            restoration.match({0: root} | starts, children)
            restoration.is_partial = False
            status = CheckpointLoadStatus(restoration, root, children, skip_slots)
        on_failure.pop_all()
    return status


def _listed(names: list[str], count: int) -> str:
    return ", ".join(names[:_MAX_LISTED]) + (
        f" and {count - _MAX_LISTED} more" if count > _MAX_LISTED else ""
    )


class LoadStatus:
    """What a restore has matched so far. Each assertion gives the status back, or raises AssertionError."""

    def assert_consumed(self) -> Self:
        """Every stored value has been restored, and every object has been given one."""
        raise NotImplementedError

    def assert_existing_objects_matched(self) -> Self:
        """Every object that now exists has been given its value."""
        return self.assert_consumed()

    def assert_nontrivial_match(self) -> Self:
        """Something besides the root has matched."""
        return self.assert_consumed()

    def expect_partial(self) -> Self:
        """Silences the warning about values that are never restored."""
        return self

    def run_restore_ops(self, session: Any = None) -> None:
        """Has nothing left to run: values are restored as soon as their objects exist."""

    def initialize_or_restore(self, session: Any = None) -> None:
        """Has nothing left to run: variables have their values as soon as they exist."""


class NothingRestoredStatus(LoadStatus):
    def assert_consumed(self) -> NoReturn:
        raise AssertionError("No checkpoint specified (save_path=None), so nothing was restored.")

    def run_restore_ops(self, session: Any = None) -> None:
        self.assert_consumed()


class NameBasedSaverStatus(LoadStatus):
    def __init__(self, restoration: NameBasedRestoration, root: Any, children: Children) -> None:
        self._restoration = restoration
        self._root = root
        self._children = children

    def assert_consumed(self) -> Self:
        graph = ObjectGraph(self._root, self._children)
        missing = [
            repr(global_name(trackable))
            for node_id, trackable in enumerate(graph.objects)
            if holds_tensors(trackable) and not self._restoration.has_restored(trackable)
            if node_id != graph.children[0].get("save_counter")
        ]
        if missing:
            raise AssertionError(
                "Some objects had attributes which were not restored, because the name-based checkpoint "
                f"lacks their names: {_listed(missing, len(missing))}."
            )
        return self


class CheckpointLoadStatus(LoadStatus):
    def __init__(self, restoration: Restoration, root: Any, children: Children, skip_slots: bool) -> None:
        self._restoration = restoration
        self._root = root
        self._children = children
        self._skip_slots = skip_slots

    def assert_consumed(self) -> Self:
        self.assert_existing_objects_matched()
        if unused := self._restoration.unused():
            names = _listed(self._restoration.describe(unused[:_MAX_LISTED]), len(unused))
            raise AssertionError(f"Unresolved object in checkpoint {self._restoration.prefix}: {names}.")
        return self

    def assert_existing_objects_matched(self) -> Self:
        graph = ObjectGraph(self._root, self._children)
        restored = {id(trackable) for trackable in self._restoration.objects.values()}
        if self._skip_slots:
            restored.update(
                id(graph.objects[slot.slot_id]) for slots in graph.slots.values() for slot in slots
            )
        unmatched = [
            node_id
            for node_id, trackable in enumerate(graph.objects)
            if holds_tensors(trackable) and id(trackable) not in restored
        ]
        if unmatched:
            names = _listed([graph.path(node_id) for node_id in unmatched[:_MAX_LISTED]], len(unmatched))
            raise AssertionError(
                f"Found {len(unmatched)} Python objects that were not bound to checkpointed values of "
                f"{self._restoration.prefix}: {names}."
            )
        return self

    def assert_nontrivial_match(self) -> Self:
        if len(self._restoration.objects) > 1:
            return self
        if any(map(holds_tensors, ObjectGraph(self._root, self._children).objects[1:])):
            raise AssertionError(
                f"Nothing except the root object matched a value in {self._restoration.prefix}. "
                "Compare the attributes' names with `tf.train.list_variables`."
            )
        raise AssertionError("Nothing to load. No dependencies have been added to the checkpoint yet.")

    def expect_partial(self) -> Self:
        self._restoration.is_partial = True
        return self
