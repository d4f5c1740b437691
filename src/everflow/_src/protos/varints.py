"""Protobuf's base-128 integers, which TensorFlow's formats also use outside of messages."""

from collections.abc import Iterable

_SINGLE_BYTES = [bytes([value]) for value in range(0x80)]
_MAX_SHIFT = 63


def encode(value: int) -> bytes:
    if value < 0x80:
        return _SINGLE_BYTES[value]
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def encode_all(values: Iterable[int]) -> bytes:
    return b"".join(map(encode, values))


def decode(data: bytes, position: int) -> tuple[int, int]:
    """The value at `position`, and where it ends. Raises ValueError if it is cut or too long."""
    value = shift = 0
    while position < len(data) and shift <= _MAX_SHIFT:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
    raise ValueError("a varint is cut short or too long")


def decode_all(data: bytes, count: int, position: int = 0) -> tuple[list[int], int]:
    """`count` values in a row, and where they end."""
    head = data[position : position + count]
    if len(head) < count:
        raise ValueError(f"{count} varints cannot fit in {len(head)} bytes")
    if head.isascii():
        return list(head), position + count
    values = []
    for _ in range(count):
        value, position = decode(data, position)
        values.append(value)
    return values, position
