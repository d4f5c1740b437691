"""Comparing results across modes and runtimes."""

import numpy as np

import everflow as tf

_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 3e-5, "complex64": 3e-5}


def arrays(tf, result):
    """A nest of tensors and composites, on either runtime, as a flat list of NumPy values and None."""
    leaves = [
        tf.convert_to_tensor(x) if isinstance(x, tf.IndexedSlices) else x for x in tf.nest.flatten(result)
    ]
    leaves = tf.nest.flatten(leaves, expand_composites=True)
    return [
        None if x is None else np.asarray(x.numpy(), object if x.dtype == tf.string else None) for x in leaves
    ]


def assert_close(got, want, tolerance=None):
    """The same dtypes, shapes and values, for lists that came from `arrays`."""
    assert len(got) == len(want)
    for i, (a, b) in enumerate(zip(got, want, strict=True)):
        if a is None or b is None:
            assert a is b, f"output {i}: {a} against {b}"
            continue
        assert (a.dtype, a.shape) == (b.dtype, b.shape), f"output {i}"
        dtype = tf.as_dtype(a.dtype)
        if dtype.is_floating or dtype.is_complex:
            limit = tolerance or _TOLERANCES.get(dtype.name, 1e-9)
            wide = np.complex128 if dtype.is_complex else np.float64
            np.testing.assert_allclose(a.astype(wide), b.astype(wide), limit, limit, err_msg=f"output {i}")
        else:
            np.testing.assert_array_equal(a, b, err_msg=f"output {i}")
