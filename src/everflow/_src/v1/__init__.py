"""Graphs that are built first and run in sessions, and the rest of `tf.compat.v1`."""
