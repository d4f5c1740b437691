"""TensorFlow 1's common optimisers."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.ops.indexed_slices import IndexedSlices
from everflow._src.v1.optimizer import Optimizer


class _Rule(Optimizer):
    """An optimiser that is a formula on the rows that have a gradient."""

    def __init__(self, use_locking: bool, name: str, slots: dict[str, Any], **settings: Any) -> None:
        super().__init__(use_locking, name)
        self._slot_values = slots
        self._setting_names = tuple(settings)
        vars(self).update({f"_{setting}": value for setting, value in settings.items()})

    def _step(self, grad: Any, *slots: Any, **settings: Any) -> tuple[Any, ...]:
        """What to subtract from the variable, then the new value of each slot."""
        raise NotImplementedError

    def _create_slots(self, var_list: list[Any]) -> None:
        for variable in var_list:
            for name, value in self._slot_values.items():
                self._filled_slot(variable, name, self._name, value)

    def _settings(self, dtype: Any) -> dict[str, Any]:
        values = {name: self._call_if_callable(getattr(self, f"_{name}")) for name in self._setting_names}
        return {name: tf.cast(value, dtype) for name, value in values.items()}

    def _resource_apply_dense(self, grad: Any, var: Any) -> Any:
        slots = [self.get_slot(var, name) for name in self._slot_values]
        change, *values = self._step(grad, *map(tf.convert_to_tensor, slots), **self._settings(var.dtype))
        stored = [slot.assign(value, read_value=False) for slot, value in zip(slots, values, strict=True)]
        return tf.group(stored, var.assign_sub(change, read_value=False))

    def _resource_apply_sparse(self, grad: Any, var: Any, indices: Any) -> Any:
        slots = [self.get_slot(var, name) for name in self._slot_values]
        rows = [slot.sparse_read(indices) for slot in slots]
        change, *values = self._step(grad, *rows, **self._settings(var.dtype))
        stored = [
            slot.scatter_update(IndexedSlices(value, indices))
            for slot, value in zip(slots, values, strict=True)
        ]
        return tf.group(stored, var.scatter_sub(IndexedSlices(change, indices)))


@export("compat.v1.train.GradientDescentOptimizer")
class GradientDescentOptimizer(_Rule):
    """Steps against the gradient."""

    def __init__(self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent") -> None:
        super().__init__(use_locking, name, {}, learning_rate=learning_rate)

    def _step(self, grad: Any, *slots: Any, **settings: Any) -> tuple[Any, ...]:
        return (settings["learning_rate"] * grad,)

    def _resource_apply_sparse_duplicate_indices(self, grad: Any, var: Any, indices: Any) -> Any:
        return self._resource_apply_sparse(grad, var, indices)


@export("compat.v1.train.MomentumOptimizer")
class MomentumOptimizer(_Rule):
    """Steps against a decaying sum of the gradients."""

    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(use_locking, name, {"momentum": 0}, learning_rate=learning_rate, momentum=momentum)
        self._use_nesterov = use_nesterov

    def _step(self, grad: Any, *slots: Any, **settings: Any) -> tuple[Any, ...]:
        total = slots[0] * settings["momentum"] + grad
        direction = grad + total * settings["momentum"] if self._use_nesterov else total
        return settings["learning_rate"] * direction, total


@export("compat.v1.train.AdagradOptimizer")
class AdagradOptimizer(_Rule):
    """Divides the gradient by the root of the sum of its squares so far."""

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        if initial_accumulator_value <= 0:
            raise ValueError(f"initial_accumulator_value must be positive: {initial_accumulator_value}")
        super().__init__(
            use_locking, name, {"accumulator": initial_accumulator_value}, learning_rate=learning_rate
        )

    def _step(self, grad: Any, *slots: Any, **settings: Any) -> tuple[Any, ...]:
        squares = slots[0] + tf.square(grad)
        return settings["learning_rate"] * grad * tf.math.rsqrt(squares), squares


@export("compat.v1.train.AdadeltaOptimizer")
class AdadeltaOptimizer(_Rule):
    """Scales the gradient by the ratio of recent steps to recent gradients."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: Any = 0.95,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        slots = {"accum": 0, "accum_update": 0}
        super().__init__(use_locking, name, slots, lr=learning_rate, rho=rho, epsilon=epsilon)

    def _step(self, grad: Any, *slots: Any, **settings: Any) -> tuple[Any, ...]:
        rho, epsilon = settings["rho"], settings["epsilon"]
        squares = slots[0] * rho + tf.square(grad) * (1 - rho)
        step = tf.sqrt(slots[1] + epsilon) * tf.math.rsqrt(squares + epsilon) * grad
        return settings["lr"] * step, squares, slots[1] * rho + tf.square(step) * (1 - rho)


