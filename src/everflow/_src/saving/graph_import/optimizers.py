"""The fused updates of optimizers, for resource and for reference variables.

A rule takes the values of the variable and its slots, then the other inputs, and gives their new values.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.ops.resources import AssignVariableOp, ReadVariableOp
from everflow._src.saving.graph_import import catalog

Rule = Callable[..., Sequence[Any]]


def _update(name: str, count: int) -> Callable[[Rule], Rule]:
    """Defines the op types whose first `count` inputs are variables."""

    def define(rule: Rule) -> Rule:
        def on_handles(*inputs: Any, **attrs: Any) -> None:
            handles, others = inputs[:count], inputs[count:]
            values = [ReadVariableOp(handle, dtype=others[0].dtype) for handle in handles]
            for handle, value in zip(handles, rule(*values, *others, **attrs), strict=True):
                AssignVariableOp(handle, value, validate_shape=True)

        def on_references(*inputs: Any, **attrs: Any) -> Any:
            on_handles(*(ref.variable.handle for ref in inputs[:count]), *inputs[count:], **attrs)
            return inputs[0]

        entry = catalog.Entry(on_handles, catalog.keyword_parameters(rule), has_effects=True)
        catalog.add(f"ResourceApply{name}", entry)
        catalog.add(f"Apply{name}", dataclasses.replace(entry, apply=on_references, references=count))
        return rule

    return define


@_update("GradientDescent", 1)
def _descent(x: Any, rate: Any, g: Any) -> Sequence[Any]:
    return [x - rate * g]


@_update("Momentum", 2)
def _momentum(x: Any, total: Any, rate: Any, g: Any, momentum: Any, *, use_nesterov: bool = False) -> Any:
    total = total * momentum + g
    return x - rate * (g + momentum * total if use_nesterov else total), total


@_update("KerasMomentum", 2)
def _keras_momentum(
    x: Any, step: Any, rate: Any, g: Any, momentum: Any, *, use_nesterov: bool = False
) -> Any:
    step = step * momentum - rate * g
    return x + (step * momentum - rate * g if use_nesterov else step), step


@_update("Adam", 3)
def _adam(x: Any, m: Any, v: Any, *inputs: Any, use_nesterov: bool = False) -> Any:
    power1, power2, rate, beta1, beta2, epsilon, g = inputs
    m, v = m + (g - m) * (1 - beta1), v + (g * g - v) * (1 - beta2)
    direction = g * (1 - beta1) + beta1 * m if use_nesterov else m
    return x - direction * (rate * tf.sqrt(1 - power2) / (1 - power1)) / (tf.sqrt(v) + epsilon), m, v


@_update("Adagrad", 2)
def _adagrad(x: Any, total: Any, rate: Any, g: Any, *, update_slots: bool = True) -> Any:
    total = total + g * g if update_slots else total
    return x - rate * g * tf.math.rsqrt(total), total


@_update("AdagradV2", 2)
def _adagrad_v2(x: Any, total: Any, rate: Any, epsilon: Any, g: Any, *, update_slots: bool = True) -> Any:
    total = total + g * g if update_slots else total
    return x - rate * g / (tf.sqrt(total) + epsilon), total


@_update("Adadelta", 3)
def _adadelta(x: Any, squares: Any, steps: Any, rate: Any, rho: Any, epsilon: Any, g: Any) -> Any:
    squares = squares * rho + g * g * (1 - rho)
    step = tf.sqrt(steps + epsilon) * tf.math.rsqrt(squares + epsilon) * g
    return x - rate * step, squares, steps * rho + step * step * (1 - rho)


@_update("RMSProp", 3)
def _rms_prop(
    x: Any, squares: Any, step: Any, rate: Any, rho: Any, momentum: Any, epsilon: Any, g: Any
) -> Any:
    squares = squares + (g * g - squares) * (1 - rho)
    step = step * momentum + rate * g * tf.math.rsqrt(squares + epsilon)
    return x - step, squares, step
