"""Internals. Nothing below this package is a stable interface."""

import os

# After a matrix product OpenBLAS's threads spin for 2^28 cycles, taking the cores from our kernels
# and XLA. It reads this when NumPy loads, which is why it stands here.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
