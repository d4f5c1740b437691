"""Training steps, each written once against the few operations that `frameworks.py` gives every runtime."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import frameworks
import numpy as np


class Model(NamedTuple):
    loss: Callable  # (ops, weights, *batch)
    weight_shapes: list
    batch: list
    flops: float = 0  # of the products and convolutions in one step, for the heavy models


def _labelled(shape, classes):
    rng = np.random.default_rng(1)
    return [rng.standard_normal(shape, np.float32), rng.integers(0, classes, shape[0], np.int32)]


def _step_flops(first, others):
    """A product comes back twice in the backward pass, but the first only once: inputs need no gradient."""
    return 2 * (2 * first + 3 * others)


def _perceptron(batch, *widths):
    def loss(ops, weights, x, labels):
        *hidden, last = weights
        for weight in hidden:
            x = ops.relu(x @ weight)
        return ops.cross_entropy(x @ last, labels)

    shapes = list(itertools.pairwise(widths))
    first, *others = (batch * rows * columns for rows, columns in shapes)
    return Model(loss, shapes, _labelled((batch, widths[0]), widths[-1]), _step_flops(first, sum(others)))


def tiny():
    return _perceptron(8, 16, 32, 4)._replace(flops=0)


def mlp():
    return _perceptron(128, 784, 512, 512, 10)


def cnn():
    def loss(ops, weights, x, labels):
        *filters, last = weights
        for kernel in filters:
            x = ops.halved(ops.relu(ops.convolved(x, kernel)))
        return ops.cross_entropy(ops.reshape(x, (64, -1)) @ last, labels)

    filters = [(3, 3, *pair) for pair in itertools.pairwise((3, 32, 64, 64))]
    first, *others = (64 * (32 >> i) ** 2 * np.prod(shape) for i, shape in enumerate(filters))
    return Model(
        loss, [*filters, (1024, 10)], _labelled((64, 32, 32, 3), 10), _step_flops(first, sum(others))
    )


def transformer(blocks=2, batch=16, length=128, width=256, heads=4):
    def loss(ops, weights, x, labels):
        for start in range(0, 6 * blocks, 6):
            *projections, merge, widen, narrow = weights[start : start + 6]
            normal = ops.normalised(x)
            queries, keys, values = (
                ops.transpose(ops.reshape(normal @ weight, (batch, -1, heads, width // heads)), axes)
                for weight, axes in zip(projections, [(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)], strict=True)
            )
            attended = ops.softmax(queries @ keys * (width // heads) ** -0.5) @ values
            x = x + ops.reshape(ops.transpose(attended, (0, 2, 1, 3)), (batch, -1, width)) @ merge
            x = x + ops.relu(ops.normalised(x) @ widen) @ narrow
        return ops.cross_entropy(ops.mean(x, 1) @ weights[-1], labels)

    shapes = [*[(width, width)] * 4, (width, 4 * width), (4 * width, width)] * blocks
    products = blocks * batch * length * width * (12 * width + 2 * length)
    first = 3 * batch * length * width**2
    data = _labelled((batch, length, width), 10)
    return Model(loss, [*shapes, (width, 10)], data, _step_flops(first, products - first))


def lstm():
    def loss(ops, weights, x, labels):
        def cell(state, row):
            gates = ops.split(ops.concat([row, state[0]]) @ weights[0], 4)
            memory = ops.sigmoid(gates[1]) * state[1] + ops.sigmoid(gates[0]) * ops.tanh(gates[2])
            return ops.sigmoid(gates[3]) * ops.tanh(memory), memory

        zeros = ops.constant(np.zeros((32, 128), np.float32))
        return ops.cross_entropy(ops.fold(cell, (zeros, zeros), x)[0] @ weights[1], labels)

    return Model(loss, [(192, 512), (128, 10)], _labelled((32, 64, 64), 10))


def pinn():
    """The residual of Burgers' equation, which takes second derivatives."""

    def loss(ops, weights, x, t):
        def solution(x, t):
            u = ops.concat([x, t])
            for weight in weights[:-1]:
                u = ops.tanh(u @ weight)
            return u @ weights[-1]

        u, u_x, u_t, u_xx = ops.derivatives(solution, x, t)
        residual = u_t + u * u_x - 0.01 * u_xx
        return ops.mean(residual * residual, None)

    points = np.random.default_rng(1).random((2, 512, 1), np.float32)
    return Model(loss, list(itertools.pairwise((2, 32, 32, 32, 1))), list(points))


MODELS = {model.__name__: model for model in (tiny, pinn, lstm, mlp, cnn, transformer)}


def first_weights(model):
    rng = np.random.default_rng(0)
    return [
        rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[:-1]) ** 0.5)
        for shape in model.weight_shapes
    ]


def training(module, name, mode):
    """`(step, check)` for gradient descent on a model. The check is the loss at the third step."""
    ops = frameworks.operations(module)
    if name == "add":
        double, x = ops.staged(lambda x: x + x, mode), ops.constant(np.arange(4, dtype=np.float32))
        return lambda: double(x), lambda: np.asarray(double(x))
    model = MODELS[name]()
    batch = list(map(ops.constant, model.batch))
    train = ops.trainer(model.loss, first_weights(model), mode)
    losses = [float(train(*batch)) for _ in range(3)]
    return lambda: np.asarray(train(*batch)), lambda: losses[-1:]
