"""Functions that build or read `tf.data` pipelines are saved with TensorFlow's ops, and saved again."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import everflow as tf
from support.dataset_catalogue import PIPELINES, numbers, ragged, slices, sparse
from support.pipelines import drain, plain

NAMES = [name for name in PIPELINES if not name.startswith("generator")]
# The first are built from values that only eager code has, and the last sets the seed of eager code.
ONLY_EAGER = {"padded out", "global seed"}
FEW = ["batch ragged", "unbatch sparse", "shuffle repeat unfused", "window flat", "sample weighted", "bucket"]
WRITING = tf.saved_model.LoadOptions(allow_file_writes=True)


def save_catalogue(folder, names):
    """Each pipeline is built by one function, and captured by another."""
    model = tf.Module()

    def offer(name):
        held = PIPELINES[name](tf)
        setattr(model, f"held {name}", tf.function(lambda: held, input_signature=[]))
        if name not in ONLY_EAGER:
            setattr(model, f"built {name}", tf.function(lambda: PIPELINES[name](tf), input_signature=[]))

    for name in names:
        offer(name)
    tf.saved_model.save(model, folder)


def first_passes(tf, folder, names):
    model = tf.saved_model.load(folder)
    keys = [key for name in names for key in (f"held {name}", f"built {name}") if hasattr(model, key)]
    return {key: drain(tf, iter(getattr(model, key)())) for key in keys}


def wanted_passes(keys):
    return {key: drain(tf, iter(PIPELINES[key.partition(" ")[2]](tf))) for key in keys}


def differing(found):
    wanted = wanted_passes(found)
    return {key: (found[key], wanted[key]) for key in found if found[key] != wanted[key]}


@pytest.mark.parametrize("names", [FEW, pytest.param(NAMES, marks=pytest.mark.slow)], ids=["few", "all"])
def test_a_saved_pipeline_gives_the_same_elements(tmp_path, names):
    save_catalogue(tmp_path, names)
    found = first_passes(tf, tmp_path, names)
    assert len(found) > len(names) and not differing(found)


def test_tensorflow_runs_every_saved_pipeline_and_each_that_is_saved_again(oracle, tmp_path):
    save_catalogue(tmp_path / "first", NAMES)
    assert not differing(oracle.run(first_passes, str(tmp_path / "first"), NAMES))
    tf.saved_model.save(tf.saved_model.load(tmp_path / "first"), tmp_path / "again")
    assert not differing(oracle.run(first_passes, str(tmp_path / "again"), NAMES))


def write_sources(folder):
    Path(folder, "lines").write_text("1,2\n30,4\n5,6\n7,8\n9,10\n")
    with tf.io.TFRecordWriter(f"{folder}/records", "GZIP") as writer:
        writer.write(b"abc")
    with closing(sqlite3.connect(f"{folder}/rows.db")) as database, database:
        database.execute("CREATE TABLE t AS SELECT 4 AS a UNION SELECT 5")
    slices(tf, ragged(tf)).save(f"{folder}/given", "GZIP")


def mixed(tf):
    return slices(tf, {"r": ragged(tf), "s": sparse(tf), "n": [1, 2, 3, 4]})


def write_consumers(tf, folder):
    extra, make = tf.data.experimental, tf.data.Dataset
    scalar, spec = tf.TensorSpec([], tf.int64), mixed(tf).element_spec
    model = tf.Module()
    model.total = tf.Variable(0, dtype=tf.int64)
    model.held = numbers(tf, 5).shuffle(5, seed=1)
    model.kept = mixed(tf).cache()

    def offer(*signature):
        return lambda body: setattr(model, body.__name__, tf.function(body, input_signature=signature))

    @offer(scalar)
    def loop(n):
        for x in make.range(n).map(lambda x: x + model.total).batch(n):
            model.total.assign_add(tf.reduce_sum(x))
        return make.range(n).reduce(model.total.read_value(), tf.add)

    @offer()
    def epoch():
        return next(iter(model.held.batch(5)))

    @offer()
    def kept_twice():
        return model.kept.repeat(2)

    @offer()
    def files():
        lines = tf.data.TextLineDataset(f"{folder}/lines")
        fixed = tf.data.FixedLengthRecordDataset(f"{folder}/lines", 2, 1, 1)
        records = tf.data.TFRecordDataset(make.list_files(f"{folder}/rec*"), "GZIP", num_parallel_reads=2)
        cells = extra.CsvDataset(f"{folder}/lines", [""], header=True, select_cols=[1]).map(tf.identity)
        rows = extra.SqlDataset("sqlite", f"{folder}/rows.db", "SELECT a FROM t", tf.string)
        joined = lines.concatenate(fixed).concatenate(records).concatenate(cells).concatenate(rows)
        return joined.batch(99).get_single_element()

    @offer(tf.data.DatasetSpec(spec), tf.data.IteratorSpec(spec))
    def composites(dataset, given):
        total = tf.reduce_sum(next(given)["r"])
        for x in dataset.batch(2):
            total += tf.reduce_sum(x["r"]) * tf.sparse.reduce_sum(x["s"])
        last = dataset.reduce(next(given)["s"], lambda _, x: x["s"])
        return total, last, extra.at(dataset, 2), dataset.window(3), iter(dataset.skip(3))

    @offer(tf.data.DatasetSpec(tf.TensorSpec([None], tf.int32)))
    def unseen(dataset):
        dataset = tf.cond(model.total >= 0, lambda: dataset, lambda: dataset.take(1))
        return dataset.window(2), dataset.sparse_batch(2, [3])

    @offer()
    def stored():
        loaded = make.load(f"{folder}/given", compression="GZIP")
        mixed(tf).save(f"{folder}/saved", shard_func=lambda x: tf.cast(x["n"] // 9, tf.int64))
        return loaded, mixed(tf).snapshot(f"{folder}/snapshots", shard_func=lambda x: np.int64(0)).repeat(2)

    @tf.function
    def move(source, target):
        target.assign_add(source * 2)
        return source * target

    model.move = move
    move(tf.Variable(1.0), tf.Variable(1.0))
    tf.saved_model.save(model, f"{folder}/model", signatures={"loop": model.loop})


def consume(tf, folder, name, options=None):
    shutil.rmtree(f"{folder}/snapshots", ignore_errors=True)
    model = tf.saved_model.load(f"{folder}/{name}", options=options)
    given, source, target = iter(mixed(tf)), tf.Variable(3.0), tf.Variable(5.0)
    *values, returned = model.composites(mixed(tf), given)
    results = {
        "loop": [model.loop(3), model.signatures["loop"](n=tf.constant(4, tf.int64))],
        "epochs": [model.epoch(), model.epoch()],
        "kept": model.kept_twice(),
        "files": model.files(),
        "composites": [*values, next(returned), next(given)],
        "unseen": model.unseen(numbers(tf, 3).map(lambda n: tf.range(tf.cast(n, tf.int32)))),
        "stored": [*model.stored(), tf.data.Dataset.load(f"{folder}/saved", mixed(tf).element_spec)],
        "move": [model.move(source, target), target + 0],
    }
    return {key: plain(tf, value) for key, value in results.items()}


def test_a_model_that_reads_pipelines_is_saved_again(tmp_path):
    write_sources(tmp_path)
    write_consumers(tf, tmp_path)
    found = consume(tf, tmp_path, "model", WRITING)
    assert found["loop"] == plain(tf, [tf.constant(6, tf.int64), {"output_0": tf.constant(27, tf.int64)}])
    assert found["stored"] == plain(tf, [slices(tf, ragged(tf)), mixed(tf).repeat(2), mixed(tf)])
    assert found["epochs"][0] != found["epochs"][1]
    tf.saved_model.save(tf.saved_model.load(tmp_path / "model", options=WRITING), tmp_path / "again")
    assert consume(tf, tmp_path, "again", WRITING) == found


def test_models_that_read_pipelines_open_both_ways(oracle, tmp_path):
    folder = str(tmp_path)
    write_sources(folder)
    oracle.run(write_consumers, folder)
    wanted = oracle.run(consume, folder, "model")
    assert consume(tf, folder, "model", WRITING) == wanted
    tf.saved_model.save(tf.saved_model.load(f"{folder}/model", options=WRITING), f"{folder}/again")
    assert oracle.run(consume, folder, "again") == wanted
    write_consumers(tf, folder)
    assert oracle.run(consume, folder, "model") == wanted
    assert consume(tf, folder, "model", WRITING) == wanted


def served(tf, folder):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
        return int(session.run(signature.outputs["output_0"].name, {signature.inputs["x"].name: 2}))


def test_a_session_of_tensorflow_serves_a_captured_dataset(oracle, tmp_path):
    model = tf.Module()
    model.scale = tf.Variable(10)
    model.rows = slices(tf, [1, 2, 3]).map(lambda x: x * model.scale)
    model.f = tf.function(
        lambda x: model.rows.reduce(x, tf.add), input_signature=[tf.TensorSpec([], tf.int32)]
    )
    tf.saved_model.save(model, tmp_path)
    assert oracle.run(served, str(tmp_path)) == 62


def test_a_stage_that_cannot_be_saved_is_named(tmp_path):
    model = tf.Module()
    model.generated = tf.data.Dataset.from_generator(lambda: [1], tf.int32)
    tf.saved_model.save(model, tmp_path)  # No function uses it.
    for body, words in (
        (lambda: model.generated, "`Generator` stage.*Python"),
        (
            lambda: numbers(tf, 2).snapshot("s", reader_func=lambda x: x.flat_map(lambda y: y)),
            "`Snapshot` stage",
        ),
        (lambda: numbers(tf, 2).map(lambda x: tf.py_function(abs, [x], x.dtype)), "py_function"),
    ):
        model.f = tf.function(body, input_signature=[])
        with pytest.raises(tf.errors.UnimplementedError, match=words):
            tf.saved_model.save(model, tmp_path)


def write_rare(tf, folder):
    """Ops that TensorFlow 2's own methods never put in a graph."""
    from tensorflow.core.protobuf import snapshot_pb2
    from tensorflow.python.data.ops import map_op, save_op
    from tensorflow.python.saved_model import nested_structure_coder

    chunks = Path(folder, "distributed/chunks")
    chunks.mkdir(parents=True)
    for stream in range(2):
        with tf.io.TFRecordWriter(str(chunks / f"chunk_{stream}_0_2")) as writer:
            for number in range(2):
                writer.write(tf.io.serialize_tensor(np.int64(stream * 10 + number)).numpy())
    spec = nested_structure_coder.encode_structure(tf.TensorSpec([], tf.int64)).SerializeToString()
    metadata = snapshot_pb2.DistributedSnapshotMetadata(element_spec=spec)
    (chunks.parent / "snapshot.metadata").write_text(str(metadata))
    (chunks.parent / "DONE").touch()
    stated = {"output_types": [tf.int64], "output_shapes": [[]]}

    def distributed():
        return tf.data.Dataset.load(str(chunks.parent), reader_func=lambda each: each.flat_map(lambda x: x))

    def short_map():
        source = iter(numbers(tf, 3))
        ending = map_op._MapDataset(numbers(tf, 9), lambda x: x + next(source), preserve_cardinality=False)
        return ending.concatenate(numbers(tf, 1))

    def while_saving():
        return save_op._SaveDataset(numbers(tf, 4), f"{folder}/passed", lambda x: x * 0, "GZIP")

    def rewound():
        iterator = iter(numbers(tf, 9))
        handle, first = iterator._iterator_resource, next(iterator)
        position = tf.raw_ops.SerializeIterator(resource_handle=handle)
        second = next(iterator)
        tf.raw_ops.DeserializeIterator(resource_handle=handle, serialized=position)
        return first, second, next(iterator)

    def named():
        handle = tf.raw_ops.IteratorV2(shared_name="numbers", container="", **stated)
        tf.raw_ops.MakeIterator(dataset=numbers(tf, 5, 9)._variant_tensor, iterator=handle)
        with tf.control_dependencies(tf.raw_ops.IteratorGetNext(iterator=handle, **stated)):
            text = tf.raw_ops.IteratorToStringHandle(resource_handle=handle)
        found = tf.raw_ops.IteratorFromStringHandleV2(string_handle=text, **stated)
        return tf.raw_ops.IteratorGetNext(iterator=found, **stated)

    def unfused():
        return PIPELINES["shuffle repeat unfused"](tf)

    model = tf.Module()
    for body in (distributed, short_map, while_saving, rewound, unfused):
        setattr(model, body.__name__, tf.function(body, input_signature=[]))
    tf.saved_model.save(model, f"{folder}/model")
    model.named = tf.function(named, input_signature=[])
    tf.saved_model.save(model, f"{folder}/with names")
    return plain(tf, tf.saved_model.load(f"{folder}/with names").named())


