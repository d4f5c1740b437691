import numpy as np
import pytest

from everflow._src.core import config
from everflow._src.kernels import convolution, host, native
from everflow._src.kernels.window import Window

from .windows import convolve, random_window, whole_numbers

SAME_3X3 = Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
PLANNERS = (convolution.forward, convolution.input_gradient, convolution.filter_gradient)


def check(rng, image_shape, filter_shape, window):
    images, filters = whole_numbers(rng, image_shape), whole_numbers(rng, filter_shape)
    gradient = whole_numbers(rng, window.output_shape(image_shape, filter_shape[-1]))
    operands = [(images, filters), (filters, gradient), (images, gradient)]
    expected = convolve(images, filters, gradient, window)
    for planner, inputs, wanted in zip(PLANNERS, operands, expected, strict=True):
        # Past the cache of plans, which are made for one vector unit.
        plan = planner.__wrapped__(image_shape, filter_shape, window)
        case = f"{planner.__name__} of {image_shape} by {filter_shape}, {window}"
        np.testing.assert_array_equal(native.run(plan, *inputs), wanted, case)


def check_random_cases(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        window, size = random_window(rng, int(rng.choice([1, 2, 2, 2, 3])))
        inputs, outputs = rng.choice([1, 2, 3, 7, 8, 16, 17, 32, 67], 2).tolist()
        groups, batch = int(rng.choice([1, 1, 1, 2, 3])), int(rng.choice([1, 3, 17]))
        check(rng, (batch, *size, inputs * groups), (*window.size, inputs, outputs * groups), window)


def test_depthwise_geometry():
    rng = np.random.default_rng(0)
    for channels in (8, 8, 16, 24, 40, 12) * 4:
        window, size = random_window(rng, 2)
        check(rng, (int(rng.choice([2, 16])), *size, channels), (*window.size, 1, channels), window)


def test_random_geometry():
    check_random_cases(150)


UNITS = {"avx2": host.VectorUnit(8, 16), "avx512": host.VectorUnit(16, 32), "neon": host.VectorUnit(4, 32)}


@pytest.mark.slow
@pytest.mark.parametrize("unit", UNITS.values(), ids=UNITS)
def test_tiles_of_other_vector_units(unit, monkeypatch):
    # LLVM splits vectors that are wider than the CPU's, so any unit's kernels run anywhere.
    monkeypatch.setattr(host, "vector_unit", lambda: unit)
    monkeypatch.setattr(native, "_library", native.Library())
    check_random_cases(40)
    check(np.random.default_rng(0), (2, 30, 30, 48), (3, 3, 48, 70), SAME_3X3)
    check(np.random.default_rng(0), (3, 9, 11, 144), (3, 3, 144, 70), SAME_3X3)  # copied into strips


@pytest.mark.parametrize(
    ("images", "filters"),
    [
        ((19, 31, 29, 3), (3, 3, 3, 32)),
        ((3, 9, 11, 136), (3, 3, 136, 70)),
        ((16, 11, 13, 50), (3, 3, 50, 37)),
        ((1, 3, 3, 640), (3, 3, 640, 200)),
        ((1, 9, 9, 1024), (3, 3, 1024, 2)),
        ((4, 24, 24, 32), (3, 3, 16, 40)),
        ((8, 40, 40, 24), (3, 3, 1, 24)),
    ],
)
@pytest.mark.parametrize("strides", [(1, 1), (2, 3)])
def test_work_of_many_tasks(images, filters, strides, monkeypatch):
    monkeypatch.setattr(config, "intra_op_threads", lambda: 3)
    check(np.random.default_rng(0), images, filters, SAME_3X3._replace(strides=strides))


@pytest.mark.parametrize(
    ("images", "filters", "padding"),
    [((0, 5, 5, 2), (3, 3, 2, 4), 1), ((2, 5, 5, 2), (3, 3, 2, 0), 1), ((2, 2, 5, 2), (3, 3, 2, 4), 0)],
)
def test_empty_arrays(images, filters, padding):
    check(np.random.default_rng(0), images, filters, SAME_3X3._replace(padding=((padding, padding),) * 2))


@pytest.mark.parametrize("planner", PLANNERS)
def test_bits_do_not_depend_on_the_thread_count(planner, monkeypatch):
    plan = planner((16, 16, 16, 24), (3, 3, 24, 40), SAME_3X3)
    inputs = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in plan.input_shapes]
    results = set()
    for threads in (1, 2, 5, 5):
        monkeypatch.setattr(config, "intra_op_threads", lambda threads=threads: threads)
        results.add(native.run(plan, *inputs).tobytes())
    assert len(results) == 1


def test_a_nan_reaches_only_the_windows_that_hold_it():
    images = np.ones((1, 7, 7, 3), np.float32)
    images[0, 6, 6, 2] = np.nan
    plan = convolution.forward(images.shape, (3, 3, 3, 5), SAME_3X3)
    expected = np.zeros((1, 7, 7, 5), bool)
    expected[0, 5:, 5:] = True
    np.testing.assert_array_equal(np.isnan(native.run(plan, images, np.ones((3, 3, 3, 5), "f"))), expected)
