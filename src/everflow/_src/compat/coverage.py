"""Which of TensorFlow's names everflow has."""

from __future__ import annotations

import functools
import types
from typing import Any

import everflow
from everflow._src.compat.keras import LazyKeras


@functools.cache
def first_missing(name: str) -> str | None:
    """The shortest start of a name such as `tf.math.add` that everflow lacks, or None.

    It looks into modules and classes. What is under `tf.keras` belongs to Keras, which is not imported.
    """
    owner: Any = everflow
    parts = name.split(".")
    for count, part in enumerate(parts[1:], 2):
        is_keras = isinstance(owner, LazyKeras) or parts[: count - 1] == ["tf", "keras"]
        if is_keras or not isinstance(owner, types.ModuleType | type):
            return None
        if not hasattr(owner, part):
            return ".".join(parts[:count])
        owner = getattr(owner, part)
    return None
