"""The places that a staged statement assigns: variables, attributes and items."""

import contextlib
import enum
from collections.abc import Callable, Sequence
from typing import Any

from everflow._src.tracing.autograph.syntax import PREFIX, RETURN_VALUE


class Missing(enum.Enum):
    UNDEFINED = enum.auto()  # the place holds nothing; user code never sees this value
    NOT_RETURNED = enum.auto()  # the function's result before a `return`; nothing will read it


UNDEFINED, NOT_RETURNED = Missing.UNDEFINED, Missing.NOT_RETURNED


class Need(enum.Enum):
    """Whether a place's value is wanted after a conditional, or in a loop's next iteration."""

    NEEDED = enum.auto()
    IF_POSSIBLE = enum.auto()  # only a nested function reads it, and may never be called again
    UNUSED = enum.auto()


class Place:
    name: str
    need = Need.NEEDED

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    @property
    def is_flag(self) -> bool:
        return self.name.startswith(PREFIX) and self.name != RETURN_VALUE

    def __str__(self) -> str:
        return "the return value" if self.name == RETURN_VALUE else f"'{self.name}'"


class Name(Place):
    """A variable, reached through a lambda that reads it: by the lambda's cell, or else its globals."""

    def __init__(self, name: str, reader: Any, need: Need = Need.NEEDED) -> None:
        self.name, self._reader, self.need = name, reader, need

    def get(self) -> Any:
        try:
            return self._reader()
        except NameError:
            return UNDEFINED

    def set(self, value: Any) -> None:
        if self._reader.__closure__:
            (cell,) = self._reader.__closure__
            cell.cell_contents = value
            if value is UNDEFINED:
                del cell.cell_contents
        else:
            (name,) = self._reader.__code__.co_names
            self._reader.__globals__[name] = value
            if value is UNDEFINED:
                del self._reader.__globals__[name]


class Attribute(Place):
    def __init__(self, name: str, owner: Callable[[], Any], attribute: str) -> None:
        self.name, self._owner, self._attribute = name, owner, attribute

    def get(self) -> Any:
        try:
            return getattr(self._owner(), self._attribute)
        except (NameError, AttributeError, LookupError):
            return UNDEFINED

    def set(self, value: Any) -> None:
        if value is self.get():
            return
        if value is UNDEFINED:
            delattr(self._owner(), self._attribute)
        else:
            setattr(self._owner(), self._attribute, value)


class Item(Place):
    def __init__(self, name: str, owner: Callable[[], Any], key: Callable[[], Any]) -> None:
        self.name, self._owner, self._key = name, owner, key

    def get(self) -> Any:
        with contextlib.suppress(NameError, AttributeError, LookupError):
            return self._owner()[self._key()]
        return UNDEFINED

    def set(self, value: Any) -> None:
        if value is self.get():
            return
        if value is UNDEFINED:
            del self._owner()[self._key()]
        else:
            self._owner()[self._key()] = value


class Slot(Place):
    """State of the runtime's own, such as a loop's counter."""

    def __init__(self, description: str, value: Any = UNDEFINED) -> None:
        self.name, self.value = description, value

    def get(self) -> Any:
        return self.value

    def set(self, value: Any) -> None:
        self.value = value

    def __str__(self) -> str:
        return self.name


State = Callable[[], list[Place]]


def read(places: Sequence[Place]) -> list[Any]:
    return [place.get() for place in places]


def write(places: Sequence[Place], values: Sequence[Any]) -> None:
    for place, value in zip(places, values, strict=True):
        place.set(value)
