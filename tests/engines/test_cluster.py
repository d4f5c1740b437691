import gc
import logging
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import everflow as tf
from everflow._src.core.op import Op
from everflow._src.core.tensor import DeviceTensor
from everflow._src.engines import runtime
from support.processes import run_python

compiled = tf.function(jit_compile=True)

BadlyLowered = Op(
    "_BadlyLowered", "x: T -> y: T", numpy=lambda x: x, xla=lambda cx, x: x.tolist(), shape=lambda x: x.shape
)


@pytest.fixture
def transfers(monkeypatch):
    """The shape of each value that is moved to the device."""
    shapes, transfer_to = [], runtime.transfer_to

    def counting(*arguments):
        transfer = transfer_to(*arguments)
        return lambda value: (shapes.append(value.shape), transfer(value))[1]

    monkeypatch.setattr(runtime, "transfer_to", counting)
    return shapes


def test_wide_dtypes_keep_their_width():
    add = compiled(lambda i, x: (i + 1, x + 1e-12))
    i, x = add(tf.constant(2**40, tf.int64), tf.constant(1.0, tf.float64))
    assert isinstance(i, DeviceTensor)
    assert [tensor.numpy() for tensor in add(i, x)] == [2**40 + 2, 1.0 + 1e-12 + 1e-12]


def test_nan_goes_through_minimum_and_maximum():
    extremes = compiled(lambda x: [tf.maximum(x, 1.0)[0], tf.minimum(1.0, x)[0], tf.reduce_max(x)])
    assert np.isnan(extremes(tf.constant([np.nan, 2.0]))).all()


def test_a_value_read_before_an_update_stays_as_it_was():
    weight = tf.Variable(tf.ones([5000]))

    @compiled
    def step():
        before = weight.read_value()
        weight.assign_add(before)
        return before, weight.read_value()

    held = [(weight.read_value(), *step()) for _ in range(3)]
    weight[0].assign(-1.0)
    assert [[tensor.numpy()[0] for tensor in row] for row in held] == [[1, 1, 2], [2, 2, 4], [4, 4, 8]]


def test_two_handles_of_one_variable_alias():
    @compiled
    def step(a, b):
        a.assign_add(1.0)
        b.assign_add(10.0)
        return a + 0

    first, second = tf.Variable(0.0), tf.Variable(0.0)
    graph_call = step.get_concrete_function(first, second)
    assert graph_call(first, second).numpy() == 1
    assert step(first, first).numpy() == 12

    captures = compiled(lambda a: (a.assign_add(1.0), first + 0)[1])
    assert [captures(variable).numpy() for variable in (second, first, second)] == [12, 13, 13]


def test_a_failed_check_raises_with_the_effects_before_it_and_none_after():
    before, after = tf.Variable(0), tf.Variable(0)

    @compiled
    def step(index):
        before.assign_add(1)
        after.assign_add(tf.gather([5, 6], index))

    step(tf.constant(1))
    with pytest.raises(tf.errors.InvalidArgumentError, match="Gather"):
        step(tf.constant(2))
    step(tf.constant(0))
    assert (before.numpy(), after.numpy()) == (3, 11)


def test_what_does_not_change_is_transferred_once(transfers):
    weight, captured, argument = tf.Variable(tf.ones([2])), tf.ones([5000]), tf.ones([3])
    step = compiled(lambda x: tf.reduce_sum(weight) + tf.reduce_sum(x[0] * captured * np.ones(5000, "f")))
    for _ in range(2):
        step(argument)
    transfers.clear()
    assert step(argument).numpy() == 5002
    assert transfers == []
    weight.assign([2.0, 2.0])
    assert step(argument).numpy() == 5004
    assert transfers == [(2,)]


def test_threads_lose_no_update_and_share_no_random_number(compilations):
    counter = tf.Variable(0)
    count = compiled(lambda: counter.assign_add(1) + 0).get_concrete_function()
    draw = compiled(lambda: tf.random.uniform([], dtype=tf.float64)).get_concrete_function()
    with ThreadPoolExecutor(4) as pool:
        counts, draws = zip(*pool.map(lambda _: (int(count()), float(draw())), range(400)), strict=True)
    assert sorted(counts) == list(range(1, 401))
    assert len(set(draws)) == 400
    assert len(compilations) == 2


def test_a_dropped_function_frees_its_variables():
    weight = tf.Variable(1.0)
    step = compiled(lambda weight=weight: weight.assign_add(1.0) + 0)
    step()
    cell = weakref.ref(weight.handle._value)
    del weight, step
    gc.collect()
    assert cell() is None


def test_a_fault_in_lowering_raises_only_if_compiling_was_asked_for(caplog):
    def function(x):
        return BadlyLowered(x @ x)

    with pytest.raises(tf.errors.InternalError, match="XLA could not compile"):
        compiled(function)(tf.eye(2))
    lenient = tf.function(function)
    with caplog.at_level(logging.WARNING):
        assert [lenient(tf.eye(300)).numpy().sum() for _ in range(4)] == [300] * 4
    assert caplog.text.count("runs on NumPy") == 1


def test_the_users_jax_settings_neither_matter_nor_change():
    import jax

    with jax.numpy_rank_promotion("raise"):
        add = compiled(lambda x: x + x[0])
        result = add(tf.ones([2, 2], tf.float64))
    with jax.disable_jit():
        assert add(result).numpy().tolist() == [[4, 4], [4, 4]]
    assert (result.dtype, result.numpy().dtype) == (tf.float64, np.float64)
    assert not jax.config.jax_enable_x64


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_on_numpy():
    code = """
import os, signal
import everflow as tf
weight = tf.Variable(tf.eye(200))
step = tf.function(lambda: tf.reduce_sum(weight.assign(weight @ weight * 2)), jit_compile=True)
result = step()
if os.fork() == 0:
    signal.alarm(60)
    fresh = tf.function(lambda x: x + 1, jit_compile=True)
    print(result.numpy(), step().numpy(), fresh(result).numpy(), len(tf.compilation.activity()), flush=True)
    os._exit(0)
os.wait()
print(step().numpy())
"""
    result = run_python("-c", code)
    assert result.stdout.split() == ["400.0", "1600.0", "401.0", "1", "1600.0"]
    assert "JAX" not in result.stderr


def test_scalars_keep_their_places_among_the_results_of_a_checked_step():
    def step(x, i):
        chosen = tf.gather(x, i)
        items = tf.TensorArray(tf.float32, 3).unstack(x * chosen)
        return chosen, x * 2, tf.reduce_sum(x), i + 1, items.stack(), chosen / 0 * 0

    x, compiled = tf.constant([1.0, 2.0, 4.0]), tf.function(step, jit_compile=True)
    for ours, eager in zip(compiled(x, tf.constant(1)), step(x, tf.constant(1)), strict=True):
        np.testing.assert_array_equal(ours.numpy(), eager.numpy(), strict=True)
    with pytest.raises(tf.errors.InvalidArgumentError):
        compiled(x, tf.constant(3))
