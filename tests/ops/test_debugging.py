import numpy as np
import pytest

import everflow as tf
from support.outcomes import assert_same_outcomes

Invalid = tf.errors.InvalidArgumentError


def test_an_eager_failure_shows_where_and_what():
    with pytest.raises(Invalid) as raised:
        tf.debugging.assert_equal([1, 2, 3], [1, 7, 3], message="labels")
    assert raised.value.message.splitlines()[:8] == [
        "labels",
        "Condition x == y did not hold.",
        "Indices of first 1 different values:",
        "[[1]]",
        "Corresponding x values:",
        "[2]",
        "Corresponding y values:",
        "[7]",
    ]


@pytest.mark.parametrize("jit_compile", [None, True])
def test_a_failed_assertion_stops_the_step_where_it_stands(jit_compile):
    before, after = tf.Variable(0), tf.Variable(0)

    @tf.function(jit_compile=jit_compile)
    def step(x):
        before.assign_add(1)
        tf.Assert(tf.reduce_max(x) < 5, ["too big:", x], summarize=2)
        after.assign_add(1)

    step(tf.constant([1, 2, 3]))
    with pytest.raises(Invalid, match=r"assertion failed: \[too big:\] \[7 8\.\.\.\]"):
        step(tf.constant([7, 8, 9]))
    assert (int(before), int(after)) == (2, 1)


def test_constants_are_checked_while_tracing():
    with pytest.raises(Invalid, match="x < y"):
        tf.function(lambda: tf.debugging.assert_less(2, 1)).get_concrete_function()


def test_a_branch_that_never_runs_may_hold_a_false_assertion():
    @tf.function
    def function(x, strict):
        if strict:
            tf.debugging.assert_equal(tf.shape(x)[0] % 2, 0)
        return x

    function(tf.ones([3]), tf.constant(False))
    with pytest.raises(Invalid, match="x == y"):
        function(tf.ones([3]), tf.constant(True))


def test_assert_shapes_names_the_tensor_that_set_a_size():
    with pytest.raises(
        ValueError, match=r"shape=\(2, 3\).* dimension 1\..*must have size 3.  Received size 4"
    ):
        tf.debugging.assert_shapes([(tf.ones([2, 3]), "NQ"), (tf.ones([5, 4]), (..., "Q"))])


def test_check_numerics_checks_the_gradient_too():
    x = tf.constant(0.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.sqrt(tf.debugging.check_numerics(x, "x"))
    with pytest.raises(Invalid, match=r"detected in gradient\. x : Tensor had Inf values"):
        tape.gradient(y, x)


CHECKS = {
    **dict.fromkeys(["positive", "negative", "non_negative", "non_positive", "integer", "scalar"], ()),
    **dict.fromkeys(
        ["equal", "none_equal", "less", "less_equal", "greater", "greater_equal", "near"], (1.0,)
    ),
    **dict.fromkeys(["rank", "rank_at_least"], (1,)),
    "rank_in": ([0, 2],),
    "type": ("float32",),
    "all_finite": ("message",),
    "proper_iterable": (),
}


def in_mode(tf, check, values, mode):
    """Runs `check` eagerly, or traced with static shapes, unknown sizes or unknown ranks."""
    tensors = [tf.constant(value) for value in values]

    def function(*inputs):
        check(*inputs)

    shapes = [{"static": x.shape, "sizes": [None] * x.shape.rank}.get(mode) for x in tensors]
    specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, tensors, strict=True)]
    (function if mode == "eager" else tf.function(function, specs, autograph=False))(*tensors)


def test_assertions_agree_with_tensorflow(oracle):
    def outcome(tf, name, value, mode):
        in_mode(tf, lambda x: getattr(tf.debugging, f"assert_{name}")(x, *CHECKS[name]), [value], mode)

    values = [1.0, [0.0, -1.0], [[np.nan]], [], [2]]
    assert_same_outcomes(oracle, outcome, lambda tf: [list(CHECKS), values, ["eager", "ranks"]])


def test_assert_shapes_agrees_with_tensorflow(oracle):
    def outcome(tf, shape, pattern, mode):
        def check(x, y):
            tf.debugging.assert_shapes([(x, ("N", 3)), (y, pattern)])

        in_mode(tf, check, [np.zeros((2, 3)), np.zeros(shape)], mode)

    shapes = [(), (2,), (2, 2), (4, 2, 3)]
    patterns = [(), "N", ("N", "N"), (..., "N", 3), ("*", "N"), (None, "."), ("N", ...), 3]
    assert_same_outcomes(oracle, outcome, lambda tf: [shapes, patterns, ["eager", "sizes", "ranks"]])


def test_assert_same_float_dtype():
    check = tf.debugging.assert_same_float_dtype
    assert (check(), check([tf.ones([], tf.float64), None])) == (tf.float32, tf.float64)
    with pytest.raises(ValueError, match="same type, got float16, float32"):
        check([tf.ones([])], tf.float16)
    with pytest.raises(ValueError, match="floating point"):
        check([tf.constant(1)])
