"""The layers that treat each position on its own."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtutor.effects import Random
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Lambda, Layer
from jaxtutor.tree.node import static
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.sharding import explicit_sharding_of


def check_input(layer: Layer, x: Array, names: tuple[str, ...], sizes: tuple[int, ...]) -> None:
    if getattr(x, "shape", ())[-len(sizes) :] != sizes:
        wanted = ", ".join(f"{name} {size}" for name, size in zip(names, sizes, strict=True))
        raise ShapeError(layer, f"takes {wanted}, but got {shape_text(x)}.")


def at_least_float32(x: Array) -> Array:
    return jnp.asarray(x, jnp.promote_types(x.dtype, jnp.float32))


def project(x: Float[Array, "*batch in"], weight: Float[Array, "*out in"]) -> Array:
    """`x @ weight.T`. One vector, as in generation, takes the form that a CPU runs fastest."""
    if x.shape[:-1] != (1,) * (x.ndim - 1):
        return jnp.tensordot(x, weight, (-1, -1))
    dtype = jnp.result_type(x, weight)
    if dtype == jnp.bfloat16:
        y = jnp.tensordot(x, weight, (-1, -1), preferred_element_type=jnp.float32)
        return y.astype(dtype)
    return (weight @ x.ravel()).reshape(x.shape[:-1] + weight.shape[:-1])


class Linear(Layer):
    """Maps the last axes of its input to new ones. The weight's axes are outputs, then inputs.

    >>> layer = nn.Linear.init({"width": 8}, {"head": 2, "dim": 4}, jax.random.key(0))
    >>> layer(jnp.ones((5, 8))).shape
    (5, 2, 4)
    """

    supports_kv_cache = True

    weight: Array
    bias: Array | None = None
    inputs: tuple[str, ...] = static(default=("in",))
    outputs: tuple[str, ...] = static(default=("out",))

    @classmethod
    def init(
        cls,
        inputs: int | Mapping[str, int],
        outputs: int | Mapping[str, int],
        key: Array,
        *,
        bias: bool = True,
        std: float | None = None,
    ) -> Self:
        """Random weights, with standard deviation 1 / sqrt(inputs) unless `std` is given."""
        inputs = inputs if isinstance(inputs, Mapping) else {"in": inputs}
        outputs = outputs if isinstance(outputs, Mapping) else {"out": outputs}
        std = math.prod(inputs.values()) ** -0.5 if std is None else std
        shape = (*outputs.values(), *inputs.values())
        # The same numbers as a draw in that shape, which takes XLA several times longer to compile.
        weight = std * jax.random.normal(key, (math.prod(shape),)).reshape(shape)
        zeros = jnp.zeros(tuple(outputs.values())) if bias else None
        return cls(weight, zeros, tuple(inputs), tuple(outputs))

    def __call__(self, x: Array) -> Array:
        out_shape, in_shape = self._shapes()
        check_input(self, x, self.inputs, in_shape)
        if explicit_sharding_of(x) or explicit_sharding_of(
            self.weight
        ):  # axes that are split over devices can't be merged
            last = tuple(range(-len(in_shape), 0))
            y = jnp.tensordot(x, self.weight, (last, last))
        else:
            # One plain matrix product is much faster on a CPU than a batched one. The output axes
            # stay apart, so that the compiler can still give each device some of the heads.
            size = math.prod(in_shape)
            y = project(x.reshape(-1, size), self.weight.reshape(*out_shape, size))
            y = y.reshape(x.shape[: -len(in_shape)] + out_shape)
        return y if self.bias is None else y + self.bias

    def _shapes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        shape = self.weight.shape[-len(self.outputs + self.inputs) :]
        return shape[: len(self.outputs)], shape[len(self.outputs) :]

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {"weight": self.outputs + self.inputs, "bias": self.outputs}

    def summary(self) -> str:
        if not is_array(self.weight):  # as after jax.tree.map
            return ""
        return " → ".join(" × ".join(map(str, shape)) for shape in reversed(self._shapes()))


class Softmax(Layer):
    """Turns scores into weights that sum to 1 along the last axis.

    >>> nn.Softmax()(jnp.array([3.0, 3.0, -jnp.inf])).tolist()
    [0.5, 0.5, 0.0]
    """

    supports_kv_cache = True

    def __call__(self, x: Array) -> Array:
        return jax.nn.softmax(at_least_float32(x), axis=-1).astype(jnp.result_type(x, 1.0))


class SoftCap(Layer):
    """Squeezes values smoothly to between -limit and limit, and leaves small ones as they are.

    >>> [round(it, 2) for it in nn.SoftCap(30.0)(jnp.array([1.0, 1000.0])).tolist()]
    [1.0, 30.0]
    """

    supports_kv_cache = True

    limit: float = static()

    def __call__(self, x: Array) -> Array:
        return self.limit * jnp.tanh(x / self.limit)


class Dropout(Layer):
    """Zeroes each value with probability `rate`, and scales up the rest to keep the mean.

    At rate 0 it holds no request, so it needs no handler.

    >>> y = fx.Seed(nn.Dropout(0.75), jax.random.key(0))(jnp.ones(100))
    >>> sorted(set(y.tolist()))
    [0.0, 4.0]
    """

    supports_kv_cache = True

    rate: float = static(default=0.0)
    rng: Random | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.rate < 1:
            raise ValueError(f"A dropout rate is at least 0 and below 1, not {self.rate}.")
        object.__setattr__(self, "rng", (self.rng or Random()) if self.rate else None)

    def __call__(self, x: Array) -> Array:
        if self.rng is None:
            return x
        keep = jax.random.bernoulli(self.rng(), 1 - self.rate, jnp.shape(x))
        return jnp.where(keep, x / (1 - self.rate), 0)

    def with_setting(self, name: str, value: Any) -> Self:
        return dataclasses.replace(self, **{name: value})  # which adds or drops the request

    def summary(self) -> str:
        return f"rate {self.rate}" if self.rate else "off"


class MLP(Layer):
    """Widens each vector, bends it, and narrows it again.

    With a `gate`, it is the gate that is bent, and it then multiplies the widened vector.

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
        x = self.norm(x)
        if self.gate is None:
            y = self.down(self.activation(self.up(x)))
        else:
            y = self.down(self.activation(self.gate(x)) * self.up(x))
        return self.dropout(y if self.out_norm is None else self.out_norm(y))

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return dict.fromkeys(["gate", "up", "activation"], ("seq", "hidden"))

    def summary(self) -> str:
        if not (isinstance(self.up, Linear) and isinstance(self.activation, Lambda)):
            return ""
        gated = "" if self.gate is None else "gated "
        return f"{self.up.summary()} and back · {gated}{self.activation.summary()}"
