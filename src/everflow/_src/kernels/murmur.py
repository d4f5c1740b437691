"""MurmurHash64A, and the way to chain two fingerprints that TensorFlow derives from it."""

_MASK = 2**64 - 1
_MULTIPLIER = 0xC6A4A7935BD1E995


def _times(value: int) -> int:
    return value * _MULTIPLIER & _MASK


def _folded(value: int) -> int:
    return value ^ value >> 47


def murmur64(data: bytes, seed: int) -> int:
    state = seed ^ _times(len(data))
    for start in range(0, len(data), 8):
        word = int.from_bytes(data[start : start + 8], "little")
        state = _times(state ^ (_times(_folded(_times(word))) if start + 8 <= len(data) else word))
    return _folded(_times(_folded(state)))


def chained(first: int, second: int) -> int:
    """One fingerprint for two."""
    state = first ^ _MULTIPLIER ^ _times(_folded(_times(second)))
    return _folded(_times(_folded(_times(state))))
