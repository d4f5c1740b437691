"""Internals. Nothing below this package is a stable interface."""
