"""Checks and converts the arguments of `Dataset`'s methods."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec
from everflow._src.core.static import static_items, static_value
from everflow._src.core.tensor import Tensor
from everflow._src.data import debugging
from everflow._src.data.building import Scalar, scalar
from everflow._src.data.functions import Function, tuple_of
from everflow._src.data.structure import Structure, describe, map_leaves
from everflow._src.ops.random_seed import get_seed


def check_name(name: str | None) -> None:
    if name is not None and not (isinstance(name, str) and name.isidentifier()):
        raise ValueError(f"Invalid `name`: {name!r}. It must be a valid identifier.")


def seeds(seed: Any) -> tuple[Any, Any]:
    """The pair of seeds of a stage that is made now. Zeros stand for fresh entropy."""
    if isinstance(seed, Tensor) and static_value(seed) is None:
        first, _ = get_seed(1)
        second = tf.cast(seed, dtypes.int64) % (2**31 - 1)
        return first, scalar(tf.where((second == 0) & (first == 0), np.int64(2**31 - 1), second), "seed")
    first, second = get_seed(static_value(seed) if isinstance(seed, Tensor) else seed)
    return first or 0, second or 0


def parallelism(num_parallel_calls: Any) -> Scalar | None:
    if num_parallel_calls is None or debugging.is_on():
        return None
    return scalar(num_parallel_calls, "num_parallel_calls")


def batch_parameters(batch_size: Any, drop_remainder: Any) -> tuple[int | None, dict[str, Any]]:
    """The static size of the batches, and the parameters of their stage."""
    size, drops = scalar(batch_size, "batch_size"), scalar(drop_remainder, "drop_remainder", dtypes.bool_)
    known = size.known if drops.known and (size.known or 0) > 0 else None
    return known, {"batch_size": size, "drop_remainder": drops}


def sliced(value: Any) -> tuple[Structure, list[Tensor]]:
    """The structure and components of a value whose leaves must agree in their first dimension."""
    whole, tensors = describe(value, minimum_rank=1)
    if not tensors:
        raise ValueError("Invalid `element`. `element` should not be empty.")
    whole.unbatched()
    shapes = [leaf.shape for leaf in whole.leaves if hasattr(leaf, "shape") and leaf.shape.rank]
    sizes = list(dict.fromkeys(shape[0] for shape in shapes if shape[0] is not None))
    if len(sizes) > 1:
        raise ValueError(
            f"Dimensions {sizes[0]} and {sizes[1]} are not compatible: all tensors must have the same "
            "size in their first dimension."
        )
    return whole, tensors


def generator_structure(output_types: Any, output_shapes: Any, output_signature: Any) -> Structure:
    if output_signature is not None:
        if output_types is not None or output_shapes is not None:
            raise TypeError(
                "`output_types` and `output_shapes` can not be used together with `output_signature`."
            )
        map_leaves(_refuse_list, output_signature)
        return Structure(output_signature)
    if output_types is None:
        raise TypeError(
            "To specify the output signature you need to provide `output_signature` or `output_types`."
        )
    kinds = map_leaves(dtypes.as_dtype, output_types)
    shapes = [None] * len(nest.flatten(kinds))
    if output_shapes is not None:
        shapes = nest.flatten_up_to(kinds, output_shapes, check_types=False)
    return Structure(nest.pack_sequence_as(kinds, list(map(TensorSpec, shapes, nest.flatten(kinds)))))


def _refuse_list(leaf: Any) -> None:
    if isinstance(leaf, list):
        raise TypeError("`output_signature` must contain `tf.TypeSpec` objects, but has a list. Use a tuple.")


def padding(structure: Structure, padded_shapes: Any, padding_values: Any) -> tuple[list[Any], list[Any]]:
    """For each component, the shape to pad to as an int64 vector, and the scalar to pad with."""
    if not structure.is_dense:
        raise TypeError(f"`padded_batch` is only supported for datasets of tensors, not of {structure}.")
    if padded_shapes is None:
        if any(shape.rank is None for shape in structure.shapes):
            raise ValueError("You must provide `padded_shapes`, because a component has unknown rank.")
        shapes = list(structure.shapes)
    else:
        shapes = nest.flatten_up_to(structure.spec, padded_shapes)
    if nest.is_nested(padding_values):
        values = nest.flatten_up_to(structure.spec, padding_values)
    else:
        values = [padding_values] * len(shapes)
    return (
        [_padded_shape(shape, given) for shape, given in zip(shapes, structure.shapes, strict=True)],
        [_padding_value(value, dtype) for value, dtype in zip(values, structure.dtypes, strict=True)],
    )


def shape_vector(shape: Any) -> Tensor:
    """A partly known shape as an int64 vector, with -1 for what is unknown."""
    if isinstance(shape, Tensor):
        if shape.shape.rank not in (None, 1):
            raise ValueError(f"A padded shape must be a 1-D tensor of int64, but has shape {shape.shape}.")
        return convert_to_tensor(shape, dtypes.int64)
    if isinstance(shape, list | tuple):
        sizes = [-1 if size is None else size for size in shape]
    else:
        sizes = [-1 if size is None else size for size in TensorShape(shape).as_list()]
    return convert_to_tensor([s if isinstance(s, Tensor) else operator.index(s) for s in sizes], dtypes.int64)


def vector_shape(vector: Tensor) -> TensorShape:
    sizes = static_items(vector)
    return TensorShape(sizes and [None if size is None or size < 0 else size for size in sizes])


def _padded_shape(shape: Any, given: TensorShape) -> Tensor:
    vector = shape_vector(shape)
    wanted = vector_shape(vector)
    if None not in (wanted.rank, given.rank):
        pairs = zip(wanted.as_list(), given.as_list(), strict=False)
        if wanted.rank != given.rank or any(None not in pair and pair[0] < pair[1] for pair in pairs):
            raise ValueError(
                f"The padded shape {wanted} is not compatible with the shape {given} of the corresponding "
                "input component."
            )
    return vector


def _padding_value(value: Any, dtype: dtypes.DType) -> Tensor:
    if value is None:
        if dtype in (dtypes.variant, dtypes.resource):
            raise TypeError(f"There is no default padding value for a component of dtype {dtype.name}.")
        return convert_to_tensor(b"" if dtype is dtypes.string else np.zeros((), dtype.numpy))
    tensor = convert_to_tensor(value)
    if not tensor.shape.is_compatible_with([]):
        raise ValueError(f"Invalid `padding_values`. It should be scalars, but has shape {tensor.shape}.")
    if tensor.dtype is not dtype:
        raise TypeError(
            f"Invalid `padding_values`. Its type {tensor.dtype.name} does not match the type {dtype.name} "
            "of the corresponding input component."
        )
    return tensor


def common_structure(structures: Sequence[Structure], what: str) -> Structure:
    def widened(first: Structure, second: Structure) -> Structure:
        if (common := first.common_supertype(second)) is None:
            raise TypeError(f"Incompatible dataset elements in `{what}`:\n  {first} vs.\n  {second}")
        return common

    return functools.reduce(widened, structures)


def folding_function(
    function: Callable[..., Any], state: Structure, element: Structure, name: str
) -> tuple[Function, Structure]:
    """Traces the function of `scan` or `reduce`, widening the state until what it returns fits."""
    while True:
        traced = Function(function, tuple_of(state, element), name)
        spec = traced.result.spec
        if name == "scan" and not (isinstance(spec, tuple) and len(spec) == 2):
            raise TypeError(
                f"`scan_func` must return a pair of the new state and a value, but returns {spec}."
            )
        returned = Structure(spec[0] if name == "scan" else spec)
        wider = state.common_supertype(returned)
        if wider is None:
            raise TypeError(
                f"The element types for the new state must match the initial state. Expected {state}, "
                f"but the function passed to `{name}` returns {returned}."
            )
        if wider == state:
            return traced, state
        state = wider
