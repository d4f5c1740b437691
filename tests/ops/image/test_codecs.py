import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

import everflow as tf
from everflow._src.ops.image import jpeg, png
from support.mutations import mutations

pytestmark = pytest.mark.filterwarnings("error")

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (37, 42, 4), np.uint8)


def saved(kind, mode="RGB", pixels=PIXELS, frames=1, **options):
    first, *rest = (Image.fromarray(np.roll(pixels, i, 0)).convert(mode) for i in range(frames))
    file = io.BytesIO()
    first.save(file, kind, **options, **({"save_all": True, "append_images": rest} if rest else {}))
    return file.getvalue()


def png_of(width, height, depth, color, rows, *extra, interlace=0):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, color, 0, 0, interlace)
    chunks = [header, *extra, b"IDAT" + zlib.compress(rows), b"IEND"]
    return png.MAGIC + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def random_png(depth, color, samples, *extra):
    """Five rows of six pixels, one row with each filter."""
    rows = b"".join(bytes([i]) + RANDOM.bytes(-(-6 * samples * depth // 8)) for i in range(5))
    return png_of(6, 5, depth, color, rows, *extra)


def turned_chroma(data):
    """A square 4:2:2 JPEG declared as 4:4:0, which Pillow cannot write."""
    place = data.index(b"\xff\xc0") + 11
    return data[:place] + b"\x12" + data[place + 1 :]


JPEGS = {
    "420": saved("JPEG"),
    "422": saved("JPEG", subsampling=1),
    "440": turned_chroma(saved("JPEG", pixels=PIXELS[:32, :32], subsampling=1)),
    "444": saved("JPEG", subsampling=0),
    "narrow": saved("JPEG", pixels=PIXELS[:9, :4]),
    "odd": saved("JPEG", pixels=PIXELS[:20, :5]),
    "progressive": saved("JPEG", progressive=True),
    "gray": saved("JPEG", "L"),
    "cmyk": saved("JPEG", "CMYK"),
    "rgb": saved("JPEG", keep_rgb=True),
}
OTHERS = {
    **{
        f"png {color} {depth}": random_png(depth, color, samples)
        for color, samples in ((0, 1), (2, 3), (4, 2), (6, 4))
        for depth in (8, 16)
    },
    "png palette": random_png(4, 3, 1, b"PLTE" + RANDOM.bytes(48)),
    "png palette alpha": random_png(8, 3, 1, b"PLTE" + RANDOM.bytes(768), b"tRNS" + RANDOM.bytes(100)),
    "png key": png_of(2, 1, 8, 2, bytes([0, 1, 2, 3, 1, 2, 4]), b"tRNS\0\1\0\2\0\3"),
    "png 2 bits": random_png(2, 0, 1, b"tRNS\0\1"),
    "png interlaced": png_of(2, 2, 8, 0, bytes([0, 1, 0, 2, 0, 3, 4]), interlace=1),
    "gif": saved("GIF"),
    "gif frames": saved("GIF", "RGBA", PIXELS & 0xC0, frames=3),
    **{f"bmp {mode}": saved("BMP", mode) for mode in ("L", "RGB", "RGBA")},
    "webp": saved("WEBP"),
    "webp alpha": saved("WEBP", "RGBA", lossless=True, exact=True),
    "webp frames": saved("WEBP", frames=2),
}
FILES = {**JPEGS, **OTHERS}
WEBPS = ["webp", "webp alpha"]


def outcomes(tf, calls):
    results = []
    for function, data, options in calls:
        try:
            results.append(getattr(tf.io, function)(data, **options).numpy())
        except tf.errors.InvalidArgumentError:
            results.append(None)
    return results


def assert_as_tensorflow(oracle, calls):
    pairs = zip(calls, outcomes(tf, calls), oracle.run(outcomes, calls), strict=True)
    different = [
        (function, options, np.shape(got), np.shape(want))
        for (function, _, options), got, want in pairs
        if not np.array_equal(got, want) or np.asarray(got).dtype != np.asarray(want).dtype
    ]
    assert not different, str(different)


@pytest.mark.parametrize("name", JPEGS)
def test_jpeg_pixels_are_tensorflows(oracle, name):
    repeated, accurate = {"fancy_upscaling": False}, {"dct_method": "INTEGER_ACCURATE"}
    choices = [{}, {"channels": 1}, repeated, accurate, repeated | accurate]
    calls = [("decode_jpeg", JPEGS[name], {"ratio": r, **choice}) for r in (1, 2, 4, 8) for choice in choices]
    calls += [("decode_jpeg", JPEGS[name][:-20], {})]
    # TensorFlow smooths no chroma across the sides of a window, so this one is as wide as the image.
    width = int(tf.io.extract_jpeg_shape(JPEGS[name])[1])
    calls += [("decode_and_crop_jpeg", JPEGS[name], {"crop_window": [2, 0, n, width]}) for n in (50, 5)]
    assert_as_tensorflow(oracle, calls)


@pytest.mark.parametrize("name", ["420", *(name for name in OTHERS if not name.startswith("webp"))])
def test_every_format_decodes_as_in_tensorflow(oracle, name):
    choices = [{}, {"channels": 3}, {"expand_animations": False}, {"dtype": tf.uint16}, {"dtype": tf.float32}]
    if not name.startswith("bmp"):  # TensorFlow refuses one channel even for a gray file
        choices.append({"channels": 1})
    if name != "png palette":  # TensorFlow's "opaque" is 15 for a palette of 4 bits
        choices.append({"channels": 4})
    calls = [("decode_image", FILES[name], choice) for choice in choices]
    calls += [(f"decode_{kind}", FILES[name], {}) for kind in ("jpeg", "png", "gif", "bmp")]
    assert_as_tensorflow(oracle, calls)


def test_webp_decodes_as_in_tensorflow(oracle):
    # TensorFlow refuses the other options, and corrupts its heap on our animation.
    assert_as_tensorflow(
        oracle, [(f, FILES[name], {}) for f in ("decode_image", "decode_webp") for name in WEBPS]
    )


def test_webp_takes_every_option():
    data = FILES["webp alpha"]
    np.testing.assert_array_equal(tf.io.decode_webp(data), PIXELS[None])
    np.testing.assert_array_equal(tf.io.decode_jpeg(data, channels=3), PIXELS[..., :3])
    frames = tf.io.decode_webp(FILES["webp frames"])
    np.testing.assert_array_equal(
        tf.io.decode_image(FILES["webp frames"], expand_animations=False), frames[0]
    )


def test_a_window_is_that_part_of_the_whole_jpeg():
    window = tf.io.decode_and_crop_jpeg(JPEGS["420"], [3, 17, 9, 6])
    np.testing.assert_array_equal(window, tf.io.decode_jpeg(JPEGS["420"])[3:12, 17:23])


@pytest.mark.parametrize("name", ["420", "422", "440", "odd"])
def test_chroma_is_smoothed_by_default(name):
    # Flat blocks come out of both DCTs the same, which leaves only the smoothing to differ.
    flat = (
        PIXELS[:2, :2]
        .repeat(16, 0)
        .repeat(16, 1)[: 21 if name == "odd" else 32, : 19 if name == "odd" else 32]
    )
    data = saved("JPEG", pixels=flat, subsampling=1 if name in ("422", "440") else 2, qtables=[[8] * 64] * 2)
    data = turned_chroma(data) if name == "440" else data
    np.testing.assert_array_equal(tf.io.decode_jpeg(data), Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_is_lossless(dtype, channels):
    image = np.random.default_rng(1).integers(0, np.iinfo(dtype).max, (9, 7, channels), dtype)
    np.testing.assert_array_equal(tf.io.decode_png(tf.io.encode_png(image), dtype=dtype), image, strict=True)


@pytest.mark.parametrize("name", FILES)
def test_a_cut_file_is_refused_whatever_pillow_is_set_to(name, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = FILES[name]
    for length in np.linspace(12, len(data) - 3, 12, dtype=int):
        with pytest.raises(tf.errors.InvalidArgumentError, match="truncated"):
            tf.io.decode_image(data[:length])


@pytest.mark.parametrize(("marker", "tolerance"), [(b"\xff\xc0", 8), (b"\xff\xd9", 0)])
def test_stray_bytes_in_a_jpeg_are_passed_over(marker, tolerance):
    flawed = JPEGS["420"].replace(marker, bytes(20) + marker, 1)
    got, clean = (tf.io.decode_jpeg(data).numpy().astype(int) for data in (flawed, JPEGS["420"]))
    assert abs(got - clean).max() <= tolerance


def test_a_cut_jpeg_is_recovered_on_request():
    recovered = tf.io.decode_jpeg(JPEGS["444"][:-400], try_recover_truncated=True).numpy()
    np.testing.assert_array_equal(recovered[:16], tf.io.decode_jpeg(JPEGS["444"])[:16])
    assert (recovered[-1, -1] == 128).all()


def test_added_alpha_is_opaque_at_every_depth():
    assert (tf.io.decode_png(OTHERS["png palette"], 4).numpy()[..., 3] == 255).all()


def test_a_png_with_rows_missing_or_altered_is_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="truncated"):
        tf.io.decode_png(png_of(2, 3, 8, 0, bytes(6)))
    data = bytearray(OTHERS["png 2 8"])
    data[50] ^= 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="IDAT chunk fails its checksum"):
        tf.io.decode_png(bytes(data))


def patched(data, place, replacement):
    return data[:place] + replacement + data[place + len(replacement) :]


@pytest.mark.parametrize(
    "data",
    [
        png_of(20000, 20000, 8, 0, b""),
        patched(JPEGS["420"], JPEGS["420"].index(b"\xff\xc0") + 5, b"\xf0\x00\xf0\x00"),
        patched(OTHERS["bmp RGB"], 18, struct.pack("<ii", 20000, -20000)),
        patched(OTHERS["webp frames"], 24, b"\xff\xff\x00\xff\xff\x00"),
        b"GIF89a" + bytes(7) + (b"," + struct.pack("<4HB", 0, 0, 9000, 9000, 0) + b"\2\0") * 2 + b";",
    ],
    ids=["png", "jpeg", "bmp", "webp", "gif"],
)
def test_too_many_pixels_are_refused_from_the_header(data):
    with pytest.raises(tf.errors.InvalidArgumentError, match="limit of 134217728 pixels"):
        tf.io.decode_image(data)


def test_too_many_scans_are_refused():
    data = JPEGS["progressive"]
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    with pytest.raises(tf.errors.InvalidArgumentError, match="scans, more than the limit"):
        tf.io.decode_jpeg(data[:-2] + last_scan * jpeg.MAX_SCANS + data[-2:])


def test_what_is_unsupported_is_named():
    with pytest.raises(tf.errors.InvalidArgumentError, match="Unknown image file format"):
        tf.io.decode_image(saved("TIFF"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="acceptable_fraction"):
        tf.io.decode_jpeg(JPEGS["420"][:-50], acceptable_fraction=0.5)


@pytest.mark.parametrize("name", [*FILES, "wav"])
def test_mutated_files_decode_or_are_refused(name):
    original = FILES.get(name) or tf.audio.encode_wav(np.zeros((9, 2), np.float32), 8000).numpy()
    decode = tf.io.decode_image if name in FILES else lambda data: tf.audio.decode_wav(data).audio
    in_the_header = (head + original[48:] for head in mutations(original[:48], 30))
    for data in (*mutations(original, 50), *in_the_header):
        try:
            assert decode(data).shape.rank in (2, 3, 4)
        except tf.errors.InvalidArgumentError as error:
            assert len(error.message) > len("DecodeImage: ")
