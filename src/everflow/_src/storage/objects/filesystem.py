"""Files and folders on an object store.

A folder exists if there is an object under it. One that would otherwise be empty holds a hidden marker.
"""

import functools
import itertools
import posixpath
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from everflow._src.core import errors
from everflow._src.storage import leases
from everflow._src.storage.filesystem import (
    FOLDER_MARKER,
    LOCKS,
    FileStatistics,
    FileSystem,
    Lock,
    Reader,
    Writer,
)
from everflow._src.storage.objects.bucket import Bucket
from everflow._src.storage.objects.uploads import ObjectWriter

_FOLDER = FileStatistics(0, 0, True, "folder")
_DELETE_BATCH = 1000


class Place(NamedTuple):
    """The root of a bucket has the key ""."""

    bucket: Bucket
    key: str

    @property
    def url(self) -> str:
        return self.bucket.url + self.key

    @property
    def parent(self) -> "Place":
        return Place(self.bucket, posixpath.dirname(self.key))

    def child(self, name: str) -> str:
        return posixpath.join(self.key, name)

    def holds(self, other: "Place") -> bool:
        return other.url.startswith(self.bucket.url + self.child(""))

    def file(self) -> FileStatistics | None:
        return self.bucket.head(self.key) if self.key else None

    def is_folder(self) -> bool:
        return next(self.bucket.under(self.key), None) is not None or not self.key

    def find(self) -> FileStatistics | None:
        return self.file() or (_FOLDER if self.is_folder() else None)

    def make_folder(self) -> None:
        if not self.is_folder():
            self.bucket.put(self.child(FOLDER_MARKER), b"")


def _missing(path: str) -> errors.OpError:
    return errors.fail(errors.NotFoundError, f"{path}; No such file or directory")


def _refused(path: str, why: str) -> errors.OpError:
    return errors.fail(errors.FailedPreconditionError, f"{path}; {why}")


def _not_a_file(place: Place, path: str) -> errors.OpError:
    return _refused(path, "Is a directory") if place.is_folder() else _missing(path)


def _is_claim(key: str) -> bool:
    return LOCKS in key.split("/")


class _ObjectClaims(leases.Claims):
    def __init__(self, folder: Place) -> None:
        self._bucket, self._folder = folder.bucket, folder.child(LOCKS)

    def list(self) -> dict[str, FileStatistics]:
        return {posixpath.basename(key): found for key, found in self._bucket.under(self._folder)}

    def add(self, name: str, data: bytes) -> None:
        self._bucket.put(f"{self._folder}/{name}", data)

    def replace(self, name: str, data: bytes, etag: str) -> bool:
        return self._bucket.put_if(f"{self._folder}/{name}", data, etag) is not None

    def find(self, name: str) -> FileStatistics | None:
        return self._bucket.head(f"{self._folder}/{name}")

    def remove(self, name: str) -> None:
        self._bucket.delete([f"{self._folder}/{name}"])


