"""The rest of `tf.__internal__`: functions, devices, and the hooks that Keras offers to TensorFlow."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import everflow as tf
from everflow._src.compat.private.eager import eager_mode
from everflow._src.compat.private.ops import is_resource_variable
from everflow._src.core.exports import export
from everflow._src.core.state import state
from everflow._src.data.structure import NoneTensorSpec
from everflow._src.distribute import context
from everflow._src.distribute.datasets import DistributedDataset
from everflow._src.ops.lookup import LookupInterface
from everflow._src.ops.scopes import get_current_name_scope
from everflow._src.protos import messages
from everflow._src.saving.saved_model.load_objects import RestoredResource
from everflow._src.tracing import function as functions
from everflow._src.tracing.autograph.api import converted
from everflow._src.v1.losses import broadcast_weights

export("__internal__.eager_context.eager_mode")(eager_mode)
export("__internal__.get_name_scope")(get_current_name_scope)
export("__internal__.ops.broadcast_weights")(broadcast_weights)
export("__internal__.ops.is_resource_variable")(is_resource_variable)
export("python.data.util.structure.NoneTensorSpec")(NoneTensorSpec)
export("python.distribute.input_lib.DistributedDataset")(DistributedDataset)
export("python.ops.lookup_ops.LookupInterface")(LookupInterface)
export("python.trackable.resource.RestoredResource")(RestoredResource)
export("python.util.tf_contextlib.contextmanager")(contextmanager)
AttrValue = export("core.framework.attr_value_pb2.AttrValue")(messages.AttrValue)
ConfigProto = export("core.protobuf.config_pb2.ConfigProto")(messages.ConfigProto)


@export("core.protobuf.config_pb2.CallableOptions")
@dataclasses.dataclass
class CallableOptions:
    """The names of the tensors that a session is fed and fetches, and of the operations that it runs."""

    feed: list[str] = dataclasses.field(default_factory=list)
    fetch: list[str] = dataclasses.field(default_factory=list)
    target: list[str] = dataclasses.field(default_factory=list)


class _AnyFunction(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, functions.Function)


@export("__internal__.function.Function")
class Function(metaclass=_AnyFunction):
    """Makes a `tf.function` with a name of its own."""

    def __new__(cls, python_function: Callable[..., Any], name: str, **options: Any) -> Any:
        function = tf.function(python_function, **options)
        function.__name__ = name
        return function


@export("__internal__.autograph.control_status_ctx")
def control_status_ctx() -> None:
    """What `tf_convert` takes as `ctx`. Our conversion keeps no status."""


@export("__internal__.autograph.tf_convert")
def tf_convert(
    f: Callable[..., Any], ctx: Any, convert_by_default: bool = True, user_requested: bool = False
) -> Callable[..., Any]:
    """`f`, with AutoGraph applied to it in the calls that are traced."""

    @functools.wraps(f, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return (f if state.graph is None else converted(f))(*args, **kwargs)

    return call if convert_by_default else f


@export("__internal__.train.assign_moving_average")
def assign_moving_average(
    variable: Any, value: Any, decay: Any, zero_debias: bool = True, name: str | None = None
) -> Any:
    """Moves `variable` towards `value` by the fraction `1 - decay`."""
    if zero_debias:
        raise NotImplementedError("`assign_moving_average` does not support `zero_debias=True`.")
    return variable.assign_sub((variable - value) * tf.cast(1 - decay, variable.dtype), name=name)


@export("__internal__.train.is_mixed_precision_graph_rewrite_enabled")
def is_mixed_precision_graph_rewrite_enabled() -> bool:
    """False: there is no such rewrite."""
    return False


@export(
    "__internal__.mixed_precision.register_loss_scale_wrapper",
    "__internal__.register_call_context_function",
    "__internal__.register_clear_session_function",
    "__internal__.register_get_session_function",
    "__internal__.register_load_model_function",
    "__internal__.tracking.register_session_provider",
    "__internal__.train.set_using_mixed_precision_policy",
)
def take_note(*told: Any) -> None:
    """Keras tells TensorFlow about itself through these, for parts that we lack. Nothing here asks."""


@export("python.eager.context.get_config")
def get_config() -> Any:
    """The settings of `tf.config`, as a session takes them."""
    return ConfigProto(
        allow_soft_placement=tf.config.get_soft_device_placement(),
        inter_op_parallelism_threads=tf.config.threading.get_inter_op_parallelism_threads(),
        intra_op_parallelism_threads=tf.config.threading.get_intra_op_parallelism_threads(),
    )


@export("python.framework.test_util.disable_cudnn_autotune")
def disable_cudnn_autotune(func: Any) -> Any:
    """A decorator for tests. It has nothing to turn off, as we do not call cuDNN ourselves."""
    return func


@export("python.eager.context.get_device_name")
def get_device_name() -> str:
    """The device of the enclosing `tf.device` block, or an empty string."""
    return state.device


@export("python.ops.control_flow_ops.get_enclosing_xla_context")
def get_enclosing_xla_context() -> None:
    """None: only TPU code and `xla.compile` have such a context."""


@export("python.pywrap_tfe.TF_ListPluggablePhysicalDevices")
def list_pluggable_devices() -> list[Any]:
    """The devices that TensorFlow's plugins add: none."""
    return []


@export("python.saved_model.model_utils.mode_keys.KerasModeKeys")
class KerasModeKeys:
    """The names that Keras 2 gives to training, evaluation and prediction."""

    TRAIN, TEST, PREDICT = "train", "test", "predict"


@export("profiler.experimental.Trace")
class Trace(contextlib.nullcontext[Any]):
    """A named stretch of time for TensorFlow's profiler. That cannot be started here, so none is recorded."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        super().__init__(self)

    def set_metadata(self, **kwargs: Any) -> None:
        """Adds to the record, of which there is none."""


@export("__internal__.distribute.variable_sync_on_read_context")
@contextmanager
def variable_sync_on_read_context() -> Iterator[None]:
    """A block in which a replica reads the combined value of a variable that is synchronised on read."""
    strategy, replica, _ = context.current()
    if replica is None or strategy.num_replicas_in_sync == 1:
        yield
        return
    # The replicas meet before and after, so that each of them sees the same updates.
    replica.merge_call(lambda _: None)
    with context.entered(strategy, None):
        yield
    replica.merge_call(lambda _: None)


@export("python.ops.ragged.ragged_util.assert_splits_match")
def assert_splits_match(nested_splits_lists: Any) -> list[Any]:
    """Checks that ragged tensors have the same rows, given the `nested_row_splits` of each."""
    first, *others = nested_splits_lists
    message = "Inputs must have identical ragged splits"
    if any(len(other) != len(first) for other in others):
        raise ValueError(message)
    pairs = (pair for other in others for pair in zip(first, other, strict=True))
    return [tf.debugging.assert_equal(*pair, message=message) for pair in pairs]


@export("python.ops.ragged.ragged_map_ops.map_fn")
def ragged_map_fn(fn: Callable[[Any], Any], elems: Any, dtype: Any = None, **options: Any) -> Any:
    """`tf.map_fn`, where `dtype` may hold specs."""
    return tf.map_fn(fn, elems, fn_output_signature=dtype, **options)
