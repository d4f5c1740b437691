"""`compat.v1.lookup`: tables that a session fills when their initializers are run."""

from __future__ import annotations

from typing import Any

from everflow._src.core.exports import export
from everflow._src.ops import lookup


@export("compat.v1.lookup.StaticHashTable")
class StaticHashTable(lookup.StaticHashTable):
    """A table that never changes. In a graph it is empty until its `initializer` has run."""

    @property
    def initializer(self) -> Any:
        return self._init_op


@export("compat.v1.lookup.StaticVocabularyTable")
class StaticVocabularyTable(lookup.StaticVocabularyTable):
    """A vocabulary with buckets for unknown keys. In a graph it is empty until its `initializer` has run."""

    @property
    def initializer(self) -> Any:
        return getattr(self._table, "_init_op", None)
