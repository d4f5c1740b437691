"""Programs that use two or three local replicas, and the values that they give."""

import contextlib
import tempfile

import numpy as np


def mirrored(tf, count=2):
    # TensorFlow's default all-reduce hangs on devices that it does not have.
    devices = [f"GPU:{index}" for index in range(count)]
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())


def replica_id(tf):
    return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.float32)


def local(strategy, value):
    return [np.asarray(part).tolist() for part in strategy.experimental_local_results(value)]


def contexts(tf):
    strategy, seen = mirrored(tf), []

    def note(label):
        distribute = tf.distribute
        seen.append((label, distribute.has_strategy(), distribute.in_cross_replica_context()))

    def merged(_, value):
        note("merge")
        return strategy.reduce("SUM", value, None)

    def replica():
        note("before")
        total = tf.distribute.get_replica_context().merge_call(merged, (replica_id(tf) + 1,))
        note("after")
        return total * (replica_id(tf) + 1)

    result = local(strategy, strategy.run(replica))
    note("outside")
    return seen, result


def reductions(tf):
    strategy = mirrored(tf)
    rows = [tf.constant([[1.0, 2.0], [3.0, 4.0]]), tf.constant([[8.0, 3.0]])]
    uneven = strategy.experimental_distribute_values_from_function(lambda c: rows[c.replica_id_in_sync_group])
    even = strategy.run(lambda x: x[0], (uneven,))
    results = [
        strategy.reduce("SUM", even, None),
        strategy.reduce("MEAN", even, None),
        strategy.reduce("SUM", uneven, 0),
        strategy.reduce("MEAN", uneven, 0),
        strategy.reduce("MEAN", uneven, (0, 1)),
        strategy.gather(uneven, 0),
    ]
    return [result.numpy().tolist() for result in results]


def gradients_through_collectives(tf):
    strategy = mirrored(tf)

    @tf.function
    def replica():
        context, weight = tf.distribute.get_replica_context(), replica_id(tf) + 1
        x = tf.stack([weight, 3.0])
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            summed = weight * tf.reduce_sum(context.all_reduce("SUM", x * x))
            gathered = weight * tf.reduce_sum(context.all_gather(x, 0) * [1.0, 2.0, 3.0, 4.0])
        return tf.stack([tape.gradient(summed, x), tape.gradient(gathered, x)])

    return local(strategy, strategy.run(replica))


def aggregations(tf):
    strategy, results = mirrored(tf), {}
    for when in ("ON_WRITE", "ON_READ"):
        for how in ("NONE", "SUM", "MEAN", "ONLY_FIRST_REPLICA"):
            options = {"synchronization": tf.VariableSynchronization[when]}
            with strategy.scope():
                variable = tf.Variable(3.0, aggregation=tf.VariableAggregation[how], **options)
            strategy.run(lambda variable=variable: variable.assign_add(replica_id(tf) + 1))
            results[when, how] = local(strategy, variable)
            if (when, how) != ("ON_READ", "NONE"):
                results[when, how].append(float(variable.numpy()))
                variable.assign(6.0)
                results[when, how] += local(strategy, variable)
    return results


def updates(tf):
    strategy = mirrored(tf)
    with strategy.scope():
        table, slot = tf.Variable(tf.zeros([3])), tf.Variable(tf.ones([3]))

    def apply(copy, change):
        copy.scatter_add(change)
        slot.assign_add(copy)

    def merged(_, change):
        strategy.extended.update(table, apply, (strategy.extended.reduce_to("MEAN", change, table),))

    @tf.function
    def replica():
        context = tf.distribute.get_replica_context()
        rows = tf.stack([context.replica_id_in_sync_group, 2])
        context.merge_call(merged, (tf.IndexedSlices(tf.constant([2.0, 4.0]), rows, tf.constant([3])),))

    strategy.run(replica)
    return local(strategy, table), local(strategy, slot)


def nested_functions(tf):
    strategy = mirrored(tf)
    with strategy.scope():
        variable = tf.Variable(1.0)
    bump = tf.function(lambda: variable.assign_add(replica_id(tf) + 1).read_value())
    return [local(strategy, strategy.run(lambda: bump())) for _ in range(2)]


def batches(tf):
    strategy, range_ = mirrored(tf, 3), tf.data.Dataset.range
    datasets = [
        strategy.experimental_distribute_dataset(range_(9).batch(4)),
        strategy.experimental_distribute_dataset(range_(7).batch(6, drop_remainder=True)),
        strategy.distribute_datasets_from_function(lambda _: range_(7).batch(2)),
        strategy.distribute_datasets_from_function(lambda _: range_(8).batch(2, drop_remainder=True)),
    ]
    return [[local(strategy, element) for element in dataset] for dataset in datasets]


