"""Op types on the parts of sparse tensors, through our `tf.sparse` functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.tensor import Tensor
from everflow._src.ops.checks import checked
from everflow._src.saving.graph_import.catalog import composition
from everflow._src.saving.graph_import.renamed import divided

_PARTS = "output_indices output_values output_shape"


def _parts(sparse: Any) -> list[Any]:
    return [sparse.indices, sparse.values, sparse.dense_shape]


def _dense_at(indices: Any, shape: Tensor, dense: Tensor) -> Any:
    """The elements of `dense`, broadcast to `shape`, at `indices`."""
    sizes = tf.shape(dense, dtypes.int64)
    sizes = tf.concat([tf.ones([tf.size(shape) - tf.size(sizes)], dtypes.int64), sizes], 0)
    return tf.gather_nd(tf.reshape(dense, sizes), indices * tf.cast(sizes != 1, dtypes.int64))


composition("SparseDenseCwiseAdd")(lambda i, values, shape, dense: values + _dense_at(i, shape, dense))
composition("SparseDenseCwiseMul")(lambda i, values, shape, dense: values * _dense_at(i, shape, dense))
composition("SparseDenseCwiseDiv")(
    lambda i, values, shape, dense: divided(values, _dense_at(i, shape, dense))
)
composition("SparseSoftmax")(lambda *parts: tf.sparse.softmax(tf.SparseTensor(*parts)).values)
composition("SparseReorder", _PARTS)(lambda *parts: _parts(tf.sparse.reorder(tf.SparseTensor(*parts)))[:2])


@composition("SparseTensorDenseAdd")
def _plus_dense(indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Any:
    indices, shape = tf.cast(indices, dtypes.int64), tf.cast(shape, dtypes.int64)
    return tf.sparse.add(tf.SparseTensor(indices, values, shape), dense)


@composition("SparseSlice", _PARTS)
def _slice(indices: Tensor, values: Tensor, shape: Tensor, start: Tensor, size: Tensor) -> Any:
    return _parts(tf.sparse.slice(tf.SparseTensor(indices, values, shape), start, size))


@composition("SparseConcat", _PARTS)
def _concat(*inputs: Tensor, concat_dim: int) -> Any:
    count = len(inputs) // 3
    return _parts(tf.sparse.concat(concat_dim, [tf.SparseTensor(*inputs[i::count]) for i in range(count)]))


@composition("SparseAdd", "sum_indices sum_values sum_shape")
def _add(*inputs: Tensor) -> Any:
    return _parts(tf.sparse.add(tf.SparseTensor(*inputs[:3]), tf.SparseTensor(*inputs[3:6]), inputs[6]))


def _values_at(wanted: Any, indices: Any, values: Any) -> Any:
    """The values of a sparse tensor at the `wanted` indices, and zeros where it has none."""
    every = tf.concat([indices, wanted], 0)
    strides = tf.math.cumprod(tf.maximum(tf.reduce_max(every, 0), 0) + 1, exclusive=True, reverse=True)
    # Its own entries are numbered first, so a larger number is an entry that it lacks.
    _, numbers = tf.unique(tf.reduce_sum(every * strides, 1))
    count = tf.size(values)
    return tf.gather(tf.pad(values, [[0, 1]]), tf.minimum(numbers[count:], count))


@composition("SparseAddGrad", "a_val_grad b_val_grad")
def _add_grad(g: Any, a_indices: Any, b_indices: Any, sum_indices: Any) -> Any:
    return [_values_at(indices, sum_indices, g) for indices in (a_indices, b_indices)]


composition("SparseSliceGrad")(lambda g, indices, start, sliced: _values_at(indices, sliced + start, g))


def _define_reductions(kind: str, reduce: Callable[..., Any]) -> None:
    @composition(f"SparseReduce{kind}")
    def to_dense(*inputs: Tensor, keep_dims: bool = False) -> Any:
        return reduce(tf.SparseTensor(*inputs[:3]), _known(inputs[3]), keep_dims)

    @composition(f"SparseReduce{kind}Sparse", _PARTS)
    def to_sparse(*inputs: Tensor, keep_dims: bool = False) -> Any:
        return _parts(reduce(tf.SparseTensor(*inputs[:3]), _known(inputs[3]), keep_dims, True))


_define_reductions("Sum", tf.sparse.reduce_sum)
_define_reductions("Max", tf.sparse.reduce_max)


@composition("SparseSparseMaximum", _PARTS)
def _maximum(*parts: Tensor) -> Any:
    return _parts(tf.sparse.maximum(tf.SparseTensor(*parts[:3]), tf.SparseTensor(*parts[3:])))[:2]


@composition("SparseSparseMinimum", _PARTS)
def _minimum(*parts: Tensor) -> Any:
    return _parts(tf.sparse.minimum(tf.SparseTensor(*parts[:3]), tf.SparseTensor(*parts[3:])))[:2]


@composition("SparseSplit", _PARTS, list_length="num_split")
def _split(axis: Tensor, indices: Tensor, values: Tensor, shape: Tensor, *, num_split: int) -> Any:
    pieces = tf.sparse.split(tf.SparseTensor(indices, values, shape), num_split, _known(axis))
    return [part for column in zip(*map(_parts, pieces), strict=True) for part in column]


def _known(tensor: Tensor) -> Any:
    value = tf.get_static_value(tensor)
    return tensor if value is None else value.tolist()


@composition("SparseTensorDenseMatMul")
def _matmul(
    indices: Tensor,
    values: Tensor,
    shape: Tensor,
    b: Tensor,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Any:
    a = tf.SparseTensor(tf.cast(indices, dtypes.int64), values, shape)
    return tf.sparse.sparse_dense_matmul(a, b, adjoint_a, adjoint_b)


@composition("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad", "d_values d_default_value")
def _fill_grad(places: Tensor, g: Any) -> Any:
    return list(tf.ragged_fill_empty_rows_grad(places, g))


@composition("RaggedFillEmptyRows", "output_value_rowids output_values empty_row_indicator reverse_index_map")
def _ragged_fill(rowids: Tensor, values: Tensor, nrows: Tensor, default: Tensor) -> Any:
    return list(tf.ragged_fill_empty_rows(rowids, values, nrows, default))


def _define_segment_ops(kind: str, power: float) -> None:
    def scaled(rows: Any, segments: Tensor) -> Any:
        if not power:
            return rows
        counts = tf.gather(tf.math.segment_sum(tf.ones_like(segments, rows.dtype), segments), segments)
        shape = tf.concat([tf.shape(segments), tf.ones([tf.rank(rows) - 1], dtypes.int32)], 0)
        return rows / tf.reshape(counts**power, shape)

    @composition(f"SparseSegment{kind}Grad")
    def gradient(g: Tensor, indices: Tensor, segments: Tensor, count: Tensor) -> Any:
        return tf.math.unsorted_segment_sum(scaled(tf.gather(g, segments), segments), indices, count)

    @composition(f"SparseSegment{kind}GradV2", "output sorted_unique_indices")
    def sparse_gradient(g: Tensor, indices: Tensor, segments: Tensor, count: Tensor) -> Any:
        used = tf.unique(tf.sort(indices))[0]
        return [gradient(g, tf.searchsorted(used, indices), segments, tf.size(used)), used]

    @composition(f"SparseSegment{kind}WithNumSegments", unused="sparse_gradient")
    def counted(data: Tensor, indices: Tensor, segments: Tensor, count: Tensor) -> Any:
        return tf.math.unsorted_segment_sum(scaled(tf.gather(data, indices), segments), segments, count)


for _kind, _power in {"Sum": 0.0, "Mean": 1.0, "SqrtN": 0.5}.items():
    _define_segment_ops(_kind, _power)


def _or_ones(weights: Any, values: Any) -> Any:
    """The flat weights of a vector of values. An empty tensor stands for ones."""
    fits = (tf.size(weights) == 0) | (tf.size(weights) == tf.size(values))
    weights = checked(weights, fits, "There must be one weight for each value, or none at all.")
    return tf.concat([tf.reshape(weights, [-1]), tf.ones_like(values, weights.dtype)], 0)[: tf.size(values)]


def _row_counts(rows: Any, values: Any, size: Any, weights: Any, row_count: Any, is_binary: bool) -> Any:
    """For each row, the total weight of each value below `size`. No weights count as ones."""
    values = checked(values, tf.reduce_all(values >= 0), "Input arr must be non-negative!")
    values, size = tf.cast(values, dtypes.int64), tf.cast(size, dtypes.int64)
    weights = _or_ones(weights, values)
    places = tf.where(values < size, rows * size + values, tf.constant(-1, dtypes.int64))
    totals = tf.math.unsorted_segment_sum(
        tf.ones_like(weights) if is_binary else weights, places, row_count * size
    )
    return tf.reshape(tf.sign(totals) if is_binary else totals, tf.stack([row_count, size]))


@composition("RaggedBincount")
def _ragged_counts(splits: Any, values: Any, size: Any, weights: Any, *, binary_output: bool = False) -> Any:
    row_count = tf.size(splits, dtypes.int64) - 1
    rows = tf.repeat(tf.range(row_count), splits[1:] - splits[:-1])
    return _row_counts(rows, tf.reshape(values, [-1]), size, weights, row_count, binary_output)


@composition("SparseBincount")
def _sparse_counts(
    indices: Any, values: Any, shape: Any, size: Any, weights: Any, *, binary_output: bool = False
) -> Any:
    has_rows = tf.cast(tf.size(shape) > 1, dtypes.int64)
    row_count = has_rows * (shape[0] - 1) + 1
    counts = _row_counts(indices[:, 0] * has_rows, values, size, weights, row_count, binary_output)
    return tf.reshape(counts, tf.shape(counts)[2 - tf.size(shape) :])


def _define_count_op(kind: str, build: Callable[..., Any]) -> None:
    @composition(f"{kind}CountSparseOutput", "output_indices output_values output_dense_shape")
    def count(*inputs: Any, binary_output: bool, minlength: int = -1, maxlength: int = -1) -> Any:
        *parts, weights = inputs
        values = build(*parts)
        flat = tf.reshape(values if kind == "Dense" else values.values, [-1])
        amounts = _or_ones(weights, flat)
        limits: list[Any] = [None if limit < 0 else limit for limit in (minlength, maxlength)]
        weighted = amounts if kind == "Dense" else values.with_values(amounts)
        counts = tf.sparse.bincount(values, weighted, -1, *limits)
        return _parts(counts.with_values(tf.ones_like(counts.values)) if binary_output else counts)


_define_count_op("Dense", lambda values: values)
_define_count_op("Sparse", lambda *parts: tf.SparseTensor(*parts))
_define_count_op("Ragged", lambda splits, values: tf.RaggedTensor.from_row_splits(values, splits))


@composition(
    "DenseToDenseSetOperation DenseToSparseSetOperation", "result_indices result_values result_shape"
)
def _set_operation(a: Tensor, *parts: Tensor, set_operation: str) -> Any:
    b = parts[0] if len(parts) == 1 else tf.SparseTensor(*parts)
    if set_operation in ("a-b", "b-a"):
        return _parts(tf.sets.difference(a, b, set_operation == "a-b"))
    if set_operation not in ("union", "intersection"):
        raise ValueError(f"there is no set operation {set_operation!r}")
    return _parts(tf.sets.union(a, b) if set_operation == "union" else tf.sets.intersection(a, b))
