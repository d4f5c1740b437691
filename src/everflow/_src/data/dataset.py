"""`tf.data.Dataset`: each method checks its arguments and adds a stage."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.recognition import DatasetV2
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import CompositeTensor, TensorSpec, TypeSpec
from everflow._src.core.state import state
from everflow._src.core.static import static_items
from everflow._src.core.tensor import EagerTensor, Tensor
from everflow._src.core.trackable import Trackable
from everflow._src.data import arguments, compositions, passes, stage
from everflow._src.data.building import build, scalar
from everflow._src.data.functions import Function, require_scalar, tuple_of
from everflow._src.data.iterator import NumpyIterator, OwnedIterator
from everflow._src.data.options import Options, options_from
from everflow._src.data.stage import Stage
from everflow._src.data.stages import (
    background,
    batching,
    caching,
    grouping,
    mapping,
    nesting,
    sequence,
    shuffling,
    sources,
)
from everflow._src.data.stages.generator import Generator
from everflow._src.data.structure import Structure, describe, map_leaves

AUTOTUNE = export("data.AUTOTUNE", "data.experimental.AUTOTUNE")(stage.AUTOTUNE)
INFINITE = export("data.INFINITE_CARDINALITY", "data.experimental.INFINITE_CARDINALITY")(stage.INFINITE)
UNKNOWN = export("data.UNKNOWN_CARDINALITY", "data.experimental.UNKNOWN_CARDINALITY")(stage.UNKNOWN)

Name = str | None
UserFunction = Callable[..., Any]

_INT64 = Structure(TensorSpec([], dtypes.int64))


@export("data.Dataset")
class Dataset(CompositeTensor, Trackable, DatasetV2, abc.ABC):
    """A description of a sequence of elements. Its methods give new datasets; iterating runs it."""

    def __init__(self, variant_tensor: Tensor) -> None:
        self._variant_tensor = variant_tensor

    @property
    @abc.abstractmethod
    def element_spec(self) -> Any:
        """The specs of an element, in its structure."""

    @functools.cached_property
    def _structure(self) -> Structure:
        return Structure(self.element_spec)

    @property
    def _type_spec(self) -> DatasetSpec:
        return DatasetSpec(self.element_spec, self._variant_tensor.shape)

    def _then(
        self,
        label: str,
        kind: type[Stage],
        name: Name,
        structure: Structure | None = None,
        /,
        **parameters: Any,
    ) -> Dataset:
        """A dataset whose stage has this one as its `input`."""
        return staged(label, kind, name, structure or self._structure, input=self, **parameters)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} element_spec={self.element_spec}>"

    # Sources

    @staticmethod
    def from_tensors(tensors: Any, name: Name = None) -> Dataset:
        """A dataset whose one element is `tensors`."""
        structure, components = describe(tensors)
        return staged("_TensorDataset", sources.Tensors, name, structure, components=components)

    @staticmethod
    def from_tensor_slices(tensors: Any, name: Name = None) -> Dataset:
        """The slices of `tensors` along their first axis."""
        whole, parts = arguments.sliced(tensors)
        kind = sources.TensorSlices
        return staged("_TensorSliceDataset", kind, name, whole.unbatched(), whole=whole, components=parts)

    @staticmethod
    def from_generator(
        generator: UserFunction,
        output_types: Any = None,
        output_shapes: Any = None,
        args: Any = None,
        output_signature: Any = None,
        name: Name = None,
    ) -> Dataset:
        """What `generator(*args)` yields. It is called anew for each pass, with `args` as NumPy values."""
        if not callable(generator):
            raise TypeError("`generator` must be a Python callable.")
        return staged(
            "_FlatMapDataset",
            Generator,
            name,
            arguments.generator_structure(output_types, output_shapes, output_signature),
            generator=generator,
            arguments=[convert_to_tensor(value) for value in (() if args is None else args)],
            casts=output_signature is None,
        )

    @staticmethod
    def list_files(
        file_pattern: Any, shuffle: bool | None = None, seed: Any = None, name: Name = None
    ) -> Dataset:
        """The names of the files that match a pattern, or any of several. They are shuffled by default."""
        from everflow._src.data.files import source

        return source.list_files(file_pattern, shuffle, seed, name)

    @staticmethod
    def range(*args: Any, **kwargs: Any) -> Dataset:
        """Like Python's `range`. Takes `output_type` (int64 by default) and `name` by keyword."""
        if not 1 <= len(args) <= 3:
            raise ValueError(
                f"Invalid `args`. There must be between 1 and 3 of them, but there are {len(args)}."
            )
        if unknown := kwargs.keys() - {"output_type", "name"}:
            raise TypeError(f"`range` got unexpected keyword arguments: {sorted(unknown)}.")
        start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        return staged(
            "_RangeDataset",
            sources.Range,
            kwargs.get("name"),
            Structure(TensorSpec([], kwargs.get("output_type", dtypes.int64))),
            start=scalar(start, "start"),
            stop=scalar(stop, "stop"),
            step=scalar(step, "step"),
        )

    @staticmethod
    def counter(start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64, name: Name = None) -> Dataset:
        """Counts from `start` in steps of `step`, without end."""
        first, stride = scalar(start, "start", dtype), scalar(step, "step", dtype)
        if first.tensor.dtype not in (dtypes.int32, dtypes.int64):
            ticks = Dataset.from_tensors(0).repeat()
            return ticks.scan(first.tensor, lambda count, _: (count + stride.tensor, count), name)
        structure = Structure(TensorSpec([], dtype))
        return staged("_ScanDataset", sources.Range, name, structure, start=first, stop=None, step=stride)

    @staticmethod
    def random(
        seed: Any = None, rerandomize_each_iteration: bool | None = None, name: Name = None
    ) -> Dataset:
        """Pseudorandom int64 values, without end."""
        seeds, reseed = arguments.seeds(seed), bool(rerandomize_each_iteration)
        return staged("_RandomDataset", shuffling.Random, name, _INT64, seeds=seeds, reseed_each_pass=reseed)

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: Name = None) -> Dataset:
        """Elements in the structure of the given datasets, one from each, until the shortest ends."""
        if bool(args) == (datasets is not None):
            raise TypeError("`zip` takes datasets either by position or as `datasets`, and at least one.")
        datasets = (args[0] if len(args) == 1 else args) if args else datasets
        spec = map_leaves(lambda leaf: _as_dataset(leaf, "zip").element_spec, datasets)
        if not (inputs := nest.flatten(datasets)):
            raise ValueError("`zip` needs at least one dataset.")
        return staged("_ZipDataset", sequence.Zip, name, Structure(spec), sources=inputs)

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence[Dataset], choice_dataset: Dataset, stop_on_empty_dataset: bool = True
    ) -> Dataset:
        """For each index in `choice_dataset`, the next element of that one of `datasets`."""
        if not datasets:
            raise ValueError("Invalid `datasets`. `datasets` should not be empty.")
        if not _INT64.spec.is_compatible_with(
            _as_dataset(choice_dataset, "choose_from_datasets").element_spec
        ):
            raise TypeError(
                f"`choice_dataset` must hold scalar int64 tensors, not {choice_dataset.element_spec}."
            )
        inputs = [_as_dataset(dataset, "choose_from_datasets") for dataset in datasets]
        return choice_dataset._then(
            "_DirectedInterleaveDataset",
            nesting.DirectedInterleave,
            None,
            arguments.common_structure([dataset._structure for dataset in inputs], "choose_from_datasets"),
            sources=inputs,
            stop_on_empty=bool(stop_on_empty_dataset),
        )

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Dataset],
        weights: Any = None,
        seed: Any = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
    ) -> Dataset:
        """Takes each element from one of `datasets`, chosen at random with the odds of `weights`."""
        return compositions.sample(datasets, weights, seed, stop_on_empty_dataset, rerandomize_each_iteration)

    # Functions of elements

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Dataset:
        """`transformation_func(self)`, in a form that chains."""
        return _as_dataset(transformation_func(self), "transformation_func")

    def map(
        self,
        map_func: UserFunction,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: Name = None,
    ) -> Dataset:
        """`map_func` of each element. It is traced once, as by `tf.function`."""
        if synchronous and num_parallel_calls is not None:
            raise ValueError("`synchronous` is not supported with `num_parallel_calls`.")
        function = Function(map_func, self._structure, "map")
        return self._then(
            "_MapDataset" if num_parallel_calls is None else "_ParallelMapDataset",
            mapping.Map,
            name,
            function.result,
            function=function,
            parallelism=arguments.parallelism(num_parallel_calls),
            deterministic=deterministic,
        )

    def filter(self, predicate: UserFunction, name: Name = None) -> Dataset:
        """The elements for which `predicate` holds."""
        function = Function(predicate, self._structure, "filter")
        require_scalar(function, dtypes.bool_, "predicate")
        return self._then("_FilterDataset", mapping.Filter, name, function=function)

    def take_while(self, predicate: UserFunction, name: Name = None) -> Dataset:
        """The elements before the first for which `predicate` fails."""
        function = Function(predicate, self._structure, "take_while")
        require_scalar(function, dtypes.bool_, "predicate")
        return self._then("_TakeWhileDataset", mapping.TakeWhile, name, function=function)

    def scan(self, initial_state: Any, scan_func: UserFunction, name: Name = None) -> Dataset:
        """A map with state: `scan_func(state, element)` gives the next state and an element."""
        initial, tensors = describe(initial_state)
        function, _ = arguments.folding_function(scan_func, initial, self._structure, "scan")
        result = Structure(function.result.spec[1])
        return self._then(
            "_ScanDataset", mapping.Scan, name, result, initial_state=tensors, function=function
        )

    def flat_map(self, map_func: UserFunction, name: Name = None) -> Dataset:
        """The elements of the datasets that `map_func` gives, one dataset after another."""
        function = Function(map_func, self._structure, "flat_map")
        return self._then(
            "_FlatMapDataset", nesting.FlatMap, name, _inner_structure(function), function=function
        )

    def interleave(
        self,
        map_func: UserFunction,
        cycle_length: Any = None,
        block_length: Any = None,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: Name = None,
    ) -> Dataset:
        """Takes `block_length` elements in turn from `cycle_length` of the datasets that `map_func` gives."""
        function = Function(map_func, self._structure, "interleave")
        return self._then(
            "_InterleaveDataset" if num_parallel_calls is None else "_ParallelInterleaveDataset",
            nesting.Interleave,
            name,
            _inner_structure(function),
            function=function,
            cycle_length=scalar(AUTOTUNE if cycle_length is None else cycle_length, "cycle_length"),
            block_length=scalar(1 if block_length is None else block_length, "block_length"),
            parallelism=arguments.parallelism(num_parallel_calls),
            deterministic=deterministic,
        )

    def rejection_resample(
        self,
        class_func: UserFunction,
        target_dist: Any,
        initial_dist: Any = None,
        seed: Any = None,
        name: Name = None,
    ) -> Dataset:
        """Pairs of a class and an element, dropped at random so that the classes approach `target_dist`."""
        return compositions.resample(self, class_func, target_dist, initial_dist, seed, name)

    # Order and selection

    def shuffle(
        self,
        buffer_size: Any,
        seed: Any = None,
        reshuffle_each_iteration: bool | None = True,
        name: Name = None,
    ) -> Dataset:
        """Draws each element at random from a buffer of the next `buffer_size`."""
        return self._then(
            "_ShuffleDataset",
            shuffling.Shuffle,
            name,
            buffer_size=scalar(buffer_size, "buffer_size"),
            seeds=arguments.seeds(seed),
            reseed_each_pass=reshuffle_each_iteration is None or bool(reshuffle_each_iteration),
        )

    def repeat(self, count: Any = None, name: Name = None) -> Dataset:
        """`count` passes over the dataset; without end for None or -1."""
        return self._then(
            "_RepeatDataset", sequence.Repeat, name, count=scalar(-1 if count is None else count, "count")
        )

    def take(self, count: Any, name: Name = None) -> Dataset:
        """The first `count` elements; all for -1."""
        return self._then("_TakeDataset", sequence.Take, name, count=scalar(count, "count"))

    def skip(self, count: Any, name: Name = None) -> Dataset:
        """The elements after the first `count`; none for -1."""
        return self._then("_SkipDataset", sequence.Skip, name, count=scalar(count, "count"))

    def shard(self, num_shards: Any, index: Any, name: Name = None) -> Dataset:
        """Every `num_shards`-th element, starting at `index`."""
        count, index = scalar(num_shards, "num_shards"), scalar(index, "index")
        return self._then("_ShardDataset", sequence.Shard, name, num_shards=count, index=index)

    def concatenate(self, dataset: Dataset, name: Name = None) -> Dataset:
        """The elements of this dataset, then those of `dataset`."""
        structure = arguments.common_structure(
            [self._structure, _as_dataset(dataset, "concatenate")._structure], "concatenate"
        )
        return staged("_ConcatenateDataset", sequence.Concatenate, name, structure, sources=[self, dataset])

    def enumerate(self, start: Any = 0, name: Name = None) -> Dataset:
        """Pairs of a count from `start` and an element."""
        return Dataset.zip((Dataset.counter(start), self), name=name)

    def unique(self, name: Name = None) -> Dataset:
        """Each element that has not come before. They must be int32, int64 or string tensors."""
        spec = self.element_spec
        if not isinstance(spec, TensorSpec) or spec.dtype not in (dtypes.int32, dtypes.int64, dtypes.string):
            raise TypeError(f"`unique` supports one int32, int64 or string component, but got {spec}.")
        return self._then("_UniqueDataset", grouping.Unique, name)

    def ignore_errors(self, log_warning: bool = False, name: Name = None) -> Dataset:
        """Drops each element that raises an error."""
        return self._then("_IgnoreErrorsDataset", sequence.IgnoreErrors, name, log_warning=bool(log_warning))

    # Batches and windows

    def batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: Name = None,
    ) -> Dataset:
        """Stacks each `batch_size` consecutive elements into one."""
        size, parameters = arguments.batch_parameters(batch_size, drop_remainder)
        label = "_BatchDataset" if num_parallel_calls is None else "_ParallelBatchDataset"
        return self._then(label, batching.Batch, name, self._structure.batched(size), **parameters)

    def padded_batch(
        self,
        batch_size: Any,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: Any = False,
        name: Name = None,
    ) -> Dataset:
        """Like `batch`, with elements padded to `padded_shapes`, where None is the longest in the batch."""
        size, parameters = arguments.batch_parameters(batch_size, drop_remainder)
        shapes, values = arguments.padding(self._structure, padded_shapes, padding_values)
        pairs = zip(shapes, self._structure.dtypes, strict=True)
        leaves = [TensorSpec(arguments.vector_shape(shape), dtype) for shape, dtype in pairs]
        structure = self._structure.with_leaves(leaves).batched(size)
        parameters.update(padded_shapes=shapes, padding_values=values)
        return self._then("_PaddedBatchDataset", batching.PaddedBatch, name, structure, **parameters)

    def ragged_batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        row_splits_dtype: Any = dtypes.int64,
        name: Name = None,
    ) -> Dataset:
        """Like `batch`, with a ragged tensor for each component whose shape is not fully known."""
        return compositions.as_ragged(self, row_splits_dtype).batch(batch_size, drop_remainder, name=name)

    def sparse_batch(self, batch_size: Any, row_shape: Any, name: Name = None) -> Dataset:
        """Joins tensors that each fit in `row_shape` into sparse tensors."""
        spec = self.element_spec
        if not isinstance(spec, TensorSpec):
            raise TypeError(f"`sparse_batch` requires elements of a single tensor, but got {spec}.")
        _, parameters = arguments.batch_parameters(batch_size, False)
        shape = arguments.shape_vector(row_shape)
        result = tf.SparseTensorSpec(
            TensorShape([None]).concatenate(arguments.vector_shape(shape)), spec.dtype
        )
        label = "_DenseToSparseBatchDataset"
        return self._then(label, batching.SparseBatch, name, Structure(result), row_shape=shape, **parameters)

    def unbatch(self, name: Name = None) -> Dataset:
        """The slices of each element along its first axis."""
        return self._then("_UnbatchDataset", batching.Unbatch, name, self._structure.unbatched())

    def rebatch(self, batch_size: Any, drop_remainder: Any = False, name: Name = None) -> Dataset:
        """Unbatches and batches again. `batch_size` may be a vector of sizes, which are used in turn."""
        sizes, drops = (
            convert_to_tensor(batch_size, dtypes.int64),
            scalar(drop_remainder, "drop", dtypes.bool_),
        )
        if sizes.shape.rank not in (None, 0, 1):
            raise ValueError(f"`batch_size` must be a scalar or a vector, but has shape {sizes.shape}.")
        known = set(static_items(sizes) or [None])
        size = known.pop() if len(known) == 1 else None
        given = {shape[0] for shape in self._structure.shapes if shape.rank and self._structure.is_dense} - {
            None
        }
        divides = bool(size and given) and all(each % size == 0 for each in given)
        structure = self._structure.unbatched().batched(
            size if (size or 0) > 0 and (drops.known or divides) else None
        )
        kind = batching.Rebatch
        return self.unbatch()._then(
            "_RebatchDataset", kind, name, structure, batch_sizes=sizes, drop_remainder=drops
        )

    def window(
        self, size: Any, shift: Any = None, stride: Any = 1, drop_remainder: Any = False, name: Name = None
    ) -> Dataset:
        """Sliding windows, each with a dataset in the place of every component."""
        leaves = self._structure.leaves
        return self._then(
            "_WindowDataset",
            grouping.Window,
            name,
            self._structure.with_leaves([DatasetSpec(leaf) for leaf in leaves]),
            leaves=[Structure(leaf) for leaf in leaves],
            window_size=scalar(size, "size"),
            shift=scalar(size if shift is None else shift, "shift"),
            stride=scalar(stride, "stride"),
            drop_remainder=scalar(drop_remainder, "drop_remainder", dtypes.bool_),
        )

    def group_by_window(
        self,
        key_func: UserFunction,
        reduce_func: UserFunction,
        window_size: Any = None,
        window_size_func: UserFunction | None = None,
        name: Name = None,
    ) -> Dataset:
        """Gathers each key's elements into windows, and joins the datasets `reduce_func(key, window)`."""
        if (window_size is None) == (window_size_func is None):
            raise ValueError("Exactly one of `window_size` and `window_size_func` must be specified.")
        as_int64 = functools.partial(convert_to_tensor, dtype=dtypes.int64)
        key = Function(key_func, self._structure, "group_by_window", as_int64)
        size = Function(window_size_func or (lambda key: window_size), _INT64, "group_by_window", as_int64)
        require_scalar(key, dtypes.int64, "key_func")
        require_scalar(size, dtypes.int64, "window_size_func")
        reduce = Function(reduce_func, tuple_of(_INT64, Structure(self._type_spec)), "group_by_window")
        functions = {"key_function": key, "reduce_function": reduce, "size_function": size}
        return self._then(
            "_GroupByWindowDataset", grouping.GroupByWindow, name, _inner_structure(reduce), **functions
        )

    def bucket_by_sequence_length(
        self,
        element_length_func: UserFunction,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        name: Name = None,
    ) -> Dataset:
        """Padded batches of elements whose lengths lie between the same two boundaries."""
        buckets = compositions.Buckets(bucket_boundaries, bucket_batch_sizes, drop_remainder)

        def batches(bucket: Tensor, window: Dataset) -> Dataset:
            if no_padding:
                return window.batch(buckets.size(bucket), drop_remainder)
            return buckets.padded(bucket, window, padded_shapes, padding_values, pad_to_bucket_boundary)

        return self.group_by_window(buckets.key(element_length_func), batches, None, buckets.size, name)

    # Speed

    def prefetch(self, buffer_size: Any, name: Name = None) -> Dataset:
        """Makes the next `buffer_size` elements on another thread while this one is used."""
        size = scalar(AUTOTUNE if buffer_size is None else buffer_size, "buffer_size")
        return self._then("_PrefetchDataset", background.Prefetch, name, buffer_size=size)

    def cache(self, filename: Any = "", name: Name = None) -> Dataset:
        """Keeps the elements of the first whole pass, in memory or in files that start with `filename`."""
        if isinstance(filename, str | bytes) and not filename:
            return self._then("CacheDataset", caching.MemoryCache, name)
        return _persistence().cache(self, filename, name)

    def with_options(self, options: Options, name: Name = None) -> Dataset:
        """The dataset with `options` merged into those that it has."""
        if not isinstance(options, Options):
            raise TypeError(f"`options` must be a `tf.data.Options`, but got {type(options).__name__}.")
        return self._then("_OptionsDataset", sequence.WithOptions, name, settings=tuple(options._settings()))

    def options(self) -> Options:
        """The options of this dataset and its inputs, read-only. While tracing they are not known."""
        variant = self._variant_tensor
        options = options_from(
            sequence.options_of(variant._value) if isinstance(variant, EagerTensor) else {}
        )
        options._freeze()
        return options

    # On disk

    def save(
        self,
        path: Any,
        compression: str | None = None,
        shard_func: UserFunction | None = None,
        checkpoint_args: Any = None,
    ) -> None:
        """Writes the elements to the folder `path`. What was there is replaced in one step, at the end."""
        _persistence().save(self, path, compression, shard_func, checkpoint_args)

    @staticmethod
    def load(
        path: Any,
        element_spec: Any = None,
        compression: str | None = None,
        reader_func: UserFunction | None = None,
        wait: bool = False,
    ) -> Dataset:
        """The dataset that is saved at `path` now. With `wait`, it waits until one has been finished."""
        return _persistence().load(path, element_spec, compression, reader_func, wait)

    def snapshot(
        self,
        path: Any,
        compression: str | None = "AUTO",
        reader_func: UserFunction | None = None,
        shard_func: UserFunction | None = None,
        name: Name = None,
    ) -> Dataset:
        """Stores a whole pass under `path`, and reads that until the pipeline or its files change."""
        return _persistence().snapshot(self, path, compression, reader_func, shard_func, name)

    def fingerprint(self) -> Any:
        """A uint64 digest of the stages, their functions and values, and the versions of their files."""
        return _persistence().DatasetFingerprint(self._variant_tensor)

    # Consuming

    def __iter__(self) -> OwnedIterator:
        return OwnedIterator(passes.NewIterator(self._variant_tensor), self._structure)

    def as_numpy_iterator(self) -> NumpyIterator:
        """An iterator that gives NumPy values in place of tensors."""
        if state.graph is not None:
            raise RuntimeError("`tf.data.Dataset.as_numpy_iterator()` is only supported in eager mode.")
        return NumpyIterator(self)

    def reduce(self, initial_state: Any, reduce_func: UserFunction, name: Name = None) -> Any:
        """The last state, after `reduce_func(state, element)` has given the next for every element."""
        arguments.check_name(name)
        initial, tensors = describe(initial_state)
        function, result = arguments.folding_function(reduce_func, initial, self._structure, "reduce")
        inputs = (self._variant_tensor, *tensors, *function.graph.captured)
        return result.pack(passes.ReduceDataset(*inputs, function=function, **result.output_attrs) or ())

    def get_single_element(self, name: Name = None) -> Any:
        """The dataset's element. Raises `InvalidArgumentError` unless there is exactly one."""
        arguments.check_name(name)
        components = passes.DatasetToSingleElement(self._variant_tensor, **self._structure.output_attrs)
        return self._structure.pack(components or ())

    def cardinality(self) -> Any:
        """The number of elements as an int64 tensor, or `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`."""
        return passes.DatasetCardinality(self._variant_tensor)

    def __len__(self) -> int:
        if state.graph is not None:
            raise TypeError(
                "`tf.data.Dataset` only supports `len` in eager mode. Use `cardinality()` instead."
            )
        count = int(self.cardinality())
        if count < 0:
            raise TypeError(
                "The dataset is infinite." if count == INFINITE else "The dataset length is unknown."
            )
        return count

    def __bool__(self) -> bool:
        return True


