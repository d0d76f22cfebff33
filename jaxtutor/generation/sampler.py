"""Chooses the next token from a model's logits."""

import numbers
from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxtutor.nn.precision import at_least_float32
from jaxtutor.tree.arrays import is_tracer
from jaxtutor.tree.node import Node, static
from jaxtutor.validation import check_count

NAN_TOKEN = -1
"""The token that is picked from logits that hold NaN. Inside `jit`, no error could be raised."""

StopTokens = int | Iterable[int] | None
"""The id of a token that ends a text, or several such ids, or None."""


class Sampler(Node):
    """The rules for choosing each new token, and for ending a text.

    `temperature`, `top_p` and `stop` are leaves, so other values for them need no new compilation.

    Attributes:
        temperature: The number that the logits are divided by. None picks the likeliest token.
        top_p: Only the likeliest tokens that together have this probability can be drawn. None
            means no such limit.
        stop: The ids of the tokens that end a text.
        top_k: Only this many of the likeliest tokens can be drawn. None means no such limit.
        vocab: Only tokens whose ids are below this number can be chosen. None means no such limit.
    """

    temperature: np.float32 | Array | None
    top_p: np.float32 | Array | None
    stop: Int[np.ndarray, " stop"]
    top_k: int | None = static()
    vocab: int | None = static(default=None)

    @classmethod
    def of(
        cls, temperature: float, top_k: int | None, top_p: float | None, stop: StopTokens
    ) -> Self:
        """Checks these four arguments of `jt.generate`, and returns a sampler for them."""
        if not temperature >= 0:  # `temperature < 0` would accept NaN
            raise ValueError(f"temperature must be 0 or more, not {temperature}.")
        if top_k is not None:
            check_count("top_k", top_k)
        if top_p is not None and not 0 < top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {top_p}.")
        return cls(
            temperature=None if temperature == 0 else np.float32(temperature),
            top_p=None if top_p is None or top_p == 1 else np.float32(top_p),
            stop=checked_token_ids("stop", stop),
            top_k=top_k,
        )

    def pick(self, logits: Float[Array, "*batch vocab"], key: Array) -> Int[Array, " *batch"]:
        """Chooses one token from each row of logits. A row that holds NaN gives `NAN_TOKEN`."""
        scores = jax.lax.stop_gradient(at_least_float32(logits))  # a token has no gradient
        if self.vocab is not None:
            scores = _keep_only(jnp.arange(scores.shape[-1]) < self.vocab, scores)
        if self.temperature is not None:
            scores = (scores - scores.max(axis=-1, keepdims=True)) / self.temperature
            if self.top_k is not None and self.top_k < scores.shape[-1]:
                scores = _keep_only(_is_in_top_k(scores, self.top_k), scores)
            probabilities = jax.nn.softmax(scores)
            # Taking the best score after adding Gumbel noise equals drawing from the softmax.
            scores += jax.random.gumbel(key, scores.shape)
            if self.top_p is not None:
                scores = _without_winners_outside_top_p(scores, probabilities, self.top_p)
        best = jnp.argmax(scores, axis=-1).astype(jnp.int32)
        return jnp.where(jnp.isnan(logits).any(axis=-1), NAN_TOKEN, best)

    def ends_text(self, tokens: Array | np.ndarray) -> Array | np.ndarray:
        """Returns, for each token, whether it is a stop token or `NAN_TOKEN`."""
        return (tokens == NAN_TOKEN) | (tokens[..., None] == self.stop).any(axis=-1)

    def all_have_ended(self, text: Array | np.ndarray) -> bool:
        """Returns whether the last token of every text is known to end it."""
        return not is_tracer(text) and bool(self.ends_text(text[..., -1]).all())

    def next_token(self, latest: Array, logits: Array, key: Array) -> Array:
        """Chooses the token that follows `latest`. A text that has ended repeats its stop token."""
        return jnp.where(self.ends_text(latest), latest, self.pick(logits, key))


def checked_token_ids(name: str, value: Any) -> Int[np.ndarray, " token"]:
    """Returns the argument `name`, which is one token id, several or None, as an array."""
    if value is None:
        return np.array([], np.int32)
    is_collection = isinstance(value, Iterable) and not hasattr(value, "shape")
    ids = np.ravel(list(value) if is_collection else value)
    if not all(isinstance(token, numbers.Integral) for token in ids):
        raise TypeError(
            f"{name} takes token ids, as from tokenizer.encode, or () for none, not {value!r}."
        )
    return np.array(ids, np.int32)


def check_for_nan(tokens: Array | np.ndarray) -> None:
    """Raises a FloatingPointError if any of these tokens is known to come from NaN logits."""
    if not is_tracer(tokens) and (tokens == NAN_TOKEN).any():
        raise FloatingPointError(
            "The model's logits are NaN. jt.find_nan(model, ids) finds the layer."
        )


def _keep_only(is_kept: Array, scores: Array) -> Array:
    """Sets the scores of all other tokens to -inf, so that they are never chosen."""
    return jnp.where(is_kept, scores, -jnp.inf)


def _is_in_top_k(scores: Float[Array, "*batch vocab"], count: int) -> Bool[Array, "*batch vocab"]:
    """Marks the `count` tokens with the best scores, and any that tie with the last of them."""
    best_scores, _ = jax.lax.top_k(scores, count)
    threshold = best_scores.min(axis=-1, keepdims=True)
    return scores >= threshold


def _without_winners_outside_top_p(
    noisy_scores: Float[Array, "*batch vocab"],
    probabilities: Float[Array, "*batch vocab"],
    top_p: np.float32 | Array,
) -> Float[Array, "*batch vocab"]:
    """Sets scores to -inf, until the best one is that of a token which top-p keeps.

    Top-p keeps the smallest set of likeliest tokens whose probabilities add up to `top_p` or more,
    and any tokens that tie with the last of them.
    """
    # On a CPU, sorting a large vocabulary takes nearly as long as running the model. But only the
    # winner matters, and it is in that set unless the likelier tokens already hold `top_p`. If they
    # do, the search goes on among those. That takes 1 + ln(1 / top_p) rounds on average, or fewer.

    def check_winner(search: tuple[Array, Array]) -> tuple[Array, Array]:
        too_low, _ = search  # [..., 1], a probability that is known to be outside the set
        candidates = _keep_only(probabilities > too_low, noisy_scores)
        is_winner = candidates == candidates.max(axis=-1, keepdims=True)
        winners_chance = jnp.where(is_winner, probabilities, 0).max(axis=-1, keepdims=True)
        is_likelier = probabilities > winners_chance
        held = jnp.where(is_likelier, probabilities, 0).sum(axis=-1, keepdims=True)
        is_outside = (held >= top_p) & (held > 0)  # a tiny `top_p` may have been rounded to 0
        return jnp.where(is_outside, winners_chance, too_low), is_outside.any()

    below_all = jnp.full_like(probabilities[..., :1], -1)
    start = (below_all, jnp.bool_(True))
    too_low, _ = jax.lax.while_loop(lambda search: search[1], check_winner, start)
    return _keep_only(probabilities > too_low, noisy_scores)
