"""A GPT, top to bottom."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxtutor import nn
from jaxtutor.effects import Ask, Handler, State
from jaxtutor.effects.random import as_key
from jaxtutor.transformer.block import Block, ParallelBlock, new_norm
from jaxtutor.transformer.config import TransformerConfig
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.sharding import explicit_sharding_of, unsharded
from jaxtutor.tree.walk import Place, type_name


class Cursor(nn.Layer):
    """Counts the tokens that the KV caches hold. Only a model that is generating has one."""

    supports_kv_cache = True

    filled: State
    real: Bool[Array, "*batch slot"]  # false at padding

    def __call__(self, length: int) -> tuple[Int[Array, " seq"], Bool[Array, "*batch slot"]]:
        slots = self.filled.get() + jnp.arange(length)
        self.filled.set(slots[-1] + 1)
        return slots, self.real


class Transformer(Handler):
    """Scores every possible next token, at every position of a sequence.

    It is the handler of its own layers' Asks for the `mask`, the `embedding`, each token's place in
    the input (`slots`) and its place among the tokens that are not padding (`positions`).

    >>> config = jt.TransformerConfig(vocab=65, context=16, layers=1, heads=4, width=16)
    >>> jt.Transformer.init(config, jax.random.key(0))([3, 1, 4]).shape
    (3, 65)
    """

    supports_kv_cache = True
    handles = Ask
    embedding: Float[Array, "vocab width"]
    embed: nn.Layer
    blocks: nn.Layer
    norm: nn.Layer
    unembed: nn.Layer
    cap: nn.Layer | None = dataclasses.field(default=None, kw_only=True)
    config: TransformerConfig = nn.static()
    cursor: Cursor | None = None

    @classmethod
    def init(cls, config: TransformerConfig, key: Array) -> Self:
        """A model with random weights, drawn as GPT-2's were."""
        token_key, position_key, *keys, out_key = jax.random.split(as_key(key), 3 + config.layers)
        block = ParallelBlock if config.parallel else Block
        positions, table = None, None
        if config.rope_base is None:
            positions = Ask("positions")
            table = 0.02 * jax.random.normal(position_key, (config.context, config.width))
        unembed: nn.Layer = nn.Unembed(Ask("embedding"))
        if not config.tied:
            width, vocab = {"width": config.width}, {"vocab": config.vocab}
            unembed = nn.Linear.init(width, vocab, out_key, bias=False, std=0.02)
        dropout, multiplier = nn.Dropout(config.dropout), config.embed_multiplier
        return cls(
            embedding=0.02 * jax.random.normal(token_key, (config.vocab, config.width)),
            embed=nn.Embed(Ask("embedding"), positions, table, dropout, multiplier=multiplier),
            blocks=nn.Sequential(
                [block.init(config, *each) for each in zip(keys, config._windows, strict=True)]
            ),
            norm=new_norm(config),
            unembed=unembed,
            cap=nn.SoftCap(config.logit_cap) if config.logit_cap else None,
            config=config,
        )

    def __call__(
        self,
        tokens: Int[Array, "*batch seq"],
        padding_mask: Bool[Array, "*batch seq"] | None = None,
    ) -> Float[Array, "*batch seq vocab"]:
        """`padding_mask` is true at real tokens. No position looks at the others."""
        tokens = self._checked(tokens)
        # On a mesh with explicit axes only the batch stays split, so JAX has nothing to refuse.
        tokens = unsharded(tokens, keep=tokens.ndim - 1)
        if any(map(explicit_sharding_of, jax.tree.leaves(self))):
            return jax.tree.map(unsharded, self)(tokens, padding_mask)
        if self.cursor is None:
            slots, real = jnp.arange(tokens.shape[-1]), self._real_tokens(tokens, padding_mask)
        else:
            slots, real = self.cursor(tokens.shape[-1])
        mask = (jnp.arange(real.shape[-1]) <= slots[:, None]) & real[..., None, :]
        answers = {
            "embedding": self.embedding,
            "slots": slots,
            "positions": jnp.maximum(mask.sum(axis=-1) - 1, 0),
            "mask": mask,
        }

        def run(model: Transformer) -> Array:
            logits = model.unembed(model.norm(model.blocks(model.embed(tokens))))
            return logits if model.cap is None else model.cap(logits)

        return self.answer(run, lambda _, ask: answers[ask.name])

    def serves(self, request: Ask) -> bool:
        """It answers the four Asks of its own layers, and leaves others to handlers outside."""
        return request.name in ("embedding", "slots", "positions", "mask")

    def _real_tokens(self, tokens: Array, padding_mask: Any) -> Array:
        if padding_mask is None:
            return jnp.ones(tokens.shape[-1], bool)
        traced = isinstance(padding_mask, jax.core.Tracer)
        if not traced and not np.isin(np.asarray(padding_mask), [0, 1]).all():
            raise nn.ShapeError(self, "takes a padding mask of 1 at real tokens and 0 at padding.")
        real = jnp.asarray(padding_mask, bool)
        if real.shape != tokens.shape:
            problem = f"got tokens {shape_text(tokens)} with a padding mask {shape_text(real)}."
            raise nn.ShapeError(self, problem)
        return real

    def _checked(self, tokens: Any) -> Array:
        """The tokens as an array, if this model can read them."""
        if isinstance(tokens, str):
            raise nn.ShapeError(self, "takes token ids, not text. Use tokenizer.encode(text).")
        if isinstance(tokens, tuple) and tokens and getattr(tokens[-1], "dtype", None) == "bool":
            problem = "got tokens and their mask as one. Unpack them: tokens, mask = jt.pad(...)."
            raise nn.ShapeError(self, problem)
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tokens))
        try:
            ids: Any = jnp.asarray(tokens) if traced else np.asarray(tokens)
        except ValueError:
            problem = "got prompts of unequal lengths. Use tokens, padding_mask = jt.pad(prompts)."
            raise nn.ShapeError(self, problem) from None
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
        return jnp.asarray(
            tokens if isinstance(tokens, jax.Array) else ids.astype(np.int32), jnp.int32
        )

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        """The axes of the embedding and of the logits."""
        logits = ("seq", "vocab")
        return {"embedding": ("vocab", "width"), "unembed": logits, "cap": logits}

    def with_setting(self, name: str, value: Any) -> Self:
        """Of the config, only `context` can be set."""
        for field in dataclasses.fields(self.config):
            old, new = getattr(self.config, field.name), getattr(value, field.name)
            if field.name != "context" and old != new:
                raise ValueError(
                    f"config.{field.name} can't go from {old!r} to {new!r}: it records how the "
                    "layers were built, and they would stay as they are. Edit the layers, or "
                    "build a new Transformer. Only config.context can be set."
                )
        value, table = dataclasses.replace(value), getattr(self.embed, "position_table", None)
        if table is not None and value.context > len(table):
            raise ValueError(f"config.context can't pass the {len(table)} learned positions.")
        return with_fields(self, config=value)

    def summary(self) -> str:
        """What it provides, and its sizes."""
        sizes = self.config
        return (
            "provides mask, positions, slots, embedding · "
            f"{sizes.layers} blocks · {sizes.heads} heads · width {sizes.width}"
        )


