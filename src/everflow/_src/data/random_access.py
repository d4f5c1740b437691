"""`tf.data.experimental.at`: one element, without making those before it."""

from __future__ import annotations

from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.data import composites, passes
from everflow._src.data.blocks import BLOCK_ROWS, Block, Row
from everflow._src.data.dataset import Dataset
from everflow._src.data.dataset_base import INT64, as_dataset
from everflow._src.data.running import Runner
from everflow._src.data.stage import INFINITE, UNKNOWN, Context, Stage
from everflow._src.data.stages import sequence, sources
from everflow._src.data.stages.background import Prefetch
from everflow._src.data.stages.batching import Batch
from everflow._src.data.stages.caching import MemoryCache
from everflow._src.data.stages.mapping import Map
from everflow._src.data.stages.shuffling import Shuffle


def _all_blocks(stage: Stage) -> list[Block]:
    with passes.reading(stage) as feed:
        return list(iter(lambda: feed.read(BLOCK_ROWS), None))


def _length(stage: Stage) -> int:
    count = stage.cardinality()
    if count == UNKNOWN and isinstance(stage, MemoryCache):
        return sum(block.size for block in _all_blocks(stage))
    if count < 0:
        kind = "infinite" if count == INFINITE else "unknown"
        message = f"A `{type(stage).__name__}` of {kind} cardinality does not support random access."
        raise errors.fail(errors.FailedPreconditionError, message)
    return count


def _order(stage: Shuffle) -> np.ndarray:
    """One permutation of the whole input, whatever the size of the buffer."""
    if "_order" not in vars(stage):
        count = _length(stage.input)
        shuffled = Shuffle(INT64, stage.seeds, False, sources.Range(INT64, 0, count, 1), count)
        vars(stage).setdefault(
            "_order", np.concatenate([block.columns[0] for block in _all_blocks(shuffled)])
        )
    return vars(stage)["_order"]


def _first_row(block: Block) -> Row:
    return next(iter(block.rows()))


def _cached_row(stage: MemoryCache, index: int) -> Row:
    if stage.cardinality() == INFINITE:
        _length(stage)
    for block in stage.get_shared()["blocks"] or _all_blocks(stage):
        if index < block.size:
            return _first_row(block.part(index, index + 1))
        index -= block.size
    raise errors.fail(errors.OutOfRangeError, "The index is past the end of the cached elements.")


def _row(stage: Stage, index: int, context: Context) -> Row:
    match stage:
        case sources.Range() | sources.Tensors() | sources.TensorSlices() | sources.Elements():
            return _first_row(stage.gather(np.array([index])))
        case sequence.Take() | sequence.WithOptions() | sequence.AssertCardinality() | Prefetch():
            return _row(stage.input, index, context)
        case sequence.Skip():
            return _row(stage.input, index + stage.count, context)
        case sequence.Shard():
            return _row(stage.input, index * stage.num_shards + stage.index, context)
        case sequence.Repeat():
            return _row(stage.input, index % _length(stage.input), context)
        case sequence.Zip():
            return [value for source in stage.sources for value in _row(source, index, context)]
        case sequence.Concatenate():
            for source in stage.sources[:-1]:
                if index < (count := _length(source)):
                    return _row(source, index, context)
                index -= count
            return _row(stage.sources[-1], index, context)
        case Shuffle():
            return _row(stage.input, int(_order(stage)[index]), context)
        case Map():
            return Runner(stage.function, context)(_row(stage.input, index, context))
        case MemoryCache():
            return _cached_row(stage, index)
        case Batch() if type(stage) is Batch:
            start = index * stage.batch_size
            places = range(start, min(start + stage.batch_size, _length(stage.input)))
            rows = [_row(stage.input, place, context) for place in places]
            return composites.stack(stage.input.structure, Block.of_rows(rows))
    message = (
        f"Random access is not implemented for a `{type(stage).__name__}` stage. Put `cache()` after it."
    )
    raise errors.fail(errors.UnimplementedError, message)


def _element_at(stage: Stage, index: np.ndarray, **attrs: Any) -> Row:
    if index.shape:
        raise ValueError(f"`index` must be a scalar, but has shape {list(index.shape)}.")
    context = passes.context_for(stage)
    if stage.cardinality() == UNKNOWN:
        _row(stage, 0, context)  # Names the stage that is in the way, if there is one.
    count = _length(stage)
    if not 0 <= index < count:
        raise errors.fail(errors.OutOfRangeError, f"Index out of range [0, {count}): {index}")
    return _row(stage, int(index), context)


GetElementAtIndex = Op(
    "GetElementAtIndex",
    "dataset: variant, index: int64 -> components: *output_types",
    numpy=_element_at,
    shape=lambda dataset, index, output_shapes, **attrs: output_shapes,
    grad=no_gradient,
    stateful=True,
)


@export("data.experimental.at")
def at(dataset: Dataset, index: Any) -> Any:
    """The element at `index`, for a pipeline whose stages can each tell which of their inputs that takes."""
    structure = as_dataset(dataset, "at")._structure
    place = convert_to_tensor(index, dtypes.int64)
    return structure.pack(GetElementAtIndex(dataset._variant_tensor, place, **structure.output_attrs) or ())
