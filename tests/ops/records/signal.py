import numpy as np

from support.cases import Case, floats

WAVES = floats(2, 3, 4, dtype=np.complex64)


def _round_trip(tf, x):
    window_fn = tf.signal.inverse_stft_window_fn(2)
    return tf.signal.inverse_stft(tf.signal.stft(x, 6, 2, pad_end=True), 6, 2, window_fn=window_fn)


def _windows(tf, x):
    makers = (tf.signal.hann_window, tf.signal.hamming_window)
    return [
        x * make(size, periodic, x.dtype)
        for make in makers
        for size in (1, 4, 5)
        for periodic in (True, False)
    ]


CASES = [
    *[
        Case(name, lambda tf, x, name=name: getattr(tf.signal, name)(x), WAVES, tolerance=1e-4)
        for name in ("fft", "ifft", "fft2d", "ifft2d", "fft3d", "ifft3d")
    ],
    Case("rfft", lambda tf, x: [tf.signal.rfft(x, size) for size in (None, [7], [8])], floats(2, 6)),
    Case(
        "cut_transforms",
        lambda tf, x, z: [tf.signal.rfft(x, [3]), tf.signal.irfft(z, [3])],
        floats(6),
        WAVES,
        gradient=0,
    ),
    Case("irfft", lambda tf, x: [tf.signal.irfft(x, size) for size in (None, [7], [9])], WAVES[0]),
    Case("frame", lambda tf, x: tf.signal.frame(x, 3, 2), floats(2, 8)),
    Case("frame_padded", lambda tf, x: tf.signal.frame(x, 3, 2, True, 7.0, axis=0), floats(5, 2)),
    Case("overlap_and_add", lambda tf, x: tf.signal.overlap_and_add(x, 2), floats(2, 3, 3)),
    Case("windows", _windows, floats()),
    Case(
        "kaiser_window",
        lambda tf, x: [x * tf.signal.kaiser_window(size, 3.0, x.dtype) for size in (1, 6)],
        floats(),
    ),
    *[
        Case(name, lambda tf, x, name=name: getattr(tf.math, name)(x), floats(7), tolerance=1e-4)
        for name in ("bessel_i0", "bessel_i1", "bessel_i0e", "bessel_i1e")
    ],
    Case("stft", lambda tf, x: tf.signal.stft(x, 5, 2), floats(2, 9), tolerance=1e-4),
    Case("inverse_stft", _round_trip, floats(9), tolerance=1e-4),
]
