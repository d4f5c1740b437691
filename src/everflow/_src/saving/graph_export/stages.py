"""The stages of a `tf.data` pipeline as TensorFlow's ops. In what is written, all elements are boxed."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.graph import Graph
from everflow._src.core.replay import replay, trace
from everflow._src.core.state import overridden
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_export.stored_ops import stored
from everflow._src.saving.graph_import import boxes, dataset_options

_AUTOTUNE = -1
_CSV_BUFFER_BYTES = 4 << 20
_ORDER = {None: "default", True: "true", False: "false"}
_PLAIN_TYPES = {bool: dtypes.bool_, int: dtypes.int64, bytes: dtypes.string}

RULES: dict[str, Callable[..., Any]] = {}
"""By the name of a stage's class: `rule(structure, **parameters)` gives the dataset's tensor.

A parameter is a tensor or a plain value, and a function comes as a call with its captured tensors. A rule
raises NotImplementedError, with the reason, for what it cannot write.
"""


def _stage(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda rule: RULES.setdefault(name, rule)


def dtypes_of(tensors: Sequence[Any]) -> tuple[DType, ...]:
    return tuple(tensor.dtype for tensor in tensors)


def output_attrs(structure: Any, types: str = "output_types") -> dict[str, Any]:
    specs = boxes.stored_specs(structure)
    return {types: dtypes_of(specs), "output_shapes": tuple(spec.shape for spec in specs)}


def _tensor(value: Any) -> Any:
    return convert_to_tensor(value, _PLAIN_TYPES.get(type(value)))


def _handle(op: str, *inputs: Any, **attrs: Any) -> Tensor:
    return stored(op, [*map(_tensor, inputs)], {"handle": [dtypes.variant]}, **attrs)[0]


def _dataset(op: str, structure: Any, *inputs: Any, **attrs: Any) -> Tensor:
    return _handle(op, *inputs, **output_attrs(structure), **attrs)


def _own_state(op: str) -> Tensor:
    return stored(op, [], {"handle": [dtypes.resource]})[0]


def stored_function(function: Any, result: Any = None, as_int64: bool = False) -> Graph:
    """The graph of a pipeline's function on boxed elements. It takes what that captured after them."""
    graph: Graph = function.graph
    result = result or function.result
    if not (as_int64 or boxes.has_boxes(function.arguments) or boxes.has_boxes(result)):
        return graph
    specs = boxes.stored_specs(function.arguments)

    def body(*inputs: Tensor) -> list[Any]:
        outputs = replay(
            graph, [*boxes.unbox(function.arguments, inputs[: len(specs)]), *inputs[len(specs) :]]
        )
        return [tf.cast(outputs[0], dtypes.int64)] if as_int64 else boxes.box(result, outputs)

    return trace(body, [*specs, *graph.inputs[len(graph.arguments) :]], graph.name)


def _calling(call: Any, key: str = "f", types: str = "Targuments", **options: Any) -> dict[str, Any]:
    return {key: stored_function(call.function, **options), types: dtypes_of(call.captured)}


def _in_order(kind: str, op: str, *names: str, **attrs: str) -> None:
    """A stage whose op takes the parameters `names` as its inputs, and those of `attrs` as attributes."""
    RULES[kind] = lambda structure, **given: _dataset(
        op, structure, *(given[name] for name in names), **{key: given[name] for key, name in attrs.items()}
    )


# Sources


@_stage("Tensors")
def _tensors(structure: Any, components: Sequence[Tensor]) -> Tensor:
    return _handle(
        "TensorDataset", *boxes.box(structure, components), **output_attrs(structure, "Toutput_types")
    )


@_stage("TensorSlices")
def _slices(structure: Any, whole: Any, components: Sequence[Tensor]) -> Tensor:
    rows = boxes.box(whole, components, by_row=True)
    return _handle("TensorSliceDataset", *rows, **output_attrs(structure, "Toutput_types"))


@_stage("Elements")
def _elements(structure: Any, columns: Sequence[Any], count: int) -> Tensor:
    flat = [x for row in range(count) for x in boxes.box(structure, [column[row] for column in columns])]
    return _dataset("ListDataset", structure, *flat, Tinput_types=dtypes_of(flat))


