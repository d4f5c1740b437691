import pathlib

import pytest

import everflow as tf
from support.outcomes import assert_same_outcomes


def test_conversions():
    assert tf.compat.as_bytes("é") == b"\xc3\xa9"
    assert tf.compat.as_str(b"\xe9", "latin-1") == "é"
    assert tf.compat.path_to_str(pathlib.PurePosixPath("a/b")) == "a/b"
    with pytest.raises(TypeError, match="got 3"):
        tf.compat.as_text(3)


def test_conversions_match_tensorflow(oracle):
    names = ["as_bytes", "as_text", "as_str", "as_str_any", "path_to_str"]
    values = ["é", b"\xc3\xa9", b"\xff", bytearray(b"a"), 3, None, pathlib.PurePosixPath("a/b")]
    assert_same_outcomes(oracle, lambda tf, name, x: getattr(tf.compat, name)(x), lambda tf: [names, values])
