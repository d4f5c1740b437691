"""Running a function for each replica of this process, and what those runs can do together.

The first replica runs on the calling thread, and each other on a thread of its own, so that it can wait
at a `merge_call`. They take turns, in order, and so can all add to one graph.
"""

from __future__ import annotations

import collections
import contextlib
import queue
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import everflow as tf
from everflow._src.autodiff.tape import record_composite, watched_inputs
from everflow._src.core import nest
from everflow._src.core.exports import export
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import Tensor
from everflow._src.distribute import context
from everflow._src.distribute.cross_device import scaled
from everflow._src.distribute.values import ReduceOp, as_reduce_op, part_of, regroup
from everflow._src.ops.indexed_slices import IndexedSlices
from everflow._src.ops.variables import creators_in_scope, variable_creator_scope
from everflow._src.tracing.autograph.conversion import CALLS_BACK

if TYPE_CHECKING:
    from everflow._src.distribute.strategy import Strategy

_UNEVEN = "Some replicas made a different number of `merge_call`s or all-reduces than others."


class _Merge(NamedTuple):
    """A replica waits at a `merge_call` with these."""

    args: Any
    kwargs: Any


class _Finished(NamedTuple):
    result: Any


class _Abandoned(BaseException):
    """Unwinds a waiting replica when another has failed."""


class _ReplicaThread:
    """A replica other than the first. It runs only while `advance` waits for it."""

    def __init__(self, body: Callable[[], Any]) -> None:
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._main, args=(body,), name="everflow-replica", daemon=True)
        self.merged: Any = None  # what its pending `merge_call` will return

    def _main(self, body: Callable[[], Any]) -> None:
        try:
            self._outbox.put(_Finished(body()))
        except BaseException as error:
            self._outbox.put(error)

    def advance(self) -> _Merge | _Finished:
        if self._thread.ident is None:
            self._thread.start()
        elif self._thread.is_alive():
            self._inbox.put(_Finished(self.merged))
        else:
            raise RuntimeError(_UNEVEN)
        outcome = self._outbox.get()
        if not isinstance(outcome, _Merge):
            self._thread.join()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def wait(self, request: _Merge) -> Any:
        self._outbox.put(request)
        if (answer := self._inbox.get()) is None:
            self._inbox.put(None)  # for any further `merge_call` on the way out
            raise _Abandoned
        return answer.result

    def abandon(self) -> None:
        if self._thread.is_alive():
            self._inbox.put(None)
            self._thread.join()


