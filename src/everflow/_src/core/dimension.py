"""`tf.compat.v1.Dimension`: one size of a shape, which may be unknown."""

import operator
from collections.abc import Callable
from typing import Any

from everflow._src.core.exports import export


def as_size(value: Any) -> int | None:
    """Checks one entry of a shape, and returns it as a plain `int` or `None`."""
    if value is None:
        return None
    if isinstance(value, Dimension):
        return value.value
    try:
        size = int(operator.index(value))
    except TypeError:
        raise TypeError(
            "Dimension value must be integer or None or have an __index__ method, "
            f"got value {value!r} with type {type(value).__name__}"
        ) from None
    if size < 0:
        raise ValueError(f"Dimension {size} must be >= 0. Use None for a size that is not known.")
    return size


def _arithmetic(combine: Callable[[int, int], int], reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Dimension", other: Any) -> Any:
        try:
            size = as_size(other)
        except (TypeError, ValueError):
            return NotImplemented
        if self.value is None or size is None:
            return Dimension(None)
        return Dimension(combine(size, self.value) if reflected else combine(self.value, size))

    return method


def _comparison(compare: Callable[[int, int], bool]) -> Callable[..., Any]:
    def method(self: "Dimension", other: Any) -> Any:
        try:
            size = as_size(other)
        except (TypeError, ValueError):
            return NotImplemented
        return None if self.value is None or size is None else compare(self.value, size)

    return method


@export("compat.v1.Dimension")
class Dimension:
    """A size. Arithmetic on an unknown one is unknown, and comparing it gives `None`."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value: int | None = as_size(value)

    def is_compatible_with(self, other: Any) -> bool:
        """Whether the two could be the same size."""
        size = as_size(other)
        return self.value is None or size is None or self.value == size

    def assert_is_compatible_with(self, other: Any) -> None:
        """Raises `ValueError` unless the two could be the same size."""
        if not self.is_compatible_with(other):
            raise ValueError(f"Dimensions {self} and {other} are not compatible")

    def merge_with(self, other: Any) -> "Dimension":
        """Whichever of two compatible sizes is known."""
        self.assert_is_compatible_with(other)
        return Dimension(other if self.value is None else self.value)

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(operator.sub, reflected=True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, reflected=True)
    __mod__ = _arithmetic(operator.mod)
    __rmod__ = _arithmetic(operator.mod, reflected=True)
    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        if self.value is None:
            raise TypeError("An unknown Dimension has no integer value.")
        return self.value

    def __repr__(self) -> str:
        return f"Dimension({self.value})"

    def __str__(self) -> str:
        return "?" if self.value is None else str(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dimension, (self.value,)


@export("compat.dimension_value", "compat.v1.dimension_value")
def dimension_value(dimension: Any) -> Any:
    """The size that a `Dimension` holds; anything else is returned as it is."""
    return dimension.value if isinstance(dimension, Dimension) else dimension
