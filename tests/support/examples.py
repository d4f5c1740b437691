"""Serialized Examples, written field by field so that every legal encoding can be had."""

import struct

KINDS = {"bytes": 1, "float": 2, "int64": 3}


def varint(number):
    number %= 2**64
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def feature(kind, values, packed=True):
    if kind == "bytes":
        return field(1, b"".join(field(1, value) for value in values))
    items = [struct.pack("<f", value) if kind == "float" else varint(value) for value in values]
    if packed:
        return field(KINDS[kind], field(1, b"".join(items)) if items else b"")
    return field(KINDS[kind], b"".join((b"\x0d" if kind == "float" else b"\x08") + item for item in items))


def entry(key, value, value_first=False):
    parts = [field(1, key.encode()), field(2, value)]
    return field(1, b"".join(parts[::-1] if value_first else parts))


def guessed(values):
    return feature({bytes: "bytes", float: "float", int: "int64"}[type(values[0])], values) if values else b""


def example(**features):
    return field(1, b"".join(entry(key, guessed(values)) for key, values in features.items()))


def sequence_example(context, **lists):
    entries = [
        entry(key, b"".join(field(1, guessed(step)) for step in steps)) for key, steps in lists.items()
    ]
    return example(**context) + field(2, b"".join(entries))


def random_example(rng):
    """Concatenated messages, with repeated keys and unknown fields. A key starts with its kind."""
    draws = {
        "bytes": lambda: rng.randbytes(rng.choice([0, 1, 5, 200])),
        "float": lambda: rng.uniform(-9, 9),
        "int64": lambda: rng.randrange(-(2**63), 2**63) >> rng.randrange(64),
    }
    message = b""
    for _ in range(rng.randrange(4)):
        entries = b""
        for kind in rng.choices(list(KINDS), k=rng.randrange(5)):
            value = feature(kind, [draws[kind]() for _ in range(rng.randrange(5))], rng.random() < 0.7)
            entries += entry(kind + rng.choice(["", "", "_other"]), value, rng.random() < 0.3)
        unknown = [b"", b"", b"\x18\x96\x01", b"\x25abcd", b"\x29abcdefgh", field(7, b"\xff\xff")]
        message += rng.choice(unknown) + field(1, entries)
    return message
