"""The TensorFlow 1 forms of `tf.autograph`, whose further parameters have no effect there either."""

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.v1.older_forms import older

_FIRST = "entity, recursive, arg_values:, arg_types:"
to_graph = export("compat.v1.autograph.to_graph")(
    older(tf.autograph.to_graph, f"{_FIRST}, experimental_optional_features")
)
to_code = export("compat.v1.autograph.to_code")(
    older(tf.autograph.to_code, f"{_FIRST}, indentation:, experimental_optional_features", indentation="  ")
)
