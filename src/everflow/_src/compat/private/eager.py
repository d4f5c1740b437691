"""`tensorflow.python.eager`: the modes of execution, and gauges."""

import collections
import contextlib
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.state import overridden, state
from everflow._src.runtime import inventory
from everflow._src.tracing.concrete import ConcreteFunction
from everflow._src.tracing.function import Function

export("python.eager.def_function.Function")(Function)
export("python.eager.function.ConcreteFunction")(ConcreteFunction)


@export("python.eager.context.async_wait")
def async_wait() -> None:
    """Waits for the ops that this thread has left to an asynchronous executor."""
    tf.runtime.current_executor().wait()


class Context:
    """The part of TensorFlow's eager context that libraries reach."""

    @property
    def device_spec(self) -> Any:
        """What the enclosing `tf.device` blocks ask for."""
        return tf.DeviceSpec.from_string(state.device)

    def executing_eagerly(self) -> bool:
        return tf.executing_eagerly()

    def clear_kernel_cache(self) -> None:
        """Waits for pending ops. There is no more to do, as eager kernels keep nothing between calls."""
        async_wait()


@export("python.eager.context.context")
def context() -> Context:
    """The eager context."""
    return Context()


@export("python.eager.context._reset_context")
def _reset_context() -> None:
    """Forgets how the devices were configured, which is what tests reset TensorFlow's context for."""
    async_wait()
    inventory.forget_configuration()


@export("python.eager.context.eager_mode")
def eager_mode() -> contextlib.AbstractContextManager[Any]:
    """A block whose ops run at once, whatever graph is being built around it."""
    if state.graph is None:
        return contextlib.nullcontext()
    handler, recorders = state.eager_context
    return overridden(graph=None, handler=handler, recorders=recorders, name_scope="")


@export("python.eager.context.graph_mode")
def graph_mode() -> contextlib.AbstractContextManager[Any]:
    """A block whose ops are added to the default graph."""
    return tf.compat.v1.get_default_graph().as_default() if state.graph is None else contextlib.nullcontext()


class _Cell:
    def __init__(self, value: Any) -> None:
        self._value = value

    def set(self, value: Any) -> None:
        self._value = value

    def value(self) -> Any:
        return self._value


@export("python.eager.monitoring.BoolGauge", "__internal__.monitoring.BoolGauge")
class BoolGauge:
    """A flag for each combination of labels. It stays in this process: nothing collects it."""

    def __init__(self, name: str, description: str, *labels: str) -> None:
        self._labels = labels
        self._cells: dict[tuple[str, ...], _Cell] = collections.defaultdict(lambda: _Cell(False))

    def get_cell(self, *labels: str) -> _Cell:
        if len(labels) != len(self._labels):
            raise ValueError(f"The gauge takes {len(self._labels)} labels, got {len(labels)}.")
        return self._cells[labels]
