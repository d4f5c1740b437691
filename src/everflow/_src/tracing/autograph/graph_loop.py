"""Stages a loop as `tf.while_loop`, with the places that its body assigns as loop variables."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import nest
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Operand, Tensor
from everflow._src.tracing.autograph.state import (
    NOT_RETURNED,
    UNDEFINED,
    Missing,
    Need,
    Place,
    read,
    write,
)
from everflow._src.tracing.autograph.values import (
    as_condition,
    as_graph_value,
    can_pass,
    filler,
    paired_leaves,
)


@dataclasses.dataclass
class LoopOptions:
    """The arguments of `set_loop_options`."""

    parallel_iterations: Any = 10
    swap_memory: Any = False
    maximum_iterations: Any = None
    shape_invariants: Any = ()


class _FirstAssigned(Exception):
    """Tracing the body gave values to variables that had none, so now their types are known."""

    def __init__(self, values: dict["_Variable", Any]) -> None:
        self.values = values


class _Variable:
    """A place in a loop. The leaves that can be tensors are loop variables; the others must not change."""

    def __init__(self, place: Place, options: LoopOptions) -> None:
        self.place = place
        self.declared = [
            shape
            for target, shape in options.shape_invariants
            if (target.name == place.name if isinstance(target, Place) else target is place.get())
        ]
        self._by_identity = [pair for pair in options.shape_invariants if not isinstance(pair[0], Place)]
        self.is_lost = False
        self.start(place.get())

    def start(self, value: Any, like: Any = None) -> None:
        """Sets the value before the loop. Its shapes must hold all through, or else those of `like`."""
        self.initial = value
        leaves = nest.flatten(value)
        self._carried = [self.place.need is not Need.UNUSED and can_pass(leaf) for leaf in leaves]
        self.tensors = [as_graph_value(leaf) for leaf in self._select(leaves)]
        models = self.tensors if like is None else map(as_graph_value, self._select(nest.flatten(like)))
        self.invariants = [x.shape if isinstance(x, Tensor) else None for x in models]
        if self.declared and self.tensors:
            self.invariants = self._select(nest.flatten_up_to(value, self.declared[-1], check_types=False))
        for position, leaf in enumerate(self._select(leaves)):
            for target, shape in self._by_identity:
                if target is leaf:
                    self.invariants[position] = shape
        self.invariants = [TensorShape(x) if isinstance(x, list | tuple) else x for x in self.invariants]

    def _select(self, leaves: Sequence[Any]) -> list[Any]:
        return [leaf for leaf, is_carried in zip(leaves, self._carried, strict=True) if is_carried]

    @property
    def lacks_value(self) -> bool:
        return self.place.need is Need.NEEDED and (self.initial is None or isinstance(self.initial, Missing))

    def enter(self, tensors: Any) -> None:
        """Gives the place its value, taking what it needs from the iterator `tensors`."""
        value = self.initial
        if self.tensors:
            pairs = zip(nest.flatten(value), self._carried, strict=True)
            value = nest.pack_sequence_as(value, [next(tensors) if carried else x for x, carried in pairs])
        self.place.set(value)

    def leave(self) -> list[Any]:
        """The tensors for the next iteration, checked against those that the loop started with."""
        place, value = self.place, self.place.get()
        if not self.tensors and (place.need is not Need.NEEDED or value is self.initial):
            self.is_lost = place.need is Need.IF_POSSIBLE and value is not self.initial
            return []
        if value is None or value is UNDEFINED:
            raise ValueError(
                f"{place} is {'None' if value is None else 'deleted'} at the end of the iteration."
            )
        problem = "does not have the same nested structure after one iteration"
        pairs = paired_leaves(place, self.initial, value, problem)
        for (old, new), is_carried in zip(pairs, self._carried, strict=True):
            if not (can_pass(new) if is_carried else new is old):
                raise TypeError(
                    f"{place} changes in a loop that depends on a tensor, so it must hold tensors, but it is "
                    f"of type {type(old).__name__} before the loop and {type(new).__name__} in it."
                )
        new_leaves = self._select([new for _, new in pairs])
        return list(map(self._checked, self.tensors, new_leaves, self.invariants))

    def _checked(self, old: Any, new: Any, invariant: Any) -> Any:
        new = as_graph_value(new, old)
        if not (isinstance(old, Operand) and isinstance(new, Tensor)):
            return new
        if new.dtype is not old.dtype:  # type: ignore[attr-defined]
            raise TypeError(
                f"{self.place} has dtype {old.dtype.name} before the loop, but dtype {new.dtype.name} after "  # type: ignore[attr-defined]
                "one iteration."
            )
        if isinstance(invariant, TensorShape) and not new.shape.is_subtype_of(invariant):
            raise ValueError(
                f"{self.place} has shape {invariant} before the loop, but shape {new.shape} after one "
                "iteration. Use tf.autograph.experimental.set_loop_options to set shape invariants."
            )
        return new


class GraphLoop:
    def __init__(self, places: list[Place], options: LoopOptions) -> None:
        self._places, self._options = places, options
        self._variables = [_Variable(place, options) for place in places]

    def stage(self, test: Callable[[], Any], body: Callable[[], None], has_run: Callable[[], Any]) -> None:
        """Adds the loop to the graph. `has_run` tells, after it, whether there was any iteration."""
        before = read(self._places)
        uninitialized: list[Place] = []
        while True:
            try:
                results = self._while_loop(test, body)
                break
            except _FirstAssigned as found:
                for variable, value in found.values.items():
                    if variable.initial is not NOT_RETURNED:
                        uninitialized.append(variable.place)
                    variable.start(filler(value), like=value)
            finally:
                write(self._places, before)
        self._enter(results)
        write(lost := [v.place for v in self._variables if v.is_lost], [UNDEFINED] * len(lost))
        if uninitialized:
            names = ", ".join(map(str, uninitialized))
            tf.debugging.Assert(has_run(), [f"The loop must iterate at least once to initialize {names}."])

    def _while_loop(self, test: Callable[[], Any], body: Callable[[], None]) -> Sequence[Any]:
        def loop_test(*tensors: Any) -> Any:
            self._enter(tensors)
            return as_condition(test(), "a while loop")

        def loop_body(*tensors: Any) -> list[Any]:
            self._enter(tensors)
            self._run(body)
            return [tensor for variable in self._variables for tensor in variable.leave()]

        tensors = [tensor for variable in self._variables for tensor in variable.tensors]
        invariants = [shape for variable in self._variables for shape in variable.invariants]
        options = self._options
        return tf.while_loop(
            loop_test,
            loop_body,
            tensors,
            invariants,
            options.parallel_iterations,
            swap_memory=options.swap_memory,
            maximum_iterations=options.maximum_iterations,
        )

    def _enter(self, tensors: Sequence[Any]) -> None:
        remaining = iter(tensors)
        for variable in self._variables:
            variable.enter(remaining)

    def _run(self, body: Callable[[], None]) -> None:
        lacking = [variable for variable in self._variables if variable.lacks_value]
        try:
            body()
        except NameError as error:
            if any(variable.place.name == error.name for variable in lacking):
                raise ValueError(
                    f"'{error.name}' must be defined before the loop, which reads it."
                ) from error
            raise
        values = {variable: variable.place.get() for variable in lacking}
        if assigned := {v: value for v, value in values.items() if value is not v.initial}:
            if any(value is UNDEFINED for value in assigned.values()):
                return  # `leave` reports it
            raise _FirstAssigned(assigned)
