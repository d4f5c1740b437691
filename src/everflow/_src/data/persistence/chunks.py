"""A distributed snapshot as a stored graph reads it: the names of its chunks, and then each chunk."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.data.building import scalar
from everflow._src.data.dataset import Dataset
from everflow._src.data.dataset_base import staged
from everflow._src.data.files.source import STRINGS
from everflow._src.data.persistence import runs
from everflow._src.data.persistence.reading import StoredRun, StoredShard, check_compression
from everflow._src.data.stage import Context, Cursor, Stage, invalid
from everflow._src.data.stages.sources import Elements
from everflow._src.data.structure import Structure
from everflow._src.storage import compression as compressions
from everflow._src.storage import file_use, files


def _open(folder: str) -> runs.Run:
    run = runs.open_run(runs.locate(folder))
    if run.kind != runs.DISTRIBUTED:
        raise invalid(f"{folder} holds a {run.kind}, and not a distributed snapshot.")
    return run


class ChunkFiles(Stage):
    path: bytes

    def open(self, context: Context) -> Cursor:
        run = vars(self)["_run"] = _open(os.fsdecode(self.path))  # kept, so that the chunks find it
        names = np.array([*map(os.fsencode, run.paths)], object)
        return context.open(Elements(self.structure, (names,), len(names)))


class Chunk(Stage):
    file: bytes
    compression: str

    def open(self, context: Context) -> Cursor:
        file = os.fsdecode(self.file)
        folder = files.parent(files.parent(file))
        run = runs.find_held(folder, runs.CHUNKS)
        if run is None or file not in run.paths:
            run = _open(folder)
        if file not in run.paths:
            raise invalid(f"{file} is not a chunk of the distributed snapshot at {folder}.")
        check_compression(run, self.compression)
        file_use.note_file(file)
        stored = StoredRun(self.structure, run.folder, run.run_id)
        vars(stored)["run"] = run
        return context.open(StoredShard(self.structure, stored, run.paths.index(file)))


def chunk_files(path: Any) -> Dataset:
    return staged(
        "_ListSnapshotChunksDataset", ChunkFiles, None, STRINGS, path=scalar(path, "path", dtypes.string)
    )


def chunk(file: Any, element_spec: Any, compression: str) -> Dataset:
    parameters = {
        "file": scalar(file, "file", dtypes.string),
        "compression": compressions.normalize(compression),
    }
    return staged("_SnapshotChunkDataset", Chunk, None, Structure(element_spec), **parameters)
