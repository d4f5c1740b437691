"""`tf.experimental.numpy`: NumPy's functions, composed of our ops."""
