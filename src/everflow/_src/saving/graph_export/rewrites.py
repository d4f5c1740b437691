"""TensorFlow's own ops in place of the nodes that it has no op or no kernel for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.graph import Graph, Node
from everflow._src.core.replay import trace
from everflow._src.core.state import overridden
from everflow._src.ops import random_stateless as stateless
from everflow._src.ops.checks import checked
from everflow._src.ops.debugging import AssertOp

Rule = Callable[..., Any]


class _Rewrite(NamedTuple):
    applies: Callable[[Node], Any]
    rule: Rule


_REWRITES: dict[str, _Rewrite] = {}


def rewrites(*op_types: str, when: Callable[[Node], Any] = lambda node: True) -> Callable[[Rule], Rule]:
    """Registers `rule(*inputs, **attrs)`, which gives the node's outputs by applying other ops."""

    def register(rule: Rule) -> Rule:
        _REWRITES.update(dict.fromkeys(op_types, _Rewrite(when, rule)))
        return rule

    return register


def replacement(node: Node) -> Graph | None:
    """The graph to write in place of a node, or None if TensorFlow takes the node as it is."""
    rewrite = _REWRITES.get(node.type)
    if rewrite is None or not rewrite.applies(node):
        return None
    with overridden(device=node.device, origin=node.origin):
        return trace(lambda *xs: tf.nest.flatten(rewrite.rule(*xs, **node.attrs)), node.inputs, node.name)


def _plain_assert(condition: Any, data: list[Any], summarize: int) -> None:
    AssertOp(condition, *data, summarize=summarize, _texts=(None,) * len(data))


@rewrites("Assert", when=lambda node: set(node.attrs.get("_texts", [None])) != {None})
def _assert(condition: Any, *data: Any, summarize: int, _texts: tuple[str | None, ...]) -> Any:
    tensors = iter(data)
    items = [next(tensors) if text is None else tf.constant(text) for text in _texts or ("",)]
    _plain_assert(tf.reshape(condition, []), items, summarize)
    return []


@rewrites("_Checked")
def _checked(value: Any, holds: Any, message: str) -> Any:
    _plain_assert(tf.reduce_all(holds), [tf.constant(message)], 1)
    return value


@rewrites("_Barrier")
def _barrier(*inputs: Any) -> Any:
    return inputs


@rewrites("_SoftmaxGrad")
def _softmax_grad(upstream: Any, softmax: Any) -> Any:
    return (upstream - tf.reduce_sum(upstream * softmax, -1, keepdims=True)) * softmax


@rewrites("Fill", when=lambda node: node.inputs[0].shape.rank == 0)
def _fill(size: Any, value: Any, **attrs: Any) -> Any:
    return tf.fill(tf.reshape(size, [1]), value)


@rewrites("_KeyCounterOfEach")
def _key_counter_of_each(seeds: Any) -> Any:
    def one(seed: Any) -> Any:
        return stateless.StatelessRandomGetKeyCounter(seed)

    return tf.map_fn(one, seeds, fn_output_signature=(dtypes.uint64, dtypes.uint64))


@rewrites("_DrawEach")
def _draw_each(shape: Any, keys: Any, counters: Any, kind: str, dtype: Any) -> Any:
    def one(keyed: Any) -> Any:
        return getattr(stateless, kind)(shape, *keyed, stateless.Algorithm.PHILOX.value, dtype=dtype)

    return tf.map_fn(one, (keys, counters), fn_output_signature=dtype)


@rewrites("_CropEach")
def _crop_each(value: Any, corners: Any, size: Any) -> Any:
    for axis in range(size.shape[0]):
        places = corners[:, axis, None] + tf.range(size[axis])
        value = tf.gather(value, places, axis=axis + 1, batch_dims=1)
    return value


@rewrites("_UncropEach")
def _uncrop_each(boxes: Any, corners: Any, size: Any) -> Any:
    rank = size.shape[0]
    box = tf.shape(boxes, size.dtype)[1:]
    boxes = tf.pad(boxes, [[0, 0], *[[0, 1]] * rank])  # every place outside a box reads these zeros
    for axis in range(rank):
        places = tf.range(size[axis]) - corners[:, axis, None]
        places = tf.where((places >= 0) & (places < box[axis]), places, box[axis])
        boxes = tf.gather(boxes, places, axis=axis + 1, batch_dims=1)
    return boxes


