"""TensorFlow 1's input pipelines: queues that runners fill."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.state import state
from everflow._src.ops.queues import queues, sparse_maps
from everflow._src.saving.graph_import.variables import ResourceCountUpTo
from everflow._src.v1 import summaries
from everflow._src.v1.default_graph import get_default_graph
from everflow._src.v1.keys import GraphKeys
from everflow._src.v1.queue_runners import QueueRunner, add_queue_runner
from everflow._src.v1.variables import Variable


def _local(value: Any, name: str) -> Any:
    return Variable(value, False, [GraphKeys.LOCAL_VARIABLES], not tf.is_tensor(value), name=name)


def _check_in_graph() -> None:
    if state.graph is None:
        raise RuntimeError("Input pipelines of queues are not supported in eager code. Use tf.data.")


@export("io.match_filenames_once")
def match_filenames_once(pattern: Any, name: str | None = None) -> Any:
    """A local variable that holds the names of the files that match."""
    return _local(tf.io.matching_files(pattern), name or "matching_filenames")


@export("compat.v1.count_up_to")
def count_up_to(ref: Any, limit: int, name: str | None = None) -> Any:
    """Adds one to a variable and gives its earlier value, or raises OutOfRangeError at the limit."""
    return ResourceCountUpTo(ref.handle, limit=limit, T=ref.dtype, name=name)


@export("compat.v1.train.limit_epochs")
def limit_epochs(tensor: Any, num_epochs: int | None = None, name: str | None = None) -> Any:
    """The tensor, for `num_epochs` runs. A local variable counts them."""
    if num_epochs is None:
        return tensor
    if num_epochs <= 0:
        raise ValueError(f"`num_epochs` must be positive, got {num_epochs}.")
    with tf.name_scope(name or "limit_epochs"):
        epochs = Variable(0, False, [GraphKeys.LOCAL_VARIABLES], name="epochs", dtype=tf.int64)
        with tf.control_dependencies([count_up_to(epochs, num_epochs)]):
            return tf.identity(tensor)


@export("compat.v1.train.input_producer")
def input_producer(
    input_tensor: Any,
    element_shape: Any = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    summary_name: str | None = None,
    name: str | None = None,
    cancel_op: Any = None,
) -> Any:
    """A queue that is filled with the rows of a tensor, epoch after epoch."""
    _check_in_graph()
    with tf.name_scope(name or "input_producer"):
        rows = tf.convert_to_tensor(input_tensor)
        shape = rows.shape[1:].merge_with(element_shape)
        rows = limit_epochs(tf.random.shuffle(rows, seed) if shuffle else rows, num_epochs)
        queue = queues.FIFOQueue(capacity, [rows.dtype], [shape], shared_name=shared_name)
        add_queue_runner(QueueRunner(queue, [queue.enqueue_many([rows])], cancel_op=cancel_op))
        if summary_name is not None:
            summaries.scalar(summary_name, tf.cast(queue.size(), tf.float32) / capacity)
        return queue


@export("compat.v1.train.string_input_producer")
def string_input_producer(
    string_tensor: Any,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
    cancel_op: Any = None,
) -> Any:
    """A queue that is filled with strings, such as the names of files."""
    message = "string_input_producer requires a non-null input tensor"
    if not tf.is_tensor(string_tensor) and not len(string_tensor):
        raise ValueError(message)
    texts = tf.convert_to_tensor(string_tensor, tf.string)
    with tf.control_dependencies([tf.debugging.Assert(tf.size(texts) > 0, [message])]):
        texts = tf.identity(texts)
    summary = f"fraction_of_{capacity}_full"
    return input_producer(
        texts, [], num_epochs, shuffle, seed, capacity, shared_name, summary, name, cancel_op
    )


@export("compat.v1.train.range_input_producer")
def range_input_producer(
    limit: Any,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """A queue that is filled with the numbers below `limit`."""
    summary = f"fraction_of_{capacity}_full"
    return input_producer(
        tf.range(limit), [], num_epochs, shuffle, seed, capacity, shared_name, summary, name
    )


@export("compat.v1.train.slice_input_producer")
def slice_input_producer(
    tensor_list: Sequence[Any],
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> list[Any]:
    """At each run, another row of each of the tensors."""
    tensors = [tf.convert_to_tensor(tensor) for tensor in tensor_list]
    if not tensors:
        raise ValueError("Expected at least one tensor in slice_input_producer().")
    count = tf.shape(tensors[0])[0]
    row = range_input_producer(count, num_epochs, shuffle, seed, capacity, shared_name, name).dequeue()
    return [tf.gather(tensor, row) for tensor in tensors]


class _SparseCarrier:
    """Takes sparse tensors that are like `first` through a queue, each as a vector of one handle."""

    def __init__(self, first: Any, enqueue_many: bool) -> None:
        self._dtype, self._rank, self._enqueue_many = first.dtype, first.shape.rank, enqueue_many
        name = get_default_graph().unique_name("sparse_map")
        self._attrs: dict[str, Any] = {"_map": sparse_maps.SparseMap(), "shared_name": name}

    def put(self, sparse: Any) -> Any:
        if not isinstance(sparse, tf.SparseTensor) or sparse.dtype is not self._dtype:
            raise TypeError(
                f"Expected a sparse tensor of {self._dtype.name}, as in the first list, got {sparse}."
            )
        add = (
            sparse_maps.AddManySparseToTensorsMap if self._enqueue_many else sparse_maps.AddSparseToTensorsMap
        )
        return tf.expand_dims(add(sparse.indices, sparse.values, sparse.dense_shape, **self._attrs), -1)

    def take(self, handles: Any) -> Any:
        take = sparse_maps.TakeManySparseFromTensorsMap
        indices, values, shape = take(tf.squeeze(handles, [1]), dtype=self._dtype, **self._attrs)
        if self._rank is not None:
            rank = self._rank if self._enqueue_many else self._rank + 1
            indices.set_shape([None, rank])
            shape.set_shape([rank])
        return tf.SparseTensor(indices, values, shape)


def _batches(
    sources: Sequence[Any],
    make_queue: Callable[..., Any],
    batch_size: Any,
    enqueue_many: bool,
    shapes: Any,
    allows_fewer: bool,
    name: str,
) -> Any:
    """Batches from a queue that one thread for each of `sources` fills. Each is a list or dict of tensors."""
    _check_in_graph()
    if not sources or not len(sources[0]):
        raise ValueError("Expected at least one tensor to batch.")
    keys = sorted(sources[0]) if isinstance(sources[0], dict) else None
    with tf.name_scope(name):
        rows = [[source[key] for key in keys] if keys else source for source in sources]
        carriers = [
            _SparseCarrier(x, enqueue_many) if isinstance(x, tf.SparseTensor) else None for x in rows[0]
        ]
        rows = [
            [
                carrier.put(x) if carrier else tf.convert_to_tensor(x)
                for x, carrier in zip(row, carriers, strict=True)
            ]
            for row in rows
        ]
        if shapes is None:
            columns = ([x.shape[enqueue_many:] for x in column] for column in zip(*rows, strict=True))
            shapes = [functools.reduce(tf.TensorShape.merge_with, column) for column in columns]
        queue = make_queue([x.dtype for x in rows[0]], shapes)
        add_queue_runner(
            QueueRunner(queue, list(map(queue.enqueue_many if enqueue_many else queue.enqueue, rows)))
        )
        batch = (queue.dequeue_up_to if allows_fewer else queue.dequeue_many)(batch_size)
        taken = zip(tf.nest.flatten(batch), carriers, strict=True)
        results = [carrier.take(x) if carrier else x for x, carrier in taken]
    if keys:
        return dict(zip(keys, results, strict=True))
    return results if len(results) > 1 else results[0]


@export("compat.v1.train.batch_join")
def batch_join(
    tensors_list: Sequence[Any],
    batch_size: Any,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """Batches of the examples that a thread for each of `tensors_list` makes."""
    kind = queues.PaddingFIFOQueue if dynamic_pad else queues.FIFOQueue
    make = functools.partial(kind, capacity, shared_name=shared_name)
    fewer = allow_smaller_final_batch
    return _batches(tensors_list, make, batch_size, enqueue_many, shapes, fewer, name or "batch_join")


@export("compat.v1.train.batch")
def batch(
    tensors: Any,
    batch_size: Any,
    num_threads: int = 1,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """Batches of the examples that running `tensors` again and again makes."""
    rest = (enqueue_many, shapes, dynamic_pad, allow_smaller_final_batch, shared_name, name or "batch")
    return batch_join([tensors] * num_threads, batch_size, capacity, *rest)


@export("compat.v1.train.shuffle_batch_join")
def shuffle_batch_join(
    tensors_list: Sequence[Any],
    batch_size: Any,
    capacity: int,
    min_after_dequeue: int,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """As `batch_join`, in a random order."""
    if capacity <= min_after_dequeue:
        raise ValueError(f"capacity {capacity} must be bigger than min_after_dequeue {min_after_dequeue}.")
    make = functools.partial(
        queues.RandomShuffleQueue, capacity, min_after_dequeue, seed=seed, shared_name=shared_name
    )
    fewer = allow_smaller_final_batch
    return _batches(tensors_list, make, batch_size, enqueue_many, shapes, fewer, name or "shuffle_batch_join")


@export("compat.v1.train.shuffle_batch")
def shuffle_batch(
    tensors: Any,
    batch_size: Any,
    capacity: int,
    min_after_dequeue: int,
    num_threads: int = 1,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """As `batch`, in a random order."""
    rest = (seed, enqueue_many, shapes, allow_smaller_final_batch, shared_name, name or "shuffle_batch")
    return shuffle_batch_join([tensors] * num_threads, batch_size, capacity, min_after_dequeue, *rest)
