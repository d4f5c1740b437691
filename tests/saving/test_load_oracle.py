"""TensorFlow writes a model, and we read it."""

import numpy as np
import pytest

import everflow as tf
from support.cases import floats, ints


def close(got, want, tolerance=1e-5):
    for a, b in zip(tf.nest.flatten(got), tf.nest.flatten(want), strict=True):
        a = tf.convert_to_tensor(a).numpy()
        if np.asarray(b).dtype.kind == "f":
            np.testing.assert_allclose(a, b, tolerance, tolerance)
        else:
            np.testing.assert_array_equal(a, b)


def cnn(layers, x):
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same", activation="relu")(x))
    x = layers.DepthwiseConv2D(2)(layers.MaxPool2D()(x))
    return layers.Dense(3)(layers.Dropout(0.5)(layers.GlobalAveragePooling2D()(x)))


def lstm(layers, x):
    x = layers.Embedding(9, 4, mask_zero=True)(x)
    return layers.GRU(3)(layers.Bidirectional(layers.LSTM(4, return_sequences=True))(x))


def transformer(layers, x):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    return layers.Dense(2)(layers.Dense(8, activation="gelu")(x))


def outputs_and_gradients(tf, path, x):
    model = tf.saved_model.load(path)
    variables = [v for v in model.variables if v.trainable]
    with tf.GradientTape() as tape:
        (y,) = model.signatures["serving_default"](tf.constant(x)).values()
        loss = tf.reduce_sum(y * y)
    gradients = [tf.convert_to_tensor(g) for g in tape.gradient(loss, variables)]
    return y, model.serve(x), gradients, [v.name.encode() for v in variables]


@pytest.mark.parametrize(
    ("build", "x"), [(cnn, floats(2, 8, 8, 3)), (lstm, ints(3, 5, low=0)), (transformer, floats(2, 5, 6))]
)
def test_keras_exports_give_the_same_outputs_and_gradients(oracle, tmp_path, build, x):
    def write(tf, path):
        import keras

        inputs = keras.Input(x.shape[1:], dtype=x.dtype.name)
        keras.Model(inputs, build(keras.layers, inputs)).export(path, verbose=False)
        return outputs_and_gradients(tf, path, x)

    want = oracle.run(write, str(tmp_path))
    close(outputs_and_gradients(tf, str(tmp_path), x), want, 1e-4)


@pytest.mark.parametrize("name", ["ResNet50", "MobileNetV2"])
def test_large_image_models_agree(oracle, tmp_path, name):
    x = floats(8, 96, 96, 3)

    def write(tf, path):
        import keras

        keras.utils.set_random_seed(0)
        make = getattr(keras.applications, name)
        model = make(weights=None, input_shape=x.shape[1:], classifier_activation=None)
        # With their first statistics the normalisations would let the signal fade to nothing.
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.0
        model(x, training=True)
        model.export(path, verbose=False)
        loaded = tf.saved_model.load(path)
        return loaded.serve(x[:2])

    want = oracle.run(write, str(tmp_path))
    assert want.std() > 0.1
    serve = tf.saved_model.load(tmp_path).serve
    for run in (serve, tf.function(serve, jit_compile=True)):
        assert np.linalg.norm(run(x[:2]) - want) < 1e-4 * np.linalg.norm(want)


def test_text_preprocessing_with_a_vocabulary_asset(oracle, tmp_path):
    (tmp_path / "words.txt").write_text("the\ncat\nsat\n")
    texts = ["The cat, sat!", "a dog"]

    def write(tf, folder):
        import keras

        root = tf.Module()
        source = tf.lookup.TextFileInitializer(f"{folder}/words.txt", tf.string, -2, tf.int64, -1)
        root.table = tf.lookup.StaticVocabularyTable(source, 3)
        root.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        root.counts.insert(["cat"], tf.constant([7], tf.int64))
        root.vectorize = keras.layers.TextVectorization(ngrams=2, output_mode="count")
        root.vectorize.adapt(texts)
        root.lookup = root.vectorize._lookup_layer.lookup_table

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
        def encode(text):
            words = tf.strings.split(tf.strings.lower(tf.strings.regex_replace(text, "[,!]", "")))
            return root.table.lookup(words), root.counts.lookup(words.to_tensor()), root.vectorize(text)

        root.encode = encode
        tf.saved_model.save(root, f"{folder}/model")
        return tf.nest.flatten(encode(texts), expand_composites=True)

    want = oracle.run(write, str(tmp_path))
    (tmp_path / "words.txt").unlink()
    got = tf.saved_model.load(tmp_path / "model").encode(texts)
    assert isinstance(got[0], tf.RaggedTensor)
    close(tf.nest.flatten(got, expand_composites=True), want)


