"""Each operator against NumPy on a matrix that is written down without it."""

import itertools

import numpy as np
import pytest
import scipy.linalg

import everflow as tf
from support.cases import floats

L = tf.linalg
POSITIVE = {"is_self_adjoint": True, "is_positive_definite": True}
FLAGS = list(itertools.product([False, True], repeat=2))


def values(*shape, seed=0):
    return floats(*shape, dtype=np.complex128, seed=seed)


def adjoint(a):
    return a.conj().mT


def each(function, *stacks, rank=2):
    """`function` of single vectors or matrices, over a batch of two."""
    return np.stack([function(*[x[i] if x.ndim > rank else x for x in stacks]) for i in range(2)])


def circulant(spectrum):
    units = np.eye(spectrum.size).reshape(-1, *spectrum.shape)
    return np.stack([np.fft.ifftn(np.fft.fftn(unit) * spectrum).ravel() for unit in units], -1)


def tridiagonal(bands):
    return np.diag(bands[0, :-1], 1) + np.diag(bands[1]) + np.diag(bands[2, 1:], -1)


A, B, C, D = values(2, 4, 4), values(2, 2), values(2, 2, 2), values(2, 4)
U, V, W, BANDS = values(4, 2), values(2, 4, 2), values(2), values(2, 3, 4)
GRID, CUBE, ORDER = values(2, 2, 2, seed=1), values(2, 2, 1, 2), np.array([[1, 2, 0, 3], [3, 0, 1, 2]])
GRAM, EYE = A @ adjoint(A), np.eye(4)
UNIT = D / np.linalg.norm(D, axis=-1, keepdims=True)


def full(t, x, **hints):
    return t.linalg.LinearOperatorFullMatrix(x, **hints)


def samples(t, given):
    """By name, an operator with a batch of two and its matrices. `given` makes a tensor of each array."""
    la, a, b, c, d = t.linalg, *map(given, (A, B, C, D))
    bands = given(BANDS)
    return {
        "full": lambda: (full(t, a), A),
        "positive": lambda: (full(t, given(GRAM), **POSITIVE), GRAM),
        "triangular": lambda: (la.LinearOperatorLowerTriangular(a), np.tril(A)),
        "diag": lambda: (la.LinearOperatorDiag(d), each(np.diag, D, rank=1)),
        "identity": lambda: (la.LinearOperatorIdentity(t.shape(d)[1], t.shape(d)[:1], d.dtype), EYE + 0 * A),
        "zeros": lambda: (la.LinearOperatorZeros(t.shape(d)[1], None, t.shape(d)[:1], d.dtype), 0 * A),
        "scaled": lambda: (la.LinearOperatorScaledIdentity(4, given(W)), W[:, None, None] * EYE),
        "adjoint": lambda: (la.LinearOperatorAdjoint(full(t, a)), adjoint(A)),
        "inversion": lambda: (la.LinearOperatorInversion(full(t, a)), np.linalg.inv(A)),
        "composition": lambda: (
            la.LinearOperatorComposition([full(t, a), la.LinearOperatorDiag(d[0])]),
            A * D[0],
        ),
        "kronecker": lambda: (la.LinearOperatorKronecker([full(t, b), full(t, c)]), each(np.kron, B, C)),
        "block_diag": lambda: (
            la.LinearOperatorBlockDiag([full(t, b), full(t, c)]),
            each(scipy.linalg.block_diag, B, C),
        ),
        "block_triangular": lambda: (
            la.LinearOperatorBlockLowerTriangular([[full(t, b)], [full(t, c), full(t, 2 * c)]]),
            each(lambda b, c: np.block([[b, 0 * b], [c, 2 * c]]), B, C),
        ),
        "circulant": lambda: (la.LinearOperatorCirculant(d, d.dtype), each(circulant, D, rank=1)),
        "circulant2d": lambda: (la.LinearOperatorCirculant2D(given(GRID), d.dtype), each(circulant, GRID)),
        "circulant3d": lambda: (la.LinearOperatorCirculant3D(given(CUBE), d.dtype), each(circulant, CUBE)),
        "toeplitz": lambda: (
            la.LinearOperatorToeplitz(d, d[::-1]),
            each(scipy.linalg.toeplitz, D, D[::-1], rank=1),
        ),
        "householder": lambda: (
            la.LinearOperatorHouseholder(d),
            EYE - 2 * UNIT[..., None] * UNIT[:, None].conj(),
        ),
        "permutation": lambda: (la.LinearOperatorPermutation(given(ORDER), d.dtype), EYE[ORDER] + 0j),
        "low_rank": lambda: (
            la.LinearOperatorLowRankUpdate(la.LinearOperatorDiag(d), given(U), given(W), given(V)),
            each(np.diag, D, rank=1) + U * W @ adjoint(V),
        ),
        "low_rank_positive": lambda: (
            la.LinearOperatorLowRankUpdate(la.LinearOperatorIdentity(4, dtype=d.dtype), given(V)),
            EYE + V @ adjoint(V),
        ),
        "tridiag": lambda: (la.LinearOperatorTridiag(bands), each(tridiagonal, BANDS)),
        "tridiag_listed": lambda: (
            la.LinearOperatorTridiag([bands[:, i] for i in range(3)], "sequence"),
            each(tridiagonal, BANDS),
        ),
    }


