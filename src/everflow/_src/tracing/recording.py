"""A subgraph traced again under a tape: what its backward pass needs from it, and that backward pass."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import everflow as tf
from everflow._src.autodiff.gradients import DIFFERENTIABLE, read_handle
from everflow._src.autodiff.rules import Step
from everflow._src.autodiff.tape import Tape, mark_of
from everflow._src.core import dtypes, nest
from everflow._src.core.graph import Const, Graph, Node, Placeholder
from everflow._src.core.handles import Handle
from everflow._src.core.replay import apply_node, replay
from everflow._src.core.tensor import SymbolicTensor, Tensor, handle_of
from everflow._src.ops.indexed_slices import IndexedSlices
from everflow._src.ops.resources import ReadVariableOp
from everflow._src.tracing.subgraphs import add_argument_like, set_outputs

_SHAPE_READERS = frozenset({"Shape", "ShapeN", "Size", "Rank", "TensorListLength"})
_CALLBACKS = frozenset({"EagerPyFunc", "PyFunc"})
_LARGEST_SHAPE_VECTOR = 64


@dataclasses.dataclass(frozen=True)
class Pullback:
    """A `backward` for `record_composite` that says which tensors it reads, and which only for shapes."""

    function: Callable[[list[Any], Sequence[bool]], list[Any]]
    saved: Sequence[Tensor]
    likes: Sequence[Tensor] = ()

    def __call__(self, upstream: list[Any], needs: Sequence[bool]) -> list[Any]:
        return self.function(upstream, needs)


class Backward(NamedTuple):
    graph: Graph  # from the upstream gradients that are present; it captures tensors of the forward graph
    results: list[Any]  # for each input None, a tensor or `IndexedSlices`


class Recording:
    """`graph` computes what the source does. Its user makes outputs of `residuals`, and reads `reads`.

    In a loop, `invariant` marks the inputs that no iteration changes: what follows from those alone is
    computed again by the backward pass, and not kept for each step. `beside` also runs between the steps.
    """

    def __init__(
        self,
        source: Graph,
        watched: Sequence[bool],
        invariant: Sequence[bool] | None = None,
        beside: Sequence[Graph] = (),
    ) -> None:
        self.graph = Graph(source.name)
        self._tape = Tape()
        with self.graph.as_default():
            self.arguments = [add_argument_like(self.graph, old) for old in source.inputs]
            pairs = zip(self.arguments, watched, strict=True)
            self._tape.watched.update(mark_of(x) for x, w in pairs if w and x.dtype in DIFFERENTIABLE)
            with self._tape.recording():
                self.outputs: list[SymbolicTensor] = replay(source, self.arguments)

        self.residuals: list[SymbolicTensor] = []
        self.used: set[int] = set()  # the inputs that the backward pass reads
        self.reads: list[int] = []  # the inputs whose variables it needs as they were during the forward pass
        # How the backward pass gets each tensor: an "input", a "read" or a "residual" by its number,
        # computed "again", or, if only its shape matters, as "zeros" or a residual "like" it.
        self._recipes: dict[int, tuple[str, Any]] = {}
        self._backward: dict[Any, Backward] = {}
        self._written = [handle for graph in (source, *beside) for handle in _written_handles(graph)]
        pairs = zip(self.arguments, invariant or [True] * len(watched), strict=True)
        self._given = {id(x): position for position, (x, is_fixed) in enumerate(pairs) if is_fixed}
        self._invariant = set() if invariant is None else self._invariant_nodes()
        for step in self._steps_to_outputs():
            values, likes = _tensors_for(step)
            for tensor in values:
                self._keep(tensor)
            for tensor in likes:
                self.keep_like(tensor)

    def is_watched(self, tensor: Tensor) -> bool:
        return tensor._mark in self._tape.watched

    def _steps_to_outputs(self) -> Iterator[Step]:
        wanted = {tensor._mark for tensor in self.outputs} - {0}
        for step in reversed(self._tape.steps):
            if not wanted.isdisjoint(step.output_marks):
                wanted.update(filter(None, step.input_marks))
                yield step

    def _is_steady_read(self, node: Node) -> bool:
        """Whether the node reads a variable that nothing here can change. Aliases have like handles."""
        if node.definition is not ReadVariableOp or id(node.inputs[0]) not in self._given:
            return False
        own = node.inputs[0]._handle
        return own is not None and not any(
            other is None or (other.dtype is own.dtype and other.shape.is_compatible_with(own.shape))
            for other in self._written
        )

    def _invariant_nodes(self) -> set[Node]:
        nodes = {tensor.op for tensor in self.arguments if id(tensor) in self._given}
        for node in self.graph.nodes:
            is_pure = node.definition is not Placeholder and not node.stateful and not node.subgraphs
            if (is_pure and all(x.op in nodes for x in node.inputs)) or self._is_steady_read(node):
                nodes.add(node)
        return nodes

    def _keep(self, tensor: Any) -> None:
        pending = [tensor]
        while pending:
            tensor = pending.pop()
            if not self._is_own(tensor) or self._recipes.get(id(tensor), ("like",))[0] not in (
                "like",
                "zeros",
            ):
                continue
            node = tensor.op
            if id(tensor) in self._given:
                self.used.add(self._given[id(tensor)])
                self._recipes[id(tensor)] = ("input", self._given[id(tensor)])
            elif self._is_steady_read(node):
                position = self._given[id(node.inputs[0])]
                self.reads += [] if position in self.reads else [position]
                self._recipes[id(tensor)] = ("read", self.reads.index(position))
            elif node.type in _SHAPE_READERS:
                self._recipes[id(tensor)] = ("again", None)
                for source in node.inputs:
                    self.keep_like(source)
            elif node in self._invariant or _is_trivial(node):
                self._recipes[id(tensor)] = ("again", None)
                pending += node.inputs
            else:
                self._recipes[id(tensor)] = ("residual", len(self.residuals))
                self.residuals.append(tensor)

    def keep_like(self, tensor: Any) -> None:
        """Makes sure that the backward pass can learn the tensor's shape."""
        if not self._is_own(tensor) or id(tensor) in self._recipes:
            return
        is_free = id(tensor) in self._given or tensor.op in self._invariant
        if tensor.dtype is dtypes.variant and not is_free:
            with self.graph.as_default():
                self.residuals.append(tf.zeros_like(tensor))
            self._recipes[id(tensor)] = ("like", len(self.residuals) - 1)
        elif tensor.shape.is_fully_defined() and tensor.dtype not in (dtypes.variant, dtypes.resource):
            self._recipes[id(tensor)] = ("zeros", None)
        else:
            self._keep(tensor)

    def _is_own(self, tensor: Any) -> bool:
        return isinstance(tensor, SymbolicTensor) and tensor.graph is self.graph

    def backward(self, present: Sequence[bool], needs: Sequence[bool]) -> Backward:
        """The backward pass for when the outputs, then the residuals, have gradients where `present`."""
        key = (tuple(present), tuple(needs))
        if key not in self._backward:
            graph = Graph(f"{self.graph.name}_grad", self.graph)
            targets = [y for y, has in zip([*self.outputs, *self.residuals], present, strict=True) if has]
            sources = [x for x, needed in zip(self.arguments, needs, strict=True) if needed]
            with graph.as_default():
                upstream = [add_gradient_argument(graph, target) for target in targets]
                found = iter(self._tape.gradients(targets, upstream, sources))
                results = [next(found) if needed else None for needed in needs]
                set_outputs(graph, flat_gradients(results))
            self._backward[key] = Backward(graph, results)
        return self._backward[key]

    def gradients(self, upstream: Sequence[Any], needs: Sequence[bool], saved: Saved) -> list[Any]:
        """Applies the backward pass in the current context. `upstream` are tensors or None."""
        graph, results = self.backward([g is not None for g in upstream], needs)
        inputs = [*(g for g in upstream if g is not None), *map(saved.value_of, graph.captured)]
        return packed_gradients(results, replay(graph, inputs))


