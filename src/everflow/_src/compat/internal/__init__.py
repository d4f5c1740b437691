"""`tf.__internal__` and the private paths that `tf_keras` needs. They are no part of our own interface."""
