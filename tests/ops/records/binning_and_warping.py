import numpy as np

from support.cases import Case, floats, ints, strings

TRANSFORMS = np.float32([[1.3, 0.4, -7.2, -0.6, 2.1, 3.3, 0.01, 0.02], [4.1, 0, -2.3, 0.3, -3.2, 1.1, 0, 0]])


def _warping(interpolation, fill_mode):
    def warp(tf, x):
        options = {"interpolation": interpolation, "fill_mode": fill_mode, "fill_value": 3.0}
        return tf.raw_ops.ImageProjectiveTransformV3(
            images=x, transforms=TRANSFORMS, output_shape=[5, 6], **options
        )

    bad = [(floats(3, 3, 4, 2), "InvalidArgumentError")]
    return Case(
        f"warp_{interpolation}_{fill_mode}",
        warp,
        floats(2, 3, 4, 2),
        bad=bad,
        gradient=0,
        vectorizes=False,
        tolerance=1e-4,
    )


CASES = [
    Case("bucketize", lambda tf, x: tf.raw_ops.Bucketize(input=x, boundaries=[-1, 0.5, 2]), ints(3, 4)),
    Case(
        "unique_slices",
        lambda tf, x: [*tf.raw_ops.UniqueV2(x=x, axis=[0]), *tf.raw_ops.UniqueWithCountsV2(x=x, axis=[-1])],
        np.int32([[2, 1, 2], [0, 1, 0], [2, 1, 2]]),
        dynamic=True,
        compiles=False,
        vectorizes=False,
    ),
    Case(
        "hash_strong",
        lambda tf, x: tf.strings.to_hash_bucket_strong(x, 2**40, [5, 77]),
        strings(["", "a", "eight ch", "more than sixteen bytes"]),
        compiles=False,
    ),
    Case(
        "sparse_bincount",
        lambda tf, x, w: [
            tf.sparse.bincount(x),
            tf.sparse.bincount(x, w, axis=-1, minlength=9),
            tf.sparse.bincount(x, axis=-1, maxlength=3, binary_output=True),
            tf.sparse.bincount(x[0], axis=-1, maxlength=12),
            tf.sparse.bincount(tf.sparse.from_dense(x), axis=-1),
            tf.sparse.bincount(tf.RaggedTensor.from_tensor(x, [2, 0, 3]), axis=-1),
        ],
        ints(3, 4, low=0),
        floats(3, 4),
        bad=[((ints(3, 4, high=0), floats(3, 4)), "InvalidArgumentError")],
        gradient=0,
        dynamic=True,
        compiles=False,
        vectorizes=False,
    ),
    Case(
        "required_paddings",
        lambda tf, x: list(tf.required_space_to_batch_paddings(x, [4, 3], [[1, 0], [0, 0]])),
        np.int32([5, 6]),
    ),
    Case(
        "sets",
        lambda tf, a, b: [
            tf.sets.intersection(a, b),
            tf.sets.union(a, tf.sparse.from_dense(b)),
            tf.sets.difference(a, b),
            tf.sets.difference(tf.sparse.from_dense(a), tf.sparse.from_dense(b), aminusb=False),
        ],
        ints(2, 3, 4, low=0),
        ints(2, 3, 2, low=0),
        bad=[((ints(2, 3), ints(3, 3)), "InvalidArgumentError")],
        dynamic=True,
        compiles=False,
        vectorizes=False,
    ),
    Case(
        "bincount_of_floats",
        lambda tf, x: tf.math.bincount(x),
        np.float32([0.5, 2, 2.9]),
        gradient=0,
        dynamic=True,
        compiles=False,
        vectorizes=False,
    ),
    Case("reshape_to_float_sizes", lambda tf, x: tf.reshape(x, (tf.constant(3.0), 2)), floats(6)),
    *[
        _warping(interpolation, fill_mode)
        for interpolation in ("NEAREST", "BILINEAR")
        for fill_mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
    ],
]
