"""A stable hash of each row of a tensor."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.kernels.farmhash import fingerprint64

_BYTES = 8


def _hashes(items: Iterable[bytes]) -> bytes:
    return b"".join(fingerprint64(item).to_bytes(_BYTES, "little") for item in items)


def _row_bytes(row: np.ndarray) -> bytes:
    if row.dtype.kind != "O":
        return row.tobytes()
    return row.item() if row.size == 1 else _hashes(row.flat)


def _fingerprint(data: Any, method: Any) -> Any:
    if method.ndim or method.item() != b"farmhash64":
        raise ValueError(f"Unsupported fingerprint method: {method}. The only one is 'farmhash64'.")
    if not data.ndim:
        raise ValueError("`data` should have at least one dimension.")
    return np.frombuffer(_hashes(map(_row_bytes, data[:, None])), np.uint8).reshape(-1, _BYTES)


Fingerprint = Op(
    "Fingerprint",
    "data: T, method: string -> fingerprint: uint8",
    numpy=_fingerprint,
    shape=lambda data, method: [data.shape.with_rank_at_least(1)[0], _BYTES],
    grad=no_gradient,
)


@export("fingerprint")
def fingerprint(data: Any, method: Any = "farmhash64", name: str | None = None) -> Any:
    """Eight bytes for each item along the first axis, the same on every machine and in every version."""
    return Fingerprint(data, method, name=name)
