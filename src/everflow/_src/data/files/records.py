"""Datasets of binary records: TFRecord files, and files of records of one length."""

from __future__ import annotations

from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.data import blocks, passes
from everflow._src.data.building import scalar
from everflow._src.data.dataset import Dataset
from everflow._src.data.files.source import (
    STRINGS,
    FileSource,
    Pieces,
    StringFileDataset,
    common_parameters,
    names_tensor,
    string_block,
)
from everflow._src.data.stage import Stage, invalid
from everflow._src.storage import compression, files, limits, records


class TFRecords(FileSource):
    def read_file(self, path: str, position: Any) -> Pieces:
        with records.RecordReader(path, self.compression, position or 0, self.read_size) as reader:
            for block in reader:
                yield string_block(block.strings()), reader.position


class FixedLengthRecords(FileSource):
    record_bytes: int
    header_bytes: int
    footer_bytes: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.record_bytes <= limits.MAX_RECORD_BYTES:
            raise invalid(f"`record_bytes` must be > 0 and below 2 GiB, but is {self.record_bytes}.")
        if self.header_bytes < 0 or self.footer_bytes < 0:
            raise invalid("`header_bytes` and `footer_bytes` must be >= 0.")

    def _misfit(self, path: str, size: int) -> str:
        return (
            f"Excluding the header ({self.header_bytes} bytes) and footer ({self.footer_bytes} bytes), input "
            f"file {path} has body length {size - self.header_bytes - self.footer_bytes} bytes, which is not "
            f"an exact multiple of the record length ({self.record_bytes} bytes)."
        )

    def _count(self, size: int) -> tuple[int, bool]:
        """How many records that many bytes hold before the footer, and whether they fit exactly."""
        count, left_over = divmod(size - self.footer_bytes, self.record_bytes)
        return max(count, 0), count >= 0 and not left_over

    def read_file(self, path: str, position: Any) -> Pieces:
        # A size that does not fit more likely means wrong arguments than damage, so no record is trusted.
        if not self.compression and not self._count((size := files.stat(path).length) - self.header_bytes)[1]:
            raise invalid(self._misfit(path, size))
        position = self.header_bytes if position is None else position
        wanted = max(min(self.read_size, self.record_bytes * blocks.BLOCK_ROWS), self.record_bytes)
        unread = bytearray()
        with compression.open_read(path, self.compression, position) as stream:
            while piece := stream.read_some(wanted):
                unread += piece
                if used := self._count(len(unread))[0] * self.record_bytes:
                    payloads = np.frombuffer(unread[:used], f"V{self.record_bytes}").astype(object)
                    del unread[:used]
                    position += used
                    yield string_block(payloads), position
        if len(unread) != self.footer_bytes:
            message = f"{self._misfit(path, position + len(unread))} The record at offset {position} is cut."
            raise errors.fail(errors.DataLossError, message)


@export("data.TFRecordDataset")
class TFRecordDataset(StringFileDataset):
    """The records of TFRecord files. With `num_parallel_reads`, that many files are interleaved."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            TFRecords, filenames, num_parallel_reads, name, **common_parameters(compression_type, buffer_size)
        )


@export("data.FixedLengthRecordDataset")
class FixedLengthRecordDataset(StringFileDataset):
    """The records of `record_bytes` each that lie between the header and the footer of binary files."""

    def __init__(
        self,
        filenames: Any,
        record_bytes: Any,
        header_bytes: Any = None,
        footer_bytes: Any = None,
        buffer_size: Any = None,
        compression_type: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            FixedLengthRecords,
            filenames,
            num_parallel_reads,
            name,
            record_bytes=scalar(record_bytes, "record_bytes"),
            header_bytes=scalar(0 if header_bytes is None else header_bytes, "header_bytes"),
            footer_bytes=scalar(0 if footer_bytes is None else footer_bytes, "footer_bytes"),
            **common_parameters(compression_type, buffer_size),
        )


# The names that TensorFlow's reprs show.
for _kind in (TFRecordDataset, FixedLengthRecordDataset):
    _kind.__name__ += "V2"


def _write_records(stage: Stage, filename: np.ndarray, compression_type: np.ndarray) -> None:
    kind = compression.normalize(compression_type.item())
    with (
        compression.compress(files.open_atomic(filename.item()), kind) as file,
        passes.reading(stage) as feed,
    ):
        while block := feed.read(blocks.BLOCK_ROWS):
            payloads = blocks.stacked(block.columns[0])
            assert payloads is not None
            file.write(records.frame(payloads.tolist()))


DatasetToTFRecord = Op(
    "DatasetToTFRecord",
    "input_dataset: variant, filename: string, compression_type: string ->",
    numpy=_write_records,
    shape=lambda *inputs: [],
    grad=no_gradient,
    stateful=True,
)


@export("data.experimental.TFRecordWriter")
class TFRecordWriter:
    """Writes a dataset of strings as a TFRecord file, which appears only once it is whole."""

    def __init__(self, filename: Any, compression_type: Any = None) -> None:
        self._filename = names_tensor(filename)
        self._compression = scalar(
            "" if compression_type is None else compression_type, "compression_type", dtypes.string
        )

    def write(self, dataset: Dataset) -> None:
        """Replaces the file with the elements of `dataset`."""
        if not isinstance(dataset, Dataset) or not STRINGS.spec.is_compatible_with(dataset.element_spec):
            raise TypeError(
                f"Expected a `tf.data.Dataset` of scalar `tf.string` elements, but got {dataset!r}."
            )
        DatasetToTFRecord(dataset._variant_tensor, self._filename, self._compression.tensor)
