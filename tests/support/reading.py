"""Reads datasets of files to the end, keeping errors as text."""

import everflow as tf


def outcomes(dataset_or_iterator):
    """Each element as Python values, and each error as "Type: message"."""
    iterator, found = iter(dataset_or_iterator), []
    while True:
        try:
            found.append(tf.nest.map_structure(_plain, next(iterator)))
        except StopIteration:
            return found
        except tf.errors.OpError as error:
            found.append(f"{type(error).__name__}: {error.message}")


def _plain(tensor):
    value = tensor.numpy()
    return value if isinstance(value, bytes) else value.tolist()


def assert_resumes_at_every_step(dataset):
    want = outcomes(dataset)
    iterator = iter(dataset)
    for step in range(len(want) + 1):
        restored = iter(dataset)
        restored._set_state(iterator._get_state())
        assert outcomes(restored) == want[step:]
        try:
            next(iterator, None)
        except tf.errors.OpError:
            assert isinstance(want[step], str)
