"""`tensorflow.python.autograph`, whose toolkit for rewriting source we do not have.

Importing TensorFlow Probability imports its modules, for its experimental auto-batching. The empty ones
are listed in `compat/internal/absent.py`.
"""

from typing import Any

from everflow._src.core.exports import export


@export("python.autograph.pyct.transformer.Base")
class Base:
    """Can be subclassed, but not used."""

    def __init__(self, ctx: Any) -> None:
        raise NotImplementedError("everflow does not implement AutoGraph's `pyct.transformer.Base`.")
