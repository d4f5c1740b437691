"""The methods of `Dataset` that make and undo batches and windows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec
from everflow._src.core.static import static_items
from everflow._src.core.tensor import Tensor
from everflow._src.data import arguments, compositions
from everflow._src.data.building import scalar
from everflow._src.data.dataset_base import (
    INT64,
    DatasetBase,
    DatasetSpec,
    Name,
    UserFunction,
    inner_structure,
)
from everflow._src.data.functions import Function, require_scalar, tuple_of
from everflow._src.data.stages import (
    batching,
    grouping,
)
from everflow._src.data.structure import Structure

if TYPE_CHECKING:
    from everflow._src.data.dataset import Dataset


class BatchMethods(DatasetBase):
    def batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: Name = None,
    ) -> Dataset:
        """Stacks each `batch_size` consecutive elements into one."""
        size, parameters = arguments.batch_parameters(batch_size, drop_remainder)
        label = "_BatchDataset" if num_parallel_calls is None else "_ParallelBatchDataset"
        return self._then(label, batching.Batch, name, self._structure.batched(size), **parameters)

    def padded_batch(
        self,
        batch_size: Any,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: Any = False,
        name: Name = None,
    ) -> Dataset:
        """Like `batch`, with elements padded to `padded_shapes`, where None is the longest in the batch."""
        size, parameters = arguments.batch_parameters(batch_size, drop_remainder)
        shapes, values = arguments.padding(self._structure, padded_shapes, padding_values)
        pairs = zip(shapes, self._structure.dtypes, strict=True)
        leaves = [TensorSpec(arguments.vector_shape(shape), dtype) for shape, dtype in pairs]
        structure = self._structure.with_leaves(leaves).batched(size)
        parameters.update(padded_shapes=shapes, padding_values=values)
        return self._then("_PaddedBatchDataset", batching.PaddedBatch, name, structure, **parameters)

    def ragged_batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        row_splits_dtype: Any = dtypes.int64,
        name: Name = None,
    ) -> Dataset:
        """Like `batch`, with a ragged tensor for each component whose shape is not fully known."""
        return compositions.as_ragged(cast("Dataset", self), row_splits_dtype).batch(
            batch_size, drop_remainder, name=name
        )

    def sparse_batch(self, batch_size: Any, row_shape: Any, name: Name = None) -> Dataset:
        """Joins tensors that each fit in `row_shape` into sparse tensors."""
        spec = self.element_spec
        if not isinstance(spec, TensorSpec):
            raise TypeError(f"`sparse_batch` requires elements of a single tensor, but got {spec}.")
        _, parameters = arguments.batch_parameters(batch_size, False)
        shape = arguments.shape_vector(row_shape)
        result = tf.SparseTensorSpec(
            TensorShape([None]).concatenate(arguments.vector_shape(shape)), spec.dtype
        )
        label = "_DenseToSparseBatchDataset"
        return self._then(label, batching.SparseBatch, name, Structure(result), row_shape=shape, **parameters)

    def unbatch(self, name: Name = None) -> Dataset:
        """The slices of each element along its first axis."""
        return self._then("_UnbatchDataset", batching.Unbatch, name, self._structure.unbatched())

    def rebatch(self, batch_size: Any, drop_remainder: Any = False, name: Name = None) -> Dataset:
        """Unbatches and batches again. `batch_size` may be a vector of sizes, which are used in turn."""
        sizes, drops = (
            convert_to_tensor(batch_size, dtypes.int64),
            scalar(drop_remainder, "drop", dtypes.bool_),
        )
        if sizes.shape.rank not in (None, 0, 1):
            raise ValueError(f"`batch_size` must be a scalar or a vector, but has shape {sizes.shape}.")
        known = set(static_items(sizes) or [None])
        size = known.pop() if len(known) == 1 else None
        given = {shape[0] for shape in self._structure.shapes if shape.rank and self._structure.is_dense} - {
            None
        }
        divides = bool(size and given) and all(each % size == 0 for each in given)
        structure = self._structure.unbatched().batched(
            size if (size or 0) > 0 and (drops.known or divides) else None
        )
        kind = batching.Rebatch
        return self.unbatch()._then(
            "_RebatchDataset", kind, name, structure, batch_sizes=sizes, drop_remainder=drops
        )

    def window(
        self, size: Any, shift: Any = None, stride: Any = 1, drop_remainder: Any = False, name: Name = None
    ) -> Dataset:
        """Sliding windows, each with a dataset in the place of every component."""
        leaves = self._structure.leaves
        return self._then(
            "_WindowDataset",
            grouping.Window,
            name,
            self._structure.with_leaves([DatasetSpec(leaf) for leaf in leaves]),
            leaves=[Structure(leaf) for leaf in leaves],
            window_size=scalar(size, "size"),
            shift=scalar(size if shift is None else shift, "shift"),
            stride=scalar(stride, "stride"),
            drop_remainder=scalar(drop_remainder, "drop_remainder", dtypes.bool_),
        )

    def group_by_window(
        self,
        key_func: UserFunction,
        reduce_func: UserFunction,
        window_size: Any = None,
        window_size_func: UserFunction | None = None,
        name: Name = None,
    ) -> Dataset:
        """Gathers each key's elements into windows, and joins the datasets `reduce_func(key, window)`."""
        if (window_size is None) == (window_size_func is None):
            raise ValueError("Exactly one of `window_size` and `window_size_func` must be specified.")
        as_int64 = functools.partial(convert_to_tensor, dtype=dtypes.int64)
        key = Function(key_func, self._structure, "group_by_window", as_int64)
        size = Function(window_size_func or (lambda key: window_size), INT64, "group_by_window", as_int64)
        require_scalar(key, dtypes.int64, "key_func")
        require_scalar(size, dtypes.int64, "window_size_func")
        reduce = Function(reduce_func, tuple_of(INT64, Structure(self._type_spec)), "group_by_window")
        functions = {"key_function": key, "reduce_function": reduce, "size_function": size}
        return self._then(
            "_GroupByWindowDataset", grouping.GroupByWindow, name, inner_structure(reduce), **functions
        )

    def bucket_by_sequence_length(
        self,
        element_length_func: UserFunction,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        name: Name = None,
    ) -> Dataset:
        """Padded batches of elements whose lengths lie between the same two boundaries."""
        buckets = compositions.Buckets(bucket_boundaries, bucket_batch_sizes, drop_remainder)

        def batches(bucket: Tensor, window: Dataset) -> Dataset:
            if no_padding:
                return window.batch(buckets.size(bucket), drop_remainder)
            return buckets.padded(bucket, window, padded_shapes, padding_values, pad_to_bucket_boundary)

        return self.group_by_window(buckets.key(element_length_func), batches, None, buckets.size, name)
