"""Stages that join elements into batches and take batches apart."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from everflow._src.core import errors
from everflow._src.data import blocks, composites
from everflow._src.data.blocks import Block, Row
from everflow._src.data.composites import shape_text
from everflow._src.data.stage import UNKNOWN, Context, Cursor, Feed, InputCursor, Transform, invalid


def read_exactly(feed: Feed, count: int, parts: list[Block]) -> Block | None:
    """`count` elements, or as many as there are, beginning with `parts`."""
    missing = count - sum([part.size for part in parts])
    while missing and (block := feed.read(missing)) is not None:
        parts.append(block)
        missing -= block.size
    return blocks.joined(parts) if parts else None


class Batch(Transform):
    batch_size: int
    drop_remainder: bool

    def __post_init__(self) -> None:
        if self.batch_size <= 0:
            raise invalid(f"Batch size must be greater than zero, but is {self.batch_size}.")

    def cardinality(self) -> int:
        available = self.input.cardinality()
        if available < 0:
            return available
        return available // self.batch_size if self.drop_remainder else -(-available // self.batch_size)

    def open(self, context: Context) -> Cursor:
        return _BatchCursor(self, context)

    @functools.cached_property
    def is_reshape(self) -> bool:
        """Whether batching columns that are arrays only gives them another axis."""
        return type(self) is Batch and composites.stacks_by_component(self.input.structure)

    @functools.cached_property
    def batches_in_a_block(self) -> int:
        row_bytes = self.input.structure.least_bytes
        return max(1, blocks.rows_within_budget(row_bytes) // self.batch_size) if self.is_reshape else 1

    def combine(self, block: Block) -> Row:
        return composites.stack(self.input.structure, block)


class _BatchCursor(InputCursor):
    def __init__(self, stage: Batch, context: Context) -> None:
        super().__init__(stage, context)
        # It asks for whole batches, which then need no copy. Whoever reads it does the reading ahead.
        self.input.ahead = 0

    def read(self, limit: int) -> Block | None:
        stage, size = self.stage, self.stage.batch_size
        block = self.input.read(size * min(limit, stage.batches_in_a_block))
        if block is None:
            return None
        count = block.size // size
        if count and stage.is_reshape and not any(type(column) is list for column in block.columns):
            used = count * size
            self.input.unread(block.size - used)
            return Block([c[:used].reshape(count, size, *c.shape[1:]) for c in block.columns], count)
        if block.size > size:
            self.input.unread(block.size - size)
            block = block.part(0, size)
        # An error in here drops the elements gathered so far, as in TensorFlow.
        block = read_exactly(self.input, size, [block])
        if block is None or (block.size < size and stage.drop_remainder):
            return None
        return Block.of_row(stage.combine(block))


class PaddedBatch(Batch):
    padded_shapes: tuple[Any, ...]  # -1 stands for the longest in the batch
    padding_values: tuple[Any, ...]

    def combine(self, block: Block) -> Row:
        triples = zip(block.columns, self.padded_shapes, self.padding_values, strict=True)
        return [_padded(list(blocks.values_of(column)), shape, fill) for column, shape, fill in triples]


def _padded(values: list[Any], wanted: np.ndarray, fill: Any) -> np.ndarray:
    shapes = [value.shape for value in values]
    for shape in shapes:
        if len(shape) != len(wanted):
            raise invalid(
                "All elements in a batch must have the same rank as the padded shape: "
                f"expected rank {len(wanted)} but got an element with rank {len(shape)}."
            )
    longest = [max(sizes) for sizes in zip(*shapes, strict=True)]
    target = [most if size < 0 else size for size, most in zip(wanted.tolist(), longest, strict=True)]
    if any(most > size for size, most in zip(target, longest, strict=True)):
        raise errors.fail(
            errors.DataLossError,
            f"Attempted to pad to a smaller size than the input element: {shape_text(longest)} does not "
            f"fit in {shape_text(target)}.",
        )
    batch = np.full([len(values), *target], fill, values[0].dtype)
    for index, value in enumerate(values):
        corner: Any = (index, *map(slice, value.shape), ...)
        batch[corner] = value
    return batch


class SparseBatch(Batch):
    row_shape: Any  # -1 stands for the longest in the batch

    def combine(self, block: Block) -> Row:
        values, wanted = list(blocks.values_of(block.columns[0])), self.row_shape.tolist()
        for value in values:
            if value.ndim != len(wanted) or any(0 <= w < s for w, s in zip(wanted, value.shape, strict=True)):
                raise errors.fail(
                    errors.DataLossError if value.ndim == len(wanted) else errors.InvalidArgumentError,
                    f"Input element had shape {shape_text(value.shape)} that is incompatible with the row "
                    f"shape {shape_text(wanted)}.",
                )
        longest = [max(sizes) for sizes in zip(*[value.shape for value in values], strict=True)]
        shape = [most if size < 0 else size for size, most in zip(wanted, longest, strict=True)]
        indices = [np.argwhere(np.ones((1, *value.shape), bool)) for value in values]
        for row, each in enumerate(indices):
            each[:, 0] = row
        flat = np.concatenate([np.ravel(value) for value in values])
        return [np.concatenate(indices), flat, np.array([len(values), *shape], np.int64)]


class Unbatch(Transform):
    def cardinality(self) -> int:
        available, structure = self.input.cardinality(), self.input.structure
        sizes = [shape[0] for shape in structure.shapes if shape.rank] if structure.is_dense else []
        size = next((size for size in sizes if size is not None), None)
        if available < 0:
            return available
        return UNKNOWN if size is None else available * size

    def open(self, context: Context) -> Cursor:
        return _UnbatchCursor(self, context)


class _UnbatchCursor(InputCursor):
    def read(self, limit: int) -> Block | None:
        stage = self.stage
        while (block := self.input.read(1)) is not None:
            sizes = {c.shape[1] if type(c) is not list and c.ndim > 1 else -1 for c in block.columns}
            if len(sizes) == 1 and -1 not in sizes and stage.input.structure.is_dense:
                if self.input.held and not stage.effects:
                    self.input.unread(1)
                    block = self.input.read(limit) or block
                count = block.size * sizes.pop()
                slices = Block([c.reshape(count, *c.shape[2:]) for c in block.columns], count)
            else:
                slices = composites.unstack(stage.input.structure, next(iter(block.rows())))
            if slices.size:
                return slices
        return None


class Rebatch(Transform):
    """Batches its input, which has been unbatched, to each of the sizes in turn."""

    batch_sizes: Any
    drop_remainder: bool

    def __post_init__(self) -> None:
        if not self.batch_sizes.size or self.batch_sizes.min() < 0 or not self.batch_sizes.any():
            raise invalid(f"Batch sizes must be 0 or more, and not all 0, but are {self.batch_sizes}.")

    def open(self, context: Context) -> Cursor:
        return _RebatchCursor(self, context)


class _RebatchCursor(InputCursor):
    saved = ("input", "turn")
    turn = 0

    def read(self, limit: int) -> Block | None:
        sizes, structure = np.ravel(self.stage.batch_sizes), self.stage.input.structure
        size = int(sizes[self.turn])
        self.turn = (self.turn + 1) % len(sizes)
        if size == 0:
            return self._empty_batch()
        block = read_exactly(self.input, size, [])
        if block is None or (block.size < size and self.stage.drop_remainder):
            return None
        return Block.of_row(composites.stack(structure, block))

    def _empty_batch(self) -> Block:
        structure = self.stage.input.structure
        if not structure.is_dense:
            raise invalid("`rebatch` makes batches of size 0 only from dense tensors.")
        shapes = [[0, *(size or 0 for size in shape._dims or ())] for shape in structure.shapes]
        return Block.of_row([np.empty(s, d.numpy) for s, d in zip(shapes, structure.dtypes, strict=True)])
