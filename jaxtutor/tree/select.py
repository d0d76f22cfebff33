"""Picks nodes of any pytree, and edits them."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from types import UnionType
from typing import Any, cast

from jaxtutor.tree import patterns
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.layer import After, Before, Identity, Layer, Wrapper, as_layer
from jaxtutor.tree.parameters import parameters
from jaxtutor.tree.partition import split_in_two
from jaxtutor.tree.replacement_checks import check_hashable, check_same_shapes
from jaxtutor.tree.rewrite import REMOVED, edited
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Address, Place, type_name

Types = type | tuple[type, ...] | UnionType
"""One type or several, as `isinstance` takes them."""

Where = str | Types | Callable[[Any], bool] | list[Any]
"""A way to pick nodes: a path, a type, a function that tests a node, or a list of those."""


class SelectionError(LookupError):
    """The error for a selection that matches no node."""


def select(tree: Any, where: Where = "", *, allow_empty: bool = False) -> "Selection":
    """Picks nodes of any pytree, to read them or to edit them.

    Args:
        tree: A model, or any other pytree.
        where: A path, a type, a function that tests each node, or a list of those. A path is a
            list of keys with dots between them. `*` stands for one key, and `**` for any number
            of keys. The empty path picks the whole tree.
        allow_empty: Whether to allow a selection that matches nothing. By default it is an error.

    Returns:
        A `Selection`.

    >>> tree = {"encoder": {"w": 1.0, "b": 2.0}, "decoder": {"w": 3.0}}
    >>> jt.select(tree, "*.w").paths
    ['encoder.w', 'decoder.w']
    >>> jt.select(tree, "*.w").apply(lambda w: 10 * w)
    {'encoder': {'w': 10.0, 'b': 2.0}, 'decoder': {'w': 30.0}}
    """
    root = Selection(tree, (Place(tree),), _allow_empty=allow_empty)
    if isinstance(where, str):
        return root.at(where)
    is_tuple_of_types = isinstance(where, tuple) and all(isinstance(item, type) for item in where)
    if is_tuple_of_types or isinstance(where, type | UnionType):
        return root.of_type(cast(Types, where))
    if callable(where):
        return root._search(where, "passes the test")
    if not isinstance(where, list):
        raise TypeError(f"Select by a path, a type, a function or a list of them, not {where!r}.")
    if not where and not allow_empty:
        raise SelectionError("No node is picked by an empty list.")

    selections = select_each(tree, where, allow_empty=allow_empty)
    places = patterns.in_order(place for selection in selections for place in selection._places)
    picked_by_type = frozenset().union(*(selection._picked_by_type for selection in selections))
    return dataclasses.replace(root._with_places(places), _picked_by_type=picked_by_type)


def select_each(
    tree: Any, wheres: Iterable[Where], *, allow_empty: bool = False
) -> list["Selection"]:
    """Returns one selection for each of `wheres`. For many paths, this is faster than `select`."""
    root = Selection(tree, (Place(tree),), _allow_empty=allow_empty)
    cache = patterns.ChildCache()
    selections = []
    for where in wheres:
        if isinstance(where, str):
            selections.append(root._at(where, cache))
        else:
            selections.append(select(tree, where, allow_empty=allow_empty))
    return selections


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """Some nodes of a tree. Every edit returns a new tree, and leaves the old one as it was.

    >>> norms = jt.select(model, "blocks.0").of_type(nn.LayerNorm)
    >>> norms
    Selection(['blocks.0.attention.norm', 'blocks.0.mlp.norm'])
    >>> norms.at("eps").set(0.1).blocks[0].mlp.norm.eps, model.blocks[0].mlp.norm.eps
    (0.1, 1e-05)
    """

    _tree: Any
    _places: tuple[Place, ...]
    _expects_one: bool = True  # picked by a path without wildcards, so `get` returns one node
    _picked_by_type: frozenset[Address] = frozenset()  # `remove` treats these differently
    _allow_empty: bool = False

    @property
    def paths(self) -> list[str]:
        """The path of each selected node. A parent comes before its children."""
        return [place.path for place in self._places]

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"Selection({self.paths})"

    # Selecting

    def at(self, pattern: str) -> "Selection":
        """Selects the nodes at the path `pattern`, starting from each selected node."""
        return self._at(pattern, patterns.ChildCache())

    def of_type(self, kind: Types) -> "Selection":
        """Selects the nodes of the type `kind`, at or below each selected node."""
        name = getattr(kind, "__name__", kind)
        return self._search(lambda node: _has_type(node, kind), f"is of type {name}")

    def parameters(self) -> "Selection":
        """Selects the parameters at or below each selected node. State and buffers are left out.

        >>> jt.select(model, "norm").parameters().paths
        ['norm.scale', 'norm.bias']
        """
        found = parameters(self._places)
        if not found and not self._allow_empty:
            where = ", ".join(path or "the root" for path in self.paths[:3])
            raise ValueError(f"There are no parameters at or below {where}.")
        return self._with_places(found)

    def where(self, predicate: Callable[[Any], bool]) -> "Selection":
        """Keeps only the selected nodes for which `predicate(node)` is true."""
        kept = tuple(place for place in self._places if _call_at(place, predicate, place.node))
        if not kept and not self._allow_empty:
            raise SelectionError(f"No node passes the test, of the {len(self)} selected.")
        return dataclasses.replace(self, _places=kept, _expects_one=False)

    def nth(self, index: int) -> "Selection":
        """Keeps only the node at `index`, in the order of `paths`. -1 is the last."""
        if not -len(self) <= index < len(self):
            raise SelectionError(f"There is no node {index} among the {len(self)} selected.")
        return dataclasses.replace(self, _places=(self._places[index],), _expects_one=True)

    def invert(self) -> "Selection":
        """Selects the rest of the tree: the largest parts that do not overlap a selected node.

        >>> jt.select({"a": {"w": 1, "b": 2}, "c": [3, 4]}, "a.w").invert().paths
        ['a.b', 'c']
        """
        selected = {place.address for place in self._places}
        ancestors = {ancestor.address for place in self._places for ancestor in place.ancestors()}
        rest = []
        stack = [Place(self._tree)]
        while stack:
            place = stack.pop()
            if place.address in selected or place.node is None:
                continue
            if place.address in ancestors:
                stack.extend(reversed(place.children()))
            else:
                rest.append(place)
        if not rest and not self._allow_empty:
            raise SelectionError("No node is left outside the selection.")
        return self._with_places(rest)

    # Reading

    def get(self) -> Any:
        """Returns the node, if `nth` or a path without wildcards picked it, or else a list."""
        nodes = [place.node for place in self._places]
        return nodes[0] if self._expects_one and len(nodes) == 1 else nodes

    def partition(self) -> tuple[Any, Any]:
        """Splits the tree in two. `jt.combine` joins the two trees again.

        Returns:
            A tree with only the selected leaves, and a tree with only the others. Both have the
            original structure, with `None` in the place of each missing leaf.

        >>> jt.select({"w": 1, "b": 2}, "w").partition()
        ({'w': 1, 'b': None}, {'w': None, 'b': 2})
        """
        return split_in_two(self._tree, self._places)

    # Editing

    def set(self, value: Any, *, resize: bool = False) -> Any:
        """Replaces each selected node with one value.

        Args:
            value: The new node.
            resize: Whether an array may change its shape. By default that is an error.

        Returns:
            A new tree.
        """
        return self.apply(lambda _: value, resize=resize)

    def apply(
        self, function: Callable[..., Any], *, with_path: bool = False, resize: bool = False
    ) -> Any:
        """Replaces each selected node with `function(node)`, starting with the deepest.

        Args:
            function: Takes a node, and returns its replacement.
            with_path: Whether to call `function(path, node)` instead.
            resize: Whether an array may change its shape. By default that is an error.

        Returns:
            A new tree.
        """

        def replace(place: Place, node: Any) -> Any:
            function_of_node = functools.partial(function, place.path) if with_path else function
            new_node = _call_at(place, function_of_node, node)
            if place.is_setting:
                check_hashable(place, new_node)
            if not resize:
                check_same_shapes(place, new_node)
            return as_layer(new_node) if isinstance(node, Layer) else new_node

        return edited(self._tree, self._places, replace)

    def insert_before(self, layer: Callable[..., Any]) -> Any:
        """Returns a new tree that runs `layer` on each selected layer's input. No path changes."""
        return self._wrap(Before, layer)

    def insert_after(self, layer: Callable[..., Any]) -> Any:
        """Returns a new tree that runs `layer` on each selected layer's output. No path changes."""
        return self._wrap(After, layer)

    def remove(self) -> Any:
        """Returns a new tree without the selected nodes.

        If a wrapper was picked by its type, its body takes its place. Any other layer is removed
        together with its wrappers, and an `Identity` takes its place, so that no path changes. An
        item of a mapping, a list or a tuple is taken out.
        """
        to_unwrap: list[Place] = []
        to_delete: list[Place] = []
        for place in self._places:
            has_body = place.wraps and callable(getattr(place.node, place.wraps))
            if has_body and place.address in self._picked_by_type:
                to_unwrap += [place, *_dependent_wrappers(place)]
            else:
                # Its wrappers go too. A Residual that was left behind would add x to itself.
                to_delete.append(place.outermost())
        unwrapped = {place.address for place in to_unwrap}

        def replace(place: Place, node: Any) -> Any:
            if place.address in unwrapped:
                return getattr(node, node.wraps)
            return _replacement_for_deleted(place, node)

        tree = edited(self._tree, to_unwrap + to_delete, replace)
        removed = [*to_unwrap, *(below for place in to_delete for below in place.walk())]
        for kind in dict.fromkeys(type(place.node) for place in removed):
            if issubclass(kind, Wrapper):
                tree = kind._after_removal(tree)
        return tree

    def _with_places(
        self, places: list[Place], expects_one: bool = False, by_type: bool = False
    ) -> "Selection":
        picked_by_type = frozenset(place.address for place in places) if by_type else frozenset()
        return dataclasses.replace(
            self, _places=tuple(places), _expects_one=expects_one, _picked_by_type=picked_by_type
        )

    def _at(self, pattern: str, cache: patterns.ChildCache) -> "Selection":
        steps = patterns.steps(pattern)
        found = patterns.find(self._places, pattern, cache=cache)
        if not found:
            found = patterns.find(self._places, pattern, settings=True, cache=cache)
        if not found and not self._allow_empty:
            advice = patterns.why_nothing_is_found(self._places, pattern)
            similar = ", ".join(patterns.similar_paths(self._places, pattern)) or "none"
            raise SelectionError(
                f"No node is at {pattern!r}.{advice} The nearest paths: {similar}."
            )
        expects_one = self._expects_one and not any(map(patterns.is_wildcard, steps))
        ends_with_tag = bool(steps) and patterns.is_tag(steps[-1])
        return self._with_places(found, expects_one, by_type=ends_with_tag)

    def _search(self, test: Callable[[Any], bool], description: str) -> "Selection":
        """Selects the nodes that pass a test, at or below each selected node."""
        below = patterns.in_order(place for top in self._places for place in top.walk())
        candidates = [place for place in below if place.node is not None]
        found = [place for place in candidates if _call_at(place, test, place.node)]
        if not found and not self._allow_empty:
            types = ", ".join(sorted({type_name(place.node) for place in below}))
            raise SelectionError(f"No node {description}. The types here: {types}.")
        return self._with_places(found, by_type=True)

    def _wrap(self, wrapper: type[Before | After], layer: Callable[..., Any]) -> Any:
        if not callable(layer):
            raise TypeError(f"Insert a layer or a function, not {shape_text(layer)}.")
        for place in self._places:
            if not is_callable(place.node):
                name = place.path or "The root"
                raise TypeError(f"{name} is {shape_text(place.node)}, not a layer.")
        return edited(self._tree, self._places, lambda _, node: wrapper(node, as_layer(layer)))


