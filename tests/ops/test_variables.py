import copy
import pickle
import threading

import numpy as np
import pytest

import everflow as tf
from support.modes import every_mode
from support.outcomes import assert_same_outcomes

TABLE = [[1, 2], [3, 4], [5, 6]]


def rows(tf, v, values=((2, 7), (4, 1), (-2, 2)), indices=(2, 0, 2)):
    return tf.IndexedSlices(tf.constant(values, v.dtype), tf.constant(indices))


UPDATES = {
    "assign": (lambda tf, v: v.assign([[0, 1]] * 3), [[0, 1]] * 3),
    "assign_add": (lambda tf, v: v.assign_add(v), [[2, 4], [6, 8], [10, 12]]),
    "assign_sub": (lambda tf, v: v.assign_sub(v), [[0, 0]] * 3),
    "row": (lambda tf, v: v[1].assign([0, 9]), [[1, 2], [0, 9], [5, 6]]),
    "strided": (lambda tf, v: v[::-2, 1].assign([0, 9]), [[1, 9], [3, 4], [5, 0]]),
    "broadcast": (lambda tf, v: v[:2].assign(0), [[0, 0], [0, 0], [5, 6]]),
    "at_run_time": (
        lambda tf, v: v[tf.cast(v[0, 0], tf.int32), None].assign([[0, 9]]),
        [[1, 2], [0, 9], [5, 6]],
    ),
    "update": (lambda tf, v: v.scatter_update(rows(tf, v)), [[4, 1], [3, 4], [-2, 2]]),
    "add": (lambda tf, v: v.scatter_add(rows(tf, v)), [[5, 3], [3, 4], [5, 15]]),
    "add_scalar": (lambda tf, v: v.scatter_add(rows(tf, v, 1)), [[2, 3], [3, 4], [7, 8]]),
    "sub": (lambda tf, v: v.scatter_sub(rows(tf, v)), [[-3, 1], [3, 4], [5, -3]]),
    "mul": (lambda tf, v: v.scatter_mul(rows(tf, v)), [[4, 2], [3, 4], [-20, 84]]),
    "div": (lambda tf, v: v.scatter_div(rows(tf, v, [[5, -2]], [2])), [[1, 2], [3, 4], [1, -3]]),
    "min": (lambda tf, v: v.scatter_min(rows(tf, v)), [[1, 1], [3, 4], [-2, 2]]),
    "max": (lambda tf, v: v.scatter_max(rows(tf, v)), [[4, 2], [3, 4], [5, 7]]),
    "nd_update": (lambda tf, v: v.scatter_nd_update([[1, 0]], [9]), [[1, 2], [9, 4], [5, 6]]),
    "nd_add": (lambda tf, v: v.scatter_nd_add([[1], [1]], [[1, 2], [3, 4]]), [[1, 2], [7, 10], [5, 6]]),
    "nd_sub": (lambda tf, v: v.scatter_nd_sub([1], [[1, 2]]), [[1, 2], [2, 2], [5, 6]]),
    "nd_min": (lambda tf, v: v.scatter_nd_min([[1]], [[0, 9]]), [[1, 2], [0, 4], [5, 6]]),
    "nd_max": (lambda tf, v: v.scatter_nd_max([[1]], [[0, 9]]), [[1, 2], [3, 9], [5, 6]]),
    "batch": (
        lambda tf, v: v.batch_scatter_update(rows(tf, v, [[0]] * 3, [[1], [0], [1]])),
        [[1, 0], [0, 4], [5, 0]],
    ),
}


@every_mode
@pytest.mark.parametrize("name", UPDATES)
def test_an_update_leaves_earlier_reads_as_they_were(mode, name):
    update, wanted = UPDATES[name]
    v = tf.Variable(TABLE, dtype=tf.float32)
    whole, part = v.read_value(), v[:]

    def step():
        before = tf.identity(v)
        return before, tf.identity(update(tf, v))

    before, after = mode(step)()
    assert v.numpy().tolist() == after.numpy().tolist() == wanted
    assert whole.numpy().tolist() == part.numpy().tolist() == before.numpy().tolist() == TABLE


def test_updates_are_tensorflows(oracle):
    assert_same_outcomes(
        oracle,
        lambda tf, name, dtype: UPDATES[name][0](tf, tf.Variable(TABLE, dtype=dtype)),
        lambda tf: [list(UPDATES), ["float32", "int32"]],
    )


REFUSED = {
    "shape": (lambda tf, v: v.assign([1, 2]), ValueError),
    "dtype": (lambda tf, v: v.assign(tf.ones([3, 2])), ValueError),
    "delta": (lambda tf, v: v.assign_add(1), tf.errors.InvalidArgumentError),
    "row": (lambda tf, v: v.scatter_add(rows(tf, v, indices=[0, 1, 3])), tf.errors.InvalidArgumentError),
    "negative": (lambda tf, v: v.scatter_nd_add([[0, 0], [0, -1]], [1, 1]), tf.errors.InvalidArgumentError),
    "rows": (lambda tf, v: v.scatter_add(rows(tf, v, indices=[0])), tf.errors.InvalidArgumentError),
    "dense": (lambda tf, v: v.scatter_add(v), TypeError),
    "zero": (lambda tf, v: v.scatter_div(rows(tf, v, 0)), tf.errors.InvalidArgumentError),
    "slice": (lambda tf, v: v[0].assign([1, 2, 3]), tf.errors.InvalidArgumentError),
    "read": (lambda tf, v: tf.gather(v, [3]), tf.errors.InvalidArgumentError),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refused_update_changes_nothing(name):
    update, error = REFUSED[name]
    v = tf.Variable(TABLE)
    with pytest.raises(error):
        update(tf, v)
    assert v.numpy().tolist() == TABLE


def test_a_compiled_scatter_checks_its_indices():
    v = tf.Variable([1, 2])
    step = tf.function(lambda i: v.scatter_add(tf.IndexedSlices([1], i)), jit_compile=True)
    step(tf.constant([1]))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"indices\[0\] = 2 is not in \[0, 2\)"):
        step(tf.constant([2]))
    assert v.numpy().tolist() == [1, 3]


