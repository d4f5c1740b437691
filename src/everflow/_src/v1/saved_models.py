"""`compat.v1.saved_model`: a session's graph and variables as a SavedModel, and back."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.protos import messages
from everflow._src.saving import attributes
from everflow._src.saving.graph_export import library
from everflow._src.saving.saved_model import constants, load_files
from everflow._src.storage import bundle, files
from everflow._src.storage.filesystem import as_path
from everflow._src.v1.default_graph import get_default_graph
from everflow._src.v1.graph_defs import write_message
from everflow._src.v1.keys import GraphKeys
from everflow._src.v1.meta_graphs import export_meta_graph
from everflow._src.v1.saver import Saver, import_meta_graph

_SPARSE_PARTS = ("indices", "values", "dense_shape")
maybe_saved_model_directory = export("compat.v1.saved_model.maybe_saved_model_directory")(
    load_files.contains_saved_model
)


@export("compat.v1.saved_model.build_tensor_info")
def build_tensor_info(tensor: Any) -> Any:
    """The `TensorInfo` that names a dense or sparse tensor."""
    info = messages.TensorInfo(
        dtype=tensor.dtype.as_datatype_enum, tensor_shape=attributes.encode_shape(tensor.shape)
    )
    if isinstance(tensor, tf.SparseTensor):
        for part in _SPARSE_PARTS:
            setattr(info.coo_sparse, f"{part}_tensor_name", getattr(tensor, part).name)
    else:
        info.name = tensor.graph.as_graph_element(tensor).name
    return info


@export("compat.v1.saved_model.get_tensor_from_tensor_info")
def get_tensor_from_tensor_info(tensor_info: Any, graph: Any = None, import_scope: str | None = None) -> Any:
    """The dense or sparse tensor that a `TensorInfo` names."""
    graph, prefix = graph or get_default_graph(), f"{import_scope}/" if import_scope else ""
    if not tensor_info.HasField("coo_sparse"):
        return graph.get_tensor_by_name(prefix + tensor_info.name)
    names = [getattr(tensor_info.coo_sparse, f"{part}_tensor_name") for part in _SPARSE_PARTS]
    with graph.as_default():
        return tf.SparseTensor(*(graph.get_tensor_by_name(prefix + name) for name in names))


@export("compat.v1.saved_model.build_signature_def")
def build_signature_def(
    inputs: Any = None, outputs: Any = None, method_name: str | None = None, defaults: Any = None
) -> Any:
    """A `SignatureDef` from dicts of `TensorInfo`."""
    if defaults:
        raise NotImplementedError("`defaults` for a signature's inputs are not supported.")
    return messages.SignatureDef(inputs=inputs, outputs=outputs, method_name=method_name)


def _signature(inputs: Mapping[str, Any], outputs: Mapping[str, Any], method_name: str) -> Any:
    outputs = {key: tensor for key, tensor in (outputs or {}).items() if tensor is not None}
    if not inputs or not outputs:
        raise ValueError("A signature needs at least one input and one output.")
    taken, given = (
        {key: build_tensor_info(tensor) for key, tensor in side.items()} for side in (inputs, outputs)
    )
    return build_signature_def(taken, given, method_name)


@export("compat.v1.saved_model.predict_signature_def")
def predict_signature_def(inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Any:
    """The signature of a prediction, from dicts of tensors."""
    return _signature(inputs, outputs, constants.PREDICT_METHOD_NAME)


@export("compat.v1.saved_model.regression_signature_def")
def regression_signature_def(examples: Any, predictions: Any) -> Any:
    """The signature of a regression on serialized examples."""
    outputs = {constants.REGRESS_OUTPUTS: predictions}
    return _signature({constants.REGRESS_INPUTS: examples}, outputs, constants.REGRESS_METHOD_NAME)


@export("compat.v1.saved_model.classification_signature_def")
def classification_signature_def(examples: Any, classes: Any, scores: Any) -> Any:
    """The signature of a classification of serialized examples."""
    outputs = {constants.CLASSIFY_OUTPUT_CLASSES: classes, constants.CLASSIFY_OUTPUT_SCORES: scores}
    return _signature({constants.CLASSIFY_INPUTS: examples}, outputs, constants.CLASSIFY_METHOD_NAME)


@export("compat.v1.saved_model.Builder")
class Builder:
    """Writes a SavedModel. The folder is a model once `save` has written its graph file."""

    def __init__(self, export_dir: Any) -> None:
        self._folder = as_path(export_dir)
        if files.exists(self._folder) and files.listdir(self._folder):
            raise AssertionError(f"Export directory {self._folder} already exists, and isn't empty.")
        files.makedirs(self._folder)
        self._model = messages.SavedModel(saved_model_schema_version=constants.SAVED_MODEL_SCHEMA_VERSION)
        self._assets: dict[str, str] = {}  # the name in the model, by the source's path

    def add_meta_graph_and_variables(
        self,
        sess: Any,
        tags: Iterable[str],
        signature_def_map: Any = None,
        assets_collection: Any = None,
        legacy_init_op: Any = None,
        clear_devices: bool = False,
        main_op: Any = None,
        strip_default_attrs: bool = False,
        saver: Any = None,
    ) -> None:
        """Adds the session's graph, and writes its variables. This comes first, and once."""
        if self._model.meta_graphs:
            raise AssertionError(
                "The variables have already been saved. Use `add_meta_graph()` for more graphs."
            )
        with sess.graph.as_default():
            saver = saver or Saver(allow_empty=True)
            prefix = load_files.variables_prefix(self._folder)
            files.makedirs(files.parent(prefix))
            saver.save(sess, prefix, write_meta_graph=False, write_state=False)
            self._add(
                tags, signature_def_map, assets_collection, main_op or legacy_init_op, clear_devices, saver
            )

    def add_meta_graph(
        self,
        tags: Iterable[str],
        signature_def_map: Any = None,
        assets_collection: Any = None,
        legacy_init_op: Any = None,
        clear_devices: bool = False,
        main_op: Any = None,
        strip_default_attrs: bool = False,
        saver: Any = None,
    ) -> None:
        """Adds the default graph, which shares the variables of the first."""
        if not self._model.meta_graphs:
            raise AssertionError(
                "No variables have been saved yet. Call `add_meta_graph_and_variables()` first."
            )
        saver = saver or Saver(allow_empty=True)
        self._add(tags, signature_def_map, assets_collection, main_op or legacy_init_op, clear_devices, saver)

    def _add(
        self, tags: Any, signatures: Any, assets: Any, main_op: Any, clear_devices: bool, saver: Saver
    ) -> None:
        graph = get_default_graph()
        library.graph_def(graph)  # refuses the operations that only this process could run
        saver_def = saver.saver_def if saver.saver_def.restore_op_name else None
        proto = export_meta_graph(saver_def=saver_def, graph=graph, clear_devices=clear_devices)
        proto.meta_info_def.tags.extend(tags)
        for key, signature in (signatures or {}).items():
            proto.signature_def[key].CopyFrom(signature)
        if main_op is not None:
            proto.collection_def[constants.MAIN_OP_KEY].node_list.value[:] = [main_op.name]
        for tensor in assets or ():
            proto.asset_file_def.add(tensor_info={"name": tensor.name}, filename=self._copied(tensor))
        self._model.meta_graphs.append(proto)

    def _copied(self, tensor: Any) -> str:
        path = tf.get_static_value(tensor)
        if not isinstance(path, bytes):
            raise TypeError(f"An asset's path must be a constant string, got {tensor!r}.")
        source = path.decode()
        if source not in self._assets:
            name = os.path.basename(source)
            while name in self._assets.values():
                name += f"_{len(self._assets)}"
            folder = files.join(self._folder, constants.ASSETS_DIRECTORY)
            files.makedirs(folder)
            tf.io.gfile.copy(source, files.join(folder, name))
            self._assets[source] = name
        return self._assets[source]

    def save(self, as_text: bool = False) -> bytes:
        """Writes the graph file, and gives its path."""
        name = constants.SAVED_MODEL_FILENAME_PBTXT if as_text else constants.SAVED_MODEL_FILENAME_PB
        path = files.join(self._folder, name)
        write_message(path, self._model, as_text)
        return path.encode()


