import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import everflow as tf
from everflow._src.core import config
from everflow._src.kernels import matmul, native, panels

sides = st.sampled_from([1, 3, 8, 14, 15, 16, 17, 33, 64, 100, 131, 400, 1100])


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from([(), (1,), (2, 3)]), sides, sides, sides, st.booleans(), st.booleans())
def test_products_equal_numpys(leading, rows, depth, columns, flip_a, flip_b):
    a, b = whole_numbers(*leading, rows, depth), whole_numbers(*leading, depth, columns)
    left, right = a.mT if flip_a else a, b.mT if flip_b else b
    plan = matmul.product(left.shape, right.shape, flip_a, flip_b)
    np.testing.assert_array_equal(native.run(plan, left, right), a @ b, strict=True)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(sides, sides, sides, st.integers(0, 3))
def test_products_with_packed_panels_equal_numpys(rows, depth, columns, skipped_panels):
    first = skipped_panels * panels.width()
    a, b = whole_numbers(rows, depth), whole_numbers(depth, first + columns + 5)
    packed = panels.packed(np, b)
    plan = panels.product(a.shape, packed.shape, range(first, first + columns))
    np.testing.assert_array_equal(native.run(plan, a, packed), a @ b[:, first:-5], strict=True)


@pytest.mark.parametrize("sizes", [(1301, 530, 270), (701, 70, 515), (250, 1700, 130), (140, 300, 700)])
@pytest.mark.parametrize(("flip_a", "flip_b"), [(False, False), (False, True), (True, False)])
def test_a_product_of_many_blocks_has_the_same_bits_on_any_number_of_threads(
    sizes, flip_a, flip_b, monkeypatch
):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal(sizes[:2], np.float32), rng.standard_normal(sizes[1:], np.float32)
    left, right = a.T if flip_a else a, b.T if flip_b else b
    results = []
    for threads in (1, 2, 5):
        monkeypatch.setattr(config, "intra_op_threads", lambda threads=threads: threads)
        results.append(native.run(matmul.product(left.shape, right.shape, flip_a, flip_b), left, right))
        np.testing.assert_array_equal(results[-1], results[0])
    np.testing.assert_allclose(results[0], a.astype(float) @ b, atol=1e-3)


def test_large_eager_products_take_any_view():
    a, b = whole_numbers(3, 200, 260), whole_numbers(3, 130, 90)
    for left, right in (
        (a[:, ::-1, ::2], b),
        (a[0, :, :130], b[1]),
        (np.broadcast_to(a[0, :, :130], (3, 200, 130)), b),
    ):
        np.testing.assert_array_equal(matmul.multiply(left, right, False, False), left @ right)
        np.testing.assert_array_equal(matmul.multiply(right, left, True, True), (left @ right).mT)
    np.testing.assert_array_equal(tf.matmul(a, a, transpose_b=True), a @ a.mT)


def test_a_result_that_threads_share_starts_a_cache_line():
    a = whole_numbers(200, 200)
    products = [matmul.multiply(a[:rows], a, False, False) for rows in range(190, 200)]
    assert [product.ctypes.data % 64 for product in products] == [0] * 10
    np.testing.assert_array_equal(products[0], a[:190] @ a, strict=True)
