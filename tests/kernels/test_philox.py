import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from everflow._src.kernels import distributions, philox

NEAR_CARRY = philox.Stream(0xFEDCBA9876543210, 2**64 - 3, 2**64 - 1)


def compiled(sample, stream):
    with jax.enable_x64(True):
        return np.asarray(
            jax.jit(lambda parts: sample(jnp, philox.Stream(*parts)))(np.array(stream, np.uint64))
        )


def test_stateless_seed_gives_tensorflows_words():
    words = philox.words(np, philox.scrambled(1, 2), 4)
    assert words.tolist() == [0x41EC0A2C, 0x679894F1, 0xEBFF843E, 0x16148793]


def test_short_and_long_draws_agree_across_the_counters_carry():
    long = philox.words(np, NEAR_CARRY, 1000)
    assert philox.words(np, NEAR_CARRY, 21).tolist() == long[:21].tolist()
    assert philox.words(np, philox.Stream(NEAR_CARRY.key, 0, 0), 4).tolist() == long[12:16].tolist()


def test_word_stream_resumes_from_its_state():
    whole = philox.WordStream(7, 8).take(200)
    reader = philox.WordStream(7, 8)
    start = reader.take(7)
    rest = philox.WordStream(*reader.state).take(193)
    assert [*start, *rest] == whole.tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sample", [distributions.uniform, distributions.normal])
def test_a_draw_made_in_pieces_is_one_stream(sample, dtype):
    dtype, skipped = np.dtype(dtype), philox.CHUNK_BLOCKS - 1
    start = skipped * 16 // dtype.itemsize
    values = sample(np, NEAR_CARRY, start + 21, dtype)
    np.testing.assert_array_equal(values[start:], sample(np, NEAR_CARRY.skip(skipped), 21, dtype))


SAMPLERS = {
    "uniform bfloat16": lambda xp, s: distributions.uniform(xp, s, 99, np.dtype(ml_dtypes.bfloat16)),
    "uniform float64": lambda xp, s: distributions.uniform(xp, s, 99, np.dtype(np.float64)),
    "normal": lambda xp, s: distributions.normal(xp, s, 9999, np.dtype(np.float32)),
    "truncated": lambda xp, s: distributions.truncated_normal(xp, s, 999, np.dtype(np.float32)),
    "bounded": lambda xp, s: distributions.bounded_integers(xp, s, 99, xp.asarray(-(2**63)), xp.asarray(5)),
    "permutation": lambda xp, s: distributions.permutation(xp, s, 99),
    "categorical": lambda xp, s: distributions.categorical(
        xp, s, xp.asarray([[0, -np.inf, 1], [3, 2, 1]]), 2000
    ),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_xla_draws_the_same_values(name):
    sample = SAMPLERS[name]
    np.testing.assert_array_equal(compiled(sample, NEAR_CARRY), sample(np, NEAR_CARRY))
