"""The engines, by name."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from everflow._src.core.graph import Graph
from everflow._src.core.tensor import EagerTensor

Run = Callable[[Sequence[EagerTensor]], Sequence[EagerTensor]]


class Program(Protocol):
    """Runs one graph: on tensors, or on the NumPy values and `Opaque` objects that they hold."""

    def run(self, inputs: Sequence[EagerTensor]) -> Sequence[EagerTensor]: ...

    def run_values(self, values: Sequence[Any]) -> Sequence[Any]: ...


Engine = Callable[[Graph], Program]

_engines: dict[str, Engine] = {}


def register_engine(name: str, engine: Engine) -> None:
    if _engines.setdefault(name, engine) is not engine:
        raise ValueError(f"An engine named {name!r} is registered already.")


def get_engine(name: str) -> Engine:
    if name not in _engines:
        raise ValueError(f"Unknown engine {name!r}. The known engines are: {', '.join(sorted(_engines))}.")
    return _engines[name]


def choose_engine(jit_compile: bool | None) -> Engine:
    """The engine that `EVERFLOW_ENGINE` forces, or else the one that `jit_compile` asks for."""
    return get_engine(os.environ.get("EVERFLOW_ENGINE") or ("xla" if jit_compile else "auto"))
