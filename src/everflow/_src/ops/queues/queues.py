"""`tf.queue`."""

from __future__ import annotations

import weakref
from typing import Any

import everflow as tf
from everflow._src.core.dtypes import as_dtype, int64
from everflow._src.core.exports import export
from everflow._src.core.op import Op
from everflow._src.core.shapes import TensorShape
from everflow._src.core.state import state
from everflow._src.ops.queues import queue_ops
from everflow._src.ops.random_seed import get_seed

_shared: weakref.WeakValueDictionary[str, queue_ops.ResourceSlot] = weakref.WeakValueDictionary()


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _shape_list(shapes: Any) -> list[TensorShape] | None:
    """From a list of shapes, or from the shape of the only component."""
    if shapes is None:
        return None
    is_one = isinstance(shapes, TensorShape) or all(isinstance(size, int | None) for size in shapes)
    return [TensorShape(shape) for shape in ([shapes] if is_one else shapes)]


@export("queue.QueueBase")
class QueueBase:
    """Elements of one or more tensors. Ops wait while it is full or empty, until it is closed."""

    def __init__(self, dtypes: Any, shapes: Any, names: Any, queue_ref: Any) -> None:
        self.dtypes, self.names, self.queue_ref = list(dtypes), names, queue_ref
        self.shapes = [TensorShape(shape) for shape in shapes or [None] * len(self.dtypes)]
        if len(self.shapes) != len(self.dtypes) or (names is not None and len(names) != len(self.dtypes)):
            raise ValueError(
                f"A queue of {len(self.dtypes)} dtypes got the shapes {shapes} and names {names}."
            )
        self.name = "queue" if state.graph is None else queue_ref.op.name.rpartition("/")[2]

    def _make(self, op: Op, dtypes: Any, shapes: Any, names: Any, name: str, **attrs: Any) -> None:
        dtypes, shapes = [as_dtype(dtype) for dtype in _listed(dtypes)], _shape_list(shapes)
        is_padded = op is queue_ops.PaddingFIFOQueueV2
        if not all(
            shape.rank is not None if is_padded else shape.is_fully_defined() for shape in shapes or ()
        ):
            raise ValueError(f"The shapes of this queue must have known {'ranks' if is_padded else 'sizes'}.")
        shared_name, self._slot = attrs.pop("shared_name") or "", queue_ops.ResourceSlot()
        if shared_name:
            self._slot = _shared.setdefault(shared_name, self._slot)
        attrs.update(component_types=tuple(dtypes), shapes=tuple(shapes or ()), shared_name=shared_name)
        handle = op(name=name, _slot=self._slot, **attrs)
        if op is queue_ops.PriorityQueueV2:
            dtypes, shapes = [int64, *dtypes], shapes and [TensorShape([]), *shapes]
        QueueBase.__init__(self, dtypes, shapes, None if names is None else _listed(names), handle)
        self.name = name if state.graph is None else self.name

    def _components(self, vals: Any) -> list[Any]:
        if isinstance(vals, dict) != bool(self.names):
            raise ValueError("A queue with `names` takes dicts, and only such a queue does.")
        if self.names and sorted(vals) != sorted(self.names):
            raise ValueError(f"The keys {sorted(vals)} are not the queue's names {sorted(self.names)}.")
        values = [vals[name] for name in self.names] if self.names else _listed(vals)
        # As in TensorFlow, what is beyond the queue's components is dropped.
        return [tf.convert_to_tensor(value, dtype) for value, dtype in zip(values, self.dtypes, strict=False)]

    def enqueue(self, vals: Any, name: str | None = None) -> Any:
        """Adds one element."""
        values = self._components(vals)
        for value, shape in zip(values, self.shapes, strict=False):
            value.shape.assert_is_compatible_with(shape)
        return self._run(queue_ops.QueueEnqueueV2, *values, name=name or f"{self.name}_enqueue")

    def enqueue_many(self, vals: Any, name: str | None = None) -> Any:
        """Adds an element for each row of the components."""
        values = self._components(vals)
        for value, shape in zip(values, self.shapes, strict=False):
            value.shape.assert_is_compatible_with(values[0].shape[:1].concatenate(shape))
        return self._run(queue_ops.QueueEnqueueManyV2, *values, name=name or f"{self.name}_EnqueueMany")

    def _run(self, op: Op, *inputs: Any, **attrs: Any) -> Any:
        op(self.queue_ref, *inputs, **attrs)
        return None if state.graph is None else state.graph.nodes[-1]

    def _taken(self, op: Op, leading: list[Any], *inputs: Any, name: str) -> Any:
        values = list(op(self.queue_ref, *inputs, component_types=tuple(self.dtypes), name=name))
        for value, shape in zip(values, self.shapes, strict=True):
            value.set_shape(TensorShape(leading).concatenate(shape))
        if self.names:
            return dict(zip(self.names, values, strict=True))
        return values[0] if len(values) == 1 else values

    def dequeue(self, name: str | None = None) -> Any:
        """Removes one element. Raises OutOfRangeError once the queue is closed and empty."""
        return self._taken(queue_ops.QueueDequeueV2, [], name=name or f"{self.name}_Dequeue")

    def dequeue_many(self, n: Any, name: str | None = None) -> Any:
        """Removes `n` elements, and stacks them."""
        leading = [tf.get_static_value(n)]
        return self._taken(queue_ops.QueueDequeueManyV2, leading, n, name=name or f"{self.name}_DequeueMany")

    def dequeue_up_to(self, n: Any, name: str | None = None) -> Any:
        """As `dequeue_many`, but a closed queue gives what it has left."""
        return self._taken(queue_ops.QueueDequeueUpToV2, [None], n, name=name or f"{self.name}_DequeueUpTo")

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> Any:
        """Refuses further elements, and lets those who wait for more know that none will come."""
        name = name or f"{self.name}_Close"
        return self._run(queue_ops.QueueCloseV2, cancel_pending_enqueues=cancel_pending_enqueues, name=name)

    def is_closed(self, name: str | None = None) -> Any:
        return queue_ops.QueueIsClosedV2(self.queue_ref, name=name or f"{self.name}_Is_Closed")

    def size(self, name: str | None = None) -> Any:
        return queue_ops.QueueSizeV2(self.queue_ref, name=name or f"{self.name}_Size")


