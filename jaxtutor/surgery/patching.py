"""Implements `jt.patch`: checks its arguments, and puts a `Patch` at each site."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtutor.effects import Ask
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.axes import axes_at, find_axis
from jaxtutor.surgery.patch_layer import Patch
from jaxtutor.surgery.sites import values_by_site, wrap_site
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.layer import Model, as_layer
from jaxtutor.tree.rewrite import edited
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place

Indices = int | Iterable[int] | None
"""One index, several indices, or None for all."""


def patch(
    model: Model,
    values: Mapping[str, Any],
    *,
    positions: Indices = None,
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
        positions: The positions to patch, or None for all. Give an integer, a list, a range, or a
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
    model: Model, values: Mapping[Place, Any], positions: Indices | Array, heads: Indices
) -> Model:
    """Returns the model with a `Patch` at each site. It is `jt.patch`, with sites as the keys."""
    checked_positions = _checked_positions(positions)
    checked_heads = _checked_indices("heads", heads)

    def add_patch(site: Place, layer: Any) -> Any:
        def wrap(body: Any) -> Patch:
            return _new_patch(site, body, values[site], checked_positions, checked_heads)

        return wrap_site(site, layer, wrap)

    return edited(model, values, add_patch)


def _checked_positions(positions: Any) -> Array | tuple[int, ...] | None:
    """Returns a boolean array as it is, and converts any other positions to a tuple."""
    if is_array(positions) and positions.dtype == bool:
        return positions
    return _checked_indices("positions", positions)


def _checked_indices(argument_name: str, given: Any) -> tuple[int, ...] | None:
    """Converts one index or several to a tuple, or raises a TypeError if they are not integers."""
    if given is None:
        return None
    is_collection = isinstance(given, Iterable) and not is_array(given)
    indices = np.atleast_1d(list(given) if is_collection else given)
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise TypeError(
            f"{argument_name} takes an integer, or a list or range of them, not {given!r}."
        )
    return tuple(operator.index(index) for index in indices)


def _new_patch(
    site: Place,
    body: Any,
    value: Any,
    positions: Array | tuple[int, ...] | None,
    heads: tuple[int, ...] | None,
) -> Patch:
    is_in_transformer = any(isinstance(above.node, Transformer) for above in site.ancestors())
    needs_axes = is_in_transformer or positions is not None or heads is not None
    names = axes_at(site) if needs_axes else ()
    if heads is not None and "head" not in names:
        raise _no_heads_error(site, names, is_in_transformer)
    replacement = _checked_replacement(site, value)

    marked = None
    at_positions = None
    if isinstance(positions, tuple):
        at_positions = _positions_in_replacement(site, positions, replacement, names)
    elif positions is not None:
        # The mask is stored as floats, because plain `jax.grad` refuses a model with other leaves.
        marked = jnp.broadcast_to(positions, stacks_above(site) + positions.shape).astype(float)

    slots = Ask("slots") if is_in_transformer else None
    return Patch(body, replacement, slots, marked, names, at_positions, heads)


def _no_heads_error(site: Place, names: tuple[str, ...], is_in_transformer: bool) -> ValueError:
    if is_in_transformer:
        return ValueError(
            f"{site.path} has the axes {names}, and no heads. In an attention layer, patch "
            "queries, keys, values, scores, pattern or heads."
        )
    return ValueError(
        f"Nothing names a head axis in the output of {site.path}. Patch it with a function "
        "that changes the head's features, as in `lambda y: y.at[..., 4:8].set(0)`."
    )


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


def _positions_in_replacement(
    site: Place, positions: tuple[int, ...], replacement: Any, names: tuple[str, ...]
) -> tuple[int, ...]:
    """Checks that a replacement has a row for each position, and makes the positions non-negative.

    A negative position counts from the replacement's last row. If all positions share one
    replacement, they are returned unchanged, and will count from the end of the prompt.
    """
    if not positions or not is_array(replacement):
        return positions
    axis = find_axis(names, "position") or 0
    has_position_axis = replacement.ndim - len(stacks_above(site)) >= -axis
    if not has_position_axis or replacement.shape[axis] <= 1:
        return positions

    row_count = replacement.shape[axis]
    if not all(-row_count <= position < row_count for position in positions):
        raise IndexError(
            f"The patch for {site.path} is {shape_text(replacement, names)}, which has no "
            f"positions {list(positions)}. Give the whole activation, or one vector for all of "
            "them."
        )
    return tuple(position % row_count for position in positions)
