"""Implements `jt.patch`: checks its arguments, and puts a `Patch` at each site."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.patch_layer import Patch
from jaxtutor.surgery.placement import Indices, checked_heads, placement_at
from jaxtutor.surgery.positions import Positions, checked_positions
from jaxtutor.surgery.sites import values_by_site, wrap_site
from jaxtutor.tree.layer import Model, as_layer
from jaxtutor.tree.rewrite import edited
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place


def patch(
    model: Model,
    values: Mapping[str, Any],
    *,
    positions: Positions = None,
    heads: Indices = None,
    inputs: bool = False,
) -> Model:
    """Returns a copy of the model in which the outputs of some layers are replaced.

    Row `i` of a value replaces the activation of token `i` of the text. So when `jt.generate` adds
    tokens after the last row, they are not patched. Every path of the model stays valid.

    Args:
        model: Any model whose layers are callable pytrees.
        values: The replacement for each path. It is a whole activation as `jt.capture` returns it,
            anything that broadcasts to one, or a function from the old output to the new one.
        positions: The positions to patch, or None for all. An integer, a list, a range or a slice
            is the same in every prompt. To give each prompt its own, use `jt.per_prompt`, or a
            boolean array with the shape of the tokens.
        heads: The attention heads to patch, or None for all.
        inputs: If true, each value replaces the layer's input instead of its output. A value that
            was captured as an input always does that.

    Returns:
        A new model. The old one is unchanged.

    >>> _, acts = jt.capture(model, "blocks.1")(jnp.array([3, 1, 4]))
    >>> patched = jt.patch(model, acts, positions=-1)
    >>> bool(jnp.allclose(patched([9, 9, 9])[-1], model([3, 1, 4])[-1], atol=1e-5))
    True
    """
    return patch_sites(model, values_by_site(model, values, inputs=inputs), positions, heads)


def patch_sites(
    model: Model, values: Mapping[Place, Any], positions: Positions, heads: Indices
) -> Model:
    """Returns the model with a `Patch` at each site. It is `jt.patch`, with sites as the keys."""
    chosen_positions = checked_positions(positions)
    chosen_heads = checked_heads(heads)

    def add_patch(site: Place, layer: Any) -> Any:
        replacement = _checked_replacement(site, values[site])
        placement = placement_at(site, replacement, chosen_positions, chosen_heads)
        return wrap_site(site, layer, lambda body: Patch(body, replacement, **placement))

    return edited(model, values, add_patch)


def _checked_replacement(site: Place, value: Any) -> Any:
    """Converts the user's value to a layer if it is a function, and otherwise to arrays."""
    if isinstance(value, list):
        raise TypeError(f"The patch for {site.path} is a list. Give one array.")
    if callable(value):
        return as_layer(value)
    return jax.tree.map(lambda leaf: with_stack_axes(site, leaf), value)


def with_stack_axes(site: Place, value: Any) -> Array:
    """Returns a replacement as an array that starts with one axis for each Stack around the site.

    Every array inside a Stack needs such an axis. A single number is repeated along it. Any other
    value must have that axis already.
    """
    array = jnp.asarray(value)
    stack_shape = stacks_above(site)
    if array.ndim == 0:
        return jnp.broadcast_to(array, stack_shape)
    if array.shape[: len(stack_shape)] != stack_shape:
        raise ValueError(
            f"{site.path} is in a Stack of {stack_shape[0]}, so its patch must lead with a layer "
            f"axis, but is {shape_text(array)}."
        )
    return array
