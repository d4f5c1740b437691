"""Finds features in a batch of serialized Examples, and reads their values, with no message objects."""

import functools
from collections.abc import Callable

import numpy as np

from everflow._src.ops.parsing import native
from everflow._src.ops.parsing.native import address

FIRST_FIELD, SECOND_FIELD = 0x0A, 0x12  # the tags of length-delimited fields
ONE_INT64, ONE_FLOAT = 0x08, 0x0D  # the tags of numbers that are not packed
LIST_TAGS = {"O": 0x0A, "f": 0x12, "i": 0x1A}  # a Feature's lists, by NumPy kind
HASH_FACTOR = 31
TYPE_NAMES = {"O": "string", "f": "float", "i": "int64"}

_FIRST_CAPACITY = 1 << 20
_SHOWN_BYTES = 60


@functools.lru_cache(256)
def _key_table(keys: tuple[bytes, ...]) -> tuple[bytes, int, bytes]:
    """The slots, the mask of a slot's number, and the names, as `find_features` takes them."""
    mask = (1 << (4 * len(keys)).bit_length()) - 1
    slots = np.full((mask + 1, 3), -1, np.int64)
    start = 0
    for number, key in enumerate(keys):
        slot = functools.reduce(lambda hashed, byte: (hashed * HASH_FACTOR + byte) & mask, key, 0)
        while slots[slot, 0] >= 0:
            slot = (slot + 1) & mask
        slots[slot] = number, start, len(key)
        start += len(key)
    return slots.tobytes(), mask, b"".join(keys)


class Records:
    """Serialized messages, with the names that errors give them."""

    def __init__(self, serialized: np.ndarray, names: np.ndarray) -> None:
        if serialized.ndim > 1:
            raise ValueError(
                f"Expected serialized to be a scalar or vector, got shape {list(serialized.shape)}."
            )
        if names.size and names.size != serialized.size:
            raise ValueError(f"Expected a name for each of {serialized.size} examples, got {names.size}.")
        self.is_batch = serialized.ndim == 1
        self.count = serialized.size
        self._texts = serialized.ravel().tolist()
        self._names = names
        self.data, self._lengths = native.joined(self._texts)

    def name(self, index: int) -> str:
        return text_of(self._names.flat[index]) if self._names.size else "<unknown>"

    def features(self, map_tag: int, keys: tuple[bytes, ...]) -> list["Features"]:
        """For each key, its value in each record's map. Where there is none, the span is (-1, -1)."""
        found = np.empty((len(keys), self.count, 2), np.int64)
        found.fill(-1)
        result = native.scanners().find_features(
            self.data, address(self._lengths), self.count, map_tag, *_key_table(keys), address(found)
        )
        if result < 0:
            index = -1 - result
            raise ValueError(
                f"Could not parse example input, value: {self._texts[index][:_SHOWN_BYTES]!r} "
                f"(Name: {self.name(index)}, Index: {index}). Is it a serialized Example, and whole?"
            )
        return [Features(self, key, found[number]) for number, key in enumerate(keys)]


class Features:
    """The spans of one key's Feature (or FeatureList) messages. With `step_counts`, several to a record."""

    def __init__(
        self, records: Records, key: bytes, spans: np.ndarray, step_counts: np.ndarray | None = None
    ) -> None:
        self.records = records
        self.key = key
        self.spans = spans
        self.step_counts = step_counts

    def error(self, index: int, problem: str) -> ValueError:
        """The error for item `index` of the spans."""
        step = ""
        if self.step_counts is not None:
            ends = np.cumsum(self.step_counts)
            record = int(np.searchsorted(ends, index, "right"))
            index, step = record, f", Step: {index - ends[record] + self.step_counts[record]}"
        name = self.records.name(index)
        return ValueError(f"Name: {name}, Key: {text_of(self.key)}, Index: {index}{step}.  {problem}")

    def steps(self) -> "Features":
        """The Features in these FeatureLists."""
        spans, counts = self._read(native.scanners().read_steps, np.int64, (2,), None)
        return Features(self.records, self.key, spans, counts)

    def values(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """All the values, which have that NumPy kind, and how many of them each Feature has."""
        scanners = native.scanners()
        if kind == "f":
            return self._read(scanners.read_floats, np.float32, (), kind)
        if kind == "i":
            return self._read(scanners.read_int64s, np.int64, (), kind)
        spans, counts = self._read(scanners.read_bytes, np.int64, (2,), kind)
        return native.cut(self.records.data, spans), counts

    def _read(
        self, scanner: Callable[..., int], dtype: type, item_shape: tuple[int, ...], kind: str | None
    ) -> tuple[np.ndarray, np.ndarray]:
        data, count = self.records.data, len(self.spans)
        counts = np.empty(count, np.int64)
        capacity = min(len(data), _FIRST_CAPACITY)
        while True:
            values: np.ndarray = np.empty((capacity, *item_shape), dtype)
            total = scanner(data, address(self.spans), count, address(counts), address(values), capacity)
            if total < 0:
                raise self._unreadable(-1 - total, kind)
            if total <= capacity:
                return (values if total == capacity else values[:total].copy()), counts
            capacity = total

    def _unreadable(self, index: int, kind: str | None) -> ValueError:
        tag = self.records.data[self.spans[index, 0]]
        found = next((each for each, list_tag in LIST_TAGS.items() if list_tag == tag), None)
        if kind is None or found is None or found == kind:
            return self.error(index, "Can't parse serialized Example.")
        return self.error(
            index,
            f"Data types don't match. Data type: {TYPE_NAMES[found]} but expected type: {TYPE_NAMES[kind]}",
        )


def text_of(name: bytes) -> str:
    return name.decode(errors="backslashreplace")
