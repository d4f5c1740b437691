"""`tf.data.experimental`: a few transformations of its own, and older function forms of methods."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes, errors, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.specs import TensorSpec
from everflow._src.data import arguments
from everflow._src.data.building import scalar
from everflow._src.data.dataset import Dataset
from everflow._src.data.dataset_base import DatasetSpec, Name, UserFunction, staged
from everflow._src.data.functions import Function, require_scalar, tuple_of
from everflow._src.data.iterator import Iterator
from everflow._src.data.stages import grouping, sequence, sources
from everflow._src.data.structure import describe

Transformation = Callable[[Dataset], Dataset]


@export("data.experimental.assert_cardinality")
def assert_cardinality(expected_cardinality: Any) -> Transformation:
    """Declares the number of elements. A pass that finds another raises `FailedPreconditionError`."""
    count = scalar(expected_cardinality, "expected_cardinality")
    kind = sequence.AssertCardinality
    return lambda dataset: dataset._then("_AssertCardinalityDataset", kind, None, count=count)


@export("data.experimental.from_list")
def from_list(elements: list[Any], name: Name = None) -> Dataset:
    """A dataset of the list's items, which share a structure and may differ in shape."""
    if not isinstance(elements, list) or not elements:
        raise ValueError("Invalid `elements`. It must be a list that is not empty.")
    structures, rows = zip(*map(describe, elements), strict=True)
    structure = arguments.common_structure(structures, "from_list")
    columns = list(zip(*rows, strict=True))
    return staged("_ListDataset", sources.Elements, name, structure, columns=columns, count=len(rows))


@export("data.experimental.Reducer")
@dataclasses.dataclass(frozen=True)
class Reducer:
    """Makes a state from a key, updates it with each element, and turns it into a result."""

    init_func: UserFunction
    reduce_func: UserFunction
    finalize_func: UserFunction


@export("data.experimental.group_by_reducer")
def group_by_reducer(key_func: UserFunction, reducer: Reducer) -> Transformation:
    """Reduces the elements of each key to one, in the order of the keys."""

    def transform(dataset: Dataset) -> Dataset:
        name = "group_by_reducer"
        key = Function(key_func, dataset._structure, name)
        require_scalar(key, dtypes.int64, "key_func")
        init = Function(reducer.init_func, tuple_of(key.result), name)
        reduce, state = arguments.folding_function(reducer.reduce_func, init.result, dataset._structure, name)
        finalize = Function(reducer.finalize_func, state, name)
        functions = [key, init, reduce, finalize]
        kind = grouping.GroupByReducer
        return dataset._then("_GroupByReducerDataset", kind, None, finalize.result, functions=functions)

    return transform


@export("data.experimental.pad_to_cardinality")
def pad_to_cardinality(cardinality: Any, mask_key: str = "valid") -> Transformation:
    """Appends elements of zeros up to `cardinality`. Each dict gets `mask_key`, which is false for them."""

    def blank(spec: Any) -> Any:
        if not isinstance(spec, TensorSpec):
            raise TypeError(f"`pad_to_cardinality` pads only dense tensors, but got {spec}.")
        return tf.zeros([size or 0 for size in spec.shape.as_list()], spec.dtype)

    def transform(dataset: Dataset) -> Dataset:
        if not isinstance(dataset.element_spec, dict):
            raise ValueError(
                f"`pad_to_cardinality` needs elements that are dicts, not {dataset.element_spec}."
            )
        count = int(dataset.cardinality())
        if not 0 <= count <= cardinality:
            raise ValueError(
                f"`pad_to_cardinality` needs a dataset of a known cardinality of at most {cardinality}, "
                f"but its cardinality is {count}."
            )
        filler = Dataset.from_tensors({**nest.map_structure(blank, dataset.element_spec), mask_key: False})
        marked = dataset.map(lambda element: {**element, mask_key: True})
        return marked.concatenate(filler.repeat(cardinality - count))

    return transform