def write_objects(tf, path):
    root = tf.Module()
    root.w = tf.Variable([1.0, 2.0], name="w")
    root.items = [tf.Variable(3, trainable=False), 5, {"b": tf.Variable("text")}]
    root.pair = (root.w, root.items[0])
    optimizer = tf.compat.v1.train.MomentumOptimizer(0.1, 0.9)
    optimizer.apply_gradients([(tf.ones(2), root.w)])
    tf.saved_model.save(tf.train.Checkpoint(w=root.w, optimizer=optimizer), f"{path}/trained")
    root.generator = tf.random.Generator.from_seed(1)
    large = tf.range(5000.0)

    @tf.custom_gradient
    def steep(x):
        y = tf.exp(x)
        return y, lambda g: 10 * g * y * x

    @tf.function
    def pick(x, mode="add", *, times=2):
        return {"y": x + root.w if mode == "add" else x * times + large[1], "none": None}

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32), tf.TensorSpec([2])])
    def flow(n, x):
        rows = tf.TensorArray(tf.float32, n)
        for i in tf.range(n):
            x = x * root.w if i % 2 == 0 else tf.sin(x)
            rows = rows.write(i, x)
            root.items[0].assign_add(1)
        return tf.switch_case(n % 2, [lambda: rows.stack(), lambda: -rows.stack()])

    def write(to):
        tf.io.write_file(to, "x")

    for arguments in ({}, {"mode": "scale"}, {"mode": "scale", "times": 3}):
        pick.get_concrete_function(tf.TensorSpec([None]), **arguments)
    root.pick, root.flow, root.__call__ = pick, flow, flow
    root.steep = tf.function(lambda x: steep(x * root.w), input_signature=[tf.TensorSpec([2])])
    root.draw = tf.function(lambda: root.generator.normal([2]), input_signature=[])
    root.untraced = tf.function(lambda x: x)
    root.python = tf.function(lambda: tf.py_function(lambda: 1.0, [], tf.float32), input_signature=[])
    root.write = tf.function(write, input_signature=[tf.TensorSpec([], tf.string)])
    root.exotic = tf.function(
        lambda x: (
            tf.raw_ops.NearestNeighbors(points=[[x]], centers=[[x]], k=1)[1],
            tf.raw_ops.SdcaFprint(input=["a"]),
        ),
        input_signature=[tf.TensorSpec([])],
    )
    tf.saved_model.save(root, path, {"flow": flow})
    return use_objects(tf, tf.saved_model.load(path), root)


def use_objects(tf, model, trained):
    """TensorFlow cannot differentiate the loop once it is loaded, so there `trained` is the original."""
    x = tf.constant([0.5, 0.25])
    picked = [
        model.pick(x)["y"],
        model.pick([1, 2], "scale")["y"],
        model.pick(times=3, mode="scale", x=x)["y"],
    ]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        flowed, steep = trained.flow(3, x), trained.steep(x)
    gradients = [tape.gradient(y, [x, trained.w]) for y in (flowed, steep)]
    counted = trained.items[0] + 0
    signed = model.signatures["flow"](n=tf.constant(2), x=x)["output_0"], model(1, x)
    state = [counted, model.items[2]["b"].read_value(), model.pair[0] + 0, model.draw()]
    return picked, flowed, gradients, signed, state


def test_objects_functions_and_gradients(oracle, tmp_path):
    want = oracle.run(write_objects, str(tmp_path))
    model = tf.saved_model.load(tmp_path)
    close(use_objects(tf, model, model), want)

    assert (model.w.name, model.w.trainable, model.items[0].trainable) == ("w:0", True, False)
    assert model.items[1] is None and model.pair[0] is model.w
    assert model.pick(tf.ones(2))["none"] is None
    trained = tf.saved_model.load(tmp_path / "trained")
    close(trained.optimizer.get_slot(trained.w, "momentum"), np.ones(2, np.float32))
    with pytest.raises(ValueError, match=r"(?s)Could not find matching.*mode='other'.*Option 3"):
        model.pick(tf.ones(2), "other")
    with pytest.raises(ValueError, match="zero restored functions"):
        model.untraced(1.0)
    with pytest.raises(tf.errors.NotFoundError, match="NearestNeighbors, SdcaFprint"):
        model.exotic(1.0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="key=pyfunc_"):
        model.python()
    with pytest.raises(tf.errors.PermissionDeniedError, match="WriteFile"):
        model.write(str(tmp_path / "out"))
    assert not (tmp_path / "out").exists()
    trusted = tf.saved_model.load(tmp_path, options=tf.saved_model.LoadOptions(allow_file_writes=True))
    trusted.write(str(tmp_path / "out"))
    assert (tmp_path / "out").read_text() == "x"


