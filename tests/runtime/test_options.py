import tracemalloc

import pytest

import everflow as tf


def test_rewrites_are_noted_unless_they_change_results():
    optimizer = tf.config.optimizer
    optimizer.set_experimental_options({"remapping": False})
    with pytest.raises(NotImplementedError, match="debug_stripper"):
        optimizer.set_experimental_options({"debug_stripper": True})
    assert optimizer.get_experimental_options()["remapping"] is False
    optimizer.set_experimental_options({"remapping": None})
    assert not any(optimizer.get_experimental_options().values())


def test_memory_on_the_cpu():
    memory = tf.config.experimental
    tracemalloc.start()
    try:
        tf.range(1e6) * 2
        assert memory.get_memory_info("CPU:0")["peak"] > memory.get_memory_usage("CPU:0") + 4e6
        memory.reset_memory_stats("CPU:0")
        assert memory.get_memory_info("CPU:0")["peak"] < memory.get_memory_usage("CPU:0") + 1e6
    finally:
        tracemalloc.stop()
    with pytest.raises(ValueError, match="No device matches"):
        memory.get_memory_info("GPU:7")


def test_the_horizon():
    assert tf.compat.forward_compatible(2020, 1, 1)
    with tf.compat.forward_compatibility_horizon(2020, 1, 1):
        assert not tf.compat.forward_compatible(2020, 1, 1)


def compiled(tf):
    compile_ = tf.xla.experimental.compile
    return [
        compile_(lambda x: x + 1, [1.0]),
        compile_(lambda x, y: (x, y["a"] * 2), [1, {"a": 2}]),
        compile_(lambda x: {"a": [x]}, [3]),
    ]


def test_xla_compile():
    assert compiled(tf) == [[2], [1, 4], {"a": [3]}]


def test_xla_compile_in_tensorflow(oracle):
    assert oracle.run(compiled) == [[2], [1, 4], {"a": [3]}]
