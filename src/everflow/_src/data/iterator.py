"""`tf.data.Iterator`, its spec, and `NumpyIterator`."""

from __future__ import annotations

import abc
import functools
from typing import Any, Self

import numpy as np

from everflow._src.core import dtypes, errors, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.specs import CompositeTensor, TensorSpec, TypeSpec
from everflow._src.core.state import state
from everflow._src.core.tensor import EagerTensor, Tensor
from everflow._src.core.trackable import SaveType, Trackable
from everflow._src.data import composites, passes, positions
from everflow._src.data.saved_position import SavedPosition
from everflow._src.data.structure import Structure
from everflow._src.ops.optional import Optional


@export("data.Iterator")
class Iterator(abc.ABC):
    """Goes through the elements of a dataset. Get one with `iter(dataset)`."""

    @property
    @abc.abstractmethod
    def element_spec(self) -> Any:
        """The specs of an element."""

    @abc.abstractmethod
    def get_next(self) -> Any:
        """The next element. Raises `OutOfRangeError` at the end."""

    @abc.abstractmethod
    def get_next_as_optional(self) -> Optional:
        """An optional that holds the next element, and is empty at the end."""

    @abc.abstractmethod
    def __next__(self) -> Any: ...

    def __iter__(self) -> Self:
        return self


class OwnedIterator(Iterator, CompositeTensor, Trackable):
    """An iterator whose pipeline stops when the last reference to it is dropped."""

    def __init__(self, handle: Tensor, structure: Structure) -> None:
        self._iterator_resource = handle
        self._structure = structure
        self._attrs = structure.output_attrs
        self._pass: Any = handle._value if isinstance(handle, EagerTensor) else None
        self._pack = structure.pack_row

    def __next__(self) -> Any:
        if self._pass is None or state.graph is not None:
            return self.get_next()
        try:
            return self._pack(self._pass.ready.popleft())
        except IndexError:
            pass
        row = self._pass.next_row()
        if row is None:
            raise StopIteration
        return self._pack(row)

    next = __next__

    def get_next(self) -> Any:
        return self._structure.pack(passes.IteratorGetNext(self._iterator_resource, **self._attrs) or ())

    def get_next_as_optional(self) -> Optional:
        return Optional(
            passes.IteratorGetNextAsOptional(self._iterator_resource, **self._attrs), self.element_spec
        )

    @property
    def element_spec(self) -> Any:
        return self._structure.spec

    @property
    def _type_spec(self) -> IteratorSpec:
        return IteratorSpec(self.element_spec)

    @functools.cached_property
    def _saved_position(self) -> SavedPosition:
        return SavedPosition(self._iterator_resource)

    def _trackable_children(self, save_type: str = SaveType.CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        # As a child it is skipped by TensorFlow, which would fail on a tensor of the iterator itself.
        return {"everflow_position": self._saved_position} if save_type == SaveType.CHECKPOINT else {}

    def _get_state(self) -> dict[str, Any]:
        """The position as plain data, together with the epochs that the dataset has counted."""
        return self._eager_pass().get_state()

    def _set_state(self, saved: dict[str, Any]) -> None:
        """Goes on from a position of this pipeline, or of one that was built in the same way."""
        self._eager_pass().set_state(saved)

    def _eager_pass(self) -> passes.Pass:
        if self._pass is None or state.graph is not None:
            raise RuntimeError("An iterator can be saved and restored only in eager mode.")
        return self._pass


@export("data.IteratorSpec")
class IteratorSpec(TypeSpec):
    """The spec of a `tf.data.Iterator`."""

    def __init__(self, element_spec: Any) -> None:
        self._element_spec = element_spec

    @staticmethod
    def from_value(value: Iterator) -> IteratorSpec:
        return IteratorSpec(value.element_spec)

    @property
    def value_type(self) -> type:
        return OwnedIterator

    def _serialize(self) -> tuple[Any, ...]:
        return (self._element_spec,)

    @property
    def _component_specs(self) -> Any:
        return (TensorSpec([], dtypes.resource),)

    def _to_components(self, value: OwnedIterator) -> Any:
        return (value._iterator_resource,)

    def _from_components(self, components: Any) -> OwnedIterator:
        return OwnedIterator(components[0], self._structure)

    @functools.cached_property
    def _structure(self) -> Structure:
        return Structure(self._element_spec)


@export("data.NumpyIterator")
class NumpyIterator(Trackable):
    """Goes through a dataset's elements with read-only NumPy values in place of tensors."""

    def __init__(self, dataset: Any) -> None:
        structure = dataset._structure
        for leaf in structure.leaves:
            is_plain = isinstance(leaf, TensorSpec) or leaf.value_type is type(None)
            if not (is_plain or composites.is_sparse(leaf) or composites.is_ragged(leaf)):
                raise TypeError(
                    f"`as_numpy_iterator` does not support datasets that produce {leaf.value_type}."
                )
        self._iterator = iter(dataset)
        self._structure = structure

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not self._structure.is_dense:
            return nest.map_structure(_as_numpy, next(self._iterator))
        row = self._iterator._pass.next_row()
        if row is None:
            raise StopIteration
        spec = self._structure.spec
        if isinstance(spec, TensorSpec):
            return _read_only(row[0])
        return nest.pack_sequence_as(spec, [_read_only(value) for value in row])

    next = __next__

    def _trackable_children(self, save_type: str = SaveType.CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        children: dict[str, Any] = self._iterator._trackable_children(save_type, **kwargs)
        return children

    def save(self) -> Any:
        """The iterator's position, as a scalar string tensor."""
        return convert_to_tensor(positions.to_bytes(self._iterator._get_state()))

    def restore(self, state: Any) -> None:
        """Goes on from a position that `save` gave, here or in another process."""
        tensor = convert_to_tensor(state, dtypes.string)
        if tensor.shape.rank:
            raise errors.fail(
                errors.InvalidArgumentError, f"A state is one string, got shape {tensor.shape}."
            )
        self._iterator._set_state(positions.from_bytes(tensor.numpy()))

    def __repr__(self) -> str:
        return f"NumpyIterator(iterator={self._iterator})"


def _read_only(value: Any) -> Any:
    if not value.shape:
        return value[()]
    view = value.view()
    view.flags.writeable = False
    return view


def _as_numpy(leaf: Any) -> Any:
    if isinstance(leaf, EagerTensor):
        return _read_only(np.asarray(leaf._value))
    if leaf is not None and composites.is_sparse(leaf._type_spec):
        return composites.SparseTensorValue(
            leaf.indices.numpy(), leaf.values.numpy(), leaf.dense_shape.numpy()
        )
    return None if leaf is None else leaf.numpy()
