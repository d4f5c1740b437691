"""Times a training step on two worker processes, for everflow and for TensorFlow, in one run.

    python benchmarks/workers.py --tensorflow PYTHON

PYTHON has TensorFlow installed. Its workers listen on every interface, so where that matters, run this in
a network namespace that has only loopback. A row whose results disagree fails.
"""

import argparse
import concurrent.futures
import contextlib
import itertools
import json
import math
import socket
import sys
import time

import numpy as np
from compare import call_in_child, report

WORKERS = 2
# The widths of the layers, the global batch, and the steps in each of five timings.
MODELS = {"small": ([64, 128, 10], 64, 100), "large": ([784, 1024, 1024, 10], 256, 10)}


def step_time(tf, model):
    """One worker's best mean time for a step of momentum descent, and the last loss."""
    widths, batch, steps = MODELS[model]
    strategy, random = tf.distribute.MultiWorkerMirroredStrategy(), np.random.default_rng(0)
    layers = list(itertools.pairwise(widths))
    with strategy.scope():
        kernels = [tf.Variable(random.normal(0, a**-0.5, (a, b)).astype(np.float32)) for a, b in layers]
        biases = [tf.Variable(tf.zeros([b])) for _, b in layers]
        weights = kernels + biases
        velocities = [tf.Variable(tf.zeros(weight.shape)) for weight in weights]

    def replica(x, labels):
        with tf.GradientTape() as tape:
            for kernel, bias in zip(kernels[:-1], biases, strict=False):
                x = tf.nn.relu(x @ kernel + bias)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x @ kernels[-1] + biases[-1])
            loss = tf.reduce_sum(losses) / batch
        gradients = tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, weights))
        for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
            weight.assign_sub(velocity.assign(0.9 * velocity + 0.001 * gradient))
        return loss

    @tf.function
    def step(inputs):
        return strategy.reduce("SUM", strategy.run(replica, inputs), None)

    rows = 8 * batch
    data = random.normal(size=(rows, widths[0])).astype(np.float32), random.integers(10, size=rows)
    dataset = tf.data.Dataset.from_tensor_slices(data).repeat().batch(batch)
    batches, times = iter(strategy.experimental_distribute_dataset(dataset)), []
    for _ in range(5):  # a fixed count, since the workers must take the same number of steps
        start = time.perf_counter()
        for _ in range(steps):
            loss = float(step(next(batches)))
        times.append((time.perf_counter() - start) / steps)
    return min(times), loss


def on_workers(python, module, model, **variables):
    """The result of the slower worker."""
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(WORKERS)]
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]}

    def worker(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        return call_in_child(python, module, "workers.step_time", model, TF_CONFIG=config, **variables)[1]

    with concurrent.futures.ThreadPoolExecutor(WORKERS) as pool:
        return max(pool.map(worker, range(WORKERS)))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tensorflow", required=True, metavar="PYTHON", help="a Python that has TensorFlow")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    for model in MODELS:
        ours, theirs = [], []
        for _ in range(args.rounds):
            ours.append(on_workers(sys.executable, "everflow", model))
            for onednn in "01":
                theirs.append(on_workers(args.tensorflow, "tensorflow", model, TF_ENABLE_ONEDNN_OPTS=onednn))
        (our_time, our_loss), (their_time, their_loss) = min(ours), min(theirs)
        if not math.isclose(our_loss, their_loss, rel_tol=2e-3):
            sys.exit(f"{model}: the losses differ. Ours is {our_loss}, and TensorFlow's {their_loss}.")
        report(f"two workers, {model} step", our_time, their_time)


if __name__ == "__main__":
    main()