def use_rare(tf, folder, name, options=None):
    model = tf.saved_model.load(f"{folder}/{name}", options=options)
    shuffled = model.unfused()
    found = [
        model.distributed(),
        model.short_map(),
        model.while_saving(),
        model.rewound(),
        shuffled,
        shuffled,
    ]
    return plain(tf, found), plain(tf, tf.data.Dataset.load(f"{folder}/passed", compression="GZIP"))


def test_rare_ops_of_tensorflow_load_and_are_saved_again(oracle, tmp_path):
    folder = str(tmp_path)
    assert oracle.run(write_rare, folder) == plain(tf, tf.saved_model.load(f"{folder}/with names").named())
    with pytest.raises(tf.errors.PermissionDeniedError, match="allow_file_writes"):
        tf.saved_model.load(f"{folder}/model").while_saving()
    found = use_rare(tf, folder, "model", WRITING)
    assert found == oracle.run(use_rare, folder, "model")
    model = tf.saved_model.load(f"{folder}/model", options=WRITING)
    model.own = tf.function(lambda: tf.data.Dataset.load(f"{folder}/distributed"), input_signature=[])
    tf.saved_model.save(model, f"{folder}/again")
    assert found == oracle.run(use_rare, folder, "again") == use_rare(tf, folder, "again", WRITING)
    own = oracle.run(lambda tf: sorted(map(int, tf.saved_model.load(f"{folder}/again").own())))
    assert own == [0, 1, 10, 11]


