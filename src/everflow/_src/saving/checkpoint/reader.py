"""Reading a checkpoint's tensors by key."""

from __future__ import annotations

import weakref
from typing import Any

from everflow._src.core import dtypes, errors
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.protos import messages
from everflow._src.saving.checkpoint.state_file import latest_checkpoint
from everflow._src.saving.checkpoint.writing import OBJECT_GRAPH_KEY
from everflow._src.storage import bundle, files
from everflow._src.storage.filesystem import PathLike, as_path


def open_bundle(prefix: PathLike, streamed: bool = False) -> bundle.BundleReader:
    prefix = as_path(prefix)
    if bundle.exists(prefix):
        return bundle.BundleReader(prefix, streamed)
    if files.exists(prefix) and not files.isdir(prefix):
        raise errors.fail(
            errors.DataLossError,
            f"{prefix} is a file and not the prefix of a checkpoint. Leave out `.index` or `.data-...`; "
            "the single-file format from before TensorFlow 0.12 is not supported.",
        )
    raise errors.fail(
        errors.NotFoundError,
        f"Failed to find any matching files for {prefix}: there is no {prefix}.index. "
        "A path from `save` ends in a number; `tf.train.latest_checkpoint(directory)` gives the newest.",
    )


def read_object_graph(reader: bundle.BundleReader, prefix: str) -> Any:
    """The checked `TrackableObjectGraph`, or None for a name-based checkpoint."""
    if OBJECT_GRAPH_KEY not in reader:
        return None
    source = f"{prefix}: the tensor {OBJECT_GRAPH_KEY!r}"
    if reader.info(OBJECT_GRAPH_KEY) != (dtypes.string, ()):
        raise errors.fail(errors.DataLossError, f"{source} is not one string.")
    proto = messages.parse(messages.TrackableObjectGraph, reader.read(OBJECT_GRAPH_KEY).item(), source)
    mentioned = {0}
    for node in proto.nodes:
        mentioned.update(child.node_id for child in node.children)
        for slot in node.slot_variables:
            mentioned.update((slot.original_variable_node_id, slot.slot_variable_node_id))
    if min(mentioned) < 0 or max(mentioned) >= len(proto.nodes):
        raise errors.fail(errors.DataLossError, f"{source} refers to an object that it does not hold.")
    return proto


class CheckpointReader:
    """The tensors of one checkpoint, as NumPy values."""

    def __init__(self, filepattern: PathLike, *, streamed: bool = False) -> None:
        self._bundle = open_bundle(filepattern, streamed)
        weakref.finalize(self, self._bundle.close)

    def _infos(self) -> dict[str, bundle.TensorInfo]:
        keys = self._bundle.keys()
        return {key.decode(): self._bundle.info(key) for key in keys}

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(info.shape) for name, info in self._infos().items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: info.dtype for name, info in self._infos().items()}

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        return tensor_str in self._bundle

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        if self._bundle.info(tensor_str).dtype is dtypes.variant:
            raise errors.fail(errors.UnimplementedError, f"{tensor_str!r} is a variant, with no NumPy form.")
        return self._bundle.read(tensor_str).copy()[()]

    def debug_string(self) -> bytes:
        """A line for each tensor, with its dtype and shape."""
        type_names = messages.POOL.FindEnumTypeByName("tensorflow.DataType").values_by_number
        lines = [
            f"{name} ({type_names[dtype.as_datatype_enum].name}) [{','.join(map(str, shape))}]\n"
            for name, (dtype, shape) in self._infos().items()
        ]
        return "".join(lines).encode()


@export("train.load_checkpoint")
def load_checkpoint(ckpt_dir_or_file: PathLike) -> CheckpointReader:
    """A reader of the checkpoint with this prefix, or of the latest one in this directory."""
    return _reader_of(ckpt_dir_or_file, streamed=False)


def _reader_of(ckpt_dir_or_file: PathLike, streamed: bool) -> CheckpointReader:
    if files.isdir(ckpt_dir_or_file):
        return files.rereading(lambda: _reader_of_latest(as_path(ckpt_dir_or_file), streamed))
    return CheckpointReader(ckpt_dir_or_file, streamed=streamed)


def _reader_of_latest(directory: str, streamed: bool) -> CheckpointReader:
    if (prefix := latest_checkpoint(directory)) is None:
        raise ValueError(f"Couldn't find 'checkpoint' file or checkpoints in given directory {directory}")
    try:
        return CheckpointReader(prefix, streamed=streamed)
    except errors.NotFoundError:  # It was there just now, so a manager has retired it.
        raise errors.fail(
            files.FileChangedError, f"{prefix} was deleted while it was being opened."
        ) from None


@export("train.load_variable")
def load_variable(ckpt_dir_or_file: PathLike, name: str) -> Any:
    """One tensor of a checkpoint, as a NumPy value."""
    key = name.removesuffix(":0")
    return files.rereading(lambda: _reader_of(ckpt_dir_or_file, streamed=True).get_tensor(key))


@export("train.list_variables")
def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """The `(key, shape)` of each tensor in a checkpoint, sorted."""
    return sorted(_reader_of(ckpt_dir_or_file, streamed=True).get_variable_to_shape_map().items())
