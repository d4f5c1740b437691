import numpy as np

from support.cases import Case, floats

LABELS, LABEL_LENGTHS, FRAMES = np.int32([[1, 1, 2], [2, 0, 0], [0, 0, 0]]), [3, 1, 0], [5, 3, 4]
ALPHAS = np.float32([0.3, 1.0, 1.2, 7.0])


def _gamma(tf, alpha):
    return tf.random.stateless_gamma([40, 4], [3, 4], alpha, 2.0, alpha.dtype)


def _decoded(tf, x):
    return [tf.nn.ctc_greedy_decoder(x, FRAMES), tf.nn.ctc_greedy_decoder(x, FRAMES, False, 0)]


def _safe_lookups(tf, table):
    ids = tf.sparse.from_dense([[[1, -1, 2], [0, 0, 0]], [[-1, 0, 0], [3, 3, 0]]])
    weights = ids.with_values(tf.constant([1.0, 2.0, -3.0, 1.0, 0.5, 2.0], table.dtype))
    lookup = tf.nn.safe_embedding_lookup_sparse
    return [lookup(table, ids), lookup(table, ids, weights, default_id=2), lookup(table, ids, weights, "sum")]


CASES = [
    Case(
        "safe_lookup", _safe_lookups, floats(4, 2), gradient=1, dynamic=True, compiles=False, vectorizes=False
    ),
    Case(
        "ctc_loss",
        lambda tf, x: tf.nn.ctc_loss(LABELS, x, LABEL_LENGTHS, FRAMES),
        floats(5, 3, 4),
        gradient=1,
        vectorizes=False,
        tolerance=1e-4,
    ),
    Case(
        "ctc_greedy_decoder",
        _decoded,
        floats(5, 3, 4),
        gradient=0,
        dynamic=True,
        compiles=False,
        vectorizes=False,
    ),
    Case(
        "stateless_gamma",
        _gamma,
        ALPHAS,
        bad=[(ALPHAS[:3], "InvalidArgumentError")],
        gradient=0,
        compiles=False,
        vectorizes=False,
    ),
]
