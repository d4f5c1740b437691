"""The functions through which a loaded object, which has no code, reaches its own tensors."""

from __future__ import annotations

from typing import Any, NamedTuple

from everflow._src.core import dtypes
from everflow._src.core.specs import TensorSpec
from everflow._src.saving.checkpoint import writing
from everflow._src.saving.saved_model.load_objects import OWN_TENSORS
from everflow._src.tracing.concrete import ConcreteFunction, trace_with_specs


class StateFunctions(NamedTuple):
    name: str
    save: ConcreteFunction
    restore: ConcreteFunction


def state_functions(owner: Any) -> StateFunctions:
    def save_fn() -> dict[str, Any]:
        return writing.own_tensors(owner)

    def restore_fn(restored_tensors: dict[str, Any]) -> None:
        writing.load_tensors(owner, restored_tensors)

    save = trace_with_specs(save_fn, (), autograph=False)
    if prefix := writing.name_prefix(owner):
        return _named(owner, prefix, save.output_specs)
    return StateFunctions(
        OWN_TENSORS, save, trace_with_specs(restore_fn, (save.output_specs,), autograph=False)
    )


def _named(owner: Any, prefix: str, specs: dict[str, Any]) -> StateFunctions:
    """The older form. With the newer one, TensorFlow cannot load into a table that Keras 2 has made."""

    def save_fn(checkpoint_key: Any) -> list[dict[str, Any]]:
        tensors = writing.own_tensors(owner)
        return [
            {"name": checkpoint_key + name.removeprefix(prefix), "slice_spec": "", "tensor": tensors[name]}
            for name in specs
        ]

    def restore_fn(*restored_tensors: Any) -> None:
        writing.load_tensors(owner, dict(zip(specs, restored_tensors, strict=True)))

    save = trace_with_specs(save_fn, (TensorSpec([], dtypes.string),), autograph=False)
    return StateFunctions(prefix, save, trace_with_specs(restore_fn, list(specs.values()), autograph=False))
