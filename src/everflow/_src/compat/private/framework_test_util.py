"""`tensorflow.python.framework.test_util`: decorators that choose the modes in which a test runs."""

import faulthandler
import functools
import inspect
import sys
import unittest
from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.compat.private.eager import eager_mode
from everflow._src.core.exports import export

Test = Callable[..., Any]


def _each_test(target: Any, decorate: Callable[[Test], Test]) -> Any:
    """Decorates a test, or each test of a class. Without a target it gives the decorator that does."""
    if target is None:
        return functools.partial(_each_test, decorate=decorate)
    if not inspect.isclass(target):
        return decorate(target)
    for name in unittest.defaultTestLoader.getTestCaseNames(target):  # type: ignore[arg-type]
        if name != "test_session":
            setattr(target, name, decorate(getattr(target, name)))
    return target


@export("python.framework.test_util.InstallStackTraceHandler")
def install_stack_trace_handler() -> None:
    """Has a crash of the process print the stack."""
    faulthandler.enable(sys.__stderr__ or 2)


@export(
    "python.framework.test_util.enable_control_flow_v2", "python.framework.test_util.with_control_flow_v2"
)
def enable_control_flow_v2(fn: Test) -> Test:
    """The test as it is: there is no other kind of control flow."""
    return fn


@export(
    "python.framework.test_util.deprecated_graph_mode_only", "python.framework.test_util.run_deprecated_v1"
)
def deprecated_graph_mode_only(func: Any = None) -> Any:
    """Runs a test in a new graph."""

    def decorate(test: Test) -> Test:
        @functools.wraps(test)
        def in_graph(*args: Any, **kwargs: Any) -> Any:
            with tf.Graph().as_default():
                return test(*args, **kwargs)

        return in_graph

    return _each_test(func, decorate)


@export("python.framework.test_util.run_in_graph_and_eager_modes")
def run_in_graph_and_eager_modes(
    func: Any = None, config: Any = None, use_gpu: bool = True, assert_no_eager_garbage: bool = False
) -> Any:
    """Runs a test in a new graph with a session, and then eagerly, with `tearDown` and `setUp` between."""
    if assert_no_eager_garbage:
        raise NotImplementedError("`assert_no_eager_garbage` is not supported.")

    def decorate(test: Test) -> Test:
        @functools.wraps(test)
        def in_both(self: Any, *args: Any, **kwargs: Any) -> None:
            try:
                with tf.Graph().as_default(), self.test_session(config=config, use_gpu=use_gpu):
                    test(self, *args, **kwargs)
            except unittest.SkipTest:
                pass  # a test may skip one mode only
            self.tearDown()
            with eager_mode():
                self.setUp()
                test(self, *args, **kwargs)

        return in_both

    return _each_test(func, decorate)


@export("python.framework.test_util.run_all_in_graph_and_eager_modes")
def run_all_in_graph_and_eager_modes(cls: Any) -> Any:
    """Runs each test of a class in both modes."""
    return run_in_graph_and_eager_modes(cls)
