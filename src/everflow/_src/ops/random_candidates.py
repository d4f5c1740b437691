"""Candidate samplers: the classes that a sampled loss sets against the true ones."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import candidates
from everflow._src.ops.array_rules import require_in_range
from everflow._src.ops.random_seed import OpStream, get_seed, seed_attrs
from everflow._src.storage import file_use, files
from everflow._src.storage.filesystem import as_path

_SIGNATURE = (
    "true_classes: int64 -> "
    "sampled_candidates: int64, true_expected_count: float32, sampled_expected_count: float32"
)
_BLOCKS_PER_CANDIDATE = 512
_MOST_LEARNED = 2**31 - 1


class Candidates(NamedTuple):
    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


class AccidentalHits(NamedTuple):
    indices: Tensor
    ids: Tensor
    weights: Tensor


def _check_true_classes(shape: Any, num_true: int) -> None:
    if len(shape) != 2 or shape[1] not in (None, num_true):
        raise ValueError(f"`true_classes` must be a matrix with num_true={num_true} columns, got {shape}.")


def _check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if count < 1:
            raise ValueError(f"`{name}` must be at least 1, got {count}.")


def _shapes(true_classes: Tensor, num_true: int, num_sampled: int, **attrs: Any) -> list[Any]:
    _check_counts(num_true=num_true, num_sampled=num_sampled)
    _check_true_classes(dims := true_classes.shape.with_rank(2).as_list(), num_true)
    return [[num_sampled], [dims[0], num_true], [num_sampled]]


def _sampler(name: str, make: Callable[..., candidates.Uniform], **defaults: Any) -> Op:
    def kernel(
        true_classes: Any,
        num_true: int,
        num_sampled: int,
        unique: bool,
        range_max: int,
        seed: int,
        seed2: int,
        _stream: OpStream,
        **options: Any,
    ) -> Any:
        _check_counts(num_true=num_true, num_sampled=num_sampled, range_max=range_max)
        _check_true_classes(true_classes.shape, num_true)
        require_in_range(np, true_classes, range_max, "true_classes")
        distribution = _stream.sampler = _stream.sampler or make(range_max, **options)
        stream = _stream.reserve(np, num_sampled * _BLOCKS_PER_CANDIDATE)
        sampled, draws = candidates.draw(distribution, stream, num_sampled, unique)
        expected = [
            candidates.expected_counts(distribution.probability(classes), num_sampled, draws)
            for classes in (true_classes, sampled)
        ]
        distribution.learn(true_classes)
        return sampled, *expected

    return Op(
        name, _SIGNATURE, defaults=defaults, numpy=kernel, shape=_shapes, grad=no_gradient, stateful=True
    )


def _read_weights(vocab_file: str) -> list[float]:
    """The last comma-separated field of each line."""
    file_use.note_file(path := as_path(vocab_file))
    return [float(line.rpartition(b",")[2]) for line in files.read_bytes(path).splitlines() if line]


def _fixed_unigram(
    range_max: int,
    vocab_file: str,
    distortion: float,
    num_reserved_ids: int,
    num_shards: int,
    shard: int,
    unigrams: tuple[float, ...],
) -> candidates.Uniform:
    if bool(vocab_file) == bool(unigrams):
        raise ValueError("give either `vocab_file` or `unigrams`, and not both.")
    if not 0 <= shard < num_shards:
        raise ValueError(f"`shard` must be in [0, {num_shards}), got {shard}.")
    given = np.array(unigrams or _read_weights(vocab_file), np.float32) ** np.float32(distortion)
    reserved = len(range(shard, num_reserved_ids, num_shards))
    # Entries count on from this shard's own reserved ids.
    weights = given[(shard - reserved) % num_shards :: num_shards]
    if reserved + len(weights) != range_max:
        raise ValueError(f"`range_max` is {range_max}, but there are {reserved + len(weights)} weights.")
    return candidates.FixedUnigram(np.pad(weights, (reserved, 0)))


UniformCandidateSampler = _sampler("UniformCandidateSampler", candidates.Uniform)
LogUniformCandidateSampler = _sampler("LogUniformCandidateSampler", candidates.LogUniform)
LearnedUnigramCandidateSampler = _sampler("LearnedUnigramCandidateSampler", candidates.LearnedUnigram)
FixedUnigramCandidateSampler = _sampler(
    "FixedUnigramCandidateSampler",
    _fixed_unigram,
    vocab_file="",
    distortion=1.0,
    num_reserved_ids=0,
    num_shards=1,
    shard=0,
    unigrams=(),
)


def _all(true_classes: Any, num_true: int, num_sampled: int, unique: bool, seed: int, seed2: int) -> Any:
    _check_counts(num_true=num_true, num_sampled=num_sampled)
    _check_true_classes(true_classes.shape, num_true)
    require_in_range(np, true_classes, num_sampled, "true_classes")
    return np.arange(num_sampled), np.ones(true_classes.shape, np.float32), np.ones(num_sampled, np.float32)


def _accidental_hits(true_classes: Any, sampled_candidates: Any, num_true: int, seed: int, seed2: int) -> Any:
    _check_true_classes(true_classes.shape, num_true)
    if sampled_candidates.ndim != 1:
        raise ValueError(f"`sampled_candidates` must be a vector, got shape {sampled_candidates.shape}.")
    rows, columns = np.nonzero(np.isin(true_classes, sampled_candidates))
    order = np.argsort(sampled_candidates, kind="stable")
    # Of a class that was sampled several times, the last counts.
    places = order[np.searchsorted(sampled_candidates[order], true_classes[rows, columns], "right") - 1]
    return rows.astype(np.int32), places, np.full(len(rows), np.finfo(np.float32).min)


_NO_SEEDS = {"seed": 0, "seed2": 0}
AllCandidateSampler = Op(
    "AllCandidateSampler", _SIGNATURE, defaults=_NO_SEEDS, numpy=_all, shape=_shapes, grad=no_gradient
)
ComputeAccidentalHits = Op(
    "ComputeAccidentalHits",
    "true_classes: int64, sampled_candidates: int64 -> indices: int32, ids: int64, weights: float32",
    defaults=_NO_SEEDS,
    numpy=_accidental_hits,
    shape=lambda true_classes, sampled_candidates, **attrs: [[None]] * 3,
    grad=no_gradient,
)


def _sample(op: Op, true_classes: Any, seed: Any, name: str | None, *sizes: Any, **attrs: Any) -> Any:
    num_true, num_sampled, unique, range_max = map(int, sizes)
    attrs.update(num_true=num_true, num_sampled=num_sampled, unique=bool(unique), range_max=range_max)
    return Candidates(*op(true_classes, name=name, **attrs, **seed_attrs(seed, op, *attrs.values())))


@export("random.uniform_candidate_sampler")
def uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """Classes drawn evenly from [0, range_max), with how often they and the true ones are expected."""
    sizes = num_true, num_sampled, unique, range_max
    return _sample(UniformCandidateSampler, true_classes, seed, name, *sizes)


@export("random.log_uniform_candidate_sampler")
def log_uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """As `uniform_candidate_sampler`, by Zipf's law: for classes that are sorted by falling frequency."""
    sizes = num_true, num_sampled, unique, range_max
    return _sample(LogUniformCandidateSampler, true_classes, seed, name, *sizes)


