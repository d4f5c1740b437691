"""Measures everflow beside TensorFlow, in one run, on the programs in this folder.

    python benchmarks/compare.py --tensorflow PYTHON [--torch PYTHON] [ROW ...]

Each PYTHON has that package installed. The runtimes take turns, each in a fresh process, and each keeps its
best result. A row whose results disagree fails. The output is the table of docs/performance.md.
"""

import argparse
import functools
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
from typing import NamedTuple

import steps

HERE = Path(__file__).resolve().parent

# A program takes the module under test and gives `(step, check)`: what is timed, and numbers to agree on.
PIPELINES = {"variable_examples": "records", "jpeg_pipeline": "images"}
KERAS = ["resnet18_training", "bert_training", "mobilenet_1", "mobilenet_32", "fit_cnn", "fit_mlp"]
EXAMPLES = ["mnist", "keras_mnist", "keras_text", "pinn"]
COLUMNS = ["row", "everflow", "TensorFlow", "ratio", "jax", "PyTorch", "share of peak"]


class Result(NamedTuple):
    seconds: float
    check: list
    megabytes: float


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


def best_step(module, program, *arguments):
    """The shortest time of a step. Short steps are timed in runs of about 20 ms."""
    step, check = resolve(program)(module, *arguments)
    times, repeats, deadline = [], 1, time.perf_counter() + 3
    while len(times) < 7 or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(repeats):
            step()
        times.append((time.perf_counter() - start) / repeats)
        repeats = max(1, int(0.02 / min(times)))
    megabytes = peak_megabytes()
    return min(times), [float(number) for number in check()], megabytes


def large_product(tf, mode):
    x = tf.ones([2048, 2048])
    multiply = tf.matmul if mode == "eager" else tf.function(tf.matmul, jit_compile=True)
    return lambda: multiply(x, x), list


@functools.cache
def peak_flops():
    """The machine's matrix-product peak: the best that our kernel or XLA's does on a large one."""
    runs = (measure(sys.executable, "everflow", "compare.large_product", mode) for mode in ("eager", "xla"))
    return 2 * 2048**3 / min(runs).seconds


def measure(python, module, program, *arguments, **variables):
    return Result(*call_in_child(python, module, "compare.best_step", program, *arguments, **variables)[1])


def duration(seconds):
    unit, scale = next(
        pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if seconds >= pair[1]
    )
    return f"{seconds / (scale or 1e-9):.3g} {unit}"


def megabytes(size):
    return f"{size:.0f} MB"


def print_row(*cells):
    print("|", " | ".join([*cells, *[""] * (len(COLUMNS) - len(cells))]), "|", flush=True)


def report(row, ours, theirs, *more, text=duration):
    print_row(row, text(ours), text(theirs), f"{theirs / ours:.2f}", *more)


def check_agreement(row, ours, theirs):
    if not all(math.isclose(a, b, rel_tol=2e-3) for a, b in zip(ours, theirs, strict=True)):
        sys.exit(f"{row}: the results differ. Ours are {ours}, and the other's {theirs}.")


def best_of_both(args, row, program, *arguments, their_variants=None):
    """Our best result and TensorFlow's, which it may have with oneDNN or without."""
    ours, theirs = [], []
    for _ in range(args.rounds):
        ours.append(measure(sys.executable, "everflow", program, *arguments))
        for onednn, variant in their_variants or [("0", arguments), ("1", arguments)]:
            theirs.append(
                measure(args.tensorflow, "tensorflow", program, *variant, TF_ENABLE_ONEDNN_OPTS=onednn)
            )
    check_agreement(row, min(ours).check, min(theirs).check)
    return min(ours), min(theirs)


def compare_steps(args, row, program, *arguments, with_memory=False):
    ours, theirs = best_of_both(args, row, program, *arguments)
    report(row, ours.seconds, theirs.seconds)
    if with_memory:
        report(f"{row}, peak memory", ours.megabytes, theirs.megabytes, text=megabytes)


def training_step(args, row):
    """Hand-written jax stands beside the compiled rows, and PyTorch beside the eager ones."""
    name, _, eager = row.partition(":")
    mode = eager or "graph"
    variants = [("0", [name, mode]), ("1", [name, mode]), *([] if eager else [("0", [name, "xla"])])]
    ours, theirs = best_of_both(args, row, "steps.training", name, mode, their_variants=variants)
    peers = []
    for python, module in ((not eager and sys.executable, "jax"), (eager and args.torch, "torch")):
        peers.append("")
        if python:
            peer = min(measure(python, module, "steps.training", name, mode) for _ in range(args.rounds))
            check_agreement(f"{row} on {module}", ours.check, peer.check)
            peers[-1] = duration(peer.seconds)
    flops = steps.MODELS[name]().flops if name in steps.MODELS else 0
    report(
        row,
        ours.seconds,
        theirs.seconds,
        *peers,
        f"{flops / ours.seconds / peak_flops():.0%}" if flops else "",
    )


