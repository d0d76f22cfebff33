"""Defines rotary position embeddings (RoPE), which tell attention how far apart two tokens are."""

import dataclasses
import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtutor.effects import Ask
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import static


class RoPE(Layer):
    """A layer that rotates pairs of features, by angles that grow with the token's position.

    The dot product of a rotated query and a rotated key then depends on the distance between them,
    and not on where they are. Each feature in the first half of the rotated ones is paired with
    one in the second half.

    Attributes:
        positions: Asks for the position of each token.
        base: Sets the frequencies. They fall from 1 towards `1 / base` radians for each position.
        fraction: The share of the features to rotate. These are the first ones.
        stretch: Multiplies the wavelengths, to reach a longer context.
        band: Two wavelengths, as in Llama 3. Those shorter than the first are not stretched, and
            only those longer than the second are stretched in full. With None, all of them are.

    >>> rope = fx.Provide(nn.RoPE(), {"positions": jnp.arange(2)})
    >>> rotated = rope(jnp.array([[[1.0, 0.0]], [[1.0, 0.0]]]))  # seq 2, head 1, dim 2
    >>> [round(value, 2) for value in rotated[1, 0].tolist()]  # cos 1 and sin 1
    [0.54, 0.84]
    """

    supports_kv_cache = True

    positions: Ask = dataclasses.field(default_factory=lambda: Ask("positions"))
    base: float = static(default=10_000.0)
    fraction: float = static(default=1.0)
    stretch: float = static(default=1.0)
    band: tuple[float, float] | None = static(default=None)

    def __call__(
        self, x: Float[Array, "*batch seq head dim"]
    ) -> Float[Array, "*batch seq head dim"]:
        size = self._rotated_size(x)
        positions = jnp.asarray(self.positions())[..., None, None]  # [..., seq, 1, 1]
        angles = positions * self._frequencies(size)  # [..., seq, 1, size / 2]
        cos = jnp.cos(angles).astype(x.dtype)
        sin = jnp.sin(angles).astype(x.dtype)

        first, second, not_rotated = jnp.split(x, [size // 2, size], axis=-1)
        new_first = first * cos - second * sin  # [..., seq, head, size / 2]
        new_second = second * cos + first * sin
        return jnp.concatenate([new_first, new_second, not_rotated], axis=-1)

    def _rotated_size(self, x: Array) -> int:
        """Returns the number of features to rotate."""
        size = int(x.shape[-1] * self.fraction)
        if size % 2:
            raise ShapeError(self, f"turns features in pairs, but would turn {size}.")
        return size

    def _frequencies(self, size: int) -> Array:
        """Returns, for each pair of features, the angle that one step in position adds."""
        exponents = jnp.arange(0, size, 2) / size
        frequencies = 1 / self.base**exponents
        if self.band is None:
            return frequencies / self.stretch

        short_wavelength, long_wavelength = self.band
        high = 2 * math.pi / short_wavelength
        low = 2 * math.pi / long_wavelength
        # This is 1 above the band, and falls in a straight line to 0 below it.
        unstretched_share = jnp.clip((frequencies - low) / (high - low), 0, 1)
        return frequencies * (unstretched_share + (1 - unstretched_share) / self.stretch)

    def summary(self) -> str:
        parts = [f"base {self.base:g}"]
        if self.fraction != 1:
            parts.append(f"{self.fraction:.0%} of dim")
        if self.stretch != 1:
            parts.append(f"stretched × {self.stretch:g}")
        return " · ".join(parts)
