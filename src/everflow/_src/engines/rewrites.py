"""Rewrites that specialising applies: for each op type, rules that match a pattern and replace it.

A rule takes a node's new inputs and its attributes, looks at the nodes that made those inputs, and
gives the replacement's outputs, or `NotImplemented` where the pattern is not there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from everflow._src.core.op import Rule
from everflow._src.core.tensor import SymbolicTensor

REWRITES: dict[str, list[Rule]] = {}


def rewrite(*op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for op_type in op_types:
            REWRITES.setdefault(op_type, []).append(rule)
        return rule

    return register


@rewrite("Identity", "StopGradient")
def _drop_passthrough(x: SymbolicTensor, **attrs: Any) -> Any:
    return x
