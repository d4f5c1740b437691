"""Ragged shapes, structured tensors, crosses and the rarer ragged functions, against TensorFlow."""

import pprint

import numpy as np
import pytest

import everflow as tf
from support.expressions import (
    assert_like_tensorflow,
    assert_stored_both_ways,
    assert_traced_equals_eager,
    outcomes,
)


def make_names(tf):
    constant = tf.ragged.constant
    return {
        "a": constant([[3, 1, 4, 1], [], [5, 9, 2], [6], []]),
        "f": constant([[0.5, -1.5], [], [2.0, 4.0, 1.0]]),
        "n": constant([[[1, 2], [3]], [], [[4], [], [5, 6, 7]]]),
        "m": constant([[[1, 2], [3, 4]], [], [[5, 6]]], ragged_rank=1),
        "q": constant([[[1, 2], [3, 4]], [[5, 6, 7]]]),
        "w": constant([["a", "b"], [], ["c"]]),
        "i": constant([[[[1.0], [3.0]]], [[[2.0]], [[6.0]]]], ragged_rank=2),
        "s": tf.SparseTensor([[0, 0], [0, 1], [2, 0], [2, 1]], [3, 3, 0, 1], [3, 2]),
        "t": tf.constant([b"a\xc3\xa9\xf0\x9f\x98\x8a", b"", b"x\xe2\x82y\xff\x01\xc3"]),
        "d": tf.constant([["x", "y"], ["z", ""], ["u", "v"]]),
        "v": tf.constant([1, 0, 1, 3, 0]),
    }


