import numpy as np

from support.cases import Case, floats, strings

INVALID = "InvalidArgumentError"

CASES = [
    Case(
        "brackets",
        lambda tf, x: [
            x[1],
            x[-1, 2],
            x[:, 1:],
            x[..., ::-1],
            x[None, :, None, 1],
            x[::2, -2:0:-1, 1::2],
            x[5:],
            x[-9:9],
            x[...],
            x[()],
            x[1, 2, 3],
            x[:, ::-2, ..., None],
            x[np.int64(1)],
            x[: 2**40],
        ],
        floats(3, 4, 5),
        bad=[(floats(1, 4, 5), INVALID), (floats(3, 4), INVALID)],
    ),
    Case(
        "brackets_at",
        lambda tf, x, t: [x[t], x[:, t], x[t, t], x[..., t, None], x[::-1, t]],
        floats(3, 4, 2),
        np.int32(-2),
        bad=[((floats(3, 4, 2), np.int32(t)), INVALID) for t in (2, -3)],
    ),
    Case("brackets_at_int64", lambda tf, x, t: x[1:, t], floats(3, 4), np.int64(2), vectorizes=False),
    Case(
        "brackets_from", lambda tf, x, t: [x[t:], x[:, :t], x[::t]], floats(3, 4), np.int32(2), dynamic=True
    ),
    Case(
        "brackets_strings",
        lambda tf, x: [x[0], x[0, 1], x[::-1], x[0, 0][None], tf.slice(x, [0, 1], [1, 1])],
        strings([["a", "b"], ["c", ""]]),
    ),
    Case(
        "strided_slice",
        lambda tf, x: [
            tf.strided_slice(x, [0, 1], [2, 3]),
            tf.strided_slice(x, [2, 0], [0, 4], [-1, 3], end_mask=1),
            tf.strided_slice(x, [0, 0, 1], [0, 0, 2], new_axis_mask=1, ellipsis_mask=2, shrink_axis_mask=4),
        ],
        floats(3, 4),
    ),
    Case(
        "slice",
        lambda tf, x: [tf.slice(x, [1, 0], [2, -1]), tf.slice(x, [3, 1], [0, 2])],
        floats(3, 4),
        bad=[(floats(2, 4), INVALID)],
    ),
    Case(
        "slice_from",
        lambda tf, x, begin: tf.slice(x, begin, [2, 3, 2]),
        floats(4, 5, 2),
        np.int32([2, 1, 0]),
        bad=[((floats(4, 5, 2), np.int32(begin)), INVALID) for begin in ([3, 0, 0], [-1, 0, 0], [0, 0, 1])],
    ),
]
