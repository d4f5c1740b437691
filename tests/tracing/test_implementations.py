"""Functions that declare themselves implementations of one thing, for different devices."""

import pytest

import everflow as tf


def implementation(function, device=None, api="scale"):
    preference = {} if device is None else {"api_preferred_device": device}
    return tf.function(function, experimental_attributes={"api_implements": api, **preference})


def call_and_offer(other):
    general = implementation(lambda x: x * 2)

    @tf.function
    def call(x):
        y = general(x)
        other.get_concrete_function(x).add_to_graph()
        return y + 1

    return float(call(tf.constant(1.0)))


@pytest.mark.parametrize(
    ("device", "api", "wanted"), [("CPU", "scale", 4), ("CPU", "another", 3), ("GPU", "scale", 3)]
)
def test_only_the_same_thing_for_the_cpu_replaces_a_call(device, api, wanted):
    assert call_and_offer(implementation(lambda x: x * 3, device, api)) == wanted


def test_one_for_another_device_is_traced_only_if_it_is_called():
    assert call_and_offer(implementation(lambda x: tf.raw_ops.NoSuchOp(x=x), "GPU")) == 3
    other = implementation(lambda x: x * 3, "GPU")
    assert float(tf.function(lambda x: other.get_concrete_function(x)(x))(tf.constant(1.0))) == 3
