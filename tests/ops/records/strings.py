import numpy as np

from support.cases import Case, floats, ints, strings

WORDS = strings([[" Héllo ", "a,b", "x"], ["ÀB\t", "12", "straße"]])
INVALID = "InvalidArgumentError"


def host(name, function, *inputs, **options):
    return Case(name, function, *inputs, gradient=0, compiles=False, **options)


CASES = [
    host("length", lambda tf, x: [tf.strings.length(x), tf.strings.length(x, "UTF8_CHAR")], WORDS),
    host("lower", lambda tf, x: [tf.strings.lower(x), tf.strings.lower(x, "utf-8")], WORDS),
    host("upper", lambda tf, x: [tf.strings.upper(x), tf.strings.upper(x, "utf-8")], WORDS),
    host("strip", lambda tf, x: tf.strings.strip(x), WORDS, bad=[(ints(2), INVALID)]),
    host("hash", lambda tf, x: tf.strings.to_hash_bucket_fast(x, 1000), WORDS),
    host(
        "join",
        lambda tf, x, y: tf.strings.join([x, y, x], "-"),
        WORDS,
        strings("!"),
        bad=[((WORDS, strings(["a", "b", "c"])), INVALID)],
    ),
    host("reduce_join", lambda tf, x: tf.strings.reduce_join(x, separator="/"), WORDS),
    host(
        "reduce_join_axes",
        lambda tf, x: [tf.strings.reduce_join(x, [0, -1], True), tf.strings.reduce_join(x, 1)],
        WORDS,
        bad=[(strings("a"), "OutOfRangeError")],
    ),
    host(
        "substr", lambda tf, x: tf.strings.substr(x, 1, 2, "UTF8_CHAR"), WORDS, bad=[(strings([""]), INVALID)]
    ),
    host("substr_each", lambda tf, x: tf.strings.substr(x, [-2, 0, 1], [5, 1, -1]), WORDS, vectorizes=False),
    host("regex_replace", lambda tf, x: tf.strings.regex_replace(x, r"(\pL)\pL", r"<\1>"), WORDS),
    host(
        "regex_full_match",
        lambda tf, x, pattern: tf.strings.regex_full_match(x, pattern),
        WORDS,
        strings("[[:digit:]]+|x"),
        bad=[((WORDS, strings("(")), INVALID), ((WORDS, WORDS), INVALID)],
        vectorizes=False,
    ),
    host("as_string", lambda tf, x: tf.strings.as_string(x, precision=2, width=7, fill="0"), floats(2, 2)),
    host("format", lambda tf, x: tf.strings.format("x={}", x, summarize=1), floats(3, 4), vectorizes=False),
    host(
        "to_number", lambda tf, x: tf.strings.to_number(x), strings(["1.5", " -2e3"]), bad=[(WORDS, INVALID)]
    ),
    host(
        "decode_raw",
        lambda tf, x: tf.io.decode_raw(x, tf.int16, little_endian=False),
        strings(["abcd", "efgh"]),
        bad=[(strings(["abc"]), INVALID), (strings(["ab", "abcd"]), INVALID)],
        dynamic=True,
    ),
    host("decode_padded_raw", lambda tf, x: tf.io.decode_raw(x, tf.uint16, fixed_length=4), WORDS),
    host("encode_base64", lambda tf, x: [tf.io.encode_base64(x), tf.io.encode_base64(x, True)], WORDS),
    host(
        "decode_base64",
        lambda tf, x: tf.io.decode_base64(x),
        strings(["YQ", "YQ==", "-_8", ""]),
        bad=[(strings("YQ="), INVALID), (strings("+/8"), INVALID), (strings("Y"), INVALID)],
    ),
    host("empty", lambda tf, x: tf.strings.to_number(tf.strings.as_string(x)), np.zeros((0, 2), np.int32)),
]
