"""`compat.v1.train.Saver`: checkpoints in which variables are found by name."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.state import init_scope, overridden, state
from everflow._src.ops.checkpoint_io import RestoreV2, SaveV2
from everflow._src.protos import messages
from everflow._src.saving.checkpoint import state_file
from everflow._src.saving.checkpoint.reader import CheckpointReader
from everflow._src.storage import bundle, files
from everflow._src.storage.filesystem import as_path
from everflow._src.v1 import meta_graphs
from everflow._src.v1.default_graph import get_collection, graph_of
from everflow._src.v1.keys import GraphKeys
from everflow._src.v1.partitions import PartitionedVariable, slice_info
from everflow._src.v1.placeholders import placeholder_with_default
from everflow._src.v1.saveables import SavedVariable, saveables_of, stored_name
from everflow._src.v1.variable_scopes import variable_store
from everflow._src.v1.variables import global_variables

NewCheckpointReader = export("compat.v1.train.NewCheckpointReader")(CheckpointReader)
Checkpoint = export("compat.v1.train.Checkpoint")(tf.train.Checkpoint)
SaverDef = export("compat.v1.train.SaverDef")(messages.SaverDef)


@export("compat.v1.train.checkpoint_exists")
def checkpoint_exists(checkpoint_prefix: Any) -> bool:
    """Whether there is a checkpoint with this prefix."""
    return bundle.exists(as_path(checkpoint_prefix))


@export("compat.v1.train.remove_checkpoint")
def remove_checkpoint(
    checkpoint_prefix: Any, checkpoint_format_version: int = 2, meta_graph_suffix: str = "meta"
) -> None:
    """Deletes a checkpoint's files."""
    prefix = as_path(checkpoint_prefix)
    if bundle.exists(prefix):
        bundle.remove(prefix)
    if files.exists(f"{prefix}.{meta_graph_suffix}"):
        files.remove(f"{prefix}.{meta_graph_suffix}")


@export("compat.v1.train.update_checkpoint_state")
def update_checkpoint_state(
    save_dir: Any,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Any = None,
    latest_filename: str | None = None,
    all_model_checkpoint_timestamps: Any = None,
    last_preserved_timestamp: float | None = None,
) -> None:
    """Rewrites the file that lists a folder's checkpoints and names the latest."""
    paths = list(all_model_checkpoint_paths or ())
    paths += [model_checkpoint_path] * (paths[-1:] != [model_checkpoint_path])
    times = all_model_checkpoint_timestamps or (), last_preserved_timestamp or 0.0
    state_file.record(save_dir, paths, *times, latest_filename)


