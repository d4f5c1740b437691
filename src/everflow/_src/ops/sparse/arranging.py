"""The functions of `tf.sparse` that make sparse tensors and move their values about."""

from __future__ import annotations

import itertools
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.static import static_value
from everflow._src.ops.array_rules import scalar, static_int
from everflow._src.ops.checks import checked
from everflow._src.ops.families import normalized_axis
from everflow._src.ops.sparse import primitives
from everflow._src.ops.sparse.tensor import SparseTensor, as_sparse

Name = str | None


def _int64(value: Any) -> Any:
    return tf.cast(convert_to_tensor(value, dtype_hint=dtypes.int64), dtypes.int64)


def _axis(axis: Any, sparse: SparseTensor, extra: int = 0) -> Any:
    """An axis counted from the front: an int if the rank is known, otherwise a tensor."""
    axis, rank = convert_to_tensor(axis), sparse.shape.rank
    if rank is not None and static_int(axis) is not None:
        return normalized_axis(static_int(axis), rank + extra)
    axis, count = tf.cast(axis, dtypes.int32), tf.size(sparse.dense_shape) + extra
    return checked(axis, (-count <= axis) & (axis < count), "The axis is out of range.") % count


def _unit(axis: Any, sparse: SparseTensor) -> Any:
    """The index that is 1 along `axis` and 0 elsewhere."""
    return tf.one_hot(axis, tf.size(sparse.dense_shape), dtype=dtypes.int64)


def _with_item(vector: Any, axis: Any, item: Any) -> Any:
    return tf.concat([vector[:axis], tf.reshape(item, [1]), vector[axis + 1 :]], 0)


@export("sparse.to_dense")
def to_dense(
    sp_input: Any, default_value: Any = None, validate_indices: bool = True, name: Name = None
) -> Any:
    """The dense form. With `validate_indices`, the indices must be in row-major order, without repeats."""
    sparse = as_sparse(sp_input)
    default = scalar(0, sparse.dtype) if default_value is None else default_value
    parts = (sparse.indices, sparse.dense_shape, sparse.values, default)
    return primitives.SparseToDense(*parts, validate_indices=bool(validate_indices), name=name)


@export("sparse.from_dense")
def from_dense(tensor: Any, name: Name = None) -> SparseTensor:
    """The elements that are not zero, or not the empty string."""
    tensor = convert_to_tensor(tensor)
    indices = tf.where(tf.not_equal(tensor, scalar(0, tensor.dtype)))
    return SparseTensor(indices, tf.gather_nd(tensor, indices), tf.shape(tensor, dtypes.int64))


@export("sparse.eye")
def eye(
    num_rows: Any, num_columns: Any = None, dtype: Any = dtypes.float32, name: Name = None
) -> SparseTensor:
    """A matrix with ones on its diagonal."""
    dims = tf.stack([_int64(num_rows), _int64(num_rows if num_columns is None else num_columns)])
    diagonal = tf.range(tf.reduce_min(dims))
    return SparseTensor(tf.stack([diagonal, diagonal], 1), tf.ones_like(diagonal, dtype), dims)


@export("sparse.reorder")
def reorder(sp_input: Any, name: Name = None) -> SparseTensor:
    """The same tensor with its indices in row-major order."""
    sparse = as_sparse(sp_input)
    order = primitives.SortPlaces(sparse.indices)[0]
    return SparseTensor(tf.gather(sparse.indices, order), tf.gather(sparse.values, order), sparse.dense_shape)


@export("sparse.reshape")
def reshape(sp_input: Any, shape: Any, name: Name = None) -> SparseTensor:
    """The same elements in another dense shape. One dimension may be -1."""
    sparse, shape = as_sparse(sp_input), _int64(shape)
    indices, dims = primitives.SparseReshape(sparse.indices, sparse.dense_shape, shape, name=name)
    result = SparseTensor(indices, sparse.values, dims)
    result.set_shape(primitives.reshaped_dims(sparse.dense_shape, shape))
    return result


@export("sparse.retain")
def retain(sp_input: Any, to_retain: Any) -> SparseTensor:
    """The values for which the vector `to_retain` holds."""
    sparse, mask = as_sparse(sp_input), convert_to_tensor(to_retain)
    sparse.values.shape.assert_is_compatible_with(mask.shape.with_rank(1))
    kept = tf.reshape(tf.where(mask), [-1])
    return SparseTensor(tf.gather(sparse.indices, kept), tf.gather(sparse.values, kept), sparse.dense_shape)


@export("sparse.slice")
def sparse_slice(sp_input: Any, start: Any, size: Any, name: Name = None) -> SparseTensor:
    """The block that begins at `start`, cut short where the tensor ends."""
    sparse, start, size = as_sparse(sp_input), _int64(start), _int64(size)
    rank = tf.size(sparse.dense_shape)
    fits = tf.equal(tf.size(start), rank) & tf.equal(tf.size(size), rank)
    start = checked(start, fits, "`start` and `size` must have an item for each dimension.")
    size = checked(size, (start >= 0) & (size >= 0), "`start` and `size` must not be negative.")
    dims = tf.maximum(tf.minimum(size, sparse.dense_shape - start), 0)
    moved = SparseTensor(sparse.indices - start, sparse.values, dims)
    return retain(moved, tf.reduce_all((moved.indices >= 0) & (moved.indices < dims), 1))


