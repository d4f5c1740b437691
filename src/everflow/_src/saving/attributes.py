"""Attribute values, to and from AttrValue. What is malformed raises ValueError."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.graph import Graph
from everflow._src.core.shapes import TensorShape
from everflow._src.protos import messages, tensors

_REFERENCE_OFFSET = 100  # added to the number of a dtype to make that of a reference to it


class FunctionName(str):
    """A function attribute: the name of a function in the graph's library."""


def decode_dtype(number: int) -> DType:
    """A reference type counts as the type that it refers to."""
    try:
        return dtypes.as_dtype(number - _REFERENCE_OFFSET if number > _REFERENCE_OFFSET else number)
    except TypeError:
        known = messages.POOL.FindEnumTypeByName("tensorflow.DataType").values_by_number
        label = known[number].name if number in known else number
        raise ValueError(f"the dtype {label} is not supported") from None


def decode_shape(proto: Any) -> TensorShape:
    if proto.unknown_rank:
        return TensorShape(None)
    if len(proto.dim) > tensors.MAX_RANK:
        raise ValueError(f"a rank of {len(proto.dim)} is over the limit of {tensors.MAX_RANK}")
    return TensorShape([None if dim.size == -1 else dim.size for dim in proto.dim])


def encode_shape(shape: TensorShape) -> Any:
    if shape.rank is None:
        return messages.TensorShapeProto(unknown_rank=True)
    return tensors.shape_to_proto([-1 if size is None else size for size in shape.as_list()])


def _decode_text(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "s": _decode_text,
    "i": int,
    "f": float,
    "b": bool,
    "type": decode_dtype,
    "shape": decode_shape,
    "tensor": tensors.from_proto,
    "func": lambda function: FunctionName(function.name),
}


def decode(proto: Any) -> Any:
    """A list gives a tuple, a tensor an array, and a string `str`, or `bytes` if it is not UTF-8."""
    field = proto.WhichOneof("value")
    if field == "list":
        fields = proto.list.ListFields()
        return tuple(_DECODERS[kind.name](item) for kind, items in fields for item in items)
    if field not in _DECODERS:
        raise ValueError("an attribute has no value of its own")
    return _DECODERS[field](getattr(proto, field))


def _encoded_field(value: Any, function_name: Callable[[Graph], str] | None) -> tuple[str, Any]:
    match value:
        case FunctionName():
            return "func", {"name": str(value)}
        case Graph() if function_name is not None:
            return "func", {"name": function_name(value)}
        case bool() | np.bool_():
            return "b", bool(value)
        case int() | np.integer():
            return "i", int(value)
        case float() | np.floating():
            return "f", float(value)
        case str() | bytes():
            return "s", value.encode(errors="surrogateescape") if isinstance(value, str) else value
        case DType():
            return "type", value.as_datatype_enum
        case TensorShape():
            return "shape", encode_shape(value)
        case np.ndarray():
            return "tensor", tensors.to_proto(value, typed=value.dtype.kind == "O" or value.size == 1)
    raise TypeError(f"A {type(value).__name__} cannot be stored as an attribute.")


def encode(value: Any, function_name: Callable[[Graph], str] | None = None) -> Any:
    """The AttrValue of `value`. `function_name` gives the name under which a subgraph is stored.

    A NumPy scalar counts as a number, so pass the value of a constant through `np.asarray`.
    """
    if not isinstance(value, tuple | list):
        return messages.AttrValue(**dict([_encoded_field(value, function_name)]))
    fields: dict[str, list[Any]] = {}
    for item in value:
        field, encoded = _encoded_field(item, function_name)
        fields.setdefault(field, []).append(encoded)
    return messages.AttrValue(list=fields)
