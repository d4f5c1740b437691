"""Moves tensors and cells to compiled code and back.

A small step spends much of its time here, so the moves are written out as straight-line Python. Its text
has only numbered names.
"""

from __future__ import annotations

import contextlib
import itertools
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.graph import Graph
from everflow._src.core.handles import Cell
from everflow._src.core.tensor import DeviceTensor, EagerTensor, wrap
from everflow._src.engines import devices, runtime
from everflow._src.engines.compiler import Compiled
from everflow._src.engines.lowering import Interface, Layout

Step: TypeAlias = Callable[[Sequence[EagerTensor], Sequence[Cell]], list[EagerTensor] | None]
"""From the inputs, and the cells among them, to the outputs. It gives None, with nothing changed, if NumPy
must run the graph to say what is wrong."""

# A step reads cells when it starts and writes them when it ends, so steps that write take turns.
_VARIABLES_LOCK = threading.RLock()
_stream_locks: weakref.WeakKeyDictionary[Cell, Any] = weakref.WeakKeyDictionary()


def lock_of(interface: Interface, layout: Layout) -> Any:
    if not layout.written:
        return contextlib.nullcontext()
    own = layout.written[0] - len(interface.resource_positions)
    if own < 0:
        return _VARIABLES_LOCK
    return _stream_locks.setdefault(list(interface.own_cells.values())[own], threading.RLock())


def make_step(graph: Graph, interface: Interface, compiled: Compiled, device: Any) -> Step:
    layout = compiled.layout
    scope: dict[str, Any] = {
        "call": runtime.quickest_call(compiled.call),
        "lock": lock_of(interface, layout),
        "asarray": np.asarray,
        # On a CPU the array's memory can be read directly, in half the time.
        "read": struct.Struct(f"{1 + len(layout.beside_flag)}f").unpack
        if device.platform == "cpu"
        else np.asarray,
        "wrap": wrap,
        "DeviceTensor": DeviceTensor,
        "single": np.float32,
        "float32": dtypes.float32,
        "explained": _explained,
    }
    scope.update((f"slot{i}", _Slot(device, *kind)) for i, kind in enumerate(interface.types))
    scope.update((f"kind{i}", tensor.dtype) for i, tensor in enumerate(graph.outputs))
    scope.update((f"handle{i}", tensor._handle) for i, tensor in enumerate(graph.outputs))
    given = len(interface.resource_positions)
    scope.update((f"cell{i}", cell) for i, cell in enumerate(interface.own_cells.values(), given))

    attempt = _argument_lines(interface)
    attempt.append(f"results = call({', '.join(f'a{i}' for i in range(len(interface.types)))})")
    if layout.checked:
        attempt += ["scalars = read(results[-1])", "if not scalars[0]: return None"]
    written = enumerate(layout.written, -len(layout.written) - layout.checked)
    lines = [
        "def step(inputs, cells):",
        f" [{', '.join(f'cell{i}' for i in range(given))}] = cells",
        " with lock:",
        "  try:",
        *(f"   {line}" for line in attempt),
        # A shape that `set_shape` promised is untrue, or jit is disabled.
        "  except (TypeError, ValueError): return None",
        "  except RuntimeError as fault: raise explained(fault) from None",
        *(f"  cell{slot}.store_on_device(results[{position}])" for position, slot in written),
        f" return [{', '.join(_output_texts(graph, layout))}]",
    ]
    exec(compile("\n".join(lines), "<everflow step>", "exec"), scope)
    step: Step = scope.pop("step")
    return step


def _argument_lines(interface: Interface) -> list[str]:
    sources = [(f"inputs[{i}]", "device_value", "of_tensor") for i in interface.array_positions]
    sources += [(f"cell{i}", "forms[1]", "of_cell") for i in range(len(interface.types) - len(sources))]
    lines = [
        f"if (a{i} := {source}.{field}) is None: a{i} = slot{i}.{method}({source})"
        for i, (source, field, method) in enumerate(sources)
    ]
    if devices.gpus():
        lines += [f"a{i} = slot{i}.placed(a{i})" for i in range(len(sources))]
    return lines


def _output_texts(graph: Graph, layout: Layout) -> list[str]:
    items, results = iter(layout.outputs), (f"results[{i}]" for i in itertools.count())
    scalars = {position: index for index, position in enumerate(layout.beside_flag, 1)}
    texts = []
    for i, tensor in enumerate(graph.outputs):
        if i in scalars:
            texts.append(f"wrap(single(scalars[{scalars[i]}]), float32)")
        elif (item := next(items)) is None:
            texts.append(f"DeviceTensor({next(results)}, kind{i})")
        elif tensor.dtype is dtypes.resource:
            texts.append(f"wrap(cell{item}, kind{i})")
        else:
            arrays = ", ".join(f"asarray({result})" for result in itertools.islice(results, item))
            texts.append(f"wrap(handle{i}.from_arrays([{arrays}]), kind{i})")
    return texts


def _explained(fault: RuntimeError) -> errors.OpError:
    kind = errors.ResourceExhaustedError if "RESOURCE_EXHAUSTED" in str(fault) else errors.InternalError
    return errors.fail(kind, str(fault))


class _Slot:
    """Puts what goes into one argument on the device."""

    def __init__(self, device: Any, shape: tuple[int, ...], dtype: Any) -> None:
        self._device = device
        self._transfer = runtime.transfer_to(device, shape, dtype)
        self._last_seen = 0

    def of_tensor(self, tensor: EagerTensor) -> Any:
        """The tensor keeps its copy if it comes twice running, unlike a batch."""
        array = getattr(tensor, "_device_copy", None)
        if array is None:
            array = self._transfer(tensor._value)
            if self._last_seen == id(tensor):
                vars(tensor)["_device_copy"] = array
            self._last_seen = id(tensor)
        return array

    def of_cell(self, cell: Cell) -> Any:
        forms, value = cell.forms, cell.value
        array = self._transfer(value)
        if forms[0] is value:  # unless another thread has just changed it
            forms[1] = array
            if self._device.platform == "cpu":
                forms[0] = None  # the device's copy serves the host too
        return array

    def placed(self, array: Any) -> Any:
        return array if array.device is self._device else self._transfer(array)
