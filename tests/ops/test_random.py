import gc
import weakref

import numpy as np
import pytest

import everflow as tf
from everflow._src.core.config import settings
from support.outcomes import assert_same_outcomes
from support.processes import output_of

# What TensorFlow's `digits` draws from the seeds (5, 0) and (5, 1), call after call.
FIRST_STREAM = [317, 456, 233, 149, 104, 157]
SECOND_STREAM = [124, 802, 594]


@pytest.fixture(autouse=True)
def unseeded():
    tf.random.set_seed(None)
    yield
    tf.random.set_seed(None)


def digits(seed=None):
    return tf.random.uniform([], 0, 1000, tf.int32, seed=seed)


def test_eager_calls_continue_a_stream_until_set_seed():
    for _ in range(2):
        tf.random.set_seed(5)
        assert [int(digits(0)) for _ in range(6)] == FIRST_STREAM
        assert [int(digits(1)) for _ in range(3)] == SECOND_STREAM


@pytest.mark.parametrize("jit_compile", [None, True])
def test_a_function_numbers_its_ops_and_restarts_with_set_seed(jit_compile):
    function = tf.function(lambda: tf.stack([digits(), digits()]), jit_compile=jit_compile)
    for seed in (5, 6):  # The trace keeps the seed that it was made with.
        tf.random.set_seed(seed)
        assert np.transpose([function() for _ in range(3)]).tolist() == [FIRST_STREAM[:3], SECOND_STREAM]


@pytest.mark.parametrize("jit_compile", [None, True])
def test_each_call_site_branch_and_loop_body_has_its_own_stream(jit_compile):
    tf.random.set_seed(5)
    inner = tf.function(digits)
    chooser = tf.function(lambda flag: tf.cond(flag, digits, lambda: digits() + 1))

    @tf.function(jit_compile=jit_compile)
    def outer(flag):
        _, looped = tf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x * 1000 + digits()), (0, 0))
        return tf.stack([digits(), inner(), inner(), chooser(flag), chooser(flag), looped, digits()])

    assert outer(tf.constant(True)).numpy().tolist() == [317] * 5 + [317456, 124]
    assert outer(tf.constant(True)).numpy().tolist() == [456] * 5 + [233149, 802]
    assert int(inner()) == 317


def test_set_seed_inside_a_function_seeds_only_its_graph():
    @tf.function
    def function():
        tf.random.set_seed(9)
        return digits()

    assert [int(function()) for _ in range(2)] == [224, 205]
    assert int(digits(3)) == 767  # As with no global seed.


def test_normal_values_have_tensorflows_bits():
    values = tf.random.Generator.from_seed(1).normal([2]).numpy()
    assert values.tolist() == np.float32([0.43842274, -0.53439844]).tolist()


def test_unseeded_draws_differ():
    function = tf.function(lambda: tf.random.uniform([4]))
    draws = [function(), function(), tf.random.uniform([4]), tf.random.uniform([4])]
    assert len({draw.numpy().tobytes() for draw in draws}) == 4


def test_a_forked_child_gets_new_unseeded_streams_and_keeps_seeded_ones():
    lines = output_of("""
        import os
        import everflow as tf

        draws = [tf.function(lambda: tf.random.uniform([4])), lambda: tf.random.uniform([4])]
        draws.append(lambda: tf.random.uniform([4], seed=1))
        draws.append(lambda: tf.random.get_global_generator().uniform([4]))
        window = lambda: tf.image.sample_distorted_bounding_box([9999, 9999, 1], [[[0.0, 0, 1, 1]]]).bboxes
        draws.append(tf.function(window, autograph=False))
        [draw() for draw in draws]
        if child := os.fork():
            os.waitpid(child, 0)
        for draw in draws:
            print(draw().numpy(), flush=True)
    """).splitlines()
    assert [a == b for a, b in zip(lines[:5], lines[5:], strict=True)] == [False, False, True, False, False]


