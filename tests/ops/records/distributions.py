import numpy as np

from support.cases import Case

SEED = np.int32([3, -4])
SLOW_TO_COMPILE = True
INVALID = "InvalidArgumentError"
RATES = np.float32([0, 0.2, 3, 9.9, 10, 47.5, 1e4])
COUNTS, PROBS = np.float32([[0], [7], [40], [5000]]), np.float32([0, 0.01, 0.3, 0.5, 0.8, 1])
CLASSES = np.int64([[0, 3], [7, 3], [1, 2]])


def on_host(name, function, *inputs, stateful=False, **options):
    vectorizes = None if stateful else False
    return Case(name, function, *inputs, gradient=0, compiles=False, vectorizes=vectorizes, **options)


def _with_slopes(sample):
    """Finite differences cannot check these gradients, so they are outputs, to compare with TensorFlow's."""

    def function(tf, *parameters):
        with tf.GradientTape() as tape:
            tape.watch(parameters)
            values = sample(tf, *parameters)
        return values, tape.gradient(values, parameters)

    return function


def _generator_binomials(tf, counts, probs):
    with tf.init_scope():
        generator = tf.random.Generator.from_seed(5)
    generator.reset_from_seed(5)
    return generator.binomial([3, 4, 6], counts, probs)


def _truncated(tf, *parameters):
    return tf.random.stateless_parameterized_truncated_normal([5, 6], SEED, *parameters)


def _bounds(dtype):
    rows = [
        [0, 1, 0, 0, 2, 0],
        [1, 2, 1, 1, 0.5, 1],
        [-2, 0.5, 1.5, -np.inf, 0, -0.5],
        [2, 2, 30, -1, 1, 1.2],
    ]
    return np.array(rows, dtype)


def _sampler(name, unique, **options):
    def function(tf, classes):
        return tuple(
            getattr(tf.random, f"{name}_candidate_sampler")(classes, 2, 6, unique, 9, seed=2, **options)
        )

    bad = [(CLASSES[:, :1], INVALID), (CLASSES + 5, INVALID)]
    return on_host(f"{name}_{unique}", function, CLASSES, stateful=True, bad=bad)


def _shuffled(limit, dtype, seed=SEED):
    indices = np.array([0, 1, 2, 5, limit], dtype)
    return on_host(
        f"index_shuffle_{limit}",
        lambda tf, index: tf.random.experimental.index_shuffle(index, seed, tf.constant(limit, dtype)),
        indices,
        bad=[(indices + 1, INVALID)],
    )


CASES = [
    on_host(
        "gamma",
        _with_slopes(lambda tf, alpha, beta: tf.random.gamma([9], alpha, beta, tf.float64, seed=4)),
        np.float64([0.05, 0.7, 1, 2.5, 40, 3000]),
        np.float64([[1], [3]]),
        stateful=True,
        tolerance=1e-8,
    ),
    on_host("poisson", lambda tf, lam: tf.random.poisson([30], lam, seed=4), RATES, stateful=True),
    on_host(
        "stateless_poisson",
        lambda tf, lam: tf.random.stateless_poisson([200, 7], SEED, lam),
        RATES,
        bad=[(RATES[:3], INVALID)],
    ),
    on_host(
        "stateless_binomial",
        lambda tf, counts, probs: tf.random.stateless_binomial([100, 4, 6], SEED, counts, probs),
        COUNTS,
        PROBS,
        bad=[((COUNTS[:2], PROBS), INVALID)],
    ),
    on_host("generator_binomial", _generator_binomials, COUNTS, PROBS, stateful=True),
    *[
        on_host(
            f"truncated_{dtype}",
            _with_slopes(_truncated),
            *_bounds(dtype),
            bad=[((*_bounds(dtype)[:2], *_bounds(dtype)[:1:-1]), INVALID)],
            tolerance=1e-4,
        )
        for dtype in ("float32", "float64")
    ],
    _shuffled(9, np.int32),
    _shuffled(70_000, np.int32),
    _shuffled(2**61 + 5, np.int64, np.int64([2**40 + 1, 7])),
    on_host(
        "index_shuffle_rows",
        lambda tf, seeds: tf.random_index_shuffle(3, seeds, [5000, 20, 20], rounds=8),
        np.uint32([[1, 2, 3], [4, 5, 6], [7, 8, 9]]),
    ),
    *[
        _sampler(name, unique)
        for name in ("uniform", "log_uniform", "learned_unigram")
        for unique in (False, True)
    ],
    _sampler("fixed_unigram", True, unigrams=[9, 1, 4, 4, 2, 7, 1, 3], num_reserved_ids=1, distortion=0.75),
    _sampler("fixed_unigram", False, unigrams=[*range(1, 17)], num_reserved_ids=2, num_shards=2, shard=1),
    on_host("all_candidates", lambda tf, x: tuple(tf.random.all_candidate_sampler(x, 2, 8, True)), CLASSES),
    on_host(
        "accidental_hits",
        lambda tf, x, sampled: tuple(tf.nn.compute_accidental_hits(x, sampled, 2)),
        CLASSES,
        np.int64([3, 5, 1, 3]),
        dynamic=True,
    ),
]
