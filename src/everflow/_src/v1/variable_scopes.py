"""Variables that are found by name: `get_variable` and `variable_scope`."""

from __future__ import annotations

import collections
import contextlib
import copy
import enum
import functools
import inspect
import itertools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.state import init_scope, overridden, state
from everflow._src.ops.variables import VariableAggregation, VariableSynchronization
from everflow._src.v1 import initializers
from everflow._src.v1.default_graph import add_to_collection, get_collection, get_default_graph
from everflow._src.v1.keys import GraphKeys
from everflow._src.v1.partitions import PartitionedVariable, PartitionInfo, slices_of
from everflow._src.v1.variables import Variable


class _ReuseMode(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = export("compat.v1.AUTO_REUSE")(_ReuseMode.AUTO_REUSE)
_SETTINGS = (
    "initializer",
    "regularizer",
    "caching_device",
    "partitioner",
    "dtype",
    "use_resource",
    "constraint",
)


@export("compat.v1.VariableScope")
class VariableScope:
    """A prefix for the names that `get_variable` is given, with defaults for its other arguments."""

    def __init__(
        self,
        reuse: Any,
        name: str = "",
        initializer: Any = None,
        regularizer: Any = None,
        caching_device: Any = None,
        partitioner: Any = None,
        custom_getter: Any = None,
        name_scope: str = "",
        dtype: Any = tf.float32,
        use_resource: bool | None = None,
        constraint: Any = None,
    ) -> None:
        self.reuse, self.name, self.original_name_scope = reuse, name, name_scope
        self.initializer, self.regularizer, self.constraint = initializer, regularizer, constraint
        self.caching_device, self.partitioner = caching_device, partitioner
        self.custom_getter, self.dtype, self.use_resource = custom_getter, dtype, use_resource

    def reuse_variables(self) -> None:
        self.reuse = True

    def set_initializer(self, initializer: Any) -> None:
        self.initializer = initializer

    def set_regularizer(self, regularizer: Any) -> None:
        self.regularizer = regularizer

    def set_dtype(self, dtype: Any) -> None:
        self.dtype = dtype

    def set_caching_device(self, caching_device: Any) -> None:
        self.caching_device = caching_device

    def set_use_resource(self, use_resource: bool | None) -> None:
        self.use_resource = use_resource

    def set_partitioner(self, partitioner: Any) -> None:
        self.partitioner = partitioner

    def set_custom_getter(self, custom_getter: Any) -> None:
        self.custom_getter = custom_getter

    def get_collection(self, name: str) -> Any:
        return get_collection(name, f"{self.name}/")

    def trainable_variables(self) -> Any:
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def global_variables(self) -> Any:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def local_variables(self) -> Any:
        return self.get_collection(GraphKeys.LOCAL_VARIABLES)

    def full_name(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


class _Position(threading.local):
    """Where a thread is among the scopes of one graph."""

    def __init__(self) -> None:
        self.scope = VariableScope(False)
        self.entered: collections.Counter[str] = collections.Counter()
        self.template_store: dict[str, Any] | None = None


def _of_graph(key: str, make: Callable[[], Any]) -> Any:
    root = get_default_graph().root
    # A function that is traced from eager code goes on in the scope of its caller.
    with overridden(graph=root if root.is_dataflow else None):
        fields = vars(get_default_graph())
    return fields[key] if key in fields else fields.setdefault(key, make())


def scope_position() -> Any:
    return _of_graph("_scope_position", _Position)


def variable_store() -> dict[str, Any]:
    """The variables that `get_variable` has made, by name. Eager code keeps them only in templates."""
    if state.graph is not None and state.graph.root.is_dataflow:
        store: dict[str, Any] = _of_graph("_variable_store", dict)
        return store
    store = scope_position().template_store
    return {} if store is None else store


@export("compat.v1.get_variable_scope")
def get_variable_scope() -> Any:
    """The innermost variable scope."""
    return scope_position().scope


def unique_scope_name(prefix: str) -> str:
    """`prefix`, numbered if a scope of that name has been entered in the present one."""
    position, name, count = scope_position(), prefix, 0
    while position.entered[position.scope.full_name(name)]:
        count += 1
        name = f"{prefix}_{count}"
    return name


def _nested_getter(inner: Callable[..., Any], outer: Any) -> Callable[..., Any]:
    if outer is None:
        return inner
    return lambda getter, *args, **kwargs: inner(functools.partial(outer, getter), *args, **kwargs)


@export("compat.v1.variable_scope")
@contextlib.contextmanager
def variable_scope(
    name_or_scope: Any,
    default_name: str | None = None,
    values: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    reuse: Any = None,
    dtype: Any = None,
    use_resource: bool | None = None,
    constraint: Any = None,
    auxiliary_name_scope: bool = True,
) -> Iterator[VariableScope]:
    """A block in which `get_variable` has a prefix and other defaults. Inner blocks inherit `reuse`."""
    if name_or_scope is None:
        if default_name is None:
            raise TypeError("If default_name is None then name_or_scope is required")
        if reuse:
            raise ValueError("reuse=True cannot be used without a name_or_scope")
        name_or_scope, label = unique_scope_name(default_name), default_name
    elif isinstance(name_or_scope, str | VariableScope):
        label = name_or_scope if isinstance(name_or_scope, str) else name_or_scope.name.rpartition("/")[2]
    else:
        raise TypeError(f"`name_or_scope` must be a string or a VariableScope, got {name_or_scope!r}.")
    position = scope_position()
    outer, entered_before = position.scope, position.entered
    is_jump = isinstance(name_or_scope, VariableScope)
    scope = copy.copy(name_or_scope if is_jump else outer)
    scope.reuse = reuse or scope.reuse
    given = (initializer, regularizer, caching_device, partitioner, dtype, use_resource, constraint)
    vars(scope).update(
        {name: value for name, value in zip(_SETTINGS, given, strict=True) if value is not None}
    )
    if custom_getter is not None:
        scope.custom_getter = _nested_getter(custom_getter, scope.custom_getter)
    with tf.name_scope(label) if label and auxiliary_name_scope else contextlib.nullcontext():
        if is_jump:
            position.entered = entered_before.copy()
        else:
            scope.name, scope.original_name_scope = outer.full_name(name_or_scope), state.name_scope
        position.entered[scope.name] += 1
        position.scope = scope
        try:
            yield scope
        finally:
            position.scope, position.entered = outer, entered_before
            for name in [] if is_jump else [n for n in entered_before if n.startswith(f"{scope.name}/")]:
                del entered_before[name]


def _existing(found: Any, name: str, shape: Any, dtype: Any, reuse: Any) -> Any:
    if not reuse:
        raise ValueError(
            f"Variable {name} already exists, disallowed. "
            "Did you mean to set reuse=True or reuse=tf.AUTO_REUSE in VarScope?"
        )
    if not shape.is_compatible_with(found.shape):
        raise ValueError(
            f"Trying to share variable {name}, but specified shape {shape} and found shape {found.shape}."
        )
    if dtype is not found.dtype:
        raise ValueError(
            f"Trying to share variable {name}, but specified dtype {dtype.name} "
            f"and found dtype {found.dtype.name}."
        )
    return found


def _initial_value(name: str, initializer: Any, shape: Any, dtype: Any, part: Any) -> Callable[[], Any]:
    if initializer is None:
        if dtype.is_complex:
            raise ValueError(f"An initializer for variable {name} of {dtype.name} is required")
        initializer = initializers.GlorotUniform() if dtype.is_floating else initializers.Zeros()
    if isinstance(initializer, type):
        initializer = initializer()
    if shape.is_fully_defined():
        takes_part = "partition_info" in inspect.signature(initializer).parameters
        extra = {"partition_info": part} if takes_part else {}
        return functools.partial(initializer, shape.as_list(), dtype=dtype, **extra)
    try:
        inspect.signature(initializer).bind()
    except TypeError:
        raise ValueError(
            f"Shape of a new variable ({name}) must be fully defined, but instead was {shape}."
        ) from None
    return initializer  # type: ignore[no-any-return]


def _get_or_make(
    name: str,
    shape: Any = None,
    dtype: Any = tf.float32,
    initializer: Any = None,
    regularizer: Any = None,
    reuse: Any = None,
    partitioner: Any = None,
    partition_info: Any = None,
    **options: Any,
) -> Any:
    is_value = initializer is not None and not callable(initializer)
    store, is_shaped, shape, dtype = (
        variable_store(),
        shape is not None,
        tf.TensorShape(shape),
        tf.as_dtype(dtype),
    )
    if (partitioner is not None and shape.rank != 0) or (reuse and f"{name}/part_0" in store):
        options.update(regularizer=regularizer, reuse=reuse)
        return _get_or_make_parts(name, shape, dtype, initializer, partitioner, **options)
    if is_value and is_shaped:
        raise ValueError("If initializer is a constant, do not specify shape.")
    is_eager = state.graph is None or not state.graph.root.is_dataflow
    if name in store:
        return _existing(store[name], name, shape, dtype, reuse or is_eager)
    if reuse is True and not is_eager:
        raise ValueError(
            f"Variable {name} does not exist, or was not created with tf.get_variable(). "
            "Did you mean to set reuse=tf.AUTO_REUSE in VarScope?"
        )
    first = initializer if is_value else _initial_value(name, initializer, shape, dtype, partition_info)
    with overridden(name_scope=""):
        is_typed = not is_value and shape.is_fully_defined()
        variable = store[name] = Variable(first, name=name, dtype=dtype if is_typed else None, **options)
        if regularizer is not None and not is_eager:
            lifted = init_scope() if state.graph.root.keeps_state else contextlib.nullcontext()  # type: ignore[union-attr]
            with lifted, tf.name_scope(f"{name}/Regularizer/"):
                if (loss := regularizer(variable)) is not None:
                    add_to_collection(GraphKeys.REGULARIZATION_LOSSES, loss)
    return variable


def _get_or_make_parts(
    name: str, shape: Any, dtype: Any, initializer: Any, partitioner: Any, **options: Any
) -> PartitionedVariable:
    store = variable_store()
    if name in store:
        raise ValueError(
            f"A partitioner was provided, but the variable {name} exists and is not partitioned."
        )
    names = (f"{name}/part_{i}" for i in itertools.count())
    if parts := [store[each] for each in itertools.takewhile(store.__contains__, names)]:
        found = _existing(
            PartitionedVariable(parts), name, shape, dtype, options["reuse"] or state.graph is None
        )
        if partitioner is not None and math.prod(partitioner(shape=found.shape, dtype=dtype)) != len(parts):
            raise ValueError(f"Trying to share variable {name}, but it has {len(parts)} parts.")
        return found  # type: ignore[no-any-return]
    whole = (
        None
        if initializer is None or callable(initializer)
        else tf.convert_to_tensor(initializer, None, dtype)
    )
    if whole is not None:
        shape, dtype = shape.merge_with(whole.shape), whole.dtype
    if not shape.is_fully_defined():
        raise ValueError(f"Shape of a new partitioned variable ({name}) must be fully defined, got {shape}.")
    for i, part in enumerate(slices_of(name, shape, partitioner(shape=shape, dtype=dtype))):
        if whole is None:
            info = PartitionInfo(part.full_shape, part.var_offset)
            first = {"shape": part.var_shape, "initializer": initializer, "partition_info": info}
        else:
            first = {"initializer": tf.slice(whole, part.var_offset, part.var_shape)}
        parts.append(_get_or_make(f"{name}/part_{i}", dtype=dtype, **first, **options))
        parts[-1]._save_slice_info = part
    return PartitionedVariable(parts)


@export("compat.v1.get_variable")
def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool | None = None,
    collections: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Any = None,
    constraint: Any = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> Any:
    """The variable of this name in the current scope: a new one, or under `reuse` the one that exists."""
    scope = get_variable_scope()
    if initializer is not None and not callable(initializer):
        own = initializer.dtype if tf.is_tensor(initializer) else None
        if own is not None and dtype is not None and own is not tf.as_dtype(dtype):
            raise ValueError(f"Initializer type {own!r} and explicit dtype {dtype!r} don't match.")
    given = (initializer, regularizer, caching_device, partitioner, dtype, use_resource, constraint)
    options = {
        setting: getattr(scope, setting) if value is None else value
        for setting, value in zip(_SETTINGS, given, strict=True)
    }
    getter = custom_getter or scope.custom_getter
    return (_get_or_make if getter is None else functools.partial(getter, getter=_get_or_make))(
        name=scope.full_name(name),
        shape=shape,
        reuse=scope.reuse,
        trainable=synchronization is not VariableSynchronization.ON_READ if trainable is None else trainable,
        collections=collections,
        validate_shape=validate_shape,
        synchronization=synchronization,
        aggregation=aggregation,
        **options,
    )


@export("compat.v1.get_local_variable")
def get_local_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = False,
    collections: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Any = None,
    constraint: Any = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> Any:
    """As `get_variable`, for a variable that is local and never trainable."""
    local = [*(collections or ()), GraphKeys.LOCAL_VARIABLES]
    rest = (validate_shape, use_resource, custom_getter, constraint, synchronization, aggregation)
    return get_variable(
        name, shape, dtype, initializer, regularizer, False, local, caching_device, partitioner, *rest
    )


@export("compat.v1.no_regularizer")
def no_regularizer(_: Any) -> None:
    """A regularizer that keeps the scope's from being applied."""
