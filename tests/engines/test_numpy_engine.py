import traceback
import warnings
import weakref

import numpy as np
import pytest

import everflow as tf
from everflow._src.core.op import Op
from everflow._src.core.replay import trace
from everflow._src.engines.executable import Executable, executable_of

Spy = Op("_Spy", "x: T -> y: T", numpy=lambda x, see: see(x), shape=lambda x, see: x.shape)


def graph_of(function, *shapes):
    return trace(function, [tf.TensorSpec(shape) for shape in shapes], "f")


def test_raw_values_go_in_and_come_out():
    graph = graph_of(lambda x, y: [x + y, x, tf.constant("text"), tf.shape(x)], [2], [])
    total, same, text, shape = executable_of(graph).run_values([np.float32([1, 2]), np.float32(3)])
    assert (total.tolist(), same.tolist(), text[()], shape.tolist()) == ([4, 5], [1, 2], b"text", [2])
    assert executable_of(graph) is executable_of(graph)


def test_dead_nodes_and_known_values_are_not_run():
    seen = []

    def see(x):
        seen.append(x)
        return x

    graph = graph_of(lambda x: [Spy(x, see=see), Spy(tf.constant(2.0), see=see) * x][1:], [])
    seen.clear()
    assert Executable(graph).run([tf.constant(3.0)])[0].numpy() == 6
    assert seen == []


def test_a_large_temporary_is_freed_after_its_last_use():
    references, alive = [], []

    def remember(x):
        references.append(weakref.ref(x))
        return x

    def look(x):
        alive.append(references[0]() is not None)
        return x

    graph = graph_of(lambda x: [Spy(Spy(x + 1, see=remember) * 2, see=look)], [10_000])
    Executable(graph).run([tf.zeros([10_000])])
    assert alive == [False]


def test_names_stay_text():
    name = "x = 1\nraise SystemExit('{0}') #"
    graph = graph_of(lambda x: [tf.add(x, x)], [])
    graph.name = graph.nodes[-1].name = name
    assert Executable(graph).run([tf.constant(1.0)])[0].numpy() == 2


def test_a_long_graph_runs():
    def chain(x):
        for _ in range(5000):
            x = -x
        return [x]

    assert Executable(graph_of(chain, [])).run([tf.constant(1.0)])[0].numpy() == 1


def test_numpy_does_not_warn():
    with warnings.catch_warnings(action="error"):
        assert tf.function(lambda x: 1 / x)(tf.constant(0.0)).numpy() == np.inf


@pytest.mark.parametrize("jit_compile", [None, True])
def test_a_fault_names_the_node_and_the_users_line(jit_compile):
    @tf.function(input_signature=[tf.TensorSpec(None)] * 2, jit_compile=jit_compile)
    def product(a, b):
        return tf.matmul(a, b, name="projection")

    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)inner sizes.*node projection") as caught:
        product(tf.ones([2, 3]), tf.ones([2, 3]))
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (last.filename, last.line) == (__file__, 'return tf.matmul(a, b, name="projection")')
    assert f'"{__file__}", line {last.lineno}' in caught.value.message


def test_an_unknown_engine_lists_the_known_ones(monkeypatch):
    monkeypatch.setenv("EVERFLOW_ENGINE", "tpu")
    with pytest.raises(ValueError, match=r"'tpu'\. The known engines are: auto, numpy, xla"):
        tf.function(lambda x: x + 1)(tf.constant(1))


@pytest.mark.parametrize(("engine", "jit_compile", "count"), [("numpy", True, 0), ("xla", None, 1)])
def test_the_environment_forces_an_engine(monkeypatch, compilations, engine, jit_compile, count):
    monkeypatch.setenv("EVERFLOW_ENGINE", engine)
    assert tf.function(lambda x: x + 1, jit_compile=jit_compile)(tf.constant(1)).numpy() == 2
    assert len(compilations) == count


def test_a_temporary_is_overwritten_by_its_last_user():
    made = []
    rules = {"numpy": lambda x: made.append(x * 2) or made[0], "shape": lambda x: x.shape}
    product = Op("_NotedProduct", "x: T -> y: T", allocates=True, **rules)
    graph = graph_of(lambda x: [tf.maximum(x + product(x), 1.0) * 3.0], [None])
    (result,) = executable_of(graph).run_values([np.float32([0, 2])])
    assert result is made[0] and result.tolist() == [3, 18]


def stored_then_used(x, y):
    STORE.assign(twice := x * 2.0)
    return [twice + y, STORE.read_value()]


STORE = tf.Variable(0.0, shape=tf.TensorShape(None))
STILL_NEEDED = {
    "an argument": lambda x, y: [x + y, x],
    "a result": lambda x, y: [twice := x * 2.0, twice + y],
    "a later use": lambda x, y: [((twice := x * 2.0) + y) * twice],
    "a view": lambda x, y: [tf.reshape(twice := x * 2.0, [-1]), twice + y],
    "what a view shows": lambda x, y: [tf.identity(twice := x * 2.0) + y, twice],
    "a variable's value": stored_then_used,
    "a smaller operand": lambda x, y: [x * 2.0 + y * 3.0],
    "a sum over no axes": lambda x, y: [tf.reduce_sum(twice := x * 2.0, []), twice + y],
    "a scalar": lambda x, y: [tf.reduce_sum(x) * 2.0 + 1.0],
}


@pytest.mark.parametrize("program", STILL_NEEDED.values(), ids=STILL_NEEDED)
@pytest.mark.parametrize(
    "shapes", [((2, 3), (2, 3)), ((1, 3), (2, 1)), ((2, 3), (2, 1)), ((), ()), ((), (2,))]
)
def test_nothing_else_is_overwritten(program, shapes):
    values = [np.full(shape, 1.5, np.float32) for shape in shapes]
    graph = graph_of(program, None, None)
    results = executable_of(graph).run_values([*values, *(handle._value for handle in graph.captured)])
    expected = program(*(tf.fill(shape, 1.5) for shape in shapes))
    assert [x.tolist() for x in results] == [x.numpy().tolist() for x in expected]
