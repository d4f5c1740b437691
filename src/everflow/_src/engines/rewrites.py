"""Rewrites that specialising applies: for each op type, rules that match a pattern and replace it.

A rule takes a node's new inputs and its attributes, looks at the nodes that made those inputs, and
gives the replacement's outputs, or `NotImplemented` where the pattern is not there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from everflow._src.core.op import Rule, registry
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


@rewrite("MaxPool")
def _pool_before_relu(images: SymbolicTensor, **attrs: Any) -> Any:
    """A relu commutes with a maximum, and after the pool it sees a fraction of the values."""
    relu = images.op
    if relu.type != "Relu":
        return NotImplemented
    return relu.definition(registry["MaxPool"](relu.inputs[0], **attrs))


@rewrite("ReluGrad")
def _mask_before_unpooling(gradient: SymbolicTensor, activations: SymbolicTensor) -> Any:
    """The same move for the gradient, after which nothing needs the relu of the whole image."""
    unpool, relu = gradient.op, activations.op
    if unpool.type != "MaxPoolGrad" or relu.type != "Relu" or unpool.inputs[0] is not activations:
        return NotImplemented
    _, maxima, upstream = unpool.inputs
    # MaxPoolGrad finds the winners again for itself, and reads only the shape of `maxima`.
    return unpool.definition(relu.inputs[0], maxima, registry["ReluGrad"](upstream, maxima), **unpool.attrs)
