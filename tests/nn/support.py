import jax
import jax.numpy as jnp
import numpy as np

import jaxtutor as jt

KEY = jax.random.key(0)


@jax.jit
def call(model, *args, **kwargs):
    return model(*args, **kwargs)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def randomised(build, seed=0):
    """Returns what `build` makes, with random numbers in every array, biases and norms included."""
    rng = np.random.default_rng(seed)

    def draw(leaf):
        return jnp.asarray(0.6 * rng.normal(size=leaf.shape).astype(leaf.dtype))

    return jax.tree.map(draw, jax.eval_shape(build))


def lively_transformer(**sizes):
    """Returns a random transformer whose next token depends on the text, and not on a bias."""
    config = jt.TransformerConfig(context=8, layers=2, heads=2, bias=False, tied=False, **sizes)
    model = randomised(lambda: jt.Transformer.init(config, KEY))
    return jt.select(model, "**.scale").apply(jnp.ones_like)
