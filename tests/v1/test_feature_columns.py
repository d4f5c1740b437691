"""Feature columns give TensorFlow's inputs, variables, configs and errors."""

import json

import numpy as np
import pytest

import everflow as tf
from support.expressions import assert_like_tensorflow, outcomes


def features(tf):
    return {
        "age": tf.constant([18.0, 40.0, 71.5]),
        "size": tf.constant([[1, 20], [5, 6], [30, 0]]),
        "word": tf.constant([["b", "zz"], ["", ""], ["a", "a"]]),
        "tag": tf.SparseTensor([[0, 0], [2, 0], [2, 1]], ["c", "b", "new"], [3, 2]),
        "code": tf.constant([[2, -1], [9, 0], [1, 1]], tf.int64),
        "share": tf.constant([[0.5, 2.0], [0.0, 0.0], [1.0, 3.0]]),
        "steps": tf.SparseTensor([[0, 0], [0, 1], [0, 2], [2, 0]], [1.0, 2.0, 3.0, 4.0], [3, 4]),
    }


def ramp(shape, dtype=None, partition_info=None):
    return np.arange(np.prod(list(shape)), dtype=np.float32).reshape(list(shape))


def make_names(tf):
    fc, v1, internal = tf.feature_column, tf.compat.v1, tf.__internal__.feature_column

    def in_session(model, make_columns, **options):
        """The output and the variables' names, with the weights of a linear model set to a ramp."""
        with tf.Graph().as_default(), v1.Session() as session:
            output = model(features(tf), make_columns(), **options)
            variables = v1.global_variables()
            session.run([v1.global_variables_initializer(), v1.tables_initializer()])
            session.run([x.assign(ramp(x.shape)) for x in variables if "embedding_weights" not in x.name])
            value = session.run(output)
            names = sorted(x.name for x in variables), len(v1.trainable_variables())
        return tf.constant(value), output.shape[1], names

    def cache():
        return internal.FeatureTransformationCache(features(tf))

    def restored(column):
        text = json.dumps(internal.serialize_feature_column(column), sort_keys=True)
        return text, internal.deserialize_feature_column(json.loads(text)) == column

    return {
        "fc": fc,
        "ramp": ramp,
        "dense": lambda *columns, **options: in_session(
            v1.feature_column.input_layer, lambda: columns, **options
        ),
        "linear": lambda *columns, **options: in_session(
            v1.feature_column.linear_model, lambda: columns, **options
        ),
        "shared": lambda *columns: in_session(
            v1.feature_column.input_layer,
            lambda: v1.feature_column.shared_embedding_columns(columns, 2, initializer=ramp),
        ),
        "sequence": lambda column: column.get_sequence_dense_tensor(cache(), None),
        "ids": lambda column: column.get_sparse_tensors(cache(), None),
        "restored": restored,
        "age": fc.numeric_column("age"),
        "sizes": fc.bucketized_column(fc.numeric_column("size", 2, dtype=tf.int64), [5, 25]),
        "word": fc.categorical_column_with_vocabulary_list("word", ["a", "b", "c"]),
        "tag": fc.categorical_column_with_vocabulary_list("tag", ["a", "b"], num_oov_buckets=1),
        "code": fc.categorical_column_with_identity("code", 3, default_value=0),
    }


GOOD = """
dense(age, sizes, fc.numeric_column("size", [2], normalizer_fn=lambda x: x * 2))
dense(*map(fc.indicator_column, [word, tag, code, sizes]))
dense(fc.indicator_column(fc.weighted_categorical_column(word, "share")))
dense(fc.embedding_column(word, 2, "mean", ramp), fc.embedding_column(tag, 1, "sum", ramp, trainable=False))
dense(fc.embedding_column(fc.weighted_categorical_column(word, "share"), 2, "sqrtn", ramp, max_norm=2))
shared(word, tag)
linear(age, sizes, word, units=2), linear(tag, code, sparse_combiner="mean", trainable=False)
linear(fc.crossed_column([sizes, "tag"], 7), fc.embedding_column(code, 2, initializer=ramp))
ids(fc.categorical_column_with_hash_bucket("word", 9))
ids(fc.categorical_column_with_hash_bucket("code", 9, tf.int64))
ids(fc.categorical_column_with_vocabulary_list("code", [9, 1], num_oov_buckets=5)), ids(sizes), ids(word)
ids(fc.crossed_column([fc.crossed_column(["word", code], 5), tag], 100, hash_key=3))
sequence(fc.sequence_numeric_column("steps", 2, default_value=-1.0))
sequence(fc.indicator_column(fc.sequence_categorical_column_with_vocabulary_list("tag", ["b", "c"])))
ids(fc.sequence_categorical_column_with_identity("code", 10))
ids(fc.sequence_categorical_column_with_hash_bucket("tag", 4))
sorted(fc.make_parse_example_spec([age, sizes, fc.crossed_column(["x", code], 5)]).items())
sorted(fc.make_parse_example_spec([fc.weighted_categorical_column(word, "w")]).items())
str(fc.numeric_column("a", [2, 2], 1)), fc.numeric_column("a", 2, [1.5, 2]).default_value
str(sizes), str(tag), str(code)
str(fc.indicator_column(word))
fc.crossed_column(["z", sizes], 5).name, fc.embedding_column(tag, 4).variable_shape
restored(sizes)
restored(fc.indicator_column(fc.weighted_categorical_column(word, "w")))
restored(fc.crossed_column(["x", code], 5))
""".strip().splitlines()

