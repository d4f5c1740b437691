import numpy as np

from support.cases import Case, floats, strings

INVALID = "InvalidArgumentError"

CASES = [
    Case(
        "broadcast_to",
        lambda tf, x: [tf.broadcast_to(x, shape) for shape in ([2, 3], [4, 2, 3], [2, 1], [2, 0])],
        floats(2, 1),
        bad=[(floats(3, 1), INVALID)],
    ),
    Case(
        "broadcast_shape",
        lambda tf, x, y: tf.broadcast_dynamic_shape(tf.shape(x), tf.shape(y)),
        floats(2, 1),
        floats(4, 1, 3),
        bad=[((floats(2), floats(3)), INVALID)],
    ),
    Case(
        "tile",
        lambda tf, x: [tf.tile(x, [2, 3]), tf.tile(x, [1, 1]), tf.tile(x, [0, 2])],
        floats(2, 3),
        bad=[(floats(2), INVALID)],
    ),
    Case(
        "repeat",
        lambda tf, x: [tf.repeat(x, 2), tf.repeat(x, [3], 0), tf.repeat(x, 0, -1), tf.repeat(x[0, 0], 2)],
        floats(2, 3),
    ),
    Case(
        "repeat_each",
        lambda tf, x: [tf.repeat(x, [2, 0, 1], axis=1), tf.repeat(x, [1, 2], axis=0)],
        floats(2, 3),
    ),
    Case(
        "repeat_by",
        lambda tf, x, counts: tf.repeat(x, counts),
        floats(3),
        np.int64([0, 3, 1]),
        dynamic=True,
        bad=[((floats(3), np.int64([1, 2])), "ValueError")],
    ),
    Case(
        "repeating_strings",
        lambda tf, x: [tf.tile(x, [2]), tf.broadcast_to(x, [2, 2]), tf.repeat(x, [1, 2])],
        strings(["a", "b"]),
    ),
]
