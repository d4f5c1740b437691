"""Wires the layers together. Imported once, before the first public symbol is loaded."""

import everflow._src.ops.operators
import everflow._src.ops.slicing  # noqa: F401
