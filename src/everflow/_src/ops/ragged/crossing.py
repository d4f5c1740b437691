"""Crosses of ragged, sparse and dense features, as ragged tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.splitting import split_rows
from everflow._src.ops.sparse import crossing


def _ragged_rows(values: np.ndarray, splits: np.ndarray) -> crossing.Rows:
    items = values.tolist()
    return [items[start:limit] for start, limit in split_rows(values, splits)]


def _cross(
    *inputs: Any,
    Nsparse: int,
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_values_type: DType,
    out_row_splits_type: DType,
    **attrs: Any,
) -> Any:
    count = input_order.count("R")
    sparse, dense = 2 * count, 2 * count + 3 * Nsparse
    if sorted(input_order) != ["D"] * (len(inputs) - dense) + ["R"] * count + ["S"] * Nsparse:
        raise ValueError(f"`input_order` {input_order!r} does not describe the inputs.")
    kinds = {
        "R": map(_ragged_rows, inputs[:count], inputs[count:sparse]),
        "S": (crossing.sparse_rows(*inputs[sparse + i : dense : Nsparse]) for i in range(Nsparse)),
        "D": map(crossing.dense_rows, inputs[dense:]),
    }
    features = [next(kinds[kind]) for kind in input_order]
    if hashed_output:
        crosses = crossing.hashed(features, num_buckets, hash_key)
    else:
        crosses = crossing.joined(features, crossing.SEPARATOR)
    values = np.fromiter(itertools.chain.from_iterable(crosses), out_values_type.numpy)
    return values, rows.splits_array(list(map(len, crosses)), out_row_splits_type.numpy)


RaggedCross = Op(
    "RaggedCross",
    "ragged_values: *ragged_values_types, ragged_row_splits: *ragged_splits_types, "
    "sparse_indices: Nsparse*int64, sparse_values: *sparse_values_types, sparse_shape: Nsparse*int64, "
    "dense_inputs: *dense_types -> output_values: out_values_type, output_row_splits: out_row_splits_type",
    numpy=_cross,
    shape=lambda *inputs, **attrs: [[None], [None]],
    grad=no_gradient,
)


def _crossed(inputs: Sequence[Any], name: str | None, **attrs: Any) -> Any:
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"`inputs` must be a list of dense, ragged or sparse tensors, got {inputs!r:.200}.")
    features: list[Any] = [x if isinstance(x, tf.SparseTensor) else rows.as_tensor(x) for x in inputs]
    for feature in features:
        if feature.dtype is not dtypes.string and not feature.dtype.is_integer:
            raise ValueError(f"Only strings and integers can be crossed, got {feature.dtype.name}.")
        feature.shape.assert_has_rank(2)
    order = "".join(
        "R" if rows.is_ragged(x) else "S" if isinstance(x, tf.SparseTensor) else "D" for x in features
    )
    ragged, sparse, dense = (
        [x for x, own in zip(features, order, strict=True) if own == kind] for kind in "RSD"
    )
    typed = {
        "ragged_values_types": [crossing.feature_values(x.values) for x in ragged],
        "ragged_splits_types": [x.row_splits for x in ragged],
        "sparse_values_types": [crossing.feature_values(x.values) for x in sparse],
        "dense_types": list(map(crossing.feature_values, dense)),
    }
    attrs.update({key: tuple(x.dtype for x in tensors) for key, tensors in typed.items()})
    values, splits, sparse_values, dense = typed.values()
    is_narrow = set(attrs["ragged_splits_types"]) == {dtypes.int32}
    values, splits = RaggedCross(
        *(*values, *splits),
        *(*(x.indices for x in sparse), *sparse_values, *(x.dense_shape for x in sparse)),
        *dense,
        Nsparse=len(sparse),
        input_order=order,
        out_values_type=dtypes.int64 if attrs["hashed_output"] else dtypes.string,
        out_row_splits_type=dtypes.int32 if is_narrow else dtypes.int64,
        name=name,
        **attrs,
    )
    return rows.nested(values, [rows.Partition(splits)])


@export("ragged.cross")
def cross(inputs: Sequence[Any], name: str | None = None) -> Any:
    """For each row, every way to take one value from each feature, joined by "_X_"."""
    return _crossed(inputs, name, hashed_output=False, **crossing.hash_attrs(0, None))


@export("ragged.cross_hashed")
def cross_hashed(
    inputs: Sequence[Any], num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> Any:
    """For each row, a hash of every way to take one value from each feature."""
    return _crossed(inputs, name, hashed_output=True, **crossing.hash_attrs(num_buckets, hash_key))
