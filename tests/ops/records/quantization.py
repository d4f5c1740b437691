import numpy as np

from support.cases import Case, floats, ints

X = floats(4, 5, 3, low=-3, high=5)
LOWS, HIGHS = np.float32([-2.1, 0.5, 0]), np.float32([3.3, 4, 0])
SLOW_TO_COMPILE = True
INVALID = "InvalidArgumentError"


def rounding(name, function, *inputs, **options):
    """Its gradient is by definition not the slope, so it is an output, to compare with TensorFlow's."""

    def both(tf, *tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            y = function(tf.quantization, *tensors)
            total = tf.sin(y)
        return y, tape.gradient(total, tensors, unconnected_gradients="zero")

    return Case(name, both, *inputs, gradient=0, vectorizes=False, **options)


def there_and_back(dtype, mode, low, high, axis=None, narrow_range=False):
    def function(tf, x, low, high):
        options = {"mode": mode, "axis": axis, "narrow_range": narrow_range}
        levels, low, high = tf.quantization.quantize(x, low, high, tf.as_dtype(dtype), **options)
        assert levels.dtype.name == dtype
        return (
            tf.bitcast(levels, tf.as_dtype(dtype[1:])),
            low,
            high,
            tf.quantization.dequantize(levels, low, high, **options),
        )

    inputs = X, np.float32(low), np.float32(high)
    return Case(f"{dtype}_{mode}_{axis}", function, *inputs, gradient=0, compiles=False, vectorizes=False)


def _concat(tf, first, second):
    parts = [tf.bitcast(part, tf.quint8) for part in (first, second)]
    joined, low, high = tf.quantization.quantized_concat(1, parts, [-1.0, 0.5], [2.0, 7.0])
    return tf.bitcast(joined, tf.uint8), low, high


def _through(*names):
    def function(tf, x):
        return [tf.cast(tf.cast(x, name), x.dtype) for name in names]

    return function


def _constants(tf, x):
    narrow = [tf.constant(np.array([1.5, -2], "float8_e4m3fn")), tf.constant(np.array(0.25, "float8_e5m2"))]
    return [x + tf.cast(value, x.dtype) for value in narrow], tf.cast(
        tf.constant(np.array(-3, "int4")), tf.int32
    )


CASES = [
    rounding("fake_args", lambda q, x: q.fake_quant_with_min_max_args(x, -2.1, 3.3, 4, True), X),
    rounding(
        "fake_vars",
        lambda q, *inputs: q.fake_quant_with_min_max_vars(*inputs, 5),
        X,
        LOWS[0],
        HIGHS[0],
        bad=[((X, LOWS, HIGHS), INVALID)],
    ),
    rounding(
        "fake_channels",
        lambda q, *inputs: q.fake_quant_with_min_max_vars_per_channel(*inputs),
        X,
        LOWS,
        HIGHS,
    ),
    rounding("round_trip_own_range", lambda q, x: q.quantize_and_dequantize(x, 0, 0, num_bits=4), X),
    rounding(
        "round_trip_unsigned",
        lambda q, *inputs: q.quantize_and_dequantize_v2(*inputs, False, 3, True, "HALF_UP"),
        X,
        LOWS[0],
        HIGHS[0],
        bad=[((X, HIGHS[0], LOWS[0]), INVALID)],
    ),
    rounding(
        "round_trip_channels",
        lambda q, *inputs: q.quantize_and_dequantize(*inputs, narrow_range=True, axis=-1),
        X,
        LOWS * 2,
        HIGHS,
    ),
    *[
        there_and_back(dtype, mode, -2.1, 3.3)
        for dtype in ("qint8", "quint8", "qint16")
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
    ],
    there_and_back("quint16", "MIN_COMBINED", LOWS, HIGHS, 2),
    there_and_back("qint8", "SCALED", LOWS, HIGHS, -1, True),
    Case(
        "quantized_concat",
        _concat,
        *(ints(2, n, low=0, high=256, dtype=np.uint8) for n in (3, 4)),
        compiles=False,
        vectorizes=False,
    ),
    Case("float8_casts", _through("float8_e4m3fn", "float8_e5m2"), X * 40, gradient=0),
    Case("int4_casts", _through("int4", "uint4"), ints(9, low=-20, high=20)),
    Case("narrow_constants", _constants, floats(2), gradient=0),
]