@export("data.experimental.get_structure")
def get_structure(dataset_or_iterator: Any) -> Any:
    """The `element_spec` of a dataset or an iterator."""
    if not isinstance(dataset_or_iterator, Dataset | Iterator):
        raise TypeError(f"Expected a dataset or an iterator, but got {type(dataset_or_iterator).__name__}.")
    return dataset_or_iterator.element_spec


@export("data.experimental.to_variant")
def to_variant(dataset: Dataset) -> Any:
    """The scalar variant tensor that holds a dataset."""
    return dataset._variant_tensor


@export("data.experimental.from_variant")
def from_variant(variant: Any, structure: Any) -> Dataset:
    """The dataset that a variant tensor holds, whose `element_spec` is `structure`."""
    return DatasetSpec(structure)._from_components(convert_to_tensor(variant, dtypes.variant))


@export("data.experimental.cardinality")
def cardinality(dataset: Dataset) -> Any:
    """See `Dataset.cardinality`."""
    return dataset.cardinality()


@export("data.experimental.get_single_element")
def get_single_element(dataset: Dataset) -> Any:
    """See `Dataset.get_single_element`."""
    if not isinstance(dataset, Dataset):
        raise TypeError(f"Invalid `dataset`. Expected a `tf.data.Dataset`, got {type(dataset).__name__}.")
    return dataset.get_single_element()


@export("data.experimental.get_next_as_optional")
def get_next_as_optional(iterator: Iterator) -> Any:
    """See `Iterator.get_next_as_optional`."""
    return iterator.get_next_as_optional()


@export("data.experimental.Counter")
def Counter(start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64) -> Dataset:
    """See `Dataset.counter`."""
    return Dataset.counter(start, step, dtype)


@export("data.experimental.RandomDataset")
def RandomDataset(
    seed: Any = None, rerandomize_each_iteration: bool | None = None, name: Name = None
) -> Dataset:
    """See `Dataset.random`."""
    return Dataset.random(seed, rerandomize_each_iteration, name)


@export("data.experimental.choose_from_datasets")
def choose_from_datasets(
    datasets: Sequence[Dataset], choice_dataset: Dataset, stop_on_empty_dataset: bool = False
) -> Dataset:
    """See `Dataset.choose_from_datasets`."""
    return Dataset.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


@export("data.experimental.sample_from_datasets")
def sample_from_datasets(
    datasets: Sequence[Dataset], weights: Any = None, seed: Any = None, stop_on_empty_dataset: bool = False
) -> Dataset:
    """See `Dataset.sample_from_datasets`."""
    return Dataset.sample_from_datasets(datasets, weights, seed, stop_on_empty_dataset)


@export("data.experimental.bucket_by_sequence_length")
def bucket_by_sequence_length(
    element_length_func: UserFunction,
    bucket_boundaries: Sequence[int],
    bucket_batch_sizes: Sequence[int],
    padded_shapes: Any = None,
    padding_values: Any = None,
    pad_to_bucket_boundary: bool = False,
    no_padding: bool = False,
    drop_remainder: bool = False,
) -> Transformation:
    """See `Dataset.bucket_by_sequence_length`."""
    buckets = (element_length_func, bucket_boundaries, bucket_batch_sizes)
    padding = (padded_shapes, padding_values, pad_to_bucket_boundary, no_padding)
    return lambda dataset: dataset.bucket_by_sequence_length(*buckets, *padding, drop_remainder)


@export("data.experimental.dense_to_ragged_batch")
def dense_to_ragged_batch(
    batch_size: Any, drop_remainder: Any = False, row_splits_dtype: Any = dtypes.int64
) -> Transformation:
    """See `Dataset.ragged_batch`."""
    return lambda dataset: dataset.ragged_batch(batch_size, drop_remainder, row_splits_dtype)


@export("data.experimental.dense_to_sparse_batch")
def dense_to_sparse_batch(batch_size: Any, row_shape: Any) -> Transformation:
    """See `Dataset.sparse_batch`."""
    return lambda dataset: dataset.sparse_batch(batch_size, row_shape)


@export("data.experimental.enumerate_dataset")
def enumerate_dataset(start: Any = 0) -> Transformation:
    """See `Dataset.enumerate`."""
    return lambda dataset: dataset.enumerate(start)


