"""A pipeline for each method and corner, as a function of the `tf` module."""

import collections

import numpy as np

Pair = collections.namedtuple("Pair", "left right")


def numbers(tf, *bounds):
    return tf.data.Dataset.range(*bounds)


def slices(tf, value):
    return tf.data.Dataset.from_tensor_slices(value)


def uneven(tf):
    return slices(tf, [3, 1, 0, 4, 2, 5, 1]).map(lambda n: tf.range(n) + 1)


def failing(tf):
    """Its elements 2, 5 and 6 raise."""
    return slices(tf, [0, 1, 9, 2, 3, 9, 9, 0, 1, 2, 3, 0]).map(lambda i: tf.gather([10, 20, 30, 40], i))


def sparse(tf):
    return tf.SparseTensor([[0, 1], [0, 3], [2, 0], [3, 2]], [1, 2, 3, 4], [4, 5])


def ragged(tf):
    return tf.ragged.constant([[[1], [2, 3]], [], [[4, 5, 6]], [[], [7]]])


def generated(tf, items, *types, **arguments):
    return tf.data.Dataset.from_generator(lambda: iter(items), *types, **arguments)


def breaking_generator():
    yield 1
    raise KeyError("gone")


def thirds(tf):
    return [numbers(tf, 0, 3), numbers(tf, 10, 16), numbers(tf, 20, 22)]


def branching(tf):
    def function(x):
        if x % 3 == 0:  # noqa: SIM108 - AutoGraph's statement is the point
            y = x * 100
        else:
            y = -x
        return y

    return numbers(tf, 30).map(function)


def random_in_branch(tf):
    def function(x):
        return tf.cond(x % 2 == 0, lambda: tf.random.uniform([], seed=2), lambda: 0.0)

    return numbers(tf, 9).map(function).repeat(2)


def globally_seeded(tf):
    tf.random.set_seed(5)
    try:
        return numbers(tf, 20).shuffle(8).map(lambda x: (x, tf.random.uniform([2]))).shuffle(3)
    finally:
        tf.random.set_seed(None)


def unoptimized(tf):
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    return options


def used_twice(tf):
    shuffled = numbers(tf, 6).shuffle(6, seed=8)
    return tf.data.Dataset.zip(shuffled, shuffled.take(2).concatenate(shuffled))


def noisy(tf, count):
    return numbers(tf, count).map(lambda _: tf.random.uniform([], 0, 1000, tf.int32, seed=4))


def spread(tf, **options):
    return slices(tf, [3, 0, 7, 1, 12, 5]).interleave(lambda n: slices(tf, tf.range(n) + n * 100), **options)


def summed(tf):
    reducer = tf.data.experimental.Reducer(lambda _: np.int64(0), lambda s, x: s + x, lambda total: total * 2)
    return numbers(tf, 10).apply(tf.data.experimental.group_by_reducer(lambda x: 2 - x % 3, reducer))


def by_parity(tf, **options):
    return numbers(tf, 13).group_by_window(
        lambda x: 1 - x % 2, lambda key, window: window.batch(9), **options
    )


def bucketed(tf, **options):
    return uneven(tf).bucket_by_sequence_length(lambda x: tf.shape(x)[0], [2, 6], [2, 3, 2], **options)


def resampled(tf, **options):
    skewed = numbers(tf, 60).map(lambda x: tf.cast(x % 5 == 0, tf.int32))
    return skewed.rejection_resample(lambda label: label, [0.5, 0.5], seed=3, **options)


