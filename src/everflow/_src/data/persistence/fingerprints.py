"""Digests of pipelines, the same in every process that builds one in the same way."""

from __future__ import annotations

import collections
import dataclasses
import enum
import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from everflow._src.core import nest
from everflow._src.core.dtypes import DType
from everflow._src.core.graph import Graph
from everflow._src.core.handles import Cell
from everflow._src.core.replay import live_nodes
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TypeSpec
from everflow._src.core.tensor import EagerTensor
from everflow._src.data.building import Recipe
from everflow._src.data.functions import Call, Function
from everflow._src.data.persistence import python_code
from everflow._src.data.stage import Stage
from everflow._src.data.structure import Structure
from everflow._src.data.walking import walk
from everflow._src.ops.optional import OptionalValue
from everflow._src.storage import file_use

_PLAIN = (type(None), bool, int, float, complex, str, bytes, DType, TensorShape, slice, range, enum.Enum)
# How far to follow references from one Python object to the next.
_MAX_OBJECT_DEPTH = 12
# A random op's stream restarts for each iterator. Its seeds, and an element's dtypes, are attributes too.
_IMPLIED_ATTRS = frozenset({"_stream", "_structure"})

Memo = dict[int, tuple[Any, str]]


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _array_digest(array: np.ndarray) -> str:
    hasher = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    if array.dtype != object:
        hasher.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return hasher.hexdigest()
    for text in array.flat:
        hasher.update(b"%d:%s" % (len(text), text))
    return hasher.hexdigest()


