"""What the records cannot cover: bad attributes, and what TensorFlow does not run on a CPU."""

import numpy as np
import pytest

import everflow as tf
from everflow._src.kernels import ffi, host
from support.cases import floats

IMAGES, FILTERS = floats(2, 7, 6, 4), floats(3, 2, 4, 6)


def with_gradients(function, *inputs):
    """The function's value, then the gradient of its squares for each input."""
    inputs = [tf.convert_to_tensor(x) for x in inputs]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        output = function(*inputs)
    return [output, *tape.gradient(output, inputs, output)]


def assert_same(function, reference, *inputs):
    """`function`, eager and compiled, has the value and the gradients of `reference`."""
    expected = with_gradients(reference, *inputs)
    compiled = tf.function(lambda *values: with_gradients(function, *values), jit_compile=True)
    for results in (with_gradients(function, *inputs), compiled(*inputs)):
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "convolve",
    [
        lambda x, w, layout: tf.nn.conv2d(x, w, [2, 1], "SAME", layout),
        lambda x, w, layout: tf.nn.depthwise_conv2d(x, w, 1, "VALID", layout, [2, 1]),
        lambda x, w, layout: tf.nn.max_pool2d(
            tf.nn.conv2d(x, w, 1, "SAME", layout), [3, 2], 2, "SAME", layout
        ),
        lambda x, w, layout: tf.nn.pool(
            tf.nn.conv2d(x, w, 1, "SAME", layout), [2, 3], "AVG", data_format=layout, dilations=[2, 1]
        ),
    ],
)
def test_channels_first_equals_channels_last(convolve):
    def first(x, w):
        return tf.transpose(convolve(tf.transpose(x, [0, 3, 1, 2]), w, "NCHW"), [0, 2, 3, 1])

    assert_same(first, lambda x, w: convolve(x, w, "NHWC"), IMAGES, FILTERS)


