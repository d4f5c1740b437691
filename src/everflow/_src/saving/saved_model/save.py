"""`tf.saved_model.save`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.state import state
from everflow._src.core.trackable import Trackable
from everflow._src.protos import messages
from everflow._src.saving.checkpoint import writing
from everflow._src.saving.graph_export.library import Library
from everflow._src.saving.saved_model import constants
from everflow._src.saving.saved_model.fingerprints import write_fingerprint
from everflow._src.saving.saved_model.load_files import MAX_GRAPH_BYTES, variables_prefix
from everflow._src.saving.saved_model.save_folder import replace_model
from everflow._src.saving.saved_model.save_graph import GraphView
from everflow._src.saving.saved_model.save_objects import ObjectView
from everflow._src.saving.saved_model.save_options import SaveOptions
from everflow._src.storage import files
from everflow._src.storage.filesystem import PathLike, as_path


@export("saved_model.save")
def save(obj: Any, export_dir: PathLike, signatures: Any = None, options: SaveOptions | None = None) -> None:
    """Writes an object with its variables, tables, assets and traced functions as a SavedModel.

    `signatures` are what a server offers: a concrete function, a `tf.function` with an input signature,
    or a dict of those by name. A model that is already in the folder is replaced in one step.
    """
    _save(obj, export_dir, signatures, options)


def save_and_return_nodes(
    obj: Any, export_dir: PathLike, signatures: Any = None, options: SaveOptions | None = None
) -> tuple[list[Any], Mapping[Any, Any]]:
    """`save`, which also gives the objects in the order of their ids, and the path to each."""
    graph = _save(obj, export_dir, signatures, options).graph
    return graph.objects, graph.references()


def _save(obj: Any, export_dir: PathLike, signatures: Any, options: SaveOptions | None) -> ObjectView:
    if state.graph is not None:
        raise AssertionError(
            "`tf.saved_model.save` is not supported inside a traced @tf.function or a tf.Graph. Call it "
            "from eager code."
        )
    if not isinstance(obj, Trackable):
        raise ValueError(
            f"Expected an object of type `Trackable`, such as a `tf.Module`, for export. Got {obj!r} with "
            f"type {type(obj)}."
        )
    options, library = options or SaveOptions(), Library()
    objects = ObjectView(obj, signatures, library, options)
    model = _saved_model(objects, library, options)
    if (size := model.ByteSize()) >= MAX_GRAPH_BYTES:
        raise ValueError(
            f"The model's graph takes {size} bytes, over the format's limit of {MAX_GRAPH_BYTES}. Keep large "
            "constants in variables."
        )

    def write(folder: str) -> None:
        assets = files.join(folder, constants.ASSETS_DIRECTORY)
        files.makedirs(assets)
        for source, name in objects.asset_names.items():
            files.copy(source, files.join(assets, name))
        writing.write(objects.graph, variables_prefix(folder), options.experimental_sharding_callback)
        serialized = model.SerializeToString(deterministic=True)
        write_fingerprint(folder, model, serialized)
        files.write_atomic(files.join(folder, constants.SAVED_MODEL_FILENAME_PB), serialized)

    replace_model(as_path(export_dir), write)
    return objects


def _saved_model(objects: ObjectView, library: Library, options: SaveOptions) -> Any:
    model = messages.SavedModel(saved_model_schema_version=constants.SAVED_MODEL_SCHEMA_VERSION)
    meta_graph = model.meta_graphs.add()
    objects.describe()
    if options.experimental_custom_gradients:
        for gradient in list(library.custom_gradients):  # not those within the gradients themselves
            objects.add_gradient(gradient)

    view = GraphView(objects, library.top_level(), meta_graph)
    for key, function in (objects.signatures or {}).items():
        view.add_signature(key, function)
    view.add_init_op()
    if not options.experimental_skip_saver:
        view.add_saver(writing.serialize(objects.graph)[0].SerializeToString())
    objects.describe()  # the constants that have turned up since
    view.name_constants()

    info = meta_graph.meta_info_def
    info.tags.extend([constants.SERVING, *(options.extra_tags or ())])
    info.tensorflow_version = tf.version.VERSION
    info.function_aliases.update(objects.aliases())
    meta_graph.graph_def.CopyFrom(library.graph_def)
    meta_graph.object_graph_def.CopyFrom(objects.proto)
    return model
