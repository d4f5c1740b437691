import random

import numpy as np
import pytest

import everflow as tf


def random_rows(generator):
    return [
        [
            [generator.randrange(9) for _ in range(generator.randrange(4))]
            for _ in range(generator.randrange(4))
        ]
        for _ in range(generator.randrange(5))
    ]


def random_slice(generator):
    bounds = [None, *range(-5, 6)]
    return slice(generator.choice(bounds), generator.choice(bounds), generator.choice([None, 1, 2, -1, -3]))


def test_ragged_tensors_behave_as_nested_lists():
    generator = random.Random(0)
    for _ in range(60):
        lists = random_rows(generator)
        value = tf.ragged.constant(lists, tf.int32, ragged_rank=2)
        i, j, k = [random_slice(generator) for _ in range(3)]
        assert value[i, j, k].to_list() == [[cell[k] for cell in row[j]] for row in lists[i]]
        assert tf.reduce_sum(value, 2).to_list() == [list(map(sum, row)) for row in lists]
        assert tf.concat([value, value[::-1]], 1).to_list() == list(map(list.__add__, lists, lists[::-1]))
        assert tf.tile(value, [2, 1, 2]).to_list() == [[cell * 2 for cell in row] for row in lists] * 2
        offsets = tf.range(len(lists))[:, None, None]
        np.testing.assert_array_equal((value + offsets - offsets).flat_values, value.flat_values)
        np.testing.assert_array_equal(tf.sparse.to_dense(value.to_sparse()), value.to_tensor())


def test_datasets_slice_batch_and_unbatch():
    lines = tf.data.Dataset.from_tensor_slices(["a b", "", "c d e"])
    batches = lines.map(tf.strings.split).ragged_batch(2)
    assert [batch.to_list() for batch in batches] == [[[b"a", b"b"], []], [[b"c", b"d", b"e"]]]
    assert [len(row) for row in batches.unbatch()] == [2, 0, 3]
    lengths = lines.batch(3).map(lambda batch: tf.strings.length(tf.strings.split(batch)).to_tensor())
    assert next(iter(lengths)).numpy().tolist() == [[1, 1, 0], [0, 0, 0], [1, 1, 1]]
    nested = tf.ragged.constant([[[1], [2, 3]], [], [[4]]])
    (whole,) = tf.data.Dataset.from_tensor_slices(nested).map(lambda row: row + 1).batch(3)
    assert whole.to_list() == (nested + 1).to_list()


def test_one_trace_serves_every_value_of_a_spec():
    total = tf.function(lambda x: tf.reduce_sum(x, 1), [tf.RaggedTensorSpec([None, None], tf.int32)])
    assert total(tf.ragged.constant([[1, 2], [3]])).numpy().tolist() == [3, 3]
    assert total(tf.ragged.constant([[], [4], [5, 6]])).numpy().tolist() == [0, 4, 11]
    assert total.experimental_get_tracing_count() == 1


def test_autograph_loops_over_rows():
    @tf.function(input_signature=[tf.RaggedTensorSpec([None, None], tf.int32)])
    def weighted(x):
        total = 0
        for i, row in enumerate(x):
            total += i * tf.reduce_sum(row)
        return total

    assert int(weighted(tf.ragged.constant([[9], [], [1, 2]]))) == 6


def test_gradients_are_ragged_like_their_sources():
    x, padding = tf.ragged.constant([[1.0, 2.0], [], [3.0]]), tf.constant(5.0)
    with tf.GradientTape() as tape:
        tape.watch([x, padding])
        loss = tf.reduce_sum(tf.square(x.to_tensor(padding)))
    of_x, of_padding = tape.gradient(loss, [x, padding])
    assert of_x.to_list() == [[2.0, 4.0], [], [6.0]]
    assert float(of_padding) == 30.0


@pytest.mark.parametrize("jit_compile", [False, True])
def test_traced_factories_check_their_values(jit_compile):
    @tf.function(jit_compile=jit_compile)
    def lengths(splits):
        return tf.RaggedTensor.from_row_splits([1, 2, 3], splits).row_lengths()

    assert lengths(tf.constant([0, 1, 3])).numpy().tolist() == [1, 2]
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative length"):
        lengths(tf.constant([0, 4, 3]))


@pytest.mark.parametrize("function", [tf.transpose, tf.sort, tf.Variable, tf.unstack, tf.math.cumprod])
def test_other_functions_refuse_ragged_tensors(function):
    with pytest.raises(ValueError, match=r"RaggedTensor .*to_tensor"):
        function(tf.ragged.constant([[1, 2], [3, 4]]))


def test_boolean_mask_flattens_as_for_dense_tensors():
    x = tf.ragged.constant([[1, 5], [], [7]])
    assert tf.boolean_mask(x, x > 1).numpy().tolist() == [5, 7]
    assert tf.boolean_mask(x, [True, True, False]).to_list() == [[1, 5], []]


def test_print(capsys):
    x = tf.ragged.constant([list(range(8)), []])
    tf.print("x:", x, {"k": x[1:]})
    assert capsys.readouterr().err == "x: [[0, 1, 2, ..., 5, 6, 7], []] {'k': [[]]}\n"


def test_a_list_that_contains_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nested more than"):
        tf.ragged.constant(endless)


def test_shape_gives_only_the_uniform_axes():
    shape = tf.shape(tf.ragged.constant([[1, 2], [3]]))
    assert (shape.rank, shape[0].numpy()) == (2, 2)
    with pytest.raises(ValueError, match="not uniform"):
        shape[1]
