"""TensorFlow's private modules that libraries import, a file for each of its packages.

Names that are public symbols too are not here: `tools/private_names.txt` lists them.
"""
