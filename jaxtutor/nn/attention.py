"""Attention: the one layer in which positions exchange information."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxtutor.effects import Ask, State
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Identity, Layer, Wrapper
from jaxtutor.tree.node import static
from jaxtutor.tree.sharding import explicit_sharding_of


class Attention(Layer):
    """Lets each position read from the positions that the mask allows, through several heads.

    With fewer heads of keys and values than of queries, neighbouring query heads share one.

    >>> _, seen = jt.capture(model, "blocks.0.attention.pattern")([3, 1, 4])
    >>> (seen["blocks.0.attention.pattern"][0] > 0).astype(int).tolist()  # where head 0 looks
    [[1, 0, 0], [1, 1, 0], [1, 1, 1]]
    """

    supports_kv_cache = True

    norm: Layer
    qkv: Layer  # -> [..., seq, 3, head, dim], or three arrays of [..., seq, head, dim]
    queries: Layer = dataclasses.field(default_factory=Identity, kw_only=True)
    keys: Layer = dataclasses.field(default_factory=Identity, kw_only=True)
    values: Layer = dataclasses.field(default_factory=Identity, kw_only=True)
    cache: Layer  # (keys, values) -> (keys, values), each [..., head, key, dim]
    scores: Layer = dataclasses.field(default_factory=Identity, kw_only=True)
    mask: Callable[[], Bool[Array, "*batch query key"]]  # true where the query may look
    pattern: Layer
    heads: Layer
    out: Layer
    out_norm: Layer | None = dataclasses.field(default=None, kw_only=True)
    dropout: Layer
    multiplier: float | None = static(default=None, kw_only=True)  # None for 1 / sqrt(dim)

    def __call__(self, x: Float[Array, "*batch seq width"]) -> Float[Array, "*batch seq width"]:
        parts = self.qkv(self.norm(x))
        q, k, v = parts if isinstance(parts, tuple) else jnp.unstack(parts, axis=-3)
        q, k, v = (it.swapaxes(-3, -2) for it in (self.queries(q), self.keys(k), self.values(v)))
        k, v = (self._for_each_head(q, it) for it in self.cache((k, v)))
        y = self.out(self.heads(self._mix(q, k, v).swapaxes(-3, -2)))
        return self.dropout(y if self.out_norm is None else self.out_norm(y))

    def _mix(self, q: Array, k: Array, v: Array) -> Float[Array, "*batch head query dim"]:
        """Each query takes a mean of the values, weighted by how well their keys match it."""
        multiplier = q.shape[-1] ** -0.5 if self.multiplier is None else self.multiplier
        scores = self.scores(jnp.einsum("...qd,...kd->...qk", q, k) * multiplier)
        scores = jnp.where(self.mask()[..., None, :, :], scores, jnp.finfo(scores.dtype).min)
        return jnp.einsum("...qk,...kd->...qd", self.pattern(scores), v)

    def _for_each_head(self, queries: Array, shared: Array) -> Array:
        heads, groups = queries.shape[-3], shared.shape[-3]
        if heads % groups:
            raise ShapeError(self, f"can't share {groups} key and value heads among {heads}.")
        return shared if heads == groups else jnp.repeat(shared, heads // groups, axis=-3)

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {
            **dict.fromkeys(["queries", "keys", "values", "heads"], ("seq", "head", "dim")),
            **dict.fromkeys(["scores", "pattern"], ("head", "query", "key")),
            "mask": ("query", "key"),
        }

    def summary(self) -> str:
        return "" if self.multiplier is None else f"scores × {self.multiplier:.3g}"

    def _why_no_child(self, step: str) -> str:
        if "head" not in step:
            return ""
        return " The number of heads is no setting: it is an axis of the weights of qkv and out."


class QKV(Layer):
    """Three projections in place of a fused one, so that keys and values can have fewer heads.

    >>> def heads(count):
    ...     return nn.Linear(jnp.ones((count, 2, 8)), outputs=("head", "dim"))
    >>> [it.shape for it in nn.QKV(heads(4), heads(1), heads(1))(jnp.ones((5, 8)))]
    [(5, 4, 2), (5, 1, 2), (5, 1, 2)]
    """

    supports_kv_cache = True

    query: Layer
    key: Layer
    value: Layer

    def __call__(self, x: Float[Array, "*batch seq width"]) -> tuple[Array, Array, Array]:
        return self.query(x), self.key(x), self.value(x)


class RoPE(Layer):
    """Rotates pairs of features by angles that grow with position.

    The product of a rotated query and key then depends on their distance alone. Only the first
    `fraction` of the features turn, and each in their first half pairs with one in the second.

    `stretch` multiplies the wavelengths, to reach a longer context. With `band`, as in Llama 3,
    those shorter than its first length are left alone, and only those beyond its second are
    stretched in full.

    >>> rope = fx.Provide(nn.RoPE(), {"positions": jnp.arange(2)})
    >>> turned = rope(jnp.array([[[1.0, 0.0]], [[1.0, 0.0]]]))  # seq 2, head 1, dim 2
    >>> [round(it, 2) for it in turned[1, 0].tolist()]  # cos 1 and sin 1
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
        size = int(x.shape[-1] * self.fraction)
        if size % 2:
            raise ShapeError(self, f"turns features in pairs, but would turn {size}.")
        angles = jnp.asarray(self.positions())[..., None, None] * self._frequencies(size)
        cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
        a, b, rest = jnp.split(x, [size // 2, size], axis=-1)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin, rest], axis=-1)

    def _frequencies(self, size: int) -> Array:
        plain = 1 / self.base ** (jnp.arange(0, size, 2) / size)
        if self.band is None:
            return plain / self.stretch
        fast, slow = (2 * math.pi / wavelength for wavelength in self.band)
        kept = jnp.clip((plain - slow) / (fast - slow), 0, 1)
        return plain * (kept + (1 - kept) / self.stretch)

    def summary(self) -> str:
        part = f" · {self.fraction:.0%} of dim" * (self.fraction != 1)
        stretched = f" · stretched × {self.stretch:g}" * (self.stretch != 1)
        return f"base {self.base:g}{part}{stretched}"


class Window(Wrapper):
    """Narrows a mask, so that a query sees only the latest `size` of the keys that it allows.

    >>> nn.Window(lambda: jnp.tri(3, dtype=bool), 2)().astype(int).tolist()
    [[1, 0, 0], [1, 1, 0], [0, 1, 1]]
    """

    supports_kv_cache = True

    size: int = static()

    def __call__(self) -> Bool[Array, "*batch query key"]:
        mask = self.body()
        if mask.shape[-1] <= self.size:
            return mask
        # Counting allowed keys, and not columns, stays right with padding and with a cache.
        return mask & (jax.lax.cumsum(mask.astype(int), mask.ndim - 1, reverse=True) <= self.size)


class KVCache(Layer):
    """Remembers keys and values, so that a new token need not recompute those before it."""

    supports_kv_cache = True

    keys: State
    values: State
    slots: Ask

    @classmethod
    def empty(cls, keys: Any, slots: int, stacked: int = 0) -> Self:
        """Room for `slots` positions of keys like these, whose first `stacked` axes are layers."""
        zeros = jnp.zeros((*keys.shape[:-2], slots, keys.shape[-1]), keys.dtype)
        if split := explicit_sharding_of(keys):
            zeros = jax.sharding.reshard(zeros, split)
        state = State(zeros, rank=zeros.ndim - stacked)
        return cls(state, dataclasses.replace(state), Ask("slots"))

    def __call__(self, new: tuple[Array, Array]) -> tuple[Array, Array]:
        start = self.slots()[0]
        for state, rows in zip((self.keys, self.values), new, strict=True):
            state.set(jax.lax.dynamic_update_slice_in_dim(state.get(), rows, start, axis=-2))
        return self.keys.get(), self.values.get()
