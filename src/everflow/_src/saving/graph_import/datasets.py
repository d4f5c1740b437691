"""The op types that make datasets, as the methods of `tf.data.Dataset`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core.dtypes import DType
from everflow._src.core.specs import TensorSpec
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_import import dataset_options
from everflow._src.saving.graph_import.catalog import composition
from everflow._src.saving.graph_import.elements import Node, as_dataset, data_op, note_specs

# Sources

data_op("TensorDataset")(lambda node, *tensors: tf.data.Dataset.from_tensors(tensors))
data_op("TensorSliceDataset", "is_files")(lambda node, *tensors: tf.data.Dataset.from_tensor_slices(tensors))


@data_op("SqlDataset")
def _sql(node: Node, driver: Tensor, database: Tensor, query: Tensor) -> Any:
    return tf.data.experimental.SqlDataset(driver, database, query, node.stated["output_types"])


@data_op("RangeDataset")
def _range(node: Node, start: Tensor, stop: Tensor, step: Tensor) -> Any:
    kind = node.specs[0].dtype
    if kind is tf.int64 and tf.get_static_value(stop) == kind.max and (tf.get_static_value(step) or 0) > 0:
        return tf.data.Dataset.counter(start, step)  # TensorFlow takes this range for an endless one.
    return tf.data.Dataset.range(start, stop, step, output_type=kind)


@data_op("ListDataset")
def _list(node: Node, *tensors: Tensor) -> Any:
    width = len(node.specs)
    return tf.data.experimental.from_list([tensors[i : i + width] for i in range(0, len(tensors), width)])


def _of_strings(dataset: Any) -> Any:
    """The tensor of a dataset whose op states no specs."""
    return note_specs(tf.data.experimental.to_variant(dataset), [dataset.element_spec])


@composition("TextLineDataset", unused="metadata")
def _lines(filenames: Tensor, compression: Tensor, buffer_size: Tensor) -> Any:
    return _of_strings(tf.data.TextLineDataset(filenames, compression, buffer_size))


@composition("TFRecordDataset TFRecordDatasetV2", unused="metadata")
def _records(filenames: Tensor, compression: Tensor, buffer_size: Tensor, offsets: Any = None) -> Any:
    if offsets is not None and offsets.shape.num_elements() != 0:
        raise NotImplementedError("starting at byte offsets is not supported")
    return _of_strings(tf.data.TFRecordDataset(filenames, compression, buffer_size))


@composition("FixedLengthRecordDataset FixedLengthRecordDatasetV2", unused="metadata")
def _fixed_records(filenames: Tensor, header: Tensor, record: Tensor, *others: Any) -> Any:
    return _of_strings(tf.data.FixedLengthRecordDataset(filenames, record, header, *others))


@data_op("CSVDataset")
def _csv(node: Node, filenames: Tensor, *inputs: Tensor) -> Any:
    return tf.data.experimental.CsvDataset(filenames, inputs[7:], *inputs[:7])


@data_op("CSVDatasetV2")
def _csv_excluding(node: Node, filenames: Tensor, *inputs: Tensor) -> Any:
    return tf.data.experimental.CsvDataset(filenames, inputs[7:-1], *inputs[:7], *inputs[-1:])


# Order and selection

data_op("TakeDataset")(lambda node, source, count: node.alike(source).take(count))
data_op("SkipDataset")(lambda node, source, count: node.alike(source).skip(count))
data_op("RepeatDataset")(lambda node, source, count: node.alike(source).repeat(count))
data_op("ConcatenateDataset")(lambda node, first, second: node.alike(first).concatenate(node.alike(second)))
data_op("UniqueDataset")(lambda node, source: node.alike(source).map(lambda value: value).unique())


@data_op("ShardDataset")
def _shard(
    node: Node, source: Tensor, count: Tensor, index: Tensor, *, require_non_empty: bool = False
) -> Any:
    if require_non_empty:
        raise NotImplementedError("the attribute require_non_empty=True is not supported")
    return node.alike(source).shard(count, index)


@data_op("IgnoreErrorsDataset")
def _ignore_errors(node: Node, source: Tensor, *, log_warning: bool = False) -> Any:
    return node.alike(source).ignore_errors(log_warning)


@data_op("AssertCardinalityDataset")
def _assert_cardinality(node: Node, source: Tensor, count: Tensor) -> Any:
    return node.alike(source).apply(tf.data.experimental.assert_cardinality(count))


@data_op("ZipDataset")
def _zip(node: Node, first: Tensor, *others: Tensor) -> Any:
    # Only the joined specs are stated, and a zip needs no more than those.
    from_variant = tf.data.experimental.from_variant
    return tf.data.Dataset.zip((from_variant(first, node.specs), *(from_variant(x, ()) for x in others)))


@data_op("DirectedInterleaveDataset")
def _choose(node: Node, selector: Tensor, *sources: Tensor, stop_on_empty_dataset: bool = False) -> Any:
    choices = tf.data.experimental.from_variant(selector, TensorSpec([], tf.int64))
    return tf.data.Dataset.choose_from_datasets([*map(node.alike, sources)], choices, stop_on_empty_dataset)


@composition("DummySeedGenerator DummyMemoryCache")
def _no_resource() -> list[None]:
    """Tells a dataset to keep its own state, as each of ours does."""
    return [None]


def _require_own_state(resource: Tensor | None) -> None:
    if resource is not None:
        raise NotImplementedError(
            "a seed generator or cache that is made outside the function is not supported"
        )


@data_op("ShuffleDataset ShuffleDatasetV3")
def _shuffle(
    node: Node,
    source: Tensor,
    size: Tensor,
    seed: Tensor,
    seed2: Tensor,
    generator: Tensor | None = None,
    *,
    reshuffle_each_iteration: bool = True,
) -> Any:
    _require_own_state(generator)
    inputs: dict[str, Any] = {"input_dataset": source, "buffer_size": size, "seed": seed, "seed2": seed2}
    inputs["reshuffle_each_iteration"] = reshuffle_each_iteration
    return node.alike(tf.raw_ops.ShuffleDataset(**inputs, **node.stated))


@data_op("ShuffleAndRepeatDataset")
def _shuffle_and_repeat(node: Node, *inputs: Tensor, reshuffle_each_iteration: bool = True) -> Any:
    *shuffling, count = inputs
    return _shuffle(node, *shuffling, reshuffle_each_iteration=reshuffle_each_iteration).repeat(count)


@data_op("RandomDataset RandomDatasetV2")
def _random(
    node: Node,
    seed: Tensor,
    seed2: Tensor,
    generator: Tensor | None = None,
    *,
    rerandomize_each_iteration: bool = False,
) -> Any:
    _require_own_state(generator)
    inputs: dict[str, Any] = {"seed": seed, "seed2": seed2, "seed_generator": None}
    inputs["rerandomize_each_iteration"] = rerandomize_each_iteration
    return node.alike(tf.raw_ops.RandomDatasetV2(**inputs, **node.stated))


# Speed


@data_op("PrefetchDataset", "slack_period legacy_autotune buffer_size_min")
def _prefetch(node: Node, source: Tensor, size: Tensor) -> Any:
    return node.alike(source).prefetch(size)


@data_op("OptionsDataset")
def _options(node: Node, source: Tensor, *, serialized_options: str | bytes) -> Any:
    return node.alike(source).with_options(dataset_options.decode(serialized_options))


@data_op(
    "ModelDataset OptimizeDataset OptimizeDatasetV2 FinalizeDataset RewriteDataset "
    "MaxIntraOpParallelismDataset PrivateThreadPoolDataset",
    "algorithm cpu_budget ram_budget optimization_configs has_captured_ref rewrite_name",
)
def _tuned(node: Node, source: Tensor, *settings: Tensor) -> Any:
    """These tune TensorFlow's own pipelines."""
    return node.alike(source)


