"""Running Python in a process of its own, suspending a process, and finding a port for a server."""

import os
import signal
import socket
import subprocess
import sys
import textwrap


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def suspend(process):
    """Returns once all its threads have stopped. On a busy machine they run on after the signal."""
    process.send_signal(signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])


def run_python(*arguments, cwd=None, stdin=None, **environment):
    """Runs this interpreter to its end, with extra environment variables, and captures its text."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
    )


def output_of(code, **options):
    """What `code` prints in a new interpreter. It must succeed."""
    result = run_python("-c", textwrap.dedent(code), **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
