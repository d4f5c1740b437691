"""Times a CPU-bound distributed snapshot on one worker process and on two.

    python benchmarks/snapshots.py [--elements N] [--rounds N]

The work is compressing made-up text, in a `numpy_function`. A run is timed from `distributed_save` until
the snapshot is done, and is then read back and checked. The CPU seconds of each process tell what limits
the speed-up: on two cores, all that the dispatcher and the client use is taken from the workers.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import everflow as tf


class Run(NamedTuple):
    seconds: float
    client: float
    dispatcher: float
    workers: list[float]


def pipeline(count):
    def compressed_size(seed):
        text = np.random.default_rng(seed).integers(97, 105, 40_000, np.uint8)
        return np.int64(len(zlib.compress(text, 9)))

    return tf.data.Dataset.range(count).map(lambda n: (n, tf.numpy_function(compressed_size, [n], tf.int64)))


@contextlib.contextmanager
def served(*arguments):
    """The process, and its address."""
    command = [sys.executable, "-m", "everflow", "serve", *arguments]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (line := process.stdout.readline()):
                sys.exit(f"everflow serve {arguments[0]} did not start.")
            yield process, line.split()[-1]
        finally:
            process.terminate()


def cpu_seconds(processes):
    return np.array([sum(process.cpu_times()[:2]) for process in processes])


def snapshot(count, address, servers):
    dataset, processes = pipeline(count), [psutil.Process(), *servers]
    with tempfile.TemporaryDirectory() as folder:
        before, start = cpu_seconds(processes), time.perf_counter()
        tf.data.experimental.distributed_save(dataset, folder, address)
        while not any((Path(folder) / name).exists() for name in ("DONE", "ERROR")):
            time.sleep(0.02)
        seconds, (client, dispatcher, *workers) = time.perf_counter() - start, cpu_seconds(processes) - before
        found = sorted(tf.data.Dataset.load(folder).as_numpy_iterator())
    if [n for n, _ in found] != list(range(count)) or found[:8] != list(dataset.take(8).as_numpy_iterator()):
        sys.exit("The snapshot does not hold the dataset's elements.")
    return Run(seconds, client, dispatcher, workers)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--elements", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    print("| workers | seconds | speed-up | CPU s of the workers | of the dispatcher | of the client |")
    print("|---|---|---|---|---|---|")
    with contextlib.ExitStack() as stack:
        dispatcher, address = stack.enter_context(served("dispatcher"))
        servers, runs = [dispatcher], []
        for count in (1, 2):
            worker, _ = stack.enter_context(served("worker", "--dispatcher", address, "--threads", "1"))
            servers.append(worker)
            snapshot(64, address, servers)  # The first has each process import what it needs.
            runs.append(run := min(snapshot(args.elements, address, servers) for _ in range(args.rounds)))
            workers = " + ".join(f"{seconds:.2f}" for seconds in run.workers)
            times = f"{run.seconds:.2f} | {runs[0].seconds / run.seconds:.2f}"
            print(f"| {count} | {times} | {workers} | {run.dispatcher:.2f} | {run.client:.2f} |", flush=True)


if __name__ == "__main__":
    main()
