"""Sparse and ragged tensors inside variants, as `tf.data` and `tf.map_fn` pass them in a stored graph."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Opaque
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_shape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.parsing.serialization import stacked_sparse
from everflow._src.saving.graph_import.catalog import composition, own

_MAX_RAGGED_RANK = 64


@dataclasses.dataclass(frozen=True, eq=False)
class RaggedBox(Opaque):
    splits: Sequence[np.ndarray]
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.splits[0]) - 1 if self.splits else len(self.values)

    def __add__(self, other: RaggedBox) -> RaggedBox:
        """The sum of two gradients."""
        return RaggedBox(self.splits, self.values + other.values)

    def zeros_like(self) -> RaggedBox:
        return RaggedBox(self.splits, np.zeros_like(self.values))

    def row(self, index: int) -> RaggedBox:
        if not self.splits:
            return RaggedBox((), self.values[index, ...])
        start, stop = self.splits[0][index : index + 2]
        levels = []
        for splits in self.splits[1:]:
            levels.append(splits[start : stop + 1] - splits[start])
            start, stop = splits[start], splits[stop]
        return RaggedBox(levels, self.values[start:stop])


def _to_variant(values: np.ndarray, *splits: np.ndarray, batched: bool) -> Any:
    whole = RaggedBox(splits, values)
    if not batched:
        return whole
    rows = np.empty(len(whole), object)
    for index in range(len(rows)):
        rows[index] = whole.row(index)
    return rows


def _from_variant(encoded: Any, output_types: Sequence[DType]) -> list[np.ndarray]:
    *split_types, value_type = (dtype.numpy for dtype in output_types)
    items = list(encoded.flat) if isinstance(encoded, np.ndarray) else [encoded]
    inner_rank = max(len(split_types) - encoded.ndim, 0)
    for item in items:
        if not isinstance(item, RaggedBox) or (len(item.splits), item.values.dtype) != (
            inner_rank,
            value_type,
        ):
            raise ValueError(f"Each variant must hold {value_type} values with ragged rank {inner_rank}.")
    if not encoded.ndim:
        return [*map(np.asarray, items[0].splits, split_types), items[0].values]
    parts = [item.values for item in items]
    if not split_types:
        stacked = np.stack(parts) if parts else np.empty(0, value_type)
        return [stacked.reshape(encoded.shape + stacked.shape[1:])]
    shape = encoded.shape
    lengths: list[Any] = [[shape[axis]] * math.prod(shape[:axis]) for axis in range(1, len(shape))]
    lengths.append([len(item) for item in items])
    for level in range(inner_rank):
        lengths.append(list(itertools.chain.from_iterable(np.diff(item.splits[level]) for item in items)))
    splits = [np.cumsum([0, *each], dtype=kind) for each, kind in zip(lengths, split_types, strict=True)]
    return [*splits, np.concatenate(parts) if parts else np.empty(0, value_type)]


def _values_gradient(encoded: Any, splits: np.ndarray, shape: np.ndarray, Tvalues: DType) -> np.ndarray:
    """The flat values of the gradients of rows. What is no box is the zero gradient of a row."""
    items = list(encoded.flat) if isinstance(encoded, np.ndarray) else [encoded]
    if not any(isinstance(item, RaggedBox) for item in items):
        return np.zeros(shape, Tvalues.numpy)
    lengths = np.diff(splits) if splits.ndim else np.ones(len(items), int)
    parts = [
        item.values if isinstance(item, RaggedBox) else np.zeros((lengths[i], *shape[1:]), Tvalues.numpy)
        for i, item in enumerate(items)
    ]
    return np.concatenate([np.ravel(part) for part in parts]).reshape(shape)


ToVariantGradient = Op(
    "RaggedTensorToVariantGradient",
    "encoded_ragged_grad: variant, row_splits: Tsplits, dense_values_shape: int32 "
    "-> dense_values_grad: Tvalues",
    numpy=_values_gradient,
    shape=lambda encoded, splits, shape, Tvalues: static_shape(shape),
)


def _to_variant_grad(g: Tensor, parts: Sequence[Tensor]) -> list[Any]:
    values, *levels = parts
    splits = functools.reduce(lambda outer, inner: tf.gather(inner, outer), levels) if levels else 0
    return [ToVariantGradient(g, splits, tf.shape(values), Tvalues=values.dtype), *[None] * len(levels)]


def _from_variant_grad(g: Sequence[Tensor], encoded_like: Tensor, parts: Sequence[Tensor]) -> Any:
    rank = encoded_like.shape.rank
    if rank not in (None, 0, 1):
        raise ValueError(f"Only a scalar or a vector of ragged variants has a gradient, got rank {rank}.")
    return _ToVariant(g[-1], *parts[:-1], batched=len(parts) > 1 if rank is None else rank == 1)


_ToVariant: Op = Op(
    "_RaggedToVariant",
    "parts: *Tparts -> encoded: variant",
    numpy=_to_variant,
    shape=lambda *parts, batched: TensorShape([None] if batched else []),
    grad={"parts": _to_variant_grad},
)
_FromVariant = Op(
    "_RaggedFromVariant",
    "encoded: variant -> parts: *output_types",
    numpy=_from_variant,
    shape=lambda encoded, output_types: [*[TensorShape([None])] * (len(output_types) - 1), TensorShape(None)],
    grad={"encoded": _from_variant_grad},
)


@composition("RaggedTensorToVariant", unused="RAGGED_RANK")
def encode_ragged(*parts: Tensor, batched_input: bool) -> Any:
    return _ToVariant(parts[-1], *parts[:-1], batched=batched_input)


@composition(
    "RaggedTensorFromVariant",
    "output_nested_splits output_dense_values",
    "input_ragged_rank",
    list_length="output_ragged_rank",
)
def decode_ragged(
    encoded: Tensor, *, output_ragged_rank: int, Tvalues: DType, Tsplits: DType = dtypes.int64
) -> Any:
    if not 0 <= output_ragged_rank <= _MAX_RAGGED_RANK:
        raise ValueError(f"a ragged rank of {output_ragged_rank} is outside the limit of {_MAX_RAGGED_RANK}")
    return list(_FromVariant(encoded, output_types=(*[Tsplits] * output_ragged_rank, Tvalues)))


def _sparse_from_variant(encoded: np.ndarray, dtype: DType) -> list[np.ndarray]:
    if encoded.shape[-1:] != (3,) or not encoded.size:
        raise ValueError(f"Expected rows of 3 variants, and at least one, got shape {list(encoded.shape)}.")
    rows = [tuple(item.value for item in row) for row in encoded.reshape(-1, 3)]
    return stacked_sparse(rows, encoded.shape[:-1], dtype)


_SparseFromVariant = Op(
    "_SparseFromVariant",
    "encoded: variant -> indices: int64, values: dtype, dense_shape: int64",
    numpy=_sparse_from_variant,
    shape=lambda encoded, dtype: [TensorShape([None, None]), TensorShape([None]), TensorShape([None])],
    grad=no_gradient,
)


def encode_sparse(*parts: Tensor, by_row: bool = False) -> Any:
    return own("SerializeManySparse" if by_row else "SerializeSparse")(*parts, out_type=dtypes.variant)


@composition("DeserializeSparse", "sparse_indices sparse_values sparse_shape")
def decode_sparse(encoded: Tensor, *, dtype: DType) -> Any:
    op = own("DeserializeManySparse") if encoded.dtype is dtypes.string else _SparseFromVariant
    return list(op(encoded, dtype=dtype))
