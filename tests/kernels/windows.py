"""Random window geometry, and slow plain references for the tuned kernels."""

import numpy as np

from everflow._src.kernels.window import Window


def random_window(rng, rank, *, pooling=False):
    """A window, and an image size that it fits."""
    size = tuple(rng.integers(1, 5 if rank < 3 else 3, rank).tolist())
    strides = tuple(rng.choice([1, 1, 2, 3, 4], rank).tolist())
    dilations = (1,) * rank if pooling else tuple(rng.choice([1, 1, 2, 3], rank).tolist())
    padding = tuple(tuple(rng.integers(0, length if pooling else 4, 2).tolist()) for length in size)
    window = Window(size, strides, dilations, padding)
    smallest = [max(1, span - sum(pair)) for span, pair in zip(window.spans, padding, strict=True)]
    return window, tuple(length + int(rng.integers(0, 7)) for length in smallest)


def taps(window, image_size):
    """Yields each tap's index, and the slices of the padded images that it reads."""
    output = window.output_size(image_size)
    for tap in np.ndindex(*window.size):
        axes = zip(tap, window.dilations, window.strides, output, strict=True)
        yield tap, (slice(None), *(slice(t * d, t * d + n * s, s) for t, d, s, n in axes))


def pad(images, window, value=0):
    return np.pad(images.astype(np.float64), [(0, 0), *window.padding, (0, 0)], constant_values=value)


def crop(padded, window):
    axes = zip(window.padding, padded.shape[1:-1], strict=True)
    return padded[:, *(slice(before, size - after) for (before, after), size in axes)]


def convolve(images, filters, gradient, window):
    """The convolution, and the gradients of its images and filters."""
    padded = pad(images, window)
    output, image_gradient, filter_gradient = (np.zeros(a.shape) for a in (gradient, padded, filters))
    groups = images.shape[-1] // filters.shape[-2]
    inputs, outputs = filters.shape[-2], filters.shape[-1] // groups
    leading = list(range(images.ndim - 1))
    for tap, pixels in taps(window, images.shape[1:-1]):
        for group in range(groups):
            reads = slice(group * inputs, (group + 1) * inputs)
            writes = slice(group * outputs, (group + 1) * outputs)
            patch, weights, upstream = padded[*pixels, reads], filters[tap][:, writes], gradient[..., writes]
            output[..., writes] += patch @ weights
            image_gradient[*pixels, reads] += upstream @ weights.T
            filter_gradient[tap][:, writes] = np.tensordot(patch, upstream, (leading, leading))
    return output, crop(image_gradient, window), filter_gradient


def whole_numbers(rng, shape):
    """Small integers as float32, whose sums are exact in any order."""
    return rng.integers(-3, 4, shape).astype(np.float32)
