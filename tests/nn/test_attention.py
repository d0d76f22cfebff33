import jax.numpy as jnp
import numpy as np

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.support import close

TOKENS = jnp.array([3, 0, 41, 0, 5, 9])


def test_rope_is_a_complex_rotation():
    x = np.random.default_rng(0).normal(size=(5, 1, 4))
    turned = (x[..., :2] + 1j * x[..., 2:]) * np.exp(1j * np.arange(5)[:, None, None] * [1, 0.1])
    rope = fx.Provide(nn.RoPE(base=100.0), {"positions": jnp.arange(5)})
    close(rope(jnp.asarray(x)), np.concatenate([turned.real, turned.imag], -1))


def test_a_window_hides_older_keys(modern):
    _, acts = jt.capture(modern, "blocks.0.attention.pattern")(TOKENS)
    seen = acts["blocks.0.attention.pattern"][0] > 0
    np.testing.assert_array_equal(seen, np.tri(6) - np.tri(6, k=-3))