class StagedDataset(Dataset):
    """The base of the concrete datasets."""

    def __init__(self, variant_tensor: Tensor, structure: Structure) -> None:
        super().__init__(variant_tensor)
        self._structure = structure

    @property
    def element_spec(self) -> Any:
        return self._structure.spec


@functools.cache
def _labelled(label: str) -> type[StagedDataset]:
    return type(label, (StagedDataset,), {"__module__": __name__})


def staged(label: str, kind: type[Stage], name: Name, structure: Structure, /, **parameters: Any) -> Dataset:
    """The dataset of a new stage (see `build`). `label` is the class name that TensorFlow shows for it."""
    arguments.check_name(name)
    return _labelled(label)(build(kind, structure, **parameters), structure)


def _persistence() -> Any:
    """Imported on first need, since it brings in protobuf."""
    from everflow._src.data.persistence import api

    return api


def _as_dataset(value: Any, what: str) -> Dataset:
    if not isinstance(value, Dataset):
        advice = " Use a tuple in place of a list." if isinstance(value, list) else ""
        raise TypeError(
            f"Expected a `tf.data.Dataset` in `{what}`, but got a {type(value).__name__}.{advice}"
        )
    return value


def _inner_structure(function: Function) -> Structure:
    spec = function.result.spec
    if not isinstance(spec, DatasetSpec):
        raise TypeError(
            f"The function passed to `{function.name}` must return a `Dataset`, but returns {spec}."
        )
    return spec._structure


