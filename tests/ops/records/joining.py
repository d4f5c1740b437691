import numpy as np

from support.cases import Case, floats, ints, strings

INVALID = "InvalidArgumentError"

CASES = [
    Case(
        "stack",
        lambda tf, x, y: [tf.stack([x, y], axis) for axis in (0, 1, -1)] + [tf.stack([x])],
        floats(2, 3),
        floats(2, 3, seed=1),
        bad=[((floats(2, 3), floats(3, 2)), INVALID)],
    ),
    Case(
        "packing", lambda tf, x, y: tf.convert_to_tensor([[x, 1], (y, x), [2.5, 3]]), floats(), floats(seed=1)
    ),
    Case(
        "unstack",
        lambda tf, x: [tf.unstack(x, 2), tf.unstack(x, axis=-1)],
        floats(2, 3),
        bad=[(floats(3, 3), INVALID)],
    ),
    Case(
        "concat",
        lambda tf, x, y: [
            tf.concat([x, y, x], 0),
            tf.concat([x, x], -1),
            tf.concat([x, y[:0]], 0),
            tf.concat([x], 1),
        ],
        floats(2, 3),
        floats(1, 3),
        bad=[((floats(2, 3), floats(1, 2)), INVALID), ((floats(2, 3), ints(1, 3)), INVALID)],
    ),
    Case(
        "concat_axis",
        lambda tf, x, axis: tf.concat([x, 2 * x], axis),
        floats(2, 3),
        np.int32(-1),
        dynamic=True,
    ),
    Case(
        "split",
        lambda tf, x: [
            tf.split(x, 2),
            tf.split(x, 1),
            tf.split(x, [1, -1, 0], 1),
            tf.split(x, [2, 1], np.int64(-1)),
        ],
        floats(4, 3),
        bad=[(floats(3, 3), INVALID), (floats(4, 4), INVALID)],
    ),
    Case(
        "joining_strings",
        lambda tf, x: [
            tf.stack([x, x]),
            tf.unstack(x, 2),
            tf.concat([x, ["c"]], 0),
            tf.split(x, 2),
            tf.stack([x[0], "z"]),
        ],
        strings(["a", "b\0"]),
    ),
]
