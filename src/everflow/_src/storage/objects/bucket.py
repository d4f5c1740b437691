"""What a filesystem needs from an object store."""

import abc
from collections.abc import Iterable, Iterator, Sequence

from everflow._src.storage.filesystem import FileStatistics, Reader


class Bucket(abc.ABC):
    """Whole objects under keys. Every call sees all that has been completed before it."""

    url: str
    """What comes before a key in a path."""

    part_bytes: int
    """How much a writer holds before it starts to stream."""

    @abc.abstractmethod
    def head(self, key: str) -> FileStatistics | None: ...

    @abc.abstractmethod
    def open(self, key: str) -> Reader | None: ...

    @abc.abstractmethod
    def put(self, key: str, data: bytes) -> None: ...

    @abc.abstractmethod
    def put_if(self, key: str, data: bytes, etag: str | None) -> str | None:
        """See `FileSystem.put_if`."""

    @abc.abstractmethod
    def put_stream(self, key: str, chunks: Iterable[memoryview]) -> None:
        """The parts in one chunk travel together. Nothing is stored if `chunks` raises."""

    @abc.abstractmethod
    def copy(self, source: str, target: str, size: int) -> None: ...

    @abc.abstractmethod
    def delete(self, keys: Sequence[str]) -> None:
        """Some may be missing."""

    @abc.abstractmethod
    def under(self, folder: str) -> Iterator[tuple[str, FileStatistics]]:
        """The objects at any depth, a page at a time. Another tool's marker comes as `folder` itself."""

    @abc.abstractmethod
    def children(self, folder: str) -> dict[str, bool]:
        """For each name one level down, whether it is a folder. Another tool's marker has the name ""."""
