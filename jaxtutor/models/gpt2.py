"""Where GPT-2's settings and tensors go in our Transformer."""

from collections.abc import Mapping
from typing import Any

import jax

from jaxtutor.models.transformer import TransformerConfig


def exact_gelu(x: jax.Array) -> jax.Array:
    return jax.nn.gelu(x, approximate=False)


_ACTIVATIONS = {
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "gelu": exact_gelu,
    "relu": jax.nn.relu,
}

# Options that change the result, each with the only value that is implemented.
_ASSUMED = {
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
    "tie_word_embeddings": True,
}

_NORMS = {"attention.norm": "ln_1", "mlp.norm": "ln_2"}
_LINEARS = {
    "attention.qkv": "attn.c_attn",
    "attention.out": "attn.c_proj",
    "mlp.up": "mlp.c_fc",
    "mlp.down": "mlp.c_proj",
}


def read_config(options: Mapping[str, Any]) -> TransformerConfig:
    """Our configuration, from a `config.json`. What it leaves out is as in GPT-2 small."""
    for name, value in _ASSUMED.items():
        if options.get(name, value) != value:
            raise ValueError(
                f"config.json sets {name} to {options[name]}, which is not implemented."
            )
    activation = options.get("activation_function", "gelu_new")
    if activation not in _ACTIVATIONS:
        raise ValueError(f"config.json asks for {activation!r}. Implemented: {[*_ACTIVATIONS]}.")
    return TransformerConfig(
        vocab=options.get("vocab_size", 50257),
        context=options.get("n_positions", 1024),
        layers=options.get("n_layer", 12),
        heads=options.get("n_head", 12),
        width=options.get("n_embd", 768),
        hidden=options.get("n_inner"),
        eps=options.get("layer_norm_epsilon", 1e-5),
        activation=_ACTIVATIONS[activation],
    )


def tensor_names(config: TransformerConfig) -> dict[str, str]:
    """For each of our paths, the checkpoint's name."""
    names = {
        "embedding": "wte.weight",
        "embed.position_table": "wpe.weight",
        "norm.scale": "ln_f.weight",
        "norm.bias": "ln_f.bias",
    }
    for i in range(config.layers):
        for ours, theirs in (_NORMS | _LINEARS).items():
            weight = "scale" if ours in _NORMS else "weight"
            names[f"blocks.{i}.{ours}.{weight}"] = f"h.{i}.{theirs}.weight"
            names[f"blocks.{i}.{ours}.bias"] = f"h.{i}.{theirs}.bias"
    return names
