"""Distributed datasets: pipelines whose elements have a part for each replica of this process."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import everflow as tf
from everflow._src.core import dtypes, recognition
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.specs import CompositeTensor, TensorSpec, TypeSpec
from everflow._src.data import composites
from everflow._src.data.dataset import StagedDataset
from everflow._src.data.dataset_base import as_dataset
from everflow._src.data.iterator import IteratorSpec, OwnedIterator
from everflow._src.data.stage import INFINITE, Stage
from everflow._src.data.structure import Structure
from everflow._src.distribute.input_stages import BatchShares, ReplicaSteps, WorkerSteps
from everflow._src.distribute.options import InputContext, InputReplicationMode
from everflow._src.distribute.sharding import worker_input
from everflow._src.distribute.values import PerReplicaSpec

if TYPE_CHECKING:
    from everflow._src.distribute.extended import StrategyExtended


@export("distribute.DistributedIterator")
class DistributedIterator(OwnedIterator):
    """Goes through a distributed dataset. Pass its elements to `strategy.run`."""

    @property
    def _type_spec(self) -> IteratorSpec:
        return DistributedIteratorSpec(self.element_spec)


class DistributedIteratorSpec(IteratorSpec):
    @property
    def value_type(self) -> type:
        return DistributedIterator

    def _from_components(self, components: Any) -> DistributedIterator:
        return DistributedIterator(components[0], self._structure)


@export("distribute.DistributedDataset")
class DistributedDataset(CompositeTensor, recognition.DistributedDataset):
    """A dataset that a strategy has shared out. It can be read, and not transformed further."""

    def __init__(self, variant_tensor: Any, structure: Structure) -> None:
        self._dataset = StagedDataset(variant_tensor, structure)

    @property
    def element_spec(self) -> Any:
        return self._dataset.element_spec

    @property
    def cardinality(self) -> Any:
        """The number of steps, as `Dataset.cardinality` gives it."""
        return self._dataset.cardinality()

    def __iter__(self) -> DistributedIterator:
        return DistributedIterator(iter(self._dataset)._iterator_resource, self._dataset._structure)

    def reduce(self, initial_state: Any, reduce_func: Callable[..., Any]) -> Any:
        """The last state, after `reduce_func(state, element)` has given the next for every element."""
        iterator = iter(self)
        return tf.while_loop(
            lambda _, element: element.has_value(),
            lambda state, element: (reduce_func(state, element.get_value()), iterator.get_next_as_optional()),
            (initial_state, iterator.get_next_as_optional()),
        )[0]

    @property
    def _type_spec(self) -> DistributedDatasetSpec:
        return DistributedDatasetSpec(self.element_spec)


class DistributedDatasetSpec(TypeSpec):
    def __init__(self, element_spec: Any) -> None:
        self.element_spec = element_spec

    @property
    def value_type(self) -> type:
        return DistributedDataset

    def _serialize(self) -> tuple[Any, ...]:
        return (self.element_spec,)

    @property
    def _component_specs(self) -> TensorSpec:
        return TensorSpec([], dtypes.variant)

    def _to_components(self, value: DistributedDataset) -> Any:
        return value._dataset._variant_tensor

    def _from_components(self, components: Any) -> DistributedDataset:
        return DistributedDataset(components, Structure(self.element_spec))


@dataclasses.dataclass(frozen=True, eq=False)
class _Plan:
    """Makes the stages. It waits for the pipelines themselves, whose options a trace cannot see."""

    share: Structure  # of what one replica gets
    local: int
    workers: int
    worker: int
    pads: bool
    cuts_batches: bool

    @property
    def step(self) -> Structure:
        if self.local == 1:
            return self.share
        leaves = self.share.leaves
        return self.share.with_leaves(
            [x if x.value_type is type(None) else PerReplicaSpec(*[x] * self.local) for x in leaves]
        )

    def stage(self, *sources: Stage) -> Stage:
        are_in_step = self.workers == 1
        if self.cuts_batches:
            source, takes_own_shares = worker_input(sources[0], self.workers, self.worker)
            if (count := self.local * self.workers) > 1:
                turns = (self.worker, self.workers) if takes_own_shares else (0, 1)
                source = BatchShares(self.share, source, count, *turns)
            sources, are_in_step = (source,), are_in_step or takes_own_shares
        are_in_step = are_in_step or all(source.cardinality() == INFINITE for source in sources)
        return (ReplicaSteps if are_in_step else WorkerSteps)(self.step, sources, self.local, self.pads)

    def dataset(self, sources: Sequence[Any]) -> DistributedDataset:
        return DistributedDataset(_Distribute(*[x._variant_tensor for x in sources], plan=self), self.step)


_Distribute = Op(
    "_DistributeDataset",
    "datasets: N*variant -> handle: variant",
    numpy=lambda *stages, plan: plan.stage(*stages),
    shape=lambda *datasets, plan: [],
    grad=no_gradient,
)


def _is_per_replica(options: Any) -> bool:
    return options is not None and options.experimental_replication_mode is InputReplicationMode.PER_REPLICA


def _with_batch_size(structure: Structure, size: int | None) -> Structure:
    """The structure with that size for the first axis of each leaf that has one."""

    def resized(leaf: Any) -> Any:
        if isinstance(leaf, TensorSpec):
            return TensorSpec([size, *leaf.shape[1:]], leaf.dtype) if leaf.shape.rank else leaf
        if composites.is_sparse(leaf) or composites.is_ragged(leaf):
            return leaf._unbatch()._batch(size) if leaf.shape.rank and leaf.shape[0] != size else leaf
        return leaf._unbatch()._batch(size) if hasattr(leaf, "_unbatch") else leaf

    return structure.with_leaves(list(map(resized, structure.leaves)))


def of_global_batches(extended: StrategyExtended, dataset: Any, options: Any) -> DistributedDataset:
    if _is_per_replica(options):
        raise NotImplementedError(
            "The replication mode PER_REPLICA needs `distribute_datasets_from_function`."
        )
    share = as_dataset(dataset, "experimental_distribute_dataset")._structure
    local, workers = extended._local_count, extended._workers
    if local * workers > 1:
        shapes = [leaf.shape for leaf in share.leaves if hasattr(leaf, "shape")]
        if any(shape.rank == 0 for shape in shapes):
            raise ValueError(f"Only a batched dataset can be shared among replicas, got {share.spec}.")
        sizes = {shape[0] if shape.rank else None for shape in shapes}
        size = sizes.pop() if len(sizes) == 1 and workers == 1 else None
        share = _with_batch_size(share, size // local if size and size % local == 0 else None)
    return _Plan(share, local, workers, extended._worker, pads=True, cuts_batches=True).dataset([dataset])


def of_function(extended: StrategyExtended, function: Callable[..., Any], options: Any) -> DistributedDataset:
    local, workers, worker = extended._local_count, extended._workers, extended._worker
    each = local if _is_per_replica(options) else 1
    contexts = [InputContext(each * workers, each * worker + i, local * workers) for i in range(each)]
    sources = [as_dataset(function(place), "the result of `dataset_fn`") for place in contexts]
    share = sources[0]._structure
    if any(source._structure != share for source in sources):
        raise ValueError("`dataset_fn` must give every replica a dataset of the same `element_spec`.")
    # Static shapes have no room for an empty batch. Only workers, which cannot stop alone, give them up.
    pads = workers > 1 or not all(shape.is_fully_defined() for shape in share.shapes)
    if pads and local * workers > 1:
        share = _with_batch_size(share, None)
    return _Plan(share, local, workers, worker, pads, cuts_batches=False).dataset(sources)
