"""`tf.map_fn`, `tf.scan`, `tf.foldl` and `tf.foldr`: loops over the first axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes, encoding, errors, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import BatchableTypeSpec, TensorSpec, TypeSpec, type_spec_from_value
from everflow._src.core.state import state
from everflow._src.core.tensor import SymbolicTensor, Tensor
from everflow._src.ops.tensor_array import TensorArray
from everflow._src.ops.tensor_list import TensorListGetItem, encoded_shape
from everflow._src.ops.tensor_list_bulk import TensorListFromTensor
from everflow._src.tracing.autograph.api import converted
from everflow._src.tracing.structures import as_leaf, atoms_of
from everflow._src.tracing.while_loop import while_loop


def _row_count(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return tf.shape(leaf)[0]
    return tf.cast(leaf.nrows() if hasattr(leaf, "nrows") else leaf.dense_shape[0], dtypes.int32)


def _row_reader(leaf: Any) -> Callable[[Any], Any]:
    if not isinstance(leaf, Tensor):
        return getattr(leaf, "_row", None) or leaf.__getitem__
    if state.graph is None:
        return tf.unstack(leaf).__getitem__
    # Read through a list, a row's gradient costs no more than the row.
    shape = encoded_shape(leaf.shape[1:])
    rows = TensorListFromTensor(leaf, shape)
    return lambda index: TensorListGetItem(rows, index, shape, element_dtype=leaf.dtype)


class _Rows:
    """Tensors, which may be ragged or sparse, that are walked together along their first axis."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        if not leaves:
            raise ValueError("`elems` must hold at least one tensor.")
        if any(leaf.shape.rank == 0 for leaf in leaves):
            raise ValueError("`elems` must be 1+ dimensional Tensors, not scalars.")
        sizes = {leaf.shape[0] for leaf in leaves} - {None}
        if len(sizes) > 1:
            raise ValueError(
                f"The tensors of `elems` must have the same first dimension, got {sorted(sizes)}."
            )
        self.count: Any = sizes.pop() if sizes else _row_count(leaves[0])
        self._readers = list(map(_row_reader, leaves))

    def __getitem__(self, index: Any) -> list[Any]:
        return [read(index) for read in self._readers]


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


def _row_spec(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return TensorSpec(None, leaf.dtype)
    spec = type_spec_from_value(leaf)
    if not isinstance(spec, BatchableTypeSpec):
        raise TypeError(f"`tf.map_fn` maps over tensors and batchable composites, not {type(leaf).__name__}.")
    return spec._unbatch()


def _as_result(value: Any, spec: Any) -> Any:
    value = as_leaf(value, getattr(spec, "dtype", None))
    if not spec.is_compatible_with(value):
        raise ValueError(
            f"Error in map_fn: expected `fn` to return a {spec}, but it returned a "
            f"{type_spec_from_value(value)}. Say so with `fn_output_signature`."
        )
    return value


class _DenseResults:
    """How `map_fn` gathers the results in one place of its output signature."""

    def __init__(self, spec: Any, count: Any, infer_shape: bool) -> None:
        self._count = count
        self.start = [TensorArray(spec.dtype, count, infer_shape=infer_shape, element_shape=spec.shape)]

    def parts(self, value: Any) -> list[Any]:
        return [value]

    def finish(self, arrays: Sequence[TensorArray]) -> Any:
        return _stacked(arrays[0], self._count)


class _CompositeResults:
    """The same for ragged or sparse results, whose spec cuts each into pieces that can be concatenated."""

    def __init__(self, spec: Any, count: Any, infer_shape: bool) -> None:
        if not hasattr(spec, "_from_pieces"):
            raise TypeError(f"`tf.map_fn` gives tensors and batchable composites, not {spec!r}.")
        self._spec, self._count = spec, count
        self.start = [
            TensorArray(x.dtype, count, infer_shape=False, element_shape=x.shape) for x in spec._piece_specs
        ]

    def parts(self, value: Any) -> list[Any]:
        return self._spec._to_pieces(_as_result(value, self._spec))

    def finish(self, arrays: Sequence[TensorArray]) -> Any:
        def empty() -> list[Tensor]:
            return [
                tf.zeros([dim or 0 for dim in x.shape._dims or (0,)], x.dtype)
                for x in self._spec._piece_specs
            ]

        is_empty = isinstance(self._count, int) and not self._count
        return self._spec._from_pieces(empty() if is_empty else [array.concat() for array in arrays])


class _EncodedResults:
    """The same for other composites, whose atoms are gathered one by one."""

    def __init__(self, spec: Any, count: Any, infer_shape: bool) -> None:
        self._spec, self._count = spec, count
        self._atoms = [_results_for(atom, count, infer_shape) for atom in encoding.atom_specs(spec)]
        self.start = [array for atom in self._atoms for array in atom.start]

    def parts(self, value: Any) -> list[Any]:
        values = encoding.to_atoms(self._spec, _as_result(value, self._spec))
        return [part for atom, value in zip(self._atoms, values, strict=True) for part in atom.parts(value)]

    def finish(self, arrays: Sequence[TensorArray]) -> Any:
        remaining = iter(arrays)
        atoms = [atom.finish([next(remaining) for _ in atom.start]) for atom in self._atoms]
        size = self._count if isinstance(self._count, int) else None
        return encoding.from_atoms(self._spec._batch(size), iter(atoms))


def _results_for(kind: Any, count: Any, infer_shape: bool) -> Any:
    spec = kind if isinstance(kind, TypeSpec) else TensorSpec(None, kind)
    if not encoding.is_atom(spec):
        return _EncodedResults(spec, count, infer_shape)
    return (_DenseResults if isinstance(spec, TensorSpec) else _CompositeResults)(spec, count, infer_shape)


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
    """`fn` on each row of `elems`, stacked. Results unlike the rows need an `fn_output_signature`."""
    fn = _prepared(fn)
    leaves = [as_leaf(value) for value in nest.flatten(elems)]
    specs = list(map(_row_spec, leaves))
    row_specs = nest.pack_sequence_as(elems, specs)
    rows = _Rows(atoms_of(leaves, minimum_rank=1))
    signature = next(given for given in (fn_output_signature, dtype, row_specs) if given is not None)
    results = [_results_for(kind, rows.count, infer_shape) for kind in nest.flatten(signature)]

    def step(index: Any, groups: list[list[TensorArray]]) -> list[list[TensorArray]]:
        atoms = iter(rows[index])
        values = fn(nest.pack_sequence_as(elems, [encoding.from_atoms(spec, atoms) for spec in specs]))
        nest.assert_same_structure(signature, values)
        return [
            [array.write(index, part) for array, part in zip(arrays, result.parts(value), strict=True)]
            for arrays, result, value in zip(groups, results, nest.flatten(values), strict=True)
        ]

    groups = _repeat(step, 0, rows.count, [result.start for result in results], name or "map")
    stacks = [result.finish(arrays) for result, arrays in zip(results, groups, strict=True)]
    return _finished(nest.pack_sequence_as(signature, stacks), back_prop)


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
