import numpy as np
import pytest

import everflow as tf
from everflow._src.data import positions
from support.dataset_catalogue import PIPELINES
from support.pipelines import drain
from support.processes import output_of

Dataset = tf.data.Dataset


def is_plain(value):
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_plain(item) for key, item in value.items())
    if isinstance(value, list):
        return all(map(is_plain, value))
    if isinstance(value, np.ndarray):
        return value.dtype != object or all(isinstance(item, bytes) for item in value.flat)
    return value is None or type(value) in (bool, int, float, str, bytes)


@pytest.mark.parametrize("name", PIPELINES)
def test_restoring_at_every_step_continues_identically(name):
    dataset = PIPELINES[name](tf)
    iterator, states, outcomes = iter(dataset), [], []
    while len(states) == len(outcomes):
        states.append(iterator._get_state())
        outcomes += drain(tf, iterator, 1)
    next_pass = drain(tf, iter(dataset))

    rebuilt = PIPELINES[name](tf)
    restored = iter(rebuilt)
    for step in range(0, len(states), 1 + len(states) // 12):
        assert is_plain(states[step])
        restored._set_state(positions.from_bytes(positions.to_bytes(states[step])))
        assert drain(tf, restored) == outcomes[step:]
        assert drain(tf, iter(rebuilt)) == next_pass


UNSEEDED = """tf.data.Dataset.range(300).shuffle(50).map(
    lambda x: (x, tf.random.normal([]), tf.random.shuffle(tf.range(x % 4)))).prefetch(4).repeat(2)"""


def test_an_unseeded_pipeline_resumes_in_another_process(tmp_path):
    iterator = eval(UNSEEDED).as_numpy_iterator()
    for _ in range(280):
        next(iterator)
    (tmp_path / "state").write_bytes(iterator.save().numpy())
    code = (
        f"import everflow as tf\niterator = {UNSEEDED}.as_numpy_iterator()\n"
        "iterator.restore(open('state', 'rb').read())\nprint(list(iterator))"
    )
    assert output_of(code, cwd=tmp_path) == str(list(iterator))


def test_unseeded_stages_that_have_yet_to_start_resume_identically():
    def make():
        inner = Dataset.range(4).flat_map(lambda _: Dataset.range(20).shuffle(20))
        return inner.concatenate(Dataset.range(9).map(lambda _: tf.random.uniform([], 0, 10**9, tf.int64)))

    iterator, restored = iter(make()), iter(make())
    next(iterator)
    restored._set_state(iterator._get_state())
    rest = drain(tf, iterator)
    assert drain(tf, restored) == rest
    assert rest[19:39] != rest[39:59]


def test_a_deep_pipeline_resumes():
    dataset = Dataset.range(5)
    for _ in range(120):
        dataset = dataset.map(tf.identity)
    iterator = dataset.as_numpy_iterator()
    next(iterator)
    iterator.restore(iterator.save())
    assert list(iterator) == [1, 2, 3, 4]


def test_the_source_arrays_are_not_part_of_the_state():
    images = np.zeros([5000, 1000], "uint8")
    iterator = Dataset.from_tensor_slices(images).shuffle(5000).as_numpy_iterator()
    next(iterator)
    assert len(iterator.save().numpy()) < images.nbytes / 50


@pytest.mark.parametrize(
    "other",
    [
        lambda: Dataset.range(9).shuffle(4, 1),
        lambda: Dataset.range(9).shuffle(4, 1).batch(3),
        lambda: Dataset.range(10).shuffle(4, 1).batch(2),
        lambda: Dataset.range(9).shuffle(4, 1).batch(2).map(tf.negative),
    ],
)
def test_a_state_of_another_pipeline_is_refused_and_changes_nothing(other):
    state = iter(Dataset.range(9).shuffle(4, 1).batch(2))._get_state()
    iterator = iter(other())
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not fit this pipeline"):
        iterator._set_state(state)
    assert drain(tf, iterator) == drain(tf, iter(other()))


def test_a_damaged_state_is_refused():
    iterator = Dataset.range(9).as_numpy_iterator()
    data = iterator.save().numpy()
    with pytest.raises(tf.errors.DataLossError):
        iterator.restore(data[:-3])
    state = positions.from_bytes(data)
    del state["cursors"][0]["state"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="damaged"):
        iterator.restore(positions.to_bytes(state))
    assert list(iterator) == list(range(9))


def test_a_generator_that_has_shrunk_is_reported():
    items = [1, 2, 3]
    iterator = Dataset.from_generator(lambda: items, tf.int32).as_numpy_iterator()
    next(iterator), next(iterator)
    state = iterator.save()
    del items[1:]
    iterator.restore(state)
    with pytest.raises(tf.errors.FailedPreconditionError, match="now gives only 1"):
        next(iterator)


def test_the_external_state_policy_can_forbid_saving():
    options = tf.data.Options()
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.FAIL
    with pytest.raises(tf.errors.FailedPreconditionError, match="outside"):
        Dataset.from_generator(list, tf.int32).with_options(options).as_numpy_iterator().save()
