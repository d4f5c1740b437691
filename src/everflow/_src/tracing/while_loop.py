"""`tf.while_loop`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import Graph
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import CompositeTensor, TensorSpec, TypeSpec
from everflow._src.core.state import state
from everflow._src.core.tensor import Tensor, handle_of
from everflow._src.ops.indexed_slices import IndexedSlices, IndexedSlicesSpec
from everflow._src.tracing import control_rules  # noqa: F401
from everflow._src.tracing.control_ops import emit_loop
from everflow._src.tracing.structures import as_leaf, component_specs, components, from_components, spec_of
from everflow._src.tracing.subgraphs import loosened, set_outputs


@export("while_loop")
def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Replaces `loop_vars` by `body(*loop_vars)` for as long as `cond(*loop_vars)` holds.

    Iterations run one after another, so `parallel_iterations` and `swap_memory` change nothing.
    """
    if not callable(cond) or not callable(body):
        raise TypeError(f"`cond` and `body` must be callable, got {cond!r} and {body!r}.")
    if parallel_iterations < 1:
        raise TypeError(f"`parallel_iterations` must be a positive integer, got {parallel_iterations}.")
    if maximum_iterations is not None:
        maximum_iterations = convert_to_tensor(maximum_iterations)
        if maximum_iterations.shape.rank not in (0, None):
            raise ValueError(f"`maximum_iterations` must be a scalar, got shape {maximum_iterations.shape}.")
    if state.graph is None:
        return _run_eagerly(cond, body, loop_vars, maximum_iterations)
    loop = _TracedLoop(loop_vars, shape_invariants, maximum_iterations)
    result = loop.emit(cond, body, name or "while", parallel_iterations)
    return result if back_prop else nest.map_structure(_without_gradient, result)


def _without_gradient(leaf: Any) -> Any:
    return None if leaf is None else tf.stop_gradient(leaf)


def _next_values(result: Any, loop_vars: Any) -> Any:
    """The body's result, checked. A single loop variable may come back bare."""
    if not isinstance(result, list | tuple) or (
        len(loop_vars) == 1 and len(result) != 1 and nest.is_nested(loop_vars[0])
    ):
        result = [result]
    nest.assert_same_structure(list(loop_vars), list(result), check_types=False)
    return result


def _run_eagerly(cond: Any, body: Any, loop_vars: Any, maximum_iterations: Any) -> Any:
    if not len(loop_vars):
        raise ValueError("`loop_vars` must be provided.")
    remaining = float("inf") if maximum_iterations is None else int(maximum_iterations)
    while cond(*loop_vars) and remaining > 0:
        loop_vars = _next_values(body(*loop_vars), loop_vars)
        remaining -= 1
    return nest.map_structure(as_leaf, loop_vars)


def _invariant_spec(leaf: Any, invariant: Any) -> TypeSpec | None:
    """The spec that a loop variable has in every iteration."""
    spec = spec_of(leaf)
    if spec is None or hasattr(leaf, "_sized_spec"):
        return spec
    if isinstance(invariant, TypeSpec):
        if not invariant.is_compatible_with(leaf):
            raise TypeError(f"The shape invariant {invariant!r} is not compatible with {leaf!r}.")
        return invariant
    if invariant is None:
        return spec
    if not isinstance(invariant, TensorShape):
        raise TypeError(f"A shape invariant must be a TypeSpec, a TensorShape or None, got {invariant!r}.")
    if isinstance(leaf, Tensor):
        return TensorSpec(invariant, leaf.dtype)
    if isinstance(spec, IndexedSlicesSpec):
        _, dtype, indices_dtype, shape_dtype, _ = spec._serialize()
        dense_shape = TensorShape([None]).concatenate(invariant[1:])
        return IndexedSlicesSpec(dense_shape, dtype, indices_dtype, shape_dtype, invariant[:1])
    return leaf._shape_invariant_to_type_spec(invariant)


