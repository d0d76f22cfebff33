"""Compares two pytrees, path by path."""

import dataclasses
import functools
import itertools
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtutor.tree.arrays import is_tracer, keys_as_integers, subtract
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.changes import Change, Diff, describe, element_count
from jaxtutor.tree.interop.comparing import hidden_settings
from jaxtutor.tree.interop.contents import contents
from jaxtutor.tree.interop.pytorch import is_tensor, is_torch_module, on_host
from jaxtutor.tree.list_alignment import Features, align
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place, flatten_one_level, type_name


class PlacePair(NamedTuple):
    """The old place and the new place of one node. None means that a tree has no such node."""

    old: Place | None
    new: Place | None
    holder: Place | None = None  # their parent in the new tree


def diff(before: Any, after: Any) -> Diff:
    """Finds what was added, removed and changed between two trees, static fields included.

    NaN is equal to NaN here. A new wrapper counts as one addition, and its body is still compared.
    If a list has a new length, the items that only moved along in it do not count as changes.

    Args:
        before: The old tree.
        after: The new tree.

    Returns:
        A `Diff`. Print it to read it.

    >>> jt.diff({"w": jnp.ones(4), "b": 0}, {"w": jnp.ones(4).at[0].set(2), "c": jnp.ones(2)})
    + c: f32[2], 2 values
    - b: 0
    ~ w: 1 of f32[4] differ, by up to 1 (50.00% of its norm)
    """
    changes = _changes_in([PlacePair(Place(before), Place(after))])

    def of_kind(kind: str) -> dict[str, Change]:
        return {change.path: change for change in changes if change.kind == kind}

    return Diff(of_kind("added"), of_kind("removed"), of_kind("changed"), before, after)


def _changes_in(pairs: list[PlacePair]) -> list[Change]:
    """Returns every change at or below some pairs of places."""
    changes: list[Change] = []
    stack = pairs[::-1]
    while stack:
        old, new, holder = stack.pop()
        if old is not None and new is not None and old.node is new.node:
            continue
        if new is not None and (old is None or old.node is None):
            changes.append(Change("added", new.path, None, new.node, element_count(new)))
        elif old is not None and (new is None or new.node is None):
            changes.append(_removal(old, element_count(old), holder))
        elif old is not None and new is not None:
            pairs_below = _compare_with_wrappers(old, new, changes)
            stack.extend(reversed(pairs_below))
    return changes


def _removal(old: Place, size: int, holder: Place | None) -> Change:
    holder_path = holder.path if holder else ""
    return Change("removed", old.path, old.node, None, size, holder_path=holder_path)


def _compare_with_wrappers(old: Place, new: Place, changes: list[Change]) -> list[PlacePair]:
    """Compares two nodes and their wrappers. Adds to `changes`, and returns the pairs below."""
    *old_wrappers, old_body = old.chain()
    *new_wrappers, new_body = new.chain()
    partners = _match_wrappers(old_wrappers, new_wrappers)

    kept_in_old_order = [partners[wrapper] for wrapper in old_wrappers if wrapper in partners]
    kept_in_new_order = [wrapper for wrapper in new_wrappers if wrapper in kept_in_old_order]
    if kept_in_old_order != kept_in_new_order:
        old_tags = tuple(wrapper.tag for wrapper in old_wrappers)
        new_tags = tuple(wrapper.tag for wrapper in new_wrappers)
        changes.append(Change("changed", new.path, old_tags, new_tags, 0))

    pairs_below = []
    for wrapper in old_wrappers:
        if wrapper in partners:
            pairs_below += _compare_nodes(wrapper, partners[wrapper], changes)
        else:
            removal = _removal(wrapper, _size_without_body(wrapper), new)
            changes.append(dataclasses.replace(removal, path=wrapper.typed_path))
    for wrapper in new_wrappers:
        if wrapper not in kept_in_new_order:
            size = _size_without_body(wrapper)
            changes.append(Change("added", wrapper.typed_path, None, wrapper.node, size))
    return pairs_below + _compare_nodes(old_body, new_body, changes)


def _match_wrappers(old_wrappers: list[Place], new_wrappers: list[Place]) -> dict[Place, Place]:
    """Maps each old wrapper that is still there to the new wrapper that it became.

    Among several of one type, those that differ least are matched first. If that leaves a choice,
    they are matched from the inside, because an edit adds its wrapper on the outside.
    """
    candidates = [
        (old, new)
        for old, new in itertools.product(reversed(old_wrappers), reversed(new_wrappers))
        if type_name(old.node) == type_name(new.node)
    ]
    if len(candidates) > 1:
        candidates.sort(key=lambda candidate: _count_own_changes(*candidate))
    partners: dict[Place, Place] = {}
    for old, new in candidates:
        if old not in partners and new not in partners.values():
            partners[old] = new
    return partners


def _count_own_changes(old: Place, new: Place) -> int:
    """Returns how many changes there are between two wrappers, apart from those in their bodies."""
    changes: list[Change] = []
    own_fields = _compare_nodes(old, new, changes)
    return len(changes) + len(_changes_in(own_fields))


