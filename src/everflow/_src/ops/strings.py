"""Joining, cutting, measuring and hashing strings."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.overloads import maps_over, overloadable
from everflow._src.core.shapes import TensorShape, broadcast_shapes
from everflow._src.core.static import static_items
from everflow._src.core.tensor import Tensor
from everflow._src.core.text import as_text
from everflow._src.kernels.farmhash import fingerprint64
from everflow._src.kernels.murmur import murmur64
from everflow._src.ops.families import INDEX, elementwise

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)


def each(function: Callable[..., Any], *arrays: Any, dtype: Any = object) -> np.ndarray:
    """`function` of the Python values at each position of the broadcast arrays."""
    if len(arrays) > 1:
        arrays = np.broadcast_arrays(*arrays)
    results = map(function, *(array.ravel().tolist() for array in arrays))
    return np.fromiter(results, dtype, arrays[0].size).reshape(arrays[0].shape)


def string_op(name: str, signature: str = "input: string -> output: string", **rules: Any) -> Op:
    """An op that maps over one tensor on the host."""
    return elementwise(name, signature, None, grad=no_gradient, **rules)


def _counts_characters(unit: str) -> bool:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise ValueError(f"`unit` must be 'BYTE' or 'UTF8_CHAR', got {unit!r}.")
    return unit == "UTF8_CHAR"


def _length(strings: np.ndarray, unit: str) -> np.ndarray:
    if _counts_characters(unit):
        return each(lambda text: len(text.translate(None, _CONTINUATION_BYTES)), strings, dtype=np.int32)
    return each(len, strings, dtype=np.int32)


def _change_case(method: str, strings: np.ndarray, encoding: str) -> np.ndarray:
    if encoding == "":
        return each(getattr(bytes, method), strings)
    if encoding != "utf-8":
        raise ValueError(f"`encoding` must be 'utf-8', or '' for ASCII; got {encoding!r}.")
    return each(lambda text: getattr(text.decode(errors="replace"), method)().encode(), strings)


def _hash_buckets(digest: Callable[[bytes], int], strings: np.ndarray, num_buckets: int) -> np.ndarray:
    if num_buckets < 1:
        raise ValueError(f"`num_buckets` must be at least 1, got {num_buckets}.")
    # Categorical columns repeat few values many times.
    return each(functools.cache(lambda text: digest(text) % num_buckets), strings, dtype=np.int64)


StringLength = string_op("StringLength", "input: string -> output: int32", numpy=_length)
StringLower = string_op("StringLower", numpy=functools.partial(_change_case, "lower"))
StringUpper = string_op("StringUpper", numpy=functools.partial(_change_case, "upper"))
StringStrip = string_op("StringStrip", numpy=lambda strings: each(bytes.strip, strings))
StringToHashBucketFast = string_op(
    "StringToHashBucketFast",
    "input: string -> output: int64",
    numpy=functools.partial(_hash_buckets, fingerprint64),
)
StringToHashBucket = string_op(
    "StringToHashBucket",
    "string_tensor: string -> output: int64",
    numpy=functools.partial(_hash_buckets, lambda text: murmur64(text, 0xDECAFCAFFE)),
)

StringJoin = Op("StringJoin", "inputs: N*string -> output: string", grad=no_gradient)


def _joined_shape(shapes: Iterable[TensorShape]) -> TensorShape:
    shapes = list(shapes)
    tensors = [shape for shape in shapes if shape.rank]
    if not all(shape.is_compatible_with(tensors[0]) for shape in tensors):
        raise ValueError(f"inputs must be scalars or of one shape, got {', '.join(map(str, tensors))}.")
    if tensors:
        return functools.reduce(TensorShape.merge_with, tensors)
    return TensorShape([] if all(shape.rank == 0 for shape in shapes) else None)


@StringJoin.rule("numpy")
def _join(*inputs: np.ndarray, separator: str) -> Any:
    if len({value.shape for value in inputs if value.ndim}) > 1:
        _joined_shape(TensorShape(value.shape) for value in inputs)
    glue = separator.encode()
    return each(lambda *parts: glue.join(parts), *inputs) if inputs else b""


@StringJoin.rule("shape")
def _join_shape(*inputs: Tensor, separator: str) -> TensorShape:
    return _joined_shape(tensor.shape for tensor in inputs)


@StringJoin.rule("batch")
def _join_batch(batch: Batch, *inputs: Tensor, separator: str) -> Any:
    stacked = [batch.stacked(index) for index in range(len(inputs))]
    ranks = [tensor.shape.rank for tensor in stacked]
    if None in ranks:
        return NotImplemented
    widest = max(stacked, key=lambda tensor: tensor.shape.rank or 0)

    def widened(tensor: Tensor) -> Any:
        if tensor.shape.rank != 1 or widest.shape.rank == 1:
            return tensor
        return tf.broadcast_to(tf.reshape(tensor, [-1] + [1] * (len(widest.shape) - 1)), tf.shape(widest))

    return StringJoin(*map(widened, stacked), separator=separator)


ReduceJoin = Op("ReduceJoin", "inputs: string, reduction_indices: int32 -> output: string", grad=no_gradient)


def _joined_axes(axes: list[int], rank: int) -> list[int]:
    if any(not -rank <= axis < rank for axis in axes):
        raise IndexError(f"ReduceJoin: cannot join the axes {axes} of a tensor of rank {rank}.")
    joined = [axis % rank for axis in axes]
    if len(set(joined)) < len(joined):
        raise ValueError(f"an axis can be joined only once, got {axes}.")
    return joined


def _reduced(dims: Iterable[Any], axes: list[int], keep_dims: bool) -> list[Any]:
    return [1 if axis in axes else dim for axis, dim in enumerate(dims) if keep_dims or axis not in axes]


@ReduceJoin.rule("numpy")
def _reduce_join(strings: np.ndarray, indices: Any, keep_dims: bool, separator: str) -> np.ndarray:
    try:
        axes = _joined_axes(indices.ravel().tolist(), strings.ndim)
    except IndexError as error:
        raise errors.fail(errors.OutOfRangeError, str(error)) from None
    shape = _reduced(strings.shape, axes, keep_dims)
    # The axis that is listed first is joined first, so it varies fastest.
    ordered = np.moveaxis(strings, axes[::-1], range(-len(axes), 0))
    rows = ordered.reshape(math.prod(shape), math.prod(strings.shape[axis] for axis in axes))
    return np.fromiter(map(separator.encode().join, rows.tolist()), object, len(rows)).reshape(shape)


@ReduceJoin.rule("shape")
def _reduce_join_shape(strings: Tensor, indices: Tensor, keep_dims: bool, separator: str) -> Any:
    axes, rank = static_items(indices), strings.shape.rank
    if rank is None or axes is None or None in axes:
        return TensorShape([None] * rank if keep_dims and rank is not None else None)
    try:
        return _reduced(strings.shape, _joined_axes(axes, rank), keep_dims)
    except IndexError as error:
        raise ValueError(str(error)) from None


@ReduceJoin.rule("batch")
def _reduce_join_batch(batch: Batch, strings: Tensor, indices: Tensor, **attrs: Any) -> Any:
    if batch.mapped[1]:
        return NotImplemented
    return ReduceJoin(strings, indices + tf.cast(indices >= 0, indices.dtype), **attrs)


Substr = Op("Substr", "input: string, pos: T, len: T -> output: string", types={"T": INDEX}, grad=no_gradient)


def _check_span_shapes(start: Any, size: Any) -> None:
    if not TensorShape(start.shape).is_compatible_with(size.shape):
        raise ValueError(f"`pos` and `len` should have the same shape, got {start.shape} and {size.shape}.")


@Substr.rule("numpy")
def _substr(strings: np.ndarray, starts: Any, sizes: Any, unit: str) -> np.ndarray:
    _check_span_shapes(starts, sizes)
    by_character = _counts_characters(unit)

    def cut(text: bytes, start: int, size: int) -> bytes:
        items = _CHARACTER.findall(text) if by_character else text
        if abs(start) > len(items):
            raise ValueError(
                f"pos {start} out of range for the string {text[:100]!r} of length {len(items)}."
            )
        if isinstance(items, list):
            if start < 0 and size < 0:
                raise ValueError(f"a negative `pos` in characters needs a `len` of 0 or more, got {size}.")
            return b"".join(items[start:][: max(size, 0)])
        return text[start:] if size < 0 else text[start:][:size]

    return each(cut, strings, starts, sizes)


@Substr.rule("shape")
def _substr_shape(strings: Tensor, start: Tensor, size: Tensor, unit: str) -> TensorShape:
    _check_span_shapes(start, size)
    return broadcast_shapes(strings.shape, start.shape)


@Substr.rule("batch")
def _substr_batch(batch: Batch, strings: Tensor, start: Tensor, size: Tensor, unit: str) -> Any:
    if any(batch.mapped[1:]) or start.shape.rank != 0:
        return NotImplemented
    return Substr(strings, start, size, unit=unit)


@export("strings.length")
def length(input: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """The length of each string, in bytes or (with "UTF8_CHAR") in characters."""
    return StringLength(input, unit=unit, name=name)


@export("strings.lower")
def lower(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """Each string in lower case: its ASCII letters, or with the encoding "utf-8" all of them."""
    return StringLower(input, encoding=encoding, name=name)


@export("strings.upper")
def upper(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """Each string in upper case: its ASCII letters, or with the encoding "utf-8" all of them."""
    return StringUpper(input, encoding=encoding, name=name)


@export("strings.strip")
def strip(input: Any, name: str | None = None) -> Any:
    """Each string without the ASCII white space at its ends."""
    return StringStrip(input, name=name)


@export("strings.to_hash_bucket_fast")
def to_hash_bucket_fast(input: Any, num_buckets: int, name: str | None = None) -> Any:
    """Each string's FarmHash fingerprint, modulo `num_buckets`."""
    return StringToHashBucketFast(input, num_buckets=int(num_buckets), name=name)


