"""Checkpoints: the values of a graph of objects, in a tensor bundle."""
