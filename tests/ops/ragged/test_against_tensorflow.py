"""Ragged tensors give TensorFlow's results and errors, eagerly and traced."""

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
        "u": tf.RaggedTensor.from_uniform_row_length(constant([[1], [2, 3], [], [4]]), 2),
        "h": constant([[1, 0], [2]], row_splits_dtype=tf.int32),
        "w": constant([["a b", "", "c"], [], [" d,e  f ", "g'é😊"]]),
        "t": tf.constant(["a b c", "", " x,,y ", "né😊"]),
        "d": tf.constant([[5, 7, 0], [0, 3, 0], [0, 0, 0]]),
        "v": tf.constant([1, 2, 3, 4]),
    }


TRACEABLE = """
R.from_row_splits(v, [0, 1, 1, 4]), R.from_row_lengths(v, [1, 0, 3]), R.from_row_starts(v, [0, 4])
R.from_row_limits(v, [2, 4]), R.from_value_rowids(v, [0, 0, 2, 2]), R.from_value_rowids(v, [0, 0, 2, 2], 5)
R.from_uniform_row_length(v, 2), R.from_uniform_row_length(v[:0], 0, 3), R.from_row_lengths(a, [2, 3])
R.from_nested_row_splits(v, [[0, 2], [0, 1, 4]]), R.from_nested_row_lengths(v, [[0, 2], [1, 3]])
R.from_nested_value_rowids(v, [[0, 2], [0, 0, 1, 1]], [4, 2]), R.from_row_splits(v, h.row_splits * 4 // 3)
R.from_tensor(d), R.from_tensor(d, padding=0), R.from_tensor(d, lengths=[1, -1, 9])
R.from_tensor(n.to_tensor(), ragged_rank=2), R.from_tensor(n.to_tensor(), padding=[0, 0, 0])
R.from_tensor(n.to_tensor(), lengths=n.nested_row_lengths()), R.from_tensor(d, row_splits_dtype=tf.int32)
R.from_tensor(n.to_tensor(), padding=0, ragged_rank=2)
R.from_sparse(a.to_sparse()), n.to_sparse(), m.to_sparse(), h.to_sparse()
a.to_tensor(-1), w.to_tensor(), m.to_tensor([8, 9]), u.to_tensor(), a[:0].to_tensor()
a.to_tensor(shape=[2, 6]), n.to_tensor(shape=[None, 1, 2]), m.to_tensor(shape=[4, 1, 2])
a.to_tensor(shape=tf.shape(d)), m.to_tensor(shape=tf.TensorShape([None, 1, 2]))
n.row_lengths(), n.row_lengths(2), m.row_lengths(-1), n.row_lengths(0), n.nested_row_lengths()
n.value_rowids(), n.nested_value_rowids(), a.row_starts(), a.row_limits(), h.nrows(), u.uniform_row_length
n.bounding_shape(), m.bounding_shape(1), m.bounding_shape([0, 2], out_type=tf.int32), a[:0].bounding_shape()
n.merge_dims(0, 1), n.merge_dims(1, 2), n.merge_dims(0, -1), m.merge_dims(1, 2), m.merge_dims(0, 2)
a.with_values(a.values * 2), n.with_flat_values(n.flat_values > 2), n.with_row_splits_dtype(tf.int32)
a[0], a[-3], a[2, 1], a[1:3], a[3:1], a[::-2], a[-2:], a[v[1]], a[v[0] : v[2]]
a[:, :2], a[:, -2:], a[:, ::-1], a[:, 2:0:-1], a[1:, 1::2], a[:, v[0] :]
n[2], n[2, 2], n[:, :1, 1:], n[..., :1], m[..., 0], m[0], m[2, 0, 1], u[:, 1], u[1], u[:, :1]
a[None], a[:, None], a[..., None], n[:, :, None], a[0, None]
a + 1, 2 - a, a * a, a / 2, a // 2, a % 2, a**2, -a, abs(f), a > 2, ~(a > 2) | (a < 9), 1.0 / f
a == a, a != 1, a + a[:, ::-1], m + [10, 20], f + [[1], [2], [3]], [[1], [2], [3]] * f
n + [[[10]], [[20]], [[30]]], m * tf.reduce_sum(m, 2, keepdims=True), a + tf.reshape(v, [4, 1, 1])
h + h[:, ::-1], u + tf.constant([[10], [20]]), R.from_tensor(d) + d, R.from_tensor(d[:1]) + d
tf.exp(f), tf.abs(f), tf.maximum(f, 0.0), tf.cast(f, tf.int32), tf.clip_by_value(f, 0, 1), tf.nn.relu(f)
tf.divide(a, 2), tf.equal(w, "c"), tf.add_n([a, a]), tf.zeros_like(a), tf.ones_like(w, tf.bool)
tf.where(a > 2, a, -a), tf.where(f > 0, f, 0.0), tf.where(n > 2), tf.where([[True], [False], [False]], f, 1.0)
tf.concat([a, a], 0), tf.concat([a, a], 1), tf.concat([n, n], 2), tf.concat([n, m], 0), tf.concat([m, m], -1)
tf.concat([h, [[7], [8]]], 1), tf.concat([d, a], 0), tf.concat([n, m], 1)
tf.stack([a, a]), tf.stack([a, a], 1), tf.stack([n, n], 2), tf.ragged.stack([v, v[:1]])
tf.ragged.stack([d, d[:1]]), tf.ragged.stack([a])
tf.gather(a, [2, 0, 2]), tf.gather(n, 2), tf.gather(v, h), tf.gather(d, h), tf.gather(h, h % 2)
tf.gather(a, [[0, 1], [2, 3]]), tf.gather(m, [1], axis=2), tf.gather(h, [0, 0], axis=1)
tf.gather(h, h * 0, batch_dims=1), tf.gather(h, [[1], [0]], batch_dims=1), tf.gather(d[:2], h, batch_dims=1)
tf.gather(f[::2], [1, 0], batch_dims=1), tf.gather(d, a % 3, axis=1), tf.gather(n, n * 0, batch_dims=2)
tf.gather_nd(n, [[2], [0]]), tf.gather_nd(n, [[2, 2], [0, 1]]), tf.gather_nd(m, [[0, 1, 1]])
tf.gather_nd(n, [2, 2]), tf.gather_nd(n, [[[0, 0]], [[2, 0]]]), tf.gather_nd(d, m % 3)
tf.ragged.boolean_mask(a, a > 2), tf.ragged.boolean_mask(d, d > 2), tf.ragged.boolean_mask(n, n > 2)
tf.ragged.boolean_mask(n, [True, False, True]), tf.ragged.boolean_mask(m, m[..., 0] > 2)
tf.tile(a, [2, 3]), tf.tile(n, [1, 2, 2]), tf.tile(m, [2, 0, 2])
tf.reverse(n, [0, -1]), tf.reshape(a, [2, -1])
tf.expand_dims(a, 0), tf.expand_dims(a, 1), tf.expand_dims(n, -1), tf.expand_dims(n, 2)
tf.squeeze(a[None], [0]), tf.squeeze(a[:, None], [1]), tf.squeeze(m[..., :1], [-1])
tf.one_hot(h, 3), tf.one_hot(m, 2, 5, 0, axis=2), tf.size(m), tf.rank(m), tf.nn.embedding_lookup(d, h)
tf.reduce_sum(a), tf.reduce_sum(a, 0), tf.reduce_sum(n, 1), tf.reduce_sum(n, 0), tf.reduce_sum(n, [0, 2])
tf.reduce_prod(n, -1), tf.reduce_min(a, 1), tf.reduce_max(f, 1), tf.reduce_max(m, 1), tf.reduce_sum(u, 1)
tf.reduce_mean(f, 1), tf.reduce_mean(a), tf.reduce_mean(n, 1)
tf.reduce_any(a > 4, 1), tf.reduce_all(a > 1, 1)
tf.reduce_sum(n, 2, keepdims=True), tf.reduce_sum(a, keepdims=True), tf.reduce_sum(a, 0, keepdims=True)
tf.math.reduce_variance(f, 0), tf.math.reduce_std(f), tf.nn.softmax(f)
tf.ragged.range(v), tf.ragged.range(v, 5, 2), tf.ragged.range([0.0, 2.0], 1, [0.25, -0.5]), tf.ragged.range(3)
tf.ragged.map_flat_values(tf.add, n, n[:, :, ::-1]), tf.ragged.map_flat_values(tf.gather, d, indices=h)
tf.ragged.row_splits_to_segment_ids(a.row_splits), tf.ragged.segment_ids_to_row_splits(v, 7)
tf.strings.length(w), tf.strings.upper(w), tf.strings.substr(w, 0, 1), tf.strings.regex_replace(w, " ", "_")
tf.strings.join([w, w], "-"), tf.strings.as_string(a), tf.strings.to_hash_bucket_fast(w, 10)
tf.strings.reduce_join(w, 1, separator="|"), tf.strings.reduce_join(w, 0), tf.strings.reduce_join(w)
tf.strings.split(t), tf.strings.split(t, ","), tf.strings.split(w), tf.strings.split(t[0])
tf.strings.split(t, maxsplit=1), tf.strings.split(t, " ", 0), tf.strings.split(tf.reshape(t, [2, 2]), " ", 1)
tf.strings.bytes_split(t), tf.strings.bytes_split(w), tf.strings.bytes_split(t[3])
tf.strings.unicode_decode(t, "UTF-8"), tf.strings.unicode_decode(w, "UTF-8")
tf.strings.unicode_decode(t[3], "UTF-8")
tf.strings.unicode_split(t, "UTF-8"), tf.strings.unicode_split(w, "UTF-8")
tf.strings.unicode_split(t[3], "UTF-8")
tf.strings.unicode_encode(a + 96, "UTF-8"), tf.strings.unicode_encode(n + 300, "UTF-16-BE")
tf.strings.unicode_encode(v, "UTF-32-BE"), tf.strings.unicode_encode(d, "UTF-8")
tf.strings.unicode_encode(m, "UTF-8")
tf.strings.ngrams(w, 2), tf.strings.ngrams(t, [1, 3], "_", "P"), tf.strings.ngrams(tf.reshape(t, [2, 2]), 2)
tf.strings.ngrams(w, 3, pad_values=("<", ">"), padding_width=1), tf.strings.ngrams(w, 2, pad_values="#")
tf.strings.ngrams(w, 5, preserve_short_sequences=True), tf.strings.ngrams(tf.strings.split(w), 2)
tf.strings.format("{}", a), tf.strings.format("{} {}", [n, w], summarize=1), tf.strings.format("{}", f)
tf.map_fn(lambda row: row * 2, a), tf.map_fn(tf.reduce_sum, n, fn_output_signature=tf.int32)
tf.map_fn(tf.range, v, fn_output_signature=tf.RaggedTensorSpec([None], tf.int32))
tf.map_fn(lambda x: x + 1, n)
tf.cond(v[0] > 0, lambda: a, lambda: a * 2)
tf.while_loop(lambda x: tf.reduce_sum(x) < 99, lambda x: [x * 2], [a])
""".strip().splitlines()

