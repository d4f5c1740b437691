"""`fingerprint.pb`: hashes by which a SavedModel is recognised."""

from __future__ import annotations

import dataclasses
import functools
import re
import uuid
from collections.abc import Iterable
from typing import Any

from everflow._src.core import dtypes, errors
from everflow._src.core.exports import export
from everflow._src.kernels.farmhash import fingerprint64
from everflow._src.kernels.murmur import chained
from everflow._src.protos import messages
from everflow._src.saving.saved_model import load_files
from everflow._src.saving.saved_model.constants import FINGERPRINT_FILENAME
from everflow._src.storage import files
from everflow._src.storage.filesystem import PathLike

MAX_HASHED_BYTES = 16 << 20  # the hash is computed in Python
_PRODUCER = 1
_NUMBERED = re.compile(r"(.*_)(\d+)")


@export("saved_model.experimental.Fingerprint")
@dataclasses.dataclass(eq=False)
class Fingerprint:
    """The hashes of a model's graph file, program, signatures, objects and checkpoint."""

    saved_model_checksum: int | None = None
    graph_def_program_hash: int | None = None
    signature_def_hash: int | None = None
    saved_object_graph_hash: int | None = None
    checkpoint_hash: int | None = None
    version: Any = None

    @classmethod
    def from_proto(cls, proto: Any) -> Fingerprint:
        """From a `FingerprintDef`, or its bytes."""
        if isinstance(proto, bytes):
            proto = messages.parse(messages.FingerprintDef, proto, "The fingerprint")
        if not all(hasattr(proto, name) for name in _HASHES):
            raise ValueError(f"Expected a FingerprintDef, got {proto!r}.")
        return cls(*(getattr(proto, name) for name in (*_HASHES, "version")))

    def singleprint(self) -> str:
        """One text for the hashes that do not change when the same model is saved again."""
        hashes = [getattr(self, name) for name in _HASHES[1:]]
        if not all(isinstance(value, int) for value in hashes):
            raise ValueError(f"A singleprint needs four integer hashes, got {hashes}.")
        return "/".join(map(str, hashes))

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Fingerprint | messages.FingerprintDef)
        return is_alike and all(getattr(self, name) == getattr(other, name) for name in _HASHES)

    def __repr__(self) -> str:
        return f"Fingerprint({', '.join(str(getattr(self, name)) for name in _HASHES)})"

    def __str__(self) -> str:
        return "\n  ".join(
            ["SavedModel Fingerprint", *(f"{name}: {getattr(self, name)}" for name in _HASHES)]
        )


_HASHES = [field.name for field in dataclasses.fields(Fingerprint)][:-1]


@export("saved_model.experimental.read_fingerprint")
def read_fingerprint(export_dir: PathLike) -> Fingerprint:
    """The fingerprint that was written with a model. Raises FileNotFoundError if it has none."""
    path = files.join(load_files.model_folder(export_dir), FINGERPRINT_FILENAME)
    try:
        return Fingerprint.from_proto(files.read_limited(path))
    except errors.NotFoundError:
        raise FileNotFoundError(f"The SavedModel has no fingerprint at {path}.") from None
    except errors.DataLossError:
        raise RuntimeError(f"The SavedModel's fingerprint at {path} is damaged.") from None


def _serialized(message: Any) -> bytes:
    return bytes(message.SerializeToString(deterministic=True))


def _hash_of_named(items: Iterable[tuple[str, Any]]) -> int:
    parts = (part for name, message in items for part in (name.encode(), _serialized(message)))
    return functools.reduce(chained, map(fingerprint64, parts), 0)


def _split_number(name: str) -> tuple[int, str]:
    match = _NUMBERED.fullmatch(name)
    return (int(match[2]), match[1]) if match else (-1, name)


def _program(graph_def: Any) -> Any:
    """The top-level nodes, less what differs between runs and machines."""
    program = messages.GraphDef(node=graph_def.node, library={}, versions={})
    for node in program.node:
        if node.op in ("PartitionedCall", "StatefulPartitionedCall"):
            node.attr["f"].func.name = _split_number(node.attr["f"].func.name)[1]
            if "config_proto" in node.attr:
                node.attr["config_proto"].s = b""
        elif node.op == "Const" and node.attr["dtype"].type == dtypes.string.as_datatype_enum:
            node.attr["value"].Clear()
    return program


def write_fingerprint(folder: str, model: Any, serialized: bytes) -> None:
    """Adds the fingerprint of a model whose variables are in `folder`, unless its graph is too large."""
    if len(serialized) > MAX_HASHED_BYTES:
        return
    meta_graph = model.meta_graphs[0]
    functions = meta_graph.object_graph_def.concrete_functions
    proto = messages.FingerprintDef(
        saved_model_checksum=fingerprint64(serialized),
        graph_def_program_hash=fingerprint64(_serialized(_program(meta_graph.graph_def))),
        signature_def_hash=_hash_of_named(sorted(meta_graph.signature_def.items())),
        saved_object_graph_hash=_hash_of_named(
            (_split_number(name)[1], functions[name]) for name in sorted(functions, key=_split_number)
        ),
        checkpoint_hash=fingerprint64(files.read_bytes(f"{load_files.variables_prefix(folder)}.index")),
        uuid=str(uuid.uuid4().int),
        version={"producer": _PRODUCER},
    )
    files.write_atomic(files.join(folder, FINGERPRINT_FILENAME), _serialized(proto))
