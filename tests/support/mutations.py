"""Seeded damage to bytes, for fuzzing readers."""

import random


def mutations(data, count, seed=0):
    """Yields `count` copies of `data`, each flipped, overwritten, cut, shortened or lengthened somewhere."""
    rng = random.Random(seed)
    for _ in range(count):
        at = rng.randrange(len(data))
        size = rng.randint(1, 9)
        head, tail = data[:at], data[at:]
        changed = rng.choice(
            [
                head + bytes([tail[0] ^ 1 << rng.randrange(8)]) + tail[1:],
                head + rng.randbytes(size) + tail[size:],
                head + b"\xff" * size + tail[size:],
                head + rng.randbytes(size) + tail,
                head + tail[size:],
                head,
            ]
        )
        if changed != data:
            yield changed
