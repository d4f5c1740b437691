"""Linear algebra and transforms that a record cannot cover, mostly against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
from numpy.testing import assert_allclose

import everflow as tf
from support.cases import floats

REAL = floats(3, 4, 5, dtype=np.float64)
WAVES = floats(3, 4, 5, dtype=np.complex128)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
@pytest.mark.parametrize(
    ("lengths", "axes", "norm"), [(None, None, None), ([4, 3], [0, -1], "ortho"), (None, [2, 0], "forward")]
)
def test_transforms_over_any_axes(name, lengths, axes, norm):
    x = REAL if name == "rfftn" else WAVES
    wanted = getattr(np.fft, name)(x, lengths, axes, norm)
    assert_allclose(getattr(tf.signal, f"{name}d")(tf.constant(x), lengths, axes, norm), wanted, atol=1e-12)
    if lengths:
        stored = getattr(tf.raw_ops, f"{name}d".upper())
        types = {"rfftn": {"Tcomplex": tf.complex128}, "irfftn": {"Treal": tf.float64}}.get(name, {})
        got = stored(input=tf.constant(x), fft_length=lengths, axes=axes, **types)
        assert_allclose(got, getattr(np.fft, name)(x, lengths, axes), atol=1e-12)


def test_transforms_with_unknown_rank():
    @tf.function(input_signature=[tf.TensorSpec(None, tf.float64)])
    def transforms(x):
        return tf.signal.rfft2d(x, [3, 6]), tf.signal.dct(x, 3, n=7), tf.signal.fftshift(x)

    wanted = np.fft.rfft2(REAL, [3, 6]), scipy.fft.dct(REAL, 3, 7), np.fft.fftshift(REAL)
    for got, want in zip(transforms(REAL), wanted, strict=True):
        assert_allclose(got, want, atol=1e-12)


def test_fft_keeps_double_precision():
    assert_allclose(tf.signal.fft2d(WAVES), np.fft.fft2(WAVES), atol=1e-12)


def test_complex_gradients_of_tridiagonal_solve_and_sqrtm():
    def function(x):
        return tf.linalg.tridiagonal_solve(x, tf.linalg.sqrtm(x))

    assert_allclose(*tf.test.compute_gradient(function, [WAVES[0, :3, :3] + 4], 1e-6), atol=1e-6)


def test_nth_element():
    x = tf.constant([[3.0, 1.0, 3.0, 7.0], [4.0, 2.0, 0.0, 9.0]])
    with tf.GradientTape() as tape:
        tape.watch(x)
        second = tf.raw_ops.NthElement(input=x, n=1, reverse=True)
    assert_allclose(second, [3, 4])
    assert_allclose(tape.gradient(second, x), [[0.5, 0, 0.5, 0], [1, 0, 0, 0]])


def test_gradient_of_real_transforms_in_3d():
    def round_trip(x):
        return tf.signal.irfft3d(tf.signal.rfft3d(x, [2, 3, 3]) * (1 + 2j), [2, 2, 4])

    assert_allclose(*tf.test.compute_gradient(round_trip, [REAL[:2, :2, :4]]), atol=1e-8)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.complex128, 1e-11)])
def test_expm_at_every_scale(dtype, tolerance):
    x = floats(4, 3, 3, dtype=dtype) * np.float32([0, 1e-3, 1, 12])[:, None, None]
    wanted = scipy.linalg.expm(x.astype(np.complex128))
    x[0, 0, 0] = np.inf
    got = tf.linalg.expm(x).numpy()
    assert np.isnan(got[0]).all()
    for ours, theirs in zip(got[1:], wanted[1:], strict=True):
        assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())


def test_sqrtm_is_nan_only_where_no_real_root_exists():
    got = tf.linalg.sqrtm([[[-1.0, 0], [0, 4]], [[0, -2], [2, 0]]])
    assert_allclose(got, [np.full((2, 2), np.nan), [[1, -1], [1, 1]]], 1e-6)


def test_tridiagonal_systems_of_a_batch_do_not_affect_each_other():
    bands = np.float32([[[1, 0], [2, 2], [0, 1]]] * 3)
    bands[1, 1, 0] = np.nan
    got = tf.linalg.tridiagonal_solve(bands, np.full((3, 2), 3, np.float32))
    assert_allclose(got, [[1, 1], [np.nan, np.nan], [1, 1]])
    perturbed = tf.linalg.tridiagonal_solve(tf.ones([3, 2]), [1.0, 0.0], perturb_singular=True).numpy()
    assert_allclose(perturbed / perturbed[0], [1, -1], 1e-5)  # the null vector


def test_eigh_tridiagonal():
    alpha, beta = REAL[0, 0] + 0j, WAVES[0, 0, :4]
    matrix = np.diag(alpha) + np.diag(beta, 1) + np.diag(beta.conj(), -1)
    every = np.linalg.eigvalsh(matrix)
    assert_allclose(tf.linalg.eigh_tridiagonal(alpha, beta), every)
    assert_allclose(
        tf.linalg.eigh_tridiagonal(alpha, beta, select="v", select_range=every[[1, 3]]), every[1:4]
    )
    values, vectors = tf.linalg.eigh_tridiagonal(alpha, beta, False, "i", (2, 3))
    assert_allclose(values, every[2:4])
    assert_allclose(matrix @ vectors.numpy(), vectors.numpy() * every[2:4])


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_conjugate_gradient(wrap):
    matrices = WAVES @ WAVES.conj().mT + np.eye(4)
    matrices[0] = np.eye(4)  # solved in one step, before the others
    operator = tf.linalg.LinearOperatorFullMatrix(matrices, is_self_adjoint=True, is_positive_definite=True)
    jacobi, rhs = tf.linalg.LinearOperatorDiag(1 / operator.diag_part()), WAVES[0, :, 0]
    state = wrap(lambda: tf.linalg.experimental.conjugate_gradient(operator, rhs, jacobi, tol=1e-10))()
    assert state.i == 4
    assert_allclose(state.x, np.linalg.solve(matrices, rhs))


def test_gradient_of_cumulative_logsumexp_past_infinities():
    x = tf.constant([-np.inf, 0.0, 0.0, 5.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        last = tf.math.cumulative_logsumexp(x, exclusive=True)[-1]
    assert_allclose(tape.gradient(last, x), [0, 0.5, 0.5, 0], atol=1e-6)


def approximate_tops(tf):
    x = tf.constant(floats(700, 2))

    def compiled(function, *args, **kwargs):  # outside XLA, TensorFlow has only the simplest case
        return tf.function(lambda x: function(x, *args, **kwargs), autograph=False, jit_compile=True)(x)

    results = [compiled(tf.math.approx_max_k, 3, 0), compiled(tf.nn.approx_min_k, 1)]
    options = [(1, 0.95), (3, 0.9), (3, 1.0), (9, 0.95), (9, 0.95, 3000)]
    shapes = [
        compiled(tf.math.approx_max_k, k, 0, *more, aggregate_to_topk=False)[0].shape.as_list()
        for k, *more in options
    ]
    return [[part.numpy().tolist() for part in pair] for pair in results], shapes


def test_approximate_top_k(oracle):
    assert approximate_tops(tf) == oracle.run(approximate_tops)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: tf.signal.dct([1.0], 1), ValueError, "too short"),
        (lambda: tf.signal.dct([1.0, 2.0], 1, norm="ortho"), ValueError, "norm"),
        (lambda: tf.signal.dct([[1.0]], axis=0), NotImplementedError, "axis"),
        (lambda: tf.signal.mdct(REAL, 6), ValueError, "multiple of 4"),
        (lambda: tf.signal.fftnd(WAVES, [2], [0, 1]), ValueError, "fft_length"),
        (lambda: tf.signal.linear_to_mel_weight_matrix(sample_rate=4000), ValueError, "sample_rate / 2"),
        (lambda: tf.math.sobol_sample(0, 1), tf.errors.InvalidArgumentError, "dim"),
        (lambda: tf.linalg.lu_solve(REAL[0, :, :4], [0, 1, 2, 3], REAL[0].T), ValueError, "rows"),
        (
            lambda: tf.linalg.eigh_tridiagonal([1.0, 2.0], [1.0], select="i", select_range=(1, 0)),
            tf.errors.InvalidArgumentError,
            "empty",
        ),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
