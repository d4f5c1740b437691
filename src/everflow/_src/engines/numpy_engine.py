"""The NumPy engine: a graph as one generated, straight-line Python function over raw values."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.graph import Const, Graph, Node
from everflow._src.core.op import KERNEL_FAULTS, as_value, kernel_error
from everflow._src.core.quiet import quiet_context
from everflow._src.core.static import FOLD_LIMIT, static_value
from everflow._src.core.tensor import EagerTensor, SymbolicTensor, wrap
from everflow._src.engines.analysis import nodes_to_run
from everflow._src.engines.faults import located


class NumpyProgram:
    """Runs any graph on the host, one kernel after another."""

    def __init__(self, graph: Graph) -> None:
        writer = _Writer(graph)
        exec(compile("\n".join(writer.lines), "<everflow graph>", "exec"), writer.constants)
        self._function = writer.constants.pop("run")
        self._calls = writer.calls
        self._kinds = [tensor.dtype for tensor in graph.outputs]

    def run(self, inputs: Sequence[EagerTensor]) -> list[EagerTensor]:
        return list(map(wrap, self.run_values([tensor._value for tensor in inputs]), self._kinds))

    def run_values(self, values: Sequence[Any]) -> Sequence[Any]:
        try:
            return quiet_context().run(self._function, *values)
        except (*KERNEL_FAULTS, errors.OpError) as fault:
            raise self._explained(fault) from fault.__cause__

    def _explained(self, fault: Exception) -> BaseException:
        """The error for a kernel's fault. The generated function's frame tells the node and its inputs."""
        assert fault.__traceback__ is not None
        entry = fault.__traceback__.tb_next
        if entry is None or entry.tb_lineno not in self._calls:
            return fault
        node, names = self._calls[entry.tb_lineno]
        if isinstance(fault, errors.OpError):
            return located(fault, node)
        frame = entry.tb_frame
        scope = {**frame.f_globals, **frame.f_locals}
        inputs = [wrap(scope[name], tensor.dtype) for name, tensor in zip(names, node.inputs, strict=True)]
        return located(kernel_error(node.definition, fault, inputs, node.attrs), node)


class _Writer:
    """Writes the function. Its text holds only numbered names: all else is reached through `constants`."""

    def __init__(self, graph: Graph) -> None:
        self.constants: dict[str, Any] = {
            "as_value": as_value,
            "string": dtypes.string,
            "has_room": _has_room,
        }
        self.calls: dict[int, tuple[Node, list[str]]] = {}  # by line number
        self._names: dict[int, str] = {}
        self._constant_names: dict[int, str] = {}
        self.lines = [f"def run({_listed([self._define(tensor) for tensor in graph.inputs])}):"]

        nodes = [node for node in nodes_to_run(graph) if node.definition is not Const]
        last_use = {id(tensor): node for node in nodes for tensor in (*node.outputs, *node.inputs)}
        for tensor in graph.outputs:
            last_use.pop(id(tensor), None)
        private = _private_arrays(nodes)
        for node in nodes:
            finished = [
                tensor for tensor in (*node.inputs, *node.outputs) if last_use.get(id(tensor)) is node
            ]
            self._write_call(node, spare=private.intersection(map(id, finished)))
            self._write_release(finished)
        self.lines.append(f" return ({_listed([self._name(tensor) for tensor in graph.outputs])})")

    def _define(self, tensor: SymbolicTensor) -> str:
        return self._names.setdefault(id(tensor), f"v{len(self._names)}")

    def _constant(self, value: Any) -> str:
        name = self._constant_names.setdefault(id(value), f"c{len(self._constant_names)}")
        self.constants[name] = value
        return name

    def _name(self, tensor: SymbolicTensor) -> str:
        if id(tensor) in self._names:
            return self._names[id(tensor)]
        is_const = tensor.op.definition is Const
        return self._constant(tensor.op.attrs["value"] if is_const else static_value(tensor))

    def _write_call(self, node: Node, spare: set[int]) -> None:
        """`spare` has the tensors whose arrays nothing needs after this node."""
        op = node.definition
        kernel = functools.partial(op.host_kernel, **node.attrs) if node.attrs else op.host_kernel
        arguments = [self._name(tensor) for tensor in node.inputs]
        call = f"{self._constant(kernel)}({', '.join([*arguments, *self._overwritten(node, spare)])})"
        results = [self._define(tensor) for tensor in node.outputs]
        if results:
            call = f"{results[0] if op.single_output else _listed(results)} = {call}"
        self.lines.append(f" {call}")
        self.calls[len(self.lines)] = (node, arguments)
        for name, tensor in zip(results, node.outputs, strict=True):
            if tensor.dtype is dtypes.string:
                self.lines.append(f" {name} = as_value({name}, string)")

    def _overwritten(self, node: Node, spare: set[int]) -> list[str]:
        """The `out` argument, if any, with which a ufunc reuses an input's memory, still in the cache."""
        if not _is_ufunc(node):
            return []
        (result,) = node.outputs
        for tensor in node.inputs:
            fits = tensor.dtype is result.dtype and tensor.shape.is_compatible_with(result.shape)
            if fits and id(tensor) in spare and result.dtype.is_floating and _may_be_large(tensor):
                other = node.inputs[-1] if node.inputs[0] is tensor else node.inputs[0]
                name, shapes = self._name(tensor), f"{self._name(tensor)}.shape, {self._name(other)}.shape"
                return [f"out={name} if has_room({shapes}) else None"]
        return []

    def _write_release(self, tensors: list[SymbolicTensor]) -> None:
        names = {self._names[id(t)]: None for t in tensors if id(t) in self._names and _may_be_large(t)}
        if names:
            self.lines.append(f" del {', '.join(names)}")


@functools.lru_cache(maxsize=1024)
def _has_room(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether an array can hold its broadcast with another. Static shapes may be unknown, or untrue."""
    pairs = zip(shape[::-1], other[::-1], strict=False)
    return bool(shape) and len(other) <= len(shape) and all(size in (own, 1) for own, size in pairs)


def _is_ufunc(node: Node) -> bool:
    kernel = node.definition.numpy
    return isinstance(kernel, np.ufunc) and kernel.signature is None and kernel.nin <= 2 and kernel.nout == 1


def _private_arrays(nodes: Sequence[Node]) -> set[int]:
    """The tensors whose arrays are new, and of which no op keeps a reference or a view."""
    private: set[int] = set()
    for node in nodes:
        if _is_ufunc(node) or node.definition.allocates:
            private.update(map(id, node.outputs))
        else:
            private.difference_update(map(id, node.inputs))
    return private


def _listed(names: Sequence[str]) -> str:
    return "".join(f"{name}," for name in names)


def _may_be_large(tensor: SymbolicTensor) -> bool:
    count = tensor.shape.num_elements()
    return count is None or count > FOLD_LIMIT or tensor.dtype in (dtypes.variant, dtypes.string)