class Saved:
    """Stands for the tensors of one run of a recording's graph, where its backward pass is applied."""

    def __init__(
        self,
        recording: Recording,
        inputs: Sequence[Any] | Mapping[int, Any],
        reads: Sequence[Tensor],
        residual: Callable[[int], Tensor],
    ) -> None:
        self._recipes = recording._recipes
        self._getters = {
            "input": inputs.__getitem__,
            "read": reads.__getitem__,
            "residual": residual,
            "like": residual,
        }
        self._values: dict[int, Tensor] = {}

    def value_of(self, tensor: Any) -> Tensor:
        if not isinstance(tensor, SymbolicTensor):
            return tensor
        pending = [tensor]
        while pending:
            last = pending[-1]
            sources = last.op.inputs if self._recipes.get(id(last)) == ("again", None) else ()
            if missing := [x for x in sources if id(x) not in self._values]:
                pending += missing
            elif id(pending.pop()) not in self._values:
                self._values[id(last)] = self._made(last)
        return self._values[id(tensor)]

    def _made(self, tensor: SymbolicTensor) -> Tensor:
        if id(tensor) not in self._recipes:
            raise TypeError(
                f"A gradient function uses {tensor!r}{tensor.op.where()}, which its op did not save."
            )
        kind, number = self._recipes[id(tensor)]
        if kind == "zeros":
            return tf.broadcast_to(tf.zeros([], tensor.dtype), tensor.shape)
        if kind == "again":
            return apply_node(tensor.op, [self._values[id(x)] for x in tensor.op.inputs])[tensor.value_index]
        return self._getters[kind](number)


