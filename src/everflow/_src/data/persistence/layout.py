"""How an element's components map to the tensors that are stored.

A sparse tensor, a ragged tensor and an optional are each stored as one tensor of variants.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors, nest
from everflow._src.core.specs import TensorSpec
from everflow._src.data import blocks, composites
from everflow._src.data.blocks import Block, Column, Row
from everflow._src.data.stage import invalid
from everflow._src.data.structure import Structure
from everflow._src.ops.optional import OptionalSpec, OptionalValue
from everflow._src.protos import tensors
from everflow._src.protos.tensors import Variant
from everflow._src.saving import structures
from everflow._src.saving.graph_import import stored_boxes
from everflow._src.saving.graph_import.stored_boxes import RAGGED, TENSOR

_OPTIONAL = "tensorflow::data::Optional"
_HAS_VALUE = b"\x01"


def structure_from_bytes(data: bytes, source: str) -> Structure:
    spec = structures.from_bytes(data, source)
    try:
        return Structure(spec)
    except (TypeError, ValueError, AttributeError) as error:
        raise errors.fail(errors.DataLossError, f"{source} is not an element spec: {error}") from None


def structure_of_dtypes(kinds: Sequence[dtypes.DType]) -> Structure:
    """What can be said of stored elements that come with no spec."""
    return Structure(tuple(TensorSpec(None, kind) for kind in kinds))


class Layout:
    """Converts blocks of `structure` to and from blocks whose columns have the stored `dtypes`.

    With `raw_variants`, a bare variant component is read as the `Variant`s that are stored.
    """

    def __init__(self, structure: Structure, raw_variants: bool = False) -> None:
        self.structure = structure
        structure = structure.atoms
        self._packers = [_packer(leaf, raw_variants) for leaf in structure.leaves]
        self.dtypes: list[dtypes.DType] = []
        for leaf, packer, span in zip(structure.leaves, self._packers, structure.spans, strict=True):
            kinds = structure.dtypes[span]
            if not (packer or raw_variants) and {dtypes.variant, dtypes.resource} & set(kinds):
                raise TypeError(
                    f"Elements of {leaf!r} cannot be stored. Turn them into tensors first; "
                    "for windows, use `flat_map` and `batch`."
                )
            self.dtypes += [dtypes.variant] if packer else kinds

    def to_stored(self, block: Block) -> Block:
        columns: list[Column] = []
        for packer, span in zip(self._packers, self.structure.atoms.spans, strict=True):
            own = block.columns[span]
            columns += [list(map(packer.pack, Block(own, block.size).rows()))] if packer else own
        return Block(columns, block.size)

    def from_stored(self, block: Block, source: str) -> Block:
        try:
            columns = self.unpacked(block)
        except (ValueError, errors.InvalidArgumentError) as error:
            raise errors.fail(errors.DataLossError, f"{source} holds a malformed element: {error}") from None
        for column, spec in zip(columns, self.structure.components, strict=True):
            shapes = {value.shape for value in column} if type(column) is list else {column.shape[1:]}
            for shape in shapes:
                if not spec.shape.is_compatible_with(shape):
                    raise invalid(
                        f"{source} holds a tensor of shape {shape} where the element spec has {spec.shape}."
                    )
        return Block(columns, block.size)

    def unpacked(self, block: Block) -> list[Column]:
        stored = iter(block.columns)
        columns: list[Column] = []
        for packer, span in zip(self._packers, self.structure.atoms.spans, strict=True):
            if packer:
                columns += Block.of_rows([packer.unpack(value) for value in next(stored)]).columns
            else:
                columns += [next(stored) for _ in range(span.start, span.stop)]
        return columns


def _check(values: Sequence[Any], kinds: Sequence[dtypes.DType]) -> None:
    found = [tensors.dtype_of(value) for value in values]
    if found != list(kinds):
        raise ValueError(f"it has the dtypes {[kind.name for kind in found]}, not {[k.name for k in kinds]}")


class _Packer:
    """Stores the components of one composite in an array of variants of `rank`."""

    rank = 0

    def __init__(self, spec: Any) -> None:
        self.spec = spec
        self.structure = Structure(spec)

    def pack(self, row: Row) -> np.ndarray:
        raise NotImplementedError

    def _unpack_one(self, variants: list[Variant]) -> Row:
        raise NotImplementedError

    def unpack(self, stored: np.ndarray) -> Row:
        if stored.ndim <= self.rank:
            return self._unpack_one(stored.ravel().tolist())
        # TensorFlow batches a composite by stacking its variants, and stores them so.
        if not len(stored) or not hasattr(self.spec, "_unbatch") or 0 in stored.strides:
            raise ValueError(f"{self.spec!r} cannot be stored in variants of shape {stored.shape}")
        inner = type(self)(self.spec._unbatch())
        rows = [inner.unpack(stored[index, ...]) for index in range(len(stored))]
        return composites.stack(inner.structure, Block.of_rows(rows))


class _SparsePacker(_Packer):
    rank = 1

    def pack(self, row: Row) -> np.ndarray:
        return tensors.objects([Variant(TENSOR, b"", [np.asarray(value)]) for value in row])

    def _unpack_one(self, variants: list[Variant]) -> Row:
        row = [tensor for variant in variants for tensor in variant.tensors]
        _check(row, self.structure.dtypes)
        indices, values, shape = row
        if values.ndim != 1 or shape.ndim != 1 or indices.shape != (len(values), len(shape)):
            raise ValueError("the shapes of a sparse tensor's parts disagree")
        return row


class _RaggedPacker(_Packer):
    def pack(self, row: Row) -> np.ndarray:
        values, *splits = map(np.asarray, row)
        return tensors.objects([Variant(RAGGED, b"", [*splits, values])]).reshape(())

    def _unpack_one(self, variants: list[Variant]) -> Row:
        *splits, values = variants[0].tensors
        _check([values, *splits], self.structure.dtypes)
        stored_boxes.check_splits(splits, values)
        return [values, *splits]


class _OptionalPacker(_Packer):
    def __init__(self, spec: Any) -> None:
        super().__init__(spec)
        leaves = [leaf for leaf in nest.flatten(spec._element_spec) if leaf is not None]
        self._inner = Layout(Structure(tuple(leaves)))

    def pack(self, row: Row) -> np.ndarray:
        values = row[0].values
        if values is None:
            return tensors.objects([Variant(_OPTIONAL, b"\x00")]).reshape(())
        stored = [np.asarray(column[0]) for column in self._inner.to_stored(Block.of_row(values)).columns]
        return tensors.objects([Variant(_OPTIONAL, _HAS_VALUE, stored)]).reshape(())

    def _unpack_one(self, variants: list[Variant]) -> Row:
        (variant,) = variants
        if variant.metadata != _HAS_VALUE:
            return [OptionalValue(None)]
        _check(variant.tensors, self._inner.dtypes)
        columns = self._inner.unpacked(Block.of_row(variant.tensors))
        return [OptionalValue([column[0] for column in columns])]


class _BoxPacker(_Packer):
    """For a stored graph, whose sparse and ragged tensors are in variants already and have no spec."""

    def pack(self, row: Row) -> np.ndarray:
        return stored_boxes.encode(row[0])

    def unpack(self, stored: np.ndarray) -> Row:
        return [stored_boxes.decode(stored)]


def _packer(leaf: Any, raw_variants: bool) -> _Packer | None:
    if isinstance(leaf, TensorSpec):
        return _BoxPacker(leaf) if leaf.dtype is dtypes.variant and not raw_variants else None
    if composites.is_sparse(leaf):
        return _SparsePacker(leaf)
    if composites.is_ragged(leaf):
        return _RaggedPacker(leaf)
    return _OptionalPacker(leaf) if isinstance(leaf, OptionalSpec) else None


def gathered(stored: Sequence[Block]) -> Block:
    """Stored blocks as one, with an array for each column of numbers that have one shape."""
    whole = blocks.joined(stored)
    columns = []
    for column in whole.columns:
        array = blocks.stacked(column) if type(column) is list and column[0].dtype != object else None
        columns.append(column if array is None else array)
    return Block(columns, whole.size)