class _TracedLoop:
    """The loop variables as flat tensors. With `maximum_iterations`, a counter comes last."""

    def __init__(self, loop_vars: Any, shape_invariants: Any, limit: Tensor | None) -> None:
        self._structure = loop_vars
        self._limit = limit
        self._leaves = [as_leaf(value) for value in nest.flatten(loop_vars)]
        invariants: list[Any] = [None] * len(self._leaves)
        if shape_invariants is not None:
            nest.assert_same_structure(loop_vars, shape_invariants, check_types=False)
            invariants = nest.flatten(shape_invariants)
        self._specs = list(map(_invariant_spec, self._leaves, invariants))
        self._initial = components(self._leaves)
        self._likes = component_specs(self._specs)
        for tensor, like in zip(self._initial, self._likes, strict=True):
            if not tensor.shape.is_compatible_with(like.shape):
                raise ValueError(
                    f"The shape invariant {like.shape} is not compatible with the initial shape "
                    f"{tensor.shape} of its loop variable."
                )

    def emit(self, cond: Any, body: Any, name: str, parallel_iterations: int) -> Any:
        test, step = Graph(f"{name}_cond", state.graph), Graph(f"{name}_body", state.graph)
        with test.as_default():
            holds = convert_to_tensor(cond(*self._enter(test)))
            if holds.shape.rank != 0:
                holds = tf.squeeze(holds)
            if self._limit is not None:
                holds = tf.logical_and(test.arguments[-1] < self._limit, holds)
            set_outputs(test, [holds])
        with step.as_default():
            result = _next_values(body(*self._enter(step)), self._structure)
            leaves = list(map(_like_before, nest.flatten(result), self._leaves))
            counter = [] if self._limit is None else [step.arguments[-1] + 1]
            set_outputs(step, [*components(leaves), *counter])
        self._check(step.outputs)
        start = [] if self._limit is None else [tf.zeros([], self._limit.dtype)]
        outputs = emit_loop(
            test, step, [*self._initial, *start], name, parallel_iterations=parallel_iterations
        )
        specs = [
            spec.after_loop(leaf._sized_spec) if hasattr(spec, "after_loop") else spec  # type: ignore[union-attr]
            for spec, leaf in zip(self._specs, leaves, strict=True)
        ]
        return nest.pack_sequence_as(self._structure, from_components(specs, outputs[: len(self._initial)]))

    def _enter(self, graph: Graph) -> Any:
        arguments = [
            graph.add_argument(like.dtype, like.shape, loosened(handle_of(tensor)))
            for tensor, like in zip(self._initial, self._likes, strict=True)
        ]
        if self._limit is not None:
            graph.add_argument(self._limit.dtype, TensorShape([]), name="loop_counter")
        return nest.pack_sequence_as(self._structure, from_components(self._specs, arguments))

    def _check(self, outputs: Sequence[Tensor]) -> None:
        for before, like, after in zip(self._initial, self._likes, outputs, strict=False):
            label = getattr(before, "name", "constant")
            if after.dtype is not before.dtype:
                raise TypeError(
                    f"Loop variable `{label}` enters the loop with type {before.dtype.name}, but has type "
                    f"{after.dtype.name} after one iteration. Use `tf.cast` to keep it the same."
                )
            if after.dtype is not dtypes.variant and not after.shape.is_subtype_of(like.shape):
                raise ValueError(
                    f"Input tensor `{label}` enters the loop with shape {like.shape}, but has shape "
                    f"{after.shape} after one iteration. To allow the shape to vary across iterations, use "
                    "the `shape_invariants` argument of tf.while_loop to specify a less-specific shape."
                )


def _like_before(value: Any, before: Any) -> Any:
    """A loop variable's next value, as the same kind of thing as its first."""
    if isinstance(before, Tensor) and type(value) is IndexedSlices:
        return convert_to_tensor(value)
    leaf = as_leaf(value, before.dtype if isinstance(before, Tensor) else None)
    is_composite = isinstance(before, CompositeTensor)
    if (leaf is None) != (before is None) or isinstance(leaf, CompositeTensor) != is_composite:
        raise ValueError(
            f"A loop variable enters the loop as {before!r}, but is {leaf!r} after one iteration."
        )
    if is_composite and not _is_same_kind(leaf, before):
        raise ValueError(
            f"A loop variable changes from {spec_of(before)} to {spec_of(leaf)} in one iteration."
        )
    return leaf


def _is_same_kind(leaf: Any, before: Any) -> bool:
    """Whether two composites differ at most in their tensors."""
    if type(leaf) is type(before) and isinstance(before, IndexedSlices | tf.TensorArray):
        return len(components([leaf])) == len(components([before]))
    return before._type_spec.most_specific_common_supertype([leaf._type_spec]) is not None