def pad(prompts: Iterable[Sequence[int]]) -> tuple[Array, Array]:
    """Tokens and a padding mask for prompts of unequal lengths.

    Padding goes on the left, so that position -1 is the last token of every prompt.

    >>> tokens, padding_mask = jt.pad([[5, 6, 7], [8]])
    >>> tokens.tolist(), padding_mask[1].tolist()
    ([[5, 6, 7], [0, 0, 8]], [False, False, True])
    """
    rows = [np.asarray(prompt) for prompt in prompts]
    if not rows or any(row.ndim != 1 or not row.size or row.dtype.kind not in "iu" for row in rows):
        raise ValueError("pad takes a list of prompts, each a list of one token id or more.")
    longest = max(map(len, rows))
    tokens = [np.pad(row, (longest - len(row), 0)) for row in rows]
    mask = [np.arange(longest) >= longest - len(row) for row in rows]
    return jax.device_put((np.array(tokens), np.array(mask)))


def find_transformer(model: Any) -> Transformer | None:
    """The Transformer inside whatever wrappers a model has, if it is one."""
    return next((at.node for at in Place(model).chain() if isinstance(at.node, Transformer)), None)


def require_transformer(model: Any) -> Transformer:
    if (transformer := find_transformer(model)) is not None:
        return transformer
    hint = "jt.select, jt.capture, jt.patch, jt.ablate and jt.lora take any model."
    if isinstance(model, tuple):
        hint = "load_pretrained returns (model, tokenizer)."
    raise TypeError(f"Expected a jt.Transformer, but got a {type_name(model)}. {hint}")


def only_logits(output: Any) -> Array:
    if not isinstance(output, jax.Array):
        raise TypeError(
            f"The model must return only logits, but returns a {type_name(output)}. "
            "To train on more, such as what an fx.Collect gathers, pass loss=."
        )
    return output