def test_an_unshared_array_is_updated_in_place():
    v = tf.Variable(np.zeros((100, 2)))

    def address():
        return np.asarray(v.read_value()).ctypes.data

    first = address()
    v.scatter_add(tf.IndexedSlices([[1, 1]], [3]))
    assert address() == first
    kept = [tf.gather(v, 3), v[3]]
    v.scatter_nd_add([[3, 0]], [1])
    assert address() == first
    v[3].assign([5, 5])
    assert address() == first
    assert [x.numpy().tolist() for x in kept] == [[1, 1]] * 2


def test_variables_that_share_a_first_value_stay_apart():
    start = tf.zeros([2])
    v, w = tf.Variable(start), tf.Variable(start)
    twin = tf.Variable(v)
    v[0].assign(1)
    w.assign(tf.broadcast_to(2.0, [2]))[0].assign(3)
    assert [x.numpy().tolist() for x in (start, v, w, twin)] == [[0, 0], [1, 0], [3, 2], [0, 0]]


def test_reads_on_another_thread_never_change():
    v = tf.Variable(np.zeros(5000))
    everything = tf.IndexedSlices(np.float64(1), tf.range(5000))
    writer = threading.Thread(target=lambda: [v.scatter_add(everything) for _ in range(300)])
    writer.start()
    while writer.is_alive():
        value = v.read_value()
        first = float(value[0])
        assert (value.numpy() == first).all()
    assert v[0] == 300


@every_mode
def test_the_gradient_of_a_lookup_names_only_its_rows(mode):
    v = tf.Variable(TABLE, dtype=tf.float32)

    def gradients(ids):
        with tf.GradientTape(persistent=True) as tape:
            results = [tf.nn.embedding_lookup(v, ids), tf.gather_nd(v, tf.transpose(ids))]
        return [tape.gradient(result, v) for result in results]

    for gradient in mode(gradients)(tf.constant([[2, 0, 2]])):
        assert gradient.indices.numpy().tolist() == [2, 0, 2]
        assert tf.convert_to_tensor(gradient).numpy().tolist() == [[1, 1], [0, 0], [2, 2]]
    assert v.assign_sub(gradient).numpy().tolist() == [[0, 1], [3, 4], [3, 4]]


def test_a_variable_may_change_its_shape_if_it_says_so():
    v = tf.Variable([1.0], shape=[None])
    v.assign([1, 2, 3])
    with tf.GradientTape() as tape:
        y = tf.gather(v, [2])
    assert tf.convert_to_tensor(tape.gradient(y, v)).numpy().tolist() == [0, 0, 1]


def test_the_result_of_an_update_is_still_the_variable():
    v = tf.Variable(1.0).assign(2.0)
    with tf.GradientTape() as tape:
        y = v * v
    assert tape.gradient(y, v) == 4


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_a_deep_copy_is_another_variable(duplicate):
    v = tf.Variable([1.0, 2.0], name="v", trainable=False)
    twin = duplicate(v)
    twin[0].assign(5)
    assert (twin.name, twin.trainable, twin.numpy().tolist()) == ("v:0", False, [5, 2])
    assert v.numpy().tolist() == [1, 2]


def test_subclass():
    class Counter(tf.Variable):
        def __init__(self):
            super().__init__(0, trainable=False)

        def bump(self):
            self.assign_add(1)

    counter = Counter()
    tf.function(counter.bump)()
    assert isinstance(copy.deepcopy(counter), Counter)
    assert counter + 1 == 2


def created_in_scopes(tf):
    calls = []

    def creator(label):
        def create(next_creator, **kwargs):
            calls.append((label, kwargs["initial_value"], kwargs["name"], kwargs["trainable"]))
            return next_creator(**{**kwargs, "name": label})

        return create

    with tf.variable_creator_scope(creator("outer")), tf.variable_creator_scope(creator("inner")):
        inside = tf.Variable(1.0, False)
    return calls, inside.name, tf.Variable(1.0).name


def test_creators_run_from_the_innermost():
    calls = [("inner", 1.0, None, False), ("outer", 1.0, "inner", False)]
    assert created_in_scopes(tf) == (calls, "outer:0", "Variable:0")


def test_creators_run_as_tensorflows(oracle):
    assert created_in_scopes(tf) == oracle.run(created_in_scopes)


def test_protocols_are_tensorflows(oracle):
    uses = {
        "str": str,
        "len": len,
        "list": list,
        "bool": bool,
        "float": float,
        "hash": hash,
        "array": np.array,
    }
    uses |= {
        "first": lambda v: v[0],
        "fields": lambda v: (v.name, v.trainable, v.synchronization.name, v.aggregation.name, v.device),
        "assigned": lambda v: v.assign(v),
        "unread": lambda v: v.assign(v, read_value=False),
        "initialized": lambda v: v.is_initialized(),
    }
    assert_same_outcomes(
        oracle,
        lambda tf, use, value: uses[use](tf.Variable(value)),
        lambda tf: [list(uses), [1.5, [1, 2], "a", ["a", "b"], [[True]], np.ones((2, 2))]],
    )
