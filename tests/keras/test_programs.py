import numpy as np
import pytest

import everflow as tf
from support.keras_programs import PROGRAMS, classifier, features, fitted, labels

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_seeded_program_agrees_with_tensorflow(name, keras, oracle):
    got, wanted = (tf.nest.flatten(result) for result in (PROGRAMS[name](tf), oracle.run(PROGRAMS[name])))
    tolerance = 1e-2 if name == "mixed_precision" else 1e-4
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance / 10)


def test_fit_learns_in_one_compiled_step(keras):
    keras.utils.set_random_seed(0)
    x = features(640, 4)
    y = x[:, :3].argmax(1)
    model = classifier(
        keras, [4], keras.layers.Dense(16, "relu"), optimizer=keras.optimizers.Adam(0.02), jit_compile=True
    )
    before = len(tf.compilation.activity())
    model.fit(x, y, epochs=5, verbose=0)
    assert [item.function for item in tf.compilation.activity()[before:]] == ["one_step_on_data"]
    assert (model(x).numpy().argmax(1) == y).mean() > 0.9


def test_datasets_and_arrays_train_alike(keras):
    x, models = features(20, 5), [classifier(keras, [5]), classifier(keras, [5], steps_per_execution=3)]
    models[1].set_weights(models[0].get_weights())
    history, predictions = fitted(models[0], x)
    dataset = tf.data.Dataset.from_tensor_slices((x, labels(20))).batch(8)
    from_dataset = models[1].fit(dataset, epochs=2, shuffle=False, verbose=0).history
    np.testing.assert_allclose(from_dataset["loss"], history["loss"], 1e-5)
    np.testing.assert_allclose(models[1].predict(dataset, verbose=0), predictions, 1e-5)


def test_callbacks_save_and_stop(keras, tmp_path):
    model, x, path = classifier(keras, [5], optimizer="adam"), features(16, 5), tmp_path / "last.keras"
    callbacks = [keras.callbacks.ModelCheckpoint(str(path)), keras.callbacks.EarlyStopping("loss", 10, 1)]
    assert model.fit(x, labels(16), epochs=9, verbose=0, callbacks=callbacks).epoch == [0, 1]
    loaded = keras.models.load_model(path)
    assert loaded.optimizer.iterations.numpy() == 2
    np.testing.assert_array_equal(loaded(x), model(x))


def test_text_is_vectorised_in_a_pipeline(keras):
    layer = keras.layers.TextVectorization(output_sequence_length=3)
    layer.adapt(["a b a", "A"])
    (batch,) = tf.data.Dataset.from_tensors(["b a", "c"]).map(layer)
    assert batch.numpy().tolist() == [[3, 2, 0], [1, 0, 0]]


def test_the_tensorboard_callback_writes_the_losses(keras, tmp_path):
    callback = keras.callbacks.TensorBoard(str(tmp_path / "logs"), histogram_freq=1, update_freq=1)
    history, _ = fitted(classifier(keras, [5]), features(16, 5), callbacks=[callback])
    events = [
        event
        for path in tmp_path.glob("logs/train/*")
        for event in tf.compat.v1.train.summary_iterator(str(path))
    ]
    values = [value for event in events for value in event.summary.value]
    losses = [tf.make_ndarray(value.tensor) for value in values if value.tag == "epoch_loss"]
    np.testing.assert_allclose(losses, history["loss"], 1e-6)
    assert {"keras", "batch_loss"} <= {value.tag for value in values}