def _is_index_like(tensor: Tensor) -> bool:
    count = tensor.shape.num_elements()
    return tensor.dtype.is_integer and count is not None and count <= _LARGEST_SHAPE_VECTOR


def _is_trivial(node: Node) -> bool:
    """Whether to compute it again: the compiler would not know a shape or an index that was kept."""
    if node.definition is Const or (node.type == "Identity" and node.inputs[0].dtype is dtypes.resource):
        return True
    is_pure = bool(node.inputs) and not node.stateful and not node.subgraphs
    return is_pure and all(map(_is_index_like, (*node.inputs, *node.outputs)))


def _written_handles(graph: Graph) -> Iterator[Handle | None]:
    """The handles of the variables that the graph may change, and None if it may change any."""
    for node in graph.nodes if graph.stateful else ():
        for subgraph in node.subgraphs:
            yield from _written_handles(subgraph)
        if node.type in _CALLBACKS:
            yield None
        elif node.definition.stateful and not node.definition.reads_only:
            handles = (x._handle for x in node.inputs if x.dtype is dtypes.resource)
            yield from (handle if isinstance(handle, Handle) else None for handle in handles)


def _tensors_for(step: Step) -> tuple[Sequence[Any], Sequence[Any]]:
    """The tensors whose values a step's gradients may read, and those whose shapes they may."""
    op, plan, backward = step.op, step.plan, step.attrs.get("backward")
    if isinstance(backward, Pullback):
        return backward.saved, backward.likes
    tensors = [*step.inputs, *step.outputs]
    if backward is not None:
        return tensors, ()
    values = [x for x, saved in zip(tensors, [*plan.saves_input, *plan.saves_output], strict=True) if saved]
    asked = plan.asked
    names = {name.removesuffix("_like") for name in asked if name.endswith("_like")}
    if step.attrs.get("resize_if_index_out_of_bounds") is False:
        names.discard("input_handle")  # only a list that may have grown needs its length back
    likes = [step.inputs[i] for i in op.positions(names, len(step.inputs), step.attrs)]
    if op.elementwise and len(step.inputs) > 1:
        likes += [x for x, mark in zip(step.inputs, step.input_marks, strict=True) if mark]
    if any(output.name in names for output in op.outputs) or ("g" in asked and not op.single_output):
        likes += step.outputs
    return values, likes


def add_gradient_argument(graph: Graph, tensor: Tensor) -> SymbolicTensor:
    """An argument for the dense gradient of `tensor`."""
    like = handle_of(tensor) if tensor.dtype is dtypes.resource else tensor
    return graph.add_argument(like.dtype, like.shape, name="gradient")


def _parts(gradient: Any) -> list[Any]:
    if type(gradient) is IndexedSlices:
        return nest.flatten(gradient, expand_composites=True)
    return [] if gradient is None else [gradient]


def flat_gradients(gradients: Sequence[Any]) -> list[Tensor]:
    return [part for gradient in gradients for part in _parts(gradient)]


def packed_gradients(models: Sequence[Any], tensors: Sequence[Tensor]) -> list[Any]:
    """Undoes `flat_gradients`."""
    remaining = iter(tensors)

    def packed(model: Any) -> Any:
        if type(model) is not IndexedSlices:
            return None if model is None else next(remaining)
        return IndexedSlices(
            next(remaining), next(remaining), None if model.dense_shape is None else next(remaining)
        )

    return list(map(packed, models))


def read_variables(recording: Recording, inputs: Sequence[Tensor]) -> list[Tensor]:
    return [read_handle(inputs[position]) for position in recording.reads]


def gradient_shape(tensor: Tensor) -> Tensor:
    """The shape of the dense gradient of a tensor or of a variable's handle."""
    return tf.shape(read_handle(tensor) if tensor.dtype is dtypes.resource else tensor)
