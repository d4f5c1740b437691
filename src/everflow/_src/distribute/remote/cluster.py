"""The devices of a cluster, and the rules for which of them an op runs on."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.dtypes import DType
from everflow._src.core.graph import Graph
from everflow._src.core.op import Op
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import HOST_DEVICE, EagerTensor
from everflow._src.distribute.remote.packed import COMPOSITE_DEVICE, PackedTensor
from everflow._src.distribute.remote.sessions import Session, Task
from everflow._src.distribute.remote.tensors import remote_cell
from everflow._src.engines.devices import has_cuda_plugin
from everflow._src.ops.random_seed import OpStream
from everflow._src.runtime import placement

_PLAIN = (type(None), int, float, complex, str, bytes, np.ndarray, np.generic, DType, TensorShape, OpStream)
_PASS_ANY_HANDLE = frozenset({"Identity", "IdentityN", "StopGradient", "FakeParam"})
# The variants of these are values, which can be copied. Those of others are such things as datasets.
_TAKE_VALUE_VARIANTS = ("TensorList", "EmptyTensorList", "Optional", "AddN", "ZerosLike")


def task_name(job: str, index: int) -> str:
    return f"/job:{job}/replica:0/task:{index}"


def task_of(device: str) -> str:
    return device.partition("/device:")[0]


_THIS_PROCESS = task_of(HOST_DEVICE)


def is_local(device: str) -> bool:
    return task_of(device) == _THIS_PROCESS


class Cluster:
    """`tasks` are the other processes, by name. This one also goes by `job` and `index`."""

    def __init__(self, tasks: Mapping[str, Task], job: str = "localhost", index: int = 0) -> None:
        self.tasks = tasks
        self._job, self._index = job, index
        self._named = functools.lru_cache(maxsize=256)(self._find)

    def session(self, device: str) -> Session:
        return self.tasks[task_of(device)].session()

    def resolve(self, request: str) -> str:
        """The full name of the device that serves a request."""
        if not request and not has_cuda_plugin():
            return HOST_DEVICE  # the commonest case, in a fraction of the time
        name, is_remote = self._named(request)
        return name if is_remote else placement.resolve(name)

    def _find(self, request: str) -> tuple[str, bool]:
        spec = placement.parse(request)
        job = spec.job or self._job
        index = spec.task
        if index is None:
            known = [
                placement.parse(name).task or 0 for name in self.tasks if name.startswith(f"/job:{job}/")
            ]
            index = self._index if job == self._job else min(known, default=0)
        name = task_name(job, index)
        if not spec.replica and name in (_THIS_PROCESS, task_name(self._job, self._index)):
            return spec.replace(job=None, replica=None, task=None).to_string(), False
        offered = self.tasks[name].devices if name in self.tasks and not spec.replica else []
        for kind in [spec.device_type] if spec.device_type else ["GPU", "CPU"]:
            if (device := f"{name}/device:{kind}:{spec.device_index or 0}") in offered:
                return device, True
        known_names = ", ".join(offered or self.tasks) or "no other task"
        message = f"{request} is an unknown device. The cluster has {known_names}."
        raise errors.fail(errors.InvalidArgumentError, message)

    def place(self, request: str, homes: Iterable[str | None], can_travel: bool) -> str:
        """An op goes where it is asked to, unless it has a resource elsewhere or can only run here."""
        device = self.resolve(request)
        by_task = {task_of(home): home for home in homes if home and home != COMPOSITE_DEVICE}
        if not can_travel or len(by_task) > 1 or _THIS_PROCESS in by_task:
            return device if is_local(device) else placement.resolve("")
        return device if not by_task or task_of(device) in by_task else by_task.popitem()[1]


def home_of(tensor: EagerTensor) -> str | None:
    """The device that an input ties its ops to, or None where it can be copied to any."""
    if isinstance(tensor, PackedTensor):
        return COMPOSITE_DEVICE
    if tensor.dtype is not dtypes.resource:
        return None
    cell = remote_cell(tensor)
    if cell is None:
        return HOST_DEVICE
    cell.held.session.check()
    return cell.device


def can_travel(op: Op, attrs: Mapping[str, Any], takes: Sequence[DType], gives: Sequence[DType]) -> bool:
    """False for an op that is tied to this process, by Python code or by state other than a variable."""
    if op.name not in _PASS_ANY_HANDLE:
        if dtypes.resource in gives or op.name == "_AllReduce":
            return False
        if dtypes.variant in (*takes, *gives) and not op.name.startswith(_TAKE_VALUE_VARIANTS):
            return False
    return op.name == "FakeParam" or all(map(_is_plain, attrs.values()))


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, _PLAIN)


def seeded_streams(values: Iterable[Any]) -> Iterator[OpStream]:
    """Those among attribute values, and in their graphs. A server has unseeded streams of its own."""
    for value in values:
        if isinstance(value, OpStream) and value.belongs_to_call_site:
            yield value
        elif isinstance(value, Graph):
            for node in value.nodes:
                yield from seeded_streams(node.attrs.values())
        elif type(value) is tuple:
            yield from seeded_streams(value)
