import logging

import numpy as np
import pytest

import everflow as tf
from everflow._src.engines import switch
from support.processes import output_of

ANY_VECTOR = [tf.TensorSpec([None])]


def test_a_tiny_graph_never_imports_jax():
    code = """
        import sys
        import everflow as tf
        static = tf.function(lambda x: x + x)
        dynamic = tf.function(lambda x: x + x, input_signature=[tf.TensorSpec([None])])
        x = tf.ones([4])
        for _ in range(10_000):
            static(x), dynamic(x)
        print("jax" in sys.modules)
    """
    assert output_of(code) == "False"


@pytest.mark.parametrize("signature", [None, [tf.TensorSpec([None, None])]])
def test_heavy_work_is_compiled_when_its_shapes_come_back(compilations, signature):
    square = tf.function(lambda x: tf.tanh(x @ x), input_signature=signature)
    x = tf.eye(300)
    first = square(x)
    assert not compilations
    np.testing.assert_allclose(square(x), first, rtol=1e-6)
    square(x)
    assert len(compilations) == 1


def test_many_small_ops_are_compiled_at_the_same_call_with_or_without_the_cache(compilations, cache_folder):
    def calls_until_compiled():
        @tf.function
        def chain(x):
            for _ in range(12):
                x = tf.sin(x) + x
            return x

        before = len(compilations)
        for call in range(1000):
            chain(tf.ones([8]))
            if len(compilations) > before:
                return call
        return None

    assert 2 < calls_until_compiled() == calls_until_compiled() < 500
    assert [record.used_persistent_cache for record in compilations] == [False, True]


def test_recompiling_warns_once_and_then_only_common_shapes_compile(compilations, caplog, monkeypatch):
    monkeypatch.setattr(switch, "FREE_VARIANTS", 2)
    double = tf.function(lambda x: x * 2, input_signature=ANY_VECTOR, jit_compile=True)
    with caplog.at_level(logging.WARNING):
        for size in range(1, 30):
            assert double(tf.ones([size])).numpy().tolist() == [2] * size
        assert len(compilations) == 2
        for _ in range(20):
            double(tf.ones([50]))
    assert len(compilations) == 3
    assert caplog.text.count("keeps recompiling") == 1


def test_the_least_recently_used_variant_is_dropped(compilations, monkeypatch):
    monkeypatch.setattr(switch, "KEPT_VARIANTS", 2)
    double = tf.function(lambda x: x * 2, input_signature=ANY_VECTOR, jit_compile=True)
    counts = []
    for size in (1, 2, 1, 3, 1, 2):
        double(tf.ones([size]))
        counts.append(len(compilations))
    assert counts == [1, 2, 2, 3, 3, 4]


def test_a_tiny_stage_stays_on_numpy(compilations):
    @tf.function
    def step(x):
        total = tf.reduce_sum(x @ x)
        return tf.strings.to_number(tf.strings.as_string(total)) + 1

    assert [step(tf.eye(300)).numpy() for _ in range(3)] == [301] * 3
    assert len(compilations) == 1


@pytest.mark.parametrize(("engine", "count"), [("auto", 1), ("numpy", 0)])
def test_a_loop_that_proves_long_is_compiled_on_the_way(compilations, monkeypatch, engine, count):
    monkeypatch.setenv("EVERFLOW_ENGINE", engine)

    @tf.function
    def total(limit):
        return tf.while_loop(lambda i, _: i < limit, lambda i, sum_: (i + 1, sum_ + i), [0, 0])[1]

    assert total(tf.constant(1000)).numpy() == sum(range(1000))
    assert not compilations
    assert total(tf.constant(30_000)).numpy() == sum(range(30_000))
    assert len(compilations) == count
