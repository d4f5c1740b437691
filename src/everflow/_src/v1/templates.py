"""`compat.v1.make_template`: functions that share their variables between calls."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from everflow._src.core.exports import export
from everflow._src.v1.default_graph import get_collection
from everflow._src.v1.keys import GraphKeys
from everflow._src.v1.variable_scopes import scope_position, variable_scope, variable_store


class Template:
    """A function whose first call makes its variables, and whose later calls share them."""

    def __init__(self, name: str, func: Any, create_now: bool, unique_name: Any, custom_getter: Any) -> None:
        if name is None:
            raise ValueError("name cannot be None.")
        self.name, self.func = name, func
        self.variable_scope: Any = None
        self._new_scope = functools.partial(variable_scope, unique_name, name, custom_getter=custom_getter)
        self._made: dict[str, Any] | None = None
        if create_now:
            with self._new_scope(auxiliary_name_scope=False) as self.variable_scope:
                pass

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_first, position = self._made is None, scope_position()
        made, outer_store = {} if self._made is None else self._made, position.template_store
        scope = self.variable_scope and variable_scope(self.variable_scope, reuse=not is_first)
        trainable_before = len(get_collection(GraphKeys.TRAINABLE_VARIABLES))
        position.template_store = made
        try:
            with scope or self._new_scope() as entered:
                self.variable_scope = self.variable_scope or entered
                result = self.func(*args, **kwargs)
                prefix = f"{entered.name}/"
                made.update({n: v for n, v in variable_store().items() if n.startswith(prefix)})
        finally:
            position.template_store = outer_store
        if outer_store is not None:
            outer_store.update(made)
        self._made = made
        if not is_first and (new := get_collection(GraphKeys.TRAINABLE_VARIABLES)[trainable_before:]):
            raise ValueError(
                "Trainable variable created when calling a template after the first time, perhaps you used "
                f"tf.Variable when you meant tf.get_variable: {new}"
            )
        return result

    @property
    def variable_scope_name(self) -> str | None:
        return None if self.variable_scope is None else f"{self.variable_scope.name}/"

    @property
    def variables(self) -> list[Any]:
        return list((self._made or {}).values())

    @property
    def trainable_variables(self) -> list[Any]:
        return [variable for variable in self.variables if variable.trainable]

    @property
    def non_trainable_variables(self) -> list[Any]:
        return [variable for variable in self.variables if not variable.trainable]

    weights = global_variables = variables
    trainable_weights = trainable_variables
    non_trainable_weights = non_trainable_variables


@export("compat.v1.make_template")
def make_template(
    name_: str,
    func_: Callable[..., Any],
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: Any = None,
    **kwargs: Any,
) -> Template:
    """`func_` in a variable scope of its own, so that all its calls share their variables."""
    function = functools.partial(func_, **kwargs) if kwargs else func_
    return Template(name_, function, create_scope_now_, unique_name_, custom_getter_)
