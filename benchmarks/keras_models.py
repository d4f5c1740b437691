"""Keras models, with seeded weights. Each program takes the runtime and gives `(step, check)`."""

import numpy as np


def _keras(tf):
    keras = tf.keras  # the first use also lets Keras find everflow under TensorFlow's name
    keras.utils.set_random_seed(0)
    return keras


def _trainer(keras, model, x, y, run):
    """The check starts again from the first weights, and gives the loss after `run()`."""
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(1e-4), loss)
    model.optimizer.build(model.trainable_variables)
    variables = [*model.variables, *model.optimizer.variables]
    first = [variable.numpy() for variable in variables]

    def check():
        for variable, value in zip(variables, first, strict=True):
            variable.assign(value)
        run()
        return [loss(y[:64], model(x[:64], training=True))]

    return run, check


def _batch_trainer(keras, model, x, classes):
    y = np.random.default_rng(1).integers(0, classes, len(x))
    return _trainer(keras, model, x, y, lambda: model.train_on_batch(x, y))


def _fitter(keras, model, x, batch_size):
    y = np.random.default_rng(1).integers(0, 10, len(x))
    return _trainer(keras, model, x, y, lambda: model.fit(x, y, batch_size, verbose=0, shuffle=False))


def _inputs(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def resnet18_training(tf):
    """One step on 16 images of 112 by 112."""
    keras = _keras(tf)
    layers = keras.layers

    def normalised(x, filters, size, strides):
        return layers.BatchNormalization()(layers.Conv2D(filters, size, strides, "same", use_bias=False)(x))

    images = keras.Input((112, 112, 3))
    x = layers.MaxPool2D(3, 2, "same")(layers.ReLU()(normalised(images, 64, 7, 2)))
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        strides = 1 if filters == x.shape[-1] else 2
        change = normalised(layers.ReLU()(normalised(x, filters, 3, strides)), filters, 3, 1)
        x = layers.ReLU()(change + (x if strides == 1 else normalised(x, filters, 1, 2)))
    model = keras.Model(images, layers.Dense(100)(layers.GlobalAveragePooling2D()(x)))
    return _batch_trainer(keras, model, _inputs(16, 112, 112, 3), 100)


def bert_training(tf):
    """One step of 4 layers of width 256, with dropout, on 16 texts of 128 tokens."""
    keras = _keras(tf)
    layers = keras.layers

    def added(x, change):
        return layers.LayerNormalization()(x + layers.Dropout(0.1)(change))

    class Positions(layers.Layer):
        def build(self, shape):
            self.table = self.add_weight(shape[1:], "random_normal")

        def call(self, x):
            return x + self.table

    tokens = keras.Input((128,), dtype="int32")
    x = layers.LayerNormalization()(Positions()(layers.Embedding(8000, 256)(tokens)))
    for _ in range(4):
        x = added(x, layers.MultiHeadAttention(4, 64, dropout=0.1)(x, x))
        x = added(x, layers.Dense(256)(layers.Dense(1024, "gelu")(x)))
    model = keras.Model(tokens, layers.Dense(2)(layers.Dense(256, "tanh")(x[:, 0])))
    return _batch_trainer(keras, model, np.random.default_rng(0).integers(0, 8000, (16, 128), np.int32), 2)


def _mobilenet(tf, batch):
    keras = _keras(tf)
    model = keras.applications.MobileNetV2(weights=None, classifier_activation=None)
    # With their first statistics the normalisations would let the signal fade to nothing.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(_inputs(2, 224, 224, 3), training=True)
    images = _inputs(batch, 224, 224, 3)
    return lambda: model.predict_on_batch(images), lambda: [np.linalg.norm(model.predict_on_batch(images))]


def mobilenet_1(tf):
    return _mobilenet(tf, 1)


def mobilenet_32(tf):
    return _mobilenet(tf, 32)


def fit_cnn(tf):
    """An epoch of 4,096 images of 28 by 28, in batches of 128."""
    keras = _keras(tf)
    layers = keras.layers
    stages = [
        part for size in (32, 64) for part in (layers.Conv2D(size, 3, activation="relu"), layers.MaxPool2D())
    ]
    head = [layers.Flatten(), layers.Dropout(0.5), layers.Dense(10)]
    return _fitter(
        keras, keras.Sequential([keras.Input((28, 28, 1)), *stages, *head]), _inputs(4096, 28, 28, 1), 128
    )


def fit_mlp(tf):
    """An epoch of 32,000 rows of 20 features, in batches of 32."""
    keras = _keras(tf)
    hidden = [keras.layers.Dense(64, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((20,)), *hidden, keras.layers.Dense(10)])
    return _fitter(keras, model, _inputs(32_000, 20), 32)