class Run:
    """One call of a function for each local replica."""

    def __init__(self, strategy: Strategy, fn: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._strategy = strategy
        self._call = fn, args, kwargs
        self._devices = strategy.extended._devices
        self._state = dict(vars(state))
        self._graph, self._device = state.graph, state.device
        self._creators, self._executor = creators_in_scope(), tf.runtime.current_executor()
        self._others = {
            index: _ReplicaThread(lambda index=index: self._in_new_thread(index))  # type: ignore[misc]
            for index in range(1, len(self._devices))
        }
        self._variables: dict[Any, list[Any]] = collections.defaultdict(list)
        self._variables_taken: collections.Counter[Any] = collections.Counter()

    def results(self) -> list[Any]:
        try:
            results = [self._replica(0)]
            for other in self._others.values():
                if not isinstance(outcome := other.advance(), _Finished):
                    raise RuntimeError(_UNEVEN)
                results.append(outcome.result)
            return results
        finally:
            for other in self._others.values():
                other.abandon()

    def _in_new_thread(self, index: int) -> Any:
        tf.runtime.set_executor(self._executor)
        vars(state).update(self._state)
        with contextlib.ExitStack() as scopes:
            for creator in self._creators:
                scopes.enter_context(variable_creator_scope(creator))
            return self._replica(index)

    def _replica(self, index: int) -> Any:
        fn, args, kwargs = self._call
        replica = ReplicaContext(self._strategy, self._strategy.extended._first_replica + index)
        replica._run, replica._index = self, index
        with (
            context.entered(self._strategy, replica, index),
            tf.device(self._devices[index]),
            self._without_tapes(),
        ):
            return fn(*part_of(args, index), **part_of(kwargs, index))

    def _without_tapes(self) -> contextlib.AbstractContextManager[None]:
        """Among several replicas, a tape from outside would follow the first alone."""
        return overridden(recorders=()) if self._others else contextlib.nullcontext()

    def merge(self, index: int, merge_fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self._others and state.graph is not self._graph:
            raise RuntimeError(
                "`merge_call` was reached inside a nested tf.function, `tf.cond` or loop of a replica, as it "
                "is by an all-reduce or an optimizer's update. The other replicas cannot meet it there. "
                "Move it out, or put the tf.function or the control flow around `strategy.run`."
            )
        requests = [_Merge(tuple(args), kwargs)]
        if index:
            return self._others[index].wait(requests[0])
        for other in self._others.values():
            if not isinstance(outcome := other.advance(), _Merge):
                raise RuntimeError(_UNEVEN)
            requests.append(outcome)
        args, kwargs = regroup(requests)
        with (
            context.entered(self._strategy, None),
            tf.device(None),
            tf.device(self._device),
            self._without_tapes(),
        ):
            result = merge_fn(self._strategy, *args, **kwargs)
        for other_index, other in self._others.items():
            other.merged = part_of(result, other_index)
        return part_of(result, 0)

    def variable(self, index: int, name: str | None, create: Callable[[], Any]) -> Any:
        """The first replica makes a variable. Each other gets the one made in that turn under that name."""
        made, turn = self._variables[name], self._variables_taken[index, name]
        self._variables_taken[index, name] += 1
        if turn == len(made):
            made.append(create())
        return made[turn]


@export("distribute.ReplicaContext")
class ReplicaContext:
    """What the code of one replica knows of the others."""

    _run: Run | None = None
    _index = 0  # among the replicas of this process

    def __init__(self, strategy: Strategy, replica_id_in_sync_group: int) -> None:
        self.strategy = strategy
        self._replica_id = replica_id_in_sync_group

    @property
    def num_replicas_in_sync(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def replica_id_in_sync_group(self) -> Any:
        return tf.constant(self._replica_id, tf.int32)

    @property
    def devices(self) -> tuple[str]:
        return (self.strategy.extended.worker_devices[self._index],)

    def merge_call(self, merge_fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        """Waits for the other replicas, and calls `merge_fn(strategy, ...)` once, on all their arguments."""
        if context.get_replica_context() is not self:
            raise RuntimeError("`merge_call` must be called on the context of the replica that is running.")
        if self._run is not None:
            return self._run.merge(self._index, merge_fn, args, kwargs or {})
        with context.entered(self.strategy, None):
            return merge_fn(self.strategy, *args, **(kwargs or {}))

    vars(merge_call)[CALLS_BACK] = "merge_fn"

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        """The sum or mean over the replicas of each tensor in `value`."""
        reduce_op = as_reduce_op(reduce_op)
        leaves = [x if isinstance(x, IndexedSlices) else tf.convert_to_tensor(x) for x in nest.flatten(value)]
        if self.num_replicas_in_sync == 1:
            return nest.pack_sequence_as(value, [scaled(leaf, tf.identity) for leaf in leaves])

        def merged(strategy: Strategy, *values: Any) -> list[Any]:
            extended = strategy.extended
            pairs = [(extended._on_each_replica(each), each) for each in values]
            return extended.batch_reduce_to(reduce_op, pairs, options)

        totals = list(self.merge_call(merged, leaves))
        dense = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
        followed = self._followed(
            [leaves[i] for i in dense],
            [totals[i] for i in dense],
            lambda upstream: self.all_reduce(reduce_op, upstream, options),
        )
        for i, total in zip(dense, followed, strict=True):
            totals[i] = total
        return nest.pack_sequence_as(value, totals)

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        """Each tensor in `value`, joined along `axis` with those of the other replicas."""

        def gathered(leaf: Any) -> Any:
            tensor = tf.convert_to_tensor(leaf)
            if self.num_replicas_in_sync == 1:
                return tf.identity(tensor)
            parts = self.merge_call(
                lambda strategy, x: strategy.extended._all_parts(x, axis, options), [tensor]
            )
            parts = self._followed(
                [tensor], parts, lambda g: [self.all_reduce(ReduceOp.SUM, g, options)[self._replica_id]]
            )
            return tf.concat(parts, axis)

        return nest.map_structure(gathered, value)

    def _followed(self, inputs: list[Any], merged: list[Any], backward: Callable[..., Any]) -> list[Any]:
        """The results of a `merge_call` as this replica's own tensors, whose origin its tapes know."""
        if self.strategy.extended._local_count == 1:  # its tapes have seen the ops themselves
            return merged
        with overridden(recorders=()):
            outputs = list(map(tf.identity, merged))

        def with_zeros(upstream: list[Any], needs: Sequence[bool]) -> list[Any]:
            pairs = zip(upstream, outputs, strict=True)
            return backward([tf.zeros_like(y) if g is None else tf.convert_to_tensor(g) for g, y in pairs])

        if any(watched_inputs(inputs)):
            record_composite(inputs, outputs, with_zeros)
        return outputs
