"""Hashed crosses of categorical features."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.kernels.farmhash import fingerprint64

_MASK = 2**64 - 1
_MULTIPLIER = 0xC6A4A7935BD1E995
_DEFAULT_HASH_KEY = 0xDECAFCAFFE


def _scrambled(value: int) -> int:
    value = value * _MULTIPLIER & _MASK
    return value ^ value >> 47


def _chained(first: int, second: int) -> int:
    """One fingerprint for two."""
    return _scrambled(_scrambled(first ^ _MULTIPLIER ^ (_scrambled(second) * _MULTIPLIER & _MASK)))


def _codes_by_row(rows: Any, values: Any, row_count: int) -> list[list[int]]:
    codes: list[list[int]] = [[] for _ in range(row_count)]
    for row, value in zip(rows.tolist(), values.tolist(), strict=True):
        codes[row].append(fingerprint64(value) if isinstance(value, bytes) else value & _MASK)
    return codes


def _cross(*parts: Any, num_buckets: int, hash_key: int, **attrs: Any) -> Any:
    count = len(parts) // 3
    indices, values, shapes = parts[:count], parts[count : 2 * count], parts[2 * count :]
    if any(shape.shape != (2,) or shape[0] != shapes[0][0] for shape in shapes):
        raise ValueError(f"the features must be matrices with equally many rows, got the shapes {shapes}.")
    features = [
        _codes_by_row(at[:, 0], items, shapes[0][0]) for at, items in zip(indices, values, strict=True)
    ]
    buckets = num_buckets or 2**63 - 1
    rows = [
        [functools.reduce(_chained, codes, hash_key & _MASK) % buckets for codes in itertools.product(*row)]
        for row in zip(*features, strict=True)
    ]
    return (
        np.array([(i, j) for i, row in enumerate(rows) for j in range(len(row))], np.int64).reshape(-1, 2),
        np.array([code for row in rows for code in row], np.int64),
        np.array([len(rows), max(map(len, rows), default=0)], np.int64),
    )


# TensorFlow's SparseCross has more modes, and attributes that describe them.
CrossHashed = Op(
    "_CrossHashed",
    "parts: *Tparts -> indices: int64, values: int64, shape: int64",
    numpy=_cross,
    shape=lambda *parts, **attrs: [[None, 2], [None], [2]],
    grad=no_gradient,
)


def _as_sparse(feature: Any) -> Any:
    if isinstance(feature, tf.SparseTensor):
        return feature
    shape = tf.shape(feature, dtypes.int64)
    return tf.SparseTensor(tf.where(tf.ones(shape, dtypes.bool_)), tf.reshape(feature, [-1]), shape)


@export("sparse.cross_hashed")
def cross_hashed(
    inputs: Sequence[Any], num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> Any:
    """For each row, a hash of every way to take one value from each feature."""
    if not isinstance(inputs, list | tuple) or not inputs:
        raise TypeError(f"`inputs` must be a list of tensors or sparse tensors, got {inputs!r:.200}.")
    # As in TensorFlow, the sparse features come first.
    ordered = sorted(inputs, key=lambda feature: not isinstance(feature, tf.SparseTensor))
    features = [_as_sparse(feature) for feature in ordered]
    values = [x.values if x.dtype is dtypes.string else tf.cast(x.values, dtypes.int64) for x in features]
    parts = [*(x.indices for x in features), *values, *(x.dense_shape for x in features)]
    options = {"num_buckets": int(num_buckets), "hash_key": int(hash_key or _DEFAULT_HASH_KEY)}
    return tf.SparseTensor(*CrossHashed(*parts, name=name, **options))
