from support.cases import Case, floats

INVALID = "InvalidArgumentError"

ALIGNMENTS = ("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")

CASES = [
    Case(
        "band_part",
        lambda tf, x: [tf.linalg.band_part(x, *band) for band in ((-1, 0), (0, -1), (1, 2), (0, 0))],
        floats(2, 3, 4),
        bad=[(floats(3), INVALID), (floats(3, 1), INVALID)],
    ),
    Case(
        "diag",
        lambda tf, d: [
            tf.linalg.diag(d),
            tf.linalg.diag(d, k=1),
            tf.linalg.diag(d, k=-1, num_cols=3, padding_value=9),
            tf.linalg.diag(d, num_rows=3, num_cols=5),
            tf.linalg.diag(d[0, :0]),
        ],
        floats(2, 3),
        bad=[(floats(2, 4), INVALID)],
    ),
    Case(
        "diag_band",
        lambda tf, d: [tf.linalg.diag(d, k=(-1, 2), align=align) for align in ALIGNMENTS],
        floats(4, 3),
        bad=[(floats(3, 3), INVALID)],
    ),
    Case(
        "diag_part",
        lambda tf, x: (
            [tf.linalg.diag_part(x, k=k) for k in (0, 2, -1)]
            + [tf.linalg.diag_part(x, k=(-2, 2), padding_value=9, align=align) for align in ALIGNMENTS]
        ),
        floats(2, 3, 4),
        bad=[(floats(3), INVALID), (floats(3, 2), INVALID)],
    ),
    Case(
        "set_diag",
        lambda tf, x, d: [
            tf.linalg.set_diag(x, d[:, 0]),
            tf.linalg.set_diag(x, d[:, 0], k=1),
            tf.linalg.set_diag(x, d, k=(-1, 0), align="LEFT_RIGHT"),
        ],
        floats(2, 3, 4),
        floats(2, 2, 3),
        bad=[((floats(2, 3, 4), floats(2, 2, 2)), INVALID)],
    ),
    Case(
        "tensor_diag",
        lambda tf, x: [tf.linalg.tensor_diag(x), tf.linalg.tensor_diag(x[0]), tf.linalg.tensor_diag_part(x)],
        floats(2, 2),
        vectorizes=False,
        bad=[(floats(2, 3), INVALID)],
    ),
]
