"""A transformer, written again in Linen under other names, is matched with ours."""

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.explorer.diagram.colouring.painting import paint

TOKENS = np.array([3, 1, 4, 1, 5])


class SelfAttention(linen.Module):
    mistake: str

    @linen.compact
    def __call__(self, x):
        q, k, v = jnp.unstack(linen.Dense(48, name="c_attn")(x).reshape(-1, 3, 4, 4), axis=1)
        scale = 1.0 if self.mistake == "scale" else 0.5
        y = jax.nn.dot_product_attention(q, k, v, scale=scale, is_causal=True)
        return linen.Dense(16, name="c_proj")(y.reshape(-1, 16))


class Layer(linen.Module):
    mistake: str

    @linen.compact
    def __call__(self, x):
        x = x + SelfAttention(self.mistake, name="attn")(linen.LayerNorm(1e-5, name="ln_1")(x))
        y = linen.Dense(64, name="c_fc")(linen.LayerNorm(1e-5, name="ln_2")(x))
        y = linen.Dense(16, name="c_proj")(jax.nn.gelu(y, approximate=self.mistake != "gelu"))
        return y if self.mistake == "residual" else x + y


class Port(linen.Module):
    mistake: str

    @linen.compact
    def __call__(self, tokens):
        table = linen.Embed(50, 16, name="wte")
        x = table(tokens) + linen.Embed(8, 16, name="wpe")(jnp.arange(len(tokens)))
        for index in range(3):
            x = Layer(self.mistake if index == 1 else "", name=f"h_{index}")(x)
        return table.attend(linen.LayerNorm(1e-5, name="ln_f")(x))


def ported_weights(model):
    def dense(layer):
        bias = layer.bias.reshape(-1)
        return {"kernel": layer.weight.reshape(len(bias), -1).T, "bias": bias}

    def norm(layer):
        return {"scale": layer.scale, "bias": layer.bias}

    weights = {
        "wte": {"embedding": model.embedding},
        "wpe": {"embedding": model.embed.position_table},
        "ln_f": norm(model.norm),
    }
    for index, block in enumerate(model.blocks):
        attention, mlp = block.attention, block.mlp
        weights[f"h_{index}"] = {
            "attn": {"c_attn": dense(attention.qkv), "c_proj": dense(attention.out)},
            "ln_1": norm(attention.norm),
            "ln_2": norm(mlp.norm),
            "c_fc": dense(mlp.up),
            "c_proj": dense(mlp.down),
        }
    return {"params": weights}


@pytest.mark.parametrize(
    ("mistake", "in_port", "in_ours"),
    [
        ("", None, None),
        ("scale", "h_1.attn.c_proj", "blocks.1.attention.out"),
        ("gelu", "h_1.c_proj", "blocks.1.mlp.down"),
        ("residual", "h_1", "blocks.1"),
    ],
)
def test_the_first_layer_after_the_mistake_is_marked(model, mistake, in_port, in_ours):
    port = Port(mistake).apply, ported_weights(model)
    opened = ["blocks.1.attention", "blocks.1.mlp"]
    assert next(iter(paint(port, model, TOKENS, opened=opened).remarks), None) == in_ours
    assert next(iter(paint(model, *port, TOKENS, opened=["h_1.attn"]).remarks), None) == in_port