@data_op("CacheDataset CacheDatasetV2")
def _cache(node: Node, source: Tensor, filename: Tensor, cache: Tensor | None = None) -> Any:
    _require_own_state(cache)
    if tf.get_static_value(filename) == b"":
        return node.alike(source).cache()
    node.require_file_writes("CacheDataset")
    return node.alike(source).cache(filename)


@composition("DatasetToTFRecord", has_effects=True, writes_files=True)
def _write_records(source: Tensor, filename: Tensor, compression: Tensor) -> None:
    records = tf.data.experimental.from_variant(source, TensorSpec([], tf.string))
    tf.data.experimental.TFRecordWriter(filename, compression).write(records)


# Batches and windows


@data_op("BatchDataset BatchDatasetV2")
def _batch(node: Node, source: Tensor, size: Tensor, drop_remainder: Any = False) -> Any:
    return node.unbatched(source).batch(size, drop_remainder)


@data_op("ParallelBatchDataset")
def _parallel_batch(node: Node, source: Tensor, size: Tensor, calls: Tensor, drop_remainder: Tensor) -> Any:
    return node.unbatched(source).batch(size, drop_remainder, calls)


@data_op("PaddedBatchDataset PaddedBatchDatasetV2")
def _padded_batch(node: Node, source: Tensor, size: Tensor, *inputs: Tensor) -> Any:
    width = len(node.specs)
    dataset = as_dataset(source, [TensorSpec(None, spec.dtype) for spec in node.specs])
    return dataset.padded_batch(size, inputs[:width], inputs[width : 2 * width], *inputs[2 * width :])


