"""`from_generator`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from everflow._src.core import dtypes, errors, nest
from everflow._src.core.conversion import convert_to_tensor, to_array
from everflow._src.core.specs import TensorSpec
from everflow._src.core.tensor import Operand
from everflow._src.data.blocks import Block, Row
from everflow._src.data.stage import Context, Cursor, Effects, Stage
from everflow._src.data.structure import Structure
from everflow._src.tracing.callbacks import user_code

_END = object()


class Generator(Stage):
    """With `casts`, as for `output_types`, values are cast as NumPy would and not merely converted."""

    generator: Any
    arguments: tuple[Any, ...]
    casts: bool

    own_effects = Effects.WRITES

    def open(self, context: Context) -> Cursor:
        return _GeneratorCursor(self, context)


class _GeneratorCursor(Cursor):
    """A restored cursor runs the generator again, and drops the elements that it had given."""

    saved = ("position", "failed")
    position = 0
    failed = False
    _items: Iterator[Any] | None = None

    def read(self, limit: int) -> Block | None:
        if self.failed:
            return None
        self.failed = True  # until the user's code has come back without an error
        if self._items is None:
            self._items = self._replayed()
        with user_code():
            item = next(self._items, _END)
            self.failed = False
            if item is _END:
                return None
            self.position += 1
            try:
                return Block.of_row(_components(self.stage.structure, item, self.stage.casts))
            except (TypeError, ValueError, OverflowError, AttributeError) as error:
                raise TypeError(
                    f"`generator` yielded an element that does not match {self.stage.structure}. "
                    f"{error} The element was {item!r:.500}."
                ) from error

    def _replayed(self) -> Iterator[Any]:
        with user_code():
            arguments = [value.copy() if value.shape else value[()] for value in self.stage.arguments]
            items = iter(self.stage.generator(*arguments))
            replayed = sum(1 for _ in itertools.islice(items, self.position))
        if replayed < self.position:
            raise errors.fail(
                errors.FailedPreconditionError,
                f"The iterator was saved after {self.position} elements of its generator, "
                f"which now gives only {replayed}.",
            )
        return items

    def close(self) -> None:
        self._items = None


def _components(structure: Structure, item: Any, casts: bool) -> Row:
    if isinstance(structure.spec, TensorSpec):
        return (_dense(structure.spec, item, casts),)
    row = []
    leaves = nest.flatten_up_to(structure.spec, item, check_types=False)
    for spec, leaf in zip(structure.leaves, leaves, strict=True):
        if isinstance(spec, TensorSpec):
            row.append(_dense(spec, leaf, casts))
        elif leaf is not None or spec.value_type is not type(None):
            if hasattr(leaf, "_type_spec") and not spec.is_compatible_with(leaf):
                raise TypeError(f"It has {leaf._type_spec} where {spec} was expected.")
            row += [part._value for part in spec._to_tensor_list(leaf)]
    return row


def _dense(spec: TensorSpec, leaf: Any, casts: bool) -> Any:
    if casts and spec.dtype is not dtypes.string:
        value = np.array(leaf, spec.dtype.numpy)
    elif isinstance(leaf, Operand | list | tuple):
        value = convert_to_tensor(leaf, spec.dtype)._value
    else:
        value = to_array(leaf, spec.dtype)
    if value.shape != spec.shape._dims and not spec.shape.is_compatible_with(value.shape):
        raise ValueError(f"It has shape {value.shape} where shape {spec.shape} was expected.")
    return value
