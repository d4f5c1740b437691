"""Locks for filesystems that have none, made of small files that expire unless they are renewed.

Whoever wants a lock writes a claim under a name of its own and then lists the claims. It holds the
lock if no other live claim conflicts: of two rivals, at least one sees the other. Ages are measured on
the store's clock. Renewing and revoking are conditional puts, so only one of them can succeed.
"""

import abc
import hashlib
import os
import random
import re
import secrets
import socket
import threading
import time
import weakref
from contextlib import suppress
from typing import NamedTuple

from everflow._src.core import errors
from everflow._src.storage import environment
from everflow._src.storage.filesystem import FileStatistics, Lock

DEFAULT_SECONDS = 30

_NAME = re.compile(r"([0-9a-f]{16})\.(shared|exclusive)\.(\d{1,12})\.([0-9a-f]{16})\.(\d{1,9})\.[0-9a-f]{16}")
_REVOKED = b"-"
_LONGEST_PAUSE_SECONDS = 1.0
_CANNOT_WRITE = (
    errors.PermissionDeniedError,
    errors.ResourceExhaustedError,
    errors.UnimplementedError,
    errors.UnknownError,
)
_jitter = random.SystemRandom()  # Leaves the program's own random numbers alone.


class Claims(abc.ABC):
    """The place where the claims on one folder, and on the files in it, are kept."""

    @abc.abstractmethod
    def list(self) -> dict[str, FileStatistics]: ...

    @abc.abstractmethod
    def add(self, name: str, data: bytes) -> None: ...

    @abc.abstractmethod
    def replace(self, name: str, data: bytes, etag: str) -> bool:
        """Whether the claim still had that etag, and was replaced."""

    @abc.abstractmethod
    def find(self, name: str) -> FileStatistics | None: ...

    @abc.abstractmethod
    def remove(self, name: str) -> None:
        """It may be gone already."""


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _process_space() -> str:
    """Equal for two processes only if their ids mean the same. Only Linux tells."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return _digest(f"{socket.gethostname()} {boot.read()} {os.stat('/proc/self/ns/pid').st_ino}")
    except OSError:
        return secrets.token_hex(8)


class _Claim(NamedTuple):
    subject: str
    shared: bool
    milliseconds: int
    space: str
    process: int

    @classmethod
    def parse(cls, name: str) -> "_Claim | None":
        match = _NAME.fullmatch(name)
        return match and cls(match[1], match[2] == "shared", int(match[3]), match[4], int(match[5]))

    def new_name(self) -> str:
        kind = "shared" if self.shared else "exclusive"
        return f"{self.subject}.{kind}.{self.milliseconds}.{self.space}.{self.process}.{secrets.token_hex(8)}"

    def conflicts_with(self, other: "_Claim") -> bool:
        return self.subject == other.subject and not (self.shared and other.shared)


def _has_ended(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _live_rivals(claims: Claims, mine: _Claim, my_name: str) -> dict[str, _Claim] | None:
    """The claims that stand in the way, once the dead ones are removed. None if our own is gone."""
    listed = claims.list()
    if my_name not in listed:
        return None
    now = listed.pop(my_name).mtime_nsec
    rivals = {}
    for name, found in listed.items():
        if (claim := _Claim.parse(name)) is None:
            continue
        is_revoked = found.length == len(_REVOKED)
        is_overdue = now - found.mtime_nsec > claim.milliseconds * 10**6
        # A revoked claim stays for one more lease, since MinIO lets a renewal of a missing one succeed.
        if (is_revoked and is_overdue) or (claim.space == mine.space and _has_ended(claim.process)):
            claims.remove(name)
        elif is_revoked or (is_overdue and claims.replace(name, _REVOKED, found.etag)):
            continue
        elif mine.conflicts_with(claim):
            rivals[name] = claim
    return rivals


class _Tenure:
    """Keeps a claim alive. It is apart from the lock so that dropping the lock can end it."""

    def __init__(self, claims: Claims, name: str, claim: _Claim, path: str, since: float) -> None:
        self._claims, self._name, self._path = claims, name, path
        self._process = claim.process
        self._seconds = claim.milliseconds / 1000
        self._renewed_at = since
        self._renewing = threading.RLock()
        self._ended = threading.Event()
        with suppress(RuntimeError):  # No thread can start while Python exits.
            threading.Thread(target=self._keep_alive, name="everflow-lease", daemon=True).start()

    def _keep_alive(self) -> None:
        while not self._ended.wait(self._seconds / 4):
            with suppress(errors.OpError):
                if not self._renew():
                    return

    def _renew(self) -> bool:
        with self._renewing:
            started = time.time()
            # A put can fail because its own first try succeeded, so only the claim says what happened.
            while (found := self._claims.find(self._name)) and found.length != len(_REVOKED):
                if self._claims.replace(self._name, secrets.token_bytes(16), found.etag):
                    self._renewed_at = started
                    return True
            self._renewed_at = 0
            return False

    def confirm(self, trust_clock: bool) -> None:
        if trust_clock and 0 <= time.time() - self._renewed_at < self._seconds / 2:
            return
        if not self._renew():
            raise errors.fail(
                errors.AbortedError,
                f"The lock on {self._path} was lost, as it was not renewed for {self._seconds:g} s or its "
                "folder was deleted. Try again, or raise EVERFLOW_LOCK_LEASE_SECONDS.",
            )

    def end(self) -> None:
        if os.getpid() == self._process:
            self._ended.set()
            with self._renewing, suppress(errors.OpError):  # A claim that stays will expire.
                self._claims.remove(self._name)


class Lease(Lock):
    def __init__(self, tenure: _Tenure) -> None:
        self._tenure = tenure
        self._process = os.getpid()
        self._end = weakref.finalize(self, tenure.end)

    @property
    def held(self) -> bool:
        return self._end.alive and os.getpid() == self._process

    def confirm(self, trust_clock: bool = False) -> None:
        """With `trust_clock`, a lease that was renewed just now costs no request."""
        self._tenure.confirm(trust_clock)

    def close(self) -> None:
        self._end()


class _NoLock(Lock):
    """What a reader gets where it may not write. It still never reads two versions as one."""

    def close(self) -> None:
        pass


def acquire(claims: Claims, subject: str, path: str, shared: bool, wait: bool) -> Lock | None:
    """Locks `subject`, a name among those that share `claims`. `path` is for messages."""
    seconds = environment.number("EVERFLOW_LOCK_LEASE_SECONDS", DEFAULT_SECONDS, least=1)
    mine = _Claim(_digest(subject), shared, int(seconds * 1000), _process_space(), os.getpid())
    pause = 0.02
    standing: list[str] = []
    try:
        while True:
            since, name = time.time(), mine.new_name()
            claims.add(name, secrets.token_bytes(16))
            standing.append(name)
            if len(standing) > 1:
                claims.remove(standing.pop(0))
            rivals = _live_rivals(claims, mine, name)
            if rivals == {}:
                return Lease(_Tenure(claims, standing.pop(), mine, path, since))
            # A writer's claim stays while it waits for readers, so that new readers cannot starve it.
            if not (wait and rivals and all(rival.shared for rival in rivals.values())):
                claims.remove(standing.pop())
            # Rivals that came at the same moment withdraw too, and then the lock is free.
            if not wait and rivals and not rivals.keys().isdisjoint(claims.list()):
                return None
            time.sleep(_jitter.uniform(0, pause))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    except _CANNOT_WRITE:
        if shared:
            return _NoLock()
        raise
    finally:
        for name in standing:
            with suppress(errors.OpError):
                claims.remove(name)
