"""The transformations that are made of others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.data import arguments
from everflow._src.data.draws import ChooseBySeed
from everflow._src.data.functions import Function
from everflow._src.data.stages.mapping import Map
from everflow._src.tracing.autograph.api import converted

_ESTIMATION_BATCH = 32
_ESTIMATION_SMOOTHING = 10


def sample(datasets: Sequence[Any], weights: Any, seed: Any, stop_on_empty: bool, reseed: bool | None) -> Any:
    if not datasets:
        raise ValueError("Invalid `datasets`. `datasets` should not be empty.")
    if isinstance(weights, tf.data.Dataset):
        seeds = tf.data.Dataset.random(seed, reseed).batch(2, drop_remainder=True)
        choices = tf.data.Dataset.zip((weights, seeds)).map(
            lambda row, pair: ChooseBySeed(tf.math.log(tf.reshape(row, [-1])), pair)
        )
        return tf.data.Dataset.choose_from_datasets(datasets, choices, stop_on_empty)
    if weights is not None:
        datasets, weights = _weighted(datasets, weights)
    if len(datasets) == 1:
        return datasets[0]
    logits = convert_to_tensor([1.0] * len(datasets)) if weights is None else tf.math.log(weights)
    choices = (
        tf.data.Dataset.random(seed, reseed)
        .batch(2, drop_remainder=True)
        .map(lambda pair: ChooseBySeed(logits, pair))
    )
    return tf.data.Dataset.choose_from_datasets(datasets, choices, stop_on_empty)


def _weighted(datasets: Sequence[Any], weights: Any) -> tuple[Sequence[Any], Tensor]:
    """Leaves out datasets that are never chosen, as waiting for them to end would take for ever."""
    weights = convert_to_tensor(weights)
    if not weights.shape.is_compatible_with([len(datasets)]):
        raise ValueError(
            f"Invalid `weights`. There must be {len(datasets)}, but their shape is {weights.shape}."
        )
    if weights.dtype not in (dtypes.float32, dtypes.float64):
        raise TypeError(f"Invalid `weights`. They must be float32 or float64, but are {weights.dtype.name}.")
    if (values := static_value(weights)) is None:
        return datasets, weights
    kept = np.flatnonzero(values > 0).tolist() or [0]
    return [datasets[index] for index in kept], convert_to_tensor(values[kept])


def resample(
    dataset: Any, class_func: Callable[..., Any], target_dist: Any, initial_dist: Any, seed: Any, name: Any
) -> Any:
    """Mixes the dataset as it is with a thinned copy, which drops fewer elements than thinning alone."""
    target = tf.cast(convert_to_tensor(target_dist), dtypes.float32)
    is_tuple = type(dataset.element_spec) is tuple

    def with_class(*parts: Any) -> Any:
        return class_func(*parts), parts if is_tuple else parts[0]

    if initial_dist is None:
        known_share = None
        estimates = _estimated_distributions(dataset.map(class_func), target)
        odds = estimates.map(lambda estimate: _acceptance(estimate, target))
    else:
        acceptance, share = _acceptance(tf.cast(convert_to_tensor(initial_dist), dtypes.float32), target)
        known_share = static_value(share)
        odds = tf.data.Dataset.from_tensors((acceptance, share)).repeat()
    labelled = dataset.map(with_class, name=name)
    if known_share == 1:
        return labelled
    thinned = (
        tf.data.Dataset.zip((odds, labelled))
        .filter(lambda odds, pair: tf.random.uniform([], seed=seed) < tf.gather(odds[0], pair[0]))
        .map(lambda odds, pair: pair)
    )
    if known_share == 0:
        return thinned
    weights = odds.map(lambda acceptance, share: tf.stack([share, 1.0 - share]))
    return tf.data.Dataset.sample_from_datasets(
        [labelled, thinned], weights, seed, stop_on_empty_dataset=True
    )


def _acceptance(initial: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The odds of keeping each class in the thinned copy, and the share to take from the original."""
    ratios = target / (initial + np.finfo(np.float32).tiny)
    share = tf.reduce_min(ratios)
    return (ratios - share) / (tf.reduce_max(ratios) - share), share


