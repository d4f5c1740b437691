"""Trains a text classifier with Keras 3. It runs as it is on TensorFlow too.

everflow run examples/keras_text.py          # which package of Python is this paragraph from?
everflow run examples/keras_text.py FOLDER   # a subfolder of .txt files for each class, such as aclImdb/train

The default texts are the docstrings of five packages in Python's own standard library
(copyright Python Software Foundation, under the PSF License).
"""

import argparse
import ast
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers

PACKAGES = ["asyncio", "email", "importlib", "logging", "unittest"]
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
VOCABULARY, LENGTH = 10_000, 100


def paragraphs(package):
    """The different paragraphs, of eight words or more, in the docstrings of a package."""
    paths = sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py"))
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_bytes())))
    docstrings = (ast.get_docstring(node) or "" for node in nodes if isinstance(node, DOCUMENTED))
    found = (paragraph.split() for docstring in docstrings for paragraph in docstring.split("\n\n"))
    return list(dict.fromkeys(" ".join(words) for words in found if len(words) >= 8))


def load(folder):
    """The texts of each class, by its name."""
    if folder is None:
        return {package: paragraphs(package) for package in PACKAGES}
    classes = {}
    for path in sorted(folder.glob("*/*.txt")):
        classes.setdefault(path.parent.name, []).append(path.read_text("utf-8", "replace"))
    if len(classes) < 2:
        sys.exit(f"{folder} needs at least two subfolders with .txt files, one for each class")
    return classes


def split(classes):
    """The training and the held-out examples, each as (texts, labels)."""
    texts = np.array([text for group in classes.values() for text in group], object)
    labels = np.repeat(np.arange(len(classes)), [len(group) for group in classes.values()])
    held_out, training = np.split(np.random.default_rng(0).permutation(len(texts)), [len(texts) // 5 or 1])
    return [(tf.constant(texts[rows]), labels[rows]) for rows in (training, held_out)]


def network(class_count):
    return keras.Sequential(
        [
            keras.Input([LENGTH], dtype="int64"),
            layers.Embedding(VOCABULARY, 32),
            layers.Dropout(0.5),
            layers.Conv1D(64, 3, activation="relu"),
            layers.GlobalMaxPooling1D(),
            layers.Dropout(0.5),
            layers.Dense(class_count, activation="softmax"),
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--epochs", type=int, default=12)
    options = parser.parse_args()
    classes = load(options.folder)
    print(", ".join(f"{name}: {len(texts)} texts" for name, texts in classes.items()))
    training, held_out = split(classes)

    keras.utils.set_random_seed(0)
    vectorize = layers.TextVectorization(VOCABULARY, output_sequence_length=LENGTH)
    vectorize.adapt(training[0])
    training, held_out = (
        tf.data.Dataset.from_tensor_slices((vectorize(texts), labels))
        for texts, labels in (training, held_out)
    )
    model = network(len(classes))
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["accuracy"])
    start = time.perf_counter()
    model.fit(training.shuffle(len(training)).batch(32), epochs=options.epochs, shuffle=False, verbose=2)
    seconds = time.perf_counter() - start
    _, accuracy = model.evaluate(held_out.batch(256), verbose=0)
    print(f"held-out accuracy {accuracy:.4f} after {seconds:.1f} s of training")


if __name__ == "__main__":
    main()
