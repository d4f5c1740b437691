import numpy as np

from support.cases import Case, floats, strings

INVALID = "InvalidArgumentError"

CASES = [
    Case(
        "fill",
        lambda tf, v: [tf.fill([2, 3], v), tf.fill([], v), tf.fill([0, 2], v)],
        floats(),
        bad=[(floats(2), INVALID)],
    ),
    Case("fill_string", lambda tf, v: tf.fill([2], v), strings("a")),
    Case(
        "fill_dims",
        lambda tf, dims: tf.fill(dims, 7),
        np.int64([2, 1]),
        dynamic=True,
        bad=[(np.int64([2, -1]), INVALID)],
    ),
    Case(
        "zeros_and_ones",
        lambda tf: [
            [
                make(shape, dtype)
                for make in (tf.zeros, tf.ones)
                for dtype in (tf.bool, tf.uint8, tf.complex64)
            ]
            for shape in (
                [],
                3,
                (2, 0),
                tf.TensorShape([1, 2]),
                [tf.constant(2), 1],
                np.array([2]),
                tf.constant(2),
            )
        ],
    ),
    Case(
        "zeros_string",
        lambda tf, x: [tf.zeros([2], tf.string), tf.zeros_like(x), tf.ones_like(x, tf.int32)],
        strings(["a", "b"]),
    ),
    Case(
        "like",
        lambda tf, x: [
            tf.zeros_like(x),
            tf.ones_like(x),
            tf.zeros_like(x, tf.bool),
            tf.ones_like(x, tf.int64),
        ],
        floats(2, 3),
    ),
    Case(
        "range",
        lambda tf: [
            tf.range(5),
            tf.range(2, 11, 3),
            tf.range(5, 0, -2),
            tf.range(3, 3),
            tf.range(0.0, 1, 0.1),
            tf.range(1, 2, 0.25),
            tf.range(3, dtype=tf.float64),
            tf.range(tf.constant(3, tf.int64)),
            tf.range(2**40, 2**40 + 2),
            tf.range(tf.constant(3), dtype=tf.float32),
            tf.range(np.float64(2)),
            tf.range(0.3, 70.0, 0.7),
        ],
    ),
    Case(
        "range_bounds",
        lambda tf, limit, delta: tf.range(1, limit, delta),
        np.int32(8),
        np.int32(2),
        dynamic=True,
        bad=[((np.int32(8), np.int32(0)), INVALID), ((np.int32(0), np.int32(1)), INVALID)],
    ),
    Case("linspace", lambda tf, a, b: [tf.linspace(a, b, n) for n in (1, 2, 5)], floats(), floats(seed=1)),
    Case(
        "linspace_axis",
        lambda tf, a, b: [tf.linspace(a, b, 4, axis=axis) for axis in (0, -1)],
        floats(2, 1),
        floats(3),
    ),
    Case(
        "linspace_plain", lambda tf: [tf.linspace(0, 10, 4), tf.linspace(0.0, 1, 3), tf.linspace(1.0, 2.0, 0)]
    ),
    Case(
        "meshgrid",
        lambda tf, x, y: [
            tf.meshgrid(x, y),
            tf.meshgrid(x, y, x),
            tf.meshgrid(x, y, indexing="ij"),
            tf.meshgrid(x),
        ],
        floats(2),
        floats(3),
    ),
    Case(
        "eye",
        lambda tf: [
            tf.eye(3),
            tf.eye(2, 3, dtype=tf.int32),
            tf.eye(3, 1, [2]),
            tf.eye(0),
            tf.eye(2, dtype=tf.bool),
        ],
    ),
    Case("eye_of_shape", lambda tf, x: tf.eye(tf.shape(x)[0], batch_shape=tf.shape(x)[1:]), floats(2, 3)),
]
