"""Pickles graphs and pipelines for another process of the same everflow, which must trust this one.

What a process has worked out for itself, such as compiled code, stays behind. Variables and tables are
copied. It needs cloudpickle, which comes with Dask.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import io
import pickle
import sys
import threading
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from everflow._src.core import errors
from everflow._src.core.graph import Graph
from everflow._src.core.handles import Cell, Handle
from everflow._src.core.op import Op, registry
from everflow._src.core.state import state
from everflow._src.core.tensor import EagerTensor, wrap
from everflow._src.data.functions import Function
from everflow._src.data.stage import Stage
from everflow._src.ops.random_seed import OpStream

# The nodes come first and in order, so that pickling a long graph does not recurse along it.
_GRAPH_FIELDS = ("nodes", "arguments", "outputs", "stateful", "must_compile", "_name_counts")
_LOCK = type(threading.Lock())


def dumps(value: Any) -> bytes:
    """For `pickle.loads`. A graph keeps the inputs for what it captured, but not the captured tensors."""
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, Op):
            return _op, (value.name, _module_with(value))
        if issubclass(kind, Graph):
            fields = {name: getattr(value, name) for name in _GRAPH_FIELDS}
            captures = [inside for _, inside in value.captures]
            return Graph, (value.name,), (fields, captures), None, None, _fill_graph
        if issubclass(kind, Stage):
            return kind, tuple(value.parameters().values())
        if issubclass(kind, Function):
            return object.__new__, (kind,), {name: v for name, v in vars(value).items() if name != "_plan"}
        if issubclass(kind, OpStream):
            return OpStream, value.seeds
        if issubclass(kind, Cell):
            return Cell, (value.value, value.handle)
        if issubclass(kind, Handle) and value.variable is not None:
            return dataclasses.replace(value, variable=None).__reduce_ex__(1)
        if kind is EagerTensor:
            return wrap, (value._value, value.dtype)
        if kind is _LOCK:
            return _new_lock, ()
        if value is state:
            return _state, ()
        return super().reducer_override(value)


def _fill_graph(graph: Graph, parts: tuple[dict[str, Any], list[Any]]) -> None:
    fields, captures = parts
    vars(graph).update(fields, _captures={id(inside): (inside, inside) for inside in captures})


def _new_lock() -> Any:
    return threading.Lock()


def _state() -> Any:
    return state


@functools.cache
def _module_with(op: Op) -> str | None:
    """A module whose import defines the op."""
    ours = sorted(name for name in list(sys.modules) if name.startswith("everflow._src."))
    holders = [name for name in ours if vars(sys.modules[name]).get(op.name.lstrip("_")) is op]
    holders = holders or [name for name in ours if id(op) in map(id, list(vars(sys.modules[name]).values()))]
    return min(holders, key=lambda name: ".ops." not in name, default=None)


def _op(name: str, module: str | None) -> Op:
    if name not in registry and module is not None:
        importlib.import_module(module)
    if name not in registry:
        with contextlib.suppress(KeyError):
            importlib.import_module("everflow._src.saving.graph_import.catalog").own(name)
    if name not in registry:
        raise errors.fail(errors.NotFoundError, f"The op type {name} is not defined in the worker's process.")
    return registry[name]
