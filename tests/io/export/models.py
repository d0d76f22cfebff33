"""A tiny model of each family, with large random weights."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.io.config_options import exact_gelu
from jaxtutor.surgery.lora_layer import LoRA

IDS = [3, 0, 11, 7, 3, 25, 1, 1, 8, 30]
KEY = jax.random.key(0)
SIZES = {"vocab": 31, "context": 32, "layers": 2, "heads": 4, "width": 16}
LLAMA = {"norm": "rms", "gated": True, "bias": (), "activation": jax.nn.silu, "hidden": 24}
LLAMA |= {"kv_heads": 2, "rope_base": 50.0, "tied": False, "eps": 1e-3}
GEMMA = LLAMA | {"norm_offset": 1.0, "embed_multiplier": 4.0, "activation": jax.nn.gelu}
GEMMA |= {"head_dim": 6, "tied": True}
GEMMA2 = GEMMA | {"out_norms": True, "window": (3, None), "score_multiplier": 3**-0.5}
YARN = {"rope_stretch": 4.0, "rope_yarn": nn.YaRN(8, beta_fast=1.2, beta_slow=0.3)}

OPTIONS = {
    "gpt2": {"end_tokens": (2,)},
    "gpt_neox": {"rope_base": 20.0, "rope_fraction": 0.5, "parallel": True, "tied": False}
    | {"activation": exact_gelu, "hidden": 24},
    "llama": LLAMA | {"rope_stretch": 8.0, "rope_band": (4.0, 16.0), "end_tokens": (2, 5)},
    "mistral": LLAMA | {"window": (3, 3), "bias": False, "rope_stretch": 2.0},
    "qwen2": LLAMA | {"bias": ("qkv",), "window": (None, 4), "tied": True},
    "qwen3": LLAMA | YARN | {"qk_norm": True, "head_dim": 6},
    "gemma": GEMMA,
    "gemma2": GEMMA2 | {"score_cap": 1.5, "logit_cap": 3.0},
    "gemma3_text": GEMMA2
    | {"qk_norm": True, "rope_stretch": 8.0, "local_rope_base": 5.0, "local_rope_stretch": 2.0},
    "mixtral": LLAMA | {"bias": False, "experts": 3, "renormalise_experts": True},
    "qwen3_moe": LLAMA
    | {"qk_norm": True, "experts": 4, "expert_hidden": 8, "dense_layers": (0,)}
    | {"renormalise_experts": False},
}


def built(**options):
    """Returns a model with these options. NumPy draws its weights, so nothing is compiled."""
    config = jt.TransformerConfig(**SIZES | options)
    shapes = jax.eval_shape(lambda: jt.Transformer.init(config, KEY))
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: jnp.asarray(_normal(rng, leaf.shape)), shapes)


@functools.cache
def tiny(family):
    return built(**OPTIONS[family])


def trained(model):
    """Returns the model with random numbers in each adapter's `up`, which starts as zeros."""
    rng = np.random.default_rng(1)

    def randomise(adapter):
        return dataclasses.replace(adapter, up=jnp.asarray(_normal(rng, adapter.up.shape)))

    return jt.select(model, LoRA).apply(randomise)


def logits(model):
    return np.asarray(jax.jit(lambda model: model(np.array(IDS)))(model))


def _normal(rng, shape):
    return rng.normal(0, 0.4, shape).astype(np.float32)
