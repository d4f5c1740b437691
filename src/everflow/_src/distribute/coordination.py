"""`everflow.coordination`: the cluster's key-value store, barriers and liveness."""

from __future__ import annotations

import collections
import time
import urllib.parse
from collections.abc import Iterator
from typing import Any

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.distribute import membership
from everflow._src.distribute.resolvers import TFConfigClusterResolver

MAX_KEY_LENGTH = 1024
MAX_VALUE_BYTES = 16 << 20

_USERS_KEYS = "everflow/keys"
_TEXT, _BYTES = b"t", b"b"
_LONGEST_PAUSE = 0.02

_barriers_passed: collections.Counter[str] = collections.Counter()


def _escaped(key: str) -> str:
    """The service drops empty parts of a path, so each part gets a mark in front."""
    if not isinstance(key, str):
        raise TypeError(f"A key or a barrier's name must be a string, got {key!r}.")
    if not 0 < len(key) <= MAX_KEY_LENGTH:
        raise ValueError(f"A key or a barrier's name has 1 to {MAX_KEY_LENGTH} characters, got {len(key)}.")
    return "/".join(f"_{urllib.parse.quote(part)}" for part in key.split("/"))


def _stored_key(key: str) -> str:
    return f"{_USERS_KEYS}/{_escaped(key)}"


def _users_key(stored: str) -> str:
    parts = stored.removeprefix(f"{_USERS_KEYS}/").split("/")
    return "/".join(urllib.parse.unquote(part[1:]) for part in parts)


def _decoded(stored: bytes) -> str | bytes:
    return stored[1:].decode() if stored[:1] == _TEXT else stored[1:]


def _attempts(timeout: float) -> Iterator[None]:
    """Yields until `timeout` seconds have passed, with growing pauses that a worker's death cuts short."""
    if not timeout >= 0:
        raise ValueError(f"`timeout` must be a number of seconds, 0 or more, got {timeout!r}.")
    lifelines, deadline, pause = membership.member().lifelines, time.monotonic() + timeout, 0.001
    yield
    while (remaining := deadline - time.monotonic()) > 0:
        lifelines.check(min(pause, remaining))
        pause = min(2 * pause, _LONGEST_PAUSE)
        yield


@export("coordination.initialize")
def initialize(cluster_resolver: Any = None, timeout: float = membership.JOIN_SECONDS) -> None:
    """Joins the cluster of `TF_CONFIG`, or of a resolver, and waits up to `timeout` seconds for the rest."""
    roster = membership.roster_of(cluster_resolver or TFConfigClusterResolver())
    if roster is None:
        message = "There is no cluster to join: TF_CONFIG must name one, and this task as a chief or worker."
        raise errors.fail(errors.FailedPreconditionError, message)
    membership.join(roster, timeout)


@export("coordination.insert")
def insert(key: str, value: str | bytes, overwrite: bool = False) -> None:
    """Stores a value for all workers. Raises `AlreadyExistsError` if the key has one, unless `overwrite`."""
    store = membership.member().store
    if not isinstance(value, str | bytes):
        raise TypeError(f"A value must be a string or bytes, got {type(value).__name__}.")
    kind, data = (_TEXT, value.encode()) if isinstance(value, str) else (_BYTES, value)
    if len(data) > MAX_VALUE_BYTES:
        raise ValueError(f"A value has at most {MAX_VALUE_BYTES} bytes, got {len(data)}.")
    try:
        store.insert(_stored_key(key), kind + data, bool(overwrite))
    except errors.AlreadyExistsError:
        raise errors.fail(errors.AlreadyExistsError, f"The key {key!r} exists already.") from None


@export("coordination.try_get")
def try_get(key: str) -> str | bytes | None:
    """The key's value, or None if it has none."""
    stored = membership.member().store.try_get(_stored_key(key))
    return None if stored is None else _decoded(stored)


@export("coordination.get")
def get(key: str, timeout: float = 60.0) -> str | bytes:
    """The key's value, once it has one. Raises `DeadlineExceededError` after `timeout` seconds."""
    for _ in _attempts(timeout):
        if (value := try_get(key)) is not None:
            return value
    raise errors.fail(errors.DeadlineExceededError, f"The key {key!r} got no value in {timeout} s.")


@export("coordination.list_items")
def list_items(directory: str = "") -> dict[str, str | bytes]:
    """The keys below `directory`, such as "a/b" below "a", in order, with their values. By default all."""
    store = membership.member().store
    items = store.items(_stored_key(directory.removesuffix("/")) if directory else _USERS_KEYS)
    return dict(sorted((_users_key(key), _decoded(value)) for key, value in items))


@export("coordination.delete")
def delete(key: str) -> None:
    """Removes a key, if it exists, and all the keys below it."""
    membership.member().store.delete(_stored_key(key))


@export("coordination.barrier")
def barrier(name: str, timeout: float = 60.0) -> None:
    """Waits until every worker has come to the barrier of this name. A name may be used again.

    Raises `DeadlineExceededError` after `timeout` seconds, and `UnavailableError` if a worker has died, or
    has ended without coming. Both name the workers concerned.
    """
    member = membership.member()
    store, rank, names = member.store, member.roster.rank, member.roster.names
    folder, turn = f"everflow/barriers/{_escaped(name)}", _barriers_passed[name]
    for count, _ in enumerate(_attempts(timeout)):
        if count == 0:
            member.lifelines.check()
            store.insert(f"{folder}/{turn}/{rank}", b"", overwrite=True)
        ended = member.lifelines.ended_ranks()  # first, since a worker may come and then end
        present = {int(key.rpartition("/")[2]) for key, _ in store.items(f"{folder}/{turn}")}
        absent = [other for other in range(len(names)) if other not in present]
        if not absent:
            _barriers_passed[name] += 1
            store.delete(f"{folder}/{turn - 1}/{rank}")  # nobody looks at that turn any more
            return
        if gone := ended.intersection(absent):
            message = f"The worker {names[min(gone)]} has ended without coming to the barrier {name!r}."
            raise errors.fail(errors.UnavailableError, message)
    store.delete(f"{folder}/{turn}/{rank}")
    late = ", ".join(names[other] for other in absent)
    raise errors.fail(
        errors.DeadlineExceededError, f"{late} did not come to the barrier {name!r} in {timeout} s."
    )


@export("coordination.live_tasks")
def live_tasks() -> list[str]:
    """The names of the tasks that have neither died nor ended, such as `/job:worker/replica:0/task:1`."""
    member = membership.member()
    return [member.roster.names[rank] for rank in member.lifelines.live_ranks()]
