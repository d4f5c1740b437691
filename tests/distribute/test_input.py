import pytest

import everflow as tf
from everflow._src.core.tensor import wrap
from everflow._src.data.dataset import StagedDataset
from everflow._src.distribute.sharding import worker_input
from support.strategy_programs import local, mirrored

Dataset, Policy = tf.data.Dataset, tf.data.experimental.AutoShardPolicy


def test_composite_batches_are_cut_by_rows():
    strategy, rows = mirrored(tf, 3), [[[1], [2, 3]], [], [[4]], [[5, 6]]]
    dense = [[0, 1], [2, 0], [0, 0], [3, 4]]
    element = {"ragged": tf.ragged.constant(rows), "sparse": tf.sparse.from_dense(dense), "none": None}
    (batch,) = strategy.experimental_distribute_dataset(Dataset.from_tensors(element))
    assert [part.to_list() for part in batch["ragged"].values] == [rows[:2], rows[2:], []]
    assert local(strategy, strategy.run(tf.sparse.to_dense, (batch["sparse"],))) == [dense[:2], dense[2:], []]
    assert batch["none"] is None


def test_a_replica_without_an_element_gets_empty_batches():
    element = tf.ragged.constant([[1, 2]]), tf.sparse.from_dense([[0, 1]]), tf.constant([["a", "b"]])
    (batch,) = mirrored(tf).distribute_datasets_from_function(lambda _: Dataset.from_tensors(element))
    ragged, sparse, text = (value.values[1] for value in batch)
    assert (ragged.to_list(), tf.sparse.to_dense(sparse).shape, text.shape) == ([], (0, 2), (0, 2))


def test_each_replica_can_have_a_pipeline_of_its_own():
    strategy = mirrored(tf)
    options = tf.distribute.InputOptions(True, tf.distribute.InputReplicationMode.PER_REPLICA)
    dataset = strategy.distribute_datasets_from_function(
        lambda place: Dataset.range(5).shard(place.num_input_pipelines, place.input_pipeline_id).batch(2),
        options,
    )
    assert [local(strategy, batch) for batch in dataset] == [[[0, 2], [1, 3]], [[4], []]]
    assert int(dataset.cardinality) == 2


def test_an_iterator_resumes_from_a_checkpoint(tmp_path):
    strategy = mirrored(tf)
    dataset = strategy.experimental_distribute_dataset(Dataset.range(20).shuffle(20, seed=1).batch(4))
    iterator, resumed = iter(dataset), iter(dataset)
    next(iterator)
    tf.train.Checkpoint(input=resumed).read(tf.train.Checkpoint(input=iterator).write(tmp_path / "input"))
    rest = [local(strategy, batch) for batch in iterator]
    assert len(rest) == 4
    assert [local(strategy, batch) for batch in resumed] == rest


@pytest.fixture
def files(tmp_path):
    for index in range(4):
        (tmp_path / f"{index}.txt").write_text(f"{index}a\n{index}b\n")
    return sorted(map(str, tmp_path.iterdir()))


def read_by(worker, dataset, policy=Policy.AUTO, workers=2):
    """The elements that a worker reads, and whether it then takes only its share of each batch."""
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = policy
    stage, takes_share = worker_input(dataset.with_options(options)._variant_tensor._value, workers, worker)
    return sorted(StagedDataset(wrap(stage, tf.variant), stage.structure).as_numpy_iterator()), takes_share


@pytest.mark.parametrize(
    "pipeline",
    [
        lambda files: tf.data.TextLineDataset(files),
        lambda files: tf.data.TextLineDataset(files, num_parallel_reads=2).shuffle(3).prefetch(1),
        lambda files: Dataset.list_files(files).interleave(tf.data.TextLineDataset).map(tf.identity),
        lambda files: tf.data.TextLineDataset(files[:2]).concatenate(tf.data.TextLineDataset(files[2:])),
    ],
)
def test_workers_read_different_files(pipeline, files):
    assert read_by(0, pipeline(files)) == ([b"0a", b"0b", b"2a", b"2b"], False)
    assert read_by(1, pipeline(files)) == ([b"1a", b"1b", b"3a", b"3b"], False)


def test_the_policies(files):
    lines, numbers, hint = (
        tf.data.TextLineDataset(files[0]),
        Dataset.range(4),
        tf.data.experimental.SHARD_HINT,
    )
    assert read_by(1, numbers) == ([0, 1, 2, 3], True)
    assert read_by(1, lines) == ([b"0a", b"0b"], True)
    assert read_by(1, tf.data.TextLineDataset(files), Policy.DATA)[1]
    assert read_by(1, numbers, Policy.OFF) == ([0, 1, 2, 3], False)
    assert read_by(1, numbers.shard(hint, hint).map(tf.square), Policy.HINT) == ([1, 9], False)
    for dataset, reason in ((numbers, "Range stage"), (lines, "1 files for 2 workers")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=reason):
            read_by(1, dataset, Policy.FILE)