def _of_batches(source: Tensor, specs: Sequence[TensorSpec]) -> Any:
    return as_dataset(
        source, [TensorSpec(tf.TensorShape([None]).concatenate(s.shape), s.dtype) for s in specs]
    )


data_op("UnbatchDataset")(lambda node, source: _of_batches(source, node.specs).unbatch())


@data_op("RebatchDatasetV2")
def _rebatch(node: Node, source: Tensor, sizes: Tensor, drop_remainder: Tensor) -> Any:
    rows = [TensorSpec(spec.shape[1:], spec.dtype) for spec in node.specs]
    return _of_batches(source, rows).rebatch(sizes, drop_remainder)


@data_op("WindowDataset")
def _window(node: Node, *inputs: Tensor) -> Any:
    return node.after_any("WindowDataset", tf.data.Dataset.window, *inputs)


@data_op("GroupByWindowDataset")
def _group_by_window(
    node: Node,
    source: Tensor,
    *captured: Tensor,
    key_func: str,
    reduce_func: str,
    window_size_func: str,
    Tkey_func_other_arguments: Sequence[DType],
    Treduce_func_other_arguments: Sequence[DType],
) -> Any:
    first = len(Tkey_func_other_arguments)
    second = first + len(Treduce_func_other_arguments)
    reduce = node.dataset_function(reduce_func, captured[first:second])
    return node.read_by(source, key_func, first).group_by_window(
        node.scalar_function(key_func, captured[:first]),
        lambda key, window: reduce(key, tf.data.experimental.to_variant(window)),
        window_size_func=node.scalar_function(window_size_func, captured[second:]),
    )


# Functions of elements


def _order(deterministic: str, sloppy: bool) -> bool | None:
    return False if sloppy else {"true": True, "false": False, "default": None}[deterministic]


def _mapped(node: Node, source: Tensor, captured: Any, f: str, keeps_count: bool, **parallel: Any) -> Any:
    dataset = node.read_by(source, f, len(captured))
    return (dataset.map if keeps_count else dataset._map_to_end)(node.function(f, captured), **parallel)


@data_op("MapDataset")
def _map(node: Node, source: Tensor, *captured: Tensor, f: str, preserve_cardinality: bool = False) -> Any:
    return _mapped(node, source, captured, f, preserve_cardinality)


@data_op("ParallelMapDataset ParallelMapDatasetV2")
def _parallel_map(
    node: Node,
    source: Tensor,
    *inputs: Tensor,
    f: str,
    preserve_cardinality: bool = False,
    deterministic: str = "default",
    sloppy: bool = False,
) -> Any:
    *captured, calls = inputs
    parallel = {
        "num_parallel_calls": tf.cast(calls, tf.int64),
        "deterministic": _order(deterministic, sloppy),
    }
    return _mapped(node, source, captured, f, preserve_cardinality, **parallel)


