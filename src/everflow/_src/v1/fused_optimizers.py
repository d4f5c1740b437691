"""TensorFlow 1's optimisers with L1 and L2 penalties, on the fused updates of stored graphs."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.saving.graph_import import catalog
from everflow._src.v1.optimizer import Optimizer


class _Fused(Optimizer):
    _update_type: str
    _gradient_position: int  # among the settings

    def __init__(
        self, use_locking: bool, name: str, slots: dict[str, tuple[Any, Any]], *settings: Any
    ) -> None:
        super().__init__(use_locking, name)
        self._slot_values, self._settings = slots, settings

    def _create_slots(self, var_list: list[Any]) -> None:
        for variable in var_list:
            for name, (variable_name, value) in self._slot_values.items():
                self._filled_slot(variable, name, variable_name or self._name, value)

    def _inputs(self, dtype: Any) -> list[Any]:
        return [tf.cast(self._call_if_callable(setting), dtype) for setting in self._settings]

    def _run(self, kind: str, var: Any, *gradient: Any) -> Any:
        handles = [each.handle for each in (var, *(self.get_slot(var, name) for name in self._slot_values))]
        inputs = self._inputs(var.dtype)
        inputs[self._gradient_position : self._gradient_position] = gradient
        graph: Any = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
        start = graph and len(graph.nodes)
        catalog.apply(f"Resource{kind}{self._update_type}", *handles, *inputs)
        return graph and tf.group([node for node in graph.nodes[start:] if node.stateful])

    def _resource_apply_dense(self, grad: Any, var: Any) -> Any:
        return self._run("Apply", var, grad)

    def _resource_apply_sparse(self, grad: Any, var: Any, indices: Any) -> Any:
        return self._run("SparseApply", var, grad, indices)


@export("compat.v1.train.ProximalGradientDescentOptimizer")
class ProximalGradientDescentOptimizer(_Fused):
    """Steps against the gradient, and then shrinks the variable towards zero."""

    _update_type, _gradient_position = "ProximalGradientDescent", 3

    def __init__(
        self,
        learning_rate: Any,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        use_locking: bool = False,
        name: str = "ProximalGradientDescent",
    ) -> None:
        super().__init__(
            use_locking, name, {}, learning_rate, l1_regularization_strength, l2_regularization_strength
        )


@export("compat.v1.train.ProximalAdagradOptimizer")
class ProximalAdagradOptimizer(_Fused):
    """Takes Adagrad's step, and then shrinks the variable towards zero."""

    _update_type, _gradient_position = "ProximalAdagrad", 3

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        use_locking: bool = False,
        name: str = "ProximalAdagrad",
    ) -> None:
        if initial_accumulator_value <= 0:
            raise ValueError(f"initial_accumulator_value must be positive: {initial_accumulator_value}")
        slots = {"accumulator": (None, initial_accumulator_value)}
        super().__init__(
            use_locking, name, slots, learning_rate, l1_regularization_strength, l2_regularization_strength
        )


@export("compat.v1.train.FtrlOptimizer")
class FtrlOptimizer(_Fused):
    """Follows the regularized leader."""

    _update_type, _gradient_position = "FtrlV2", 0

    def __init__(
        self,
        learning_rate: Any,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        use_locking: bool = False,
        name: str = "Ftrl",
        accum_name: str | None = None,
        linear_name: str | None = None,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: Any = None,
    ) -> None:
        penalties = (
            l1_regularization_strength,
            l2_regularization_strength,
            l2_shrinkage_regularization_strength,
        )
        if min(initial_accumulator_value, -learning_rate_power, *penalties) < 0:
            raise ValueError(
                "`initial_accumulator_value` and the strengths must not be negative, nor "
                "`learning_rate_power` positive."
            )
        slots = {"accum": (accum_name, initial_accumulator_value), "linear": (linear_name, 0)}
        settings = (learning_rate, *penalties, learning_rate_power, 0.0 if beta is None else beta)
        super().__init__(use_locking, name, slots, *settings)

    def _inputs(self, dtype: Any) -> list[Any]:
        rate, l1, l2, shrinkage, power, beta = super()._inputs(dtype)
        return [rate, l1, l2 + beta / (2 * rate), shrinkage, power]


@export("compat.v1.train.AdagradDAOptimizer")
class AdagradDAOptimizer(_Fused):
    """Adagrad by dual averaging, which sets the variable from the sums of all gradients so far."""

    _update_type, _gradient_position = "AdagradDA", 0

    def __init__(
        self,
        learning_rate: Any,
        global_step: Any,
        initial_gradient_squared_accumulator_value: float = 0.1,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        use_locking: bool = False,
        name: str = "AdagradDA",
    ) -> None:
        if (first := initial_gradient_squared_accumulator_value) <= 0:
            raise ValueError(f"initial_gradient_squared_accumulator_value must be positive: {first}")
        slots = {"gradient_accumulator": (None, 0), "gradient_squared_accumulator": (None, first)}
        penalties = l1_regularization_strength, l2_regularization_strength
        super().__init__(use_locking, name, slots, learning_rate, *penalties, lambda: global_step + 1)
