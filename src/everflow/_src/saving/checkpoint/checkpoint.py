"""`tf.train.Checkpoint`."""

from __future__ import annotations

import posixpath
import weakref
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.state import init_scope, state
from everflow._src.core.tensor import Operand
from everflow._src.core.trackable import Trackable
from everflow._src.core.tracking import AutoTrackable, NoDependency
from everflow._src.ops.variables import Variable
from everflow._src.saving.checkpoint import restoring, state_file, writing
from everflow._src.saving.checkpoint.object_graph import ObjectGraph, children_of
from everflow._src.saving.checkpoint.options import CheckpointOptions, call_back
from everflow._src.saving.saved_model import load_files
from everflow._src.storage import files
from everflow._src.storage.filesystem import PathLike, as_path

_COUNTER = "save_counter"
_RESTORE_FIRST = "Restore before the call; variables that the function makes get their values."


def _check_trackable(name: str, tracked: Any, given: Any) -> None:
    if not isinstance(tracked, Trackable):
        raise ValueError(
            f"`Checkpoint` was expecting {name} to be a trackable object (a variable, module, iterator or "
            f"table, or a list or dict of them), got {given!r}. Keep a plain value in a `tf.Variable`."
        )


def _check_eager(method: str, advice: str) -> None:
    if state.graph is not None:
        raise NotImplementedError(
            f"Calling tf.train.Checkpoint.{method}() from a function or a graph is not supported. {advice}"
        )


@export("train.Checkpoint")
class Checkpoint(AutoTrackable):
    """Saves and restores the objects given by keyword, and all that they reach.

    With `root`, paths start at that object, and the keywords count as further children of it.
    """

    def __init__(self, root: Any = None, **kwargs: Any) -> None:
        self._root = root
        self._save_counter: Any = None
        if root is not None:
            _check_trackable("root", self._top(), root)
            self._save_counter = NoDependency(self._top()._lookup_dependency(_COUNTER))
            kwargs["root"] = root
        for name, value in sorted(kwargs.items()):
            setattr(self, name, value)
            tracked = value() if isinstance(value, weakref.ref) else self._lookup_dependency(name)
            _check_trackable(name, tracked, value)
            existing = self._top()._lookup_dependency(name)
            if existing is not None and existing is not tracked:
                raise ValueError(
                    f"Cannot create a Checkpoint with keyword argument {name} if root.{name} already exists."
                )

    def _top(self) -> Any:
        """The object at which paths start."""
        if self._root is None:
            return self
        return self._root() if isinstance(self._root, weakref.ref) else self._root

    def _children(self, trackable: Any) -> dict[str, Any]:
        children = children_of(trackable)
        if self._root is not None and trackable is self._top():
            for name, child in (children_of(self) | {"root": trackable}).items():
                if name != "_root":
                    children.setdefault(name, child)
        return children

    @property
    def save_counter(self) -> Any:
        """An int64 variable that counts the calls of `save`, and is saved with the rest."""
        if self._save_counter is None:
            with init_scope():
                counter = Variable(np.int64(0), trainable=False, name=_COUNTER)
            self._top()._handle_deferred_dependencies(_COUNTER, counter)
            self._save_counter = NoDependency(self._track_trackable(counter, _COUNTER))
        return self._save_counter

    def write(self, file_prefix: Any, options: CheckpointOptions | None = None) -> Any:
        """Writes to exactly this prefix, and gives it back. It neither counts nor records the checkpoint."""
        if getattr(state.graph, "is_dataflow", False):
            raise NotImplementedError("In a `tf.Graph`, save with `tf.compat.v1.train.Saver`.")
        prefix = convert_to_tensor(
            file_prefix if isinstance(file_prefix, Operand) else as_path(file_prefix), dtypes.string
        )
        objects = ObjectGraph(self._top(), self._children)
        writing.write(objects, prefix, options and options.experimental_sharding_callback)
        path = prefix.numpy().decode() if state.graph is None else prefix
        call_back(options, path)
        return path

    def save(self, file_prefix: PathLike, options: CheckpointOptions | None = None) -> str:
        """Writes to the prefix plus `-<save_counter>`, records that as the latest, and gives it."""
        _check_eager("save", "Use `write()`, which changes no metadata.")
        path: str = self.write(f"{as_path(file_prefix)}-{int(self.save_counter.assign_add(1))}", options)
        state_file.record(posixpath.dirname(path), [path])
        return path

    def read(self, save_path: PathLike | None, options: CheckpointOptions | None = None) -> Any:
        """Restores what `write` wrote, and gives a status. Objects made later are restored then."""
        _check_eager("read", _RESTORE_FIRST)
        return restoring.restore(self._top(), save_path, options, children=self._children)

    def restore(self, save_path: PathLike | None, options: CheckpointOptions | None = None) -> Any:
        """Like `read`, for what `save` wrote or for the folder of a SavedModel. None restores nothing."""
        _check_eager("restore", _RESTORE_FIRST)
        self.save_counter  # noqa: B018 (makes it, so that it is restored in the same step)
        if save_path is None or not load_files.contains_saved_model(save_path):
            return self.read(save_path, options)

        def read_model() -> Any:
            with load_files.one_version(save_path) as folder:
                return self.read(load_files.variables_prefix(folder), options)

        return files.rereading(read_model)

    def sync(self) -> None:
        """Has nothing to wait for: a write is complete when its call returns."""