@_stage("Range")
def _range(structure: Any, start: Any, stop: Any, step: Any) -> Any:
    if stop is not None:
        return _dataset("RangeDataset", structure, start, stop, step)
    start, step = (tf.cast(_tensor(value), structure.dtypes[0]) for value in (start, step))
    if step.dtype is dtypes.int64 and (static_value(step) or 0) > 0:
        return _dataset("RangeDataset", structure, start, np.iinfo(np.int64).max, step)  # taken for endless
    ticks = tf.data.Dataset.from_tensors(0).repeat()
    return ticks.scan(start, lambda count, _: (count + step, count))._variant_tensor


@_stage("Random")
def _random(structure: Any, seeds: Sequence[Any], reseed_each_pass: bool) -> Tensor:
    generator = _own_state("DummySeedGenerator")
    return _dataset(
        "RandomDatasetV2", structure, *seeds, generator, rerandomize_each_iteration=reseed_each_pass
    )


def _file_inputs(filenames: Tensor, compression: Any, buffer_size: Any) -> list[Any]:
    return [tf.reshape(filenames, [-1]), compression, tf.maximum(_tensor(buffer_size), 0)]


RULES["TextLines"] = lambda structure, **given: _handle("TextLineDataset", *_file_inputs(**given))
RULES["TFRecords"] = lambda structure, **given: _handle("TFRecordDataset", *_file_inputs(**given))


@_stage("FixedLengthRecords")
def _fixed_records(
    structure: Any, header_bytes: Any, record_bytes: Any, footer_bytes: Any, **given: Any
) -> Any:
    names, compression, size = _file_inputs(**given)
    sizes = (header_bytes, record_bytes, footer_bytes, size)
    return _handle("FixedLengthRecordDatasetV2", names, *sizes, compression)


@_stage("CsvRecords")
def _csv(
    structure: Any, filenames: Tensor, compression: Any, defaults: Sequence[Tensor], **given: Any
) -> Any:
    reading = _file_inputs(filenames, compression, _CSV_BUFFER_BYTES)
    syntax = [given[name] for name in ("header", "delimiter", "quotes", "na_value", "selected")]
    return _dataset("CSVDatasetV2", structure, *reading, *syntax, *defaults, given["excluded"])


_in_order("SqlRows", "SqlDataset", "driver", "filenames", "query")

# Order, selection and speed

_in_order("Take", "TakeDataset", "input", "count")
_in_order("Skip", "SkipDataset", "input", "count")
_in_order("Repeat", "RepeatDataset", "input", "count")
_in_order("Shard", "ShardDataset", "input", "num_shards", "index")
_in_order("Unique", "UniqueDataset", "input")
_in_order("IgnoreErrors", "IgnoreErrorsDataset", "input", log_warning="log_warning")
_in_order("AssertCardinality", "AssertCardinalityDataset", "input", "count")
_in_order("Prefetch", "PrefetchDataset", "input", "buffer_size")
RULES["Zip"] = lambda structure, sources: _dataset("ZipDataset", structure, *sources, N=len(sources))
RULES["Concatenate"] = lambda structure, sources: functools.reduce(
    functools.partial(_dataset, "ConcatenateDataset", structure), sources
)


@_stage("DirectedInterleave")
def _choose(structure: Any, input: Tensor, sources: Sequence[Tensor], stop_on_empty: bool) -> Tensor:
    attrs = {"N": len(sources), "stop_on_empty_dataset": stop_on_empty}
    return _dataset("DirectedInterleaveDataset", structure, input, *sources, **attrs)


@_stage("Shuffle")
def _shuffle(structure: Any, input: Tensor, buffer_size: Any, seeds: Any, reseed_each_pass: bool) -> Tensor:
    inputs = (input, buffer_size, *seeds, _own_state("DummySeedGenerator"))
    return _dataset("ShuffleDatasetV3", structure, *inputs, reshuffle_each_iteration=reseed_each_pass)


