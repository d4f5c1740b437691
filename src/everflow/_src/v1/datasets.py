"""`compat.v1.data`: iterators whose position belongs to a session."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core import errors, nest
from everflow._src.core.exports import export
from everflow._src.core.handles import Opaque
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.state import state
from everflow._src.data import dataset as datasets
from everflow._src.data.iterator import OwnedIterator
from everflow._src.data.passes import Pass
from everflow._src.data.structure import Structure
from everflow._src.ops.families import scalar_shape


class _PassSlot(Opaque):
    """The pass that an iterator is on. Each session has a slot of its own."""

    def __init__(self) -> None:
        self.current: Pass | None = None
        self._lock = threading.Lock()

    def started(self, stage: Any) -> _PassSlot:
        with self._lock:
            self.current = self.current or Pass(stage)
        return self

    def next_row(self) -> Any:
        return self._initialized().next_row()

    def get_state(self, **policy: bool) -> Any:
        return self._initialized().get_state(**policy)

    def set_state(self, saved: Any) -> None:
        self._initialized().set_state(saved)

    def _initialized(self) -> Pass:
        if self.current is None:
            message = "GetNext() failed because the iterator has not been initialized. Run its `initializer`."
            raise errors.fail(errors.FailedPreconditionError, message)
        return self.current


def _restart(stage: Any, slot: _PassSlot) -> None:
    slot.current = Pass(stage)


_RULES: dict[str, Any] = {"grad": no_gradient, "stateful": True}
_NewSlot = Op(
    "_SessionIterator",
    "-> handle: resource",
    numpy=lambda _slot, _structure: _slot,
    shape=scalar_shape,
    **_RULES,
)
_OneShot = Op(
    "_OneShotIterator",
    "dataset: variant -> handle: resource",
    numpy=lambda stage, _slot, _structure: _slot.started(stage),
    shape=scalar_shape,
    **_RULES,
)
MakeIterator = Op("MakeIterator", "dataset: variant, iterator: resource ->", numpy=_restart, **_RULES)


@export("compat.v1.data.get_output_types")
def get_output_types(dataset_or_iterator: Any) -> Any:
    """The dtypes of an element's parts."""
    return nest.map_structure(lambda spec: getattr(spec, "dtype", spec), dataset_or_iterator.element_spec)


@export("compat.v1.data.get_output_shapes")
def get_output_shapes(dataset_or_iterator: Any) -> Any:
    """The shapes of an element's parts."""
    return nest.map_structure(lambda spec: getattr(spec, "shape", spec), dataset_or_iterator.element_spec)


@export("compat.v1.data.get_output_classes")
def get_output_classes(dataset_or_iterator: Any) -> Any:
    """The classes of an element's parts."""
    return nest.map_structure(lambda spec: spec.value_type, dataset_or_iterator.element_spec)


class _Described:
    output_types = property(get_output_types)
    output_shapes = property(get_output_shapes)
    output_classes = property(get_output_classes)


@export("compat.v1.data.Iterator")
class Iterator(_Described):
    """Gives a dataset's next element each time that the result of `get_next` is run."""

    def __init__(self, handle: Any, structure: Structure) -> None:
        self._owned = OwnedIterator(handle, structure)
        self._initializer: Any = None
        self.element_spec = structure.spec

    @staticmethod
    def from_structure(
        output_types: Any, output_shapes: Any = None, shared_name: Any = None, output_classes: Any = None
    ) -> Iterator:
        """An iterator that `make_initializer` can start on any dataset with such elements."""
        if shared_name or set(nest.flatten(output_classes)) - {None, tf.Tensor}:
            raise NotImplementedError("`shared_name`, and classes other than `tf.Tensor`, are not supported.")
        if output_shapes is None:
            output_shapes = nest.map_structure(lambda _: None, output_types)
        shapes = nest.flatten_up_to(output_types, output_shapes)
        specs = nest.pack_sequence_as(
            output_types, list(map(tf.TensorSpec, shapes, nest.flatten(output_types)))
        )
        return _uninitialized(Structure(specs))

    @property
    def initializer(self) -> Any:
        """The operation that starts the iterator from the beginning."""
        if self._initializer is None:
            raise ValueError("The iterator does not have an initializer. Use `make_initializer(dataset)`.")
        return self._initializer

    def make_initializer(self, dataset: Any, name: str | None = None) -> Any:
        """An operation that starts the iterator on `dataset`."""
        nest.assert_same_structure(self.element_spec, dataset.element_spec)
        for own, given in zip(
            nest.flatten(self.element_spec), nest.flatten(dataset.element_spec), strict=True
        ):
            if not own.is_compatible_with(given):
                raise TypeError(f"Expected elements that fit {own}, but the dataset has {given}.")
        MakeIterator(dataset._variant_tensor, self._owned._iterator_resource, name=name)
        return None if state.graph is None else state.graph.nodes[-1]

    def get_next(self, name: str | None = None) -> Any:
        """The next element. Running it at the end raises `OutOfRangeError`."""
        with tf.name_scope(name or state.name_scope):
            return self._owned.get_next()

    def get_next_as_optional(self) -> Any:
        return self._owned.get_next_as_optional()


