"""SavedModels, as `inspect` and `verify` see them. No node of the model is run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from everflow._src.cli.inspect_checkpoints import CheckpointFiles
from everflow._src.cli.stored import Advance, Report, Stored
from everflow._src.core import errors
from everflow._src.saving.graph_import.importer import Importer
from everflow._src.saving.graph_import.library import Needs
from everflow._src.saving.saved_model import load_files, load_graph
from everflow._src.storage import bundle, files


def _listed(infos: Any) -> str:
    def shown(spec: Any) -> str:
        return f"{spec.dtype.name}{spec.shape}" if hasattr(spec, "shape") else "operation"

    return ", ".join(f"{key}: {shown(load_graph.spec_of(infos[key]))}" for key in sorted(infos))


class SavedModelFiles(Stored):
    kind = "SavedModel"

    def __init__(self, folder: str, meta_graph: Any) -> None:
        self.path = folder
        self._meta_graph = meta_graph
        self._signatures = load_graph.public_signatures(meta_graph)
        self._prefix = load_files.variables_prefix(folder)
        self._variables = CheckpointFiles(self._prefix) if bundle.exists(self._prefix) else None

    @classmethod
    def find(cls, path: str) -> list[Callable[[], Stored]]:
        if not files.isdir(path) or not load_files.contains_saved_model(path):
            return []
        path = load_files.model_folder(path)
        try:
            graphs = load_files.read_saved_model(path).meta_graphs
        except OSError as error:
            raise errors.fail(errors.DataLossError, str(error)) from None
        if not graphs:
            raise errors.fail(errors.DataLossError, f"The SavedModel at {path} has no graph.")
        return [functools.partial(cls, path, graph) for graph in graphs]

    def _needs(self) -> list[Needs]:
        """Those of each signature, of the initialisation and of each saved function."""
        importer = Importer(self._meta_graph.graph_def)
        if self._meta_graph.HasField("object_graph_def"):
            names = self._meta_graph.object_graph_def.concrete_functions
            return [importer.library.needs_of_function(name) for name in names]
        assets = [asset.tensor_info.name for asset in load_files.asset_files(self._meta_graph)]
        found = [importer.needs((), assets, filter(None, [load_files.init_op_name(self._meta_graph)]))]
        for signature in self._signatures.values():
            fed, fetched = (
                [name for info in infos.values() for name in load_graph.tensor_names(info)]
                for infos in (signature.inputs, signature.outputs)
            )
            found.append(importer.needs(fetched, [*fed, *assets]))
        return found

    def _ops(self) -> Report:
        needs = self._needs()
        return {
            "unsupported_ops": sorted(
                {name for each in needs for name in each.unsupported | each.python_callers}
            ),
            "writes_files": sorted({name for each in needs for name in each.file_writers}),
            "reaches_network": sorted({name for each in needs for name in each.network_users}),
        }

    def expected_count(self) -> int | None:
        return self._variables.expected_count() if self._variables else None

    def describe(self, shown: int) -> Report:
        info = self._meta_graph.meta_info_def
        return {
            "tags": list(info.tags),
            "written_by": info.tensorflow_version or None,
            "signatures": {
                key: f"({_listed(each.inputs)}) -> ({_listed(each.outputs)})"
                for key, each in self._signatures.items()
            },
            "variables": self._variables.describe(shown)["tensors"] if self._variables else {},
            "assets": [asset.filename for asset in load_files.asset_files(self._meta_graph)],
            **self._ops(),
        }

    def verify(self, advance: Advance) -> Report:
        report: Report = self._variables.verify(advance) if self._variables else {"count": 0, "problems": []}
        problems, ops = report["problems"], self._ops()
        if self._variables is None and self._meta_graph.saver_def.restore_op_name:
            problems.append(f"The variables at {self._prefix} are missing.")
        paths = load_files.asset_feeds(self.path, self._meta_graph).values()
        problems += [f"The asset {path} is missing." for path in paths if not files.exists(path)]
        if ops["unsupported_ops"]:
            problems.append(
                f"{self.path} uses op types that cannot run: {', '.join(ops['unsupported_ops'])}."
            )
        return {**report, **ops}
