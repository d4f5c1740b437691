import sys

import pytest

import everflow as tf


@pytest.fixture(autouse=True)
def restored_recursion_limit():
    limit = sys.getrecursionlimit()
    yield
    sys.setrecursionlimit(limit)


@pytest.mark.parametrize(
    "deepen",
    [lambda d: d.map(tf.identity), lambda d: d.take(9), lambda d: d.shuffle(1), tf.data.Dataset.zip],
    ids=["map", "take", "shuffle", "zip"],
)
def test_the_deepest_pipeline_runs_and_resumes_and_a_deeper_one_is_refused(deepen):
    dataset = tf.data.Dataset.range(3)
    for _ in range(199):
        dataset = deepen(dataset)
    assert len(dataset) == 3
    first, second = dataset.as_numpy_iterator(), dataset.as_numpy_iterator()
    assert next(first) == 0
    second.restore(first.save())
    assert list(second) == [1, 2]
    with pytest.raises(tf.errors.ResourceExhaustedError, match="200 stages"):
        deepen(dataset)
