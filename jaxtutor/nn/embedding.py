"""Defines the layers that turn tokens into vectors, and vectors into logits.

Both can get their table through an Ask. If they ask for the same name, their weights are tied.
"""

import dataclasses
from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxtutor.effects import Ask
from jaxtutor.effects.ask import OptionalAsk
from jaxtutor.effects.random import as_key
from jaxtutor.nn.dropout import Dropout
from jaxtutor.nn.input_checks import padding_mask_for
from jaxtutor.nn.linear import project
from jaxtutor.tree.arrays import is_tracer
from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import static
from jaxtutor.tree.quantized import QuantizedArray
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.sharding import explicit_sharding_of
from jaxtutor.validation import check_count


class Embed(Layer):
    """A layer that looks up a vector for each token, and can add one for the token's position.

    Attributes:
        table: The token vectors, `[vocab, width]`, or an Ask for them.
        positions: Asks for the position of each token. It is None if positions have no vectors.
            If it returns None, the layer counts the tokens itself.
        padding_mask: Asks which tokens are real, for that count. It may be None.
        position_table: The vector of each position, or None.
        dropout: Is applied last.
        multiplier: Scales the token vectors.

    >>> embed = nn.Embed(fx.Ask("embedding"), None, None, nn.Dropout())
    >>> table = jnp.array([[1.0, 2.0], [3.0, 4.0]])
    >>> fx.Provide(embed, {"embedding": table})(jnp.array([1, 1, 0])).tolist()
    [[3.0, 4.0], [3.0, 4.0], [1.0, 2.0]]
    """

    supports_kv_cache = True

    table: Ask | Float[Array, "vocab width"]
    positions: Ask | None
    padding_mask: Ask | None = dataclasses.field(default=None, kw_only=True)
    position_table: Float[Array, "position width"] | None
    dropout: Layer
    multiplier: float = static(default=1.0, kw_only=True)

    @classmethod
    def init(
        cls,
        vocab: int,
        width: int,
        key: Array,
        *,
        context: int | None = None,
        dropout: float = 0.0,
        std: float = 1.0,
    ) -> Self:
        """Makes a layer that holds its own table of random vectors.

        Args:
            vocab: The number of different tokens.
            width: The length of the vectors.
            key: A random key.
            context: The number of positions that get a vector. With None, none does.
            dropout: The rate of dropout on the output.
            std: The standard deviation of the vectors' values.

        Returns:
            The new layer.

        >>> nn.Embed.init(10, 8, jax.random.key(0), context=4)([3, 1, 4]).shape
        (3, 8)
        """
        check_count("vocab", vocab)
        check_count("width", width)
        token_key, position_key = jax.random.split(as_key(key))
        table = std * jax.random.normal(token_key, (vocab, width))
        if context is None:
            return cls(table, None, None, Dropout(dropout))
        check_count("context", context)
        return cls(
            table=table,
            positions=OptionalAsk("positions"),
            padding_mask=OptionalAsk("padding_mask"),
            position_table=std * jax.random.normal(position_key, (context, width)),
            dropout=Dropout(dropout),
        )

    def __call__(
        self,
        tokens: Int[Array, "*batch seq"],
        *,
        padding_mask: Bool[Array, "*batch seq"] | None = None,
    ) -> Float[Array, "*batch seq width"]:
        """Returns a vector for each token. Padding does not count towards a token's position."""
        table = self.table() if callable(self.table) else self.table
        x = self._look_up(table, self._checked_ids(tokens, len(table))) * self.multiplier
        if self.position_table is not None and self.positions is not None:
            positions = self.positions()  # [..., seq]
            if positions is None:
                positions = self._count_positions(x, padding_mask, len(self.position_table))
            x = x + self._look_up(self.position_table, positions)  # [..., seq, width]
        return self.dropout(x)

    def _checked_ids(self, tokens: Array, vocab: int) -> Array:
        """Returns the tokens as an array. If a handler holds the table, it checks them itself."""
        if callable(self.table):
            return tokens
        ids = tokens if isinstance(tokens, jax.Array) else np.asarray(tokens)
        if not jnp.issubdtype(ids.dtype, jnp.integer):
            raise ShapeError(self, f"takes integer token ids, but got {shape_text(ids)}.")
        if not is_tracer(ids):  # inside `jit`, an id outside the table gives NaN
            values = np.asarray(ids)
            wrong = values[(values < 0) | (values >= vocab)]
            if wrong.size:
                raise ShapeError(self, f"has tokens 0 to {vocab - 1}, but got the id {wrong[0]}.")
        return jnp.asarray(ids)

    def _count_positions(self, x: Array, padding_mask: Array | None, context: int) -> Array:
        """Returns for each vector of `x` the number of real tokens before it."""
        if x.ndim < 2 or x.shape[-2] > context:
            problem = f"takes a sequence of up to {context} tokens, but got {x.shape[:-1]}."
            raise ShapeError(self, problem)
        is_real = padding_mask_for(self, x, padding_mask)  # [..., seq]
        if is_real is None:
            return jnp.arange(x.shape[-2])
        return jnp.cumsum(is_real, axis=-1) - is_real

    def _look_up(self, table: Array, ids: Array) -> Array:
        return look_up(table, ids)

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        names = {"position_table": ("position", "width")}
        return names if callable(self.table) else {"table": ("vocab", "width"), **names}

    def summary(self) -> str:
        inputs = "tokens" if self.position_table is None else "tokens and positions"
        return f"{inputs} → vectors"


class Unembed(Layer):
    """A layer that gives each token a logit: the dot product of the token's vector and the input.

    Attributes:
        table: Asks for the table of token vectors, `[vocab, width]`.

    >>> table = jnp.array([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]])
    >>> unembed = fx.Provide(nn.Unembed(fx.Ask("embedding")), {"embedding": table})
    >>> unembed(jnp.array([2.0, 1.0])).tolist()
    [2.0, 1.0, -2.0]
    """

    supports_kv_cache = True

    table: Ask

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch vocab"]:
        return project(x, self.table())

    def summary(self) -> str:
        return "vectors → logits"


def look_up(table: Array, ids: Array) -> Array:
    """Returns `table[ids]`, with a row of NaN for any id that is outside the table.

    JAX can't raise an error inside `jit`. By default it would return some other row, and nobody
    would notice the mistake.
    """
    if isinstance(table, QuantizedArray):
        return table.rows(lambda array: look_up(array, ids))
    sharding = explicit_sharding_of(ids)
    if sharding is not None:  # split the rows as the ids are split, but not their new last axis
        sharding = sharding.update(spec=jax.P(*sharding.spec, None))
    rows = jnp.asarray(table).at[ids]
    return rows.get(mode="fill", wrap_negative_indices=False, out_sharding=sharding)
