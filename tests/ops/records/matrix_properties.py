import numpy as np

from support.cases import Case, floats

LOW_RANK = np.float32([[1, 2, 3], [2, 4, 6], [0, 1, 1], [1, 3, 4]])

CASES = [
    Case(
        "lu",
        lambda tf, x: list(tf.linalg.lu(x)),
        floats(2, 4, 4),
        bad=[(np.zeros([2, 2], np.float32), "InvalidArgumentError")],
        gradient=0,
        compiles=False,
    ),
    Case(
        "cross",
        lambda tf, a, b: tf.linalg.cross(a, b),
        floats(2, 3),
        floats(2, 3, seed=1),
        bad=[((floats(2), floats(2)), "FailedPreconditionError")],
    ),
    Case("matrix_rank", lambda tf, x: tf.linalg.matrix_rank(x), LOW_RANK, gradient=0, compiles=False),
    Case("pinv", lambda tf, x: tf.linalg.pinv(x), floats(2, 4, 3), compiles=False, tolerance=1e-4),
    Case(
        "pinv_low_rank", lambda tf, x: tf.linalg.pinv(x), LOW_RANK, gradient=0, compiles=False, tolerance=1e-4
    ),
]
