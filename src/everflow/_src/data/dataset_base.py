"""What the groups of `Dataset` methods share, and the spec of a dataset."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.recognition import DatasetV2
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import CompositeTensor, TensorSpec, TypeSpec
from everflow._src.core.tensor import Tensor
from everflow._src.core.trackable import Trackable
from everflow._src.data import arguments, passes
from everflow._src.data.building import build
from everflow._src.data.functions import Function
from everflow._src.data.stage import Stage
from everflow._src.data.structure import Structure

if TYPE_CHECKING:
    from everflow._src.data.dataset import Dataset, StagedDataset

Name = str | None
UserFunction = Callable[..., Any]

INT64 = Structure(TensorSpec([], dtypes.int64))


class DatasetBase(CompositeTensor, Trackable, DatasetV2, abc.ABC):
    """A variant tensor that holds a stage, with the spec of its elements."""

    def __init__(self, variant_tensor: Tensor) -> None:
        self._variant_tensor = variant_tensor

    @property
    @abc.abstractmethod
    def element_spec(self) -> Any:
        """The specs of an element, in its structure."""

    @functools.cached_property
    def _structure(self) -> Structure:
        return Structure(self.element_spec)

    @property
    def _type_spec(self) -> DatasetSpec:
        return DatasetSpec(self.element_spec, self._variant_tensor.shape)

    def _then(
        self,
        label: str,
        kind: type[Stage],
        name: Name,
        structure: Structure | None = None,
        /,
        **parameters: Any,
    ) -> Dataset:
        """A dataset whose stage has this one as its `input`."""
        return staged(label, kind, name, structure or self._structure, input=self, **parameters)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} element_spec={self.element_spec}>"


@functools.cache
def _labelled(label: str) -> type[StagedDataset]:
    from everflow._src.data.dataset import StagedDataset

    return type(label, (StagedDataset,), {"__module__": __name__})


def staged(label: str, kind: type[Stage], name: Name, structure: Structure, /, **parameters: Any) -> Dataset:
    """The dataset of a new stage (see `build`). `label` is the class name that TensorFlow shows for it."""
    arguments.check_name(name)
    return _labelled(label)(build(kind, structure, **parameters), structure)


def as_dataset(value: Any, what: str) -> Dataset:
    if not isinstance(value, DatasetBase):
        advice = " Use a tuple in place of a list." if isinstance(value, list) else ""
        raise TypeError(
            f"Expected a `tf.data.Dataset` in `{what}`, but got a {type(value).__name__}.{advice}"
        )
    return cast("Dataset", value)


def inner_structure(function: Function) -> Structure:
    spec = function.result.spec
    if not isinstance(spec, DatasetSpec):
        raise TypeError(
            f"The function passed to `{function.name}` must return a `Dataset`, but returns {spec}."
        )
    return spec._structure


@export("data.DatasetSpec")
class DatasetSpec(TypeSpec):
    """The spec of a `tf.data.Dataset`. `dataset_shape` is that of a batch of datasets."""

    def __init__(self, element_spec: Any, dataset_shape: Any = ()) -> None:
        self._element_spec = element_spec
        self._dataset_shape = TensorShape(dataset_shape)

    @staticmethod
    def from_value(value: Dataset) -> DatasetSpec:
        return DatasetSpec(value.element_spec)

    @property
    def value_type(self) -> type:
        kind: type = tf.data.Dataset
        return kind

    @property
    def element_spec(self) -> Any:
        return self._element_spec

    @functools.cached_property
    def _structure(self) -> Structure:
        return Structure(self._element_spec)

    def _serialize(self) -> tuple[Any, ...]:
        return (self._element_spec, self._dataset_shape)

    @property
    def _component_specs(self) -> TensorSpec:
        return TensorSpec(self._dataset_shape, dtypes.variant)

    def _to_components(self, value: Dataset) -> Tensor:
        return value._variant_tensor

    def _from_components(self, components: Tensor) -> Dataset:
        return _labelled("_VariantDataset")(components, self._structure)

    def _batch(self, batch_size: int | None) -> DatasetSpec:
        return DatasetSpec(self._element_spec, TensorShape([batch_size]).concatenate(self._dataset_shape))

    def _unbatch(self) -> DatasetSpec:
        if self._dataset_shape.rank == 0:
            raise ValueError("Slicing dataset elements is not supported for rank 0.")
        return DatasetSpec(self._element_spec, self._dataset_shape[1:])

    @staticmethod
    def _stack(datasets: Sequence[Dataset]) -> Dataset:
        """A list of datasets as one value with a leading axis."""
        structure = arguments.common_structure(
            [dataset._structure for dataset in datasets], "from_tensor_slices"
        )
        variants = passes.StackDatasets(*[dataset._variant_tensor for dataset in datasets])
        return _labelled("_VariantDataset")(variants, structure)