def _has_type(node: object, kind: Types) -> bool:
    # To `isinstance`, a wrapper looks like another library's layer inside it, but must not match.
    return issubclass(type(node), kind) if isinstance(node, Wrapper) else isinstance(node, kind)


def _call_at(place: Place, function: Callable[[Any], Any], node: Any) -> Any:
    """Calls the user's function on a node, and adds the node's path to any error from it."""
    try:
        return function(node)
    except Exception as error:
        error.add_note(f"At {place.path or 'the root'}, which is {shape_text(node)}.")
        raise


def _dependent_wrappers(wrapper: Place) -> list[Place]:
    """Returns the wrappers around this one that have no purpose without it."""
    found = []
    place = wrapper
    while place.parent and place.is_wrapped:
        place = place.parent
        if not (isinstance(place.node, Wrapper) and place.node._goes_with_body()):
            break
        found.append(place)
    return found


def _replacement_for_deleted(place: Place, node: Any) -> Any:
    """Returns the replacement for a node that is deleted."""
    parent = place.parent.node if place.parent else None
    if isinstance(node, Layer) and not isinstance(parent, Mapping):
        return Identity()
    if isinstance(parent, Mapping) or type(parent) in (list, tuple):
        return REMOVED
    raise TypeError(
        f"{place.path or 'The root'} is neither a layer nor an item of a dict, list or tuple, so "
        "it can't be removed. If the field is optional, use .set(None)."
    )
