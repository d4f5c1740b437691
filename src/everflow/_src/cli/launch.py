"""`everflow launch`: a program as several local workers, which are restarted together after a failure."""

import argparse
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import IO, Any

from everflow._src.compat.alias import aliased_environment
from everflow._src.core.config import usable_cpus

_MAX_WORKERS = 256
_PATIENCE = 5  # seconds that workers get to end, before a sterner request
_POLL = 0.05
_LONGEST_LINE = 1 << 16

# It leads the workers' process group, and ends that when its input closes: even if the launcher is killed.
_GUARDIAN = """
import os, signal, sys
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, signal.SIG_IGN)
print(flush=True)
sys.stdin.read()
os.killpg(0, signal.SIGKILL)
"""

_writing = threading.Lock()


def main(arguments: list[str]) -> int:
    """Gives 0, the status of the worker that failed last, or 128 plus the signal that stopped the run."""
    options = _parse(arguments)
    stops: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as it is under `nohup`
            signal.signal(number, lambda number, _: stops.append(number))
    for restarts in range(options.max_restarts + 1):
        failure = _attempt(options.command, options.workers, restarts, stops)
        if stops:
            return 128 + stops[0]
        if failure is None:
            return 0
        index, status = failure
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        is_last = restarts == options.max_restarts
        plan = "Giving up" if is_last else f"Restart {restarts + 1} of {options.max_restarts}"
        _write(sys.stderr.buffer, f"everflow launch: worker {index} {how}. {plan}.\n".encode())
    return 128 - status if status < 0 else status


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="everflow launch",
        usage="%(prog)s -n N [--max-restarts K] (script | -m module | -c code) [argument ...]",
        description="Runs a program as N workers on this machine, each as `everflow run` would and with its "
        "own TF_CONFIG. When one fails, all are started again.",
    )
    parser.add_argument("-n", "--workers", type=int, required=True, metavar="N", help="how many workers")
    parser.add_argument("--max-restarts", type=int, default=3, metavar="K", help="3 by default")
    for name in ("-m", "-c", "script"):
        parser.add_argument(name, nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if os.name != "posix":
        parser.error("this command needs Linux or macOS")
    if not 1 <= options.workers <= _MAX_WORKERS:
        parser.error(f"the number of workers must be from 1 to {_MAX_WORKERS}, got {options.workers}")
    if options.max_restarts < 0:
        parser.error(f"--max-restarts must be 0 or more, got {options.max_restarts}")
    if options.m or options.c:
        options.command = [*(["-m", *options.m] if options.m else ["-c", *options.c]), *options.script]
    elif not options.script:
        parser.error("name a script, a module after -m, or code after -c")
    elif not os.path.exists(options.script[0]):
        parser.error(f"there is no script {options.script[0]!r}")
    else:
        options.command = options.script
    return options


def _free_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]


def _attempt(command: Sequence[str], count: int, restarts: int, stops: list[int]) -> tuple[int, int] | None:
    """Runs the workers until none is left, and gives the index and status of the first that failed."""
    cluster = {"worker": _free_addresses(count)}
    environment = aliased_environment(os.environ)
    environment.update(PYTHONUNBUFFERED="1", EVERFLOW_RESTART_COUNT=str(restarts))
    environment.setdefault("TF_NUM_INTRAOP_THREADS", str(max(1, usable_cpus() // count)))
    workers: list[subprocess.Popen[bytes]] = []
    relays = []

    def failure() -> tuple[int, int] | None:
        failed = [(index, status) for index, worker in enumerate(workers) if (status := worker.poll())]
        return min(failed, key=lambda item: item[1], default=None)  # a signal is the likelier cause

    def all_ended() -> bool:
        return all(worker.poll() is not None for worker in workers)

    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _GUARDIAN], stdin=pipe, stdout=pipe, process_group=0
    ) as guardian:
        assert guardian.stdout is not None
        guardian.stdout.readline()
        for index in range(count):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            worker = subprocess.Popen(
                [sys.executable, *command],
                env={**environment, "TF_CONFIG": config},
                stdin=subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
                process_group=guardian.pid,
            )
            workers.append(worker)
            relays += [_relay(index, worker.stdout, sys.stdout), _relay(index, worker.stderr, sys.stderr)]
        _wait(lambda: stops or failure() or all_ended())
        first_failure = failure()
        _wait(lambda: stops or all_ended(), _PATIENCE)  # the others may want to report, or to save
        os.killpg(guardian.pid, stops[0] if stops else signal.SIGTERM)
        _wait(lambda: len(stops) > 1 or all_ended(), _PATIENCE)
    for worker in workers:
        worker.kill()  # in case it has left the group
        worker.wait()
    for relay in relays:
        relay.join(_PATIENCE)
    return first_failure


def _wait(condition: Callable[[], Any], seconds: float = float("inf")) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL)


def _relay(index: int, source: Any, target: Any) -> threading.Thread:
    def copy_lines() -> None:
        with source:
            while line := source.readline(_LONGEST_LINE):
                _write(target.buffer, b"[worker %d] %s\n" % (index, line.removesuffix(b"\n")))

    thread = threading.Thread(target=copy_lines, daemon=True)
    thread.start()
    return thread


def _write(stream: IO[bytes], data: bytes) -> None:
    # If nobody reads any more, the workers must still not block on their output.
    with _writing, contextlib.suppress(OSError):
        stream.write(data)
        stream.flush()
