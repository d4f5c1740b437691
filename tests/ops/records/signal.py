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


def _cosine_transforms(tf, x):
    options = [(1, None), *[(kind, norm) for kind in (2, 3, 4) for norm in (None, "ortho")]]
    resized = [tf.signal.dct(x, n=3), tf.signal.idct(x, n=7)]
    return [tf.signal.dct(x, kind, norm=norm) for kind, norm in options] + resized


def _lapped_transforms(tf, x):
    plain = tf.signal.mdct(x, 8, None, pad_end=True)
    windowed = tf.signal.mdct(x, 4, tf.signal.kaiser_bessel_derived_window, norm="ortho")
    return [
        plain,
        windowed,
        tf.signal.inverse_mdct(tf.signal.mdct(x, 8)),
        tf.signal.inverse_mdct(tf.signal.mdct(x, 4), None, "ortho"),
    ]


def _cepstrum(tf, x):
    weights = tf.signal.linear_to_mel_weight_matrix(3, 9, 8000, 0.0, 3500.0, x.dtype)
    return [weights, tf.signal.mfccs_from_log_mel_spectrograms(x @ weights)]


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
    Case(
        "rfft2d",
        lambda tf, x: [tf.signal.rfft2d(x), tf.signal.rfft2d(x, [4, 5])],
        floats(2, 3, 4),
        tolerance=1e-4,
    ),
    Case(
        "irfft2d", lambda tf, x: [tf.signal.irfft2d(x), tf.signal.irfft2d(x, [4, 7])], WAVES, tolerance=1e-4
    ),
    # TensorFlow has no gradients for these.
    Case(
        "real_3d",
        lambda tf, x: [tf.signal.rfft3d(x, [3, 2, 5]), tf.signal.irfft3d(tf.signal.rfft3d(x))],
        floats(2, 3, 4),
        gradient=0,
        tolerance=1e-4,
    ),
    Case(
        "fftshift",
        lambda tf, x: [
            shift(x, axes) for shift in (tf.signal.fftshift, tf.signal.ifftshift) for axes in (None, -1, (0,))
        ],
        floats(3, 5),
    ),
    Case("dct", _cosine_transforms, floats(2, 5), gradient=1, tolerance=1e-4),
    Case("mdct", _lapped_transforms, floats(2, 14), gradient=1, tolerance=1e-4),
    Case("mel_cepstrum", _cepstrum, floats(2, 9), gradient=1, tolerance=1e-4),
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
