import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from everflow._src.core import config
from everflow._src.kernels import convolution, ffi, host, linking, native
from everflow._src.kernels.window import Window

from .windows import convolve, whole_numbers

WINDOW = Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))


@pytest.fixture(scope="module")
def job():
    """A plan that is worth several threads, its inputs and its result."""
    rng = np.random.default_rng(0)
    images, filters = whole_numbers(rng, (8, 16, 16, 24)), whole_numbers(rng, (3, 3, 24, 24))
    expected = convolve(images, filters, images, WINDOW)[0]
    return convolution.forward(images.shape, filters.shape, WINDOW), (images, filters), expected


def run_python(source, **environment):
    command = [sys.executable, "-c", source]
    return subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True, check=True
    )


def test_inputs_that_the_plan_was_not_made_for_are_refused(job):
    plan, (images, filters), _ = job
    with pytest.raises(ValueError, match=r"got float32\[7, 16, 16, 24\]"):
        native.run(plan, images[1:], filters)
    with pytest.raises(ValueError, match="got float64"):
        native.run(plan, images.astype(np.float64), filters)


def test_strided_inputs(job):
    plan, inputs, expected = job
    np.testing.assert_array_equal(native.run(plan, *map(np.asfortranarray, inputs)), expected)


def test_calls_from_several_threads(job):
    plan, inputs, expected = job
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: native.run(plan, *inputs), range(12)):
            np.testing.assert_array_equal(result, expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_computes(job, monkeypatch):
    plan, inputs, expected = job
    monkeypatch.setattr(config, "intra_op_threads", lambda: 3)
    native.run(plan, *inputs)
    child = os.fork()
    if child == 0:
        status = 1
        try:
            status = int(not np.array_equal(native.run(plan, *inputs), expected))
        finally:
            os._exit(status)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def test_cached_object_code_is_loaded_without_compiling(job, monkeypatch):
    plan, inputs, expected = job
    native.Library()
    monkeypatch.delattr(linking, "_object_code")
    monkeypatch.setattr(native, "_library", native.Library())
    np.testing.assert_array_equal(native.run(plan, *inputs), expected)

    monkeypatch.setattr(host, "source_version", lambda: "another")
    with pytest.raises(NameError, match="object_code"):
        native.Library()


def test_xla_runs_plans_alone_and_side_by_side(job):
    import jax

    plan, (images, filters), expected = job
    assert ffi.available()

    def both(images, filters):
        return ffi.call(plan, images, filters), ffi.call(plan, images, -filters)

    on_cpu = jax.device_put((images, filters), jax.devices("cpu")[0])
    for _ in range(5):
        positive, negative = jax.jit(both)(*on_cpu)
        np.testing.assert_array_equal(positive, expected)
        np.testing.assert_array_equal(negative, -expected)


@pytest.mark.parametrize("version", [(), (0, 2), (1, 0)])
def test_an_unknown_xla_interface_is_not_used(version, monkeypatch):
    monkeypatch.setattr(ffi, "interface_version", lambda: version)
    assert not ffi.available.__wrapped__()


CONVOLVE = """
import sys
import everflow as tf

convolve = tf.function(lambda x: tf.nn.conv2d(x, tf.ones([2, 2, 1, 1]), 1, "VALID"), jit_compile=True)
print(int(tf.reduce_sum(convolve(tf.ones([1, 4, 4, 1])))))
print(tf.compilation.activity()[0].used_persistent_cache, "everflow._src.kernels.emit_product" in sys.modules)
"""


def test_a_second_process_runs_a_stored_program_and_generates_nothing(tmp_path):
    runs = [run_python(CONVOLVE, EVERFLOW_CACHE_DIR=str(tmp_path)).stdout.split() for _ in range(2)]
    assert runs == [["36", "False", "True"], ["36", "True", "False"]]


COUNT_FAULTS = """
import resource
from everflow._src.kernels import allocator

print(allocator.tune())
bytearray(64 << 20)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
bytearray(64 << 20)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 16)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
@pytest.mark.parametrize(("setting", "tuned"), [("", "True"), ("0", "False")])
def test_freed_memory_is_reused_without_page_faults_unless_turned_off(setting, tuned):
    assert run_python(COUNT_FAULTS, EVERFLOW_MALLOC_TUNING=setting).stdout.split() == [tuned, tuned]
