"""Reads and writes chosen fields of any message type as lists of plain values."""

from __future__ import annotations

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from everflow._src.protos import messages

_Field = descriptor_pb2.FieldDescriptorProto
_PLAIN_TYPES = {
    _Field.TYPE_MESSAGE: _Field.TYPE_BYTES,
    _Field.TYPE_STRING: _Field.TYPE_BYTES,
    _Field.TYPE_ENUM: _Field.TYPE_INT32,
}
# The dtypes that can stand for each C++ type of field, by its number.
_DTYPE_NAMES = {
    1: ("int32", "int64"),
    2: ("int64",),
    3: ("uint32", "uint64", "int32", "int64"),
    4: ("uint64", "int64"),
    5: ("float64",),
    6: ("float32", "float64"),
    7: ("bool",),
    8: ("int32",),
    9: ("string",),
    10: ("string",),
}


def _pool_of(descriptor_set: bytes | None) -> Any:
    if descriptor_set is None:
        return messages.POOL
    pool = descriptor_pool.DescriptorPool()
    try:
        for file in descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file:
            pool.Add(file)
    except (DecodeError, TypeError) as error:
        raise ValueError(f"`descriptor_source` is not a whole FileDescriptorSet: {error}") from None
    return pool


class FlatFields:
    """Some fields of a message type. Submessages stay serialized, and enums are numbers."""

    def __init__(self, descriptor_set: bytes | None, message_type: str, names: tuple[str, ...]) -> None:
        try:
            known = _pool_of(descriptor_set).FindMessageTypeByName(message_type).fields_by_name
        except KeyError:
            raise ValueError(f"No descriptor found for message type {message_type}.") from None
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"Unknown field: {unknown[0]} in message type {message_type}.")
        self.fields = [known[name] for name in names]
        # A message type in which each is a list, so that protobuf reports every occurrence.
        file = descriptor_pb2.FileDescriptorProto(name="flat.proto")
        flat = file.message_type.add(name="Flat")
        for field in dict.fromkeys(self.fields):
            if field.type == _Field.TYPE_GROUP:
                raise ValueError(f"The field {field.name} is a group, which is not supported.")
            kind = _PLAIN_TYPES.get(field.type, field.type)
            added = flat.field.add(name=f"f{field.number}", number=field.number, type=kind)
            added.label, added.options.packed = _Field.LABEL_REPEATED, field.is_packed
        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        self._flat = message_factory.GetMessageClass(pool.FindMessageTypeByName("Flat"))

    def check_dtypes(self, dtype_names: list[str]) -> None:
        for field, name in zip(self.fields, dtype_names, strict=True):
            if name not in (allowed := _DTYPE_NAMES[field.cpp_type]):
                raise ValueError(f"The field {field.full_name} takes {' or '.join(allowed)}, not {name}.")

    def read(self, data: bytes) -> list[list[Any]]:
        """The values of each field. Raises DataLossError for a malformed message."""
        flat = messages.parse(self._flat, data, "An input")
        found = [list(getattr(flat, f"f{field.number}")) for field in self.fields]
        pairs = zip(self.fields, found, strict=True)
        return [values if _is_repeated(field) else values[-1:] for field, values in pairs]

    def write(self, lists: list[list[Any]]) -> bytes:
        pairs = zip(self.fields, lists, strict=True)
        return bytes(self._flat(**{f"f{field.number}": items for field, items in pairs}).SerializeToString())


def _is_repeated(field: Any) -> bool:
    return isinstance(field.default_value, list)


def default_of(field: Any) -> Any:
    if _DTYPE_NAMES[field.cpp_type] != ("string",):
        return 0 if _is_repeated(field) else field.default_value
    default = field.default_value or b""
    return default.encode() if isinstance(default, str) else default


flat_fields = functools.lru_cache(maxsize=64)(FlatFields)
