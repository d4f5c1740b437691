"""Assertions about ranks, shapes and dtypes. What is known while tracing is checked there and then."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.static import static_value
from everflow._src.core.tensor import SymbolicTensor, Tensor
from everflow._src.ops.debugging import Assert
from everflow._src.ops.identity import no_op


def _prefix(message: Any) -> str:
    return f"{message}.  " if message else ""


def _shaped(x: Any) -> Any:
    return x if isinstance(x, tf.SparseTensor) else convert_to_tensor(x)


def _label(tensor: Tensor) -> str:
    return (
        tensor.name
        if isinstance(tensor, SymbolicTensor)
        else f"shape={tensor.shape} dtype={tensor.dtype.name}"
    )


def _assert_rank(
    x: Any,
    relation: str,
    ranks: Iterable[Any],
    message: Any,
    name: str | None,
    data: Any = None,
    summarize: int | None = None,
) -> Any:
    """Asserts that the rank of `x` is one of `ranks`, or for the relation "at least", no less than it."""
    x, ranks = _shaped(x), [convert_to_tensor(rank) for rank in ranks]
    for rank in ranks:
        assert_type(rank, dtypes.int32, "A rank is an int32 scalar")
        if rank.shape.rank:
            raise ValueError(f"Rank must be a scalar, got a tensor of shape {rank.shape}.")
    heading = f"{_prefix(message)}Tensor {_label(x)} must have rank {relation}".rstrip()
    known = [static_value(rank) for rank in ranks]
    if x.shape.rank is not None and all(rank is not None for rank in known):
        wanted = tuple(map(int, known))
        if x.shape.rank >= wanted[0] if relation == "at least" else x.shape.rank in wanted:
            return no_op(name)
        shown = wanted if relation == "in" else wanted[0]
        raise ValueError(f"{heading} {shown}.  Received rank {x.shape.rank}, shape {x.shape}")
    compare = tf.greater_equal if relation == "at least" else tf.equal
    holds = tf.reduce_any(compare(tf.rank(x), convert_to_tensor(ranks, dtypes.int32)))
    return Assert(holds, data or [heading, *ranks, "Received shape: ", tf.shape(x)], summarize or -1, name)


@export("debugging.assert_rank", "assert_rank")
def assert_rank(x: Any, rank: Any, message: Any = None, name: str | None = None) -> Any:
    """Asserts that `x` has `rank` axes."""
    return _assert_rank(x, "", [rank], message, name)


@export("debugging.assert_rank_at_least")
def assert_rank_at_least(x: Any, rank: Any, message: Any = None, name: str | None = None) -> Any:
    """Asserts that `x` has `rank` axes or more."""
    return _assert_rank(x, "at least", [rank], message, name)


@export("debugging.assert_rank_in")
def assert_rank_in(x: Any, ranks: Iterable[Any], message: Any = None, name: str | None = None) -> Any:
    """Asserts that the number of axes of `x` is one of `ranks`."""
    return _assert_rank(x, "in", ranks, message, name)


@export("debugging.assert_scalar")
def assert_scalar(tensor: Any, message: Any = None, name: str | None = None) -> None:
    """Raises ValueError unless the static shape is that of a scalar."""
    shape = convert_to_tensor(tensor).shape
    if shape.rank != 0:
        raise ValueError(f"{_prefix(message)}Expected scalar shape, saw shape: {shape}.")


def _is_wildcard(symbol: Any, *wildcards: Any) -> bool:
    return any(
        symbol is wildcard or (isinstance(symbol, str) and symbol == wildcard) for wildcard in wildcards
    )


def _explicit_size(symbol: Any) -> int | None:
    try:
        return int(symbol)
    except (TypeError, ValueError):
        return None


def _parsed(x: Tensor, pattern: Any, message: Any) -> tuple[bool, Sequence[Any]]:
    """Whether a pattern allows more leading axes, and its symbols. No symbols stand for a single 1."""
    if not hasattr(pattern, "__iter__") and not hasattr(pattern, "__getitem__"):
        raise ValueError(
            f"{_prefix(message)}Tensor {_label(x)}.  Specified shape must be an iterable: {pattern!r}."
        )
    symbols = list(pattern)
    open_ended = bool(symbols) and _is_wildcard(symbols[0], ..., "*")
    symbols = symbols[open_ended:]
    if any(_is_wildcard(symbol, ..., "*") for symbol in symbols):
        raise ValueError(
            f"{_prefix(message)}Tensor {_label(x)}.  `...` or '*' is only allowed as the first entry, "
            f"got {pattern!r}."
        )
    return open_ended, symbols or [1]


def _size_along(x: Tensor, axis: int) -> Any:
    """An int where it is static, else a tensor. A scalar counts as a vector of one item."""
    if x.shape.rank is None:
        return tf.concat([tf.shape(x), [1]], 0)[axis] if axis >= 0 else tf.concat([[1], tf.shape(x)], 0)[axis]
    size = x.shape[axis] if x.shape.rank else 1
    return tf.shape(x)[axis] if size is None else size


@export("debugging.assert_shapes")
def assert_shapes(
    shapes: Any, data: Any = None, summarize: int | None = None, message: Any = None, name: str | None = None
) -> None:
    """Asserts that tensors fit their patterns, given as pairs such as `(x, ("N", 3))`.

    A number is that size, and None or "." any size. Any other symbol must be the same size wherever it
    stands. A leading `...` or "*" allows more axes in front.
    """
    pairs = shapes.items() if isinstance(shapes, dict) else shapes
    tensors = [(_shaped(x), pattern) for x, pattern in pairs if pattern is not None]
    patterns = [(x, *_parsed(x, pattern, message)) for x, pattern in tensors]
    for x, open_ended, symbols in patterns:
        if len(symbols) > 1:
            _assert_rank(x, "at least" if open_ended else "", [len(symbols)], message, name, data, summarize)
        elif not open_ended:
            _assert_rank(x, "in", [0, 1], message, name, data, summarize)

    bound: dict[Any, tuple[Any, str]] = {}
    for x, open_ended, symbols in patterns:
        for axis, symbol in enumerate(symbols, -len(symbols) if open_ended else 0):
            if _is_wildcard(symbol, None, "."):
                continue
            size, explicit = _size_along(x, axis), _explicit_size(symbol)
            if explicit is None and symbol not in bound:
                bound[symbol] = size, f"Specified by tensor {_label(x)} dimension {axis}"
                continue
            wanted, source = bound[symbol] if explicit is None else (explicit, "Specified explicitly")
            heading = f"{_prefix(message)}{source}.  Tensor {_label(x)} dimension {axis} must have size"
            if isinstance(size, Tensor) or isinstance(wanted, Tensor):
                shown = data or [heading, wanted, "Received shape: ", tf.shape(x)]
                Assert(tf.equal(size, wanted), shown, summarize or -1, name)
            elif size != wanted:
                raise ValueError(f"{heading} {wanted}.  Received size {size}, shape {x.shape}")


@export("debugging.assert_type")
def assert_type(tensor: Any, tf_type: Any, message: Any = None, name: str | None = None) -> None:
    """Raises TypeError unless the tensor has the dtype `tf_type`."""
    wanted = dtypes.as_dtype(tf_type)
    dtype = (tensor if tf.is_tensor(tensor) else convert_to_tensor(tensor)).dtype
    if dtype is not wanted:
        raise TypeError(f"{_prefix(message)}The tensor must be of type {wanted!r}; got {dtype!r}")


@export("debugging.assert_integer")
def assert_integer(x: Any, message: Any = None, name: str | None = None) -> None:
    """Raises TypeError unless `x` has an integer dtype."""
    dtype = convert_to_tensor(x).dtype
    if not dtype.is_integer:
        raise TypeError(f'{_prefix(message)}Expected "x" to be integer type, got {dtype!r}.')


@export("debugging.assert_same_float_dtype")
def assert_same_float_dtype(tensors: Any = None, dtype: Any = None) -> DType:
    """The float dtype that `dtype` and all the tensors share, or float32 if none is given."""
    kinds = [dtype, *(tensor.dtype for tensor in tensors or () if tensor is not None)]
    found = list(dict.fromkeys(dtypes.as_dtype(kind) for kind in kinds if kind is not None)) or [
        dtypes.float32
    ]
    if len(found) > 1:
        raise ValueError(
            f"The tensors must be of the same type, got {', '.join(kind.name for kind in found)}."
        )
    if not found[0].is_floating:
        raise ValueError(f"Expected floating point type, got {found[0].name}.")
    return found[0]


@export("debugging.assert_proper_iterable")
def assert_proper_iterable(values: Any) -> None:
    """Raises TypeError unless `values` is a collection, as opposed to one tensor, array or string."""
    if isinstance(values, Tensor | np.ndarray | str | bytes) or not hasattr(values, "__iter__"):
        raise TypeError(f'Expected `values` to be a "proper" iterable such as a list, got {type(values)}.')


@export("debugging.is_numeric_tensor")
def is_numeric_tensor(tensor: Any) -> bool:
    """Whether this is a tensor of numbers."""
    return isinstance(tensor, Tensor) and tensor.dtype.is_numeric
