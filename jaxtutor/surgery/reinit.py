"""Makes part of a model forget what it has learned."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor import nn
from jaxtutor.effects.random import as_key
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.lora import LoRA
from jaxtutor.tree.interop.variables import variable_classes
from jaxtutor.tree.layer import Model
from jaxtutor.tree.rewrite import edited
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.walk import Place


def reinit(model: Model, where: Where = "", *, key: jax.Array, std: float = 0.02) -> Model:
    """The model with fresh parameters at or below `where`, drawn from a normal distribution.

    Biases go back to 0, a norm's scale to 1, and a LoRA adapter to making no change.

    >>> fresh = jt.reinit(model, "blocks.0.mlp", key=jax.random.key(1))
    >>> [*jt.diff(model, fresh).changed]
    ['blocks.0.mlp.up.weight', 'blocks.0.mlp.down.weight']
    """
    places = select(model, where).parameters()._places
    keys = dict(zip(places, jax.random.split(as_key(key), len(places)), strict=True))

    def fresh(place: Place, old: Any) -> jax.Array:
        if (constant := _constant_for(place)) is not None:
            return jnp.full_like(old, constant)
        drawn = (std * jax.random.normal(keys[place], old.shape)).astype(old.dtype)
        return jnp.zeros_like(old) + drawn  # which keeps the old array's sharding

    return edited(model, places, fresh)


def _constant_for(place: Place) -> float | None:
    is_vector = place.node.ndim - len(stacks_above(place)) == 1
    if place.parent and isinstance(place.parent.node, variable_classes()):
        place = place.parent
    owner = place.parent and place.parent.node
    if place.key in ("bias", "b", "offset") or (isinstance(owner, LoRA) and place.key == "up"):
        return 0.0
    if is_vector and place.key in ("scale", "weight"):
        return 1.0 - (owner.offset if isinstance(owner, nn.RMSNorm) else 0.0)
    return None
