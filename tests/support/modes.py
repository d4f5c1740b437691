"""Running one function eagerly, traced and compiled."""

import pytest

import everflow as tf

MODES = {
    "eager": lambda function: function,
    "traced": tf.function,
    "compiled": lambda function: tf.function(function, jit_compile=True),
}

every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES.keys())
"""Gives a test the argument `mode`, a decorator."""
