"""Reads records whose lengths repeat, as those of elements of one shape do, with no step for each."""

import numpy as np

from everflow._src.storage import records
from everflow._src.storage.records import HEADER_BYTES, OVERHEAD_BYTES, RecordBlock, RecordReader

_FEWEST_PERIODS = 128


def _repeating_boundaries(data: records.Data, period: int) -> np.ndarray | None:
    """0, then where each record ends, if all through `data` the first `period` lengths repeat."""
    offsets = [0]
    for _ in range(period):
        length = int.from_bytes(data[offsets[-1] : offsets[-1] + 8], "little")
        offsets.append(offsets[-1] + length + OVERHEAD_BYTES)
    stride = offsets.pop()
    count = len(data) // stride
    if count < _FEWEST_PERIODS:
        return None
    for offset in offsets:
        lengths = np.ndarray(count, "<u8", data, offset, (stride,))
        if (lengths != lengths[0]).any():
            return None
    return np.append(np.add.outer(np.arange(count) * stride, offsets), count * stride)


class PeriodicReader(RecordReader):
    """Whatever does not repeat, or is damaged, is left to the general reader."""

    def __init__(self, path: str, compression: str, position: int, period: int) -> None:
        super().__init__(path, compression, position)
        self._period = period

    def __next__(self) -> RecordBlock:
        self._fill(self._block_bytes)
        data = self._unread
        boundaries = _repeating_boundaries(data, self._period)
        if boundaries is None or not records.all_intact(data, boundaries):
            return super().__next__()
        lengths = np.diff(boundaries) - OVERHEAD_BYTES
        block = RecordBlock(data, boundaries[:-1] + HEADER_BYTES, lengths, self.position)
        self._unread = data[boundaries[-1] :]
        self.position += int(boundaries[-1])
        return block
