"""Parts of tensors: slices that are left out, and chosen elements of a product."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_shape
from everflow._src.ops.checks import checked
from everflow._src.ops.indexed_slices import IndexedSlices


@export("sparse.mask")
def mask(a: IndexedSlices, mask_indices: Any, name: str | None = None) -> IndexedSlices:
    """The slices of `a` whose indices are not among `mask_indices`."""
    indices = convert_to_tensor(a.indices)
    banned = tf.sort(convert_to_tensor(mask_indices, indices.dtype))
    is_kept = tf.equal(tf.searchsorted(banned, indices), tf.searchsorted(banned, indices, side="right"))
    return IndexedSlices(tf.boolean_mask(a.values, is_kept), tf.boolean_mask(indices, is_kept), a.dense_shape)


@export("sparse.sampled_addmm")
def sampled_addmm(
    indices: Any,
    values: Any,
    dense_shape: Any,
    mat1: Any,
    mat2: Any,
    beta: Any = 1.0,
    alpha: Any = 1.0,
    output_type: Any = dtypes.float32,
) -> tuple[Any, Any, Any]:
    """`beta * values + alpha * (mat1 @ mat2)` at `indices` only, as indices, values and dense shape."""
    indices, dense_shape = convert_to_tensor(indices), convert_to_tensor(dense_shape, dtypes.int32)
    values, left, right = (convert_to_tensor(x, output_type) for x in (values, mat1, mat2))
    wanted = TensorShape([left.shape[-2], right.shape[-1]])
    if not static_shape(dense_shape).is_compatible_with(wanted):
        raise ValueError(f"Dense shape: {static_shape(dense_shape)} does not match output shape: {wanted}")
    fits = tf.equal(dense_shape, [tf.shape(left)[-2], tf.shape(right)[-1]])
    values = checked(values, fits, "`dense_shape` does not match the shape of the product.")
    batch_dims = len(left.shape) - 2
    rows = tf.gather(left, indices[..., -2], batch_dims=batch_dims)
    columns = tf.gather(tf.linalg.matrix_transpose(right), indices[..., -1], batch_dims=batch_dims)
    return indices, tf.reduce_sum(rows * columns, -1) * alpha + values * beta, dense_shape
