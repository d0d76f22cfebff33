"""Defines one block of a transformer, and builds its attention and its MLP from a config."""

from collections.abc import Iterator
from typing import Self

import jax
from jaxtyping import Array, Float

from jaxtutor import nn
from jaxtutor.effects import Ask
from jaxtutor.nn.expert_dispatch import Experts
from jaxtutor.nn.experts import TopK
from jaxtutor.transformer.config import TransformerConfig
from jaxtutor.tree.node import with_fields

INITIAL_STD = 0.02
"""The standard deviation of a new model's weights. It is GPT-2's."""

_MOST_LINEARS_IN_AN_MLP = 3  # gate, up and down
_MOST_LINEARS_IN_A_BLOCK = 7  # query, key, value and out, then those three


class Block(nn.Layer):
    """One block of a transformer: attention, and then an MLP.

    Attention moves information between positions. The MLP then works on each position alone.

    Attributes:
        attention: An `nn.Residual`, which adds the output of an `nn.Attention` to its input.
        mlp: An `nn.Residual`, which adds the output of an `nn.MLP` or of an
            `nn.MixtureOfExperts` to its input.
    """

    supports_kv_cache = True

    attention: nn.Layer
    mlp: nn.Layer

    @classmethod
    def init(
        cls,
        config: TransformerConfig,
        key: Array,
        window: int | None = None,
        *,
        dense: bool = False,
    ) -> Self:
        """Returns a block with random weights.

        Args:
            config: The sizes and options.
            key: The random key to draw the weights with.
            window: How many of the latest tokens a query can see, or None for no limit.
            dense: Whether this block has a plain MLP even if the config has `experts`.
        """
        keys = iter(jax.random.split(key, _MOST_LINEARS_IN_A_BLOCK))
        attention = _new_attention(config, keys, window)
        has_experts = config.experts is not None and not dense
        mlp = _new_mixture(config, next(keys)) if has_experts else _new_mlp(config, keys)
        return cls(nn.Residual(attention), nn.Residual(mlp))

    def __call__(self, x: Float[Array, "*batch seq width"]) -> Float[Array, "*batch seq width"]:
        """Returns the residual stream after attention and the MLP have each added to it."""
        x = self.attention(x)  # x + Attention(x)
        return self.mlp(x)  # x + MLP(x)


class ParallelBlock(Block):
    """A block whose attention and MLP both read the block's input, as in Pythia."""

    supports_kv_cache = True

    def __call__(self, x: Float[Array, "*batch seq width"]) -> Float[Array, "*batch seq width"]:
        """Returns `x + Attention(x) + MLP(x)`."""
        # Both parts are Residuals, as in a Block, so that a path means the same in every family.
        # Each of them adds x, so x is subtracted once.
        after_attention = self.attention(x)  # x + Attention(x)
        added_by_mlp = self.mlp(x) - x  # MLP(x)
        return after_attention + added_by_mlp


def new_norm(config: TransformerConfig, size: int | None = None) -> nn.Layer:
    """Returns a new `nn.RMSNorm` or `nn.LayerNorm`, whichever the config asks for.

    Args:
        config: The sizes and options.
        size: The length of the vectors. None means the width of the residual stream.
    """
    size = size or config.width
    if config.norm == "rms":
        return nn.RMSNorm.init(size, eps=config.eps, offset=config.norm_offset)
    return nn.LayerNorm.init(size, bias=config._has_bias("norm"), eps=config.eps)


def _new_attention(
    config: TransformerConfig, keys: Iterator[Array], window: int | None
) -> nn.Attention:
    width = {"width": config.width}
    head_dim = config.head_dim or config.width // config.heads
    heads = {"head": config.heads, "dim": head_dim}

    qkv: nn.Layer
    if config.kv_heads is None:
        qkv = _new_linear(config, "qkv", width, {"part": 3, **heads}, next(keys))
    else:
        kv_heads = {"head": config.kv_heads, "dim": head_dim}
        qkv = nn.QKV(
            query=_new_linear(config, "qkv", width, heads, next(keys)),
            key=_new_linear(config, "qkv", width, kv_heads, next(keys)),
            value=_new_linear(config, "qkv", width, kv_heads, next(keys)),
        )

    # An Identity computes nothing. It gives an activation a path, so that a tool can reach it.
    return nn.Attention(
        norm=new_norm(config),
        qkv=qkv,
        queries=_new_step_for_queries_or_keys(config, head_dim, window),
        keys=_new_step_for_queries_or_keys(config, head_dim, window),
        cache=nn.Identity(),
        scores=nn.SoftCap(config.score_cap) if config.score_cap else nn.Identity(),
        mask=nn.Window(Ask("mask"), window) if window else Ask("mask"),
        pattern=nn.Softmax(),
        heads=nn.Identity(),
        out=_new_linear(config, "out", heads, width, next(keys)),
        out_norm=new_norm(config) if config.out_norms else None,
        dropout=nn.Dropout(config.dropout),
        multiplier=config.score_multiplier,
    )


