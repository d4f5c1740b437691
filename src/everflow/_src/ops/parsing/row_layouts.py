"""Like `layouts`, but gives for each record of a batch what parsing it alone would.

Each result is an array whose first axis runs over the records, or a list with an array for each.
"""

import itertools
import math
from typing import Any

import numpy as np

from everflow._src.core.dtypes import DType
from everflow._src.ops.parsing import layouts
from everflow._src.ops.parsing.layouts import Shape, splits_of
from everflow._src.ops.parsing.wire import Features

fixed = layouts.fixed


def _pieces(array: np.ndarray, splits: np.ndarray) -> list[np.ndarray]:
    return [array[start:end] for start, end in itertools.pairwise(splits.tolist())]


def padded(features: Features, shape: Shape, padding: np.ndarray) -> Any:
    values, counts = layouts.whole_tensors(features, shape, padding)
    size = max(math.prod(shape), 1)
    return _pieces(values.reshape(len(values) // size, *shape), splits_of(counts // size))


def padded_steps(features: Features, shape: Shape, dtype: DType, may_be_missing: bool) -> list[Any]:
    values, lengths = layouts.whole_steps(features, shape, dtype, may_be_missing)
    return [_pieces(values.reshape(lengths.sum(), *shape), splits_of(lengths)), lengths]


def sparse(features: Features, dtype: DType) -> list[Any]:
    indices, values, _ = layouts.sparse(features, dtype)
    splits = np.searchsorted(indices[:, 0], np.arange(features.records.count + 1))
    widths = np.zeros(features.records.count, np.int64)
    np.maximum.at(widths, indices[:, 0], indices[:, -1] + 1)
    shapes = [widths] if features.step_counts is None else [features.step_counts, widths]
    return [_pieces(indices[:, 1:].copy(), splits), _pieces(values, splits), np.stack(shapes, 1)]


def ragged(features: Features, dtype: DType, splits_dtype: DType) -> list[Any]:
    values, outer, *inner = layouts.ragged(features, dtype, splits_dtype)
    own_outer = np.stack([np.zeros_like(outer[1:]), np.diff(outer)], 1)
    if not inner:
        return [_pieces(values, outer), own_outer]
    (splits,) = inner
    own_inner = [splits[start : end + 1] - splits[start] for start, end in itertools.pairwise(outer.tolist())]
    return [_pieces(values, splits[outer]), own_outer, own_inner]
