"""Runs NumPy without its floating-point warnings, which TensorFlow does not give."""

import contextvars

import numpy as np

# NumPy keeps its error state in a context variable. Entering a copy of a prepared context costs a
# tenth of `np.errstate`, and leaves the caller's own settings alone.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")

quiet_context = _QUIET.copy
"""Use as `quiet_context().run(function, *args)`."""
