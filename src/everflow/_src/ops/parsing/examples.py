"""`tf.io.parse_example` and its kin: from descriptions of features to the parse ops and back."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape, as_shape
from everflow._src.core.state import state
from everflow._src.core.tensor import Tensor
from everflow._src.core.text import as_bytes
from everflow._src.ops.parsing.example_ops import ParseExampleV2, ParseSequenceExampleV2
from everflow._src.ops.parsing.features import (
    FEATURE_TYPES,
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    SparseFeature,
    VarLenFeature,
)
from everflow._src.ops.parsing.partitions import partitioned

Described = Mapping[str, Any]

_IN_EXAMPLES = (VarLenFeature, SparseFeature, FixedLenFeature, FixedLenSequenceFeature, RaggedFeature)
_IN_CONTEXTS = (VarLenFeature, FixedLenFeature, RaggedFeature)
_IN_FEATURE_LISTS = (VarLenFeature, FixedLenSequenceFeature, RaggedFeature)


def _feature_dtype(key: str, dtype: Any) -> DType:
    if dtype is None:
        raise ValueError(f"Missing type for feature {key}.")
    dtype = dtypes.as_dtype(dtype)
    if dtype not in FEATURE_TYPES:
        message = (
            f"Feature {key} has dtype {dtype.name}, which is not in the list of allowed values: float32, "
            "int64, string. Parse it as one of those, then use `tf.cast`."
        )
        raise errors.fail(errors.InvalidArgumentError, message) if state.graph is None else TypeError(message)
    return dtype


def _index_keys(feature: SparseFeature) -> list[str]:
    return [feature.index_key] if isinstance(feature.index_key, str) else list(feature.index_key)


def _strings(texts: Any) -> Tensor:
    return convert_to_tensor(np.array([as_bytes(text) for text in texts], object), dtypes.string)


class _Request:
    """The keys that one map of features must be searched for, by the form of their outputs."""

    def __init__(self, features: Described | None, allowed: tuple[type, ...]) -> None:
        self.features = features or {}
        self.sparse: dict[str, DType] = {}
        self.dense: dict[str, Any] = {}
        self.ragged: dict[str, tuple[DType, DType]] = {}
        for key, feature in sorted(self.features.items()):
            if not isinstance(feature, allowed):
                names = ", ".join(kind.__name__ for kind in allowed)
                raise ValueError(f"Unsupported {type(feature).__name__} for key '{key}': use one of {names}.")
            self._add(key, feature)
        for first, second in itertools.combinations(("dense", "sparse", "ragged"), 2):
            if shared := vars(self)[first].keys() & vars(self)[second].keys():
                raise ValueError(f"{first.title()} and {second} keys must not intersect: {sorted(shared)}.")

    def _add(self, key: str, feature: Any) -> None:
        def note(group: dict[str, Any], name: str, types: Any) -> None:
            if not name and name is not key:
                raise ValueError(f"Missing index_key or value_key for feature {key}.")
            if group.setdefault(name, types) != types:
                raise ValueError(f"Conflicting type {group[name]} vs {types} for feature {name}.")

        dtype = _feature_dtype(key, feature.dtype)
        if isinstance(feature, VarLenFeature):
            note(self.sparse, key, dtype)
        elif isinstance(feature, SparseFeature):
            for name in sorted(_index_keys(feature)) if feature.index_key else [""]:
                note(self.sparse, name, dtypes.int64)
            note(self.sparse, feature.value_key, dtype)
        elif isinstance(feature, RaggedFeature):
            note(self.ragged, feature.value_key or key, (dtype, feature.row_splits_dtype))
            for partition in feature.partitions:
                if not isinstance(partition, RaggedFeature.UniformRowLength):
                    note(self.ragged, partition.key, (dtypes.int64, feature.row_splits_dtype))
        else:
            shape = as_shape(feature.shape)
            if not shape.is_fully_defined():
                raise ValueError(
                    f"All dimensions of shape for feature {key} need to be known, but got {feature.shape}. "
                    "For a length that varies, use FixedLenSequenceFeature or VarLenFeature."
                )
            self.dense[key] = feature._replace(shape=shape, dtype=dtype)

    def keys(self) -> list[Tensor]:
        return [_strings(group) for group in (self.sparse, self.dense, self.ragged)]

    def defaults(self) -> list[Tensor]:
        return list(map(_default, self.dense.values()))

    def attrs(self, prefix: str) -> dict[str, Any]:
        return {
            f"{prefix}sparse_types": tuple(self.sparse.values()),
            f"{prefix}dense_shapes": tuple(feature.shape for feature in self.dense.values()),
            f"{prefix}ragged_value_types": tuple(types[0] for types in self.ragged.values()),
            f"{prefix}ragged_split_types": tuple(types[1] for types in self.ragged.values()),
        }

    def results(self, outputs: Iterator[Tensor], serialized: Tensor, depth: int = 1) -> list[dict[str, Any]]:
        """Takes its share of an op's outputs. Gives the features, and at depth 2 the dense lengths too."""

        def taken(group: Mapping[str, Any], parts: int) -> dict[str, list[Any]]:
            flat = list(itertools.islice(outputs, len(group) * parts))
            return {key: flat[index :: len(group)] for index, key in enumerate(group)}

        sparse, dense, ragged = taken(self.sparse, 3), taken(self.dense, depth), taken(self.ragged, depth + 1)
        if ragged and serialized.shape.rank is None:
            raise ValueError("serialized must have statically-known rank to parse ragged features.")

        def result(key: str) -> Any:
            feature = self.features[key]
            if isinstance(feature, SparseFeature):
                return _merged(feature, sparse)
            if isinstance(feature, RaggedFeature):
                return partitioned(key, feature, ragged, serialized.shape.rank == 1)
            return tf.SparseTensor(*sparse[key]) if key in sparse else dense[key][0]

        order = dict.fromkeys([*sparse, *dense, *ragged, *sorted(self.features)])
        features = {key: result(key) for key in order if key in self.features}
        return [features, {key: parts[-1] for key, parts in dense.items()}][:depth]