@export("data.DatasetSpec")
class DatasetSpec(TypeSpec):
    """The spec of a `tf.data.Dataset`. `dataset_shape` is that of a batch of datasets."""

    def __init__(self, element_spec: Any, dataset_shape: Any = ()) -> None:
        self._element_spec = element_spec
        self._dataset_shape = TensorShape(dataset_shape)

    @staticmethod
    def from_value(value: Dataset) -> DatasetSpec:
        return DatasetSpec(value.element_spec)

    @property
    def value_type(self) -> type:
        return Dataset

    @property
    def element_spec(self) -> Any:
        return self._element_spec

    @functools.cached_property
    def _structure(self) -> Structure:
        return Structure(self._element_spec)

    def _serialize(self) -> tuple[Any, ...]:
        return (self._element_spec, self._dataset_shape)

    @property
    def _component_specs(self) -> TensorSpec:
        return TensorSpec(self._dataset_shape, dtypes.variant)

    def _to_components(self, value: Dataset) -> Tensor:
        return value._variant_tensor

    def _from_components(self, components: Tensor) -> Dataset:
        return _labelled("_VariantDataset")(components, self._structure)

    def _batch(self, batch_size: int | None) -> DatasetSpec:
        return DatasetSpec(self._element_spec, TensorShape([batch_size]).concatenate(self._dataset_shape))

    def _unbatch(self) -> DatasetSpec:
        if self._dataset_shape.rank == 0:
            raise ValueError("Slicing dataset elements is not supported for rank 0.")
        return DatasetSpec(self._element_spec, self._dataset_shape[1:])

    @staticmethod
    def _stack(datasets: Sequence[Dataset]) -> Dataset:
        """A list of datasets as one value with a leading axis."""
        structure = arguments.common_structure(
            [dataset._structure for dataset in datasets], "from_tensor_slices"
        )
        variants = passes.StackDatasets(*[dataset._variant_tensor for dataset in datasets])
        return _labelled("_VariantDataset")(variants, structure)
