"""Picks nodes of any pytree, and edits them."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from types import UnionType
from typing import Any, cast

import jax
import numpy as np

from jaxtutor.tree import parameters, patterns
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.layer import After, Before, Identity, Layer, Wrapper, as_layer
from jaxtutor.tree.rewrite import REMOVED, edited, rewrite
from jaxtutor.tree.shapes import axis_names, shape_text
from jaxtutor.tree.walk import Address, Place, type_name

Kind = type | tuple[type, ...] | UnionType
Where = str | Kind | Callable[[Any], bool] | list[Any]


class SelectionError(LookupError):
    """A selection matched nothing."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """Some nodes of a tree. Every edit returns a new tree and leaves the old one as it was.

    >>> norms = jt.select(model, "blocks.0").of_type(nn.LayerNorm)
    >>> norms
    Selection(['blocks.0.attention.norm', 'blocks.0.mlp.norm'])
    >>> norms.at("eps").set(0.1).blocks[0].mlp.norm.eps, model.blocks[0].mlp.norm.eps
    (0.1, 1e-05)
    """

    _tree: Any
    _places: tuple[Place, ...]
    _exact: bool = True  # picked by a path without wildcards, so one node is expected
    _by_type: frozenset[Address] = frozenset()  # picked for their type, not for where they stand
    _allow_empty: bool = False

    @property
    def paths(self) -> list[str]:
        """The path of each selected node, parents first."""
        return [place.path for place in self._places]

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"Selection({self.paths})"

    def at(self, pattern: str) -> "Selection":
        """The nodes at this path below each selected node."""
        return self._at(pattern, patterns.Index())

    def _at(self, pattern: str, index: patterns.Index) -> "Selection":
        steps = patterns.steps(pattern)
        found = patterns.find(self._places, pattern, index=index)
        found = found or patterns.find(self._places, pattern, settings=True, index=index)
        if not found and not self._allow_empty:
            nearest = ", ".join(patterns.nearest(self._places, pattern)) or "none"
            hint = patterns.hint(self._places, pattern)
            raise _nothing(f"is at {pattern!r}.{hint} The nearest paths: {nearest}")
        exact = self._exact and not any(map(patterns.is_wildcard, steps))
        return self._of(found, exact=exact, by_type=bool(steps) and steps[-1].startswith("@"))

    def of_type(self, kind: Kind) -> "Selection":
        """The nodes of this type, at or below each selected node."""
        name = getattr(kind, "__name__", kind)
        return self._search(lambda node: _is_of(node, kind), f"is of type {name}")

    def parameters(self) -> "Selection":
        """The floating-point arrays at or below each selected node, without State and buffers.

        >>> jt.select(model, "norm").parameters().paths
        ['norm.scale', 'norm.bias']
        """
        found = parameters.parameters(self._places)
        if not found and not self._allow_empty:
            where = ", ".join(path or "the root" for path in self.paths[:3])
            raise ValueError(f"There are no parameters at or below {where}.")
        return self._of(found)

    def where(self, predicate: Callable[[Any], bool]) -> "Selection":
        """The selected nodes that pass the test."""
        kept = tuple(place for place in self._places if _run(predicate, place, place.node))
        if not kept and not self._allow_empty:
            raise _nothing(f"passes the test, of the {len(self)} selected")
        return dataclasses.replace(self, _places=kept, _exact=False)

    def nth(self, index: int) -> "Selection":
        """One of the selected nodes, in the order of `paths`. -1 is the last."""
        if not -len(self) <= index < len(self):
            raise SelectionError(f"There is no node {index} among the {len(self)} selected.")
        return dataclasses.replace(self, _places=(self._places[index],), _exact=True)

    def invert(self) -> "Selection":
        """The rest of the tree: the largest parts that neither hold nor are in a selected node.

        >>> jt.select({"a": {"w": 1, "b": 2}, "c": [3, 4]}, "a.w").invert().paths
        ['a.b', 'c']
        """
        chosen = {place.address for place in self._places}
        above = {up.address for place in self._places for up in place.ancestors()}
        rest, stack = [], [Place(self._tree)]
        while stack:
            place = stack.pop()
            if place.address in chosen or place.node is None:
                continue
            if place.address in above:
                stack.extend(reversed(place.children()))
            else:
                rest.append(place)
        if not rest and not self._allow_empty:
            raise _nothing("is left outside the selection")
        return self._of(rest)

    def partition(self) -> tuple[Any, Any]:
        """Two trees shaped like this one: with only the selected leaves, and with only the rest.

        `None` stands where a leaf is missing, and `jt.combine` joins them again.

        >>> jt.select({"w": 1, "b": 2}, "w").partition()
        ({'w': 1, 'b': None}, {'w': None, 'b': 2})
        """
        inside = {
            at.address for place in self._places for at in (*place.leaves(), *place.ancestors())
        }
        leaves = list(Place(self._tree).leaves())
        return (
            rewrite(self._tree, [at for at in leaves if at.address not in inside], lambda *_: None),
            rewrite(self._tree, [at for at in leaves if at.address in inside], lambda *_: None),
        )

    def get(self) -> Any:
        """The node, if an exact path picked it. Otherwise a list, in the order of `paths`."""
        nodes = [place.node for place in self._places]
        return nodes[0] if self._exact and len(nodes) == 1 else nodes

    def set(self, value: Any, *, resize: bool = False) -> Any:
        """The tree with `value` in place of each selected node."""
        return self.apply(lambda _: value, resize=resize)

    def apply(
        self, function: Callable[..., Any], *, with_path: bool = False, resize: bool = False
    ) -> Any:
        """The tree with `function(node)` in place of each selected node, innermost first.

        `with_path` makes that `function(path, node)`. An array must keep its shape, unless
        `resize` is set.
        """

        def change(place: Place, node: Any) -> Any:
            new = _run(
                functools.partial(function, place.path) if with_path else function, place, node
            )
            if place.address and place.address[-1] < 0:
                _check_setting(place, new)
            if not resize:
                _check_shapes(place, new)
            return as_layer(new) if isinstance(node, Layer) else new

        return edited(self._tree, self._places, change)

    def insert_before(self, layer: Callable[..., Any]) -> Any:
        """The tree with `layer` run on the input of each selected layer. No path changes."""
        return self._wrap(Before, layer)

    def insert_after(self, layer: Callable[..., Any]) -> Any:
        """The tree with `layer` run on the output of each selected layer. No path changes."""
        return self._wrap(After, layer)

    def remove(self) -> Any:
        """The tree without the selected nodes.

        A wrapper that was picked by its type leaves its body. Any other layer goes with all that
        wraps it, and leaves an `Identity` so that no path changes. An item leaves its mapping,
        list or tuple.
        """
        unwrapped = {
            place.address: place.wraps
            for place in self._places
            if place.address in self._by_type
            if place.wraps and callable(getattr(place.node, place.wraps))
        }
        # Left behind, a Residual would add its input to itself.
        places = [at if at.address in unwrapped else at.outermost() for at in self._places]
        for at in places:
            up = at.parent if at.address in unwrapped and at.is_wrapped else None
            if up and isinstance(up.node, Wrapper) and up.node._goes_with_body():
                unwrapped[up.address] = "body"
                places.append(up)

        def change(place: Place, node: Any) -> Any:
            if place.address in unwrapped:
                return getattr(node, unwrapped[place.address])
            holder = place.parent.node if place.parent else None
            if isinstance(node, Layer) and not isinstance(holder, Mapping):
                return Identity()
            if isinstance(holder, Mapping) or type(holder) in (list, tuple):
                return REMOVED
            raise TypeError(
                f"{_name(place)} is neither a layer nor an item of a dict, list or tuple, so it "
                "can't be removed. If the field is optional, use .set(None)."
            )

        return edited(self._tree, places, change)

    def _of(self, places: list[Place], exact: bool = False, by_type: bool = False) -> "Selection":
        typed = frozenset(place.address for place in places if by_type)
        return dataclasses.replace(self, _places=tuple(places), _exact=exact, _by_type=typed)

    def _search(self, test: Callable[[Any], bool], description: str) -> "Selection":
        below = patterns.in_order(place for top in self._places for place in top.walk())
        found = [p for p in below if p.node is not None and _run(test, p, p.node)]
        if not found and not self._allow_empty:
            types = ", ".join(sorted({type_name(place.node) for place in below}))
            raise _nothing(f"{description}. The types here: {types}")
        return self._of(found, by_type=True)

    def _wrap(self, wrapper: type[Before | After], layer: Callable[..., Any]) -> Any:
        if not callable(layer):
            raise TypeError(f"Insert a layer or a function, not {shape_text(layer)}.")
        for place in self._places:
            if not is_callable(place.node):
                raise TypeError(f"{_name(place)} is {shape_text(place.node)}, not a layer.")
        return edited(self._tree, self._places, lambda _, node: wrapper(node, as_layer(layer)))


def select(tree: Any, where: Where = "", *, allow_empty: bool = False) -> Selection:
    """Picks nodes of any pytree by path, by type, by a test of each node, or by a list of those.

    Paths are dotted. `*` stands for one key and `**` for any number of them. Matching nothing is
    an error, unless `allow_empty` is set.

    >>> tree = {"encoder": {"w": 1.0, "b": 2.0}, "decoder": {"w": 3.0}}
    >>> jt.select(tree, "*.w").paths
    ['encoder.w', 'decoder.w']
    >>> jt.select(tree, "*.w").apply(lambda w: 10 * w)
    {'encoder': {'w': 10.0, 'b': 2.0}, 'decoder': {'w': 30.0}}
    """
    whole = Selection(tree, (Place(tree),), _allow_empty=allow_empty)
    if isinstance(where, str):
        return whole.at(where)
    are_types = isinstance(where, tuple) and all(isinstance(kind, type) for kind in where)
    if are_types or isinstance(where, type | UnionType):
        return whole.of_type(cast(Kind, where))
    if callable(where):
        return whole._search(where, "passes the test")
    if not isinstance(where, list):
        raise TypeError(f"Select by a path, a type, a function or a list of them, not {where!r}.")
    if not where and not allow_empty:
        raise _nothing("is picked by an empty list")
    parts = select_each(tree, where, allow_empty=allow_empty)
    union = whole._of(patterns.in_order(place for part in parts for place in part._places))
    return dataclasses.replace(union, _by_type=frozenset().union(*(it._by_type for it in parts)))


def select_each(
    tree: Any, wheres: Iterable[Where], *, allow_empty: bool = False
) -> list[Selection]:
    """A selection for each of `wheres`. For many paths, it is far quicker than a `select` each."""
    whole = Selection(tree, (Place(tree),), _allow_empty=allow_empty)
    index = patterns.Index()
    return [
        whole._at(where, index)
        if isinstance(where, str)
        else select(tree, where, allow_empty=allow_empty)
        for where in wheres
    ]


def combine(first: Any, second: Any) -> Any:
    """Joins the two trees of a `partition`, filling each `None` in one from the other.

    >>> jt.combine({"w": 1, "b": None}, {"w": None, "b": 2})
    {'w': 1, 'b': 2}
    """
    holes, stack = {}, [(Place(first), Place(second))]
    while stack:
        ours, theirs = stack.pop()
        if ours.node is None:
            holes[ours] = theirs.node
        elif theirs.node is not None:
            if jax.tree_util.all_leaves([ours.node]) or jax.tree_util.all_leaves([theirs.node]):
                raise ValueError(f"{_name(ours)} has a value in both trees.")
            children, others = ours.children(), {kid.step: kid for kid in theirs.children()}
            if type(ours.node) is not type(theirs.node) or {c.step for c in children} != {*others}:
                raise ValueError(f"{_name(ours)} does not have the same structure in both trees.")
            stack.extend((child, others[child.step]) for child in children)
    return rewrite(first, holes, lambda place, _: holes[place])


def _is_of(node: Any, kind: Kind) -> bool:
    # A wrapper passes for another library's layer, but it is the layer that is wanted here.
    return issubclass(type(node), kind) if isinstance(node, Wrapper) else isinstance(node, kind)


def _name(place: Place) -> str:
    return place.path or "The root"


def _nothing(reason: str) -> SelectionError:
    return SelectionError(f"No node {reason}.")


def _run(function: Callable[[Any], Any], place: Place, node: Any) -> Any:
    try:
        return function(node)
    except Exception as error:
        error.add_note(f"At {place.path or 'the root'}, which is {shape_text(node)}.")
        raise


def _check_setting(place: Place, new: Any) -> None:
    try:
        hash(new)
    except TypeError:
        raise TypeError(
            f"{place.path} is a static field, which jax.jit must hash, so it can't be "
            f"{shape_text(new)}."
        ) from None


def _check_shapes(place: Place, new: Any) -> None:
    """Refuses an array that changed its shape, unless the node became one of another kind."""
    olds = [at for at in place.walk() if is_array(at.node)]
    if is_array(new) and len(olds) == 1 and not is_callable(place.node):  # as for an NNX Param
        pairs = [(olds[0], new)]
    elif is_array(place.node) or type(new) is type(place.node):
        news = {at.path: at.node for at in dataclasses.replace(place, node=new).walk()}
        pairs = [(old, news.get(old.path)) for old in olds]
    else:
        return
    for old, value in pairs:
        is_numbers = isinstance(value, list) and all(isinstance(it, int | float) for it in value)
        comparable = is_array(value) or is_numbers or isinstance(value, int | float)
        if comparable and np.shape(value) != old.node.shape:
            raise ValueError(
                f"{_name(old)} is {shape_text(old.node, axis_names(old))}, but its replacement "
                f"is {shape_text(value)}. Pass resize=True if that is what you want."
            )
