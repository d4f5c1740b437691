"""Ops that turn serialized Examples, tensors and CSV into tensors, and back."""
