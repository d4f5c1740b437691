"""Jacobians from the gradient rules, beside those from finite differences.

A complex number counts as two reals, its real part first.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.v1.session import get_default_session

Function = Callable[[np.ndarray], Any]


def _reals(value: Any) -> np.ndarray:
    """A flat copy."""
    flat = np.array(value).reshape(-1)
    return flat.view(flat.real.dtype)


def _like(reals: np.ndarray, model: np.ndarray) -> np.ndarray:
    return reals.view(model.dtype).reshape(model.shape)


def _check_dtype(dtype: Any, what: str) -> None:
    if not (dtype.is_floating or dtype.is_complex):
        raise AssertionError(f"Cannot compute gradient for unsupported type {dtype.name} of {what}.")


def _jacobians(forward: Function, backward: Function, x: np.ndarray, delta: float) -> tuple[Any, Any]:
    """With a row for each output. `backward` takes the upstream gradient, and may give None."""
    y = np.asarray(forward(x))
    x_reals, y_reals = _reals(x), _reals(y)
    theoretical, numerical = np.zeros((2, y_reals.size, x_reals.size), x_reals.dtype)

    def pulled_back(upstream: np.ndarray) -> np.ndarray:
        gradient = backward(upstream)
        if gradient is not None and gradient.shape != x.shape:
            raise ValueError(f"The gradient has shape {gradient.shape}, but its input has shape {x.shape}.")
        return _reals(np.zeros_like(x) if gradient is None else gradient)

    if not y.size and pulled_back(y).any():
        raise ValueError("Empty tensor with nonzero gradients")
    for row in range(y_reals.size):
        upstream = np.zeros_like(y_reals)
        upstream[row] = 1
        theoretical[row] = pulled_back(_like(upstream, y))
    for column in range(x_reals.size):
        above, below = x_reals.copy(), x_reals.copy()
        above[column] += delta
        below[column] -= delta
        rise = _reals(forward(_like(above, x))) - _reals(forward(_like(below, x)))
        numerical[:, column] = rise / (2 * delta)
    return theoretical, numerical


def _dense(gradient: Any) -> Any:
    return None if gradient is None else tf.convert_to_tensor(gradient)


def _session() -> Any:
    session = get_default_session()
    if session is None:
        raise ValueError("Checking the gradients of a graph needs a default session.")
    return session


def _graph_functions(x: Any, y: Any, feeds: dict[Any, Any], at: np.ndarray) -> tuple[Function, Function]:
    session = _session()
    upstream = tf.compat.v1.placeholder(y.dtype, y.shape)
    gradient = _dense(tf.gradients(tf.identity(y), x, upstream)[0])
    return (
        lambda value: session.run(y, {**feeds, x: value}),
        lambda g: None if gradient is None else session.run(gradient, {**feeds, x: at, upstream: g}),
    )


def _eager_forward(f: Callable[..., Any], xs: list[Any], i: int, value: np.ndarray) -> Any:
    return _dense(f(*xs[:i], tf.constant(value), *xs[i + 1 :]))


def _eager_backward(f: Callable[..., Any], xs: list[Any], i: int, upstream: np.ndarray) -> Any:
    with tf.GradientTape() as tape:
        tape.watch(xs[i])
        y = _dense(f(*xs))
    return _dense(tape.gradient(y, xs[i], tf.constant(upstream)))


@export("test.compute_gradient")
def compute_gradient(f: Callable[..., Any], x: Sequence[Any], delta: float | None = None) -> Any:
    """The theoretical and the numerical Jacobians of `f(*x)`: for each argument, outputs by inputs."""
    if not isinstance(x, list | tuple):
        raise ValueError(f"`x` must be a list or tuple of the arguments of `f`, not a {type(x).__name__}.")
    tensors = [tf.convert_to_tensor(value) for value in x]
    eager = tf.executing_eagerly()
    values = [np.asarray(value) for value in (tensors if eager else _session().run(tensors))]
    # Fresh tensors, so that one which is passed twice counts as two arguments.
    xs = [tf.constant(v) if eager else tf.compat.v1.placeholder(v.dtype, v.shape) for v in values]
    y = _dense(f(*xs))
    _check_dtype(y.dtype, "y")
    pairs = []
    for i, value in enumerate(values):
        _check_dtype(xs[i].dtype, f"argument {i}")
        if eager:
            forward, backward = (functools.partial(g, f, xs, i) for g in (_eager_forward, _eager_backward))
            pairs.append(_jacobians(forward, backward, value, delta or 1 / 1024))
        else:
            functions = _graph_functions(xs[i], y, dict(zip(xs, values, strict=True)), value)
            pairs.append(_jacobians(*functions, value, delta or 1 / 1024))
    return tuple(zip(*pairs, strict=True))


@export("compat.v1.test.compute_gradient")
def compute_graph_gradient(
    x: Any,
    x_shape: Any,
    y: Any,
    y_shape: Any,
    x_init_value: Any = None,
    delta: float = 1e-3,
    init_targets: Any = None,
    extra_feed_dict: Any = None,
) -> Any:
    """The two Jacobians of a graph's `y`, inputs by outputs; for a list of `x`, a list of such pairs."""
    _check_dtype(y.dtype, "y")
    for target in init_targets or ():
        _session().run(target)
    if isinstance(x, list):
        values = [None] * len(x) if x_init_value is None else x_init_value
        return [
            compute_graph_gradient(one, shape, y, y_shape, value, delta, None, extra_feed_dict)
            for one, shape, value in zip(x, x_shape, values, strict=True)
        ]
    _check_dtype(x.dtype, "x")
    if x_init_value is None:
        x_init_value = np.random.random_sample(x_shape)
        if x.dtype.is_complex:
            x_init_value = x_init_value + 1j * np.random.random_sample(x_shape)
    at = np.asarray(x_init_value, x.dtype.as_numpy_dtype)
    forward, backward = _graph_functions(x, y, extra_feed_dict or {}, at)
    for name, given, found in (("x_shape", x_shape, at.shape), ("y_shape", y_shape, np.shape(forward(at)))):
        if np.prod(list(given)) != np.prod(found):
            raise ValueError(f"`{name}` is {list(given)}, but the value has shape {list(found)}.")
    theoretical, numerical = _jacobians(forward, backward, at, delta)
    return theoretical.T, numerical.T


@export("compat.v1.test.compute_gradient_error")
def compute_gradient_error(
    x: Any,
    x_shape: Any,
    y: Any,
    y_shape: Any,
    x_init_value: Any = None,
    delta: float = 1e-3,
    init_targets: Any = None,
    extra_feed_dict: Any = None,
) -> Any:
    """The largest difference between the two Jacobians."""
    found = compute_graph_gradient(x, x_shape, y, y_shape, x_init_value, delta, init_targets, extra_feed_dict)
    return np.max([np.abs(a - b).max(initial=0) for a, b in (found if isinstance(x, list) else [found])])
