"""Times the runtime's entry points for the life of a process, and reports at its end.

The entry points are wrapped from here, so that they cost nothing when nobody is profiling.
"""

from __future__ import annotations

import atexit
import collections
import os
import sys
import time
from typing import Any

import everflow._src.bootstrap  # noqa: F401
from everflow._src.core.op import Op
from everflow._src.data.passes import Pass
from everflow._src.engines import cluster, partition, runtime, specialize
from everflow._src.engines.executable import Executable
from everflow._src.profiling.obstacles import obstacles_in
from everflow._src.profiling.timeline import MOST_EVENTS, Activity, Timeline
from everflow._src.storage import files
from everflow._src.tracing.concrete import ConcreteFunction

_NAMES_SHOWN = 3
_OBSTACLES_SHOWN = 8


class Session:
    """With `trace_path`, it also writes a trace there."""

    def __init__(self, trace_path: str) -> None:
        self._trace_path = trace_path
        self._process = os.getpid()
        self._obstacles: dict[str, dict[str, None]] = collections.defaultdict(dict)
        self._timeline = timeline = Timeline(keeps_events=bool(trace_path))
        self._note_obstacles()
        for method in ("execute", "on_pair"):
            timeline.watch(Op, method, Activity.EAGER, lambda op, *_: op.name)
        timeline.watch(ConcreteFunction, "__init__", Activity.TRACING, lambda *given: given[2].function_name)
        timeline.watch(runtime, "cpu_device", Activity.COMPILING, lambda: "(starting XLA)")
        for module, step in (
            (specialize, "specialize"),
            (partition, "partition"),
            (cluster, "compile_cluster"),
        ):
            timeline.watch(module, step, Activity.COMPILING, lambda graph, *_: graph.name)
        timeline.watch(cluster.Cluster, "run", Activity.COMPILED, lambda program, *_: program.function)
        for method in ("run", "run_values"):
            timeline.watch(Executable, method, Activity.HOST, lambda program, *_: program.graph.name)
        timeline.watch(Pass, "next_row", Activity.INPUT, lambda elements: type(elements.stage).__name__)
        atexit.register(self._finish)

    def _note_obstacles(self) -> None:
        cut = partition.partition

        def cut_and_note(graph: Any) -> Any:
            self._obstacles[graph.name].update(dict.fromkeys(obstacles_in(graph)))
            return cut(graph)

        partition.partition = cut_and_note

    def _finish(self) -> None:
        if os.getpid() != self._process:
            return
        print("", *self._times(), *self._uncompiled(), sep="\n", file=sys.stderr)
        if self._trace_path:
            files.write_atomic(self._trace_path, self._timeline.trace())
            cut = f", cut after {MOST_EVENTS:,} events" if self._timeline.dropped_events else ""
            print(f"The trace is in {self._trace_path}{cut}.", file=sys.stderr)

    def _times(self) -> list[str]:
        timeline = self._timeline
        total = time.perf_counter_ns() - timeline.start_ns

        def line(label: str, length: int, note: str) -> str:
            return f"  {label:18}{length / 1e9:9.3f} s {length / total:6.1%}  {note}".rstrip()

        lines = [f"Where the main thread's {total / 1e9:.3f} s went:"]
        for activity in Activity:
            spent = [(key[1], length) for key, length in timeline.own_ns.most_common() if key[0] is activity]
            most = ", ".join(f"{name} {length / 1e9:.3f} s" for name, length in spent[:_NAMES_SHOWN])
            lines.append(line(activity.value, sum(length for _, length in spent), most))
        return [*lines, line("other", total - timeline.own_ns.total(), "your Python, imports and tapes")]

    def _uncompiled(self) -> list[str]:
        calls, lines = self._timeline.calls, []
        for (activity, name), _ in self._timeline.own_ns.most_common():
            if activity is not Activity.HOST:
                continue
            if obstacles := list(self._obstacles[name]):
                lines += [
                    f"`{name}` was not compiled whole:",
                    *(f"  {o}" for o in obstacles[:_OBSTACLES_SHOWN]),
                ]
                if len(obstacles) > _OBSTACLES_SHOWN:
                    lines.append(f"  and {len(obstacles) - _OBSTACLES_SHOWN} more")
            elif not calls[Activity.COMPILED, name]:
                count = calls[activity, name]
                lines.append(
                    f"`{name}` stayed on NumPy: too little work in its {count:,} call(s), or none for XLA."
                )
        return lines
