"""What TensorFlow 1's optimisers share."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.state import init_scope, overridden, state
from everflow._src.core.trackable import Trackable
from everflow._src.ops.indexed_slices import IndexedSlices
from everflow._src.v1 import variable_scopes
from everflow._src.v1.default_graph import add_to_collection, get_collection_ref, graph_of
from everflow._src.v1.keys import GraphKeys
from everflow._src.v1.partitions import slice_info
from everflow._src.v1.variables import Variable, base_name, trainable_variables


def make_slot(primary: Any, suffix: str, first_value: Callable[[], Any]) -> Any:
    """A variable that goes with `primary`, named after it."""
    with init_scope():
        scope = variable_scopes.get_variable_scope()
        name = scope.full_name(f"{base_name(primary)}/{suffix}")
        with overridden(name_scope=""):
            slot: Any = Variable(first_value, trainable=False, name=name, dtype=primary.dtype)
    if (part := slice_info(primary)) is not None and slot.shape == primary.shape:
        ending = base_name(slot).rpartition(base_name(primary))[2]
        slot._save_slice_info = dataclasses.replace(part, full_name=part.full_name + ending)
    return slot


def filled_like(variable: Any, value: Any) -> Callable[[], Any]:
    def make() -> Any:
        shape = variable.shape if variable.shape.is_fully_defined() else tf.shape(variable.initial_value)
        return tf.fill(shape, tf.constant(value, variable.dtype))

    return make


@export("compat.v1.train.Optimizer")
class Optimizer(Trackable):
    """Turns gradients into updates of variables. A subclass gives `_resource_apply_dense` and its kin."""

    GATE_NONE, GATE_OP, GATE_GRAPH = 0, 1, 2

    def __init__(self, use_locking: bool, name: str) -> None:
        if not name:
            raise ValueError("Must specify the optimizer name")
        self._use_locking, self._name = use_locking, name
        self._slots: dict[str, dict[int, Any]] = {}
        self._non_slots: dict[tuple[str, Any], Any] = {}

    def get_name(self) -> str:
        return self._name

    def minimize(
        self,
        loss: Any,
        global_step: Any = None,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Any = None,
    ) -> Any:
        """An operation that takes one step: `compute_gradients`, then `apply_gradients`."""
        pairs = self.compute_gradients(loss, var_list, gate_gradients, grad_loss=grad_loss)
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self,
        loss: Any,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Any = None,
    ) -> list[tuple[Any, Any]]:
        """`(gradient, variable)` pairs. `loss` is a tensor of a graph, or a function that computes it."""
        variables = None if var_list is None else tf.nest.flatten(var_list)
        if callable(loss):
            with tf.GradientTape() as tape:
                tape.watch(variables or [])
                value = loss()
            variables = list(tape.watched_variables()) if variables is None else variables
            return list(zip(tape.gradient(value, variables, grad_loss), variables, strict=True))
        if state.graph is None and not hasattr(loss, "graph"):
            raise RuntimeError(
                "`loss` passed to Optimizer.compute_gradients should be a function when eager execution "
                "is enabled."
            )
        with graph_of(loss):
            variables = trainable_variables() if variables is None else variables
            if not variables:
                raise ValueError("No variables to optimize.")
            gated = gate_gradients == self.GATE_GRAPH
            return list(
                zip(tf.gradients(loss, variables, grad_loss, gate_gradients=gated), variables, strict=True)
            )

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Any]],
        global_step: Any = None,
        name: str | None = None,
        skip_gradients_aggregation: bool = False,
    ) -> Any:
        """An operation that updates the variables, and then adds one to `global_step`."""
        given = list(grads_and_vars)
        if not given:
            raise ValueError("No variables provided.")
        pairs = [(gradient, variable) for gradient, variable in given if gradient is not None]
        if not pairs:
            raise ValueError(f"No gradients provided for any variable: {[v.name for _, v in given]}.")
        if tf.distribute.has_strategy() and not skip_gradients_aggregation:
            return self._apply_sums(pairs, global_step, name)
        with graph_of(pairs[0][1]):
            with init_scope():
                self._create_slots([variable for _, variable in pairs])
            with tf.name_scope(name or self._name) as scope:
                self._prepare()
                updates = [self._update(gradient, variable) for gradient, variable in pairs]
                if global_step is None:
                    step = self._finish(updates, scope)
                else:
                    with tf.control_dependencies([self._finish(updates, "update")]):
                        step = global_step.assign_add(1, name=scope, read_value=False)
            if state.graph is not None and step not in get_collection_ref(GraphKeys.TRAIN_OP):
                add_to_collection(GraphKeys.TRAIN_OP, step)
            return step

    def _apply_sums(self, pairs: list[tuple[Any, Any]], global_step: Any, name: str | None) -> Any:
        """Applies the sums of the replicas' gradients to every copy of the variables."""
        replica = tf.distribute.get_replica_context()
        if replica is None:
            raise RuntimeError("Under a strategy, call `apply_gradients` inside `strategy.run`.")
        gradients, variables = zip(*pairs, strict=True)
        sums = list(zip(replica.all_reduce("SUM", gradients), variables, strict=True))
        update = replica.strategy.extended.update
        step = update(variables[0], lambda _: Optimizer.apply_gradients(self, sums, None, name, True))
        if global_step is None:
            return step
        return update(global_step, lambda each: each.assign_add(1, read_value=False))

    def _update(self, gradient: Any, variable: Any) -> Any:
        is_graph = state.graph is not None and state.graph.is_dataflow
        with tf.name_scope(f"update_{base_name(variable)}") if is_graph else contextlib.nullcontext():
            if isinstance(gradient, IndexedSlices):
                if variable.constraint is not None:
                    raise RuntimeError("Cannot use a constraint function on a sparse variable.")
                return self._resource_apply_sparse_duplicate_indices(
                    gradient.values, variable, gradient.indices
                )
            update = self._resource_apply_dense(tf.convert_to_tensor(gradient, variable.dtype), variable)
            if variable.constraint is None:
                return update
            with tf.control_dependencies([update]):
                return variable.assign(variable.constraint(variable))

    def _create_slots(self, var_list: list[Any]) -> None:
        """Makes the variables that the updates need."""

    def _prepare(self) -> None:
        """Makes the tensors that the updates share."""

    def _resource_apply_dense(self, grad: Any, var: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `_resource_apply_dense`.")

    def _resource_apply_sparse(self, grad: Any, var: Any, indices: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `_resource_apply_sparse`.")

    def _resource_apply_sparse_duplicate_indices(self, grad: Any, var: Any, indices: Any) -> Any:
        rows, positions = tf.unique(indices)
        summed = tf.math.unsorted_segment_sum(grad, positions, tf.size(rows))
        return self._resource_apply_sparse(summed, var, rows)

    def _finish(self, update_ops: list[Any], name_scope: str) -> Any:
        return tf.group(update_ops, name=name_scope)

    def _call_if_callable(self, param: Any) -> Any:
        return param() if callable(param) else param

    def _filled_slot(self, var: Any, slot_name: str, op_name: str, value: Any) -> Any:
        slots = self._slots.setdefault(slot_name, {})
        if var._serial not in slots:
            slots[var._serial] = make_slot(var, op_name, filled_like(var, value))
        return slots[var._serial]

    def _zeros_slot(self, var: Any, slot_name: str, op_name: str) -> Any:
        return self._filled_slot(var, slot_name, op_name, 0)

    def _non_slot(self, name: str, first_value: Any = None) -> Any:
        root = None if state.graph is None else state.graph.root
        key = (name, root if root is not None and root.keeps_state else None)
        if key not in self._non_slots:
            self._non_slots[key] = Variable(self._call_if_callable(first_value), trainable=False, name=name)
            self._track_trackable(self._non_slots[key], name, overwrite=True)
        return self._non_slots[key]

    def get_slot(self, var: Any, name: str) -> Any:
        """The variable called `name` that the optimiser keeps for `var`, or None."""
        return self._slots.get(name, {}).get(var._serial)

    def get_slot_names(self) -> list[str]:
        return sorted(self._slots)

    def variables(self) -> list[Any]:
        """The optimiser's own variables, in the order of their names."""
        slots = [slot for by_variable in self._slots.values() for slot in by_variable.values()]
        return sorted([*slots, *self._non_slots.values()], key=lambda variable: variable.name)

    def _create_or_restore_slot_variable(
        self, slot_variable_position: Any, variable: Any, slot_name: str
    ) -> Any:
        return self._zeros_slot(variable, slot_name, self._name)
