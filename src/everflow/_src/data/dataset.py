"""`tf.data.Dataset`: each method checks its arguments and adds a stage."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.specs import TensorSpec
from everflow._src.core.state import state
from everflow._src.core.tensor import EagerTensor, Tensor
from everflow._src.data import arguments, compositions, debugging, passes, stage
from everflow._src.data.building import scalar
from everflow._src.data.dataset_base import (
    Name,
    UserFunction,
    as_dataset,
    inner_structure,
    staged,
)
from everflow._src.data.dataset_batches import BatchMethods
from everflow._src.data.dataset_sources import SourceMethods
from everflow._src.data.dataset_stored import StoredGraphMethods
from everflow._src.data.functions import Function, require_scalar
from everflow._src.data.iterator import NumpyIterator, OwnedIterator
from everflow._src.data.options import Options, options_from
from everflow._src.data.stages import (
    background,
    caching,
    grouping,
    mapping,
    nesting,
    sequence,
    shuffling,
)
from everflow._src.data.structure import Structure, describe

AUTOTUNE = export("data.AUTOTUNE", "data.experimental.AUTOTUNE")(stage.AUTOTUNE)
INFINITE = export("data.INFINITE_CARDINALITY", "data.experimental.INFINITE_CARDINALITY")(stage.INFINITE)
UNKNOWN = export("data.UNKNOWN_CARDINALITY", "data.experimental.UNKNOWN_CARDINALITY")(stage.UNKNOWN)
SHARD_HINT = export("data.experimental.SHARD_HINT")(sequence.SHARD_HINT)


@export("data.Dataset")
class Dataset(SourceMethods, BatchMethods, StoredGraphMethods):
    """A description of a sequence of elements. Its methods give new datasets; iterating runs it."""

    # Functions of elements

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Dataset:
        """`transformation_func(self)`, in a form that chains."""
        return as_dataset(transformation_func(self), "transformation_func")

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
            "_FlatMapDataset", nesting.FlatMap, name, inner_structure(function), function=function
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
            inner_structure(function),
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
            [self._structure, as_dataset(dataset, "concatenate")._structure], "concatenate"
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

    # Speed

    def prefetch(self, buffer_size: Any, name: Name = None) -> Dataset:
        """Makes the next `buffer_size` elements on another thread while this one is used."""
        if debugging.is_on():
            return self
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
        handle = passes.NewIterator(self._variant_tensor, _structure=self._structure)
        return OwnedIterator(handle, self._structure)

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


def _persistence() -> Any:
    """Imported on first need, since it brings in protobuf."""
    from everflow._src.data.persistence import api

    return api