@export("strings.to_hash_bucket")
def to_hash_bucket(input: Any, num_buckets: int, name: str | None = None) -> Any:
    """Each string's MurmurHash, modulo `num_buckets`. `to_hash_bucket_fast` has taken its place."""
    return StringToHashBucket(input, num_buckets=int(num_buckets), name=name)


@export("strings.join")
@overloadable
def join(inputs: Iterable[Any], separator: str = "", name: str | None = None) -> Any:
    """The strings at each position of several tensors, joined. A scalar is used at every position."""
    return StringJoin(*inputs, separator=as_text(separator), name=name)


@export("strings.reduce_join")
@overloadable
def reduce_join(
    inputs: Any, axis: Any = None, keepdims: bool = False, separator: str = "", name: str | None = None
) -> Any:
    """Joins strings along `axis`, or all of them in row-major order."""
    inputs = convert_to_tensor(inputs, None, dtypes.string)
    if axis is None:
        axis = tf.range(tf.rank(inputs) - 1, -1, -1)
    return ReduceJoin(inputs, axis, keep_dims=bool(keepdims), separator=as_text(separator), name=name)


@export("strings.substr")
@maps_over("input")
def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """Up to `len` units of each string, from `pos`, which counts from the end if it is negative."""
    return Substr(input, pos, len, unit=unit, name=name)
