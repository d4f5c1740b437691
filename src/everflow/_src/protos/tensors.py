"""NumPy arrays to and from TensorProto.

Strings are object arrays of bytes, and variants are object arrays of `Variant`. A malformed proto
raises InvalidArgumentError, and one past the limits below ResourceExhaustedError.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from everflow._src.core import dtypes, errors
from everflow._src.core.dtypes import DType
from everflow._src.protos import messages, varints

MAX_RANK = 64  # NumPy's own limit.
MAX_VARIANT_DEPTH = 32
# A proto may give fewer values than its shape holds; the last one is repeated. A lone value costs
# no memory until it is used. The tensors inside a variant share their parent's allowance.
MAX_BROADCAST_BYTES = 1 << 32
MAX_PADDED_BYTES = 1 << 28

_CONTENT_TAG = b"\x22"  # Field 4, length-delimited.

# The field that holds each dtype, and the type of the numbers in it.
_FIELDS: dict[DType, tuple[str, type]] = {
    dtypes.float16: ("half_val", np.uint16),
    dtypes.bfloat16: ("half_val", np.uint16),
    dtypes.float32: ("float_val", np.float32),
    dtypes.float64: ("double_val", np.float64),
    dtypes.int8: ("int_val", np.int8),
    dtypes.int16: ("int_val", np.int16),
    dtypes.int32: ("int_val", np.int32),
    dtypes.int64: ("int64_val", np.int64),
    dtypes.uint8: ("int_val", np.uint8),
    dtypes.uint16: ("int_val", np.uint16),
    dtypes.uint32: ("uint32_val", np.uint32),
    dtypes.uint64: ("uint64_val", np.uint64),
    dtypes.complex64: ("scomplex_val", np.float32),
    dtypes.complex128: ("dcomplex_val", np.float64),
    dtypes.bool_: ("bool_val", np.bool_),
    dtypes.string: ("string_val", np.object_),
    dtypes.variant: ("variant_val", np.object_),
    **{dtype: ("int_val", dtype.numpy.type) for dtype in dtypes.QUANTIZED_DTYPES},
    **{
        dtype: ("float8_val", np.uint8) if dtype.is_floating else ("int_val", dtype.numpy.type)
        for dtype in dtypes.NARROW_DTYPES
    },
}
_BY_ENUM = {dtype.as_datatype_enum: dtype for dtype in _FIELDS}


@dataclass(frozen=True, eq=False)
class Variant:
    """One item of a variant tensor, as it is stored."""

    type_name: str = ""
    metadata: bytes = b""
    tensors: Sequence[np.ndarray] = ()


@dataclass(frozen=True)
class _Nesting:
    """How deep in variants a tensor is, and among how many tensors the allowances are split."""

    depth: int = 0
    shares: int = 1


_TOP = _Nesting()


def _malformed(problem: str) -> errors.OpError:
    return errors.fail(errors.InvalidArgumentError, f"Malformed tensor: {problem}")


def objects(items: Sequence[Any]) -> np.ndarray:
    """A vector of the given bytes or variants."""
    return np.fromiter(items, object, len(items))


def dtype_of(array: np.ndarray) -> DType:
    """An empty object array counts as strings."""
    if array.dtype.kind == "O" and array.size and isinstance(array.flat[0], Variant):
        return dtypes.variant
    if array.dtype not in dtypes.BY_NUMPY:
        raise TypeError(f"Cannot store an array of {array.dtype}; strings must be object arrays of bytes")
    return dtypes.BY_NUMPY[array.dtype]


def dtype_from_enum(number: int) -> DType:
    if number in _BY_ENUM:
        return _BY_ENUM[number]
    known = messages.POOL.FindEnumTypeByName("tensorflow.DataType").values_by_number
    if number == 0 or number not in known:
        raise _malformed(f"{number} is not the number of a dtype")
    raise errors.fail(errors.UnimplementedError, f"Stored tensors of {known[number].name} are not supported")


def shape_to_proto(shape: Sequence[int]) -> Any:
    return messages.TensorShapeProto(dim=[{"size": size} for size in shape])


def shape_from_proto(proto: Any) -> tuple[int, ...]:
    """The shape of a stored tensor, which must be fully known and one that an array can have."""
    if len(proto.dim) > MAX_RANK:
        raise _malformed(f"its rank of {len(proto.dim)} is over the limit of {MAX_RANK}")
    shape = tuple([dim.size for dim in proto.dim])
    if proto.unknown_rank or min(shape, default=0) < 0:
        raise _malformed(f"its shape {'<unknown>' if proto.unknown_rank else list(shape)} is not fully known")
    if math.prod(filter(None, shape)) >= 2**59:
        raise _malformed(f"its shape {list(shape)} is too large for an array")
    return shape


def variant_to_proto(variant: Variant) -> Any:
    tensors = [to_proto(tensor, typed=True) for tensor in variant.tensors]
    return messages.VariantTensorDataProto(
        type_name=variant.type_name, metadata=variant.metadata, tensors=tensors
    )


def variants_from_bytes(items: Sequence[bytes], nesting: _Nesting = _TOP) -> np.ndarray:
    """A vector of variants from serialized VariantTensorDataProtos."""
    return _variants([_parse(messages.VariantTensorDataProto, item) for item in items], nesting)


def _variants(protos: Sequence[Any], nesting: _Nesting) -> np.ndarray:
    if nesting.depth == MAX_VARIANT_DEPTH:
        message = f"Variants are nested deeper than the limit of {MAX_VARIANT_DEPTH}"
        raise errors.fail(errors.ResourceExhaustedError, message)
    inner = _Nesting(nesting.depth + 1, nesting.shares * sum(len(proto.tensors) for proto in protos))
    variants = [
        Variant(proto.type_name, proto.metadata, [from_proto(tensor, inner) for tensor in proto.tensors])
        for proto in protos
    ]
    return objects(variants)


def content_prefix(dtype: DType, shape: Sequence[int]) -> bytes:
    """What precedes the raw bytes in `serialize` of any numeric array of this dtype and shape."""
    head = messages.TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=shape_to_proto(shape))
    prefix: bytes = head.SerializeToString()
    size = math.prod(shape) * dtype.size
    return prefix + _CONTENT_TAG + varints.encode(size) if size else prefix


def to_proto(array: np.ndarray, dtype: DType | None = None, typed: bool = False) -> Any:
    """A TensorProto with the values in `tensor_content`, or in their own field if `typed`."""
    dtype = dtype or dtype_of(array)
    proto = messages.TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=shape_to_proto(array.shape))
    field, number_type = _FIELDS[dtype]
    if number_type is not np.object_:
        if typed and field == "float8_val":
            proto.float8_val = array.tobytes()
        elif typed:
            getattr(proto, field).extend(array.ravel().view(number_type).tolist())
        else:
            proto.tensor_content = array.tobytes()
        return proto
    items = array.ravel().tolist()
    if dtype is dtypes.variant:
        items = [
            variant_to_proto(item) if typed else variant_to_proto(item).SerializeToString() for item in items
        ]
    if typed:
        getattr(proto, field).extend(items)
    else:
        proto.tensor_content = varints.encode_all(map(len, items)) + b"".join(items)
    return proto


def split_strings(data: bytes, lengths: list[int], start: int) -> list[bytes]:
    """Cuts all of `data` from `start` into strings of the given lengths."""
    bounds = list(itertools.accumulate(lengths, initial=start))
    if bounds[-1] != len(data):
        raise _malformed(f"its strings need {bounds[-1] - start} bytes, but it has {len(data) - start}")
    return [data[begin:end] for begin, end in itertools.pairwise(bounds)]


def numbers_from_bytes(data: bytes, dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
    """A read-only array of row-major raw bytes."""
    wanted = math.prod(shape) * dtype.size
    if len(data) != wanted:
        raise _malformed(f"{dtype.name} of shape {list(shape)} needs {wanted} bytes, but it has {len(data)}")
    if dtype is dtypes.bool_:  # NumPy assumes that a bool is 0 or 1.
        data = (np.frombuffer(data, np.uint8) != 0).tobytes()
    return np.frombuffer(data, dtype.numpy).reshape(shape)


def _from_content(content: bytes, dtype: DType, shape: tuple[int, ...], nesting: _Nesting) -> np.ndarray:
    if dtype.numpy.kind != "O":
        return numbers_from_bytes(content, dtype, shape)
    try:
        lengths, start = varints.decode_all(content, math.prod(shape))
    except ValueError as error:
        raise _malformed(str(error)) from None
    items = split_strings(content, lengths, start)
    return (variants_from_bytes(items, nesting) if dtype is dtypes.variant else objects(items)).reshape(shape)


def _typed_values(proto: Any, dtype: DType, nesting: _Nesting) -> np.ndarray:
    field, number_type = _FIELDS[dtype]
    values = list(getattr(proto, field))
    if dtype is dtypes.variant:
        return _variants(values, nesting)
    if dtype is dtypes.string:
        return objects(values)
    if dtype.is_complex and len(values) % 2:
        raise _malformed("a complex value lacks its imaginary part")
    # Narrow types share int32 fields, and wrap around as in TensorFlow.
    field_type = np.int32 if field in ("int_val", "half_val") else number_type
    return np.array(values, field_type).astype(number_type, copy=False).view(dtype.numpy)


def _filled(values: np.ndarray, dtype: DType, shape: tuple[int, ...], nesting: _Nesting) -> np.ndarray:
    count = math.prod(shape)
    allowed = (MAX_PADDED_BYTES if len(values) > 1 else MAX_BROADCAST_BYTES) // nesting.shares
    if count * values.itemsize > allowed:
        raise errors.fail(
            errors.ResourceExhaustedError,
            f"A stored {dtype.name} tensor of shape {list(shape)} has only {len(values)} values, and "
            f"repeating the last would pass the limit of {allowed} bytes",
        )
    if len(values) > 1:
        return np.pad(values, (0, count - len(values)), mode="edge").reshape(shape)
    if not len(values):
        values = np.full(1, {dtypes.string: b"", dtypes.variant: Variant()}.get(dtype, 0), dtype.numpy)
    return np.broadcast_to(values.reshape(()), shape)


def from_proto(proto: Any, nesting: _Nesting = _TOP) -> np.ndarray:
    """The values of a TensorProto. The array may be read-only."""
    dtype = dtype_from_enum(proto.dtype)
    shape = shape_from_proto(proto.tensor_shape)
    if content := proto.tensor_content:
        return _from_content(content, dtype, shape, nesting)
    values = _typed_values(proto, dtype, nesting)
    count = math.prod(shape)
    if len(values) < count:
        return _filled(values, dtype, shape, nesting)
    return values[:count].reshape(shape)


def _parse(message_class: Any, data: bytes) -> Any:
    try:
        return message_class.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise _malformed(f"the bytes are not a serialized {message_class.__name__}") from None


def serialize(array: np.ndarray, dtype: DType | None = None) -> bytes:
    serialized: bytes = to_proto(array, dtype).SerializeToString()
    return serialized


def parse(data: bytes) -> np.ndarray:
    """The values of a serialized TensorProto."""
    return from_proto(_parse(messages.TensorProto, data))
