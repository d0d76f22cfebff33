"""Defines the layers that turn tokens into vectors, and vectors into logits.

Both get their table through an Ask. If they ask for the same name, their weights are tied.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxtutor.effects import Ask
from jaxtutor.nn.linear import project
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import static
from jaxtutor.tree.sharding import explicit_sharding_of


class Embed(Layer):
    """A layer that looks up a vector for each token, and can add one for the token's position.

    Attributes:
        table: Asks for the table of token vectors, `[vocab, width]`.
        positions: Asks for the position of each token. It is None if positions have no vectors.
        position_table: The vector of each position, or None.
        dropout: Is applied last.
        multiplier: Scales the token vectors.

    >>> embed = nn.Embed(fx.Ask("embedding"), None, None, nn.Dropout())
    >>> table = jnp.array([[1.0, 2.0], [3.0, 4.0]])
    >>> fx.Provide(embed, {"embedding": table})(jnp.array([1, 1, 0])).tolist()
    [[3.0, 4.0], [3.0, 4.0], [1.0, 2.0]]
    """

    supports_kv_cache = True

    table: Ask
    positions: Ask | None
    position_table: Float[Array, "position width"] | None
    dropout: Layer
    multiplier: float = static(default=1.0, kw_only=True)

    def __call__(self, tokens: Int[Array, "*batch seq"]) -> Float[Array, "*batch seq width"]:
        x = self._look_up(self.table(), tokens) * self.multiplier  # [..., seq, width]
        if self.position_table is not None and self.positions is not None:
            x = x + self._look_up(self.position_table, self.positions())
        return self.dropout(x)

    def _look_up(self, table: Array, ids: Array) -> Array:
        return look_up(table, ids)

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {"position_table": ("position", "width")}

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
    sharding = explicit_sharding_of(ids)
    if sharding is not None:  # split the rows as the ids are split, but not their new last axis
        sharding = sharding.update(spec=jax.P(*sharding.spec, None))
    rows = jnp.asarray(table).at[ids]
    return rows.get(mode="fill", wrap_negative_indices=False, out_sharding=sharding)
