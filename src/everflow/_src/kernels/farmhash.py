"""FarmHash's Fingerprint64, the hash that assigns strings to buckets. Its values never change."""

from __future__ import annotations

import struct

_MASK = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_CHUNK = struct.Struct("<8Q")


def _word(data: bytes, start: int, size: int = 8) -> int:
    return int.from_bytes(data[start:][:size], "little")


def _rotate(value: int, bits: int) -> int:
    value &= _MASK
    return (value >> bits | value << (64 - bits)) & _MASK


def _fold(value: int) -> int:
    value &= _MASK
    return value ^ value >> 47


def _combine(first: int, second: int, factor: int) -> int:
    return _fold((second ^ _fold((first ^ second) * factor)) * factor) * factor & _MASK


def _up_to_16(data: bytes, factor: int) -> int:
    size = len(data)
    if size >= 8:
        head, tail = _word(data, 0) + _K2, _word(data, -8)
        return _combine(_rotate(tail, 37) * factor + head, (_rotate(head, 25) + tail) * factor, factor)
    if size >= 4:
        return _combine(size + (_word(data, 0, 4) << 3), _word(data, -4), factor)
    if size:
        front, back = data[0] + (data[size // 2] << 8), size + (data[-1] << 2)
        return _fold(front * _K2 ^ back * _K0) * _K2 & _MASK
    return _K2


def _up_to_64(data: bytes, factor: int) -> int:
    short = len(data) <= 32
    head, second = _word(data, 0) * (_K1 if short else _K2), _word(data, 8)
    last = _word(data, -8) * factor
    mixed = _rotate(head + second, 43) + _rotate(last, 30) + _word(data, -16) * _K2
    result = _combine(mixed, head + _rotate(second + _K2, 18) + last, factor)
    if short:
        return result
    third, fourth = _word(data, 16) * factor, _word(data, 24)
    near_end = (mixed + _word(data, -32)) * factor
    mixed = _rotate(third + fourth, 43) + _rotate(near_end, 30) + (result + _word(data, -24)) * factor
    return _combine(mixed, third + _rotate(fourth + head, 18) + near_end, factor)


def _absorb(words: tuple[int, ...], first: int, second: int) -> tuple[int, int]:
    start = first + words[0]
    total = start + words[1] + words[2]
    spun = _rotate(second + start + words[3], 21) + _rotate(total, 44)
    return (total + words[3]) & _MASK, (spun + start) & _MASK


def _long(data: bytes) -> int:
    y = 81 * _K1 + 113
    x, z = 81 * _K2 + _word(data[:8], 0), _fold(y * _K2 + 113) * _K2
    v, w = (0, 0), (0, 0)
    factor, weight = _K1, 1
    # Whole chunks of 64 bytes, and then the last 64 bytes, which are mixed differently.
    for start in range(0, len(data), 64):
        if start + 64 >= len(data):
            start, factor, weight = len(data) - 64, _K1 + ((z & 0xFF) << 1), 9
            w = (w[0] + (len(data) - 1) % 64, w[1])
            v = (v[0] + w[0], v[1])
            w = (w[0] + v[0], w[1])
        words = _CHUNK.unpack_from(data, start)
        x = (_rotate(x + y + v[0] + words[1], 37) * factor ^ w[1] * weight) & _MASK
        y = (_rotate(y + v[1] + words[6], 42) * factor + v[0] * weight + words[5]) & _MASK
        z = _rotate(z + w[0], 33) * factor & _MASK
        v, w = _absorb(words[:4], v[1] * factor, x + w[0]), _absorb(words[4:], z + w[1], y + words[2])
        x, z = z, x
    first = _combine(v[0], w[0], factor) + _fold(y) * _K0 + z
    return _combine(first, _combine(v[1], w[1], factor) + x, factor)


def fingerprint64(data: bytes) -> int:
    """The unsigned 64-bit fingerprint of `data`."""
    if len(data) > 64:
        return _long(data)
    return (_up_to_16 if len(data) <= 16 else _up_to_64)(data, _K2 + 2 * len(data))
