"""Gradients through branches, loops and calls. Eagerly these are Python, so that is the reference."""

import gc
import weakref

import numpy as np
import pytest

import everflow as tf
from everflow._src.core.replay import trace
from everflow._src.engines.analysis import all_nodes
from everflow._src.engines.specialize import specialize
from support import control_programs as programs
from support.cases import floats
from support.control_programs import repeat
from support.modes import every_mode

X, W = floats(3, 2, dtype=np.float64), floats(2, dtype=np.float64)


def derivative(function):
    def gradients(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = [tf.sin(part) for part in tf.nest.flatten(function(x, w))]
        return [tf.convert_to_tensor(g) for g in tape.gradient(y, [x, w], unconnected_gradients="zero")]

    return gradients


def assert_same(function, reference):
    inputs = tf.constant(X), tf.constant(W)
    for got, want in zip(function(*inputs), reference(*inputs), strict=True):
        np.testing.assert_allclose(got, want, 1e-7, 1e-9)


@pytest.mark.parametrize("program", programs.COMPILED_WHOLE + programs.PARTLY_ON_HOST)
def test_second_derivatives_of_a_called_function(program):
    def plain(x, w):
        return program(tf, x, w)

    signature = [tf.TensorSpec([None, 2], tf.float64), tf.TensorSpec([2], tf.float64)]
    called = tf.function(plain, signature, autograph=False, jit_compile=False)
    assert_same(derivative(derivative(called)), derivative(derivative(plain)))


def test_compiled_second_derivatives_of_nested_loops():
    second = derivative(derivative(lambda x, w: programs.nested_loops(tf, x, w)))
    assert_same(tf.function(second, autograph=False, jit_compile=True), second)


def test_a_finished_gradient_can_be_differentiated_twice_more():
    first = derivative(lambda x, w: programs.branch_in_loop(tf, x, w))
    called = tf.function(first, autograph=False, jit_compile=False)
    assert_same(derivative(derivative(called)), derivative(derivative(first)))


CONTEXTS = {
    "cond": lambda f, x: tf.cond(x > 0, lambda: f(x), lambda: x),
    "loop": lambda f, x: repeat(tf, 1, lambda i, y: [f(y)], x),
    "call": lambda f, x: tf.function(f)(x),
}
every_context = pytest.mark.parametrize("through", CONTEXTS.values(), ids=CONTEXTS.keys())


@every_mode
@every_context
def test_state_changes_once_and_gradients_see_the_values_that_were_read(mode, through):
    changed, steady = tf.Variable(2.0), tf.Variable([5.0])

    def step(x):
        y = x * changed * steady[0]
        changed.assign_add(1.0)
        return y * changed

    def function(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = through(step, x)
        steady.assign([100.0])
        return tape.gradient(y, [x, changed, steady])

    assert [g.numpy().sum() for g in mode(function)(tf.constant(1.0))] == [30, 25, 6]
    assert changed.numpy() == 3


@every_mode
@every_context
def test_random_numbers_are_not_drawn_again(mode, through):
    def function(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = through(lambda x: x * tf.random.normal([]), x)
        return y, tape.gradient(y, x)

    y, gradient = mode(function)(tf.constant(1.0))
    assert y == gradient


@every_mode
@every_context
def test_gathered_variables_get_slices_and_unconnected_ones_none(mode, through):
    table, unused, cut = tf.Variable([[1.0], [2.0], [3.0]]), tf.Variable(1.0), tf.Variable(1.0)

    def step(x):
        tf.identity(unused)
        return x * tf.reduce_sum(tf.gather(table, [2, 0, 2])) + tf.stop_gradient(cut)

    def function(x):
        with tf.GradientTape() as tape:
            y = through(step, x)
        return tape.gradient(y, [table, unused, cut])

    slices, *others = mode(function)(tf.constant(2.0))
    assert isinstance(slices, tf.IndexedSlices)
    assert tf.convert_to_tensor(slices).numpy().tolist() == [[2], [0], [4]]
    assert others == [None, None]


@every_mode
def test_no_trips_and_no_elements(mode):
    table = tf.Variable([[1.0, 2.0]])

    def function(x, count):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = repeat(tf, count, lambda i, y: [y * tf.gather(table, i)], x)
        return [tf.convert_to_tensor(g) for g in tape.gradient(y, [x, table], unconnected_gradients="zero")]

    for x, count in [(tf.ones([1, 2]), 0), (tf.ones([0, 2]), 1)]:
        of_x, of_table = mode(function)(x, tf.constant(count))
        assert (of_x.numpy().tolist(), of_table.numpy().tolist()) == (x.numpy().tolist(), [[0, 0]])


def test_back_prop_false_stops_gradients():
    @tf.function
    def function(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = repeat(tf, 2, lambda i, y: [y * x], x, back_prop=False) + x
        return tape.gradient(y, x)

    assert function(tf.constant(3.0)) == 1


def test_a_loop_keeps_no_copies_of_what_it_captured_and_adds_up_rows_only_once():
    kernel = tf.Variable(tf.ones([4, 4]))

    def function(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = repeat(tf, 9, lambda i, h: [tf.tanh(h @ tf.transpose(kernel) + x[:, i])], tf.zeros([2, 4]))
        return tape.gradient(y, [x, kernel])

    graph = trace(function, [tf.TensorSpec([2, 9, 4])], "recurrence")
    loops = [node for node in all_nodes(specialize(graph, graph.inputs)) if node.type == "While"]
    inner = [node for loop in loops for node in all_nodes(loop.attrs["body"])]
    assert {tuple(node.inputs[1].shape) for node in inner if node.type == "TensorListPushBack"} == {
        (),
        (2, 4),
    }
    assert "StridedSliceGrad" not in {node.type for node in inner}


def test_a_call_under_a_tape_is_traced_once_and_leaves_nothing_behind():
    traces = []

    @tf.function
    def function(x):
        traces.append(1)
        return x * x

    for value in (2.0, 3.0):
        x = tf.constant(value)
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = function(x)
        assert tape.gradient(y, x) == 2 * value
    saved, graph = weakref.ref(x), weakref.ref(function.get_concrete_function(x).graph)
    del x, tape
    assert (saved(), len(traces)) == (None, 1)
    del function
    gc.collect()
    assert graph() is None


def test_a_long_chain_of_captured_values_in_a_loop():
    def function(x):
        def step(i, y):
            factor = x
            for _ in range(600):
                factor = tf.abs(factor)
            return [y * factor]

        with tf.GradientTape() as tape:
            tape.watch(x)
            y = repeat(tf, 2, step, x)
        return tape.gradient(y, x)

    assert tf.function(function, autograph=False, jit_compile=False)(tf.constant(2.0)) == 12


def test_the_backward_loop_of_a_called_function_compiles_whole():
    def looping(x, w):
        return programs.recurrence(tf, x, w)

    before = len(tf.compilation.activity())
    called = tf.function(looping, autograph=False, jit_compile=True)
    assert_same(derivative(called), derivative(looping))
    assert [record.function for record in tf.compilation.activity()[before:]] == ["looping", "looping_grad"]
    assert_same(derivative(derivative(called)), derivative(derivative(looping)))


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_weights_gradient_is_one_product_after_the_loop(steps, compiled):
    def recurrence(x, w):
        for _ in tf.range(steps):
            x = tf.tanh(x @ w)
        return x

    inputs = tf.constant(floats(2, 6, dtype=np.float64)), tf.constant(floats(6, 6, dtype=np.float64) / 4)
    traced = tf.function(recurrence)
    for order in (derivative, lambda function: derivative(derivative(function))):
        staged = tf.function(order(traced), jit_compile=compiled)
        for got, wanted in zip(staged(*inputs), order(recurrence)(*inputs), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-12)
    graph = tf.function(derivative(recurrence)).get_concrete_function(*inputs).graph
    assert [node.attrs["transpose_a"] for node in graph.nodes if node.type == "MatMul"] == [True]
