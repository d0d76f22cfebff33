"""Lays any object out as rows. It reads shapes, and never values."""

import dataclasses
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import jax

from jaxtutor.effects import Ask, Handler, Request
from jaxtutor.effects.protocol import handlers_of
from jaxtutor.explorer.row import Row
from jaxtutor.tree import foreign
from jaxtutor.tree.arrays import is_inexact, is_parameter
from jaxtutor.tree.node import Node
from jaxtutor.tree.params import Frozen, held_by
from jaxtutor.tree.variables import kinds_in, variable_kinds
from jaxtutor.tree.walk import Address, Place, is_array, one_level

MAX_ROWS, MAX_DEPTH = 400_000, 1_000
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_CONTAINERS = (dict, list, tuple)


class Outline:
    """Every row of a tree, with parameters and wires summed up to the root."""

    def __init__(self, tree: Any, edited: Iterable[str] = ()) -> None:
        self.rows: dict[str, Row] = {}
        self.arrays: list[Row] = []
        self.bytes = 0
        self.requests: Counter[str] = Counter()
        self._uses: dict[Any, list[Row]] = defaultdict(list)
        self._frozen: set[Address] = set()
        self._has_buffers = False
        self._boxes, self._variables = foreign.box_kinds(), variable_kinds()

        self.root = self._add(Place(tree), "model" if callable(tree) else "tree", None)
        order = [self.root]
        for row in order:
            if not (row.is_array or "static" in row.marks):
                self._open(row)
                order.extend(row.children)
        for path in edited:
            if path in self.rows:
                self.rows[path].mark("edited")
        self._mark_shared()
        for row in reversed(order):
            if not row.is_array:
                row.add_up()
                below = [(child.label, child.signature) for child in row.children]
                row.signature = hash((row.signature, *below))
            if row.marks:
                row.signature = hash((row.signature, "edited" in row.marks))

    def row_of(self, place: Place) -> Row:
        """The row that shows a place: its own, its wrapper's or its owner's."""
        return next(
            self.rows[at.path] for at in (place, *place.ancestors()) if at.path in self.rows
        )

    def sharing(self, row: Row) -> list[Row]:
        """The other rows that hold the same object."""
        uses = self._uses.get(_identity(row), []) if "shared" in row.marks else []
        return [other for other in uses if other is not row]

    def _add(self, place: Place, label: str, parent: Row | None) -> Row:
        row = Row(place.path if parent and not label else place.bare_path, label, [place], parent)
        row.is_read_only = bool(parent and parent.is_read_only)
        self.rows[row.id] = row
        if not is_array(place.node):
            self._unwrap(row)
        if is_array(row.node) or foreign.is_tensor(row.node):
            self._count(row)
        elif issubclass(type(row.node), Request):
            self._connect(row)
        return row

    def _unwrap(self, row: Row) -> None:
        for link in row.chain:
            node = link.node
            if type(node) is Frozen:
                self._frozen.update(at.address for at in held_by(link))
            if issubclass(type(node), Handler):
                return
            if link.wraps and not link.is_cycle:
                row.chain.extend(child for child in link.children() if child.is_wrapped)
            elif isinstance(node, self._boxes):
                inside = link.children()
                if len(inside) == 1 and _is_boxable(inside[0].node, self._boxes):
                    row.chain.extend(inside)

    def _count(self, row: Row) -> None:
        array, (shape, dtype) = row.node, row.array_type
        row.is_array, row.signature = True, hash((shape, dtype))
        self.arrays.append(row)
        uses, size = self._uses[_identity(row)], math.prod(shape)
        uses.append(row)
        if is_array(array):
            is_plain = not self._has_buffers and len(row.chain) == 1  # which spares a slower test
            counts = is_inexact(dtype) if is_plain else is_parameter(row.place)
            # JAX trains each use of one array separately. Only a mutable box is truly tied.
            is_tied = len(row.chain) > 1 and isinstance(row.chain[0].node, self._variables)
            is_frozen = bool(self._frozen) and row.place.address in self._frozen
        else:
            is_weight = isinstance(array, kinds_in("torch.nn", "Parameter"))
            in_module = bool(row.parent) and foreign.is_torch_module(row.parent and row.parent.node)
            counts = is_weight or (array.is_floating_point() and not in_module)
            is_tied, is_frozen, row.is_read_only = True, is_weight and not array.requires_grad, True
        if len(uses) == 1:
            self.bytes += size * array.dtype.itemsize
        row.is_weight = counts
        if counts and not (is_tied and len(uses) > 1):
            row.params, row.frozen = size, size * is_frozen

    def _connect(self, row: Row) -> None:
        row.handlers = tuple(self.row_of(handler).id for handler in handlers_of(row.place))
        row.wires = Counter({(next(iter(row.handlers), None), row.node.effect): 1})
        self.requests[row.node.effect if row.handlers else "unhandled"] += 1

    def _open(self, row: Row) -> None:
        row.signature = hash(type(row.node))
        if type(row.node) in _PLAIN:
            return
        if row.chain[0].is_cycle:
            row.note = "contains itself"
            return
        try:
            row.children = self._children(row)
        except Exception as error:  # one broken object must not hide the rest of the tree
            row.note = f"could not be opened ({type(error).__name__})"
        if row.children:
            self._uses[_identity(row)].append(row)

    def _children(self, row: Row) -> list[Row]:
        found, statics = [], []
        for link in row.chain:
            node, is_last = link.node, link is row.place
            own = f"@{link.tag}." if link.wraps and not is_last else ""
            is_ours = isinstance(node, Node)
            self._has_buffers |= link.key == "batch_stats" or (
                is_ours and any(True for _ in node.buffers())
            )
            for child in self._inside(row, link):
                if _is_clutter(child):
                    continue
                found.append(self._add(child, "" if child.is_wrapped else own + child.step, row))
            if type(node) not in _CONTAINERS and not row.is_read_only:
                settings = link.settings()
                row.signature = hash((row.signature, type(node), *map(_fingerprint, settings)))
                statics += [(at, own) for at in _static_arrays(link, settings)]
        for place, own in statics:
            found.append(static := Row(place.path, own + place.step, [place], row))
            self.rows[static.id] = static
            static.is_array, static.is_read_only = is_array(place.node), True
            static.note = "an array in a static field: jit can't hash it, and it gets no gradient"
            static.mark("static")
        return sorted(found, key=lambda child: not child.label)  # a handler's body comes last

    def _inside(self, row: Row, link: Place) -> list[Place]:
        """A node's children, or as many as there is room for."""
        node = link.node
        room = max(MAX_ROWS - len(self.rows), 0) if len(link.address) < MAX_DEPTH else 0
        items: Iterable[tuple[Any, Any]]
        if type(node) in _CONTAINERS:
            items = node.items() if type(node) is dict else enumerate(node)
            if len(node) > room:
                room = min(room, 1000)  # so that one endless list is refused quickly
        elif children := link.children():
            wrapped = row.chain[row.chain.index(link) + 1 :][:1]
            if link is not row.place:  # the body is in this row already
                return [child for child in children if child.address != wrapped[0].address]
            items = [(child.key, child.node) for child in children] if len(children) > room else []
            if not items:
                return children
        elif jax.tree_util.is_tree_node(type(node)):
            return []
        else:
            items = foreign.contents(node)
            row.is_read_only = row.is_read_only or bool(items)
        kept = list(itertools.islice(items, room + 1))
        if len(kept) > room:
            row.note = f"cut off after {room:,}: the limit is {MAX_ROWS:,} rows, {MAX_DEPTH:,} deep"
            row.mark("truncated")
        return link.below(kept[:room], itertools.count())

    def _mark_shared(self) -> None:
        shared = [row for uses in self._uses.values() if len(uses) > 1 for row in uses]
        ids = {row.id for row in shared}
        for row in shared:
            if not (row.parent and row.parent.id in ids):
                row.marks |= {"shared"}
        if self.requests["Ask"]:
            self._mark_provided()

    def _mark_provided(self) -> None:
        """An array that its handler gives to several Asks is shared too."""
        asks = [row for row in self.rows.values() if row.handlers and isinstance(row.node, Ask)]
        for (handler, name), count in Counter(
            (it.handlers[0], it.node.name) for it in asks
        ).items():
            parts = [part for part in self.rows[handler].children if part.label]
            parts += [it for part in parts if part.label == "values" for it in part.children]
            for part in parts:
                if count > 1 and part.is_array and part.place.key == name:
                    part.note = f"asked for by {count} layers"
                    part.marks |= {"shared"}


