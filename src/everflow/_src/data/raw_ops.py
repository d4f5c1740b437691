"""The raw forms of the seeded datasets, which take both seeds as they are."""

from __future__ import annotations

from typing import Any

from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import variant
from everflow._src.core.exports import export
from everflow._src.core.specs import TensorSpec
from everflow._src.core.tensor import Tensor
from everflow._src.data.building import build, scalar
from everflow._src.data.stages import shuffling
from everflow._src.data.structure import Structure


def _structure(output_types: Any, output_shapes: Any) -> Structure:
    return Structure(tuple(TensorSpec(*pair) for pair in zip(output_shapes, output_types, strict=True)))


@export("raw_ops.ShuffleDataset")
def shuffle_dataset(
    *,
    input_dataset: Any,
    buffer_size: Any,
    seed: Any,
    seed2: Any,
    output_types: Any,
    output_shapes: Any,
    reshuffle_each_iteration: bool = True,
    metadata: str = "",
    name: str | None = None,
) -> Tensor:
    """`Dataset.shuffle` on variant tensors. Two seeds of zero stand for fresh entropy."""
    return build(
        shuffling.Shuffle,
        _structure(output_types, output_shapes),
        input=convert_to_tensor(input_dataset, variant),
        buffer_size=scalar(buffer_size, "buffer_size"),
        seeds=(scalar(seed, "seed"), scalar(seed2, "seed2")),
        reseed_each_pass=bool(reshuffle_each_iteration),
    )


@export("raw_ops.RandomDatasetV2")
def random_dataset_v2(
    *,
    seed: Any,
    seed2: Any,
    seed_generator: Any,
    output_types: Any,
    output_shapes: Any,
    rerandomize_each_iteration: bool = False,
    metadata: str = "",
    name: str | None = None,
) -> Tensor:
    """The variant tensor of `Dataset.random`. It keeps its own state, so `seed_generator` must be None."""
    if seed_generator is not None:
        raise NotImplementedError("A `seed_generator` is not supported. Pass None.")
    return build(
        shuffling.Random,
        _structure(output_types, output_shapes),
        seeds=(scalar(seed, "seed"), scalar(seed2, "seed2")),
        reseed_each_pass=bool(rerandomize_each_iteration),
    )
