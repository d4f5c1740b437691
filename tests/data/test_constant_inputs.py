import numpy as np
import pytest

import everflow as tf

Dataset = tf.data.Dataset
TABLE = np.arange(2000, dtype=np.float32).reshape(1000, 2)


def looked_up(indices, count=None):
    scale = tf.constant(2.0)
    constants = Dataset.from_tensors({"table": TABLE, "name": "t"}).repeat(count)
    return Dataset.zip(constants, indices).map(lambda c, i: (tf.gather(c["table"], i) * scale, c["name"]))


@pytest.mark.parametrize(("count", "length"), [(None, 9), (4, 4)])
def test_a_repeated_constant_reaches_every_element(count, length):
    results = list(looked_up(Dataset.range(26).batch(3), count).as_numpy_iterator())
    assert [name for _, name in results] == [b"t"] * length
    np.testing.assert_array_equal(np.concatenate([rows for rows, _ in results]), 2 * TABLE[:26][: 3 * length])


def test_only_the_bad_element_fails_and_a_position_is_restored(tmp_path):
    dataset = looked_up(Dataset.from_tensor_slices([0, 1000, 2, 3, 4, 5]))
    iterator, restored = iter(dataset), iter(dataset)
    next(iterator)
    with pytest.raises(tf.errors.InvalidArgumentError):
        next(iterator)
    tf.train.Checkpoint(it=restored).read(tf.train.Checkpoint(it=iterator).write(tmp_path / "c"))
    assert [float(rows[0]) for rows, _ in restored] == [8, 12, 16, 20]