EAGER = r"""
repr(a), repr(f), repr(n), repr(m), repr(u), repr(w), repr(a[:0]), str(tf.ragged.constant([[], []]))
a.numpy(), n.numpy(), m.numpy(), u.numpy(), R.from_tensor(d).numpy(), n.to_list(), w.to_list(), list(h)
tf.type_spec_from_value(m), tf.type_spec_from_value(u), tf.RaggedTensorSpec([None, 2, None])._unbatch()
tf.ragged.constant([]), tf.ragged.constant([[[]], []]), tf.ragged.constant([1, 2]), tf.ragged.constant(3)
tf.ragged.constant([[1], [2.5]]), tf.ragged.constant([[], []], tf.string)
tf.ragged.constant([], ragged_rank=2)
tf.ragged.constant([[[1, 2]], []], inner_shape=(2,)), tf.ragged.constant([v.numpy(), v.numpy()[:1]])
tf.strings.split(t, maxsplit=0), tf.strings.split([" "], maxsplit=0)
a == h, a != f[:1], a == None
tf.strings.unicode_decode([b"a\xff\xe2\x82b\x01", b"\xed\xa0\x80\xc3"], "UTF-8", replacement_char=63)
tf.strings.unicode_decode([b"a\xffb\x01", b"\xff"], "UTF-8", "ignore", replace_control_characters=True)
tf.strings.unicode_decode([b"\x00a\xd8\x3d\xde\x0a"], "UTF-16-BE")
tf.strings.unicode_decode(b"\xe9", "ISO-8859-1")
tf.strings.unicode_encode([97, -1, 0xD800, 0xFFFF, 0x110000], "UTF-8")
tf.strings.split(["a ", " "], maxsplit=1)
tf.strings.unicode_encode([97, -1, 0xD800, 0xFFFF, 0x110000, 98], "UTF-8", "ignore")
""".strip().splitlines()

