import codecs

import numpy as np
import pytest

import everflow as tf
from everflow._src.ops import lookup_ops

WHOLE, NUMBER = -2, -1


def static(tf, keys=("a", "b"), values=(1, 2), default=-1):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(list(keys), list(values)), default)


def vocabulary(tf, keys, **options):
    initializer = tf.lookup.KeyValueTensorInitializer(keys, tf.range(len(keys), dtype=tf.int64))
    return tf.lookup.StaticVocabularyTable(initializer, 5, **options)


def mutable(tf, default=0):
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, default)
    table.insert(["a", "b", "c"], np.add.outer([1, 2, 3], default))
    table.remove(tf.constant(["b", "z"]))
    return table


def dense(tf, buckets=4):
    table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, -1.0, 0, -1, buckets)
    table.insert([3, 11, -5, 19], [1.0, 2.0, 3.0, 4.0])
    return table


INVALID = "InvalidArgumentError"
PROGRAMS = {
    "matrix": (lambda tf: static(tf)[tf.constant([["b"], ["z"]])], [[2], [-1]]),
    "scalar": (lambda tf: static(tf, [1], ["x"], "?")[tf.constant(1)], b"x"),
    "no keys": (lambda tf: static(tf)[tf.zeros([0, 2], tf.string)], []),
    "ragged": (lambda tf: static(tf)[tf.ragged.constant([["a"], [], ["z"]])].flat_values, [1, -1]),
    "sparse": (lambda tf: static(tf)[tf.SparseTensor([[1]], ["b"], [3])].values, [2]),
    "repeated": (lambda tf: static(tf, "aa", [1, 1]).size(), 1),
    "conflict": (lambda tf: static(tf, "aa"), "FailedPreconditionError"),
    "lengths": (lambda tf: static(tf, "abc"), INVALID),
    "key dtype": (lambda tf: static(tf)[tf.constant(1)], "TypeError"),
    "made in a function": (lambda tf: tf.function(lambda: static(tf)[tf.constant("b")])(), 2),
    "buckets": (lambda tf: vocabulary(tf, ["a", "b"])[tf.constant(["b", "Hello"])] < 2, [True, False]),
    "vocabulary size": (lambda tf: vocabulary(tf, ["a", "b"]).size(), 7),
    "mutable": (lambda tf: mutable(tf)[["a", "b", "c"]], [1, 0, 3]),
    "vectors": (lambda tf: mutable(tf, [0, 10])[["c", "b"]], [[3, 13], [0, 10]]),
    "defaults": (lambda tf: mutable(tf).lookup(["a", "x", "y"], tf.constant([7, 8, 9], tf.int64)), [1, 8, 9]),
    "few defaults": (lambda tf: mutable(tf).lookup(["a", "x", "y"], tf.constant([7, 8], tf.int64)), INVALID),
    "few values": (lambda tf: mutable(tf).insert(["a", "b"], [1]), INVALID),
    "dense": (lambda tf: dense(tf)[[11, 12]], [2.0, -1.0]),
    "dense buckets": (lambda tf: dense(tf).export()[0], [[0], [19], [0], [3], [11], [0], [-5], [0]]),
    "reserved key": (lambda tf: dense(tf)[[0]], INVALID),
    "odd buckets": (lambda tf: dense(tf, 12), INVALID),
}
FILES = {
    "lines": (b"a b\nc", ("string", WHOLE, "int64", NUMBER), {}, {b"a b": 0, b"c": 1}),
    "crlf": (b"a\r\nb\r\n", ("int64", NUMBER, "string", WHOLE), {}, {0: b"a", 1: b"b"}),
    "columns": (b"a,0.5,7\n", ("int64", 2, "float32", 1), {"delimiter": ","}, {7: 0.5}),
    "offset": (b"a\nb\n", ("string", WHOLE, "int64", NUMBER), {"value_index_offset": 2}, {b"a": 2, b"b": 3}),
    "column offset": (b"5\t1\n", ("int64", 0, "int64", 1), {"value_index_offset": 2}, {5: 1}),
    "key offset": (b"a\n", ("int64", NUMBER, "string", WHOLE), {"value_index_offset": 2}, {2: b"a"}),
    "cut": (b"a\nb\n", ("string", WHOLE, "int64", NUMBER), {"vocab_size": 1}, {b"a": 0}),
    "empty": (b"", ("string", WHOLE, "int64", NUMBER), {}, "OutOfRangeError"),
    "short": (b"a\n", ("string", WHOLE, "int64", NUMBER), {"vocab_size": 2}, INVALID),
    "blank line": (b"a\n\nb\n", ("string", WHOLE, "int64", NUMBER), {}, INVALID),
    "no column": (b"a\n", ("string", 0, "int64", 1), {}, INVALID),
    "no number": (b"a\tb\n", ("string", 0, "int64", 1), {}, INVALID),
    "twice": (b"a\na\n", ("string", WHOLE, "int64", NUMBER), {}, "FailedPreconditionError"),
    "int32 lines": (b"a\n", ("string", WHOLE, "int32", NUMBER), {}, "ValueError"),
}


