"""Fits a small network on several workers, and resumes from the last checkpoint after a restart.

    everflow launch -n 2 examples/multi_worker.py --checkpoints /tmp/checkpoints

On a cluster, run it on each machine with that machine's TF_CONFIG and a folder that all of them can read.
"""

import argparse

import tensorflow as tf

FEATURES, HIDDEN, GLOBAL_BATCH = 16, 64, 256

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--checkpoints", required=True, help="a folder that the workers share")
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--save-every", type=int, default=50)
args = parser.parse_args()


def global_batch(step):
    """Made from the step's number, so that a resumed run sees the data that it would have seen."""
    x = tf.random.stateless_normal([GLOBAL_BATCH, FEATURES], tf.stack([step, 1]))
    return x, tf.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:3]


strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    shapes = [(FEATURES, HIDDEN), (HIDDEN,), (HIDDEN, 1)]
    weights = [tf.Variable(0.2 * tf.random.stateless_normal(s, [i, 2])) for i, s in enumerate(shapes)]
    step = tf.Variable(0, dtype=tf.int64)


def replica_step(x, y):
    with tf.GradientTape() as tape:
        prediction = tf.nn.relu(x @ weights[0] + weights[1]) @ weights[2]
        loss = tf.reduce_sum(tf.square(prediction - y)) / GLOBAL_BATCH
    replica = tf.distribute.get_replica_context()
    loss, gradients = replica.all_reduce("SUM", (loss, tape.gradient(loss, weights)))
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.assign_sub(0.05 * gradient)
    return loss


@tf.function
def train_step(batch):
    step.assign_add(1)
    return strategy.experimental_local_results(strategy.run(replica_step, batch))[0]


checkpoint = tf.train.Checkpoint(weights=weights, step=step)
manager = tf.train.CheckpointManager(checkpoint, args.checkpoints, max_to_keep=2)
checkpoint.restore(manager.latest_checkpoint)
print(f"starting at step {int(step)} on {strategy.num_replicas_in_sync} replicas")

for batch in strategy.experimental_distribute_dataset(
    tf.data.Dataset.range(int(step), args.steps).map(global_batch)
):
    loss = train_step(batch)
    if int(step) % args.save_every == 0 or int(step) == args.steps:
        if strategy.extended.should_checkpoint:
            manager.save(int(step))
        print(f"step {int(step)}: loss {float(loss):.4f}")
print(f"finished at step {int(step)}")