def _new_step_for_queries_or_keys(
    config: TransformerConfig, head_dim: int, window: int | None
) -> nn.Layer:
    rope = _rope_or_identity(config, window)
    return nn.QKNorm(new_norm(config, head_dim), rope) if config.qk_norm else rope


def _rope_or_identity(config: TransformerConfig, window: int | None) -> nn.Layer:
    if config.rope_base is None:
        return nn.Identity()
    if window is not None and config.local_rope_base is not None:
        return nn.RoPE(
            positions=Ask("positions"),
            base=config.local_rope_base,
            fraction=config.rope_fraction,
            stretch=config.local_rope_stretch,
        )
    return nn.RoPE(
        positions=Ask("positions"),
        base=config.rope_base,
        fraction=config.rope_fraction,
        stretch=config.rope_stretch,
        band=config.rope_band,
        yarn=config.rope_yarn,
    )


def _new_mlp(config: TransformerConfig, keys: Iterator[Array], size: int | None = None) -> nn.MLP:
    width = {"width": config.width}
    hidden = {"hidden": size or config.hidden or 4 * config.width}
    return nn.MLP(
        norm=new_norm(config),
        gate=_new_linear(config, "mlp", width, hidden, next(keys)) if config.gated else None,
        up=_new_linear(config, "mlp", width, hidden, next(keys)),
        activation=nn.Lambda(config.activation),
        down=_new_linear(config, "mlp", hidden, width, next(keys)),
        out_norm=new_norm(config) if config.out_norms else None,
        dropout=nn.Dropout(config.dropout),
    )


def _new_mixture(config: TransformerConfig, key: Array) -> nn.MixtureOfExperts:
    assert config.experts is not None

    def new_expert(expert_key: Array) -> nn.MLP:
        keys = iter(jax.random.split(expert_key, _MOST_LINEARS_IN_AN_MLP))
        mlp = _new_mlp(config, keys, config.expert_hidden)
        # The mixture has these three steps, once for all its experts.
        return with_fields(mlp, norm=nn.Identity(), out_norm=None, dropout=nn.Dropout())

    router_key, experts_key = jax.random.split(key)
    each = jax.vmap(new_expert)(jax.random.split(experts_key, config.experts))
    router = nn.Linear.init(
        {"width": config.width}, {"expert": config.experts}, router_key, bias=False, std=INITIAL_STD
    )
    renormalise = config.renormalise_experts
    return nn.MixtureOfExperts(
        norm=new_norm(config),
        router=router,
        choice=TopK(config.active_experts),
        experts=Experts(each, config.experts),
        out_norm=new_norm(config) if config.out_norms else None,
        dropout=nn.Dropout(config.dropout),
        renormalise=config.active_experts > 1 if renormalise is None else renormalise,
    )


def _new_linear(
    config: TransformerConfig,
    part: str,
    inputs: dict[str, int],
    outputs: dict[str, int],
    key: Array,
) -> nn.Linear:
    """Returns a linear layer with random weights.

    Args:
        config: The sizes and options.
        part: The name under which `config.bias` lists this layer: "qkv", "out" or "mlp".
        inputs: The name and the size of each input axis.
        outputs: The name and the size of each output axis.
        key: The random key to draw the weights with.
    """
    std = INITIAL_STD
    writes_to_residual_stream = "width" in outputs
    if writes_to_residual_stream:
        # Every block adds to the stream twice. With smaller weights here, the sum of all that
        # they add is about as large in a deep model as in a shallow one.
        std /= (2 * config.layers) ** 0.5
    return nn.Linear.init(inputs, outputs, key, bias=config._has_bias(part), std=std)