def fed(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session():
        rows = v1.ragged.placeholder(tf.int32, 1, [])
        value = rows.to_sparse().eval({rows: v1.ragged.constant_value([[1], [], [2, 3]], "int32")})
    return [part.tolist() for part in value]


def more_names(tf):
    structured = tf.experimental.StructuredTensor
    people = [
        {"age": 12, "pets": [{"name": "a", "toys": [1, 2]}, {"name": "b", "toys": []}]},
        {"age": 40, "pets": []},
        {"age": 7, "pets": [{"name": "c", "toys": [3]}]},
    ]
    return {
        **make_names(tf),
        "P": tf.experimental.RowPartition,
        "D": tf.experimental.DynamicRaggedShape,
        "S": structured,
        "fed": fed,
        "v1": tf.compat.v1,
        "st": structured.from_pyval(people),
        "py": lambda x: [pprint.pformat(x.to_pyval()), str(x.shape)],
        "parts": lambda p: [p.row_splits(), p.nvals(), p.uniform_row_length(), p.static_nrows],
        "rows": lambda value: tf.data.Dataset.from_tensor_slices(value),
    }


TRACEABLE = """
tf.add(a, a), tf.add(f, 1.0), tf.add(w, w), tf.bitcast(f, tf.int32), tf.bitcast(a, tf.uint16)
tf.cumsum(a, 1), tf.cumsum(a, 1, True, True), tf.cumsum(a), tf.cumsum(n, 1), tf.cumsum(m, 2)
tf.math.unsorted_segment_sum(a, v, 5), tf.math.unsorted_segment_max(n, v[:3], 2)
tf.math.unsorted_segment_prod(a, a % 2, 3), tf.math.unsorted_segment_min(m, v[:3], 2)
tf.math.unsorted_segment_mean(f, v[:3], 2), tf.math.unsorted_segment_sqrt_n(f, v[:3], 3)
tf.dynamic_partition(a, v, 4), tf.ragged.stack_dynamic_partitions(v * 2, v, 5)
tf.ragged.stack_dynamic_partitions(a, a % 3, 3), tf.ragged.stack_dynamic_partitions(v, 1, 3)
tf.split(a, [2, 3]), tf.split(m, 2, 2), tf.split(a, 5)
tf.matmul(q, q, transpose_b=True), tf.matmul(q, q, True), tf.matmul(m, tf.ones([3, 2, 4], tf.int32))
tf.matmul(q[0], q[0]), tf.matmul(tf.stack([m, m]), tf.stack([m, m]), adjoint_b=True)
tf.math.bincount(a), tf.math.bincount(a, axis=-1, maxlength=5), tf.math.bincount(n, n * 2, minlength=9)
tf.math.bincount(s, axis=-1, binary_output=True), tf.math.bincount(s, dtype=tf.float32)
tf.image.resize(i, [2, 2]), tf.image.adjust_brightness(f, 0.5), tf.image.convert_image_dtype(a, tf.uint8)
tf.nn.experimental.stateless_dropout(f, 0.5, [1, 2]), tf.sin(tf.cast(s, tf.float32))
tf.zeros(tf.shape(m)), tf.ones(tf.shape(n)[:2], tf.int8), tf.fill(tf.shape(a), "x"), tf.shape(m)[2]
tf.reshape(tf.range(8), tf.shape(a))
tf.broadcast_to(v[:, None], tf.shape(a)), tf.broadcast_to(7, tf.shape(m))
tf.ones(tf.broadcast_dynamic_shape(tf.shape(a, tf.int64), tf.constant([2, 1, 1], tf.int64)))
tf.broadcast_to(a, tf.shape(tf.stack([a, a]), tf.int64))
tf.ragged.cross([w, d, s])
tf.ragged.cross_hashed([s, w, d], 1000)
tf.ragged.cross_hashed([w, n[:, :1, :1].merge_dims(1, 2)], hash_key=7)
tf.sparse.cross([d, s]), tf.sparse.cross([s, s], separator="-"), tf.sparse.cross_hashed([d, s], 99, 2**62)
tf.sets.size(s), tf.ragged_fill_empty_rows([0, 0, 3], v[:3], 5, 9), tf.ragged_fill_empty_rows_grad([0, 3], v)
tf.strings.to_hash_bucket(t, 2**62), tf.strings.to_hash_bucket(["12345678", "123456789"], 2**62)
tf.strings.unicode_decode_with_offsets(t, "UTF-8"), tf.strings.unicode_split_with_offsets(w, "UTF-8")
tf.strings.unicode_decode_with_offsets(t, "UTF-8", "ignore", 63, True)
tf.strings.unicode_split_with_offsets(t[0], "UTF-8")
tf.strings.unicode_decode_with_offsets(tf.strings.unicode_transcode(t, "UTF-8", "UTF-16-BE"), "UTF-16-BE")
tf.strings.unicode_transcode(w, "UTF-8", "UTF-32-BE"), tf.strings.unicode_transcode(t, "latin1", "UTF-8")
tf.strings.unicode_script(a * 500)
tf.strings.unicode_script([-1, 32, 0x301, 0x4E2D, 0xD800, 0xE000, 0x110000])
tf.strings.unsorted_segment_join(d, v[:3], 3, "-")
tf.sparse.sampled_addmm([[0, 1], [1, 0]], [1.0, 2.0], [2, 2], [[1.0, 2], [3, 4]], [[5.0, 6], [7, 8]], 2, 3)
""".strip().splitlines()

EAGER = """
parts(P.from_row_splits([0, 2, 2])), parts(P.from_row_lengths(v)), parts(P.from_row_starts([0, 1], 3))
parts(P.from_row_limits([1, 4], dtype=tf.int32)), parts(P.from_value_rowids([0, 0, 2], 4))
parts(P.from_uniform_row_length(2, nvals=6))
parts(P.from_uniform_row_length(0, nrows=2).with_dtype(tf.int32))
P.from_row_lengths(v).offsets_in_rows(), P.from_row_lengths(v).value_rowids(), P.from_row_lengths([2, 1])
tf.type_spec_from_value(P.from_uniform_row_length(2, 6)), tf.type_spec_from_value(tf.shape(m))
tf.shape(n), tf.shape(m), tf.shape(n)[:2], tf.shape(m)[:1], tf.shape(m).inner_shape, tf.shape(n, tf.int64)[0]
D.from_lengths([2, (1, 2), 3]), D.from_lengths([2, 2, 3], 1)
D.from_lengths([]), D.from_lengths([4, 5, 6])[1:]
D.from_tensor(d), D.from_row_partitions([P.from_row_lengths([1, 2])]).with_dtype(tf.int32).dtype
tf.shape(m).static_lengths(False), tf.shape(m).is_uniform(1), tf.shape(m).rank, tf.shape(m) == tf.shape(m + 1)
tf.function(lambda x: tf.ones(x))(tf.shape(n)), tf.function(tf.shape)(m), list(rows(tf.shape(n)))
py(st), py(st[1]), py(st[::2]), py(st[:, "pets"]), st[0, "pets", 1, "name"], st.field_value(["pets", "toys"])
py(st.promote(("pets", "toys"), "toys")), py(st.field_value("pets").merge_dims(0, 1)), st.nrows(), st.rank
py(st.with_updates({"age": lambda x: x + 1, ("pets", "name"): None, "id": v[:3]})), sorted(st.field_names())
py(st.partition_outer_dimension(P.from_row_lengths([1, 2]))), py(tf.function(lambda x: x[1:])(st))
py(S.from_fields({"x": a, "y": a * 2}, [5, None])), py(S.from_fields({}, [2, 1])), py(S.from_fields({"x": 1}))
py(S.from_fields_and_rank({"x": d}, 2))
str(S.from_pyval({"b": 1, "a": [[2], []]})), py(S.from_pyval([[{}], []]))
list(map(py, rows(S.from_fields({"x": v, "y": a}, [5])).batch(2))), st.field_value("pets").row_partitions
tf.nest.flatten(tf.sparse.mask(tf.IndexedSlices(d, v[1:4]), [3, 9]), True)
fed(tf), v1.sparse_merge(s, s, 4), v1.sparse_reduce_sum_sparse(s, 1), v1.string_to_hash_bucket(d, 5)
list(map(tf.is_tensor, [a, s, st, tf.TensorArray(tf.int32, 1)]))
tf.debugging.assert_less(a, a + 1), tf.debugging.assert_near(f, f), tf.debugging.assert_none_equal(a, 0)
""".strip().splitlines()

BAD = """
P.from_row_splits([1, 2])
P.from_row_lengths([-1])
P.from_uniform_row_length(2)
P([0, 1])
D.from_lengths([2, (1, 2, 3)])
tf.shape(a)[1]
tf.shape(a)[::2]
tf.broadcast_to(v, tf.shape(a))
tf.split(a, 2)
tf.split(a, 2, 1)
tf.matmul(q, q)
tf.ragged.stack_dynamic_partitions(v, v, 2)
tf.ragged.cross([f])
tf.ragged.cross([w, a])
tf.sparse.cross([d, "x"])
tf.sets.size(v)
tf.strings.unicode_transcode(t, "UTF-8", "UTF-8", "strict")
tf.debugging.assert_equal(a, a * 2)
tf.sparse.sampled_addmm([[0, 0]], [1.0], [3, 3], [[1.0]], [[1.0]])
S.from_fields({"x": v, "y": d}, [None])
S.from_pyval([{"x": 1}, 2])
st.with_updates({"absent": None})
st["age"]
""".strip().splitlines()


def test_results_and_errors_are_tensorflows(oracle):
    assert_like_tensorflow(oracle, more_names, TRACEABLE + EAGER, BAD)


@pytest.mark.parametrize("expression", TRACEABLE)
def test_traced_equals_eager(expression):
    assert_traced_equals_eager(make_names(tf), expression)


def test_only_bad_input_is_refused():
    found = zip(EAGER + BAD, outcomes(tf, more_names, EAGER + BAD), strict=True)
    assert [expression for expression, outcome in found if isinstance(outcome, dict)] == BAD


def test_scripts_are_tensorflows_wherever_it_knows_one(oracle):
    codes = np.arange(0, 0x20000, 7, dtype=np.int32)
    theirs = oracle.run(lambda tf, codes: tf.strings.unicode_script(codes), codes)
    differs = (tf.strings.unicode_script(codes).numpy() != theirs) & (theirs != 103)
    assert differs.sum() <= 2  # Unicode has moved a few characters to another script


def test_stored_functions_open_both_ways(oracle, tmp_path):
    assert_stored_both_ways(oracle, make_names, TRACEABLE, tmp_path)


def test_a_loaded_map_over_ragged_rows_has_a_gradient(oracle, tmp_path):
    def save(tf, folder):
        def scaled(x):
            rows = tf.RaggedTensor.from_row_lengths(x, [2, 0, 1])
            return tf.map_fn(lambda row: row * tf.reduce_sum(row), rows).flat_values

        model = tf.Module()
        model.scaled = tf.function(scaled, [tf.TensorSpec([3])], autograph=False)
        tf.saved_model.save(model, folder)

    oracle.run(save, str(tmp_path))
    x = tf.Variable([1.0, 2.0, 5.0])
    with tf.GradientTape() as tape:
        y = tf.saved_model.load(tmp_path).scaled(x)
    assert tape.gradient(y, x).numpy().tolist() == [6, 6, 10]
