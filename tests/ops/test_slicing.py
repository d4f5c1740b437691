import random

import numpy as np
import pytest

import everflow as tf
from everflow._src.core.replay import trace
from everflow._src.engines.analysis import is_compilable
from everflow._src.engines.executable import Executable
from everflow._src.engines.specialize import specialize
from support.modes import every_mode
from support.outcomes import assert_same_outcomes

ARRAY = np.arange(60, dtype=np.float32).reshape(3, 4, 5)


def random_keys(count):
    generator = random.Random(0)
    for _ in range(count):
        bounds = [None, *range(-6, 7)]
        key = [
            generator.randrange(-3, 3)
            if generator.random() < 0.3
            else slice(*generator.choices(bounds, k=2), generator.choice([None, 1, 2, -1, -3]))
            for _ in range(generator.randrange(4))
        ]
        for extra in generator.sample([None, ...], generator.randrange(3)):
            key.insert(generator.randrange(len(key) + 1), extra)
        yield tuple(key)


def slice_and_gradient(x, key, shape):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = x[key]
        y.set_shape(shape)
    return y, tape.gradient(y, x, y)


def expected(key):
    gradient = np.zeros_like(ARRAY)
    gradient[key] = ARRAY[key]
    return ARRAY[key].tolist(), gradient.tolist()


def test_brackets_are_numpys():
    x = tf.constant(ARRAY)
    for key in random_keys(300):
        wanted = ARRAY[key]
        assert x[key].shape == wanted.shape
        assert x[key].numpy().tolist() == wanted.tolist()
        assert tuple(y.numpy().tolist() for y in slice_and_gradient(x, key, None)) == expected(key)
        assert trace(lambda x, key=key: [x[key]], [x], "slice").outputs[0].shape == wanted.shape


def moved(item, zero):
    if isinstance(item, slice):
        return slice(moved(item.start, zero), moved(item.stop, zero), item.step)
    return item + zero if isinstance(item, int) else item


@pytest.mark.parametrize("at_run_time", [False, True])
def test_slices_of_static_shape_compile(at_run_time):
    keys = list(random_keys(20))

    def slices(x, zero):
        for key in keys:
            bounds = tuple(moved(item, zero) for item in key) if at_run_time else key
            yield from slice_and_gradient(x, bounds, ARRAY[key].shape)

    inputs = [tf.constant(ARRAY), tf.constant(0)]
    graph = trace(slices, inputs, "slices")
    assert is_compilable(specialize(graph, graph.inputs))
    results = [y.numpy().tolist() for y in Executable(graph, True).run(inputs)]
    assert results == [value for key in keys for value in expected(key)]


def test_odd_indices_are_read_as_tensorflow_does(oracle):
    def keys(tf):
        plain = [3, -4, 1.0, "a", [0, 1], (0, 0, 0), (..., ...), slice(0, 1, 0), slice(0.5), True, (True, 0)]
        arrays = [np.array(1), np.array([0, 1]), np.array([True, False, True]), np.uint8(1)]
        return [*plain, *arrays, *map(tf.constant, (1.0, [1], np.int64(1), np.int16(1)))]

    assert_same_outcomes(oracle, lambda tf, key: tf.constant(ARRAY[..., 0])[key], lambda tf: [keys(tf)])


def test_a_vector_of_positions_points_to_gather():
    with pytest.raises(TypeError, match=r"tf\.gather"):
        tf.constant(ARRAY)[tf.constant([0, 1])]


