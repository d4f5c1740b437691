"""Crosses of categorical features: for each row, every way to take one value from each feature."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.kernels.farmhash import fingerprint64
from everflow._src.kernels.murmur import chained
from everflow._src.kernels.siphash import siphash
from everflow._src.ops.array_rules import require_in_range

SEPARATOR = b"_X_"
_MASK = 2**64 - 1
_DEFAULT_HASH_KEY = 0xDECAFCAFFE
_FEATURES = "indices: N*int64, values: *sparse_types, shapes: N*int64, dense_inputs: *dense_types"

Rows = list[list[Any]]


def sparse_rows(indices: np.ndarray, values: np.ndarray, shape: np.ndarray) -> Rows:
    if shape.shape != (2,):
        raise ValueError(f"each feature must be a matrix, got the shape {shape}.")
    require_in_range(np, indices[:, 0], int(shape[0]), "rows")
    found: Rows = [[] for _ in range(shape[0])]
    for row, value in zip(indices[:, 0].tolist(), values.tolist(), strict=True):
        found[row].append(value)
    return found


def dense_rows(values: np.ndarray) -> Rows:
    if values.ndim != 2:
        raise ValueError(f"each feature must be a matrix, got the shape {values.shape}.")
    return values.tolist()


def _features(inputs: Sequence[np.ndarray], count: int) -> list[Rows]:
    """The rows of `count` sparse features, and of the dense ones after them."""
    sparse = [sparse_rows(*inputs[i : 3 * count : count]) for i in range(count)]
    return [*sparse, *map(dense_rows, inputs[3 * count :])]


def _coded(feature: Rows, code: Callable[[Any], Any]) -> Rows:
    return [list(map(code, row)) for row in feature]


def _crossed(features: Sequence[Rows], combine: Callable[[Any], Any]) -> Rows:
    if len(sizes := set(map(len, features))) > 1:
        raise ValueError(f"the features must have equally many rows, got {sorted(sizes)}.")
    return [list(map(combine, itertools.product(*row))) for row in zip(*features, strict=True)]


def joined(features: Sequence[Rows], separator: bytes) -> Rows:
    texts = [_coded(feature, lambda x: x if isinstance(x, bytes) else b"%d" % x) for feature in features]
    return _crossed(texts, separator.join)


def _bucketed(features: Sequence[Rows], num_buckets: int, *start: int) -> Rows:
    if num_buckets < 0:
        raise ValueError(f"`num_buckets` must not be negative, got {num_buckets}.")
    buckets = num_buckets or 2**63 - 1
    return _crossed(features, lambda codes: functools.reduce(chained, codes, *start) % buckets)


def hashed(features: Sequence[Rows], num_buckets: int, hash_key: int) -> Rows:
    code = functools.cache(lambda x: fingerprint64(x) if isinstance(x, bytes) else x & _MASK)
    return _bucketed([_coded(feature, code) for feature in features], num_buckets, hash_key & _MASK)


def _as_sparse(crosses: Rows, dtype: Any) -> Any:
    places = [(i, j) for i, row in enumerate(crosses) for j in range(len(row))]
    return (
        np.array(places, np.int64).reshape(-1, 2),
        np.fromiter(itertools.chain.from_iterable(crosses), dtype),
        np.array([len(crosses), max(map(len, crosses), default=0)], np.int64),
    )


def _cross(
    *inputs: Any,
    N: int,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    internal_type: Any,
    **attrs: Any,
) -> Any:
    if hashed_output:
        return _as_sparse(hashed(_features(inputs, N), num_buckets, hash_key), np.int64)
    return _as_sparse(joined(_features(inputs, N), SEPARATOR), object)


def _cross_with_separator(*inputs: Any, N: int, **attrs: Any) -> Any:
    return _as_sparse(joined(_features(inputs[:-1], N), inputs[-1].item()), object)


def _cross_with_salt(*inputs: Any, N: int, **attrs: Any) -> Any:
    *parts, num_buckets, strong, salt = inputs
    if salt.shape != (2,):
        raise ValueError(f"it needs a salt of 2 numbers, got {salt}.")
    digest = functools.partial(siphash, tuple(salt.astype(np.uint64).tolist())) if strong else fingerprint64

    def code(is_sparse: bool, value: Any) -> int:
        if isinstance(value, bytes):
            return digest(value)
        if is_sparse:  # TensorFlow hashes only the low four bytes of a sparse number
            return digest((value & 0xFFFFFFFF).to_bytes(4, "little"))
        if strong:
            raise ValueError("strong_hash cannot be used with a dense feature of numbers.")
        return value & _MASK

    codes = [_coded(feature, functools.partial(code, i < N)) for i, feature in enumerate(_features(parts, N))]
    return _as_sparse(_bucketed(codes, int(num_buckets)), np.int64)


def _cross_op(name: str, more_inputs: str, values: str, kernel: Callable[..., Any]) -> Op:
    return Op(
        name,
        f"{_FEATURES}{more_inputs} -> output_indices: int64, output_values: {values}, output_shape: int64",
        numpy=kernel,
        shape=lambda *inputs, **attrs: [[None, 2], [None], [2]],
        grad=no_gradient,
    )


SparseCross = _cross_op("SparseCross", "", "out_type", _cross)
SparseCrossV2 = _cross_op("SparseCrossV2", ", sep: string", "string", _cross_with_separator)
SparseCrossHashed = _cross_op(
    "SparseCrossHashed", ", num_buckets: int64, strong_hash: bool, salt: int64", "int64", _cross_with_salt
)


def feature_values(values: Any) -> Any:
    return values if values.dtype is dtypes.string else tf.cast(values, dtypes.int64)


def hash_attrs(num_buckets: int, hash_key: int | None) -> dict[str, Any]:
    key = int(hash_key or _DEFAULT_HASH_KEY) & _MASK
    return {"num_buckets": int(num_buckets), "hash_key": key - (key >> 63 << 64)}


def _arguments(inputs: Any) -> tuple[list[Any], dict[str, Any]]:
    """The flat inputs of a cross, in which the sparse features come first, and the attributes that say so."""
    if not isinstance(inputs, list | tuple) or not all(
        isinstance(x, tf.Tensor | tf.SparseTensor) for x in inputs
    ):
        raise TypeError(f"`inputs` must be a list of tensors or sparse tensors, got {inputs!r:.200}.")
    sparse = [x for x in inputs if isinstance(x, tf.SparseTensor)]
    values = [feature_values(x.values) for x in sparse]
    dense = [feature_values(x) for x in inputs if isinstance(x, tf.Tensor)]
    kinds = {"sparse_types": tuple(x.dtype for x in values), "dense_types": tuple(x.dtype for x in dense)}
    flat = [*(x.indices for x in sparse), *values, *(x.dense_shape for x in sparse), *dense]
    return flat, {"N": len(sparse), **kinds}


@export("sparse.cross")
def cross(inputs: Sequence[Any], name: str | None = None, separator: Any = None) -> Any:
    """For each row, every way to take one value from each feature, joined by `separator` or "_X_"."""
    flat, attrs = _arguments(inputs)
    separator = SEPARATOR if separator is None else separator
    return tf.SparseTensor(*SparseCrossV2(*flat, separator, name=name, **attrs))


@export("sparse.cross_hashed")
def cross_hashed(
    inputs: Sequence[Any], num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> Any:
    """For each row, a hash of every way to take one value from each feature."""
    flat, attrs = _arguments(inputs)
    attrs.update(hash_attrs(num_buckets, hash_key), hashed_output=True)
    return tf.SparseTensor(
        *SparseCross(*flat, out_type=dtypes.int64, internal_type=dtypes.int64, name=name, **attrs)
    )
