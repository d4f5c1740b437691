"""Indexing the batch of an operator, by indexing what it is made of."""

from __future__ import annotations

from typing import Any

from everflow._src.core.conversion import convert_to_tensor
from everflow._src.ops.stacks import stacked_to


class BatchIndex:
    """An index into the batch of one operator, against which all its parts broadcast."""

    def __init__(self, operator: Any, key: tuple[Any, ...]) -> None:
        self._batch_shape = operator.batch_shape_tensor()
        self._has_batch = bool(operator.batch_shape.rank)
        self._key = key if any(item is Ellipsis for item in key) else (*key, Ellipsis)

    def apply(self, part: Any, rank: Any) -> Any:
        """The chosen elements of an operator, of a tensor with `rank` axes of its own, or of a list."""
        if isinstance(part, list | tuple):
            return [self.apply(item, item_rank) for item, item_rank in zip(part, rank, strict=True)]
        is_operator = hasattr(part, "batch_shape_tensor")
        if self._has_batch and part.shape.rank == (2 if is_operator else rank):
            return part  # shared by the whole batch, which other parts carry
        if is_operator:
            return part._indexed(self)
        return stacked_to(convert_to_tensor(part), self._batch_shape, rank)[self._key + (slice(None),) * rank]
