"""The behaviour that everflow expects of every filesystem, as tests that a plugin's author can run."""

import random
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.storage import files, gfile
from everflow._src.storage.file_object import GFile

_checks = unittest.TestCase()
_equal, _raises = _checks.assertEqual, _checks.assertRaises

_ODD_NAMES = ("a b", "a+b", "100%", "%41", "%2F", "é ü 語", "a&b=c?d#e", "[x]", "a*", "~'(!)", ".hidden")


@export("storage.ConformanceTests")
class ConformanceTests:
    """Inherit from this in a pytest or unittest class, and set `root` to an empty folder before each test."""

    root: str

    def _path(self, name: str) -> str:
        return files.join(self.root, name)

    def _write(self, name: str, data: bytes = b"data") -> str:
        files.makedirs(files.parent(self._path(name)))
        with GFile(self._path(name), "wb") as file:
            file.write(data)
        return self._path(name)

    def _tree(self) -> list[str]:
        """Every file, and every folder with a slash after it."""
        found = []
        for folder, folders, names in gfile.walk(self.root):
            found += [files.join(folder, name) for name in (*names, *(f"{each}/" for each in folders))]
        return sorted(path.removeprefix(self._path("")) for path in found)

    def test_reads_by_range_line_and_position(self) -> None:
        path = self._write("file", b"one\ntwo\nthree")
        with files.open_read(path) as reader:
            _equal(
                [reader.read_at(4, 3), reader.read_at(10, 99), reader.read_at(13, 1)], [b"two", b"ree", b""]
            )
        with GFile(path) as file:
            _equal(file.readline(), "one\n")
            file.seek(-5, 2)
            _equal((file.read(), file.tell(), file.size()), ("three", 13, 13))

    def test_empty_and_large_files(self) -> None:
        for data in (b"", random.Random(0).randbytes(9_000_001)):
            path = self._write("file", data)
            found = gfile.stat(path)
            _equal((found.length, found.is_directory), (len(data), False))
            _checks.assertTrue(files.read_bytes(path) == data)

    def test_flush_append_and_overwrite(self) -> None:
        path = self._path("file")
        with GFile(path, "a") as file:
            file.write("a")
            file.flush()
            _equal(files.read_bytes(path), b"a")
            file.write("b")
        with GFile(path, "a") as file:
            file.write("c")
        _equal(files.read_bytes(path), b"abc")
        _equal(files.read_bytes(self._write("file", b"z")), b"z")

    def test_a_file_reads_what_it_has_written(self) -> None:
        with GFile(self._path("file"), "w+") as file:
            file.write("ab")
            _equal(file.read(1), "a")
            file.write("c")
            _equal(file.read(), "bc")

    def test_missing_paths(self) -> None:
        self._write("missing-not")
        path = self._path("missing")
        _equal((gfile.exists(path), gfile.isdir(path), gfile.glob(f"{path}/*")), (False, False, []))
        for call in (gfile.stat, gfile.listdir, gfile.remove, gfile.rmtree, files.read_bytes):
            _checks.assertRaisesRegex(errors.NotFoundError, "missing", call, path)
        _raises(errors.NotFoundError, gfile.rename, path, self._path("other"))
        _raises(errors.NotFoundError, gfile.copy, path, self._path("other"))
        _raises(errors.NotFoundError, gfile.mkdir, f"{path}/inner")
        _equal(self._tree(), ["missing-not"])

    def test_empty_folders(self) -> None:
        for _ in range(2):
            gfile.makedirs(self._path("a/b/c"))
            gfile.mkdir(self._path("d"))
        _equal(self._tree(), ["a/", "a/b/", "a/b/c/", "d/"])
        _equal((gfile.listdir(self._path("d/")), gfile.glob(self._path("d/*"))), ([], []))
        _checks.assertTrue(gfile.stat(self._path("d")).is_directory)

    def test_a_folder_outlasts_what_it_held(self) -> None:
        gfile.remove(self._write("a/b/file"))
        gfile.rename(self._write("c/file"), self._path("file"))
        _equal(self._tree(), ["a/", "a/b/", "c/", "file"])
        gfile.rmtree(self._path("a/b"))
        _equal(self._tree(), ["a/", "c/", "file"])

    def test_files_and_folders_are_not_taken_for_each_other(self) -> None:
        file, folder = self._write("folder/file"), self._path("folder")
        for call in (gfile.remove, files.read_bytes, files.open_write):
            _raises(errors.FailedPreconditionError, call, folder)
        _raises(errors.FailedPreconditionError, gfile.makedirs, file)
        _raises(errors.FailedPreconditionError, gfile.makedirs, f"{file}/inner")
        _raises(errors.NotFoundError, gfile.listdir, file)
        _equal(self._tree(), ["folder/", "folder/file"])

    def test_rmtree_spares_neighbours(self) -> None:
        for name in ("a/x", "a/b/y", "ab/z", "a.txt", "file"):
            self._write(name)
        gfile.rmtree(self._path("a"))
        gfile.rmtree(self._path("file"))
        _equal(self._tree(), ["a.txt", "ab/", "ab/z"])

    def test_copy_and_rename_files(self) -> None:
        first, second = self._write("first", b"1"), self._write("second", b"2")
        for call in (gfile.copy, gfile.rename):
            _raises(errors.AlreadyExistsError, call, first, second)
        gfile.copy(first, self._path("copy"))
        gfile.rename(second, first, overwrite=True)
        gfile.rename(first, first, overwrite=True)
        _equal(
            {name: files.read_bytes(self._path(name)) for name in self._tree()}, {"copy": b"1", "first": b"2"}
        )

    def test_rename_folders(self) -> None:
        self._write("a/b/file")
        self._write("a/blank", b"")
        self._write("full/file")
        gfile.mkdir(self._path("a/empty"))
        _raises(errors.FailedPreconditionError, gfile.rename, self._path("a"), self._path("full"), True)
        _raises(errors.InvalidArgumentError, gfile.rename, self._path("a"), self._path("a/b/c"))
        gfile.rename(self._path("a"), self._path("z"))
        _equal(self._tree(), ["full/", "full/file", "z/", "z/b/", "z/b/file", "z/blank", "z/empty/"])

    def test_glob(self) -> None:
        for name in ("a/1.txt", "a/2.bin", "b/3.txt", "b/c/4.txt", "5.txt"):
            self._write(name)
        matches = {"*/*.txt": ["a/1.txt", "b/3.txt"], "[ab]": ["a", "b"], "b/?": ["b/c"], "5.txt": ["5.txt"]}
        for pattern, names in matches.items():
            _equal(gfile.glob(self._path(pattern)), list(map(self._path, names)))

    def test_odd_names(self) -> None:
        for name in _ODD_NAMES:
            gfile.rename(self._write(f"{name}/{name}.new", name.encode()), self._path(f"{name}/{name}"))
        _equal(gfile.listdir(self.root), sorted(_ODD_NAMES))
        for name in _ODD_NAMES:
            _equal(gfile.listdir(self._path(name)), [name])
            _equal(files.read_bytes(self._path(f"{name}/{name}")), name.encode())
            gfile.rmtree(self._path(name))
        _equal(self._tree(), [])

    def test_atomic_write_shows_all_or_nothing(self) -> None:
        path = self._write("file", b"old")
        with suppress(KeyError), files.open_atomic(path) as writer:
            writer.write(b"given up")
            writer.flush()
            raise KeyError
        _raises(errors.FailedPreconditionError, writer.close)
        with files.open_atomic(path) as writer:
            writer.write(b"new")
            writer.flush()
            _equal(files.read_bytes(path), b"old")
        _equal((files.read_bytes(path), self._tree()), (b"new", ["file"]))

    def test_a_reader_never_mixes_two_versions(self) -> None:
        size = 9_000_000
        path = self._write("file", b"a" * size)
        with files.open_read(path) as reader, files.open_read(path).pinned() as pinned:
            _equal(reader.read(1), b"a")
            files.write_atomic(path, b"b" * size)
            with suppress(errors.AbortedError):
                _equal(reader.read_at(size - 1, 1), b"a")
            _equal(pinned.read_at(size - 1, 9), b"a")
        _equal(files.read_bytes(path).count(b"b"), size)

    def test_conditional_puts(self) -> None:
        path = self._path("file")
        first = files.put_if(path, b"1", None)
        _equal(files.read_with_etag(path), (b"1", first))
        _equal(files.put_if(path, b"2", None), None)
        second = files.put_if(path, b"3", first)
        _equal(files.put_if(path, b"4", first), None)
        _equal(files.read_with_etag(path), (b"3", second))
        files.remove(path)
        _equal((files.put_if(path, b"5", second), self._tree()), (None, []))

    def test_racing_conditional_puts_lose_no_update(self) -> None:
        path = self._path("count")

        def add_one(_: int) -> None:
            while not files.put_if(path, b"1", None):
                data, etag = files.read_with_etag(path)
                if files.put_if(path, b"%d" % (int(data) + 1), etag):
                    return

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(add_one, range(9)))
        _equal(files.read_bytes(path), b"9")

    def test_locks(self) -> None:
        for path in (self.root, self._write("file")):
            with files.lock(path, shared=True), files.lock(path, shared=True):
                _equal(files.try_lock(path), None)
            with files.lock(path) as held:
                _equal(files.try_lock(path, shared=True), None)
                held.confirm()
            files.lock(path)  # Dropping it ends it.
            _checks.assertIsNotNone(files.try_lock(path))
        with files.lock(self.root):
            _equal(self._tree(), ["file"])

    def test_a_lock_excludes_racing_holders(self) -> None:
        path = self._write("count", b"0")

        def add_one(_: int) -> None:
            with files.lock_file(self._path("lock")):
                self._write("count", b"%d" % (int(files.read_bytes(path)) + 1))

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(add_one, range(9)))
        _equal((files.read_bytes(path), self._tree()), (b"9", ["count"]))
