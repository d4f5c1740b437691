"""Stacks elements into a batch and takes a batch apart, on raw values.

A composite's spec has `_batch(size)` and `_unbatch()`. Its components are stacked one by one, apart
from those of sparse and ragged tensors, whose layouts are known here.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from everflow._src.core.exports import export
from everflow._src.data import blocks
from everflow._src.data.blocks import Block, Column, Row
from everflow._src.data.stage import invalid
from everflow._src.data.structure import Structure


@export("compat.v1.SparseTensorValue")
class SparseTensorValue(NamedTuple):
    """A sparse tensor in NumPy arrays."""

    indices: np.ndarray
    values: np.ndarray
    dense_shape: np.ndarray


def is_sparse(spec: Any) -> bool:
    return type(spec).__name__ == "SparseTensorSpec"


def is_ragged(spec: Any) -> bool:
    return type(spec).__name__ == "RaggedTensorSpec"


def stacks_by_component(structure: Structure) -> bool:
    return not any(is_sparse(leaf) or is_ragged(leaf) for leaf in structure.atoms.leaves)


def stack(structure: Structure, block: Block) -> Row:
    """The batch of a block's elements, which have `structure`."""
    row: list[Any] = []
    for index, (leaf, span) in enumerate(zip(structure.atoms.leaves, structure.atoms.spans, strict=True)):
        columns = block.columns[span]
        if is_sparse(leaf):
            row += _stack_sparse(*[list(column) for column in columns])
        elif is_ragged(leaf):
            row += _stack_ragged(leaf, [list(blocks.values_of(column)) for column in columns])
        else:
            row += [_stack_dense(column, index) for column in columns]
    return row


def _stack_dense(column: Column, index: int) -> np.ndarray:
    array = blocks.stacked(column)
    if array is None:
        odd = next(i for i, value in enumerate(column) if value.shape != column[0].shape)
        raise invalid(
            f"Cannot batch tensors with different shapes in component {index}. First element had shape "
            f"{shape_text(column[0].shape)} and element {odd} had shape {shape_text(column[odd].shape)}. "
            "Use `padded_batch` or `ragged_batch`."
        )
    return array


def shape_text(shape: Iterable[int]) -> str:
    return f"[{','.join(map(str, shape))}]"


def _stack_sparse(indices: list[Any], values: list[Any], shapes: list[Any]) -> list[Any]:
    if len({len(shape) for shape in shapes}) > 1:
        raise invalid("Cannot batch sparse tensors of different ranks.")
    rows = np.repeat(np.arange(len(values)), [len(part) for part in values])
    dense_shape = np.concatenate([[len(values)], np.max(shapes, axis=0)]).astype(np.int64)
    return [np.column_stack([rows, np.concatenate(indices)]), np.concatenate(values), dense_shape]


def _stack_ragged(spec: Any, columns: list[list[Any]]) -> list[Any]:
    values, *levels = columns
    if len({value.shape[1:] for value in values}) > 1 or not all(value.ndim for value in values):
        shapes = ", ".join(sorted({shape_text(value.shape) for value in values}))
        raise invalid(
            f"To be batched as ragged, values may differ only in their first dimension: got {shapes}."
        )
    lengths: list[Any] = [
        [len(splits) - 1 for splits in levels[0]] if levels else [len(value) for value in values]
    ]
    lengths += [np.concatenate([np.diff(splits) for splits in level]) for level in levels]
    splits = [np.concatenate([[0], np.cumsum(each)]).astype(spec.row_splits_dtype.numpy) for each in lengths]
    return [np.concatenate(values), *splits]


def unstack(structure: Structure, row: Row) -> Block:
    """The slices of a batch that has `structure`. The block may be empty."""
    columns: list[Column] = []
    for leaf, span in zip(structure.atoms.leaves, structure.atoms.spans, strict=True):
        if is_sparse(leaf):
            columns += _unstack_sparse(*row[span])
        elif is_ragged(leaf) and span.stop - span.start > 1:
            columns += _unstack_ragged(*row[span])
        elif all(value.ndim for value in row[span]):
            columns += row[span]
        else:
            raise invalid("Input element must have a non-scalar value in each component.")
    sizes = {len(column) for column in columns}
    if len(sizes) != 1:
        raise invalid(
            "Input element must have the same batch size in each component, "
            f"but the sizes are {[len(column) for column in columns]}."
        )
    return Block(columns, sizes.pop())


def _unstack_sparse(indices: np.ndarray, values: np.ndarray, dense_shape: np.ndarray) -> list[Column]:
    if not len(dense_shape):
        raise invalid("Cannot unbatch a sparse tensor of rank 0.")
    count = int(dense_shape[0])
    if len(indices) and not 0 <= indices[:, 0].min() <= indices[:, 0].max() < count:
        raise invalid(f"A sparse tensor has an index outside its shape {shape_text(dense_shape)}.")
    order = np.argsort(indices[:, 0], kind="stable")
    indices, values = indices[order], values[order]
    spans = list(itertools.pairwise(np.searchsorted(indices[:, 0], np.arange(count + 1)).tolist()))
    return [[indices[a:b, 1:] for a, b in spans], [values[a:b] for a, b in spans], [dense_shape[1:]] * count]


def _unstack_ragged(values: np.ndarray, outer: np.ndarray, *levels: np.ndarray) -> list[Column]:
    bounds = outer
    columns: list[Column] = []
    for splits in levels:
        columns.append([splits[a : b + 1] - splits[a] for a, b in itertools.pairwise(bounds.tolist())])
        bounds = splits[bounds]
    return [[values[a:b] for a, b in itertools.pairwise(bounds.tolist())], *columns]
