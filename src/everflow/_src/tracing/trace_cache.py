"""The traces of one function, and the choice among them."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from everflow._src.tracing.concrete import ConcreteFunction, call_type
from everflow._src.tracing.parameters import Call, Parameters
from everflow._src.tracing.retracing import RetraceMonitor
from everflow._src.tracing.trace_type import (
    ContainerType,
    Describer,
    LiteralType,
    is_subtype,
    leaves,
    supertype,
)

_MAX_REMEMBERED = 1024  # one general trace can serve any number of shapes

_caches: weakref.WeakSet[TraceCache] = weakref.WeakSet()


class TraceCache:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.lock = threading.RLock()  # held while tracing; looking up needs none
        self.traces: dict[Any, ConcreteFunction] = {}
        self.shortcuts: dict[Any, ConcreteFunction] = {}  # by dtypes and shapes, for calls with only tensors
        self.calls = 0
        self.tracing_count = 0
        self.in_progress: list[Any] = []
        self.may_create_variables = True
        self.variables_by_identity = False
        self.bound_function: Callable[[], Any] = lambda: None  # a weak reference, for an instance's method
        self.monitor = RetraceMonitor()
        self._declared: tuple[Call, ContainerType, list[str]] | None = None
        self._chosen: dict[Any, ConcreteFunction] = {}
        self._watchers: dict[Any, list[weakref.ref[Any]]] = {}
        _caches.add(self)

    def declared(self, input_signature: tuple[Any, ...]) -> tuple[Call, ContainerType, list[str]]:
        """The function's input signature as a call, with that call's type and parameter names."""
        if self._declared is None:
            call = self.parameters.bind_input_signature(input_signature)
            names = [parameter.name for parameter in self.parameters.describe(call)]
            self._declared = call, call_type(call, Describer(allow_specs=True)), names
        return self._declared

    def find(self, signature: Any) -> ConcreteFunction | None:
        """The most specific trace that serves `signature`."""
        found = self.traces.get(signature) or self._chosen.get(signature)
        if found is None:
            for key, candidate in self.traces.copy().items():
                if is_subtype(signature, key) and (found is None or is_subtype(key, found.signature)):
                    found = candidate
            if found is not None:
                remember(self._chosen, signature, found)
        return found

    def generalize(self, signature: Any) -> Any:
        """`signature`, widened to cover the traces that differ from it only in shapes."""
        for key in self.traces.copy():
            signature = supertype(signature, key) or signature
        return signature

    def add(self, signature: Any, trace: ConcreteFunction) -> None:
        self.traces[signature] = trace
        self._forget_choices()
        # No call can match a trace again once an object among its arguments has died.
        drop = functools.partial(_drop, weakref.ref(self), signature)
        self._watchers[signature] = [weakref.ref(target, drop) for target in _weak_targets(signature)]

    def remove(self, signature: Any) -> None:
        self.traces.pop(signature, None)
        self._watchers.pop(signature, None)
        self._forget_choices()

    def _forget_choices(self) -> None:
        self._chosen.clear()
        self.shortcuts.clear()


def remember(choices: dict[Any, ConcreteFunction], key: Any, trace: ConcreteFunction) -> None:
    if len(choices) >= _MAX_REMEMBERED:
        choices.clear()
    choices[key] = trace


def _weak_targets(signature: Any) -> list[Any]:
    targets = []
    for leaf in leaves(signature):
        if type(leaf) is LiteralType and leaf.is_weak:
            targets.append(leaf.value.__self__ if isinstance(leaf.key, weakref.WeakMethod) else leaf.value)
    return targets


def _drop(reference: weakref.ref[TraceCache], signature: Any, _: Any) -> None:
    if (cache := reference()) is not None:
        cache.remove(signature)


def _unlock_all() -> None:
    """The threads that were tracing do not exist in a forked child."""
    for cache in _caches:
        cache.lock, cache.in_progress = threading.RLock(), []


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_all)