@export("random.learned_unigram_candidate_sampler", "nn.learned_unigram_candidate_sampler")
def learned_unigram_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """As `uniform_candidate_sampler`, by how often this op has seen each class among the true ones."""
    if range_max > _MOST_LEARNED:
        raise ValueError(f"Value of range_max:{range_max} is too large to handle: at most {_MOST_LEARNED}.")
    sizes = num_true, num_sampled, unique, range_max
    return _sample(LearnedUnigramCandidateSampler, true_classes, seed, name, *sizes)


@export("random.fixed_unigram_candidate_sampler", "nn.fixed_unigram_candidate_sampler")
def fixed_unigram_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    vocab_file: str = "",
    distortion: float = 1.0,
    num_reserved_ids: int = 0,
    num_shards: int = 1,
    shard: int = 0,
    unigrams: Any = (),
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """As `uniform_candidate_sampler`, by weights from `unigrams` or a file, to the power `distortion`."""
    options = {
        "vocab_file": os.fsdecode(vocab_file),
        "distortion": float(distortion),
        "num_reserved_ids": num_reserved_ids,
        "num_shards": num_shards,
        "shard": shard,
        "unigrams": tuple(map(float, unigrams)),
    }
    sizes = num_true, num_sampled, unique, range_max
    return _sample(FixedUnigramCandidateSampler, true_classes, seed, name, *sizes, **options)


@export("random.all_candidate_sampler", "nn.all_candidate_sampler")
def all_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """Every class of [0, num_sampled) once, which turns a sampled loss into the full one."""
    get_seed(seed)  # uses up an op seed, so that later draws are TensorFlow's
    attrs = {"num_true": num_true, "num_sampled": num_sampled, "unique": bool(unique)}
    return Candidates(*AllCandidateSampler(true_classes, name=name, **attrs))


@export("nn.compute_accidental_hits")
def compute_accidental_hits(
    true_classes: Any, sampled_candidates: Any, num_true: int, seed: Any = None, name: str | None = None
) -> Any:
    """The rows and places of sampled classes that are true ones, with weights that mask their logits."""
    get_seed(seed)  # uses up an op seed, so that later draws are TensorFlow's
    return AccidentalHits(
        *ComputeAccidentalHits(true_classes, sampled_candidates, num_true=num_true, name=name)
    )
