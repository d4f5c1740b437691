import numpy as np
import pytest

import everflow as tf
from everflow._src.ops import tensor_list, tensor_list_bulk
from everflow._src.ops.tensor_list_values import TensorList
from support.control_programs import repeat
from support.modes import every_mode

Invalid = tf.errors.InvalidArgumentError


def array(size=2, **options):
    return tf.TensorArray(tf.float32, size, **options)


def test_lists_behave_like_copied_python_lists():
    generator = np.random.default_rng(0)
    start = TensorList(tf.int64, tf.TensorShape([]), 40, rows=np.arange(40))
    versions = [(start, list(range(40)))]
    for step in range(400):
        items, model = versions[generator.integers(len(versions))]
        place = int(generator.integers(1100 if step % 50 == 0 else len(model) + 3))
        match step % 4:
            case 0 | 1:
                padded = model + [None] * (place + 1 - len(model))
                versions.append(
                    (items.with_item(place, np.int64(step)), [*padded[:place], step, *padded[place + 1 :]])
                )
            case 2:
                versions.append((items.resized(place), (model + [None] * place)[:place]))
            case 3:
                versions.append((items + items.zeros_like() + items, [x and 2 * x for x in model]))
    for items, model in versions:
        assert items.items() == model


@every_mode
def test_a_stack_of_pushes_and_pops(mode):
    def function(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            items = repeat(
                tf, 3, lambda i, s: [tensor_list.TensorListPushBack(s, x[i])], tensor_list.empty_list(x.dtype)
            )
            items, last = tensor_list.TensorListPopBack(items, -1, element_dtype=x.dtype)
            items = tensor_list.TensorListResize(items, 3)
            y = tensor_list_bulk.TensorListStack(items, -1, element_dtype=x.dtype) * last
        return y, tape.gradient(y, x)

    assert np.array(mode(function)(tf.constant([1.0, 2.0, 5.0]))).tolist() == [[5, 10, 0], [5, 5, 3]]


@every_mode
def test_scattering_into_a_new_list(mode):
    def function(x, indices):
        with tf.GradientTape() as tape:
            tape.watch(x)
            items = tensor_list_bulk.TensorListScatterV2(x, indices, -1, 3)
            y = tensor_list_bulk.TensorListStack(items, -1, element_dtype=x.dtype) * [1.0, 2.0, 3.0]
        return y, tape.gradient(y, x)

    y, gradient = mode(function)(tf.constant([4.0, 5.0]), tf.constant([2, 0]))
    assert (list(y), list(gradient)) == ([5, 0, 12], [3, 1])
    with pytest.raises(Invalid, match="index 3 in list with size 3"):
        mode(function)(tf.constant([4.0, 5.0]), tf.constant([3, 0]))


def test_raw_list_errors():
    full = tensor_list.TensorListPushBack(tensor_list.EmptyTensorList([], 1, element_dtype=tf.int32), 1)
    assert tensor_list.TensorListElementShape(full, shape_type=tf.int32).shape == [0]
    with pytest.raises(Invalid, match="full list"):
        tensor_list.TensorListPushBack(full, 2)
    with pytest.raises(Invalid, match="empty list"):
        tensor_list.TensorListPopBack(tensor_list.empty_list(tf.int32), -1, element_dtype=tf.int32)
    with pytest.raises(Invalid, match="data types"):
        tensor_list.TensorListGetItem(full, 0, -1, element_dtype=tf.float32)


@every_mode
def test_unwritten_elements_are_zeros(mode):
    def function(i):
        written = array(0, dynamic_size=True).write(i, [1.0, 2.0])
        return written.stack(), written.size(), array(element_shape=[3]).read(1)

    stacked, size, blank = mode(function)(tf.constant(1))
    assert (stacked.numpy().tolist(), size, blank.numpy().tolist()) == ([[0, 0], [1, 2]], 2, [0, 0, 0])


def test_an_eager_read_clears_the_element_unless_told_not_to():
    cleared, kept = array().write(0, 1.0), array(clear_after_read=False).write(0, 1.0)
    assert cleared.read(0) == kept.read(0) == kept.read(0) == 1
    with pytest.raises(Invalid, match="twice"):
        cleared.read(0)


# What each misuse raises eagerly, then traced.
MISUSES = {
    "read past the end": (lambda tf, a: a.write(0, 1.0).read(2), "OutOfRangeError", "InvalidArgumentError"),
    "negative read": (lambda tf, a: a.write(0, 1.0).read(-1), "OutOfRangeError", "InvalidArgumentError"),
    "write past the end": (lambda tf, a: a.write(2, 1.0).stack(), "OutOfRangeError", "InvalidArgumentError"),
    "dtype": (
        lambda tf, a: a.write(0, tf.constant(1)).stack(),
        "InvalidArgumentError",
        "InvalidArgumentError",
    ),
    "shape": (lambda tf, a: a.write(0, 1.0).write(1, [1.0]).stack(), "ValueError", "ValueError"),
    "unknown zeros": (lambda tf, a: a.read(0), "ValueError", "InvalidArgumentError"),
    "lengths": (
        lambda tf, a: a.split([1.0, 2.0], [2, 1]).concat(),
        "InvalidArgumentError",
        "InvalidArgumentError",
    ),
}


def errors_of(tf, misuse):
    def function():
        return misuse(tf, tf.TensorArray(tf.float32, 2))

    names = []
    for call in (function, tf.function(function, autograph=False)):
        try:
            call()
        except Exception as error:
            names.append(type(error).__name__)
    return names


@pytest.mark.parametrize("name", MISUSES)
def test_misuse_is_refused(name):
    misuse, *names = MISUSES[name]
    assert errors_of(tf, misuse) == names
    with pytest.raises((ValueError, Invalid)):
        tf.function(lambda: misuse(tf, array()), jit_compile=True)()


def test_tensorflow_refuses_the_same(oracle):
    for misuse, *names in MISUSES.values():
        assert oracle.run(errors_of, misuse) == names


def test_arrays_go_in_and_out_of_functions():
    @tf.function(jit_compile=True)
    def doubled_first(given):
        return given.write(0, given.read(0) * 2), given.size()

    @tf.function
    def sizes():
        return [doubled_first(array(size).write(0, 1.0))[1] for size in (2, 5)]

    x = tf.constant(3.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = doubled_first(doubled_first(array().write(0, x))[0])[0].stack()
    assert (y.numpy().tolist(), tape.gradient(y, x)) == ([12, 0], 4)
    assert sizes() == [2, 5]


def test_a_list_leaves_compiled_code():
    result = tf.function(lambda x: array(3).write(1, x * 2), jit_compile=True)(tf.ones([2]))
    assert result.write(2, [7.0, 8.0]).stack().numpy().tolist() == [[0, 0], [2, 2], [7, 8]]


def test_the_static_shape_survives_a_loop():
    function = tf.function(lambda x: repeat(tf, 2, lambda i, a: [a.write(i, x)], array()).stack())
    assert function.get_concrete_function(tf.TensorSpec([None, 3])).structured_outputs.shape.as_list() == [
        2,
        None,
        3,
    ]


def test_specs():
    spec = tf.type_spec_from_value(array().write(0, [1.0]))
    assert spec == tf.TensorArraySpec([1]) != tf.TensorArraySpec([1], dynamic_size=True)
    assert spec.is_compatible_with(array())
    assert spec.most_specific_common_supertype([tf.TensorArraySpec([2])]) == tf.TensorArraySpec([None])


def test_unstacked_numbers_take_the_dtype_of_the_array():
    assert tf.TensorArray(tf.float32, 2).unstack([1, 2]).stack().dtype is tf.float32
