"""Nests of specs and plain values, to and from StructuredValue. Decoding runs no stored code."""

import collections
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors, nest, spec_registry
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec, TypeSpec, VariableSpec
from everflow._src.ops.extension.specs import ExtensionTypeSpec
from everflow._src.ops.extension.types import AnonymousExtensionType
from everflow._src.protos import messages, tensors
from everflow._src.saving.attributes import decode_shape, encode_shape

# A level of a dict is three levels of messages, and protobuf parses no more than 100 of those.
MAX_DEPTH = 30

_SpecClass = messages.TypeSpecProto
_BUILT_IN_SPECS = {
    _SpecClass.SPARSE_TENSOR_SPEC: "SparseTensorSpec",
    _SpecClass.INDEXED_SLICES_SPEC: "IndexedSlicesSpec",
    _SpecClass.RAGGED_TENSOR_SPEC: "RaggedTensorSpec",
    _SpecClass.TENSOR_ARRAY_SPEC: "TensorArraySpec",
    _SpecClass.DATA_DATASET_SPEC: "data.DatasetSpec",
    _SpecClass.DATA_ITERATOR_SPEC: "data.IteratorSpec",
    _SpecClass.OPTIONAL_SPEC: "OptionalSpec",
    _SpecClass.ROW_PARTITION_SPEC: "python.ops.ragged.row_partition.RowPartitionSpec",
}
_BUILT_IN_NUMBERS = {path.rpartition(".")[2]: number for number, path in _BUILT_IN_SPECS.items()}
# The registered specs that are ours, with the public name whose first use registers each.
_REGISTERED_ON_USE = {
    "tf.DynamicRaggedShape.Spec": "DynamicRaggedShape",
    "tf.StructuredTensor.Spec": "StructuredTensor",
}
_SCALAR_FIELDS = {bool: "bool_value", int: "int64_value", float: "float64_value", str: "string_value"}


def encode(value: Any, depth: int = 0) -> Any:
    """The StructuredValue of `value`. Raises TypeError for what has no stored form."""
    if depth > MAX_DEPTH:
        raise ValueError(f"Cannot store a structure that is nested deeper than the limit of {MAX_DEPTH}.")
    return messages.StructuredValue(**_encoded_field(value, depth + 1))


def _encoded_field(value: Any, depth: int) -> dict[str, Any]:
    if value is None:
        return {"none_value": {}}
    for kind, field in _SCALAR_FIELDS.items():
        if isinstance(value, kind):
            return {field: value}
    if isinstance(value, TensorShape):
        return {"tensor_shape_value": encode_shape(value)}
    if isinstance(value, dtypes.DType):
        return {"tensor_dtype_value": value.as_datatype_enum}
    if isinstance(value, TensorSpec):
        shape, dtype = encode_shape(value.shape), value.dtype.as_datatype_enum
        fields = {"name": value.name, "shape": shape, "dtype": dtype}
        if hasattr(value, "minimum"):
            bounds = {bound: tensors.to_proto(getattr(value, bound)) for bound in ("minimum", "maximum")}
            return {"bounded_tensor_spec_value": fields | bounds}
        return {"tensor_spec_value": fields}
    if isinstance(value, TypeSpec):
        return {"type_spec_value": _encoded_spec(value, depth)}
    if isinstance(value, np.ndarray):
        # TensorFlow's Python side cannot read strings that are packed as `tensor_content`.
        return {"numpy_value": tensors.to_proto(value, typed=value.dtype.kind in "OSU")}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        items = zip(value._fields, value, strict=True)
        pairs = [{"key": key, "value": encode(item, depth)} for key, item in items]
        return {"named_tuple_value": {"name": type(value).__name__, "values": pairs}}
    if isinstance(value, list | tuple):
        field = "list_value" if isinstance(value, list) else "tuple_value"
        return {field: {"values": [encode(item, depth) for item in value]}}
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise TypeError(f"Only a dict whose keys are strings can be stored, but they are {list(value)}.")
        return {"dict_value": {"fields": {key: encode(item, depth) for key, item in value.items()}}}
    raise TypeError(f"A {type(value).__name__} cannot be stored. Use tuples, namedtuples and dicts.")


