"""Defines `Transformer`, a language model in the style of GPT."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from jaxtutor import nn
from jaxtutor.effects import Ask, Handler
from jaxtutor.effects.ask import OptionalAsk
from jaxtutor.effects.random import as_key
from jaxtutor.nn.causal_mask import remember_as_causal
from jaxtutor.transformer.block import INITIAL_STD, Block, ParallelBlock, new_norm
from jaxtutor.transformer.config import TransformerConfig
from jaxtutor.transformer.cursor import Cursor
from jaxtutor.transformer.input_checks import checked_padding_mask, checked_tokens
from jaxtutor.transformer.sharding import split_only_by_batch
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.walk import Place, type_name


class Transformer(Handler):
    """A language model that scores every possible next token, at every position of a sequence.

    Its layers pass only one array to each other. A layer that needs more holds an `fx.Ask`, which
    the Transformer answers. There are five answers:

    - "embedding" is the table of token vectors.
    - "slots" is the index of each token in the text, counting the padding.
    - "positions" is the index of each token in the text, not counting the padding.
    - "mask" says which tokens each token may attend to.
    - "padding_mask" says which tokens are real, or is None. Only the layers of `nn` get this one.

    Attributes:
        embedding: The table of token vectors, `[vocab, width]`. It is stored here so that `embed`
            and `unembed` can share it.
        embed: The layer that turns token ids into vectors.
        blocks: The blocks, in an `nn.Sequential`. Each has an `attention` and an `mlp`.
        norm: The norm after the last block.
        unembed: The layer that turns vectors into logits.
        cap: The soft cap on the logits, or None.
        config: The sizes and options that the model was built from.
        cursor: None, except while `jt.generate` uses it to count the tokens in the KV cache.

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
        """Returns a model with random weights, which are drawn as GPT-2's were.

        Args:
            config: The sizes and options.
            key: The random key to draw the weights with.
        """
        keys = jax.random.split(as_key(key), 3 + config.layers)
        token_key, position_key, *block_keys, unembed_key = keys
        embed = _new_embed(config, position_key)
        unembed = _new_unembed(config, unembed_key)
        return cls(
            embedding=INITIAL_STD * jax.random.normal(token_key, (config.vocab, config.width)),
            embed=embed,
            blocks=_new_blocks(config, block_keys),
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
        """Computes the logits of the next token, at every position.

        Args:
            tokens: Token ids, `[..., seq]`, as an array or a list.
            padding_mask: True at real tokens and false at padding, as `jt.pad` returns it. No
                position attends to padding.

        Returns:
            The logits, `[..., seq, vocab]`.
        """

        def forward(model: Transformer, tokens: Array) -> Array:
            x = model.embed(tokens)  # [..., seq, width]
            x = model.blocks(x)  # [..., seq, width]
            x = model.norm(x)  # [..., seq, width]
            logits = model.unembed(x)  # [..., seq, vocab]
            if model.cap is not None:
                logits = model.cap(logits)  # [..., seq, vocab]
            return logits

        # The layers ask for the mask, the positions and the embedding while `forward` runs.
        return self._run_with_answers(forward, tokens, padding_mask)

    def _run_with_answers(
        self,
        forward: Callable[["Transformer", Array], Array],
        tokens: Int[Array, "*batch seq"],
        padding_mask: Bool[Array, "*batch seq"] | None,
    ) -> Array:
        """Checks the tokens, and calls `forward` with a copy of the model that answers its Asks."""
        tokens = self._checked_tokens(tokens)
        model, tokens = split_only_by_batch(self, tokens)
        answers = model._answers_to_asks(tokens, padding_mask)
        return model.answer(lambda copy: forward(copy, tokens), lambda _, ask: answers[ask.name])

    def _answers_to_asks(
        self, tokens: Int[Array, "*batch seq"], padding_mask: Bool[Array, "*batch seq"] | None
    ) -> dict[str, Array | None]:
        """Returns the answer to each of the five Asks, under the name of the Ask."""
        length = tokens.shape[-1]
        if self.cursor is None:
            slots = jnp.arange(length)  # [query]
            is_real = checked_padding_mask(self, padding_mask, tokens)  # [..., key]
        else:
            # These tokens follow those in the KV cache, and there is a key for every cache slot.
            slots, is_real = self.cursor(length)

        # A token attends to itself and to earlier tokens, but never to padding.
        key_slots = jnp.arange(is_real.shape[-1])  # [key]
        is_not_later = key_slots <= slots[:, None]  # [query, key]
        mask = is_not_later & is_real[..., None, :]  # [..., query, key]
        if self.cursor is None and padding_mask is None:
            remember_as_causal(mask)  # a fused kernel can then skip half of the scores

        # A token's position is the number of real tokens before it.
        positions = jnp.maximum(mask.sum(axis=-1) - 1, 0)  # [..., query]
        return {
            "embedding": self.embedding,
            "slots": slots,
            "positions": positions,
            "mask": mask,
            "padding_mask": None if padding_mask is None else is_real,
        }

    def _checked_tokens(self, tokens: ArrayLike) -> Int[Array, "*batch seq"]:
        """Returns the tokens as an array, or raises an error if this model can't read them."""
        vocab = self.embedding.shape[-2]
        return checked_tokens(self, tokens, vocab=vocab, context=self.config.context)

    def serves(self, request: Ask) -> bool:
        """Returns whether an Ask is one of the five that a Transformer answers.

        Any other Ask is left to a handler around the model.
        """
        if request.name == "padding_mask":  # a plain Ask of that name is the user's own
            return isinstance(request, OptionalAsk)
        return request.name in ("embedding", "slots", "positions", "mask")

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        """Returns the names of the axes of the embedding and of the logits."""
        logit_axes = ("seq", "vocab")
        return {"embedding": ("vocab", "width"), "unembed": logit_axes, "cap": logit_axes}

    def with_setting(self, name: str, value: Any) -> Self:
        """Returns a copy of the model with a config that has a new `context` or new `end_tokens`.

        The other fields of the config record how the layers were built, so they can't change.

        Args:
            name: The name of the setting, which is always "config".
            value: The new config.
        """
        _check_same_layers(self.config, value)
        config = dataclasses.replace(value)  # this runs the config's own checks again
        position_table = getattr(self.embed, "position_table", None)
        if position_table is not None and config.context > len(position_table):
            raise ValueError(
                f"config.context can't exceed the {len(position_table)} learned positions."
            )
        if config.end_tokens != self.config.end_tokens:
            _check_in_vocabulary(config.end_tokens, vocab=self.embedding.shape[-2])
        return with_fields(self, config=config)

    def summary(self) -> str:
        """Returns one line that lists the Asks that the model answers, and its main sizes."""
        config = self.config
        return (
            "provides mask, positions, slots, embedding · "
            f"{config.layers} blocks · {config.heads} heads · width {config.width}"
        )


def _new_embed(config: TransformerConfig, key: Array) -> nn.Embed:
    positions = None
    position_table = None
    if config.rope_base is None:  # without RoPE, the model learns a vector for each position
        positions = Ask("positions")
        position_table = INITIAL_STD * jax.random.normal(key, (config.context, config.width))
    return nn.Embed(
        table=Ask("embedding"),
        positions=positions,
        position_table=position_table,
        dropout=nn.Dropout(config.dropout),
        multiplier=config.embed_multiplier,
    )


def _new_blocks(config: TransformerConfig, keys: list[Array]) -> nn.Sequential:
    block_class = ParallelBlock if config.parallel else Block
    blocks = [
        block_class.init(config, keys[index], window, dense=index in config.dense_layers)
        for index, window in enumerate(config._window_of_each_layer)
    ]
    return nn.Sequential(blocks)


def _new_unembed(config: TransformerConfig, key: Array) -> nn.Layer:
    if config.tied:
        return nn.Unembed(Ask("embedding"))
    inputs = {"width": config.width}
    outputs = {"vocab": config.vocab}
    return nn.Linear.init(inputs, outputs, key, bias=False, std=INITIAL_STD)


def _check_same_layers(old: TransformerConfig, new: TransformerConfig) -> None:
    """Raises an error if two configs differ in a field that the layers are built from."""
    for field in dataclasses.fields(old):
        if field.name in ("context", "end_tokens"):
            continue
        old_value = getattr(old, field.name)
        new_value = getattr(new, field.name)
        if old_value != new_value:
            raise ValueError(
                f"config.{field.name} can't go from {old_value!r} to {new_value!r}: it records how "
                "the layers were built, and they would stay as they are. Edit the layers, or "
                "build a new Transformer. Only config.context and config.end_tokens can be set."
            )


def _check_in_vocabulary(end_tokens: tuple[int, ...], vocab: int) -> None:
    for token in end_tokens:
        if token >= vocab:
            raise ValueError(f"The end token {token} is outside the model's {vocab} tokens.")


def find_transformer(model: Any) -> Transformer | None:
    """Returns the Transformer inside a model's wrappers, or None if the model is something else."""
    for place in Place(model).chain():
        if isinstance(place.node, Transformer):
            return place.node
    return None


def require_transformer(model: Any) -> Transformer:
    """Returns the Transformer inside a model's wrappers, or raises a TypeError if there is none."""
    transformer = find_transformer(model)
    if transformer is not None:
        return transformer
    if isinstance(model, tuple):
        hint = "load_pretrained returns (model, tokenizer)."
    else:
        hint = "jt.select, jt.capture, jt.patch, jt.ablate and jt.lora take any model."
    raise TypeError(f"Expected a jt.Transformer, but got a {type_name(model)}. {hint}")


def only_logits(output: Any) -> Array:
    """Returns a model's output unchanged, or raises a TypeError if it is not a single array."""
    if not isinstance(output, jax.Array):
        raise TypeError(
            f"The model must return only logits, but returns a {type_name(output)}. "
            "To train on more, such as what an fx.Collect gathers, pass loss=."
        )
    return output