class _Digester:
    """`lasting` keeps, from one use to the next, the digests of constants and of Python callables."""

    def __init__(self, lasting: Memo) -> None:
        self._lasting = lasting
        self._stages: Memo = {}
        self._objects: Memo = {}
        self._depth = 0

    def _remembered(self, memo: Memo, value: Any, compute: Any) -> str:
        if id(value) not in memo:
            memo[id(value)] = value, compute(value)
        return memo[id(value)][1]

    def of(self, value: Any) -> str:
        if isinstance(value, _PLAIN) or value is Ellipsis:
            return repr(value)
        if isinstance(value, np.ndarray | np.generic):
            return self._array(np.asarray(value))
        if isinstance(value, tuple):
            return _digest(getattr(value, "_fields", ()), [self.of(item) for item in value])
        if isinstance(value, Stage):
            return self._remembered(self._stages, value, self._stage)
        if isinstance(value, Call):
            return _digest(self.of(value.function), self.of(value.captured))
        if isinstance(value, Function):
            return _digest(self._graph(value.graph), self.of(value.arguments), self.of(value.result))
        if isinstance(value, Graph):
            return self._graph(value)
        if isinstance(value, Recipe):
            return _digest(value.kind.__name__, self._parameters(value.kind, value.parameters))
        if isinstance(value, Structure):
            return _digest([(path, repr(leaf)) for path, leaf in nest.flatten_with_paths(value.spec)])
        if isinstance(value, TypeSpec):
            return repr(value)
        if isinstance(value, Cell):
            return _array_digest(np.asarray(value.value))
        if isinstance(value, OptionalValue):
            return _digest("optional", self.of(value.values))
        if callable(value) and not self._depth:
            return self._remembered(self._lasting, value, self._object)
        return self._object(value)

    def _array(self, array: np.ndarray) -> str:
        if array.dtype == object and not all(type(item) is bytes for item in array.flat):
            return self._object(array.tolist())
        if array.size < 1024 or self._depth:
            return _array_digest(array)
        return self._remembered(self._lasting, array, _array_digest)

    def _parameters(self, kind: type, parameters: Iterable[tuple[str, Any]]) -> list[tuple[str, str]]:
        ignored = getattr(kind, "not_fingerprinted", ())
        return [(name, self.of(value)) for name, value in parameters if name not in ignored]

    def _stage(self, stage: Stage) -> str:
        return _digest(type(stage).__name__, self._parameters(type(stage), stage.parameters().items()))

    def _graph(self, graph: Graph) -> str:
        numbers = {id(tensor): number for number, tensor in enumerate(graph.inputs)}
        lines: list[Any] = [[(tensor.dtype.name, repr(tensor.shape)) for tensor in graph.inputs]]
        for node in live_nodes(graph):
            attrs = [(name, self.of(node.attrs[name])) for name in sorted(node.attrs.keys() - _IMPLIED_ATTRS)]
            lines.append((node.type, [numbers.get(id(tensor)) for tensor in node.inputs], attrs))
            for tensor in node.outputs:
                numbers[id(tensor)] = len(numbers)
        return _digest(lines, [numbers.get(id(tensor)) for tensor in graph.outputs])

    def _object(self, value: Any) -> str:
        if id(value) in self._objects:
            return self._objects[id(value)][1]
        if self._depth >= _MAX_OBJECT_DEPTH:
            return type(value).__name__
        self._objects[id(value)] = value, "cycle"
        self._depth += 1
        digest = _digest(type(value).__name__, self._contents(value))
        self._depth -= 1
        self._objects[id(value)] = value, digest
        return digest

    def _contents(self, value: Any) -> Any:
        if isinstance(value, list | collections.deque):
            return [self.of(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        if isinstance(value, Mapping):
            return [(self.of(key), self.of(item)) for key, item in value.items()]
        if isinstance(value, EagerTensor):
            return self.of(value._value)
        if hasattr(type(value), "_type_spec"):
            return self.of(tuple(nest.flatten(value, expand_composites=True)))
        if dataclasses.is_dataclass(value) and type(value).__module__.startswith("everflow."):
            return [self.of(getattr(value, f.name)) for f in dataclasses.fields(value) if f.compare]
        return [self.of(part) for part in python_code.parts_of(value)]

    def parts(self, root: Stage) -> dict[str, str]:
        """A digest for each parameter of each stage, under a name that a person can read."""
        found: dict[str, str] = {}
        for number, stage in enumerate(_upstream_first(root), 1):
            label = f"stage {number} ({type(stage).__name__})"
            found[label] = ""
            for name, value in stage.parameters().items():
                if name in getattr(stage, "not_fingerprinted", ()) or isinstance(value, Stage):
                    continue
                if isinstance(value, Call):
                    found[f"the {name} of {label}"] = self.of(value.function)
                    found[f"the values captured by the {name} of {label}"] = self.of(value.captured)
                elif not (type(value) is tuple and value and isinstance(value[0], Stage)):
                    found[f"the {name} of {label}"] = _digest(self.of(value))
        return found


def _upstream_first(root: Stage) -> list[Stage]:
    order: dict[int, Stage] = {}

    def visit(stage: Stage) -> None:
        if id(stage) not in order:
            for source in stage.inputs:
                visit(source)
            order[id(stage)] = stage

    visit(root)
    return list(order.values())


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """`number` covers the pipeline but not its files. `parts` tell where two pipelines differ."""

    number: int
    parts: dict[str, str]

    def differences(self, earlier: Mapping[str, str]) -> str:
        names = [name for name in {**self.parts, **earlier} if self.parts.get(name) != earlier.get(name)]
        stages = [name for name in names if name.startswith("stage ")]
        return summary(stages or names) or "the arrangement of the stages"


def summary(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _as_number(digest: str) -> int:
    return int(digest[:16], 16)


def of_pipeline(root: Stage, settings: Mapping[str, Any], lasting: Memo) -> Fingerprint:
    """`settings` are other values on which the stored elements depend."""
    digester = _Digester(lasting)
    extra = {name: _digest(digester.of(value)) for name, value in settings.items()}
    return Fingerprint(_as_number(_digest(digester.of(root), extra)), digester.parts(root) | extra)


def declared_files(root: Stage) -> list[str]:
    """The files that stages name through their `source_files` method."""
    stages = [part for part in walk(root) if isinstance(part, Stage) and hasattr(part, "source_files")]
    return list(dict.fromkeys(os.fsdecode(path) for stage in stages for path in stage.source_files()))


def with_files(root: Stage) -> np.uint64:
    """What `Dataset.fingerprint` gives."""
    versions = [(path, file_use.file_version(path)) for path in declared_files(root)]
    return np.uint64(_as_number(_digest(_Digester({}).of(root), versions)))
