"""Everything that tells one family of transformers from another."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import jax

from jaxtutor.tree.registry import saveable
from jaxtutor.validation import check_count

BIASES = ("norm", "qkv", "out", "mlp")


@saveable
@dataclasses.dataclass(frozen=True)
class TransformerConfig:
    """The sizes and settings that a `Transformer` is built from. The defaults are GPT-2's.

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
    hidden: int | None = None  # the MLP's width, or None for four times `width`
    dropout: float = 0.0
    bias: bool | tuple[str, ...] = True  # everywhere, nowhere, or in some of BIASES
    eps: float = 1e-5
    activation: Callable[[jax.Array], jax.Array] = jax.nn.gelu

    _: dataclasses.KW_ONLY
    gated: bool = False
    parallel: bool = False  # attention and the MLP both read the block's input
    tied: bool = True  # the unembedding is the embedding

    norm: Literal["layer", "rms"] = "layer"
    norm_offset: float = 0.0  # added to each RMSNorm's scale
    out_norms: bool = False  # a second norm on what attention and the MLP write

    kv_heads: int | None = None  # None for `heads`, in one fused projection
    head_dim: int | None = None  # None for `width` over `heads`
    window: int | tuple[int | None, ...] | None = None  # for all layers, or for each

    rope_base: float | None = None  # None for a learned table of positions
    rope_fraction: float = 1.0
    rope_stretch: float = 1.0
    rope_band: tuple[float, float] | None = None

    embed_multiplier: float = 1.0
    score_multiplier: float | None = None
    score_cap: float | None = None
    logit_cap: float | None = None

    def __post_init__(self) -> None:
        for name in ("bias", "window", "rope_band"):
            if isinstance(getattr(self, name), list):
                object.__setattr__(self, name, tuple(getattr(self, name)))
        for name in ("vocab", "context", "layers", "heads", "width"):
            check_count(name, getattr(self, name))
        optional = [(name, getattr(self, name)) for name in ("hidden", "kv_heads", "head_dim")]
        for name, value in optional + [("window", size) for size in self._windows]:
            if value is not None:
                check_count(name, value)
        for name in ("rope_base", "rope_fraction", "rope_stretch", "score_cap", "logit_cap"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"{name} must be above 0, not {value!r}.")
        if self.head_dim is None and self.width % self.heads:
            raise ValueError(f"width {self.width} does not split evenly into {self.heads} heads.")
        if self.heads % (self.kv_heads or 1):
            raise ValueError(f"{self.heads} heads can't share {self.kv_heads} kv_heads evenly.")
        if len(self._windows) != self.layers:
            raise ValueError(f"window has {len(self._windows)} sizes for {self.layers} layers.")
        if self.norm not in ("layer", "rms"):
            raise ValueError(f"norm is 'layer' or 'rms', not {self.norm!r}.")
        if not isinstance(self.bias, bool) and not {*self.bias} <= {*BIASES}:
            raise ValueError(f"bias is True, False or some of {BIASES}, not {self.bias!r}.")

    @property
    def _windows(self) -> tuple[int | None, ...]:
        return self.window if isinstance(self.window, tuple) else (self.window,) * self.layers

    def _has_bias(self, part: str) -> bool:
        return self.bias if isinstance(self.bias, bool) else part in self.bias
