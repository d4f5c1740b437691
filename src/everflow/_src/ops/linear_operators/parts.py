"""The base of the built-in operators, whose shapes follow from those of their parts."""

from __future__ import annotations

import abc
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import everflow as tf
from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dimension import Dimension
from everflow._src.core.shapes import TensorShape, broadcast_shapes
from everflow._src.ops.linear_operators.base import LinearOperator
from everflow._src.ops.modules import Module
from everflow._src.ops.stacks import common_shape, extended, leading_shape, size_of
from everflow._src.ops.variables import Variable

Measure = Callable[[Any, int], Any]
"""Gives the size of an axis of a tensor or an operator: as a `Dimension`, or else for use in ops."""


def is_reference(value: Any) -> bool:
    """Whether `value` is a variable, or a module that stands for a tensor computed from some."""
    is_deferred = isinstance(value, Module) and hasattr(value, "dtype") and hasattr(value, "shape")
    return is_deferred or isinstance(value, Variable)


def as_part(value: Any, name: str, least_rank: int = 0) -> Any:
    """A tensor. A reference stays as it is, to be read at each use."""
    part = value if is_reference(value) else convert_to_tensor(value, name=name)
    if part.shape.rank is not None and part.shape.rank < least_rank:
        raise ValueError(f"`{name}` must have at least {least_rank} dimensions, got the shape {part.shape}.")
    return part


def as_operators(operators: Iterable[Any]) -> list[Any]:
    """One or more operators of one dtype, as a list."""
    if isinstance(operators, LinearOperator) or tf.is_tensor(operators):
        raise TypeError(f"`operators` must be an iterable of operators, got {operators!r}.")
    listed = list(operators)
    if not listed:
        raise ValueError("`operators` must be a non-empty list, of >=1 operators.")
    if len({item.dtype for item in listed}) > 1:
        found = ", ".join(f"{item.name}: {item.dtype.name}" for item in listed)
        raise TypeError(f"All the operators must have the same dtype, got {found}.")
    return listed


def total(values: Iterable[Any]) -> Any:
    """The sum. Some logarithms of determinants are real though their operator is complex."""
    terms = list(values)
    widest = max((term.dtype for term in terms), key=lambda dtype: dtype.is_complex)
    return functools.reduce(operator.add, [tf.cast(term, widest) for term in terms])


def product(values: Iterable[Any]) -> Any:
    return functools.reduce(operator.mul, values)


def static_size(part: Any, axis: int) -> Dimension:
    return Dimension(part.shape[axis])


def dynamic_size(part: Any, axis: int) -> Any:
    if isinstance(part, LinearOperator) and part.shape[axis] is None:
        return part.shape_tensor()[axis]
    return size_of(part, axis)


class Assembled(LinearOperator):
    """An operator whose batch is the broadcast of its parts' batches."""

    _part_ranks: ClassVar[Any]
    """By parameter, the number of axes that follow the batch's; 0 for an operator."""

    _other_fields: tuple[str, ...] = ()

    @abc.abstractmethod
    def _sides(self, measure: Measure) -> list[Any]:
        """The numbers of rows and columns."""

    def _parts(self) -> Iterator[tuple[Any, int]]:
        for name, rank in self._part_ranks.items():
            value = getattr(self, name)
            for part in nest.flatten(value) if isinstance(value, list) else [value]:
                if part is not None:
                    yield part, 2 if isinstance(part, LinearOperator) else rank

    def _shape(self) -> TensorShape:
        batches = [part.shape[:-rank] if rank else part.shape for part, rank in self._parts()]
        return functools.reduce(broadcast_shapes, batches).concatenate(self._sides(static_size))

    def _shape_tensor(self) -> Any:
        batches = [
            part.batch_shape_tensor() if isinstance(part, LinearOperator) else leading_shape(part, rank)
            for part, rank in self._parts()
        ]
        return convert_to_tensor(extended(common_shape(batches), *self._sides(dynamic_size)), dtypes.int32)

    def _filled(self, value: Any, *sizes: Any) -> Any:
        """`value` for each matrix, repeated over further axes of `sizes`."""
        return tf.broadcast_to(tf.cast(value, self.dtype), extended(self.batch_shape_tensor(), *sizes))

    @property
    def _composite_tensor_fields(self) -> tuple[str, ...]:
        return (*self._part_ranks, *self._other_fields)

    @property
    def _experimental_parameter_ndims_to_matrix_ndims(self) -> Any:
        return {
            name: nest.map_structure(lambda _, rank=rank: rank, getattr(self, name))
            for name, rank in self._part_ranks.items()
        }
