import numpy as np
import pytest

import everflow as tf
from everflow._src.core.replay import trace
from everflow._src.engines.analysis import Readiness
from everflow._src.engines.partition import partition
from everflow._src.engines.specialize import specialize

compiled = tf.function(jit_compile=True)


def specialized(function, shape):
    graph = trace(function, [tf.TensorSpec([None] * len(shape))], "f")
    return specialize(graph, [tf.TensorSpec(shape), *graph.captured])


def types_of(nodes):
    return [node.type for node in nodes]


def test_specialising_folds_shapes_and_shares_equal_nodes():
    graph = specialized(lambda x: [tf.reshape(tf.exp(x) + tf.exp(tf.identity(x)), [tf.size(x) // 2, 2])], [6])
    (stage,) = partition(graph)
    assert types_of(stage.nodes) == ["Exp", "AddV2", "Reshape"]
    assert graph.outputs[0].shape == [3, 2]


def test_what_only_looks_equal_is_not_shared():
    @compiled
    def pairs(x):
        return 1 / (x * 0.0), 1 / (x * -0.0), tf.random.uniform([]), tf.random.uniform([])

    positive, negative, first, second = (tensor.numpy() for tensor in pairs(tf.constant(1.0)))
    assert (positive, negative) == (np.inf, -np.inf)
    assert first != second


def test_independent_host_ops_do_not_cut_a_cluster():
    def function(x):
        y = tf.exp(x)
        text = tf.strings.as_string(x)
        return [tf.sin(y), text, tf.strings.as_string(y), tf.cos(y)]

    stages = [types_of(stage.nodes) for stage in partition(specialized(function, [2]))]
    assert stages == [["AsString"], ["Exp", "Sin", "Cos"], ["AsString"]]


def test_side_effects_keep_their_order_across_stages(compilations):
    counter, seen = tf.Variable(0), []

    def look():
        seen.append(int(counter.numpy()))
        counter.assign(counter * 10)

    @compiled
    def step():
        counter.assign_add(1)
        tf.py_function(look, [], [])
        counter.assign_add(2)
        tf.py_function(look, [], [])
        return counter + 0

    assert step().numpy() == 120
    assert seen == [1, 12]
    assert len(compilations) == 3


def test_a_print_does_not_hold_back_reads_but_does_hold_back_writes():
    weight = tf.Variable([1.0, 2.0])

    def function(x):
        tf.print(tf.exp(x))
        weight.assign(weight * x)
        return []

    stages = [types_of(stage.nodes) for stage in partition(specialized(function, [2]))]
    assert stages[0] == ["Exp", "ReadVariableOp", "Mul"]
    assert stages[2] == ["AssignVariableOp"]


def test_the_rest_is_compiled_for_each_data_dependent_shape(compilations):
    @compiled
    def positives(x):
        kept = tf.boolean_mask(x, x > 0)
        return tf.reshape(kept * 2, [1, tf.size(kept)])

    counts = []
    for values in ([1.0, -1.0, 2.0], [3.0, 4.0, -1.0], [-1.0, -1.0, 5.0], [-1.0, -1.0, -1.0]):
        assert positives(tf.constant(values)).numpy().tolist() == [[2 * x for x in values if x > 0]]
        counts.append(len(compilations))
    assert counts[:3] == [2, 2, 3]


@pytest.mark.parametrize(("prepare", "count"), [(lambda axis: axis, 2), (lambda axis: (axis + 2) % 2, 3)])
def test_an_argument_used_as_an_axis_selects_the_variant(compilations, prepare, count):
    total = compiled(lambda x, axis: tf.reduce_sum(x * 2, prepare(axis)))
    x = tf.constant([[1, 2], [3, 4]])
    results = [total(x, tf.constant(axis)).numpy().tolist() for axis in (0, 1, 0)]
    assert results == [[8, 12], [6, 14], [8, 12]]
    assert len(compilations) == count


def test_a_shape_that_takes_heavy_work_cuts_the_graph():
    fill = compiled(lambda x: tf.fill([tf.reduce_max(x)], 1.5) * 2)
    for size in (2, 3):
        assert fill(tf.fill([10_000], size)).numpy().tolist() == [3] * size


def test_a_variable_may_change_its_shape():
    history = tf.Variable([1.0], shape=[None])

    @compiled
    def grow(x):
        history.assign(tf.concat([history, x], 0))
        return tf.reduce_sum(history)

    assert [grow(tf.constant([2.0])).numpy() for _ in range(2)] == [3, 5]


def test_a_few_rows_of_a_large_variable_are_updated_on_the_host():
    table = tf.Variable(tf.ones([1 << 18, 4]))

    def function(x):
        rows = tf.cast(x, tf.int32)
        table.scatter_sub(tf.IndexedSlices(tf.sin(table.sparse_read(rows)), rows))
        return []

    stages = partition(specialized(function, [2]))
    on_host = [node for stage in stages if stage.readiness is Readiness.HOST for node in stage.nodes]
    assert types_of(on_host) == ["ResourceGather", "ResourceScatterSub"]


@pytest.mark.parametrize("seed", range(6))
def test_random_mixed_programs_agree_with_eager(seed):
    def run(decorate):
        state, seen = tf.Variable([1.0, 2.0, 3.0]), []

        def note(x):
            seen.append((x.tolist(), state.numpy().tolist()))
            return x

        steps = [
            lambda a, b: a + b,
            lambda a, b: tf.maximum(a - b, -9.0),
            lambda a, b: state.assign_add(a) + 0,
            lambda a, b: state - b,
            lambda a, b: tf.numpy_function(note, [a], tf.float32),
            lambda a, b: b + tf.reduce_sum(tf.boolean_mask(a, b > 2)),
            lambda a, b: tf.cond(tf.reduce_sum(a) > 9, lambda: state.assign_sub(b) + 0, lambda: b),
        ]

        def program(x):
            random, values = np.random.default_rng(seed), [x]
            for step in random.integers(len(steps), size=8):
                a, b = random.integers(len(values), size=2)
                values.append(tf.ensure_shape(steps[step](values[a], values[b]), [3]))
            return values

        function = decorate(program)
        results = [np.array(function(tf.constant([3.0, 1.0, x]))).tolist() for x in (2.0, 5.0)]
        return results, seen, state.numpy().tolist()

    assert run(compiled) == run(lambda function: function)


def test_heavy_work_around_a_changing_shape_is_compiled_once(compilations):
    weight = tf.Variable(tf.eye(200))

    def step(x, mask):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.boolean_mask(tf.reduce_sum(tf.tanh(x @ weight), 1), mask))
        return tape.gradient(loss, weight)

    traced, x = tf.function(step), tf.random.uniform([200, 200])
    for count in range(1, 12):
        mask = tf.range(200) < count
        np.testing.assert_allclose(traced(x, mask), step(x, mask), rtol=1e-4)
    assert len(compilations) == 2


def test_a_list_crosses_from_a_cluster_to_the_host_and_on():
    def function(x):
        items = tf.TensorArray(tf.float32, size=3).write(0, x * 2)
        parsed = tf.strings.to_number(tf.strings.as_string(items.read(0) + 1))
        return items.write(1, parsed).write(2, x).stack() * 10

    assert compiled(function)(tf.constant(1.0)).numpy().tolist() == [20, 30, 10]