def write_v1(tf, folder, feeds):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x, examples = v1.placeholder(tf.float32, [None, 4, 4, 2]), v1.placeholder(tf.string, [None])
            training = v1.placeholder(tf.bool, [])
            kernel = v1.get_variable("kernel", [2, 2, 2, 3], use_resource=False)
            parts = v1.get_variable("parts", [6, 3], partitioner=v1.fixed_size_partitioner(2))
            count = v1.get_variable("count", initializer=0, trainable=False, use_resource=False)
            image = tf.nn.conv2d(x, kernel, 1, "SAME")
            ones = tf.ones(3)
            normed, mean, _ = v1.cond(
                training,
                lambda: v1.nn.fused_batch_norm(image, 2 * ones, ones),
                lambda: v1.nn.fused_batch_norm(image, ones, ones, ones, 3 * ones, is_training=False),
            )
            normed = v1.cond(training, lambda: normed + 1, lambda: tf.nn.lrn(normed, 1))

            def step(total, row):
                total = v1.cond(tf.reduce_sum(row) > 0, lambda: total + row, lambda: total * 0.5)
                return v1.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, tf.tanh(y)), (0, total))[1]

            scanned = tf.scan(step, tf.reshape(normed, [-1, 3]))
            _, grown = v1.while_loop(
                lambda i, y: i < 3,
                lambda i, y: (i + 1, tf.concat([y, mean], 0)),
                (0, ones),
                (tf.TensorShape([]), tf.TensorShape([None])),
            )
            words = tf.io.parse_example(examples, {"word": tf.io.VarLenFeature(tf.string)})["word"]
            source = tf.lookup.TextFileInitializer(f"{folder}/words.txt", tf.string, -2, tf.int64, -1)
            ids = v1.lookup.StaticHashTable(source, 5).lookup(words)
            embedded = tf.nn.safe_embedding_lookup_sparse(list(parts), ids)
            outputs = {
                "scanned": scanned,
                "grown": grown,
                "embedded": embedded,
                "count": v1.assign_add(count, 2),
            }
            inputs = {"x": x, "examples": examples, "training": training}
            session.run([v1.global_variables_initializer(), v1.tables_initializer()])
            v1.saved_model.simple_save(session, f"{folder}/model", inputs, outputs, v1.tables_initializer())
            return [session.run(outputs, {inputs[key]: each[key] for key in each}) for each in feeds]
    finally:
        v1.enable_control_flow_v2()


def test_a_tensorflow_1_model(oracle, tmp_path):
    (tmp_path / "words.txt").write_text("the\ncat\n")
    rows = [tf.train.Feature(bytes_list={"value": words}) for words in ([b"cat", b"dog"], [], [b"the"])]
    examples = [tf.train.Example(features={"feature": {"word": row}}).SerializeToString() for row in rows]
    feeds = [{"x": floats(2, 4, 4, 2), "examples": examples, "training": flag} for flag in (True, False)]
    wants = oracle.run(write_v1, str(tmp_path), feeds)
    (tmp_path / "words.txt").unlink()
    model = tf.saved_model.load(tmp_path / "model", "serve")
    serve = model.signatures["serving_default"]
    for each, want in zip(feeds, wants, strict=True):
        close(serve(**each), want, 1e-4)
    assert [v.name for v in model.variables if v.trainable] == [
        "kernel:0",
        "parts/part_0:0",
        "parts/part_1:0",
    ]
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(serve(**feeds[0])["scanned"])
    assert np.abs(tape.gradient(loss, model.variables[0])).sum() > 0


def test_a_models_own_summary_writer_writes_only_if_allowed(oracle, tmp_path):
    def write(tf, folder):
        root = tf.Module()
        root.writer = tf.summary.create_file_writer(f"{folder}/logs", experimental_trackable=True)

        def log(x):
            with root.writer.as_default():
                tf.summary.write("loss", x, 3)

        root.log, root.double = (
            tf.function(function, input_signature=[tf.TensorSpec([])]) for function in (log, lambda x: 2 * x)
        )
        tf.saved_model.save(root, f"{folder}/model")

    oracle.run(write, str(tmp_path))
    tf.io.gfile.rmtree(tmp_path / "logs")
    model = tf.saved_model.load(tmp_path / "model")
    assert model.double(2.0) == 4
    with pytest.raises(tf.errors.PermissionDeniedError, match="allow_file_writes"):
        model.log(0.5)
    assert not (tmp_path / "logs").exists()
    tf.saved_model.load(tmp_path / "model", options=tf.saved_model.LoadOptions(allow_file_writes=True)).log(
        0.5
    )
    _, event = tf.compat.v1.train.summary_iterator(*(tmp_path / "logs").iterdir())
    (value,) = event.summary.value
    assert (event.step, value.tag, tf.make_ndarray(value.tensor)) == (3, "loss", 0.5)


