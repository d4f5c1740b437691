"""The private path by which most programs turn on NumPy's behaviour."""

from everflow._src.core.exports import export
from everflow._src.numpy_api.behavior import enable_numpy_behavior

export("python.ops.numpy_ops.np_config.enable_numpy_behavior")(enable_numpy_behavior)
