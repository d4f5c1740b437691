"""Real kills. Each program runs in a fresh interpreter, which has no threads and so may fork."""

import subprocess
import sys

KILLED_WRITES = """
import os, random, signal, sys, time
import numpy as np
import everflow as tf

folder = sys.argv[1]
checkpoint = tf.train.Checkpoint(parts=[tf.Variable(np.zeros(20_000, np.int64)) for _ in range(4)])
manager = tf.train.CheckpointManager(checkpoint, folder, max_to_keep=1)
manager.save()
started = time.monotonic()
manager.save()
seconds_per_save = time.monotonic() - started
delays = random.Random(0)
seen = set()
for kill in range(100):
    ready, tell = os.pipe()
    if not (child := os.fork()):
        try:
            manager = tf.train.CheckpointManager(checkpoint, folder, max_to_keep=1)
            os.write(tell, b"!")
            while True:
                for part in checkpoint.parts:
                    part.assign(part + 1)
                manager.save(checkpoint_number=0 if kill % 2 else None)  # odd rounds overwrite
        finally:
            os._exit(1)
    os.close(tell)
    os.read(ready, 1)
    os.close(ready)
    time.sleep(delays.uniform(0, 0.004 + 3 * min(seconds_per_save, 0.02)))
    os.kill(child, signal.SIGKILL)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
    checkpoint.restore(tf.train.latest_checkpoint(folder)).assert_consumed()
    (value,) = np.unique([part.numpy() for part in checkpoint.parts])
    seen.add(value)
assert len(seen) > 1
"""

TRAINING = """
import os, signal, sys
import everflow as tf

folder, last_step = sys.argv[1], int(sys.argv[2])
rows = tf.random.stateless_normal([24, 3], [1, 2])
batches = iter(tf.data.Dataset.from_tensor_slices(rows).shuffle(10, seed=1).repeat().batch(5).prefetch(2))
model = tf.Module()
model.weights, model.velocity = tf.Variable(tf.ones([3])), tf.Variable(tf.zeros([3]))
noise, step = tf.random.Generator.from_seed(3), tf.Variable(0)
visits = tf.lookup.experimental.MutableHashTable(tf.int32, tf.float32, 1.0)
checkpoint = tf.train.Checkpoint(model=model, batches=batches, noise=noise, step=step, visits=visits)
manager = tf.train.CheckpointManager(checkpoint, folder, 2)
print(manager.restore_or_initialize() is not None)


@tf.function
def train(batch):
    visits.insert(step % 3, visits.lookup(step % 3) + 1)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((batch * model.weights - noise.normal([5, 3])) ** 2)
    model.velocity.assign(0.9 * model.velocity + tape.gradient(loss, model.weights))
    model.weights.assign_sub(0.1 * model.velocity / visits.lookup(step % 3))
    step.assign_add(1)


while step < 20:
    train(next(batches))
    if step % 4 == 0:
        manager.save()
    if step == last_step:
        os.kill(os.getpid(), signal.SIGKILL)
print(model.weights.numpy().tobytes().hex())
"""


def run(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_latest_checkpoint_is_whole_after_each_of_100_kills(tmp_path):
    result = run(KILLED_WRITES, tmp_path)
    assert result.returncode == 0, result.stderr


def test_a_killed_run_resumes_to_the_same_bits(tmp_path):
    straight = run(TRAINING, tmp_path / "straight", -1)
    assert straight.returncode == 0, straight.stderr
    assert run(TRAINING, tmp_path / "killed", 10).returncode < 0
    assert run(TRAINING, tmp_path / "killed", -1).stdout == straight.stdout.replace("False", "True")
