"""Buckets of S3, Google Cloud Storage and Azure, through obstore."""

import functools
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

import obstore
from obstore.exceptions import BaseError
from obstore.store import AzureStore, GCSStore, S3Store

from everflow._src.core import errors
from everflow._src.storage import block_cache, files, remote_reader
from everflow._src.storage.filesystem import FileChangedError, FileStatistics, Reader
from everflow._src.storage.objects import failures, settings, uploads
from everflow._src.storage.objects.bucket import Bucket
from everflow._src.storage.objects.failures import ConditionFailedError, NoSuchObjectError

T = TypeVar("T")

_STORES: dict[str, Any] = {"s3": S3Store, "gs": GCSStore, "az": AzureStore}
_MAX_PARTS = 10_000
_MAX_COPY_BYTES = 5 << 30  # S3 copies no more in one request.
_PAGE = 1000
# Until a store has answered, a failure is more likely a wrong setting than an outage.
_FIRST_RETRY_SECONDS = 2
_FIRST_REQUEST_SECONDS = 8

_requesting_process: int | None = None


def _check_process(path: str) -> None:
    """The client's threads do not survive a fork: a request would hang, and so would the parent's next."""
    if _requesting_process not in (None, os.getpid()):
        raise errors.fail(
            errors.FailedPreconditionError,
            f"{path} cannot be reached from a process that was forked after its parent used an object "
            'store. Start it with `multiprocessing.get_context("spawn")`.',
        )


def _statistics(meta: Any) -> FileStatistics:
    modified = round(meta["last_modified"].timestamp() * 1000) * 10**6
    return FileStatistics(meta["size"], modified, False, _etag(meta))


def _etag(reply: Any) -> str:
    return str(reply["e_tag"]).strip('"')  # Azure's listings leave the quotes out.


