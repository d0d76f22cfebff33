"""Defines attention, which is the only layer in which positions exchange information."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxtutor.effects import Ask
from jaxtutor.effects.ask import OptionalAsk
from jaxtutor.effects.random import as_key
from jaxtutor.nn.activations import Softmax
from jaxtutor.nn.causal_mask import causal_mask
from jaxtutor.nn.dropout import Dropout
from jaxtutor.nn.input_checks import padding_mask_for
from jaxtutor.nn.linear import Linear
from jaxtutor.nn.norms import LayerNorm
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Identity, Layer, Wrapper
from jaxtutor.tree.node import static, with_fields
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place
from jaxtutor.validation import check_count


class Attention(Layer):
    """Multi-head attention: each position reads from the positions that the mask allows.

    Every step is a field, so it has a path at which you can capture it or edit it. A step that has
    nothing to do is an `Identity`.

    Attributes:
        norm: Normalises the input. It is not applied to a source.
        qkv: Makes the queries, keys and values. It returns one array `[..., seq, 3, head, dim]`, or
            three arrays `[..., seq, head, dim]`. If the keys and values have fewer heads than the
            queries, neighbouring query heads share one.
        queries: Is applied to the queries. `RoPE` goes here.
        keys: Is applied to the keys. `RoPE` goes here too.
        values: Is applied to the values.
        cache: Takes and returns `(keys, values)`, each `[..., head, key, dim]`. During generation,
            it adds those of the earlier tokens.
        scores: Is applied to the scores, before the mask.
        mask: Returns `[..., query, key]`, which is true where the query may look at the key. If
            it is None or returns None, `causal` decides.
        padding_mask: Asks which keys are real tokens. With None, only the call can say so.
        pattern: Turns the scores into weights. It is usually a `Softmax`.
        heads: Is applied to the outputs of the heads.
        out: Projects the outputs of all heads to one vector.
        out_norm: An optional norm for that vector.
        dropout: Is applied last.
        multiplier: Scales the scores. None means `1 / sqrt(dim)`.
        causal: Whether a position sees only itself and earlier ones. Otherwise it sees all.
        cross: Whether the keys and values come from a second input, the *source*.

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
    mask: Callable[[], Bool[Array, "*batch query key"] | None] | None
    padding_mask: Ask | None = dataclasses.field(default=None, kw_only=True)
    pattern: Layer
    heads: Layer
    out: Layer
    out_norm: Layer | None = dataclasses.field(default=None, kw_only=True)
    dropout: Layer
    multiplier: float | None = static(default=None, kw_only=True)
    causal: bool = static(default=True, kw_only=True)
    cross: bool = static(default=False, kw_only=True)

    @classmethod
    def init(
        cls,
        width: int,
        heads: int,
        key: Array,
        *,
        causal: bool | None = None,
        source_width: int | None = None,
        head_dim: int | None = None,
        bias: bool = True,
        norm: Layer | None = None,
        dropout: float = 0.0,
        std: float | None = None,
    ) -> Self:
        """Makes a layer with random weights. It runs alone, and also inside a `jt.Transformer`.

        Args:
            width: The length of the input and output vectors.
            heads: The number of heads.
            key: A random key.
            causal: False makes the layer bidirectional. By default, self-attention is causal.
            source_width: For cross-attention, the length of the source's vectors.
            head_dim: The length of each head's vectors. The default is `width / heads`.
            bias: Whether the linear layers have biases.
            norm: The norm in front. The default is a new `LayerNorm`. For none, pass `Identity()`.
            dropout: The rate of dropout on the output.
            std: The standard deviation of the weights, as in `Linear.init`.

        Returns:
            The new layer.

        >>> cross = nn.Attention.init(8, 2, jax.random.key(0), source_width=6)
        >>> cross(jnp.ones((5, 8)), jnp.ones((3, 6)), padding_mask=[True, True, False]).shape
        (5, 8)
        """
        head_axes = _head_axes(width, heads, head_dim)
        cross = source_width is not None
        if cross and causal:
            raise ValueError("Cross-attention can't be causal: its two inputs share no order.")
        causal = not cross if causal is None else causal
        keys = iter(jax.random.split(as_key(key), 4))

        def linear(inputs: dict[str, int], outputs: dict[str, int]) -> Linear:
            return Linear.init(inputs, outputs, next(keys), bias=bias, std=std)

        qkv: Layer
        if source_width is None:
            qkv = linear({"width": width}, {"part": 3, **head_axes})
        else:
            check_count("source_width", source_width)
            qkv = QKV(
                query=linear({"width": width}, head_axes),
                key=linear({"width": source_width}, head_axes),
                value=linear({"width": source_width}, head_axes),
            )
        return cls(
            norm=LayerNorm.init(width) if norm is None else norm,
            qkv=qkv,
            cache=Identity(),
            mask=OptionalAsk("mask") if causal else None,
            padding_mask=OptionalAsk("source_padding_mask" if cross else "padding_mask"),
            pattern=Softmax(),
            heads=Identity(),
            out=linear(head_axes, {"width": width}),
            dropout=Dropout(dropout),
            causal=causal,
            cross=cross,
        )

    def __call__(
        self,
        x: Float[Array, "*batch seq width"],
        source: Float[Array, "*batch key source_width"] | None = None,
        *,
        padding_mask: Bool[Array, "*batch key"] | None = None,
    ) -> Float[Array, "*batch seq width"]:
        """Returns what each position of `x` reads from `x` itself, or from the source.

        Args:
            x: The vectors that make the queries.
            source: For cross-attention, the vectors that make the keys and the values.
            padding_mask: False at the keys that are padding. No query attends to those.
        """
        self._check_inputs(x, source)
        is_real = padding_mask_for(self, x if source is None else source, padding_mask)

        # Each position makes a query, a key and a value for each head.
        x = self.norm(x)  # [..., seq, width]
        qkv = self.qkv(x) if source is None else self.qkv(x, source)
        q, k, v = _split_in_three(qkv)  # each [..., seq, head, dim]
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
        y = self._attend(q, k, v, is_real)  # [..., head, query, dim]

        # The outputs of the heads are joined into one vector for each position.
        y = swap_seq_and_head(y)  # [..., seq, head, dim]
        y = self.heads(y)
        y = self.out(y)  # [..., seq, width]
        if self.out_norm is not None:
            y = self.out_norm(y)
        return self.dropout(y)

    def _attend(self, q: Array, k: Array, v: Array, is_real: Array | None) -> Array:
        """Returns for each query a mean of the values, weighted by how well their keys match it."""
        multiplier = q.shape[-1] ** -0.5 if self.multiplier is None else self.multiplier
        scores = jnp.einsum("...qd,...kd->...qk", q, k) * multiplier  # [..., head, query, key]
        scores = self.scores(scores)
        allowed = self._allowed_keys(q.shape[-2], is_real)  # [..., query, key]
        if allowed is not None:
            lowest = jnp.finfo(scores.dtype).min  # with -inf, a row with no key would be NaN
            scores = jnp.where(allowed[..., None, :, :], scores, lowest)
        pattern = self.pattern(scores)  # [..., head, query, key], and each row sums to 1
        return jnp.einsum("...qk,...kd->...qd", pattern, v)  # [..., head, query, dim]

    def _allowed_keys(self, length: int, is_real: Array | None) -> Array | None:
        """Returns `[..., query, key]`, true where a query may look. None stands for all true."""
        allowed = None if self.mask is None else self.mask()
        if allowed is None and self.causal:
            allowed = causal_mask(length)
        if is_real is None:
            return allowed
        is_real = is_real[..., None, :]  # [..., 1, key]
        return is_real if allowed is None else allowed & is_real

    def _check_inputs(self, x: Array, source: Array | None) -> None:
        if self.cross and source is None:
            raise ShapeError(self, "is cross-attention, so it needs a source: layer(x, source).")
        if source is not None and not self.cross:
            raise ShapeError(
                self,
                f"takes one input, but also got {shape_text(source)}. Pass a mask by name, as "
                "padding_mask=. For cross-attention, make the layer with source_width=.",
            )
        for vectors in (x, source):
            if 0 < getattr(vectors, "ndim", 0) < 2:
                raise ShapeError(self, f"takes [..., seq, width], but got {shape_text(vectors)}.")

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

    def with_setting(self, name: str, value: Any) -> Self:
        if name not in ("causal", "cross") or value == getattr(self, name):
            return with_fields(self, **{name: value})
        if name == "cross" or self.cross:
            raise ValueError(f"Make a new layer with nn.Attention.init, to change {name} here.")
        if not isinstance(self.mask, Ask | None):
            raise ValueError("This layer's own mask decides what it sees, so edit that instead.")
        # The Transformer's mask is causal, so a bidirectional layer asks only for the padding.
        mask = OptionalAsk("mask") if value else None
        return with_fields(self, causal=value, mask=mask, padding_mask=OptionalAsk("padding_mask"))

    def summary(self) -> str:
        parts = []
        if not self.causal:
            parts.append("cross" if self.cross else "bidirectional")
        if self.multiplier is not None:
            parts.append(f"scores × {self.multiplier:.3g}")
        return " · ".join(parts)

    def _why_no_child(self, step: str) -> str:
        if "head" not in step:
            return ""
        return " The number of heads is no setting: it is an axis of the weights of qkv and out."


