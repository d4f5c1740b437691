"""The fused updates of optimizers, for resource and for reference variables.

A rule takes the values of the variable and its slots, then the other inputs, and gives their new values.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.ops.resources import AssignVariableOp, ReadVariableOp
from everflow._src.saving.graph_import import catalog

Rule = Callable[..., Sequence[Any]]


def _update(name: str, count: int, has_sparse_form: bool = True) -> Callable[[Rule], Rule]:
    """Defines the op types whose first `count` inputs are variables. A rule's `g` is the gradient."""

    def define(rule: Rule) -> Rule:
        def on_all(*inputs: Any, **attrs: Any) -> None:
            handles, others = inputs[:count], inputs[count:]
            values = [ReadVariableOp(handle, dtype=others[0].dtype) for handle in handles]
            for handle, value in zip(handles, rule(*values, *others, **attrs), strict=True):
                AssignVariableOp(handle, value, validate_shape=True)

        def on_rows(*inputs: Any, **attrs: Any) -> None:
            at = list(inspect.signature(rule).parameters).index("g")
            handles, before, after = inputs[:count], inputs[count:at], inputs[at + 2 :]

            def update(g: Any, rows: Any) -> None:
                values = [catalog.own("ResourceGather")(handle, rows, dtype=g.dtype) for handle in handles]
                for handle, value in zip(handles, rule(*values, *before, g, *after, **attrs), strict=True):
                    catalog.own("ResourceScatterUpdate")(handle, rows, value)

            _in_turns(update, *inputs[at : at + 2])

        _add(f"Apply{name}", on_all, rule, count)
        if has_sparse_form:
            _add(f"SparseApply{name}", on_rows, rule, count)
        return rule

    return define


def _add(op_type: str, on_handles: Callable[..., None], rule: Rule, count: int) -> None:
    def on_references(*inputs: Any, **attrs: Any) -> Any:
        on_handles(*(ref.variable.handle for ref in inputs[:count]), *inputs[count:], **attrs)
        return inputs[0]

    entry = catalog.Entry(on_handles, catalog.keyword_parameters(rule), has_effects=True)
    catalog.add(f"Resource{op_type}", entry)
    catalog.add(op_type, dataclasses.replace(entry, apply=on_references, references=count))


def _in_turns(update: Callable[[Any, Any], None], g: Any, rows: Any) -> None:
    """Calls `update` on distinct rows at a time. A row that is listed twice is updated twice, in order."""

    def turn(waiting: Any) -> Any:
        distinct, groups = tf.unique(tf.gather(rows, waiting))
        firsts = tf.math.unsorted_segment_min(waiting, groups, tf.size(distinct))
        update(tf.gather(g, firsts), distinct)
        return [tf.boolean_mask(waiting, tf.not_equal(waiting, tf.gather(firsts, groups)))]

    positions = tf.range(tf.size(rows))
    tf.while_loop(lambda waiting: tf.size(waiting) > 0, turn, [positions], [tf.TensorShape([None])])


@_update("GradientDescent", 1, has_sparse_form=False)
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


@_update("Adam", 3, has_sparse_form=False)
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


@_update("CenteredRMSProp", 4)
def _centered_rms_prop(
    x: Any, mean: Any, squares: Any, step: Any, rate: Any, rho: Any, momentum: Any, epsilon: Any, g: Any
) -> Any:
    mean, squares = mean + (g - mean) * (1 - rho), squares + (g * g - squares) * (1 - rho)
    step = step * momentum + rate * g * tf.math.rsqrt(squares - mean * mean + epsilon)
    return x - step, mean, squares, step


@_update("AdaMax", 3, has_sparse_form=False)
def _adamax(
    x: Any, m: Any, v: Any, power1: Any, rate: Any, beta1: Any, beta2: Any, epsilon: Any, g: Any
) -> Any:
    m, v = m + (g - m) * (1 - beta1), tf.maximum(beta2 * v, tf.abs(g))
    return x - rate / (1 - power1) * m / (v + epsilon), m, v


@_update("AdamWithAmsgrad", 4, has_sparse_form=False)
def _amsgrad(x: Any, m: Any, v: Any, greatest: Any, *inputs: Any) -> Any:
    power1, power2, rate, beta1, beta2, epsilon, g = inputs
    m, v = m + (g - m) * (1 - beta1), v + (g * g - v) * (1 - beta2)
    greatest = tf.maximum(greatest, v)
    return x - m * (rate * tf.sqrt(1 - power2) / (1 - power1)) / (tf.sqrt(greatest) + epsilon), m, v, greatest


@_update("ProximalGradientDescent", 1)
def _proximal_descent(x: Any, rate: Any, l1: Any, l2: Any, g: Any) -> Any:
    x = x - rate * g
    return [tf.sign(x) * tf.maximum(tf.abs(x) - rate * l1, 0) / (1 + rate * l2)]


@_update("ProximalAdagrad", 2)
def _proximal_adagrad(x: Any, total: Any, rate: Any, l1: Any, l2: Any, g: Any) -> Any:
    total = total + g * g
    return *_proximal_descent(x, rate * tf.math.rsqrt(total), l1, l2, g), total


@_update("AdagradDA", 3)
def _dual_averaging(x: Any, total: Any, squares: Any, g: Any, rate: Any, l1: Any, l2: Any, step: Any) -> Any:
    total, squares, step = total + g, squares + g * g, tf.cast(step, g.dtype)
    excess = tf.sign(total) * tf.maximum(tf.abs(total) - l1 * step, 0)
    return -rate * excess / (l2 * step * rate + tf.sqrt(squares)), total, squares


@_update("AddSign", 2, has_sparse_form=False)
def _add_sign(x: Any, m: Any, rate: Any, alpha: Any, sign_decay: Any, beta: Any, g: Any) -> Any:
    m = m * beta + g * (1 - beta)
    return x - rate * (alpha + sign_decay * tf.sign(g) * tf.sign(m)) * g, m


@_update("PowerSign", 2, has_sparse_form=False)
def _power_sign(x: Any, m: Any, rate: Any, logbase: Any, sign_decay: Any, beta: Any, g: Any) -> Any:
    m = m * beta + g * (1 - beta)
    return x - rate * tf.exp(logbase * sign_decay * tf.sign(g) * tf.sign(m)) * g, m


@_update("FtrlV2", 3)
def _ftrl_v2(
    x: Any, total: Any, linear: Any, g: Any, *inputs: Any, multiply_linear_by_lr: bool = False
) -> Any:
    rate, l1, l2, shrinkage, power = inputs
    scale = rate if multiply_linear_by_lr else tf.ones_like(rate)
    old, total = tf.pow(total, -power), total + g * g
    new = tf.pow(total, -power)
    linear = linear + scale * (g + 2 * shrinkage * x - (new - old) / rate * x)
    excess = tf.sign(linear) * l1 * scale - linear
    x = tf.where(tf.abs(linear) > l1 * scale, excess / (scale * (new / rate + 2 * l2)), tf.zeros_like(x))
    return x, total, linear


@_update("Ftrl", 3)
def _ftrl(x: Any, total: Any, linear: Any, g: Any, *inputs: Any, multiply_linear_by_lr: bool = False) -> Any:
    rate, l1, l2, power = inputs
    settings = rate, l1, l2, tf.zeros_like(rate), power
    return _ftrl_v2(x, total, linear, g, *settings, multiply_linear_by_lr=multiply_linear_by_lr)
