"""Lets a transformer run on arrays that are split across devices along explicit mesh axes."""

import jax
from jaxtyping import Array, Int

from jaxtutor.tree.layer import Model
from jaxtutor.tree.sharding import explicit_sharding_of, unsharded


def split_only_by_batch(
    model: Model, tokens: Int[Array, "*batch seq"]
) -> tuple[Model, Int[Array, "*batch seq"]]:
    """Returns a model and its tokens, with only the batch axes still split across devices.

    On a mesh with explicit axes, JAX refuses any operation whose result could be split in more
    than one way. If only the batch is split, no operation of a transformer is of that kind.
    Arrays that are not on such a mesh are returned as they are.
    """
    batch_axis_count = tokens.ndim - 1
    tokens = unsharded(tokens, keep=batch_axis_count)
    if any(explicit_sharding_of(leaf) for leaf in jax.tree.leaves(model)):
        model = jax.tree.map(unsharded, model)
    return model, tokens
