"""Our own version, and that of the TensorFlow whose behaviour we match."""

import platform

from everflow._src.core.exports import export

EVERFLOW_VERSION = "0.1.0"
VERSION = export("__version__", "version.VERSION")("2.21.0")
GIT_VERSION = export("__git_version__", "version.GIT_VERSION")(f"everflow-{EVERFLOW_VERSION}")
COMPILER_VERSION = export("__compiler_version__", "version.COMPILER_VERSION")(platform.python_compiler())
GRAPH_DEF_VERSION = export("version.GRAPH_DEF_VERSION")(2474)
GRAPH_DEF_VERSION_MIN_CONSUMER = export("version.GRAPH_DEF_VERSION_MIN_CONSUMER")(0)
GRAPH_DEF_VERSION_MIN_PRODUCER = export("version.GRAPH_DEF_VERSION_MIN_PRODUCER")(0)
