"""Keras programs that give the same numbers on TensorFlow and on everflow. Each is `program(tf)`."""

import os
import tempfile

import numpy as np

PROGRAMS = {}


def program(function):
    def seeded(tf):
        tf.keras.utils.set_random_seed(7)
        return function(tf, tf.keras, tf.keras.layers)

    PROGRAMS[function.__name__] = seeded
    return seeded


def features(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def labels(count, classes=3):
    return np.random.default_rng(1).integers(0, classes, count).astype(np.int32)


def classifier(keras, shape, *body, optimizer="sgd", dtype=None, **options):
    head = keras.layers.Dense(3, "softmax", dtype="float32")
    model = keras.Sequential([keras.Input(shape, dtype=dtype), *body, head])
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def fitted(model, x, **options):
    """The history of a short fit, whose last batch is partial, and the predictions after it."""
    history = model.fit(x, labels(len(x)), batch_size=8, epochs=2, shuffle=False, verbose=0, **options)
    return history.history, model.predict(x, verbose=0)


@program
def mlp(tf, keras, layers):
    model = classifier(keras, [5], layers.Dense(8, "relu", kernel_regularizer="l2"), optimizer="adam")
    x, y = features(45, 5), labels(45)
    callbacks = [keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 / (1 + epoch))]
    options = {"validation_split": 0.2, "class_weight": {0: 1.0, 1: 2.0, 2: 0.5}, "callbacks": callbacks}
    history = model.fit(x, y, batch_size=8, epochs=3, verbose=0, **options)
    return history.history, model.evaluate(x, y, verbose=0), model.get_weights()


@program
def convolutional(tf, keras, layers):
    body = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D()]
    body += [layers.SeparableConv2D(4, 2), layers.Conv2DTranspose(2, 2, 2), layers.Dropout(0.3)]
    return fitted(classifier(keras, [8, 8, 2], *body, layers.Flatten()), features(20, 8, 8, 2))


@program
def dataset_in_several_steps_a_call(tf, keras, layers):
    model = classifier(keras, [5], layers.Dense(4, "tanh"), optimizer="rmsprop", steps_per_execution=2)
    dataset = tf.data.Dataset.from_tensor_slices((features(20, 5), labels(20))).batch(4)
    history = model.fit(dataset, validation_data=dataset, epochs=2, shuffle=False, verbose=0)
    return history.history, model.predict(dataset, verbose=0)


@program
def masked_recurrent(tf, keras, layers):
    body = [
        layers.Embedding(9, 4, mask_zero=True),
        layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
    ]
    model = classifier(keras, [5], *body, layers.GRU(3), optimizer="adam", dtype="int32")
    return fitted(model, labels(100, 9).reshape(20, 5))


@program
def attention(tf, keras, layers):
    inputs = keras.Input([4, 6])
    attended = layers.MultiHeadAttention(2, 3, dropout=0.1)(inputs, inputs, use_causal_mask=True)
    pooled = layers.GlobalAveragePooling1D()(layers.LayerNormalization()(inputs + attended))
    model = keras.Model(inputs, layers.Dense(3)(pooled))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1, momentum=0.9, global_clipnorm=1.0), loss)
    return fitted(model, features(20, 4, 6))


@program
def optimizers(tf, keras, layers):
    results = {}
    for name in ["Adadelta", "Adafactor", "Adagrad", "Adamax", "AdamW", "Ftrl", "Lamb", "Lion", "Nadam"]:
        table = tf.Variable(features(4, 3))
        optimizer = getattr(keras.optimizers, name)(0.1, use_ema=True, clipnorm=1.0)
        for _ in range(2):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.gather(table, [0, 2]) ** 2)
            optimizer.apply_gradients([(tape.gradient(loss, table), table)])
        results[name] = table.numpy()
    return results


