"""Sparse tensors pass through a queue as numbers, and wait in a map until they are batched."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from everflow._src.core.dtypes import DType
from everflow._src.core.op import Op
from everflow._src.core.shapes import TensorShape
from everflow._src.ops.families import scalar_shape
from everflow._src.ops.parsing.serialization import SparseParts, check_sparse, sparse_rows, stacked_sparse
from everflow._src.ops.queues.queue_ops import RULES


class SparseMap:
    """The attribute `_map` of the ops that share it. Handles never repeat, so sessions can share it."""

    def __init__(self) -> None:
        self._handles = itertools.count()
        self._held: dict[int, SparseParts] = {}

    def add(self, parts: SparseParts) -> int:
        handle = next(self._handles)
        self._held[handle] = parts
        return handle

    def take(self, handle: int, name: str) -> SparseParts:
        if (parts := self._held.pop(handle, None)) is None:
            raise ValueError(f"Unable to find SparseTensor: {handle} in map: {name}")
        return parts


def _add(indices: Any, values: Any, shape: Any, _map: SparseMap, **names: str) -> Any:
    check_sparse(indices, values, shape)
    return np.int64(_map.add((indices, values, shape)))


def _add_many(indices: Any, values: Any, shape: Any, _map: SparseMap, **names: str) -> Any:
    return np.array([_map.add(row) for row in sparse_rows(indices, values, shape)], np.int64)


def _take_many(handles: Any, dtype: DType, _map: SparseMap, container: str, shared_name: str) -> Any:
    if handles.ndim != 1 or not handles.size:
        raise ValueError(f"Expected a vector of at least one handle, got shape {list(handles.shape)}.")
    rows = [_map.take(handle, shared_name) for handle in handles.tolist()]
    return stacked_sparse(rows, handles.shape, dtype)


_PARTS = "sparse_indices: int64, sparse_values: {}, sparse_shape: int64"
_RULES: dict[str, Any] = {**RULES, "defaults": {"container": "", "shared_name": ""}}

AddSparseToTensorsMap = Op(
    "AddSparseToTensorsMap",
    f"{_PARTS.format('T')} -> sparse_handle: int64",
    numpy=_add,
    shape=scalar_shape,
    **_RULES,
)
AddManySparseToTensorsMap = Op(
    "AddManySparseToTensorsMap",
    f"{_PARTS.format('T')} -> sparse_handles: int64",
    numpy=_add_many,
    shape=lambda *parts, **attrs: TensorShape([None]),
    **_RULES,
)
TakeManySparseFromTensorsMap = Op(
    "TakeManySparseFromTensorsMap",
    f"sparse_handles: int64 -> {_PARTS.format('dtype')}",
    numpy=_take_many,
    shape=lambda handles, **attrs: [TensorShape([None, None]), TensorShape([None]), TensorShape([None])],
    **_RULES,
)
