"""Which values can pass through graph control flow, and stand-ins for those that do not exist yet."""

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.state import state
from everflow._src.core.tensor import Operand, Tensor
from everflow._src.tracing.autograph.state import Place

PLAIN = (bool, int, float, complex, str, bytes, np.ndarray, np.generic)


def is_staged(value: Any) -> bool:
    """Whether control flow that depends on `value` has to become part of the graph."""
    return isinstance(value, Operand) and state.graph is not None


def is_composite(value: Any) -> bool:
    return hasattr(type(value), "_type_spec")


def can_pass(leaf: Any) -> bool:
    return isinstance(leaf, (Operand, *PLAIN)) or is_composite(leaf) or hasattr(type(leaf), "__tf_tensor__")


def as_graph_value(leaf: Any, like: Any = None) -> Any:
    """A tensor or composite. A plain value takes the dtype of `like` if it can."""
    if is_composite(leaf):
        return leaf
    return convert_to_tensor(leaf, dtype_hint=like.dtype if isinstance(like, Operand) else None)  # type: ignore[attr-defined]


def as_condition(value: Any, statement: str) -> Tensor:
    tensor = convert_to_tensor(value)
    if tensor.dtype is not dtypes.bool_ or any(size not in (1, None) for size in tensor.shape._dims or ()):
        raise ValueError(
            f"The condition of {statement} is expected to be a `tf.bool` scalar, got {tensor}. Use `tf.cast` "
            "for a number, `tf.reduce_all` or `tf.reduce_any` for many values, and `is not None` for None."
        )
    return tensor if tensor.shape.rank == 0 else tf.reshape(tensor, ())


def filler(value: Any) -> Any:
    """A value of the structure and dtypes of `value`, for a path on which nothing will read it."""

    def zeros(leaf: Any) -> Any:
        if not isinstance(leaf, Operand):
            return leaf
        return tf.zeros([size or 0 for size in leaf.shape._dims or ()], leaf.dtype)  # type: ignore[attr-defined]

    return nest.map_structure(zeros, value, expand_composites=True)


def paired_leaves(place: Place, first: Any, second: Any, problem: str) -> list[tuple[Any, Any]]:
    """Raises TypeError, in which `problem` follows the place's name, if the structures differ."""
    try:
        nest.assert_same_structure(first, second)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{place} {problem}. {error}") from None
    return list(zip(nest.flatten(first), nest.flatten(second), strict=True))
