"""Defines the mixture of experts, which has many MLPs and uses only a few for each token."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxtutor.effects.ask import OptionalAsk
from jaxtutor.effects.random import as_key
from jaxtutor.nn.activations import Softmax
from jaxtutor.nn.balance import Balance
from jaxtutor.nn.dropout import Dropout
from jaxtutor.nn.expert_dispatch import Experts
from jaxtutor.nn.linear import Linear
from jaxtutor.nn.mlp import MLP
from jaxtutor.nn.norms import LayerNorm
from jaxtutor.nn.precision import at_least_float32
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Identity, Layer
from jaxtutor.tree.node import static
from jaxtutor.validation import check_count


class MixtureOfExperts(Layer):
    """A layer that sends each token to the few experts that a router picks, and mixes the results.

    It takes the place of an `MLP`. No token is dropped, so a token's output does not depend on the
    other tokens of the batch.

    Attributes:
        norm: Normalises the input.
        router: Gives each expert a logit, `[..., expert]`.
        probabilities: Turns the logits into probabilities. It is usually a `Softmax`.
        choice: Takes the probabilities, and returns the chosen experts' numbers, `[..., top]`.
        weights: Is applied to the weights of the chosen experts, `[..., top]`.
        experts: Takes the tokens and the choice, and returns `[..., top, width]`. Its field `each`
            is one `MLP`, in which every array has the expert axis first.
        out_norm: An optional norm for the output.
        dropout: Is applied last.
        padding_mask: Asks which tokens are real, because padding must not count in the balance.
        balance: Reports the routing to a `BalanceLoss`. With no such handler, it does nothing.
        renormalise: Whether each token's weights are scaled so that they sum to 1.

    >>> layer = nn.MixtureOfExperts.init(8, 16, jax.random.key(0), experts=4, top=2)
    >>> y, seen = jt.capture(layer, "choice")(jnp.ones((5, 8)))
    >>> y.shape, seen["choice"].shape
    ((5, 8), (5, 2))
    """

    supports_kv_cache = True

    norm: Layer
    router: Layer
    probabilities: Layer = dataclasses.field(default_factory=Softmax, kw_only=True)
    choice: Layer
    weights: Layer = dataclasses.field(default_factory=Identity, kw_only=True)
    experts: Layer
    out_norm: Layer | None = dataclasses.field(default=None, kw_only=True)
    dropout: Layer
    padding_mask: Callable[[], Array | None] = dataclasses.field(
        default_factory=lambda: OptionalAsk("padding_mask"), kw_only=True
    )
    balance: Balance = dataclasses.field(default_factory=Balance, kw_only=True)
    renormalise: bool = static(default=True, kw_only=True)

    @classmethod
    def init(
        cls,
        width: int,
        hidden: int,
        key: Array,
        *,
        experts: int = 8,
        top: int = 2,
        renormalise: bool = True,
        activation: Callable[[Array], Array] = jax.nn.gelu,
        gated: bool = False,
        bias: bool = True,
        norm: Layer | None = None,
        dropout: float = 0.0,
        std: float | None = None,
    ) -> Self:
        """Makes a layer with random weights.

        Args:
            width: The length of the input and output vectors.
            hidden: The hidden size of each expert.
            key: A random key.
            experts: The number of experts.
            top: How many of them each token goes to.
            renormalise: Whether a token's weights are scaled to sum to 1. With `top=1`, pass False,
                or the weight is always 1 and the router learns only from the balance loss.
            activation: The nonlinear function of the experts.
            gated: Whether each expert has a gate.
            bias: Whether the experts have biases. The router has none.
            norm: The norm in front. The default is a new `LayerNorm`.
            dropout: The rate of dropout on the output.
            std: The standard deviation of the weights, as in `Linear.init`.

        Returns:
            The new layer.
        """
        for name, count in [("width", width), ("experts", experts), ("top", top)]:
            check_count(name, count)
        if top > experts:
            raise ValueError(f"A token can't go to top={top} of only {experts} experts.")
        router_key, experts_key = jax.random.split(as_key(key))

        def new_expert(key: Array) -> MLP:
            return MLP.init(
                width,
                hidden,
                key,
                activation=activation,
                gated=gated,
                bias=bias,
                norm=Identity(),
                std=std,
            )

        each = jax.vmap(new_expert)(jax.random.split(experts_key, experts))
        router = Linear.init({"width": width}, {"expert": experts}, router_key, bias=False, std=std)
        return cls(
            norm=LayerNorm.init(width) if norm is None else norm,
            router=router,
            choice=TopK(top),
            experts=Experts(each, experts),
            dropout=Dropout(dropout),
            renormalise=renormalise,
        )

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        # The router picks a few experts for each token.
        x = self.norm(x)  # [..., width]
        logits = at_least_float32(self.router(x))  # [..., expert]
        probabilities = self.probabilities(logits)  # [..., expert]
        chosen = self.choice(probabilities)  # [..., top]
        self.balance(probabilities, chosen, self.padding_mask)

        # An expert's weight is its probability. The router learns through these weights.
        weights = jnp.take_along_axis(probabilities, chosen, axis=-1)  # [..., top]
        if self.renormalise:
            weights = weights / weights.sum(axis=-1, keepdims=True)
        weights = self.weights(weights)

        outputs = self.experts(x, chosen)  # [..., top, width]
        y = (weights[..., None] * outputs).sum(axis=-2)  # [..., width]
        y = y.astype(outputs.dtype)
        if self.out_norm is not None:
            y = self.out_norm(y)
        return self.dropout(y)

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {
            **dict.fromkeys(["router", "probabilities"], ("seq", "expert")),
            **dict.fromkeys(["choice", "weights"], ("seq", "top")),
            "experts": ("seq", "top", "width"),
        }

    def summary(self) -> str:
        if not (isinstance(self.choice, TopK) and isinstance(self.experts, Experts)):
            return ""
        return f"{self.choice.count} of {self.experts.length} experts for each token"


class TopK(Layer):
    """A layer that returns the indices of the largest values of the last axis, largest first.

    Attributes:
        count: How many indices to return.
    """

    supports_kv_cache = True

    count: int = static()

    def __call__(self, x: Float[Array, "*batch expert"]) -> Int[Array, "*batch top"]:
        if not 1 <= self.count <= x.shape[-1]:
            raise ShapeError(self, f"can't pick {self.count} of {x.shape[-1]} values.")
        _, indices = jax.lax.top_k(x, self.count)
        return indices

    def summary(self) -> str:
        return f"the {self.count} largest"
