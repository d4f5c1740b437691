"""Element types. There is one `DType` object for each, so `is` compares them."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from everflow._src.core.exports import export


@export("DType", "dtypes.DType")
class DType:
    """The type of a tensor's elements."""

    __slots__ = (
        "as_datatype_enum",
        "as_numpy_dtype",
        "base_dtype",
        "is_bool",
        "is_complex",
        "is_floating",
        "is_integer",
        "is_numeric",
        "is_numpy_compatible",
        "is_quantized",
        "is_unsigned",
        "name",
        "numpy",
        "real_dtype",
        "size",
    )

    as_datatype_enum: int
    as_numpy_dtype: Any
    base_dtype: "DType"
    is_bool: bool
    is_complex: bool
    is_floating: bool
    is_integer: bool
    is_numeric: bool
    is_numpy_compatible: bool
    is_quantized: bool
    is_unsigned: bool
    name: str
    numpy: np.dtype[Any]
    real_dtype: "DType"
    size: int

    def __new__(cls, type_enum: int) -> "DType":
        return as_dtype(type_enum)

    @property
    def min(self) -> Any:
        """The lowest finite value."""
        return self._range("minimum").min

    @property
    def max(self) -> Any:
        """The highest finite value."""
        return self._range("maximum").max

    def _range(self, wanted: str) -> Any:
        if self.is_floating:
            return ml_dtypes.finfo(self.numpy)
        if self.is_integer:
            return ml_dtypes.iinfo(self.numpy)
        raise TypeError(f"Cannot find {wanted} value of {self}: only integers and floats have one.")

    @property
    def limits(self) -> tuple[Any, Any]:
        """The range of intensities in an image of this type."""
        if self.is_integer and self.is_numeric:
            return 0, self.max
        if self.is_bool:
            return 0, True
        if self is float32 or self is float64:
            return 0, 1
        raise ValueError(f"{self} does not have defined limits.")

    def is_compatible_with(self, other: Any) -> bool:
        """Whether `other` names this type."""
        return self is as_dtype(other)

    def is_subtype_of(self, other: Any) -> bool:
        """Whether `other` is this type: no dtype covers another."""
        return self == other

    def most_specific_common_supertype(self, types: Sequence[Any]) -> "DType | None":
        """This type if all of `types` are it, otherwise None."""
        return self if all(self == other for other in types) else None

    def __eq__(self, other: object) -> bool:
        if type(other) is DType or other is None:
            return self is other
        try:
            return self is as_dtype(other)
        except TypeError:
            return False

    __hash__ = object.__hash__

    def __int__(self) -> int:
        return self.as_datatype_enum

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: '{self.name}'>"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


BY_NUMPY: dict[np.dtype[Any], DType] = {}
_BY_NAME: dict[str, DType] = {}
_BY_ENUM: dict[int, DType] = {}


def _define(name: str, enum: int, scalar_type: Any, real_dtype: DType | None = None) -> DType:
    numpy = np.dtype(scalar_type)
    dtype = object.__new__(DType)
    dtype.name = name
    dtype.as_datatype_enum = enum
    dtype.numpy = numpy
    dtype.as_numpy_dtype = scalar_type
    dtype.base_dtype = dtype
    dtype.real_dtype = real_dtype or dtype
    dtype.size = 0 if numpy.kind == "O" else numpy.itemsize
    dtype.is_bool = numpy.kind == "b"
    dtype.is_complex = numpy.kind == "c"
    dtype.is_floating = numpy.kind == "f" or scalar_type is ml_dtypes.bfloat16
    dtype.is_integer = numpy.kind in "iu"
    dtype.is_unsigned = numpy.kind == "u"
    dtype.is_numeric = dtype.is_floating or dtype.is_integer or dtype.is_complex
    dtype.is_quantized = False
    dtype.is_numpy_compatible = name not in ("resource", "variant")
    if dtype.is_numpy_compatible:
        BY_NUMPY[numpy] = dtype
    _BY_NAME[name] = _BY_ENUM[enum] = dtype
    return dtype


def _define_narrow(name: str, enum: int) -> DType:
    """A type of eight bits or fewer. It can be stored, moved and cast, but has no arithmetic."""
    dtype = _define(name, enum, getattr(ml_dtypes, name))
    dtype.is_floating, dtype.is_integer = name.startswith("float"), "int" in name
    dtype.is_unsigned, dtype.is_numeric = name.startswith("uint"), False
    return dtype


def _define_quantized(name: str, enum: int, plain: DType) -> DType:
    """Its values are plain integers. NumPy names the type as a record with one field."""
    dtype = _define(name, enum, np.dtype([(name, plain.numpy)]))
    dtype.numpy, dtype.is_quantized, dtype.is_numeric = plain.numpy, True, True
    return dtype