def has_cross_attention(model: Any) -> bool:
    """Returns whether a model reads two sequences, so that its positions are not of one text."""
    nodes = (place.node for place in Place(model).walk())
    return any(isinstance(node, Attention) and node.cross for node in nodes)


def _head_axes(width: int, heads: int, head_dim: int | None) -> dict[str, int]:
    """Checks the sizes of a new layer, and returns the number of heads and the size of each."""
    check_count("width", width)
    check_count("heads", heads)
    if head_dim is None and width % heads:
        raise ValueError(f"A width of {width} can't be split among {heads} heads. Pass head_dim=.")
    head_dim = width // heads if head_dim is None else head_dim
    check_count("head_dim", head_dim)
    return {"head": heads, "dim": head_dim}


def _split_in_three(qkv: Array | tuple[Array, ...]) -> tuple[Array, ...]:
    """Returns the queries, keys and values, which a single projection gives as one array."""
    return qkv if isinstance(qkv, tuple) else jnp.unstack(qkv, axis=-3)


def swap_seq_and_head(x: Array) -> Array:
    """Turns `[..., seq, head, dim]` into `[..., head, seq, dim]`, or the other way round."""
    return x.swapaxes(-3, -2)


class QKV(Layer):
    """Three separate projections for attention, so that the keys and values can have fewer heads.

    Given a second input, it makes the keys and the values from that.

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

    def __call__(
        self, x: Float[Array, "*batch seq width"], source: Array | None = None
    ) -> tuple[Array, Array, Array]:
        source = x if source is None else source
        return self.query(x), self.key(source), self.value(source)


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
        if mask is None:
            raise ShapeError(self, 'has no mask to narrow. Give it one with fx.Provide, as "mask".')
        if mask.shape[-1] <= self.size:
            return mask
        # Number the allowed keys from the latest one backwards. Counting columns instead would go
        # wrong with padding, and with a cache.
        key_axis = mask.ndim - 1
        number_from_latest = jax.lax.cumsum(mask.astype(int), key_axis, reverse=True)
        return mask & (number_from_latest <= self.size)
