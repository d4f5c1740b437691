"""Models of TensorFlow's with the less common ops of `tf.data`, those that write files included."""

import shutil
from pathlib import Path

import pytest

import everflow as tf


def pipelines(tf, folder):
    """Functions from a scalar to a dataset of dense tensors."""
    make, extra = tf.data.Dataset, tf.data.experimental

    def sparse(n):
        return make.range(n).map(tf.range).sparse_batch(3, [8]).map(tf.sparse.to_dense)

    def parsed(n):
        def record(values):
            feature = tf.train.Feature(int64_list=tf.train.Int64List(value=values))
            features = tf.train.Features(feature={"a": feature, "c": feature})
            return tf.train.Example(features=features).SerializeToString()

        features = {
            "a": tf.io.RaggedFeature(tf.int64),
            "b": tf.io.FixedLenFeature([2], tf.float32, [1.0, 2.0]),
            "c": tf.io.VarLenFeature(tf.int64),
        }
        records = make.from_tensor_slices([record([1, 2]), record([]), record([3])]).batch(2)
        examples = records.apply(extra.parse_example_dataset(features))
        return examples.map(lambda x: (x["a"].to_tensor(n), x["b"], tf.sparse.to_dense(x["c"])))

    def shuffled(n):
        return make.range(n).apply(extra.shuffle_and_repeat(4, 3, seed=5))

    def fused(n):
        return shuffled(n).apply(extra.parallel_interleave(lambda i: make.range(i), 3, 2))

    def padded(n):
        rows = make.range(n).map(lambda i: {"i": i}).apply(extra.pad_to_cardinality(9))
        weighted = make.sample_from_datasets([rows, rows.skip(3)], [0.3, 0.7], seed=2)
        return weighted.apply(extra.map_and_batch(lambda x: (x["i"], x["valid"]), 2))

    def read(n):
        def reader(shards):
            return shards.flat_map(lambda shard: shard.take(n - 5))

        return make.load(f"{folder}/given", reader_func=reader).concatenate(make.load(f"{folder}/given"))

    def snapshot(n):
        sharded = make.range(n).snapshot(f"{folder}/snapshots", shard_func=lambda i: i % (n - 5))
        return sharded.concatenate(make.range(n + 1).snapshot(f"{folder}/snapshots")).repeat(2)

    def crossed(n):
        numbers = tf.sparse.from_dense([[n, 0], [-n, n * 2**33 + 1]])
        words = tf.constant([["a", "b"], ["", "c"]])

        def cross(dense, buckets, strong):
            sparse = {
                "indices": [numbers.indices],
                "values": [numbers.values],
                "shapes": [numbers.dense_shape],
            }
            settings = {"num_buckets": buckets, "strong_hash": strong, "salt": [3, -4]}
            return tuple(tf.raw_ops.SparseCrossHashed(**sparse, dense_inputs=dense, **settings))

        return make.from_tensors((cross([words, tf.fill([2, 1], -n)], 0, False), cross([words], 1000, True)))

    def copied(n):
        return make.range(n).apply(extra.prefetch_to_device("/cpu:0"))

    def resampled(n):
        classes = make.range(n * 9).map(lambda i: tf.cast(i % 4 == 0, tf.int32))
        return classes.rejection_resample(lambda x: x, [0.5, 0.5], [0.75, 0.25], seed=1)

    return [sparse, parsed, shuffled, fused, padded, read, snapshot, crossed, copied, resampled]


def write(tf, folder):
    tf.data.Dataset.range(9).save(f"{folder}/given", shard_func=lambda i: i % 2)
    signature = [tf.TensorSpec([], tf.int64)]
    model = tf.Module()
    for make in pipelines(tf, folder):
        setattr(model, make.__name__, tf.function(make, input_signature=signature))

    @tf.function(input_signature=signature)
    def save(n):
        squares = tf.data.Dataset.range(n).map(lambda i: {"i": i, "square": i * i})
        squares.save(f"{folder}/squares", shard_func=lambda x: x["i"] // n)
        tf.data.Dataset.range(n).save(f"{folder}/plain")

    model.save = save
    model.show = tf.function(lambda n: tf.compat.v1.Print(n, [n], "seen", 2), input_signature=signature)
    model.digest = tf.function(lambda n: tf.data.Dataset.range(n).fingerprint(), input_signature=signature)
    tf.saved_model.save(model, f"{folder}/model")


NAMES = [make.__name__ for make in pipelines(tf, "")]


def listed(tf, model, name):
    elements = getattr(model, name)(tf.constant(7, tf.int64))
    return [[part.numpy().tolist() for part in tf.nest.flatten(element)] for element in elements]


def answers(tf, folder):
    write(tf, folder)
    model = tf.saved_model.load(f"{folder}/model")
    found = {name: listed(tf, model, name) for name in NAMES}
    shutil.rmtree(f"{folder}/snapshots")
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(tmp_path_factory.mktemp("pipelines"))


@pytest.fixture(scope="module")
def wanted(oracle, folder):
    return oracle.run(answers, folder)


@pytest.fixture(scope="module")
def model(wanted, folder):
    return tf.saved_model.load(f"{folder}/model", None, tf.saved_model.LoadOptions(allow_file_writes=True))


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_pipeline_gives_the_same_elements(wanted, model, name):
    assert wanted[name]
    # The order of TensorFlow's stored `parallel_interleave` depends on its threads' timing.
    arranged = sorted if name == "fused" else list
    assert arranged(listed(tf, model, name)) == arranged(wanted[name])


def test_a_saved_dataset_keeps_the_structure_that_tracing_left(model, folder):
    shutil.rmtree(f"{folder}/plain")
    model.save(3)
    squares = tf.data.Dataset.load(f"{folder}/squares")
    assert list(squares.as_numpy_iterator()) == [{"i": i, "square": i * i} for i in range(3)]
    assert sorted(map(int, tf.data.Dataset.load(f"{folder}/plain"))) == [0, 1, 2]


def test_a_print_stops_after_its_first_runs(model, capfd):
    assert [int(model.show(n)) for n in range(4)] == [0, 1, 2, 3]
    assert capfd.readouterr().err.count("seen") == 2


def test_a_fingerprint_follows_the_dataset(model):
    assert int(model.digest(3)) == int(model.digest(3)) != int(model.digest(4))


@pytest.mark.parametrize("name", ["save", "snapshot"])
def test_files_are_written_only_if_allowed(wanted, folder, name):
    before = set(Path(folder).rglob("*"))
    with pytest.raises(tf.errors.PermissionDeniedError, match="allow_file_writes"):
        getattr(tf.saved_model.load(f"{folder}/model"), name)(3)
    assert set(Path(folder).rglob("*")) == before
