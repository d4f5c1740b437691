"""TensorFlow's private paths that libraries import. They are no part of everflow's own interface."""

from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core import recognition
from everflow._src.core.exports import export
from everflow._src.core.graph import Graph
from everflow._src.core.specs import CompositeTensor
from everflow._src.core.state import state
from everflow._src.core.tensor import EagerTensor, SymbolicTensor, Tensor
from everflow._src.core.trackable import Trackable, no_automatic_dependency_tracking
from everflow._src.core.tracking import AutoTrackable
from everflow._src.distribute.context import maybe_merge_call, strategy_supports_no_merge_call

export("__internal__.CompositeTensor")(CompositeTensor)
export("__internal__.EagerTensor")(EagerTensor)
export("__internal__.distribute.interim.maybe_merge_call")(maybe_merge_call)
export("__internal__.distribute.strategy_supports_no_merge_call")(strategy_supports_no_merge_call)
export("__internal__.tracking.AutoTrackable")(AutoTrackable)
export("__internal__.tracking.Trackable")(Trackable)
export("__internal__.tracking.no_automatic_dependency_tracking")(no_automatic_dependency_tracking)

TensorType = export("__internal__.types.Tensor")(recognition.Tensor)


@export("__internal__.FuncGraph")
class FuncGraph(Graph):
    """A graph that may use the tensors of the one being traced."""

    def __init__(self, name: str) -> None:
        super().__init__(name, state.graph)
        self._foreign: dict[int, tuple[Tensor, SymbolicTensor]] = {}

    def capture(self, tensor: Tensor) -> SymbolicTensor:
        """Keras 2 makes one for each layer, just for shapes. A distribution may come from another."""
        maker = getattr(tensor, "graph", None)
        if not isinstance(maker, FuncGraph) or maker in self.lineage():
            return super().capture(tensor)
        if id(tensor) not in self._foreign:
            self._foreign[id(tensor)] = (
                tensor,
                self._placeholder(tensor.dtype, tensor.shape, None, "foreign"),
            )
        return self._foreign[id(tensor)][1]


@export(
    "__internal__.smart_cond.smart_cond",
    "python.framework.smart_cond.smart_cond",
)
def smart_cond(
    pred: Any,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """`tf.cond`, which traces only one branch where `pred` is already known."""
    if not (callable(true_fn) and callable(false_fn)):
        raise TypeError(f"`true_fn` and `false_fn` must be callable, got {true_fn!r} and {false_fn!r}.")
    if not isinstance(pred, tf.Tensor) and pred not in (0, 1):
        raise TypeError(f"`pred` must be a tensor, a bool, 1 or 0, got {pred!r}.")
    known = tf.get_static_value(pred)
    if known is None:
        return tf.cond(pred, true_fn, false_fn, name)
    return true_fn() if known else false_fn()


@export("__internal__.tf2.enabled", "python.tf2.enabled")
def tf2_enabled() -> bool:
    """True: TensorFlow 2's behaviour is the only one."""
    return True


@export("sysconfig.get_build_info")
def get_build_info() -> dict[str, bool]:
    """Which of TensorFlow's optional sets of kernels, such as cuDNN's recurrent ones, are here: none."""
    return {"is_cuda_build": False, "is_rocm_build": False, "is_tensorrt_build": False}


# Keras imports this namespace as it starts. DTensor itself is absent.
UNSHARDED = export("experimental.dtensor.UNSHARDED")("unsharded")
