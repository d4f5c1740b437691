"""The XLA engine: a compiled variant for each set of shapes that earns one, and NumPy for the rest."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

from everflow._src.core import dtypes, errors
from everflow._src.core.graph import Graph, Placeholder
from everflow._src.core.log import get_logger
from everflow._src.core.static import FOLD_LIMIT, Static
from everflow._src.core.tensor import EagerTensor, wrap
from everflow._src.engines import analysis, devices, runtime, switch
from everflow._src.engines.activity import Account
from everflow._src.engines.analysis import Readiness
from everflow._src.engines.numpy_engine import NumpyProgram
from everflow._src.engines.registry import Run

# Each level is a stage that waits for a shape or a static value from the one before it.
_DEEPEST_STAGE = 16
# Before a graph is specialised its work is a guess, which may be this many times too low.
_GUESS_MARGIN = 8


@dataclasses.dataclass
class _Candidate:
    """A set of shapes that runs on NumPy."""

    work: float
    calls: int = 0


class XlaProgram:
    """Runs a graph. With `at_once` all that can be is compiled on the first call, however small."""

    def __init__(self, graph: Graph, at_once: bool, account: Account | None = None, depth: int = 0) -> None:
        self._graph = graph
        self._at_once = at_once
        self._account = account or Account(graph.name, strict=at_once)
        self._depth = depth
        self._kinds = [tensor.dtype for tensor in graph.inputs]

        nodes = list(analysis.all_nodes(graph))
        self._node_count = len(nodes)
        self._product_count = sum(node.definition.flops is not None for node in nodes)
        self._work = analysis.work(graph)
        # A loop's body comes back within the first call, and would be compiled apart if that ran on NumPy.
        self._first_call = 1 if any(node.subgraphs and node.definition.flops for node in nodes) else 2
        static = {
            id(node.inputs[i])
            for node in nodes
            if analysis.can_lower(node)
            for i in analysis.static_inputs(node)
        }
        inputs = [(i, tensor) for i, tensor in enumerate(graph.inputs) if not analysis.is_known(tensor)]
        self._by_shape = [i for i, tensor in inputs if not tensor.shape.is_fully_defined()]
        self._by_value = [i for i, tensor in inputs if id(tensor) in static]
        self._has_one_variant = not self._by_shape and not self._by_value

        self._candidates: collections.OrderedDict[Hashable, _Candidate] = collections.OrderedDict()
        self._variants: dict[Hashable, list[Any]] = {}  # how to run each, and when it was last used
        self._clock = itertools.count()
        self._compiled = 0
        self._stays_on_host = depth > _DEEPEST_STAGE or not any(map(analysis.can_lower, nodes))
        if not at_once and not devices.has_cuda_plugin():
            # On a CPU one op has nothing to be fused with.
            self._stays_on_host |= sum(node.type not in ("Const", "Identity") for node in nodes) < 2
        self._settled: Run | None = self._on_host.run if self._stays_on_host else None

    @functools.cached_property
    def _on_host(self) -> NumpyProgram:
        return NumpyProgram(self._graph)

    def run(self, inputs: Sequence[EagerTensor]) -> Sequence[EagerTensor]:
        return (self._settled or self._choose(inputs) or self._on_host.run)(inputs)

    def run_values(self, values: Sequence[Any]) -> Sequence[Any]:
        if not self._stays_on_host:
            inputs = list(map(wrap, values, self._kinds))
            if run := self._settled or self._choose(inputs):
                return [tensor._value for tensor in run(inputs)]
        return self._on_host.run_values(values)

    def _choose(self, inputs: Sequence[EagerTensor]) -> Run | None:
        """The compiled variant for these inputs, made now if it is due, or None for NumPy."""
        key: Any = tuple([inputs[i]._dims for i in self._by_shape])
        if self._by_value:
            key = (key, *[_value_key(inputs[i]._value) for i in self._by_value])
        if (variant := self._variants.get(key)) is not None:
            variant[1] = next(self._clock)
            return variant[0]
        if not runtime.usable:
            return None
        # Taken out while it is looked at, so threads need no lock: a race only loses a count.
        candidate = self._candidates.pop(key, None) or _Candidate(self._guessed_work(inputs))
        candidate.calls += 1
        run = self._variant_if_due(candidate, inputs) if self._is_due(candidate) else None
        if run is not None:
            run = self._kept(key, run)
        elif self._has_one_variant and candidate.work == 0:
            self._stays_on_host, self._settled = True, self._on_host.run
        else:
            self._candidates[key] = candidate
            if len(self._candidates) > switch.COUNTED_SHAPES:
                self._candidates.popitem(last=False)
        return run

    def _guessed_work(self, inputs: Sequence[EagerTensor]) -> float:
        elements = sum(math.prod(inputs[i]._dims) for i in self._by_shape)
        products = self._product_count * elements**1.5
        return _GUESS_MARGIN * (self._work + self._node_count * elements + products)

    def _is_due(self, candidate: _Candidate) -> bool:
        if self._at_once:
            return candidate.work > 0 and candidate.calls >= switch.calls_needed(self._compiled, 1)
        return switch.is_due(
            candidate.calls, candidate.work, self._node_count, self._compiled, self._first_call
        )

    def _variant_if_due(self, candidate: _Candidate, inputs: Sequence[EagerTensor]) -> Run | None:
        """Measures the work that XLA could take over, and compiles if the candidate is still due."""
        from everflow._src.engines.partition import partition
        from everflow._src.engines.specialize import specialize
        from everflow._src.engines.staged import StagedProgram

        likes = [
            tensor if i in self._by_value else Static(tensor.shape, None) for i, tensor in enumerate(inputs)
        ]
        try:
            graph = specialize(self._graph, likes)
        except Exception as fault:
            candidate.work = 0
            # Where the shapes do not fit NumPy says so, if the run gets that far.
            if not isinstance(fault, ValueError | errors.OpError):
                self._account.give_up(fault)
            return None
        stages = partition(graph)
        for stage in stages:
            if stage.is_tiny_cluster and not self._at_once:
                stage.readiness = Readiness.HOST
        candidate.work = sum(stage.work for stage in stages if stage.readiness is not Readiness.HOST)
        if not self._is_due(candidate):
            return None
        if len(stages) == 1 and stages[0].readiness is Readiness.READY and _gives_only_results(graph):
            return self._prepare(graph, Readiness.READY)
        return StagedProgram(graph, stages, self._prepare).run

    def _prepare(self, graph: Graph, readiness: Readiness) -> Run:
        from everflow._src.engines.cluster import Cluster

        if readiness is Readiness.HOST:
            return NumpyProgram(graph).run
        if readiness is Readiness.PENDING:
            return XlaProgram(graph, self._at_once, self._account, self._depth + 1).run
        return Cluster(graph, self._account).run

    def _kept(self, key: Hashable, run: Run) -> Run:
        """Keeps a new variant, unless another thread was first. Nothing of it has been compiled yet."""
        variant = self._variants.setdefault(key, [run, next(self._clock)])
        if variant[0] is not run:
            return variant[0]
        if self._has_one_variant:
            self._settled = run
        if len(self._variants) > switch.KEPT_VARIANTS:
            oldest, _ = min(self._variants.copy().items(), key=lambda item: item[1][1])
            self._variants.pop(oldest, None)
        self._compiled += 1
        if self._compiled == switch.FREE_VARIANTS and not self._account.warned_of_recompiling:
            self._account.warned_of_recompiling = True
            get_logger().warning(
                "`%s` keeps recompiling: it has been compiled for %d different shapes or shape arguments. "
                "From now on rare ones run uncompiled. Pad or bucket the inputs to a few shapes.",
                self._account.function,
                self._compiled,
            )
        return run


def _value_key(value: Any) -> Hashable:
    return value.tobytes() if value.size <= FOLD_LIMIT else None


def _gives_only_results(graph: Graph) -> bool:
    """Whether XLA computes every output, where the others would better go around it."""
    return not any(
        tensor.op.definition is Placeholder or analysis.is_known(tensor) or tensor.dtype is dtypes.string
        for tensor in graph.outputs
    )
