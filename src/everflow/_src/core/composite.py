"""The base of values that are made of several tensors. `docs/composite-tensors.md` has the protocol."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from everflow._src.core.specs import TypeSpec


class CompositeTensor:
    """A value made of several tensors, which its `_type_spec` takes apart and puts together."""

    __slots__ = ()

    @property
    def _type_spec(self) -> TypeSpec:
        raise NotImplementedError(f"{type(self).__name__} must define `_type_spec`.")

    def _shape_invariant_to_type_spec(self, shape: Any) -> TypeSpec:
        """The spec of a loop variable that starts as this value and has `shape` as its invariant."""
        raise TypeError(f"The shape invariant of a {type(self).__name__} must be a TypeSpec, got {shape!r}.")

    def _convert_variables_to_tensors(self) -> Any:
        """A like value that holds the present values of this one's variables."""
        return self


class ValuesGradient:
    """The `__composite_gradient__` of a type whose gradient is `with_values` of that of its `values`."""

    def get_gradient_components(self, value: Any) -> Any:
        return value.values

    def replace_gradient_components(self, value: Any, component_grads: Any) -> Any:
        return None if component_grads is None else value.with_values(component_grads)
