import pytest

import everflow as tf
from support.modes import every_mode


@every_mode
def test_an_optional_holds_a_nest_or_nothing(mode):
    @mode
    def maybe(x):
        full = tf.experimental.Optional.from_value({"x": x, "name": ("a", None)})
        return tf.cond(x > 0, lambda: full, lambda: tf.experimental.Optional.empty(full.element_spec))

    present, absent = maybe(tf.constant(2)), maybe(tf.constant(0))
    assert present.has_value()
    assert present.get_value() == {"x": 2, "name": (b"a", None)}
    assert tf.OptionalSpec.from_value(absent) == tf.OptionalSpec(present.element_spec)
    assert not absent.has_value()
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not have a value"):
        absent.get_value()


@every_mode
def test_gradients_flow_through_an_optional(mode):
    def function(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            optional = tf.experimental.Optional.from_value((x * x, 3))
            y = optional.get_value()[0] * optional.get_value()[0]
        return tape.gradient(y, x)

    assert mode(function)(tf.constant(2.0)) == 32
