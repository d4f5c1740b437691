"""Solves the heat equation with a physics-informed network. It runs as it is on TensorFlow too.

The network u(t, x) sees no solution, only the equation u_t = k u_xx for x in [-1, 1] and t in [0, 1], its
cold ends, and the temperatures at t = 0. The exact solution is used only to measure the error.

everflow run examples/pinn.py
"""

import argparse
import math
import time

import numpy as np
import tensorflow as tf
from tensorflow import keras

DIFFUSIVITY = 0.1
WAVES = {1: 1.0, 2: 0.5}  # the amplitude of sin(n pi x) at t = 0, by n


def exact(t, x):
    return sum(
        amplitude * tf.exp(-DIFFUSIVITY * (n * math.pi) ** 2 * t) * tf.sin(n * math.pi * x)
        for n, amplitude in WAVES.items()
    )


def network():
    t, x = keras.Input([1]), keras.Input([1])
    hidden = keras.layers.concatenate([t, x])
    for _ in range(3):
        hidden = keras.layers.Dense(32, "tanh")(hidden)
    return keras.Model([t, x], keras.layers.Dense(1)(hidden))


def residual(model, t, x):
    """How far the network is from obeying the equation. One tape gives all three derivatives."""
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([t, x])
        u = model([t, x])
        u_x = tape.gradient(u, x)
    return tape.gradient(u, t) - DIFFUSIVITY * tape.gradient(u_x, x)


def loss_of(model, points=256, edge_points=64):
    t, x = tf.random.uniform([points, 1]), tf.random.uniform([points, 1], -1, 1)
    edge_t, edge_x = t[:edge_points], x[:edge_points]
    start = tf.zeros_like(edge_t)
    errors = [
        residual(model, t, x),
        model([start, edge_x]) - exact(start, edge_x),
        model([edge_t, tf.sign(edge_x)]),
    ]
    return sum(tf.reduce_mean(tf.square(error)) for error in errors)


def relative_error(model):
    """In the L2 norm, on a grid."""
    grid = np.meshgrid(np.linspace(0, 1, 51), np.linspace(-1, 1, 101))
    t, x = (tf.constant(axis.reshape(-1, 1), tf.float32) for axis in grid)
    return float(tf.norm(model([t, x]) - exact(t, x)) / tf.norm(exact(t, x)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=4000)
    steps = parser.parse_args().steps
    if steps < 1:
        parser.error("--steps must be at least 1")

    keras.utils.set_random_seed(0)
    model = network()
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, steps))

    @tf.function
    def train_step():
        with tf.GradientTape() as tape:
            loss = loss_of(model)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    start = time.perf_counter()
    for step in range(1, steps + 1):
        loss = train_step()
        if step % 500 == 0:
            print(f"step {step}/{steps}  loss {float(loss):.2e}", flush=True)
    seconds = time.perf_counter() - start
    print(f"relative error {relative_error(model):.4f} after {seconds:.1f} s of training")


if __name__ == "__main__":
    main()
