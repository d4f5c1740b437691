"""`tf.test`: what test suites written for TensorFlow build on."""
