"""Masked CRC32C, as TensorFlow's files store it, for one buffer or for many at once."""

import functools
from collections.abc import Sequence

import numpy as np
from google_crc32c import value as crc32c

_MASK_DELTA = 0xA282EAD8
# Up to this width, a table look-up per column is cheaper than a call per row.
_MAX_TABLE_WIDTH = 32


def mask(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def masked_crc(data: bytes | np.ndarray) -> int:
    return mask(crc32c(data))


def _mask_all(crcs: np.ndarray) -> np.ndarray:
    masked: np.ndarray = (crcs >> 15 | crcs << 17) + np.uint32(_MASK_DELTA)
    return masked


def unmask_all(masked: np.ndarray) -> np.ndarray:
    rotated = masked - np.uint32(_MASK_DELTA)
    crcs: np.ndarray = rotated >> 17 | rotated << 15
    return crcs


def masked_crcs(items: Sequence[bytes]) -> np.ndarray:
    return _mask_all(np.fromiter(map(crc32c, items), np.uint32, len(items)))


@functools.cache
def _byte_effects(bytes_after: int) -> np.ndarray:
    """How each value of one byte changes the CRC of a message of zeros. A CRC is the xor of such changes."""
    zeros = bytes(bytes_after)
    crcs = np.array([crc32c(bytes([byte]) + zeros) for byte in range(256)], np.uint32)
    effects: np.ndarray = crcs ^ crcs[0]
    return effects


def row_bytes(rows: np.ndarray) -> list[bytes]:
    """Each row of a uint8 matrix, whose rows are contiguous, as bytes."""
    count, width = rows.shape
    return rows.view(f"V{width}")[:, 0].tolist() if width else [b""] * count


def masked_row_crcs(rows: np.ndarray) -> np.ndarray:
    """The masked CRC of each row of a uint8 matrix whose rows are contiguous."""
    count, width = rows.shape
    if width > _MAX_TABLE_WIDTH:
        return masked_crcs(row_bytes(rows))
    crcs = np.full(count, crc32c(bytes(width)), np.uint32)
    for column in range(width):
        crcs ^= _byte_effects(width - 1 - column).take(rows[:, column])
    return _mask_all(crcs)
