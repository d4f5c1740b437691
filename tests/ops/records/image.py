import numpy as np

from support.cases import Case, floats, ints

IMAGE = floats(5, 7, 3, low=0, high=1)
BATCH = floats(2, 6, 5, 3, low=0, high=1)
BYTES = ints(5, 7, 3, low=0, high=256, dtype=np.uint8)
CORNERS = floats(12, 2, low=0, high=0.5)
BOXES = np.concatenate([CORNERS, CORNERS + floats(12, 2, low=0.3, high=0.7, seed=1)], 1)
SCORES = floats(12, low=0, high=1)
INVALID = "InvalidArgumentError"
NO_ROWS = (floats(5, 3), "ValueError")


def with_slopes(function):
    """Adds the gradients of a function that works in float32 only, too coarse for finite differences."""

    def both(tf, *inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = function(tf, *inputs)
            total = sum(tf.reduce_sum(y * y) for y in tf.nest.flatten(outputs))
        return outputs, [tf.convert_to_tensor(g) for g in tape.gradient(total, inputs)]

    return both


def resizes(method, antialias=False):
    sizes = ([3, 11], [13, 2])
    return lambda tf, x: [tf.image.resize(x, size, method, antialias=antialias) for size in sizes]


def single(name, function, *inputs, tolerance=1e-5, **options):
    return Case(name, function, *inputs, gradient=0, tolerance=tolerance, **options)


def seeded(name, function, *inputs, **options):
    return single(name, function, *inputs, vectorizes=None, **options)


def stateless(tf, x):
    image = tf.image
    return [
        image.stateless_random_crop(x, [3, 4, 3], [1, 2]),
        *(image.stateless_random_flip_left_right(x, [i, 2]) for i in range(3)),
        image.stateless_random_flip_up_down(tf.stack([x] * 5), [1, 2]),
        image.stateless_random_brightness(x, 0.3, [1, 2]),
        image.stateless_random_contrast(x, 0.5, 2, [1, 2]),
        image.stateless_random_hue(x, 0.3, [1, 2]),
        image.stateless_random_saturation(x, 0.5, 2, [1, 2]),
    ]


def stateful(tf, x):
    image = tf.image
    return [
        image.random_crop(x, [3, 4, 3], seed=1),
        image.random_flip_left_right(x, seed=2),
        image.random_flip_up_down(tf.stack([x] * 5), seed=3),
        image.random_brightness(x, 0.3, seed=4),
        image.random_contrast(x, 0.5, 2, seed=5),
        image.random_hue(x, 0.3, seed=6),
        image.random_saturation(x, 0.5, 2, seed=7),
    ]


def windows(tf, boxes):
    sample = tf.image.stateless_sample_distorted_bounding_box
    return [
        *(sample([375, 500, 3], boxes, [i, 7], min_object_covered=i / 8) for i in range(9)),
        sample([9, 40, 1], boxes[:, :0], [1, 2], 0.1, [0.5, 3], [0.2, 0.6], 5, True),
        tf.image.sample_distorted_bounding_box([60, 50, 3], boxes, seed=3),
    ]


CASES = [
    *(
        single(f"resize {method}", with_slopes(resizes(method)), BATCH, tolerance=1e-4)
        for method in ("bilinear", "nearest", "bicubic", "lanczos3", "gaussian")
    ),
    *(
        single(f"resize {method} antialias", resizes(method, antialias=True), IMAGE)
        for method in ("bilinear", "bicubic", "lanczos5", "mitchellcubic", "area")
    ),
    single(
        "resize large",
        lambda tf, x: [
            tf.image.resize(y, [70, 61]) for y in (x, x[..., :1], tf.cast(x[..., :2], tf.float32))
        ],
        BYTES,
        tolerance=1e-3,
        bad=[NO_ROWS, (floats(0, 3, 3), INVALID)],
    ),
    single(
        "resize in proportion",
        lambda tf, x: [
            tf.image.resize(x, [10, 10], preserve_aspect_ratio=True),
            tf.image.resize_with_pad(x, 9, 4),
            tf.image.resize_with_pad(x, 3, 10, "nearest"),
        ],
        IMAGE,
    ),
    Case(
        "flips and turns",
        lambda tf, x: [
            tf.image.flip_left_right(x),
            tf.image.flip_up_down(x[0]),
            tf.image.transpose(x),
            *(tf.image.rot90(x, k) for k in (-1, 0, 1, 2)),
        ],
        BATCH,
        bad=[NO_ROWS],
    ),
    Case(
        "crops and pads",
        lambda tf, x: [
            tf.image.crop_to_bounding_box(x, 1, 2, 3, 4),
            tf.image.pad_to_bounding_box(x, 1, 2, 8, 9),
            tf.image.central_crop(x, 0.5),
            tf.image.resize_with_crop_or_pad(x, 2, 10),
            tf.image.resize_with_crop_or_pad(x[None], 8, 4),
        ],
        IMAGE,
        bad=[(floats(3, 7, 3), "ValueError"), (floats(8, 7, 3), "ValueError")],
    ),
    single(
        "convert_image_dtype",
        lambda tf, x, y: [
            *(tf.image.convert_image_dtype(x, kind) for kind in (tf.float32, tf.uint16, tf.int8, tf.int32)),
            tf.image.convert_image_dtype(y, tf.uint8),
            tf.image.convert_image_dtype(y * 3 - 1, tf.uint8, saturate=True),
            tf.image.adjust_brightness(x, 0.21),
            tf.image.rgb_to_grayscale(x),
        ],
        BYTES,
        IMAGE,
    ),
    single(
        "adjustments",
        lambda tf, x: [
            tf.image.adjust_contrast(x, 1.7),
            tf.image.adjust_gamma(x, 0.6, 2),
            *(tf.image.adjust_hue(x, delta) for delta in (-0.8, 0.3)),
            *(tf.image.adjust_saturation(x, factor) for factor in (0.4, 3)),
            tf.image.per_image_standardization(x),
        ],
        BATCH,
        bad=[(floats(2, 2, 4), INVALID)],
    ),
    single(
        "color spaces",
        lambda tf, x: [
            tf.image.rgb_to_hsv(x),
            tf.image.rgb_to_hsv(tf.round(x)),
            tf.image.hsv_to_rgb(x),
            tf.image.rgb_to_yiq(x),
            tf.image.yiq_to_rgb(x),
            tf.image.rgb_to_yuv(x),
            tf.image.yuv_to_rgb(x),
            tf.image.grayscale_to_rgb(x[..., :1]),
        ],
        IMAGE,
    ),
    Case("rgb_to_hsv", lambda tf, x: tf.image.rgb_to_hsv(x), BATCH, gradient=1, tolerance=1e-4),
    single("stateless augmentation", stateless, IMAGE, bad=[(floats(2, 7, 3), INVALID)]),
    seeded("stateful augmentation", stateful, IMAGE),
    seeded(
        "distorted boxes", windows, BOXES[None, :2] * 0.8, compiles=False, bad=[(BOXES[None] + 1, INVALID)]
    ),
    single(
        "crop_and_resize",
        with_slopes(
            lambda tf, x, boxes: tf.image.crop_and_resize(x, boxes, [1, 0, 1], [3, 4], "bilinear", 2)
        ),
        BATCH,
        BOXES[:3] * 1.3 - 0.1,
        tolerance=1e-4,
    ),
    single(
        "crop nearest", lambda tf, x: tf.image.crop_and_resize(x, BOXES[:2], [1, 0], [1, 4], "nearest"), BATCH
    ),
    single(
        "draw_bounding_boxes",
        lambda tf, x, boxes: [tf.image.draw_bounding_boxes(x, boxes, c) for c in (None, BOXES[:2])],
        BATCH,
        np.stack([BOXES * 2 - 0.5, BOXES[:, ::-1]]),
        compiles=False,
        vectorizes=False,
    ),
    single(
        "extract_patches",
        lambda tf, x: [
            tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 1, 1], [1, 1, 3, 1], padding)
            for padding in ("SAME", "VALID")
        ],
        BATCH,
    ),
    single(
        "edges",
        lambda tf, x: [tf.image.sobel_edges(x), tf.image.image_gradients(x), tf.image.total_variation(x)],
        BATCH,
    ),
    single(
        "likeness",
        lambda tf, x: [
            tf.image.psnr(x, x * x, 1.0),
            tf.image.ssim(x, x * x, 1.0, filter_size=3),
            tf.image.ssim(x, x * x, 1.0, filter_size=2, return_index_map=True),
            tf.image.ssim_multiscale(x, x * x, 1.0, (0.4, 0.6), filter_size=2),
        ],
        BATCH,
        tolerance=1e-4,
    ),
    single(
        "non_max_suppression",
        lambda tf, boxes, scores: [
            tf.image.non_max_suppression(boxes, scores, 8, 0.3),
            tf.image.non_max_suppression(boxes, tf.round(scores), 3, score_threshold=0.0),
            tf.image.non_max_suppression_with_scores(boxes, scores, 9, 0.3, 0.1, 0.5),
            tf.image.non_max_suppression_overlaps(floats(12, 12, low=0, high=1), scores, 5, 0.7),
        ],
        BOXES,
        SCORES,
        dynamic=True,
        bad=[((BOXES, SCORES[:5]), INVALID)],
    ),
    single(
        "combined_non_max_suppression",
        lambda tf, boxes, scores: [
            tf.image.combined_non_max_suppression(boxes, scores, 2, 7, 0.3),
            tf.image.combined_non_max_suppression(boxes[:, :, :1], scores, 2, 7, 0.3, 0.5, True, False),
        ],
        BOXES.reshape(2, 3, 2, 4),
        SCORES.reshape(2, 3, 2),
        compiles=False,
        vectorizes=False,
    ),
    single(
        "codecs",
        lambda tf, x: [
            tf.io.encode_jpeg(x, quality=70, density_unit="cm", x_density=5, xmp_metadata="<x/>"),
            tf.io.encode_jpeg(x[..., :1], progressive=True),
            tf.io.encode_jpeg(x, optimize_size=True, chroma_downsampling=False, quality=0),
            tf.io.extract_jpeg_shape(tf.io.encode_jpeg(x)),
            tf.io.is_jpeg(tf.io.encode_jpeg(x)),
            tf.io.is_jpeg(tf.io.encode_png(x)),
            tf.io.decode_png(tf.io.encode_png(tf.stack([x, x]))[1]),
            tf.image.stateless_random_jpeg_quality(x, 20, 90, [1, 2]),
        ],
        BYTES,
        dynamic=True,
        bad=[(BYTES[..., :2], INVALID)],
    ),
    single(
        "wav",
        lambda tf, x: [
            file := tf.audio.encode_wav(x, 8000),
            tf.audio.decode_wav(file),
            tf.audio.decode_wav(file, 3, 12),
            tf.audio.decode_wav(file, 1, 4),
        ],
        floats(9, 2),
        dynamic=True,
        bad=[(floats(9), INVALID)],
    ),
]
