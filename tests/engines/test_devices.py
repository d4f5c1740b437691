import pytest

from everflow._src.engines import devices, runtime


@pytest.mark.parametrize(
    ("request_", "visible", "chosen"),
    [
        ("", None, "first"),
        ("/device:GPU:1", None, "second"),
        ("/job:localhost/replica:0/task:0/device:CPU:0", None, "cpu"),
        ("cpu:0", None, "cpu"),
        ("/gpu:0", [1], "second"),
        ("", [], "cpu"),
    ],
)
def test_a_gpu_is_chosen_unless_the_cpu_is_asked_for(monkeypatch, request_, visible, chosen):
    monkeypatch.setattr(devices, "gpus", lambda: ["first", "second"])
    monkeypatch.setattr(devices, "visible_gpus", visible)
    monkeypatch.setattr(runtime, "cpu_device", lambda: "cpu")
    assert devices.choose(request_) == chosen
