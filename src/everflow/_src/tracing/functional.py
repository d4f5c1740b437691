"""`tf.map_fn`, `tf.scan`, `tf.foldl` and `tf.foldr`: loops over the first axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes, errors, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import CompositeTensor, TensorSpec, TypeSpec, type_spec_from_value
from everflow._src.core.state import state
from everflow._src.core.tensor import SymbolicTensor, Tensor
from everflow._src.ops.tensor_array import TensorArray
from everflow._src.ops.tensor_list import TensorListGetItem, encoded_shape
from everflow._src.ops.tensor_list_bulk import TensorListFromTensor
from everflow._src.tracing.autograph.api import converted
from everflow._src.tracing.structures import as_leaf
from everflow._src.tracing.while_loop import while_loop


class _Rows:
    """Tensors that are walked together along their first axis."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        if not tensors:
            raise ValueError("`elems` must hold at least one tensor.")
        if any(tensor.shape.rank == 0 for tensor in tensors):
            raise ValueError("`elems` must be 1+ dimensional Tensors, not scalars.")
        sizes = {tensor.shape[0] for tensor in tensors} - {None}
        if len(sizes) > 1:
            raise ValueError(
                f"The tensors of `elems` must have the same first dimension, got {sorted(sizes)}."
            )
        self.count: Any = sizes.pop() if sizes else tf.shape(tensors[0])[0]
        self._tensors = tensors
        # Read through a list, a row's gradient costs no more than the row.
        if state.graph is None:
            self._sources = [tf.unstack(tensor) for tensor in tensors]
        else:
            self._sources = [TensorListFromTensor(x, encoded_shape(x.shape[1:])) for x in tensors]

    def __getitem__(self, index: Any) -> list[Tensor]:
        if state.graph is None:
            return [rows[int(index)] for rows in self._sources]
        return [
            TensorListGetItem(rows, index, encoded_shape(x.shape[1:]), element_dtype=x.dtype)
            for rows, x in zip(self._sources, self._tensors, strict=True)
        ]


def _prepared(fn: Any) -> Callable[..., Any]:
    if not callable(fn):
        raise TypeError(f"`fn` must be callable, got {fn!r}.")
    return fn if state.graph is None else converted(fn)


def _repeat(step: Callable[[Any, Any], Any], start: int, stop: Any, carried: Any, name: str) -> Any:
    """`carried = step(i, carried)` for each `i` in the range."""
    if state.graph is None:
        for index in range(start, int(stop)):
            carried = step(index, carried)
        return carried
    return while_loop(lambda i, _: i < stop, lambda i, c: (i + 1, step(i, c)), (start, carried), name=name)[1]


def _stacked(array: TensorArray, count: Any) -> Tensor:
    result = array.stack()
    if isinstance(result, SymbolicTensor) and isinstance(count, int):
        result.set_shape(TensorShape([count]).concatenate(result.shape[1:]))
    return result


def _finished(result: Any, back_prop: bool) -> Any:
    return result if back_prop else nest.map_structure(tf.stop_gradient, result)


def _row_spec(spec: Any) -> Any:
    if isinstance(spec, TensorSpec):
        return TensorSpec(None, spec.dtype)
    if not hasattr(spec, "_unbatch"):
        raise TypeError(f"`tf.map_fn` cannot map over a {spec.value_type.__name__}, which has no rows.")
    return spec._unbatch()


def _as_spec(kind: Any) -> Any:
    return kind if isinstance(kind, TypeSpec) else TensorSpec(None, dtypes.as_dtype(kind))


def _encoding(spec: Any) -> list[TensorSpec]:
    """The tensors, one row for each value, in which values of a spec are stacked."""
    if isinstance(spec, TensorSpec):
        return [spec]
    if not hasattr(spec, "_batch"):
        raise TypeError(f"`tf.map_fn` cannot stack results of type {spec.value_type.__name__}.")
    return list(spec._flat_tensor_specs)


def _encoded(spec: Any, value: Any) -> list[Tensor]:
    if isinstance(spec, TensorSpec):
        return [convert_to_tensor(value, dtype_hint=spec.dtype)]
    if not spec.is_compatible_with(value):
        raise ValueError(f"Error in map_fn: expected `fn` to return a {spec}, but it returned {value!r}.")
    return spec._to_tensor_list(value)


def _decoded(specs: Sequence[Any], tensors: Sequence[Tensor]) -> list[Any]:
    remaining = iter(tensors)
    return [
        next(remaining)
        if isinstance(spec, TensorSpec)
        else spec._from_compatible_tensor_list([next(remaining) for _ in _encoding(spec)])
        for spec in specs
    ]


