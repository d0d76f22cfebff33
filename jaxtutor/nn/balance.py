"""Defines the balance loss, which keeps a router from sending every token to the same experts.

It is an effect: each mixture of experts emits its routing, and a `BalanceLoss` further out turns
all that was emitted into one number. So the layers in between pass on only their usual array.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxtutor.effects import Collect, Maybe
from jaxtutor.effects.standalone import OptionalEmit
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.node import static
from jaxtutor.tree.shapes import shape_text


class Routing(NamedTuple):
    """What a router did in one call."""

    probabilities: Float[Array, "*batch seq expert"]
    chosen: Int[Array, "*batch seq top"]
    is_real: Bool[Array, "*batch seq"]


class Balance(OptionalEmit):
    """The request with which a mixture of experts reports its routing, if anything collects it."""

    supports_kv_cache = True

    channel: str | None = static(default="balance")

    def __call__(  # type: ignore[override]
        self, probabilities: Array, chosen: Array, ask_for_padding: Callable[[], Array | None]
    ) -> None:
        if self.link is None:
            return
        is_real = jnp.ones_like(probabilities[..., 0], bool)  # [..., seq]
        padding_mask = ask_for_padding()
        if padding_mask is not None:
            is_real = is_real & jnp.asarray(padding_mask, bool)
        if is_real.ndim == 0:  # a single vector is a sequence of one token
            probabilities, chosen, is_real = probabilities[None], chosen[None], is_real[None]
        super().__call__(Routing(probabilities, chosen, is_real))


class BalanceLoss(Collect):
    """A handler that returns its body's result, and the balance loss of the mixtures in that body.

    For one layer and one sequence, this is the loss of the Switch Transformer and of Mixtral:
    `experts × sum(f × p)`, where `f` is the fraction of the tokens that go to an expert, and `p` is
    its mean probability. It equals `top` when the experts are used evenly. The result is the mean
    over the layers and the sequences, in which a sequence counts for as many tokens as it has.

    Padding does not count. A mixture learns of it from its Transformer, or from an `fx.Provide` of
    "padding_mask".

    Attributes:
        scored: An optional mask `[batch, seq]` of the predictions that the main loss scores. The
            tokens after a row's last such prediction are then padding too, and a row counts for as
            many predictions as it has.

    >>> layer = nn.MixtureOfExperts.init(8, 16, jax.random.key(0), experts=4, top=2, std=0.0)
    >>> y, balance = nn.BalanceLoss(layer)(jnp.ones((5, 8)))
    >>> balance.item()
    2.0
    """

    supports_kv_cache = True

    channel: str | None = static(default="balance", kw_only=True, repr=False)
    scored: Bool[Array, "batch seq"] | None = dataclasses.field(default=None, kw_only=True)

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, Float[Array, ""]]:  # type: ignore[override]
        if not self.requests():
            raise ValueError(
                "BalanceLoss found no nn.MixtureOfExperts among its body's fields. Wrap the model "
                "itself, and not a function or a method that calls it."
            )
        output, log = super().__call__(*args, **kwargs)
        routings = [_taken(routing) for emitted in log.values() for routing in emitted]
        results = [self._loss_and_share_of_each_sequence(routing) for routing in routings]
        all_shares = sum(shares.sum() for _, shares in results)
        mean = jnp.zeros(())
        for losses, shares in results:
            weights = jnp.where(shares > 0, shares / all_shares, 0)
            mean += (weights * losses).sum()
        return output, mean

    def _loss_and_share_of_each_sequence(self, routing: Routing) -> tuple[Array, Array]:
        if self.scored is None:
            return _loss_of_each_sequence(routing), routing.is_real.sum(axis=-1)
        if routing.is_real.shape[-self.scored.ndim :] != self.scored.shape:
            problem = f"has a mask {shape_text(self.scored)}, which does not fit the tokens that a "
            problem += f"mixture of experts gets, {routing.is_real.shape}."
            raise ShapeError(self, f"{problem} Write a loss with nn.BalanceLoss(model).")
        later_predictions = jnp.cumsum(self.scored[..., ::-1], axis=-1)[..., ::-1]  # [batch, seq]
        routing = routing._replace(is_real=routing.is_real & (later_predictions > 0))
        shares = self.scored.sum(axis=-1) * routing.is_real.any(axis=-1)
        return _loss_of_each_sequence(routing), shares

    def summary(self) -> str:
        return "gathers the balance loss"


def _loss_of_each_sequence(routing: Routing) -> Float[Array, "*batch"]:
    expert_count = routing.probabilities.shape[-1]
    is_real = routing.is_real[..., None]  # [..., seq, 1]
    length = jnp.maximum(is_real.sum(axis=-2), 1)  # [..., 1]
    goes_to = jax.nn.one_hot(routing.chosen, expert_count).sum(axis=-2)  # [..., seq, expert]
    fraction = jnp.where(is_real, goes_to, 0).sum(axis=-2) / length  # [..., expert]
    probability = jnp.where(is_real, routing.probabilities, 0).sum(axis=-2) / length
    return expert_count * (fraction * probability).sum(axis=-1)


def _taken(routing: Any) -> Routing:
    """Returns an emitted routing. In a branch of a `cond` that did not run, no token is real."""
    while isinstance(routing, Maybe):
        routing = routing.value  # which is all zeros if the branch did not run
    return routing


def has_balance_loss(model: Any) -> bool:
    """Returns whether a model holds a mixture of experts whose routing nothing collects yet."""
    return bool(BalanceLoss(model).requests())
