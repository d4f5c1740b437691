"""`cond`, `switch_case`, `case` and `while_loop`: results, effects and errors."""

import numpy as np
import pytest

import everflow as tf
from support.control_programs import repeat
from support.modes import every_mode


def trace(function, *specs):
    return tf.function(function, autograph=False).get_concrete_function(*specs)


@every_mode
def test_cond_gives_the_nest_of_the_branch_taken(mode):
    def choose(flag, x):
        return tf.cond(flag, lambda: {"a": x + 1, "b": (None, [x])}, lambda: {"a": 7.0, "b": (None, [-x])})

    function = mode(choose)
    for flag, a, b in [(True, 3, 2), (False, 7, -2)]:
        result = function(tf.constant(flag), tf.constant(2.0))
        assert (result["a"], result["b"][0], result["b"][1][0]) == (a, None, b)


@every_mode
def test_only_the_branch_taken_has_effects(mode):
    up, down = tf.Variable(0), tf.Variable(0)
    function = mode(lambda x: tf.cond(x > 0, lambda: up.assign_add(x) + 0, lambda: down.assign_add(x) + 0))
    assert [int(function(tf.constant(x))) for x in (2, -5, 3)] == [2, -5, 5]
    assert (up.numpy(), down.numpy()) == (5, -5)


@every_mode
def test_only_the_branch_taken_can_fail(mode):
    function = mode(lambda i, x: tf.cond(i < 9, lambda: tf.gather(x, i), lambda: x[0]))
    assert function(tf.constant(9), tf.constant([4, 5])) == 4
    with pytest.raises(tf.errors.InvalidArgumentError):
        function(tf.constant(2), tf.constant([4, 5]))


def test_a_branch_that_does_not_fit_the_shapes_is_harmless_until_taken():
    @tf.function(input_signature=[tf.TensorSpec([], tf.bool), tf.TensorSpec([None])], jit_compile=True)
    def function(flag, x):
        return tf.cond(flag, lambda: x + tf.ones([2]), lambda: x * 2)

    assert function(False, [1.0, 2.0, 3.0]).numpy().tolist() == [2, 4, 6]
    with pytest.raises(tf.errors.InvalidArgumentError):
        function(True, [1.0, 2.0, 3.0])


def test_the_shape_of_a_cond_covers_both_branches():
    function = trace(
        lambda p: tf.cond(p, lambda: tf.zeros([2, 3]), lambda: tf.ones([4, 3])), tf.TensorSpec([], tf.bool)
    )
    assert function.structured_outputs.shape.as_list() == [None, 3]


@pytest.mark.parametrize(
    ("other", "error"),
    [(2.0, TypeError), ((1, 2), TypeError), (None, ValueError)],
    ids=["dtype", "nest", "none"],
)
def test_branches_must_agree(other, error):
    with pytest.raises(error, match="same number, type, and overall structure"):
        trace(lambda: tf.cond(tf.constant(True), lambda: 1, lambda: other))


@every_mode
def test_switch_case_falls_back_on_the_default_or_the_last(mode):
    def both(i):
        functions = {1: lambda: tf.constant(11), 0: lambda: tf.constant(10)}
        return tf.switch_case(i, functions), tf.switch_case(i, functions, lambda: tf.constant(99))

    function = mode(both)
    got = [tuple(map(int, function(tf.constant(i)))) for i in (-1, 0, 1, 2)]
    assert got == [(11, 99), (10, 10), (11, 11), (11, 99)]


def test_switch_case_checks_its_arguments():
    with pytest.raises(ValueError, match="contiguous"):
        tf.switch_case(tf.constant(0), {0: int, 2: int})
    with pytest.raises(TypeError, match="integer Tensor"):
        tf.switch_case(0, [int])


@pytest.mark.parametrize("mode", [lambda function: function, tf.function], ids=["eager", "traced"])
def test_case_takes_the_first_true_predicate(mode):
    def choose(x, **options):
        return tf.case([(x > 5, lambda: x * 10), (x > 0, lambda: x)], **options)

    function = mode(choose)
    assert [int(function(tf.constant(x), default=lambda: tf.constant(0))) for x in (6, 2, -1)] == [60, 2, 0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="None of conditions"):
        function(tf.constant(-1))
    with pytest.raises(tf.errors.InvalidArgumentError, match="exclusive"):
        function(tf.constant(6), exclusive=True)


