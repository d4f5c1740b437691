import gzip
import zlib

from support.cases import Case, bools, floats, ints, strings
from support.examples import example, sequence_example

INVALID = "InvalidArgumentError"
EXAMPLES = strings(
    [
        example(x=[1.0, 2.0], y=[-3], s=[b"a", b"", b"c\0"], v=[5, 6, 7, 8], at=[3, 0, 9, 1]),
        example(x=[3.0, 4.0], s=[], y=[]),
        example(x=[5.0, 6.0], y=[2**62], s=[b"d"], v=[1, 2], at=[4, 2]),
    ]
)
PARTITIONS = [
    {"v": [1, 2, 3, 4], "splits": [0, 1, 1, 4], "lengths": [1, 0, 3], "starts": [0, 1, 1]}
    | {"limits": [1, 1, 4], "ids": [0, 2, 2, 2], "outer": [2, 1], "pairs": [2, 0]},
    {"splits": [0]},
    {"v": [5, 6], "splits": [0, 2], "lengths": [2], "starts": [0], "limits": [2], "ids": [0, 0]}
    | {"outer": [0, 1], "pairs": [1]},
]
PARTITIONED = strings([example(**features) for features in PARTITIONS])
STEPS = {key: [features.get(key, []) for features in PARTITIONS] for key in PARTITIONS[0]}
SEQUENCES = strings(
    [
        sequence_example(
            {"n": [1], "t": [b"a", b"b"]}, d=[[1.0, 2.0], [3.0, 4.0]], w=[[b"x"], [], [b"y", b"z"]]
        ),
        sequence_example({}, d=[]),
        sequence_example({"n": [3]}, d=[[5.0, 6.0]], w=[[b"q"]], m=[[7]]),
    ]
)
ROWS = strings([['1, 2.5,"a,""b""",1e300,NA', "-7,,,0.1234567890123456789,9223372036854775807"]])


def fixed(tf):
    return {"x": tf.io.FixedLenFeature([2, 1], tf.float32), "y": tf.io.FixedLenFeature([], tf.int64, 9)}


def varying(tf):
    return {
        "s": tf.io.VarLenFeature(tf.string),
        "x": tf.io.RaggedFeature(tf.float32, row_splits_dtype=tf.int64),
        "y": tf.io.FixedLenSequenceFeature([], tf.int64, True, -1),
        "absent": tf.io.FixedLenSequenceFeature([2], tf.string, True),
        "word": tf.io.FixedLenFeature([2], tf.string, ["a", "b"]),
        "sorted": tf.io.SparseFeature("at", "v", tf.int64, 10),
        "square": tf.io.SparseFeature(["at", "at"], "v", tf.int64, [10, 12], already_sorted=True),
    }


def ragged(tf):
    kind = tf.io.RaggedFeature
    partitions = [
        [kind.RowSplits("splits")],
        [kind.RowLengths("lengths")],
        [kind.RowStarts("starts")],
        [kind.RowLimits("limits")],
        [kind.ValueRowIds("ids")],
        [kind.UniformRowLength(2)],
        [kind.RowLengths("outer"), kind.RowSplits("splits")],
        [kind.RowLengths("pairs"), kind.UniformRowLength(2)],
        [kind.UniformRowLength(1), kind.RowLengths("lengths")],
    ]
    return {f"r{index}": kind(tf.int64, "v", each) for index, each in enumerate(partitions)}


def sequence_features(tf, lists):
    context = {"n": tf.io.FixedLenFeature([], tf.int64, -1), "t": lists(tf.string)}
    dense = tf.io.FixedLenSequenceFeature
    return context, {"d": dense([2], tf.float32), "m": dense([], tf.int64, True), "w": lists(tf.string)}


def both_sequences(tf, parse, serialized):
    return [
        parse(serialized, *sequence_features(tf, kind)) for kind in (tf.io.VarLenFeature, tf.io.RaggedFeature)
    ]


def sparse_round_trip(tf, values):
    sparse = tf.SparseTensor([[0, 1], [0, 3], [2, 0]], values, [4, 5])
    many = tf.io.serialize_many_sparse(sparse)
    return tf.io.serialize_sparse(sparse), many, tf.io.deserialize_many_sparse(many, values.dtype)


def csv_defaults(tf):
    return [tf.constant([], tf.int32), [1.5], "none", tf.constant(0, tf.float64), tf.constant([4], tf.int64)]


