import json
import os
import shutil
import threading

import numpy as np
import pytest

import everflow as tf
from everflow._src.protos import tensors
from support.mutations import mutations
from support.stored_datasets import (
    COMPRESSIONS,
    contents,
    kinds,
    numbers,
    run_names,
    shard_files,
    write_distributed,
    write_foreign_save,
)

D = tf.data.Dataset
SCALAR = tf.TensorSpec([], tf.int64)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_every_kind_of_element_comes_back(tmp_path, compression):
    for name, dataset in kinds(tf).items():
        dataset.save(tmp_path / name, compression)
        loaded, wanted = D.load(tmp_path / name), contents(tf, dataset)
        assert (contents(tf, loaded), len(loaded)) == (wanted, len(wanted)), name
        assert loaded.element_spec == dataset.element_spec


def test_elements_that_span_blocks_come_back(tmp_path):
    for width, count in [(3, 30_000), (100_000, 7)]:
        wide = np.arange(width * count, dtype=np.float32).reshape(count, width)
        D.from_tensor_slices((wide, np.arange(count), wide[:, ::2])).save(tmp_path, "SNAPPY")
        first, index, half = next(D.load(tmp_path).batch(count).as_numpy_iterator())
        assert (first == wide).all() and (index == np.arange(count)).all() and (half == wide[:, ::2]).all()


def test_records_of_one_shape_need_no_message_each(tmp_path, monkeypatch):
    calls = []
    for name in ("to_proto", "from_proto"):
        real = getattr(tensors, name)
        monkeypatch.setattr(tensors, name, lambda *a, real=real, **k: calls.append(1) or real(*a, **k))
    D.from_tensor_slices((np.ones((5000, 4)), [b"ab"] * 5000)).save(tmp_path)
    assert len(list(D.load(tmp_path).batch(1000))) == 5
    assert len(calls) < 10


def test_elements_with_no_components_are_counted(tmp_path):
    D.range(3).map(lambda i: None).save(tmp_path)
    assert list(D.load(tmp_path)) == [None] * 3


