"""Measures everflow beside TensorFlow, in one run, on the programs in this folder.

    python benchmarks/compare.py --tensorflow PYTHON [ROW ...]

PYTHON has TensorFlow installed. The two take turns, each in a fresh process, and each keeps its best
result. A row whose results disagree fails.
"""

import argparse
import importlib
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent

# A program takes the module under test and gives `(step, check)`: what is timed, and numbers to agree on.
PROGRAMS = {
    "variable_examples": "records",
    "jpeg_pipeline": "images",
}


def run_child(python, *arguments, **variables):
    """The wall time of a fresh process, and the last line that it printed."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        done = subprocess.run(
            [python, *map(str, arguments)],
            capture_output=True,
            text=True,
            env=environment | {"TMPDIR": scratch} | variables,
        )
        seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{python} {' '.join(map(str, arguments))} failed:\n{done.stderr[-2000:]}")
    return seconds, (done.stdout.splitlines() or [""])[-1]


def call_in_child(python, module, function, *arguments, **variables):
    """The wall time of a process that calls `function(tf, *arguments)` of this folder, and its result."""
    seconds, line = run_child(python, __file__, "--call", module, function, *arguments, **variables)
    return seconds, json.loads(line)


def resolve(dotted):
    module, name = dotted.split(".")
    return getattr(importlib.import_module(module), name)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def best_step(tf, program, *arguments):
    step, check = resolve(program)(tf, *arguments)
    times, deadline = [], time.perf_counter() + 4
    while len(times) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return min(times), [float(number) for number in check()]


def report(row, ours, theirs, unit="ms", scale=1e3):
    figures = f"everflow {ours * scale:9.1f} {unit}   TensorFlow {theirs * scale:9.1f} {unit}"
    print(f"{row:32} {figures}   {theirs / ours:6.2f}x", flush=True)


def compare_steps(args, row, program, *arguments):
    ours, theirs = [], []
    for _ in range(args.rounds):
        ours.append(call_in_child(sys.executable, "everflow", "compare.best_step", program, *arguments)[1])
        for onednn in "01":
            call = (args.tensorflow, "tensorflow", "compare.best_step", program, *arguments)
            theirs.append(call_in_child(*call, TF_ENABLE_ONEDNN_OPTS=onednn)[1])
    (our_time, our_check), (their_time, their_check) = min(ours), min(theirs)
    if not all(math.isclose(a, b, rel_tol=2e-3) for a, b in zip(our_check, their_check, strict=True)):
        sys.exit(f"{row}: the results differ. Ours are {our_check}, and TensorFlow's {their_check}.")
    report(row, our_time, their_time)


def compare_processes(args, row, ours, theirs, unit="ms", scale=1e3):
    """Whole processes. The first round warms the caches of both."""
    rounds = [
        (run_child(sys.executable, *ours)[0], run_child(args.tensorflow, *theirs)[0])
        for _ in range(args.rounds + 1)
    ]
    report(row, *map(min, zip(*rounds[1:], strict=True)), unit, scale)


def imports(args):
    for row, code in (
        ("import", "import {}"),
        ("import and first op", "import {} as tf; tf.constant(1) + 1"),
    ):
        compare_processes(args, row, ["-c", code.format("everflow")], ["-c", code.format("tensorflow")])


def mnist(args):
    script = [HERE.parent / "examples" / "mnist.py", *filter(None, [args.idx_folder])]
    compare_processes(args, "mnist", ["-m", "everflow", "run", *script], script, "s", 1)


def memory(args):
    """Ours alone: what should not grow."""
    early, late = call_in_child(sys.executable, "everflow", "memory.training_steps")[1]
    print(f"{'training memory':32} after 1,000 steps {early:.0f} MB   after 11,000 {late:.0f} MB")
    small, large = (
        call_in_child(sys.executable, "everflow", "memory.streaming", count)[1] for count in (1, 10)
    )
    print(f"{'streaming peak memory':32} 100 MB of records {small:.0f} MB   1 GB {large:.0f} MB")


def saved_model(args, name):
    """A model that TensorFlow exports: a process up to its first prediction, then the steady latency."""
    with tempfile.TemporaryDirectory() as folder:
        call_in_child(args.tensorflow, "tensorflow", "models.export", name, folder)
        sides = ((sys.executable, "everflow"), (args.tensorflow, "tensorflow"))
        rounds = [
            [call_in_child(*side, "models.first_prediction", folder) for side in sides]
            for _ in range(args.rounds + 1)
        ]
        ours, theirs = map(min, zip(*rounds[1:], strict=True))
        report(f"{name} first prediction", ours[0], theirs[0])
        report(f"{name} peak memory", ours[1], theirs[1], "MB", 1)
        compare_steps(args, f"{name} latency", "models.latency", folder)


ROWS = {
    "resnet50": lambda args: saved_model(args, "ResNet50"),
    "mobilenet_v2": lambda args: saved_model(args, "MobileNetV2"),
    "imports": imports,
    "mnist": mnist,
    "memory": memory,
    **{
        name: lambda args, name=name, module=module: compare_steps(args, name, f"{module}.{name}")
        for name, module in PROGRAMS.items()
    },
}


def main():
    if sys.argv[1:2] == ["--call"]:
        module, function, *arguments = sys.argv[2:]
        print(json.dumps(resolve(function)(importlib.import_module(module), *arguments)))
        return
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tensorflow", required=True, metavar="PYTHON", help="a Python that has TensorFlow")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--idx-folder", help="train the mnist row on this folder")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
    for row in args.rows or ROWS:
        ROWS[row](args)


if __name__ == "__main__":
    main()
