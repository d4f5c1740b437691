"""Models that TensorFlow saved with the ops of its data service use ours."""

import pytest

import everflow as tf

service = tf.data.experimental.service


def write(tf, folder, target):
    """It only traces, so TensorFlow connects to nothing."""
    from tensorflow.python.data.experimental.ops import compression_ops

    service, make, raw = tf.data.experimental.service, tf.data.Dataset, tf.raw_ops
    number = tf.TensorSpec([], tf.int64)
    where = {"address": target.split("://")[1], "protocol": "grpc"}

    def total(dataset):
        return dataset.reduce(tf.constant(0, tf.int64), lambda a, b: a + b)

    def shared_out(n):
        rows = make.range(n).map(lambda i: {"i": i, "ragged": tf.ragged.range([i])})
        rows = rows.apply(service.distribute("distributed_epoch", target, job_name="job"))
        return total(rows.map(lambda row: row["i"] + tf.size(row["ragged"], tf.int64)))

    def from_each(n):
        return total(make.range(n).apply(service.distribute("parallel_epochs", target, compression=None)))

    def older(n, op, **inputs):
        packed = make.range(n).map(compression_ops.compress)
        variant = op(
            dataset_id=raw.RegisterDataset(dataset=packed._variant_tensor, external_state_policy=0, **where),
            processing_mode="distributed_epoch",
            job_name="",
            max_outstanding_requests=-1,
            iteration_counter=raw.DummyIterationCounter(),
            **where | inputs | packed._flat_structure,
        )
        read = tf.data.experimental.from_variant(variant, packed.element_spec)
        return total(read.map(lambda x: compression_ops.uncompress(x, number)))

    def first_version(n):
        return older(n, raw.DataServiceDataset)

    def second_version(n):
        return older(n, raw.DataServiceDatasetV2, consumer_index=-1, num_consumers=-1)

    def third_version(n):
        unused = tf.function(lambda: 0).get_concrete_function()
        return older(n, raw.DataServiceDatasetV3, consumer_index=-1, num_consumers=-1, uncompress_fn=unused)

    def register(n):
        return service.register_dataset(target, make.range(n), "SNAPPY", "named")

    def in_rounds(n):
        return total(make.range(n).apply(service.distribute("parallel_epochs", target, "rounds", 0, 2)))

    def save(n):
        rows = make.range(n).map(lambda i: {"i": i, "ragged": tf.ragged.range([i])})
        tf.data.experimental.distributed_save(rows, f"{folder}/snapshot", target)

    model = tf.Module()
    for each in (
        shared_out,
        from_each,
        first_version,
        second_version,
        third_version,
        register,
        in_rounds,
        save,
    ):
        setattr(model, each.__name__, tf.function(each, input_signature=[number]))
    model.read = tf.function(
        lambda key: total(service.from_dataset_id("distributed_epoch", target, key, number, "reader")),
        input_signature=[tf.TensorSpec([], tf.string)],
    )
    tf.saved_model.save(model, f"{folder}/model")


@pytest.fixture(scope="module")
def folder(oracle, target, tmp_path_factory):
    path = tmp_path_factory.mktemp("stored")
    oracle.run(write, str(path), target)
    return path


def load(folder, **allowed):
    return tf.saved_model.load(folder / "model", options=tf.saved_model.LoadOptions(**allowed))


@pytest.mark.parametrize(
    ("name", "copies"),
    [("shared_out", 2), ("from_each", 2), ("first_version", 1), ("second_version", 1), ("third_version", 1)],
)
def test_the_workers_give_the_elements(folder, name, copies):
    with pytest.raises(tf.errors.PermissionDeniedError, match="allow_network"):
        getattr(load(folder), name)(10)
    assert int(getattr(load(folder, allow_network=True), name)(10)) == 45 * copies


def test_ids_are_shared_with_eager_code(folder, target):
    model = load(folder, allow_network=True)
    assert model.register(4).numpy() == b"named"
    assert sorted(map(int, service.from_dataset_id("distributed_epoch", target, "named"))) == [0, 1, 2, 3]
    assert int(model.read(service.register_dataset(target, tf.data.Dataset.range(5)))) == 10


def test_what_the_service_lacks_is_named(folder):
    with pytest.raises(tf.errors.UnimplementedError, match="consumer_index"):
        load(folder, allow_network=True).in_rounds(3)


@pytest.mark.parametrize("name", ["from_each", "read", "save"])
def test_such_a_function_is_not_saved_again(folder, tmp_path, name):
    model = tf.Module()
    model.function = getattr(load(folder, allow_network=True, allow_file_writes=True), name)
    with pytest.raises(tf.errors.UnimplementedError, match="cannot be exported"):
        tf.saved_model.save(model, tmp_path)


def test_a_snapshot_needs_both_permissions(folder):
    for given, lacking in [("allow_network", "allow_file_writes"), ("allow_file_writes", "allow_network")]:
        with pytest.raises(tf.errors.PermissionDeniedError, match=lacking):
            load(folder, **{given: True}).save(3)
    assert not (folder / "snapshot").exists()
    load(folder, allow_network=True, allow_file_writes=True).save(3)
    rows = tf.data.Dataset.load(folder / "snapshot")
    assert {int(row["i"]): row["ragged"].to_list() for row in rows} == {0: [[]], 1: [[0]], 2: [[0, 1]]}
