"""The ops on queues."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.kernels.philox import WordStream
from everflow._src.ops.families import scalar_shape
from everflow._src.ops.queues.values import ByPriority, Fifo, Shuffling

RULES: dict[str, Any] = {"grad": no_gradient, "stateful": True}
_SETTINGS = {"shapes": (), "capacity": -1}
_TIMEOUT = {"timeout_ms": -1}


class ResourceSlot:
    """As the attribute `_slot` of an op that makes a queue or a reader, it keeps that from run to run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._resource: Any = None
        self._is_abandoned = False

    def get(self, make: Callable[[], Any]) -> Any:
        with self._lock:
            if self._is_abandoned:
                raise errors.fail(errors.CancelledError, "The session has been closed.")
            self._resource = self._resource or make()
            return self._resource

    def abandon(self) -> None:
        """Called when its session closes, to release the threads that wait."""
        with self._lock:
            self._is_abandoned = True
        if isinstance(self._resource, Fifo):
            self._resource.abandon()


def maker(name: str, make: Callable[..., Any], defaults: dict[str, Any], output: str = "handle") -> Op:
    """The op that gives the resource `make(**attrs)`."""

    def kernel(_slot: ResourceSlot, container: str, shared_name: str, **attrs: Any) -> Any:
        return _slot.get(lambda: make(**attrs))

    defaults = {**defaults, "container": "", "shared_name": ""}
    return Op(name, f"-> {output}: resource", defaults=defaults, numpy=kernel, shape=scalar_shape, **RULES)


def _checked(component_types: Any, shapes: Sequence[TensorShape], are_full: bool = True) -> tuple[Any, Any]:
    if shapes and len(shapes) != len(component_types):
        raise ValueError(f"got {len(shapes)} shapes for {len(component_types)} components.")
    if not all(shape.is_fully_defined() if are_full else shape.rank is not None for shape in shapes):
        raise ValueError(f"the queue's shapes must have known {'sizes' if are_full else 'ranks'}: {shapes}.")
    return component_types, shapes


def _shuffling(
    component_types: Any, shapes: Any, capacity: int, min_after_dequeue: int, **seeds: int
) -> Fifo:
    if not 0 <= min_after_dequeue < (capacity if capacity >= 0 else float("inf")):
        raise ValueError(f"min_after_dequeue {min_after_dequeue} must be less than the capacity {capacity}.")
    words = WordStream(**seeds) if any(seeds.values()) else WordStream(secrets.randbits(64), 0)
    return Shuffling(*_checked(component_types, shapes), capacity, reserve=min_after_dequeue, words=words)


FIFOQueueV2 = maker(
    "FIFOQueueV2",
    lambda component_types, shapes, capacity: Fifo(*_checked(component_types, shapes), capacity),
    _SETTINGS,
)
PaddingFIFOQueueV2 = maker(
    "PaddingFIFOQueueV2",
    lambda component_types, shapes, capacity: Fifo(*_checked(component_types, shapes, False), capacity),
    _SETTINGS,
)
PriorityQueueV2 = maker(
    "PriorityQueueV2",
    lambda component_types, shapes, capacity: ByPriority(
        *_checked((dtypes.int64, *component_types), shapes and (TensorShape([]), *shapes)), capacity
    ),
    {**_SETTINGS, "component_types": ()},
)
RandomShuffleQueueV2 = maker(
    "RandomShuffleQueueV2", _shuffling, {**_SETTINGS, "min_after_dequeue": 0, "seed": 0, "seed2": 0}
)


def _blocking(name: str, signature: str, run: Callable[..., Any]) -> Op:
    def kernel(queue: Any, *values: Any, timeout_ms: int, component_types: Any = None) -> Any:
        if timeout_ms != -1:
            raise ValueError("a timeout is not supported.")
        if not isinstance(queue, Fifo) or component_types not in (None, queue.dtypes):
            raise ValueError("the handle is not that of a queue with these dtypes.")
        return run(queue, *values)

    return Op(name, f"handle: resource{signature}", defaults=_TIMEOUT, numpy=kernel, **RULES)


def _enqueue_many(queue: Fifo, *batches: Any) -> None:
    sizes = {batch.shape[:1] for batch in batches}
    if len(sizes) != 1 or () in sizes:
        raise ValueError(f"the components must be as long, got shapes {[batch.shape for batch in batches]}.")
    queue.enqueue([[batch[row, ...] for batch in batches] for row in range(len(batches[0]))])


_TAKES, _GIVES = ", components: *Tcomponents ->", " -> components: *component_types"
QueueEnqueueV2 = _blocking("QueueEnqueueV2", _TAKES, lambda queue, *element: queue.enqueue([element]))
QueueEnqueueManyV2 = _blocking("QueueEnqueueManyV2", _TAKES, _enqueue_many)
QueueDequeueV2 = _blocking("QueueDequeueV2", _GIVES, lambda queue: queue.dequeue(1)[0])
QueueDequeueManyV2 = _blocking(
    "QueueDequeueManyV2", f", n: int32{_GIVES}", lambda queue, n: queue.batch(int(n), takes_fewer=False)
)
QueueDequeueUpToV2 = _blocking(
    "QueueDequeueUpToV2", f", n: int32{_GIVES}", lambda queue, n: queue.batch(int(n), takes_fewer=True)
)
QueueCloseV2 = Op(
    "QueueCloseV2",
    "handle: resource ->",
    defaults={"cancel_pending_enqueues": False},
    numpy=lambda queue, cancel_pending_enqueues: queue.close(cancel_pending_enqueues),
    **RULES,
)
QueueSizeV2 = Op(
    "QueueSizeV2",
    "handle: resource -> size: int32",
    numpy=lambda queue: np.int32(len(queue.elements)),
    shape=scalar_shape,
    **RULES,
)
QueueIsClosedV2 = Op(
    "QueueIsClosedV2",
    "handle: resource -> is_closed: bool",
    numpy=lambda queue: np.bool_(queue.is_closed),
    shape=scalar_shape,
    **RULES,
)