@export("data.experimental.group_by_window")
def group_by_window(
    key_func: UserFunction,
    reduce_func: UserFunction,
    window_size: Any = None,
    window_size_func: UserFunction | None = None,
) -> Transformation:
    """See `Dataset.group_by_window`."""
    return lambda dataset: dataset.group_by_window(key_func, reduce_func, window_size, window_size_func)


@export("data.experimental.ignore_errors")
def ignore_errors(log_warning: bool = False) -> Transformation:
    """See `Dataset.ignore_errors`."""
    return lambda dataset: dataset.ignore_errors(log_warning)


@export("data.experimental.map_and_batch")
def map_and_batch(
    map_func: UserFunction,
    batch_size: Any,
    num_parallel_batches: Any = None,
    drop_remainder: Any = False,
    num_parallel_calls: Any = None,
) -> Transformation:
    """A parallel `map`, then `batch`."""
    if num_parallel_calls is None:
        num_parallel_calls = batch_size * (num_parallel_batches or 1)
    elif num_parallel_batches is not None:
        raise ValueError("Only one of `num_parallel_batches` and `num_parallel_calls` may be given.")
    return lambda dataset: dataset.map(map_func, num_parallel_calls).batch(batch_size, drop_remainder)


@export("data.experimental.parallel_interleave")
def parallel_interleave(
    map_func: UserFunction,
    cycle_length: Any,
    block_length: Any = 1,
    sloppy: bool | None = False,
    buffer_output_elements: Any = None,
    prefetch_input_elements: Any = None,
) -> Transformation:
    """`interleave` on threads, in any order if `sloppy`. The two buffer sizes have no effect."""
    ordered = None if sloppy is None else not sloppy
    return lambda dataset: dataset.interleave(map_func, cycle_length, block_length, cycle_length, ordered)


def _require_cpu(device: str, function: str) -> None:
    if "cpu" not in device.lower():
        message = f"`{function}` supports only the CPU, but got {device!r}. Use `prefetch`."
        raise errors.fail(errors.UnimplementedError, message)


@export("data.experimental.copy_to_device")
def copy_to_device(target_device: str, source_device: str = "/cpu:0") -> Transformation:
    """The same elements, for CPU devices, which share their memory. They cannot be kept in a GPU's."""
    _require_cpu(target_device, "copy_to_device")
    _require_cpu(source_device, "copy_to_device")
    return lambda dataset: dataset


@export("data.experimental.prefetch_to_device")
def prefetch_to_device(device: str, buffer_size: Any = None) -> Transformation:
    """`prefetch`, for a CPU device. Elements cannot be prefetched into a GPU's memory."""
    _require_cpu(device, "prefetch_to_device")
    return lambda dataset: dataset.prefetch(buffer_size)


@export("data.experimental.rejection_resample")
def rejection_resample(
    class_func: UserFunction, target_dist: Any, initial_dist: Any = None, seed: Any = None
) -> Transformation:
    """See `Dataset.rejection_resample`."""
    return lambda dataset: dataset.rejection_resample(class_func, target_dist, initial_dist, seed)


@export("data.experimental.scan")
def scan(initial_state: Any, scan_func: UserFunction) -> Transformation:
    """See `Dataset.scan`."""
    return lambda dataset: dataset.scan(initial_state, scan_func)


@export("data.experimental.shuffle_and_repeat")
def shuffle_and_repeat(buffer_size: Any, count: Any = None, seed: Any = None) -> Transformation:
    """`shuffle`, then `repeat`."""
    return lambda dataset: dataset.shuffle(buffer_size, seed).repeat(count)


@export("data.experimental.take_while")
def take_while(predicate: UserFunction) -> Transformation:
    """See `Dataset.take_while`."""
    return lambda dataset: dataset.take_while(predicate)


@export("data.experimental.unbatch")
def unbatch() -> Transformation:
    """See `Dataset.unbatch`."""
    return lambda dataset: dataset.unbatch()


@export("data.experimental.unique")
def unique() -> Transformation:
    """See `Dataset.unique`."""
    return lambda dataset: dataset.unique()
