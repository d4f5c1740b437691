"""The static methods of `Dataset`, which start a pipeline."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.specs import TensorSpec
from everflow._src.data import arguments, compositions
from everflow._src.data.building import scalar
from everflow._src.data.dataset_base import (
    INT64,
    DatasetBase,
    Name,
    UserFunction,
    as_dataset,
    staged,
)
from everflow._src.data.stages import (
    nesting,
    sequence,
    shuffling,
    sources,
)
from everflow._src.data.stages.generator import Generator
from everflow._src.data.structure import Structure, describe, map_leaves

if TYPE_CHECKING:
    from everflow._src.data.dataset import Dataset


class SourceMethods(DatasetBase):
    @staticmethod
    def from_tensors(tensors: Any, name: Name = None) -> Dataset:
        """A dataset whose one element is `tensors`."""
        structure, components = describe(tensors)
        return staged("_TensorDataset", sources.Tensors, name, structure, components=components)

    @staticmethod
    def from_tensor_slices(tensors: Any, name: Name = None) -> Dataset:
        """The slices of `tensors` along their first axis."""
        whole, parts = arguments.sliced(tensors)
        kind = sources.TensorSlices
        return staged("_TensorSliceDataset", kind, name, whole.unbatched(), whole=whole, components=parts)

    @staticmethod
    def from_generator(
        generator: UserFunction,
        output_types: Any = None,
        output_shapes: Any = None,
        args: Any = None,
        output_signature: Any = None,
        name: Name = None,
    ) -> Dataset:
        """What `generator(*args)` yields. It is called anew for each pass, with `args` as NumPy values."""
        if not callable(generator):
            raise TypeError("`generator` must be a Python callable.")
        return staged(
            "_FlatMapDataset",
            Generator,
            name,
            arguments.generator_structure(output_types, output_shapes, output_signature),
            generator=generator,
            arguments=[convert_to_tensor(value) for value in (() if args is None else args)],
            casts=output_signature is None,
        )

    @staticmethod
    def list_files(
        file_pattern: Any, shuffle: bool | None = None, seed: Any = None, name: Name = None
    ) -> Dataset:
        """The names of the files that match a pattern, or any of several. They are shuffled by default."""
        from everflow._src.data.files import source

        return source.list_files(file_pattern, shuffle, seed, name)

    @staticmethod
    def range(*args: Any, **kwargs: Any) -> Dataset:
        """Like Python's `range`. Takes `output_type` (int64 by default) and `name` by keyword."""
        if not 1 <= len(args) <= 3:
            raise ValueError(
                f"Invalid `args`. There must be between 1 and 3 of them, but there are {len(args)}."
            )
        if unknown := kwargs.keys() - {"output_type", "name"}:
            raise TypeError(f"`range` got unexpected keyword arguments: {sorted(unknown)}.")
        start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        return staged(
            "_RangeDataset",
            sources.Range,
            kwargs.get("name"),
            Structure(TensorSpec([], kwargs.get("output_type", dtypes.int64))),
            start=scalar(start, "start"),
            stop=scalar(stop, "stop"),
            step=scalar(step, "step"),
        )

    @staticmethod
    def counter(start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64, name: Name = None) -> Dataset:
        """Counts from `start` in steps of `step`, without end."""
        first, stride = scalar(start, "start", dtype), scalar(step, "step", dtype)
        if first.tensor.dtype not in (dtypes.int32, dtypes.int64):
            ticks = SourceMethods.from_tensors(0).repeat()
            return ticks.scan(first.tensor, lambda count, _: (count + stride.tensor, count), name)
        structure = Structure(TensorSpec([], dtype))
        return staged("_ScanDataset", sources.Range, name, structure, start=first, stop=None, step=stride)

    @staticmethod
    def random(
        seed: Any = None, rerandomize_each_iteration: bool | None = None, name: Name = None
    ) -> Dataset:
        """Pseudorandom int64 values, without end."""
        seeds, reseed = arguments.seeds(seed), bool(rerandomize_each_iteration)
        return staged("_RandomDataset", shuffling.Random, name, INT64, seeds=seeds, reseed_each_pass=reseed)

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: Name = None) -> Dataset:
        """Elements in the structure of the given datasets, one from each, until the shortest ends."""
        if bool(args) == (datasets is not None):
            raise TypeError("`zip` takes datasets either by position or as `datasets`, and at least one.")
        datasets = (args[0] if len(args) == 1 else args) if args else datasets
        spec = map_leaves(lambda leaf: as_dataset(leaf, "zip").element_spec, datasets)
        if not (inputs := nest.flatten(datasets)):
            raise ValueError("`zip` needs at least one dataset.")
        return staged("_ZipDataset", sequence.Zip, name, Structure(spec), sources=inputs)

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence[Dataset], choice_dataset: Dataset, stop_on_empty_dataset: bool = True
    ) -> Dataset:
        """For each index in `choice_dataset`, the next element of that one of `datasets`."""
        if not datasets:
            raise ValueError("Invalid `datasets`. `datasets` should not be empty.")
        if not INT64.spec.is_compatible_with(as_dataset(choice_dataset, "choose_from_datasets").element_spec):
            raise TypeError(
                f"`choice_dataset` must hold scalar int64 tensors, not {choice_dataset.element_spec}."
            )
        inputs = [as_dataset(dataset, "choose_from_datasets") for dataset in datasets]
        return choice_dataset._then(
            "_DirectedInterleaveDataset",
            nesting.DirectedInterleave,
            None,
            arguments.common_structure([dataset._structure for dataset in inputs], "choose_from_datasets"),
            sources=inputs,
            stop_on_empty=bool(stop_on_empty_dataset),
        )

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Dataset],
        weights: Any = None,
        seed: Any = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
    ) -> Dataset:
        """Takes each element from one of `datasets`, chosen at random with the odds of `weights`."""
        return compositions.sample(datasets, weights, seed, stop_on_empty_dataset, rerandomize_each_iteration)
