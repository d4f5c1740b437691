import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import everflow as tf
from everflow._src.distribute import lifelines, membership
from support import worker_programs
from support.processes import run_python
from support.strategy_programs import keras_run

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parents[1]
PROGRAM = ["-m", "support.worker_programs"]


class Outcome(NamedTuple):
    status: int
    output: str
    results: dict


def results_in(output, label=""):
    lines = re.findall(rf"^{re.escape(label)}RESULT (.*)$", output, re.MULTILINE)
    return {name: value for line in lines for name, value in json.loads(line).items()}


def free_addresses(count):
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]


def run_workers(count, *arguments):
    """Starts them by TF_CONFIG alone, so that no launcher ends a worker that hangs."""
    cluster, workers = {"worker": free_addresses(count)}, []
    with contextlib.ExitStack() as running:
        for index in range(count):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            worker = subprocess.Popen(
                [sys.executable, *PROGRAM, *map(str, arguments)],
                cwd=TESTS,
                env=os.environ | {"TF_CONFIG": config},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            workers.append(running.enter_context(worker))
            running.callback(worker.kill)
        outputs = [worker.communicate(timeout=150)[0] for worker in workers]
    return [Outcome(w.returncode, text, results_in(text)) for w, text in zip(workers, outputs, strict=True)]


def results_of(count, *arguments):
    outcomes = run_workers(count, *arguments)
    assert not any(each.status for each in outcomes), "\n".join(each.output for each in outcomes)
    return [each.results for each in outcomes]


def assert_trained_as_one_worker(results, capsys):
    worker_programs.train()
    alone = results_in(capsys.readouterr().out)
    assert alone["rows"] == 4 * 41
    for result in results:
        for name in ("table", "matrix", "rows"):
            np.testing.assert_allclose(result[name], alone[name], rtol=0, atol=1e-5)


def test_two_workers_reach_the_weights_of_one(capsys):
    assert_trained_as_one_worker(results_of(2, "train"), capsys)


def test_so_they_do_when_one_is_killed_under_the_launcher(tmp_path, capsys):
    done = run_python("-m", "everflow", "launch", "-n", 2, *PROGRAM, "train", tmp_path, 2, cwd=TESTS)
    assert done.returncode == 0, done.stderr
    assert "worker 1 was ended by signal 9. Restart 1 of 3." in done.stderr
    results = [results_in(done.stdout, f"[worker {index}] ") for index in range(2)]
    assert [result["first_epoch"] for result in results] == [2, 2]
    assert_trained_as_one_worker(results, capsys)


def test_a_step_is_one_compiled_program_with_its_all_reduces_inside():
    # Each step takes 1 + 2 from every weight, and the workers' rows add up to 3 in each of 256 columns.
    assert results_of(2, "compiled_step") == [{"programs": ["step"], "loss": -15 * 3 * 256 * 256}] * 2


def test_keras_trains_evaluates_and_predicts_as_on_one_worker(monkeypatch, tmp_path):
    pytest.importorskip("everflow.keras", exc_type=ImportError)
    alone = tf.distribute.get_strategy()
    wanted = [*keras_run(tf, alone), *keras_run(tf, alone, 24, "sgd", True)]
    for result in results_of(2, "keras"):
        for ours, single in zip(result["values"] + result["normalized"], wanted, strict=True):
            np.testing.assert_allclose(ours, single, rtol=0, atol=1e-5)


def test_collectives_meet_whatever_engine_each_worker_is_on(tmp_path):
    (tmp_path / "short").write_text("1\n")
    (tmp_path / "long").write_text("2\n3\n4\n5\n6\n")
    first, second = results_of(2, "collectives", tmp_path)
    names = ["float16", "bfloat16", "float64", "int64", "uint8", "complex64"]
    both = {
        "mixed": [16, 151],
        "constant": [2, 2],
        "loop": 127,
        "retried": 4,
        "dtypes": [[name, 6] for name in names],
        "text": "worker 0",
        "gathered": [1, 2, 2],
        "mean": pytest.approx(5 / 3),
        "mismatch": "InvalidArgumentError",
    }
    assert first == both | {
        "clusters": 0,
        "refusals": [None],
        "gradient": [2],
        "by_file": [[1], [], [], []],
        "timeout": "DeadlineExceededError",
    }
    assert second == both | {
        "clusters": 1,
        "refusals": ["InvalidArgumentError"] * 2,
        "gradient": [4, 6],
        "by_file": [[2, 3], [4, 5], [6], []],
    }


@pytest.mark.skipif(sys.platform != "linux", reason="reads the sockets from /proc")
def test_the_store_barriers_and_a_worker_that_ends_first():
    first, second = results_of(2, "coordinate")
    tasks = [f"/job:worker/replica:0/task:{index}" for index in range(2)]
    loopback = {"0100007F", "0000000000000000FFFF00000100007F"}
    for result in (first, second):
        assert result["live"] == tasks
        assert result["listening"] and set(result["listening"]) <= loopback
    assert (first["other"], second["other"]) == ("wörker 1", "wörker 0")
    assert first["late"].startswith(f"DeadlineExceededError: {tasks[1]} did not come")
    assert second["existing"].startswith("AlreadyExistsError: The key 'names/0'")
    assert second["listed"] == {"names//0": "names//0", "names/0": "wörker 0", "names/1": "wörker 1"}
    assert second["left"] == {"a b%/../c": "'a b%/../c'", "done": r"b'\xff'", "names2": "'new'"}
    assert second["missing"] is None
    assert second["waited"].startswith("DeadlineExceededError")
    for name in ("barrier", "collective"):
        assert second[name].startswith(f"UnavailableError: The worker {tasks[0]} has ended")


@pytest.mark.parametrize(
    ("victim", "activities"),
    [
        (0, ["dying", "collective", "compute"]),
        (0, ["raising", "barrier"]),
        (2, ["get", "collective", "forking"]),
    ],
)
def test_the_survivors_of_a_death_name_the_dead(victim, activities, tmp_path):
    outcomes = run_workers(len(activities), "fail", tmp_path, victim, *activities)
    killed = outcomes.pop(victim)
    assert killed.status == (1 if "raising" in activities else -signal.SIGKILL), killed.output
    if "forking" in activities:
        os.kill(killed.results["child"], signal.SIGKILL)
    for outcome, activity in zip(outcomes, activities[:victim] + activities[victim + 1 :], strict=True):
        assert f"UnavailableError: The worker /job:worker/replica:0/task:{victim} has died" in outcome.output
        if activity != "collective":  # which may be waiting for a worker that lives, and then exits
            assert outcome.status == (activity == "compute"), outcome.output


@pytest.mark.parametrize(("index", "absent"), [(0, "task:1 did not join"), (1, "task:0 is not there")])
def test_a_cluster_that_does_not_form_names_who_is_missing(index, absent, monkeypatch, caplog):
    monkeypatch.setattr(lifelines, "_REMINDER_SECONDS", 0.05)
    with socket.socket() as reserved:  # bound and not listening, so that the second worker is refused
        reserved.bind(("127.0.0.1", 0))
        addresses = [*free_addresses(1), f"127.0.0.1:{reserved.getsockname()[1]}"]
        cluster = tf.train.ClusterSpec({"worker": addresses[::-1] if index else addresses})
        with pytest.raises(tf.errors.DeadlineExceededError, match=absent):
            membership.Member(membership.Roster(cluster, "worker", index), timeout=1)
    assert absent in caplog.text
