"""TensorFlow 1's control flow, turned into `If` and `While`.

There a conditional is the nodes between `Switch` and `Merge`, and a loop those between `Enter` and
`Exit`. Each node is given the list of branches and loops that it lies in, and the nodes that lie
in the same one are then applied inside one subgraph.

The gradient of a conditional lies in the same branches as the conditional, and yet comes after its
`Merge`. So branches are cut into stages, each an `If` that also gives what the later ones use. That
also keeps what a gradient waits for, such as updates of moving averages, out of the forward pass.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import everflow as tf
from everflow._src.core.replay import trace
from everflow._src.core.state import state
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_import import control
from everflow._src.saving.graph_import.bodies import (
    NEXT_ITERATIONS,
    Source,
    Step,
    ancestors,
    ordered,
)
from everflow._src.saving.graph_import.catalog import composition
from everflow._src.saving.graph_import.variables import read
from everflow._src.tracing.control_ops import If, emit_branches, fake_like
from everflow._src.tracing.subgraphs import static_of

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Frame

MAX_DEPTH = 32

_SWITCHES, _MERGES = ("Switch", "RefSwitch"), ("Merge", "RefMerge")
_ENTERS, _EXITS = ("Enter", "RefEnter"), ("Exit", "RefExit")
OP_TYPES = frozenset((*_SWITCHES, *_MERGES, *_ENTERS, *_EXITS, *NEXT_ITERATIONS, "LoopCond"))


@composition("Switch RefSwitch", "output_false output_true", references=1)
def _switch(data: Any, pred: Tensor) -> Any:
    return [data, data]


@composition("Enter RefEnter", references=1)
def _enter(data: Any, *, frame_name: str, is_constant: bool = False) -> Any:
    return [data]


@composition("NextIteration RefNextIteration LoopCond")
def _pass_on(data: Any) -> Any:
    return [data]


@composition("Merge RefMerge Exit RefExit", "output value_index")
def _stray(*inputs: Any) -> Any:
    raise ValueError("it belongs to no conditional or loop")


@composition("ControlTrigger")
def _trigger() -> None:
    return None


class _Level(NamedTuple):
    """A loop's name, or a predicate with the branch taken. A conditional's `Merge` is in neither branch."""

    key: str | Source
    branch: int | None = None


Place = tuple[_Level, ...]


class _Region:
    def __init__(self, level: _Level, name: str) -> None:
        self.key = level.key
        self.name = name
        self.steps: list[Step] = []


def _either(predicate: Tensor, branches: Sequence[Callable[[], Any]], shared: int) -> Sequence[Tensor]:
    """An `If` that gives the first `shared` results of the branch taken, then the others of each branch."""
    graphs = [trace(branch, (), f"branch{i}") for i, branch in enumerate(branches)]
    control.check_same_types([graph.outputs[:shared] for graph in graphs])
    others = [x for graph in graphs for x in graph.outputs[shared:]]
    for graph in graphs:
        with graph.as_default():
            graph.outputs[shared:] = [
                x if x.graph is graph else graph.capture(fake_like(x.dtype, static_of(x))) for x in others
            ]
    return emit_branches(If, predicate, graphs, None)


def run(frame: Frame, steps: list[Step]) -> None:
    """Applies `steps`, which are in order but for the back edges of loops."""
    structure = _Structure(frame, steps)
    structure.run(steps, 0)
    structure.forget(structure.carried)


class _Structure:
    def __init__(self, frame: Frame, steps: list[Step]) -> None:
        self._frame = frame
        self._homes: dict[str, Place] = {}  # where each node runs
        self._exits: dict[str, Place] = {}  # where its outputs are, if that differs
        self._predicates: dict[str, Source] = {}  # of the switches of conditionals
        self._users: dict[str, list[Step]] = collections.defaultdict(list)
        self._conditionals: dict[str, Any] = {}  # the operation of a `tf.Graph` in which each node runs
        self.carried: list[Step] = []  # nodes whose values were taken out of their branches
        self._loops: dict[str, Place] = {}  # where each loop is: with the deepest of its `Enter` nodes
        known = None
        while known != self._loops:
            known = dict(self._loops)
            for step in steps:
                self._place(step)
        self._release_counters(steps)
        for step in steps:
            level = self._homes[step.name][-1:]
            keys = [each.key for each in level if isinstance(each.key, Source)]
            for source in (*step.inputs, *keys):
                self._users[source.node].append(step)

    def _release_counters(self, steps: list[Step]) -> None:
        """A gradient adds a counter to a finished loop, which must not wait for what the gradient does."""
        ends: dict[Place, int] = {}
        for step in steps:
            if step.op in _EXITS:
                home = self._homes[step.name]
                ends[home] = min(ends.get(home, step.position), step.position)
        for step in steps:
            if step.op in _ENTERS and step.position > ends.get(self._exits[step.name], step.position):
                start = self._frame.body.steps.get(step.inputs[0].node)
                if start is not None and start.op == "Const":
                    start.controls = [name for name in start.controls if self._place_of(Source(name))]

    def _place_of(self, source: Source) -> Place:
        if source in self._frame.feeds:
            return ()
        if source.node in self._predicates and not self._is_always_live(source):
            return (*self._homes[source.node], _Level(self._predicates[source.node], source.position))
        return self._exits.get(source.node, self._homes.get(source.node, ()))

    def _is_always_live(self, source: Source) -> bool:
        """Whether a switch repeats the choice of a branch around it, as those in a loop's gradient do."""
        key = self._origin(self._predicates[source.node], ("Identity", *_ENTERS))
        return _Level(key, source.position) in self._homes[source.node][:-1]

    def _origin(self, source: Source, copies: Sequence[str] = ("Identity",)) -> Source:
        """The tensor of which `source` is a plain copy."""
        while source not in self._frame.feeds:
            step = self._frame.body.steps.get(source.node)
            if step is None or step.op not in copies or not step.inputs:
                break
            source = step.inputs[0]
        return source

    def _op_of(self, source: Source) -> str:
        step = self._frame.body.steps.get(source.node)
        return "" if step is None else step.op

    def _is_loop_merge(self, step: Step) -> bool:
        return step.op in _MERGES and any(self._op_of(source) in NEXT_ITERATIONS for source in step.inputs)

    def _is_loop_switch(self, step: Step) -> bool:
        return step.op in _SWITCHES and self._op_of(step.inputs[1]) == "LoopCond"

    def _place(self, step: Step) -> None:
        if step.op in OP_TYPES and len(step.inputs) < (2 if step.op in _SWITCHES else 1):
            raise ValueError(f"The {step.op} node {step.name!r} has too few inputs.")
        places = [self._place_of(source) for source in step.inputs]
        waits = [self._exits.get(name, self._homes.get(name, ())) for name in step.controls]
        home = max([*places, *waits], key=len, default=())
        if len(home) >= MAX_DEPTH:
            raise ValueError(f"Conditionals and loops are nested deeper than the limit of {MAX_DEPTH}.")
        if step.op in _SWITCHES and not self._is_loop_switch(step):
            self._predicates[step.name] = self._origin(step.inputs[1])
        elif step.op in _ENTERS:
            loop = step.proto.attr["frame_name"].s.hex()
            self._loops[loop] = max(self._loops.get(loop, ()), home, key=len)
            self._exits[step.name] = (*self._loops[loop], _Level(loop))
        elif step.op in _EXITS:
            self._exits[step.name] = home[:-1]
        elif step.op == "ControlTrigger":  # it waits for nodes in branches, taken or not
            while home and isinstance(home[-1].key, Source):
                home = home[:-1]
        elif step.op in _MERGES and home and not self._is_loop_merge(step):
            self._exits[step.name] = home[:-1]
            home = (*home[:-1], _Level(home[-1].key))
        self._homes[step.name] = home

    def _before(self, step: Step) -> list[Step]:
        before = self._frame.body.before(step, self._frame.feeds)
        return [other for other in before if other.op not in NEXT_ITERATIONS]

    def _is_in_branch(self, step: Step, depth: int) -> bool:
        return any(level.branch is not None for level in self._homes[step.name][depth : depth + 1])

    def _stages(self, steps: Sequence[Step], depth: int) -> dict[Step, int]:
        """Puts each node of a branch with the first node outside that needs it. Neighbours share a stage."""
        inner = {step for step in steps if self._is_in_branch(step, depth)}
        loops: dict[Any, list[Step]] = collections.defaultdict(list)
        for step in steps:
            loops[self._loop_of(step, depth)].append(step)
        stages: dict[Step, int] = {}

        def before(step: Step) -> list[Step]:
            loop = self._loop_of(step, depth)
            whole = loops.pop(loop, []) if loop is not None else []  # a loop cannot be cut
            return [
                *whole,
                *(other for other in self._before(step) if other in inner and other not in stages),
            ]

        stage, was_merge = 0, False
        for step in steps:
            home = self._homes[step.name]
            is_merge = len(home) > depth and step not in inner and isinstance(home[depth].key, Source)
            if is_merge or len(home) <= depth:
                stage += not (is_merge and was_merge)
                stages.update(dict.fromkeys(ancestors([step], before), stage))
            was_merge = is_merge
        return stages

    def _loop_of(self, step: Step, depth: int) -> _Level | None:
        return next((level for level in self._homes[step.name][depth:] if isinstance(level.key, str)), None)

    def _regions(self, steps: Sequence[Step], depth: int, stages: Mapping[Step, int]) -> dict[Step, _Region]:
        """The conditional or loop of each step that lies deeper than `depth`."""
        inner = {step: self._homes[step.name][depth] for step in steps if len(self._homes[step.name]) > depth}
        # A loop is known by its name. Conditionals share predicates, so each is a connected set of nodes.
        links: dict[Any, list[Any]] = collections.defaultdict(list)
        for step, level in inner.items():
            others: list[Any] = [level.key]
            if isinstance(level.key, Source):
                before = [other for other in self._before(step) if other in inner]
                others = [
                    o for o in before if self._is_in_branch(o, depth) and stages.get(o) == stages.get(step)
                ]
            for other in others:
                links[step].append(other)
                links[other].append(step)
        regions: dict[Any, _Region] = {}
        for step, level in inner.items():
            if step not in regions:
                regions.update(dict.fromkeys(ancestors([step], links.__getitem__), _Region(level, step.name)))
            regions[step].steps.append(step)
        return regions

    def _ordered(self, steps: Sequence[Step], regions: Mapping[Step, _Region]) -> list[Any]:
        """The regions, and the steps that are in none, each after those that it needs."""
        present = set(steps)

        def before(unit: Any) -> list[Any]:
            members = unit.steps if isinstance(unit, _Region) else [unit]
            found = (other for step in members for other in self._before(step) if other in present)
            return [other for other in (regions.get(step, step) for step in found) if other is not unit]

        units: list[Any] = [regions.get(step, step) for step in steps]
        return ordered(units, before)

    def run(self, steps: Sequence[Step], depth: int) -> None:
        units = self._ordered(steps, self._regions(steps, depth, self._stages(steps, depth)))
        for unit in units:
            if isinstance(unit, _Region):
                (self._conditional if isinstance(unit.key, Source) else self._loop)(unit, depth)
            elif self._is_loop_switch(unit):
                self._frame.outputs[unit.name] = [self._frame.value(unit.inputs[0])] * 2
            else:
                self._frame.apply(unit)

    def forget(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self._frame.outputs.pop(step.name, None)

    def _conditional(self, region: _Region, depth: int) -> None:
        frame, key = self._frame, region.key
        assert isinstance(key, Source)
        merges = [step for step in region.steps if self._homes[step.name][depth].branch is None]
        members = set(region.steps)
        carried: dict[int, list[tuple[Step, Sequence[Any]]]] = {}  # by branch: the values for later stages

        def branch(taken: int) -> list[Any]:
            steps = [step for step in region.steps if self._homes[step.name][depth].branch == taken]
            self.run(steps, depth + 1)
            results = []
            for merge in merges:
                levels = [self._place_of(source)[depth : depth + 1] for source in merge.inputs]
                live = [i for i, level in enumerate(levels) if level in ((), (_Level(key, taken),))]
                if not live:
                    raise ValueError(f"The node {merge.name!r} has no input from one of its branches.")
                results += [read(frame.value(merge.inputs[live[0]])), tf.constant(live[0])]
            wanted = [step for step in steps if not members.issuperset(self._users[step.name])]
            carried[taken] = [
                (step, frame.outputs[step.name]) for step in wanted if step.name in frame.outputs
            ]
            self.forget(steps)
            return [*results, *(x for _, values in carried[taken] for x in values if isinstance(x, Tensor))]

        waits = {self._conditionals.get(name): None for step in region.steps for name in step.controls}
        with tf.control_dependencies([operation for operation in waits if operation is not None]):
            branches = [functools.partial(branch, 1), functools.partial(branch, 0)]
            outputs = iter(_either(read(frame.value(key)), branches, 2 * len(merges)))
        if state.graph is not None and state.graph.is_dataflow:
            self._conditionals.update((step.name, state.graph.nodes[-1]) for step in region.steps)
        for merge in merges:
            frame.outputs[merge.name] = [next(outputs), next(outputs)]
        for step, values in (*carried[1], *carried[0]):
            frame.outputs[step.name] = [next(outputs) if isinstance(x, Tensor) else x for x in values]
            self.carried.append(step)

    def _loop(self, region: _Region, depth: int) -> None:
        frame = self._frame
        own = [step for step in region.steps if len(self._homes[step.name]) == depth + 1]
        merges = [step for step in own if self._is_loop_merge(step)]
        tests = [step for step in own if step.op == "LoopCond"]
        if len(tests) != 1 or any(len(merge.inputs) != 2 for merge in merges):
            raise ValueError(f"The loop around the node {region.name!r} is malformed.")
        edges = [sorted(merge.inputs, key=lambda s: self._op_of(s) in NEXT_ITERATIONS) for merge in merges]
        inside = set(region.steps) - set(merges)

        def before(step: Step) -> list[Step]:
            skipped = tests if self._is_loop_switch(step) else ()
            others = frame.body.before(step, frame.feeds)  # with the back edges of inner loops
            return [other for other in others if other in inside and other not in skipped]

        def values_of(wanted: Sequence[Source], values: Sequence[Tensor]) -> list[Any]:
            frame.outputs.update((merge.name, [value]) for merge, value in zip(merges, values, strict=True))
            needed = ancestors(frame.body.named(source.node for source in wanted), before)
            self.run([step for step in region.steps if step in needed], depth + 1)
            results = [read(frame.value(source)) for source in wanted]
            self.forget(region.steps)
            return results

        initial = [read(frame.value(first)) for first, _ in edges]
        results = control.loop(
            lambda values: values_of([Source(tests[0].name)], values)[0],
            functools.partial(values_of, [later for _, later in edges]),
            initial,
            [tensor.shape for tensor in initial],
        )
        by_merge = {merge.name: result for merge, result in zip(merges, results, strict=True)}
        for step in own:
            if step.op in _EXITS:
                switch = frame.body.step(self._origin(step.inputs[0]).node)
                variable = self._origin(switch.inputs[0]).node if self._is_loop_switch(switch) else ""
                if variable not in by_merge:
                    raise ValueError(f"The node {step.name!r} does not give a variable of its loop.")
                frame.outputs[step.name] = [by_merge[variable]]
