"""What each worker of a test cluster runs: `python -m support.worker_programs NAME [ARGUMENT ...]`."""

import json
import os
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np

import everflow as tf
from everflow._src.engines.collectives import Group
from support.strategy_programs import keras_run


def report(**values):
    print("RESULT", json.dumps(values, default=lambda value: np.asarray(value).tolist()), flush=True)


def error_of(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except tf.errors.OpError as error:
        return f"{type(error).__name__}: {error}"
    return None


def rank():
    return tf.distribute.cluster_resolver.TFConfigClusterResolver().task_id or 0


def train(folder=None, killed_at=None):
    """Momentum descent on an embedding and a layer. The last batch has one row, so one worker gets none."""
    strategy, random = tf.distribute.MultiWorkerMirroredStrategy(), np.random.default_rng(0)
    ids, targets = random.integers(6, size=41), random.normal(size=(41, 2)).astype(np.float32)
    with strategy.scope():
        # Only the first worker's initial values count.
        table, matrix = (tf.Variable(random.normal(size=s).astype("f4") + rank()) for s in ((6, 4), (4, 2)))
        velocity, epoch = tf.Variable(tf.zeros([4, 2])), tf.Variable(0)
        rows = tf.Variable(0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=1)

    def replica(ids, targets):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(tf.tanh(tf.gather(table, ids) @ matrix) - targets)) / 8
        sparse, dense = tf.distribute.get_replica_context().all_reduce(
            "SUM", tape.gradient(loss, [table, matrix])
        )
        table.scatter_sub(tf.IndexedSlices(0.1 * sparse.values, sparse.indices))
        matrix.assign_sub(velocity.assign(0.9 * velocity + 0.1 * dense))
        rows.assign_add(tf.size(ids))

    step = tf.function(lambda batch: strategy.run(replica, batch), jit_compile=True)
    dataset = tf.data.Dataset.from_tensor_slices((ids, targets)).batch(8)
    checkpoint = tf.train.Checkpoint(state=[table, matrix, velocity, epoch, rows])
    if folder:
        checkpoint.restore(tf.train.latest_checkpoint(f"{folder}/0"))
    first_epoch = int(epoch)
    while int(epoch) < 4:
        for batch in strategy.experimental_distribute_dataset(dataset):
            step(batch)
            if (str(int(epoch)), rank(), os.environ.get("EVERFLOW_RESTART_COUNT")) == (killed_at, 1, "0"):
                os.kill(os.getpid(), signal.SIGKILL)
        epoch.assign_add(1)
        if folder:
            checkpoint.save(f"{folder}/{rank()}/state")  # all do, since reading `rows` takes them all
    report(table=table, matrix=matrix, rows=rows, first_epoch=first_epoch)


def collectives(folder):
    strategy, me = tf.distribute.MultiWorkerMirroredStrategy(), rank()

    def total(value):
        return strategy.reduce("SUM", value, None)

    # One worker's step is compiled, and the other's is not.
    step = tf.function(lambda x: total(total(x * 2) + x) + 1, jit_compile=bool(me))
    before = len(tf.compilation.activity())
    mixed = step(tf.constant([1.0, 10.0]) * (me + 1))
    report(mixed=mixed, clusters=len(tf.compilation.activity()) - before)

    zeros = tf.function(lambda x: total(x if me else tf.zeros([2])) + x, jit_compile=True)
    loop = tf.function(
        lambda x: tf.while_loop(lambda x: x < 100, lambda x: [total(x) + 1], [x])[0], jit_compile=True
    )
    report(constant=zeros(tf.ones([2])), loop=loop(tf.constant(1)))

    # A bad index on the second worker, before and after the sum: it tries again, or goes on.
    table, good = tf.constant([1.0, 2.0]), tf.constant(0)
    early = tf.function(lambda i, table: total(tf.gather(table, i)) * 2, jit_compile=True)
    late = tf.function(lambda i, table: tf.gather(total(table), i), jit_compile=True)
    refusals = [error_of(early, good + 5, table)] if me else []
    retried = early(good, table)
    refusals.append(error_of(late, good + 5 * me, table))
    report(retried=retried, refusals=[text and text.partition(":")[0] for text in refusals])

    kinds = [tf.float16, tf.bfloat16, tf.float64, tf.int64, tf.uint8, tf.complex64]
    sums = total([tf.cast(me + 1, kind) for kind in kinds])
    sums = tf.function(total, jit_compile=True)(sums)
    with strategy.scope():
        text = tf.Variable(f"worker {me}")
    x = tf.fill([me + 1], me + 1.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        gathered = strategy.run(lambda: tf.distribute.get_replica_context().all_gather(x, 0))
        weighted = gathered * [1.0, 2.0, 3.0]
    report(
        dtypes=[(value.dtype.name, abs(complex(value))) for value in sums],
        text=text.numpy().decode(),
        gathered=gathered,
        gradient=tape.gradient(weighted, x),
        mean=strategy.reduce("MEAN", x, 0),
        mismatch=error_of(total, x).partition(":")[0],
    )

    lines = tf.data.TextLineDataset([f"{folder}/short", f"{folder}/long"]).map(tf.strings.to_number).batch(4)
    report(by_file=list(strategy.experimental_distribute_dataset(lines)))

    hurried = tf.distribute.experimental.CommunicationOptions(timeout_seconds=1)
    if me == 0:
        report(timeout=error_of(strategy.extended.reduce_to, "SUM", 1.0, "CPU:0", hurried).partition(":")[0])
    tf.coordination.barrier("end")


def compiled_step():
    """A step that nobody asked to compile, which its size earns after a few calls."""
    strategy, me = tf.distribute.MultiWorkerMirroredStrategy(), rank()
    with strategy.scope():
        weight = tf.Variable(tf.zeros([256, 256]))

    def replica(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(x @ weight)
        weight.assign_sub(tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, weight)))
        return loss

    @tf.function
    def step(x):
        return strategy.reduce("SUM", strategy.run(replica, (x,)), None)

    x, before = tf.fill([1024, 256], (me + 1) / 1024), len(tf.compilation.activity())
    for _ in range(5):
        step(x)
    with mock.patch.object(Group, "sum", side_effect=AssertionError("A sum ran outside XLA.")):
        loss = step(x)
    report(programs=[each.function for each in tf.compilation.activity()[before:]], loss=loss)


