"""The ops ParseExampleV2 and ParseSequenceExampleV2.

Their kernels arrange results with `layouts`, or with `row_layouts` when that is given as `form`.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.parsing import layouts
from everflow._src.ops.parsing.wire import FIRST_FIELD, SECOND_FIELD, Features, Records

ParseExampleV2 = Op(
    "ParseExampleV2",
    "serialized: string, names: string, sparse_keys: string, dense_keys: string, ragged_keys: string,"
    "dense_defaults: *Tdense -> sparse_indices: num_sparse*int64, sparse_values: *sparse_types,"
    "sparse_shapes: num_sparse*int64, dense_values: *Tdense, ragged_values: *ragged_value_types,"
    "ragged_row_splits: *ragged_split_types",
    grad=no_gradient,
)

ParseSequenceExampleV2 = Op(
    "ParseSequenceExampleV2",
    "serialized: string, debug_name: string, context_sparse_keys: string, context_dense_keys: string,"
    "context_ragged_keys: string, feature_list_sparse_keys: string, feature_list_dense_keys: string,"
    "feature_list_ragged_keys: string, feature_list_dense_missing_assumed_empty: bool,"
    "context_dense_defaults: *Tcontext_dense -> context_sparse_indices: Ncontext_sparse*int64,"
    "context_sparse_values: *context_sparse_types, context_sparse_shapes: Ncontext_sparse*int64,"
    "context_dense_values: *Tcontext_dense, context_ragged_values: *context_ragged_value_types,"
    "context_ragged_row_splits: *context_ragged_split_types,"
    "feature_list_sparse_indices: Nfeature_list_sparse*int64,"
    "feature_list_sparse_values: *feature_list_sparse_types,"
    "feature_list_sparse_shapes: Nfeature_list_sparse*int64,"
    "feature_list_dense_values: *feature_list_dense_types,"
    "feature_list_dense_lengths: Nfeature_list_dense*int64,"
    "feature_list_ragged_values: *feature_list_ragged_value_types,"
    "feature_list_ragged_outer_splits: *feature_list_ragged_split_types,"
    "feature_list_ragged_inner_splits: *feature_list_ragged_split_types",
    grad=no_gradient,
)

_TYPE_ATTRS = ("sparse_types", "dense_shapes", "ragged_value_types", "ragged_split_types")


def _by_argument(results: Sequence[Sequence[Any]]) -> list[Any]:
    """From the outputs of each feature to the op's order: all the first outputs, then the second."""
    return list(itertools.chain.from_iterable(zip(*results, strict=True)))


def _find(records: Records, map_tag: int, keys: Sequence[np.ndarray]) -> list[list[Features]]:
    """The sparse, the dense and the ragged features."""
    sparse, dense, ragged = [tuple(group.ravel().tolist()) for group in keys]
    found = records.features(map_tag, sparse + dense + ragged)
    dense_end = len(sparse) + len(dense)
    return [found[: len(sparse)], found[len(sparse) : dense_end], found[dense_end:]]


def _parse_features(
    records: Records, keys: Sequence[np.ndarray], defaults: Sequence[Any], types: Sequence[Any], form: Any
) -> list[Any]:
    sparse_types, dense_shapes, value_types, split_types = types
    sparse, dense, ragged = _find(records, FIRST_FIELD, keys)
    outputs = _by_argument([form.sparse(*pair) for pair in zip(sparse, sparse_types, strict=True)])
    for features, shape, default in zip(dense, dense_shapes, defaults, strict=True):
        dims = shape._dims
        if dims and dims[0] is None:
            outputs.append(form.padded(features, dims[1:], np.asarray(default)))
        else:
            outputs.append(form.fixed(features, dims, np.asarray(default)))
    triples = zip(ragged, value_types, split_types, strict=True)
    return outputs + _by_argument([form.ragged(*triple) for triple in triples])


@ParseExampleV2.rule("numpy")
def _parse_example(
    serialized: np.ndarray, names: np.ndarray, *inputs: Any, form: Any = layouts, **attrs: Any
) -> list[Any]:
    types = [attrs[name] for name in _TYPE_ATTRS]
    return _parse_features(Records(serialized, names), inputs[:3], inputs[3:], types, form)


