"""Runs one function on the accelerator and on the CPU, and compares the results."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxtutor as jt

# The largest relative error that each kind of arithmetic may have. By default, a GPU rounds the
# inputs of a float32 product to 11 bits, and a TPU rounds them to 8 bits, like bfloat16.
FLOAT32 = 1e-4
ROUNDED = 4e-2

_SIZES = {"vocab": 257, "context": 128, "layers": 2, "heads": 4, "width": 128}
_FAMILIES = {
    "small": _SIZES | {"context": 16, "layers": 1, "heads": 2, "width": 32},
    "gpt2": _SIZES,
    "modern": _SIZES
    | {"norm": "rms", "gated": True, "kv_heads": 2, "rope_base": 100.0, "bias": False}
    | {"window": (None, 24), "tied": False, "logit_cap": 5.0, "score_multiplier": 0.25},
}


def random_model(family, **options):
    """Returns a model of NumPy arrays, so large that attention is far from an even mean."""
    config = jt.TransformerConfig(**_FAMILIES[family] | options)
    shapes = jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))
    rng = np.random.default_rng(0)

    def draw(keys, weight):
        mean = 1 if jax.tree_util.keystr(keys).endswith("scale") else 0
        return rng.normal(mean, weight.shape[-1] ** -0.5, weight.shape).astype(np.float32)

    return jax.tree.map_with_path(draw, shapes)


def random_batch(model, padded=False):
    """Returns a batch for the default loss. Padding goes on the left, as `jt.pad` puts it."""
    config = model.config
    tokens = np.random.default_rng(1).integers(config.vocab, size=(4, config.context + 1))
    batch = {"tokens": tokens.astype(np.int32), "scored": np.ones((4, config.context), bool)}
    if padded:
        padding = np.array([0, 1, 5, config.context - 3])
        is_real = np.arange(config.context + 1) >= padding[:, None]
        batch |= {"padding_mask": is_real, "scored": is_real[:, :-1]}
    return batch


def on_cpu(function, *args):
    return jax.device_get(jax.jit(function)(*jax.device_put(args, jax.devices("cpu")[0])))


def on_accelerator(function, *args, precision=None):
    with jax.default_matmul_precision(precision):
        result = jax.jit(function)(*jax.device_put(args, jax.devices()[0]))
    assert all(array.devices() == {jax.devices()[0]} for array in jax.tree.leaves(result))
    return jax.device_get(result)


def in_dtype(tree, dtype):
    return jax.tree.map(lambda weight: jnp.asarray(weight, dtype), tree)


def assert_close(label, found, expected, tolerance):
    """Prints the largest relative error of any array in a tree, and fails if it is too large."""
    errors = []
    for array, right in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert np.shape(array) == np.shape(right)
        difference = np.asarray(array, np.float64) - right
        errors.append(np.linalg.norm(difference) / np.linalg.norm(right))
    error = np.max(errors)
    print(f"{label}: off by {error:.1e}")
    assert error < tolerance, f"{label} may be off by only {tolerance}"
