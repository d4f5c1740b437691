"""Strategies. The base classes behave as one replica does; one with more overrides what differs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core import errors, nest
from everflow._src.core.exports import export
from everflow._src.distribute import context
from everflow._src.distribute.values import ReduceOp, as_reduce_op
from everflow._src.tracing.autograph.conversion import CALLS_BACK


@export("distribute.InputContext")
class InputContext:
    """Tells a function that makes a dataset which share of the input it is for."""

    def __init__(
        self, num_input_pipelines: int = 1, input_pipeline_id: int = 0, num_replicas_in_sync: int = 1
    ) -> None:
        self.num_input_pipelines = num_input_pipelines
        self.input_pipeline_id = input_pipeline_id
        self.num_replicas_in_sync = num_replicas_in_sync

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        size, rest = divmod(global_batch_size, self.num_replicas_in_sync)
        if rest:
            raise ValueError(
                f"`global_batch_size` must be a multiple of the {self.num_replicas_in_sync} replicas, "
                f"got {global_batch_size}."
            )
        return size


@export("distribute.ReplicaContext")
class ReplicaContext:
    """What the code of one replica knows of the others."""

    def __init__(self, strategy: Strategy, replica_id_in_sync_group: int) -> None:
        self.strategy = strategy
        self._replica_id = replica_id_in_sync_group

    @property
    def num_replicas_in_sync(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def replica_id_in_sync_group(self) -> Any:
        return tf.constant(self._replica_id, tf.int32)

    def merge_call(self, merge_fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        """Calls `merge_fn(strategy, ...)` once, across the replicas."""
        if context.get_replica_context() is not self:
            raise RuntimeError("`merge_call` must be called on the context of the replica that is running.")
        with context.entered(self.strategy, None):
            return merge_fn(self.strategy, *args, **(kwargs or {}))

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        """The sum or mean over the replicas of each tensor in `value`."""
        as_reduce_op(reduce_op)
        return nest.map_structure(tf.identity, value)

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        """Each tensor in `value`, joined along `axis` with those of the other replicas."""
        return nest.map_structure(tf.identity, value)


@export("distribute.StrategyExtended")
class StrategyExtended:
    """The part of a strategy that optimisers use."""

    def colocate_vars_with(self, colocate_with_variable: Any) -> contextlib.AbstractContextManager[Any]:
        """A block whose new variables are placed with the given one."""
        return tf.device(colocate_with_variable.device)

    def update(
        self, var: Any, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, group: bool = True
    ) -> Any:
        """Calls `fn(var, ...)` on each copy of `var`. Without `group`, each result is a tuple of them."""
        result = fn(var, *args, **(kwargs or {}))
        return result if group else nest.map_structure(lambda value: (value,), result)

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        """The sum or mean of `value` over the replicas."""
        as_reduce_op(reduce_op)
        return value

    def batch_reduce_to(self, reduce_op: Any, value_destination_pairs: Any, options: Any = None) -> list[Any]:
        """`reduce_to` for each pair."""
        return [self.reduce_to(reduce_op, value, to, options) for value, to in value_destination_pairs]

    def value_container(self, value: Any) -> Any:
        """The distributed variable of which `value` is a copy, or else `value`."""
        return value


@export("distribute.Strategy")
class Strategy:
    """How a computation is spread over replicas."""

    def __init__(self, extended: StrategyExtended) -> None:
        self.extended = extended

    @property
    def num_replicas_in_sync(self) -> int:
        return 1

    @property
    def cluster_resolver(self) -> None:
        """None: there is no cluster."""

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """A block in which this is the current strategy."""
        return context.entered(self, None)

    def run(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, options: Any = None) -> Any:
        """Calls `fn` on each replica."""
        if not isinstance(args, list | tuple):
            raise ValueError(f"`args` must be a list or a tuple, got {type(args).__name__}.")
        with context.entered(self, ReplicaContext(self, 0)):
            return fn(*args, **(kwargs or {}))

    vars(run)[CALLS_BACK] = True

    def reduce(self, reduce_op: Any, value: Any, axis: Any) -> Any:
        """The sum or mean of each tensor in `value` over the replicas, and along `axis` unless it is None."""
        combine = tf.reduce_sum if as_reduce_op(reduce_op) is ReduceOp.SUM else tf.reduce_mean
        return value if axis is None else nest.map_structure(lambda tensor: combine(tensor, axis), value)

    def gather(self, value: Any, axis: int) -> Any:
        """The replicas' parts of each tensor in `value`, joined along `axis`."""
        return value

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """The part of `value` on each replica of this process."""
        return (value,)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """A dataset that gives each replica its share of every batch."""
        return dataset

    def distribute_datasets_from_function(self, dataset_fn: Callable[..., Any], options: Any = None) -> Any:
        """The dataset that `dataset_fn(input_context)` makes for this process."""
        return dataset_fn(InputContext())


class DefaultStrategy(Strategy):
    """The strategy outside any scope."""

    def __init__(self) -> None:
        super().__init__(StrategyExtended())

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext(self)

    def __reduce__(self) -> Any:
        # Optimisers hold it, and are copied and pickled. There must stay only one.
        return context.default_strategy, ()


class _Unimplemented(Strategy):
    """A class that exists because Keras tests strategies against it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise errors.fail(
            errors.UnimplementedError,
            f"tf.distribute.{type(self).__name__} is not implemented. "
            "Use tf.distribute.get_strategy(), which runs one replica.",
        )


@export("distribute.MultiWorkerMirroredStrategy")
class MultiWorkerMirroredStrategy(_Unimplemented):
    """Not implemented: the constructor raises `UnimplementedError`."""


@export("distribute.TPUStrategy")
class TPUStrategy(_Unimplemented):
    """Not implemented: the constructor raises `UnimplementedError`."""