@_stage("MemoryCache")
@_stage("FileCache")
def _cache(structure: Any, input: Tensor, filename: Any = b"") -> Tensor:
    return _dataset("CacheDatasetV2", structure, input, filename, _own_state("DummyMemoryCache"))


@_stage("WithOptions")
def _options(structure: Any, input: Tensor, settings: Any) -> Tensor:
    return _dataset("OptionsDataset", structure, input, serialized_options=dataset_options.encode(settings))


# Batches and windows

_in_order("Batch", "BatchDatasetV2", "input", "batch_size", "drop_remainder")
_in_order("SparseBatch", "DenseToSparseBatchDataset", "input", "batch_size", "row_shape")
_in_order("Window", "WindowDataset", "input", "window_size", "shift", "stride", "drop_remainder")


@_stage("PaddedBatch")
def _padded_batch(
    structure: Any, input: Tensor, batch_size: Any, drop_remainder: Any, **given: Any
) -> Tensor:
    inputs = (input, batch_size, *given["padded_shapes"], *given["padding_values"], drop_remainder)
    attrs = output_attrs(structure, "Toutput_types")
    return _handle("PaddedBatchDatasetV2", *inputs, N=len(structure.components), **attrs)


@_stage("Unbatch")
def _unbatch(structure: Any, input: Tensor) -> Tensor:
    if boxes.has_boxes(structure):
        whole = structure.batched(None)
        rows = trace(
            lambda *xs: boxes.box(whole, boxes.unbox(whole, xs), by_row=True),
            boxes.stored_specs(whole),
            "rows",
        )
        input = _dataset("MapDataset", whole, input, f=rows, Targuments=(), preserve_cardinality=True)
    return _dataset("UnbatchDataset", structure, input)


@_stage("Rebatch")
def _rebatch(structure: Any, input: Tensor, batch_sizes: Tensor, drop_remainder: Any) -> Tensor:
    """Our stage takes single elements, and TensorFlow's takes batches."""
    singles = _dataset("BatchDatasetV2", structure.unbatched().batched(None), input, 1, False)
    return _dataset("RebatchDatasetV2", structure, singles, tf.reshape(batch_sizes, [-1]), drop_remainder)


def _grouping(op: str, structure: Any, input: Tensor, **calls: Any) -> Tensor:
    attrs: dict[str, Any] = {}
    for key, call in calls.items():
        attrs |= _calling(call, key, f"T{key}_other_arguments")
    return _dataset(op, structure, input, *(x for call in calls.values() for x in call.captured), **attrs)


@_stage("GroupByWindow")
def _group_by_window(
    structure: Any, input: Tensor, key_function: Any, reduce_function: Any, size_function: Any
) -> Any:
    calls = {"key_func": key_function, "reduce_func": reduce_function, "window_size_func": size_function}
    return _grouping("GroupByWindowDataset", structure, input, **calls)


@_stage("GroupByReducer")
def _group_by_reducer(structure: Any, input: Tensor, functions: Sequence[Any]) -> Tensor:
    calls = dict(zip(("key_func", "init_func", "reduce_func", "finalize_func"), functions, strict=True))
    return _grouping("GroupByReducerDataset", structure, input, **calls)


# Functions of elements


def _applying(op: str, key: str, structure: Any, input: Tensor, function: Any, **attrs: Any) -> Tensor:
    return _dataset(op, structure, input, *function.captured, **_calling(function, key), **attrs)


RULES["Filter"] = functools.partial(_applying, "FilterDataset", "predicate")
RULES["TakeWhile"] = functools.partial(_applying, "TakeWhileDataset", "predicate")
RULES["FlatMap"] = functools.partial(_applying, "FlatMapDataset", "f")
RULES["MapToEnd"] = functools.partial(_applying, "MapDataset", "f", preserve_cardinality=False)


