"""Turns a specialised graph into jax operations."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.graph import Const, Graph, Node
from everflow._src.core.handles import Cell
from everflow._src.core.lowering import active
from everflow._src.core.static import FOLD_LIMIT, static_value
from everflow._src.core.tensor import SymbolicTensor
from everflow._src.engines import loop_weights
from everflow._src.engines.analysis import all_nodes, is_known, nodes_to_run, static_inputs
from everflow._src.engines.fusion import Fusions, KernelCall
from everflow._src.kernels import ffi
from everflow._src.kernels.contraction import Terms
from everflow._src.kernels.plan import Plan

_NOT_ARRAYS = (dtypes.resource, dtypes.variant)
# XLA fuses a chain of light ops into one kernel, in a time that grows with the square of its length.
_LONGEST_CHAIN = 48
# These do nothing to their kernel's result but reshape it.
_RESHAPED_PRODUCTS = ("BatchMatMulV2", "Einsum")


class Interface:
    """What a cluster's compiled code takes: some inputs as arrays, then the contents of cells."""

    def __init__(self, graph: Graph) -> None:
        used = {id(tensor) for node in nodes_to_run(graph) for tensor in node.inputs}
        used.update(map(id, graph.outputs))
        inputs = [(i, tensor) for i, tensor in enumerate(graph.inputs) if id(tensor) in used]
        self.array_positions = [i for i, tensor in inputs if tensor.dtype is not dtypes.resource]
        self.resource_positions = [i for i, tensor in inputs if tensor.dtype is dtypes.resource]
        # Cells in attributes, and one for each large constant, which would slow the compiler down.
        self.own_cells: dict[int, Cell] = {}
        for node in all_nodes(graph):
            self.own_cells.update((id(cell), cell) for cell in _attribute_cells(node))
        for value in _large_constants(graph):
            self.own_cells.setdefault(id(value), Cell(value))

        inputs_by_position = dict(inputs)
        arrays = [inputs_by_position[i] for i in self.array_positions]
        handles = [inputs_by_position[i]._handle for i in self.resource_positions]
        self.types = [(tuple(item.shape), np.dtype(item.dtype.numpy)) for item in (*arrays, *handles)]
        self.types += [(cell.stored.shape, cell.stored.dtype) for cell in self.own_cells.values()]


def _attribute_cells(node: Node) -> list[Cell]:
    groups = (value if type(value) is tuple else (value,) for value in node.attrs.values())
    return [item for group in groups for item in group if isinstance(item, Cell)]


def _may_fuse(node: Node) -> bool:
    is_light = node.definition.flops is None and not node.subgraphs
    return is_light and not any(tensor.dtype in _NOT_ARRAYS for tensor in node.outputs)


def _is_float_scalar(tensor: SymbolicTensor) -> bool:
    return tensor.dtype is dtypes.float32 and tensor.shape.rank == 0


def _large_constants(graph: Graph) -> Iterator[Any]:
    nodes = nodes_to_run(graph)
    for tensor in (*(tensor for node in nodes for tensor in node.inputs), *graph.outputs):
        if is_known(tensor) and tensor._known.size > FOLD_LIMIT:
            yield tensor._known
    for node in nodes:
        for subgraph in node.subgraphs:
            yield from _large_constants(subgraph)


@dataclasses.dataclass
class Layout:
    """What compiled code gives: the outputs' arrays, the new contents of cells, then the check's flag."""

    # For each output but those `beside_flag`: None for an array, its cell's slot for a resource, and its
    # count of arrays for a variant.
    outputs: list[int | None] = dataclasses.field(default_factory=list)
    written: list[int] = dataclasses.field(default_factory=list)  # slots of cells
    checked: bool = False
    # The outputs that lie after the flag in its array, and not in their own.
    beside_flag: list[int] = dataclasses.field(default_factory=list)


