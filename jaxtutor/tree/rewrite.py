"""Builds a new tree in which some nodes are replaced. The old tree stays as it was."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxtutor.tree.interop.variables import (
    leaf_variable_classes,
    loaded_classes,
    mutable_module_classes,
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

REMOVED = object()
"""As a replacement, takes an item out of its mapping, list or tuple."""


def rewrite(tree: Any, places: Iterable[Place], change: Callable[[Place, Any], Any]) -> Any:
    """A new tree with `change(place, node)` at each place, innermost first. The rest is shared."""
    chosen = {place.address: place for place in places}
    touched = dict(chosen)
    for place in chosen.values():
        for above in place.ancestors():
            if above.address in touched:
                break
            touched[above.address] = above

    changes: dict[Address, dict[int, Any]] = defaultdict(dict)
    for address in sorted(touched, key=lambda address: (-len(address), address)):
        node = touched[address].node
        if address in changes:
            try:
                node = _rebuild(node, changes.pop(address))
            except Exception as error:
                where = touched[address].path or "the root"
                error.add_note(f"While rebuilding the {type_name(node)} at {where}.")
                raise
        if address in chosen:
            node = change(chosen[address], node)
        if not address:
            return node
        changes[address[:-1]][address[-1]] = node
    return tree


def replace_at(tree: Any, replacements: Mapping[Place, Any]) -> Any:
    """Returns a new tree that holds the given value at each of the given places."""
    return rewrite(tree, replacements, lambda place, _: replacements[place])


def edited(tree: Any, places: Iterable[Place], change: Callable[[Place, Any], Any]) -> Any:
    """`rewrite`, but with mutable variables copied, so that training the result spares the tree."""
    places, kinds = list(places), variable_classes()
    # An NNX module with no variables is mutable too, and an Equinox State is spent once it is set.
    mutable_modules = mutable_module_classes() + loaded_classes("equinox.nn", "State")
    mutable_modules += loaded_classes(
        "flax.nnx.pytreelib", "PytreeState"
    )  # the trace that may change it
    new = rewrite(tree, places, change)
    everywhere = list(Place(new).walk()) if kinds or mutable_modules else []
    variables = [at for at in everywhere if isinstance(at.node, kinds)]
    modules = [at for at in everywhere if issubclass(type(at.node), mutable_modules)]
    if not (variables or modules):
        return new
    # A tie stays a tie: a change inside a variable reaches every place that holds it.
    olds = {at.bare_path: at.node for at in Place(tree).walk() if isinstance(at.node, kinds)}
    opened = {up.bare_path for at in places for up in at.ancestors()} & olds.keys()
    changed = {id(olds[at.bare_path]): at.node for at in variables if at.bare_path in opened}
    chosen = {
        at: changed.get(id(olds[at.bare_path] if at.bare_path in opened else at.node), at.node)
        for at in variables
    }
    copies = {id(node): _with_children(node, {}) for node in chosen.values()}

    def copied(place: Place, node: Any) -> Any:
        return copies[id(chosen[place])] if place in chosen else _with_children(node, {})

    return rewrite(new, [*variables, *modules], copied)


def with_own_variables(tree: Any) -> Any:
    """The tree with its mutable variables and modules copied, and its arrays shared."""
    return edited(tree, [], lambda _, node: node)


def _rebuild(node: Any, changes: Mapping[int, Any]) -> Any:
    if max(changes) >= 0:
        node = _with_children(node, changes)
    for index in (index for index in changes if index < 0):
        name, value = setting_names(node)[-1 - index], changes[index]
        if isinstance(node, Node):
            node = node.with_setting(name, value)
        else:
            node = with_fields(node, **{name: value})
    return node


def _with_children(node: Any, changes: Mapping[int, Any]) -> Any:
    items = [
        (key, changes.get(index, child)) for index, (key, child) in enumerate(child_items(node))
    ]
    kept = [(key, child) for key, child in items if child is not REMOVED]
    if type(node) in (dict, defaultdict):
        new = copy.copy(node)
        new.clear()
        new.update(kept)
        return new
    if type(node) in (list, tuple):
        return type(node)(child for _, child in kept)
    if isinstance(node, leaf_variable_classes()):
        return with_fields(node, **dict(items))
    if len(kept) < len(items):
        return type(node)(dict(kept))
    return flatten_one_level(node)[1].unflatten(child for _, child in items)
