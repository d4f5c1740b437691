import copy
import pickle

import numpy as np

import everflow as tf
from support.keras_programs import classifier, features, fitted


def dense(keras, **options):
    layer = keras.layers.Dense(1, **options)
    layer.build((None, 2))
    return layer


def test_a_tape_watches_a_weight(keras):
    layer = dense(keras)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(layer.kernel)
        y = layer(tf.constant([[3.0, 4.0]]))
    of_kernel, of_bias = tape.gradient(y, layer.weights)
    assert of_kernel.numpy().tolist() == [[3.0], [4.0]]
    assert of_bias is None


def test_a_module_finds_each_weight_once(keras):
    module, trained, frozen = tf.Module(), dense(keras), dense(keras, trainable=False)
    module.a, module.b = trained.bias, {"layers": [trained, frozen]}
    assert list(map(id, module.trainable_variables)) == [id(trained.bias), id(trained.kernel)]
    assert list(map(id, module.non_trainable_variables)) == list(map(id, frozen.weights))


def test_a_checkpoint_resumes_training(keras, tmp_path):
    x = features(16, 5)
    first, second = (
        classifier(keras, [5], keras.layers.BatchNormalization(), optimizer="adam") for _ in "12"
    )
    fitted(first, x)
    path = tf.train.Checkpoint(model=first).save(tmp_path / "ckpt")
    status = tf.train.Checkpoint(model=second).restore(path)
    np.testing.assert_allclose(fitted(second, x)[1], fitted(first, x)[1], 1e-6)
    status.expect_partial()


def test_a_custom_loop_in_a_function(keras):
    layer, optimizer = dense(keras, kernel_initializer="ones"), keras.optimizers.SGD(0.5)

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = layer(x)
        optimizer.apply_gradients(zip(tape.gradient(loss, layer.weights), layer.weights, strict=True))

    for _ in range(2):
        step(tf.constant([[3.0, 4.0]]))
    assert [weight.tolist() for weight in layer.get_weights()] == [[[-2.0], [-3.0]], [-1.0]]


def test_a_weight_is_an_argument_of_a_function(keras):
    bias, other = dense(keras).bias, dense(keras).bias
    increment = tf.function(lambda weight: weight.assign_add([1.0]))
    for weight in (bias, other, bias):
        increment(weight)
    assert (bias.numpy().tolist(), other.numpy().tolist()) == ([2.0], [1.0])
    assert increment.experimental_get_tracing_count() == 2


def test_an_exported_model_gives_the_same_predictions(keras, tmp_path):
    model, x = (
        classifier(keras, [5], keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)),
        features(9, 5),
    )
    _, predictions = fitted(model, x)
    model.export(str(tmp_path / "exported"), verbose=True)
    np.testing.assert_allclose(tf.saved_model.load(tmp_path / "exported").serve(x), predictions, 1e-5)


def test_a_rematerialised_function_has_the_same_gradient(keras):
    layer = keras.layers.Lambda(keras.remat(lambda x: x**3))
    x = tf.constant([2.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x)
    assert tape.gradient(y, x).numpy().tolist() == [12.0]


def test_copies_of_a_model_are_independent(keras):
    model, x = classifier(keras, [5]), features(8, 5)
    before = model(x)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin(x), before)
        assert not np.allclose(fitted(twin, x)[1], before)
    np.testing.assert_array_equal(model(x), before)
