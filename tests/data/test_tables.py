import pytest

import everflow as tf

Dataset, experimental = tf.data.Dataset, tf.data.experimental


def test_a_table_holds_the_pairs():
    pairs = Dataset.range(3).map(lambda x: (x, tf.strings.as_string(2 * x)))
    table = experimental.table_from_dataset(pairs, default_value="?", key_dtype=tf.int64)
    assert table.lookup(tf.constant([2, 5], tf.int64)).numpy().tolist() == [b"4", b"?"]
    with pytest.raises(ValueError, match="default_value"):
        experimental.table_from_dataset(pairs)


def test_an_index_table_has_a_size_and_buckets():
    words = Dataset.from_tensor_slices(["a", "b", "c"])
    keys = tf.constant(["b", "z", "c"])
    assert experimental.index_table_from_dataset(words)[keys].numpy().tolist() == [1, -1, 2]
    assert experimental.index_table_from_dataset(words, 1, 2)[keys].numpy().tolist() == [1, 2, 2]
    assert experimental.index_table_from_dataset(words.take(0)).size() == 0
    with pytest.raises(tf.errors.FailedPreconditionError):
        experimental.index_table_from_dataset(words, vocab_size=4)


def test_elements_must_be_pairs_of_scalars():
    with pytest.raises(ValueError, match="pairs of scalars"):
        experimental.DatasetInitializer(Dataset.from_tensors(([1], 2)))
