"""Builds a pipeline that exists once more, in the graph being traced, so that it can be saved."""

from __future__ import annotations

from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.handles import Opaque
from everflow._src.core.tensor import EagerTensor, Tensor, wrap
from everflow._src.data.building import build
from everflow._src.data.functions import Call
from everflow._src.data.passes import StackDatasets
from everflow._src.data.stage import Stage
from everflow._src.protos import tensors
from everflow._src.saving.graph_import import stored_boxes


def rebuilt(root: Stage) -> Tensor:
    """The variant tensor of a dataset like `root`. Its arrays become constants."""
    built: dict[int, Tensor] = {}

    def captured(value: Any, original: Tensor) -> Any:
        if original.dtype is dtypes.resource:
            return wrap(value, dtypes.resource)
        if original.dtype is dtypes.string and isinstance(original, EagerTensor):
            return original  # It may be the path of an asset.
        return traced(value)

    def traced(value: Any) -> Any:
        if isinstance(value, Stage):
            if id(value) not in built:
                parameters = {name: traced(item) for name, item in value.parameters().items()}
                built[id(value)] = build(type(value), parameters.pop("structure"), **parameters)
            return built[id(value)]
        if type(value) is tuple:
            return tuple([traced(item) for item in value])
        if isinstance(value, Call):
            return Call(value.function, tuple(map(captured, value.captured, value.function.graph.captured)))
        first = next(value.flat, None) if isinstance(value, np.ndarray) else value
        if isinstance(first, Stage):
            return StackDatasets(*map(traced, value))
        if isinstance(first, Opaque):
            return stored_boxes.constant(tensors.to_proto(stored_boxes.encode(value)))
        return convert_to_tensor(value) if isinstance(value, np.ndarray | np.generic) else value

    tensor: Tensor = traced(root)
    return tensor