def result_of(tf, program):
    try:
        return np.asarray(program(tf).numpy()).tolist()
    except (tf.errors.OpError, TypeError, ValueError) as error:
        return type(error).__name__


def table_in(tf, path, columns, options):
    try:
        initializer = tf.lookup.TextFileInitializer(path, *columns, **options)
        table = tf.lookup.StaticHashTable(initializer, tf.zeros([], columns[2]))
    except (tf.errors.OpError, ValueError) as error:
        return type(error).__name__
    return dict(zip(*[part.numpy().tolist() for part in table.export()], strict=True))


@pytest.mark.parametrize(("program", "expected"), PROGRAMS.values(), ids=PROGRAMS)
def test_tables(program, expected):
    assert result_of(tf, program) == expected


@pytest.mark.parametrize(("program", "expected"), PROGRAMS.values(), ids=PROGRAMS)
def test_tables_in_tensorflow(oracle, program, expected):
    assert oracle.run(result_of, program) == expected


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize(("text", "columns", "options", "expected"), FILES.values(), ids=FILES)
def test_files(tmp_path, mark, text, columns, options, expected):
    (tmp_path / "words").write_bytes(mark + text)
    assert table_in(tf, tmp_path / "words", columns, options) == expected


@pytest.mark.parametrize("data", ["the\rcafé\r".encode(), "the\r\ncafé\r\n".encode("utf-16")])
def test_a_vocabulary_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "words").write_bytes(data)
    initializer = tf.lookup.TextFileInitializer(str(tmp_path / "words"), tf.string, -2, tf.int64, -1)
    assert tf.lookup.StaticHashTable(initializer, -1)[tf.constant(["café", "the"])].numpy().tolist() == [1, 0]


@pytest.mark.parametrize(("text", "columns", "options", "expected"), FILES.values(), ids=FILES)
def test_files_in_tensorflow(oracle, tmp_path, text, columns, options, expected):
    (tmp_path / "words").write_bytes(text)
    assert oracle.run(table_in, str(tmp_path / "words"), columns, options) == expected


def test_unknown_keys_fall_in_tensorflows_buckets(oracle):
    def ids(tf):
        words = vocabulary(tf, ["a"])[tf.constant(list("abcdefg"))]
        numbers = vocabulary(tf, tf.constant([4], tf.int64), lookup_key_dtype=tf.int32)[tf.range(-3, 6)]
        return tf.concat([words, numbers], 0)

    assert result_of(tf, ids) == oracle.run(result_of, ids)


@pytest.mark.parametrize("make", [static, mutable, lambda tf: mutable(tf, [0, 10])])
def test_traced_vectorised_and_mapped_lookups_agree(make):
    table, keys = make(tf), tf.constant([["a", "z"], ["c", "b"], ["b", "a"]])
    expected = table[keys].numpy()
    traced = tf.function(table.lookup).get_concrete_function(tf.TensorSpec([None, 2], tf.string))
    assert traced.structured_outputs.shape.as_list() == [None, *expected.shape[1:]]
    np.testing.assert_array_equal(traced(keys), expected)
    np.testing.assert_array_equal(tf.vectorized_map(table.lookup, keys), expected)
    rows = tf.data.Dataset.from_tensor_slices(keys).map(table.lookup)
    np.testing.assert_array_equal(list(rows.as_numpy_iterator()), expected)


def test_a_compiled_function_sees_each_change():
    table = tf.lookup.experimental.MutableHashTable(tf.int32, tf.float32, 0.0)

    @tf.function(jit_compile=True)
    def count(keys):
        table.insert(keys, table[keys] * 2 + 1)
        return tf.reduce_sum(table[keys])

    assert [float(count(tf.constant([1, 2]))) for _ in range(3)] == [2, 6, 14]


def test_a_slot_keeps_one_table():
    attrs = {"key_dtype": tf.int32, "value_dtype": tf.int32, "_slot": lookup_ops.TableSlot()}
    with pytest.raises(tf.errors.FailedPreconditionError, match="not initialized"):
        lookup_ops.LookupTableFindV2(lookup_ops.HashTableV2(**attrs), 1, 0)
    lookup_ops.InitializeTableV2(lookup_ops.HashTableV2(**attrs), [1], [5])
    assert int(lookup_ops.LookupTableFindV2(lookup_ops.HashTableV2(**attrs), 1, 0)) == 5
