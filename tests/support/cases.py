"""The record that describes an op for the generic tests in `tests/ops/test_records.py`."""

import zlib

import numpy as np


class Case:
    """One call, `function(tf, *inputs)`, which gives a tensor or a nest of them.

    `inputs` are NumPy arrays and arrive as tensors; anything else belongs inside the function.

    bad: pairs of (an input or a tuple of them, the name of the error that an eager call raises).
    gradient: how many orders to check against finite differences, in 64 bits where the inputs are
        32. Use 0 where the function is not smooth, or its gradient is by definition something else.
    dynamic: the output's shape depends on the inputs' values.
    compiles: false if an op in it must stay on the host.
    vectorizes: false if an op in it has no batching rule and runs in a loop; None if it has state.
    tolerance: relative and absolute, where the default for the dtype is too tight.
    """

    def __init__(
        self,
        name,
        function,
        *inputs,
        bad=(),
        gradient=2,
        dynamic=False,
        compiles=True,
        vectorizes=True,
        tolerance=None,
    ):
        self.name = name
        self.function = function
        self.inputs = tuple(map(np.asarray, inputs))
        self.bad = [
            (tuple(map(np.asarray, given if isinstance(given, tuple) else (given,))), error)
            for given, error in bad
        ]
        self.gradient = gradient
        self.dynamic = dynamic
        self.compiles = compiles
        self.vectorizes = vectorizes
        self.tolerance = tolerance


def _generator(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def floats(*shape, low=-2.0, high=2.0, dtype=np.float32, seed=0):
    """The same arguments always give the same values; change `seed` for others."""
    generator = _generator(shape, seed)
    values = generator.uniform(low, high, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * generator.uniform(low, high, shape)
    return np.asarray(values).astype(dtype)


def ints(*shape, low=-5, high=6, dtype=np.int32, seed=0):
    return np.asarray(_generator(shape, seed).integers(low, high, shape)).astype(dtype)


def bools(*shape, seed=0):
    return ints(*shape, low=0, high=2, seed=seed).astype(bool)


def strings(value):
    """Nested lists of str or bytes, as an object array of bytes."""
    items = np.array(value, object)
    flat = [item.encode() if isinstance(item, str) else item for item in items.flat]
    return np.array(flat, object).reshape(items.shape)