@export("compat.v1.saved_model.simple_save")
def simple_save(session: Any, export_dir: Any, inputs: Any, outputs: Any, legacy_init_op: Any = None) -> None:
    """Writes a SavedModel for serving, with one signature."""
    builder = Builder(export_dir)
    builder.add_meta_graph_and_variables(
        session,
        [constants.SERVING],
        {constants.DEFAULT_SERVING_SIGNATURE_DEF_KEY: predict_signature_def(inputs, outputs)},
        session.graph.get_collection(GraphKeys.ASSET_FILEPATHS),
        main_op=legacy_init_op,
        clear_devices=True,
    )
    builder.save()


@export("compat.v1.saved_model.load")
def load(
    sess: Any, tags: Iterable[str], export_dir: Any, import_scope: str | None = None, **saver_kwargs: Any
) -> Any:
    """Adds a model's graph to the session's, restores its state, and gives its `MetaGraphDef`."""
    with load_files.one_version(export_dir) as folder:
        return _load(sess, tags, folder, import_scope, saver_kwargs)


def _load(
    sess: Any, tags: Iterable[str], folder: str, import_scope: str | None, saver_kwargs: dict[str, Any]
) -> Any:
    meta_graph = load_files.read_meta_graph(folder, tags)
    assets = load_files.asset_feeds(folder, meta_graph)
    with sess.graph.as_default():
        prefix = f"{sess.graph.unique_name(import_scope, mark_as_used=False)}/" if import_scope else ""
        saver = import_meta_graph(meta_graph, import_scope=import_scope, **saver_kwargs)
    variables = load_files.variables_prefix(folder)
    if saver is not None and (
        bundle.exists(variables) or sess.graph.get_collection(GraphKeys.GLOBAL_VARIABLES, prefix)
    ):
        saver.restore(sess, variables)
    if (init_op := load_files.init_op_name(meta_graph)) is not None:
        sess.run(prefix + init_op, {prefix + name: path for name, path in assets.items()})
    return meta_graph
