"""One block of a transformer, and how a configuration turns into its layers."""

from collections.abc import Callable
from typing import Self

import jax
from jaxtyping import Array, Float

from jaxtutor import nn
from jaxtutor.effects import Ask
from jaxtutor.transformer.config import TransformerConfig

Sizes = dict[str, int]
MakeLinear = Callable[[Sizes, Sizes, str], nn.Linear]


class Block(nn.Layer):
    """Positions exchange information, then each one works on what it has."""

    supports_kv_cache = True

    attention: nn.Layer
    mlp: nn.Layer

    @classmethod
    def init(cls, config: TransformerConfig, key: Array, window: int | None = None) -> Self:
        keys = iter(jax.random.split(key, 7))

        def linear(inputs: Sizes, outputs: Sizes, part: str) -> nn.Linear:
            # Every block adds twice to the residual stream. Smaller outputs keep the sum in scale.
            std = 0.02 / (2 * config.layers) ** 0.5 if "width" in outputs else 0.02
            return nn.Linear.init(inputs, outputs, next(keys), bias=config._has_bias(part), std=std)

        attention = _attention(config, linear, window)
        return cls(nn.Residual(attention), nn.Residual(_mlp(config, linear)))

    def __call__(self, x: Float[Array, "*batch seq width"]) -> Float[Array, "*batch seq width"]:
        return self.mlp(self.attention(x))


class ParallelBlock(Block):
    """Attention and the MLP read the same input, and both add to it."""

    supports_kv_cache = True

    def __call__(self, x: Float[Array, "*batch seq width"]) -> Float[Array, "*batch seq width"]:
        # Each is a Residual, as in a Block, so that a path means the same in every family.
        return self.attention(x) + (self.mlp(x) - x)


def new_norm(config: TransformerConfig) -> nn.Layer:
    if config.norm == "rms":
        return nn.RMSNorm.init(config.width, eps=config.eps, offset=config.norm_offset)
    return nn.LayerNorm.init(config.width, bias=config._has_bias("norm"), eps=config.eps)


def _attention(config: TransformerConfig, linear: MakeLinear, window: int | None) -> nn.Attention:
    width = {"width": config.width}
    heads = {"head": config.heads, "dim": config.head_dim or config.width // config.heads}
    qkv: nn.Layer
    if config.kv_heads is None:
        qkv = linear(width, {"part": 3, **heads}, "qkv")
    else:
        shared = heads | {"head": config.kv_heads}
        qkv = nn.QKV(*(linear(width, outputs, "qkv") for outputs in (heads, shared, shared)))
    return nn.Attention(
        norm=new_norm(config),
        qkv=qkv,
        queries=_rope(config),
        keys=_rope(config),
        cache=nn.Identity(),
        scores=nn.SoftCap(config.score_cap) if config.score_cap else nn.Identity(),
        mask=nn.Window(Ask("mask"), window) if window else Ask("mask"),
        pattern=nn.Softmax(),
        heads=nn.Identity(),
        out=linear(heads, width, "out"),
        out_norm=new_norm(config) if config.out_norms else None,
        dropout=nn.Dropout(config.dropout),
        multiplier=config.score_multiplier,
    )


def _rope(config: TransformerConfig) -> nn.Layer:
    if config.rope_base is None:
        return nn.Identity()
    settings = config.rope_fraction, config.rope_stretch, config.rope_band
    return nn.RoPE(Ask("positions"), config.rope_base, *settings)


def _mlp(config: TransformerConfig, linear: MakeLinear) -> nn.MLP:
    width, hidden = {"width": config.width}, {"hidden": config.hidden or 4 * config.width}
    return nn.MLP(
        norm=new_norm(config),
        gate=linear(width, hidden, "mlp") if config.gated else None,
        up=linear(width, hidden, "mlp"),
        activation=nn.Lambda(config.activation),
        down=linear(hidden, width, "mlp"),
        out_norm=new_norm(config) if config.out_norms else None,
        dropout=nn.Dropout(config.dropout),
    )