class CloudBucket(Bucket):
    def __init__(self, scheme: str, name: str, chosen: settings.Settings) -> None:
        self.url = f"{scheme}://{name}/"
        self.part_bytes = chosen.part_bytes
        self._settings = chosen
        self._new_store = functools.partial(_STORES[scheme], name, config=chosen.store)
        self._stores: dict[bool, Any] = {}
        self._has_answered = False

    def _store(self, is_patient: bool) -> Any:
        if is_patient not in self._stores:
            chosen = self._settings
            retry, request = chosen.retry_seconds, chosen.request_seconds
            if not is_patient:
                retry, request = min(retry, _FIRST_RETRY_SECONDS), min(request, _FIRST_REQUEST_SECONDS)
            options = {
                "allow_http": (chosen.endpoint or "").startswith("http://"),
                "allow_invalid_certificates": not chosen.verify,
                "connect_timeout": timedelta(seconds=chosen.connect_seconds),
                "read_timeout": timedelta(seconds=request),
                "timeout": timedelta(seconds=10 * request),
                **({"root_certificate": chosen.certificates} if chosen.certificates else {}),
            }
            retries = {
                "max_retries": 1000,
                "retry_timeout": timedelta(seconds=retry),
                "backoff": {
                    "base": 2,
                    "init_backoff": timedelta(seconds=0.1),
                    "max_backoff": timedelta(seconds=min(5, 0.2 + retry / 4)),
                },
            }
            self._stores[is_patient] = self._new_store(client_options=options, retry_config=retries)
        return self._stores[is_patient]

    def _request(self, key: str, send: Callable[[Any], T], is_bulky: bool = False) -> T:
        global _requesting_process
        _check_process(self.url + key)
        _requesting_process = os.getpid()
        try:
            result = send(self._store(self._has_answered or is_bulky))
        except (BaseError, OSError, ValueError, NotImplementedError) as error:
            failure = failures.translated(error, self.url + key, self._settings)
        else:
            self._has_answered = True
            return result
        if isinstance(failure, errors.UnavailableError | errors.DeadlineExceededError):
            self._has_answered = False  # So the clean-up after an outage does not wait as long again.
        try:
            raise failure  # Out here it has no context, which would hold the server's whole reply.
        finally:
            del failure

    def _change(self, key: str, send: Callable[[Any], T], is_bulky: bool = False) -> T:
        try:
            return self._request(key, send, is_bulky)
        finally:
            block_cache.current().forget(self._identity(key))

    def _identity(self, key: str) -> tuple[str | None, str]:
        return self._settings.endpoint, self.url + key

    def _meta(self, key: str) -> Any:
        try:
            return self._request(key, lambda store: obstore.head(store, key))
        except NoSuchObjectError:
            return None
        except (errors.PermissionDeniedError, errors.InvalidArgumentError) as error:
            unexplained = error.message
            error_class = type(error)
        # The reply to a HEAD has no body, so another request must ask for the cause.
        with suppress(NoSuchObjectError, ConditionFailedError):
            self._request(key, lambda store: obstore.get_range(store, key, start=0, end=1))
        raise errors.fail(error_class, unexplained)

    def head(self, key: str) -> FileStatistics | None:
        meta = self._meta(key)
        return meta and _statistics(meta)

    def open(self, key: str) -> Reader | None:
        def open_current() -> Reader | None:
            if (meta := self._meta(key)) is None:
                block_cache.current().forget(self._identity(key))
                return None
            fetch = functools.partial(self._fetch, key, meta["e_tag"])
            return remote_reader.open_source(
                block_cache.Source(self._identity(key), _etag(meta), meta["size"], fetch)
            )

        return files.rereading(open_current)

    def _fetch(self, key: str, etag: str, start: int, stop: int) -> memoryview:
        options: Any = {"range": (start, stop), "if_match": etag}
        with suppress(ConditionFailedError, NoSuchObjectError):
            data = memoryview(
                self._request(key, lambda store: obstore.get(store, key, options=options).bytes())
            )
            if len(data) == stop - start:
                return data
        raise errors.fail(
            FileChangedError, f"{self.url}{key} was replaced or deleted while it was being read."
        )

    def put(self, key: str, data: bytes) -> None:
        is_bulky = len(data) > remote_reader.SMALL_FILE_BYTES
        self._change(key, lambda store: obstore.put(store, key, data, use_multipart=False), is_bulky)

    def put_if(self, key: str, data: bytes, etag: str | None) -> str | None:
        mode: Any = "create"
        if etag is not None:
            # Google's condition is on a version, and MinIO ignores a condition on a missing key.
            meta = self._meta(key)
            if meta is None or _etag(meta) != etag:
                return None
            mode = {name: meta[name] for name in ("e_tag", "version") if meta[name]}
        with suppress(ConditionFailedError, *([NoSuchObjectError] if etag else [])):
            return _etag(self._change(key, lambda store: obstore.put(store, key, data, mode=mode)))
        return None

    def put_stream(self, key: str, chunks: Iterable[memoryview]) -> None:
        def limited() -> Iterator[Any]:
            room = _MAX_PARTS * self.part_bytes
            for chunk in chunks:
                if (room := room - len(chunk)) < 0:
                    message = f"{self.url}{key} has too many parts. Raise S3_MULTI_PART_UPLOAD_CHUNK_SIZE."
                    raise errors.fail(errors.ResourceExhaustedError, message)
                yield chunk
                del chunk  # or it would stay in memory while the next one is made
                # The client aborts at once, and a store may keep a part that lands after that. With a
                # concurrency of one it takes this only when every part before it is stored.
                yield b""

        def upload(store: Any) -> None:
            obstore.put(store, key, limited(), chunk_size=self.part_bytes, max_concurrency=1)

        self._change(key, upload, is_bulky=True)

    def copy(self, source: str, target: str, size: int) -> None:
        if size <= _MAX_COPY_BYTES:
            self._change(target, lambda store: obstore.copy(store, source, target), is_bulky=True)
        elif reader := self.open(source):
            with uploads.ObjectWriter(self, target, lambda: None, atomic=True) as writer:
                for chunk in uploads.chunks_of(reader):
                    writer.write(chunk)
        else:
            raise errors.fail(errors.NotFoundError, f"{self.url}{source}; No such file or directory")

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            block_cache.current().forget(self._identity(key))
        try:
            self._request(keys[0], lambda store: obstore.delete(store, list(keys)))
        except NoSuchObjectError:  # Google and Azure stop at a key that is missing.
            for key in keys if len(keys) > 1 else ():
                self.delete([key])

    def under(self, folder: str) -> Iterator[tuple[str, FileStatistics]]:
        pages = self._request(folder, lambda store: obstore.list(store, folder or None, chunk_size=_PAGE))
        while page := self._request(folder, lambda _: next(pages, None)):
            yield from ((meta["path"], _statistics(meta)) for meta in page)

    def children(self, folder: str) -> dict[str, bool]:
        listed = self._request(folder, lambda store: obstore.list_with_delimiter(store, folder or None))
        kinds = {meta["path"]: False for meta in listed["objects"]} | dict.fromkeys(
            listed["common_prefixes"], True
        )
        return {"" if key == folder else posixpath.basename(key): kind for key, kind in kinds.items()}


def _modified(path: os.PathLike[str]) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_mtime_ns
    return None


@functools.lru_cache(maxsize=64)
def _bucket(
    scheme: str, name: str, variables: tuple[tuple[str, str], ...], file_times: object
) -> CloudBucket:
    return CloudBucket(scheme, name, settings.resolve(scheme, dict(variables)))


def bucket(scheme: str, name: str) -> CloudBucket:
    """A client with the settings as they are now, so that rotated keys are picked up."""
    _check_process(f"{scheme}://{name}")
    variables = {key: os.environ.get(key, "") for key in os.environ if key.startswith(settings.PREFIXES)}
    file_times = tuple(map(_modified, settings.shared_files(variables)))
    return _bucket(scheme, name, tuple(sorted(variables.items())), file_times)
