"""Builds a new tree in which some nodes are replaced. The old tree stays as it was."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxtutor.tree.interop.variables import (
    leaf_variable_classes,
    mutable_node_classes,
    variable_classes,
)
from jaxtutor.tree.node import Node, with_fields
from jaxtutor.tree.walk import (
    Address,
    Place,
    child_items,
    flatten_one_level,
    setting_names,
    type_name,
)

Replacer = Callable[[Place, Any], Any]
"""A function `replace(place, node)` that returns the new node for a place."""

REMOVED = object()
"""A replacement that takes an item out of its mapping, list or tuple."""


def rewrite(tree: Any, places: Iterable[Place], replace: Replacer) -> Any:
    """Returns a new tree in which the node at each of some places is replaced.

    Only those nodes and their ancestors are new. The two trees share all other nodes.

    Args:
        tree: Any pytree.
        places: Places in that tree.
        replace: Returns the new node. It is called for the deepest places first, so the node
            that it is given already holds the replacements further down.
    """
    chosen = {place.address: place for place in places}
    affected = _with_ancestors(chosen)
    deepest_first = sorted(affected, key=lambda address: (-len(address), address))

    new_children: dict[Address, dict[int, Any]] = defaultdict(dict)  # by the parent's address
    for address in deepest_first:
        node = affected[address].node
        if address in new_children:
            node = _rebuild(affected[address], new_children.pop(address))
        if address in chosen:
            node = replace(chosen[address], node)
        if not address:  # the root, which comes last
            return node
        new_children[address[:-1]][address[-1]] = node
    return tree


def replace_at(tree: Any, replacements: Mapping[Place, Any]) -> Any:
    """Returns a new tree that holds the given value at each of the given places."""
    return rewrite(tree, replacements, lambda place, _: replacements[place])


def edited(tree: Any, places: Iterable[Place], replace: Replacer) -> Any:
    """Does what `rewrite` does, and also copies the mutable parts of another library's model.

    Use this for any tree that is returned to the user. Training it then leaves the old one alone.
    """
    places = list(places)
    new_tree = rewrite(tree, places, replace)
    return _copy_mutable_nodes(new_tree, tree, places)


def with_own_variables(tree: Any) -> Any:
    """Returns the tree with its mutable variables and modules copied. Its arrays are shared."""
    return _copy_mutable_nodes(tree, tree, [])


def _with_ancestors(places: dict[Address, Place]) -> dict[Address, Place]:
    found = dict(places)
    for place in places.values():
        for ancestor in place.ancestors():
            if ancestor.address in found:
                break
            found[ancestor.address] = ancestor
    return found


def _rebuild(place: Place, replacements: Mapping[int, Any]) -> Any:
    """Returns a copy of a node with new children and new settings, each given by its index."""
    node = place.node
    try:
        if max(replacements) >= 0:
            node = _with_children(node, replacements)
        for index, value in replacements.items():
            if index < 0:
                node = _with_setting(node, setting_names(node)[-1 - index], value)
    except Exception as error:
        error.add_note(f"While rebuilding the {type_name(node)} at {place.path or 'the root'}.")
        raise
    return node


def _with_setting(node: Any, name: str, value: Any) -> Any:
    if isinstance(node, Node):
        return node.with_setting(name, value)
    return with_fields(node, **{name: value})


def _with_children(node: Any, replacements: Mapping[int, Any]) -> Any:
    items = [
        (key, replacements.get(index, child))
        for index, (key, child) in enumerate(child_items(node))
    ]
    kept_items = [(key, child) for key, child in items if child is not REMOVED]
    if type(node) in (dict, defaultdict):
        new_dict = copy.copy(node)  # which keeps a defaultdict's factory
        new_dict.clear()
        new_dict.update(kept_items)
        return new_dict
    if type(node) in (list, tuple):
        return type(node)(child for _, child in kept_items)
    if isinstance(node, leaf_variable_classes()):
        return with_fields(node, **dict(items))
    if len(kept_items) < len(items):  # another kind of mapping, which has lost an item
        return type(node)(dict(kept_items))
    _, treedef = flatten_one_level(node)
    return treedef.unflatten(child for _, child in items)


def _copy_mutable_nodes(tree: Any, old_tree: Any, rewritten: list[Place]) -> Any:
    """Copies the mutable nodes of `tree`, which was made by rewriting some places of `old_tree`."""
    variable_types = variable_classes()
    other_types = mutable_node_classes()
    if not (variable_types or other_types):  # no such library is loaded
        return tree
    places = list(Place(tree).walk())
    variables = [place for place in places if isinstance(place.node, variable_types)]
    others = [place for place in places if issubclass(type(place.node), other_types)]
    if not (variables or others):
        return tree

    # A variable that is at several places gets one copy, so that a tied weight stays tied.
    latest = _latest_versions(variables, old_tree, rewritten)
    copies = {id(variable): _with_children(variable, {}) for variable in latest.values()}

    def copy_of(place: Place, node: Any) -> Any:
        return copies[id(latest[place])] if place in latest else _with_children(node, {})

    return rewrite(tree, [*variables, *others], copy_of)


def _latest_versions(
    variables: list[Place], old_tree: Any, rewritten: list[Place]
) -> dict[Place, Any]:
    """Returns the variable that each place should hold.

    If a variable was at several places and was changed at one of them, all get the changed one.
    """
    variable_types = variable_classes()
    paths_above_changes = {above.bare_path for place in rewritten for above in place.ancestors()}
    originals = {
        place.bare_path: place.node
        for place in Place(old_tree).walk()
        if place.bare_path in paths_above_changes and isinstance(place.node, variable_types)
    }
    changed = {
        id(originals[place.bare_path]): place.node
        for place in variables
        if place.bare_path in originals
    }
    latest = {}
    for place in variables:
        original = originals.get(place.bare_path, place.node)
        latest[place] = changed.get(id(original), place.node)
    return latest