@ParseSequenceExampleV2.rule("numpy")
def _parse_sequence(
    serialized: np.ndarray, names: np.ndarray, *inputs: Any, form: Any = layouts, **attrs: Any
) -> list[Any]:
    records = Records(serialized, names)
    outputs = _parse_features(
        records, inputs[:3], inputs[7:], [attrs[f"context_{n}"] for n in _TYPE_ATTRS], form
    )
    sparse_types, dense_shapes, value_types, split_types = [attrs[f"feature_list_{n}"] for n in _TYPE_ATTRS]
    sparse, dense, ragged = _find(records, SECOND_FIELD, inputs[3:6])
    shapes = [shape._dims for shape in dense_shapes]
    dense_arguments = zip(dense, shapes, attrs["feature_list_dense_types"], inputs[6], strict=True)
    sparse_arguments = zip(map(Features.steps, sparse), sparse_types, strict=True)
    ragged_arguments = zip(map(Features.steps, ragged), value_types, split_types, strict=True)
    outputs += _by_argument([form.sparse(*arguments) for arguments in sparse_arguments])
    outputs += _by_argument([form.padded_steps(*arguments) for arguments in dense_arguments])
    return outputs + _by_argument([form.ragged(*arguments) for arguments in ragged_arguments])


def _sparse_shapes(serialized: Tensor, depth: int, count: int) -> list[TensorShape]:
    rank = None if serialized.shape.rank is None else serialized.shape.rank + depth
    return _by_argument([[TensorShape([None, rank]), TensorShape([None]), TensorShape([rank])]] * count)


def _splits_shape(serialized: Tensor) -> TensorShape:
    count = serialized.shape.num_elements()
    return TensorShape([None if count is None else count + 1])


def _feature_shapes(serialized: Tensor, attrs: dict[str, Any], prefix: str) -> list[TensorShape]:
    if (serialized.shape.rank or 0) > 1:
        raise ValueError(f"Expected serialized to be a scalar or vector, got shape {serialized.shape}.")
    sparse_types, dense_shapes, value_types, _ = [attrs[prefix + name] for name in _TYPE_ATTRS]
    return [
        *_sparse_shapes(serialized, 1, len(sparse_types)),
        *[serialized.shape.concatenate(shape) for shape in dense_shapes],
        *_by_argument([[TensorShape([None]), _splits_shape(serialized)]] * len(value_types)),
    ]


@ParseExampleV2.rule("shape")
def _example_shapes(serialized: Tensor, *inputs: Tensor, **attrs: Any) -> list[TensorShape]:
    return _feature_shapes(serialized, attrs, "")


@ParseSequenceExampleV2.rule("shape")
def _sequence_shapes(serialized: Tensor, *inputs: Tensor, **attrs: Any) -> list[TensorShape]:
    vector = TensorShape([None])
    steps = serialized.shape.concatenate(vector)
    ragged_count = len(attrs["feature_list_ragged_value_types"])
    return [
        *_feature_shapes(serialized, attrs, "context_"),
        *_sparse_shapes(serialized, 2, attrs["Nfeature_list_sparse"]),
        *_by_argument([[steps.concatenate(s), serialized.shape] for s in attrs["feature_list_dense_shapes"]]),
        *_by_argument([[vector, _splits_shape(serialized), vector]] * ragged_count),
    ]


def _batch_rule(op: Op, shapes_attr: str) -> Any:
    """Parses all the records as one batch, where every output is a feature of fixed length."""

    def rule(batch: Batch, serialized: Tensor, names: Tensor, *inputs: Tensor, **attrs: Any) -> Any:
        shapes = attrs[shapes_attr]
        others = [value for name, value in attrs.items() if name.endswith("_types")]
        if any(others) or not all(shape.is_fully_defined() for shape in shapes):
            return NotImplemented
        if any(batch.mapped[1:]) or names.shape.num_elements() != 0 or serialized.shape.rank not in (1, 2):
            return NotImplemented
        if serialized.shape.rank == 1:
            return op(serialized, names, *inputs, **attrs)
        outputs = op(tf.reshape(serialized, [-1]), names, *inputs, **attrs)
        leading = tf.shape(serialized)
        return [
            tf.reshape(output, tf.concat([leading, tf.constant(shape.as_list(), tf.int32)], 0))
            for output, shape in zip(outputs, shapes, strict=True)
        ]

    return rule


ParseExampleV2.batch = _batch_rule(ParseExampleV2, "dense_shapes")
ParseSequenceExampleV2.batch = _batch_rule(ParseSequenceExampleV2, "context_dense_shapes")
