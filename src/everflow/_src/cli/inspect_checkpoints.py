"""Checkpoints, as `inspect` and `verify` see them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from everflow._src.cli.stored import Advance, Report, Stored
from everflow._src.core import errors
from everflow._src.data.persistence import caches
from everflow._src.saving.checkpoint import reader, state_file
from everflow._src.saving.checkpoint.matching import stored_keys
from everflow._src.saving.checkpoint.writing import OBJECT_GRAPH_KEY
from everflow._src.storage import bundle, files


def _is_checkpoint(prefix: str) -> bool:
    """Whether there is a bundle whose keys are not those of a dataset's cache."""
    if not bundle.exists(prefix):
        return False
    with bundle.BundleReader(prefix, streamed=True) as opened:
        return not all(map(caches.KEY.fullmatch, opened.keys()))


class CheckpointFiles(Stored):
    kind = "checkpoint"

    def __init__(self, prefix: str) -> None:
        self.path = prefix
        self._bundle = reader.open_bundle(prefix, streamed=True)
        self._keys = [key for key in self._bundle.keys() if key != OBJECT_GRAPH_KEY.encode()]  # noqa: SIM118

    @classmethod
    def find(cls, path: str) -> list[Callable[[], Stored]]:
        if files.isdir(path) and (recorded := state_file.get_checkpoint_state(path)):
            # A manager that was killed while deleting may still list an old one that is gone.
            older = filter(bundle.exists, recorded.all_model_checkpoint_paths)
            prefixes = dict.fromkeys([*older, recorded.model_checkpoint_path])
            return [functools.partial(cls, prefix) for prefix in prefixes]
        prefix = bundle.FILE_SUFFIX.sub("", path)
        is_named = prefix != path or not files.exists(path)
        return [functools.partial(cls, prefix)] if is_named and _is_checkpoint(prefix) else []

    def expected_count(self) -> int | None:
        return len(self._keys)

    def describe(self, shown: int) -> Report:
        infos = {key.decode(errors="backslashreplace"): self._bundle.info(key) for key in self._keys}
        return {
            "format": "object-based" if OBJECT_GRAPH_KEY in self._bundle else "name-based",
            "count": len(infos),
            "values": sum(math.prod(info.shape) for info in infos.values()),
            "bytes": self._bundle.data_bytes(),
            "tensors": {key: f"{dtype.name}{list(shape)}" for key, (dtype, shape) in infos.items()},
        }

    def verify(self, advance: Advance) -> Report:
        problems = []
        for key in self._keys:
            try:
                self._bundle.read(key)
            except errors.OpError as error:
                problems.append(error.message)
            advance(1)
        return {"count": len(self._keys), "problems": problems + self._object_graph_problems()}

    def _object_graph_problems(self) -> list[str]:
        try:
            proto = reader.read_object_graph(self._bundle, self.path)
        except errors.OpError as error:
            return [error.message]
        return [
            f"{self.path}: the tensor {key!r} is missing, though the object graph lists it."
            for node in (proto.nodes if proto else ())
            for key in stored_keys(node, self._bundle).values()
            if key not in self._bundle
        ]
