import errno
import logging
import os
import stat

import numpy as np
import pytest

import everflow as tf
from everflow._src.cli.main import main
from everflow._src.core.op import Op
from everflow._src.engines import cache_key, compiler
from everflow._src.storage import disk_cache
from support.processes import output_of

pytestmark = pytest.mark.usefixtures("cache_folder")

X = [[1.0, 2.0], [3.0, 4.0]]


def run_anew(function=lambda x: x * 2):
    """The result of a fresh trace, and whether its code came from the cache."""
    result = tf.function(lambda x: function(x), jit_compile=True)(tf.constant(X))
    return result.numpy().tolist(), tf.compilation.activity()[-1].used_persistent_cache


def test_a_second_process_compiles_nothing():
    code = """
        import everflow as tf
        kernel = tf.Variable(tf.ones([3, 3, 8, 16]))

        @tf.function(jit_compile=True)
        def step(x):
            kernel.assign_add(tf.random.uniform(kernel.shape, seed=1))
            return tf.reduce_sum(tf.nn.conv2d(x, kernel, 1, "SAME"))

        results = [step(tf.ones([4, 16, 16, 8])).numpy() for _ in range(2)]
        print(*[record.used_persistent_cache for record in tf.compilation.activity()], *results)
    """
    first, second = (output_of(code).split() for _ in range(2))
    assert (first[0], second[0]) == ("False", "True")
    assert first[1:] == second[1:]


def test_a_hit_skips_lowering_and_a_change_of_source_misses(monkeypatch):
    monkeypatch.setattr(cache_key, "source_state", lambda: "one")
    expected, _ = run_anew()
    with monkeypatch.context() as patch:
        patch.delattr(compiler, "_lower")
        assert run_anew() == (expected, True)
    monkeypatch.setattr(cache_key, "source_state", lambda: "two")
    assert run_anew() == (expected, False)


def test_programs_that_differ_in_one_detail_do_not_share_code(monkeypatch):
    monkeypatch.setattr(cache_key, "source_state", lambda: "fixed")
    for function in (
        lambda x: x * 2,
        lambda x: x * 3,
        lambda x: 3 - x,
        lambda x: x - 3,
        lambda x: tf.reduce_sum(x, 0),
        lambda x: tf.reduce_sum(x, 1),
        lambda x: tf.reduce_sum(x, 1, keepdims=True),
    ):
        assert run_anew(function) == (function(tf.constant(X)).numpy().tolist(), False)


def test_large_constants_are_inputs_of_shared_code():
    for value, was_stored in ((1, False), (2, True)):
        table = np.full([5000], value, np.float32)
        assert run_anew(lambda x, table=table: tf.reduce_sum(x[0, 0] * table)) == (5000 * value, was_stored)


def test_an_op_from_outside_is_keyed_on_what_it_lowers_to():
    factor = [2]
    scale = Op("_Scale", "x: T -> y: T", kernel=lambda xp, x: x[0, 0] * factor[0], shape=lambda x: [])
    assert [run_anew(scale), run_anew(scale)] == [(2, False), (2, True)]
    factor[0] = 3
    assert run_anew(scale) == (3, False)


def test_flags_are_in_the_key(monkeypatch):
    run_anew()
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")
    assert not run_anew()[1]


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"", lambda data: data[:-1] + b"?"])
def test_a_corrupt_entry_costs_one_recompile(damage):
    expected, _ = run_anew()
    (entry,) = disk_cache.entries()
    entry.path.write_bytes(damage(entry.path.read_bytes()))
    assert [run_anew(), run_anew()] == [(expected, False), (expected, True)]


def test_an_entry_that_does_not_load_costs_a_recompile():
    expected, _ = run_anew()
    disk_cache.put(disk_cache.entries()[0].path.stem, b"whole, but no program")
    assert run_anew() == (expected, False)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_costs_only_the_entry(cache_folder, monkeypatch, code):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "replace", refuse)
    assert run_anew() == ([[2, 4], [6, 8]], False)
    assert list(cache_folder.iterdir()) == []


def test_a_file_in_the_folders_place_turns_the_cache_off(cache_folder):
    cache_folder.write_text("mine")
    assert run_anew() == ([[2, 4], [6, 8]], False)


def test_the_cache_is_private_and_a_shared_folder_is_not_trusted(cache_folder, caplog):
    disk_cache.put("aa", b"code")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (cache_folder, *cache_folder.iterdir())] == [
        0o700,
        0o600,
    ]
    cache_folder.chmod(0o777)
    with caplog.at_level(logging.WARNING):
        assert disk_cache.get("aa") is None
        disk_cache.put("bb", b"code")
    assert len(disk_cache.entries()) == 1
    assert caplog.text.count("other users can write") == 1


def test_an_entry_under_another_name_is_refused():
    disk_cache.put("aa", b"code")
    (entry,) = disk_cache.entries()
    entry.path.rename(entry.path.with_stem("bb"))
    assert disk_cache.get("bb") is None


def test_the_least_recently_used_entries_go_first(monkeypatch):
    monkeypatch.setenv("EVERFLOW_CACHE_MAX_BYTES", "2500")
    for key in ("aa", "bb"):
        disk_cache.put(key, bytes(1000))
    for age, entry in enumerate(sorted(disk_cache.entries(), key=lambda entry: entry.path)):
        os.utime(entry.path, (age, age))
    disk_cache.get("aa")
    disk_cache.put("cc", bytes(1000))
    disk_cache.put("dd", bytes(3000))
    assert sorted(entry.path.stem for entry in disk_cache.entries()) == ["aa", "cc"]


def test_a_bound_of_zero_turns_it_off(cache_folder, monkeypatch):
    monkeypatch.setenv("EVERFLOW_CACHE_MAX_BYTES", "0")
    assert [run_anew()[1], run_anew()[1]] == [False, False]
    assert not cache_folder.exists()


def test_a_bad_bound_is_named(monkeypatch):
    monkeypatch.setenv("EVERFLOW_CACHE_MAX_BYTES", "1GB")
    with pytest.raises(ValueError, match="EVERFLOW_CACHE_MAX_BYTES must be a count of bytes"):
        run_anew()


def test_tensorflows_flag_moves_it(tmp_path, monkeypatch):
    monkeypatch.setenv(
        "TF_XLA_FLAGS", f'--tf_xla_auto_jit=2 --tf_xla_persistent_cache_directory="{tmp_path}/a b"'
    )
    run_anew()
    assert [entry.path.parent for entry in disk_cache.entries()] == [tmp_path / "a b"]


def test_records_name_the_function_and_add_up(compilations):
    @tf.function(input_signature=[tf.TensorSpec([None])], jit_compile=True)
    def double(x):
        return x * 2

    double([1.0])
    double([1.0, 2.0])
    first, second = compilations
    assert tf.compilation.activity()[-2:] == compilations
    assert first.function == second.function == "double"
    assert second.cumulative_compile_time_us == first.compile_time_us + second.compile_time_us > 0


def test_the_command_shows_and_clears_only_entries(cache_folder, capsys):
    disk_cache.put("aa", b"code")
    (cache_folder / "notes.txt").write_text("mine")
    assert main(["cache"]) == 0
    shown = capsys.readouterr().out
    assert str(cache_folder) in shown
    assert "entries: 1" in shown
    assert main(["cache", "clear"]) == 0
    assert [path.name for path in cache_folder.iterdir()] == ["notes.txt"]
