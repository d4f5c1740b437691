"""Hash buckets that cannot be predicted without a key."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from everflow._src.core.exports import export
from everflow._src.kernels.siphash import siphash
from everflow._src.ops.strings import each, string_op


def _hash_buckets(strings: np.ndarray, num_buckets: int, key: tuple[int, ...]) -> np.ndarray:
    if num_buckets < 1 or len(key) != 2:
        raise ValueError(f"expected at least 1 bucket and a key of 2 integers, got {num_buckets} and {key}.")
    return each(functools.cache(lambda text: siphash(key, text) % num_buckets), strings, dtype=np.int64)


StringToHashBucketStrong = string_op(
    "StringToHashBucketStrong", "input: string -> output: int64", numpy=_hash_buckets
)


@export("strings.to_hash_bucket_strong")
def to_hash_bucket_strong(input: Any, num_buckets: int, key: Sequence[int], name: str | None = None) -> Any:
    """Each string's SipHash under the two integers `key`, modulo `num_buckets`."""
    return StringToHashBucketStrong(input, num_buckets=int(num_buckets), key=tuple(map(int, key)), name=name)