NAMES = list(samples(tf, tf.constant))
X = values(3, 1, 4, 4, seed=2)


def results(op, matrix, x):
    """Pairs of what the operator gives and what it should."""
    flip = lambda a, wanted: adjoint(a) if wanted else a  # noqa: E731
    pairs = [(op.matmul(x, *flags), flip(matrix, flags[0]) @ flip(X, flags[1])) for flags in FLAGS]
    pairs += [
        (op.shape_tensor(), [2, 4, 4]),
        (op.to_dense(), matrix),
        (op.H.to_dense(), adjoint(matrix)),
        (op.matvec(x[..., 0]), (matrix @ X)[..., 0]),
        (op.diag_part(), matrix.diagonal(0, 1, 2)),
        (op.trace(), matrix.trace(0, 1, 2)),
        (op.determinant(), np.linalg.det(matrix)),
        (op.add_to_tensor(x), matrix + X),
        (op[1].to_dense(), matrix[1]),
        (op[None, ::-1].to_dense(), matrix[None, ::-1]),
    ]
    if op.is_self_adjoint:
        pairs.append((tf.sort(tf.math.real(op.eigvals())), np.linalg.eigvalsh(matrix)))
    if op.is_self_adjoint and op.is_positive_definite:
        pairs.append((op.cholesky().to_dense(), np.linalg.cholesky(matrix)))
    if matrix.any():
        inverse = np.linalg.inv(matrix)
        pairs += [(op.solve(x, *flags), flip(inverse, flags[0]) @ flip(X, flags[1])) for flags in FLAGS]
        pairs += [
            (op.solvevec(x[..., 0], True), (adjoint(inverse) @ X)[..., 0]),
            (op.inverse().to_dense(), inverse),
            (op.log_abs_determinant(), np.linalg.slogdet(matrix)[1]),
            (op.cond(), np.linalg.cond(matrix)),
            ((op @ op).to_dense(), matrix @ matrix),
            (op.solve(op, adjoint=True).to_dense(), adjoint(inverse) @ matrix),
        ]
    return pairs


def assert_close(got, wanted, label=""):
    assert np.shape(got) == np.shape(wanted), label
    np.testing.assert_allclose(got, wanted, atol=1e-9, err_msg=str(label))


@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_its_matrix(name):
    op, matrix = samples(tf, tf.constant)[name]()
    assert op.shape == [2, 4, 4]
    for index, (got, wanted) in enumerate(results(op, matrix, tf.constant(X))):
        assert_close(got, wanted, index)


@pytest.mark.slow
@pytest.mark.parametrize("known", ["all", "rank", "nothing"])
@pytest.mark.parametrize("name", NAMES)
def test_agrees_when_traced(name, known):
    def given(array):
        shape = {"all": array.shape, "rank": [None] * array.ndim, "nothing": None}[known]
        return tf.compat.v1.placeholder_with_default(array, shape)

    wanted = []

    @tf.function(autograph=False)
    def run():
        got, wanted[:] = zip(*results(*samples(tf, given)[name](), given(X)), strict=True)
        assert known != "all" or [x.shape for x in got] == list(map(np.shape, wanted))
        return got

    for index, got in enumerate(run()):
        assert_close(got, wanted[index], index)


@pytest.mark.parametrize("name", NAMES)
def test_is_a_composite(name):
    op, matrix = samples(tf, tf.constant)[name]()
    rebuilt = tf.nest.pack_sequence_as(
        op, tf.nest.flatten(op, expand_composites=True), expand_composites=True
    )
    assert type(rebuilt) is type(op)
    assert not tf.is_tensor(op)
    passed = tf.function(lambda op: op, autograph=False)(rebuilt)
    assert_close(type(op)(**passed.parameters).to_dense(), matrix)


def test_loop_carries_an_operator():
    @tf.function
    def doubled(op):
        body = lambda i, op: (i + 1, L.LinearOperatorDiag(2 * op.diag))  # noqa: E731
        return tf.while_loop(lambda i, op: i < 3, body, (0, op))[1]

    assert_close(doubled(L.LinearOperatorDiag([1.0, 2.0])).diag, [8, 16])
    assert_close(doubled(L.LinearOperatorDiag([3.0, 4.0])).diag, [24, 32])
    assert doubled.experimental_get_tracing_count() == 1