@rewrites("_SortPlaces")
def _sort_places(indices: Any) -> Any:
    def by_column(column: Any, order: Any) -> Any:
        keys = tf.gather(tf.gather(indices, column, axis=1), order)
        return column - 1, tf.gather(order, tf.math.top_k(-keys, tf.size(keys)).indices)

    count, rank = tf.unstack(tf.shape(indices), 2)
    invariants = (tf.TensorShape([]), tf.TensorShape([None]))
    _, order = tf.while_loop(
        lambda column, _: column >= 0, by_column, (rank - 1, tf.range(count)), invariants
    )
    ordered = tf.gather(indices, order)
    is_new = tf.concat([[True], tf.reduce_any(ordered[1:] != ordered[:-1], 1)], 0)[:count]
    groups = tf.cumsum(tf.cast(is_new, dtypes.int64)) - 1
    distinct = tf.boolean_mask(ordered, is_new)
    return tf.cast(order, dtypes.int64), distinct, tf.gather(groups, tf.math.invert_permutation(order))


def _splits_of(lengths: Any) -> Any:
    return tf.pad(tf.cumsum(lengths), [[1, 0]])


@rewrites("_RaggedPlaces")
def _ragged_places(splits: Any) -> Any:
    places = tf.range(splits[-1])
    rowids = tf.searchsorted(splits[1:], places, side="right", out_type=splits.dtype)
    return rowids, places - tf.gather(splits, rowids)


@rewrites("_GroupRows")
def _group_rows(item_splits: Any, length: int, key: str) -> Any:
    message = f"Feature {key}: its values do not divide into rows of length {length}."
    return checked(item_splits // length, tf.equal(item_splits % length, 0), message)


@rewrites("_PartitionRows")
def _partition_rows(item_splits: Any, partition: Any, partition_splits: Any, kind: str, key: str) -> Any:
    items, bounds = tf.cast(item_splits, dtypes.int64), tf.cast(partition_splits, dtypes.int64)
    items, bounds, partition = (tf.reshape(vector, [-1]) for vector in (items, bounds, partition))
    rows = bounds[1:] - bounds[:-1]
    example = tf.repeat(tf.range(tf.size(rows)), rows)
    offsets = partition + tf.gather(items, example)
    if kind == "ValueRowIds":
        rows = tf.maximum(tf.math.unsorted_segment_max(partition + 1, example, tf.size(rows)), 0)
        ids = partition + tf.gather(_splits_of(rows), example)
        splits = _splits_of(tf.math.unsorted_segment_sum(tf.ones_like(ids), ids, tf.reduce_sum(rows)))
    elif kind == "RowLengths":
        splits = _splits_of(partition)
    elif kind == "RowStarts":
        splits = tf.concat([offsets, items[-1:]], 0)
    elif kind == "RowLimits":
        splits = tf.pad(offsets, [[1, 0]])
    else:
        is_limit = tf.range(tf.size(partition, dtypes.int64)) != tf.gather(bounds, example)
        splits, rows = tf.pad(tf.gather(offsets, tf.where(is_limit)[:, 0]), [[1, 0]]), tf.maximum(rows - 1, 0)
    example_splits = _splits_of(rows)
    fits = tf.concat([splits[1:] >= splits[:-1], tf.gather(splits, example_splits) == items], 0)
    splits = checked(splits, fits, f"Feature {key}: its {kind} partition does not fit its values.")
    return tf.cast(splits, item_splits.dtype), tf.cast(example_splits, item_splits.dtype)


@rewrites("_SerializeRows")
def _serialize_rows(rows: Any) -> Any:
    return tf.map_fn(tf.io.serialize_tensor, rows, fn_output_signature=dtypes.string)


@rewrites("_ParseRows")
def _parse_rows(serialized: Any, out_type: Any) -> Any:
    return tf.map_fn(
        lambda text: tf.io.parse_tensor(text, out_type), serialized, fn_output_signature=out_type
    )
