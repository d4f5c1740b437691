"""`GeneratorDataset`, which TensorFlow uses for `from_generator` and to copy a dataset to a device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core.dtypes import DType
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_import.catalog import composition
from everflow._src.saving.graph_import.elements import Node, data_op


@composition("WrapDatasetVariant")
def _wrap(source: Tensor) -> Any:
    wrapped = tf.identity(source)
    vars(wrapped)["_wrapped_dataset"] = source
    return wrapped


def _copy_to_device(node: Node, inputs: Sequence[Tensor]) -> Any:
    """`prefetch_to_device` fetches a wrapped dataset's elements with remote calls. Ours need no copy."""
    sources = [vars(x).get("_wrapped_dataset") for x in inputs if x.dtype is tf.variant]
    if len(sources) != 1 or sources[0] is None:
        raise NotImplementedError("a generator may take a variant only to copy a dataset to a device")
    return node.alike(sources[0])


@data_op("GeneratorDataset")
def _generator(
    node: Node,
    *inputs: Tensor,
    init_func: str,
    next_func: str,
    finalize_func: str,
    Tinit_func_args: Sequence[DType],
    Tnext_func_args: Sequence[DType],
) -> Any:
    if tf.variant in Tinit_func_args:
        return _copy_to_device(node, inputs)
    first, second = len(Tinit_func_args), len(Tinit_func_args) + len(Tnext_func_args)

    def elements(*state: Tensor) -> Any:
        once = tf.data.Dataset.from_tensors(state)
        given = once.repeat()._map_to_end(node.function(next_func, inputs[first:second]))
        finalized = once.map(node.function(finalize_func, inputs[second:]))
        return given.concatenate(finalized.flat_map(lambda *_: given.take(0)))

    start = node.function(init_func, inputs[:first])
    return tf.data.Dataset.from_tensors(0).map(lambda _: start()).flat_map(elements)
