"""Whole TensorFlow 1 programs give what they give in TensorFlow."""

import glob

import numpy as np
import pytest

import everflow as tf

ROWS = np.random.default_rng(0).uniform(-1, 1, (3, 4, 2)).astype(np.float32)


def initialized(v1, session, fetches, feeds=None):
    session.run([v1.global_variables_initializer(), v1.local_variables_initializer()])
    return session.run(fetches, feeds)


def draws_from_the_graph_seed(tf, v1, session, folder):
    v1.set_random_seed(7)
    weights = [v1.get_variable("w", [2, 2]), v1.Variable(v1.truncated_normal([2], stddev=0.1))]
    weights += [v1.get_variable("u", [3, 2], initializer=v1.uniform_unit_scaling_initializer())]
    draws = [
        v1.nn.dropout(ROWS, keep_prob=0.5),
        v1.random_shuffle(tf.range(9)),
        v1.random_uniform([], seed=1),
    ]
    draws += [tf.cond(weights[1][0] < 1, lambda: tf.random.normal([]), lambda: 0.0), v1.random_normal([2])]
    return initialized(v1, session, [weights, draws]), session.run(draws)


def comparisons(tf, v1, session, folder):
    x, y, w = v1.placeholder(tf.float32, []), tf.constant(["a"]), v1.Variable(1.0)
    session.graph.finalize()
    return [
        bool(each) for each in (x == x, x != x, x == y, x != w, x == 1, w in [x, y, w], (x == y) == (x == w))
    ]


def overridden_gradients(tf, v1, session, folder):
    @tf.RegisterGradient("ProgramsClipped")
    def clipped(op, g):
        return tf.clip_by_value(g, -1, 1) * op.inputs[0] + op.outputs[0]

    tf.no_gradient("ProgramsBlocked")
    x = tf.constant([-1.5, 2.5])
    names = {"Sign": "Identity", "Relu": "ProgramsClipped", "Exp": "ProgramsBlocked"}
    with session.graph.gradient_override_map(names):
        y = 3 * tf.sign(x) + 5 * tf.nn.relu(x) + tf.exp(x)
    method = tf.AggregationMethod.EXPERIMENTAL_TREE
    return session.run(tf.gradients(y + tf.nn.relu(x), x, aggregation_method=method))


def partitioned_variables(tf, v1, session, folder):
    v1.set_random_seed(1)
    with v1.variable_scope("net", partitioner=v1.fixed_size_partitioner(3)):
        table, scalar = v1.get_variable("table", [7, 2]), v1.get_variable("scalar", [])
    with v1.variable_scope("net", reuse=True):
        again = v1.get_variable("table", [7, 2])
    wide = v1.get_variable(
        "wide",
        initializer=tf.constant(ROWS[0].T),
        shape=[2, 4],
        partitioner=v1.variable_axis_size_partitioner(24, 1),
    )
    rows = [v1.nn.embedding_lookup(table, [6, 1, 3], way) for way in ("mod", "div")]
    step = v1.train.AdamOptimizer(0.1).minimize(
        tf.reduce_sum(rows[0] ** 2) + tf.reduce_sum(tf.square(wide)) * scalar
    )
    initialized(v1, session, step)
    saver = v1.train.Saver()
    path = saver.save(session, f"{folder}/model")
    initialized(v1, session, [])
    saver.restore(session, path)
    with tf.Graph().as_default(), v1.Session() as other:
        v1.train.import_meta_graph(f"{path}.meta").restore(other, path)
        path = v1.train.Saver().save(other, f"{folder}/again")
    stored = {name: tf.train.load_variable(path, name) for name, _ in tf.train.list_variables(path)}
    counts = v1.min_max_variable_partitioner(5, 0, 64)(tf.TensorShape([9, 6]), tf.float32)
    names = [variable.name for variable in v1.global_variables()]
    return names, list(stored), stored, counts, session.run([rows, tf.identity(again), list(wide)])


def penalised_optimizers(tf, v1, session, folder):
    step, penalties = v1.train.get_or_create_global_step(), (0.1, 0.2)
    optimizers = [
        v1.train.FtrlOptimizer(
            0.5, -0.5, 0.1, *penalties, l2_shrinkage_regularization_strength=0.3, beta=0.1
        ),
        v1.train.ProximalAdagradOptimizer(0.5, 0.1, *penalties),
        v1.train.ProximalGradientDescentOptimizer(0.5, *penalties),
        v1.train.AdagradDAOptimizer(0.5, step, 0.1, *penalties),
    ]
    updates = []
    for optimizer in optimizers:
        dense, sparse = v1.Variable(ROWS[0]), v1.Variable(ROWS[1])
        updates.append(
            optimizer.minimize(tf.reduce_sum(dense**2) + tf.reduce_sum(tf.gather(sparse, [0, 2, 0]) ** 2))
        )
    initialized(v1, session, updates)
    session.run(updates)
    return [variable.name for variable in v1.global_variables()], session.run(v1.global_variables())


