"""Examines the static fields of a node, which JAX expects to be hashable."""

import dataclasses
import itertools
from typing import Any

import jax

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.walk import Place, flatten_one_level

PLAIN_TYPES = (bool, int, float, complex, str, bytes, type(None))
"""The types whose values hold no other objects."""


def is_shown_setting(owner: Any, setting: Place) -> bool:
    """Returns whether a dataclass shows one of its static fields in its `repr`."""
    return owner.__dataclass_fields__[setting.key].repr


def setting_hash(owner: Any, setting: Place) -> int:
    """Returns the hash of a static field, or 0 if the field is hidden or can't be hashed."""
    try:
        return hash(setting.node) if is_shown_setting(owner, setting) else 0
    except TypeError:
        return 0


def static_fields_with_arrays(place: Place, settings: list[Place]) -> list[Place]:
    """Returns the static fields of a node that hold an array, which is nearly always a mistake.

    Args:
        place: The node's place.
        settings: The result of `place.settings()`.
    """
    node = place.node
    if isinstance(node, dict) or not jax.tree_util.is_tree_node(type(node)):
        return []
    if dataclasses.is_dataclass(node):
        return [setting for setting in settings if _arrays_in(setting.node)]

    # Any other node gives JAX its static data without names, so look for them among its attributes.
    _, treedef = flatten_one_level(node)
    _, static_data = treedef.node_data()
    names = {id(value): name for name, value in getattr(node, "__dict__", {}).items()}
    items = [(names.get(id(array), "static"), array) for array in _arrays_in(static_data)]
    return place.below(items, itertools.count(-1, -1))


def _arrays_in(value: Any) -> list[Any]:
    if type(value) in PLAIN_TYPES:
        return []
    return [leaf.node for leaf in Place(value).leaves() if is_array(leaf.node)]