def _size_without_body(wrapper: Place) -> int:
    return sum(element_count(child) for child in wrapper.children() if not child.is_wrapped)


def _compare_nodes(old: Place, new: Place, changes: list[Change]) -> list[PlacePair]:
    """Compares two nodes without their children. Adds to `changes`, and returns the pairs below."""
    if _is_numeric(old.node) and _is_numeric(new.node):
        changes += _compare_numbers(new.path, old.node, new.node)
        return []

    def note_change() -> None:
        size = max(element_count(old), element_count(new))
        changes.append(Change("changed", new.path, old.node, new.node, size))

    are_plain_dicts = {type(old.node), type(new.node)} <= {dict, ByPath}
    if type(old.node) is not type(new.node) and not are_plain_dicts:
        note_change()
        return []
    if type(old.node) in (list, tuple) and len(old.node) != len(new.node):
        return _pair_items(old, new)
    old_fields = _fields_by_step(old)
    new_fields = _fields_by_step(new)
    if not _is_same_apart_from_fields(old.node, new.node, old_fields.keys() == new_fields.keys()):
        note_change()
    steps = old_fields | new_fields
    return [PlacePair(old_fields.get(step), new_fields.get(step), new) for step in steps]


def _pair_items(old: Place, new: Place) -> list[PlacePair]:
    """Pairs the items of two lists, or two tuples, of different lengths."""
    old_items = old.children()
    new_items = new.children()
    pairs = []
    for old_index, new_index in align(old.node, new.node, _features):
        old_item = None if old_index is None else old_items[old_index]
        new_item = None if new_index is None else new_items[new_index]
        pairs.append(PlacePair(old_item, new_item, new))
    return pairs


def _features(tree: Any) -> Features:
    """Returns the type of each node in a tree, and the shape and the value of each leaf."""
    features: set[Hashable] = set()
    stack = [Place(tree)]
    while stack:
        for place in stack.pop().chain():
            node = place.node
            fields = _fields_by_step(place)
            stack.extend(fields.values())
            features.add((place.bare_path, "type", type_name(node)))
            if not fields:
                features.add((place.bare_path, "description", describe(node)))
            if _is_numeric(node) and not is_tracer(node):
                contents_hash = hash(on_host(keys_as_integers(node)).tobytes())
                features.add((place.bare_path, "values", contents_hash))
    return frozenset(features)


def _fields_by_step(place: Place) -> dict[str, Place]:
    """Returns a node's children and settings, without its body if it is a wrapper."""
    if is_torch_module(place.node):
        fields = place.below(list(contents(place.node)), itertools.count())
    elif type(place.node) is functools.partial:
        items = [(name, getattr(place.node, name)) for name in ("func", "args", "keywords")]
        fields = place.below(items, itertools.count())
    else:
        fields = place.children() + place.settings()
    return {field.step: field for field in fields if not field.is_wrapped}


def _is_same_apart_from_fields(before: Any, after: Any, has_same_keys: bool) -> bool:
    """Returns whether two nodes of one type agree in all that `_fields_by_step` does not list."""
    if isinstance(before, jax.ShapeDtypeStruct):
        return shape_text(before) == shape_text(after)
    if isinstance(before, OrderedDict):
        return [key for key in before if key in after] == [key for key in after if key in before]
    if (settings := hidden_settings(before)) is not None:
        return settings == hidden_settings(after)
    is_container = isinstance(before, dict | list | tuple) or type(before) is functools.partial
    if is_container or dataclasses.is_dataclass(type(before)):
        return True
    if isinstance(before, np.ndarray):  # of text or of objects
        return np.array_equal(before, after)
    if jax.tree_util.all_leaves([before]):
        return bool(np.all(before == after))
    # This is another library's node. Its treedef holds its static data, but also its keys, and a
    # change in those is reported for each child.
    _, old_treedef = flatten_one_level(before)
    _, new_treedef = flatten_one_level(after)
    return not has_same_keys or old_treedef == new_treedef


def _is_numeric(value: object) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind not in "OSUMm"  # objects, bytes, text, dates and durations
    if isinstance(value, int):
        return abs(value) < 2**63  # NumPy holds no larger integer
    return isinstance(value, jax.Array | float) or is_tensor(value)


def _compare_numbers(path: str, before: Any, after: Any) -> list[Change]:
    """Returns a list with the change between two numbers or arrays, or an empty list."""
    old = on_host(keys_as_integers(before))
    new = on_host(keys_as_integers(after))
    if old.shape != new.shape:
        return [Change("changed", path, before, after, max(old.size, new.size))]
    both_are_nan = (old != old) & (new != new)
    differs = (old != new) & ~both_are_nan
    if not differs.any() and describe(before) == describe(after):
        return []

    wide_dtype = np.complex128 if old.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        gaps = np.abs(subtract(new[differs], old[differs]))
        relative = np.linalg.norm(gaps) / np.linalg.norm(old.astype(wide_dtype)) if gaps.size else 0
    largest = gaps.max(initial=0)
    return [Change("changed", path, before, after, gaps.size, float(largest), float(relative))]