def test_determinism_refuses_unseeded_draws(monkeypatch):
    monkeypatch.setattr(settings, "deterministic_ops", True)
    tf.random.set_global_generator(None)
    for draw in (digits, tf.random.get_global_generator, tf.random.Generator.from_non_deterministic_state):
        with pytest.raises(RuntimeError, match="determinism is enabled"):
            draw()
    assert int(digits(3)) == 767


def test_seeding_keeps_no_graph_alive():
    tf.random.set_seed(1)
    graph = weakref.ref(tf.function(lambda: digits()).get_concrete_function().graph)
    gc.collect()
    assert graph() is None


def test_vectorized_map_draws_for_each_element():
    assert len(set(tf.vectorized_map(lambda x: x + tf.random.normal([]), tf.zeros([5])).numpy())) == 5


@pytest.mark.parametrize("jit_compile", [None, True])
def test_a_generator_draws_the_same_in_a_function(jit_compile):
    start = [-300, 4, -5]  # The counter's low half overflows in the first draw.
    traced, eager = (tf.random.Generator.from_state(start, "philox") for _ in range(2))
    function = tf.function(lambda: traced.uniform([2, 3]), jit_compile=jit_compile)
    for _ in range(2):
        np.testing.assert_array_equal(function(), eager.uniform([2, 3]))
    assert traced.state.numpy().tolist() == [-300 + 12 * 256, 5, -5]


def test_a_threefry_state_can_be_made_but_not_drawn_from():
    assert tf.random.create_rng_state(1234, "threefry").numpy().tolist() == [1234, 0]
    with pytest.raises(tf.errors.UnimplementedError, match="ThreeFry"):
        tf.random.Generator.from_seed(1, "threefry")


def test_threefry_is_refused_by_name():
    with pytest.raises(tf.errors.UnimplementedError, match="ThreeFry"):
        tf.random.stateless_normal([2], [1, 2], alg="threefry")


def test_dropout_passes_gradients_through_what_it_keeps():
    x = tf.ones([2000])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.nn.dropout(x, 0.75, seed=1)
    np.testing.assert_array_equal(tape.gradient(y, x), y)
    assert set(y.numpy()) == {0, 4}
    assert np.mean(y) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("jit_compile", [None, True])
def test_the_gradient_of_dropout_in_a_branch_uses_the_same_mask(jit_compile):
    @tf.function(jit_compile=jit_compile)
    def function(x, training):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x)
        return y, tape.gradient(y, x)

    np.testing.assert_array_equal(*function(tf.ones([200]), tf.constant(True)))


def test_initializers_survive_their_config():
    for initializer in (tf.random_normal_initializer(1, 2, 3), tf.random_uniform_initializer(1, 2, 3)):
        twin = type(initializer).from_config(initializer.get_config())
        np.testing.assert_array_equal(twin([2, 3]), initializer([9], partition_shape=[2, 3]))
    assert tf.constant_initializer([1, 2])([2, 1], tf.int8).numpy().tolist() == [[1], [2]]


def exact(tf, draw, *arguments):
    """Two draws in a row, to the last bit."""
    tf.random.set_seed(2**40 + 1)
    draws = tf.nest.flatten([draw(tf, *arguments), draw(tf, *arguments)])
    return [(x.dtype.name, x.shape.as_list(), x.numpy().tobytes().hex()) for x in draws]


def test_samplers_agree_with_tensorflow(oracle):
    def draw(tf, sampler, shape, dtype, source):
        if source == "stateless":
            return getattr(tf.random, f"stateless_{sampler}")(shape, [1, -2], dtype=dtype)
        if source == "generator":
            generator = tf.random.Generator.from_seed(-(2**70))
            return [getattr(generator, sampler)(shape, dtype=dtype) for _ in range(2)]
        return getattr(tf.random, sampler)(shape, dtype=dtype, seed=source)

    assert_same_outcomes(
        oracle,
        lambda tf, *row: exact(tf, draw, *row),
        lambda tf: [
            ["uniform", "normal", "truncated_normal"],
            [[], [0], [3, 37]],
            [tf.float16, tf.bfloat16, tf.float32, tf.float64],
            [None, 0, -7, "stateless", "generator"],
        ],
    )