@program
def losses_and_metrics(tf, keras, layers):
    truth, guess = np.eye(3, dtype=np.float32)[labels(9)], tf.nn.softmax(features(9, 3))
    losses = ["BinaryCrossentropy", "CategoricalFocalCrossentropy", "CosineSimilarity", "Dice", "Huber"]
    losses += ["CategoricalHinge", "KLDivergence", "LogCosh", "MeanAbsoluteError", "Poisson"]
    metrics = ["AUC", "BinaryIoU", "F1Score", "Precision", "R2Score", "Recall", "TopKCategoricalAccuracy"]
    return {
        **{name: getattr(tf.losses, name)()(truth, guess) for name in losses},
        **{name: getattr(tf.metrics, name)()(truth, guess) for name in metrics},
    }


@program
def custom_steps(tf, keras, layers):
    class Doubling(layers.Layer):
        def call(self, x):
            return tf.concat([x, tf.square(x)], -1)

    class Regressor(keras.Model):
        def __init__(self):
            super().__init__()
            self.parts = [Doubling()]
            self.parts.append(keras.Sequential([keras.Input([10]), Doubling(), layers.Dense(1)]))

        def call(self, x):
            return self.parts[1](self.parts[0](x))

        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.abs(self(data[0])[:, 0] - tf.cast(data[1], tf.float32)))
            self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
            return {"error": loss}

    model = Regressor()
    model.compile("adam")
    return fitted(model, features(20, 5))


@program
def preprocessing(tf, keras, layers):
    texts = ["The cat sat.", "A dog, a cat!", "the end"]
    vectorize, normalize = layers.TextVectorization(ngrams=2), layers.Normalization()
    weigh, bucket = layers.TextVectorization(output_mode="tf_idf"), layers.Discretization(num_bins=3)
    for layer, data in [
        (vectorize, texts),
        (weigh, texts),
        (normalize, features(9, 2)),
        (bucket, features(9)),
    ]:
        layer.adapt(data)
    in_pipeline = tf.data.Dataset.from_tensor_slices(texts).batch(3).map(vectorize)
    return [
        next(iter(in_pipeline)),
        weigh(texts),
        normalize(features(3, 2)),
        bucket(features(5)),
        layers.StringLookup(vocabulary=["a", "b"], output_mode="one_hot")(["b", "z"]),
        layers.IntegerLookup(vocabulary=[5, 7], num_oov_indices=2)([7, 1, 2]),
        layers.CategoryEncoding(4, "count")([[1, 1, 3]]),
        layers.HashedCrossing(1000)((np.array(["a", "b"]), np.array([101, -2]))),
        tf.sparse.to_dense(
            tf.sparse.cross_hashed(
                [tf.constant([["a", "b"], ["c", ""]]), tf.sparse.from_dense([[1, 2], [0, 3]])]
            )
        )
        % 1009,
        layers.Hashing(7, salt=3)(["a", "b"]),
        layers.TextVectorization(vocabulary=["cat"], output_sequence_length=4)(texts),
    ]


@program
def augmentation(tf, keras, layers):
    steps = [layers.Resizing(7, 9), layers.RandomFlip(), layers.RandomRotation(0.2), layers.RandomZoom(0.2)]
    steps += [layers.RandomTranslation(0.2, 0.2), layers.RandomContrast(0.2), layers.RandomCrop(4, 4)]
    return [step(features(2, 6, 6, 3), training=True) for step in steps]


@program
def mixed_precision(tf, keras, layers):
    hidden = layers.Dense(8, "relu", dtype="mixed_float16")
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), dynamic_growth_steps=2)
    model = classifier(keras, [5], hidden, layers.Dense(4, dtype="mixed_bfloat16"), optimizer=optimizer)
    return fitted(model, features(20, 5)), optimizer.dynamic_scale.numpy()


@program
def keras_file(tf, keras, layers):
    model, x = classifier(keras, [5], layers.BatchNormalization(), optimizer="adam"), features(16, 5)
    fitted(model, x)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.keras")
        model.save(path)
        return fitted(keras.models.load_model(path), x)
