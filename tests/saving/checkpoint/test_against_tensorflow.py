import numpy as np
import pytest

import everflow as tf
from everflow._src.ops.checkpoint_io import SaveV2
from support import checkpoint_programs as programs


def contents(tf, path):
    reader = tf.train.load_checkpoint(path)
    view = tf.train.CheckpointView(path)
    dtypes = {key: dtype.name for key, dtype in reader.get_variable_to_dtype_map().items()}
    children = [view.children(node_id) for node_id in view.descendants()]
    return tf.train.list_variables(path), dtypes, children, sorted(reader.debug_string().splitlines())


def test_round_trips(oracle, tmp_path):
    ours, our_values = programs.save_everything(tf, f"{tmp_path}/ours")
    theirs, their_values = oracle.run(programs.save_everything, f"{tmp_path}/theirs")
    assert oracle.run(programs.restore_everything, ours)[:-1] == their_values[:-1]
    assert programs.restore_everything(tf, theirs) == our_values
    assert contents(tf, ours) == oracle.run(contents, theirs)


@pytest.mark.parametrize("program", [programs.statuses, programs.mistakes, programs.rooted, programs.managed])
def test_same_behaviour(oracle, tmp_path, program):
    assert program(tf, f"{tmp_path}/ours") == oracle.run(program, f"{tmp_path}/theirs")


def test_managers_continue_each_other(oracle, tmp_path):
    def save_twice(tf, folder):
        manager = tf.train.CheckpointManager(tf.train.Checkpoint(), folder, 3)
        manager.restore_or_initialize()
        manager.save(), manager.save()
        return manager.checkpoints

    save_twice(tf, str(tmp_path))
    oracle.run(save_twice, str(tmp_path))
    assert save_twice(tf, str(tmp_path)) == [f"{tmp_path}/ckpt-{n}" for n in (4, 5, 6)]
    assert len(list(tmp_path.glob("*.index"))) == 3


def test_iterators_do_not_cross_but_the_other_values_do(oracle, tmp_path, caplog):
    def write(tf, prefix):
        numbers = iter(tf.data.Dataset.range(5))
        next(numbers)
        return tf.train.Checkpoint(it=numbers, v=tf.Variable(7)).write(prefix)

    def read(tf, path):
        checkpoint = tf.train.Checkpoint(it=iter(tf.data.Dataset.range(5)), v=tf.Variable(0))
        status = checkpoint.read(path).expect_partial()
        return int(checkpoint.v), int(next(checkpoint.it)), programs.outcome(status.assert_consumed)

    assert oracle.run(read, write(tf, f"{tmp_path}/ours")) == (7, 0, "AssertionError")
    assert read(tf, oracle.run(write, f"{tmp_path}/theirs")) == (7, 0, "AssertionError")
    assert "(root).it was NOT restored" in caplog.text


def test_tf1_saver_with_partitioned_variables(oracle, tmp_path):
    def write(tf, prefix):
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            parts = v1.fixed_size_partitioner(3)
            table = v1.get_variable("scope/table", [9000, 2], partitioner=parts)
            v1.get_variable("words", initializer=["a", "bc"])
            session.run(v1.global_variables_initializer())
            return v1.train.Saver(sharded=True).save(session, prefix), session.run(tf.identity(table))

    path, expected = oracle.run(write, f"{tmp_path}/model")
    table, words = tf.Variable(tf.zeros([9000, 2]), name="scope/table"), tf.Variable(["", ""], name="words")
    tf.train.Checkpoint(a=table, b=words).restore(tf.train.latest_checkpoint(tmp_path)).assert_consumed()
    np.testing.assert_array_equal(table, expected)
    assert words.numpy().tolist() == [b"a", b"bc"]
    assert tf.train.list_variables(path) == [("scope/table", [9000, 2]), ("words", [2])]


def test_tensors_that_a_sharding_policy_has_cut(oracle, tmp_path):
    def write(tf, prefix):
        policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=100)
        options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
        return tf.train.Checkpoint(v=tf.Variable(np.arange(60).reshape(3, 4, 5))).write(prefix, options)

    variable = tf.Variable(np.zeros((3, 4, 5), np.int64))
    tf.train.Checkpoint(v=variable).read(oracle.run(write, f"{tmp_path}/c")).assert_consumed()
    np.testing.assert_array_equal(variable, np.arange(60).reshape(3, 4, 5))


def test_tensorflow_reads_our_slices(oracle, tmp_path):
    whole, prefix = np.arange(18000).reshape(9000, 2), f"{tmp_path}/c"
    parts = ["9000 2 0,70:-", "9000 2 70,8930:0,2"]
    SaveV2(prefix, ["w", "w"], parts, whole[:70], whole[70:])
    np.testing.assert_array_equal(oracle.run(lambda tf: tf.train.load_variable(prefix, "w")), whole)
