"""The op types that make datasets of sparse and ragged tensors, each of which is one variant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core.dtypes import DType
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_import.catalog import own
from everflow._src.saving.graph_import.elements import Node, data_op
from everflow._src.saving.graph_import.variants import encode_ragged, encode_sparse


def _sparse_batches(dataset: Any, size: Tensor, row_shape: Tensor) -> Any:
    (spec,) = dataset.element_spec
    batches = tf.data.experimental.from_variant(dataset._variant_tensor, spec).sparse_batch(size, row_shape)
    return batches.map(lambda batch: encode_sparse(batch.indices, batch.values, batch.dense_shape))


@data_op("DenseToSparseBatchDataset")
def _sparse_batch(node: Node, *inputs: Tensor) -> Any:
    return node.after_any("DenseToSparseBatchDataset", _sparse_batches, *inputs)


@data_op("ParseExampleDataset ParseExampleDatasetV2")
def _parse_examples(
    node: Node,
    source: Tensor,
    calls: Tensor,
    *defaults: Tensor,
    sparse_keys: Sequence[str | bytes],
    dense_keys: Sequence[str | bytes],
    sparse_types: Sequence[DType],
    dense_shapes: Sequence[TensorShape],
    ragged_keys: Sequence[str | bytes] = (),
    ragged_value_types: Sequence[DType] = (),
    ragged_split_types: Sequence[DType] = (),
) -> Any:
    keys = [[*map(tf.compat.as_bytes, each)] for each in (sparse_keys, dense_keys, ragged_keys)]

    def parse(records: Tensor) -> tuple[Any, ...]:
        results = own("ParseExampleV2")(
            records,
            *(tf.constant(texts, tf.string) for texts in ([], *keys)),
            *defaults,
            num_sparse=len(sparse_keys),
            sparse_types=sparse_types,
            dense_shapes=dense_shapes,
            ragged_value_types=ragged_value_types,
            ragged_split_types=ragged_split_types,
        )
        flat = iter(tf.nest.flatten(results))
        indices, values, shapes, dense, rows, splits = (
            [next(flat) for _ in keys[kind]] for kind in (0, 0, 0, 1, 2, 2)
        )
        sparse = map(encode_sparse, indices, values, shapes)
        ragged = [encode_ragged(*parts, batched_input=False) for parts in zip(splits, rows, strict=True)]
        features = dict(zip(tf.nest.flatten(keys), [*sparse, *dense, *ragged], strict=True))
        return tuple(features[key] for key in sorted(features))

    return tf.data.experimental.from_variant(source, TensorSpec([None], tf.string)).map(parse, calls, True)
