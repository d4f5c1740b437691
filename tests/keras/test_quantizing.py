import numpy as np
import pytest

from support.cases import floats


@pytest.mark.parametrize("mode", ["int8", "float8"])
def test_a_quantized_model_predicts_nearly_the_same_and_trains(keras, mode):
    keras.utils.set_random_seed(1)
    model, x = keras.Sequential([keras.Input([5]), keras.layers.Dense(3)]), floats(4, 5)
    before = model(x).numpy()
    model.quantize(mode)
    assert 0 < np.abs(model(x).numpy() - before).max() < 0.2
    model.compile("sgd", "mse")
    first, second = model.fit(x, np.ones((4, 3)), epochs=2, verbose=0).history["loss"]
    assert second < first
