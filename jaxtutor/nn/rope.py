"""Defines rotary position embeddings (RoPE), which tell attention how far apart two tokens are."""

import dataclasses
import math
from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtutor.effects import Ask
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import static
from jaxtutor.tree.registry import saveable
from jaxtutor.validation import check_count


@saveable
@dataclasses.dataclass(frozen=True)
class YaRN:
    """The settings of YaRN, a way to apply a `RoPE`'s stretch (Peng and others, 2023).

    Features that turn many times within the original context tell near tokens apart, so they keep
    their speed. Only the slow ones are stretched.

    Attributes:
        original_context: The context that the model was first trained with.
        beta_fast: A pair of features that turns more often than this in it is not stretched.
        beta_slow: A pair that turns less often than this is stretched in full.
        truncate: Whether the range between those two is widened to whole pairs.
        attention_factor: Multiplies the rotated features. None means `1 + 0.1 * ln(stretch)`.

    >>> nn.RoPE(stretch=4.0, yarn=nn.YaRN(original_context=2048))
    RoPE(base 10000 · stretched × 4 with YaRN)
    """

    original_context: int
    _: dataclasses.KW_ONLY
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    truncate: bool = True
    attention_factor: float | None = None

    def __post_init__(self) -> None:
        check_count("original_context", self.original_context)
        for name in ("beta_fast", "beta_slow", "attention_factor"):
            value = getattr(self, name)
            if value is not None and not value > 0:  # `value <= 0` would accept NaN
                raise ValueError(f"{name} must be above 0, not {value!r}.")

    def _stretched_share(self, size: int, base: float) -> Array:
        """Returns a number for each pair of features, from 0 for no stretch to 1 for all of it."""

        def index_of_pair(turns: float) -> float:
            wavelength = self.original_context / turns
            return size / 2 * math.log(wavelength / (2 * math.pi), base)

        first = index_of_pair(self.beta_fast)
        last = index_of_pair(self.beta_slow)
        if self.truncate:
            first = math.floor(first)
            last = math.ceil(last)
        # These limits, and the width of an empty range, are those of the authors' code.
        first = max(first, 0)
        last = min(last, size - 1)
        width = (last - first) or 0.001
        return jnp.clip((jnp.arange(size // 2) - first) / width, 0, 1)


def yarn_attention_factor(stretch: float, weight: float = 1.0) -> float:
    """Returns YaRN's factor for queries and keys, which keeps attention sharp in a longer text."""
    return 1 + 0.1 * weight * math.log(max(stretch, 1))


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
        yarn: A `YaRN`, which is another way to stretch only some wavelengths. Give it or `band`.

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
    yarn: YaRN | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.yarn, YaRN | None):
            raise ValueError(f"yarn is an nn.YaRN or None, not {self.yarn!r}.")
        if self.yarn is not None and self.band is not None:
            raise ValueError("yarn and band are two ways to stretch RoPE. Give only one.")

    def with_setting(self, name: str, value: Any) -> Self:
        changed = super().with_setting(name, value)
        changed.__post_init__()
        return changed

    def __call__(
        self, x: Float[Array, "*batch seq head dim"]
    ) -> Float[Array, "*batch seq head dim"]:
        size = self._rotated_size(x)
        positions = jnp.asarray(self.positions())[..., None, None]  # [..., seq, 1, 1]
        angles = positions * self._frequencies(size)  # [..., seq, 1, size / 2]
        cos = self._scaled(jnp.cos(angles)).astype(x.dtype)
        sin = self._scaled(jnp.sin(angles)).astype(x.dtype)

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

    def _scaled(self, wave: Array) -> Array:
        """Multiplies a sine or a cosine by YaRN's attention factor, if there is one."""
        if self.yarn is None:
            return wave
        return wave * (self.yarn.attention_factor or yarn_attention_factor(self.stretch))

    def _frequencies(self, size: int) -> Array:
        """Returns, for each pair of features, the angle that one step in position adds."""
        exponents = jnp.arange(0, size, 2) / size
        frequencies = 1 / self.base**exponents
        if self.yarn is not None:
            stretched_share = self.yarn._stretched_share(size, self.base)
            return frequencies * (1 - stretched_share + stretched_share / self.stretch)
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
        if self.yarn is not None:
            parts.append(f"stretched × {self.stretch:g} with YaRN")
        elif self.stretch != 1:
            parts.append(f"stretched × {self.stretch:g}")
        return " · ".join(parts)
