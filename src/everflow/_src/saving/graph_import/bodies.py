"""The nodes of a graph or function, with the order in which they can run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

Unit = TypeVar("Unit", bound=Hashable)

NEXT_ITERATIONS = ("NextIteration", "RefNextIteration")


class Source(NamedTuple):
    """An output of a node. Inside a function, `position` counts within the named output argument."""

    node: str
    position: int = 0
    argument: str = ""

    @classmethod
    def parse(cls, text: str) -> Source:
        name, *rest = text.split(":")
        if not rest:
            return cls(name)
        if len(rest) > 2 or not (rest[-1].isascii() and rest[-1].isdigit()):
            raise ValueError(f"{text!r} is not the name of a tensor.")
        return cls(name, int(rest[-1]), rest[0] if len(rest) == 2 else "")


class Step:
    """A NodeDef with its inputs parsed."""

    __slots__ = ("controls", "inputs", "name", "op", "position", "proto")

    def __init__(self, proto: Any, position: int) -> None:
        self.proto = proto
        self.position = position
        self.name: str = proto.name
        self.op: str = proto.op
        texts = list(proto.input)
        self.inputs = [Source.parse(text) for text in texts if not text.startswith("^")]
        self.controls = [text[1:] for text in texts if text.startswith("^")]


class Body:
    """Nodes by name. A function's body also has arguments, which no node makes."""

    def __init__(self, name: str, nodes: Iterable[Any], arguments: Iterable[str] = ()) -> None:
        self.name = name
        self.arguments = list(arguments)
        self._given = frozenset(self.arguments)
        self.steps: dict[str, Step] = {}
        for position, proto in enumerate(nodes):
            step = Step(proto, position)
            if self.steps.setdefault(step.name, step) is not step or step.name in self._given:
                raise ValueError(f"The node name {step.name!r} is not unique in {name}.")

    def step(self, name: str) -> Step:
        if name not in self.steps:
            raise ValueError(f"There is no node named {name!r} in {self.name}.")
        return self.steps[name]

    def named(self, names: Iterable[str]) -> list[Step]:
        return [self.step(name) for name in names if name not in self._given]

    def before(self, step: Step, fed: Collection[Source] = ()) -> list[Step]:
        """The steps that `step` waits for. Feeding a node's first output also settles waits for the node."""
        data = [source.node for source in step.inputs if source not in fed]
        return self.named([*data, *(name for name in step.controls if Source(name) not in fed)])

    def needed(self, roots: Iterable[Step], fed: Collection[Source] = ()) -> list[Step]:
        """`roots` and all that they need, each after its inputs. Only a loop's back edges may form cycles."""
        found = ancestors(roots, lambda step: self.before(step, fed))

        def forward(step: Step) -> list[Step]:
            return [other for other in self.before(step, fed) if other.op not in NEXT_ITERATIONS]

        return ordered(sorted(found, key=lambda step: step.position), forward)


def ancestors(roots: Iterable[Unit], before: Callable[[Unit], Iterable[Unit]]) -> set[Unit]:
    found = set(roots)
    pending = list(found)
    while pending:
        for unit in before(pending.pop()):
            if unit not in found:
                found.add(unit)
                pending.append(unit)
    return found


def ordered(units: Iterable[Unit], before: Callable[[Unit], Iterable[Unit]]) -> list[Unit]:
    """The units and those before them, in the given order as far as that allows."""
    result: list[Unit] = []
    is_done: dict[Unit, bool] = {}
    for root in units:
        if root in is_done:
            continue
        is_done[root] = False
        path = [(root, iter(before(root)))]
        while path:
            unit, waiting = path[-1]
            for other in waiting:
                if other not in is_done:
                    is_done[other] = False
                    path.append((other, iter(before(other))))
                    break
                if not is_done[other]:
                    raise ValueError(f"The graph has a cycle through {getattr(other, 'name', other)!r}.")
            else:
                is_done[unit] = True
                result.append(unit)
                path.pop()
    return result