PIPELINES = {
    "range": lambda tf: numbers(tf, 10, -3, -4),
    "range empty": lambda tf: numbers(tf, 5, 1),
    "range typed": lambda tf: tf.data.Dataset.range(1, 7, 2, output_type=tf.float32),
    "counter": lambda tf: tf.data.Dataset.counter(5, -2, tf.int32).take(4),
    "counter float": lambda tf: tf.data.Dataset.counter(0.5, 0.25, tf.float32).take(4),
    "random": lambda tf: tf.data.Dataset.random(4).take(3).repeat(2),
    "random anew": lambda tf: tf.data.Dataset.random(4, True).take(3).repeat(2),
    "tensors": lambda tf: tf.data.Dataset.from_tensors(([1, 2], {"b": "x", "a": None})),
    "slices": lambda tf: slices(tf, Pair({"z": [1, 2], "y": ["a", "b"]}, np.eye(2))),
    "slices empty": lambda tf: slices(tf, np.zeros([0, 3])).repeat(),
    "slices of datasets": lambda tf: slices(tf, thirds(tf)).interleave(lambda dataset: dataset, 2),
    "slices sparse": lambda tf: slices(tf, sparse(tf)),
    "slices ragged": lambda tf: slices(tf, ragged(tf)),
    "slices ragged rows": lambda tf: slices(tf, tf.ragged.constant([[1, 2], [], [3]])),
    "list": lambda tf: tf.data.experimental.from_list([([1], "a"), ([2], "b")]),
    "generator types": lambda tf: generated(tf, [(1, [2.5]), (3, [])], (tf.int32, tf.float32), ([], [None])),
    "generator dict": lambda tf: generated(
        tf, [{"a": "x"}], output_signature={"a": tf.TensorSpec([], tf.string)}
    ),
    "generator misfit": lambda tf: generated(
        tf, [[1], [1, 2], [3]], output_signature=tf.TensorSpec([1], tf.int32)
    ),
    "generator args": lambda tf: tf.data.Dataset.from_generator(range, tf.int64, args=(2, 5)),
    "generator raises": lambda tf: tf.data.Dataset.from_generator(breaking_generator, tf.int64),
    "generator ragged": lambda tf: generated(
        tf, [ragged(tf)], output_signature=tf.type_spec_from_value(ragged(tf))
    ),
    "map nest": lambda tf: numbers(tf, 9).map(lambda x: (x, None, [1, 2], {"a": [x, x]})).batch(4),
    "map list": lambda tf: numbers(tf, 9).map(lambda x: [x, "k"]).map(lambda x, k: (k, x * 2)),
    "map namedtuple": lambda tf: slices(tf, Pair([1, 2], [3, 4])).map(lambda pair: pair.left + pair.right),
    "map strings": lambda tf: numbers(tf, 40).map(lambda x: tf.strings.as_string(x) + "!").batch(7),
    "map branches": branching,
    "map errors": failing,
    "map parallel errors": lambda tf: failing(tf).map(lambda x: tf.fill([20000], x)[-1], 2),
    "map random": lambda tf: noisy(tf, 30).repeat(2),
    "map random cut": lambda tf: noisy(tf, 30).enumerate().take(3).repeat(3),
    "map random branch": random_in_branch,
    "map random shape": lambda tf: uneven(tf).map(lambda x: tf.random.shuffle(x, seed=1)),
    "map sparse": lambda tf: slices(tf, sparse(tf)).map(lambda s: (s, s.values)),
    "global seed": globally_seeded,
    "filter": lambda tf: numbers(tf, 50).filter(lambda x: x % 7 < 2),
    "filter errors": lambda tf: numbers(tf, 12).filter(lambda x: tf.gather([True, False, True], x % 4)),
    "take_while": lambda tf: numbers(tf, 50).take_while(lambda x: x != 23),
    "scan": lambda tf: numbers(tf, 6).scan(np.int64(0), lambda s, x: (s + x, (s, x))),
    "scan growing": lambda tf: numbers(tf, 3).scan([0], lambda s, x: (tf.concat([s, [1]], 0), s)),
    "shuffle": lambda tf: numbers(tf, 40).shuffle(7, seed=1),
    "shuffle repeat": lambda tf: numbers(tf, 6).shuffle(4, seed=1).repeat(3),
    "shuffle batch repeat": lambda tf: numbers(tf, 6).shuffle(4, seed=1).batch(4).repeat(2),
    "shuffle repeat unfused": lambda tf: numbers(tf, 6).shuffle(4, 1).repeat(2).with_options(unoptimized(tf)),
    "shuffle repeat one": lambda tf: numbers(tf, 6).shuffle(4, seed=1).batch(4).repeat(1),
    "shuffle for ever": lambda tf: numbers(tf, 6).shuffle(4, seed=1).repeat().take(8),
    "shuffle batch for ever": lambda tf: numbers(tf, 6).shuffle(4, seed=1).batch(4).repeat().take(4),
    "shuffle used twice": used_twice,
    "shuffle once": lambda tf: numbers(tf, 6).shuffle(4, 1, False).repeat(2),
    "shuffle all": lambda tf: numbers(tf, 30).filter(lambda x: x > 4).shuffle(-2, seed=0),
    "shuffle uneven": lambda tf: uneven(tf).repeat(3).shuffle(5, seed=2),
    "shuffle errors": lambda tf: failing(tf).shuffle(3, seed=2),
    "shuffle inner": lambda tf: numbers(tf, 3).flat_map(lambda _: numbers(tf, 5).shuffle(5, seed=7)),
    "take": lambda tf: numbers(tf, 5).take(-1).take(9).repeat().take(7),
    "take unknown": lambda tf: numbers(tf, 5).filter(lambda x: x > 0).take(2),
    "take errors": lambda tf: failing(tf).take(5),
    "skip": lambda tf: numbers(tf, 9).skip(4),
    "skip all": lambda tf: numbers(tf, 9).skip(-1),
    "shard": lambda tf: numbers(tf, 23).shard(4, 3),
    "repeat none": lambda tf: numbers(tf, 3).repeat(0),
    "repeat unknown": lambda tf: numbers(tf, 3).filter(lambda x: x > 5).repeat(),
    "concatenate": lambda tf: numbers(tf, 4).batch(2, True).concatenate(numbers(tf, 3).batch(3, True)),
    "zip": lambda tf: tf.data.Dataset.zip({"a": numbers(tf, 9), "b": (uneven(tf), numbers(tf, 2).repeat())}),
    "zip errors": lambda tf: tf.data.Dataset.zip(numbers(tf, 20), failing(tf), numbers(tf, 20)),
    "enumerate": lambda tf: slices(tf, ["a", "b"]).enumerate(7),
    "unique": lambda tf: slices(tf, list("abracadabra")).unique(),
    "ignore_errors": lambda tf: failing(tf).ignore_errors(),
    "batch": lambda tf: numbers(tf, 50).batch(4).batch(3, True),
    "batch drop": lambda tf: numbers(tf, 50).batch(8, True),
    "batch uneven": lambda tf: uneven(tf).batch(2),
    "batch errors": lambda tf: failing(tf).prefetch(1).batch(2),
    "batch sparse": lambda tf: slices(tf, sparse(tf)).batch(3),
    "batch ragged": lambda tf: slices(tf, ragged(tf)).batch(3),
    "batch ragged rows": lambda tf: slices(tf, tf.ragged.constant([["a"], [], ["b", "c"]])).batch(2),
    "padded": lambda tf: uneven(tf).padded_batch(3),
    "padded given": lambda tf: uneven(tf).map(lambda x: (x, "s")).padded_batch(2, ([6], []), (-1, "p"), True),
    "padded short": lambda tf: uneven(tf).padded_batch(2, [3]),
    "padded strings": lambda tf: uneven(tf).map(tf.strings.as_string).padded_batch(4, [None]),
    "ragged_batch": lambda tf: uneven(tf).map(lambda x: (x, tf.size(x))).ragged_batch(3),
    "ragged_batch matrix": lambda tf: uneven(tf).map(lambda x: tf.stack([x, x])).ragged_batch(2, True),
    "sparse_batch": lambda tf: uneven(tf).sparse_batch(3, [4]),
    "unbatch": lambda tf: numbers(tf, 40).batch(4, True).unbatch(),
    "unbatch uneven": lambda tf: uneven(tf).unbatch(),
    "unbatch sparse": lambda tf: slices(tf, sparse(tf)).batch(3).unbatch(),
    "unbatch ragged": lambda tf: slices(tf, ragged(tf)).batch(3).unbatch(),
    "rebatch": lambda tf: numbers(tf, 11).batch(4).rebatch(3),
    "rebatch sizes": lambda tf: numbers(tf, 11).batch(4).rebatch([2, 1, 3], True),
    "rebatch even": lambda tf: numbers(tf, 12).batch(4, True).rebatch(2),
    "window": lambda tf: numbers(tf, 9).window(3, 2, 2),
    "window apart": lambda tf: slices(tf, ([1, 2, 3, 4, 5, 6], list("abcdef"))).window(2, 3, 1, True),
    "window flat": lambda tf: (
        numbers(tf, 7).window(3, 1, 1, True).shuffle(3, 1).flat_map(lambda w: w.batch(3))
    ),
    "window reduce": lambda tf: numbers(tf, 7).window(3).map(lambda w: w.reduce(np.int64(0), tf.add)),
    "flat_map": lambda tf: numbers(tf, 5).flat_map(lambda n: numbers(tf, n).map(lambda x: x + 10 * n)),
    "interleave": lambda tf: spread(tf, cycle_length=3, block_length=2),
    "interleave default": spread,
    "interleave parallel": lambda tf: spread(tf, cycle_length=4, num_parallel_calls=2),
    "interleave tuned": lambda tf: spread(tf, num_parallel_calls=-1),
    "interleave long": lambda tf: numbers(tf, 3).interleave(
        lambda n: numbers(tf, n * 99, n * 109 + 40), 2, 3
    ),
    "interleave errors": lambda tf: numbers(tf, 2).interleave(lambda _: failing(tf), 2, 2),
    "interleave threads": lambda tf: numbers(tf, 5).interleave(lambda n: uneven(tf).take(n + 1), 3, 2, 2),
    "group_by_window": lambda tf: by_parity(tf, window_size=4),
    "group_by_window sizes": lambda tf: by_parity(tf, window_size_func=lambda key: key + 2),
    "group_by_reducer": summed,
    "bucket": bucketed,
    "bucket to boundary": lambda tf: bucketed(tf, pad_to_bucket_boundary=True, padding_values=9),
    "choose": lambda tf: tf.data.Dataset.choose_from_datasets(thirds(tf), numbers(tf, 3).repeat()),
    "choose all": lambda tf: tf.data.Dataset.choose_from_datasets(thirds(tf), numbers(tf, 3).repeat(), False),
    "sample": lambda tf: tf.data.Dataset.sample_from_datasets(thirds(tf), seed=1),
    "sample weighted": lambda tf: tf.data.Dataset.sample_from_datasets(thirds(tf), [0.2, 0.8, 0.0], 2, True),
    "resample": resampled,
    "resample known": lambda tf: resampled(tf, initial_dist=[0.8, 0.2]),
    "cache": lambda tf: numbers(tf, 9).shuffle(9, seed=1).cache().repeat(2),
    "prefetch": lambda tf: failing(tf).prefetch(3),
    "options": lambda tf: numbers(tf, 3).with_options(tf.data.Options()),
    "asserted": lambda tf: failing(tf).ignore_errors().apply(tf.data.experimental.assert_cardinality(9)),
    "padded out": lambda tf: slices(tf, {"a": [1, 2]}).apply(tf.data.experimental.pad_to_cardinality(3)),
}