@export("compat.v1.train.RMSPropOptimizer")
class RMSPropOptimizer(_Rule):
    """Divides the gradient by the root of its recent mean square or, if `centered`, of its variance."""

    def __init__(
        self,
        learning_rate: Any,
        decay: Any = 0.9,
        momentum: Any = 0.0,
        epsilon: Any = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        slots = {"rms": 1, "mg": 0, "momentum": 0} if centered else {"rms": 1, "momentum": 0}
        super().__init__(
            use_locking,
            name,
            slots,
            learning_rate=learning_rate,
            decay=decay,
            momentum=momentum,
            epsilon=epsilon,
        )

    def _step(self, grad: Any, *slots: Any, **settings: Any) -> tuple[Any, ...]:
        squares, *means, last_step = slots
        weight = 1 - settings["decay"]
        squares += (tf.square(grad) - squares) * weight
        means = [mean + (grad - mean) * weight for mean in means]
        spread = squares - tf.square(means[0]) if means else squares
        scaled = settings["learning_rate"] * grad / tf.sqrt(spread + settings["epsilon"])
        step = last_step * settings["momentum"] + scaled
        return step, squares, *means, step


@export("compat.v1.train.AdamOptimizer")
class AdamOptimizer(_Rule):
    """Steps against the gradient's recent mean, over the root of its recent mean square."""

    _beta1: Any
    _beta2: Any

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        slots = {"m": 0, "v": 0}
        super().__init__(
            use_locking, name, slots, lr=learning_rate, beta1=beta1, beta2=beta2, epsilon=epsilon
        )

    def _get_beta_accumulators(self) -> tuple[Any, Any]:
        return self._non_slot("beta1_power", self._beta1), self._non_slot("beta2_power", self._beta2)

    def _create_slots(self, var_list: list[Any]) -> None:
        self._get_beta_accumulators()
        super()._create_slots(var_list)

    def _step(self, grad: Any, *slots: Any, **settings: Any) -> tuple[Any, ...]:
        first_power, second_power = (tf.cast(power, grad.dtype) for power in self._get_beta_accumulators())
        rate = settings["lr"] * tf.sqrt(1 - second_power) / (1 - first_power)
        mean = slots[0] + (grad - slots[0]) * (1 - settings["beta1"])
        squares = slots[1] + (tf.square(grad) - slots[1]) * (1 - settings["beta2"])
        return mean * rate / (tf.sqrt(squares) + settings["epsilon"]), mean, squares

    def _resource_apply_sparse_duplicate_indices(self, grad: Any, var: Any, indices: Any) -> Any:
        # Rows that have no gradient still move, by their momentum.
        dense = tf.math.unsorted_segment_sum(grad, indices, tf.shape(var)[0])
        return self._resource_apply_dense(dense, var)

    def _finish(self, update_ops: list[Any], name_scope: str) -> Any:
        with tf.control_dependencies(update_ops):
            pairs = zip(self._get_beta_accumulators(), (self._beta1, self._beta2), strict=True)
            decayed = [
                power.assign(power * self._call_if_callable(beta), read_value=False) for power, beta in pairs
            ]
        return tf.group(update_ops, decayed, name=name_scope)
