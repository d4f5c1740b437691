import numpy as np

from support.cases import Case, floats, ints, strings

SLOW_TO_COMPILE = True
INVALID = "InvalidArgumentError"
IMAGES, TIES = floats(2, 7, 6, 2), ints(2, 7, 6, 2, low=0, high=3).astype(np.float32)
LABELS = np.int64([[1, 4], [0, 2], [2, 2]])
CORNERS = floats(2, 30, 2, low=0, high=1)
BOXES = np.concatenate([CORNERS, CORNERS + 0.4], 2)
ONES = [1, 1, 1, 1]


def on_host(name, function, *inputs, gradient=0, vectorizes=False, **options):
    return Case(name, function, *inputs, gradient=gradient, compiles=False, vectorizes=vectorizes, **options)


def with_gradient(function):
    """For ties, where only TensorFlow can say what the gradient is, and for kernels of one dtype."""

    def both(tf, *inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = tf.nest.flatten(function(tf, *inputs))
            total = tf.sin(outputs[0])
        return outputs, tape.gradient(total, inputs)

    return both


def _dilation(tf, x, filters):
    return tf.nn.dilation2d(x, filters, [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1])


def _fractional(kind, pseudo_random, overlapping):
    def pool(tf, x):
        return getattr(tf.nn, f"fractional_{kind}_pool")(x, [1, 1.7, 1.4, 1], pseudo_random, overlapping, 5)

    return on_host(
        f"fractional_{kind}_{pseudo_random}_{overlapping}",
        with_gradient(pool),
        TIES,
        vectorizes=None,
        dynamic=True,
    )


def _sampled(name, **options):
    def loss(tf, weights, biases, x):
        sample = (
            [0, 2, 5, 3],
            np.full((3, 2), 0.5, x.dtype.name),
            np.array([0.9, 0.3, 0.2, 0.4], x.dtype.name),
        )
        return getattr(tf.nn, name)(
            [weights[:3], weights[3:]], biases, tf.constant(LABELS), x, 4, 6, 2, sample, **options
        )

    return on_host(f"{name}{len(options)}", loss, floats(6, 3), floats(6), floats(3, 3), gradient=1)


def _conv_gradients(tf, x, filters):
    strides = [1, 2, 2, 1]
    spread = tf.nn.depthwise_conv2d(x, filters, strides, "SAME")
    return [
        tf.nn.depthwise_conv2d_backprop_input(tf.shape(x), filters, spread, strides, "SAME"),
        tf.nn.depthwise_conv2d_backprop_filter(x, tf.shape(filters), spread, strides, "SAME"),
    ]


def _by_phases(tf, x):
    def pool(phases, rank, padding):
        return tf.nn.avg_pool2d(phases, [2, 1], 1, padding)

    return [
        tf.nn.with_space_to_batch(x, [2, 3], "SAME", pool, [2, 1]),
        tf.nn.with_space_to_batch(x, [2], "VALID", pool, spatial_dims=[2]),
    ]


def _statistics(tf, x, shift):
    found = tf.nn.sufficient_statistics(x, [0, -1], shift)
    return found, tf.nn.normalize_moments(*found), tf.nn.sufficient_statistics(x, [1], keepdims=True)[:3]


def _glimpses(tf, x, offsets):
    flags = [(centered, normalized) for centered in (False, True) for normalized in (False, True)]
    return [
        tf.image.extract_glimpse(x, [3, 4], offsets * (1 if pair[1] else 4), *pair, "zero") for pair in flags
    ]


def _distances(tf, first, second):
    pair = tf.sparse.from_dense(first), tf.sparse.from_dense(second)
    return tf.edit_distance(*pair), tf.edit_distance(*pair, normalize=False)


def _sparse_ctc(tf, x):
    return tf.nn.ctc_loss(tf.sparse.from_dense([[1, 1, 2], [2, 0, 0]]), x, None, [5, 3], blank_index=-1)


def _older_ctc(tf, x):
    labels = tf.sparse.from_dense([[1, 1, 2], [2, 1, 2]])
    return tf.compat.v1.nn.ctc_loss(labels, x, [5, 2], True, True, True, time_major=False)


def _in_section(tf, x):
    return tf.CriticalSection().execute(lambda: {"twice": x * 2})


CASES = [
    Case(
        "dilation2d",
        _dilation,
        IMAGES,
        floats(3, 2, 2),
        gradient=1,
        vectorizes=False,
        bad=[((IMAGES, floats(3, 2, 3)), INVALID)],
    ),
    Case(
        "dilation2d_ties",
        with_gradient(_dilation),
        TIES,
        np.zeros((3, 2, 2), np.float32),
        gradient=0,
        vectorizes=False,
    ),
    Case(
        "erosion2d",
        lambda tf, x, f: tf.nn.erosion2d(x, f, ONES, "VALID", "NHWC", ONES),
        IMAGES,
        floats(2, 3, 2),
        gradient=1,
        vectorizes=False,
    ),
    *[
        Case(
            f"max_pool_with_argmax_{flag}",
            with_gradient(
                lambda tf, x, flag=flag: tf.nn.max_pool_with_argmax(
                    x, [3, 2], 2, "SAME", include_batch_in_index=flag
                )
            ),
            TIES,
            gradient=0,
            vectorizes=False,
        )
        for flag in (False, True)
    ],
    *[_fractional(kind, *flags) for kind in ("max", "avg") for flags in ((False, True), (True, False))],
    Case("lrn", lambda tf, x: tf.nn.lrn(x, 2, 1.5, 0.5, 0.75), floats(1, 2, 2, 7), gradient=1),
    Case("crelu", lambda tf, x: tf.nn.crelu(x, 0), floats(2, 3)),
    Case("sufficient_statistics", _statistics, floats(2, 3, 4), floats()),
    Case(
        "weighted_moments",
        lambda tf, x, w: tf.nn.weighted_moments(x, [0], w),
        floats(4, 3),
        floats(4, 1, low=0.1),
    ),
    Case(
        "global_normalization",
        lambda tf, x, v: tf.nn.batch_norm_with_global_normalization(x, v, v, v, v, 0.1, False),
        floats(4, 3),
        floats(3, low=0.1),
    ),
    Case(
        "average_loss",
        lambda tf, x, w: [
            tf.nn.compute_average_loss(x, w),
            tf.nn.compute_average_loss(w, x[:, :1], 8),
            tf.nn.scale_regularization_loss(x),
        ],
        floats(3, 2),
        floats(3),
    ),
    _sampled("nce_loss"),
    _sampled("sampled_softmax_loss"),
    _sampled("sampled_softmax_loss", remove_accidental_hits=False),
    on_host(
        "sampled_softmax_seeded",
        lambda tf, w, x: tf.nn.sampled_softmax_loss(w, w[:, 0], tf.constant(LABELS), x, 4, 6, 2, seed=3),
        floats(6, 3),
        floats(3, 3),
        vectorizes=None,
    ),
    on_host("isotonic", lambda tf, x: tf.nn.isotonic_regression(x, False, 0), floats(6, 3), gradient=1),
    on_host("isotonic_ties", lambda tf, x: tf.nn.isotonic_regression(x), ints(6, 7, low=0, high=3)),
    Case("with_space_to_batch", _by_phases, IMAGES, gradient=1, vectorizes=False),
    Case("conv_gradients", _conv_gradients, IMAGES, floats(2, 2, 2, 3), gradient=0, tolerance=1e-4),
    Case(
        "conv",
        lambda tf, x, f: tf.conv(x, f, [1, 2, 1, 1], "SAME", batch_dims=2),
        floats(2, 1, 5, 4, 2),
        floats(2, 2, 2, 3),
        gradient=0,
    ),
    Case(
        "volume_patches",
        lambda tf, x: tf.extract_volume_patches(x, [1, 2, 3, 1, 1], [1, 1, 2, 2, 1], "SAME"),
        floats(2, 3, 4, 3, 2),
        gradient=1,
    ),
    Case("glimpse", _glimpses, IMAGES, np.float32([[0.3, -0.6], [0.9, 0.45]]), gradient=0),
    on_host(
        "suppression_padded",
        lambda tf, boxes, scores: tf.image.non_max_suppression_padded(boxes, scores, 20, 0.3, -1.0, True),
        BOXES,
        floats(2, 30),
    ),
    on_host(
        "suppression_sorted",
        lambda tf, boxes, scores: tf.image.non_max_suppression_padded(boxes, scores, 5, sorted_input=True),
        np.float32([[0, 0, 2, 2], [0, 0, 2, 1], [0, 0, 0, 0], [3, 3, 4, 4]]),
        np.float32([1, 4, 3, 2]),
        dynamic=True,
    ),
    *[
        on_host(
            f"beam_search_{width}",
            lambda tf, x, width=width: tf.nn.ctc_beam_search_decoder(x, [12, 7, 2, 12] * 5, width, 2),
            floats(12, 20, 4, seed=width),
            dynamic=True,
            tolerance=1e-4,
        )
        for width in (2, 6)
    ],
    on_host("older_ctc_loss", _older_ctc, floats(2, 5, 4), gradient=1, tolerance=1e-4),
    on_host("sparse_ctc_loss", _sparse_ctc, floats(5, 2, 4), gradient=1, tolerance=1e-4),
    on_host(
        "collapse_repeated",
        lambda tf, x: tf.nn.collapse_repeated(x, [7, 3, 0]),
        ints(3, 7, low=1, high=3),
        dynamic=True,
    ),
    on_host("unique_labels", lambda tf, x: tf.nn.ctc_unique_labels(x), ints(3, 6, low=0, high=4)),
    on_host(
        "edit_distance",
        _distances,
        ints(2, 3, 6, low=0, high=3) * np.int32([1, 0, 1])[:, None],
        ints(3, 2, 5, low=0, high=3) * np.int32([0, 1, 1])[:, None, None],
    ),
    on_host("fingerprint", lambda tf, x: tf.fingerprint(x), floats(3, 2, 5), bad=[(floats(), INVALID)]),
    on_host(
        "fingerprint_strings",
        lambda tf, x: [tf.fingerprint(x), tf.fingerprint(x[0])],
        strings([["a", "bc"], ["", "d"]]),
    ),
    Case(
        "histogram_bins",
        lambda tf, x: tf.histogram_fixed_width_bins(x, [-1.0, 1.5], 5),
        floats(3, 4),
        gradient=0,
    ),
    Case(
        "parallel_stack",
        lambda tf, x: tf.function(lambda: tf.parallel_stack([x, -x]))(),
        floats(3),
        gradient=0,
    ),
    Case("guarantee_const", lambda tf, x: tf.guarantee_const(x), floats(3), gradient=0),
    on_host("critical_section", _in_section, floats(3), vectorizes=None),
]
