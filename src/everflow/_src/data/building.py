"""Makes stages from tensors: at once when eager, and by a graph op while tracing."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.data.functions import Call, Function
from everflow._src.data.stage import Effects, Stage, effects_in, invalid, make_room_for
from everflow._src.data.structure import Structure


@dataclasses.dataclass(frozen=True)
class Scalar:
    """A parameter that is a scalar tensor, and that the stage gets as a Python int, bool or bytes."""

    tensor: Any
    name: str

    @property
    def known(self) -> Any:
        """The value if it is known now, otherwise None."""
        value = static_value(self.tensor)
        return None if value is None or value.shape else value.item()


def scalar(value: Any, name: str, dtype: dtypes.DType = dtypes.int64) -> Scalar:
    return Scalar(convert_to_tensor(value, dtype, name=name), name)


@dataclasses.dataclass(frozen=True)
class Slot:
    """Stands in a recipe for the op's next input. With `scalar_name`, for its Python value."""

    scalar_name: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    """A stage's type and parameters, with slots for what comes from tensors.

    A `Function` stands for the `Call` that takes its captured values from the next inputs.
    """

    kind: type[Stage]
    parameters: tuple[tuple[str, Any], ...]

    @functools.cached_property
    def effects(self) -> Effects:
        return max(self.kind.own_effects, effects_in(self.parameters))

    def make(self, values: Iterator[Any]) -> Stage:
        stage = self.kind(**{name: _filled(template, values, True) for name, template in self.parameters})
        make_room_for(stage)
        return stage

    def with_tensors(self, inputs: Iterable[Tensor]) -> dict[str, Any]:
        """The parameters, with the op's inputs themselves in the slots."""
        tensors = iter(inputs)
        return {name: _filled(template, tensors, False) for name, template in self.parameters}


def _filled(template: Any, values: Iterator[Any], are_raw: bool) -> Any:
    kind = type(template)
    if kind is Slot:
        value = next(values)
        if template.scalar_name is None or not are_raw:
            return value
        if value.shape:
            raise invalid(f"`{template.scalar_name}` must be a scalar, but has shape {list(value.shape)}.")
        return np.asarray(value).item()
    if kind is tuple:
        return tuple([_filled(item, values, are_raw) for item in template])
    if kind is Function:
        return Call(template, tuple([next(values) for _ in template.graph.captured]))
    return template


def _template(value: Any, tensors: list[Any]) -> Any:
    if isinstance(value, Tensor) or hasattr(value, "_variant_tensor"):
        tensors.append(value if isinstance(value, Tensor) else value._variant_tensor)
        return Slot()
    if type(value) is Scalar:
        tensors.append(value.tensor)
        return Slot(value.name)
    if type(value) in (tuple, list):
        return tuple([_template(item, tensors) for item in value])
    if type(value) is Function:
        tensors += value.graph.captured
    if type(value) is Call:
        tensors += value.captured
        return value.function
    return value


MakeDataset = Op(
    "_MakeDataset",
    "arguments: *Targuments -> handle: variant",
    numpy=lambda *values, recipe: recipe.make(iter(values)),
    shape=lambda *inputs, recipe: TensorShape([]),
    grad=no_gradient,
)


def build(kind: type[Stage], structure: Structure, /, **parameters: Any) -> Tensor:
    """The variant tensor of a stage.

    The stage gets a dataset as its stage, a tensor as its raw value, a `Scalar` as a Python value, a
    `Function` as a `Call`, a list as a tuple, and anything else as it is.
    """
    tensors: list[Any] = []
    templates = [(name, _template(value, tensors)) for name, value in parameters.items()]
    return MakeDataset(*tensors, recipe=Recipe(kind, (("structure", structure), *templates)))