def metrics(tf, v1, session, folder):
    labels, scores, m = ROWS[0] > 0, abs(ROWS[1]), v1.metrics
    weights = abs(ROWS[2])
    pairs = [
        f(labels, scores > 0.5, weights) for f in (m.precision, m.recall, m.true_negatives, m.false_positives)
    ]
    pairs += [
        f(labels, scores, [0.2, 0.6]) for f in (m.recall_at_thresholds, m.false_negatives_at_thresholds)
    ]
    pairs += [m.auc(labels, scores, weights), m.auc(labels, scores, curve="PR", summation_method="minoring")]
    pairs += [m.mean_iou(*tf.unstack([[0, 1, 1], [0, 1, 3]]), 5), m.root_mean_squared_error(scores, weights)]
    values, updates = zip(*pairs, strict=True)
    return (
        [each.name for each in v1.local_variables()],
        initialized(v1, session, updates),
        session.run(values),
    )


def recurrent_networks(tf, v1, session, folder):
    class Cell:
        state_size, output_size = (3, 1), 3

        def zero_state(self, batch_size, dtype):
            return tf.zeros([batch_size, 3], dtype), tf.zeros([batch_size, 1], dtype)

        def __call__(self, x, state):
            w = v1.get_variable("w", [5, 3], initializer=v1.glorot_uniform_initializer(1))
            hidden = tf.tanh(tf.concat([x, state[0]], 1) @ w)
            return hidden, (hidden, state[1] + 1)

    x, given = (
        v1.placeholder(tf.float32, [None, None, 2]),
        {"dtype": tf.float32, "sequence_length": [4, 1, 2]},
    )
    steps = tf.unstack(tf.constant(ROWS), axis=1)
    results = [
        v1.nn.dynamic_rnn(Cell(), x, **given),
        v1.nn.dynamic_rnn(Cell(), x, dtype=tf.float32, time_major=True, scope="by_time"),
        v1.nn.bidirectional_dynamic_rnn(Cell(), Cell(), x, **given),
        v1.nn.static_bidirectional_rnn(Cell(), Cell(), steps, **given, scope="static"),
    ]
    slopes = tf.gradients([tf.reduce_sum(y**2) for y in tf.nest.flatten(results)], v1.global_variables())
    names = [variable.name for variable in v1.global_variables()]
    return names, results[0][0].shape[-1], initialized(v1, session, [results, slopes], {x: ROWS})


def summaries(tf, v1, session, folder):
    images = np.where(ROWS > 0.9, np.nan, ROWS)[..., None].repeat(3, -1)
    with tf.name_scope("layer"):
        v1.summary.scalar("the loss", 1.5, family="costs")
        v1.summary.histogram("weights", [*ROWS.flat, 0.0])
    v1.summary.image("signed", images, 2)
    v1.summary.image("positive", abs(images[..., :1]), 1)
    v1.summary.audio("sound", ROWS, 8000)
    v1.summary.text("note", tf.constant(["a", "b"]))
    with v1.summary.FileWriter(folder, session.graph) as writer:
        writer.add_summary(session.run(v1.summary.merge_all()), 4)
    events = list(v1.train.summary_iterator(*glob.glob(f"{folder}/events*")))
    found = [events[1].WhichOneof("what"), events[-1].step]
    for value in events[-1].summary.value:
        histogram = value.histo
        found += [
            value.tag,
            value.simple_value,
            value.metadata.plugin_data.plugin_name,
            list(value.tensor.string_val),
        ]
        found += [
            histogram.min,
            histogram.max,
            histogram.sum_squares,
            *histogram.bucket,
            *histogram.bucket_limit,
        ]
        found += [value.audio.encoded_audio_string.hex(), value.audio.length_frames]
        if value.HasField("image"):
            found.append(session.run(tf.io.decode_png(value.image.encoded_image_string)))
    return found


def drained(tf, v1, session, fetches):
    initialized(v1, session, [])
    coordinator, found = tf.train.Coordinator(), []
    threads = v1.train.start_queue_runners(session, coordinator)
    with coordinator.stop_on_exception():
        while True:
            found.append(session.run(fetches))
    coordinator.join(threads)
    return found


def lines_in_batches(tf, v1, session, folder):
    for name in "ab":
        with open(f"{folder}/{name}.csv", "w", newline="") as file:
            file.write(f"header\n{name},1\r\n{name},2\n{name},3")
    names = v1.train.string_input_producer(
        tf.identity(tf.io.match_filenames_once(f"{folder}/*.csv")), 2, seed=3
    )
    key, line = v1.TextLineReader(1).read(names)
    word, number = tf.io.decode_csv(line, [[""], [0]])
    key = tf.strings.regex_replace(key, ".*/", "")
    example = {"key": key, "word": word, "numbers": tf.range(number)}
    return drained(
        tf, v1, session, v1.train.batch(example, 5, dynamic_pad=True, allow_smaller_final_batch=True)
    )


def records_of_each_kind(tf, v1, session, folder):
    with tf.io.TFRecordWriter(path := f"{folder}/records") as writer:
        for size in range(3):
            writer.write(b"abc" * size)
    found = []
    for reader in (v1.TFRecordReader(), v1.WholeFileReader(), v1.FixedLengthRecordReader(7, 2, 3, 9)):
        queue = tf.queue.FIFOQueue(2, tf.string)
        session.run(queue.enqueue_many([[path, path]]))
        key, value = reader.read(queue)
        fetches = [tf.strings.regex_replace(key, ".*/", ""), tf.io.encode_base64(value)]
        found += [session.run(fetches) for _ in range(2)] + [session.run(reader.num_records_produced())]
    return found


