import json
import re

import pytest

from support.processes import run_python

PROGRAM = """
import time
import tensorflow as tf

@tf.function(jit_compile=True)
def step(x):
    tf.print("step")
    return tf.reduce_sum(tf.where(tf.tanh(x * 2) > 0))

def slowly():
    time.sleep(0.2)
    yield [1.0, -1.0]

for x in tf.data.Dataset.from_generator(slowly, output_signature=tf.TensorSpec([2])):
    step(x + x)
tf.function(tf.negative)(1.0)
raise SystemExit(3)
"""


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    (folder / "train.py").write_text(PROGRAM)
    result = run_python("-m", "everflow", "run", "--profile-trace", "trace.json", "train.py", cwd=folder)
    assert result.returncode == 3, result.stderr
    return result.stderr, json.loads((folder / "trace.json").read_text())["traceEvents"]


def test_the_times_add_up_to_the_whole(profiled):
    times = {label: float(s) for label, s in re.findall(r"^  (\w[a-z ]+?) +([\d.]+) s", profiled[0], re.M)}
    assert times["waiting for input"] >= 0.2
    assert times["compiling"] > 0
    assert sum(times.values()) == pytest.approx(
        float(re.search(r"([\d.]+) s went", profiled[0])[1]), abs=0.01
    )


def test_the_report_says_what_was_not_compiled(profiled):
    assert re.search(r"PrintV2 works on strings .*train.py\", line 7", profiled[0])
    assert re.search(r"Where gives a shape that depends on the data .*line 8", profiled[0])
    assert "`negative` stayed on NumPy" in profiled[0]


def test_the_trace_has_every_activity(profiled):
    spans = {(event["cat"], event["name"]) for event in profiled[1]}
    assert {
        ("eager ops", "AddV2"),
        ("tracing", "step"),
        ("compiling", "step"),
        ("compiled steps", "step"),
    } <= spans


def test_child_processes_are_not_profiled():
    child = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'pass'])"
    assert run_python("-m", "everflow", "run", "--profile", "-c", child).stderr.count(" went:") == 1
