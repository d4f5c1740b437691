import signal
import socket
import subprocess
import sys

import pytest

from everflow._src.core.config import usable_cpus
from support.processes import run_python

pytestmark = pytest.mark.slow


def launch(*arguments):
    return run_python("-m", "everflow", "launch", *arguments)


def test_each_worker_gets_its_task_the_arguments_and_a_label(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import json, os, sys, tensorflow\n"
        "config = json.loads(os.environ['TF_CONFIG'])\n"
        "place = config['task']['index'], len(config['cluster']['worker'])\n"
        "print(*place, tensorflow.__name__, *sys.argv[1:])\n"
        "sys.stderr.write('unfinished')\n"
    )
    done = launch("-n", 2, script, "-n", "-m", "$HOME x")
    assert done.returncode == 0
    assert sorted(done.stdout.splitlines()) == [f"[worker {i}] {i} 2 everflow -n -m $HOME x" for i in (0, 1)]
    assert sorted(done.stderr.splitlines()) == [f"[worker {i}] unfinished" for i in (0, 1)]


def test_the_workers_share_the_cores(monkeypatch):
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS", raising=False)
    done = launch("-n", 2, "-c", "import os; print(os.environ['TF_NUM_INTRAOP_THREADS'])")
    assert f"[worker 1] {max(1, usable_cpus() // 2)}\n" in done.stdout


def test_restarts_are_bounded():
    done = launch(
        "-n", 1, "--max-restarts", 2, "-c", "import os; print(os.environ['EVERFLOW_RESTART_COUNT']); exit(7)"
    )
    assert done.returncode == 7
    assert done.stdout.splitlines() == [f"[worker 0] {count}" for count in range(3)]
    assert done.stderr.endswith("worker 0 exited with status 7. Giving up.\n")


def test_a_worker_that_ends_first_is_no_failure():
    code = "import os, time; time.sleep('1}' in os.environ['TF_CONFIG']); print('done')"
    done = launch("-n", 2, "-c", code)
    assert (done.returncode, done.stdout.count("done"), done.stderr) == (0, 2, "")


# The worker and a child of its own share a connection to the test, which closes when both are gone.
_WITH_A_CHILD = """
import os, socket, sys, time
connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
if os.fork():
    connection.send(b"x")
time.sleep(600)
"""


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_no_process_outlives_the_launcher(number, status):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(100)
        arguments = ["launch", "-n", "1", "-c", _WITH_A_CHILD, str(server.getsockname()[1])]
        with (
            subprocess.Popen([sys.executable, "-m", "everflow", *arguments]) as launcher,
            server.accept()[0] as worker,
        ):
            worker.settimeout(100)
            assert worker.recv(1) == b"x"
            launcher.send_signal(number)
            assert worker.recv(1) == b""
    assert launcher.returncode == status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["-n", 0, "-c", ""], "from 1 to"), (["-n", 1], "name a script"), (["-n", 1, "absent.py"], "no script")],
)
def test_bad_arguments_start_nothing(arguments, message):
    done = launch(*arguments)
    assert done.returncode == 2
    assert message in done.stderr
