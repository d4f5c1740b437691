"""The ops that span worker processes, on XLA's all-reduce.

Workers need not run the same program: one may have a compiled step while another, with a short last
batch, is on NumPy. So both forms of `_AllReduce` send the same thing, a single vector that holds the
values and then one more element. That element counts the compiled steps in which a check has already
failed. If it comes back other than zero the sum is void, and every worker makes the call again.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.op import Op
from everflow._src.engines import devices, runtime

_AXIS = "workers"
_NO_TIMEOUT = 365 * 24 * 3600  # a dead worker is noticed by other means
_SMALLEST_EXCHANGE = 1 << 10  # words. Sizes are rounded to powers of two, so that few programs serve all.

Guard = Callable[[], contextlib.AbstractContextManager[int]]
"""Surrounds one collective. It gives that collective's number, and explains its failure."""


class Group:
    """The workers' CPUs, one each, as the devices of one XLA client."""

    def __init__(self, client: Any, guard: Guard) -> None:
        import jax

        self.devices = client.devices()
        (self.device,) = client.local_devices()
        self.size, self.rank = len(self.devices), client.process_index()
        self._guard = guard
        self._mesh = jax.sharding.Mesh(np.array(self.devices), (_AXIS,))
        self._taking_turns = threading.RLock()
        self._received: np.ndarray | None = None
        self._summer = functools.lru_cache(maxsize=256)(self._new_summer)

    def lower(self, function: Callable[..., Any], types: Sequence[Any]) -> Any:
        """A function of this worker's own arrays, which jax takes for copies of those of the others."""
        import jax

        whole = jax.sharding.PartitionSpec()
        sharding = jax.sharding.NamedSharding(self._mesh, whole)
        mapped = jax.shard_map(function, mesh=self._mesh, in_specs=whole, out_specs=whole, check_vma=False)
        arguments = [jax.ShapeDtypeStruct(shape, dtype, sharding=sharding) for shape, dtype in types]
        return jax.jit(mapped, out_shardings=sharding, keep_unused=True).lower(*arguments)

    def runner(self, compiled: Any, types: Sequence[Any]) -> Callable[[Sequence[Any]], list[np.ndarray]]:
        """Runs what `lower` gave, once compiled, from NumPy values to NumPy values."""
        execute = runtime.numbered_execution(compiled)
        transfers = [runtime.transfer_to(self.device, *kind) for kind in types]

        def run(values: Sequence[Any]) -> list[np.ndarray]:
            arrays = [transfer(value) for transfer, value in zip(transfers, values, strict=True)]
            with self._taking_turns, self._guard() as number:
                return execute(arrays, number)

        return run

    def _new_summer(self, size: int, dtype: np.dtype, timeout: int) -> Any:
        import jax

        types = [((size,), dtype)]
        with runtime.tracing_on(self.device):
            lowered = self.lower(lambda vector: jax.lax.psum(vector, _AXIS), types)
            return self.runner(lowered.compile(compiler_options(timeout)), types)

    def sum(self, values: Sequence[Any], timeout: int = 0) -> list[np.ndarray]:
        """The sums over the workers of arrays that have one dtype."""
        vector = np.concatenate([*map(np.ravel, values), np.zeros(1, values[0].dtype)])
        with self._taking_turns:
            total, self._received = self._received, None
            while total is None or total[-1]:
                (total,) = self._summer(vector.size, vector.dtype, timeout)([vector])
        return _unpacked(total, values)

    @contextlib.contextmanager
    def repeating(self, total: np.ndarray) -> Iterator[None]:
        """For a compiled step that runs again on NumPy: its `sum` takes what the step has received."""
        with self._taking_turns:
            self._received = total
            try:
                yield
            finally:
                self._received = None

    def exchange(self, data: bytes, timeout: int = 0) -> list[bytes]:
        """What each worker gave. It is a sum, in which each fills its own span and leaves the rest zero."""
        own = np.zeros(self.size, np.int64)
        own[self.rank] = len(data)
        (lengths,) = self.sum([own], timeout)
        bounds = list(itertools.accumulate(lengths.tolist(), initial=0))
        words = np.zeros(max(_SMALLEST_EXCHANGE, 1 << (bounds[-1] // 4).bit_length()), np.int32)
        words.view(np.uint8)[bounds[self.rank] : bounds[self.rank + 1]] = np.frombuffer(data, np.uint8)
        joined = self.sum([words], timeout)[0].view(np.uint8)
        return [joined[start:stop].tobytes() for start, stop in itertools.pairwise(bounds)]


_group: Group | None = None


def set_group(group: Group) -> None:
    global _group
    _group = group


def group() -> Group:
    if _group is None:
        raise errors.fail(errors.FailedPreconditionError, "This process has not joined a cluster.")
    return _group


def compiler_options(timeout: int) -> dict[str, Any]:
    return {"xla_cpu_collective_timeout_seconds": timeout or _NO_TIMEOUT}


def _unpacked(total: Any, values: Sequence[Any]) -> list[Any]:
    bounds = itertools.pairwise(itertools.accumulate((value.size for value in values), initial=0))
    return [total[a:b].reshape(value.shape) for (a, b), value in zip(bounds, values, strict=True)]


def _lowered_sum(cx: Any, *values: Any, timeout: int) -> list[Any]:
    # XLA drops an all-reduce of what it can prove equal everywhere, such as the zeros of an empty batch.
    has_failed = cx.jnp.logical_not(cx.ok.value) | (cx.lax.axis_index(_AXIS) < 0)
    vector = cx.jnp.concatenate([*map(cx.jnp.ravel, values), has_failed.astype(values[0].dtype)[None]])
    cx.received = cx.lax.psum(cx.lax.optimization_barrier(vector), _AXIS)
    cx.require(cx.received[-1] == 0)
    return _unpacked(cx.received, values)


AllReduce: Op = Op(
    "_AllReduce",
    "values: N*T -> sums: N*T",
    defaults={"timeout": 0},
    numpy=lambda *values, timeout: group().sum(values, timeout),
    xla=_lowered_sum,
    compiles=lambda node: not devices.gpus(),  # gloo joins CPUs, so a GPU's step stops for it
    shape=lambda *values, timeout: [value.shape for value in values],
    grad={"values": lambda g, timeout: list(AllReduce(*g, timeout=timeout))},
    stateful=True,
)


def _gather(value: Any, *, N: int, dtype: dtypes.DType, timeout: int) -> list[np.ndarray]:
    from everflow._src.protos import tensors

    return list(map(tensors.parse, group().exchange(tensors.serialize(np.asarray(value), dtype), timeout)))


AllGather = Op(
    "_AllGather",
    "value: T -> parts: N*T",
    defaults={"timeout": 0},
    numpy=_gather,
    shape=lambda value, N, **attrs: [None if value.ndim is None else [None] * value.ndim] * N,
    grad=lambda g, timeout: AllReduce(*g, timeout=timeout)[group().rank],
    stateful=True,
)
