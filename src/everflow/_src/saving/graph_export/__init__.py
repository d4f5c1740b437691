"""Graphs as GraphDefs and FunctionDefs that TensorFlow imports and runs."""
