import numpy as np

from support.cases import Case, floats, strings

INVALID = "InvalidArgumentError"

CASES = [
    Case(
        "pad",
        lambda tf, x: [
            tf.pad(x, [[1, 0], [2, 3]]),
            tf.pad(x, [[0, 1], [0, 0]], constant_values=7),
            tf.pad(x[:0], [[1, 1], [0, 0]]),
        ],
        floats(2, 3),
        bad=[(floats(2), INVALID)],
    ),
    Case(
        "pad_mirror",
        lambda tf, x: [tf.pad(x, [[1, 1], [2, 0]], "REFLECT"), tf.pad(x, [[2, 1], [0, 3]], "symmetric")],
        floats(2, 3),
        bad=[(floats(2, 2), INVALID)],
    ),
    Case(
        "pad_by",
        lambda tf, x, p: tf.pad(x, p),
        floats(2),
        np.int64([[1, 2]]),
        dynamic=True,
        bad=[((floats(2), np.int64([[-1, 2]])), INVALID)],
    ),
    Case(
        "pad_strings",
        lambda tf, x: [
            tf.pad(x, [[1, 1]]),
            tf.pad(x, [[0, 1]], constant_values="z"),
            tf.pad(x, [[1, 0]], "REFLECT"),
        ],
        strings(["a", "b"]),
    ),
    Case(
        "reverse",
        lambda tf, x: [tf.reverse(x, axes) for axes in ([0], [-1, 0], [])],
        floats(2, 3),
        bad=[(floats(2), INVALID)],
    ),
    Case(
        "reverse_sequence",
        lambda tf, x, n: tf.reverse_sequence(x, n, seq_axis=1),
        floats(3, 4, 2),
        np.int64([4, 0, 2]),
        bad=[((floats(3, 3, 2), np.int64([4, 0, 2])), INVALID)],
    ),
    Case(
        "reverse_sequence_axes",
        lambda tf, x: tf.reverse_sequence(x, [3, 2], seq_axis=0, batch_axis=2),
        floats(3, 4, 2),
    ),
    Case(
        "roll",
        lambda tf, x, s: [tf.roll(x, s[0], 0), tf.roll(x, s, [1, -1]), tf.roll(x, [1, -5], [0, 1])],
        floats(3, 4),
        np.int32([7, -2]),
        bad=[((floats(3), np.int32([1, 1])), INVALID)],
    ),
    Case(
        "reordering_strings", lambda tf, x: [tf.reverse(x, [0]), tf.roll(x, 1, 0)], strings(["a", "b", "c"])
    ),
    Case(
        "depth_and_space",
        lambda tf, x: [tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 2)],
        floats(1, 2, 4, 8),
        bad=[(floats(1, 2, 4, 6), INVALID), (floats(1, 3, 4, 8), INVALID)],
    ),
    Case(
        "batch_and_space",
        lambda tf, x: [
            tf.space_to_batch(x, [2, 3], [[1, 0], [0, 2]]),
            tf.batch_to_space(x, [2, 2], [[1, 0], [1, 2]]),
            tf.batch_to_space(x, [2], [[0, 0]]),
        ],
        floats(4, 3, 4, 2),
        vectorizes=False,
        bad=[(floats(4, 2, 4, 2), INVALID)],
    ),
]
