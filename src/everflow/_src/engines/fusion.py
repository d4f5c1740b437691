"""Folds the ops that follow a tuned product or convolution into its kernel, while a graph is lowered.

Each such op is lowered as a new call of the kernel that does one step more. Nothing else uses the
call before it, so XLA drops that.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from everflow._src.core.graph import Graph, Node
from everflow._src.core.static import static_value
from everflow._src.core.tensor import SymbolicTensor
from everflow._src.kernels import ffi, matmul
from everflow._src.kernels.finishing import Finishing, finished
from everflow._src.kernels.plan import Plan

_UPDATE_SIGNS = {"AssignAddVariableOp": 1.0, "AssignSubVariableOp": -1.0}


class KernelCall(NamedTuple):
    plan: Plan
    inputs: tuple[Any, ...]
    steps: Finishing = Finishing()

    def then(self, operand: Any = None, **step: Any) -> KernelCall | None:
        """This call with one more step, or None if a later step than that is there already."""
        first = min(map(Finishing._fields.index, step))
        if self.steps[first:] != Finishing()[first:]:
            return None
        return KernelCall(
            self.plan, self.inputs + (() if operand is None else (operand,)), self.steps._replace(**step)
        )

    def scaled(self, factor: float) -> KernelCall | None:
        # Scaling each part of the sum could hide an overflow, or make one.
        if self.steps[1:] != Finishing()[1:] or not 0 < abs(factor) <= 1:
            return None
        return self._replace(steps=Finishing(self.steps.scale * factor))

    def plus(self, addend: Any) -> KernelCall | None:
        shape = self.plan.output_shape
        if addend.size == math.prod(shape):
            return self.then(addend.reshape(shape), addend=shape)
        is_bias = addend.shape[-1:] == shape[-1:] == (addend.size,)
        return self.then(addend.reshape(-1), addend=shape[-1:]) if is_bias else None


class Fusions:
    """The tensors of one graph that come straight from a kernel, and have one use."""

    def __init__(self, graph: Graph, nodes: Sequence[Node]) -> None:
        used = (*graph.outputs, *(tensor for node in nodes for tensor in node.inputs))
        self._uses = collections.Counter(map(id, used))
        self._calls: dict[int, KernelCall] = {}

    def note(self, tensor: SymbolicTensor, call: KernelCall) -> None:
        """The tensor holds the call's result, with the same last axis."""
        if self._uses[id(tensor)] == 1:
            self._calls[id(tensor)] = call

    def lowered(self, node: Node, inputs: Sequence[Any]) -> list[Any] | None:
        """The node's outputs, if it can be folded into the kernel that gave one of its inputs."""
        for position, tensor in enumerate(node.inputs):
            if (call := self._calls.pop(id(tensor), None)) is None:
                continue
            if node.type == "SplitV":
                return self._used_columns(node, call)
            if node.type == "Reshape" and node.outputs[0].shape[-1:] == tensor.shape[-1:]:
                self.note(node.outputs[0], call)
            if node.type == "AddV2" and not self._is_in_memory(node.inputs[1 - position]):
                continue
            longer = _with_step(node, position, inputs, call)
            if longer is None or (plan := finished(longer.plan, longer.steps)) is None:
                continue
            result = ffi.call(plan, *longer.inputs).reshape(tensor.shape._dims)
            if node.type in _UPDATE_SIGNS:
                inputs[0].value = result
                return []
            self.note(node.outputs[0], longer)
            return [result]
        return None

    def _is_in_memory(self, tensor: SymbolicTensor) -> bool:
        """Otherwise XLA would compute it inside the sum, which is quicker than storing it for the kernel."""
        return tensor.shape.rank == 1 or not tensor.op.definition.elementwise or self._uses[id(tensor)] > 1

    def _used_columns(self, split: Node, call: KernelCall) -> list[Any] | None:
        """The gradient of a concatenation is often wanted for only one of its parts."""
        product, axis = split.inputs[0].op, static_value(split.inputs[2])
        if product.type != "MatMul" or axis not in (1, -1) or all(self._uses[id(x)] for x in split.outputs):
            return None
        flips = product.attrs["transpose_a"], product.attrs["transpose_b"]
        (a, b), pieces, start = call.plan.input_shapes, [], 0
        for piece in split.outputs:
            columns = range(start, start + piece.shape[1])
            pieces.append(ffi.call(matmul.product(a, b, *flips, columns), *call.inputs))
            start = columns.stop
        return pieces


def _with_step(node: Node, position: int, inputs: Sequence[Any], call: KernelCall) -> KernelCall | None:
    if node.type in _UPDATE_SIGNS:
        scaled = call.scaled(_UPDATE_SIGNS[node.type])
        return scaled and scaled.plus(inputs[0].value)
    if len(node.outputs) != 1 or node.outputs[0].shape != node.inputs[position].shape:
        return None
    if node.type == "Relu":
        return call.then(rectifies=True)
    if node.type == "ReluGrad" and position == 0:
        return call.then(inputs[1].reshape(call.plan.output_shape), masks=True)
    if node.type == "AddV2" or (
        node.type == "BiasAdd" and position == 0 and node.attrs["data_format"] == "NHWC"
    ):
        return call.plus(inputs[1 - position])
    if node.type == "Mul":
        factor = static_value(node.inputs[1 - position])
        return None if factor is None or factor.shape else call.scaled(float(factor))
    return None
