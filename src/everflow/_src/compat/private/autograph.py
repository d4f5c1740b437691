"""`tensorflow.python.autograph`, whose toolkit for rewriting source we do not have.

Importing TensorFlow Probability imports these modules, for its experimental auto-batching. So they exist,
and each name in them is reported as missing when it is used.
"""

from typing import Any

from everflow._src.core.exports import export


@export(
    "python.autograph.converters.break_statements._find",
    "python.autograph.converters.continue_statements._find",
    "python.autograph.converters.return_statements._find",
    "python.autograph.core.converter._find",
    "python.autograph.pyct.anno._find",
    "python.autograph.pyct.common_transformers.anf._find",
    "python.autograph.pyct.inspect_utils._find",
    "python.autograph.pyct.loader._find",
    "python.autograph.pyct.naming._find",
    "python.autograph.pyct.parser._find",
    "python.autograph.pyct.qual_names._find",
    "python.autograph.pyct.static_analysis.activity._find",
    "python.autograph.pyct.templates._find",
)
def find_nothing(name: str) -> None:
    """These modules have no symbols."""


@export("python.autograph.pyct.transformer.Base")
class Base:
    """Can be subclassed, but not used."""

    def __init__(self, ctx: Any) -> None:
        raise NotImplementedError("everflow does not implement AutoGraph's `pyct.transformer.Base`.")
