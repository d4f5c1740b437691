"""`tf.Module`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from everflow._src.core import nest
from everflow._src.core.exports import export
from everflow._src.core.specs import CompositeTensor
from everflow._src.core.tracking import AutoTrackable
from everflow._src.ops import scopes
from everflow._src.ops.variables import Variable

Path = tuple[Any, ...]

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])")


@export("Module")
class Module(AutoTrackable):
    """A named container that finds the variables and modules among its attributes."""

    _TF_MODULE_IGNORED_PROPERTIES: frozenset[str] = frozenset(
        {"_self_unconditional_dependency_names", "_self_unconditional_deferred_dependencies"}
    )

    def __init__(self, name: str | None = None) -> None:
        if name is None:
            name = _WORD_START.sub("_", type(self).__name__).lower()
        elif not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise ValueError(f"{name!r} is not a valid module name: it must be a Python identifier.")
        self._name = name
        with scopes.name_scope(name) as prefix:
            self._name_scope = scopes.name_scope(prefix)

    @property
    def name(self) -> str:
        """The name given to the constructor, or the class's name in snake case."""
        return self._name

    @property
    def name_scope(self) -> scopes.name_scope:
        """The scope of this module's name, inside the one in which it was made."""
        return self._name_scope

    @property
    def variables(self) -> tuple[Any, ...]:
        """Its own variables in the order of their attributes' names, then those of each submodule."""
        return self._variables_where(lambda variable: True)

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        return self._variables_where(lambda variable: variable.trainable)

    @property
    def non_trainable_variables(self) -> tuple[Any, ...]:
        return self._variables_where(lambda variable: not variable.trainable)

    @property
    def submodules(self) -> tuple[Any, ...]:
        """Every module that can be reached from this one."""
        return tuple(self._flatten(predicate=lambda leaf: isinstance(leaf, Module)))

    def _variables_where(self, test: Callable[[Variable], bool]) -> tuple[Any, ...]:
        leaves = self._flatten(expand_composites=True)
        found = {id(variable): variable for leaf in leaves for variable in _variables_in(leaf)}
        return tuple(filter(test, found.values()))

    def _flatten(
        self,
        recursive: bool = True,
        predicate: Callable[[Any], bool] | None = None,
        attribute_traversal_key: Callable[[str], Any] | None = None,
        with_path: bool = False,
        expand_composites: bool = False,
    ) -> Iterator[Any]:
        """The leaves of the attributes that pass `predicate`: each once, or with every path to it."""
        # Holding what was seen keeps its id from being reused.
        seen: dict[int, Any] = {id(self): self}
        pending: list[tuple[Path, Module, tuple[int, ...]]] = [((), self, ())]
        while pending:
            prefix, module, ancestors = pending.pop()
            descends = recursive and id(module) not in ancestors
            children = []
            for path, leaf in _attribute_leaves(module, attribute_traversal_key, expand_composites):
                if not with_path and id(leaf) in seen:
                    continue
                seen[id(leaf)] = leaf
                if predicate is None or predicate(leaf):
                    yield (prefix + path, leaf) if with_path else leaf
                if descends and isinstance(leaf, Module):
                    children.append((prefix + path, leaf, (*ancestors, id(module))))
            pending += reversed(children)

    @classmethod
    def with_name_scope(cls, method: Callable[..., Any]) -> Callable[..., Any]:
        """A decorator that runs a method inside its module's name scope."""

        @functools.wraps(method)
        def scoped(self: Module, *args: Any, **kwargs: Any) -> Any:
            with self.name_scope:
                return method(self, *args, **kwargs)

        return scoped


def _variables_in(leaf: Any) -> list[Any]:
    """The leaf if it is a variable or a weight of Keras 3, and the weights of a layer, which is no Module."""
    if isinstance(leaf, Variable) or hasattr(type(leaf), "_should_act_as_resource_variable"):
        return [leaf]
    is_layer = isinstance(leaf, AutoTrackable) and hasattr(type(leaf), "trainable_weights")
    return list(leaf.variables) if is_layer and not isinstance(leaf, Module) else []


def _attribute_leaves(module: Module, order: Any, expand_composites: bool) -> Iterator[tuple[Path, Any]]:
    attributes = vars(module)
    for name in sorted(attributes, key=order):
        if name in module._TF_MODULE_IGNORED_PROPERTIES:
            continue
        try:
            yield from _leaves(attributes[name], (name,), expand_composites)
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(
                f"Error processing property {name!r} of {type(module).__name__}: {error}"
            ) from error


def _leaves(value: Any, prefix: Path, expand_composites: bool) -> Iterator[tuple[Path, Any]]:
    for path, leaf in nest.flatten_with_paths(value) if nest.is_nested(value) else [((), value)]:
        if expand_composites and isinstance(leaf, CompositeTensor):
            spec = leaf._type_spec
            yield from _leaves(spec._to_components(leaf), (*prefix, *path, spec.value_type.__name__), True)
        else:
            yield (*prefix, *path), leaf
