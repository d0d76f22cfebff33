"""Into and out of a transformer. Both ends ask for the same table, which ties them."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxtutor.effects import Ask
from jaxtutor.nn.basic import project
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import static
from jaxtutor.tree.sharding import explicit_sharding_of


def _rows(table: Array, ids: Array) -> Array:
    split = explicit_sharding_of(ids)
    split = split and split.update(spec=jax.P(*split.spec, None))
    # JAX can't raise inside `jit`, and would pick some other row. NaN is at least not plausible.
    rows = jnp.asarray(table).at[ids]
    return rows.get(mode="fill", wrap_negative_indices=False, out_sharding=split)


class Embed(Layer):
    """Looks up a vector for each token, and adds one for its position if there is such a table.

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
        x = _rows(self.table(), tokens) * self.multiplier
        if self.position_table is not None and self.positions is not None:
            x = x + _rows(self.position_table, self.positions())
        return self.dropout(x)

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {"position_table": ("position", "width")}

    def summary(self) -> str:
        return f"tokens {'and positions ' * (self.position_table is not None)}→ vectors"


class Unembed(Layer):
    """Scores each token of the vocabulary by how well its vector matches the input.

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