def _is_clutter(place: Place) -> bool:
    """A field that a layer does not use, or the bookkeeping of NNX."""
    is_unused = place.node is None and callable(place.parent and place.parent.node)
    return is_unused or place.key in ("_pytree__state", "_object__state")


def _is_boxable(node: Any, boxes: tuple[type, ...]) -> bool:
    return is_array(node) or isinstance(node, boxes)


def _identity(row: Row) -> Any:
    node = row.chain[0].node
    if row.is_array and foreign.is_tensor(node) and all(row.array_type[0]):
        # A state dict holds a tied weight as two tensors over the same memory.
        is_dense = str(node.layout) == "torch.strided"
        return (
            (node.data_ptr(), node.shape, node.stride())
            if is_dense and node.data_ptr()
            else id(node)
        )
    return id(node)


def _fingerprint(setting: Place) -> int:
    field = setting.parent and setting.parent.node.__dataclass_fields__[setting.key]
    try:
        return hash(setting.node) if isinstance(field, dataclasses.Field) and field.repr else 0
    except TypeError:
        return 0


def _static_arrays(place: Place, settings: list[Place]) -> list[Place]:
    """The fields that hold an array where JAX expects something hashable."""
    node = place.node
    if isinstance(node, dict) or not jax.tree_util.is_tree_node(type(node)):
        return []
    if dataclasses.is_dataclass(node):
        return [at for at in settings if any(map(is_array, _leaves(at.node)))]
    arrays = [leaf for leaf in _leaves(one_level(node)[1].node_data()[1]) if is_array(leaf)]
    names = {id(value): name for name, value in getattr(node, "__dict__", {}).items()}
    items = [(names.get(id(array), "static"), array) for array in arrays]
    return place.below(items, itertools.count(-1, -1))


def _leaves(value: Any) -> list[Any]:
    return [] if type(value) in _PLAIN else [at.node for at in Place(value).leaves()]
