"""Reads the files of version 1 snapshots, whose records are `u64 length | payload` with no checksum."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from everflow._src.core import errors
from everflow._src.core.dtypes import DType
from everflow._src.protos import messages, tensors
from everflow._src.storage import compression as compressions
from everflow._src.storage import files, limits
from everflow._src.storage.filesystem import Closing, PathLike, as_path

_LENGTH_BYTES = 8
_GZIP_START = b"\x1f\x8b\x08"


def detect_compression(path: PathLike) -> str:
    """The compression of a version 1 file, going by its first record."""
    with files.open_read(path) as file:
        if file.read_at(0, len(_GZIP_START)) == _GZIP_START:
            return "GZIP"
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        first = file.read(min(length, limits.MAX_RECORD_BYTES))
    try:
        record = messages.parse(messages.SnapshotRecord, first, as_path(path))
    except errors.DataLossError:
        return "SNAPPY"
    # The metadata that opens a snappy file parses as a record whose tensors have no dtype.
    return "" if all(tensor.dtype for tensor in record.tensor) else "SNAPPY"


class ElementReader(Closing):
    """Iterates over the elements of one file, each a list with an array for each of `dtypes`.

    `position` is where the next element starts in the expanded file; a new reader can start from it.
    """

    def __init__(
        self, path: PathLike, compression: str | bytes | None, dtypes: Sequence[DType], position: int = 0
    ) -> None:
        self.path = as_path(path)
        self.position = position
        self._dtypes = list(dtypes)
        self._compression = compressions.normalize(compression)
        if self._compression in ("GZIP", "ZLIB"):
            self._check_header()
        # Snappy is applied to each element, not to the file.
        whole_file = "" if self._compression == "SNAPPY" else self._compression
        self._stream = compressions.open_read(path, whole_file, position)
        self._offset = position

    def _check_header(self) -> None:
        """The stream would refuse the file too, but it cannot tell snappy elements from plain ones."""
        with files.open_read(self.path) as file:
            head = file.read(compressions.SNIFF_BYTES)
        if head and compressions.sniff(head) != self._compression:
            advice = compressions.advice(self._compression, detect_compression(self.path))
            raise errors.fail(errors.DataLossError, f"{self.path} is not {self._compression} data.{advice}")

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> list[np.ndarray]:
        header = self._stream.read(_LENGTH_BYTES)
        if not header:
            raise StopIteration
        try:
            first = self._payload(header)
            element = self._snappy_element(first) if self._compression == "SNAPPY" else self._element(first)
        except (errors.DataLossError, errors.InvalidArgumentError) as error:
            message = f"{self.path}: damaged element at offset {self.position}: {error.message.rstrip('.')}."
            if self.position == 0:
                message += compressions.advice(self._compression, detect_compression(self.path))
            raise errors.fail(errors.DataLossError, message) from None
        self.position = self._offset
        return element

    def _payload(self, header: bytes) -> bytes:
        length = int.from_bytes(header, "little")
        if length > limits.MAX_RECORD_BYTES:
            problem = f"a length of {length} is over the limit of {limits.MAX_RECORD_BYTES} for a record"
            raise errors.fail(errors.DataLossError, problem)
        payload = self._stream.read(length)
        if len(header) < _LENGTH_BYTES or len(payload) < length:
            raise errors.fail(errors.DataLossError, "the file ends inside it")
        self._offset += _LENGTH_BYTES + length
        return payload

    def _element(self, payload: bytes) -> list[np.ndarray]:
        protos = messages.parse(messages.SnapshotRecord, payload, "it").tensor
        self._check_count(len(protos))
        return [self._component(proto, dtype) for proto, dtype in zip(protos, self._dtypes, strict=True)]

    def _snappy_element(self, metadata: bytes) -> list[np.ndarray]:
        layouts = messages.parse(messages.SnapshotTensorMetadata, metadata, "it").tensor_metadata
        self._check_count(len(layouts))
        joined = compressions.expand_snappy(self._payload(self._stream.read(_LENGTH_BYTES)), "its values")
        parts = tensors.split_strings(joined, [max(layout.tensor_size_bytes, 0) for layout in layouts], 0)
        element = []
        for part, layout, dtype in zip(parts, layouts, self._dtypes, strict=True):
            if dtype.numpy.kind == "O":
                element.append(
                    self._component(messages.parse(messages.TensorProto, part, "a component"), dtype)
                )
            else:
                shape = tensors.shape_from_proto(layout.tensor_shape)
                element.append(tensors.numbers_from_bytes(part, dtype, shape))
        return element

    def _check_count(self, count: int) -> None:
        if count != len(self._dtypes):
            raise errors.fail(
                errors.DataLossError, f"it has {count} components instead of {len(self._dtypes)}"
            )

    @staticmethod
    def _component(proto: Any, dtype: DType) -> np.ndarray:
        if proto.dtype != dtype.as_datatype_enum:
            raise errors.fail(errors.DataLossError, f"a component is not of its declared dtype {dtype.name}")
        return tensors.from_proto(proto)

    def close(self) -> None:
        self._stream.close()