def _estimated_distributions(classes: Any, target: Tensor) -> Any:
    """For each element, the distribution of the classes up to the end of its batch."""
    count = tf.shape(target)[0]

    def update(seen: Tensor, batch: Tensor) -> tuple[Tensor, Tensor]:
        seen += tf.reduce_sum(tf.one_hot(batch, count, dtype=dtypes.int64), 0)
        estimate = tf.cast(seen / tf.reduce_sum(seen), dtypes.float32)
        return seen, tf.tile(estimate[None], [_ESTIMATION_BATCH, 1])

    initial = tf.fill([count], np.int64(_ESTIMATION_SMOOTHING))
    return classes.batch(_ESTIMATION_BATCH).scan(initial, update).unbatch()


def as_ragged(dataset: Any, row_splits_dtype: Any) -> Any:
    """The same elements, with specs that `batch` stacks into ragged tensors where shapes may differ."""
    structure = dataset._structure
    ranks = [_ragged_rank(leaf) for leaf in structure.leaves]

    def convert(*parts: Any) -> Any:
        element = parts if type(structure.spec) is tuple else parts[0]
        leaves = [
            tf.RaggedTensor.from_tensor(leaf, ragged_rank=rank, row_splits_dtype=row_splits_dtype)
            if rank
            else leaf
            for leaf, rank in zip(nest.flatten(element), ranks, strict=True)
        ]
        return nest.pack_sequence_as(element, leaves)

    function = Function(tf.autograph.experimental.do_not_convert(convert), structure, "ragged_batch")
    specs = [
        given if rank is None else tf.RaggedTensorSpec(given.shape, given.dtype, rank, row_splits_dtype)
        for given, rank in zip(structure.leaves, ranks, strict=True)
    ]
    return dataset._then("_MapDataset", Map, None, structure.with_leaves(specs), function=function)


def _ragged_rank(leaf: Any) -> int | None:
    """The last axis whose size is unknown, or None for a leaf that is batched as it is."""
    if not isinstance(leaf, TensorSpec) or leaf.shape.rank is None or leaf.shape.is_fully_defined():
        return None
    return max(axis for axis, size in enumerate(leaf.shape.as_list()) if size is None)


class Buckets:
    """The functions that `bucket_by_sequence_length` gives to `group_by_window`."""

    def __init__(self, boundaries: Sequence[int], batch_sizes: Sequence[int], drop_remainder: bool) -> None:
        if len(batch_sizes) != len(boundaries) + 1:
            raise ValueError(
                f"`len(bucket_batch_sizes)` must equal `len(bucket_boundaries) + 1`, but they are "
                f"{len(batch_sizes)} and {len(boundaries)}."
            )
        self._boundaries = convert_to_tensor(list(boundaries), dtypes.int64)
        self._batch_sizes = convert_to_tensor(list(batch_sizes), dtypes.int64)
        self._drop_remainder = drop_remainder

    def key(self, length_func: Callable[..., Any]) -> Callable[..., Tensor]:
        def bucket_of(*parts: Any) -> Tensor:
            length = tf.cast(converted(length_func)(*parts), dtypes.int64)
            return tf.reduce_sum(tf.cast(self._boundaries <= length, dtypes.int64))

        return bucket_of

    def size(self, bucket: Tensor) -> Tensor:
        return tf.gather(self._batch_sizes, bucket)

    def padded(self, bucket: Tensor, window: Any, shapes: Any, values: Any, to_boundary: bool) -> Any:
        if to_boundary:
            tf.debugging.assert_less(
                bucket,
                np.int64(len(self._boundaries)),
                message="With `pad_to_bucket_boundary`, lengths must be below the last boundary.",
            )
            structure, longest = window._structure, tf.gather(self._boundaries, bucket) - 1
            given = structure.shapes if shapes is None else nest.flatten_up_to(structure.spec, shapes)
            known = [arguments.vector_shape(arguments.shape_vector(shape)) for shape in given]
            filled = [[longest if size is None else size for size in TensorShape(s).as_list()] for s in known]
            shapes = nest.pack_sequence_as(structure.spec, filled)
        return window.padded_batch(self.size(bucket), shapes, values, self._drop_remainder)
