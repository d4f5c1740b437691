"""Our own version, and that of the TensorFlow whose behaviour we match."""

from everflow._src.core.exports import export

EVERFLOW_VERSION = "0.1.0"
VERSION = export("__version__", "version.VERSION")("2.21.0")
