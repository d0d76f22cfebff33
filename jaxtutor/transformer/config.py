"""Defines the sizes and options of a transformer. Each model family is one choice of them."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import jax

from jaxtutor.nn.rope import YaRN
from jaxtutor.tree.registry import saveable
from jaxtutor.validation import check_count

_PARTS_WITH_A_BIAS = ("norm", "qkv", "out", "mlp")
_POSITIVE_FACTORS = (
    *("rope_base", "rope_fraction", "rope_stretch", "local_rope_base", "local_rope_stretch"),
    *("score_cap", "logit_cap"),
)


@saveable
@dataclasses.dataclass(frozen=True)
class TransformerConfig:
    """The sizes and options that a `Transformer` is built from. The defaults are GPT-2's.

    Attributes:
        vocab: The number of different tokens.
        context: The largest number of tokens that the model can read at once.
        layers: The number of blocks.
        heads: The number of attention heads in each block.
        width: The size of each token's vector in the residual stream.
        hidden: The size of the MLP's hidden layer. None means four times `width`.
        dropout: The fraction of activations that dropout sets to zero in training.
        bias: Which layers have a bias. True means all of them, and False means none. A tuple
            names some of "norm", "qkv", "out" and "mlp".
        eps: The small number that each norm adds, so that it never divides by zero.
        activation: The MLP's activation function.
        gated: Whether the MLP has a gate, as Llama's does.
        parallel: Whether attention and the MLP both read the block's input. If false, the MLP
            reads the result of attention.
        tied: Whether the logits are computed with the embedding table. If false, the model has a
            separate matrix for them.
        experts: The number of experts, if each block has an `nn.MixtureOfExperts` in place of its
            MLP. None means a plain MLP.
        active_experts: How many of the experts each token goes to.
        expert_hidden: The size of each expert's hidden layer. None means that of a plain MLP.
        renormalise_experts: Whether the weights of a token's experts are scaled to sum to 1. None
            means that they are, unless only one expert is active: a router can't learn from a
            weight that is always 1.
        dense_layers: The indices of the blocks that keep a plain MLP in a model with `experts`.
        norm: "layer" for `nn.LayerNorm`, or "rms" for `nn.RMSNorm`.
        norm_offset: A number that is added to the scale of each RMSNorm. Gemma uses 1.
        out_norms: Whether a second norm is applied to the outputs of attention and of the MLP.
        qk_norm: Whether each head's queries and keys are normalised before RoPE.
        kv_heads: The number of heads of keys and values, for grouped-query attention. None means
            `heads`, and one fused projection then computes queries, keys and values.
        head_dim: The size of each head. None means `width` divided by `heads`.
        window: How many of the latest tokens a query can see. Give one size for all layers, or a
            tuple with a size for each layer. None means no limit.
        rope_base: The `base` of `nn.RoPE`. None means a learned table of positions, and no RoPE.
        rope_fraction: The fraction of each head's features that RoPE rotates.
        rope_stretch: The factor by which RoPE multiplies its wavelengths, for a longer context.
        rope_band: The two wavelengths between which `rope_stretch` comes into effect, as in
            Llama 3. None stretches all wavelengths.
        rope_yarn: An `nn.YaRN`, to apply `rope_stretch` as YaRN does.
        local_rope_base: If it is set, the layers that have a window use a RoPE with this base, and
            with `local_rope_stretch` as its only scaling, as in Gemma 3.
        local_rope_stretch: The factor by which that RoPE multiplies its wavelengths.
        embed_multiplier: The factor by which the token embeddings are multiplied.
        score_multiplier: The factor by which attention scores are multiplied. None means 1 over
            the square root of the size of a head.
        score_cap: The limit of an `nn.SoftCap` on the attention scores, or None for no limit.
        logit_cap: The limit of an `nn.SoftCap` on the logits, or None for no limit.
        end_tokens: The ids of the tokens that end a text. Generation stops at any of them.

    >>> sizes = {"vocab": 65, "context": 16, "layers": 2, "heads": 4, "width": 16}
    >>> llama_like = jt.TransformerConfig(**sizes, norm="rms", gated=True, rope_base=10_000.0)
    >>> llama_like.norm, model.config.norm
    ('rms', 'layer')
    """

    vocab: int
    context: int
    layers: int
    heads: int
    width: int
    hidden: int | None = None
    dropout: float = 0.0
    bias: bool | tuple[str, ...] = True
    eps: float = 1e-5
    activation: Callable[[jax.Array], jax.Array] = jax.nn.gelu

    _: dataclasses.KW_ONLY
    gated: bool = False
    parallel: bool = False
    tied: bool = True

    experts: int | None = None
    active_experts: int = 2
    expert_hidden: int | None = None
    renormalise_experts: bool | None = None
    dense_layers: tuple[int, ...] = ()

    norm: Literal["layer", "rms"] = "layer"
    norm_offset: float = 0.0
    out_norms: bool = False
    qk_norm: bool = False

    kv_heads: int | None = None
    head_dim: int | None = None
    window: int | tuple[int | None, ...] | None = None

    rope_base: float | None = None
    rope_fraction: float = 1.0
    rope_stretch: float = 1.0
    rope_band: tuple[float, float] | None = None
    rope_yarn: YaRN | None = None
    local_rope_base: float | None = None
    local_rope_stretch: float = 1.0

    embed_multiplier: float = 1.0
    score_multiplier: float | None = None
    score_cap: float | None = None
    logit_cap: float | None = None

    end_tokens: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        _convert_lists_to_tuples(self)
        _check_numbers(self)
        _check_sizes_agree(self)
        _check_choices(self)
        _check_rope(self)
        _check_experts(self)
        _check_end_tokens(self)

    @property
    def _window_of_each_layer(self) -> tuple[int | None, ...]:
        if isinstance(self.window, tuple):
            return self.window
        return (self.window,) * self.layers

    def _has_bias(self, part: str) -> bool:
        """Returns whether a part has a bias. `part` is "norm", "qkv", "out" or "mlp"."""
        if isinstance(self.bias, bool):
            return self.bias
        return part in self.bias


def _convert_lists_to_tuples(config: TransformerConfig) -> None:
    """Replaces each list with a tuple, because `jax.jit` must be able to hash a config."""
    for name in ("bias", "window", "rope_band", "dense_layers", "end_tokens"):
        value = getattr(config, name)
        if isinstance(value, list):
            object.__setattr__(config, name, tuple(value))  # the dataclass is frozen


def _check_numbers(config: TransformerConfig) -> None:
    """Raises an error if a size is not a count, or if a factor is not above 0."""
    for name in ("vocab", "context", "layers", "heads", "width", "active_experts"):
        check_count(name, getattr(config, name))
    for name in ("hidden", "kv_heads", "head_dim", "experts", "expert_hidden"):
        size = getattr(config, name)
        if size is not None:
            check_count(name, size)
    for window in config._window_of_each_layer:
        if window is not None:
            check_count("window", window)
    for name in _POSITIVE_FACTORS:
        value = getattr(config, name)
        if value is not None and not value > 0:  # `value <= 0` would accept NaN
            raise ValueError(f"{name} must be above 0, not {value!r}.")


def _check_sizes_agree(config: TransformerConfig) -> None:
    if config.head_dim is None and config.width % config.heads != 0:
        raise ValueError(f"width {config.width} does not split evenly into {config.heads} heads.")
    if config.kv_heads is not None and config.heads % config.kv_heads != 0:
        raise ValueError(f"{config.heads} heads can't share {config.kv_heads} kv_heads evenly.")
    window_count = len(config._window_of_each_layer)
    if window_count != config.layers:
        raise ValueError(f"window has {window_count} sizes for {config.layers} layers.")


def _check_choices(config: TransformerConfig) -> None:
    """Raises an error if `norm` or `bias` holds an unknown name."""
    if config.norm not in ("layer", "rms"):
        raise ValueError(f"norm is 'layer' or 'rms', not {config.norm!r}.")
    if not isinstance(config.bias, bool) and not set(config.bias).issubset(_PARTS_WITH_A_BIAS):
        raise ValueError(
            f"bias is True, False or some of {_PARTS_WITH_A_BIAS}, not {config.bias!r}."
        )


def _check_rope(config: TransformerConfig) -> None:
    """Raises an error if a setting of RoPE would have no effect."""
    if not isinstance(config.rope_yarn, YaRN | None):
        raise ValueError(f"rope_yarn is an nn.YaRN or None, not {config.rope_yarn!r}.")
    if config.rope_yarn is not None and config.rope_band is not None:
        raise ValueError("rope_yarn and rope_band are two ways to stretch RoPE. Give only one.")
    for name in ("rope_yarn", "local_rope_base"):
        if getattr(config, name) is not None and config.rope_base is None:
            raise ValueError(f"{name} needs a rope_base. Without one, the model has no RoPE.")
    if config.local_rope_stretch != 1 and config.local_rope_base is None:
        raise ValueError("local_rope_stretch needs a local_rope_base.")


def _check_experts(config: TransformerConfig) -> None:
    """Raises an error if the settings of the experts disagree, or would have no effect."""
    if config.experts is None:
        for name in ("active_experts", "expert_hidden", "renormalise_experts", "dense_layers"):
            if getattr(config, name) != getattr(TransformerConfig, name):  # which is the default
                raise ValueError(f"{name} needs `experts`, the number of experts in each block.")
        return
    if config.active_experts > config.experts:
        raise ValueError(
            f"active_experts is {config.active_experts}, but experts is only {config.experts}."
        )
    indices = config.dense_layers
    if not (isinstance(indices, tuple) and set(indices) <= set(range(config.layers))):
        raise ValueError(
            f"dense_layers is a tuple of indices from 0 to {config.layers - 1}, not {indices!r}."
        )


def _check_end_tokens(config: TransformerConfig) -> None:
    """Raises an error unless `end_tokens` is a tuple of ids, and makes each id a plain int."""
    if not isinstance(config.end_tokens, tuple):
        raise ValueError(f"end_tokens is a tuple of ids, such as (2,), not {config.end_tokens!r}.")
    for token in config.end_tokens:
        check_count("each of end_tokens", token, least=0)
    object.__setattr__(config, "end_tokens", tuple(int(token) for token in config.end_tokens))
