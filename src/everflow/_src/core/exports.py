"""Public names, declared where a symbol is defined.

`tools/generate_api.py` finds the `export(...)` calls without importing anything and writes the
public tree from them, so the names must be string literals.
"""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def export(*names: str) -> Callable[[T], T]:
    """Publishes a definition, or an assigned value, under dotted names such as `"math.add"`."""
    return lambda symbol: symbol
