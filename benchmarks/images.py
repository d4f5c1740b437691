"""An image input pipeline, written once against the TensorFlow 2 API.

`jpeg_pipeline(tf)` returns `(step, check)`. `step()` is timed. `check()` gives numbers that every runtime
must agree on.
"""

import atexit
import os
import shutil
import tempfile

import numpy as np

FILES = 256
SIZES = [(375, 500), (500, 375), (333, 500), (480, 640)]


def _photo(rng, height, width):
    """Smooth colour with fine grain, which compresses about as well as a photograph."""
    y, x = np.ogrid[:height, :width]
    waves = [np.sin(y * down + phase) * np.cos(x * across) for down, across, phase in rng.random((3, 3)) / 12]
    grain = rng.integers(-20, 21, (height, width, 1))
    return (128 + 100 * np.stack(waves, -1) + grain).astype(np.uint8)


def _write_files(tf):
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    rng = np.random.default_rng(0)
    photos = [tf.io.encode_jpeg(_photo(rng, *size), quality=90).numpy() for size in SIZES * 4]
    paths = [os.path.join(folder, f"{i}.jpg") for i in range(FILES)]
    for i, path in enumerate(paths):
        with open(path, "wb") as file:
            file.write(photos[i % len(photos)])
    return paths


def jpeg_pipeline(tf):
    paths = _write_files(tf)

    def load(path):
        image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        image = tf.image.resize(image, [256, 256])
        image = tf.image.random_crop(image, [224, 224, 3], seed=1)
        image = tf.image.random_flip_left_right(image, seed=2)
        image = tf.image.random_brightness(image, 32.0, seed=3)
        return tf.image.random_contrast(image, 0.8, 1.2, seed=4)

    def pipeline(parallel_calls):
        files = tf.data.Dataset.from_tensor_slices(paths)
        return files.map(load, num_parallel_calls=parallel_calls).batch(32).prefetch(tf.data.AUTOTUNE)

    timed = pipeline(tf.data.AUTOTUNE)

    def step():
        for _ in timed:
            pass

    def check():
        # TensorFlow's parallel calls race for the random numbers, so the values come from a serial pass.
        batches = [batch.numpy() for batch in pipeline(None).take(2)]
        count = sum(len(batch) for batch in timed)
        corners = [batch[:, :64, :64].mean(dtype="float64") for batch in batches]
        return [count, *corners, *(batch.std(dtype="float64") for batch in batches)]

    return step, check
