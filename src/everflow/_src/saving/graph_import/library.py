"""The functions of a stored graph, and what a part of it needs before it can run."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable
from typing import Any

from everflow._src.core import dtypes, errors
from everflow._src.saving import attributes
from everflow._src.saving.graph_import import catalog
from everflow._src.saving.graph_import.bodies import Body, Source, Step

MAX_CALL_DEPTH = 48
MAX_NODES = 2_000_000  # once every call is inlined

_FUNCTION_ATTRS = (
    *("f", "cond", "body", "then_branch", "else_branch", "branches"),
    *("predicate", "key_func", "reduce_func", "window_size_func", "dataset_factory"),
    *("init_func", "next_func", "finalize_func", "reader_func", "shard_func"),
)


class StoredFunction:
    """A FunctionDef, which is looked into only when it is first needed."""

    def __init__(self, proto: Any) -> None:
        self.proto = proto
        self.name: str = proto.signature.name

    @functools.cached_property
    def body(self) -> Body:
        arguments = [argument.name for argument in self.proto.signature.input_arg]
        return Body(f"the function {self.name!r}", self.proto.node_def, arguments)

    @functools.cached_property
    def results(self) -> list[Source]:
        names = [argument.name for argument in self.proto.signature.output_arg]
        if missing := [name for name in names if name not in self.proto.ret]:
            raise ValueError(f"The function {self.name!r} does not say what its outputs {missing} are.")
        return [Source.parse(self.proto.ret[name]) for name in names]

    @functools.cached_property
    def steps(self) -> list[Step]:
        """The nodes that a call runs, in order."""
        roots = self.body.named([*(source.node for source in self.results), *self.proto.control_ret.values()])
        if not self.proto.control_ret:  # older functions do not list their side effects
            entries = ((step, catalog.find(step.op)) for step in self.body.steps.values())
            roots += [step for step, entry in entries if entry is not None and entry.has_effects]
        return self.body.needed(roots)

    def passes_on(self, position: int) -> bool:
        """Whether the output at `position` is just the argument at that position."""
        source = self.results[position]
        for _ in self.steps:
            step = self.body.steps.get(source.node)
            if step is None or step.op != "Identity" or not step.inputs:
                break
            source = step.inputs[0]
        return source.node == self.body.arguments[position]


class UnsupportedOpsError(errors.NotFoundError):
    """A graph needs op types that we do not have."""


@dataclasses.dataclass
class Needs:
    """What some nodes and the functions that they call ask for."""

    unsupported: set[str] = dataclasses.field(default_factory=set)
    file_writers: set[str] = dataclasses.field(default_factory=set)
    network_users: set[str] = dataclasses.field(default_factory=set)
    python_callers: set[str] = dataclasses.field(default_factory=set)
    nodes: int = 0
    depth: int = 0

    def check(self, subject: str, allow_file_writes: bool, allow_network: bool) -> None:
        if self.unsupported:
            listed = ", ".join(sorted(self.unsupported))
            message = f"Cannot run {subject}: it needs op types that everflow does not have: {listed}."
            raise errors.fail(UnsupportedOpsError, message)
        if self.network_users and not allow_network:
            raise errors.fail(
                errors.PermissionDeniedError,
                f"Cannot run {subject}: it opens a connection with {', '.join(sorted(self.network_users))}, "
                "and whoever answers there can run code in this process. If you trust the model and the "
                "service, load it with `tf.saved_model.LoadOptions(allow_network=True)`.",
            )
        if self.file_writers and not allow_file_writes:
            raise errors.fail(
                errors.PermissionDeniedError,
                f"Cannot run {subject}: it writes files with {', '.join(sorted(self.file_writers))}. If you "
                "trust the model, load it with `tf.saved_model.LoadOptions(allow_file_writes=True)`.",
            )
        if self.nodes > MAX_NODES:
            raise too_large(subject)


def too_large(subject: str) -> errors.OpError:
    message = f"Cannot run {subject}: with its calls inlined it is over the limit of {MAX_NODES} nodes."
    return errors.fail(errors.ResourceExhaustedError, message)


class Library:
    def __init__(self, proto: Any, also_supported: Collection[str] = ()) -> None:
        self.functions = {function.name: function for function in map(StoredFunction, proto.function)}
        self.gradients = {item.registered_op_type: item.gradient_func for item in proto.registered_gradients}
        self._also_supported = also_supported
        self._needs: dict[str, Needs] = {}

    def function(self, name: str) -> StoredFunction:
        if name not in self.functions:
            raise ValueError(f"The graph has no function named {name!r}.")
        return self.functions[name]

    def needs_of_function(self, name: str, callers: tuple[str, ...] = ()) -> Needs:
        if name in callers:
            raise ValueError(f"The function {name!r} calls itself, which is not supported.")
        if name not in self._needs and len(callers) <= MAX_CALL_DEPTH:
            self._needs[name] = self.needs(self.function(name).steps, (*callers, name))
        if name not in self._needs or len(callers) + self._needs[name].depth > MAX_CALL_DEPTH:
            raise ValueError(f"Function calls are nested deeper than the limit of {MAX_CALL_DEPTH}.")
        return self._needs[name]

    def needs(self, steps: Iterable[Step], callers: tuple[str, ...] = ()) -> Needs:
        total = Needs()
        for step in steps:
            total.nodes += 1
            for name in self._callees(step, total):
                inner = self.needs_of_function(name, callers)
                total.unsupported |= inner.unsupported
                total.file_writers |= inner.file_writers
                total.network_users |= inner.network_users
                total.python_callers |= inner.python_callers
                total.nodes += inner.nodes
                total.depth = max(total.depth, inner.depth + 1)
        return total

    def _callees(self, step: Step, needs: Needs) -> list[str]:
        """The functions that a node calls. Notes what the node itself needs."""
        if step.op in self.functions:
            return [step.op]
        entry = catalog.find(step.op)
        if entry is None:
            if step.op not in self._also_supported:
                needs.unsupported.add(step.op)
        elif entry.op is not None:
            if entry.op.writes_files and entry.op.may_write_files(public_attrs(step)):
                needs.file_writers.add(step.op)
            return []
        else:
            if entry.writes_files:
                needs.file_writers.add(step.op)
            if entry.reaches_network:
                needs.network_users.add(step.op)
            if entry.runs_python:
                needs.python_callers.add(step.op)
        if step.op == "GeneratorDataset" and dtypes.variant in public_attrs(step).get("Tinit_func_args", ()):
            return []  # a copy of a dataset to a device, whose functions are never run
        stored = step.proto.attr
        values = [stored[name] for name in _FUNCTION_ATTRS if name in stored]
        return [f.name for value in values for f in (value.func, *value.list.func) if f.name]


def public_attrs(step: Step) -> dict[str, Any]:
    """A node's attributes. Those that start with an underscore are notes for TensorFlow's own passes."""
    stored = step.proto.attr
    return {name: attributes.decode(stored[name]) for name in stored if not name.startswith("_")}
