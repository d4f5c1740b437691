"""The op types that consume datasets."""

from __future__ import annotations

import secrets
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import everflow as tf
from everflow._src.core import errors
from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Opaque
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.state import overridden
from everflow._src.core.tensor import Tensor
from everflow._src.protos import tensors
from everflow._src.saving.graph_import.catalog import composition, own
from everflow._src.saving.graph_import.elements import Node, at_run_time, data_op, known_specs

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Site

_POSITION = "everflow::IteratorPosition"
_OF_A_PASS = ("ready", "next_row", "get_state", "set_state", "to_bytes", "from_bytes")

_starting = threading.RLock()
_by_handle: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()


class _LateIterator(Opaque):
    """Stands for the iterator that `MakeIterator` last gave it."""

    started: Any = None

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_A_PASS:
            raise AttributeError(name)
        if self.started is None:
            raise errors.fail(errors.FailedPreconditionError, "The iterator has not been initialized.")
        return getattr(self.started, name)


def _start(stage: Any, iterator: Any) -> None:
    if not isinstance(iterator, _LateIterator):
        raise ValueError("the resource is not an iterator that a stored graph has made.")
    with at_run_time(stage) as dataset:
        iterator.started = iter(dataset)._iterator_resource._value


def _kept(_slot: _LateIterator, _factory: Any = None, **stated: Any) -> _LateIterator:
    if _factory is not None and _slot.started is None:
        with _starting, overridden(graph=None, handler=None, recorders=()):
            _slot.started = _slot.started or iter(_factory())._iterator_resource._value
    return _slot


def _to_handle(iterator: Any) -> np.ndarray:
    handle = vars(iterator).setdefault("_string_handle", f"iterator-{secrets.token_hex(16)}".encode())
    _by_handle[handle] = iterator
    return np.array(handle, object)


def _from_handle(handle: np.ndarray, output_types: Sequence[DType], output_shapes: Any) -> Any:
    if handle.shape or (iterator := _by_handle.get(handle.item())) is None:
        raise ValueError(f"{handle.tolist()!r} is not the string handle of an iterator that still exists.")
    stage = getattr(getattr(iterator, "started", iterator), "stage", None)
    if stage is not None and output_types and stage.structure.dtypes != tuple(output_types):
        raise ValueError(f"The iterator gives {list(stage.structure.dtypes)}, not {list(output_types)}.")
    return iterator


def _serialize(iterator: Any, external_state_policy: int) -> np.ndarray:
    fails = external_state_policy == tf.data.experimental.ExternalStatePolicy.FAIL.value
    return tensors.objects([tensors.Variant(_POSITION, iterator.to_bytes(fails))])


def _deserialize(iterator: Any, serialized: Any) -> None:
    items = np.ravel(serialized).tolist()
    if len(items) != 1 or getattr(items[0], "type_name", None) != _POSITION:
        message = "This is not an iterator state of everflow. Those of TensorFlow cannot be restored."
        raise errors.fail(errors.UnimplementedError, message)
    iterator.from_bytes(items[0].metadata)


def _op(name: str, signature: str, kernel: Any, shape: Any = ()) -> Op:
    return Op(
        name, signature, numpy=kernel, shape=lambda *inputs, **attrs: shape, grad=no_gradient, stateful=True
    )


_EmptyIterator = _op("_EmptyIterator", "-> handle: resource", lambda **stated: _LateIterator())
_KeptIterator = _op("_KeptIterator", "-> handle: resource", _kept)
_StartIterator = _op("_StartIterator", "dataset: variant, iterator: resource ->", _start)
ToStringHandle = _op("_IteratorToStringHandle", "iterator: resource -> handle: string", _to_handle)
FromStringHandle = _op("_IteratorFromStringHandle", "handle: string -> iterator: resource", _from_handle)
_Serialize = _op("_SerializeIterator", "iterator: resource -> serialized: variant", _serialize, [None])
_Deserialize = _op("_DeserializeIterator", "iterator: resource, serialized: variant ->", _deserialize)