def counted(tf, folder):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
        return [int(session.run(signature.outputs["y"].name)) for _ in range(3)]


def test_the_iterators_of_a_graph_are_saved(oracle, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        once = v1.data.make_one_shot_iterator(slices(tf, ragged(tf)).map(tf.reduce_sum))
        started = v1.data.make_initializable_iterator(slices(tf, [100, 200, 300]))
        outputs = {"y": once.get_next() + started.get_next()}
        signature = v1.saved_model.predict_signature_def({"x": v1.placeholder(tf.int32)}, outputs)
        builder = v1.saved_model.Builder(str(tmp_path / "m"))
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"serving_default": signature}, main_op=started.initializer
        )
        builder.save()
    assert oracle.run(counted, str(tmp_path / "m")) == counted(tf, str(tmp_path / "m")) == [106, 200, 315]
    with tf.Graph().as_default(), v1.Session() as session:
        signatures = dict(v1.saved_model.load(session, ["serve"], str(tmp_path / "m")).signature_def)
        builder = v1.saved_model.Builder(str(tmp_path / "again"))
        main_op = session.graph.get_operation_by_name(started.initializer.name)
        serving = {"serving_default": signatures["serving_default"]}
        builder.add_meta_graph_and_variables(session, ["serve"], serving, main_op=main_op)
        builder.save()
    assert oracle.run(counted, str(tmp_path / "again")) == [106, 200, 315]