def slices_in_batches(tf, v1, session, folder):
    row = v1.train.slice_input_producer([np.arange(10), np.arange(10) / 2], 2, seed=1)
    return np.sort(np.concatenate(drained(tf, v1, session, v1.train.shuffle_batch(row, 4, 6, 2, 3)), 1))


def monitored_training(tf, v1, session, folder):
    weight = v1.get_variable("w", initializer=1.0)
    (target,) = v1.train.slice_input_producer([np.arange(9, dtype=np.float32)], 1, shuffle=False)
    v1.summary.scalar("target", target)
    loss = (weight - target) ** 2
    step = v1.train.GradientDescentOptimizer(0.1).minimize(loss, v1.train.get_or_create_global_step())
    found = []
    for steps in (5, 100):
        last = v1.train.FinalOpsHook(weight)
        hooks = [v1.train.StopAtStepHook(steps), v1.train.NanTensorHook(target), last]
        hooks.append(v1.train.LoggingTensorHook({"target": target}, 2))
        with v1.train.MonitoredTrainingSession(
            "", True, folder, hooks=hooks, save_checkpoint_steps=50
        ) as monitored:
            while not monitored.should_stop():
                found.append(monitored.run([step, target])[1])
        found += [last.final_ops_values, tf.train.latest_checkpoint(folder).rpartition("/")[2]]
    return found


def dropped_functions(tf, v1, session, folder):
    images, ones = ROWS[None], tf.ones([2])
    return session.run(
        [
            v1.Print(ROWS, [ones], first_n=0),
            v1.sparse_to_dense([1, 3], [5], 2.0, -1.0),
            v1.sparse_to_dense([[0, 1]], [2, 2], [7]),
            v1.string_split(["a b,,c", ""], ", ").values,
            v1.batch_gather(ROWS, [[1], [0], [3]]),
            list(v1.setdiff1d([1, 2, 3], [2])),
            v1.floor_div(7, -2),
            v1.extract_image_patches(images, [1, 2, 2, 1], [1] * 4, [1] * 4, "VALID"),
            [v1.train.cosine_decay_restarts(0.5, 17, 5, growth, 0.9, 0.1) for growth in (1.0, 2.0)],
            v1.clip_by_average_norm(ROWS, 0.01),
            v1.nn.relu_layer(ROWS[0], ROWS[1].T, ROWS[2, :, 0]),
            v1.nn.fused_batch_norm(images, ones, ones),
        ]
    )


def training_nodes(tf, v1, session, folder):
    x = tf.identity(tf.identity(v1.placeholder(tf.float32, [], "x"), "a"), "b")
    with tf.control_dependencies([tf.debugging.check_numerics(x, "bad"), tf.identity(x, "waited_for")]):
        y = tf.negative(x, "y")
    tf.identity(y, "kept")
    nodes = v1.graph_util.remove_training_nodes(session.graph_def, ["kept"]).node
    return [f"{node.name}: {list(node.input)}" for node in nodes]


def outcome(tf, program, folder):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        return tf.nest.flatten(program(tf, tf.compat.v1, session, folder))


@pytest.mark.parametrize(
    "program",
    [
        draws_from_the_graph_seed,
        comparisons,
        overridden_gradients,
        partitioned_variables,
        penalised_optimizers,
        metrics,
        recurrent_networks,
        summaries,
        lines_in_batches,
        records_of_each_kind,
        slices_in_batches,
        monitored_training,
        dropped_functions,
        training_nodes,
    ],
)
def test_program(oracle, tmp_path_factory, program):
    theirs = oracle.run(outcome, program, str(tmp_path_factory.mktemp("theirs")))
    ours = outcome(tf, program, str(tmp_path_factory.mktemp("ours")))
    for mine, other in zip(ours, theirs, strict=True):
        if np.asarray(other).dtype.kind == "f":
            np.testing.assert_allclose(mine, other, rtol=1e-4, atol=1e-6, strict=True)
        else:
            np.testing.assert_array_equal(mine, other, strict=True)


def write_queued_graph(tf, prefix):
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        row = v1.train.slice_input_producer([np.arange(5)], 1, shuffle=False)
        tf.identity(v1.train.batch(row, 2), "batches")
        v1.train.export_meta_graph(prefix)


def read_queued_graph(tf, prefix):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.compat.v1.train.import_meta_graph(prefix)
        return np.array(drained(tf, tf.compat.v1, session, "batches:0")).tolist()


def test_graphs_with_queues_go_both_ways(oracle, tmp_path):
    oracle.run(write_queued_graph, theirs := str(tmp_path / "theirs"))
    write_queued_graph(tf, ours := str(tmp_path / "ours"))
    assert read_queued_graph(tf, theirs) == oracle.run(read_queued_graph, ours) == [[0, 1], [2, 3]]
