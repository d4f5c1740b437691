"""Applies the nodes of a GraphDef or FunctionDef as our own ops."""
