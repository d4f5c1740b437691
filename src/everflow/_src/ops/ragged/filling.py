"""A default value in each empty row of a ragged matrix that is given by its row ids."""

from __future__ import annotations

import collections
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.sparse.primitives import SparseFillEmptyRows

RaggedFillEmptyRows = collections.namedtuple(
    "RaggedFillEmptyRows", "output_value_rowids output_values empty_row_indicator reverse_index_map"
)
RaggedFillEmptyRowsGrad = collections.namedtuple("RaggedFillEmptyRowsGrad", "d_values d_default_value")


@export("ragged_fill_empty_rows")
def ragged_fill_empty_rows(
    value_rowids: Any, values: Any, nrows: Any, default_value: Any, name: str | None = None
) -> RaggedFillEmptyRows:
    """The new row ids and values, which rows were empty, and where each of `values` went."""
    rowids, nrows = (convert_to_tensor(x, dtypes.int64) for x in (value_rowids, nrows))
    places, *others = SparseFillEmptyRows(rowids[:, None], values, nrows[None], default_value, name=name)
    return RaggedFillEmptyRows(places[:, 0], *others)


@export("ragged_fill_empty_rows_grad")
def ragged_fill_empty_rows_grad(
    reverse_index_map: Any, grad_values: Any, name: str | None = None
) -> RaggedFillEmptyRowsGrad:
    """The gradients of the values and of the default value of `tf.ragged_fill_empty_rows`."""
    places, g = convert_to_tensor(reverse_index_map, dtypes.int64), convert_to_tensor(grad_values)
    added = tf.tensor_scatter_nd_update(g, tf.expand_dims(places, 1), tf.zeros_like(places, g.dtype))
    return RaggedFillEmptyRowsGrad(tf.gather(g, places, name=name), tf.reduce_sum(added))