@export("queue.FIFOQueue")
class FIFOQueue(QueueBase):
    """Gives its elements in the order in which they came."""

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "fifo_queue",
    ) -> None:
        self._make(
            queue_ops.FIFOQueueV2, dtypes, shapes, names, name, capacity=capacity, shared_name=shared_name
        )


@export("queue.PaddingFIFOQueue")
class PaddingFIFOQueue(QueueBase):
    """A first-in, first-out queue whose batches are padded with zeros where sizes are unknown."""

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "padding_fifo_queue",
    ) -> None:
        op = queue_ops.PaddingFIFOQueueV2
        self._make(op, dtypes, shapes, names, name, capacity=capacity, shared_name=shared_name)


@export("queue.PriorityQueue")
class PriorityQueue(QueueBase):
    """Each element starts with an int64 scalar, and that with the least comes out first."""

    def __init__(
        self,
        capacity: int,
        types: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "priority_queue",
    ) -> None:
        op = queue_ops.PriorityQueueV2
        self._make(op, types, shapes, names, name, capacity=capacity, shared_name=shared_name)


@export("queue.RandomShuffleQueue")
class RandomShuffleQueue(QueueBase):
    """Gives its elements in a random order, and keeps `min_after_dequeue` of them until it is closed."""

    def __init__(
        self,
        capacity: int,
        min_after_dequeue: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        seed: int | None = None,
        shared_name: str | None = None,
        name: str = "random_shuffle_queue",
    ) -> None:
        first, second = get_seed(seed)
        attrs: dict[str, Any] = {"capacity": capacity, "min_after_dequeue": min_after_dequeue}
        attrs.update(seed=first or 0, seed2=second or 0, shared_name=shared_name)
        self._make(queue_ops.RandomShuffleQueueV2, dtypes, shapes, names, name, **attrs)