@export("compat.v1.train.Saver")
class Saver:
    """Saves and restores variables: those of a list under their names, or those of a dict under its keys."""

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Any = None,
        builder: Any = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int = 2,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:
        if builder is not None or write_version != SaverDef.V2:
            raise NotImplementedError("A `builder`, and any `write_version` but V2, are not supported.")
        if state.graph is None and var_list is None and saver_def is None:
            raise RuntimeError(
                "When eager execution is enabled, `var_list` must specify the variables to save"
            )
        self._var_list, self._name, self._filename = var_list, name or "save", filename or "model"
        self._reshape, self._allow_empty, self._pad_step_number = reshape, allow_empty, pad_step_number
        self._is_eager = state.graph is None and saver_def is None
        self._saveables: list[Any] = []
        self._kept: dict[str, float] = {}
        self.saver_def = saver_def or SaverDef(
            max_to_keep=max_to_keep,
            keep_checkpoint_every_n_hours=keep_checkpoint_every_n_hours,
            version=SaverDef.V2,
        )
        self._next_lasting = time.time() + 3600 * self.saver_def.keep_checkpoint_every_n_hours
        if saver_def is None and not defer_build:
            self.build()

    def build(self) -> None:
        """Adds the operations that save and restore."""
        everything = global_variables() + get_collection(GraphKeys.SAVEABLE_OBJECTS)
        self._saveables = saveables_of(everything if self._var_list is None else self._var_list)
        if not self._saveables and not self._allow_empty:
            raise ValueError("No variables to save")
        if self._is_eager or not self._saveables:
            return
        with graph_of(self._specs()[0].tensor), init_scope(), tf.name_scope(self._name):
            path = placeholder_with_default(self._filename, [], "Const")
            self._write(path)
            with tf.control_dependencies([path.graph.nodes[-1]]):
                self.saver_def.save_tensor_name = tf.identity(path, "control_dependency").name
            self.saver_def.filename_tensor_name = path.name
            self.saver_def.restore_op_name = tf.group(self._read(path), name="restore_all").name

    def _specs(self) -> list[Any]:
        return [spec for saveable in self._saveables for spec in saveable.specs]

    def _keys(self) -> tuple[list[str], list[str]]:
        return [spec.name for spec in self._specs()], [spec.slice_spec for spec in self._specs()]

    def _write(self, path: Any) -> None:
        values = [tf.convert_to_tensor(spec.tensor) for spec in self._specs()]
        SaveV2(path, *self._keys(), *values, _dtypes=tuple(value.dtype for value in values))

    def _read(self, path: Any) -> list[Any]:
        values = iter(RestoreV2(path, *self._keys(), dtypes=tuple(spec.dtype for spec in self._specs())))
        # All the shapes are checked first, so that a checkpoint that does not fit changes nothing.
        fitted = [
            [each.fitted(next(values), self._reshape)]
            if isinstance(each, SavedVariable)
            else [next(values) for _ in each.specs]
            for each in self._saveables
        ]
        return [each.restore(own, None) for each, own in zip(self._saveables, fitted, strict=True)]

    @property
    def last_checkpoints(self) -> list[str]:
        """The checkpoints that have not been deleted yet, oldest first."""
        return list(self._kept)

    def recover_last_checkpoints(self, checkpoint_paths: Sequence[str]) -> None:
        """Takes over the checkpoints of an earlier run, to delete them in their turn."""
        present = filter(bundle.exists, checkpoint_paths)
        self._kept = {path: files.stat(f"{path}.index").mtime_nsec / 1e9 for path in present}

    def as_saver_def(self) -> Any:
        return self.saver_def

    def save(
        self,
        sess: Any,
        save_path: Any,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str | None:
        """Writes a checkpoint, deletes those beyond `max_to_keep`, and gives its prefix."""
        if latest_filename and os.path.dirname(latest_filename):
            raise ValueError("'latest_filename' must not contain path components")
        if not self._is_eager and not isinstance(sess, tf.compat.v1.Session):
            raise TypeError(f"'sess' must be a Session; {sess}")
        path = as_path(save_path)
        if global_step is not None:
            step = int(sess.run(global_step) if hasattr(global_step, "graph") else global_step)
            path = f"{path}-{step:08d}" if self._pad_step_number else f"{path}-{step}"
        if not self._run_save(sess, path):
            return None
        if write_meta_graph and not self._is_eager:
            meta_graphs.export_meta_graph(
                f"{path}.{meta_graph_suffix}", saver_def=self.saver_def, graph=sess.graph
            )
        if write_state:
            self._record(path, latest_filename, meta_graph_suffix)
        return path

    def _run_save(self, sess: Any, path: str) -> bool:
        if self._is_eager:
            if self._saveables:
                self._write(path)
            return bool(self._saveables)
        if not self.saver_def.save_tensor_name:
            if self._allow_empty:
                return False
            raise RuntimeError("`build()` should be called before save if defer_build==True")
        if sess.graph._find(self.saver_def.save_tensor_name.partition(":")[0]) is None:
            with sess.graph.as_default():  # an imported graph has lost the operations that write files
                self.build()
        sess.run(self.saver_def.save_tensor_name, {self.saver_def.filename_tensor_name: path})
        return True

    def _record(self, path: str, latest_filename: str | None, meta_graph_suffix: str) -> None:
        self._kept.pop(path, None)
        self._kept[path] = time.time()
        limit = self.saver_def.max_to_keep
        expired = {old: self._kept.pop(old) for old in list(self._kept)[:-limit]} if limit else {}
        state_file.record(
            files.parent(path), list(self._kept) if limit else [path], latest_filename=latest_filename
        )
        for old, written in expired.items():
            if written > self._next_lasting:
                self._next_lasting += 3600 * self.saver_def.keep_checkpoint_every_n_hours
            else:
                remove_checkpoint(old, meta_graph_suffix=meta_graph_suffix)

    def restore(self, sess: Any, save_path: Any) -> None:
        """Gives the variables the values in a checkpoint. They need not have been initialized."""
        if save_path is None:
            raise ValueError("Can't load save_path when it is None.")
        path = as_path(save_path)
        if (self._is_eager and not self._saveables) or not (self._is_eager or self.saver_def.restore_op_name):
            return
        if not bundle.exists(path):
            raise ValueError(f"The passed save_path is not a valid checkpoint: {path}")
        if self._is_eager:
            self._read(path)
        else:
            sess.run(self.saver_def.restore_op_name, {self.saver_def.filename_tensor_name: path})

    def export_meta_graph(
        self, filename: Any = None, collection_list: Any = None, as_text: bool = False, **options: Any
    ) -> Any:
        """As `compat.v1.train.export_meta_graph`, with this saver."""
        return meta_graphs.export_meta_graph(
            filename, saver_def=self.saver_def, collection_list=collection_list, as_text=as_text, **options
        )


@export("compat.v1.train.import_meta_graph")
def import_meta_graph(
    meta_graph_or_file: Any, clear_devices: bool = False, import_scope: Any = None, **kwargs: Any
) -> Saver | None:
    """Adds a stored graph to the default one, with its collections. Gives its saver, if any."""
    if state.graph is None:
        raise RuntimeError(
            "Exporting/importing meta graphs is not supported when eager execution is enabled."
        )
    meta_graph = meta_graphs.as_meta_graph(meta_graph_or_file)
    prefix = meta_graphs.import_into_default_graph(meta_graph, import_scope, **kwargs)
    named: dict[str, list[Any]] = {}
    for variable in global_variables(prefix or None):
        named.setdefault(stored_name(variable).removeprefix(prefix), []).append(variable)
    if not meta_graph.saver_def.restore_op_name:
        return Saver(named) if named else None
    saver_def = SaverDef()
    saver_def.CopyFrom(meta_graph.saver_def)
    for field in ("filename_tensor_name", "save_tensor_name", "restore_op_name"):
        setattr(saver_def, field, prefix + getattr(saver_def, field))
    return Saver(named, saver_def=saver_def)


def _initialize_from(prefix: str, shapes: Mapping[str, list[int]], key: str, variable: Any) -> None:
    if key not in shapes:
        raise ValueError(f"Tensor {key} is not found in {prefix} checkpoint {sorted(shapes)}")
    part = slice_info(variable)
    if not tf.TensorShape(part.full_shape if part else variable.shape).is_compatible_with(shapes[key]):
        raise ValueError(
            f"Shape of variable {variable.name} ({variable.shape}) doesn't match with shape of tensor {key} "
            f"({shapes[key]}) from checkpoint reader."
        )
    with graph_of(variable), init_scope(), overridden(name_scope=""):
        slices = [part.spec if part else ""]
        (value,) = RestoreV2(prefix, [key], slices, dtypes=(variable.dtype,), name="checkpoint_initializer")
        value.set_shape(variable.shape)
        assignment = variable.assign(value, read_value=False)
    if assignment is not None:
        variable._initializer, variable._initial_value = assignment, value


@export("compat.v1.train.init_from_checkpoint")
def init_from_checkpoint(ckpt_dir_or_file: Any, assignment_map: Any) -> None:
    """Has variables start from a checkpoint, whose names or scopes map to variables, names or scopes."""
    shapes = tf.train.load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map()
    path = as_path(ckpt_dir_or_file)
    initialize = functools.partial(
        _initialize_from, (files.isdir(path) and state_file.latest_checkpoint(path)) or path, shapes
    )
    store: dict[str, list[Any]] = {}
    for name, variable in variable_store().items():
        store.setdefault(stored_name(variable) if slice_info(variable) else name, []).append(variable)
    for key, target in assignment_map.items() if isinstance(assignment_map, Mapping) else assignment_map:
        if not isinstance(target, str) or target in store:
            found = store[target] if isinstance(target, str) else target
            for variable in found if isinstance(found, list | tuple | PartitionedVariable) else [found]:
                initialize(key, variable)
            continue
        if not key.endswith("/"):
            raise ValueError(f"{target!r} is no variable, so it must be a scope and {key!r} must end in '/'.")
        scope = target[: target.rfind("/") + 1].lstrip("/")
        for name, parts in store.items():
            for variable in parts if name.startswith(scope) else ():
                initialize(key.lstrip("/") + name.removeprefix(scope), variable)
