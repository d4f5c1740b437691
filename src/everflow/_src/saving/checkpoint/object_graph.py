"""The objects that can be reached from a root, numbered as checkpoints and SavedModels number them."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from everflow._src.core import dtypes
from everflow._src.core.tensor import Tensor
from everflow._src.core.trackable import SaveType, Trackable, TrackableReference
from everflow._src.core.tracking import wrap_or_unwrap

Children = Callable[[Any], dict[str, Any]]


class Slot(NamedTuple):
    """An optimizer's variable that belongs to another variable."""

    name: str
    original_id: int
    slot_id: int


def escape(name: str) -> str:
    """A name as one segment of a checkpoint key."""
    return name.replace(".", "..").replace("/", ".S")


def attribute_key(path: str, name: str) -> str:
    """The checkpoint key of the tensor `name` of the object at `path`."""
    return f"{path}/.ATTRIBUTES/{escape(name)}"


def children_of(trackable: Any, save_type: str = SaveType.CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
    """An object's children, with plain containers among them wrapped."""
    children = {}
    for name, child in trackable._trackable_children(save_type, **kwargs).items():
        children[name] = child = wrap_or_unwrap(child)
        is_constant = isinstance(child, Tensor) and child.dtype not in (dtypes.resource, dtypes.variant)
        if not (isinstance(child, Trackable) or (is_constant and save_type == SaveType.SAVEDMODEL)):
            raise ValueError(
                f"The child {name!r} of a {type(trackable).__name__} is a {type(child).__name__}, which "
                "is not trackable."
            )
    return children


class _ByIdentity(Mapping[Any, Any]):
    """A mapping whose keys need not be hashable."""

    def __init__(self, items: Iterable[tuple[Any, Any]]) -> None:
        self._items = {id(key): (key, value) for key, value in items}

    def __getitem__(self, key: Any) -> Any:
        return self._items[id(key)][1]

    def __iter__(self) -> Iterator[Any]:
        return (key for key, _ in self._items.values())

    def __len__(self) -> int:
        return len(self._items)


class ObjectGraph:
    """Objects in breadth-first order, then the slot variables. Every list is indexed by node id."""

    def __init__(self, root: Any, children: Children = children_of) -> None:
        self.objects: list[Any] = []
        self.children: list[dict[str, int]] = []
        self.slots: dict[int, list[Slot]] = collections.defaultdict(list)
        self._ids: dict[int, int] = {}
        # The parent and the segment of each path. Whole paths would be quadratic in a long chain.
        self._steps: list[tuple[int | None, str]] = []
        self.add(root, "")
        for node_id, trackable in enumerate(self.objects):  # the list grows as it is walked
            found = children(trackable) if isinstance(trackable, Trackable) else {}
            for name, child in found.items():
                self.children[node_id][name] = self.add(child, escape(name), node_id or None)
        self._add_slots()

    def add(self, trackable: Any, segment: str, parent: int | None = None) -> int:
        """The id of an object, which becomes a new node if it is not one yet."""
        if id(trackable) not in self._ids:
            self._ids[id(trackable)] = len(self.objects)
            self.objects.append(trackable)
            self.children.append({})
            self._steps.append((parent, segment))
        return self._ids[id(trackable)]

    def id_of(self, trackable: Any) -> int | None:
        return self._ids.get(id(trackable))

    def path(self, node_id: int | None) -> str:
        """The first path found to a node, escaped. The root's is empty."""
        segments = []
        while node_id is not None:
            node_id, segment = self._steps[node_id]
            segments.append(segment)
        return "/".join(reversed(segments))

    def references(self) -> Mapping[Any, tuple[TrackableReference, ...]]:
        """For each object that has a parent, and the root, the references on the first path to it."""
        paths: dict[int, tuple[TrackableReference, ...]] = {0: ()}
        for parent, children in enumerate(self.children):
            for name, child in children.items() if parent in paths else ():
                paths.setdefault(child, (*paths[parent], TrackableReference(name, self.objects[child])))
        return _ByIdentity((self.objects[node_id], path) for node_id, path in paths.items())

    def _add_slots(self) -> None:
        originals = list(self.objects)
        for owner_id, owner in enumerate(originals):
            for name, original_id, slot in _slots_of(owner, originals):
                if self.id_of(slot) is not None or slot._trackable_children():
                    raise NotImplementedError(
                        f"The slot variable {name!r} of {self.path(original_id)!r} cannot be saved: it is "
                        "also an attribute of a saved object, or has children of its own."
                    )
                path = f"{self.path(original_id)}/.OPTIMIZER_SLOT/{self.path(owner_id)}/{escape(name)}"
                self.slots[owner_id].append(Slot(name, original_id, self.add(slot, path)))


def _slots_of(owner: Any, originals: list[Any]) -> Iterator[tuple[str, int, Any]]:
    if not (hasattr(type(owner), "get_slot_names") or "get_slot_names" in getattr(owner, "__dict__", ())):
        return
    for name in owner.get_slot_names():
        for original_id, original in enumerate(originals):
            try:
                slot = owner.get_slot(original, name)
            except (AttributeError, KeyError):  # how optimizers say that there is none
                continue
            if slot is not None:
                yield name, original_id, slot