BAD = r"""
R(v, v)
R.from_row_splits(v, [0, 3, 2, 4])
R.from_row_splits(v, [1, 4])
R.from_row_splits(v, [0, 3])
R.from_row_splits(v, [])
R.from_row_splits(v, [0.0, 4.0])
R.from_row_lengths(v, [5, -1])
R.from_row_starts(v, [0, 5])
R.from_value_rowids(v, [0, 2, 1, 2])
R.from_value_rowids(v, [0, 0, 1, 2], 2)
R.from_uniform_row_length(v, 3)
R.from_tensor(v)
R.from_tensor(d, [1, 1, 1], 0)
R.from_sparse(tf.sparse.from_dense(d))
tf.ragged.constant([[1], 2])
tf.ragged.constant([[[1], [2, 3]]], ragged_rank=1)
tf.ragged.constant([[1]], ragged_rank=2)
tf.ragged.range(v, 9, 0)
a[5]
a[:, 0]
a[1.5]
a + a[::-1]
a + v
a + h
a.with_values(v)
a.merge_dims(1, 0)
a.to_tensor([1, 2])
bool(a)
len(a)
tf.gather(a, [5])
tf.squeeze(a, [1])
tf.concat([a, n], 0)
tf.reduce_sum(a, 2)
tf.ragged.map_flat_values(lambda x: x[1:], a)
tf.ragged.map_flat_values(tf.add, a, a[::-1])
tf.transpose(a)
tf.convert_to_tensor(a)
tf.strings.unicode_decode(b"\xff", "UTF-8", "strict")
tf.strings.unicode_decode(t, "no such encoding")
tf.strings.unicode_encode([-1], "UTF-8", "strict")
tf.strings.ngrams(t, 0)
""".strip().splitlines()


def test_results_and_errors_are_tensorflows(oracle):
    assert_like_tensorflow(oracle, make_names, TRACEABLE + EAGER, BAD)


@pytest.mark.parametrize("expression", TRACEABLE)
def test_traced_equals_eager(expression):
    assert_traced_equals_eager(make_names(tf), expression)


def test_bad_input_is_refused():
    found = zip(BAD, outcomes(tf, make_names, BAD), strict=True)
    assert [expression for expression, outcome in found if not isinstance(outcome, dict)] == []


def test_stored_functions_open_both_ways(oracle, tmp_path):
    expressions = [text.replace("u[:, 1], ", "") for text in TRACEABLE]  # TensorFlow cannot trace that one
    assert_stored_both_ways(oracle, make_names, expressions, tmp_path)