@every_mode
def test_loop_variables_may_be_nests_and_composites(mode):
    def body(i, carried):
        slices = carried["slices"]
        return i + 1, {
            "slices": tf.IndexedSlices(slices.values * 2, slices.indices, slices.dense_shape),
            "n": None,
        }

    def function():
        slices = tf.IndexedSlices(tf.ones([1, 2]), tf.constant([1]), tf.constant([2, 2]))
        return tf.while_loop(lambda i, _: i < 3, body, (0, {"slices": slices, "n": None}))

    count, result = mode(function)()
    assert (count, result["n"]) == (3, None)
    assert tf.convert_to_tensor(result["slices"]).numpy().tolist() == [[0, 0], [8, 8]]


@every_mode
def test_maximum_iterations_ends_a_loop(mode):
    function = mode(
        lambda most: tf.while_loop(lambda i: i < 5, lambda i: [i + 1], [0], maximum_iterations=most)[0]
    )
    assert [int(function(tf.constant(most))) for most in (-1, 0, 3, 9)] == [0, 0, 3, 5]


@every_mode
def test_the_test_of_a_loop_runs_once_more_than_its_body(mode):
    tests, bodies = tf.Variable(0), tf.Variable(0)

    def holds(i):
        tests.assign_add(1)
        return i < 3

    def body(i):
        bodies.assign_add(tests)
        return [i + 1]

    mode(lambda: tf.while_loop(holds, body, [0]))()
    assert (tests.numpy(), bodies.numpy()) == (4, 6)


@pytest.mark.parametrize("comparison", [tf.less, tf.less_equal, tf.greater, tf.greater_equal])
def test_trip_counts_are_worked_out_rightly(comparison):
    sign = 1 if comparison in (tf.less, tf.less_equal) else -1

    def counts():
        return [
            tf.while_loop(
                lambda i, n, b=b: comparison(i + 1, sign * b), lambda i, n, c=c: (i + sign * c, n + 1), (a, 0)
            )
            for a, b, c in [(0, 7, 1), (0, 7, 2), (-3, 7, 3), (2, 3, 5), (9, 2, 1), (-9, 2, 1), (0, 1, 1)]
        ]

    assert np.array(tf.function(counts, jit_compile=True)()).tolist() == np.array(counts()).tolist()


def test_a_counter_that_wraps_around_is_not_counted():
    def count():
        return tf.while_loop(
            lambda i, n: i < 127, lambda i, n: (i + 5, n + 1), (tf.constant(120, tf.int8), 0)
        )[1]

    assert tf.function(count, jit_compile=True)() == count() > 2


def test_a_failed_check_ends_a_compiled_loop_and_leaves_one_run_of_effects():
    steps = tf.Variable(0)

    def body(i, total):
        steps.assign_add(1)
        return i + 1, total + tf.gather(tf.zeros([3]), i)

    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.function(lambda: tf.while_loop(lambda i, total: total < 1, body, (0, 0.0)), jit_compile=True)()
    assert steps.numpy() == 4


def test_random_numbers_in_a_loop_are_the_same_compiled():
    def draws(jit_compile):
        tf.random.set_seed(3)
        function = tf.function(
            lambda: tf.map_fn(lambda x: x + tf.random.uniform([]), tf.zeros([3])), jit_compile=jit_compile
        )
        return np.concatenate([function(), function()])

    plain = draws(False)
    assert len(set(plain)) == 6
    np.testing.assert_array_equal(draws(True), plain)


def test_shapes_and_dtypes_must_stay_the_same_in_a_loop():
    def doubling(**options):
        return repeat(tf, 2, lambda i, x: [tf.concat([x, x], 0)], tf.ones([1]), **options)

    with pytest.raises(ValueError, match=r"shape \(1,\), but has shape \(2,\).*shape_invariants"):
        trace(doubling)
    with pytest.raises(ValueError, match="initial shape"):
        trace(lambda: doubling(shape_invariants=[tf.TensorShape([]), tf.TensorShape([3])]))
    with pytest.raises(TypeError, match="type float32, but has type int32"):
        trace(lambda: repeat(tf, 2, lambda i, x: [i], tf.ones([])))
    assert trace(lambda: doubling(shape_invariants=[None, tf.TensorSpec([None])]))().shape == [4]


