"""Functions of ragged tensors that are worked out on dense ones, whose padding is then cut off."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.specs import TensorSpec
from everflow._src.ops.checks import checked
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.broadcasting import same_rows
from everflow._src.ops.ragged.indexing import static_axis
from everflow._src.ops.ragged.joining import Name
from everflow._src.ops.ragged.partition import is_ragged


def cumsum(x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: Name = None) -> Any:
    axis = static_axis(axis, x)
    if axis > x.ragged_rank:
        return x.with_flat_values(tf.cumsum(x.flat_values, axis - x.ragged_rank, exclusive, reverse))
    sums = tf.cumsum(x.to_tensor(), axis, exclusive, reverse)
    places = x.with_flat_values(tf.zeros(tf.shape(x.flat_values)[:1], dtypes.bool_)).to_sparse().indices
    return x.with_flat_values(tf.gather_nd(sums, places))


def _matrices(x: Any, transpose: bool, adjoint: bool, dtype: Any) -> tuple[Any, Any, Any]:
    """A stack of matrices padded to one size, with the height and the width of each."""
    levels = rows.with_ragged_rank(x, 2, dtype)
    outer, inner = levels._partitions
    if inner.uniform is None:
        widths = tf.maximum(tf.math.unsorted_segment_max(inner.lengths(), outer.rowids(), outer.nrows()), 0)
        is_full = tf.equal(inner.lengths(), tf.gather(widths, outer.rowids()))
        widths = checked(widths, is_full, "The rows of each matrix must have one length.")
    else:
        widths = tf.fill([outer.nrows()], inner.uniform)
    dense = x.to_tensor() if is_ragged(x) else x
    if transpose or adjoint:
        return tf.linalg.matrix_transpose(dense, conjugate=adjoint), widths, outer.lengths()
    return dense, outer.lengths(), widths


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: Name = None,
) -> Any:
    if (adjoint_a and transpose_a) or (adjoint_b and transpose_b):
        raise ValueError("Only one of `transpose_*` and `adjoint_*` can be True for each matrix.")
    a = rows.as_tensor(a, getattr(b, "dtype", None))
    b = rows.as_tensor(b, a.dtype)
    rank, dtype = rows.rank_of(a, "matmul"), rows.splits_dtype([a, b])
    if rank < 2 or rank != rows.rank_of(b, "matmul"):
        raise ValueError(
            f"`a` and `b` must have one rank of 2 or more, got the shapes {a.shape} and {b.shape}."
        )
    options = (transpose_a, transpose_b, adjoint_a, adjoint_b, False, False, output_type)
    if rank == 2:
        product = tf.matmul(a[None], b[None], *options).values
        return product.to_tensor() if is_ragged(product) else product
    if rank > 3:
        a, b = rows.with_ragged_rank(a, 1, dtype), rows.with_ragged_rank(b, 1, dtype)
        return rows.nested(tf.matmul(a.values, b.values, *options), [same_rows(a._partition, b._partition)])
    left, heights, inner = _matrices(a, transpose_a, adjoint_a, dtype)
    right, other_inner, widths = _matrices(b, transpose_b, adjoint_b, dtype)
    heights = checked(heights, tf.equal(tf.size(heights), tf.size(widths)), "The batch sizes must be equal.")
    fits = tf.equal(inner, other_inner) | tf.equal(heights * widths, 0)
    left = checked(left, fits, "The inner sizes of the matrices must be equal.")
    missing = tf.shape(left)[2] - tf.shape(right)[1]
    left = tf.pad(left, [[0, 0], [0, 0], [0, tf.maximum(-missing, 0)]])
    right = tf.pad(right, [[0, 0], [0, tf.maximum(missing, 0)], [0, 0]])
    has_ragged_columns = is_ragged(b) and (b.ragged_rank == 2 or transpose_b or adjoint_b)
    product = tf.matmul(left, right, output_type=output_type)
    if has_ragged_columns:
        lengths = [heights, tf.repeat(widths, heights)]
    else:
        lengths = heights
        product.set_shape([None, None, b.shape[1 if transpose_b or adjoint_b else 2]])
    return tf.RaggedTensor.from_tensor(product, lengths, row_splits_dtype=dtype)


def resize(
    images: Any,
    size: Any,
    method: Any = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: Name = None,
) -> Any:
    if images.shape.rank != 4:
        raise ValueError(f"Ragged `images` must have rank 4, got the shape {images.shape}.")

    def resized(image: Any) -> Any:
        dense = image.to_tensor() if is_ragged(image) else image
        return tf.image.resize(dense, size, method, preserve_aspect_ratio, antialias)

    dtype = images.dtype if method == "nearest" else dtypes.float32
    return tf.map_fn(resized, images, fn_output_signature=TensorSpec([None, None, images.shape[3]], dtype))
