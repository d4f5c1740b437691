"""Programs for `tf_keras`, on either runtime: `python keras2.py FOLDER NAME...`.

Each one's result, or its traceback, goes to FOLDER/results.pickle.
"""

import pickle
import sys
import traceback
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers

FOLDER = Path(sys.argv[1])
ROWS = 12
LABELS = np.arange(ROWS, dtype=np.int32) % 3
WORDS = np.array([["a b c"], ["b, B d"], ["e"], ["c a a"]] * 3)
TOKENS = np.random.default_rng(0).integers(0, 9, (ROWS, 4), np.int32)


def floats(*shape):
    return np.random.default_rng(0).normal(size=(ROWS, *shape)).astype(np.float32)


def compiled(model, optimizer="sgd", **options):
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def classifier(x, *body):
    head = layers.Dense(3, "softmax", dtype="float32")
    return keras.Sequential([keras.Input(x.shape[1:], dtype=tf.as_dtype(x.dtype)), *body, head])


def losses(model, x, **options):
    return model.fit(x, LABELS, batch_size=8, epochs=2, shuffle=False, verbose=0, **options).history["loss"]


class Nested(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.listed = [layers.Dense(4, "relu"), (layers.BatchNormalization(),)]
        self.paired = (layers.Dense(4, activity_regularizer="l2"), [layers.Dense(4)])
        self.named = {"head": layers.Dense(3, "softmax")}

    def call(self, x, training=False):
        x = self.listed[1][0](self.listed[0](x), training=training)
        return self.named["head"](self.paired[1][0](self.paired[0](x)))


def convolutional():
    body = [layers.Conv2D(3, 3), layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D()]
    x = floats(6, 6, 2)
    return compiled(classifier(x, *body, layers.Flatten(), layers.Dropout(0.3))), x


def recurrent():
    return compiled(classifier(TOKENS, layers.Embedding(9, 2), layers.LSTM(3))), TOKENS


def attention():
    inputs = keras.Input([5, 4])
    x = layers.LayerNormalization()(inputs + layers.MultiHeadAttention(2, 3)(inputs, inputs))
    x = tf.reduce_mean(2 - tf.exp(x[:, 1:] / 3), axis=1)
    return compiled(keras.Model(inputs, layers.Dense(3, "softmax")(tf.concat([x, -x], 1)))), floats(5, 4)


def subclassed():
    return compiled(Nested()), floats(5)


def text():
    vectorize, x = layers.TextVectorization(output_sequence_length=3), tf.constant(WORDS)
    vectorize.adapt(WORDS)
    return compiled(classifier(x, vectorize, layers.Embedding(9, 2), layers.Flatten()), "adam"), x


def binned():
    x, steps = floats(2), [layers.Normalization(), layers.Discretization(num_bins=3)]
    for step in steps:
        step.adapt(x)
    return compiled(classifier(x, *steps, layers.CategoryEncoding(3))), x


# With the endings that `tf_keras` can store each under on TensorFlow. "model" is a SavedModel.
MODELS = {
    convolutional: ["keras", "h5", "model"],
    recurrent: ["keras", "h5", "model"],
    attention: ["keras", "h5", "model"],
    subclassed: ["keras", "model"],
    text: ["model"],  # A bug in the `zipfile` of early Python 3.12 spoils `.keras` files with a vocabulary.
    binned: ["model"],
}
trained = {}


def fit():
    results = {}
    for make in MODELS:
        keras.utils.set_random_seed(7)
        model, x = trained[make] = make()
        results[make.__name__] = {
            "losses": losses(model, x),
            "evaluation": model.evaluate(x, LABELS, verbose=0),
            "predictions": model(x).numpy(),
            "shapes": [tuple(weight.shape) for weight in model.trainable_weights],
        }
    return results


def save():
    for make, (model, _) in trained.items():
        for ending in MODELS[make]:
            model.save(FOLDER / f"{make.__name__}.{ending}")
        model.save_weights(FOLDER / make.__name__)


def load():
    """The predictions of each stored model. Only a `.keras` file is given the class of its model."""
    results = {}
    for make, endings in MODELS.items():
        fresh, x = make()
        fresh.load_weights(FOLDER / make.__name__).expect_partial()
        found = {"checkpoint": fresh}
        for ending in endings:
            classes = {"Nested": Nested} if ending == "keras" else None
            found[ending] = keras.models.load_model(FOLDER / f"{make.__name__}.{ending}", classes, False)
        results[make.__name__] = {kind: model(x).numpy() for kind, model in found.items()}
    return results


def resume():
    """The losses of training on, without a break and after each kind of one."""
    results = {}
    for optimizer, ending in ((keras.optimizers.Adam, "keras"), (keras.optimizers.legacy.Adam, "h5")):
        x, path = floats(5), FOLDER / f"resumed.{ending}"
        model, twin = (compiled(classifier(x), optimizer(0.1)) for _ in range(2))
        losses(model, x)
        model.save(path)
        tf.train.Checkpoint(twin).restore(tf.train.Checkpoint(model).save(FOLDER / "resumed"))
        results[ending] = [losses(each, x) for each in (model, twin, keras.models.load_model(path))]
    return results


def optimizers():
    """The loss before and after training with each, on dense and sparse gradients."""
    names = ["SGD", "Adam", "RMSprop", "Adagrad", "Nadam"]
    kinds = [
        getattr(family, name) for family in (keras.optimizers, keras.optimizers.legacy) for name in names
    ]
    results = []
    for kind in kinds:
        model = compiled(classifier(TOKENS, layers.Embedding(9, 2), layers.Flatten()), kind(0.02))
        results.append([model.train_on_batch(TOKENS, LABELS)[0] for _ in range(2)])
    return results


def callbacks():
    x, kinds, folder = floats(5), keras.callbacks, FOLDER / "callbacks"
    used = [
        kinds.ModelCheckpoint(folder / "weights{epoch}", save_weights_only=True),
        kinds.EarlyStopping("loss", min_delta=10, patience=1),
        kinds.LearningRateScheduler(lambda epoch, rate: rate / 2),
        kinds.TensorBoard(folder),
    ]
    model = compiled(classifier(x), keras.optimizers.SGD(0.5), steps_per_execution=2)
    dataset = tf.data.Dataset.from_tensor_slices((x, LABELS)).batch(4)
    history = model.fit(dataset, epochs=9, verbose=0, callbacks=used).history
    events = (e for path in folder.glob("train/*") for e in tf.compat.v1.train.summary_iterator(str(path)))
    values = [value for event in events for value in event.summary.value if value.tag == "epoch_loss"]
    return {
        **history,
        "logged": [tf.make_ndarray(value.tensor) for value in values],
        "steps": int(model.optimizer.iterations),
        "latest": Path(tf.train.latest_checkpoint(folder)).name,
    }


def mixed_precision():
    x = floats(5)
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        model = compiled(classifier(x, layers.Dense(4)), keras.optimizers.SGD(0.1))
    finally:
        keras.mixed_precision.set_global_policy("float32")
    return model.layers[0](x).dtype.name, model.weights[0].dtype.name, losses(model, x)


def op_layers():
    """The stored names of the functions behind layers that were made of plain ops."""
    x = keras.Input([3])
    results = [x + 1, 2 - x, x[:, 1:], tf.reduce_sum(x), tf.nn.softmax(x), tf.concat([x, x], 1)]
    results += [tf.cast(x, tf.int32), tf.convert_to_tensor(x), tf.math.l2_normalize(x)]
    return [result.node.layer.get_config()["function"] for result in results]


def in_a_graph():
    """The losses of one model of the older API, eagerly and in a session."""

    def run():
        old, x = tf.compat.v1.keras, floats(5)
        body = [
            old.layers.Dense(3, "softmax", kernel_initializer="identity"),
            old.layers.Activation("linear"),
        ]
        return losses(compiled(old.Sequential([old.Input([5]), old.layers.BatchNormalization(), *body])), x)

    with tf.Graph().as_default():
        in_session = run()
    return run(), in_session


def older_layers():
    from tensorflow.compat.v1.keras.layers import LSTM

    old = tf.compat.v1
    with tf.Graph().as_default(), old.Session() as session:
        y = old.layers.dense(tf.constant([[1.0, 2.0]]), 1, kernel_initializer=old.ones_initializer())
        session.run(old.global_variables_initializer())
        return session.run(y).item(), LSTM is old.keras.layers.LSTM, LSTM is layers.LSTM


def outcome(name):
    keras.utils.set_random_seed(7)
    try:
        return globals()[name]()
    except Exception:
        return RuntimeError(traceback.format_exc())


(FOLDER / "results.pickle").write_bytes(pickle.dumps({name: outcome(name) for name in sys.argv[2:]}))
