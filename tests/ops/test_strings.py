import numpy as np
import pytest

import everflow as tf
from support.outcomes import assert_same_outcomes


def hashes(tf, lengths):
    texts = [bytes((7 * i + length) % 256 for i in range(length)) for length in lengths]
    return tf.strings.to_hash_bucket_fast(texts, 2**63 - 1).numpy().tolist()


def test_hashes_of_every_length_class():
    assert hashes(tf, [0, 3, 7, 16, 32, 64, 65, 128, 200]) == [
        1936946117179621456,
        4662423180930907492,
        8010051901585887497,
        663651183927826905,
        3992320350721670009,
        1859692024977922285,
        444801980686921533,
        6615484076916436426,
        202520530910294351,
    ]


def test_hashes_agree_with_tensorflow(oracle):
    assert hashes(tf, range(300)) == oracle.run(hashes, range(300))


def test_to_number_rounds_once():
    just_above_a_tie = "1.00000005960464477539062500001"
    assert tf.strings.to_number(just_above_a_tie).numpy() == np.nextafter(np.float32(1), np.float32(2))


@pytest.mark.parametrize("text", ["", "1_0", "1 2", "\u0661", "9" * 5000, "2147483648"])
def test_to_number_refuses_what_is_no_int32(text):
    with pytest.raises(tf.errors.InvalidArgumentError, match="is not a number of type int32"):
        tf.strings.to_number(["1", text], tf.int32)


def test_empty_matches_fall_between_characters():
    replaced = tf.strings.regex_replace(["baaac", "é", ""], "a*", "-").numpy()
    assert [text.decode() for text in replaced] == ["-b-c-", "-é-", "-"]


def test_to_number_agrees_with_tensorflow(oracle):
    texts = [" 1.5 ", "1e3", "-inf", "nan", "0x10", "+2", ".5", "5.", "1e50", "Infinity", "1e-60", "0x1p-1"]
    texts += ["", "1_0", "1f", "+-1", "-0", "007", "2147483648", "-1", "18446744073709551615", "\t3\n", "1e"]
    assert_same_outcomes(
        oracle,
        lambda tf, text, dtype: tf.strings.to_number(text, dtype).numpy(),
        lambda tf: [texts, [tf.float32, tf.float64, tf.int32, tf.int64, tf.uint32, tf.uint64, tf.float16]],
    )


def test_as_string_agrees_with_tensorflow(oracle):
    assert_same_outcomes(
        oracle,
        lambda tf, value, style, width, fill: (
            tf.as_string(value, width=width, fill=fill, **style).numpy().tolist()
        ),
        lambda tf: [
            [[1.5, -1 / 3, 1e9, np.inf, np.nan], [1, -20], np.uint8([3]), [True], ["a"], [1 - 2j]],
            [{}, {"precision": 0}, {"scientific": True}, {"shortest": True, "precision": 3}],
            [-1, 12],
            ["", " ", "+", "-", "0", "#", "x"],
        ],
    )


def test_regex_replace_agrees_with_tensorflow(oracle):
    assert_same_outcomes(
        oracle,
        lambda tf, *row: (
            tf.strings.regex_replace(["", "baaac", "é a.b", b"a\xff\x80"], *row).numpy().tolist()
        ),
        lambda tf: [
            ["", "a*", "(a)(x)?", "^.", "$", r"\b", "a|", "[[:punct:]]", "(?i)É", "("],
            ["", "-", r"[\0\1\2\\]", r"x\ny", "\\"],
            [True, False],
        ],
    )


def test_substr_agrees_with_tensorflow(oracle):
    assert_same_outcomes(
        oracle,
        lambda tf, *row: tf.strings.substr(*row).numpy(),
        lambda tf: [["", "héllo"], [-7, -6, -5, -2, 0, 2, 5, 6, 7], [-1, 0, 2, 9], ["BYTE", "UTF8_CHAR"]],
    )


def test_decode_raw_agrees_with_tensorflow(oracle):
    assert_same_outcomes(
        oracle,
        lambda tf, *row: tf.io.decode_raw(*row).numpy(),
        lambda tf: [
            [b"?@AB?@AC", [b""], [b"abc", b"abcdefghi"]],
            [tf.uint8, tf.int32, tf.float32, tf.bfloat16, tf.complex64, tf.uint32],
            [True, False],
            [None, 0, 3, 8],
        ],
    )
