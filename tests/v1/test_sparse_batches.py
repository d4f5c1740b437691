"""Sparse tensors go through the queues of `train.batch` and its kin."""

import pytest

import everflow as tf


def build(tf, many):
    """Batches of three from five rows, of which row `i` is `i + 1` wide and ends in the text of `i`."""
    v1 = tf.compat.v1
    i = tf.cast(v1.train.range_input_producer(5, 1, shuffle=False).dequeue(), tf.int64)
    row = tf.SparseTensor([[i]], [tf.strings.as_string(i)], [i + 1])
    if many:  # with an empty row after each
        row, i = tf.SparseTensor([[0, i]], row.values, [2, i + 1]), tf.stack([i, -i])
    batch = v1.train.batch({"row": row, "i": i}, 3, enqueue_many=many, allow_smaller_final_batch=True)
    assert batch["row"].shape.as_list() == [None, None]
    tf.identity(tf.sparse.to_dense(batch["row"], "-"), "rows")
    tf.identity(batch["i"], "numbers")


def drained(tf):
    v1, batches = tf.compat.v1, []
    with v1.Session() as session:
        session.run(v1.local_variables_initializer())
        coordinator = tf.train.Coordinator()
        threads = v1.train.start_queue_runners(session, coordinator)
        with pytest.raises(tf.errors.OutOfRangeError):
            while True:
                rows, numbers = session.run(["rows:0", "numbers:0"])
                batches.append(([b"".join(row).decode() for row in rows], numbers.tolist()))
        coordinator.request_stop()
        coordinator.join(threads)
    return batches


def exported(tf, many):
    with tf.Graph().as_default():
        build(tf, many)
        return tf.compat.v1.train.export_meta_graph().SerializeToString(), drained(tf)


def imported(tf, data):
    with tf.Graph().as_default():
        tf.compat.v1.train.import_meta_graph(tf.compat.v1.MetaGraphDef.FromString(data))
        return drained(tf)


def test_rows_are_padded_to_the_widest():
    data, batches = exported(tf, False)
    assert batches == imported(tf, data) == [(["0--", "-1-", "--2"], [0, 1, 2]), (["---3-", "----4"], [3, 4])]
    assert exported(tf, True)[1][0] == (["0-", "--", "-1"], [0, 0, 1])


@pytest.mark.parametrize("many", [False, True])
def test_such_graphs_go_both_ways(oracle, many):
    (theirs, wanted), (ours, found) = oracle.run(exported, many), exported(tf, many)
    assert found == imported(tf, theirs) == oracle.run(imported, ours) == wanted


def test_a_handle_is_taken_once_and_with_its_own_dtype():
    def add():
        parts = {"sparse_indices": [[1]], "sparse_values": [7], "sparse_shape": [2]}
        return tf.raw_ops.AddSparseToTensorsMap(**parts, shared_name="once")

    def take(handles, dtype=tf.int32):
        return tf.raw_ops.TakeManySparseFromTensorsMap(
            sparse_handles=handles, dtype=dtype, shared_name="once"
        )

    handle = add()
    assert [part.numpy().tolist() for part in take([handle])] == [[[0, 1]], [7], [1, 2]]
    for arguments, words in [
        (([handle],), "Unable to find"),
        (([add()], tf.float32), "float32"),
        ((tf.zeros([0], tf.int64),), "at least one"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=words):
            take(*arguments)