composition("MakeIterator", has_effects=True)(lambda source, iterator: _StartIterator(source, iterator))
composition("IteratorToStringHandle")(lambda iterator: ToStringHandle(iterator))
composition("DeserializeIterator", has_effects=True)(lambda iterator, state: _Deserialize(iterator, state))


@composition("IteratorFromStringHandle IteratorFromStringHandleV2")
def _from_string(handle: Tensor, *, output_types: Sequence[DType] = (), output_shapes: Any = ()) -> Any:
    return FromStringHandle(handle, output_types=output_types, output_shapes=output_shapes)


@composition("SerializeIterator")
def _serialized(iterator: Tensor, *, external_state_policy: int = 0) -> Any:
    return _Serialize(iterator, external_state_policy=external_state_policy)


data_op("AnonymousIterator AnonymousIteratorV3")(lambda node: _EmptyIterator(**node.stated))
data_op("AnonymousIteratorV2", outputs=("handle", "deleter"))(
    lambda node: [_EmptyIterator(**node.stated), None]
)
composition("DeleteIterator")(lambda handle, deleter: None)  # it is freed with its last handle


def _slot_of(site: Site, shared_name: str) -> Any:
    """Where an iterator keeps its place between runs. A session puts a slot of its own in its stead."""
    return site.importer.iterators.setdefault(site.resource_key(shared_name), _LateIterator())


@data_op("Iterator IteratorV2")
def _shared_iterator(node: Node, *, shared_name: str = "") -> Any:
    return _KeptIterator(_slot=_slot_of(node.site, shared_name), **node.stated)


@data_op("OneShotIterator")
def _one_shot(node: Node, *, dataset_factory: str, shared_name: str = "") -> Any:
    factory = node.dataset_function(dataset_factory, ())
    return _KeptIterator(_slot=_slot_of(node.site, shared_name), _factory=factory, **node.stated)


def _unread(variant: Tensor) -> Any:
    """A dataset for an op that does not look into its elements."""
    return tf.data.experimental.from_variant(variant, ())


def _iterator(node: Node, handle: Tensor) -> Any:
    return tf.data.IteratorSpec(node.specs)._from_components([handle])


@data_op("IteratorGetNext IteratorGetNextSync", has_effects=True)
def _get_next(node: Node, handle: Tensor) -> Any:
    return _iterator(node, handle).get_next()


@data_op("IteratorGetNextAsOptional", has_effects=True)
def _get_optional(node: Node, handle: Tensor) -> Any:
    return tf.nest.flatten(_iterator(node, handle).get_next_as_optional(), expand_composites=True)


data_op("DatasetToSingleElement")(lambda node, source: node.alike(source).get_single_element())
data_op("GetElementAtIndex")(lambda node, source, index: tf.data.experimental.at(node.alike(source), index))
composition("DatasetCardinality", unused="cardinality_options")(lambda source: _unread(source).cardinality())
composition("DatasetFingerprint")(lambda source: _unread(source).fingerprint())


@data_op("ReduceDataset", has_effects=True)
def _reduce(node: Node, source: Tensor, *inputs: Tensor, f: str, Tstate: Sequence[DType]) -> Any:
    count = len(Tstate)
    function = node.function(f, inputs[count:])
    dataset = node.read_by(source, f, len(inputs) - count, count)
    return dataset.reduce(inputs[:count], lambda state, element: function(*state, *element))


@composition("InitializeTableFromDataset", has_effects=True)
def _fill_table(table: Tensor, source: Tensor) -> None:
    if (specs := known_specs(source)) is None:
        raise NotImplementedError("a dataset that comes from another function is not supported")
    pairs = tf.data.experimental.from_variant(source, specs)
    initializer = tf.data.experimental.DatasetInitializer(pairs)
    own("LookupTableImportV2")(table, initializer._keys, initializer._values)
