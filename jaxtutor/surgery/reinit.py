"""Resets parameters to new initial values, so that part of a model forgets what it has learned."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor import nn
from jaxtutor.effects.random import as_key
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.lora_layer import LoRA
from jaxtutor.surgery.quantizing import dequantize
from jaxtutor.tree.interop.variables import variable_classes
from jaxtutor.tree.interop.weight_names import is_bias_name, is_norm_scale_name
from jaxtutor.tree.layer import Model
from jaxtutor.tree.rewrite import edited
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.walk import Place


def reinit(model: Model, where: Where = "", *, key: jax.Array, std: float = 0.02) -> Model:
    """Returns a copy of the model in which some parameters have new initial values.

    Weights are drawn from a normal distribution. A bias becomes 0, the scale of a norm becomes 1,
    and a LoRA adapter is reset so that it changes nothing.

    Args:
        model: Any model.
        where: The part to reset, in any form that `jt.select` takes. All parameters at or below
            it are reset. The default is the whole model.
        key: The random key to draw the weights with.
        std: The standard deviation of the new weights.

    Returns:
        A new model with the same structure.

    >>> fresh = jt.reinit(model, "blocks.0.mlp", key=jax.random.key(1))
    >>> list(jt.diff(model, fresh).changed)
    ['blocks.0.mlp.up.weight', 'blocks.0.mlp.down.weight']
    """
    model = dequantize(model, where)
    places = select(model, where).parameters()._places
    keys = jax.random.split(as_key(key), len(places))
    key_of = dict(zip(places, keys, strict=True))

    def new_value(place: Place, old: Any) -> jax.Array:
        constant = _initial_constant(place)
        if constant is not None:
            return jnp.full_like(old, constant)
        drawn = std * jax.random.normal(key_of[place], old.shape)
        # Adding to `zeros_like` gives the new array the sharding of the old one.
        return jnp.zeros_like(old) + drawn.astype(old.dtype)

    return edited(model, places, new_value)


def _initial_constant(parameter: Place) -> float | None:
    """Returns the constant that a parameter starts as, or None if it starts as random numbers."""
    is_vector = parameter.node.ndim - len(stacks_above(parameter)) == 1
    if parameter.parent and isinstance(parameter.parent.node, variable_classes()):
        parameter = parameter.parent  # the variable object around the array has the real name
    name = parameter.key
    layer = parameter.parent.node if parameter.parent else None

    if is_bias_name(name):
        return 0.0
    if isinstance(layer, LoRA) and name == "up":
        return 0.0
    if is_vector and is_norm_scale_name(name):
        # An RMSNorm multiplies by `offset + scale`, and that sum should be 1.
        return 1.0 - layer.offset if isinstance(layer, nn.RMSNorm) else 1.0
    return None
