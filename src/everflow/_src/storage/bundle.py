"""Tensor bundles: named tensors in `<prefix>.data-*` files, listed by the table `<prefix>.index`.

Several files cannot be replaced in one step, so a writer first commits each under its name plus
`.pending`, the index last. That is the commit point: readers prefer pending files once there is a
pending index. The files then take their real names, or the next writer sees to it.

Where a rename is a copy, a bundle that replaces none goes straight to its real names, the index last.
"""

import functools
import io
import re
from collections.abc import Iterator, KeysView
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self, cast

import numpy as np

from everflow._src.core import errors
from everflow._src.core.dtypes import DType
from everflow._src.protos import messages, tensors
from everflow._src.storage import bundle_slices, bundle_values, files, limits, patterns, table
from everflow._src.storage.bundle_slices import Extents
from everflow._src.storage.filesystem import (
    Closing,
    FileChangedError,
    FileStatistics,
    PathLike,
    Reader,
    Writer,
    as_path,
)

FILE_SUFFIX = re.compile(r"\.(index|data-\d{5}-of-\d{5})$")
_VERSION = 1
_PENDING = ".pending"
_WINDOW_BYTES = 1 << 16
_SHARD_NUMBER = "[0-9]" * 5


def _index_path(prefix: str) -> str:
    return f"{prefix}.index"


def _shard_paths(prefix: str, count: int) -> list[str]:
    return [f"{prefix}.data-{shard:05d}-of-{count:05d}" for shard in range(count)]


def _lock_path(prefix: str) -> str:
    return f"{prefix}.commit-lock"


def _versions(prefix: str) -> tuple[FileStatistics | None, ...]:
    """Of the pending index and of the index. Every step of a commit changes them."""
    index = _index_path(prefix)
    return files.find(index + _PENDING), files.find(index)


def exists(prefix: PathLike) -> bool:
    """Whether a bundle has been committed at `prefix`."""
    return any(_versions(as_path(prefix)))


def _shard_count(header_bytes: bytes | None, index_path: str) -> int:
    header = messages.parse(messages.BundleHeaderProto, header_bytes or b"", f"The header of {index_path}")
    if header_bytes is None or not 0 <= header.num_shards <= limits.MAX_BUNDLE_SHARDS:
        raise errors.fail(errors.DataLossError, f"{index_path} has no valid bundle header.")
    if header.endianness != header.LITTLE:
        raise errors.fail(errors.UnimplementedError, f"{index_path}: big-endian bundles are not supported.")
    if header.version.min_consumer > _VERSION or _VERSION in header.version.bad_consumers:
        message = f"{index_path} needs a newer reader than version {_VERSION} of the bundle format."
        raise errors.fail(errors.InvalidArgumentError, message)
    return int(header.num_shards)


def _finish_commit(prefix: str) -> None:
    """Gives a committed bundle its real names, and deletes the shards of any other. Needs the lock."""
    index = _index_path(prefix)
    if not files.exists(index + _PENDING):
        return
    with files.open_read(index + _PENDING) as file:
        _, header = next(table.read_table(file, index + _PENDING), (b"", None))
    shards = _shard_paths(prefix, _shard_count(header, index + _PENDING))
    for shard in shards:
        with suppress(errors.NotFoundError):
            files.rename(shard + _PENDING, shard)
    files.sync(files.parent(prefix))
    files.rename(index + _PENDING, index)
    files.sync(files.parent(prefix))
    _remove_other_shards(prefix, len(shards))


def _remove_other_shards(prefix: str, count: int) -> None:
    for path in _existing_shards(prefix):
        if not path.endswith(f"-of-{count:05d}"):
            files.remove(path)


def tidy(prefix: str) -> None:
    """Finishes a commit that was cut short. It is complete as it is, but TensorFlow would not find it."""
    lock_path = _lock_path(prefix)
    is_cut = files.exists(lock_path) or files.exists(_index_path(prefix) + _PENDING)
    if is_cut and (lock := files.try_lock(lock_path)):
        with lock:
            _finish_commit(prefix)
            files.remove(lock_path)


