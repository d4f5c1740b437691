import collections
import logging
import sys

import numpy as np
import pytest

import everflow as tf
from support.outcomes import assert_same_outcomes


def test_print_summarises_tensors_inside_nests(capsys):
    tf.print("{} is", {"a": [tf.range(8), None], "b": tf.Variable(1 / 3)}, tf.constant("s\n"), 2)
    tf.print(tf.constant("plain"), output_stream=sys.stdout, end="!")
    assert capsys.readouterr() == (
        "plain!",
        "{} is {'a': [[0 1 2 ... 5 6 7], None], 'b': 0.333333343} \"s\\n\" 2\n",
    )


@pytest.mark.parametrize("jit_compile", [None, True])
def test_a_function_prints_in_order_on_every_call(capsys, jit_compile):
    total = tf.Variable(0)

    @tf.function(jit_compile=jit_compile)
    def step():
        tf.print("before", total, sep="=")
        total.assign_add(2)
        tf.print("after", total, sep="=")

    step()
    step()
    assert capsys.readouterr().err.split() == ["before=0", "after=2", "before=2", "after=4"]


def test_print_to_a_log(caplog):
    tf.get_logger().addHandler(caplog.handler)
    try:
        tf.print("x", tf.ones([1]), output_stream=logging.error)
    finally:
        tf.get_logger().removeHandler(caplog.handler)
    assert (caplog.records[0].levelname, caplog.messages[0]) == ("ERROR", "x [1]")


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="flush"):
        tf.print(1, flush=True)
    with pytest.raises(ValueError, match=r"Unsupported output stream 'out\.txt'"):
        tf.print(1, output_stream="out.txt")
    with pytest.raises(ValueError, match="2 placeholders"):
        tf.strings.format("{} {}", [1])


def printed(tf, path):
    point = collections.namedtuple("Point", "x y")
    cube = tf.reshape(tf.range(64), [4, 4, 4])
    for items in ([], [cube, np.ones(2)], [point(cube[0, 0], "{}"), (1.5, b"b")], [tf.constant(["a"])]):
        tf.print(*items, summarize=1, output_stream=f"file://{path}")
    with open(path) as file:
        return file.read()


def test_print_appends_to_a_file(tmp_path):
    assert printed(tf, tmp_path / "out").endswith("Point(x=[0 ... 3], y='{}') (1.5, b'b')\n[\"a\"]\n")


def test_print_agrees_with_tensorflow(oracle, tmp_path):
    assert printed(tf, str(tmp_path / "ours")) == oracle.run(printed, str(tmp_path / "theirs"))


def samples(tf):
    numbers = [1, 0.1, 1 / 3, 1e-5, 123456789, 1e10, -0.0, np.inf, np.nan, 1e-30]
    tensors = [tf.cast(np.array(numbers), kind) for kind in (tf.float16, tf.bfloat16, tf.float32, tf.float64)]
    tensors += [tf.zeros(shape, tf.int8) for shape in ([], [0], [2, 0], [0, 2], [3, 3, 3], [2, 1, 2, 1])]
    return tensors + [tf.constant(value) for value in ([True, False], [1j], b"a\"'\n\t\\\0\x7f\xff", ["é"])]


def test_format_agrees_with_tensorflow(oracle):
    assert_same_outcomes(
        oracle,
        lambda tf, index, summarize: tf.strings.format(
            "<{}>", samples(tf)[index], summarize=summarize
        ).numpy(),
        lambda tf: [range(len(samples(tf))), [-1, 1, 3]],
    )
