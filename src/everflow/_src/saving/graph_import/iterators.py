"""The op types that consume datasets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import everflow as tf
from everflow._src.core import errors
from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Opaque
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.state import init_scope
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_import.catalog import composition, own
from everflow._src.saving.graph_import.elements import Node, data_op, known_specs

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Site


class _LateIterator(Opaque):
    """Stands for the iterator that `MakeIterator` last gave it."""

    started: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in ("ready", "next_row", "get_state", "set_state"):
            raise AttributeError(name)
        if self.started is None:
            raise errors.fail(errors.FailedPreconditionError, "The iterator has not been initialized.")
        return getattr(self.started, name)


def _start(iterator: Any, started: Any) -> None:
    if not isinstance(iterator, _LateIterator):
        raise ValueError("the resource is not an iterator that a stored graph has made.")
    iterator.started = started


_EmptyIterator = Op(
    "_EmptyIterator",
    "-> handle: resource",
    numpy=lambda _shared=None: _shared or _LateIterator(),
    shape=lambda **attrs: [],
    grad=no_gradient,
    stateful=True,
)
_StartIterator = Op(
    "_StartIterator",
    "iterator: resource, started: resource ->",
    numpy=_start,
    grad=no_gradient,
    stateful=True,
)

data_op("AnonymousIterator AnonymousIteratorV3")(lambda node: _EmptyIterator())
data_op("AnonymousIteratorV2", outputs=("handle", "deleter"))(lambda node: [_EmptyIterator(), None])
composition("DeleteIterator")(lambda handle, deleter: None)  # it is freed with its last handle


def _key(site: Site, shared_name: str) -> str:
    return shared_name or f"{site.function}/{site.name}"


@data_op("Iterator IteratorV2")
def _shared_iterator(node: Node, *, shared_name: str = "") -> Any:
    iterators = node.site.importer.iterators
    return _EmptyIterator(_shared=iterators.setdefault(_key(node.site, shared_name), _LateIterator()))


@data_op("OneShotIterator")
def _one_shot(node: Node, *, dataset_factory: str, shared_name: str = "") -> Any:
    iterators, key = node.site.importer.iterators, _key(node.site, shared_name)
    if key not in iterators:
        with init_scope():
            iterators[key] = iter(node.dataset_function(dataset_factory, ())())._iterator_resource
    return iterators[key]


def _unread(variant: Tensor) -> Any:
    """A dataset for an op that does not look into its elements."""
    return tf.data.experimental.from_variant(variant, ())


@composition("MakeIterator", has_effects=True)
def _make_iterator(source: Tensor, iterator: Tensor) -> None:
    _StartIterator(iterator, iter(_unread(source))._iterator_resource)


def _iterator(node: Node, handle: Tensor) -> Any:
    return tf.data.IteratorSpec(node.specs)._from_components([handle])


@data_op("IteratorGetNext IteratorGetNextSync", has_effects=True)
def _get_next(node: Node, handle: Tensor) -> Any:
    return _iterator(node, handle).get_next()


@data_op("IteratorGetNextAsOptional", has_effects=True)
def _get_optional(node: Node, handle: Tensor) -> Any:
    return tf.nest.flatten(_iterator(node, handle).get_next_as_optional(), expand_composites=True)


data_op("DatasetToSingleElement")(lambda node, source: node.alike(source).get_single_element())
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