@export("sparse.split")
def split(
    sp_input: Any = None, num_split: Any = None, axis: Any = None, name: Name = None
) -> list[SparseTensor]:
    """`num_split` parts along `axis`. Where they cannot be equal, the first ones are longer by one."""
    if sp_input is None or num_split is None or axis is None:
        raise ValueError("`sp_input`, `num_split` and `axis` are all required.")
    if num_split < 1:
        raise ValueError(f"`num_split` must be at least 1, got {num_split}.")
    sparse = as_sparse(sp_input)
    axis, dims = _axis(axis, sparse), sparse.dense_shape
    total = checked(dims[axis], dims[axis] >= num_split, "`num_split` must be at most the size of the axis.")
    bounds = [i * (total // num_split) + tf.minimum(total % num_split, i) for i in range(num_split + 1)]
    return [
        sparse_slice(sparse, _unit(axis, sparse) * start, _with_item(dims, axis, limit - start))
        for start, limit in itertools.pairwise(bounds)
    ]


@export("sparse.concat")
def concat(axis: Any, sp_inputs: Any, expand_nonconcat_dims: bool = False, name: Name = None) -> SparseTensor:
    """Joins tensors along `axis`. With `expand_nonconcat_dims`, the other sizes may differ."""
    if not isinstance(sp_inputs, list | tuple):
        raise TypeError(f"Inputs must be a list or tuple, got {type(sp_inputs).__name__}.")
    parts = list(map(as_sparse, sp_inputs))
    if not parts:
        raise ValueError("`tf.sparse.concat` needs at least one tensor, got an empty list.")
    if len(parts) == 1:
        return parts[0]
    axis = _axis(axis, parts[0])
    unit, shapes = _unit(axis, parts[0]), tf.stack([part.dense_shape for part in parts])
    dims = _with_item(tf.reduce_max(shapes, 0), axis, tf.reduce_sum(shapes[:, axis]))
    offsets = tf.cumsum(shapes * unit, exclusive=True)
    if not expand_nonconcat_dims:
        message = "Input shapes must match except along `axis`. See `expand_nonconcat_dims`."
        offsets = checked(offsets, tf.equal(shapes, dims) | tf.equal(unit, 1), message)
    indices = tf.concat([part.indices + offsets[i] for i, part in enumerate(parts)], 0)
    return reorder(SparseTensor(indices, tf.concat([part.values for part in parts], 0), dims))


@export("sparse.transpose")
def transpose(sp_input: Any, perm: Any = None, name: Name = None) -> SparseTensor:
    """The axes in the order `perm`, or reversed."""
    sparse = as_sparse(sp_input)
    perm = tf.range(tf.size(sparse.dense_shape) - 1, -1, -1) if perm is None else convert_to_tensor(perm)
    perm.shape.assert_is_compatible_with(sparse.dense_shape.shape)
    indices = tf.gather(sparse.indices, perm, axis=1)
    return reorder(SparseTensor(indices, sparse.values, tf.gather(sparse.dense_shape, perm)))


@export("sparse.expand_dims")
def expand_dims(sp_input: Any, axis: Any = None, name: Name = None) -> SparseTensor:
    """Adds an axis of size 1, by default at the end."""
    sparse = as_sparse(sp_input)
    axis = _axis(-1 if axis is None else axis, sparse, extra=1)
    indices, dims = sparse.indices, sparse.dense_shape
    zeros = tf.zeros([tf.shape(indices)[0], 1], dtypes.int64)
    indices = tf.concat([indices[:, :axis], zeros, indices[:, axis:]], 1)
    return SparseTensor(indices, sparse.values, tf.concat([dims[:axis], [1], dims[axis:]], 0))


@export("sparse.reset_shape")
def reset_shape(sp_input: Any, new_shape: Any = None) -> SparseTensor:
    """The same values in a larger dense shape, or by default in the smallest that holds them."""
    sparse = as_sparse(sp_input)
    if new_shape is None:
        return SparseTensor(
            sparse.indices, sparse.values, tf.maximum(tf.reduce_max(sparse.indices, 0), -1) + 1
        )
    dims = _int64(new_shape)
    dims.shape.assert_is_compatible_with(sparse.dense_shape.shape)
    message = "Requested new_shape should have dimension sizes >= sp_input.shape."
    holds = dims >= sparse.dense_shape
    if (known := static_value(holds)) is not None and not known.all():
        raise ValueError(message)
    return SparseTensor(checked(sparse.indices, holds, message), sparse.values, dims)


@export("sparse.fill_empty_rows")
def fill_empty_rows(sp_input: Any, default_value: Any, name: Name = None) -> tuple[SparseTensor, Any]:
    """The tensor with `default_value` at the start of each empty row, and which rows those were."""
    sparse = as_sparse(sp_input)
    parts = (
        sparse.indices,
        sparse.values,
        sparse.dense_shape,
        convert_to_tensor(default_value, sparse.dtype),
    )
    indices, values, was_empty, _ = primitives.SparseFillEmptyRows(*parts, name=name)
    return SparseTensor(indices, values, sparse.dense_shape), was_empty


@export("sparse.to_indicator")
def to_indicator(sp_input: Any, vocab_size: Any, name: Name = None) -> Any:
    """A dense bool tensor whose last axis says which ids each row holds."""
    sparse = as_sparse(sp_input)
    indices = tf.concat([sparse.indices[:, :-1], _int64(sparse.values)[:, None]], 1)
    dims = tf.concat([sparse.dense_shape[:-1], [_int64(vocab_size)]], 0)
    return primitives.SparseToDense(indices, dims, True, False, validate_indices=False, name=name)