def varies(name, function, *inputs, **options):
    return Case(name, function, *inputs, dynamic=True, vectorizes=False, gradient=0, **options)


CASES = [
    Case(
        "parse_example_fixed",
        lambda tf, x: tf.io.parse_example(x, fixed(tf)),
        EXAMPLES,
        bad=[
            (strings([each]), INVALID)
            for each in (example(y=[1]), example(x=[1.0]), example(x=[1, 2]), b"\x0a\x05a")
        ],
    ),
    Case(
        "parse_single_example_fixed", lambda tf, x: tf.io.parse_single_example(x, fixed(tf)), EXAMPLES[1, ...]
    ),
    varies("parse_example_varying", lambda tf, x: tf.io.parse_example(x, varying(tf)), EXAMPLES),
    varies("parse_example_of_none", lambda tf, x: tf.io.parse_example(x, varying(tf)), EXAMPLES[:0]),
    varies(
        "parse_single_example", lambda tf, x: tf.io.parse_single_example(x, varying(tf)), EXAMPLES[0, ...]
    ),
    varies("parse_partitions", lambda tf, x: tf.io.parse_example(x, ragged(tf)), PARTITIONED),
    varies(
        "parse_single_partitions",
        lambda tf, x: tf.io.parse_single_example(x, ragged(tf)),
        PARTITIONED[0, ...],
    ),
    varies(
        "parse_sequence_example",
        lambda tf, x: both_sequences(tf, tf.io.parse_sequence_example, x),
        SEQUENCES,
        bad=[
            (strings([sequence_example({}, **lists)]), INVALID)
            for lists in ({}, {"d": [[1.0]]}, {"d": [[1, 2]]})
        ],
    ),
    varies(
        "parse_single_sequence_example",
        lambda tf, x: both_sequences(tf, tf.io.parse_single_sequence_example, x),
        SEQUENCES[0, ...],
    ),
    varies(
        "parse_sequence_partitions",
        lambda tf, x: [
            tf.io.parse_sequence_example(x, None, ragged(tf))[1],
            tf.io.parse_single_sequence_example(x[0], None, ragged(tf))[1],
        ],
        strings([sequence_example({}, **STEPS)] * 2),
    ),
    Case(
        "decode_csv",
        lambda tf, x: tf.io.decode_csv(x, csv_defaults(tf), na_value="NA"),
        ROWS,
        bad=[
            (strings([row]), INVALID)
            for row in (
                "1,2",
                ",1,a,1,1",
                "1.5,1,a,1,1",
                "3000000000,1,a,1,1",
                '1,1,a"b,1,1',
                '1,1,"a,1,1',
                "",
            )
        ],
    ),
    Case(
        "decode_csv_selected",
        lambda tf, x: tf.io.decode_csv(x, ["", 0.0], "\t", use_quote_delim=False, select_cols=[0, 2]),
        strings(['"a\tb\t-inf\tc', "x\t\t.5e1"]),
    ),
    Case(
        "serialize_tensor",
        lambda tf, *inputs: [tf.io.serialize_tensor(x) for x in inputs],
        *(floats(2, 3), ints(), bools(3), strings([["a", ""]]), floats(0, 2), strings("x")),
        gradient=0,
    ),
    Case(
        "parse_tensor",
        lambda tf, x, y: [tf.io.parse_tensor(tf.io.serialize_tensor(z), z.dtype) for z in (x, y)],
        *(floats(2, 3), strings(["a", "bc"])),
        gradient=0,
        dynamic=True,
    ),
    varies("serialize_sparse", sparse_round_trip, floats(3)),
    Case(
        "decode_compressed",
        lambda tf, x, y: [tf.io.decode_compressed(x, "GZIP"), tf.io.decode_compressed(y, "ZLIB")],
        strings([gzip.compress(b"abc" * 99, mtime=0), b""]),
        strings(zlib.compress(b"xyz")),
    ),
    Case(
        "decode_json_example",
        lambda tf, x: tf.io.decode_json_example(x),
        strings(
            [
                '{"features": {"feature": {"a": {"int64List": {"value": ["1", -2]}}}}}',
                '{"features": {"feature": {"b": {"floatList": {"value": [1.5]}}}}}',
                "{}",
            ]
        ),
        bad=[(strings(["{"]), INVALID), (strings(['{"other": 1}']), INVALID)],
    ),
]
