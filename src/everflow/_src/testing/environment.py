"""What a test may ask about the installation, and its tools for skipping, stubbing and scratch files."""

from __future__ import annotations

import atexit
import contextlib
import functools
import inspect
import os
import platform
import shutil
import tempfile
from collections.abc import Callable
from typing import Any, Self
from unittest import mock

import everflow as tf
from everflow._src.core.exports import export

export("compat.v1.test.mock")(mock)

_MACHINES = {
    "x86": ("x86", "amd64", "i386", "i686"),
    "aarch64": ("aarch64", "arm64"),
    "arm": ("armv",),
    "ppc": ("ppc",),
    "powerpc": ("ppc",),
    "s390x": ("s390x",),
}


@export("test.is_built_with_rocm")
def is_built_with_rocm() -> bool:
    """False: AMD GPUs are not supported."""
    return False


@export("test.is_built_with_xla")
def is_built_with_xla() -> bool:
    """True: XLA is always installed."""
    return True


@export("test.is_cpu_target_available")
def is_cpu_target_available(target: str) -> bool:
    """Whether code can be compiled for a target such as `x86_64`, which it can for this machine only."""
    for prefix, machines in _MACHINES.items():
        if target.startswith(prefix):
            return platform.machine().lower().startswith(machines)
    raise ValueError(f"Unknown CPU target {target!r}. It must start with one of {', '.join(_MACHINES)}.")


@export("test.experimental.sync_devices")
def sync_devices() -> None:
    """Waits for the ops that this thread has left to an asynchronous executor."""
    if not tf.executing_eagerly():
        raise RuntimeError("sync_devices() must only be called in eager mode, outside tf.functions.")
    tf.runtime.current_executor().wait()


@export("test.disable_with_predicate")
def disable_with_predicate(pred: Callable[[], Any], skip_message: str) -> Callable[..., Any]:
    """A decorator that skips a test method if `pred()` holds when it is about to run."""

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
            return self.skipTest(skip_message) if pred() else method(self, *args, **kwargs)

        return guarded

    return decorate


@export("test.with_eager_op_as_function")
def with_eager_op_as_function(cls: Any = None, only_as_function: bool = False) -> Any:
    """A class decorator that changes nothing, as in TensorFlow: eager ops run in one way only."""
    return (lambda cls: cls) if cls is None else cls


@export("compat.v1.test.get_temp_dir")
@functools.cache
def get_temp_dir() -> str:
    """A folder for the tests of this process, which is removed when it ends."""
    parent = os.environ.get("TEST_TMPDIR") or tempfile.gettempdir()
    os.makedirs(parent, exist_ok=True)
    folder = tempfile.mkdtemp(prefix="everflow-test-", dir=parent)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@export("compat.v1.test.test_src_dir_path")
def source_path(relative_path: str) -> str:
    """A path in TensorFlow's folder of a Bazel test's files."""
    return os.path.join(os.environ["TEST_SRCDIR"], os.environ["TEST_WORKSPACE"], "tensorflow", relative_path)


@export("compat.v1.test.StubOutForTesting")
class StubOutForTesting:
    """Replaces attributes, and puts them back at the end of a `with` block or on `CleanUp`."""

    def __init__(self) -> None:
        self._plain, self._smart = contextlib.ExitStack(), contextlib.ExitStack()

    def Set(self, parent: Any, child_name: str, new_child: Any) -> None:
        """Replaces an attribute of this very object."""
        self._plain.enter_context(mock.patch.object(parent, child_name, new_child))

    def SmartSet(self, obj: Any, attr_name: str, new_attr: Any) -> None:
        """The same, but what an instance takes from its class is replaced in the class."""
        owner = obj if inspect.isclass(obj) or attr_name in vars(obj) or inspect.ismodule(obj) else type(obj)
        self._smart.enter_context(mock.patch.object(owner, attr_name, new_attr))

    def UnsetAll(self) -> None:
        """Undoes each `Set`."""
        self._plain.close()

    def SmartUnsetAll(self) -> None:
        """Undoes each `SmartSet`."""
        self._smart.close()

    def CleanUp(self) -> None:
        """Undoes everything."""
        self.SmartUnsetAll()
        self.UnsetAll()

    __del__ = CleanUp

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.CleanUp()
