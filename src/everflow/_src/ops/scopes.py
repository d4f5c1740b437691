"""Name scopes: prefixes for the names of ops and variables."""

from __future__ import annotations

import re
import threading

from everflow._src.core.exports import export
from everflow._src.core.state import state

_VALID_AT_ROOT = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\\/>-]*")
_VALID_INSIDE = re.compile(r"[A-Za-z0-9_.\\/>-]*")


class _Enclosing(threading.local):
    """The prefixes to return to. They are kept by thread, as threads share a module's scope."""

    def __init__(self) -> None:
        self.prefixes: list[str] = []


_enclosing = _Enclosing()


@export("name_scope")
class name_scope:
    """A block in which names start with `name/`. A name that ends in a slash replaces the whole prefix."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise ValueError(f"name for name_scope must be a string, got {name!r}.")
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def __enter__(self) -> str:
        name, outer, graph = self._name, state.name_scope, state.graph
        if graph is not None and name and not (_VALID_INSIDE if outer else _VALID_AT_ROOT).fullmatch(name):
            raise ValueError(
                f"'{name}' is not a valid scope name. Use letters, digits and `_.-/>`, "
                "and start an outermost scope with a letter, a digit or a dot."
            )
        if not name or name[-1] == "/":
            prefix = name
        else:
            prefix = f"{outer}{name}/" if graph is None else f"{graph.unique_name(name)}/"
        _enclosing.prefixes.append(outer)
        state.name_scope = prefix
        return prefix

    def __exit__(self, *error: object) -> None:
        state.name_scope = _enclosing.prefixes.pop()


@export("get_current_name_scope")
def get_current_name_scope() -> str:
    """The prefix of the enclosing name scopes, without its last slash."""
    return state.name_scope.rstrip("/")
