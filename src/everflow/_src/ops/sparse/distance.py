"""The Levenshtein distance between the rows of sparse tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_items
from everflow._src.core.tensor import Tensor


def _levenshtein(first: np.ndarray, second: np.ndarray) -> int:
    shorter, longer = sorted((first, second), key=len)
    costs = steps = np.arange(len(longer) + 1)
    for row, item in enumerate(shorter, 1):
        without_insertions = np.append(row, np.minimum(costs[1:] + 1, costs[:-1] + (longer != item)))
        costs = np.minimum.accumulate(without_insertions - steps) + steps
    return int(costs[-1])


def _sequences(indices: Any, values: Any, dims: tuple[int, ...]) -> dict[int, np.ndarray]:
    """The sequences that are not empty, by their flat place among `dims`."""
    if values.ndim != 1 or indices.shape != (len(values), len(dims) + 1):
        raise ValueError(f"indices of shape {indices.shape} do not fit values of shape {values.shape}.")
    if not len(values):
        return {}
    order = np.lexsort(indices.T[::-1])
    places, starts = np.unique(np.ravel_multi_index(tuple(indices[order, :-1].T), dims), return_index=True)
    return dict(zip(places.tolist(), np.split(values[order], starts[1:]), strict=True))


def _check_ranks(first: int, second: int) -> None:
    if first != second or first < 2:
        raise ValueError(
            f"the hypothesis and the truth need one rank of 2 or more, got {first} and {second}."
        )


def _distances(*parts: Any, normalize: bool) -> Any:
    _check_ranks(parts[2].size, parts[5].size)
    dims = tuple(np.maximum(parts[2], parts[5])[:-1].tolist())
    hypotheses, truths = (_sequences(parts[first], parts[first + 1], dims) for first in (0, 3))
    result, empty = np.zeros(dims, np.float32), parts[1][:0]
    for place in hypotheses.keys() | truths.keys():
        truth = truths.get(place, empty)
        distance = np.float32(_levenshtein(hypotheses.get(place, empty), truth))
        result.flat[place] = distance / len(truth) if normalize else distance
    return result


def _shape(*parts: Tensor, normalize: bool) -> TensorShape:
    first, second = static_items(parts[2]), static_items(parts[5])
    if first is None or second is None:
        return TensorShape(None)
    _check_ranks(len(first), len(second))
    return TensorShape([None if None in pair else max(pair) for pair in zip(first, second, strict=True)][:-1])


EditDistance = Op(
    "EditDistance",
    "hypothesis_indices: int64, hypothesis_values: T, hypothesis_shape: int64,"
    " truth_indices: int64, truth_values: T, truth_shape: int64 -> output: float32",
    defaults={"normalize": True},
    numpy=_distances,
    shape=_shape,
    grad=no_gradient,
)


@export("edit_distance")
def edit_distance(
    hypothesis: Any, truth: Any, normalize: bool = True, name: str | None = "edit_distance"
) -> Any:
    """The fewest edits between the sequences along the last axes, by default over the truth's length."""
    parts = []
    for label, sparse in (("Hypothesis", hypothesis), ("Truth", truth)):
        if not isinstance(sparse, tf.SparseTensor | tf.compat.v1.SparseTensorValue):
            raise TypeError(f"{label} must be a SparseTensor, got {type(sparse).__name__}.")
        parts += [sparse.indices, sparse.values, sparse.dense_shape]
    return EditDistance(*parts, normalize=bool(normalize), name=name)
