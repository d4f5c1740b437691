"""Stored forms of Python objects."""
