"""Random pipelines against a reference that handles one element at a time."""

import itertools
import random

import pytest

import everflow as tf
from everflow._src.data import blocks
from everflow._src.kernels.philox import WordStream
from support.pipelines import drain

Dataset = tf.data.Dataset
ENOUGH = 10**6


def shuffled(items, size, seed):
    words, source, buffer = WordStream(87654321, seed), iter(items), []
    stream = iter(words.take(len(items)).tolist())
    while buffer := buffer + list(itertools.islice(source, size - len(buffer))):
        place = next(stream) % len(buffer)
        yield buffer[place]
        buffer[place] = buffer[0]
        del buffer[0]


def chunks(items, size, drop=False):
    parts = [items[start : start + size] for start in range(0, len(items), size)]
    return [part for part in parts if len(part) == size or not drop]


def interleaved(lists, cycle, length):
    waiting, slots = iter(lists), [None] * cycle
    remaining = sum(map(len, lists))
    for turn in itertools.cycle(range(cycle)):
        if not remaining:
            return
        if slots[turn] is None and (items := next(waiting, None)) is not None:
            slots[turn] = iter(items)
        taken = list(itertools.islice(slots[turn] or (), length))
        yield from taken
        remaining -= len(taken)
        if len(taken) < length:
            slots[turn] = None


def grouped(items, size):
    groups = {}
    for item in items:
        groups.setdefault(item % 3, []).append(item)
        if len(groups[item % 3]) == size:
            yield sum(groups.pop(item % 3))
    yield from (sum(groups[key]) for key in sorted(groups))


def total(window):
    return window.batch(ENOUGH).map(tf.reduce_sum)


def steps(n, k, parallel):
    """Pairs of a transformation of scalar int64 elements and what it does to a list."""
    return [
        (
            lambda d: d.map(lambda x: (x * 3 + n) % 1009, parallel),
            lambda xs: [(x * 3 + n) % 1009 for x in xs],
        ),
        (lambda d: d.map(lambda x: x + n), lambda xs: [x + n for x in xs]),
        (lambda d: d.map(lambda x: tf.fill([9000], x)[k], parallel), list),
        (
            lambda d: d.map(lambda x: tf.reduce_sum(tf.range(x % 5)) + x),
            lambda xs: [sum(range(x % 5)) + x for x in xs],
        ),
        (
            lambda d: d.map(lambda x: x + 0 * (1 // (x % (n + 1)))).ignore_errors(),
            lambda xs: [x for x in xs if x % (n + 1)],
        ),
        (lambda d: d.filter(lambda x: x % (k + 1) > 0), lambda xs: [x for x in xs if x % (k + 1)]),
        (lambda d: d.take_while(lambda x: x != 97), lambda xs: list(itertools.takewhile((97).__ne__, xs))),
        (lambda d: d.shuffle(n * k, n, False), lambda xs: list(shuffled(xs, n * k, n))),
        (lambda d: d.take(n * 17), lambda xs: xs[: n * 17]),
        (lambda d: d.skip(n), lambda xs: xs[n:]),
        (lambda d: d.shard(k, n % k), lambda xs: xs[n % k :: k]),
        (lambda d: d.repeat(2), lambda xs: xs * 2),
        (lambda d: d.prefetch(parallel or k), list),
        (lambda d: d.cache(), list),
        (lambda d: d.unique(), lambda xs: list(dict.fromkeys(xs))),
        (lambda d: d.batch(n).unbatch(), list),
        (lambda d: d.batch(k, True).map(lambda b: b[-1]), lambda xs: [b[-1] for b in chunks(xs, k, True)]),
        (lambda d: d.batch(n).rebatch(k).map(tf.reduce_sum), lambda xs: list(map(sum, chunks(xs, k)))),
        (lambda d: d.concatenate(d.take(k)), lambda xs: xs + xs[:k]),
        (lambda d: d.enumerate(k).map(tf.add), lambda xs: list(map(sum, enumerate(xs, k)))),
        (
            lambda d: Dataset.zip(d, d.skip(k)).map(tf.maximum),
            lambda xs: list(map(max, xs, xs[k:])),
        ),
        (
            lambda d: d.scan(tf.constant(0, tf.int64), lambda s, x: (s + x, s + x)),
            lambda xs: list(itertools.accumulate(xs)),
        ),
        (
            lambda d: d.window(k, n).prefetch(2).flat_map(total),
            lambda xs: [sum(xs[start : start + k]) for start in range(0, len(xs), n)],
        ),
        (
            lambda d: d.take(20).interleave(
                lambda x: Dataset.range(x % 31).cache(), k + 1, n % 3 + 1, parallel
            ),
            lambda xs: list(interleaved([range(x % 31) for x in xs[:20]], k + 1, n % 3 + 1)),
        ),
        (
            lambda d: d.group_by_window(lambda x: x % 3, lambda key, window: total(window), n),
            lambda xs: list(grouped(xs, n)),
        ),
    ]


def random_pipeline(seed):
    choose = random.Random(seed)
    items = list(range(choose.choice([0, 1, 40, 150, 150, 300])))
    values = tuple(items)
    dataset = choose.choice(
        [
            Dataset.range(len(values)),
            Dataset.from_tensor_slices(tf.constant(values, tf.int64)),
            Dataset.from_generator(lambda: values, output_signature=tf.TensorSpec([], tf.int64)),
        ]
    )
    for _ in range(choose.randint(2, 5)):
        choices = steps(
            choose.randint(1, 12), choose.randint(1, 4), choose.choice([None, 2, tf.data.AUTOTUNE])
        )
        transform, reference = choose.choice(choices)
        dataset, items = transform(dataset), reference(items)
    return dataset, items


@pytest.fixture(params=[200, blocks.BLOCK_BYTES], ids=["tiny blocks", "whole blocks"])
def first_seed(request, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", request.param)
    return request.param


@pytest.mark.parametrize("offset", range(60))
def test_elements_equal_the_reference_and_resume_anywhere(first_seed, offset):
    dataset, expected = random_pipeline(first_seed + offset)
    assert dataset.cardinality() in (len(expected), tf.data.UNKNOWN_CARDINALITY)
    stops = sorted(random.Random(offset).choices(range(len(expected) + 1), k=3))
    iterator, seen, states = iter(dataset), [], []
    for stop in stops:
        seen += drain(tf, iterator, stop - len(seen))
        states.append(iterator._get_state())
    assert seen + drain(tf, iterator, ENOUGH) == expected

    rebuilt = iter(random_pipeline(first_seed + offset)[0])
    for stop, state in zip(stops, states, strict=True):
        rebuilt._set_state(state)
        assert drain(tf, rebuilt, ENOUGH) == expected[stop:]
