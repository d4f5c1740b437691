"""Tensors and sparse tensors to and from strings."""

import dataclasses
import itertools
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.handles import Opaque
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor

_PARTS = 3  # of a sparse tensor: indices, values and dense shape
_OUT_TYPES = {"out_type": (dtypes.string, dtypes.variant)}
_STORABLE = frozenset(dtypes.BY_NUMPY.values())


def _serialized(value: Any) -> bytes:
    from everflow._src.protos import tensors

    array = np.asarray(value)
    return bytes(tensors.to_proto(array, typed=array.dtype == object).SerializeToString())


def _parsed(data: bytes, dtype: DType) -> np.ndarray:
    from everflow._src.protos import tensors

    value = tensors.parse(data)
    if (found := tensors.dtype_of(value)) is not dtype:
        raise ValueError(f"Type mismatch between parsed tensor ({found.name}) and dtype ({dtype.name}).")
    return value


SerializeTensor = Op(
    "SerializeTensor",
    "tensor: T -> serialized: string",
    types={"T": _STORABLE},
    numpy=lambda value: np.array(_serialized(value), object),
    shape=lambda tensor: TensorShape([]),
    grad=no_gradient,
    batch=lambda batch, tensor: SerializeRows(tensor),
)
SerializeRows: Op = Op(
    "_SerializeRows",
    "tensors: T -> serialized: string",
    shape=lambda tensors: tensors.shape[:1].with_rank(1),
    grad=no_gradient,
)


@SerializeRows.rule("numpy")
def _serialize_rows(rows: np.ndarray) -> np.ndarray:
    from everflow._src.protos import tensors

    if rows.dtype == object:
        return tensors.objects([_serialized(rows[index, ...]) for index in range(len(rows))])
    prefix = tensors.content_prefix(tensors.dtype_of(rows), rows.shape[1:])
    return tensors.objects([prefix + row.tobytes() for row in rows])


ParseTensor = Op(
    "ParseTensor",
    "serialized: string -> output: out_type",
    types={"out_type": _STORABLE},
    shape=lambda serialized, out_type: TensorShape(None),
    grad=no_gradient,
)
ParseRows = Op(
    "_ParseRows",
    "serialized: string -> output: out_type",
    shape=lambda serialized, out_type: TensorShape(None),
    grad=no_gradient,
)


@ParseTensor.rule("numpy")
def _parse_tensor(serialized: np.ndarray, out_type: DType) -> np.ndarray:
    if serialized.ndim:
        raise ValueError(f"Expected `serialized` to be a scalar, got shape {list(serialized.shape)}.")
    return _parsed(serialized.item(), out_type)


@ParseTensor.rule("batch")
def _parse_tensors(batch: Batch, serialized: Tensor, out_type: DType) -> Any:
    return ParseRows(serialized, out_type=out_type) if serialized.shape.rank == 1 else NotImplemented


@ParseRows.rule("numpy")
def _parse_rows(serialized: np.ndarray, out_type: DType) -> np.ndarray:
    from everflow._src.protos import tensors

    texts = serialized.tolist()
    if not texts:
        return np.empty(0, out_type.numpy)
    first = _parsed(texts[0], out_type)
    if first.dtype != object:
        prefix = tensors.content_prefix(out_type, first.shape)
        if set(map(len, texts)) == {len(prefix) + first.nbytes}:
            rows = np.frombuffer(b"".join(texts), np.uint8).reshape(len(texts), -1)
            if rows[:, : len(prefix)].tobytes() == prefix * len(texts):
                content = rows[:, len(prefix) :].tobytes()
                return tensors.numbers_from_bytes(content, out_type, (len(texts), *first.shape))
    values = [_parsed(text, out_type) for text in texts]
    # Stacking would spend the memory that a tensor of one repeated value only claims.
    if sum(value.nbytes for value in values) > tensors.MAX_PADDED_BYTES + 8 * sum(map(len, texts)):
        raise MemoryError("These tensors are too large to parse as one batch.")
    return np.stack(values)


@dataclasses.dataclass(frozen=True, eq=False)
class HeldTensor(Opaque):
    """An item of a variant tensor that is itself a tensor."""

    value: np.ndarray


def _packed(parts: list[Any], out_type: DType) -> np.ndarray:
    pack: Any = _serialized if out_type is dtypes.string else HeldTensor
    return np.fromiter(map(pack, parts), object, len(parts))


SparseParts = tuple[np.ndarray, ...]  # indices, values and dense shape


def check_sparse(indices: np.ndarray, values: np.ndarray, shape: np.ndarray) -> None:
    if values.ndim != 1 or shape.ndim != 1 or indices.shape != (len(values), len(shape)):
        raise ValueError(
            f"Indices of shape {list(indices.shape)}, values of shape {list(values.shape)} and a dense "
            f"shape of shape {list(shape.shape)} do not make a sparse tensor."
        )


_SPARSE_TO_SERIALIZED = (
    "sparse_indices: int64, sparse_values: T, sparse_shape: int64 -> serialized_sparse: out_type"
)

