"""Visits and rebuilds pytrees one level at a time. Nothing recurses, so depth is no limit."""

import copy
import dataclasses
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax import tree_util

from jaxtutor.tree.node import Node, with_fields
from jaxtutor.tree.variables import kinds_in, module_kinds, opaque_kinds, variable_kinds

Address = tuple[int, ...]
"""Which child to take at each level, from the root down. Static fields count from -1 down."""

REMOVED = object()
"""As a replacement, takes an item out of its mapping, list or tuple."""

_ARRAYS = (jax.Array, np.ndarray, np.generic, jax.ShapeDtypeStruct)


def is_array(value: Any) -> bool:
    """Whether a value has a shape and a dtype, as tracers and `ShapeDtypeStruct`s do too."""
    return isinstance(value, _ARRAYS)


def type_name(node: Any) -> str:
    return "Array" if isinstance(node, jax.Array) else re.sub(r"\W", "_", type(node).__name__)


def segment(key: Any) -> str:
    """Writes a key as one step of a path, so that `0`, `"0"` and `"a.b"` stay distinct."""
    if isinstance(key, str):
        return key if key.isidentifier() else json.dumps(key, ensure_ascii=False)
    if type(key) is int:
        return str(key)
    return f"<{json.dumps(repr(key), ensure_ascii=False)}>"


def _segments(keys: Iterable[Any]) -> Iterator[str]:
    """Each key's segment. Keys that print alike, as two NaNs do, are numbered."""
    seen: dict[str, int] = {}
    for key in keys:
        step = segment(key)
        seen[step] = seen.get(step, 0) + 1
        yield step if seen[step] == 1 else f"<{json.dumps(f'{key!r} #{seen[step]}')}>"


def one_level(node: Any) -> tuple[list[tuple[Any, Any]], Any]:
    visits = iter([False])  # open the node itself, and nothing after it
    return tree_util.tree_flatten_with_path(node, is_leaf=lambda _: next(visits, True))


def _plain_key(entry: Any) -> Any:
    if isinstance(entry, tree_util.GetAttrKey):
        return entry.name
    if isinstance(entry, tree_util.SequenceKey):
        return entry.idx
    return getattr(entry, "key", entry)


def _items(node: Any) -> list[tuple[Any, Any]]:
    if type(node) in (dict, defaultdict):  # JAX would sort the keys, and fail on mixed ones
        return list(node.items())
    if type(node) in (list, tuple):
        return list(enumerate(node))
    if isinstance(node, opaque_kinds()):
        return [("value", node.value)]
    return [(_plain_key(path[0]), child) for path, child in one_level(node)[0] if path]


def _setting_names(node: Any) -> list[str]:
    """A dataclass's fields that JAX does not see as its children, whatever library it is from."""
    if not dataclasses.is_dataclass(node) or isinstance(node, type):
        return []
    children = [key for key, _ in _items(node)]
    fields = [field.name for field in dataclasses.fields(node)]
    return [name for name in fields if name not in children and hasattr(node, name)]


def _rebuild(node: Any, changes: Mapping[int, Any]) -> Any:
    if max(changes) >= 0:
        node = _with_children(node, changes)
    for index in (index for index in changes if index < 0):
        name, value = _setting_names(node)[-1 - index], changes[index]
        if isinstance(node, Node):
            node = node.with_setting(name, value)
        else:
            node = with_fields(node, **{name: value})
    return node