def test_variables_are_read_at_each_use():
    diag = tf.Variable([1.0, 2.0])
    op = L.LinearOperatorKronecker([L.LinearOperatorDiag(diag), L.LinearOperatorIdentity(2)])
    traced = tf.function(lambda op: op.determinant())
    assert traced(op) == 4
    diag.assign([2.0, 3.0])
    with tf.GradientTape() as tape:
        determinant = traced(op)
    assert determinant == op.determinant() == 36
    assert_close(tape.gradient(determinant, diag), [36, 24])
    assert [variable is diag for variable in op.trainable_variables] == [True]


def test_gradient_for_an_operator_is_an_operator():
    op = L.LinearOperatorDiag([2.0, 3.0])
    with tf.GradientTape() as tape:
        tape.watch(op)
        determinant = op.determinant()
    assert_close(tape.gradient(determinant, op).diag, [3, 2])


def save_inverter(t, path):
    model = t.Module()
    model.invert = t.function(lambda op: op.inverse(), autograph=False)
    model.invert.get_concrete_function(t.linalg.LinearOperatorDiag([1.0, 2.0]))
    t.saved_model.save(model, path)


def run_inverter(t, path):
    return t.saved_model.load(path).invert(t.linalg.LinearOperatorDiag([4.0, 2.0])).diag.numpy().tolist()


def test_saved_functions_of_operators_open_both_ways(oracle, tmp_path):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    save_inverter(tf, ours)
    oracle.run(save_inverter, theirs)
    assert oracle.run(run_inverter, ours) == run_inverter(tf, theirs) == [0.25, 0.5]


def test_products_keep_structure_and_hints():
    diag = L.LinearOperatorDiag([[1.0, 2.0], [3.0, 4.0]], is_positive_definite=True)
    scaled = L.LinearOperatorScaledIdentity(2, [2.0, 3.0], is_positive_definite=True)
    triangle = L.LinearOperatorLowerTriangular([[-1.0, 9.0], [2.0, 3.0]], is_non_singular=True)
    for left, right, kind in [
        (diag, scaled, L.LinearOperatorDiag),
        (scaled, diag, L.LinearOperatorDiag),
        (scaled, scaled, L.LinearOperatorScaledIdentity),
        (diag, triangle, L.LinearOperatorLowerTriangular),
    ]:
        a, b = left.to_dense().numpy(), right.to_dense().numpy()
        for got, wanted in [(left @ right, a @ b), (left.solve(right), np.linalg.inv(a) @ b)]:
            assert type(got) is kind
            assert got.is_non_singular
            np.testing.assert_allclose(got.to_dense(), wanted, 1e-6)
    assert (diag @ scaled).is_positive_definite
    assert_close((triangle @ diag).tril, triangle.to_dense() @ diag.to_dense())
    assert diag @ L.LinearOperatorIdentity(2) is diag
    assert_close((triangle @ triangle.H).cholesky().tril, [[1, 0], [-2, 3]])


def test_oblong_parts():
    u, v = full(tf, U), full(tf, V.mT)
    kronecker = L.LinearOperatorKronecker([u, v, u])
    assert_close(kronecker.H.to_dense(), adjoint(each(lambda v: np.kron(np.kron(U, v), U), V.mT)))
    assert_close(kronecker.matvec(values(16)), kronecker.to_dense().numpy() @ values(16))
    assert_close((v @ u).determinant(), np.linalg.det(V.mT @ U))
    blocks = L.LinearOperatorBlockDiag([u, u], is_square=False)
    assert_close(blocks.matvec(values(8), adjoint=True), adjoint(scipy.linalg.block_diag(U, U)) @ values(8))
    assert (u @ full(tf, B)).is_square is False


def test_blocks_take_lists():
    op, matrix = samples(tf, tf.constant)["block_triangular"]()
    pieces = (D[:, :2], D[:, 2:])
    assert_close(np.concatenate(op.matvec(pieces), -1), (matrix @ D[..., None])[..., 0])
    assert_close(op.solvevec(op.matvec(pieces, True), True), pieces)
    pair = L.LinearOperatorBlockDiag([full(tf, [[2.0]]), full(tf, [[3.0]])])
    assert_close(pair.matvec([1.0, 2.0]), [2, 6])


def test_functions_of_linalg_take_operators():
    op = full(tf, GRAM, **POSITIVE)
    for function in (L.det, L.logdet, L.trace, L.diag_part, lambda a: L.diag_part(a, k=1)):
        assert_close(function(op), function(GRAM))
    for function in (L.inv, L.adjoint, L.cholesky):
        assert_close(function(op).to_dense(), function(GRAM))
    assert_close(tf.matmul(A, op, adjoint_a=True), adjoint(A) @ GRAM)
    assert_close(tf.matmul(op, A), GRAM @ A)
    assert_close(L.matvec(op, D), L.matvec(GRAM, D))
    assert_close(L.solve(op, A), np.linalg.solve(GRAM, A))
    with pytest.raises(ValueError, match="to_dense"):
        tf.exp(op)