def test_sequences_with_channels_first():
    def there_and_back(x, w, layout, shape):
        pooled = tf.nn.max_pool1d(tf.nn.conv1d(x, w, 1, "SAME", layout), 2, 2, "SAME", layout)
        return tf.nn.conv1d_transpose(pooled, w, shape, 2, "SAME", layout)

    assert_same(
        lambda x, w: tf.transpose(there_and_back(tf.transpose(x, [0, 2, 1]), w, "NCW", [2, 4, 6]), [0, 2, 1]),
        lambda x, w: there_and_back(x, w, "NWC", [2, 6, 4]),
        IMAGES[:, 0],
        FILTERS[0],
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_groups_are_convolutions_side_by_side(dtype):
    def side_by_side(x, w):
        pairs = zip(tf.split(x, 2, -1), tf.split(w, 2, -1), strict=True)
        return tf.concat([tf.nn.conv2d(part, filters, 2, "SAME") for part, filters in pairs], -1)

    inputs = IMAGES.astype(dtype), FILTERS[:, :, :2].astype(dtype)
    assert_same(lambda x, w: tf.nn.conv2d(x, w, 2, "SAME"), side_by_side, *inputs)


def test_dilation_with_strides_samples_the_dilated_result():
    assert_same(
        lambda x, w: tf.nn.conv2d(x, w, 2, "VALID", dilations=2),
        lambda x, w: tf.nn.atrous_conv2d(x, w, 2, "VALID")[:, ::2, ::2],
        IMAGES,
        FILTERS,
    )


def test_transposes_are_the_gradients_of_convolutions():
    volumes, filters = floats(1, 4, 5, 3, 2), floats(2, 2, 3, 2, 3)
    output, gradient, _ = with_gradients(lambda x, w: tf.nn.conv3d(x, w, 2, "SAME"), volumes, filters)
    np.testing.assert_array_equal(tf.nn.conv3d_transpose(output, filters, volumes.shape, 2), gradient)
    output, gradient, _ = with_gradients(lambda x, w: tf.nn.atrous_conv2d(x, w, 2, "SAME"), IMAGES, FILTERS)
    for shape in (IMAGES.shape, IMAGES.shape[1:3]):
        np.testing.assert_array_equal(
            tf.nn.atrous_conv2d_transpose(output, FILTERS, shape, 2, "SAME"), gradient
        )


def test_without_the_tuned_kernels(monkeypatch):
    def network(x, w):
        features = tf.nn.max_pool2d(tf.nn.conv2d(x, w, 1, "SAME"), 2, 1, "SAME")
        return tf.nn.avg_pool2d(features, 3, 2, "SAME")

    expected = with_gradients(network, IMAGES, FILTERS)
    monkeypatch.setattr(host, "supported", lambda: False)
    monkeypatch.setattr(ffi, "available", lambda: False)
    monkeypatch.delattr("everflow._src.kernels.native.library")
    assert_same(network, network, IMAGES, FILTERS)
    for result, wanted in zip(with_gradients(network, IMAGES, FILTERS), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("convolve", [tf.nn.conv2d, tf.nn.depthwise_conv2d])
@pytest.mark.parametrize("examples", [0, 2])
def test_gradients_for_each_example_are_vectorised(convolve, examples):
    def gradients(image):
        return with_gradients(lambda x, w: convolve(x, w, 2, "SAME"), image[None], FILTERS)[1:]

    found = tf.vectorized_map(gradients, tf.constant(IMAGES[:examples]), fallback_to_while_loop=False)
    assert [result.shape for result in found] == [(examples, 1, 7, 6, 4), (examples, *FILTERS.shape)]
    for index in range(examples):
        for result, wanted in zip(found, gradients(IMAGES[index]), strict=True):
            np.testing.assert_allclose(result[index], wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("images", "expected"),
    [(None, [None, None, None, 6]), ([None, 9, None, None], [None, 4, None, 6])],
)
def test_static_shape_from_a_partly_known_input(images, expected):
    function = tf.function(lambda x: tf.nn.conv2d(x, FILTERS, 2, "VALID"))
    assert function.get_concrete_function(tf.TensorSpec(images)).output_shapes == expected


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"strides": 0}, tf.errors.InvalidArgumentError, "positive"),
        ({"strides": [1, 1, 1]}, ValueError, "length 1, 2 or 4"),
        ({"dilations": 2**30}, tf.errors.ResourceExhaustedError, "Padding"),
        ({"strides": 1.5}, TypeError, "integer"),
        ({"strides": [2, 1, 1, 1]}, tf.errors.UnimplementedError, "batch and channel axes"),
        ({"padding": "same"}, tf.errors.InvalidArgumentError, "'SAME', 'VALID'"),
        ({"padding": "EXPLICIT"}, ValueError, "pairs"),
        ({"padding": [[1, 1]] * 2}, ValueError, "4 .before, after. pairs"),
        ({"padding": [[1, 1]] * 4}, tf.errors.InvalidArgumentError, "cannot be padded"),
        ({"padding": [[0, 0], [-1, 0], [0, 0], [0, 0]]}, tf.errors.InvalidArgumentError, "0 or more"),
        ({"data_format": "HWC"}, tf.errors.InvalidArgumentError, "NHWC"),
    ],
)
def test_bad_attributes(arguments, error, message):
    with pytest.raises(error, match=message):
        tf.nn.conv2d(IMAGES, FILTERS, **{"strides": 1, "padding": "SAME", **arguments})


@pytest.mark.parametrize("convolve", [tf.nn.convolution, tf.nn.depthwise_conv2d])
def test_strides_with_dilations_are_refused(convolve):
    with pytest.raises(ValueError, match="cannot both be greater than 1"):
        convolve(IMAGES, FILTERS, 2, "SAME", dilations=2)


def test_the_backprop_functions_give_the_gradients_of_conv2d():
    """TensorFlow has no kernels for these two."""
    x, filters = (
        tf.random.stateless_normal([1, 5, 4, 2], [1, 2]),
        tf.random.stateless_normal([2, 2, 2, 3], [3, 4]),
    )
    with tf.GradientTape() as tape:
        tape.watch([x, filters])
        y = tf.nn.conv2d(x, filters, 2, [[0, 0], [1, 0], [0, 2], [0, 0]])
    functions = tf.conv2d_backprop_input_v2, tf.conv2d_backprop_filter_v2
    for function, want in zip(functions, tape.gradient(y, [x, filters], y), strict=True):
        got = function(x, filters, y, [1, 2, 2, 1], "EXPLICIT", explicit_paddings=[0, 0, 1, 0, 0, 2, 0, 0])
        np.testing.assert_array_equal(got, want)
