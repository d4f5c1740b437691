import random

import pytest

import everflow as tf
from everflow._src.ops import strings_regex

PLAIN = [
    r"\s+",
    "[[:punct:]]",
    "<br />",
    "([?.!,¿])",
    "[^a-z ]+",
    r"a|ab|\.b+",
    r"[]\-]",
    r"\pL.",
    "é",
    r"\\",
]


@pytest.mark.parametrize("pattern", PLAIN)
def test_plain_patterns_replace_as_re2_does(pattern):
    assert strings_regex._plain(pattern.encode()) is not None
    rng = random.Random(0)
    pieces = [*"aab .,?]-\\Z9\n\v\t\0", "<br />", "é"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(60)]
    for rewrite, everywhere in [("", True), (r"\\n<\0>1", True), ("x", False)]:
        fast = tf.strings.regex_replace(texts, pattern, rewrite, everywhere)
        on_re2 = tf.strings.regex_replace(texts, f"(?:{pattern})", rewrite, everywhere)
        assert fast.numpy().tolist() == on_re2.numpy().tolist()


@pytest.mark.parametrize(
    "pattern", ["a*", "a+b", "(a+)+", "^a", "a|", "(?i)a", r"\x41", r"\b", "a+?", "a{2}"]
)
def test_what_may_backtrack_or_differ_stays_on_re2(pattern):
    assert strings_regex._plain(pattern.encode()) is None
