"""Tells a worker, at once and by name, that another has died or ended.

Each worker holds a TCP connection to the first, which passes on what it learns. The kernel closes the
connections of a process that dies, and probes those to a machine that has gone silent. So a worker that
is only busy is never taken for dead, as it could be if it had to send heartbeats.
"""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from everflow._src.core import errors
from everflow._src.core.log import get_logger
from everflow._src.distribute.addresses import join_address

GRACE_SECONDS = 4
"""How long a program has to hear of a death, by an error, before its process is ended."""

_NEWS_SECONDS = 3  # how long after a collective has broken the name of the culprit may come
_GREETING_SECONDS = 5
_RETRY_SECONDS = 0.05
_REMINDER_SECONDS = 30  # how often a worker says whom it is waiting for
_LONGEST_MESSAGE = 4096
# Silence is noticed in 4 s. The last option, in milliseconds, covers a message that is on its way.
_KEEPALIVE = {"TCP_KEEPIDLE": 1, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 4000}

Address = tuple[str, int]


class Line:
    """A connection that carries JSON objects, one a line."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _KEEPALIVE.keys() & dir(socket):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])
        self.socket = connection
        self._reader = connection.makefile("rb", buffering=0)

    def send(self, **message: Any) -> None:
        with contextlib.suppress(OSError):  # whoever reads this line finds it broken
            self.socket.sendall(json.dumps(message).encode() + b"\n")

    def has_news(self, timeout: float) -> bool:
        """Whether a message comes, or the line closes, within that time."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.socket, selectors.EVENT_READ)
            return bool(selector.select(timeout))

    def receive(self, timeout: float | None = None) -> dict[str, Any] | None:
        """The next message, or None if the line is closed, late, or carries something else."""
        try:
            self.socket.settimeout(timeout)
            message = json.loads(self._reader.readline(_LONGEST_MESSAGE))
        except (OSError, ValueError, RecursionError):
            return None
        return message if isinstance(message, dict) else None

    def close(self) -> None:
        self._reader.close()
        self.socket.close()


def listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        message = f"Cannot listen on {address[0]} at port {address[1]}: {error.strerror}."
        raise errors.fail(errors.UnavailableError, message) from None


class _Wait:
    """The time that is left for the cluster to form."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._reminder = time.monotonic() + _REMINDER_SECONDS

    def next_span(self, obstacle: str) -> float:
        """How long to wait before asking again. It logs the obstacle now and then, and at last raises."""
        now = time.monotonic()
        if now >= self._deadline:
            raise errors.fail(errors.DeadlineExceededError, f"The cluster did not form in time: {obstacle}.")
        if now >= self._reminder:
            get_logger().warning("Waiting %.0f s more for the cluster: %s.", self._deadline - now, obstacle)
            self._reminder = now + _REMINDER_SECONDS
        return min(self._deadline, self._reminder) - now


def await_workers(address: Address, names: Sequence[str], cluster: str, deadline: float) -> dict[int, Line]:
    """The first worker's lines to all the others, by rank. `cluster` is a digest that they must share."""
    lines: dict[int, Line] = {}
    wait = _Wait(deadline)
    with listen(address) as listener, contextlib.ExitStack() as on_failure:
        while absent := [name for rank, name in enumerate(names) if rank and rank not in lines]:
            listener.settimeout(wait.next_span(f"{', '.join(absent)} did not join"))
            try:
                line = Line(listener.accept()[0])
            except (TimeoutError, ConnectionError):
                continue
            greeting = line.receive(_GREETING_SECONDS) or {}
            rank = greeting.get("rank")
            if greeting.get("cluster") == cluster and type(rank) is int and 0 < rank < len(names):
                if rank in lines:  # it has been restarted
                    lines[rank].close()
                lines[rank] = line
                on_failure.callback(line.close)
            else:
                line.send(refused=True)
                line.close()
        on_failure.pop_all()
    return lines


def reach_first(
    address: Address, name: str, rank: int, cluster: str, deadline: float
) -> tuple[Line, dict[str, Any]]:
    """A line to the first worker, and its answer, which comes when all have joined."""
    wait, place = _Wait(deadline), join_address(*address)
    while True:
        span = wait.next_span(f"{name} is not there, at {place}")
        try:
            line = Line(socket.create_connection(address, min(span, _GREETING_SECONDS)))
        except OSError:
            time.sleep(_RETRY_SECONDS)
            continue
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(line.close)
            line.send(rank=rank, cluster=cluster)
            while not line.has_news(wait.next_span(f"{name} is starting, or waits for another worker")):
                pass
            answer = line.receive(_GREETING_SECONDS) or {}
            if "port" in answer:
                on_failure.pop_all()
                return line, answer
        if "refused" in answer:
            message = f"{name}, at {place}, was given another cluster than this worker."
            raise errors.fail(errors.FailedPreconditionError, message)
        time.sleep(_RETRY_SECONDS)


