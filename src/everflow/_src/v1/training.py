"""The global step, learning-rate schedules and moving averages."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.state import overridden, state
from everflow._src.ops import variables
from everflow._src.v1 import initializers
from everflow._src.v1.default_graph import add_to_collection, get_default_graph
from everflow._src.v1.keys import GraphKeys
from everflow._src.v1.optimizer import filled_like, make_slot
from everflow._src.v1.variable_scopes import get_variable
from everflow._src.v1.variables import (
    base_name,
    global_variables,
    moving_average_variables,
    trainable_variables,
)


@export("compat.v1.train.get_global_step")
def get_global_step(graph: Any = None) -> Any:
    """The variable that counts training steps, or None."""
    graph = graph or get_default_graph()
    named = graph.get_collection(GraphKeys.GLOBAL_VARIABLES, "global_step:0$")
    found = graph.get_collection(GraphKeys.GLOBAL_STEP) or named
    return found[0] if len(found) == 1 else None


@export("compat.v1.train.create_global_step")
def create_global_step(graph: Any = None) -> Any:
    """Makes the variable that counts training steps."""
    if get_global_step(graph) is not None:
        raise ValueError('"global_step" already exists.')
    with graph.as_default() if graph is not None else overridden():
        step = get_variable("global_step", [], tf.int64, initializers.Zeros(), trainable=False)
        add_to_collection(GraphKeys.GLOBAL_STEP, step)
    return step


@export("compat.v1.train.get_or_create_global_step")
def get_or_create_global_step(graph: Any = None) -> Any:
    """The variable that counts training steps, which is made if need be."""
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


@export("compat.v1.train.global_step")
def global_step(sess: Any, global_step_tensor: Any) -> int:
    """The value of the step counter."""
    return int(global_step_tensor if sess is None else sess.run(global_step_tensor))


def _schedule(name: str, learning_rate: Any, step: Any, formula: Callable[[Any, Any], Any]) -> Any:
    """`formula(rate, step)` as a tensor or, in eager code, as a function that gives the present value."""
    if step is None:
        raise ValueError(f"`global_step` is required for {name}.")

    def compute() -> Any:
        with tf.name_scope(name) as scope:
            rate = tf.convert_to_tensor(learning_rate)
            return tf.identity(formula(rate, tf.cast(step, rate.dtype)), scope)

    return compute if state.graph is None else compute()


def _periods(step: Any, decay_steps: Any, staircase: bool) -> Any:
    periods = step / tf.cast(decay_steps, step.dtype)
    return tf.floor(periods) if staircase else periods


@export("compat.v1.train.exponential_decay")
def exponential_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: Any = None,
) -> Any:
    """`learning_rate * decay_rate ** (global_step / decay_steps)`."""

    def formula(rate: Any, step: Any) -> Any:
        return rate * tf.cast(decay_rate, rate.dtype) ** _periods(step, decay_steps, staircase)

    return _schedule(name or "ExponentialDecay", learning_rate, global_step, formula)


@export("compat.v1.train.natural_exp_decay")
def natural_exp_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: Any = None,
) -> Any:
    """`learning_rate * exp(-decay_rate * global_step / decay_steps)`."""
    return exponential_decay(learning_rate, global_step, decay_steps, tf.exp(-decay_rate), staircase, name)


@export("compat.v1.train.inverse_time_decay")
def inverse_time_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: Any = None,
) -> Any:
    """`learning_rate / (1 + decay_rate * global_step / decay_steps)`."""

    def formula(rate: Any, step: Any) -> Any:
        return rate / (1 + tf.cast(decay_rate, rate.dtype) * _periods(step, decay_steps, staircase))

    return _schedule(name or "InverseTimeDecay", learning_rate, global_step, formula)


@export("compat.v1.train.polynomial_decay")
def polynomial_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    end_learning_rate: Any = 0.0001,
    power: Any = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Any:
    """Falls to `end_learning_rate` over `decay_steps` or, with `cycle`, over their next multiple."""

    def formula(rate: Any, step: Any) -> Any:
        length, end = tf.cast(decay_steps, rate.dtype), tf.cast(end_learning_rate, rate.dtype)
        if cycle:
            length *= tf.maximum(tf.math.ceil(step / length), 1)
        return (rate - end) * (1 - tf.minimum(step, length) / length) ** tf.cast(power, rate.dtype) + end

    return _schedule(name or "PolynomialDecay", learning_rate, global_step, formula)


@export("compat.v1.train.cosine_decay")
def cosine_decay(
    learning_rate: Any, global_step: Any, decay_steps: Any, alpha: Any = 0.0, name: Any = None
) -> Any:
    """Falls along half a cosine to the fraction `alpha` of `learning_rate`."""

    def formula(rate: Any, step: Any) -> Any:
        done = tf.minimum(_periods(step, decay_steps, False), 1)
        return rate * ((1 - alpha) * 0.5 * (1 + tf.cos(math.pi * done)) + alpha)

    return _schedule(name or "CosineDecay", learning_rate, global_step, formula)


@export("compat.v1.train.cosine_decay_restarts")
def cosine_decay_restarts(
    learning_rate: Any,
    global_step: Any,
    first_decay_steps: Any,
    t_mul: Any = 2.0,
    m_mul: Any = 1.0,
    alpha: Any = 0.0,
    name: Any = None,
) -> Any:
    """Cosine decays one after another, each `t_mul` times as long and `m_mul` times as high as the last."""

    def formula(rate: Any, step: Any) -> Any:
        periods = _periods(step, first_decay_steps, False)
        longer, higher = (tf.convert_to_tensor(factor, rate.dtype) for factor in (t_mul, m_mul))
        is_even = tf.equal(longer, 1)
        growth = tf.where(is_even, 2, longer)  # so that the formula that is not chosen stays finite
        restarts = tf.floor(tf.math.log(1 + periods * (growth - 1)) / tf.math.log(growth))
        done = (periods - (growth**restarts - 1) / (growth - 1)) / growth**restarts
        restarts, done = tf.where(is_even, tf.floor(periods), restarts), tf.where(is_even, periods % 1, done)
        return rate * ((1 - alpha) * 0.5 * higher**restarts * (1 + tf.cos(math.pi * done)) + alpha)

    return _schedule(name or "SGDRDecay", learning_rate, global_step, formula)


@export("compat.v1.train.piecewise_constant")
def piecewise_constant(x: Any, boundaries: Sequence[Any], values: Sequence[Any], name: Any = None) -> Any:
    """`values[i]`, where `i` is the number of boundaries that `x` has passed."""
    if len(boundaries) != len(values) - 1:
        raise ValueError("The length of boundaries should be 1 less than the length of values")

    def compute() -> Any:
        position = tf.convert_to_tensor(x)
        passed = position > tf.cast(tf.stack(boundaries), position.dtype)
        return tf.gather(tf.stack(values), tf.math.count_nonzero(passed), name=name)

    return compute if state.graph is None else compute()


@export("train.ExponentialMovingAverage")
class ExponentialMovingAverage:
    """Keeps a shadow of each variable or tensor, which closes `1 - decay` of the gap at each update."""

    def __init__(
        self,
        decay: Any,
        num_updates: Any = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        self._decay, self._num_updates, self._zero_debias = decay, num_updates, zero_debias
        self.name = name
        self._averages: dict[Any, Any] = {}

    def _make_average(self, source: Any) -> Any:
        if not source.dtype.is_floating:
            raise TypeError(f"The variables must be half, float, or double: {source.name}")
        if not isinstance(source, variables.Variable):
            if state.graph is None:
                raise TypeError(
                    "tf.train.ExponentialMovingAverage does not support eager tensors, only variables."
                )
            if self._zero_debias:
                raise NotImplementedError("`zero_debias` is not supported for the averages of tensors.")
            source.shape.assert_is_fully_defined()
            return make_slot(source, self.name, filled_like(source, 0))
        if state.graph is not None:
            add_to_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, source)
        return make_slot(source, self.name, getattr(source, "initialized_value", source.read_value))

    def apply(self, var_list: Any = None) -> Any:
        """An operation that updates the averages, which are made on the first call."""
        sources = trainable_variables() if var_list is None else list(var_list)
        for source in sources:
            if source.ref() not in self._averages:
                self._averages[source.ref()] = self._make_average(source)
        with tf.name_scope(self.name) as scope:
            decay = tf.cast(self._decay, tf.float32)
            if self._num_updates is not None:
                count = tf.cast(self._num_updates, tf.float32)
                decay = tf.minimum(decay, (1 + count) / (10 + count))
            return tf.group(list(map(functools.partial(self._follow, 1 - decay), sources)), name=scope)

    def _follow(self, weight: Any, source: Any) -> Any:
        average = self._averages[source.ref()]
        return average.assign_sub((average - source) * tf.cast(weight, average.dtype), read_value=False)

    def average(self, var: Any) -> Any:
        """The variable that holds the average of `var`, or None."""
        return self._averages.get(var.ref())

    def average_name(self, var: Any) -> str:
        """The name that the average of `var` has, or would have."""
        average = self.average(var)
        return f"{base_name(var)}/{self.name}" if average is None else base_name(average)

    def variables_to_restore(self, moving_avg_variables: Any = None) -> dict[str, Any]:
        """For a `Saver`: the names under which variables are restored from their averages."""
        averaged = moving_avg_variables
        if averaged is None:
            averaged = trainable_variables() + moving_average_variables()
        names = {self.average_name(variable): variable for variable in averaged}
        taken = {variable.ref() for variable in averaged}
        return {base_name(v): v for v in global_variables() if v.ref() not in taken} | names
