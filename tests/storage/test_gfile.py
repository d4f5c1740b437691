import contextlib
import os
import pickle
import zipfile

import numpy as np
import pytest

import everflow as tf

TEXT = "é\r\nb\rc\nz"


def make_tree(root):
    for folder in ("d/e", "empty"):
        (root / folder).mkdir(parents=True)
    for name in ("d/a", "d/.h", "d/b1", "d/e/x", "d/[x]", "f"):
        (root / name).write_bytes(TEXT.encode())


def written(g, mode, *parts):
    with g.GFile("f", mode) as file:
        for part in parts:
            file.write(part)
        position = file.tell() if parts else None
    return position, g.GFile("f").read()


def after_seeks(g, *seeks):
    with g.GFile("f", "rb") as file:
        file.read(1)
        for seek in seeks:
            file.seek(*seek)
        return file.tell(), file.read(2), file.tell(), file.size()


def walked(g, *args):
    return [(top, sorted(folders), sorted(names)) for top, folders, names in g.walk(*args)]


GLOBS = {
    "d/*": ["d/.h", "d/[x]", "d/a", "d/b1", "d/e"],
    "*": ["./d", "./empty", "./f"],
    "*/?": ["./d/a", "./d/e"],
    "d/**/x": ["d/e/x"],
    "d/[^a.]*": ["d/[x]", "d/b1", "d/e"],
    "d/[!a-d]": ["d/e"],
    "d/[a\\-z]": ["d/a"],
    "d/\\[x\\]": ["d/[x]"],
    "d//a": ["d//a"],
    "d/[": [],
    "no/*": [],
    "f/*": [],
    "": [],
}
WALK = [("d", ["e"], [".h", "[x]", "a", "b1"]), ("d/e", [], ["x"])]
CASES = [
    (lambda g: {pattern: sorted(g.glob(pattern)) for pattern in GLOBS}, GLOBS),
    (lambda g: g.glob(["f", b"d/a"]), ["f", "d/a"]),
    (lambda g: sorted(g.listdir(b"d/e")), ["x"]),
    (lambda g: g.listdir("f"), "NotFoundError"),
    (lambda g: (g.mkdir("d"), g.makedirs(""), g.makedirs("p/q"), g.isdir("p/q")), (None, None, None, True)),
    (lambda g: g.mkdir("no/x"), "NotFoundError"),
    (lambda g: g.makedirs("f"), "FailedPreconditionError"),
    (lambda g: g.makedirs("f/x"), "FailedPreconditionError"),
    (lambda g: (g.remove("f"), g.rmtree("d/a"), g.rmtree("d"), g.listdir("."))[-1], ["empty"]),
    (lambda g: g.remove("no"), "NotFoundError"),
    (lambda g: g.rmtree("no"), "NotFoundError"),
    (lambda g: (g.rename("f", "d/a", True), g.exists("f")), (None, False)),
    (lambda g: g.rename("f", "d/a"), "AlreadyExistsError"),
    (lambda g: g.rename("no", "k"), "NotFoundError"),
    (lambda g: (g.copy("f", "k"), g.GFile("k").read()), (None, TEXT)),
    (lambda g: g.copy("f", "d/a"), "AlreadyExistsError"),
    (lambda g: g.copy("f", "d", True), "FailedPreconditionError"),
    (lambda g: g.copy("d", "k"), "InvalidArgumentError"),
    (lambda g: (g.exists(""), g.exists("f/x"), g.isdir("f"), g.isdir("zz://a")), (False,) * 4),
    (lambda g: g.exists("zz://a"), "UnimplementedError"),
    (lambda g: (g.stat("d").is_directory, g.stat("f").length), (True, 9)),
    (lambda g: g.stat("no"), "NotFoundError"),
    (lambda g: (walked(g, "d"), walked(g, "d", False), walked(g, "no")), (WALK, WALK[::-1], [])),
    (
        lambda g: (g.join("a", "b"), g.join("s3://a", "b", "c"), g.join("a", "/b")),
        ("a/b", "s3://a/b/c", "/b"),
    ),
    (lambda g: (g.GFile("no", "rb").mode, g.GFile("no").name), ("rb", "no")),
    (lambda g: g.GFile("no").read(), "NotFoundError"),
    (lambda g: g.GFile("d").read(), "FailedPreconditionError"),
    (lambda g: (g.GFile("f").read(2), g.GFile("f").readlines()), ("é", ["é\n", "bc\n", "z"])),
    (lambda g: g.GFile("f").write("a"), "PermissionDeniedError"),
    (lambda g: g.GFile("f", "w").read(), "PermissionDeniedError"),
    (lambda g: g.GFile("f", "x"), "InvalidArgumentError"),
    (lambda g: g.GFile("no/x", "w").write("a"), "NotFoundError"),
    (lambda g: written(g, "w", "é", b"x"), (3, "éx")),
    (lambda g: written(g, "ab", "!"), (10, TEXT + "!")),
    (lambda g: written(g, "w"), (None, TEXT)),
    (lambda g: after_seeks(g, (-3, 2)), (6, b"c\n", 8, 9)),
    (lambda g: after_seeks(g, (3,), (1, 1)), (4, b"b\r", 6, 9)),
    (lambda g: after_seeks(g, (100,)), "OutOfRangeError"),
    (lambda g: after_seeks(g, (-1,)), "InvalidArgumentError"),
]


