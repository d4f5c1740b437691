import numpy as np

from support.cases import Case, floats, ints, strings

SEED = np.array([-3, 7], np.int32)
INVALID = "InvalidArgumentError"


def stateful(name, function, *inputs, **options):
    return Case(name, function, *inputs, gradient=0, vectorizes=None, **options)


def seeded(name, function, *inputs, **options):
    return Case(name, function, *inputs, vectorizes=False, **options)


CASES = [
    stateful("uniform", lambda tf, x: tf.random.uniform(tf.shape(x), -1.0, 3.0, seed=1), floats(3, 5)),
    stateful(
        "uniform_int",
        lambda tf, high: tf.random.uniform([7], -3, high, tf.int64, seed=1),
        np.int64(2**40),
        bad=[(np.int64(-3), INVALID), (np.array([4, 5]), INVALID)],
    ),
    stateful("normal", lambda tf, mean: tf.random.normal([3, 3], mean, 2.0, seed=1), floats(3)),
    stateful("truncated_normal", lambda tf: tf.random.truncated_normal([9], dtype=tf.float64, seed=1)),
    stateful("shuffle", lambda tf, x: tf.random.shuffle(x, seed=1), ints(9, 2)),
    stateful("shuffle_strings", lambda tf, x: tf.random.shuffle(x, seed=1), strings(list("abcde"))),
    stateful(
        "categorical",
        lambda tf, x: tf.random.categorical(x, 5, tf.int32, seed=1),
        floats(3, 4),
        bad=[(floats(4), INVALID), (floats(2, 0), INVALID)],
    ),
    stateful("dropout", lambda tf, x: tf.nn.dropout(x, 0.4, [4, 1], seed=1), floats(4, 3)),
    seeded(
        "stateless_uniform",
        lambda tf, seed: tf.random.stateless_uniform([2, 3], seed, dtype=tf.float16),
        SEED,
        bad=[(ints(3), INVALID), (floats(2), INVALID)],
    ),
    seeded(
        "stateless_uniform_int", lambda tf, seed: tf.random.stateless_uniform([5], seed, 2, 9, tf.int32), SEED
    ),
    seeded(
        "stateless_normal", lambda tf, seed: tf.random.stateless_normal([5], seed, dtype=tf.float64), SEED
    ),
    seeded("stateless_empty", lambda tf, seed: tf.random.stateless_truncated_normal([0, 2], seed), SEED),
    seeded(
        "stateless_shuffle",
        lambda tf, x, seed: tf.random.experimental.stateless_shuffle(x, seed),
        ints(6),
        SEED,
    ),
    seeded(
        "stateless_categorical",
        lambda tf, x, seed: tf.random.stateless_categorical(x, 3, seed),
        floats(2, 5),
        SEED,
        gradient=0,
    ),
    seeded("split", lambda tf, seed: tf.random.split(seed, 3), SEED.astype(np.int64)),
    seeded("fold_in", lambda tf, seed: tf.random.fold_in(seed, 4), SEED),
    Case(
        "stateless_dropout", lambda tf, x: tf.nn.experimental.stateless_dropout(x, 0.3, [1, 2]), floats(3, 4)
    ),
]
