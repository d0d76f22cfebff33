"""Defines attention, which is the only layer in which positions exchange information."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxtutor.effects import Ask, State
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Identity, Layer, Wrapper
from jaxtutor.tree.node import static
from jaxtutor.tree.sharding import explicit_sharding_of


class Attention(Layer):
    """Multi-head attention: each position reads from the positions that the mask allows.

    Every step is a field, so it has a path at which you can capture it or edit it. A step that has
    nothing to do is an `Identity`.

    Attributes:
        norm: Normalises the input.
        qkv: Makes the queries, keys and values. It returns one array `[..., seq, 3, head, dim]`, or
            three arrays `[..., seq, head, dim]`. If the keys and values have fewer heads than the
            queries, neighbouring query heads share one.
        queries: Is applied to the queries. `RoPE` goes here.
        keys: Is applied to the keys. `RoPE` goes here too.
        values: Is applied to the values.
        cache: Takes and returns `(keys, values)`, each `[..., head, key, dim]`. During generation,
            it adds those of the earlier tokens.
        scores: Is applied to the scores, before the mask.
        mask: Returns `[..., query, key]`, which is true where the query may look at the key.
        pattern: Turns the scores into weights. It is usually a `Softmax`.
        heads: Is applied to the outputs of the heads.
        out: Projects the outputs of all heads to one vector.
        out_norm: An optional norm for that vector.
        dropout: Is applied last.
        multiplier: Scales the scores. None means `1 / sqrt(dim)`.

    >>> _, seen = jt.capture(model, "blocks.0.attention.pattern")([3, 1, 4])
    >>> (seen["blocks.0.attention.pattern"][0] > 0).astype(int).tolist()  # where head 0 looks
    [[1, 0, 0], [1, 1, 0], [1, 1, 1]]
    """

    supports_kv_cache = True

    norm: Layer
    qkv: Layer
    queries: Layer = dataclasses.field(default_factory=Identity, kw_only=True)
    keys: Layer = dataclasses.field(default_factory=Identity, kw_only=True)
    values: Layer = dataclasses.field(default_factory=Identity, kw_only=True)
    cache: Layer
    scores: Layer = dataclasses.field(default_factory=Identity, kw_only=True)
    mask: Callable[[], Bool[Array, "*batch query key"]]
    pattern: Layer
    heads: Layer
    out: Layer
    out_norm: Layer | None = dataclasses.field(default=None, kw_only=True)
    dropout: Layer
    multiplier: float | None = static(default=None, kw_only=True)

    def __call__(self, x: Float[Array, "*batch seq width"]) -> Float[Array, "*batch seq width"]:
        # Each position makes a query, a key and a value for each head.
        x = self.norm(x)  # [..., seq, width]
        q, k, v = _split_in_three(self.qkv(x))  # each [..., seq, head, dim]
        q = self.queries(q)
        k = self.keys(k)
        v = self.values(v)

        # Each head attends on its own, so the head axis moves in front of the positions.
        q = swap_seq_and_head(q)  # [..., head, query, dim]
        k = swap_seq_and_head(k)  # [..., head, key, dim]
        v = swap_seq_and_head(v)  # [..., head, key, dim]
        k, v = self.cache((k, v))
        k = self._repeat_shared_heads(k, like=q)
        v = self._repeat_shared_heads(v, like=q)
        y = self._attend(q, k, v)  # [..., head, query, dim]

        # The outputs of the heads are joined into one vector for each position.
        y = swap_seq_and_head(y)  # [..., seq, head, dim]
        y = self.heads(y)
        y = self.out(y)  # [..., seq, width]
        if self.out_norm is not None:
            y = self.out_norm(y)
        return self.dropout(y)

    def _attend(self, q: Array, k: Array, v: Array) -> Float[Array, "*batch head query dim"]:
        """Returns for each query a mean of the values, weighted by how well their keys match it."""
        multiplier = q.shape[-1] ** -0.5 if self.multiplier is None else self.multiplier
        scores = jnp.einsum("...qd,...kd->...qk", q, k) * multiplier  # [..., head, query, key]
        scores = self.scores(scores)
        allowed = self.mask()[..., None, :, :]  # [..., 1, query, key]
        lowest = jnp.finfo(scores.dtype).min  # with -inf, a row with no allowed key would be NaN
        scores = jnp.where(allowed, scores, lowest)
        pattern = self.pattern(scores)  # [..., head, query, key], and each row sums to 1
        return jnp.einsum("...qk,...kd->...qd", pattern, v)  # [..., head, query, dim]

    def _repeat_shared_heads(self, shared: Array, like: Array) -> Array:
        """Repeats the heads of the keys or the values, until each query head has one."""
        query_heads = like.shape[-3]
        shared_heads = shared.shape[-3]
        if query_heads % shared_heads:
            problem = f"can't share {shared_heads} key and value heads among {query_heads}."
            raise ShapeError(self, problem)
        if query_heads == shared_heads:
            return shared
        return jnp.repeat(shared, query_heads // shared_heads, axis=-3)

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


def _split_in_three(qkv: Array | tuple[Array, ...]) -> tuple[Array, ...]:
    """Returns the queries, keys and values, which a single projection gives as one array."""
    return qkv if isinstance(qkv, tuple) else jnp.unstack(qkv, axis=-3)


def swap_seq_and_head(x: Array) -> Array:
    """Turns `[..., seq, head, dim]` into `[..., head, seq, dim]`, or the other way round."""
    return x.swapaxes(-3, -2)


class QKV(Layer):
    """Three separate projections for attention, so that the keys and values can have fewer heads.

    Attributes:
        query: Makes the queries.
        key: Makes the keys.
        value: Makes the values.

    >>> def heads(count):
    ...     return nn.Linear(jnp.ones((count, 2, 8)), outputs=("head", "dim"))
    >>> q, k, v = nn.QKV(heads(4), heads(1), heads(1))(jnp.ones((5, 8)))
    >>> q.shape, k.shape, v.shape
    ((5, 4, 2), (5, 1, 2), (5, 1, 2))
    """

    supports_kv_cache = True

    query: Layer
    key: Layer
    value: Layer

    def __call__(self, x: Float[Array, "*batch seq width"]) -> tuple[Array, Array, Array]:
        return self.query(x), self.key(x), self.value(x)


class Window(Wrapper):
    """A wrapper that narrows a mask, for sliding-window attention.

    Attributes:
        size: A query sees only this many keys: the latest of those that the mask allows.

    >>> nn.Window(lambda: jnp.tri(3, dtype=bool), 2)().astype(int).tolist()
    [[1, 0, 0], [1, 1, 0], [0, 1, 1]]
    """

    supports_kv_cache = True

    size: int = static()

    def __call__(self) -> Bool[Array, "*batch query key"]:
        mask = self.body()
        if mask.shape[-1] <= self.size:
            return mask
        # Number the allowed keys from the latest one backwards. Counting columns instead would go
        # wrong with padding, and with a cache.
        key_axis = mask.ndim - 1
        number_from_latest = jax.lax.cumsum(mask.astype(int), key_axis, reverse=True)
        return mask & (number_from_latest <= self.size)


class KVCache(Layer):
    """A layer that remembers keys and values, so that generation computes each of them only once.

    Attributes:
        keys: The keys so far, as `[..., head, slot, dim]`. A slot has room for one token.
        values: The values so far, in the same shape.
        slots: Asks for the slots of the new tokens.
    """

    supports_kv_cache = True

    keys: State
    values: State
    slots: Ask

    @classmethod
    def empty(cls, keys: Array | jax.ShapeDtypeStruct, slots: int, stacked: int = 0) -> Self:
        """Makes a cache that is filled with zeros.

        Args:
            keys: An example of the keys, which gives the shape, the dtype and the sharding.
            slots: The number of tokens to make room for.
            stacked: How many of the first axes of `keys` are the layer axes of Stacks.

        Returns:
            The new cache.
        """
        zeros = jnp.zeros((*keys.shape[:-2], slots, keys.shape[-1]), keys.dtype)
        if sharding := explicit_sharding_of(keys):
            zeros = jax.sharding.reshard(zeros, sharding)
        rank = zeros.ndim - stacked
        return cls(State(zeros, rank=rank), State(zeros, rank=rank), Ask("slots"))

    def __call__(self, new: tuple[Array, Array]) -> tuple[Array, Array]:
        new_keys, new_values = new
        first_slot = self.slots()[0]
        self.keys.set(_write_slots(self.keys.get(), new_keys, first_slot))
        self.values.set(_write_slots(self.values.get(), new_values, first_slot))
        return self.keys.get(), self.values.get()


def _write_slots(cached: Array, new: Array, first_slot: Array) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(cached, new, first_slot, axis=-2)
