"""Op types that later versions replaced, as the ops that replaced them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_import.catalog import alias, composition, own

for _old, _new in {
    "BatchMatMul": "BatchMatMulV2",
    "BiasAddV1": "BiasAdd",
    "Inv": "Reciprocal",
    "InvGrad": "ReciprocalGrad",
    "ParallelDynamicStitch": "DynamicStitch",
    "Snapshot": "Identity",
    "DeepCopy": "Identity",
    "GuaranteeConst": "Identity",
    "DebugGradientIdentity": "Identity",
    "BatchMatrixBandPart": "MatrixBandPart",
    "BatchCholesky": "Cholesky",
    "BatchMatrixInverse": "MatrixInverse",
    "BatchMatrixDeterminant": "MatrixDeterminant",
    **{
        f"LookupTable{verb}": f"LookupTable{verb}V2"
        for verb in ("Find", "Size", "Export", "Insert", "Import")
    },
    "InitializeTable": "InitializeTableV2",
    "InitializeTableFromTextFile": "InitializeTableFromTextFileV2",
}.items():
    alias(_old, _new)


@composition("Div")
def divided(x: Tensor, y: Tensor) -> Any:
    """Integers stay integers, and are rounded towards zero."""
    return own("TruncateDiv" if x.dtype.is_integer else "RealDiv")(x, y)


composition("Mod")(lambda x, y: own("TruncateMod")(x, y))
composition("Concat")(lambda axis, *values: own("ConcatV2")(*values, axis))
composition("Gather")(lambda params, indices: tf.gather(params, indices))
composition("Reverse")(lambda x, flags: tf.reverse(x, tf.reshape(tf.where(flags), [-1])))
composition("TileGrad")(lambda g, multiples: _untiled(g, multiples))
composition("MatrixDiag BatchMatrixDiag")(lambda x: tf.linalg.diag(x))
composition("MatrixDiagPart BatchMatrixDiagPart")(lambda x: tf.linalg.diag_part(x))
composition("MatrixSetDiag BatchMatrixSetDiag")(lambda x, diagonal: tf.linalg.set_diag(x, diagonal))
composition("LinSpace")(lambda start, stop, num: tf.linspace(start, stop, num))
alias("MatrixDiagV2", "MatrixDiagV3", align="LEFT_LEFT")
alias("MatrixDiagPartV2", "MatrixDiagPartV3", align="LEFT_LEFT")
alias("MatrixSetDiagV2", "MatrixSetDiagV3", align="LEFT_LEFT")


def _untiled(g: Tensor, multiples: Tensor) -> Any:
    split = tf.reshape(tf.stack([multiples, tf.shape(g) // multiples], 1), [-1])
    return tf.reduce_sum(tf.reshape(g, split), tf.range(0, tf.size(split), 2))


@composition("Select")
def _select(condition: Tensor, t: Tensor, e: Tensor) -> Any:
    """Unlike its successor, it lines a vector of conditions up with the first axis."""
    if condition.shape.rank != 0 and (t.shape.rank is None or condition.shape.rank != t.shape.rank):
        ones = tf.ones([tf.rank(t) - tf.rank(condition)], dtypes.int32)
        condition = tf.reshape(condition, tf.concat([tf.shape(condition), ones], 0))
    return own("SelectV2")(condition, t, e)


@composition("BatchMatMulV3")
def _matmul_to(x: Tensor, y: Tensor, *, Tout: DType, adj_x: bool = False, adj_y: bool = False) -> Any:
    return own("BatchMatMulV2")(tf.cast(x, Tout), tf.cast(y, Tout), adj_x=adj_x, adj_y=adj_y)


@composition("SparseMatMul")
def _hinted_matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    return tf.matmul(tf.cast(a, dtypes.float32), tf.cast(b, dtypes.float32), transpose_a, transpose_b)


@composition("TopK", "values indices")
def _top_k(x: Tensor, *, k: int, sorted: bool = True) -> Any:
    return list(own("TopKV2")(x, k, sorted=sorted))


@composition("InTopK")
def _in_top_k(predictions: Tensor, targets: Tensor, *, k: int) -> Any:
    return own("InTopKV2")(predictions, targets, k)


@composition("SpaceToBatch")
def _space_to_batch(x: Tensor, paddings: Tensor, *, block_size: int) -> Any:
    return tf.space_to_batch(x, [block_size] * 2, paddings)


@composition("BatchToSpace")
def _batch_to_space(x: Tensor, crops: Tensor, *, block_size: int) -> Any:
    return tf.batch_to_space(x, [block_size] * 2, crops)


@composition("Bincount")
def _bincount(values: Tensor, size: Tensor, weights: Tensor) -> Any:
    return own("DenseBincount")(tf.reshape(values, [-1]), size, tf.reshape(weights, [-1]))


@composition("StaticRegexReplace")
def _replace(x: Tensor, *, pattern: str, rewrite: str, replace_global: bool = True) -> Any:
    return own("RegexReplace")(x, pattern, rewrite, replace_global=replace_global)


@composition("StaticRegexFullMatch")
def _full_match(x: Tensor, *, pattern: str) -> Any:
    return own("RegexFullMatch")(x, pattern)


def _add_with_window_inputs(name: str) -> None:
    @composition(f"{name}V2")
    def pool(*inputs: Tensor, padding: str, data_format: str = "NHWC") -> Any:
        window = {"ksize": tf.get_static_value(inputs[-2]), "strides": tf.get_static_value(inputs[-1])}
        if any(value is None for value in window.values()):
            raise NotImplementedError("a window that is known only when the graph runs is not supported")
        sizes: dict[str, Any] = {key: tuple(value.tolist()) for key, value in window.items()}
        return own(name)(*inputs[:-2], **sizes, padding=padding, data_format=data_format)


for _name in ("MaxPool", "MaxPoolGrad", "MaxPoolGradGrad"):
    _add_with_window_inputs(_name)


def string_vector(texts: Sequence[Any]) -> Any:
    return tf.stack(list(texts)) if len(texts) else tf.constant([], dtypes.string)


@composition(
    "ParseExample", "sparse_indices sparse_values sparse_shapes dense_values", list_length="sparse_types"
)
def _parse_example(
    serialized: Tensor,
    names: Tensor,
    *rest: Tensor,
    Nsparse: int,
    Ndense: int,
    sparse_types: Sequence[DType],
    dense_shapes: Any,
) -> Any:
    sparse, dense, defaults = rest[:Nsparse], rest[Nsparse : Nsparse + Ndense], rest[Nsparse + Ndense :]
    types: dict[str, Any] = {"sparse_types": sparse_types, "ragged_value_types": (), "ragged_split_types": ()}
    inputs = (serialized, names, *map(string_vector, (sparse, dense, ())), *defaults)
    return own("ParseExampleV2")(*inputs, num_sparse=Nsparse, dense_shapes=dense_shapes, **types)


@composition(
    "ParseSingleExample",
    "sparse_indices sparse_values sparse_shapes dense_values",
    list_length="sparse_types",
)
def _parse_single(
    serialized: Tensor,
    *defaults: Tensor,
    num_sparse: int,
    sparse_keys: Sequence[str],
    dense_keys: Sequence[str],
    sparse_types: Sequence[DType],
    dense_shapes: Any,
) -> Any:
    keys = [tf.constant(key) for key in (*sparse_keys, *dense_keys)]
    counts: dict[str, Any] = {"Nsparse": num_sparse, "Ndense": len(dense_keys)}
    inputs = (serialized, tf.constant([], dtypes.string), *keys, *defaults)
    return _parse_example(*inputs, **counts, sparse_types=sparse_types, dense_shapes=dense_shapes)


@composition("TensorListScatter")
def _list_scatter(x: Tensor, indices: Tensor, element_shape: Tensor) -> Any:
    return own("TensorListScatterV2")(x, indices, element_shape, -1)