class Lifelines:
    """What this worker knows of the others' fate. `lines` has its connections, by the rank at their end."""

    def __init__(self, names: Sequence[str], rank: int, lines: dict[int, Line]) -> None:
        self._names = names
        self._rank = rank
        self._lines = lines
        self._changed = threading.Condition()
        self._dead: list[int] = []  # the first is the cause
        self._ended: dict[int, int] = {}  # how many collectives each took part in
        self._collectives = 0
        self._in_collective = False
        self._program_knows = False
        self._is_leaving = False
        for peer, line in lines.items():
            _start(self._watch, peer, line)
        _start(self._watch_for_hangs)

    def _watch(self, peer: int, line: Line) -> None:
        while (message := line.receive()) is not None:
            self._learn(message["rank"], message["collectives"])
        # The first worker stays after it has ended, since it keeps the store.
        if peer == 0 or peer not in self._ended:
            self._learn(peer, None)

    def _learn(self, rank: int, collectives: int | None) -> None:
        """Notes that a worker has ended after that many collectives, or with None that it has died."""
        with self._changed:
            if collectives is None:
                self._dead.append(rank)
            else:
                self._ended[rank] = collectives
            if self._rank == 0:
                for line in self._lines.values():
                    line.send(rank=rank, collectives=collectives)
            self._changed.notify_all()

    def _watch_for_hangs(self) -> None:
        """Ends the process if it waits for a worker that is gone, or computes on unaware of a death."""
        with self._changed:
            self._changed.wait_for(self._is_stuck)
            while self._changed.wait_for(lambda: not self._is_stuck(), GRACE_SECONDS):
                self._changed.wait_for(self._is_stuck)
            message = (
                f"UnavailableError: {self._obstacle(self._collectives)} {self._names[self._rank]} exits."
            )
        try:
            os.write(2, f"{message}\n".encode())
            sys.stdout.flush()
        finally:
            os._exit(1)

    def _is_stuck(self) -> bool:
        if self._in_collective:
            return self._obstacle(self._collectives) is not None
        return bool(self._dead) and not self._program_knows and not self._is_leaving

    def _obstacle(self, collective: int) -> str | None:
        """Why the collective of that number cannot take place, if it cannot."""
        if self._dead:
            return f"The worker {self._names[self._dead[0]]} has died, or cannot be reached."
        for rank, count in self._ended.items():
            if count < collective:
                return f"The worker {self._names[rank]} has ended, and takes part in no more collectives."
        return None

    def _raise_obstacle(self, collective: int) -> None:
        if (obstacle := self._obstacle(collective)) is not None:
            self._program_knows = bool(self._dead)
            raise errors.fail(errors.UnavailableError, obstacle) from None

    def check(self, patience: float = 0) -> None:
        """Raises `UnavailableError` if a worker has died, or does so within `patience` seconds."""
        with self._changed:
            self._changed.wait_for(lambda: self._dead, patience)
            self._raise_obstacle(0)

    def explain(self) -> None:
        """After a connection has broken: raises the error that names the dead worker, if there is one."""
        self.check(_NEWS_SECONDS)

    def ended_ranks(self) -> set[int]:
        with self._changed:
            return set(self._ended)

    def live_ranks(self) -> list[int]:
        with self._changed:
            self._program_knows = bool(self._dead)
            gone = {*self._dead, *self._ended}
        return [rank for rank in range(len(self._names)) if rank not in gone]

    @contextlib.contextmanager
    def collective(self) -> Iterator[None]:
        """Surrounds a collective, and turns gloo's errors into ones that name the cause."""
        with self._changed:
            number = self._collectives + 1
            self._raise_obstacle(number)
            self._collectives, self._in_collective = number, True
        try:
            yield
        except (RuntimeError, ValueError) as fault:
            if "Gloo" not in str(fault):
                raise
            if "Timed out" in str(fault):
                message = "A collective timed out: some worker did not take part within XLA's limit."
                raise errors.fail(errors.DeadlineExceededError, message) from None
            with self._changed:
                self._in_collective = False
                self._changed.wait_for(lambda: self._obstacle(number), _NEWS_SECONDS)
                self._raise_obstacle(number)
            raise errors.fail(errors.UnavailableError, f"A collective failed. {fault}") from None
        finally:
            self._in_collective = False

    def leave(self) -> None:
        """Says that this worker has ended. The first then waits for the others, who need its store."""
        with self._changed:
            self._is_leaving = True
            if not self._dead:  # otherwise the others must go on blaming the one that died
                for line in self._lines.values():
                    line.send(rank=self._rank, collectives=self._collectives)
            if self._rank == 0:
                self._changed.wait_for(lambda: self._dead or self._ended.keys() >= self._lines.keys())

    def hang_up(self) -> None:
        """Counts as dead from now on, since a large process takes seconds to end."""
        with self._changed:
            self._is_leaving = True
            for line in self._lines.values():
                with contextlib.suppress(OSError):
                    line.socket.shutdown(socket.SHUT_RDWR)

    def let_go(self) -> None:
        """Closes a forked child's copies of the connections, which would hide its parent's death."""
        for line in self._lines.values():
            if (descriptor := line.socket.detach()) >= 0:
                os.close(descriptor)


def _start(target: Callable[..., Any], *args: Any) -> None:
    threading.Thread(target=target, args=args, name="everflow-lifeline", daemon=True).start()