def _existing_shards(prefix: str) -> list[str]:
    any_shard = f"{patterns.escape(prefix)}.data-{_SHARD_NUMBER}-of-{_SHARD_NUMBER}"
    return files.glob(any_shard) + files.glob(any_shard + _PENDING)


def remove(prefix: PathLike) -> None:
    """Deletes a bundle, its index first, so that what a crash leaves is not taken for one."""
    prefix = as_path(prefix)
    if not files.isdir(files.parent(prefix)):
        return
    with files.lock_file(_lock_path(prefix)):
        for path in (_index_path(prefix), _index_path(prefix) + _PENDING, *_existing_shards(prefix)):
            with suppress(errors.NotFoundError):
                files.remove(path)


@functools.lru_cache(maxsize=256)
def _entry_head(dtype: DType, shape: tuple[int, ...]) -> bytes:
    entry = messages.BundleEntryProto(dtype=dtype.as_datatype_enum, shape=tensors.shape_to_proto(shape))
    head: bytes = entry.SerializeToString()
    return head


def _as_key(key: str | bytes) -> bytes:
    return key.encode() if isinstance(key, str) else key


class BundleWriter:
    """Streams tensors to staged files. Nothing at `prefix` changes until `commit`.

    A `with` block commits, or aborts if it raises. Of several writers, the last to commit wins; but of
    those that race to make the first bundle at a prefix of an object store, the first does.
    """

    def __init__(self, prefix: PathLike, num_shards: int = 1) -> None:
        if not 1 <= num_shards <= limits.MAX_BUNDLE_SHARDS:
            raise ValueError(f"num_shards must be from 1 to {limits.MAX_BUNDLE_SHARDS}, got {num_shards}")
        self._prefix = as_path(prefix)
        files.makedirs(files.parent(self._prefix))
        self._is_direct = files.renames_by_copying(self._prefix) and not exists(self._prefix)
        suffix = "" if self._is_direct else _PENDING
        self._shards = [files.open_atomic(path + suffix) for path in _shard_paths(self._prefix, num_shards)]
        self._sizes = [0] * num_shards
        header = messages.BundleHeaderProto(num_shards=num_shards, version={"producer": _VERSION})
        self._entries: dict[bytes, bytes] = {b"": header.SerializeToString()}
        self._sliced: dict[bytes, TensorInfo] = {}
        self._open = True

    def _check_open(self) -> None:
        if not self._open:
            raise errors.fail(
                errors.FailedPreconditionError, f"The write of {self._prefix} has already ended"
            )

    def add(self, key: str | bytes, array: np.ndarray, dtype: DType | None = None, shard: int = 0) -> None:
        """Appends a tensor. Keys may come in any order."""
        self._check_open()
        key = _as_key(key)
        if key in self._entries:
            raise errors.fail(
                errors.InvalidArgumentError, f"{self._prefix}: the key {key!r} is already taken"
            )
        if not 0 <= shard < len(self._shards):
            raise ValueError(f"shard must be from 0 to {len(self._shards) - 1}, got {shard}")
        dtype = dtype or tensors.dtype_of(array)
        data, crc = bundle_values.encode(array, dtype)
        self._shards[shard].write(data)
        place = messages.BundleEntryProto(
            shard_id=shard, offset=self._sizes[shard], size=len(data), crc32c=crc
        )
        self._entries[key] = _entry_head(dtype, array.shape) + place.SerializeToString()
        self._sizes[shard] += len(data)

    def add_slice(
        self, key: str | bytes, array: np.ndarray, shape: tuple[int, ...], extents: Extents, shard: int = 0
    ) -> None:
        """Appends one part of a tensor whose full shape is `shape`."""
        key, whole = _as_key(key), TensorInfo(tensors.dtype_of(array), shape)
        if array.shape != bundle_slices.shape_of(bundle_slices.box_of(extents, shape)):
            raise ValueError(f"the slice {list(extents)} of {key!r} cannot hold the shape {array.shape}.")
        if array.shape == shape:
            self.add(key, array, shard=shard)
            return
        if key in self._entries and self._sliced.get(key) != whole:
            raise ValueError(f"the parts of {key!r} disagree on its dtype or its shape.")
        self.add(bundle_slices.key_of(key, extents), array, shard=shard)
        self._sliced[key] = whole
        # Serialized messages merge when they are joined.
        part = messages.BundleEntryProto(slices=[bundle_slices.to_proto(extents)])
        self._entries[key] = self._entries.get(key, _entry_head(*whole)) + part.SerializeToString()

    def add_all(self, reader: "BundleReader", shard: int = 0) -> None:
        """Appends everything in another bundle."""
        for key in reader.keys():  # noqa: SIM118
            dtype, shape = reader.info(key)
            for extents, array in reader.stored_parts(key):
                if extents is None:
                    self.add(key, array, dtype, shard)
                else:
                    self.add_slice(key, array, shape, extents, shard)

    def commit(self) -> None:
        """Replaces the bundle at `prefix`, in one step as readers see it."""
        self._check_open()
        with ExitStack() as cleanup:
            cleanup.callback(self.abort)
            cleanup.enter_context(files.lock_file(_lock_path(self._prefix)))
            _finish_commit(self._prefix)
            if not self._is_direct:
                self._commit_as_pending()
            elif not exists(self._prefix):
                self._commit_directly()

    def _commit_as_pending(self) -> None:
        with files.open_atomic(_index_path(self._prefix) + _PENDING) as index:
            table.write_table(index, sorted(self._entries.items()))
            for shard in self._shards:
                shard.close()
        _finish_commit(self._prefix)

    def _commit_directly(self) -> None:
        for shard in self._shards:
            shard.close()
        _remove_other_shards(self._prefix, len(self._shards))
        index = io.BytesIO()
        table.write_table(cast(Writer, index), sorted(self._entries.items()))
        files.commit_if(_index_path(self._prefix), index.getvalue(), None)

    def abort(self) -> None:
        """Deletes the staged files. It does nothing after a commit."""
        self._open = False
        for shard in self._shards:
            shard.abort()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if exception[0] is None and self._open:
            self.commit()
        self.abort()