def loops(tf):
    strategy = mirrored(tf)
    dataset = strategy.experimental_distribute_dataset(tf.data.Dataset.range(7).batch(4))

    def add(total, batch):
        return total + strategy.reduce("SUM", strategy.run(tf.square, (batch,)), 0)

    @tf.function
    def epoch(source):
        total = tf.constant(0, tf.int64)
        for batch in source:
            total = add(total, batch)
        return total

    return [int(epoch(dataset)), int(epoch(iter(dataset))), int(dataset.reduce(tf.zeros([], tf.int64), add))]


def generators(tf):
    """Each replica has a stream of its own, and the copies of the state stay equal."""
    strategy = mirrored(tf)
    with strategy.scope():
        generator = tf.random.Generator.from_seed(1)

    def draw():
        return generator.uniform([], 0, 1000, tf.int32)

    drawn = [local(strategy, strategy.run(draw)), int(draw())]
    return [*drawn, local(strategy, strategy.run(tf.function(draw))), local(strategy, generator.state)]


def old_optimizers(tf):
    strategy = mirrored(tf)
    with strategy.scope():
        weight, step = tf.Variable(8.0, aggregation=tf.VariableAggregation.SUM), tf.Variable(0)
        optimizer = tf.compat.v1.train.MomentumOptimizer(0.5, 0.5)

    def replica():
        optimizer.apply_gradients([(replica_id(tf) + 1, weight)], step)

    strategy.run(replica)
    tf.function(lambda: strategy.run(replica))()
    return [local(strategy, each) for each in (weight, step, optimizer.get_slot(weight, "momentum"))]


def summaries(tf):
    strategy = mirrored(tf)

    def replica(writer):
        with writer.as_default(), tf.summary.record_if(True):
            return tf.summary.write("id", replica_id(tf), step=0)

    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(tf.summary.create_file_writer(folder)) as writer,
    ):
        return local(strategy, strategy.run(replica, (writer,)))


EXPECTED = {
    contexts: (
        [("before", True, False)] * 2
        + [("merge", True, True)]
        + [("after", True, False)] * 2
        + [("outside", False, False)],
        [3, 6],
    ),
    reductions: [[9, 5], [4.5, 2.5], [12, 9], [4, 3], 3.5, [[1, 2], [3, 4], [8, 3]]],
    gradients_through_collectives: [[[6, 18], [3, 6]], [[12, 18], [9, 12]]],
    aggregations: {
        ("ON_WRITE", "NONE"): [4, 5, 4, 6, 6],
        ("ON_WRITE", "SUM"): [6, 6, 6, 6, 6],
        ("ON_WRITE", "MEAN"): [4.5, 4.5, 4.5, 6, 6],
        ("ON_WRITE", "ONLY_FIRST_REPLICA"): [4, 4, 4, 6, 6],
        ("ON_READ", "NONE"): [4, 5],
        ("ON_READ", "SUM"): [4, 5, 9, 3, 3],
        ("ON_READ", "MEAN"): [4, 5, 4.5, 6, 6],
        ("ON_READ", "ONLY_FIRST_REPLICA"): [4, 5, 4, 6, 6],
    },
    updates: ([[1, 1, 4]] * 2, [[2, 2, 5]] * 2),
    nested_functions: [[2, 3], [3, 5]],
    batches: [
        [[[0, 1], [2, 3], []], [[4, 5], [6, 7], []], [[8], [], []]],
        [[[0, 1], [2, 3], [4, 5]]],
        [[[0, 1], [2, 3], [4, 5]], [[6], [], []]],
        [[[0, 1], [2, 3], [4, 5]]],
    ],
    loops: [91, 91, 91],
    generators: [[759, 138], 907, [217, 405], [[769, 0, 0]] * 2],
    summaries: [True, False],
    old_optimizers: [[4.25, 4.25], [2, 2], [4.5, 4.5]],
}


def keras_run(tf, strategy, rows=24, optimizer="adam", normalizes=False, **compile_options):
    """The weights, losses and predictions of a seeded model."""
    keras, random = tf.keras, np.random.default_rng(0)
    x, y = random.normal(size=(rows, 4)).astype(np.float32), random.integers(3, size=rows)
    with strategy.scope():
        layers = [keras.layers.Dense(8, "tanh"), keras.layers.Dense(3, "softmax")]
        if normalizes:
            layers.insert(1, keras.layers.BatchNormalization(synchronized=True))
        model = keras.Sequential([keras.Input([4]), *layers])
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **compile_options)
    model.set_weights([random.uniform(0.1, 1, weight.shape) for weight in model.weights])
    history = model.fit(x, y, 8, epochs=2, shuffle=False, verbose=0).history
    results = [history["loss"], model.evaluate(x, y, 8, verbose=0), model.predict(x[:9], 8, verbose=0)]
    return [np.asarray(value) for value in (*model.get_weights(), *results)]
