import numpy as np
import pytest

import everflow as tf
from everflow._src.engines import devices, runtime
from everflow._src.runtime import inventory
from support.processes import output_of

LOCAL = "/job:localhost/replica:0/task:0/device:"


@pytest.fixture
def two_cpus(monkeypatch):
    monkeypatch.setattr(inventory, "_divisions", {})
    monkeypatch.setattr(devices, "visible_gpus", [])
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


def device_under(*names):
    if not names:
        return (tf.constant(1.0) + 1).device.removeprefix(LOCAL)
    with tf.device(names[0]):
        return device_under(*names[1:])


def test_scopes_merge_and_fall_back(two_cpus):
    second = tf.config.list_logical_devices()[1]
    assert second == ("/device:CPU:1", "CPU")
    for names in (
        ["CPU:1"],
        ["/cpu:1", "CPU"],
        ["/cpu:1", ""],
        [second],
        [tf.DeviceSpec(None, 0, 0, "cpu", 1)],
    ):
        assert device_under(*names) == "CPU:1"
    for names in ([], ["/cpu:1", None], ["GPU:0"], ["CPU:7"]):
        assert device_under(*names) == "CPU:0"


def test_variables_calls_and_traced_tensors_are_placed(two_cpus):
    with tf.device("CPU:1"):
        v = tf.Variable(1.0)
        result = tf.function(lambda: v + 1)()
    assert (v.device, result.device) == (LOCAL + "CPU:1", LOCAL + "CPU:1")
    assert result.backing_device == LOCAL + "CPU:0"

    @tf.function
    def traced():
        with tf.device("cpu:1"):
            assert (v + 1).device == "/device:CPU:1"
        return v + 1

    assert traced() == 2


def test_missing_devices_are_named(two_cpus):
    with pytest.raises(tf.errors.InvalidArgumentError, match="/job:worker"):
        device_under("/job:worker/task:1")
    tf.config.set_soft_device_placement(False)
    try:
        with pytest.raises(tf.errors.InvalidArgumentError, match="GPU:0"):
            device_under("GPU:0")
    finally:
        tf.config.set_soft_device_placement(True)
    for name in ("foo", "/cpu:0/gpu:0", 3):
        with pytest.raises(ValueError, match="device"):
            tf.device(name)


def test_device_names_agree_with_tensorflow(oracle):
    def names(tf):
        texts = ["", "cpu:0", "/GPU", "/job:a/gpu:*", "/job:a/replica:1/task:2/device:TPU_SYSTEM:0"]
        specs = [tf.DeviceSpec.from_string(text) for text in texts]
        return [a.make_merged_spec(b).to_string() for a in specs for b in specs]

    assert names(tf) == oracle.run(names)


def test_ops_placed_on_a_gpu_go_through_xla(monkeypatch):
    """XLA's CPU device stands in for the GPU, unless there is a real one."""
    if not devices.gpus():
        monkeypatch.setattr(devices, "gpus", lambda: [runtime.cpu_device()])
    with tf.device("GPU:0"):
        w = tf.Variable([[1.0, 2.0], [3.0, 4.0]])
        with tf.GradientTape() as tape:
            y = tf.reduce_sum(tf.reshape(w @ w, [4])[1:])
        w.assign_sub(tape.gradient(y, w))
        called = tf.function(lambda: w * 2, jit_compile=True)()
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.gather(called, [7])
        with pytest.raises(tf.errors.InvalidArgumentError):
            called + tf.ones([3])
    assert y.device_value is not None
    assert called.device_value is not None
    np.testing.assert_array_equal(w, [[-4, -6], [-4, -9]])


def test_thread_counts_reach_blas_and_are_fixed_by_the_first_compilation():
    script = """
import threadpoolctl, everflow as tf
threading = tf.config.threading
threading.set_intra_op_parallelism_threads(1)
print(threading.get_intra_op_parallelism_threads())
print({pool["num_threads"] for pool in threadpoolctl.threadpool_info()})
tf.function(tf.sin, jit_compile=True)(tf.ones([2]))
try:
    threading.set_intra_op_parallelism_threads(2)
except RuntimeError:
    print("refused")
"""
    assert output_of(script).split() == ["1", "{1}", "refused"]


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000\n"},
        {"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"},
    ],
)
def test_a_containers_quota_limits_blas_and_the_kernels(files, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    script = f"""
import os, pathlib, threadpoolctl, everflow as tf
from everflow._src.core import config
os.environ.pop("OPENBLAS_NUM_THREADS", None), os.environ.pop("OMP_NUM_THREADS", None)
config._CGROUP_FOLDER = pathlib.Path({str(tmp_path)!r})
tf.constant(1)
print(config.intra_op_threads(), {{pool["num_threads"] for pool in threadpoolctl.threadpool_info()}})
"""
    assert output_of(script).split() == ["1", "{1}"]


def test_placement_is_logged_on_request(capsys):
    tf.debugging.set_log_device_placement(True)
    try:
        assert tf.debugging.get_log_device_placement()
        tf.add(1, 2)
    finally:
        tf.debugging.set_log_device_placement(False)
    tf.add(1, 2)
    assert capsys.readouterr().err == f"Executing op AddV2 in device {tf.constant(1).device}\n"
