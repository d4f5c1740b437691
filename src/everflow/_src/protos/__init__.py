"""Protocol buffer messages, wire-compatible with TensorFlow's."""
