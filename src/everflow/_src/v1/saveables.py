"""What a `Saver` saves: variables, their parts, and objects with `specs` and a `restore` method."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import everflow as tf
from everflow._src.ops.variables import Variable
from everflow._src.v1.partitions import PartitionedVariable, slice_info
from everflow._src.v1.variables import base_name


class _Spec(NamedTuple):
    tensor: Any
    name: str
    slice_spec: str
    dtype: Any


class SavedVariable:
    def __init__(self, variable: Any, name: str) -> None:
        self.variable = variable
        part = slice_info(variable)
        self.specs = [_Spec(variable, name, part.spec if part else "", variable.dtype)]

    def fitted(self, value: Any, reshape: bool) -> Any:
        fit = tf.reshape if reshape else tf.ensure_shape
        return fit(value, self.variable.shape, f"shape_of/{base_name(self.variable)}")

    def restore(self, restored_tensors: Sequence[Any], restored_shapes: Any) -> Any:
        return self.variable.assign(restored_tensors[0], read_value=False)


def stored_name(variable: Any) -> str:
    """The name in a checkpoint, which the parts of one variable share."""
    part = slice_info(variable)
    return base_name(variable) if part is None else part.full_name


def _saveables(item: Any, name: str | None) -> Iterator[Any]:
    if isinstance(item, list | tuple | PartitionedVariable):
        for part in item:
            yield from _saveables(part, name)
    elif isinstance(item, Variable):
        yield SavedVariable(item, stored_name(item) if name is None else name)
    elif hasattr(item, "specs") and hasattr(item, "restore"):
        yield item
    else:
        raise TypeError(f"A Saver takes variables and saveable objects, not {item!r}.")


def saveables_of(var_list: Any) -> list[Any]:
    """The things to save from a list, or from a dict by name, in the order of their names."""
    named = var_list.items() if isinstance(var_list, Mapping) else [(None, item) for item in var_list]
    found: dict[tuple[str, str], Any] = {}
    for saveable in (each for name, item in named for each in _saveables(item, name)):
        first = saveable.specs[0]
        earlier = found.setdefault((first.name, first.slice_spec), saveable)
        if getattr(earlier, "variable", earlier) is not getattr(saveable, "variable", saveable):
            raise ValueError(f"At least two variables have the same name: {first.name}")
    return [found[key] for key in sorted(found)]
