"""`tf.saved_model.load`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from everflow._src.core.exports import export
from everflow._src.core.state import init_scope
from everflow._src.ops.tracked_resources import TrackableResource
from everflow._src.saving.graph_import.importer import Importer
from everflow._src.saving.saved_model import load_files
from everflow._src.saving.saved_model.load_graph import GraphLoader
from everflow._src.saving.saved_model.load_object_graph import ObjectGraphLoader
from everflow._src.storage import files
from everflow._src.storage.filesystem import PathLike


@export("saved_model.LoadOptions")
@dataclasses.dataclass
class LoadOptions:
    """How to load a model.

    With `allow_file_writes` its functions may create and change files, and with `allow_network` they may
    use the tf.data service at an address that the model names.
    """

    allow_partial_checkpoint: bool = False
    # These two choose devices to read files and to keep variables on, and one process has no such choice.
    experimental_io_device: str | None = None
    experimental_skip_checkpoint: bool = False
    experimental_variable_policy: Any = None
    experimental_load_function_aliases: bool = False
    allow_file_writes: bool = dataclasses.field(default=False, kw_only=True)
    allow_network: bool = dataclasses.field(default=False, kw_only=True)


def _importer(meta_graph: Any, options: LoadOptions) -> Importer:
    return Importer(meta_graph.graph_def, options.allow_file_writes, allow_network=options.allow_network)


@export("saved_model.load")
def load(
    export_dir: PathLike, tags: str | Iterable[str] | None = None, options: LoadOptions | None = None
) -> Any:
    """The saved object, with its variables, functions and `signatures`. No code from the files is run.

    `tags` choose among the graphs of a model that has several.
    """
    wanted = tags if tags is None or isinstance(tags, str) else list(tags)

    def read() -> Any:
        with load_files.one_version(export_dir) as folder:
            return _load(folder, wanted, options or LoadOptions())

    return files.rereading(read)


def load_partial(
    export_dir: PathLike, filters: Mapping[str, Any], tags: Any = None, options: LoadOptions | None = None
) -> dict[str, Any]:
    """Loads a model into the objects that a library has made for its parts, and gives those by their paths.

    `filters` maps a path such as `root.layer-1` to an object and the function that gives it a child, or
    to None where the usual stand-in is wanted.
    """
    options = options or LoadOptions()
    with load_files.one_version(export_dir) as folder, init_scope():
        meta_graph = load_files.read_meta_graph(folder, tags)
        ids = {path: _node_at(path, meta_graph.object_graph_def.nodes) for path in filters}
        given = {ids[path]: pair for path, pair in filters.items() if pair is not None}
        importer = _importer(meta_graph, options)
        loader = ObjectGraphLoader(folder, meta_graph, importer, given)
        loader.load(options)
        for value, _ in given.values():
            if isinstance(value, TrackableResource):  # its `_initialize` is now the saved one
                value._initialize()
    return {path: loader.object(node_id) for path, node_id in ids.items()}


def _node_at(path: str, nodes: Any) -> int:
    node_id = 0
    for name in path.split(".")[1:]:
        children = {child.local_name: child.node_id for child in nodes[node_id].children}
        if name not in children:
            raise ValueError(f"Unable to find the node {path!r} in the SavedModel: there is no {name!r}.")
        node_id = children[name]
    return node_id


def _load(folder: str, tags: str | Iterable[str] | None, options: LoadOptions) -> Any:
    meta_graph = load_files.read_meta_graph(folder, tags)
    kind = ObjectGraphLoader if meta_graph.HasField("object_graph_def") else GraphLoader
    try:
        with init_scope():
            loader = kind(folder, meta_graph, _importer(meta_graph, options))
            root = loader.load(options)
            info = meta_graph.meta_info_def
            vars(root).update(
                tensorflow_version=info.tensorflow_version, tensorflow_git_version=info.tensorflow_git_version
            )
            if options.experimental_load_function_aliases and isinstance(loader, ObjectGraphLoader):
                vars(root)["function_aliases"] = loader.aliases()
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"The SavedModel at {folder} cannot be loaded: {error}") from error
    return root
