"""Small functions that TensorFlow 2 dropped."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.core.state import overridden, state
from everflow._src.ops import random_seed
from everflow._src.saving.graph_import import catalog
from everflow._src.v1.older_forms import older

floor_div = export("compat.v1.floor_div")(older(tf.math.floordiv, "x, y, name"))
extract_image_patches = export("compat.v1.extract_image_patches")(
    older(tf.image.extract_patches, "images, ksizes:sizes, strides, rates, padding, name, sizes")
)


@export("compat.v1.get_seed")
def get_seed(op_seed: Any) -> Any:
    """The pair of seeds for a random op that is made now."""
    return random_seed.get_seed(op_seed)


@export("compat.v1.Print")
def Print(
    input_: Any, data: Any, message: Any = None, first_n: Any = None, summarize: Any = None, name: Any = None
) -> Any:
    """`input_`, which prints `data` whenever it is computed."""
    settings = {"message": message, "first_n": first_n, "summarize": summarize}
    given = {key: value for key, value in settings.items() if value is not None}

    def printed() -> list[Any]:
        return [catalog.apply("Print", *map(tf.convert_to_tensor, [input_, *data]), **given)]

    graph: Any = state.graph
    return named((graph.as_one_step("Print", printed) if graph and graph.is_dataflow else printed())[0], name)


@export("compat.v1.sparse_to_dense")
def sparse_to_dense(
    sparse_indices: Any,
    output_shape: Any,
    sparse_values: Any,
    default_value: Any = 0,
    validate_indices: bool = True,
    name: str | None = None,
) -> Any:
    """A dense tensor with values, or one value, at indices that are a scalar, a vector or a matrix."""
    shape, values = tf.cast(output_shape, tf.int64), tf.convert_to_tensor(sparse_values)
    indices = tf.reshape(tf.cast(sparse_indices, tf.int64), [-1, tf.size(shape)])
    sparse = tf.SparseTensor(indices, tf.broadcast_to(values, tf.shape(indices)[:1]), shape)
    return tf.sparse.to_dense(sparse, default_value, validate_indices, name)


@export("compat.v1.string_split")
def string_split(
    source: Any,
    sep: Any = None,
    skip_empty: bool = True,
    delimiter: Any = None,
    result_type: str = "SparseTensor",
    name: str | None = None,
) -> Any:
    """The pieces of a vector's strings between any of the bytes of `sep`, or their bytes if that is empty."""
    if result_type not in ("SparseTensor", "RaggedTensor"):
        raise ValueError("result_type must be 'RaggedTensor' or 'SparseTensor'.")
    separators = next(each for each in (sep, delimiter, " ") if each is not None)
    inputs = (tf.convert_to_tensor(x, tf.string) for x in (source, separators))
    pieces = tf.SparseTensor(*catalog.apply("StringSplit", *inputs, skip_empty=skip_empty))
    return pieces if result_type == "SparseTensor" else tf.RaggedTensor.from_sparse(pieces)


@export("compat.v1.batch_gather")
def batch_gather(params: Any, indices: Any, name: str | None = None) -> Any:
    """Gathers along the last axis of `indices`, within each of its other positions."""
    indices = tf.convert_to_tensor(indices)
    if indices.shape.rank is None:
        raise ValueError("batch_gather does not allow indices with unknown shape.")
    return tf.gather(params, indices, batch_dims=indices.shape.rank - 1, name=name)


@export("compat.v1.setdiff1d")
def setdiff1d(x: Any, y: Any, index_dtype: Any = tf.int32, name: str | None = None) -> Any:
    """The values of the vector `x` that are not in `y`, and their positions."""
    x = tf.convert_to_tensor(x)
    return tuple(catalog.apply("ListDiff", x, tf.convert_to_tensor(y, x.dtype), out_idx=index_dtype))


@export("compat.v1.clip_by_average_norm")
def clip_by_average_norm(t: Any, clip_norm: Any, name: str | None = None) -> Any:
    """Scales a tensor down until its norm over its size is at most `clip_norm`."""
    t = tf.convert_to_tensor(t)
    return tf.clip_by_norm(t, clip_norm * tf.cast(tf.size(t), t.dtype), name=name)


@export("compat.v1.convert_to_tensor_or_sparse_tensor")
def convert_to_tensor_or_sparse_tensor(value: Any, dtype: Any = None, name: str | None = None) -> Any:
    """As `convert_to_tensor`, but a sparse value stays sparse."""
    if not isinstance(value, tf.SparseTensor | tf.compat.v1.SparseTensorValue):
        return tf.convert_to_tensor(value, dtype, name=name)
    return tf.SparseTensor(value.indices, tf.convert_to_tensor(value.values, dtype), value.dense_shape)


@export("compat.v1.colocate_with")
def colocate_with(op: Any, ignore_existing: bool = False) -> Any:
    """A block whose ops are given the device of `op`."""
    return tf.device(op.device) if getattr(op, "device", None) else overridden()


@export("compat.v1.nn.relu_layer")
def relu_layer(x: Any, weights: Any, biases: Any, name: str | None = None) -> Any:
    """`relu(x @ weights + biases)`."""
    return tf.nn.relu(tf.nn.bias_add(tf.matmul(x, weights), biases), name)


@export("compat.v1.nn.fused_batch_norm")
def fused_batch_norm(
    x: Any,
    scale: Any,
    offset: Any,
    mean: Any = None,
    variance: Any = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: str | None = None,
    exponential_avg_factor: float = 1.0,
) -> Any:
    """The normalised batch, with the running mean and variance after it."""
    if (not is_training or exponential_avg_factor != 1) and (mean is None or variance is None):
        raise ValueError("`mean` and `variance` are needed for inference and for a moving average.")
    inputs = [
        tf.convert_to_tensor([] if each is None else each) for each in (x, scale, offset, mean, variance)
    ]
    y, mean, variance, *_ = catalog.apply(
        "FusedBatchNormV3",
        *inputs,
        epsilon=epsilon,
        data_format=data_format,
        is_training=is_training,
        exponential_avg_factor=exponential_avg_factor,
    )
    return tf.identity(y, name), mean, variance