def _uninitialized(structure: Structure) -> Iterator:
    return Iterator(_NewSlot(_slot=_PassSlot(), _structure=structure, name="IteratorV2"), structure)


@export("compat.v1.data.make_one_shot_iterator")
def make_one_shot_iterator(dataset: Any) -> Any:
    """An iterator that goes through the dataset once in each session, and needs no initializer."""
    if state.graph is None or not state.graph.is_dataflow:
        return iter(dataset)
    handle = _OneShot(
        dataset._variant_tensor, _slot=_PassSlot(), _structure=dataset._structure, name="OneShotIterator"
    )
    return Iterator(handle, dataset._structure)


@export("compat.v1.data.make_initializable_iterator")
def make_initializable_iterator(dataset: Any, shared_name: str | None = None) -> Iterator:
    """An iterator that starts, with what is fed then, each time that its `initializer` is run."""
    if state.graph is None:
        raise RuntimeError(
            "`make_initializable_iterator()` is not supported in eager mode. Use `iter(dataset)`."
        )
    if shared_name:
        raise NotImplementedError("Sessions cannot share an iterator, so `shared_name` is not supported.")
    iterator = _uninitialized(dataset._structure)
    iterator._initializer = iterator.make_initializer(dataset)
    return iterator


@export("compat.v1.data.Dataset")
class Dataset(_Described, datasets.StagedDataset):
    """A `tf.data.Dataset` that also has TensorFlow 1's methods, as have those that are made from it."""

    make_one_shot_iterator = make_one_shot_iterator
    make_initializable_iterator = make_initializable_iterator


def _adapted(make: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make, updated=())
    def adapted(*args: Any, **kwargs: Any) -> Any:
        result = make(*args, **kwargs)
        return (
            Dataset(result._variant_tensor, result._structure)
            if isinstance(result, datasets.Dataset)
            else result
        )

    return adapted


for _name, _member in inspect.getmembers_static(datasets.Dataset):
    if isinstance(_member, staticmethod) and not _name.startswith("_"):
        setattr(Dataset, _name, staticmethod(_adapted(_member.__func__)))
    elif inspect.isfunction(_member) and not _name.startswith("_"):
        setattr(Dataset, _name, _adapted(_member))

_experimental = tf.data.experimental
TFRecordDataset = export("compat.v1.data.TFRecordDataset")(_adapted(tf.data.TFRecordDataset))
TextLineDataset = export("compat.v1.data.TextLineDataset")(_adapted(tf.data.TextLineDataset))
FixedLengthRecordDataset = export("compat.v1.data.FixedLengthRecordDataset")(
    _adapted(tf.data.FixedLengthRecordDataset)
)
Counter = export("compat.v1.data.experimental.Counter")(_adapted(_experimental.Counter))
CsvDataset = export("compat.v1.data.experimental.CsvDataset")(_adapted(_experimental.CsvDataset))
RandomDataset = export("compat.v1.data.experimental.RandomDataset")(_adapted(_experimental.RandomDataset))
choose = export("compat.v1.data.experimental.choose_from_datasets")(
    _adapted(_experimental.choose_from_datasets)
)
sample = export("compat.v1.data.experimental.sample_from_datasets")(
    _adapted(_experimental.sample_from_datasets)
)
make_csv_dataset = export("compat.v1.data.experimental.make_csv_dataset")(
    _adapted(_experimental.make_csv_dataset)
)
make_batched_features_dataset = export("compat.v1.data.experimental.make_batched_features_dataset")(
    _adapted(_experimental.make_batched_features_dataset)
)
