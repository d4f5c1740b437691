"""Runs a graph that XLA takes whole."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.graph import Graph
from everflow._src.core.handles import Cell
from everflow._src.core.state import state
from everflow._src.core.tensor import DeviceTensor, EagerTensor, wrap
from everflow._src.engines import collectives, devices, runtime
from everflow._src.engines.activity import Account
from everflow._src.engines.analysis import is_collective, nodes_to_run
from everflow._src.engines.compiler import Compiled, compile_cluster
from everflow._src.engines.lowering import Interface
from everflow._src.engines.numpy_engine import NumpyProgram
from everflow._src.storage import disk_cache

# A step reads cells when it starts and writes them when it ends, so steps that write take turns.
_VARIABLES_LOCK = threading.RLock()
_stream_locks: weakref.WeakKeyDictionary[Cell, Any] = weakref.WeakKeyDictionary()


class Cluster:
    """Compiles for each device and each pattern of aliased variables that it meets."""

    def __init__(self, graph: Graph, account: Account) -> None:
        self._graph = graph
        self._account = account
        self.function = account.function
        self._interface = Interface(graph)
        self._resource_positions = self._interface.resource_positions
        self._programs: dict[Any, _Program | None] = {}
        self._compiling = threading.RLock()
        self._has_choice = devices.has_cuda_plugin()
        requests = {node.device for node in nodes_to_run(graph)}
        self._request = requests.pop() if len(requests) == 1 else ""

    @functools.cached_property
    def _on_host(self) -> NumpyProgram:
        return NumpyProgram(self._graph)

    def run(self, inputs: Sequence[EagerTensor]) -> Sequence[EagerTensor]:
        if not runtime.usable:
            return self._on_host.run(inputs)
        cells = [inputs[i]._value for i in self._resource_positions]
        key: Any = state.device if self._has_choice else ""
        if len(set(cells)) != len(cells):
            key = (key, _aliases(cells))
        try:
            program = self._programs[key]
        except KeyError:
            return self._compile_and_run(key, cells, inputs)
        outputs = None if program is None else program.run(inputs, cells)
        return self._on_host.run(inputs) if outputs is None else outputs

    def _compile_and_run(self, key: Any, cells: list[Cell], inputs: Sequence[EagerTensor]) -> Any:
        device = devices.choose(self._request or state.device)
        disk_cache.max_bytes()  # a bad setting is the user's to hear of, and no fault of the compiler
        with self._compiling:
            if key not in self._programs:
                start = time.perf_counter_ns()
                try:
                    compiled = compile_cluster(self._graph, self._interface, _aliases(cells), device)
                except Exception as fault:
                    return self._run_uncompiled(key, inputs, fault)
                kind = _CollectiveProgram if any(map(is_collective, self._graph.nodes)) else _Program
                self._programs[key] = kind(self._graph, self._interface, compiled, device)
                self._account.report((time.perf_counter_ns() - start) // 1000, compiled.from_cache)
        return self.run(inputs)

    def _run_uncompiled(self, key: Any, inputs: Sequence[EagerTensor], fault: Exception) -> Any:
        # If the fault is the input's, this raises it in TensorFlow's words.
        outputs = self._on_host.run(inputs)
        # A kernel may rightly refuse its input in a branch that was not taken.
        has_branches = any(node.subgraphs for node in self._graph.nodes)
        self._account.give_up(fault, excusable=has_branches and isinstance(fault, ValueError | IndexError))
        self._programs[key] = None
        return outputs


def _aliases(cells: Sequence[Cell]) -> tuple[int, ...]:
    first: dict[Cell, int] = {}
    return tuple(first.setdefault(cell, slot) for slot, cell in enumerate(cells))


class _Program:
    """Compiled code, and the moving of tensors and cells to and from it."""

    def __init__(self, graph: Graph, interface: Interface, compiled: Compiled, device: Any) -> None:
        layout = compiled.layout
        self._call = compiled.call.__call__  # a bound method is quicker to call
        self._device = device
        self._checks_placement = bool(devices.gpus())
        self._array_positions = interface.array_positions
        self._own_cells = list(interface.own_cells.values())
        self._transfers = [runtime.transfer_to(device, *kind) for kind in interface.types]
        self._last_seen = [0] * len(interface.array_positions)
        others = [tensor for i, tensor in enumerate(graph.outputs) if i not in layout.beside_flag]
        self._outputs = list(zip(others, layout.outputs, strict=True))
        self._kinds = [tensor.dtype for tensor in others]
        self._beside_flag = list(enumerate(layout.beside_flag, 1))
        self._only_arrays = all(item is None for item in layout.outputs)
        self._checked = layout.checked
        self._written = list(enumerate(layout.written, -len(layout.written) - layout.checked))
        self._lock: Any = contextlib.nullcontext()
        if layout.written:
            own = layout.written[0] - len(interface.resource_positions)
            self._lock = (
                _VARIABLES_LOCK
                if own < 0
                else _stream_locks.setdefault(self._own_cells[own], threading.RLock())
            )

    def run(self, inputs: Sequence[EagerTensor], cells: list[Cell]) -> list[EagerTensor] | None:
        """The outputs, or None, with nothing changed, if NumPy must run the step to say what is wrong."""
        cells += self._own_cells
        with self._lock:
            try:
                results = self._call(*self._arrays(inputs, cells))
                if self._checked and not (scalars := np.asarray(results[-1]))[0]:
                    return None
            except (TypeError, ValueError):  # a shape that `set_shape` promised is untrue, or jit is disabled
                return None
            except RuntimeError as fault:
                kind = (
                    errors.ResourceExhaustedError
                    if "RESOURCE_EXHAUSTED" in str(fault)
                    else errors.InternalError
                )
                raise errors.fail(kind, str(fault)) from None
            for position, slot in self._written:
                cells[slot].store_on_device(results[position])
        outputs: list[EagerTensor]
        if self._only_arrays:
            outputs = list(map(DeviceTensor, results, self._kinds))
        else:
            outputs = self._mixed_outputs(results, cells)
        for index, position in self._beside_flag:
            outputs.insert(position, wrap(scalars[index], dtypes.float32))
        return outputs

    def _arrays(self, inputs: Sequence[EagerTensor], cells: list[Cell]) -> list[Any]:
        arrays: list[Any] = []
        for position in self._array_positions:
            array = inputs[position].device_value
            arrays.append(self._transferred(inputs[position], len(arrays)) if array is None else array)
        for cell in cells:
            forms = cell.forms
            array = forms[1]
            if array is None:
                value = cell.value
                array = self._transfers[len(arrays)](value)
                if forms[0] is value:  # unless another thread has just changed it
                    forms[1] = array
                    if self._device.platform == "cpu":
                        forms[0] = None  # the device's copy serves the host too
            arrays.append(array)
        if self._checks_placement:
            return [
                array if array.device is self._device else transfer(array)
                for array, transfer in zip(arrays, self._transfers, strict=True)
            ]
        return arrays

    def _transferred(self, tensor: EagerTensor, slot: int) -> Any:
        """A host tensor on the device. It keeps the copy if it comes twice running, unlike a batch."""
        array = getattr(tensor, "_device_copy", None)
        if array is None:
            array = self._transfers[slot](tensor._value)
            if self._last_seen[slot] == id(tensor):
                vars(tensor)["_device_copy"] = array
            self._last_seen[slot] = id(tensor)
        return array

    def _mixed_outputs(self, results: list[Any], cells: list[Cell]) -> list[EagerTensor]:
        remaining = iter(results)
        outputs: list[EagerTensor] = []
        for tensor, item in self._outputs:
            if item is None:
                outputs.append(DeviceTensor(next(remaining), tensor.dtype))
            elif tensor.dtype is dtypes.resource:
                outputs.append(wrap(cells[item], tensor.dtype))
            else:
                arrays = [np.asarray(next(remaining)) for _ in range(item)]
                outputs.append(wrap(tensor._handle.from_arrays(arrays), tensor.dtype))
        return outputs


class _CollectiveProgram(_Program):
    """Code that meets other workers, which a second run on NumPy must not do again."""

    def __init__(self, graph: Graph, interface: Interface, compiled: Compiled, device: Any) -> None:
        super().__init__(graph, interface, compiled, device)
        self._graph = graph

    def run(self, inputs: Sequence[EagerTensor], cells: list[Cell]) -> list[EagerTensor]:
        with self._lock, collectives.group().compiled_step():
            outputs = super().run(inputs, cells)
            return NumpyProgram(self._graph).run(inputs) if outputs is None else outputs
