"""Tuned CPU kernels."""