SerializeSparse = Op(
    "SerializeSparse",
    _SPARSE_TO_SERIALIZED,
    types=_OUT_TYPES,
    numpy=lambda *parts, out_type: _packed(list(parts), out_type),
    shape=lambda *parts, out_type: TensorShape([_PARTS]),
    grad=no_gradient,
)
SerializeManySparse = Op(
    "SerializeManySparse",
    _SPARSE_TO_SERIALIZED,
    types=_OUT_TYPES,
    shape=lambda *parts, out_type: TensorShape([None, _PARTS]),
    grad=no_gradient,
)
DeserializeManySparse = Op(
    "DeserializeManySparse",
    "serialized_sparse: string -> sparse_indices: int64, sparse_values: dtype, sparse_shape: int64",
    shape=lambda serialized, dtype: [TensorShape([None, None]), TensorShape([None]), TensorShape([None])],
    grad=no_gradient,
)


def sparse_rows(indices: np.ndarray, values: np.ndarray, shape: np.ndarray) -> list[SparseParts]:
    """The slices of a sparse tensor along its first axis."""
    check_sparse(indices, values, shape)
    if len(shape) < 2:
        raise ValueError(f"Rank of input SparseTensor should be > 1, but saw rank: {len(shape)}")
    rows = indices[:, 0]
    if ((indices < 0) | (indices >= shape)).any() or (rows[1:] < rows[:-1]).any():
        raise ValueError(
            f"The indices must lie within {shape.tolist()} and be in order: use `tf.sparse.reorder`."
        )
    spans = itertools.pairwise(np.searchsorted(rows, np.arange(shape[0] + 1)).tolist())
    return [(indices[a:b, 1:], values[a:b], shape[1:]) for a, b in spans]


def stacked_sparse(rows: list[SparseParts], leading: tuple[int, ...], dtype: DType) -> list[np.ndarray]:
    """The parts of one sparse tensor that has `rows` along new axes of the sizes `leading`."""
    for parts in rows:
        check_sparse(*parts)
    indices, values, shapes = zip(*rows, strict=True)
    if len(set(map(len, shapes))) > 1:
        raise ValueError(f"Inconsistent rank across SparseTensors: {sorted(set(map(len, shapes)))}.")
    if any(part.dtype != dtype.numpy for part in values):
        raise ValueError(f"The sparse tensors must have values of type {dtype.name}.")
    places = np.indices(leading).reshape(len(leading), len(rows)).T.repeat(list(map(len, values)), 0)
    dense_shape = np.array([*leading, *np.max(shapes, 0)], np.int64)
    return [np.hstack([places, np.concatenate(indices)]), np.concatenate(values), dense_shape]


@SerializeManySparse.rule("numpy")
def _serialize_many(*parts: np.ndarray, out_type: DType) -> np.ndarray:
    return _packed([part for row in sparse_rows(*parts) for part in row], out_type).reshape(-1, _PARTS)


@DeserializeManySparse.rule("numpy")
def _deserialize_many(serialized: np.ndarray, dtype: DType) -> list[np.ndarray]:
    if serialized.ndim == 0 or serialized.shape[-1] != _PARTS or not serialized.size:
        raise ValueError(f"Expected rows of 3 strings, and at least one, got shape {list(serialized.shape)}.")
    kinds = (dtypes.int64, dtype, dtypes.int64)
    rows = [tuple(map(_parsed, row, kinds)) for row in serialized.reshape(-1, _PARTS)]
    return stacked_sparse(rows, serialized.shape[:-1], dtype)


@export("io.serialize_tensor")
def serialize_tensor(tensor: Any, name: str | None = None) -> Tensor:
    """The tensor as a serialized TensorProto, in a scalar string tensor."""
    return SerializeTensor(tensor, name=name)


@export("io.parse_tensor")
def parse_tensor(serialized: Any, out_type: Any, name: str | None = None) -> Tensor:
    """The tensor in a serialized TensorProto, whose dtype must be `out_type`."""
    return ParseTensor(serialized, out_type=dtypes.as_dtype(out_type), name=name)


def _parts(sparse: Any) -> tuple[Any, ...]:
    if not hasattr(sparse, "dense_shape"):
        raise TypeError(f"Input must be a SparseTensor, but got a {type(sparse).__name__}.")
    return sparse.indices, sparse.values, sparse.dense_shape


@export("io.serialize_sparse")
def serialize_sparse(sp_input: Any, out_type: Any = dtypes.string, name: str | None = None) -> Tensor:
    """The indices, values and dense shape of a sparse tensor, as a vector of three strings or variants."""
    return SerializeSparse(*_parts(sp_input), out_type=dtypes.as_dtype(out_type), name=name)


@export("io.serialize_many_sparse")
def serialize_many_sparse(sp_input: Any, out_type: Any = dtypes.string, name: str | None = None) -> Tensor:
    """`serialize_sparse` of each slice along the first axis, as the rows of a matrix."""
    return SerializeManySparse(*_parts(sp_input), out_type=dtypes.as_dtype(out_type), name=name)


@export("io.deserialize_many_sparse")
def deserialize_many_sparse(
    serialized_sparse: Any, dtype: Any, rank: int | None = None, name: str | None = None
) -> Any:
    """Stacks serialized sparse tensors into one, whose shape is large enough for each."""
    indices, values, shape = DeserializeManySparse(serialized_sparse, dtype=dtypes.as_dtype(dtype), name=name)
    indices.set_shape([None, rank])
    shape.set_shape([rank])
    return tf.SparseTensor(indices, values, shape)