@every_mode
def test_map_fn_takes_nests_and_an_output_signature(mode):
    def function(a, b):
        signature = {"sum": tf.float32, "rows": tf.TensorSpec([2], tf.int32)}
        return tf.map_fn(
            lambda p: {"sum": p[0] + 1, "rows": tf.fill([2], p[1])}, (a, b), fn_output_signature=signature
        )

    result = mode(function)(tf.constant([1.0, 2.0]), tf.constant([3, 4]))
    assert (result["sum"].numpy().tolist(), result["rows"].numpy().tolist()) == ([2, 3], [[3, 3], [4, 4]])
    assert mode(function)(tf.zeros([0]), tf.zeros([0], tf.int32))["rows"].shape == [0, 2]


def test_map_fn_converts_its_function_and_takes_strings():
    def shout(word):
        if word == "b":
            word += "!"
        return word

    assert tf.function(lambda x: tf.map_fn(shout, x))(tf.constant(["a", "b"])).numpy().tolist() == [
        b"a",
        b"b!",
    ]


def test_functional_ops_refuse_bad_elements():
    with pytest.raises(ValueError, match="not scalars"):
        tf.map_fn(abs, tf.constant(1))
    with pytest.raises(ValueError, match="same first dimension"):
        tf.scan(max, (tf.zeros([2]), tf.zeros([3])))
    with pytest.raises(tf.errors.OutOfRangeError, match="initializer"):
        tf.foldl(max, tf.zeros([0]))


def test_elements_that_skip_a_branch_cannot_fail_in_it():
    table = tf.constant([10, 20])

    def lookup(i):
        inner = lambda: tf.cond(i < 100, lambda: -i, lambda: tf.gather(table, 7))  # noqa: E731
        return tf.cond(i < 2, lambda: tf.gather(table, i), inner)

    got = tf.vectorized_map(lookup, tf.constant([1, 5, 0, 9]), fallback_to_while_loop=False)
    assert got.numpy().tolist() == [20, -5, 10, -9]


def test_elements_leave_a_vectorised_loop_at_different_times():
    table = tf.constant([1, 2, 3, 4])

    def tail_sum(start):
        return tf.while_loop(
            lambda i, _: i < 4, lambda i, total: (i + 1, total + tf.gather(table, i)), (start, 0)
        )[1]

    got = tf.vectorized_map(tail_sum, tf.constant([3, 0, 9, 2]), fallback_to_while_loop=False)
    assert got.numpy().tolist() == [4, 10, 0, 7]


def test_a_vectorised_branch_has_effects_only_for_its_elements():
    total = tf.Variable(0)
    tf.vectorized_map(
        lambda x: tf.cond(x > 0, lambda: total.assign_add(x) * 0, lambda: x), tf.constant([2, -7, 3])
    )
    assert total.numpy() == 5


@every_mode
def test_map_fn_over_ragged_and_sparse_tensors(mode):
    def function(ragged, sparse, counts):
        ranges = tf.RaggedTensorSpec([None], tf.int32, ragged_rank=0)
        return (
            tf.map_fn(lambda row: row[1:] * 2, ragged),
            tf.map_fn(tf.range, counts, fn_output_signature=ranges),
            tf.map_fn(tf.reduce_sum, ragged, fn_output_signature=tf.int32),
            tf.map_fn(lambda row: row.with_values(-row.values), sparse),
        )

    ragged, sparse = (
        tf.ragged.constant([[1, 2, 3], [], [4]]),
        tf.SparseTensor([[0, 1], [2, 0]], [5, 6], [3, 2]),
    )
    tails, ranges, sums, negated = mode(function)(ragged, sparse, tf.constant([2, 0, 1]))
    assert (tails.to_list(), ranges.to_list()) == ([[4, 6], [], []], [[0, 1], [], [0]])
    assert sums.numpy().tolist() == [6, 0, 4]
    assert (negated.indices.numpy().tolist(), negated.values.numpy().tolist()) == ([[0, 1], [2, 0]], [-5, -6])
    assert mode(function)(ragged, sparse, tf.zeros([0], tf.int32))[1].to_list() == []


def test_a_ragged_loop_variable_may_change_its_number_of_rows():
    def function(ragged):
        invariants = [tf.TensorShape([]), tf.TensorShape([None, None])]
        return repeat(tf, 2, lambda i, rows: [rows[1:]], ragged, shape_invariants=invariants)

    assert tf.function(function)(tf.ragged.constant([[1], [], [2, 3]])).to_list() == [[2, 3]]
