"""Puts an observer around every layer that has a row."""

import inspect
from typing import Any

from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.protocol import RowFlag
from jaxtutor.surgery.observe import Hook, observe
from jaxtutor.surgery.sites import is_layer


def observe_every_layer(outline: Outline, hook: Hook) -> Any:
    """Returns the outline's model with observers that call a hook.

    Each observer's label is the id of its layer's row. It must not be the row itself, because
    JAX's caches keep the labels, and would then keep the weights alive.
    """
    labels = {row.outer_place: row.id for row in outline.rows.values() if can_be_observed(row)}
    return observe(outline.tree, labels, hook)


def can_be_observed(row: Row) -> bool:
    """Returns whether a row holds a layer that can be replaced by an observer."""
    if row.is_array or not is_layer(row.outer_place) or inspect.isclass(row.node):
        return False
    is_in_read_only_object = row.parent is not None and row.parent.is_read_only
    return not is_in_read_only_object and RowFlag.STATIC not in row.own_flags
