import numpy as np

from support.cases import Case, floats, ints

INVALID = "InvalidArgumentError"
IMAGES, VOLUMES = floats(2, 6, 5, 3), floats(2, 3, 4, 3, 2)
TOO_SMALL_OR_FLAT = [(IMAGES[:, :1], INVALID), (IMAGES[0], INVALID)]

CASES = [
    Case("max_pool2d", lambda tf, x: tf.nn.max_pool2d(x, 3, [1, 2], "VALID"), IMAGES, bad=TOO_SMALL_OR_FLAT),
    Case("max_pool_same", lambda tf, x: tf.nn.max_pool(x, [3, 2], 2, "SAME"), IMAGES.astype(np.float64)),
    Case(
        "max_pool_explicit", lambda tf, x: tf.nn.max_pool2d(x, 3, 2, [[0, 0], [2, 0], [1, 2], [0, 0]]), IMAGES
    ),
    Case("max_pool_float16", lambda tf, x: tf.nn.max_pool2d(x, 2, 2, "SAME"), IMAGES.astype(np.float16)),
    Case("max_pool_int32", lambda tf, x: tf.nn.max_pool2d(x, 2, 2, "SAME"), ints(1, 5, 5, 2)),
    Case("max_pool_empty", lambda tf, x: tf.nn.max_pool2d(x, 2, 2, "SAME"), IMAGES[:0]),
    Case("max_pool_of_relu", lambda tf, x: tf.nn.max_pool2d(tf.nn.relu(x - 1), 3, 2, "SAME"), IMAGES),
    Case("max_pool1d", lambda tf, x: tf.nn.max_pool1d(x, 3, 2, "SAME"), floats(2, 8, 3)),
    Case("max_pool3d", lambda tf, x: tf.nn.max_pool3d(x, 2, [1, 2, 2], "SAME"), VOLUMES),
    Case("avg_pool2d", lambda tf, x: tf.nn.avg_pool2d(x, 3, [1, 2], "VALID"), IMAGES, bad=TOO_SMALL_OR_FLAT),
    Case("avg_pool_same", lambda tf, x: tf.nn.avg_pool(x, [3, 2], 2, "SAME"), IMAGES.astype(np.float64)),
    Case("avg_pool3d", lambda tf, x: tf.nn.avg_pool3d(x, 2, [1, 2, 2], "SAME"), VOLUMES),
    Case("pool", lambda tf, x: tf.nn.pool(x, [3], "AVG", [2], "SAME"), floats(2, 8, 3)),
    Case("pool_dilated", lambda tf, x: tf.nn.pool(x, [2, 2], "MAX", dilations=[3, 2]), floats(2, 7, 5, 3)),
]
