"""Arranges the values of a feature as the dense, sparse and ragged outputs of the parse ops."""

import math

import numpy as np

from everflow._src.core.dtypes import DType
from everflow._src.ops.parsing.wire import TYPE_NAMES, Features, text_of

Shape = tuple[int, ...]


def kind_of(dtype: DType) -> str:
    return str(dtype.numpy.kind)


def splits_of(counts: np.ndarray, dtype: np.dtype | type = np.int64) -> np.ndarray:
    splits: np.ndarray = np.zeros(len(counts) + 1, dtype)
    np.add.accumulate(counts, out=splits[1:])
    return splits


def _positions(counts: np.ndarray, total: int) -> np.ndarray:
    """For each item of consecutive groups, its place in its group."""
    return np.arange(total) - (counts.cumsum() - counts).repeat(counts)


def _unbatched(features: Features, array: np.ndarray) -> np.ndarray:
    return array if features.records.is_batch else array[0, ...]


def _wrong_count(features: Features, index: int, kind: str, count: int, shape: Shape) -> ValueError:
    return features.error(
        index,
        f"Can't parse serialized Example: number of {TYPE_NAMES[kind]} values != expected.  "
        f"Values size: {count} but output shape: {list(shape)}",
    )


def fixed(features: Features, shape: Shape, default: np.ndarray) -> np.ndarray:
    """One tensor of `shape` for each record. An empty `default` makes the feature required."""
    kind, size = default.dtype.kind, math.prod(shape)
    if default.size and default.shape != shape:
        raise ValueError(
            f"The default of {text_of(features.key)} has shape {list(default.shape)}, not {list(shape)}."
        )
    values, counts = features.values(kind)
    if size and counts.tobytes() == np.int64(size).tobytes() * len(counts):
        return values.reshape((len(counts), *shape) if features.records.is_batch else shape)
    present = features.spans[:, 0] != features.spans[:, 1]
    wrong = np.where(present, counts != size, not default.size)
    if wrong.any():
        index = int(wrong.argmax())
        if present[index]:
            raise _wrong_count(features, index, kind, counts[index], shape)
        raise features.error(
            index,
            f"Feature: {text_of(features.key)} (data type: {TYPE_NAMES[kind]}) is required but could not "
            "be found. Give it a `default_value` if it may be missing.",
        )
    result = np.empty((len(counts), *shape), default.dtype)
    if size:
        result[...] = default
        result[present] = values.reshape(-1, *shape)
    return _unbatched(features, result)


def _padded(values: np.ndarray, counts: np.ndarray, shape: Shape, steps: int, padding: object) -> np.ndarray:
    width = steps * math.prod(shape)
    if len(values) != len(counts) * width:
        result = np.full((len(counts), width), np.array(padding, values.dtype))
        result[np.arange(width) < counts[:, None]] = values
        values = result
    return values.reshape(len(counts), steps, *shape)


def whole_tensors(features: Features, shape: Shape, padding: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values and their counts, each of which must make a whole number of tensors of `shape`."""
    if padding.size != 1:
        raise ValueError(f"The padding of {text_of(features.key)} must be one value, not {padding.size}.")
    kind, size = padding.dtype.kind, math.prod(shape)
    values, counts = features.values(kind)
    if size != 1 and (left_over := counts % size if size else counts).any():
        index = int(left_over.nonzero()[0][0])
        raise features.error(
            index,
            f"Number of {TYPE_NAMES[kind]} values is not a multiple of stride length. "
            f"Saw {counts[index]} values but output shape is: {[None, *shape]}",
        )
    return values, counts


def padded(features: Features, shape: Shape, padding: np.ndarray) -> np.ndarray:
    """Any number of tensors of `shape` for each record, padded to the most in the batch."""
    values, counts = whole_tensors(features, shape, padding)
    size = max(math.prod(shape), 1)
    if not features.records.is_batch:
        return values.reshape(len(values) // size, *shape)
    return _padded(values, counts, shape, int(counts.max(initial=0)) // size, padding.item())


def whole_steps(features: Features, shape: Shape, dtype: DType, may_be_missing: bool) -> list[np.ndarray]:
    """The values of feature lists whose steps all have `shape`, and each list's number of steps."""
    if not may_be_missing and (missing := features.spans[:, 0] < 0).any():
        raise features.error(
            int(missing.argmax()),
            f"Feature list '{text_of(features.key)}' is required but could not be found. "
            "Pass `allow_missing=True` to read it as empty.",
        )
    steps, kind, size = features.steps(), kind_of(dtype), math.prod(shape)
    values, counts = steps.values(kind)
    if (wrong := counts != size).any():
        raise _wrong_count(steps, int(wrong.argmax()), kind, counts[wrong.argmax()], shape)
    assert steps.step_counts is not None
    return [values, steps.step_counts]


def padded_steps(features: Features, shape: Shape, dtype: DType, may_be_missing: bool) -> list[np.ndarray]:
    """The steps of feature lists, padded to the most in the batch, and their numbers."""
    values, lengths = whole_steps(features, shape, dtype, may_be_missing)
    padding = b"" if values.dtype == object else 0
    result = _padded(values, lengths * math.prod(shape), shape, int(lengths.max(initial=0)), padding)
    return [_unbatched(features, result), _unbatched(features, lengths)]


def sparse(features: Features, dtype: DType) -> list[np.ndarray]:
    """The indices, values and dense shape."""
    values, counts = features.values(kind_of(dtype))
    levels = [counts] if features.step_counts is None else [features.step_counts, counts]
    if features.records.is_batch:
        axes, shape = [np.arange(len(levels[0]))], [len(levels[0])]
    else:
        shape = [int(levels.pop(0)[0])]
        axes = [np.arange(shape[0])]
    for level in levels:
        axes = [axis.repeat(level) for axis in axes]
        axes.append(_positions(level, len(axes[0])))
        shape.append(int(level.max(initial=0)))
    indices = np.empty((len(values), len(axes)), np.int64)
    for number, axis in enumerate(axes):
        indices[:, number] = axis
    return [indices, values, np.array(shape, np.int64)]


def ragged(features: Features, dtype: DType, splits_dtype: DType) -> list[np.ndarray]:
    """The values and the row splits, outermost first."""
    values, counts = features.values(kind_of(dtype))
    levels = [counts] if features.step_counts is None else [features.step_counts, counts]
    return [values, *[splits_of(level, splits_dtype.numpy) for level in levels]]