class ObjectFileSystem(FileSystem):
    renames_by_copying = True

    def __init__(self, locate: Callable[[str], tuple[Bucket, str]]) -> None:
        self._locate = locate
        self._exclusive: weakref.WeakKeyDictionary[leases.Lease, Place] = weakref.WeakKeyDictionary()

    def _place(self, path: str) -> Place:
        bucket, key = self._locate(path)
        return Place(bucket, posixpath.normpath("/" + key.lstrip("/"))[1:])

    def _fence(self, place: Place) -> None:
        """A process that has lost an exclusive lock changes nothing more in the lock's folder."""
        for reference in self._exclusive.keyrefs():
            if (lease := reference()) and lease.held and self._exclusive[lease].holds(place):
                lease.confirm(trust_clock=True)

    def _writable(self, path: str) -> Place:
        place = self._place(path)
        with suppress(errors.PermissionDeniedError):  # One may be allowed to write and not to list.
            if path.endswith("/") or place.is_folder():
                raise _refused(path, "Is a directory")
        with suppress(errors.PermissionDeniedError):
            if place.parent.file():
                raise _refused(path, "Not a directory")
        return place

    def open_read(self, path: str) -> Reader:
        place = self._place(path)
        if place.key and (reader := place.bucket.open(place.key)):
            return reader
        raise _not_a_file(place, path)

    def open_write(self, path: str, append: bool = False) -> Writer:
        place = self._writable(path)
        return ObjectWriter(*place, functools.partial(self._fence, place), atomic=False, append=append)

    def open_atomic(self, path: str) -> Writer:
        place = self._writable(path)
        return ObjectWriter(*place, functools.partial(self._fence, place), atomic=True)

    def put_if(self, path: str, data: bytes, etag: str | None) -> str | None:
        place = self._writable(path)
        self._fence(place)
        return place.bucket.put_if(place.key, data, etag)

    def stat(self, path: str) -> FileStatistics:
        found = self._place(path).find()
        if found is None or (path.endswith("/") and not found.is_directory):
            raise _missing(path)
        return found

    def entries(self, path: str) -> dict[str, bool]:
        place = self._place(path)
        children = place.bucket.children(place.key)
        if not children and place.key:
            raise _refused(path, "Not a directory") if place.file() else _missing(path)
        return {name: children[name] for name in sorted(children.keys() - {"", FOLDER_MARKER, LOCKS})}

    def listdir(self, path: str) -> list[str]:
        return list(self.entries(path))

    def stat_files(self, path: str) -> dict[str, FileStatistics]:
        place = self._place(path)
        found = {key.removeprefix(place.child("")): each for key, each in place.bucket.under(place.key)}
        return {name: found[name] for name in self.listdir(path) if name in found}

    def copy_within(self, source: str, target: str) -> bool:
        old, new = self._place(source), self._writable(target)
        if old.bucket is not new.bucket or old.key == new.key or (found := old.file()) is None:
            return False
        self._fence(new)
        old.bucket.copy(old.key, new.key, found.length)
        return True

    def _check_parent(self, place: Place, path: str) -> None:
        if not place.parent.is_folder():
            raise _refused(path, "Not a directory") if place.parent.file() else _missing(path)

    def mkdir(self, path: str) -> None:
        place = self._place(path)
        if place.find() is None:
            self._check_parent(place, path)
            place.bucket.put(place.child(FOLDER_MARKER), b"")

    def makedirs(self, path: str) -> None:
        place = nearest = self._place(path)
        with suppress(errors.PermissionDeniedError):  # Access may be limited to a prefix.
            while (found := nearest.find()) is None:
                nearest = nearest.parent
            if not found.is_directory:
                raise errors.fail(errors.FailedPreconditionError, f"{nearest.url} is not a directory")
            if nearest is place:
                return
        place.bucket.put(place.child(FOLDER_MARKER), b"")

    def _delete(self, place: Place, keys: list[str]) -> None:
        """Claims go last, so that a lock on the folder lasts until the folder is empty."""
        for _, group in itertools.groupby(sorted(keys, key=_is_claim), _is_claim):
            while batch := list(itertools.islice(group, _DELETE_BATCH)):
                self._fence(Place(place.bucket, batch[0]))
                place.bucket.delete(batch)
        with suppress(errors.PermissionDeniedError):
            place.parent.make_folder()

    def remove(self, path: str) -> None:
        place = self._place(path)
        if place.file() is None:
            raise _not_a_file(place, path)
        self._delete(place, [place.key])

    def _objects(self, place: Place, path: str) -> dict[str, FileStatistics]:
        """The file, or all that is in the folder."""
        if found := place.file():
            return {place.key: found}
        objects = dict(place.bucket.under(place.key))
        if not objects and place.key:
            raise _missing(path)
        return objects

    def rmtree(self, path: str) -> None:
        place = self._place(path)
        self._delete(place, list(self._objects(place, path)))

    def rename(self, source: str, target: str) -> None:
        old, new = self._place(source), self._place(target)
        both = f"{source} (renaming it to {target})"
        if old.bucket.url != new.bucket.url:
            raise errors.fail(errors.UnimplementedError, f"{both}; It is in another bucket. Copy it instead.")
        found = old.find()
        if found is None:
            raise _missing(both)
        if old.key == new.key:
            return
        if old.holds(new):
            raise errors.fail(errors.InvalidArgumentError, f"{both}; It cannot be moved into itself")
        if not found.is_directory:
            self._writable(target)
            moves = {old.key: (new.key, found)}
        elif new.file() or (new.is_folder() and self.listdir(target)):
            raise _refused(both, "The target is not an empty directory")
        else:
            inside = dict(old.bucket.under(old.key))
            # Another tool's marker is listed as an empty object with the name of its folder.
            moves = {
                key: (new.key + key.removeprefix(old.key), each)
                for key, each in inside.items()
                if not _is_claim(key) and (each.length or old.bucket.head(key))
            }
        for key, (new_key, each) in moves.items():
            self._fence(Place(new.bucket, new_key))
            old.bucket.copy(key, new_key, each.length)
        if found.is_directory:
            new.make_folder()
        self._delete(old, list(inside if found.is_directory else moves))

    def sync(self, path: str) -> None:
        """An object is durable once it is there."""

    def lock(self, path: str, shared: bool = False, wait: bool = True) -> Lock | None:
        place = self._place(path)
        is_folder = place.is_folder()
        folder, subject = (place, "") if is_folder else (place.parent, posixpath.basename(place.key))
        lease = leases.acquire(_ObjectClaims(folder), subject, path, shared, wait)
        if isinstance(lease, leases.Lease) and not shared:
            self._exclusive[lease] = folder
        if isinstance(lease, leases.Lease) and not is_folder:
            place.bucket.put_if(place.key, b"", None)
        return lease