def test_a_tensorflow_1_model_inside_a_newer_one(oracle, tmp_path):
    """TensorFlow Hub's layers and TensorFlow Transform export such models."""

    def write(tf, folder):
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            words = v1.placeholder(tf.string, [None])
            table = v1.lookup.StaticHashTable(
                tf.lookup.TextFileInitializer(f"{folder}/words.txt", tf.string, -2, tf.int64, -1), 0
            )
            rows = tf.gather(v1.get_variable("rows", initializer=[1.0, 2.0, 3.0]), table.lookup(words))
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(
                session, f"{folder}/old", {"words": words}, {"rows": rows}, v1.tables_initializer()
            )
        root = tf.Module()
        root.old = tf.saved_model.load(f"{folder}/old")
        root.embed = tf.function(
            lambda words: 2 * root.old.signatures["serving_default"](words=words)["rows"],
            input_signature=[tf.TensorSpec([None], tf.string)],
        )
        tf.saved_model.save(root, f"{folder}/new")

    def embedded(tf, folder):
        model = tf.saved_model.load(folder)
        return model.embed(["c", "b", "z"]).numpy().tolist()

    (tmp_path / "words.txt").write_text("a\nb\nc\n")
    oracle.run(write, str(tmp_path))
    new, again = str(tmp_path / "new"), str(tmp_path / "again")
    assert embedded(tf, new) == [6, 4, 2]
    tf.saved_model.save(tf.saved_model.load(new), again)
    assert embedded(tf, again) == oracle.run(embedded, again) == [6, 4, 2]


def test_a_message_type_that_is_described_inside_the_model(oracle, tmp_path):
    def write(tf, folder):
        from google.protobuf import descriptor_pb2

        files = descriptor_pb2.FileDescriptorSet()
        field = {"name": "n", "number": 200, "type": "TYPE_INT32"}  # the number's bytes are not UTF-8
        files.file.add(name="a.proto").message_type.add(name="Count", field=[field])
        source = b"bytes://" + files.SerializeToString()

        def round_trip(n):
            text = tf.io.encode_proto([[1]], [[[n]]], ["n"], "Count", source)
            return tf.io.decode_proto(text, "Count", ["n"], [tf.int32], source).values[0][0, 0]

        root = tf.Module()
        root.round_trip = tf.function(round_trip, input_signature=[tf.TensorSpec([], tf.int32)])
        tf.saved_model.save(root, folder)

    def read(tf, folder):
        return int(tf.saved_model.load(folder).round_trip(7))

    theirs, ours = str(tmp_path / "theirs"), str(tmp_path / "ours")
    oracle.run(write, theirs)
    write(tf, ours)
    assert read(tf, theirs) == oracle.run(read, ours) == 7


def test_a_function_that_was_pruned_from_a_graph(oracle, tmp_path):
    def write(tf, folder):
        def build():
            z, a = (tf.compat.v1.placeholder(tf.float32, [None], name) for name in "za")
            tf.subtract(z * tf.compat.v1.get_variable("w", initializer=3.0), a, name="y")

        root, wrapped = tf.Module(), tf.compat.v1.wrap_function(build, [])
        root.weights, root.f = list(wrapped.variables), wrapped.prune(["z:0", "a:0"], {"y": "y:0"})
        tf.saved_model.save(root, folder, signatures={"served": root.f})

    def read(tf, folder):
        model, z, a = tf.saved_model.load(folder), tf.constant([2.0]), tf.constant([1.0])
        results = model.f(z, a), model.f(a=a, z=z), model.signatures["served"](a=a, z=z)
        return [float(result["y"][0]) for result in results]

    theirs, again, ours = (str(tmp_path / name) for name in ("theirs", "again", "ours"))
    oracle.run(write, theirs)
    loaded = tf.saved_model.load(theirs)
    tf.saved_model.save(loaded, again, loaded.signatures)
    write(tf, ours)
    for folder in (theirs, again, ours):
        assert read(tf, folder) == oracle.run(read, folder) == [5, 5, 5]
