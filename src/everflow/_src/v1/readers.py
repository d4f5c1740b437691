"""Readers, which give the records of the files that a queue names."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.op import Op
from everflow._src.core.state import state
from everflow._src.ops.queues import reader_ops
from everflow._src.ops.queues.queue_ops import ResourceSlot


def _handle(op: Op, name: str | None, **attrs: Any) -> Any:
    if state.graph is None:
        raise RuntimeError("Readers are not supported when eager execution is enabled. Use tf.data.")
    return op(
        name=name, _slot=ResourceSlot(), **{key: value for key, value in attrs.items() if value is not None}
    )


@export("compat.v1.ReaderBase")
class ReaderBase:
    """Gives a key and a value for each record, and takes the next file from the queue at the end of one."""

    def __init__(self, reader_ref: Any) -> None:
        self.reader_ref = reader_ref

    def read(self, queue: Any, name: str | None = None) -> Any:
        return reader_ops.ReaderReadV2(self.reader_ref, getattr(queue, "queue_ref", queue), name=name)

    def read_up_to(self, queue: Any, num_records: Any, name: str | None = None) -> Any:
        handle = getattr(queue, "queue_ref", queue)
        return reader_ops.ReaderReadUpToV2(self.reader_ref, handle, num_records, name=name)

    def num_records_produced(self, name: str | None = None) -> Any:
        return reader_ops.ReaderNumRecordsProducedV2(self.reader_ref, name=name)

    def num_work_units_completed(self, name: str | None = None) -> Any:
        return reader_ops.ReaderNumWorkUnitsCompletedV2(self.reader_ref, name=name)

    def reset(self, name: str | None = None) -> Any:
        reader_ops.ReaderResetV2(self.reader_ref, name=name)
        return self.reader_ref.graph.nodes[-1]


@export("compat.v1.IdentityReader")
class IdentityReader(ReaderBase):
    """Gives each name in the queue as both key and value."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(_handle(reader_ops.IdentityReaderV2, name))


@export("compat.v1.WholeFileReader")
class WholeFileReader(ReaderBase):
    """Gives each file as one record."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(_handle(reader_ops.WholeFileReaderV2, name))


@export("compat.v1.TextLineReader")
class TextLineReader(ReaderBase):
    """Gives the lines of text files."""

    def __init__(self, skip_header_lines: int | None = None, name: str | None = None) -> None:
        super().__init__(_handle(reader_ops.TextLineReaderV2, name, skip_header_lines=skip_header_lines))


@export("compat.v1.TFRecordReader")
class TFRecordReader(ReaderBase):
    """Gives the records of TFRecord files."""

    def __init__(self, name: str | None = None, options: Any = None) -> None:
        kind = tf.io.TFRecordOptions.get_compression_type_string(options)
        super().__init__(_handle(reader_ops.TFRecordReaderV2, name, compression_type=kind))


@export("compat.v1.FixedLengthRecordReader")
class FixedLengthRecordReader(ReaderBase):
    """Gives records of one size, which start `hop_bytes` apart."""

    def __init__(
        self,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        hop_bytes: int | None = None,
        name: str | None = None,
        encoding: str | None = None,
    ) -> None:
        sizes = {"header_bytes": header_bytes, "footer_bytes": footer_bytes, "hop_bytes": hop_bytes}
        op = reader_ops.FixedLengthRecordReaderV2
        super().__init__(_handle(op, name, record_bytes=record_bytes, encoding=encoding, **sizes))
