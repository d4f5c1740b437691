"""SipHash-2-4, a keyed hash."""

import struct

_MASK = 2**64 - 1
_START = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")


def _mix(total: int, other: int, bits: int) -> tuple[int, int]:
    total = (total + other) & _MASK
    return total, _rotate(other, bits) ^ total


def _rotate(value: int, bits: int) -> int:
    return (value << bits | value >> (64 - bits)) & _MASK


def _rounds(count: int, a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    for _ in range(count):
        a, b = _mix(a, b, 13)
        c, d = _mix(c, d, 16)
        a, d = _mix(_rotate(a, 32), d, 21)
        c, b = _mix(c, b, 17)
        c = _rotate(c, 32)
    return a, b, c, d


def siphash(key: tuple[int, ...], data: bytes) -> int:
    a, b, c, d = (start ^ (part & _MASK) for start, part in zip(_START, key * 2, strict=True))
    padded = data + bytes(7 - len(data) % 8) + bytes([len(data) % 256])
    for (word,) in struct.iter_unpack("<Q", padded):
        a, b, c, d = _rounds(2, a, b, c, d ^ word)
        a ^= word
    a, b, c, d = _rounds(4, a, b, c ^ 0xFF, d)
    return a ^ b ^ c ^ d
