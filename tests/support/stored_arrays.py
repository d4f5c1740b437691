"""Arrays of every kind that storage keeps."""

import numpy as np

from everflow._src.core import dtypes
from everflow._src.ops.families import NUMERIC
from everflow._src.protos.tensors import Variant


def sample_arrays():
    numbers = np.array([[0, 1, 2], [100, -3, 5]])
    arrays = [
        numbers.astype(dtype.numpy) for dtype in dtypes.BY_NUMPY.values() if dtype in {*NUMERIC, dtypes.bool_}
    ]
    return [
        *arrays,
        np.array([1 + 2j, -3j], np.complex64),
        np.array(2.5, np.float32),
        np.zeros((2, 0), np.int32),
        numbers.T,
        np.array([[b"ab", b""], [b"\0\xff\0", b"x" * 300]], object),
        np.array(b"", object),
        np.empty((0, 3), object),
    ]


def sample_variants():
    inner = np.array(Variant("inner", b"\x01", [np.array([b"a", b""], object)]))
    return np.array([Variant("outer", b"", [np.arange(3), inner]), Variant()])


def described(array):
    """Plain data that is equal for equal arrays."""
    values = [
        (item.type_name, item.metadata, [*map(described, item.tensors)])
        if isinstance(item, Variant)
        else item
        for item in array.ravel().tolist()
    ]
    return array.dtype.name, array.shape, values
