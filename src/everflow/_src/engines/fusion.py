"""Folds the ops around a tuned product or convolution into its kernel, while a graph is lowered.

Each such op is lowered as a new call of the kernel that does one step more. Nothing else uses the
call before it, so XLA drops that.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from everflow._src.core.graph import Graph, Node
from everflow._src.core.static import static_value
from everflow._src.core.tensor import SymbolicTensor
from everflow._src.kernels import contraction, ffi, matmul, panels
from everflow._src.kernels.contraction import Terms
from everflow._src.kernels.finishing import Finishing, finished
from everflow._src.kernels.plan import Plan, Shape

_UPDATE_SIGNS = {"AssignAddVariableOp": 1.0, "AssignSubVariableOp": -1.0}


class KernelCall(NamedTuple):
    plan: Plan
    inputs: tuple[Any, ...]
    steps: Finishing = Finishing()
    terms: Terms | None = None

    def reading_in_place(self, position: int, source: Any, order: Sequence[int]) -> KernelCall | None:
        """This call on `source`, in place of the input that is its transpose."""
        if self.terms is None:
            return None
        letters = dict(zip((axis % source.ndim for axis in order), self.terms[position], strict=True))
        term = "".join(letters[axis] for axis in range(source.ndim))
        inputs = (source, self.inputs[1]) if position == 0 else (self.inputs[0], source)
        return self._replanned(self.terms._replace(**{Terms._fields[position]: term}), inputs)

    def transposed(self, order: Sequence[int]) -> KernelCall | None:
        if self.terms is None or self.steps[1:] != Finishing()[1:]:
            return None
        term = "".join(self.terms.result[axis] for axis in order)
        return self._replanned(self.terms._replace(result=term), self.inputs)

    def _replanned(self, terms: Terms, inputs: tuple[Any, ...]) -> KernelCall | None:
        plan = contraction.plan_if_quicker(terms, inputs[0].shape, inputs[1].shape)
        return None if plan is None else KernelCall(plan, inputs, self.steps, terms)

    def then(self, operand: Any = None, **step: Any) -> KernelCall | None:
        """This call with one more step, or None if a later step than that is there already."""
        first = min(map(Finishing._fields.index, step))
        if self.steps[first:] != Finishing()[first:]:
            return None
        inputs = self.inputs + (() if operand is None else (operand,))
        return self._replace(inputs=inputs, steps=self.steps._replace(**step))

    def scaled(self, factor: float) -> KernelCall | None:
        # Scaling each part of the sum could hide an overflow, or make one.
        if self.steps[1:] != Finishing()[1:] or not 0 < abs(factor) <= 1:
            return None
        return self._replace(steps=Finishing(self.steps.scale * factor))

    def plus(self, addend: Any, dims: Shape) -> KernelCall | None:
        """`addend` broadcasts to `dims`, the shape that the result has been given."""
        shape = self.plan.output_shape
        if addend.size == math.prod(shape):
            return self.then(addend.reshape(shape), addend=shape)
        trailing = tuple(itertools.dropwhile(lambda size: size == 1, addend.shape))
        is_bias = addend.size == shape[-1] and trailing == dims[len(dims) - len(trailing) :]
        return self.then(addend.reshape(-1), addend=shape[-1:]) if is_bias else None


class Fusions:
    """The tensors of one graph that come straight from a kernel, and have one use."""

    def __init__(self, graph: Graph, nodes: Sequence[Node]) -> None:
        used = (*graph.outputs, *(tensor for node in nodes for tensor in node.inputs))
        self._uses = collections.Counter(map(id, used))
        self._calls: dict[int, KernelCall] = {}

    def note(self, tensor: SymbolicTensor, call: KernelCall) -> None:
        """The tensor holds the call's result, in any shape."""
        if self._uses[id(tensor)] == 1:
            self._calls[id(tensor)] = call

    def lowered(self, node: Node, inputs: Sequence[Any]) -> list[Any] | None:
        """The node's outputs, if it can be folded into the kernel that gave one of its inputs."""
        for position, tensor in enumerate(node.inputs):
            if (call := self._calls.pop(id(tensor), None)) is None:
                continue
            if node.type == "SplitV":
                return self._used_columns(node, call)
            if node.type == "Reshape":
                self.note(node.outputs[0], call._replace(terms=None))
            if node.type == "AddV2" and not self._is_in_memory(node.inputs[1 - position]):
                continue
            longer = _with_step(node, position, inputs, call)
            if longer is None or (plan := finished(longer.plan, longer.steps)) is None:
                continue
            result = ffi.call(plan, *longer.inputs)
            if node.type in _UPDATE_SIGNS:
                inputs[0].value = result.reshape(tensor.shape._dims)
                return []
            self.note(node.outputs[0], longer)
            return [result.reshape(node.outputs[0].shape._dims)]
        return None

    def _is_in_memory(self, tensor: SymbolicTensor) -> bool:
        """Otherwise XLA would compute it inside the sum, which is quicker than storing it for the kernel."""
        return tensor.shape.rank == 1 or not tensor.op.definition.elementwise or self._uses[id(tensor)] > 1

    def _used_columns(self, split: Node, call: KernelCall) -> list[Any] | None:
        """The gradient of a concatenation is often wanted for only one of its parts."""
        product, axis = split.inputs[0].op, static_value(split.inputs[2])
        if product.type != "MatMul" or axis not in (1, -1) or all(self._uses[id(x)] for x in split.outputs):
            return None
        edges = itertools.accumulate((piece.shape[1] for piece in split.outputs), initial=0)
        return [_columns(product, call, start, stop) for start, stop in itertools.pairwise(edges)]


def _columns(product: Node, call: KernelCall, start: int, stop: int) -> Any:
    left, right = call.plan.input_shapes
    if len(right) == 2:  # packed panels are flat
        flips = product.attrs["transpose_a"], product.attrs["transpose_b"]
        return ffi.call(matmul.product(left, right, *flips, range(start, stop)), *call.inputs)
    spare = start % panels.width()
    return ffi.call(panels.product(left, right, range(start - spare, stop)), *call.inputs)[:, spare:]


def _with_step(node: Node, position: int, inputs: Sequence[Any], call: KernelCall) -> KernelCall | None:
    if node.type in _UPDATE_SIGNS:
        scaled = call.scaled(_UPDATE_SIGNS[node.type])
        return scaled and scaled.plus(inputs[0].value, inputs[position].shape)
    if node.type == "Transpose":
        return call.transposed(inputs[1])
    if len(node.outputs) != 1 or node.outputs[0].shape != node.inputs[position].shape:
        return None
    if node.type == "Relu":
        return call.then(rectifies=True)
    if node.type == "ReluGrad" and position == 0:
        return call.then(inputs[1].reshape(call.plan.output_shape), masks=True)
    if node.type == "AddV2" or (
        node.type == "BiasAdd" and position == 0 and node.attrs["data_format"] == "NHWC"
    ):
        return call.plus(inputs[1 - position], inputs[position].shape)
    if node.type == "Mul" or (node.type == "RealDiv" and position == 0):
        number = static_value(node.inputs[1 - position])
        if number is not None and not number.shape and number != 0:
            return call.scaled(float(number) if node.type == "Mul" else 1 / float(number))
    return None
