"""`tf.io.decode_proto` and `encode_proto`: the fields of any message type as tensors."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.tensor import Tensor
from everflow._src.core.text import as_text
from everflow._src.storage import file_use, files


class DecodeProtoV2(NamedTuple):
    sizes: Tensor
    values: list[Tensor]


def _fields(descriptor_source: str | bytes, message_type: str, field_names: tuple[str, ...]) -> Any:
    from everflow._src.protos.flat_fields import flat_fields

    descriptor_source = os.fsdecode(descriptor_source)  # a stored graph gives bytes if it is not UTF-8
    if descriptor_source in ("", "local://"):
        descriptor_set = None
    elif descriptor_source.startswith("bytes://"):
        descriptor_set = os.fsencode(descriptor_source.removeprefix("bytes://"))
    else:
        file_use.note_file(descriptor_source)
        descriptor_set = files.read_bytes(descriptor_source)
    return flat_fields(descriptor_set, message_type, field_names)


def _decode(
    serialized: np.ndarray, output_types: tuple[DType, ...], message_format: str, sanitize: bool, **kind: Any
) -> list[np.ndarray]:
    from everflow._src.protos.flat_fields import default_of

    if message_format != "binary" or sanitize:
        raise ValueError("Only `message_format='binary'`, without `sanitize`, is supported.")
    flat = _fields(**kind)
    flat.check_dtypes([dtype.name for dtype in output_types])
    rows = [flat.read(data) for data in serialized.flat]
    sizes = np.array([list(map(len, row)) for row in rows], np.int32).reshape(len(rows), len(output_types))
    results = [sizes]
    for index, (field, dtype) in enumerate(zip(flat.fields, output_types, strict=True)):
        values = np.empty((len(rows), sizes[:, index].max(initial=1)), object)
        values.fill(default_of(field))
        for padded, row in zip(values, rows, strict=True):
            padded[: len(row[index])] = row[index]
        if dtype.is_integer:  # an unsigned field wraps around in a signed dtype
            values = (values % 2**64).astype(np.uint64)
        results.append(values.astype(dtype.numpy))
    return [result.reshape(*serialized.shape, result.shape[1]) for result in results]


def _encode(sizes: np.ndarray, *values: np.ndarray, **kind: Any) -> np.ndarray:
    flat = _fields(**kind)
    batch = sizes.shape[:-1]
    if sizes.shape != (*batch, len(values)) or any(not x.ndim or x.shape[:-1] != batch for x in values):
        raise ValueError(
            f"`sizes` of shape {sizes.shape} does not fit values of {[x.shape for x in values]}."
        )
    if np.any((sizes < 0) | (sizes > [x.shape[-1] for x in values])):
        raise ValueError("`sizes` must be between 0 and the last dimension of each field's values.")
    flat.check_dtypes([dtypes.as_dtype(x.dtype).name for x in values])
    unsigned = [_UNSIGNED.get(field.cpp_type) for field in flat.fields]
    columns = [x.astype(dtype) if dtype else x for x, dtype in zip(values, unsigned, strict=True)]
    result = np.empty(batch, object)
    for at in np.ndindex(batch):
        result[at] = flat.write([x[at][:size].tolist() for x, size in zip(columns, sizes[at], strict=True)])
    return result


_UNSIGNED = {3: np.uint32, 4: np.uint64}  # by protobuf's number for a C++ type

Decode = Op(
    "DecodeProtoV2",
    "bytes: string -> sizes: int32, values: *output_types",
    numpy=_decode,
    shape=lambda x, output_types, **attrs: [
        x.shape.concatenate([size]) for size in (len(output_types), *[None] * len(output_types))
    ],
    grad=no_gradient,
    decodes=True,
)
Encode = Op(
    "EncodeProto",
    "sizes: int32, values: *Tinput_types -> bytes: string",
    numpy=_encode,
    shape=lambda sizes, *values, **attrs: sizes.shape[:-1],
    grad=no_gradient,
)


def _kind(message_type: Any, field_names: Any, descriptor_source: Any) -> dict[str, Any]:
    return {
        "message_type": as_text(message_type),
        "field_names": tuple(map(as_text, field_names)),
        "descriptor_source": os.fsdecode(descriptor_source),
    }


@export("io.decode_proto")
def decode_proto(
    bytes: Any,
    message_type: Any,
    field_names: Any,
    output_types: Any,
    descriptor_source: Any = "local://",
    message_format: str = "binary",
    sanitize: bool = False,
    name: str | None = None,
) -> DecodeProtoV2:
    """How many values each message has for each field, and those values, padded along a last axis."""
    sizes, *values = Decode(
        bytes,
        output_types=tuple(map(dtypes.as_dtype, output_types)),
        message_format=message_format,
        sanitize=bool(sanitize),
        name=name,
        **_kind(message_type, field_names, descriptor_source),
    )
    return DecodeProtoV2(sizes, values)


@export("io.encode_proto")
def encode_proto(
    sizes: Any,
    values: Any,
    field_names: Any,
    message_type: Any,
    descriptor_source: Any = "local://",
    name: str | None = None,
) -> Tensor:
    """Serialized messages from what `decode_proto` gives."""
    return Encode(sizes, *values, name=name, **_kind(message_type, field_names, descriptor_source))
