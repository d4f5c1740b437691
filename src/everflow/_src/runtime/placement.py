"""Running one eager op on the device that `tf.device` names."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from everflow._src.core import dtypes, errors
from everflow._src.core.config import settings
from everflow._src.core.graph import Graph
from everflow._src.core.op import Op
from everflow._src.core.replay import trace
from everflow._src.core.specs import TensorSpec
from everflow._src.core.state import overridden
from everflow._src.core.tensor import HOST_DEVICE, EagerTensor, handle_of, wrap
from everflow._src.engines.executable import Executable
from everflow._src.runtime.device_spec import DeviceSpec
from everflow._src.runtime.inventory import logical_count

_LOCAL_TASK = DeviceSpec("localhost", 0, 0)
_SHAPE_SIZED = 64  # integer tensors up to this size are shape arithmetic, which stays on the host

parse = functools.lru_cache(maxsize=256)(DeviceSpec.from_string)


class PlacedTensor(EagerTensor):
    """A tensor on a logical CPU other than the first. They all share the host's memory."""

    __slots__ = ("device",)

    def __init__(self, tensor: EagerTensor, device: str) -> None:
        self._value, self.dtype, self._mark = tensor._value, tensor.dtype, 0
        self.device = device  # type: ignore[misc]


def resolve(request: str) -> str:
    """The full name of the device that serves a request. Where that leaves it open, a GPU comes first."""
    spec = _LOCAL_TASK.make_merged_spec(parse(request))
    if (spec.job, spec.replica, spec.task) != ("localhost", 0, 0):
        raise errors.fail(
            errors.InvalidArgumentError, f"{spec.to_string()} is an unknown device: there is no cluster."
        )
    preferred = "GPU" if logical_count("GPU") else "CPU"
    kind, index = spec.device_type or preferred, spec.device_index or 0
    if index >= logical_count(kind):
        if not settings.soft_placement:
            message = (
                f"Could not satisfy device specification '{spec.to_string()}', and soft placement is off."
            )
            raise errors.fail(errors.InvalidArgumentError, message)
        kind, index = (kind if logical_count(kind) else preferred), 0
    return spec.replace(device_type=kind, device_index=index).to_string()


def placed(tensor: EagerTensor, device: str) -> EagerTensor:
    """A host tensor as one of the logical CPU `device`. A GPU takes what it needs when an op needs it."""
    return tensor if device == HOST_DEVICE or "GPU" in device else PlacedTensor(tensor, device)


def execute_on(
    device: str, op: Op, inputs: Sequence[EagerTensor], attrs: dict[str, Any]
) -> Sequence[EagerTensor]:
    with overridden(handler=None, recorders=(), device=device):
        if "GPU" in device and _suits_a_gpu(op, inputs, attrs):
            return _execute_compiled(op, inputs, attrs)
        return [placed(tensor, device) for tensor in op.execute(inputs, attrs)]


def _suits_a_gpu(op: Op, inputs: Sequence[EagerTensor], attrs: dict[str, Any]) -> bool:
    if (op.kernel is None and op.xla is None) or any(isinstance(value, Graph) for value in attrs.values()):
        return False
    if op.known is not None or any(x.dtype in (dtypes.string, dtypes.variant) for x in inputs):
        return False
    if op.stateful:
        return any(x.dtype is dtypes.resource and handle_of(x) is not None for x in inputs)
    return any(
        x.device_value is not None or not x.dtype.is_integer or x._value.size > _SHAPE_SIZED for x in inputs
    )


class _Constant:
    """An input that is compiled in, as a cache key."""

    def __init__(self, tensor: EagerTensor) -> None:
        self.tensor = wrap(tensor._value, tensor.dtype)
        self._key = (tensor.dtype, tensor._dims, tensor._value.tobytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def _execute_compiled(op: Op, inputs: Sequence[EagerTensor], attrs: dict[str, Any]) -> Sequence[EagerTensor]:
    static = op.positions(op.static, len(inputs), attrs)
    kinds = tuple(
        _Constant(x) if i in static else (x.dtype, x._dims, handle_of(x)) for i, x in enumerate(inputs)
    )
    try:
        executable = _single_op(op, kinds, tuple(attrs.items()))
    except (TypeError, ValueError):
        return op.execute(inputs, attrs)  # which refuses the input in eager mode's words
    return executable.run([*(x for i, x in enumerate(inputs) if i not in static), *executable.graph.captured])  # type: ignore[list-item]


@functools.lru_cache(maxsize=4096)
def _single_op(op: Op, kinds: tuple[Any, ...], attrs: tuple[tuple[str, Any], ...]) -> Executable:
    dynamic = [kind for kind in kinds if not isinstance(kind, _Constant)]

    def apply(*arguments: Any) -> Any:
        for argument, (_, _, handle) in zip(arguments, dynamic, strict=True):
            argument._handle = handle
        remaining = iter(arguments)
        result = op(
            *(kind.tensor if isinstance(kind, _Constant) else next(remaining) for kind in kinds),
            **dict(attrs),
        )
        return (result,) if op.single_output else result or ()

    return Executable(
        trace(apply, [TensorSpec(dims, dtype) for dtype, dims, _ in dynamic], op.name), jit_compile=True
    )
