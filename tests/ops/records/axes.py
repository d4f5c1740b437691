import numpy as np

from support.cases import Case, floats, strings

INVALID = "InvalidArgumentError"

CASES = [
    Case(
        "reshape",
        lambda tf, x: [tf.reshape(x, [3, -1]), tf.reshape(x, [-1])],
        floats(2, 3),
        bad=[(floats(2, 2), INVALID)],
    ),
    Case(
        "reshape_edges",
        lambda tf, x: [tf.reshape(x[:0], [-1, 3]), tf.reshape(x[0, :1], []), tf.reshape(x[0, 0], (1, 1))],
        floats(2, 3),
    ),
    Case(
        "shapes",
        lambda tf, x: [tf.shape(x), tf.size(x, tf.int64), tf.rank(x), tf.shape_n([x, x[0]])],
        floats(2, 3),
    ),
    Case(
        "ensure_shape",
        lambda tf, x: tf.ensure_shape(x, [None, 3]),
        floats(2, 3),
        bad=[(floats(2, 2), INVALID)],
    ),
    Case("identity", lambda tf, x: [tf.identity(x), tf.tuple([x]), tf.identity_n([x, 2 * x])], floats(2)),
    Case("stop_gradient", lambda tf, x: x * tf.stop_gradient(x), floats(2), gradient=0),
    Case(
        "expand_dims",
        lambda tf, x: [tf.expand_dims(x, axis) for axis in (0, 2, -1, -3, [1])],
        floats(2, 3),
        bad=[(floats(2), INVALID)],
    ),
    Case(
        "squeeze",
        lambda tf, x: [tf.squeeze(x), tf.squeeze(x, 1), tf.squeeze(x, [-1, 1]), tf.squeeze(x, [])],
        floats(2, 1, 3, 1),
        bad=[(floats(2, 2, 3, 1), INVALID)],
    ),
    Case(
        "transpose",
        lambda tf, x: [tf.transpose(x), tf.transpose(x, [1, 2, 0]), tf.linalg.matrix_transpose(x)],
        floats(2, 3, 4),
        bad=[(floats(2, 3), INVALID)],
    ),
    Case(
        "transpose_by",
        lambda tf, x, perm: tf.transpose(x, perm),
        floats(2, 3, 4),
        np.int32([2, 0, 1]),
        dynamic=True,
        bad=[((floats(2, 3), np.int32([0, 0])), INVALID)],
    ),
    Case(
        "adjoint",
        lambda tf, x: [tf.linalg.adjoint(x), tf.transpose(x, conjugate=True), tf.transpose(x)],
        floats(2, 3, dtype=np.complex64),
    ),
    Case(
        "axes_strings",
        lambda tf, x: [
            tf.transpose(x),
            tf.squeeze(x[:1, :1]),
            tf.expand_dims(x[0, 0], 0),
            tf.reshape(x, [-1]),
        ],
        strings([["a", "b"]]),
    ),
]