def test_subclass_needs_only_shape_and_product():
    class Twice(L.LinearOperator):
        def __init__(
            self,
            matrix,
            is_non_singular=None,
            is_self_adjoint=None,
            is_positive_definite=None,
            is_square=None,
        ):
            self._matrix = matrix
            super().__init__(matrix.dtype, is_square=is_square, parameters={"matrix": matrix})

        def _shape(self):
            return self._matrix.shape

        def _matmul(self, x, adjoint=False, adjoint_arg=False):
            return 2 * tf.matmul(self._matrix, x, adjoint_a=adjoint, adjoint_b=adjoint_arg)

    op = Twice(tf.constant(A))
    assert (op.name, op.is_square, op.domain_dimension.value) == ("Twice", True, 4)
    assert_close(tf.function(lambda op: op.solve(X))(op), np.linalg.solve(2 * A, X))
    with pytest.raises(NotImplementedError, match="indexed"):
        op[0]


@pytest.mark.parametrize(
    ("make", "passes"),
    [
        (lambda: L.LinearOperatorDiag([1.0, -1.0]), (True, True, False)),
        (lambda: L.LinearOperatorDiag([1j, 0]), (False, False, False)),
        (lambda: L.LinearOperatorCirculant([1 + 1j, 2]), (True, False, True)),
        (lambda: full(tf, [[1.0, 1.0], [1.0, 1.0]], is_self_adjoint=True), (False, True, False)),
        (lambda: full(tf, [[2.0, 1.0], [0.0, 2.0]], is_self_adjoint=True), (True, False, True)),
        (
            lambda: L.LinearOperatorBlockDiag([L.LinearOperatorIdentity(1), L.LinearOperatorZeros(1)]),
            (False, True, False),
        ),
    ],
)
def test_assertions(make, passes):
    op = make()
    checks = (op.assert_non_singular, op.assert_self_adjoint, op.assert_positive_definite)
    for check, holds in zip(checks, passes, strict=True):
        if holds:
            check()
        else:
            with pytest.raises(tf.errors.InvalidArgumentError):
                check()


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: L.LinearOperatorDiag([1.0], is_self_adjoint=False), ValueError, "always self-adjoint"),
        (
            lambda: full(tf, A, is_positive_definite=True, is_non_singular=False),
            ValueError,
            "always non-singular",
        ),
        (lambda: L.LinearOperatorDiag(1.0), ValueError, "at least 1 dim"),
        (lambda: full(tf, [[1]]), TypeError, "int32"),
        (lambda: L.LinearOperatorIdentity(-1), ValueError, "non-negative"),
        (lambda: L.LinearOperatorIdentity(tf.Variable(1)), TypeError, "variable"),
        (lambda: L.LinearOperatorZeros(2, 3), ValueError, "is_square"),
        (lambda: L.LinearOperatorPermutation([0, 0]), ValueError, "unique"),
        (lambda: L.LinearOperatorKronecker([]), ValueError, "non-empty"),
        (lambda: L.LinearOperatorComposition([full(tf, A), full(tf, [[1.0]])]), TypeError, "same dtype"),
        (
            lambda: L.LinearOperatorBlockLowerTriangular([[full(tf, B)], [full(tf, U), full(tf, B)]]),
            ValueError,
            "dimensions",
        ),
        (lambda: full(tf, A) @ full(tf, B), ValueError, "incompatible"),
        (lambda: full(tf, A) @ B, ValueError, "not compatible"),
        (lambda: full(tf, A) @ A.real, TypeError, "dtype"),
        (lambda: full(tf, U).solve(A), NotImplementedError, "square"),
        (lambda: full(tf, A).cholesky(), ValueError, "positive definite"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()


def outline(t):
    def of(op):
        hints = [op.is_non_singular, op.is_self_adjoint, op.is_positive_definite, op.is_square]
        return [
            type(op).__name__,
            op.name,
            hints,
            sorted(op.parameters),
            sorted(op._type_spec._component_specs),
        ]

    operators = {name: make()[0] for name, make in samples(t, t.constant).items()}
    # TensorFlow calls the inverse of any scaled identity self-adjoint, even of a complex one.
    return {
        name: [of(op), of(op.H), of(op @ op), None if name in ("zeros", "scaled") else of(op.inverse())]
        for name, op in operators.items()
    }


def test_classes_names_and_hints_are_tensorflows(oracle):
    theirs = oracle.run(outline)
    assert {name: (ours, theirs[name]) for name, ours in outline(tf).items() if ours != theirs[name]} == {}
