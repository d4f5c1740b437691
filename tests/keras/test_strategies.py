import numpy as np
import pytest

import everflow as tf
from support.strategy_programs import keras_run, local, mirrored

pytestmark = pytest.mark.slow


def assert_close(got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{}, {"steps_per_execution": 2}, {"run_eagerly": True}, {"normalizes": True, "optimizer": "sgd"}],
)
def test_two_replicas_train_as_one_does(keras, options):
    assert_close(
        keras_run(tf, mirrored(tf), **options), keras_run(tf, tf.distribute.get_strategy(), **options)
    )


def test_the_other_strategies_train_as_one_replica_does(keras):
    wanted = keras_run(tf, tf.distribute.get_strategy())
    assert_close(keras_run(tf, tf.distribute.OneDeviceStrategy("CPU:0")), wanted)
    assert_close(keras_run(tf, tf.distribute.experimental.CentralStorageStrategy(["GPU:0", "GPU:1"])), wanted)


def with_a_short_last_batch(tf):
    return keras_run(tf, mirrored(tf), rows=17)


def test_a_short_last_batch_counts_as_in_tensorflow(keras, oracle):
    assert_close(with_a_short_last_batch(tf), oracle.run(with_a_short_last_batch))


def test_a_model_with_state_keeps_its_copies_equal_and_is_saved(keras, tmp_path):
    strategy, x = mirrored(tf), np.arange(32).reshape(16, 2) % 5
    with strategy.scope():
        layers = [keras.layers.Embedding(5, 3), keras.layers.Dropout(0.5), keras.layers.LSTM(1)]
        model = keras.Sequential([keras.Input([2], dtype="int32"), *layers])
        model.compile(keras.optimizers.AdamW(0.1, use_ema=True, ema_overwrite_frequency=2), "mse")
    dataset = tf.data.Dataset.from_tensor_slices((x, np.ones([16, 1], np.float32))).batch(4)
    losses = model.fit(strategy.experimental_distribute_dataset(dataset), epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]
    for weight in model.weights:
        first, second = local(strategy, weight.value)
        assert first == second
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "exported", verbose=False)
    results = (
        keras.models.load_model(tmp_path / "model.keras")(x),
        tf.saved_model.load(tmp_path / "exported").serve(x),
    )
    assert_close(results, [model.predict(x, verbose=0)] * 2)


def test_a_mirrored_weight_is_synchronised_on_write(keras):
    with mirrored(tf).scope():
        weight = keras.Variable(1.0)
    assert weight.value.synchronization is tf.VariableSynchronization.ON_WRITE
