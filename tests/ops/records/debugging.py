import numpy as np

from support.cases import Case, floats


def positive(tf, x):
    tf.debugging.assert_positive(x, message="needs a positive x")
    return x * x


CASES = [
    Case("assert", positive, floats(2, 3, low=0.5), bad=[(floats(2, 3, high=0), "InvalidArgumentError")]),
    Case(
        "check_numerics",
        lambda tf, x: tf.debugging.check_numerics(x * x, "x"),
        floats(3),
        bad=[(np.float32([1, np.inf]), "InvalidArgumentError"), (np.int32([1]), "InvalidArgumentError")],
    ),
]
