"""Looking at the object graph of a program, and at that of a checkpoint."""

from __future__ import annotations

import weakref
from typing import Any

from everflow._src.core.exports import export
from everflow._src.core.trackable import SaveType, Trackable
from everflow._src.saving.checkpoint.matching import parent_links
from everflow._src.saving.checkpoint.object_graph import ObjectGraph, children_of
from everflow._src.saving.checkpoint.reader import open_bundle, read_object_graph
from everflow._src.storage.filesystem import PathLike, as_path


@export("train.TrackableView")
class TrackableView:
    """The objects that a checkpoint of `root` would hold."""

    def __init__(self, root: Any) -> None:
        self._root = root

    @property
    def root(self) -> Any:
        return self._root() if isinstance(self._root, weakref.ref) else self._root

    @classmethod
    def children(cls, obj: Any, save_type: str = SaveType.CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        """The objects that `obj` tracks, by name."""
        return children_of(obj, save_type, **kwargs)

    def descendants(self) -> list[Any]:
        """The root and all that it reaches, breadth first."""
        graph = ObjectGraph(self.root, self.children)
        return graph.objects[: len(graph.objects) - sum(map(len, graph.slots.values()))]


@export("train.CheckpointView")
class CheckpointView:
    """The objects of a stored checkpoint, by their node ids. The root is 0."""

    def __init__(self, save_path: PathLike) -> None:
        prefix = as_path(save_path)
        with open_bundle(prefix) as reader:
            self._proto = read_object_graph(reader, prefix)
        if self._proto is None:
            raise ValueError(f"{prefix} is a name-based checkpoint, which has no graph of objects.")

    def children(self, node_id: int) -> dict[str, int]:
        """The ids of a node's children, by name."""
        return {child.local_name: child.node_id for child in self._proto.nodes[node_id].children}

    def descendants(self) -> list[int]:
        """The root and all that it reaches, breadth first."""
        return [0, *parent_links(self._proto)]

    def match(self, obj: Any) -> dict[int, Any]:
        """The object that each node would be restored into, where there is one."""
        if not isinstance(obj, Trackable):
            raise ValueError(f"Expected a Trackable, got {obj!r} of type {type(obj).__name__}.")
        matched = {0: obj}
        order = [0]
        for node_id in order:  # the list grows as it is walked
            present = children_of(matched[node_id])
            for name, child_id in self.children(node_id).items():
                if name in present and child_id not in matched:
                    matched[child_id] = present[name]
                    order.append(child_id)
        return matched

    def diff(self, obj: Any) -> tuple[dict[int, Any], list[int], list[Any]]:
        """What `match` gives, the nodes with no object, and the objects with no node."""
        matched = self.match(obj)
        taken = {id(trackable) for trackable in matched.values()}
        return (
            matched,
            [node_id for node_id in self.descendants() if node_id not in matched],
            [trackable for trackable in TrackableView(obj).descendants() if id(trackable) not in taken],
        )
