"""Products whose axes lie in any order: the plans, `einsum` on them, and the transposes folded into them."""

import itertools
import random

import numpy as np
import pytest

import everflow as tf
from everflow._src.kernels import contraction, ffi, native
from everflow._src.kernels.contraction import Terms


def numbers(*shape):
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(np.float32)


def random_terms(rng):
    groups, rows, columns, depth = (
        letters[: rng.randint(least, 2)] for letters, least in (("ab", 0), ("cd", 1), ("ef", 1), ("gh", 1))
    )
    terms = groups + rows + depth, groups + depth + columns, groups + rows + columns
    return Terms(*("".join(rng.sample(term, len(term))) if rng.random() < 0.7 else term for term in terms))


def test_plans_equal_numpys_einsum():
    rng, planned = random.Random(0), 0
    for _ in range(600):
        terms = random_terms(rng)
        sizes = {letter: rng.choice([1, 2, 4, 5, 8]) for letter in "abcdefgh"}
        sizes[rng.choice("ceg")] = rng.choice([17, 70, 130])
        first, second = (numbers(*map(sizes.get, term)) for term in terms[:2])
        if plan := contraction.plan_if_quicker(terms, first.shape, second.shape):
            planned += 1
            expected = np.einsum("{},{}->{}".format(*terms), first, second, optimize=True)
            np.testing.assert_array_equal(
                native.run(plan, first, second).ravel(), expected.ravel(), str(terms)
            )
    assert planned > 150


# Each equation, its operands' shapes, and whether the tuned kernel takes it.
EQUATIONS = [
    ("abc,cde->abde", (4, 33, 64), (64, 4, 16), True),
    ("aecd,abcd->acbe", (3, 40, 4, 16), (3, 50, 4, 16), True),
    ("acbe,aecd->abcd", (3, 4, 50, 40), (3, 40, 4, 16), True),
    ("abcd,cde->abe", (4, 33, 4, 16), (4, 16, 64), True),
    ("abc,abd->dc", (40, 60, 20), (40, 60, 9), True),
    ("...ik,...kj", (2, 3, 40, 50), (2, 3, 50, 30), True),
    ("...k,kj->...j", (2, 3, 40, 50), (50, 30), True),
    ("...ik,...kj", (2, 3, 40, 50), (1, 3, 50, 30), False),
    ("...ik,...kj", (3, 3, 40, 50), (3, 50, 30), False),
    ("iik,kj->ij", (70, 70, 70), (70, 70), False),
    ("aik,kj->ij", (5, 70, 70), (70, 70), False),
    ("ika,kja->ija", (40, 40, 8), (40, 40, 8), False),
]


@pytest.mark.parametrize(("equation", "first", "second", "is_tuned"), EQUATIONS)
def test_large_einsums(equation, first, second, is_tuned, plans):
    x, y = numbers(*first), numbers(*second)
    expected = np.einsum(equation, x, y)
    np.testing.assert_array_equal(tf.einsum(equation, x, y), expected, strict=True)
    np.testing.assert_array_equal(tf.function(tf.einsum, jit_compile=True)(equation, x, y), expected)
    assert bool(plans) == is_tuned


@pytest.fixture
def plans(monkeypatch):
    """The plans that are lowered."""
    monkeypatch.setenv("EVERFLOW_CACHE_MAX_BYTES", "0")
    seen, call = [], ffi.call
    monkeypatch.setattr(ffi, "call", lambda plan, *inputs: seen.append(plan) or call(plan, *inputs))
    return seen


def test_heads_are_read_and_written_in_place(plans):
    def attend(weights, values, bias):
        mixed = weights @ tf.transpose(values, [0, 2, 1, 3]) / 2
        return tf.nn.relu(tf.transpose(mixed, [0, 2, 1, 3]) + bias)

    inputs = numbers(2, 3, 9, 7), numbers(2, 7, 3, 5), numbers(5)
    np.testing.assert_array_equal(tf.function(attend, jit_compile=True)(*inputs), attend(*inputs))
    assert plans[-1].input_shapes == tuple(x.shape for x in inputs)


def test_products_between_any_transposes():
    orders = list(itertools.permutations(range(4)))
    rng = random.Random(1)
    cases = [(order, *rng.choices(orders, k=2), rng.random() < 0.5, rng.random() < 0.5) for order in orders]
    cases.append(((0, 2, 1, -1), (0, -2, 1, 3), (0, 2, -3, 3), False, True))

    def products(x, y, bias):
        return [
            tf.transpose(tf.matmul(tf.transpose(x, first), tf.transpose(y, second), *flips), last) + bias
            for first, second, last, *flips in cases
        ]

    inputs = numbers(5, 5, 5, 5), numbers(5, 5, 5, 6)[..., :5], numbers(5)
    np.testing.assert_array_equal(tf.function(products, jit_compile=True)(*inputs), products(*inputs))