@data_op("MapAndBatchDataset")
def _map_and_batch(
    node: Node, source: Tensor, *inputs: Tensor, f: str, preserve_cardinality: bool = False
) -> Any:
    *captured, size, calls, drop_remainder = inputs
    mapped = _mapped(
        node, source, captured, f, preserve_cardinality, num_parallel_calls=calls, deterministic=True
    )
    return mapped.batch(size, drop_remainder)


@data_op("FilterDataset")
def _filter(node: Node, source: Tensor, *captured: Tensor, predicate: str) -> Any:
    return node.alike(source).filter(node.scalar_function(predicate, captured))


@data_op("TakeWhileDataset")
def _take_while(node: Node, source: Tensor, *captured: Tensor, predicate: str) -> Any:
    return node.alike(source).take_while(node.scalar_function(predicate, captured))


@data_op("ScanDataset")
def _scan(node: Node, source: Tensor, *inputs: Tensor, f: str, Tstate: Sequence[DType]) -> Any:
    count = len(Tstate)
    function = node.function(f, inputs[count:])

    def step(state: Any, element: Any) -> Any:
        results = function(*state, *element)
        return results[:count], results[count:]

    return node.read_by(source, f, len(inputs) - count, count).scan(inputs[:count], step)


@data_op("FlatMapDataset")
def _flat_map(node: Node, source: Tensor, *captured: Tensor, f: str) -> Any:
    return node.read_by(source, f, len(captured)).flat_map(node.dataset_function(f, captured))


def _interleaved(node: Node, source: Tensor, captured: Sequence[Tensor], f: str, *settings: Any) -> Any:
    return node.read_by(source, f, len(captured)).interleave(node.dataset_function(f, captured), *settings)


@data_op("InterleaveDataset")
def _interleave(node: Node, source: Tensor, *inputs: Tensor, f: str) -> Any:
    return _interleaved(node, source, inputs[:-2], f, *inputs[-2:])


@data_op("ParallelInterleaveDatasetV2 ParallelInterleaveDatasetV3")
def _parallel_interleave(
    node: Node, source: Tensor, *inputs: Tensor, f: str, deterministic: str = "default", sloppy: bool = False
) -> Any:
    return _interleaved(node, source, inputs[:-3], f, *inputs[-3:], _order(deterministic, sloppy))


@data_op("ParallelInterleaveDatasetV4")
def _buffered_interleave(
    node: Node, source: Tensor, *inputs: Tensor, f: str, deterministic: str = "default"
) -> Any:
    *captured, cycle_length, block_length, _, _, calls = inputs
    return _interleaved(
        node, source, captured, f, cycle_length, block_length, calls, _order(deterministic, False)
    )


@data_op("LegacyParallelInterleaveDatasetV2")
def _legacy_interleave(
    node: Node, source: Tensor, *inputs: Tensor, f: str, deterministic: str = "default"
) -> Any:
    *captured, width, block_length, _, _ = inputs
    return _interleaved(node, source, captured, f, width, block_length, width, _order(deterministic, False))


@data_op("ParallelInterleaveDataset")
def _first_parallel_interleave(node: Node, source: Tensor, *inputs: Tensor, f: str) -> Any:
    """Being sloppy only allows another order."""
    *captured, width, block_length, _sloppy, _, _ = inputs
    return _interleaved(node, source, captured, f, width, block_length, width)


@data_op("GroupByReducerDataset")
def _group_by_reducer(
    node: Node,
    source: Tensor,
    *captured: Tensor,
    key_func: str,
    init_func: str,
    reduce_func: str,
    finalize_func: str,
    Tkey_func_other_arguments: Sequence[DType],
    Tinit_func_other_arguments: Sequence[DType],
    Treduce_func_other_arguments: Sequence[DType],
) -> Any:
    first = len(Tkey_func_other_arguments)
    second = first + len(Tinit_func_other_arguments)
    third = second + len(Treduce_func_other_arguments)
    reduce = node.function(reduce_func, captured[second:third])
    reducer = tf.data.experimental.Reducer(
        node.function(init_func, captured[first:second]),
        lambda state, element: reduce(*state, *element),
        node.function(finalize_func, captured[third:]),
    )
    grouped = tf.data.experimental.group_by_reducer(node.scalar_function(key_func, captured[:first]), reducer)
    return node.read_by(source, key_func, first).apply(grouped)
