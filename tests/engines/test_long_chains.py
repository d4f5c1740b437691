import numpy as np

import everflow as tf


def test_a_long_chain_is_cut_into_pieces_and_keeps_its_value(monkeypatch):
    from jax import lax

    cuts = []
    barrier = lax.optimization_barrier
    monkeypatch.setattr(lax, "optimization_barrier", lambda values: cuts.append(1) or barrier(values))
    monkeypatch.setenv("EVERFLOW_CACHE_MAX_BYTES", "0")

    def unrolled(x):
        for _ in range(50):
            x = x * x - 0.5
        return x

    x = tf.constant([0.1, 0.7])
    np.testing.assert_allclose(tf.function(unrolled, jit_compile=True)(x), unrolled(x), rtol=1e-5)
    assert len(cuts) == 2
