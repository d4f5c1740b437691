"""Crosses of categorical features, as feature columns store them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from everflow._src.core.dtypes import DType
from everflow._src.core.op import Op, no_gradient
from everflow._src.kernels.farmhash import fingerprint64
from everflow._src.kernels.siphash import siphash
from everflow._src.ops.sparse.crossing import CrossHashed, _chained

_FEATURES = "indices: N*int64, values: *sparse_types, shapes: N*int64, dense_inputs: *dense_types"


def _all_sparse(inputs: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
    """The indices, values and shapes of `count` sparse features and of the dense ones after them."""
    dense = inputs[3 * count :]
    return [
        *inputs[:count],
        *(np.argwhere(np.ones(x.shape, bool)) for x in dense),
        *inputs[count : 2 * count],
        *(x.ravel() for x in dense),
        *inputs[2 * count : 3 * count],
        *(np.array(x.shape) for x in dense),
    ]


def _by_row(indices: np.ndarray, values: np.ndarray, shape: np.ndarray) -> list[list[Any]]:
    rows: list[list[Any]] = [[] for _ in range(shape[0])]
    for row, value in zip(indices[:, 0].tolist(), values.tolist(), strict=True):
        rows[row].append(value)
    return rows


def _crossed(parts: Sequence[np.ndarray], combine: Callable[[Any], Any], dtype: Any) -> Any:
    count = len(parts) // 3
    features = map(_by_row, parts[:count], parts[count : 2 * count], parts[2 * count :])
    rows = [[*map(combine, itertools.product(*row))] for row in zip(*features, strict=True)]
    return (
        np.array([(i, j) for i, row in enumerate(rows) for j in range(len(row))], np.int64).reshape(-1, 2),
        np.fromiter(itertools.chain.from_iterable(rows), dtype),
        np.array([len(rows), max(map(len, rows), default=0)], np.int64),
    )


def _joined(parts: Sequence[np.ndarray], separator: bytes) -> Any:
    def join(values: Any) -> bytes:
        return separator.join(value if isinstance(value, bytes) else b"%d" % value for value in values)

    return _crossed(parts, join, object)


def _cross(
    *inputs: Any,
    N: int,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    internal_type: DType,
    **attrs: Any,
) -> Any:
    parts = _all_sparse(inputs, N)
    if hashed_output:
        return CrossHashed.host_kernel(*parts, num_buckets=num_buckets, hash_key=hash_key)
    return _joined(parts, b"_X_")


def _cross_with_separator(*inputs: Any, N: int, **attrs: Any) -> Any:
    return _joined(_all_sparse(inputs[:-1], N), inputs[-1].item())


def _cross_with_salt(*inputs: Any, N: int, **attrs: Any) -> Any:
    *features, num_buckets, strong, salt = inputs
    if salt.shape != (2,) or num_buckets < 0:
        raise ValueError(f"it needs a salt of 2 numbers and num_buckets >= 0, got {salt} and {num_buckets}.")
    key = tuple(salt.astype(np.uint64).tolist())
    digest = functools.partial(siphash, key) if strong else fingerprint64
    parts = _all_sparse(features, N)
    count = len(parts) // 3
    for index, values in enumerate(parts[count : 2 * count]):
        if values.dtype == object:
            codes = np.fromiter(map(digest, values), np.uint64)
        elif index < N:  # TensorFlow hashes only the low four bytes of a sparse number
            codes = np.fromiter((digest(value.tobytes()[:4]) for value in values), np.uint64)
        elif strong:
            raise ValueError("strong_hash cannot be used with a dense feature of numbers.")
        else:
            codes = values.astype(np.uint64)
        parts[count + index] = codes
    buckets = int(num_buckets) or 2**63 - 1
    return _crossed(parts, lambda codes: functools.reduce(_chained, codes) % buckets, np.int64)


def _shapes(*inputs: Any, **attrs: Any) -> Any:
    return [[None, 2], [None], [2]]


SparseCross = Op(
    "SparseCross",
    f"{_FEATURES} -> output_indices: int64, output_values: out_type, output_shape: int64",
    numpy=_cross,
    shape=_shapes,
    grad=no_gradient,
)
SparseCrossV2 = Op(
    "SparseCrossV2",
    f"{_FEATURES}, sep: string -> output_indices: int64, output_values: string, output_shape: int64",
    numpy=_cross_with_separator,
    shape=_shapes,
    grad=no_gradient,
)
SparseCrossHashed = Op(
    "SparseCrossHashed",
    f"{_FEATURES}, num_buckets: int64, strong_hash: bool, salt: int64 "
    "-> output_indices: int64, output_values: int64, output_shape: int64",
    numpy=_cross_with_salt,
    shape=_shapes,
    grad=no_gradient,
)