@_stage("Map")
def _map(
    structure: Any, input: Tensor, function: Any, parallelism: Any = None, deterministic: Any = None
) -> Any:
    inputs = (input, *function.captured)
    attrs = {**_calling(function, result=structure), "preserve_cardinality": True}
    if parallelism is None:
        return _dataset("MapDataset", structure, *inputs, **attrs)
    attrs["deterministic"] = _ORDER[deterministic]
    return _dataset("ParallelMapDatasetV2", structure, *inputs, parallelism, **attrs)


@_stage("Scan")
def _scan(structure: Any, input: Tensor, initial_state: Sequence[Tensor], function: Any) -> Tensor:
    arguments = function.function.arguments
    state = boxes.box(type(arguments)(arguments.spec[0]), initial_state)
    attrs = {**_calling(function), "Tstate": dtypes_of(state), "preserve_cardinality": True}
    return _dataset("ScanDataset", structure, input, *state, *function.captured, **attrs)


@_stage("Interleave")
def _interleave(structure: Any, input: Tensor, function: Any, parallelism: Any, **given: Any) -> Tensor:
    inputs = (input, *function.captured, given["cycle_length"], given["block_length"])
    if parallelism is None:
        return _dataset("InterleaveDataset", structure, *inputs, **_calling(function))
    attrs = {**_calling(function), "deterministic": _ORDER[given["deterministic"]]}
    return _dataset(
        "ParallelInterleaveDatasetV4", structure, *inputs, _AUTOTUNE, _AUTOTUNE, parallelism, **attrs
    )


# On disk


def _sharding(structure: Any, call: Any) -> tuple[Sequence[Tensor], dict[str, Any]]:
    """The captured inputs and the attributes of a `shard_func`. Without one there is a single shard."""
    if call is not None:
        return call.captured, _calling(call, "shard_func", "Tshard_func_args", as_int64=True)
    graph = trace(lambda *element: [np.int64(0)], boxes.stored_specs(structure), "one_shard")
    return (), {"shard_func": graph, "Tshard_func_args": ()}


@_stage("Save")
def _save(structure: Any, input: Tensor, path: Any, compression: str, shard_function: Any) -> Tensor:
    captured, attrs = _sharding(structure, shard_function)
    return _dataset("SaveDatasetV2", structure, input, path, *captured, compression=compression, **attrs)


@_stage("Snapshot")
def _snapshot(
    structure: Any, input: Tensor, path: Any, compression: str, reader: Any, **given: Any
) -> Tensor:
    if given["has_own_reader"] and given["shard_function"] is None:
        raise NotImplementedError("has a `reader_func` and no `shard_func`. Give it both")
    captured, attrs = _sharding(structure, given["shard_function"])
    attrs |= _calling(reader, "reader_func", "Treader_func_args") | {"compression": compression}
    return _dataset("SnapshotDatasetV2", structure, input, path, *reader.captured, *captured, **attrs)


def _present_run(structure: Any, path: Any) -> Any:
    """TensorFlow's ops must be told what we find out from the files."""
    if (folder := static_value(_tensor(path))) is not None:
        with overridden(graph=None, handler=None), contextlib.suppress(errors.NotFoundError):
            loaded: Any = tf.data.Dataset.load(folder.item(), structure.spec)
            return loaded._variant_tensor._value.run
    return None


@_stage("Load")
def _load(structure: Any, path: Any, compression: str | None, reader: Any, **given: Any) -> Any:
    run = _present_run(structure, path)
    compression = (compression or "") if run is None else run.compression
    if run is None or run.kind == "saved dataset":
        attrs = _calling(reader, "reader_func", "Treader_func_args")
        return _dataset("LoadDataset", structure, path, *reader.captured, compression=compression, **attrs)
    if run.kind != "distributed snapshot":
        raise NotImplementedError(f"reads the folder of a {run.kind}, which TensorFlow's op cannot")
    names = tf.data.Dataset._chunk_files(path)
    chunks = names.map(lambda file: tf.data.Dataset._chunk(file, structure.spec, compression))
    return replay(reader.function.graph, [chunks._variant_tensor, *reader.captured])[0]


_in_order("ChunkFiles", "ListSnapshotChunksDataset", "path")
_in_order("Chunk", "SnapshotChunkDataset", "file", compression="compression")
