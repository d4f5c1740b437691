"""`tf.distribute.Strategy`, and the one that holds outside any scope."""

from __future__ import annotations

import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core import errors, nest
from everflow._src.core.exports import export
from everflow._src.distribute import context, datasets
from everflow._src.distribute.extended import StrategyExtended
from everflow._src.distribute.options import InputContext, ValueContext
from everflow._src.distribute.replicas import ReplicaContext
from everflow._src.distribute.values import (
    DistributedValues,
    ReduceOp,
    as_reduce_op,
    part_of,
    regroup,
)
from everflow._src.ops.variables import variable_creator_scope
from everflow._src.tracing.autograph.api import converted
from everflow._src.tracing.autograph.conversion import CALLS_BACK
from everflow._src.tracing.function import Function

_serials = itertools.count()


class _Lent(threading.local):
    function: Function | None = None


@export("distribute.Strategy")
class Strategy:
    """How a computation is spread over replicas."""

    cluster_resolver: Any = None
    _should_use_with_coordinator = False  # Keras 2 asks. Only parameter servers have a coordinator.

    def __init__(self, extended: StrategyExtended) -> None:
        self.extended = extended
        self._serial = next(_serials)
        self._whole_runs: weakref.WeakKeyDictionary[Any, tuple[Function, _Lent]] = weakref.WeakKeyDictionary()

    @property
    def num_replicas_in_sync(self) -> int:
        """How many replicas take each step together, over all the workers."""
        return self.extended._local_count * self.extended._workers

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """A block in which this is the current strategy, and makes the new variables."""
        return _Scope(self)

    def run(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, options: Any = None) -> Any:
        """Calls `fn` on each replica of this process, with that replica's part of the arguments."""
        if not isinstance(args, list | tuple):
            raise ValueError(f"`args` must be a list or a tuple, got {type(args).__name__}.")
        if isinstance(fn, Function) and self.extended._local_count > 1:
            return self._run_as_one_function(fn, tuple(args), kwargs or {})
        return self.extended.call_for_each_replica(fn, args, kwargs)

    vars(run)[CALLS_BACK] = "fn"

    def _run_as_one_function(self, fn: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Traces all the replicas into one graph, where they can meet."""
        context.check_across_replicas(self, "run")
        if fn._cache not in self._whole_runs:
            # It is only lent for each call, since a method's traces must not keep its object alive.
            lent = _Lent()

            def whole(args: Any, kwargs: Any) -> Any:
                assert lent.function is not None
                body, options = lent.function.python_function, lent.function._options
                body = converted(body, options.autograph_features) if options.autograph else body
                return self.extended.call_for_each_replica(body, args, kwargs)

            whole.__name__ = whole.__qualname__ = fn.__name__
            relaxes = fn._options.reduce_retracing or fn.input_signature is not None
            traced = tf.function(whole, None, False, fn._options.jit_compile, relaxes)
            self._whole_runs[fn._cache] = traced, lent
        traced, lent = self._whole_runs[fn._cache]
        lent.function = fn
        try:
            return traced(args, kwargs)
        finally:
            lent.function = None

    def reduce(self, reduce_op: Any, value: Any, axis: Any) -> Any:
        """The sum or mean of each tensor in `value` over the replicas, and along `axis` unless it is None."""
        reduce_op, extended, leaves = as_reduce_op(reduce_op), self.extended, nest.flatten(value)
        here = extended._devices[0]
        if axis is None:
            return nest.pack_sequence_as(
                value, extended.batch_reduce_to(reduce_op, [(x, here) for x in leaves])
            )

        def on_each(function: Callable[[Any, Any], Any], leaf: Any) -> Any:
            parts = [tf.convert_to_tensor(part_of(leaf, i)) for i in range(extended._local_count)]
            # Keras asks for axis 0 of the workers' scalar metrics. Such a scalar counts as one element.
            is_scalar = parts[0].shape.rank == 0 and extended._in_multi_worker_mode()
            return regroup([function(part, None if is_scalar else axis) for part in parts], always=True)

        functions = [tf.reduce_sum] if reduce_op is ReduceOp.SUM else [tf.reduce_sum, _count]
        pairs = [(on_each(function, leaf), here) for function in functions for leaf in leaves]
        totals = extended.batch_reduce_to(ReduceOp.SUM, pairs)
        if reduce_op is ReduceOp.MEAN:
            totals = [total / count for total, count in zip(totals, totals[len(leaves) :], strict=False)]
        return nest.pack_sequence_as(value, totals)

    def gather(self, value: Any, axis: int) -> Any:
        """The replicas' parts of each tensor in `value`, joined along `axis`."""
        context.check_across_replicas(self, "gather")
        extended = self.extended

        def gathered(leaf: Any) -> Any:
            if not isinstance(leaf, DistributedValues) and not extended._in_multi_worker_mode():
                return leaf
            return tf.concat(extended._all_parts(leaf, axis), axis)

        return nest.map_structure(gathered, value)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """The part of `value` on each replica of this process. A value that is not distributed has one."""
        counts = [len(leaf.values) for leaf in nest.flatten(value) if isinstance(leaf, DistributedValues)]
        return tuple(part_of(value, index, DistributedValues) for index in range(min(counts, default=1)))

    unwrap = experimental_local_results

    def experimental_distribute_values_from_function(self, value_fn: Callable[..., Any]) -> Any:
        """The values that `value_fn(value_context)` gives for the replicas of this process."""
        first, count = self.extended._first_replica, self.num_replicas_in_sync
        parts = [value_fn(ValueContext(first + index, count)) for index in range(self.extended._local_count)]
        return regroup(parts, always=True)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """A dataset that gives each replica its share of every batch."""
        return datasets.of_global_batches(self.extended, dataset, options)

    def distribute_datasets_from_function(self, dataset_fn: Callable[..., Any], options: Any = None) -> Any:
        """Deals to the local replicas, in turn, the elements of the dataset `dataset_fn(input_context)`."""
        return datasets.of_function(self.extended, dataset_fn, options)

    def experimental_distribute_datasets_from_function(
        self, dataset_fn: Callable[..., Any], options: Any = None
    ) -> Any:
        """The older name of `distribute_datasets_from_function`."""
        return self.distribute_datasets_from_function(dataset_fn, options)

    def colocate_vars_with(self, colocate_with_variable: Any) -> contextlib.AbstractContextManager[Any]:
        """The older name of `extended.colocate_vars_with`."""
        return self.extended.colocate_vars_with(colocate_with_variable)

    def __deepcopy__(self, memo: Any) -> Strategy:
        # Optimisers and variables hold it, and their copies belong to the same replicas.
        return self


def _count(tensor: Any, axis: Any) -> Any:
    """How many elements a sum along `axis` takes in, in the tensor's dtype."""
    count = (
        tf.size(tensor) if axis is None else tf.reduce_prod(tf.gather(tf.shape(tensor), _axes(tensor, axis)))
    )
    return tf.cast(count, tensor.dtype)


def _axes(tensor: Any, axis: Any) -> Any:
    return tf.reshape(tf.cast(axis, tf.int32), [-1]) % tf.rank(tensor)


class _Scope:
    """It may be entered many times, also within itself."""

    def __init__(self, strategy: Strategy) -> None:
        self._strategy = strategy
        self._entries: list[contextlib.ExitStack] = []

    def __enter__(self) -> Strategy:
        strategy, scopes = self._strategy, contextlib.ExitStack()
        if context.get_strategy() is not strategy:
            context.check_across_replicas(strategy, "scope")
            scopes.enter_context(context.entered(strategy, None))
            scopes.enter_context(variable_creator_scope(strategy.extended._variable_creator))
        self._entries.append(scopes)
        return strategy

    def __exit__(self, *exception: object) -> None:
        self._entries.pop().close()


class _DefaultExtended(StrategyExtended):
    def call_for_each_replica(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        with context.entered(self._strategy, ReplicaContext(self._strategy, 0)):
            return fn(*args, **(kwargs or {}))

    def _updating(self, index: int) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()


class DefaultStrategy(Strategy):
    """The strategy outside any scope."""

    def __init__(self) -> None:
        super().__init__(_DefaultExtended(self))

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext(self)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        return dataset

    def distribute_datasets_from_function(self, dataset_fn: Callable[..., Any], options: Any = None) -> Any:
        return dataset_fn(InputContext())

    def __reduce__(self) -> Any:
        # Optimisers hold it, and are pickled. There must stay only one.
        return context.default_strategy, ()


@export("distribute.TPUStrategy", "distribute.experimental.TPUStrategy")
class TPUStrategy(Strategy):
    """Not implemented. The class exists because Keras tests strategies against it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise errors.fail(errors.UnimplementedError, "tf.distribute.TPUStrategy is not implemented.")


_lasting_scope = contextlib.ExitStack()


@export("distribute.experimental_set_strategy")
def experimental_set_strategy(strategy: Strategy | None) -> None:
    """Enters a strategy's scope on this thread until the next call. None goes back to the default."""
    _lasting_scope.close()
    if context.has_strategy():
        raise RuntimeError("`experimental_set_strategy` cannot be called inside a strategy's scope.")
    if strategy is not None:
        _lasting_scope.enter_context(strategy.scope())
