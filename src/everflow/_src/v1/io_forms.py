"""The TensorFlow 1 forms of the functions for strings, parsing and sparse tensors."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.v1.older_forms import older

decode_csv = export("compat.v1.decode_csv")(
    older(
        tf.io.decode_csv,
        "records, record_defaults, field_delim, use_quote_delim, name, na_value, select_cols",
    )
)
decode_raw = export("compat.v1.decode_raw")(
    older(tf.io.decode_raw, "input_bytes, out_type, little_endian, name, bytes:input_bytes")
)
_PARSING = "serialized, features, name, example_names"
parse_example = export("compat.v1.parse_example")(older(tf.io.parse_example, _PARSING))
parse_single_example = export("compat.v1.parse_single_example")(older(tf.io.parse_single_example, _PARSING))
serialize_sparse = export("compat.v1.serialize_sparse")(
    older(tf.io.serialize_sparse, "sp_input, name, out_type")
)
serialize_many_sparse = export("compat.v1.serialize_many_sparse")(
    older(tf.io.serialize_many_sparse, "sp_input, name, out_type")
)

length = export("compat.v1.strings.length")(older(tf.strings.length, "input, name, unit"))
substr = export("compat.v1.strings.substr", "compat.v1.substr")(
    older(tf.strings.substr, "input, pos, len, name, unit")
)
reduce_join = export("compat.v1.reduce_join")(
    older(
        tf.strings.reduce_join,
        "inputs, axis, keep_dims:keepdims, separator, name, reduction_indices:axis, keepdims",
    )
)
to_number = export("compat.v1.string_to_number")(
    older(tf.strings.to_number, "string_tensor:input, out_type, name, input")
)

sparse_add = export("compat.v1.sparse_add")(older(tf.sparse.add, "a, b, threshold, thresh:threshold"))
sparse_concat = export("compat.v1.sparse_concat")(
    older(
        tf.sparse.concat,
        "axis, sp_inputs, name, expand_nonconcat_dim:expand_nonconcat_dims, "
        "concat_dim:axis, expand_nonconcat_dims",
    )
)
_REDUCTION = "sp_input, axis, keepdims, reduction_axes:axis, keep_dims:keepdims"
sparse_reduce_max = export("compat.v1.sparse_reduce_max")(older(tf.sparse.reduce_max, _REDUCTION))
sparse_reduce_sum = export("compat.v1.sparse_reduce_sum")(older(tf.sparse.reduce_sum, _REDUCTION))
_SEGMENTS = "data, indices, segment_ids, name, num_segments, sparse_gradient"
segment_mean = export("compat.v1.sparse_segment_mean")(older(tf.sparse.segment_mean, _SEGMENTS))
segment_sqrt_n = export("compat.v1.sparse_segment_sqrt_n")(older(tf.sparse.segment_sqrt_n, _SEGMENTS))
segment_sum = export("compat.v1.sparse_segment_sum")(older(tf.sparse.segment_sum, _SEGMENTS))
sparse_split = export("compat.v1.sparse_split")(
    older(tf.sparse.split, "keyword_required:, sp_input, num_split, axis, name, split_dim:axis")
)


@export("compat.v1.strings.split")
def split(
    input: Any = None,
    sep: Any = None,
    maxsplit: int = -1,
    result_type: str = "SparseTensor",
    source: Any = None,
    name: Any = None,
) -> Any:
    """Splits strings into a sparse or a ragged tensor. A scalar counts as a vector of one."""
    if result_type not in ("SparseTensor", "RaggedTensor"):
        raise ValueError(f"`result_type` must be 'RaggedTensor' or 'SparseTensor', got {result_type!r}.")
    strings = source if input is None else input
    if not isinstance(strings, tf.RaggedTensor) and tf.convert_to_tensor(strings).shape.rank == 0:
        strings = tf.expand_dims(strings, 0)
    pieces = tf.strings.split(strings, sep, maxsplit, name)
    return pieces.to_sparse() if result_type == "SparseTensor" else pieces
