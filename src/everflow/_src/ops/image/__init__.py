"""`tf.image`: codecs, resizing, augmentation and the ops of object detection."""