def _encoded_spec(spec: TypeSpec, depth: int) -> Any:
    name = spec_registry.registered_name(type(spec))
    if name is not None:
        is_extension = isinstance(spec, ExtensionTypeSpec)
        number = _SpecClass.EXTENSION_TYPE_SPEC if is_extension else _SpecClass.REGISTERED_TYPE_SPEC
    elif (name := type(spec).__name__) in _BUILT_IN_NUMBERS:
        number = _BUILT_IN_NUMBERS[name]
    elif isinstance(spec, VariableSpec):
        number = _SpecClass.VARIABLE_SPEC
    else:
        raise TypeError(
            f"A {name} cannot be stored, because it has no registered name. "
            "An extension type gets one from a `__name__` in its class body."
        )
    return messages.TypeSpecProto(
        type_spec_class=number,
        type_spec_class_name=name,
        type_state=encode(spec._serialize(), depth),
        num_flat_components=len(nest.flatten(spec._component_specs, expand_composites=True)),
    )


def decode(proto: Any) -> Any:
    """The value of a StructuredValue, with tensors as arrays. Raises ValueError or TypeError if malformed."""
    field = proto.WhichOneof("kind")
    if field is None:
        raise ValueError("a value is empty")
    value = getattr(proto, field)
    match field:
        case "none_value":
            return None
        case "tensor_shape_value":
            return decode_shape(value)
        case "tensor_dtype_value":
            return dtypes.as_dtype(value)
        case "tensor_spec_value":
            return TensorSpec(decode_shape(value.shape), dtypes.as_dtype(value.dtype), value.name or None)
        case "bounded_tensor_spec_value":
            bounds = tensors.from_proto(value.minimum), tensors.from_proto(value.maximum)
            return tf.python.framework.tensor.BoundedTensorSpec(
                decode_shape(value.shape), value.dtype, *bounds, value.name or None
            )
        case "type_spec_value":
            return _spec_class(value)._deserialize(decode(value.type_state))
        case "numpy_value" | "tensor_value":
            return tensors.from_proto(value)
        case "list_value":
            return [decode(item) for item in value.values]
        case "tuple_value":
            return tuple(decode(item) for item in value.values)
        case "dict_value":
            return {key: decode(value.fields[key]) for key in sorted(value.fields)}
        case "named_tuple_value":
            # `namedtuple` refuses any name that is not an identifier.
            kind: Any = collections.namedtuple(value.name, [pair.key for pair in value.values])  # type: ignore[misc]
            return kind(*[decode(pair.value) for pair in value.values])
    if field not in _SCALAR_FIELDS.values():
        raise errors.fail(errors.UnimplementedError, f"A stored {field} is not supported.")
    return value


def _spec_class(proto: Any) -> Any:
    number, name = proto.type_spec_class, proto.type_spec_class_name
    if number in _BUILT_IN_SPECS:
        return operator.attrgetter(_BUILT_IN_SPECS[number])(tf)
    if number == _SpecClass.VARIABLE_SPEC:
        return VariableSpec
    if name in _REGISTERED_ON_USE:
        getattr(tf.experimental, _REGISTERED_ON_USE[name])
    if number == _SpecClass.EXTENSION_TYPE_SPEC:
        return spec_registry.registered_class(name) or AnonymousExtensionType.Spec
    if number == _SpecClass.REGISTERED_TYPE_SPEC and (found := spec_registry.registered_class(name)):
        return found
    message = f"The stored type spec {name!r} is not supported. Import the module that registers it first."
    raise errors.fail(errors.UnimplementedError, message)


def to_bytes(value: Any) -> bytes:
    serialized: bytes = encode(value).SerializeToString(deterministic=True)
    return serialized


def from_bytes(data: bytes, source: str) -> Any:
    """Raises a DataLossError that names `source` if the bytes are malformed."""
    try:
        return decode(messages.parse(messages.StructuredValue, data, source))
    except (TypeError, ValueError) as error:
        raise errors.fail(errors.DataLossError, f"{source} is not a valid structure: {error}") from None