def outcomes(tf, root):
    results = []
    for number, (call, _) in enumerate(CASES):
        make_tree(root / str(number))
        with contextlib.chdir(root / str(number)):
            try:
                results.append(call(tf.io.gfile))
            except tf.errors.OpError as error:
                results.append(type(error).__name__)
    return results


def test_cases(tmp_path):
    assert outcomes(tf, tmp_path) == [expected for _, expected in CASES]


def test_cases_hold_in_tensorflow(oracle, tmp_path):
    assert oracle.run(outcomes, tmp_path) == [expected for _, expected in CASES]


def test_errors_name_the_path(tmp_path):
    with pytest.raises(tf.errors.NotFoundError, match="absent; No such file"):
        tf.io.gfile.GFile(tmp_path / "absent").read()
    reported = []
    assert list(tf.io.gfile.walk(tmp_path / "absent", onerror=reported.append)) == []
    assert "absent" in reported[0].message


def test_text_read_never_splits_a_character(tmp_path):
    (tmp_path / "f").write_bytes("aé€".encode())
    with tf.io.gfile.GFile(tmp_path / "f") as file:
        assert [file.read(1) for _ in range(3)] + [file.read(2**50)] == ["a", "é", "€", ""]


def test_copy_onto_itself_keeps_the_file(tmp_path):
    (tmp_path / "f").write_bytes(b"data")
    tf.io.gfile.copy(tmp_path / "f", tmp_path / "f", overwrite=True)
    assert (tmp_path / "f").read_bytes() == b"data"


def test_rmtree_does_not_follow_links(tmp_path):
    make_tree(tmp_path)
    os.symlink(tmp_path / "d", tmp_path / "link")
    tf.io.gfile.rmtree(tmp_path / "link")
    assert (tmp_path / "d/a").exists() and not (tmp_path / "link").exists()


def test_other_libraries_take_a_gfile(tmp_path):
    path, array = tmp_path / "f", np.arange(100_000)
    for save, load in [(np.save, np.load), (lambda file, value: pickle.dump(value, file), pickle.load)]:
        with tf.io.gfile.GFile(path, "wb") as file:
            save(file, array)
        with tf.io.gfile.GFile(path, "rb") as file:
            np.testing.assert_array_equal(load(file), array)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("name", "text")
    with tf.io.gfile.GFile(path, "rb") as file:
        assert zipfile.ZipFile(file).read("name") == b"text"


def test_a_file_is_closed_until_it_is_used_again(tmp_path):
    with tf.io.gfile.GFile(tmp_path / "file", "a") as file:
        assert not file.closed
    assert file.closed
    file.write("more")
    assert not file.closed
