"""Models to save, and ways to use them once loaded. Each takes the runtime as `tf`."""

import numpy as np

from support.cases import floats, ints, strings


def _module(tf, shapes, forward, spec):
    module = tf.Module()
    module.weights = [
        tf.Variable(floats(*shape, low=-0.5, high=0.5, seed=i)) for i, shape in enumerate(shapes)
    ]
    module.serve = tf.function(lambda x: forward(x, *module.weights), input_signature=[spec])
    return module


def cnn(tf, folder):
    def forward(x, first, bias, dilated, depthwise, dense):
        x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, first, 1, "SAME"), bias))
        x = tf.nn.convolution(tf.nn.max_pool2d(x, 2, 2, "VALID"), dilated, padding="SAME", dilations=2)
        x = tf.nn.depthwise_conv2d(x, depthwise, [1, 1, 1, 1], "VALID")
        return tf.nn.softmax(tf.reduce_mean(x, [1, 2]) @ dense)

    shapes = [(3, 3, 3, 4), (4,), (3, 3, 4, 4), (2, 2, 4, 1), (4, 3)]
    return _module(tf, shapes, forward, tf.TensorSpec([None, 10, 10, 3])), floats(2, 10, 10, 3)


def lstm(tf, folder):
    def forward(x, embedding, kernel, bias):
        steps = tf.transpose(tf.gather(embedding, x), [1, 0, 2])
        hidden = cell = tf.zeros([tf.shape(x)[0], 4])
        outputs = tf.TensorArray(tf.float32, tf.shape(x)[1])
        for t in tf.range(tf.shape(x)[1]):
            keep, write, new, show = tf.split(tf.concat([steps[t], hidden], 1) @ kernel + bias, 4, 1)
            cell = tf.sigmoid(keep) * cell + tf.sigmoid(write) * tf.tanh(new)
            hidden = tf.sigmoid(show) * tf.tanh(cell)
            scale = bias[:4]  # TensorFlow cannot differentiate a loaded read in just one branch of a loop
            if t % 2 == 0:
                hidden = hidden * scale
            outputs = outputs.write(t, hidden)
        return tf.transpose(outputs.stack(), [1, 0, 2])

    spec = tf.TensorSpec([None, None], tf.int32)
    return _module(tf, [(9, 3), (7, 16), (16,)], forward, spec), ints(2, 5, low=0)


def transformer(tf, folder):
    def normalized(x):
        mean, variance = tf.nn.moments(x, -1, keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-5)

    def forward(x, projections, mix, up, down):
        query, key, value = tf.unstack(tf.einsum("btd,pdhk->pbhtk", x, projections), 3)
        scores = tf.matmul(query, key, transpose_b=True) / 2
        is_past = tf.linalg.band_part(tf.ones(tf.shape(scores)[-2:]), -1, 0) > 0
        attended = tf.nn.softmax(tf.where(is_past, scores, -1e9)) @ value
        x = normalized(x + tf.einsum("bhtk,hkd->btd", attended, mix)) + positions[: tf.shape(x)[1]]
        return x + tf.nn.gelu(x @ up) @ down

    positions = tf.constant(floats(400, 6))
    shapes = [(3, 6, 2, 4), (2, 4, 6), (6, 8), (8, 6)]
    return _module(tf, shapes, forward, tf.TensorSpec([None, None, 6])), floats(2, 5, 6)


def text(tf, folder):
    path = folder / "vocabulary.txt"
    path.write_text("the\ncat\nsat\n")
    index = tf.lookup.TextFileIndex
    words = tf.lookup.TextFileInitializer(str(path), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)

    def forward(x, embedding):
        tokens = tf.strings.split(tf.strings.regex_replace(tf.strings.lower(x), "[.,]", ""))
        ids = module.table.lookup(tokens).to_tensor()
        length = tf.cast(tf.strings.length(tf.io.read_file(module.notes)), tf.float32)
        return tf.reduce_sum(tf.gather(embedding, ids), 1) * length

    module = _module(tf, [(5, 3)], forward, tf.TensorSpec([None], tf.string))
    module.table = tf.lookup.StaticVocabularyTable(words, 2)
    (folder / "other").mkdir()
    (folder / "other" / path.name).write_text("ab")  # the same name, from another folder
    module.notes = tf.saved_model.Asset(str(folder / "other" / path.name))
    return module, strings(["The cat sat.", "a dog, the end"])


def custom_gradient(tf, folder):
    def forward(x, weight, scale):
        @tf.custom_gradient
        def odd(x):
            y = tf.exp(x) * scale
            return y, lambda g, variables: (g * y * 3, [tf.reduce_sum(g * x, 0)])

        return odd(x @ weight)

    return _module(tf, [(3, 2), (2,)], forward, tf.TensorSpec([None, 3])), floats(4, 3)


MODELS = [cnn, lstm, transformer, text, custom_gradient]