def _default(feature: Any) -> Tensor:
    value, dtype = feature.default_value, feature.dtype
    if isinstance(feature, FixedLenSequenceFeature):
        value = (b"" if dtype is dtypes.string else 0) if value is None else value
        return tf.reshape(convert_to_tensor(value, dtype), [])
    if value is None:
        return convert_to_tensor(np.empty(0, dtype.numpy), dtype)
    tensor = convert_to_tensor(value, dtype)
    return (
        tensor
        if isinstance(value, Tensor)
        else tf.reshape(tensor, tf.constant(list(feature.shape), tf.int32))
    )


def _merged(feature: SparseFeature, parsed: dict[str, list[Any]]) -> Any:
    indices, values, shape = parsed[feature.value_key]
    columns = [indices[:, :-1]]
    for key in _index_keys(feature):
        message = f"Features {key} and {feature.value_key} must have the same number of values"
        tf.debugging.assert_equal(tf.shape(parsed[key][0]), tf.shape(indices), message)
        tf.debugging.assert_equal(parsed[key][0], indices, message)
        columns.append(parsed[key][1][:, None])
    sizes = tf.reshape(tf.cast(feature.size, dtypes.int64), [len(columns) - 1])
    merged = tf.SparseTensor(tf.concat(columns, 1), values, tf.concat([shape[:-1], sizes], 0))
    return merged if feature.already_sorted else tf.sparse.reorder(merged)


def _names(names: Any) -> Tensor:
    return _strings([]) if names is None else convert_to_tensor(names, dtypes.string)


def _scalar(serialized: Any) -> Tensor:
    tensor = convert_to_tensor(serialized)
    if tensor.shape.rank:
        raise ValueError(
            f"Input serialized must be a scalar, but has shape {tensor.shape}. For a batch, use "
            "`tf.io.parse_example` or `tf.io.parse_sequence_example`."
        )
    return tensor if tensor.shape.rank == 0 else tf.ensure_shape(tensor, [])


@export("io.parse_example")
def parse_example(
    serialized: Any, features: Described, example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    """The tensors that `features` describes, from a vector of serialized Examples or from one."""
    if not features:
        raise ValueError(f"Argument `features` cannot be None or empty, but got {features!r}.")
    request = _Request(features, _IN_EXAMPLES)
    shapes = []
    for key, feature in request.dense.items():
        is_sequence = isinstance(feature, FixedLenSequenceFeature)
        if is_sequence and not feature.allow_missing:
            raise ValueError(
                f"In an Example, FixedLenSequenceFeature requires allow_missing to be True: {key}."
            )
        shapes.append(TensorShape([None, *feature.shape]) if is_sequence else feature.shape)
    serialized = convert_to_tensor(serialized, None, dtypes.string)
    attrs = {**request.attrs(""), "dense_shapes": tuple(shapes), "num_sparse": len(request.sparse)}
    inputs = [serialized, _names(example_names), *request.keys(), *request.defaults()]
    return request.results(iter(ParseExampleV2(*inputs, name=name, **attrs)), serialized)[0]


@export("io.parse_single_example")
def parse_single_example(
    serialized: Any, features: Described, example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    """The tensors that `features` describes, from one serialized Example."""
    return parse_example(_scalar(serialized), features, example_names, name)


@export("io.parse_sequence_example")
def parse_sequence_example(
    serialized: Any,
    context_features: Described | None = None,
    sequence_features: Described | None = None,
    example_names: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], ...]:
    """The context, the feature lists and the lengths of the dense lists, from serialized SequenceExamples."""
    if not (context_features or sequence_features):
        raise ValueError("At least one of `context_features` and `sequence_features` must have a feature.")
    context, lists = _Request(context_features, _IN_CONTEXTS), _Request(sequence_features, _IN_FEATURE_LISTS)
    for key, feature in lists.dense.items():
        if feature.default_value is not None:
            raise ValueError(f"The feature list {key} cannot have a `default_value`; use `allow_missing`.")
    serialized = convert_to_tensor(serialized, None, dtypes.string)
    outputs = ParseSequenceExampleV2(
        serialized,
        _names(example_names),
        *context.keys(),
        *lists.keys(),
        np.array([feature.allow_missing for feature in lists.dense.values()], bool),
        *context.defaults(),
        name=name,
        Ncontext_sparse=len(context.sparse),
        Nfeature_list_sparse=len(lists.sparse),
        Nfeature_list_dense=len(lists.dense),
        feature_list_dense_types=tuple(feature.dtype for feature in lists.dense.values()),
        **context.attrs("context_"),
        **lists.attrs("feature_list_"),
    )
    remaining = iter(outputs)
    return (*context.results(remaining, serialized), *lists.results(remaining, serialized, depth=2))


@export("io.parse_single_sequence_example")
def parse_single_sequence_example(
    serialized: Any,
    context_features: Described | None = None,
    sequence_features: Described | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], ...]:
    """The context and the feature lists of one serialized SequenceExample."""
    return parse_sequence_example(
        _scalar(serialized), context_features, sequence_features, example_name, name
    )[:2]
