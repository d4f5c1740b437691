"""Variables that a strategy makes. Each holds plain variables, its copies, and acts as the right one."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.state import state
from everflow._src.core.tensor import wrap
from everflow._src.distribute import context
from everflow._src.distribute.values import DistributedValues, ReduceOp, part_of
from everflow._src.ops.variables import Variable, VariableAggregation
from everflow._src.saving.saved_model.save_functions import SAVING

if TYPE_CHECKING:
    from everflow._src.distribute.strategy import Strategy

Method = Callable[..., Any]

# The updates whose first argument can be summed or averaged over the replicas.
_AGGREGATED = ("assign", "assign_add", "assign_sub", "scatter_add", "scatter_sub")
_OTHER_UPDATES = (
    *(f"scatter_{how}" for how in ("update", "mul", "div", "min", "max")),
    *(f"scatter_nd_{how}" for how in ("update", "add", "sub", "min", "max")),
    "batch_scatter_update",
    "_assign_slice",
)


class DistributedVariable(DistributedValues, Variable):
    """Inside a replica, or an `update`, it is that replica's copy. Elsewhere it stands for all of them."""

    _is_distributed = True

    def __init__(self, strategy: Strategy, copies: Sequence[Variable]) -> None:
        vars(self).update(vars(copies[0]))
        del vars(self)["_handle"]
        self._strategy = strategy
        self._values = tuple(copies)
        for each in copies:
            self._adopt(each)

    def _adopt(self, each: Any) -> None:
        # Keras finds a variable's slots through the first, and tapes report the variable through the second.
        each._distributed_container = reference = weakref.ref(self)
        cell = each.handle._value
        cell._handle = dataclasses.replace(cell.handle, variable=reference)

    @property
    def distribute_strategy(self) -> Strategy:
        return self._strategy

    def _own_copy(self) -> Any:
        """The copy that the running code means, or None if it means all."""
        mode = context.current()
        if mode.strategy is self._strategy and mode.copy is not None:
            return self._values[mode.copy % len(self._values)]
        return self._values[0] if state.trace_scope == SAVING else None

    def _copies_meant(self) -> Sequence[Any]:
        own = self._own_copy()
        return self._values if own is None else [own]

    @property
    def _handle(self) -> Any:
        return self._copies_meant()[0].handle

    @_handle.setter
    def _handle(self, handle: Any) -> None:
        for each in self._values:
            each._handle = wrap(copy.copy(handle._value), dtypes.resource)
            self._adopt(each)

    def _update(self, method: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        own, mode = self._own_copy(), context.current()
        if own is None:
            context.check_across_replicas(self._strategy, method.__name__)
            return self._update_all(method, args, kwargs)
        if mode.replica is None or mode.strategy.num_replicas_in_sync == 1 or self._is_updated_alone():
            return method(own, *args, **kwargs)
        return mode.replica.merge_call(self._update_together, (method, args, kwargs))

    def _is_updated_alone(self) -> bool:
        """Whether a replica's update goes to its own copy, with no regard to the others."""
        return self._aggregation is VariableAggregation.NONE

    def _update_together(
        self, strategy: Strategy, method: Method, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if self._aggregation is not VariableAggregation.ONLY_FIRST_REPLICA:
            if not any(method is getattr(Variable, name) for name in _AGGREGATED):
                raise NotImplementedError(
                    f"This update of '{self._name}' cannot be aggregated by {self._aggregation.name}. Only "
                    f"these can: {', '.join(_AGGREGATED)}."
                )
            args = (strategy.extended.reduce_to(self._reduce_op(), self._typed(args[0]), self), *args[1:])
        return self._update_all(method, *part_of((args, kwargs), 0))

    def _typed(self, value: Any) -> Any:
        """What the replicas gave as a `PerReplica` of tensors of this dtype, or of `IndexedSlices`."""

        def typed(place: Any) -> Any:
            part = part_of(value, place.replica_id_in_sync_group % self._strategy.extended._local_count)
            return part if isinstance(part, tf.IndexedSlices) else tf.convert_to_tensor(part, self._dtype)

        return self._strategy.experimental_distribute_values_from_function(typed)

    def _reduce_op(self) -> ReduceOp:
        if self._aggregation is VariableAggregation.NONE:
            raise ValueError(
                f"The variable '{self._name}' needs an `aggregation`, to combine the replicas' values."
            )
        if self._aggregation is VariableAggregation.MEAN and not self._dtype.is_floating:
            raise ValueError(f"The aggregation MEAN needs floats, and '{self._name}' is {self._dtype.name}.")
        return ReduceOp[self._aggregation.name]

    def _update_all(self, method: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # The value may be this variable, which must not be read again after its first copy has changed.
        args = tuple(tf.convert_to_tensor(arg) if isinstance(arg, Variable) else arg for arg in args)
        results = [method(each, *part_of(args, i), **kwargs) for i, each in enumerate(self._values)]
        return self if isinstance(results[-1], Variable) else results[-1]

    def __deepcopy__(self, memo: Any) -> DistributedVariable:
        return type(self)(self._strategy, [copy.deepcopy(each, memo) for each in self._values])

    def __reduce__(self) -> Any:
        """It is pickled as a plain variable, as it is saved."""
        fields = {**self._values[0].__getstate__(), "_handle": self.read_value()._value}
        return object.__new__, (Variable,), fields


def _distributed_update(name: str) -> Method:
    method = getattr(Variable, name)

    @functools.wraps(method)
    def update(self: DistributedVariable, *args: Any, **kwargs: Any) -> Any:
        if not args:
            call = inspect.signature(method).bind(self, **kwargs)
            args, kwargs = call.args[1:], call.kwargs
        return self._update(method, args, kwargs)

    return update


for _name in (*_AGGREGATED, *_OTHER_UPDATES):
    setattr(DistributedVariable, _name, _distributed_update(_name))


class MirroredVariable(DistributedVariable):
    """Copies that are kept equal: the replicas' updates are combined by `aggregation`, and go to all."""


class AggregatingVariable(DistributedVariable):
    """One copy, which all the replicas share."""

    def _is_updated_alone(self) -> bool:
        return False


class SyncOnReadVariable(DistributedVariable):
    """Copies that each replica updates alone. Outside the replicas it reads as their `aggregation`."""

    def _is_updated_alone(self) -> bool:
        return True

    def _reads_one_copy(self) -> bool:
        takes_first = self._aggregation is VariableAggregation.ONLY_FIRST_REPLICA
        return takes_first or self._strategy.num_replicas_in_sync == 1 or self._own_copy() is not None

    def read_value(self) -> Any:
        if self._reads_one_copy():
            return super().read_value()
        values = [each.read_value() for each in self._values]
        return self._strategy.extended._combined(self._reduce_op(), values)

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return self.read_value()

    def sparse_read(self, indices: Any, name: str | None = None) -> Any:
        return tf.gather(self.read_value(), indices, name=name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Any:
        return tf.gather_nd(self.read_value(), indices, name=name)

    def _update_all(self, method: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        count = self._strategy.num_replicas_in_sync
        if self._aggregation is VariableAggregation.SUM and count > 1:
            if method is not Variable.assign:
                raise ValueError(
                    f"Outside the replicas, '{self._name}' can only be assigned as a whole, since it reads "
                    "as the sum of its copies."
                )
            total = tf.convert_to_tensor(args[0], self._dtype)
            shares = self._strategy.experimental_distribute_values_from_function(
                lambda place: _share(total, place.replica_id_in_sync_group, count)
            )
            args = (shares, *args[1:])
        return super()._update_all(method, args, kwargs)


def _share(total: Any, replica: int, count: int) -> Any:
    """One of `count` values that add up to `total`."""
    if not total.dtype.is_integer:
        return total / count
    return total // count + tf.cast(total % count > replica, total.dtype)