def keras():
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    report(
        values=keras_run(tf, strategy),
        normalized=keras_run(tf, strategy, 24, "sgd", True, steps_per_execution=2),
    )


def _listening():
    """The local addresses of this process's listening TCP sockets, as the kernel writes them."""
    own = {
        os.path.basename(os.path.realpath(f"/proc/self/fd/{name}")) for name in os.listdir("/proc/self/fd")
    }
    tables = [name for name in ("/proc/self/net/tcp", "/proc/self/net/tcp6") if os.path.exists(name)]
    rows = []
    for name in tables:
        with open(name) as table:
            rows += [line.split() for line in table]
    return [row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]


def coordinate():
    store, me = tf.coordination, rank()
    store.initialize()
    report(live=store.live_tasks(), listening=_listening())
    store.insert(f"names/{me}", f"wörker {me}")
    report(other=store.get(f"names/{1 - me}"))
    for _ in range(3):
        store.barrier("again")
    if me == 0:
        report(late=error_of(store.barrier, "alone", 0.1))
        store.insert("done", b"\xff")
        return  # the first worker ends first, and the store outlives it
    store.get("done")
    while len(store.live_tasks()) == 2:
        time.sleep(0.05)
    for key in ("names2", "names//0", "a b%/../c"):
        store.insert(key, key)
    report(existing=error_of(store.insert, "names/0", "x"), listed=store.list_items("names"))
    store.insert("names2", "new", overwrite=True)
    store.delete("names")
    report(
        left={key: repr(value) for key, value in store.list_items().items()}, missing=store.try_get("names/0")
    )
    report(waited=error_of(store.get, "never", 0.1), barrier=error_of(store.barrier, "again"))
    report(collective=error_of(tf.distribute.MultiWorkerMirroredStrategy))
    time.sleep(5)  # longer than an unnoticed death is borne


def fail(folder, victim, *activities):
    """One worker is killed while each of the others is at its activity."""
    strategy, store, me = tf.distribute.MultiWorkerMirroredStrategy(), tf.coordination, rank()
    step = tf.function(lambda x: strategy.reduce("SUM", x * 2, None), jit_compile=True)
    step(tf.ones([]))
    # Not a barrier: the victim could leave that, and die, while another is still in it.
    Path(folder, str(me)).touch()
    while me == int(victim) and len(os.listdir(folder)) < len(activities):
        time.sleep(0.01)
    if activities[me] == "raising":
        raise KeyError("An error that nobody catches.")
    if me == int(victim):
        if (child := os.fork()) == 0:  # as a data loader's would, it holds copies of gloo's connections
            os.closerange(1, 3)
            time.sleep(60 * (activities[me] == "forking"))
            os._exit(0)
        time.sleep(0.5)
        report(child=child)
        os.kill(os.getpid(), signal.SIGKILL)

    def compute():
        while True:
            tf.ones([8]) + 1

    actions = {
        "collective": lambda: step(tf.ones([])),
        "barrier": lambda: store.barrier("never", 600),
        "get": lambda: store.get("never", 600),
        "compute": compute,
    }
    report(error=error_of(actions[activities[me]]))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
