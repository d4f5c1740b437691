"""The files of a SavedModel: its graph, and where its assets and variables are."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.saving.saved_model import constants
from everflow._src.storage import files
from everflow._src.storage.filesystem import FileChangedError, PathLike, as_path

MAX_GRAPH_BYTES = 1 << 31  # protobuf's own limit

GRAPH_FILES = (constants.SAVED_MODEL_FILENAME_PB, constants.SAVED_MODEL_FILENAME_PBTXT)
STAGING = ".everflow-saving"


def _graph_file(folder: str) -> str | None:
    return next(filter(files.exists, (files.join(folder, name) for name in GRAPH_FILES)), None)


def model_folder(export_dir: PathLike) -> str:
    """Where the model's files are: in the folder, or in its staged copy while a save moves them in."""
    folder = as_path(export_dir)
    staged = files.join(folder, STAGING)
    return staged if _graph_file(folder) is None and _graph_file(staged) is not None else folder


def _version(export_dir: str) -> tuple[Any, ...]:
    folder = model_folder(export_dir)
    paths = [*(files.join(folder, name) for name in GRAPH_FILES), f"{variables_prefix(folder)}.index"]
    return folder, *map(files.find, paths)


@contextmanager
def one_version(export_dir: PathLike) -> Iterator[str]:
    """Gives `model_folder`. Raises AbortedError if a save has changed the model by the end of the block.

    Where files are copied into place, a lock makes such a save wait, if this process may write one.
    """
    root = as_path(export_dir)
    with files.lock(root, shared=True) if not files.is_local(root) and files.isdir(root) else nullcontext():
        before = _version(root)
        try:
            yield before[0]
        except Exception:
            if _version(root) == before:
                raise
        else:
            if _version(root) == before:
                return
    raise errors.fail(FileChangedError, f"The SavedModel at {root} was replaced while it was being read.")


@export("saved_model.contains_saved_model")
def contains_saved_model(export_dir: PathLike) -> bool:
    """Whether the folder has a SavedModel's graph file. The file is not read."""
    folder = as_path(export_dir)
    # A save stages its graph file before it removes the folder's, and removes it after replacing that.
    return any(map(_graph_file, (folder, files.join(folder, STAGING), folder)))


def read_saved_model(folder: str) -> Any:
    from google.protobuf import text_format

    from everflow._src.protos import messages

    path = _graph_file(folder)
    if path is None:
        raise OSError(f"SavedModel file does not exist at: {folder}/{{{'|'.join(GRAPH_FILES)}}}")
    if files.stat(path).length > MAX_GRAPH_BYTES:
        raise OSError(f"Cannot parse file {path}: it is over the limit of {MAX_GRAPH_BYTES} bytes.")
    data = files.read_bytes(path)
    try:
        if path.endswith(".pb"):
            return messages.parse(messages.SavedModel, data, "it")
        # Our schema leaves out fields that hold only debugging notes.
        return text_format.Parse(data.decode(), messages.SavedModel(), allow_unknown_field=True)
    except (errors.DataLossError, text_format.ParseError, ValueError, RecursionError) as error:
        raise OSError(f"Cannot parse file {path}: {error}.") from None


def read_meta_graph(folder: str, tags: str | Iterable[str] | None) -> Any:
    """The MetaGraphDef with exactly these tags, or the only one if `tags` is None."""
    graphs = read_saved_model(folder).meta_graphs
    available = [list(graph.meta_info_def.tags) for graph in graphs]
    if tags is None:
        if len(graphs) != 1:
            raise ValueError(
                f"The SavedModel at {folder} has {len(graphs)} MetaGraphs, with the tag sets {available}. "
                "Pass the `tags` of one."
            )
        return graphs[0]
    wanted = {tags} if isinstance(tags, str) else set(tags)
    for graph, own in zip(graphs, available, strict=True):
        if set(own) == wanted:
            return graph
    error = ValueError if len(graphs) == 1 and graphs[0].HasField("object_graph_def") else RuntimeError
    raise error(
        f"A MetaGraph with the tags {sorted(wanted)} could not be found in the SavedModel at {folder}. "
        f"Its tag sets are {available}."
    )


def variables_prefix(folder: str) -> str:
    return files.join(files.join(folder, constants.VARIABLES_DIRECTORY), constants.VARIABLES_FILENAME)


def asset_path(folder: str, filename: str) -> str:
    """Where an asset is. Raises PermissionDeniedError if that is outside the model's folder."""
    path = files.join(files.join(folder, constants.ASSETS_DIRECTORY), filename)
    parts = filename.replace("\\", "/").split("/")
    is_inside = bool(parts[0]) and ".." not in parts and "://" not in filename and "\0" not in filename
    if is_inside and "://" not in folder.removeprefix("file://"):
        root, target = (os.path.realpath(each.removeprefix("file://")) for each in (folder, path))
        is_inside = os.path.commonpath([root, target]) == root
        path = os.path.abspath(path.removeprefix("file://"))
    if not is_inside:
        message = f"The asset {filename!r} leads outside the folder of the model at {folder}."
        raise errors.fail(errors.PermissionDeniedError, message)
    return path


def asset_files(meta_graph: Any) -> list[Any]:
    """The AssetFileDefs, which old models keep in a collection."""
    from everflow._src.protos import messages

    if meta_graph.asset_file_def or constants.ASSETS_KEY not in meta_graph.collection_def:
        return list(meta_graph.asset_file_def)
    packed = meta_graph.collection_def[constants.ASSETS_KEY].any_list.value
    return [messages.parse(messages.AssetFileDef, item.value, "An asset's entry") for item in packed]


def asset_feeds(folder: str, meta_graph: Any) -> dict[str, str]:
    """The path to feed to each tensor that names an asset."""
    return {asset.tensor_info.name: asset_path(folder, asset.filename) for asset in asset_files(meta_graph)}


def init_op_name(meta_graph: Any) -> str | None:
    """The node to run once the variables are restored."""
    key = constants.INIT_OP_SIGNATURE_KEY
    if key in meta_graph.signature_def and key in meta_graph.signature_def[key].outputs:
        return str(meta_graph.signature_def[key].outputs[key].name)
    for key in (constants.MAIN_OP_KEY, constants.LEGACY_INIT_OP_KEY):
        if key in meta_graph.collection_def and (names := meta_graph.collection_def[key].node_list.value):
            return str(names[0])
    return None
