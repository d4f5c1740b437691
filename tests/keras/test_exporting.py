import numpy as np
import pytest

import everflow as tf
from support.keras_programs import classifier, features, fitted, labels

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")


def test_an_endpoint_may_be_a_function_that_was_called(keras, tmp_path):
    model, x = classifier(keras, [5]), features(2, 5)
    function = tf.function(lambda x: model(x))
    wanted = function(x)
    archive = keras.export.ExportArchive()
    archive.add_endpoint("serve", function)
    archive.write_out(str(tmp_path / "exported"), verbose=False)
    np.testing.assert_allclose(tf.saved_model.load(tmp_path / "exported").serve(x), wanted, 1e-6)


def saved_directly(keras, folder):
    model, x = classifier(keras, [5], keras.layers.BatchNormalization(), optimizer="adam"), features(8, 5)
    _, predictions = fitted(model, x)
    tf.saved_model.save(model, folder)
    return x, predictions


def default_signature(tf, folder, x):
    loaded = tf.saved_model.load(folder)
    return loaded.signatures["serving_default"](tf.constant(x))["output_0"].numpy()


def test_a_model_is_saved_without_export(keras, tmp_path):
    x, predictions = saved_directly(keras, folder := str(tmp_path / "saved"))
    np.testing.assert_allclose(default_signature(tf, folder, x), predictions, 1e-5)


def test_tensorflow_loads_a_model_saved_without_export(keras, tmp_path, oracle):
    x, predictions = saved_directly(keras, folder := str(tmp_path / "saved"))
    np.testing.assert_allclose(oracle.run(default_signature, folder, x), predictions, 1e-5)


def convolutional(keras, layers):
    body = [layers.Resizing(6, 6), layers.Conv2D(4, 3, dilation_rate=2), layers.GroupNormalization(2)]
    body += [layers.Conv2DTranspose(4, 2, 2), layers.Conv2D(4, 2, groups=2), layers.Reshape([9, 4])]
    body += [layers.Conv1D(4, 2, groups=4), layers.GlobalMaxPooling1D()]
    return classifier(keras, [None, None, 2], *body), features(2, 5, 7, 2)


def volumetric(keras, layers):
    body = [layers.Conv3D(4, 2, groups=2), layers.Conv3DTranspose(2, 2), layers.MaxPooling3D()]
    return classifier(keras, [3, 3, 3, 4], *body, layers.Flatten()), features(2, 3, 3, 3, 4)


def channels_first(keras, layers):
    first = {"data_format": "channels_first"}
    body = [layers.Conv2D(2, 2, (1, 2), **first), layers.BatchNormalization(1), layers.MaxPooling2D(**first)]
    body += [layers.SeparableConv2D(2, 1, **first), layers.Conv2DTranspose(2, 2, 2, **first)]
    return classifier(keras, [3, 5, 6], *body, layers.Flatten()), features(2, 3, 5, 6)


def recurrent_on_text(keras, layers):
    body = [layers.TextVectorization(vocabulary=["a", "b"]), layers.Embedding(4, 3, mask_zero=True)]
    model = classifier(keras, [], *body, layers.Bidirectional(layers.LSTM(2)), dtype="string")
    return model, np.array([b"a b c", b"B"], object)


def attention(keras, layers):
    tokens = keras.Input([None], dtype="int32")
    embedded = layers.Embedding(9, 4)(tokens)
    attended = layers.MultiHeadAttention(2, 2)(embedded, embedded, use_causal_mask=True)
    return keras.Model(tokens, layers.LayerNormalization()(attended)), labels(6, 9).reshape(2, 3)


@pytest.mark.parametrize("make", [convolutional, volumetric, channels_first, recurrent_on_text, attention])
def test_tensorflow_loads_an_export(keras, tmp_path, oracle, make):
    keras.utils.set_random_seed(0)
    model, x = make(keras, keras.layers)
    wanted = model(tf.constant(x))
    model.export(folder := str(tmp_path / "exported"), verbose=False)
    for got in (default_signature(tf, folder, x), oracle.run(default_signature, folder, x)):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-5)


def test_a_model_whose_default_signature_lacks_an_input_is_saved_without_it(keras, tmp_path):
    class Adder(keras.Model):
        def build(self, *shapes):
            self.offset = self.add_weight(shape=[], initializer="ones")

        @tf.function
        def call(self, *inputs):
            return sum(inputs) + self.offset

    model, inputs = Adder(), [tf.constant([2.0]), tf.constant([3.0])]
    model(*inputs)
    tf.saved_model.save(model, tmp_path / "saved")
    assert tf.saved_model.load(tmp_path / "saved").call(*inputs).numpy().tolist() == [6.0]
