"""The version of TensorFlow whose behaviour everflow matches."""

from everflow._src.core.exports import export

VERSION = export("__version__", "version.VERSION")("2.21.0")