class _Shard:
    """A data file, with a window of it in memory so that small neighbours cost one read."""

    def __init__(self, path: str, file: Reader) -> None:
        self.path = path
        self._file = file
        self.size = file.size()
        self._window = (0, b"")

    def read(self, offset: int, size: int) -> bytes:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise ValueError(f"it needs bytes {offset} to {offset + size}, but the file has {self.size}")
        if size >= _WINDOW_BYTES:
            return self._file.read_at(offset, size)
        start, window = self._window
        if not start <= offset <= start + len(window) - size:
            start, window = self._window = offset, self._file.read_at(offset, _WINDOW_BYTES)
        return window[offset - start : offset - start + size]


class TensorInfo(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]


class BundleReader(Closing):
    """Reads tensors by key, checking each one. A later commit to `prefix` does not affect it.

    On an object store that takes a local copy. With `streamed` there is none, and a later commit makes
    reads raise AbortedError.
    """

    def __init__(self, prefix: PathLike, streamed: bool = False) -> None:
        self._prefix = as_path(prefix)
        self._streamed = streamed
        self._files = ExitStack()
        while True:  # Until no commit has come between opening one file and the next.
            versions = _versions(self._prefix)
            try:
                self._open(pending=versions[0] is not None)
            except errors.OpError as error:
                self.close()
                if not isinstance(error, FileChangedError) and versions == _versions(self._prefix):
                    raise
                continue
            if versions == _versions(self._prefix):
                break
            self.close()
        self._entries = dict(self._unread_entries)
        self._names = dict.fromkeys(key for key in self._entries if key[:1] != bundle_slices.KEY_PREFIX)

    def _open(self, pending: bool) -> None:
        self._index_path = _index_path(self._prefix) + (_PENDING if pending else "")
        index = self._files.enter_context(files.open_read(self._index_path).pinned())
        self._unread_entries = table.read_table(index, self._index_path)
        first_key, header = next(self._unread_entries, (b"", None))
        count = _shard_count(None if first_key else header, self._index_path)
        self._shards = [self._open_shard(path, pending) for path in _shard_paths(self._prefix, count)]

    def _open_shard(self, path: str, pending: bool) -> _Shard:
        for candidate in (path + _PENDING, path) if pending else (path,):
            with suppress(errors.NotFoundError):
                file = files.open_read(candidate)
                return _Shard(candidate, self._files.enter_context(file if self._streamed else file.pinned()))
        raise errors.fail(errors.DataLossError, f"{path} is missing, though {self._index_path} lists it.")

    def keys(self) -> KeysView[bytes]:
        """The keys of the tensors, in sorted order."""
        return self._names.keys()

    def data_bytes(self) -> int:
        """The size of the data files together."""
        return sum(shard.size for shard in self._shards)

    def __contains__(self, key: str | bytes) -> bool:
        return _as_key(key) in self._entries

    def _entry(self, key: bytes) -> tuple[Any, TensorInfo]:
        if key not in self._entries:
            raise errors.fail(
                errors.NotFoundError, f"Key {_shown(key)} not found in checkpoint {self._prefix}"
            )
        entry = messages.parse(messages.BundleEntryProto, self._entries[key], self._index_path)
        try:
            return entry, TensorInfo(
                tensors.dtype_from_enum(entry.dtype), tensors.shape_from_proto(entry.shape)
            )
        except errors.InvalidArgumentError as error:
            raise _damaged(self._index_path, key, error) from None

    def info(self, key: str | bytes) -> TensorInfo:
        """The dtype and shape of a tensor, without reading it."""
        return self._entry(_as_key(key))[1]

    def read(self, key: str | bytes, extents: Extents | None = None) -> np.ndarray:
        """A tensor or a part of it, however it was stored. It may be read-only."""
        key = _as_key(key)
        entry, (dtype, shape) = self._entry(key)
        if not entry.slices and extents is None:
            return self._read_entry(key, entry, dtype, shape)
        whole = [range(size) for size in shape]
        wanted = whole if extents is None else bundle_slices.box_of(extents, shape)
        parts = [
            (whole if stored is None else bundle_slices.box_of(stored, shape), array)
            for stored, array in self.stored_parts(key, wanted)
        ]
        try:
            return bundle_slices.assemble(wanted, parts, dtype.numpy)
        except ValueError as error:
            raise _damaged(self._index_path, key, error) from None

    def stored_parts(
        self, key: bytes, wanted: list[range] | None = None
    ) -> Iterator[tuple[Extents | None, np.ndarray]]:
        """The parts of a tensor that overlap `wanted`. One that was stored whole has no extents."""
        entry, (dtype, shape) = self._entry(key)
        if not entry.slices:
            yield None, self._read_entry(key, entry, dtype, shape)
        for extents in dict.fromkeys(map(bundle_slices.from_proto, entry.slices)):
            try:
                box = bundle_slices.box_of(extents, shape)
                part, info = self._entry(bundle_slices.key_of(key, extents))
            except (ValueError, errors.NotFoundError):
                part = info = None
            if info is None or info != (dtype, bundle_slices.shape_of(box)):
                raise _damaged(self._index_path, key, f"its slice {list(extents)} is missing or misshapen")
            if wanted is None or all(bundle_slices.overlap(box, wanted)):
                yield extents, self._read_entry(key, part, *info)

    def _read_entry(self, key: bytes, entry: Any, dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
        if not 0 <= entry.shard_id < len(self._shards):
            raise _damaged(self._index_path, key, f"there is no shard {entry.shard_id}")
        shard = self._shards[entry.shard_id]
        try:
            return bundle_values.decode(shard.read(entry.offset, entry.size), dtype, shape, entry.crc32c)
        except (ValueError, errors.InvalidArgumentError) as error:
            raise _damaged(shard.path, key, error) from None

    def close(self) -> None:
        self._files.close()


def _shown(key: bytes) -> str:
    return repr(key.decode(errors="backslashreplace"))


def _damaged(path: str, key: bytes, problem: object) -> errors.OpError:
    return errors.fail(errors.DataLossError, f"{path}: the tensor {_shown(key)} is damaged: {problem}.")
