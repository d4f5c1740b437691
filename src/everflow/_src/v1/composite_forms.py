"""Functions of sparse, ragged and string tensors that only `tf.compat.v1` has in this form."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.ops.ragged.partition import Partition, is_ragged, nested
from everflow._src.ops.sparse.tensor import as_sparse
from everflow._src.v1.composite_values import RaggedTensorValue


def _either(name: str, value: Any, old_name: str, old_value: Any) -> Any:
    if value is not None and old_value is not None:
        raise ValueError(f"Cannot specify both '{old_name}' and '{name}'.")
    return old_value if value is None else value


def _sparse_reduction(kind: str) -> Any:
    def function(
        sp_input: Any,
        axis: Any = None,
        keepdims: Any = None,
        reduction_axes: Any = None,
        keep_dims: Any = None,
    ) -> Any:
        axis = _either("axis", axis, "reduction_axes", reduction_axes)
        keepdims = _either("keepdims", keepdims, "keep_dims", keep_dims)
        return getattr(tf.sparse, f"reduce_{kind}")(sp_input, axis, keepdims, output_is_sparse=True)

    function.__name__ = function.__qualname__ = f"sparse_reduce_{kind}_sparse"
    function.__doc__ = f"`tf.sparse.reduce_{kind}`, with a sparse result."
    return function


reduce_sum_sparse = export("compat.v1.sparse.reduce_sum_sparse", "compat.v1.sparse_reduce_sum_sparse")(
    _sparse_reduction("sum")
)
reduce_max_sparse = export("compat.v1.sparse.reduce_max_sparse", "compat.v1.sparse_reduce_max_sparse")(
    _sparse_reduction("max")
)


@export("compat.v1.sparse.merge", "compat.v1.sparse_merge")
def merge(
    sp_ids: Any, sp_values: Any, vocab_size: Any, name: str | None = None, already_sorted: bool = False
) -> Any:
    """`sp_values` with each id in place of the last index. Lists of ids and sizes give several axes."""
    ids = [as_sparse(each) for each in (sp_ids if isinstance(sp_ids, list) else [sp_ids])]
    sizes = list(vocab_size) if isinstance(sp_ids, list) else [vocab_size]
    if len(ids) != len(sizes):
        raise ValueError("sp_ids and vocab_size must have equal lengths.")
    columns = [tf.cast(each.values, dtypes.int64)[:, None] for each in ids]
    shape = tf.concat([ids[0].dense_shape[:-1], [tf.cast(size, dtypes.int64) for size in sizes]], 0)
    merged = tf.SparseTensor(
        tf.concat([ids[0].indices[:, :-1], *columns], 1), as_sparse(sp_values).values, shape
    )
    return merged if already_sorted else tf.sparse.reorder(merged, name)


@export("compat.v1.strings.to_hash_bucket", "compat.v1.string_to_hash_bucket")
def to_hash_bucket(
    string_tensor: Any = None, num_buckets: Any = None, name: str | None = None, input: Any = None
) -> Any:
    """`tf.strings.to_hash_bucket`."""
    return tf.strings.to_hash_bucket(
        _either("input", input, "string_tensor", string_tensor), num_buckets, name
    )


@export("compat.v1.ragged.placeholder")
def placeholder(dtype: Any, ragged_rank: int, value_shape: Any = None, name: str | None = None) -> Any:
    """A ragged tensor to be fed, whose flat values have the shape `[None, *value_shape]`."""
    if not ragged_rank:
        return tf.compat.v1.placeholder(dtype, value_shape, name)
    with tf.name_scope(name or "RaggedPlaceholder"):
        values = tf.compat.v1.placeholder(dtype, TensorShape([None]).concatenate(value_shape), "flat_values")
        splits = [
            tf.compat.v1.placeholder(dtypes.int64, [None], f"row_splits_{i}") for i in range(ragged_rank)
        ]
    return nested(values, list(map(Partition, splits)))


@export("compat.v1.ragged.constant_value")
def constant_value(
    pylist: Any,
    dtype: Any = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    row_splits_dtype: Any = "int64",
) -> Any:
    """`tf.ragged.constant` in NumPy arrays, to feed a session with."""

    def as_value(tensor: Any) -> Any:
        if is_ragged(tensor):
            return RaggedTensorValue(as_value(tensor.values), as_value(tensor.row_splits))
        return tf.get_static_value(tensor)

    with tf.Graph().as_default():
        return as_value(
            tf.ragged.constant(pylist, dtype, ragged_rank, inner_shape, row_splits_dtype=row_splits_dtype)
        )