def _with_children(node: Any, changes: Mapping[int, Any]) -> Any:
    items = [(key, changes.get(index, child)) for index, (key, child) in enumerate(_items(node))]
    kept = [(key, child) for key, child in items if child is not REMOVED]
    if type(node) in (dict, defaultdict):
        new = copy.copy(node)
        new.clear()
        new.update(kept)
        return new
    if type(node) in (list, tuple):
        return type(node)(child for _, child in kept)
    if isinstance(node, opaque_kinds()):
        return with_fields(node, **dict(items))
    if len(kept) < len(items):
        return type(node)(dict(kept))
    return one_level(node)[1].unflatten(child for _, child in items)


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Place:
    """A node, together with where it sits in a tree."""

    node: Any
    parent: "Place | None" = None
    key: Any = None
    address: Address = ()
    bare_path: str = ""
    step: str = ""  # the key, as a path writes it

    @property
    def wraps(self) -> str | None:
        return self.node.wraps if isinstance(self.node, Node) else None

    @property
    def is_wrapped(self) -> bool:
        """Whether the parent is a wrapper that shares this node's path."""
        return bool(self.parent and self.parent.wraps and self.parent.wraps == self.key)

    @property
    def tag(self) -> str:
        """The type's name, numbered if a wrapper around this node has the same name."""
        name, count, place = type_name(self.node), 1, self
        while place.parent and place.is_wrapped:
            place = place.parent
            count += type_name(place.node) == name
        return name if count == 1 else f"{name}:{count}"

    @property
    def typed_path(self) -> str:
        return f"{self.bare_path}@{self.tag}"

    @property
    def path(self) -> str:
        """The shortest path that picks exactly this node."""
        return self.typed_path if self.is_wrapped else self.bare_path

    @property
    def is_cycle(self) -> bool:
        return any(above.node is self.node for above in self.ancestors())

    def ancestors(self) -> Iterator["Place"]:
        """The places above this one, nearest first."""
        place = self.parent
        while place:
            yield place
            place = place.parent

    def children(self) -> list["Place"]:
        if is_array(self.node) or self.is_cycle:
            return []
        return self.below(_items(self.node), itertools.count())

    def settings(self) -> list["Place"]:
        """This node's static fields. No walk visits them, but a path can name one."""
        items = [(name, getattr(self.node, name)) for name in _setting_names(self.node)]
        return self.below(items, itertools.count(-1, -1))

    def below(self, items: list[tuple[Any, Any]], indices: Iterator[int]) -> list["Place"]:
        """A place under this one for each key and node."""
        steps = _segments(key for key, _ in items)
        return [
            self.child(node, key, next(indices), step)
            for (key, node), step in zip(items, steps, strict=True)
        ]

    def child(self, node: Any, key: Any, index: int, step: str) -> "Place":
        """The place of one node under this one."""
        wraps = self.wraps
        if wraps and key == wraps:
            path = self.bare_path
        else:
            # A wrapper's other fields go under its type, where they can't clash with the body's.
            prefix = self.typed_path if wraps else self.bare_path
            path = f"{prefix}.{step}" if prefix else step
        return Place(node, self, key, (*self.address, index), path, step)

    def outermost(self) -> "Place":
        """The outermost node at this path."""
        return next(place for place in (self, *self.ancestors()) if not place.is_wrapped)

    def chain(self) -> list["Place"]:
        """This place and everything that it wraps, from the outside in."""
        chain = [self]
        while chain[-1].wraps:
            chain.append(next(child for child in chain[-1].children() if child.is_wrapped))
        return chain

    def walk(self) -> Iterator["Place"]:
        """This place and all below it, parents first."""
        stack = [self]
        while stack:
            place = stack.pop()
            yield place
            stack.extend(reversed(place.children()))

    def leaves(self) -> Iterator["Place"]:
        """The leaves at or below this place, as JAX counts them."""
        stack = [self]
        while stack:
            place = stack.pop()
            if tree_util.all_leaves([place.node]):
                yield place
            else:
                stack.extend(reversed(place.children()))

    def at(self, address: Address) -> "Place":
        place = self
        for index in address:
            place = place.children()[index]
        return place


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


def edited(tree: Any, places: Iterable[Place], change: Callable[[Place, Any], Any]) -> Any:
    """`rewrite`, but with mutable variables copied, so that training the result spares the tree."""
    places, kinds = list(places), variable_kinds()
    # An NNX module with no variables is mutable too, and an Equinox State is spent once it is set.
    mutable_modules = module_kinds() + kinds_in("equinox.nn", "State")
    mutable_modules += kinds_in("flax.nnx.pytreelib", "PytreeState")  # the trace that may change it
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
