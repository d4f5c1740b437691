"""Each kind of file, on the filesystems that are not the local one."""

import logging
import os
import secrets
import stat

import pytest

import everflow as tf
from everflow._src.saving.summaries import event_files
from everflow._src.storage import disk_cache, files
from support.processes import output_of

gfile = tf.io.gfile


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_records(remote, compression):
    records = [secrets.token_bytes(size) for size in (0, 5, 2_000_000)]
    with tf.io.TFRecordWriter(f"{remote}/a.tfrecord", compression) as writer:
        for record in records:
            writer.write(record)
    names = tf.data.Dataset.list_files(f"{remote}/*.tfrecord")
    assert list(tf.data.TFRecordDataset(names, compression).as_numpy_iterator()) == records


def test_text(remote):
    gfile.GFile(f"{remote}/rows.csv", "w").write("n,word\n1,é\n2,b\n")  # Dropping it closes it.
    assert list(tf.data.TextLineDataset(f"{remote}/rows.csv").as_numpy_iterator())[2] == b"2,b"
    rows = tf.data.experimental.make_csv_dataset(f"{remote}/*.csv", 2, num_epochs=1, shuffle=False)
    assert next(iter(rows))["n"].numpy().tolist() == [1, 2]
    table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(f"{remote}/rows.csv", tf.string, -2, tf.int64, -1), -1
    )
    model = tf.Module()
    model.table, model.find = table, tf.function(table.lookup, input_signature=[tf.TensorSpec([], tf.string)])
    tf.saved_model.save(model, f"{remote}/model")
    gfile.remove(f"{remote}/rows.csv")
    assert int(tf.saved_model.load(f"{remote}/model").find("2,b")) == 2


def test_a_tensorflow_1_program(remote, caplog):
    v1 = tf.compat.v1
    for count in (1, 2):
        with tf.Graph().as_default():
            step = tf.identity(v1.train.get_or_create_global_step().assign_add(1), "step")
            with v1.train.MonitoredTrainingSession(checkpoint_dir=remote) as session:
                assert session.run(step) == count
    latest = tf.train.latest_checkpoint(remote)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        v1.train.import_meta_graph(f"{latest}.meta").restore(session, latest)
        ends = {"step": graph.get_tensor_by_name("step:0")}
        v1.saved_model.simple_save(session, f"{remote}/model", ends, ends)
    with tf.Graph().as_default(), v1.Session() as session:
        v1.saved_model.load(session, ["serve"], f"{remote}/model")
        assert session.run("step:0") == 3
    assert "cannot be stored" not in caplog.text


@pytest.mark.servers
def test_keras(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    code = f"""
        import everflow as tf
        keras, x = tf.keras, tf.ones([2, 3])
        model = keras.Sequential([keras.Input([3]), keras.layers.Dense(3)])
        model.compile("sgd", "mse", run_eagerly=True)
        model.fit(x, x, verbose=0, callbacks=[keras.callbacks.CSVLogger("{s3}/log.csv")])
        model.save("{s3}/model.keras")
        model.export("{s3}/exported", verbose=False)
        exported = tf.saved_model.load("{s3}/exported")
        for loaded in (keras.models.load_model("{s3}/model.keras"), exported.serve):
            print(float(tf.norm(loaded(x) - model(x))) < 1e-5)
    """
    assert output_of(code).split() == ["True", "True"]
    assert files.read_bytes(f"{s3}/log.csv").startswith(b"epoch,loss")


def test_summaries_show_when_flushed_and_go_on_in_new_files(remote, monkeypatch):
    monkeypatch.setattr(event_files, "_MAX_REWRITTEN_BYTES", 150)
    writer = tf.summary.create_file_writer(remote)
    for step in range(6):
        with writer.as_default():
            tf.summary.write("loss", 0.5, step)
        writer.flush()
        by_file = [
            list(tf.compat.v1.train.summary_iterator(path)) for path in gfile.glob(f"{remote}/events*")
        ]
        assert sorted(event.step for events in by_file for event in events[1:]) == [*range(step + 1)]
    assert len(by_file) > 1 and {events[0].file_version for events in by_file} == {"brain.Event:2"}


def test_copies_between_filesystems(remote, tmp_path):
    (tmp_path / "up").write_text("data")
    gfile.copy(tmp_path / "up", f"{remote}/file")
    gfile.copy(f"{remote}/file", tmp_path / "down")
    assert (tmp_path / "down").read_text() == "data"
    with pytest.raises(tf.errors.UnimplementedError, match="another file system"):
        gfile.rename(f"{remote}/file", tmp_path / "moved")


def test_the_compile_cache_keeps_its_bound_and_checks_its_entries(remote, monkeypatch):
    monkeypatch.setenv("EVERFLOW_CACHE_DIR", remote)
    monkeypatch.setenv("EVERFLOW_CACHE_MAX_BYTES", "2500")
    files.write_atomic(f"{remote}/notes", bytes(9000))
    for key in ("aa", "bb", "cc"):
        disk_cache.put(key, bytes(1000))
    assert (disk_cache.sizes(), disk_cache.get("cc"), disk_cache.get("dd")) == ([1032] * 2, bytes(1000), None)
    files.copy(f"{remote}/cc.everflow", f"{remote}/dd.everflow")
    assert (disk_cache.get("dd"), gfile.exists(f"{remote}/notes")) == (None, True)


def test_a_compile_cache_that_fails_is_a_miss_with_one_warning(monkeypatch, caplog):
    monkeypatch.setenv("EVERFLOW_CACHE_DIR", "unknown://cache")
    with caplog.at_level(logging.WARNING):
        assert [disk_cache.get("aa"), disk_cache.get("bb")] == [None, None]
    assert len(caplog.records) == 1 and "scheme 'unknown'" in caplog.text


def test_the_compile_cache_on_a_shared_volume(tmp_path, monkeypatch):
    tmp_path.chmod(0o777)
    monkeypatch.setenv("EVERFLOW_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("EVERFLOW_CACHE_SHARED", "1")
    before = os.umask(0o002)
    try:
        disk_cache.put("aa", b"code")
    finally:
        os.umask(before)
    assert (disk_cache.get("aa"), stat.S_IMODE((tmp_path / "aa.everflow").stat().st_mode)) == (b"code", 0o664)
