"""Types, tensors, the op definition, dispatch and the graph IR."""
