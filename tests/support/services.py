"""`everflow serve` in processes of its own, on loopback."""

import os
import subprocess
import sys
import time
from pathlib import Path

TESTS = str(Path(__file__).parents[1])


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


class Served:
    def __init__(self, stem, arguments):
        self.ready_file, self._log = stem.with_suffix(".ready"), stem.with_suffix(".log")
        command = [sys.executable, "-m", "everflow", "serve", *arguments, "--ready-file", self.ready_file]
        paths = os.pathsep.join(filter(None, [TESTS, os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": paths, "DASK_TEMPORARY_DIRECTORY": str(stem.parent)}
        with open(self._log, "w") as log:
            self.process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment)

    @property
    def output(self):
        return self._log.read_text()

    @property
    def address(self):
        """It waits until the process is ready."""
        wait_until(lambda: "is ready at" in self.output or self.process.poll() is not None)
        assert self.process.poll() is None, self.output
        return self.ready_file.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Processes:
    def __init__(self, folder):
        self._folder = folder
        self._started = []

    def serve(self, *arguments):
        self._started.append(Served(self._folder / f"served{len(self._started)}", arguments))
        return self._started[-1]

    def worker(self, dispatcher, *options):
        return self.serve("worker", "--dispatcher", dispatcher, "--threads", 1, *options)

    def close(self):
        for served in self._started:
            served.kill()
