"""Boxed sparse and ragged tensors as files hold them: in a saved dataset, or in a graph's constant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.op import Op, no_gradient
from everflow._src.ops.parsing.serialization import HeldTensor
from everflow._src.protos import tensors
from everflow._src.protos.tensors import Variant
from everflow._src.saving.graph_import.variants import RaggedBox

TENSOR = "tensorflow::Tensor"
RAGGED = "RaggedTensorVariant"


def check_splits(splits: Sequence[np.ndarray], values: np.ndarray) -> None:
    if splits and (not values.ndim or any(level.ndim != 1 or not len(level) for level in splits)):
        raise ValueError("the parts of a ragged tensor have the wrong ranks")
    count = len(values) if splits else 0
    for level in reversed(splits):
        if level.dtype.kind != "i" or level[0] or level[-1] != count or (np.diff(level) < 0).any():
            raise ValueError("the row splits of a ragged tensor do not cover its values")
        count = len(level) - 1


def _encoded(item: Any) -> Variant:
    if isinstance(item, HeldTensor):
        return Variant(TENSOR, b"", [np.asarray(item.value)])
    if isinstance(item, RaggedBox):
        return Variant(RAGGED, b"", [*map(np.asarray, item.splits), np.asarray(item.values)])
    message = f"A variant that holds a {type(item).__name__} cannot be stored."
    raise errors.fail(errors.InvalidArgumentError, message)


def _decoded(variant: Variant) -> Any:
    if variant.type_name not in (TENSOR, RAGGED) or not variant.tensors:
        raise ValueError(f"a variant of the type {variant.type_name!r} is not a sparse or ragged tensor")
    *splits, values = variant.tensors
    if variant.type_name == TENSOR:
        return HeldTensor(values)
    check_splits(splits, values)
    return RaggedBox(splits, values)


def encode(value: Any) -> np.ndarray:
    """The stored form of a variant tensor's value."""
    items = value.flat if isinstance(value, np.ndarray) else [value]
    return tensors.objects(list(map(_encoded, items))).reshape(value.shape)


def decode(stored: np.ndarray) -> Any:
    """The inverse of `encode`. Raises ValueError for what is malformed."""
    if stored.size > 1 and 0 in stored.strides:
        raise ValueError(f"it claims {stored.size} variants, but holds one")
    boxes = tensors.objects(list(map(_decoded, stored.flat)))
    return boxes.reshape(stored.shape) if stored.ndim else boxes[0]


_BoxedConstant = Op(
    "_BoxedConstant",
    "-> output: variant",
    numpy=lambda serialized, shape: decode(tensors.parse(serialized)),
    shape=lambda serialized, shape: shape,
    grad=no_gradient,
)


def constant(proto: Any) -> Any:
    """The result of a `Const` node of variants or resources, as TensorFlow writes for a captured dataset.

    Such a resource names a seed generator or a cache of the process that saved it. Like the ops that make
    a dummy one, it gives None.
    """
    if proto.dtype == dtypes.resource.as_datatype_enum:
        return None
    if proto.dtype != dtypes.variant.as_datatype_enum:
        raise ValueError("its value is not a variant tensor")
    shape = decode(tensors.from_proto(proto)).shape
    return _BoxedConstant(serialized=proto.SerializeToString(), shape=shape)
