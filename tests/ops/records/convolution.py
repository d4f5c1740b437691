import numpy as np

from support.cases import Case, floats, ints

INVALID = "InvalidArgumentError"
UNEVEN = [[0, 0], [2, 0], [1, 3], [0, 0]]
IMAGES, FILTERS = floats(2, 6, 5, 3), floats(3, 2, 3, 4)

CASES = [
    Case(
        "conv2d",
        lambda tf, x, w: tf.nn.conv2d(x, w, 1, "VALID"),
        IMAGES,
        FILTERS,
        bad=[
            ((IMAGES, floats(3, 2, 2, 4)), INVALID),
            ((IMAGES[0], FILTERS), INVALID),
            ((IMAGES[:, :1], FILTERS), INVALID),
            ((IMAGES, floats(3, 2, 1, 4)), INVALID),
            ((IMAGES, FILTERS.astype(np.float64)), INVALID),
        ],
    ),
    Case("conv2d_same_strided", lambda tf, x, w: tf.nn.conv2d(x, w, [2, 3], "SAME"), IMAGES, FILTERS),
    Case(
        "conv2d_explicit_float64",
        lambda tf, x, w: tf.nn.conv2d(x, w, [1, 2, 1, 1], UNEVEN),
        IMAGES.astype(np.float64),
        FILTERS.astype(np.float64),
    ),
    Case(
        "conv2d_float16",
        lambda tf, x, w: tf.nn.conv2d(x, w, 1, "SAME"),
        floats(1, 3, 3, 2, dtype=np.float16),
        floats(2, 2, 2, 2, dtype=np.float16),
    ),
    Case("conv2d_int32", lambda tf, x, w: tf.nn.conv2d(x, w, 1, "SAME"), ints(1, 4, 4, 2), ints(2, 2, 2, 3)),
    Case("conv2d_empty", lambda tf, x, w: tf.nn.conv2d(x, w, 1, "SAME"), IMAGES[:0], FILTERS),
    Case(
        "conv2d_grouped",
        lambda tf, x, w: tf.nn.conv2d(x, w, 1, "SAME"),
        floats(2, 4, 4, 4),
        floats(3, 3, 2, 6),
        gradient=0,  # TensorFlow has none on the CPU to compare with; see test_convolution.py
    ),
    Case("conv1d", lambda tf, x, w: tf.nn.conv1d(x, w, 2, "SAME"), floats(2, 2, 7, 3), floats(3, 3, 2)),
    Case(
        "conv3d",
        lambda tf, x, w: tf.nn.conv3d(x, w, [1, 1, 2, 1, 1], "SAME"),
        floats(2, 3, 4, 3, 2),
        floats(2, 3, 2, 2, 3),
    ),
    Case(
        "convolution_dilated",
        lambda tf, x, w: tf.nn.convolution(x, w, padding="SAME", dilations=[2, 3]),
        IMAGES,
        FILTERS,
    ),
    Case(
        "conv2d_transpose",
        lambda tf, x, w: tf.nn.conv2d_transpose(x, w, [2, 6, 5, 3], 2),
        floats(2, 3, 3, 4),
        FILTERS,
        bad=[((floats(2, 4, 3, 4), FILTERS), INVALID), ((floats(2, 3, 3, 5), FILTERS), INVALID)],
    ),
    Case(
        "conv_transpose_1d",
        lambda tf, x, w: tf.nn.conv_transpose(x, w, [2, 8, 3], 3, "VALID"),
        floats(2, 3, 4),
        floats(2, 3, 4),
    ),
    Case(
        "depthwise_conv2d",
        lambda tf, x, w: tf.nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "SAME"),
        IMAGES,
        floats(3, 2, 3, 2),
        bad=[((IMAGES, floats(3, 2, 1, 2)), INVALID)],
    ),
    Case(
        "separable_conv2d",
        lambda tf, x, d, p: tf.nn.separable_conv2d(x, d, p, [1, 1, 1, 1], "VALID", dilations=[2, 1]),
        floats(1, 5, 4, 8),
        floats(2, 2, 8, 1),
        floats(1, 1, 8, 3),
    ),
]
