"""`tf.feature_column`: descriptions of how raw features become the inputs of a model."""
