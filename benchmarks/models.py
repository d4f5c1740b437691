"""Loading and running image models that TensorFlow has exported."""

import numpy as np
from compare import peak_megabytes


def _images(count):
    return np.random.default_rng(0).uniform(-1, 1, (count, 224, 224, 3)).astype(np.float32)


def export(tf, name, folder):
    """Writes one of `keras.applications`, with seeded random weights. Only TensorFlow runs this."""
    import keras

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    # With their first statistics the normalisations would let the signal fade to nothing.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(_images(4), training=True)
    model.export(folder, verbose=False)


def latency(tf, folder):
    """`(step, check)` for the prediction of one image."""
    model, image = tf.saved_model.load(folder), tf.constant(_images(1))

    def step():
        (logits,) = model.signatures["serving_default"](image).values()
        return logits.numpy()

    return step, lambda: [np.linalg.norm(step()), step().max(), step().argmax()]


def first_prediction(tf, folder):
    """Loads the model and predicts once. Gives the process's peak memory."""
    step, _ = latency(tf, folder)
    step()
    return peak_megabytes()
