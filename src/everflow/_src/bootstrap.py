"""Wires the layers together. Imported once, before the first public symbol is loaded."""

import everflow._src.ops.operators
import everflow._src.ops.slicing  # noqa: F401
from everflow._src.core.config import limit_blas_if_it_sees_too_many_cpus
from everflow._src.engines.devices import has_cuda_plugin

limit_blas_if_it_sees_too_many_cpus()

if has_cuda_plugin():
    from everflow._src.runtime.context import place_every_op

    place_every_op()
