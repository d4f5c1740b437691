import copy

import pytest

import everflow as tf


def describe(tf):
    def situation():
        distribute = tf.distribute
        return (
            distribute.has_strategy(),
            distribute.in_cross_replica_context(),
            distribute.get_replica_context() is None,
        )

    strategy, replica = tf.distribute.get_strategy(), tf.distribute.get_replica_context()
    x = tf.constant([[1.0, 2.0], [3.0, 6.0]])
    with strategy.scope():
        in_scope = situation()
    return [
        [situation(), in_scope, strategy.run(situation), replica.merge_call(lambda _: situation())],
        [strategy.num_replicas_in_sync, int(replica.replica_id_in_sync_group)],
        [
            strategy.reduce(op, x, axis).numpy().tolist()
            for op, axis in (("MEAN", 0), ("SUM", 1), ("SUM", None))
        ],
        replica.all_reduce(tf.distribute.ReduceOp.SUM, x).numpy().tolist(),
    ]


def test_there_is_one_replica():
    situations, counts, reductions, _ = describe(tf)
    assert situations == [(False, False, False)] * 3 + [(False, True, True)]
    assert counts == [1, 0]
    assert reductions == [[2, 4], [3, 9], [[1, 2], [3, 6]]]
    assert copy.deepcopy(tf.distribute.get_strategy()) is tf.distribute.get_strategy()


def test_it_behaves_as_in_tensorflow(oracle):
    assert describe(tf) == oracle.run(describe)


def test_autograph_converts_what_a_strategy_runs():
    def magnitude(x):
        return x if x > 0 else -x

    @tf.function
    def step(x):
        return tf.distribute.get_strategy().run(magnitude, args=(x,))

    assert int(step(tf.constant(-3))) == 3


def test_the_tpu_strategy_says_that_it_is_missing():
    with pytest.raises(tf.errors.UnimplementedError, match="TPUStrategy"):
        tf.distribute.TPUStrategy()
