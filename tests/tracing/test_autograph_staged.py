"""Control flow on tensors becomes graph control flow."""

import contextlib
import functools
import itertools
import types

import numpy as np
import pytest

import everflow as tf
from support.oracle import OracleError

SCALAR = tf.TensorSpec([], tf.int32)


def op_types(function, *specs):
    return [node.type for node in tf.function(function).get_concrete_function(*specs).graph.get_operations()]


def branches(tf, n):
    if n > 3:
        only_here = n * 2
        result = only_here + 1
    elif n > 1:
        result = -n
    else:
        result = 7
    return result


def early_returns(tf, n):
    if n > 1:
        if n > 3:
            return n, n * 2
        n += 10
    return n + 1, n


def collatz(tf, n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def break_and_continue(tf, n):
    total = 0
    for i in tf.range(1, 20, 2):
        if i % 3 == 0:
            continue
        if i > 3 * n:
            break
        total += i
    return total


def return_from_a_loop(tf, n):
    for i in tf.range(4):
        if i * i >= 3 * n:
            return i
    return -1


def over_a_tensor(tf, n):
    total = tf.zeros([2], tf.int32)
    for row in tf.reshape(tf.range(2 * n), [n, 2]):
        total += row
    return total


def counts_down(tf, n):
    digits = 0
    for i in range(n, -1, -2):
        digits = digits * 10 + i
    return digits


def boolean_operators(tf, n):
    return (n > 1 and n < 4) or not n > 0


def assigned_only_in_the_loop(tf, n):
    for i in tf.range(n + 1):
        last = i * 2
    return last


def attributes_and_items(tf, n):
    box, sums = types.SimpleNamespace(count=0), {"odd": 0, "even": 0}
    for i in tf.range(n):
        box.count += 1
        if i % 2 == 1:
            sums["odd"] += i
        else:
            sums["even"] += i
    return box.count, sums


def growing(_, n):  # TensorFlow recognises `set_loop_options` only through a global name
    values = tf.zeros([0], tf.int32)
    for i in tf.range(100):
        tf.autograph.experimental.set_loop_options(
            maximum_iterations=n, shape_invariants=[(values, tf.TensorShape([None]))]
        )
        values = tf.concat([values, [i]], 0)
    return values


def builtins(tf, n):
    return len(tf.range(n)), float(n), int(float(n) / 2), abs(n - 3)


def read_by_a_closure(tf, n):
    scale = 1

    def scaled():
        return n * scale

    if n > 2:
        scale = 10
    return scaled()


def python_loop_with_tensor_break(tf, n):
    total = 0
    for weight in [1, 2, 3, 4]:
        total += weight
        if total > n:
            break
    else:
        total = -1
    return total


def becomes_a_tensor_loop(tf, n):
    i = 0
    while True:
        i += 1
        if i >= n:
            return i * 2


def enumerate_and_zip(tf, n):
    total = 0
    for i, (a, b) in enumerate(zip(tf.range(n), tf.constant([5, 6, 7])), 1):  # noqa: B905
        total += i * a * b
    return total


def chains_and_extremes(tf, n):
    return 1 < n <= 3, min(n, 2), max(1, n, 3), max(tf.stack([n, 2]))


def assigning_test(tf, n):
    total = 0
    while (n := n - 1) > 0:
        total += n
    return total, n


LIKE_TENSORFLOW = [
    *(branches, collatz, break_and_continue, over_a_tensor, counts_down),
    *(boolean_operators, assigned_only_in_the_loop, attributes_and_items, builtins, read_by_a_closure),
]
BEYOND_TENSORFLOW = [
    *(python_loop_with_tensor_break, becomes_a_tensor_loop, enumerate_and_zip, chains_and_extremes),
    *(assigning_test, early_returns, return_from_a_loop),
]


def staged_results(tf, program):
    function = tf.function(lambda n: program(tf, n), input_signature=[tf.TensorSpec([], tf.int32)])
    return [tf.nest.map_structure(lambda x: x.numpy().tolist(), function(n)) for n in range(6)]


@pytest.mark.parametrize("program", LIKE_TENSORFLOW + BEYOND_TENSORFLOW)
def test_one_graph_gives_the_eager_results(program):
    eager = [program(tf, tf.constant(n)) for n in range(6)]
    assert staged_results(tf, program) == tf.nest.map_structure(lambda x: np.asarray(x).tolist(), eager)


@pytest.mark.parametrize("program", [*LIKE_TENSORFLOW, growing])
def test_same_results_as_tensorflow(program, oracle):
    assert staged_results(tf, program) == oracle.run(staged_results, program)


def test_enumerating_an_eager_tensor_gives_python_numbers():
    values, weights = tf.constant([1, 2]), [10, 100]
    assert tf.function(lambda: sum([weights[i] * x for i, x in enumerate(values)]))() == 210


def test_loop_options():
    assert staged_results(tf, growing) == [list(range(n)) for n in range(6)]


def test_range_is_not_materialised():
    @tf.function
    def first_square_above(limit, n):
        for i in tf.range(n):
            if i * i > limit:
                return i
        return n

    assert first_square_above(tf.constant(50, tf.int64), tf.constant(2**60)) == 8


def test_early_return_makes_one_conditional():
    def absolute(n):
        if n < 0:
            return -n
        return n

    assert sum("If" in kind for kind in op_types(absolute, SCALAR)) == 1


def test_stateful_loop_test_runs_once_for_each_check():
    checks = tf.Variable(0)

    @tf.function
    def run():
        while checks.assign_add(1) < 3:
            pass

    run()
    assert checks.numpy() == 3


def test_side_effects_happen_only_in_the_branch_taken():
    hits = tf.Variable(0)

    @tf.function
    def count(n):
        if n > 0 and hits.assign_add(10) > 0:
            hits.assign_add(1)
            return
        hits.assign_add(100)

    count(tf.constant(1))
    count(tf.constant(0))
    assert hits.numpy() == 111


def test_gradient_through_converted_control_flow():
    @tf.function
    def power(x, n):
        result = tf.ones_like(x)
        for i in tf.range(n):
            if i != 1:
                result *= x
        return result

    x = tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = power(x, tf.constant(4))
    assert (y.numpy(), tape.gradient(y, x).numpy()) == (8, 12)


def test_tensor_array_as_loop_state():
    @tf.function
    def squares(n):
        array = tf.TensorArray(tf.int32, size=0, dynamic_size=True)
        for i in tf.range(n):
            if i != 1:
                array = array.write(len(array), i * i)
        return array.stack()

    assert squares(tf.constant(4)).numpy().tolist() == [0, 4, 9]


def test_datasets_and_iterators():
    @tf.function
    def over_dataset(dataset):
        total = tf.constant(0, tf.int64)
        for i, (a, b) in enumerate(zip(dataset, dataset)):  # noqa: B905
            total += i * a * b
            last = a
        return total, last

    @tf.function
    def until_above(iterator, limit):
        for value in iterator:
            if value > limit:
                break
        return next(iterator, tf.constant(-1, tf.int64))

    assert [int(x) for x in over_dataset(tf.data.Dataset.range(4))] == [36, 3]
    iterator = iter(tf.data.Dataset.range(6))
    assert [int(until_above(iterator, limit)) for limit in (1, 9)] == [3, -1]


def sign(n):
    if n < 0:
        return -1
    return 1


class Signs:
    def __call__(self, n):
        return sign(n)

    @staticmethod
    @contextlib.contextmanager
    def scope():
        yield


@Signs.scope()
def decorated_sign(n):
    return -1 if n < 0 else 1


@pytest.mark.parametrize("callee", [sign, Signs(), Signs().__call__, functools.partial(sign), decorated_sign])
def test_what_is_called_is_converted(callee):
    assert tf.function(lambda n: callee(n))(tf.constant(-2)) == -1
    assert tf.function(callee)(tf.constant(2)) == 1


def test_assert_is_checked_when_the_graph_runs():
    @tf.function
    def positive(n):
        assert n > 0, "must be positive"
        return n

    assert positive(tf.constant(1)) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be positive"):
        positive(tf.constant(0))


def test_print_runs_while_tracing_unless_asked(capsys):
    def show(n):
        print("n is", n)

    tf.function(show)(tf.constant(3))
    assert capsys.readouterr().out == 'n is Tensor("n:0", shape=(), dtype=int32)\n'
    feature = tf.autograph.experimental.Feature.BUILTIN_FUNCTIONS
    tf.function(show, experimental_autograph_options=feature)(tf.constant(3))
    assert capsys.readouterr().out == "n is 3\n"


def defined_in_one_branch(tf, n):
    if n > 0:
        value = n
    return value


def returns_in_one_branch(tf, n):
    if n > 0:
        return n


def dtypes_differ(tf, n):
    if n > 0:  # noqa: SIM108
        value = n
    else:
        value = tf.constant(1.0)
    return value


def structures_differ(tf, n):
    value = n
    if n > 0:
        value = (n, n)
    return value


def integer_condition(tf, n):
    if n:
        n += 1
    return n


def read_before_the_loop_defines_it(tf, n):
    for i in tf.range(n):
        total += i  # noqa: F821
    return total


def dtype_changes(tf, n):
    total = 0
    for _ in tf.range(n):
        total = tf.cast(total, tf.float32)
    return total


def shape_changes(tf, n):
    values = tf.zeros([1])
    for _ in tf.range(n):
        values = tf.concat([values, values], 0)
    return values


def never_iterates(tf, n):
    for i in tf.range(n):
        last = i
    return last


MISTAKES = [
    (defined_in_one_branch, ValueError, "'value' must also be initialized in the else branch"),
    (returns_in_one_branch, ValueError, "else branch must also have a return statement"),
    (dtypes_differ, TypeError, "'value' has dtype int32 in the main branch, but dtype float32"),
    (structures_differ, TypeError, "'value' must have the same nested structure"),
    (integer_condition, ValueError, "`tf.bool` scalar"),
    (read_before_the_loop_defines_it, ValueError, "'total' must be defined before the loop"),
    (dtype_changes, TypeError, "'total' has dtype int32 before the loop, but dtype float32"),
    (shape_changes, ValueError, r"'values' has shape \(1,\) before the loop, but shape \(2,\)"),
    (never_iterates, tf.errors.InvalidArgumentError, "iterate at least once to initialize 'last'"),
]


@pytest.mark.parametrize(("program", "kind", "message"), MISTAKES)
def test_mistakes_are_explained(program, kind, message):
    with pytest.raises(kind, match=message):
        staged_results(tf, program)


@pytest.mark.parametrize(("program", "kind"), [mistake[:2] for mistake in MISTAKES])
def test_mistakes_raise_what_tensorflow_raises(program, kind, oracle):
    with pytest.raises(OracleError) as caught:
        oracle.run(staged_results, program)
    assert kind.__name__ in caught.value.type_names


def test_python_object_cannot_depend_on_a_tensor():
    def chooses(n):
        function = abs
        if n > 0:
            function = sign
        return function(n)

    with pytest.raises(TypeError, match="'function' depends on a tensor condition"):
        op_types(chooses, SCALAR)


def test_endless_python_iterator_with_a_tensor_break_is_refused(monkeypatch):
    def search(n):
        for i in itertools.count():
            if i > n:
                break

    monkeypatch.setattr("everflow._src.tracing.autograph.loops._MAX_UNROLLED", 5)
    with pytest.raises(NotImplementedError, match=r"tf\.range"):
        op_types(search, SCALAR)


def without_source():
    namespace = {}
    exec("def typed(n):\n    return 1 if n > 0 else 2", namespace)
    return namespace["typed"]


def generator(n):
    yield 1 if n > 0 else 2


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (tf.function(without_source()), "source code is not available"),
        (tf.function(lambda n: list(generator(n))), "it is a generator"),
        (tf.function(sign, autograph=False), "turned off"),
        (tf.function(tf.autograph.experimental.do_not_convert(sign)), "turned off"),
    ],
)
def test_unconverted_function_says_why(function, reason):
    function(1)
    with pytest.raises(tf.errors.OperatorNotAllowedInGraphError, match=reason):
        function(tf.constant(1))