def compare_processes(args, row, ours, theirs):
    """Whole processes. The first round warms the caches of both."""
    rounds = [
        (run_child(sys.executable, *ours)[0], run_child(args.tensorflow, *theirs)[0])
        for _ in range(args.rounds + 1)
    ]
    report(row, *map(min, zip(*rounds[1:], strict=True)))


def imports(args):
    for row, code in (
        ("import", "import {}"),
        ("import and first op", "import {} as tf; tf.constant(1) + 1"),
    ):
        compare_processes(args, row, ["-c", code.format("everflow")], ["-c", code.format("tensorflow")])


def example(args, name):
    script = [HERE.parent / "examples" / f"{name}.py"]
    if name == "mnist" and args.idx_folder:
        script.append(args.idx_folder)
    compare_processes(args, f"examples/{name}.py", ["-m", "everflow", "run", *script], script)


def memory(args):
    """Ours alone: what should not grow."""
    early, late = call_in_child(sys.executable, "everflow", "memory.training_steps")[1]
    print_row("memory after 1,000 and 11,000 steps", f"{early:.0f}, {megabytes(late)}")
    small, large = (
        call_in_child(sys.executable, "everflow", "memory.streaming", count)[1] for count in (1, 10)
    )
    print_row("peak memory over 100 MB and 1 GB of records", f"{small:.0f}, {megabytes(large)}")


def varied_lengths(args):
    ours, theirs = (
        min(
            call_in_child(*side, "scaling.varied_lengths", EVERFLOW_CACHE_MAX_BYTES="0")[1]
            for _ in range(args.rounds)
        )
        for side in ((sys.executable, "everflow"), (args.tensorflow, "tensorflow"))
    )
    check_agreement("varied_lengths", ours[1], theirs[1])
    report("varied_lengths", ours[0], theirs[0])
    report("varied_lengths, first use on a machine", ours[0] + ours[2], theirs[0] + theirs[2])


def depth(args):
    counts = (3, 30)
    ours, theirs = (
        call_in_child(*side, "scaling.depth", *counts, EVERFLOW_CACHE_MAX_BYTES="0")[1]
        for side in ((sys.executable, "everflow"), (args.tensorflow, "tensorflow"))
    )
    for stage, verb in enumerate(("tracing", "compiling")):
        for count, our_times, their_times in zip(counts, ours, theirs, strict=True):
            report(f"{verb} {count} blocks", our_times[stage], their_times[stage])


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
        report(f"{name} SavedModel, first prediction", ours[0], theirs[0])
        report(f"{name} SavedModel, peak memory", ours[1], theirs[1], text=megabytes)
        compare_steps(args, f"{name} SavedModel, latency", "models.latency", folder)


STEPS = [name + mode for name in ("add", *steps.MODELS) for mode in ("", ":eager")]
ROWS = {
    **{row: functools.partial(training_step, row=row) for row in STEPS},
    **{
        row: functools.partial(compare_steps, row=row, program=f"keras_models.{row}", with_memory=True)
        for row in KERAS
    },
    **{
        row: functools.partial(compare_steps, row=row, program=f"{module}.{row}")
        for row, module in PIPELINES.items()
    },
    "resnet50": functools.partial(saved_model, name="ResNet50"),
    "mobilenet_v2": functools.partial(saved_model, name="MobileNetV2"),
    **{function.__name__: function for function in (varied_lengths, depth, imports, memory)},
    **{f"example:{name}": functools.partial(example, name=name) for name in EXAMPLES},
}
ROWS["mnist"] = ROWS.pop("example:mnist")


def main():
    if sys.argv[1:2] == ["--call"]:
        module, function, *arguments = sys.argv[2:]
        print(json.dumps(resolve(function)(importlib.import_module(module), *arguments)))
        return
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tensorflow", required=True, metavar="PYTHON", help="a Python that has TensorFlow")
    parser.add_argument("--torch", metavar="PYTHON", help="a Python that has PyTorch")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--idx-folder", help="train the mnist row on this folder")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    for row in args.rows or ROWS:
        ROWS[row](args)
    if peak_flops.cache_info().currsize:
        print(f"\nThe matrix-product peak is {peak_flops() / 1e9:.0f} GFLOP/s.")


if __name__ == "__main__":
    main()
