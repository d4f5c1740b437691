"""How one tensor is laid out in the data files of a bundle, and what its checksum covers."""

import math
import struct

import google_crc32c
import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.protos import tensors, varints
from everflow._src.storage import checksums

_CRC = struct.Struct("<I")
_VARIANT_LENGTH = struct.Struct("<Q")
_MISMATCH = "it fails its checksum"


def _lengths_crc(lengths: list[int]) -> int:
    packed = b"".join([length.to_bytes(4 if length < 2**32 else 8, "little") for length in lengths])
    crc: int = google_crc32c.value(packed)
    return crc


def _encode_strings(items: list[bytes]) -> tuple[bytes, int]:
    lengths = list(map(len, items))
    crc = _lengths_crc(lengths)
    body = b"".join([_CRC.pack(checksums.mask(crc)), *items])
    return varints.encode_all(lengths) + body, google_crc32c.extend(crc, body)


def _decode_strings(data: bytes, count: int) -> tuple[list[bytes], int]:
    lengths, start = varints.decode_all(data, count)
    items = tensors.split_strings(data, lengths, start + _CRC.size)
    crc = _lengths_crc(lengths)
    if _CRC.unpack_from(data, start)[0] != checksums.mask(crc):
        raise ValueError(_MISMATCH)
    return items, google_crc32c.extend(crc, data[start:])


def _variant_trailer(crc: int, item: bytes) -> tuple[bytes, int]:
    """The running checksum that follows each variant, and the CRC after that."""
    crc = google_crc32c.extend(crc, _VARIANT_LENGTH.pack(len(item)) + item)
    trailer = _CRC.pack(checksums.mask(crc))
    return trailer, google_crc32c.extend(crc, trailer)


def _encode_variants(variants: list[tensors.Variant]) -> tuple[bytes, int]:
    parts: list[bytes] = []
    crc = 0
    for variant in variants:
        item = tensors.variant_to_proto(variant).SerializeToString()
        trailer, crc = _variant_trailer(crc, item)
        parts += varints.encode(len(item)), item, trailer
    return b"".join(parts), crc


def _decode_variants(data: bytes, count: int) -> tuple[list[bytes], int]:
    items = []
    position = crc = 0
    for _ in range(count):
        length, start = varints.decode(data, position)
        items.append(data[start : start + length])
        trailer, crc = _variant_trailer(crc, items[-1])
        position = start + length + _CRC.size
        if data[start + length : position] != trailer:
            raise ValueError(_MISMATCH)
    return items, crc


def encode(array: np.ndarray, dtype: DType) -> tuple[bytes | memoryview, int]:
    """The stored bytes of a tensor, and their masked CRC."""
    flat = array.ravel()
    if dtype.numpy.kind != "O":
        raw = flat.view(np.uint8)
        return raw.data, checksums.masked_crc(raw)
    data, crc = (_encode_strings if dtype is dtypes.string else _encode_variants)(flat.tolist())
    return data, checksums.mask(crc)


def decode(data: bytes, dtype: DType, shape: tuple[int, ...], masked_crc: int) -> np.ndarray:
    """The tensor in `data`. Raises ValueError or InvalidArgumentError if it is damaged."""
    if dtype.numpy.kind != "O":
        if checksums.masked_crc(data) != masked_crc:
            raise ValueError(_MISMATCH)
        return tensors.numbers_from_bytes(data, dtype, shape)
    items, crc = (_decode_strings if dtype is dtypes.string else _decode_variants)(data, math.prod(shape))
    if checksums.mask(crc) != masked_crc:
        raise ValueError(_MISMATCH)
    return (tensors.objects(items) if dtype is dtypes.string else tensors.variants_from_bytes(items)).reshape(
        shape
    )