def test_shards_are_read_in_tensorflows_order(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    D.range(20).save(tmp_path, shard_func=lambda x: x % 5)
    assert numbers(D.load(tmp_path)) == [0, 1, 5, 6, 10, 11, 15, 16, 2, 3, 7, 8, 12, 13, 17, 18, 4, 9, 14, 19]
    D.from_tensor_slices(np.array([20_000_000, -1, 100_000_000])).save(tmp_path, shard_func=lambda x: x)
    in_turn = D.load(tmp_path, reader_func=lambda shards: shards.flat_map(lambda shard: shard))
    assert numbers(in_turn) == [100_000_000, -1, 20_000_000]


def test_in_a_function_each_call_saves_and_loads(tmp_path):
    @tf.function
    def total(count):
        D.range(count).save(str(tmp_path))
        return D.load(str(tmp_path), SCALAR).reduce(np.int64(0), tf.add)

    assert [int(total(tf.constant(count, tf.int64))) for count in (3, 5)] == [3, 10]


def test_the_older_functions(tmp_path):
    tf.data.experimental.save(D.range(3).apply(tf.data.experimental.snapshot(tmp_path / "s")), tmp_path / "d")
    assert numbers(tf.data.experimental.load(tmp_path / "d")) == [0, 1, 2]
    assert numbers(D.load(tmp_path / "s")) == [0, 1, 2]


def test_bad_arguments_are_named(tmp_path):
    D.range(3).save(tmp_path, "GZIP")
    for call, error, words in [
        (
            lambda: D.load(tmp_path, compression="SNAPPY"),
            tf.errors.DataLossError,
            "GZIP compression, but SNAPPY",
        ),
        (lambda: D.load(tmp_path, tf.TensorSpec([])), tf.errors.InvalidArgumentError, "int64"),
        (
            lambda: list(D.load(tmp_path, tf.TensorSpec([2], tf.int64))),
            tf.errors.InvalidArgumentError,
            "shape",
        ),
        (lambda: D.load(tmp_path / "none"), tf.errors.NotFoundError, "none"),
        (lambda: D.range(4).window(2).save(tmp_path), TypeError, "flat_map"),
        (lambda: D.counter().save(tmp_path), tf.errors.InvalidArgumentError, "infinite"),
        (lambda: D.range(2).save(tmp_path, shard_func=lambda x: 0.5), TypeError, "shard_func"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert numbers(D.load(tmp_path)) == [0, 1, 2]


def test_a_loaded_dataset_keeps_its_run_until_it_is_dropped(tmp_path):
    D.range(4).save(tmp_path, shard_func=lambda x: x // 2)
    old = D.load(tmp_path, reader_func=lambda shards: shards.flat_map(lambda shard: shard))
    old.map(lambda x: x * 10).save(tmp_path)
    D.load(tmp_path).map(lambda x: x + 1).save(tmp_path)
    assert (numbers(old), numbers(D.load(tmp_path))) == ([0, 1, 2, 3], [1, 11, 21, 31])
    assert len(run_names(tmp_path)) == 2
    del old
    assert len(run_names(tmp_path)) == 1


def test_only_runs_are_ever_removed(tmp_path):
    write_foreign_save(tmp_path, SCALAR, [[1, 2]])
    (tmp_path / "2024").mkdir()
    D.load(tmp_path).save(tmp_path)
    assert run_names(tmp_path)[:-1] == ["2024"]
    assert numbers(D.load(tmp_path)) == [1, 2]


def _cut_a_record(path):
    data = path.read_bytes()
    path.write_bytes(data[: -(int.from_bytes(data[:8], "little") + 16)])


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize("damage", [os.remove, _cut_a_record, lambda path: shutil.rmtree(path.parent)])
def test_a_lost_or_cut_shard_raises(tmp_path, ours, damage):
    if ours:
        D.range(6).save(tmp_path, shard_func=lambda x: x % 2)
    else:
        write_foreign_save(tmp_path, SCALAR, [[0, 2, 4], [1, 3, 5]])
    damage(shard_files(tmp_path)[1])
    with pytest.raises(tf.errors.DataLossError, match=r"00000001\.shard" if ours else "123"):
        list(D.load(tmp_path))


def test_a_shard_of_other_intact_records_raises(tmp_path):
    D.range(6).save(tmp_path, shard_func=lambda x: x % 2)
    shutil.copy(*shard_files(tmp_path))
    with pytest.raises(tf.errors.DataLossError, match=r"00000001\.shard.* fails its checksum"):
        list(D.load(tmp_path))


def test_unfinished_and_misdirected_saves_raise(tmp_path):
    for fields, words in [({"finalized": False}, "not finalized"), ({"run_id": "../x"}, "not the name")]:
        write_foreign_save(tmp_path, SCALAR, [[1]], **fields)
        with pytest.raises(tf.errors.DataLossError, match=words):
            D.load(tmp_path)


def test_a_newer_format_is_refused_by_name(tmp_path):
    D.range(2).save(tmp_path)
    (manifest,) = tmp_path.rglob("everflow.json")
    manifest.write_text(json.dumps({"format_version": 7}))
    with pytest.raises(tf.errors.UnimplementedError, match="format version 7"):
        D.load(tmp_path)


def test_distributed_snapshots(tmp_path):
    write_distributed(tmp_path, SCALAR, [[[0, 1], [4]], [[2, 3]]])
    in_turn = D.load(tmp_path, reader_func=lambda chunks: chunks.flat_map(lambda chunk: chunk))
    assert numbers(in_turn) == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match="SNAPPY"):
        D.load(tmp_path, compression="GZIP")
    (tmp_path / "DONE").unlink()
    with pytest.raises(tf.errors.DataLossError, match="DONE is missing"):
        D.load(tmp_path)
    threading.Timer(0.05, (tmp_path / "DONE").touch).start()
    assert len(list(D.load(tmp_path, wait=True))) == 5
    (tmp_path / "chunks" / "chunk_0_0_2").unlink()
    with pytest.raises(tf.errors.DataLossError, match="chunk_0_0_"):
        D.load(tmp_path)
    (tmp_path / "ERROR").write_text('message: "no space"')
    with pytest.raises(ValueError, match="no space"):
        D.load(tmp_path)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_damage_to_any_file_of_ours_never_changes_the_elements(tmp_path, compression):
    kinds(tf)["strings"].save(tmp_path, compression)
    wanted = contents(tf, D.load(tmp_path))
    for path in [path for path in tmp_path.rglob("*") if path.is_file()]:
        data = path.read_bytes()
        for changed in mutations(data, 25):
            path.write_bytes(changed)
            try:
                assert contents(tf, D.load(tmp_path)) == wanted
            except tf.errors.DataLossError as error:
                assert str(tmp_path) in error.message
        path.write_bytes(data)


@pytest.mark.filterwarnings("ignore:.*invalid .*escape sequence")  # From protobuf's text parser.
@pytest.mark.parametrize("form", [1, 2, "distributed"])
def test_damage_to_other_writers_files_gives_clear_errors(tmp_path, form):
    if form == "distributed":
        write_distributed(tmp_path, SCALAR, [[[0, 1, 2]]])
    else:
        write_foreign_save(tmp_path, {"k": (SCALAR,)}, [[0, 1, 2]], form)
    for path in [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]:
        data = path.read_bytes()
        for changed in mutations(data, 80):
            path.write_bytes(changed)
            try:
                assert len(list(D.load(tmp_path))) == 3
            except (tf.errors.DataLossError, tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
                continue
        path.write_bytes(data)


def test_damage_among_many_records_of_one_shape_is_found(tmp_path):
    write_foreign_save(tmp_path, SCALAR, [range(300)])
    (path,) = shard_files(tmp_path)
    for changed in mutations(path.read_bytes(), 60):
        path.write_bytes(changed)
        with pytest.raises(tf.errors.DataLossError, match=r"00000000\.snapshot"):
            list(D.load(tmp_path).batch(300))
