"""Feeding a variable, which is how optimisers outside the graph try out values."""

import pytest

import everflow


def feed_a_variable(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        w = v1.Variable([1.0, 2.0], use_resource=False)
        _, power = tf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x * w), (0, tf.ones(2)))
        fetches = [w * 2, tf.gather(w, 1), power, tf.gradients(power, w)[0]]
        fetches.append(tf.cond(v1.placeholder_with_default(True, []), lambda: w + 1, lambda: -w))
        before_initializing = session.run(fetches, {w: [3.0, 4.0]})
        session.run(w.initializer)
        runs = before_initializing, session.run(fetches, {w: [3.0, 4.0]}), session.run(fetches[:1])
        return [[value.tolist() for value in run] for run in runs]


EXPECTED = [*[[[6, 8], 4, [9, 16], [6, 8], [4, 5]]] * 2, [[2, 4]]]


def test_every_read_gives_the_fed_value():
    assert feed_a_variable(everflow) == EXPECTED


def test_so_it_is_with_the_reference_variables_of_tensorflow(oracle):
    assert oracle.run(feed_a_variable) == EXPECTED


def test_an_update_reaches_the_variable_itself():
    with everflow.Graph().as_default(), everflow.compat.v1.Session() as session:
        step = everflow.Variable(1.0)
        session.run(step.initializer)
        assert session.run(step.assign_add(step / 10), {step: 5.0}) == pytest.approx(1.5)
        assert session.run(step) == pytest.approx(1.5)