def outputs_and_gradients(tf, model, function, x):
    with tf.GradientTape() as tape:
        (y,) = tf.nest.flatten(function(tf.constant(x)))
        loss = tf.reduce_sum(tf.sin(y))
    return [y.numpy(), *(tf.convert_to_tensor(g).numpy() for g in tape.gradient(loss, list(model.weights)))]


def through_objects(tf, path, x):
    """The results of the saved function, then those of the signature."""
    model = tf.saved_model.load(path)
    functions = (model.serve, model.signatures["serving_default"])
    return [value for function in functions for value in outputs_and_gradients(tf, model, function, x)]


def through_session(tf, path, x, prefix):
    """The output as loaded, then with zeros for weights, then after the saver has brought those back."""
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        meta_graph = v1.saved_model.load(session, ["serve"], path)
        signature, saver = meta_graph.signature_def["serving_default"], meta_graph.saver_def
        fetch, feed = signature.outputs["output_0"].name, {signature.inputs["x"].name: x}
        outputs = [session.run(fetch, feed)]
        session.run(saver.save_tensor_name, {saver.filename_tensor_name: prefix})
        for op in graph.get_operations():
            if op.type == "VarHandleOp" and op.get_attr("dtype") == tf.float32:
                zeros = tf.zeros(tf.TensorShape(op.get_attr("shape")))
                session.run(tf.raw_ops.AssignVariableOp(resource=op.outputs[0], value=zeros))
        outputs.append(session.run(fetch, feed))
        session.run(saver.restore_op_name, {saver.filename_tensor_name: prefix})
        return [*outputs, session.run(fetch, feed)]


def assorted(tf):
    """An object with one of everything."""

    class Momentum(tf.Module):
        def __init__(self, variable):
            self._slots = lambda: {id(variable): slot}  # hidden from tracking
            slot = tf.Variable([7.0, 8.0], name="m")

        def get_slot_names(self):
            return ["m"]

        def get_slot(self, variable, name):
            return self._slots()[id(variable)]

    class Model(tf.Module):
        def __init__(self):
            self.v = tf.Variable([1.0, 2.0], name="v")
            self.nested = {"a/b": [tf.Variable(3, trainable=False), (tf.Variable("text"),)]}
            self.optimizer = Momentum(self.v)
            self.generator = tf.random.Generator.from_seed(5)
            self.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
            self.dense = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, 0.0, -1, -2)
            self.fixed = tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer([1, 2], [0.5, 1.5]), 9.0
            )

        @tf.function
        def __call__(self, x, training=False, *rest, scale=2, **others):
            return {
                "y": (x * scale, None),
                "v": self.v + 1 if training else self.v,
                "n": len(rest) + len(others),
            }

        @tf.function(input_signature=[])
        def step(self):
            before = self.v + 0
            self.v.assign_sub(self.optimizer.get_slot(self.v, "m"))
            between = self.v + 0
            self.v.assign(self.v * 2)
            return before, between, self.v + 0, self.generator.uniform([2])

        @tf.function(input_signature=[tf.TensorSpec([], tf.string, "the/key"), tf.TensorSpec([], tf.int32)])
        def find(self, key, number):
            tf.debugging.assert_positive(number, message="wanted more")
            self.counts.insert(key, self.counts.lookup(key) + 1)
            dense = self.dense.lookup(tf.cast([number], tf.int64))
            return {"count": self.counts.lookup(key), "fixed": self.fixed.lookup(number), "dense": dense}

        @tf.function(input_signature=[tf.RaggedTensorSpec([None, None], tf.float32)])
        def rows(self, ragged):
            return ragged * 2, ragged.to_sparse()

    model = Model()
    model.counts.insert(["a"], tf.constant([10], tf.int64))
    model.dense.insert(tf.constant([2], tf.int64), [4.0])
    model.generator.normal([3])
    model(tf.ones([2]))
    model(tf.ones([2], tf.int32), True, 1, tf.ones([]), scale=3, extra="word")
    model.bare = tf.function(lambda a, b: a["p"] - b).get_concrete_function(
        {"p": tf.TensorSpec([None])}, tf.TensorSpec([])
    )
    return model


def use_assorted(tf, model):
    try:
        model.find("a", -1)
        refused = False
    except tf.errors.InvalidArgumentError as error:
        refused = "wanted more" in error.message
    results = [
        refused,
        model(tf.constant([3.0, 4.0])),
        model(tf.constant([3, 4]), True, 1, tf.ones([]), extra="word", scale=3),
        model.step(),
        model.step(),
        model.find("a", 2),
        model.find("a", 3),
        model.rows(tf.ragged.constant([[1.0], [], [2.0, 3.0]])),
        model.bare({"p": tf.ones([3])}, tf.constant(4.0)),
        model.nested["a/b"][0],
        model.nested["a/b"][1][0],
    ]
    leaves = [x.read_value() if hasattr(x, "read_value") else x for x in tf.nest.flatten(results)]
    return [np.asarray(x) for x in tf.nest.flatten(leaves, expand_composites=True) if x is not None]
