"""Where pickle finds the classes that `core/recognition.py` gives a module name like TensorFlow's."""