float16 = export("float16", "dtypes.float16")(_define("float16", 19, np.float16))
bfloat16 = export("bfloat16", "dtypes.bfloat16")(_define("bfloat16", 14, ml_dtypes.bfloat16))
float32 = export("float32", "dtypes.float32")(_define("float32", 1, np.float32))
float64 = export("float64", "dtypes.float64")(_define("float64", 2, np.float64))
int8 = export("int8", "dtypes.int8")(_define("int8", 6, np.int8))
int16 = export("int16", "dtypes.int16")(_define("int16", 5, np.int16))
int32 = export("int32", "dtypes.int32")(_define("int32", 3, np.int32))
int64 = export("int64", "dtypes.int64")(_define("int64", 9, np.int64))
uint8 = export("uint8", "dtypes.uint8")(_define("uint8", 4, np.uint8))
uint16 = export("uint16", "dtypes.uint16")(_define("uint16", 17, np.uint16))
uint32 = export("uint32", "dtypes.uint32")(_define("uint32", 22, np.uint32))
uint64 = export("uint64", "dtypes.uint64")(_define("uint64", 23, np.uint64))
complex64 = export("complex64", "dtypes.complex64")(_define("complex64", 8, np.complex64, float32))
complex128 = export("complex128", "dtypes.complex128")(_define("complex128", 18, np.complex128, float64))
bool_ = export("bool", "dtypes.bool")(_define("bool", 10, np.bool_))
string = export("string", "dtypes.string")(_define("string", 7, np.object_))
resource = export("resource", "dtypes.resource")(_define("resource", 20, np.object_))
variant = export("variant", "dtypes.variant")(_define("variant", 21, np.object_))
half = export("half", "dtypes.half")(float16)
double = export("double", "dtypes.double")(float64)

qint8 = export("qint8", "dtypes.qint8")(_define_quantized("qint8", 11, int8))
quint8 = export("quint8", "dtypes.quint8")(_define_quantized("quint8", 12, uint8))
qint32 = export("qint32", "dtypes.qint32")(_define_quantized("qint32", 13, int32))
qint16 = export("qint16", "dtypes.qint16")(_define_quantized("qint16", 15, int16))
quint16 = export("quint16", "dtypes.quint16")(_define_quantized("quint16", 16, uint16))
QUANTIZED_DTYPES = export("dtypes.QUANTIZED_DTYPES")(frozenset({qint8, quint8, qint16, quint16, qint32}))

float8_e5m2 = export("dtypes.experimental.float8_e5m2", "experimental.float8_e5m2")(
    _define_narrow("float8_e5m2", 24)
)
float8_e4m3fn = export("dtypes.experimental.float8_e4m3fn", "experimental.float8_e4m3fn")(
    _define_narrow("float8_e4m3fn", 25)
)
float8_e4m3fnuz = export("dtypes.experimental.float8_e4m3fnuz", "experimental.float8_e4m3fnuz")(
    _define_narrow("float8_e4m3fnuz", 26)
)
float8_e4m3b11fnuz = export("dtypes.experimental.float8_e4m3b11fnuz", "experimental.float8_e4m3b11fnuz")(
    _define_narrow("float8_e4m3b11fnuz", 27)
)
float8_e5m2fnuz = export("dtypes.experimental.float8_e5m2fnuz", "experimental.float8_e5m2fnuz")(
    _define_narrow("float8_e5m2fnuz", 28)
)
int4 = export("dtypes.experimental.int4", "experimental.int4")(_define_narrow("int4", 29))
uint4 = export("dtypes.experimental.uint4", "experimental.uint4")(_define_narrow("uint4", 30))
int2 = export("dtypes.experimental.int2", "experimental.int2")(_define_narrow("int2", 31))
uint2 = export("dtypes.experimental.uint2", "experimental.uint2")(_define_narrow("uint2", 32))
float4_e2m1fn = export("dtypes.experimental.float4_e2m1fn", "experimental.float4_e2m1fn")(
    _define_narrow("float4_e2m1fn", 33)
)
NARROW_DTYPES = frozenset(
    dtype for dtype in _BY_ENUM.values() if dtype.size and not (dtype.is_numeric or dtype.is_bool)
)

_BY_NAME.update(half=float16, float=float32, double=float64)
_BY_PYTHON_TYPE: dict[type, DType] = {float: float32, bool: bool_, object: string}


@export("as_dtype", "dtypes.as_dtype")
def as_dtype(type_value: Any) -> DType:
    """The `DType` for a `DType`, a name, a NumPy dtype or scalar type, or a `DataType` number."""
    if type(type_value) is DType:
        return type_value
    if isinstance(type_value, str):
        found = _BY_NAME.get(type_value)
    elif isinstance(type_value, np.dtype):
        found = _from_numpy(type_value)
    elif isinstance(type_value, type):
        found = _from_class(type_value)
    elif isinstance(type_value, int | np.integer):
        found = _BY_ENUM.get(int(type_value))
    else:
        found = _from_dtype_attribute(type_value)
    if found is None:
        raise TypeError(
            f"Cannot convert the argument `type_value`: {type_value!r} to a TensorFlow DType. "
            f"The known types are {', '.join(sorted(_BY_NAME))}."
        )
    return found


def _from_numpy(dtype: np.dtype[Any]) -> DType | None:
    if dtype.kind in "SUT":
        return string
    return BY_NUMPY.get(dtype if dtype.isnative else dtype.newbyteorder("="))


def _from_class(cls: type) -> DType | None:
    if issubclass(cls, np.generic):
        return _from_numpy(np.dtype(cls))
    return _BY_PYTHON_TYPE.get(cls) or _from_dtype_attribute(cls)


def _from_dtype_attribute(value: Any) -> DType | None:
    dtype = getattr(value, "dtype", None)
    return _from_numpy(dtype) if isinstance(dtype, np.dtype) else None