BAD = """
fc.numeric_column("a", [0])
fc.numeric_column("a", 2, [1, 2, 3])
fc.numeric_column("a", 1, 0.5, tf.int32)
fc.numeric_column("a", dtype=tf.string)
fc.bucketized_column(age, [2, 1])
fc.categorical_column_with_vocabulary_list("a", ["x", "x"])
fc.categorical_column_with_vocabulary_list("a", ["x"], default_value=0, num_oov_buckets=1)
fc.categorical_column_with_identity("a", 3, 3)
fc.crossed_column(["a", fc.categorical_column_with_hash_bucket("b", 3)], 5)
fc.embedding_column(word, 0)
fc.indicator_column(age)
fc.shared_embeddings([word, tag], 2)
fc.make_parse_example_spec([age, fc.numeric_column("age", 2)])
dense(word)
dense(age, age)
dense(fc.indicator_column(fc.bucketized_column(fc.numeric_column("size"), [5])))
dense(fc.numeric_column("absent"))
dense(fc.indicator_column(fc.sequence_categorical_column_with_identity("code", 10)))
ids(fc.categorical_column_with_identity("word", 3))
""".strip().splitlines()


def test_results_and_errors_are_tensorflows(oracle):
    assert_like_tensorflow(oracle, make_names, GOOD, BAD)


def test_only_bad_input_is_refused():
    found = zip(GOOD + BAD, outcomes(tf, make_names, GOOD + BAD), strict=True)
    assert [expression for expression, outcome in found if isinstance(outcome, dict)] == BAD


@pytest.mark.parametrize("name", ["words.txt", "words.tfrecord.gz"])
def test_a_vocabulary_is_read_from_a_file(tmp_path, name):
    path = tmp_path / name
    if name.endswith(".txt"):
        path.write_text("zz\na\n")
    else:
        with tf.io.TFRecordWriter(str(path), "GZIP") as writer:
            writer.write(b"zz")
            writer.write(b"a")
    column = tf.feature_column.categorical_column_with_vocabulary_file("word", str(path), num_oov_buckets=1)
    counts = tf.compat.v1.feature_column.input_layer(features(tf), tf.feature_column.indicator_column(column))
    assert counts.numpy().tolist() == [[1, 0, 1], [0, 0, 0], [0, 2, 0]]


def test_a_layer_keeps_the_variables_and_tables_of_its_columns(tmp_path):
    internal = tf.__internal__.feature_column

    class Layer(tf.Module):
        def add_weight(self, name, shape, dtype, initializer, trainable):
            return self._track_trackable(tf.Variable(initializer(shape), trainable), name)

    layer, names = Layer(), make_names(tf)
    state = internal.StateManager(layer, True)
    columns = [tf.feature_column.embedding_column(names[key], 1, "sum", ramp) for key in ("word", "tag")]
    for column in columns:
        column.create_state(state)
    layer.run = tf.function(
        lambda: [
            x.get_dense_tensor(internal.FeatureTransformationCache(features(tf)), state) for x in columns
        ],
        [],
    )
    assert np.squeeze(layer.run()).tolist() == [[1, 0, 0], [2, 0, 3]]
    tf.saved_model.save(layer, tmp_path)
    assert np.squeeze(tf.saved_model.load(tmp_path).run()).tolist() == [[1, 0, 0], [2, 0, 3]]
