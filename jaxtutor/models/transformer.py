"""A GPT, top to bottom."""

import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxtutor import nn
from jaxtutor.effects import Ask, State
from jaxtutor.effects.ask import answering
from jaxtutor.effects.protocol import Handler, Request
from jaxtutor.effects.random import as_key
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place, type_name


@dataclasses.dataclass(frozen=True)
class TransformerConfig:
    """The sizes and settings that a `Transformer` is built from. The defaults are GPT-2's."""

    vocab: int
    context: int
    layers: int
    heads: int
    width: int
    hidden: int | None = None  # the MLP's width, or None for four times `width`
    dropout: float = 0.0
    bias: bool = True
    eps: float = 1e-5
    activation: Callable[[Array], Array] = jax.nn.gelu

    def __post_init__(self) -> None:
        for name in ("vocab", "context", "layers", "heads", "width"):
            check_count(name, getattr(self, name))
        if self.hidden is not None:
            check_count("hidden", self.hidden)
        if self.width % self.heads:
            raise ValueError(f"width {self.width} does not split evenly into {self.heads} heads.")


class Block(nn.Layer):
    """Positions exchange information, then each one works on what it has."""

    attention: nn.Layer
    mlp: nn.Layer

    @classmethod
    def init(cls, config: TransformerConfig, key: Array) -> Self:
        keys = iter(jax.random.split(key, 4))
        width = {"width": config.width}
        heads = {"head": config.heads, "dim": config.width // config.heads}
        hidden = {"hidden": config.hidden or 4 * config.width}
        # Every block adds twice to the residual stream. Smaller outputs keep the sum in scale.
        small = 0.02 / (2 * config.layers) ** 0.5

        def linear(inputs: dict[str, int], outputs: dict[str, int], std: float) -> nn.Linear:
            return nn.Linear.init(inputs, outputs, next(keys), bias=config.bias, std=std)

        attention = nn.Attention(
            norm=_norm(config),
            qkv=linear(width, {"part": 3, **heads}, 0.02),
            cache=nn.Identity(),
            mask=Ask("mask"),
            pattern=nn.Softmax(),
            heads=nn.Identity(),
            out=linear(heads, width, small),
            dropout=nn.Dropout(config.dropout),
        )
        mlp = nn.MLP(
            norm=_norm(config),
            up=linear(width, hidden, 0.02),
            activation=nn.Lambda(config.activation),
            down=linear(hidden, width, small),
            dropout=nn.Dropout(config.dropout),
        )
        return cls(nn.Residual(attention), nn.Residual(mlp))

    def __call__(self, x: Float[Array, "*batch seq width"]) -> Float[Array, "*batch seq width"]:
        return self.mlp(self.attention(x))


class Cursor(nn.Layer):
    """Counts the tokens that the KV caches hold. Only a model that is generating has one."""

    filled: State
    slots: int = nn.static()

    def __call__(self, length: int) -> tuple[Int[Array, " seq"], Bool[Array, "query key"]]:
        positions = self.filled.get() + jnp.arange(length)
        self.filled.set(positions[-1] + 1)
        return positions, jnp.arange(self.slots) <= positions[:, None]


class Transformer(Handler):
    """Scores every possible next token, at every position of a sequence.

    It is the handler of its own layers' Asks for the mask, the positions and the embedding.

    >>> config = jt.TransformerConfig(vocab=65, context=64, layers=2, heads=4, width=32)
    >>> model = jt.Transformer.init(config, jax.random.key(0))
    >>> model(jnp.array([3, 1, 4])).shape
    (3, 65)
    """

    effect = "Ask"
    embedding: Float[Array, "vocab width"]
    embed: nn.Layer
    blocks: nn.Layer
    norm: nn.Layer
    unembed: nn.Layer
    config: TransformerConfig = nn.static()
    cursor: Cursor | None = None

    @classmethod
    def init(cls, config: TransformerConfig, key: Array) -> Self:
        token_key, position_key, *keys = jax.random.split(as_key(key), 2 + config.layers)
        table = 0.02 * jax.random.normal(position_key, (config.context, config.width))
        return cls(
            embedding=0.02 * jax.random.normal(token_key, (config.vocab, config.width)),
            embed=nn.Embed(Ask("embedding"), Ask("positions"), table, nn.Dropout(config.dropout)),
            blocks=nn.Sequential([Block.init(config, key) for key in keys]),
            norm=_norm(config),
            unembed=nn.Unembed(Ask("embedding")),
            config=config,
        )

    def __call__(
        self,
        tokens: Int[Array, "*batch seq"],
        padding_mask: Bool[Array, "*batch seq"] | None = None,
    ) -> Float[Array, "*batch seq vocab"]:
        """`padding_mask` is true at real tokens. No position looks at the others."""
        tokens = self.checked(tokens)
        if self.cursor is None:
            positions, mask = self._causal(tokens, padding_mask)
        else:
            positions, mask = self.cursor(tokens.shape[-1])
        answers = {"mask": mask, "positions": positions, "embedding": self.embedding}
        with answering(self, answers) as model:
            return model.unembed(model.norm(model.blocks(model.embed(tokens))))

    def serves(self, request: Request) -> bool:
        return isinstance(request, Ask) and request.name in ("mask", "positions", "embedding")

    def _causal(self, tokens: Array, padding_mask: Any) -> tuple[Array, Array]:
        index = jnp.arange(tokens.shape[-1])
        mask = index <= index[:, None]
        if padding_mask is None:
            return index, mask
        real = jnp.asarray(padding_mask, bool)
        if real.shape != tokens.shape:
            problem = f"got tokens {shape_text(tokens)} with a padding mask {shape_text(real)}."
            raise nn.ShapeError(self, problem)
        return jnp.maximum(real.cumsum(axis=-1) - 1, 0), mask & real[..., None, :]

    def checked(self, tokens: Any) -> Array:
        """The tokens as an array, if this model can read them."""
        if isinstance(tokens, str):
            raise nn.ShapeError(self, "takes token ids, not text. Use tokenizer.encode(text).")
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tokens))
        ids: Any = jnp.asarray(tokens) if traced else np.asarray(tokens)
        vocab, context = self.embedding.shape[-2], self.config.context
        if ids.ndim == 0 or ids.size == 0:
            raise nn.ShapeError(self, f"takes one token or more, but got {shape_text(ids)}.")
        if not jnp.issubdtype(ids.dtype, jnp.integer):
            raise nn.ShapeError(self, f"takes integer token ids, but got {shape_text(ids)}.")
        if ids.shape[-1] > context:
            raise nn.ShapeError(
                self, f"has a context of {context}, but got {ids.shape[-1]} tokens."
            )
        if not traced and (outside := ids[(ids < 0) | (ids >= vocab)]).size:
            raise nn.ShapeError(
                self, f"has a vocabulary of {vocab}, but got token id {outside[0]}."
            )
        return jnp.asarray(ids, jnp.int32)

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {"embedding": ("vocab", "width")}

    def summary(self) -> str:
        sizes = self.config
        return (
            "provides mask, positions, embedding · "
            f"{sizes.layers} blocks · {sizes.heads} heads · width {sizes.width}"
        )


def _norm(config: TransformerConfig) -> nn.LayerNorm:
    return nn.LayerNorm.init(config.width, bias=config.bias, eps=config.eps)


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def transformer_in(model: Any) -> Transformer:
    """The Transformer inside whatever wrappers a model has."""
    for place in Place(model).chain():
        if isinstance(place.node, Transformer):
            return place.node
    hint = " load_pretrained returns (model, tokenizer)." if isinstance(model, tuple) else ""
    raise TypeError(f"Expected a jt.Transformer, but got a {type_name(model)}.{hint}")


def only_logits(output: Any) -> Array:
    if not isinstance(output, jax.Array):
        raise TypeError(
            f"The model must return only logits, but returns a {type_name(output)}. "
            "Models that need fx.Collect or fx.Stateful can't be used here."
        )
    return output