def test_shape_arithmetic_stays_partly_known():
    def shapes(x):
        dims = tf.shape(x)
        batch, height, width = tf.unstack(dims)
        yield tf.reshape(x, [batch, height * width])
        yield tf.zeros(tf.concat([dims[:-1], [7]], 0))
        yield tf.ones(tf.gather(dims, [2, 0]))
        yield tf.fill(tf.reverse(dims, [0]), 1)
        yield tf.broadcast_to(1, tf.split(dims, [2, 1])[0])
        yield tf.tile(x, [1, height, 1])
        yield tf.pad(x, [[0, 0], [0, batch], [width, 0]])
        yield tf.repeat(x, 2, axis=1)
        yield tf.boolean_mask(x, x[..., 0] > 0)
        yield tf.sequence_mask(x[:, 0, 0], width)
        yield tf.gather_nd(x, tf.zeros([batch, 5, 1], tf.int32), batch_dims=1)

    outputs = trace(shapes, [tf.TensorSpec([None, 2, 3])], "shapes").outputs
    assert [y.shape.as_list() for y in outputs] == [
        [None, 6],
        [None, 2, 7],
        [3, None],
        [3, 2, None],
        [None, 2],
        [None, 4, 3],
        [None, None, 6],
        [None, 4, 3],
        [None, 3],
        [None, 3],
        [None, 5, 3],
    ]


def test_rules_do_without_a_rank():
    def results(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            ys = [
                x[..., 1],
                tf.transpose(x),
                tf.linalg.matrix_transpose(x),
                tf.concat([x, x], -1),
                tf.stack([x, x], -1),
                tf.gather(x, [1, 1], axis=-2),
                tf.gather(x, [[1], [0]]),
                tf.sort(x, 0),
                tf.repeat(x, 2, -1),
                tf.broadcast_to(x, [2, 3, 4, 5]),
                tf.tile(x, [1, 2, 1]),
                tf.linspace(x, 2 * x, 3, axis=-1),
                tf.linalg.diag_part(x),
                tf.pad(x, [[1, 0]] * 3),
                tf.gather_nd(x, [[1], [0], [1]], batch_dims=1),
            ]
        return [*ys, tf.convert_to_tensor(tape.gradient(ys, x, ys))]

    x = tf.constant(ARRAY)
    graph = trace(results, [tf.TensorSpec(None)], "unranked")
    for got, wanted in zip(Executable(graph, None).run([x]), results(x), strict=True):
        np.testing.assert_array_equal(got.numpy(), wanted.numpy())


def test_each_element_of_a_batch_has_its_own_positions():
    rows, corners = np.int32([2, -1, 0]), np.int32([[0, 1], [2, 3], [1, 0]])
    whole = tf.constant(ARRAY)

    def pick(element):
        x, row, corner = element
        return whole[row], whole[:, row], x[row, None], tf.slice(x, corner, [2, 2]), tf.roll(x, row, 1)

    elements = [tf.constant(x) for x in (ARRAY, rows, corners)]
    got = tf.vectorized_map(pick, elements, fallback_to_while_loop=False)
    wanted = zip(*map(pick, zip(*elements, strict=True)), strict=True)
    assert [y.numpy().tolist() for y in got] == [np.stack(ys).tolist() for ys in wanted]


def test_masking_and_repeating_have_dense_gradients():
    x = tf.constant([1.0, 2.0])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        results = x[x > 1], tf.repeat(x, [3, 0], axis=0)
    assert [tape.gradient(y, x).numpy().tolist() for y in results] == [[0, 1], [3, 0]]


@every_mode
def test_crops_at_mapped_corners(mode):
    corners = np.int32([[[0, 1], [2, 3], [1, 0]], [[1, 1], [0, 0], [2, 2]]])

    def crops(x, corners):
        return tf.vectorized_map(lambda pair: tf.slice(*pair, [2, 2]), (x, corners), False)

    @mode
    def nested(x, corners):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.vectorized_map(lambda row: crops(x, row), corners, False)
        return y, tape.gradient(y, x)

    y, gradient = nested(tf.constant(ARRAY), tf.constant(corners))
    counts = np.zeros_like(ARRAY)
    for i, j in np.ndindex(2, 3):
        row, column = corners[i, j]
        box = np.s_[j, row : row + 2, column : column + 2]
        counts[box] += 1
        np.testing.assert_array_equal(y[i, j], ARRAY[box])
    np.testing.assert_array_equal(gradient, counts)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"from \[3 4\] does not fit"):
        nested(tf.constant(ARRAY), tf.constant(corners + 1))