class XlaLowering:
    """The `Lowering` that `xla` rules see. It stands a proxy, which holds a traced array, for each cell."""

    jax: Any
    jnp: Any
    lax: Any
    node: Node

    def __init__(self, graph: Graph, interface: Interface, aliases: Sequence[int], platform: str) -> None:
        import jax

        self.jax, self.jnp, self.lax = jax, jax.numpy, jax.lax
        self.platform = platform
        self.has_kernels = platform == "cpu" and ffi.available()
        self.layout = Layout()
        self.ok = Cell(np.True_)
        self._graph = graph
        self._interface = interface
        self._aliases = aliases  # for each resource, the first slot that has the same cell
        self._proxies: list[Cell] = []
        self._own_proxies: dict[int, Cell] = {}
        self._kernel_call: tuple[KernelCall | None, Any] = None, None  # the latest, and what it gave
        # By the id of a transpose: its source, its order, and itself, so that the id stays its own.
        self._transposes: dict[int, tuple[Any, Any, Any]] = {}
        self._packed: loop_weights.Packed = {}

    def run(self, *arrays: Any) -> list[Any]:
        """The whole cluster, as a function for jax to trace."""
        interface = self._interface
        contents = arrays[len(interface.array_positions) :]
        variables = [Cell(None) for _ in interface.resource_positions]
        self._own_proxies = {key: copy.copy(cell) for key, cell in interface.own_cells.items()}
        self._proxies = [*variables, *self._own_proxies.values()]
        for proxy, array in zip(self._proxies, contents, strict=True):
            proxy.value = array
        values = dict(zip(interface.array_positions, arrays, strict=False))
        values.update(zip(interface.resource_positions, (variables[i] for i in self._aliases), strict=True))

        outer, active.lowering = active.lowering, self
        try:
            outputs = self.call(self._graph, [values.get(i) for i in range(len(self._graph.inputs))])
        finally:
            active.lowering = outer

        if self.layout.checked and self.platform == "cpu":
            # The flag is read at once anyway, and each array costs as much as a tiny step's work.
            self.layout.beside_flag = [i for i, x in enumerate(self._graph.outputs) if _is_float_scalar(x)]
        results = self._flat_outputs(outputs)
        for slot, (proxy, array) in enumerate(zip(self._proxies, contents, strict=True)):
            if proxy.value is not array:
                self.layout.written.append(slot)
                results.append(proxy.value)
        if self.layout.checked:
            scalars = [self.ok.value, *(outputs[i] for i in self.layout.beside_flag)]
            results.append(self.jnp.stack([self.jnp.asarray(x, np.float32) for x in scalars]))
        return results

    def _flat_outputs(self, outputs: Sequence[Any]) -> list[Any]:
        results = []
        for i, (tensor, value) in enumerate(zip(self._graph.outputs, outputs, strict=True)):
            if i in self.layout.beside_flag:
                continue
            if tensor.dtype is dtypes.resource:
                self.layout.outputs.append(self._proxies.index(value))
            elif tensor.dtype is dtypes.variant:
                arrays = tensor._handle.to_arrays(value)
                self.layout.outputs.append(len(arrays))
                results += arrays
            else:
                self.layout.outputs.append(None)
                results.append(value)
        return results

    def require(self, holds: Any) -> None:
        if isinstance(holds, bool | np.bool_ | np.ndarray) and np.all(holds):
            return
        self.layout.checked = True
        self.ok.value = self.jnp.all(holds) & self.ok.value

    def call(self, graph: Graph, values: Sequence[Any]) -> list[Any]:
        known = {id(tensor): value for tensor, value in zip(graph.inputs, values, strict=True)}
        caller = vars(self).get("node")
        chains: dict[Node, int] = {}
        nodes = nodes_to_run(graph)
        fusions = Fusions(graph, nodes)
        for node in nodes:
            static = static_inputs(node)
            inputs = [
                static_value(tensor) if i in static else self._value(tensor, known)
                for i, tensor in enumerate(node.inputs)
            ]
            results = fusions.lowered(node, inputs)
            if results is None:
                self._kernel_call = None, None
                results = self._lowered(node, inputs)
                call, output = self._kernel_call
                if call and results and (results[0] is output or node.type in _RESHAPED_PRODUCTS):
                    fusions.note(node.outputs[0], call)
                if node.type == "Transpose" and results[0] is not inputs[0]:
                    self._transposes[id(results[0])] = inputs[0], inputs[1], results[0]
            if _may_fuse(node):
                chains[node] = 1 + max([chains.get(tensor.op, 0) for tensor in node.inputs], default=0)
                if chains[node] == _LONGEST_CHAIN:
                    results, chains[node] = self.lax.optimization_barrier(results), 0
            known.update(zip(map(id, node.outputs), results, strict=True))
        vars(self)["node"] = caller
        return [self._value(tensor, known) for tensor in graph.outputs]

    def run_plan(self, plan: Plan, *inputs: Any, terms: Terms | None = None) -> Any:
        call = KernelCall(plan, inputs, terms=terms)
        for position, value in enumerate(inputs):
            if id(value) in self._transposes:
                call = call.reading_in_place(position, *self._transposes[id(value)][:2]) or call
        output = ffi.call(call.plan, *call.inputs).reshape(plan.output_shape)
        self._kernel_call = call, output
        return output

    @contextlib.contextmanager
    def repeating(self, body: Graph, values: Sequence[Any]) -> Iterator[None]:
        outer = self._packed
        if self.has_kernels:
            arrays = [value.value if isinstance(value, Cell) else value for value in values]
            self._packed = loop_weights.packed(self.jnp, body, arrays) | outer
        try:
            yield
        finally:
            self._packed = outer

    def panels_of(self, matrix: Any, transposed: bool) -> Any:
        return self._packed.get((id(matrix), transposed), [None])[0]

    def _value(self, tensor: SymbolicTensor, known: dict[int, Any]) -> Any:
        if id(tensor) not in known or (known[id(tensor)] is None and is_known(tensor)):
            proxy = self._own_proxies.get(id(tensor._known))
            known[id(tensor)] = self.jnp.asarray(tensor._known) if proxy is None else proxy.value
        return known[id(tensor)]

    def _lowered(self, node: Node, inputs: list[Any]) -> list[Any]:
        op = node.definition
        if op is Const:
            return [self.jnp.asarray(node.attrs["value"])]
        self.node = node
        attrs = {name: self._proxied(value) for name, value in node.attrs.items()}
        if op.xla is not None:
            result = op.xla(self, *inputs, **attrs)
        else:
            assert op.kernel is not None
            result = op.kernel(self.jnp, *inputs, **attrs)
        results = (result,) if op.single_output else () if result is None else result
        return [self._conformed(value, tensor) for value, tensor in zip(results, node.outputs, strict=True)]

    def _proxied(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._proxied, value))
        return self._own_proxies[id(value)] if isinstance(value, Cell) else value

    def _conformed(self, value: Any, tensor: SymbolicTensor) -> Any:
        if tensor.dtype in _NOT_ARRAYS:
            return value
        if not isinstance(value, self.jax.Array) or value.dtype != tensor.dtype.numpy or value.weak_type:
            value = self.jnp.asarray(value, tensor.dtype.numpy)
        if value.shape != tensor.shape._dims:
            raise ValueError(
                f"{tensor.op.type} gave shape {value.shape}, where its rule says {tensor.shape}."
            )
        return value

    def cells_written(self, graph: Graph, values: Sequence[Any]) -> list[Cell]:
        effects = (node for node in all_nodes(graph) if node.definition.stateful)
        if all(node.definition.reads_only for node in effects):
            return [self.ok]
        cells = [self.ok, *self._proxies]
        before = [cell.value for cell in cells]

        def trial() -> None:
            self.call(graph, values)

        self.jax.eval_shape(trial)
        written = [cell for cell, value in zip(cells, before, strict=True) if cell.value is not value]
        for cell, value in zip(cells, before, strict=True):
            cell.value = value
        return list(dict.fromkeys([self.ok, *written]))
