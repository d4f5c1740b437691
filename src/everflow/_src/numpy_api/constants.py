"""What is taken from NumPy as it is."""

import math

import numpy as np

from everflow._src.core.exports import export
from everflow._src.core.tensor import Tensor

export("experimental.numpy.ndarray")(Tensor)

bool_ = export("experimental.numpy.bool_")(np.bool_)
complex64 = export("experimental.numpy.complex64")(np.complex64)
complex128 = export("experimental.numpy.complex128")(np.complex128)
float16 = export("experimental.numpy.float16")(np.float16)
float32 = export("experimental.numpy.float32")(np.float32)
float64 = export("experimental.numpy.float64")(np.float64)
inexact = export("experimental.numpy.inexact")(np.inexact)
int_ = export("experimental.numpy.int_")(np.int_)
int8 = export("experimental.numpy.int8")(np.int8)
int16 = export("experimental.numpy.int16")(np.int16)
int32 = export("experimental.numpy.int32")(np.int32)
int64 = export("experimental.numpy.int64")(np.int64)
uint8 = export("experimental.numpy.uint8")(np.uint8)
uint16 = export("experimental.numpy.uint16")(np.uint16)
uint32 = export("experimental.numpy.uint32")(np.uint32)
uint64 = export("experimental.numpy.uint64")(np.uint64)
object_ = export("experimental.numpy.object_")(np.object_)
iinfo = export("experimental.numpy.iinfo")(np.iinfo)
issubdtype = export("experimental.numpy.issubdtype")(np.issubdtype)
e = export("experimental.numpy.e")(math.e)
inf = export("experimental.numpy.inf")(np.inf)
pi = export("experimental.numpy.pi")(np.pi)
newaxis = export("experimental.numpy.newaxis")(np.newaxis)
complex_ = export("experimental.numpy.complex_")(np.complex128)
float_ = export("experimental.numpy.float_")(np.float64)
string_ = export("experimental.numpy.string_")(np.bytes_)
unicode_ = export("experimental.numpy.unicode_")(np.str_)