@export("map_fn")
def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """`fn` on each row of `elems`, stacked. Give `fn_output_signature` if its results differ in kind from the rows."""
    fn = _prepared(fn)
    leaves = [as_leaf(value) for value in nest.flatten(elems)]
    specs: list[Any] = [type_spec_from_value(leaf) for leaf in leaves]
    row_specs = [_row_spec(spec) for spec in specs]
    columns = [
        spec._to_batched_tensor_list(leaf) if isinstance(leaf, CompositeTensor) else [leaf]
        for spec, leaf in zip(specs, leaves, strict=True)
    ]
    rows = _Rows([tensor for column in columns for tensor in column])
    signature = dtype if fn_output_signature is None else fn_output_signature
    structure = elems if signature is None else signature
    result_specs = row_specs if signature is None else [_as_spec(kind) for kind in nest.flatten(signature)]

    def step(index: Any, arrays: list[TensorArray]) -> list[TensorArray]:
        result = fn(nest.pack_sequence_as(elems, _decoded(row_specs, rows[index])))
        nest.assert_same_structure(structure, result)
        tensors = [
            x
            for spec, leaf in zip(result_specs, nest.flatten(result), strict=True)
            for x in _encoded(spec, leaf)
        ]
        return [array.write(index, tensor) for array, tensor in zip(arrays, tensors, strict=True)]

    arrays = [
        TensorArray(like.dtype, rows.count, infer_shape=infer_shape, element_shape=like.shape)
        for spec in result_specs
        for like in _encoding(spec)
    ]
    stacks = [_stacked(array, rows.count) for array in _repeat(step, 0, rows.count, arrays, name or "map")]
    size = rows.count if isinstance(rows.count, int) else None
    batched = [spec if isinstance(spec, TensorSpec) else spec._batch(size) for spec in result_specs]
    return _finished(nest.pack_sequence_as(structure, _decoded(batched, stacks)), back_prop)


def _rows_of(elems: Any) -> _Rows:
    return _Rows([convert_to_tensor(value) for value in nest.flatten(elems)])


def _start(rows: _Rows, elems: Any, initializer: Any, reverse: bool) -> tuple[int, Any]:
    """How many rows the first accumulator uses up, and that accumulator."""
    if initializer is not None:
        return 0, nest.map_structure(as_leaf, initializer)
    if isinstance(rows.count, int) and not rows.count and state.graph is None:
        raise errors.fail(errors.OutOfRangeError, "`elems` is empty, so an `initializer` is needed.")
    return 1, nest.pack_sequence_as(elems, rows[rows.count - 1 if reverse else 0])


@export("scan")
def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Each value of `accumulator = fn(accumulator, row)` over the rows of `elems`, stacked."""
    fn, rows = _prepared(fn), _rows_of(elems)
    used, first = _start(rows, elems, initializer, reverse)

    def place(index: Any) -> Any:
        return rows.count - 1 - index if reverse else index

    def written(arrays: list[TensorArray], index: Any, accumulator: Any) -> list[TensorArray]:
        return [array.write(index, x) for array, x in zip(arrays, nest.flatten(accumulator), strict=True)]

    def step(count: Any, carried: Any) -> Any:
        index, (accumulator, arrays) = place(count), carried
        accumulator = fn(accumulator, nest.pack_sequence_as(elems, rows[index]))
        nest.assert_same_structure(first, accumulator)
        return accumulator, written(arrays, index, accumulator)

    arrays = [
        TensorArray(
            x.dtype, rows.count, infer_shape=infer_shape, element_shape=x.shape if infer_shape else None
        )
        for x in nest.flatten(first)
    ]
    if used:
        arrays = written(arrays, place(0), first)
    _, arrays = _repeat(step, used, rows.count, (first, arrays), name or "scan")
    return _finished(
        nest.pack_sequence_as(first, [_stacked(array, rows.count) for array in arrays]), back_prop
    )


def _fold(fn: Any, elems: Any, initializer: Any, reverse: bool, name: str) -> Any:
    fn, rows = _prepared(fn), _rows_of(elems)
    used, first = _start(rows, elems, initializer, reverse)

    def step(count: Any, accumulator: Any) -> Any:
        return fn(
            accumulator, nest.pack_sequence_as(elems, rows[rows.count - 1 - count if reverse else count])
        )

    return nest.map_structure(as_leaf, _repeat(step, used, rows.count, first, name))


@export("foldl")
def foldl(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """The last value of `accumulator = fn(accumulator, row)`, from the first row of `elems` to the last."""
    return _finished(_fold(fn, elems, initializer, False, name or "foldl"), back_prop)


@export("foldr")
def foldr(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """The last value of `accumulator = fn(accumulator, row)`, from the last row of `elems` to the first."""
    return _finished(_fold(fn, elems, initializer, True, name or "foldr"), back_prop)
