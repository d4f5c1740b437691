"""The ops that span worker processes, on XLA's all-reduce over gloo.

XLA lets only identical programs meet, and workers' steps differ: one may have a short last batch, or be
on NumPy while another is compiled. So the all-reduce is a program of its own, which sums one vector. A
compiled step calls it from within, on the step's own buffer, and NumPy calls the same one.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.op import Op
from everflow._src.engines import devices, runtime

_AXIS = "workers"
_SETTLING_SECONDS = 10
_SMALLEST_EXCHANGE = 1 << 10  # words. Sizes are rounded to powers of two, so that few programs serve all.

Guard = Callable[[], contextlib.AbstractContextManager[None]]
"""Surrounds one collective, and explains its failure."""


class Group:
    """The workers' CPUs, one each, as the devices of one XLA client."""

    def __init__(self, client: Any, guard: Guard) -> None:
        import jax

        self.size, self.rank = len(client.devices()), client.process_index()
        (self._device,) = client.local_devices()
        self._mesh = jax.sharding.Mesh(np.array(client.devices()), (_AXIS,))
        self._guard = guard
        self._timed_out: threading.Thread | None = None
        self._taking_turns = threading.RLock()
        self._received: collections.deque[np.ndarray | BaseException] = collections.deque()
        self._summer = functools.lru_cache(maxsize=256)(self._new_summer)

    def _new_summer(self, size: int, dtype: np.dtype) -> Callable[..., np.ndarray]:
        import jax

        # To jax each worker's vector is a copy of the others, which it does not check.
        whole = jax.sharding.PartitionSpec()
        sharding = jax.sharding.NamedSharding(self._mesh, whole)
        add = functools.partial(jax.lax.psum, axis_name=_AXIS)
        with runtime.tracing_on(self._device):
            mapped = jax.shard_map(add, mesh=self._mesh, in_specs=whole, out_specs=whole, check_vma=False)
            lowered = jax.jit(mapped).lower(jax.ShapeDtypeStruct((size,), dtype, sharding=sharding))
            compiled = lowered.compile()
        transfer = runtime.transfer_to(self._device, (size,), dtype, sharding)

        def summed(vector: np.ndarray, timeout: float) -> np.ndarray:
            if self._timed_out:
                raise errors.fail(errors.DeadlineExceededError, "An earlier collective has timed out.")
            with self._guard():
                if timeout:
                    array = transfer(vector.copy())  # the call may outlive a step's buffer
                    return self._within(timeout, lambda: np.asarray(compiled(array)))
                return np.asarray(compiled(transfer(vector)))

        return summed if size else lambda vector, timeout: vector.copy()

    def _within(self, timeout: float, collective: Callable[[], np.ndarray]) -> np.ndarray:
        """A collective cannot be called off, so it runs on a thread that can be left behind."""
        outcome: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def run() -> None:
            try:
                outcome.put(collective())
            except Exception as error:
                outcome.put(error)

        thread = threading.Thread(target=run, name="everflow-collective", daemon=True)
        thread.start()
        try:
            result = outcome.get(timeout=timeout)
        except queue.Empty:
            self._timed_out = thread
            message = f"A collective timed out: some worker did not take part within {timeout} s."
            raise errors.fail(errors.DeadlineExceededError, message) from None
        if isinstance(result, Exception):
            raise result
        return result

    def settle(self) -> None:
        """Lets a collective that has timed out fail now. Doing so while Python shuts down would abort."""
        if self._timed_out:
            self._timed_out.join(_SETTLING_SECONDS)

    def sum(self, values: Sequence[Any], timeout: float = 0) -> list[np.ndarray]:
        """The sums over the workers of arrays that have one dtype."""
        with self._taking_turns:
            if not self._received:
                vector = np.concatenate(list(map(np.ravel, values)))
                return _unpacked(self._summer(vector.size, vector.dtype)(vector, timeout), values)
            if isinstance(total := self._received.popleft(), BaseException):
                raise total
            return _unpacked(total, values)

    @contextlib.contextmanager
    def compiled_step(self) -> Iterator[None]:
        """Keeps what the step receives. If it fails a check and runs again on NumPy, `sum` gives that."""
        with self._taking_turns:
            try:
                yield
            finally:
                self._received.clear()

    def callback(self, size: int, dtype: np.dtype, timeout: float) -> Callable[..., None]:
        """What compiled code calls, perhaps on a thread of XLA's, with its vector and its checks' flag."""
        summed = self._summer(size, dtype)

        def call(context: Any, outputs: Any, vector: Any, is_sound: Any) -> None:
            total, goes_on = map(np.asarray, outputs)
            goes_on[...] = False
            if np.asarray(is_sound):  # or else the vector is garbage, and NumPy will take over
                try:
                    self._received.append(summed(np.asarray(vector), timeout))
                except BaseException as error:
                    self._received.append(error)
                else:
                    total[...], goes_on[...] = self._received[-1], True

        return call

    def exchange(self, data: bytes, timeout: float = 0) -> list[bytes]:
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


def _unpacked(total: Any, values: Sequence[Any]) -> list[Any]:
    bounds = itertools.pairwise(itertools.accumulate((value.size for value in values), initial=0))
    return [total[a:b].reshape(value.shape) for (a, b), value in zip(bounds, values, strict=True)]


def _lowered_sum(cx: Any, *values: Any, timeout: float) -> list[Any]:
    from jax.experimental.buffer_callback import buffer_callback

    # Passing the flag of the checks through each call also keeps the calls in their order.
    inputs = cx.jnp.concatenate(list(map(cx.jnp.ravel, values))), cx.jnp.asarray(cx.ok.value)
    callback = group().callback(inputs[0].size, inputs[0].dtype, timeout)
    total, goes_on = buffer_callback(callback, [cx.jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs])(
        *inputs
    )
    cx.require(goes_on)
    return _unpacked(total, values)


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


def _gather(value: Any, *, N: int, dtype: dtypes.DType, timeout: float) -> list[np.ndarray]:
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
