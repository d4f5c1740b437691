import json

import pytest

import everflow as tf
from everflow._src.cli.main import main
from support.stored_datasets import kinds, shard_files, write_distributed

D = tf.data.Dataset


@pytest.fixture
def report(capsys):
    def run(command, path):
        status = main([command, str(path), "--json"])
        found = json.loads(capsys.readouterr().out)
        assert status == (0 if found["ok"] else 1)
        return found

    return run


def write_examples(path, compression="", name="text", text=b"a"):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for index in range(5):
            feature = {"x": {"float_list": {"value": [index, float("nan")]}}}
            feature[name] = {"bytes_list": {"value": [text] * index}}
            writer.write(tf.train.Example(features={"feature": feature}).SerializeToString())


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_record_file_has_its_features_inferred(tmp_path, report, compression):
    write_examples(path := tmp_path / "rows", compression)
    found = report("inspect", path)
    assert (found["kind"], found["count"], found["compression"]) == ("TFRecord file", 5, compression or None)
    summary = {
        name: (f["dtype"], f["max_length"], f["fixed_length"]) for name, f in found["features"].items()
    }
    assert summary == {"text": ("string", 4, False), "x": ("float32", 2, True)}
    assert found["elements"][1] == {"text": ["a"], "x": [1.0, "nan"]}
    assert report("verify", path)["ok"]
    path.write_bytes(path.read_bytes()[:-3])
    assert str(path) in report("verify", path)["problems"][0]


def test_escapes_in_data_stay_text(tmp_path, capsys):
    write_examples(path := tmp_path / "\x1b[2J", name="\x1b]0;t\x07\n", text="\x1b[31m\x9b\u202e".encode())
    for arguments in (["inspect"], ["inspect", "--json"], ["verify"]):
        assert main([*arguments, str(path)]) == 0
    assert main(["verify", f"{path}x"]) == 1
    printed = "".join(capsys.readouterr())
    assert r"\x1b]0;t" in printed and printed.replace("\n", "").isprintable()


def test_every_kind_of_element_is_shown_and_checked(tmp_path, report):
    for name, dataset in kinds(tf).items():
        dataset.save(tmp_path / name)
        count = len(list(dataset.snapshot(tmp_path / f"{name}_s").cache(tmp_path / f"{name}_c")))
        for suffix, kind in [("", "saved dataset"), ("_s", "snapshot"), ("_c", "dataset cache")]:
            found = report("inspect", tmp_path / (name + suffix))
            assert (found["kind"], found["count"], len(found["elements"])) == (kind, count, min(count, 3))
            assert found["element_spec"] == repr(D.load(tmp_path / name).element_spec)
            assert report("verify", tmp_path / (name + suffix))["count"] == count
    assert report("inspect", tmp_path / "nests")["elements"][1] == {
        "a": [1, 1],
        "b": {"right": 1, "left": [2, None]},
    }


def test_every_damaged_shard_is_listed(tmp_path, report):
    D.range(9).save(tmp_path, shard_func=lambda x: x % 3)
    first, _, last = shard_files(tmp_path)
    first.unlink()
    last.write_bytes(last.read_bytes()[::-1])
    (tmp_path / "dataset_spec.pb").write_bytes(b"")
    problems = report("verify", tmp_path)["problems"]
    assert all(str(p) in text for p, text in zip([first, last, "dataset_spec.pb"], problems, strict=True))


def test_several_snapshots_and_a_distributed_one(tmp_path, report):
    for count in (2, 3):
        list(D.range(count).snapshot(tmp_path / "s"))
    assert sorted(each["count"] for each in report("inspect", tmp_path / "s")["members"]) == [2, 3]
    shard_files(tmp_path / "s")[0].unlink()
    assert not report("verify", tmp_path / "s")["ok"]
    write_distributed(tmp_path / "d", tf.TensorSpec([], tf.int64), [[[4, 5]], [[6]]])
    assert report("inspect", tmp_path / "d")["elements"] == [4, 5, 6]
    assert report("verify", tmp_path / "d")["kind"] == "distributed snapshot"
