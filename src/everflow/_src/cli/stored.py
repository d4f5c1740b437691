"""What `inspect` and `verify` ask of each kind of stored thing."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any

Report = dict[str, Any]
Advance = Callable[[int], None]


class Stored(abc.ABC):
    """Something on disk. Whatever damage keeps it from being described is raised."""

    kind: str
    path: str

    @classmethod
    @abc.abstractmethod
    def find(cls, path: str) -> list[Callable[[], Stored]]:
        """A way to open each thing of this kind that `path` stands for."""

    @abc.abstractmethod
    def describe(self, shown: int) -> Report:
        """Plain data, with the first `shown` items."""

    @abc.abstractmethod
    def verify(self, advance: Advance) -> Report:
        """Reads everything, telling `advance` of the items read. The report has a list of `problems`."""

    def expected_count(self) -> int | None:
        return None
