"""Works out where an edit applies at one site: the fields that every `ActivationEdit` has."""

import operator
from collections.abc import Iterable
from typing import Any, TypedDict

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtutor.effects import Ask
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.axes import axes_at, find_axis
from jaxtutor.surgery.positions import CheckedPositions, PerPrompt
from jaxtutor.surgery.spans import Spans, from_start, out_of_range, spans_text
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place

Indices = int | Iterable[int] | None
"""One index, several indices, or None for all."""


class WhereToEdit(TypedDict):
    """The fields of an `ActivationEdit` that say where it applies."""

    slots: Ask | None
    marked: Array | None
    names: tuple[str, ...]
    at_positions: Spans | None
    by_prompt: tuple[Spans, ...] | None
    at_heads: tuple[int, ...] | None


def checked_heads(given: Any) -> tuple[int, ...] | None:
    """Converts one head or several to a tuple, or raises a TypeError if they are not integers."""
    if given is None:
        return None
    is_collection = isinstance(given, Iterable) and not is_array(given)
    indices = np.atleast_1d(list(given) if is_collection else given)
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise TypeError(f"heads takes an integer, or a list or range of them, not {given!r}.")
    return tuple(operator.index(index) for index in indices)


def placement_at(
    site: Place, value: Any, positions: CheckedPositions, heads: tuple[int, ...] | None
) -> WhereToEdit:
    """Returns the fields that put an edit at some positions and heads of a site.

    Args:
        site: The site.
        value: The edit's replacement or vector, with an axis for each Stack around the site.
        positions: The positions to edit.
        heads: The heads to edit, or None for all.
    """
    is_in_transformer = any(isinstance(above.node, Transformer) for above in site.ancestors())
    needs_axes = is_in_transformer or positions is not None or heads is not None
    names = axes_at(site) if needs_axes else ()
    if heads is not None and "head" not in names:
        raise _no_heads_error(site, names, is_in_transformer)

    marked = None
    at_positions = None
    by_prompt = None
    if isinstance(positions, tuple):
        at_positions = _positions_in_value(site, positions, value, names)
    elif isinstance(positions, PerPrompt):
        prompts = positions.prompts
        by_prompt = tuple(_positions_in_value(site, spans, value, names) for spans in prompts)
    elif positions is not None:
        # The mask is stored as floats, because plain `jax.grad` refuses a model with other leaves.
        marked = jnp.broadcast_to(positions, stacks_above(site) + positions.shape).astype(float)

    return WhereToEdit(
        slots=Ask("slots") if is_in_transformer else None,
        marked=marked,
        names=names,
        at_positions=at_positions,
        by_prompt=by_prompt,
        at_heads=heads,
    )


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


def _positions_in_value(site: Place, spans: Spans, value: Any, names: tuple[str, ...]) -> Spans:
    """Checks that a value has a row for each position, and makes the positions non-negative.

    A negative position counts from the value's last row. If all positions share one value, they
    are returned unchanged, and will count from the end of the prompt.
    """
    if not is_array(value):
        return spans
    axis = find_axis(names, "position") or 0
    has_position_axis = value.ndim - len(stacks_above(site)) >= -axis
    if not has_position_axis or value.shape[axis] <= 1:
        return spans

    row_count = value.shape[axis]
    if out_of_range(spans, row_count):
        raise IndexError(
            f"The value for {site.path} is {shape_text(value, names)}, which has no positions "
            f"{spans_text(spans)}. Give the whole activation, or one vector for all of them."
        )
    return tuple(from_start(span, row_count) for span in spans)
