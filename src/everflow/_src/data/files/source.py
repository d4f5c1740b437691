"""What all file sources share: reading files in turn, from any saved position."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.specs import TensorSpec
from everflow._src.core.tensor import Tensor
from everflow._src.data import arguments
from everflow._src.data.blocks import BLOCK_BYTES, Block
from everflow._src.data.building import build, scalar
from everflow._src.data.dataset import Dataset, StagedDataset
from everflow._src.data.stage import AUTOTUNE, Context, Cursor, QueueCursor, Stage, invalid
from everflow._src.data.structure import Structure
from everflow._src.kernels import allocator
from everflow._src.ops.file_io import MatchingFiles, as_names
from everflow._src.storage import compression, file_use, files

STRINGS = Structure(TensorSpec([], dtypes.string))

Pieces = Generator[tuple[Sequence[Block | Exception], Any], None, None]
"""The results from a file, a few at a time, each with the position from which to read on."""

_SMALLEST_READ = 1 << 16


class FileSource(Stage):
    """A stage whose elements come from files."""

    filenames: Any
    compression: bytes
    buffer_size: int

    def __post_init__(self) -> None:
        compression.normalize(self.compression)
        if self.buffer_size < AUTOTUNE:
            raise invalid(
                f"`buffer_size` must be a number of bytes, or 0 for the default: {self.buffer_size}."
            )

    def source_files(self) -> tuple[str, ...]:
        return tuple(map(os.fsdecode, np.ravel(self.filenames)))

    @property
    def read_size(self) -> int:
        """How many bytes to read at a time. More than a block would gain nothing."""
        return (
            min(max(self.buffer_size, _SMALLEST_READ), BLOCK_BYTES) if self.buffer_size > 0 else BLOCK_BYTES
        )

    def read_file(self, path: str, position: Any) -> Pieces:
        """Reads from `position`, or from the start if that is None. Raising an error ends the file."""
        raise NotImplementedError

    def open(self, context: Context) -> Cursor:
        return _FileCursor(self, context)


class _FileCursor(QueueCursor):
    saved = ("index", "position", "pending")

    def __init__(self, stage: FileSource, context: Context) -> None:
        super().__init__(stage, context)
        self.index = 0
        self.position: Any = None
        self._names = np.ravel(stage.filenames)
        self._pieces: Pieces | None = None

    def produce(self, limit: int) -> bool:
        if self.index >= len(self._names):
            return False
        # An interrupt ends the generator, so it is kept only after a success; `position` can replace it.
        pieces, self._pieces = self._pieces, None
        try:
            if pieces is None:
                path = os.fsdecode(self._names[self.index])
                file_use.note_file(path)
                if not files.is_local(path):
                    allocator.tune()  # blocks of the cache keep replacing each other
                pieces = self.stage.read_file(path, self.position)
            results, self.position = next(pieces)
        except (StopIteration, errors.OpError) as ending:
            self.index, self.position = self.index + 1, None
            if isinstance(ending, errors.OpError):
                raise
        else:
            self.pending += results
            self._pieces = pieces
        return True

    def close(self) -> None:
        pieces, self._pieces = self._pieces, None
        if pieces is not None:
            pieces.close()


def string_block(strings: np.ndarray) -> list[Block]:
    return [Block([strings], len(strings))] if len(strings) else []


def names_tensor(filenames: Any) -> Tensor:
    names = as_names(filenames)
    if names.dtype is not dtypes.string:
        raise TypeError(
            f"The `filenames` argument must contain `tf.string` elements, not {names.dtype.name}."
        )
    return names


def common_parameters(compression_type: Any, buffer_size: Any) -> dict[str, Any]:
    return {
        "compression": scalar(
            "" if compression_type is None else compression_type, "compression_type", dtypes.string
        ),
        "buffer_size": scalar(0 if buffer_size is None else buffer_size, "buffer_size"),
    }


def read_in_turn(names: Dataset, read: Callable[[Any], Dataset], width: Any, sloppy: bool = False) -> Dataset:
    """The datasets of the named files, interleaved `width` at a time, or one after another for None."""
    read = tf.autograph.experimental.do_not_convert(read)
    if width is None or (isinstance(width, int) and width == 1):
        return names.flat_map(read)
    return names.interleave(read, width, 1, width, deterministic=not sloppy)


class StringFileDataset(StagedDataset):
    """The base of the datasets of strings, whose file names may themselves be a dataset."""

    def __init__(
        self,
        kind: type[FileSource],
        filenames: Any,
        num_parallel_reads: Any,
        name: str | None,
        **parameters: Any,
    ) -> None:
        arguments.check_name(name)

        def read(names: Any) -> Dataset:
            return StagedDataset(build(kind, STRINGS, filenames=names, **parameters), STRINGS)

        if isinstance(filenames, Dataset):
            if not STRINGS.spec.is_compatible_with(filenames.element_spec):
                raise TypeError(
                    "The `filenames` argument must contain scalar `tf.string` elements, but is a dataset of "
                    f"{filenames.element_spec}."
                )
            dataset = read_in_turn(filenames, read, num_parallel_reads)
        elif num_parallel_reads is None:
            dataset = read(names_tensor(filenames))
        else:
            names = Dataset.from_tensor_slices(tf.reshape(names_tensor(filenames), [-1]))
            dataset = read_in_turn(names, read, num_parallel_reads)
        super().__init__(dataset._variant_tensor, STRINGS)


def list_files(file_pattern: Any, shuffle: bool | None, seed: Any, name: str | None) -> Dataset:
    names = MatchingFiles(as_names(file_pattern), _required=True)
    dataset = Dataset.from_tensor_slices(names, name)
    if shuffle is None or shuffle:
        return dataset.shuffle(tf.size(names, dtypes.int64), seed, name=name)
    return dataset
