"""Defines the MLP, which is the part of a transformer block that works on each position alone."""

import dataclasses
from collections.abc import Mapping

from jaxtyping import Array, Float

from jaxtutor.nn.linear import Linear
from jaxtutor.tree.layer import Lambda, Layer


class MLP(Layer):
    """A multilayer perceptron: a linear layer, an activation function, and another linear layer.

    Attributes:
        norm: Normalises the input.
        gate: An optional second projection to the hidden size. If there is one, the activation is
            applied to its output, and the result multiplies the output of `up`.
        up: Projects each vector from `width` to the hidden size.
        activation: The nonlinear function.
        down: Projects each vector back to `width`.
        out_norm: An optional norm for the output.
        dropout: Is applied last.

    >>> up, down = nn.Linear(jnp.array([[1.0], [-1.0]])), nn.Linear(jnp.ones((1, 2)))
    >>> absolute = nn.MLP(nn.Identity(), up, nn.Lambda(jax.nn.relu), down, nn.Dropout())
    >>> absolute(jnp.array([-3.0])).tolist()
    [3.0]
    """

    supports_kv_cache = True

    norm: Layer
    gate: Layer | None = dataclasses.field(default=None, kw_only=True)
    up: Layer
    activation: Layer
    down: Layer
    out_norm: Layer | None = dataclasses.field(default=None, kw_only=True)
    dropout: Layer

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        x = self.norm(x)  # [..., width]
        if self.gate is None:
            hidden = self.activation(self.up(x))  # [..., hidden]
        else:
            hidden = self.activation(self.gate(x)) * self.up(x)  # [..., hidden]
        y = self.down(hidden)  # [..., width]
        if self.out_norm is not None:
            y = self.out_norm(y)
        return self.dropout(y)

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return dict.fromkeys(["gate", "up", "activation"], ("seq", "hidden"))

    def summary(self) -> str:
        if not (isinstance(self.up, Linear) and isinstance(self.activation, Lambda)):
            return ""
        gated = "" if self.gate is None else "gated "
        return f"{self.up.summary()} and back · {gated}{self.activation.summary()}"