def generator_tour(tf):
    generator = tf.random.Generator.from_key_counter(2**64 - 1, [2**63, 3], "philox")
    results = [
        generator.key,
        generator.skip(5),
        generator.make_seeds(3),
        generator.uniform([3], 2, 9, tf.int64),
    ]
    results += [child.normal([2], 1.0, 3.0) for child in generator.split(2)]
    results += [generator.uniform_full_int([3]), generator.uniform([3], None, None, tf.uint32)]
    results.append(tf.random.Generator(generator).uniform([2], -0.1, 0.7))
    for seed in (7, [1, 2], [1, 2, 3, 4], np.int64(3), tf.constant([[5]])):
        generator.reset_from_seed(seed)
        results.append(generator.state.read_value())
    return results


CALLS = {
    "generator": generator_tour,
    "shuffle": lambda tf: [tf.random.shuffle(tf.range(size), seed=1) for size in (0, 1, 2, 6, 50)],
    "shuffle scalar": lambda tf: tf.random.shuffle(3),
    "categorical": lambda tf: tf.random.categorical([[0, -np.inf, 1], [np.nan, 2, 2]], 9, seed=1),
    "categorical of nothing finite": lambda tf: tf.random.categorical([[-np.inf, -np.inf]], 2),
    "whole int32 range": lambda tf: tf.random.uniform([9], tf.int32.min, tf.int32.max, tf.int32),
    "empty range": lambda tf: tf.random.uniform([0], 3, 3, tf.int32),
    "bounds": lambda tf: [tf.random.uniform([9], 0.1, 0.7), tf.random.uniform([2, 2], maxval=[2.0, 3.0])],
    "scaled": lambda tf: tf.random.normal(tf.TensorShape([9]), 0.1, 0.7),
    "no maxval": lambda tf: tf.random.uniform([2], dtype=tf.int32),
    "half a range": lambda tf: tf.random.stateless_uniform([2], [1, 2], dtype=tf.int32),
    "bad dtype": lambda tf: tf.random.uniform([2], dtype=tf.uint8),
    "scalar shape": lambda tf: tf.random.uniform(2),
    "negative shape": lambda tf: tf.random.normal([-2]),
    "philox": lambda tf: tf.random.stateless_uniform([2], tf.constant([1, 2], tf.uint32), alg="philox"),
    "unknown algorithm": lambda tf: tf.random.stateless_uniform([2], [1, 2], alg="other"),
    "dropout": lambda tf: [tf.nn.dropout(tf.range(30.0), rate) for rate in (0.3, 0, tf.constant(0.3))],
    "dropout noise": lambda tf: tf.nn.dropout(tf.ones([4, 3], tf.float16), 0.3, [None, 1]),
    "dropout of all": lambda tf: tf.nn.dropout([1.0], 1),
    "dropout of ints": lambda tf: tf.nn.dropout([1], 0.5),
    "initializers": lambda tf: [
        tf.random_normal_initializer()([3]),
        tf.random_normal_initializer(seed=1)([3], tf.float64),
        tf.random_uniform_initializer(0, 9, 2)([3], tf.int32),
        tf.zeros_initializer()([2], tf.bool),
        tf.ones_initializer()([2]),
        tf.constant_initializer(2)([2], tf.float32),
    ],
    "ones of strings": lambda tf: tf.ones_initializer()([2], tf.string),
    "wrong constant": lambda tf: tf.constant_initializer([1, 2])([3]),
}


def test_calls_agree_with_tensorflow(oracle):
    assert_same_outcomes(oracle, lambda tf, name: exact(tf, CALLS[name]), lambda tf: [list(CALLS)])
