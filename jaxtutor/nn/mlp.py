"""Defines the MLP, which is the part of a transformer block that works on each position alone."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Self

import jax
from jaxtyping import Array, Float

from jaxtutor.effects.random import as_key
from jaxtutor.nn.dropout import Dropout
from jaxtutor.nn.linear import Linear
from jaxtutor.nn.norms import LayerNorm
from jaxtutor.tree.layer import Lambda, Layer, as_layer
from jaxtutor.validation import check_count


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

    @classmethod
    def init(
        cls,
        width: int,
        hidden: int,
        key: Array,
        *,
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
            hidden: The hidden size.
            key: A random key.
            activation: The nonlinear function.
            gated: Whether the layer has a gate.
            bias: Whether the linear layers have biases.
            norm: The norm in front. The default is a new `LayerNorm`. For none, pass `Identity()`.
            dropout: The rate of dropout on the output.
            std: The standard deviation of the weights, as in `Linear.init`.

        Returns:
            The new layer.

        >>> nn.MLP.init(8, 32, jax.random.key(0))(jnp.ones((5, 8))).shape
        (5, 8)
        """
        check_count("width", width)
        check_count("hidden", hidden)
        gate_key, up_key, down_key = jax.random.split(as_key(key), 3)
        outer = {"width": width}
        inner = {"hidden": hidden}
        return cls(
            norm=LayerNorm.init(width) if norm is None else norm,
            gate=Linear.init(outer, inner, gate_key, bias=bias, std=std) if gated else None,
            up=Linear.init(outer, inner, up_key, bias=bias, std=std),
            activation=as_layer(activation),
            down=Linear.init(inner, outer, down_key, bias=bias, std=std),
            dropout=Dropout(dropout),
        )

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
