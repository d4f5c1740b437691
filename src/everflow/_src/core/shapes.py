"""Static shapes, in which any size, or the rank itself, may be unknown."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, overload

import everflow as tf
from everflow._src.core.dimension import Dimension, as_size
from everflow._src.core.exports import export

Dims = tuple[int | None, ...]


def _as_dims(dims: Any) -> Dims | None:
    if isinstance(dims, (tuple, list)):
        return tuple([size if type(size) is int and size >= 0 else as_size(size) for size in dims])
    if dims is None:
        return None
    if isinstance(dims, TensorShape):
        return dims._dims
    if hasattr(dims, "unknown_rank"):  # A TensorShapeProto.
        if dims.unknown_rank:
            return None
        return _as_dims([None if dim.size == -1 else dim.size for dim in dims.dim])
    try:
        sizes = list(dims)
    except TypeError:
        sizes = [dims]
    return _as_dims(sizes)


@export("TensorShape")
class TensorShape:
    """What is known of a tensor's shape before it is computed."""

    __slots__ = ("_dims",)

    def __init__(self, dims: Any) -> None:
        self._dims: Dims | None = _as_dims(dims)

    @staticmethod
    def of(dims: Dims | None) -> "TensorShape":
        """Wraps a tuple of plain sizes without checking it."""
        shape = object.__new__(TensorShape)
        shape._dims = dims
        return shape

    @property
    def rank(self) -> int | None:
        """The number of dimensions, or `None` if that is unknown."""
        return None if self._dims is None else len(self._dims)

    ndims = rank

    @property
    def dims(self) -> list[Dimension] | None:
        """The sizes as `Dimension` objects, or `None` if the rank is unknown."""
        return None if self._dims is None else [Dimension(size) for size in self._dims]

    def as_list(self) -> list[Any]:
        """The sizes, with `None` for each unknown one."""
        if self._dims is None:
            raise ValueError("as_list() is not defined on an unknown TensorShape.")
        return list(self._dims)

    def is_fully_defined(self) -> bool:
        """Whether the rank and every size are known."""
        return self._dims is not None and None not in self._dims

    def num_elements(self) -> int | None:
        """The product of the sizes, or `None` unless all are known."""
        return math.prod(self.as_list()) if self.is_fully_defined() else None

    def is_compatible_with(self, other: Any) -> bool:
        """Whether one tensor could have both shapes."""
        mine, theirs = self._dims, _as_dims(other)
        if mine is None or theirs is None or mine == theirs:
            return True
        return len(mine) == len(theirs) and all(
            a is None or b is None or a == b for a, b in zip(mine, theirs, strict=True)
        )

    def merge_with(self, other: Any) -> "TensorShape":
        """All that is known from two compatible shapes."""
        other = as_shape(other)
        if self._dims is None:
            return other
        if other._dims is None:
            return self
        if not self.is_compatible_with(other):
            raise ValueError(f"Shapes {self} and {other} are not compatible")
        pairs = zip(self._dims, other._dims, strict=True)
        return TensorShape.of(tuple(b if a is None else a for a, b in pairs))

    def most_specific_compatible_shape(self, other: Any) -> "TensorShape":
        """What two shapes have in common."""
        mine, theirs = self._dims, _as_dims(other)
        if mine is None or theirs is None or len(mine) != len(theirs):
            return TensorShape.of(None)
        return TensorShape.of(tuple(a if a == b else None for a, b in zip(mine, theirs, strict=True)))

    def is_subtype_of(self, other: Any) -> bool:
        """Whether every tensor of this shape also fits `other`."""
        return isinstance(other, TensorShape) and self.most_specific_compatible_shape(other) == other

    def most_specific_common_supertype(self, others: Sequence[Any]) -> "TensorShape | None":
        """What this shape and all of `others` have in common."""
        common = self
        for other in others:
            if not isinstance(other, TensorShape):
                return None
            common = common.most_specific_compatible_shape(other)
        return common

    def concatenate(self, other: Any) -> "TensorShape":
        """These sizes followed by those of `other`."""
        theirs = _as_dims(other)
        return TensorShape.of(None if self._dims is None or theirs is None else self._dims + theirs)

    def with_rank(self, rank: int | None) -> "TensorShape":
        """This shape, knowing that it has `rank` dimensions."""
        if rank is None:
            return self
        self.assert_has_rank(rank)
        return TensorShape.of((None,) * rank) if self._dims is None else self

    def with_rank_at_least(self, rank: int) -> "TensorShape":
        """This shape, unless it is known to have fewer than `rank` dimensions."""
        if self._dims is not None and len(self._dims) < rank:
            raise ValueError(f"Shape {self} must have rank at least {rank}")
        return self

    def with_rank_at_most(self, rank: int) -> "TensorShape":
        """This shape, unless it is known to have more than `rank` dimensions."""
        if self._dims is not None and len(self._dims) > rank:
            raise ValueError(f"Shape {self} must have rank at most {rank}")
        return self

    def assert_has_rank(self, rank: int) -> None:
        """Raises `ValueError` if the rank is known and is not `rank`."""
        if self._dims is not None and len(self._dims) != rank:
            raise ValueError(f"Shape {self} must have rank {rank}")

    def assert_same_rank(self, other: Any) -> None:
        """Raises `ValueError` if both ranks are known and differ."""
        other = as_shape(other)
        if self and other and len(self) != len(other):
            raise ValueError(f"Shapes {self} and {other} must have the same rank")

    def assert_is_compatible_with(self, other: Any) -> None:
        """Raises `ValueError` unless one tensor could have both shapes."""
        if not self.is_compatible_with(other):
            raise ValueError(f"Shapes {self} and {other} are incompatible")

    def assert_is_fully_defined(self) -> None:
        """Raises `ValueError` if anything about the shape is unknown."""
        if not self.is_fully_defined():
            raise ValueError(f"Shape {self} is not fully defined")

    @overload
    def __getitem__(self, key: slice) -> "TensorShape": ...
    @overload
    def __getitem__(self, key: int) -> Any: ...
    def __getitem__(self, key: int | slice) -> Any:
        if not isinstance(key, slice):
            return None if self._dims is None else self._dims[key]
        if self._dims is not None:
            return TensorShape.of(self._dims[key])
        if key.step is not None:
            raise ValueError("A shape of unknown rank cannot be sliced with a step.")
        start = key.start or 0
        if key.stop is None or start < 0 or key.stop < 0:
            return self
        return TensorShape.of((None,) * (key.stop - start))

    def __len__(self) -> int:
        if self._dims is None:
            raise ValueError("Cannot take the length of shape with unknown rank.")
        return len(self._dims)

    def __iter__(self) -> Iterator[Any]:
        if self._dims is None:
            raise ValueError("Cannot iterate over a shape with unknown rank.")
        return iter(self._dims)

    def __bool__(self) -> bool:
        return self._dims is not None

    def __add__(self, other: Any) -> "TensorShape":
        return self.concatenate(other)

    def __radd__(self, other: Any) -> "TensorShape":
        return as_shape(other).concatenate(self)

    def __eq__(self, other: object) -> bool:
        if type(other) is TensorShape:
            return self._dims == other._dims
        try:
            return self._dims == _as_dims(other)
        except TypeError:
            return NotImplemented

    def __hash__(self) -> int:
        return hash(self._dims)

    def as_proto(self) -> Any:
        """The `TensorShapeProto`, in which an unknown size is -1."""
        sizes = [{"size": -1 if size is None else size} for size in self._dims or ()]
        return tf.compat.v1.AttrValue(shape={"dim": sizes, "unknown_rank": self._dims is None}).shape

    def __repr__(self) -> str:
        return f"TensorShape({None if self._dims is None else list(self._dims)})"

    def __str__(self) -> str:
        return "<unknown>" if self._dims is None else str(self._dims)

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorShape, (self._dims,)


def as_shape(shape: Any) -> TensorShape:
    """`shape` itself if it is a `TensorShape`, and otherwise one made from it."""
    return shape if isinstance(shape, TensorShape) else TensorShape(shape)


@export("compat.dimension_at_index", "compat.v1.dimension_at_index")
def dimension_at_index(shape: TensorShape, index: int) -> Dimension:
    """One size of `shape`, as a `Dimension`."""
    return Dimension(shape[index])


def broadcast_shapes(a: Any, b: Any) -> TensorShape:
    """The shape of an elementwise result. Raises `ValueError` if no sizes could make the two fit."""
    left, right = _as_dims(a), _as_dims(b)
    if left is None or right is None:
        return TensorShape.of(None)
    if left == right:
        return TensorShape.of(left)
    sizes = []
    for x, y in itertools.zip_longest(reversed(left), reversed(right), fillvalue=1):
        if x == 1 or (x is None and y != 1):
            sizes.append(y)
        elif y == 1 or y is None or x == y:
            sizes.append(x)
        else:
            raise ValueError(
                f"Dimensions must be equal, but are {x} and {y}. "
                f"Incompatible shapes for broadcasting: {left} and {right}."
            )
    return TensorShape.of(tuple(reversed(sizes)))
