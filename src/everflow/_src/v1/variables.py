"""`compat.v1.Variable`, the collections of variables, and the functions that update them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.state import state
from everflow._src.ops import variables
from everflow._src.ops.indexed_slices import IndexedSlices
from everflow._src.ops.variables import VariableAggregation, VariableSynchronization
from everflow._src.v1.default_graph import get_collection
from everflow._src.v1.keys import GraphKeys

export("compat.v1.VariableAggregation")(VariableAggregation)
variable_creator_scope = export("compat.v1.variable_creator_scope")(variables.variable_creator_scope)


class _AnyVariable(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, variables.Variable)


@export("compat.v1.Variable")
class Variable(metaclass=_AnyVariable):
    """Makes a `tf.Variable` that, in a graph, is added to `collections`. All are resource variables."""

    def __new__(
        cls,
        initial_value: Any = None,
        trainable: bool | None = None,
        collections: Iterable[str] | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        expected_shape: Any = None,
        import_scope: str | None = None,
        constraint: Any = None,
        use_resource: bool | None = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
        shape: Any = None,
        experimental_enable_variable_lifting: bool = True,
    ) -> Any:
        is_collected = state.graph is not None and state.graph.root.make_variable is not None
        extra: dict[str, Any] = {"collections": collections} if is_collected else {}
        return variables.Variable(
            initial_value,
            trainable,
            validate_shape,
            caching_device,
            name,
            variable_def,
            dtype,
            import_scope,
            constraint,
            synchronization,
            aggregation,
            shape if validate_shape or shape is not None else tf.TensorShape(None),
            experimental_enable_variable_lifting,
            **extra,
        )


def _collection(key: str) -> Callable[..., Any]:
    def listed(scope: str | None = None) -> Any:
        """The variables of a standard collection; with `scope`, those whose names match it."""
        return get_collection(key, scope)

    return listed


global_variables = export("compat.v1.global_variables")(_collection(GraphKeys.GLOBAL_VARIABLES))
local_variables = export("compat.v1.local_variables")(_collection(GraphKeys.LOCAL_VARIABLES))
model_variables = export("compat.v1.model_variables")(_collection(GraphKeys.MODEL_VARIABLES))
trainable_variables = export("compat.v1.trainable_variables")(_collection(GraphKeys.TRAINABLE_VARIABLES))
moving_average_variables = export("compat.v1.moving_average_variables")(
    _collection(GraphKeys.MOVING_AVERAGE_VARIABLES)
)


@export("compat.v1.variables_initializer", "compat.v1.initialize_variables")
def variables_initializer(var_list: Iterable[Any], name: str = "init") -> Any:
    """An operation that gives each variable its initial value."""
    return tf.group([variable.initializer for variable in var_list], name=name)


@export("compat.v1.global_variables_initializer", "compat.v1.initialize_all_variables")
def global_variables_initializer() -> Any:
    """An operation that initializes the global variables that exist now."""
    return variables_initializer(global_variables())


@export("compat.v1.local_variables_initializer", "compat.v1.initialize_local_variables")
def local_variables_initializer() -> Any:
    """An operation that initializes the local variables that exist now."""
    return variables_initializer(local_variables())


@export("compat.v1.tables_initializer", "compat.v1.initialize_all_tables")
def tables_initializer(name: str = "init_all_tables") -> Any:
    """An operation that fills the lookup tables that exist now."""
    return tf.group(get_collection(GraphKeys.TABLE_INITIALIZERS), name=name)


@export("compat.v1.is_variable_initialized")
def is_variable_initialized(variable: Any) -> Any:
    """A scalar that says whether the variable has a value."""
    return variable.is_initialized()


def base_name(variable: Any) -> str:
    name: str = variable.name.partition(":")[0]
    return name


@export("compat.v1.report_uninitialized_variables")
def report_uninitialized_variables(var_list: Any = None, name: str = "report_uninitialized_variables") -> Any:
    """The names of those variables, by default of the global and local ones, that have no value."""
    var_list = global_variables() + local_variables() if var_list is None else var_list
    with tf.name_scope(name):
        names = tf.constant(list(map(base_name, var_list)), tf.string)
        if not var_list:
            return names
        return tf.boolean_mask(names, ~tf.stack([variable.is_initialized() for variable in var_list]))


@export("compat.v1.assign")
def assign(
    ref: Any, value: Any, validate_shape: Any = None, use_locking: Any = None, name: str | None = None
) -> Any:
    """Replaces a variable's value, and gives the updated variable."""
    return ref.assign(value, name=name)


@export("compat.v1.assign_add")
def assign_add(ref: Any, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
    """Adds to a variable, and gives the updated variable."""
    return ref.assign_add(value, name=name)


@export("compat.v1.assign_sub")
def assign_sub(ref: Any, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
    """Subtracts from a variable, and gives the updated variable."""
    return ref.assign_sub(value, name=name)


def _scatter(
    method: str, ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: str | None = None
) -> Any:
    if method.startswith("scatter_nd"):
        return getattr(ref, method)(indices, updates, name=name)
    slices = IndexedSlices(tf.convert_to_tensor(updates, ref.dtype), tf.convert_to_tensor(indices))
    return getattr(ref, method)(slices, name=name)


def _scatter_function(method: str) -> Any:
    function = functools.partial(_scatter, method)
    function.__doc__ = f"Applies `ref.{method}` with `updates` at `indices`, and gives the updated variable."
    return function


scatter_update = export("compat.v1.scatter_update")(_scatter_function("scatter_update"))
scatter_add = export("compat.v1.scatter_add")(_scatter_function("scatter_add"))
scatter_sub = export("compat.v1.scatter_sub")(_scatter_function("scatter_sub"))
scatter_mul = export("compat.v1.scatter_mul")(_scatter_function("scatter_mul"))
scatter_div = export("compat.v1.scatter_div")(_scatter_function("scatter_div"))
scatter_min = export("compat.v1.scatter_min")(_scatter_function("scatter_min"))
scatter_max = export("compat.v1.scatter_max")(_scatter_function("scatter_max"))
scatter_nd_update = export("compat.v1.scatter_nd_update")(_scatter_function("scatter_nd_update"))
scatter_nd_add = export("compat.v1.scatter_nd_add")(_scatter_function("scatter_nd_add"))
scatter_nd_sub = export("compat.v1.scatter_nd_sub")(_scatter_function("scatter_nd_sub"))
