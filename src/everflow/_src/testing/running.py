"""`tf.test.main`, and the benchmarks that it runs on request."""

from __future__ import annotations

import argparse
import inspect
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

from absl import app
from absl.testing import absltest

from everflow._src.core.exports import export
from everflow._src.protos import messages
from everflow._src.testing.case import evaluate
from everflow._src.v1.session import Session


@export("test.Benchmark")
class Benchmark:
    """The base of classes whose `benchmark...` methods run with `--benchmark_filter=PATTERN`."""

    @classmethod
    def is_abstract(cls) -> bool:
        """Whether `tf.test.main` passes over this class."""
        return cls is Benchmark

    def evaluate(self, tensors: Any) -> Any:
        """The NumPy values of a nest of tensors."""
        return evaluate(tensors, Session)

    def report_benchmark(
        self,
        iters: int | None = None,
        cpu_time: float | None = None,
        wall_time: float | None = None,
        throughput: float | None = None,
        extras: dict[str, Any] | None = None,
        name: str | None = None,
        metrics: list[dict[str, Any]] | None = None,
    ) -> None:
        """Prints the figures as a line of JSON. `name` is by default that of the benchmark method."""
        if "TEST_REPORT_FILE_PREFIX" in os.environ:
            raise NotImplementedError("Reports are only printed: TEST_REPORT_FILE_PREFIX is not supported.")
        callers = [frame.function for frame in inspect.stack(0) if frame.frame.f_locals.get("self") is self]
        report = {
            "name": f"{type(self).__name__}.{name or callers[-1]}",
            "iters": iters,
            "cpu_time": cpu_time,
            "wall_time": wall_time,
            "throughput": throughput,
            "extras": extras,
            "metrics": metrics,
        }
        print(json.dumps({key: value for key, value in report.items() if value is not None}, default=str))

    def run_op_benchmark(
        self,
        sess: Any,
        op_or_tensor: Any,
        feed_dict: Any = None,
        burn_iters: int = 2,
        min_iters: int = 10,
        store_trace: bool = False,
        store_memory_usage: bool = True,
        name: str | None = None,
        extras: dict[str, Any] | None = None,
        mbs: float = 0,
    ) -> dict[str, Any]:
        """Reports and returns the median time of `sess.run`. No allocator's figures are among the extras."""
        if store_trace:
            raise NotImplementedError("`store_trace` is not supported: sessions keep no timeline.")
        times = []
        for _ in range(burn_iters + min_iters):
            start = time.perf_counter()
            sess.run(op_or_tensor, feed_dict=feed_dict)
            times.append(time.perf_counter() - start)
        del times[:burn_iters]
        median = statistics.median(times)
        result: dict[str, Any] = {"iters": min_iters, "wall_time": median, "throughput": mbs / median}
        self.report_benchmark(**result, name=name, extras=extras)
        spread = statistics.stdev(times) if min_iters > 1 else -1
        extras = {**(extras or {}), "wall_time_mean": statistics.fmean(times), "wall_time_stdev": spread}
        return {**result, "name": name, "extras": extras}


@export("test.benchmark_config")
def benchmark_config() -> Any:
    """A session's settings for benchmarks. The defaults serve, as control dependencies are never dropped."""
    return messages.ConfigProto()


def _descendants(cls: type[Benchmark]) -> Iterator[type[Benchmark]]:
    for child in cls.__subclasses__():
        yield child
        yield from _descendants(child)


def _run_benchmarks(pattern: str) -> None:
    matched = False
    for cls in dict.fromkeys(_descendants(Benchmark)):
        names = [
            name
            for name, _ in inspect.getmembers(cls, callable)
            if name.startswith("benchmark")
            and (pattern == "all" or re.search(pattern, f"{cls.__module__}.{cls.__name__}.{name}"))
        ]
        if names and not cls.is_abstract():
            matched, instance = True, cls()
            for name in names:
                getattr(instance, name)()
    if not matched:
        raise ValueError(f"No benchmarks matched the pattern: {pattern!r}")


@export("test.main")
def main(argv: list[str] | None = None) -> None:
    """Runs the tests of the main module and exits; with `--benchmark_filter=PATTERN`, its benchmarks."""
    argv = sys.argv if argv is None else argv
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--benchmark_filter")
    options, others = parser.parse_known_args(argv[1:])
    if options.benchmark_filter is None:
        app.run(lambda remaining: absltest.main(argv=remaining), argv)
    else:
        app.run(lambda _: _run_benchmarks(options.benchmark_filter), [argv[0], *others])
