"""Lays any object out as rows. It reads shapes, and never values."""

import contextlib
import dataclasses
import functools
import gc
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import jax

from jaxtutor.effects import Ask, Handler, Request
from jaxtutor.effects.handlers import handlers_of
from jaxtutor.explorer.row import Row
from jaxtutor.tree.arrays import is_array, is_inexact
from jaxtutor.tree.freezing import Frozen, arrays_frozen_by
from jaxtutor.tree.interop import pytorch
from jaxtutor.tree.interop.variables import loaded_classes, variable_classes
from jaxtutor.tree.node import Node
from jaxtutor.tree.parameters import is_parameter
from jaxtutor.tree.walk import Address, Place, flatten_one_level

MAX_ROWS, MAX_DEPTH = 400_000, 1_000
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_CONTAINERS = (dict, list, tuple)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Nothing built here is garbage, yet looking for some would take a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@functools.lru_cache(4096)
def _measure(shape: tuple[int, ...], dtype: Any) -> tuple[int, int, int, bool]:
    """An array type's signature, size and bytes, and whether it can be trained."""
    size = math.prod(shape)
    return hash((shape, dtype)), size, size * dtype.itemsize, is_inexact(dtype)


class Outline:
    """Every row of a tree, with parameters and wires summed up to the root."""

    @_collector_paused()
    def __init__(self, tree: Any, edited: Iterable[str] = ()) -> None:
        self.tree = tree
        self.rows: dict[str, Row] = {}
        self.arrays: list[Row] = []
        self.bytes = 0
        self.requests: Counter[str] = Counter()
        self.numbers: list[Row] = []  # of Python's floats
        self._first_use: dict[Any, Row] = {}
        self._uses: dict[Any, list[Row]] = {}  # of the objects that have several
        self._frozen: set[Address] = set()
        self._has_buffers = False
        self._boxes, self._variables = pytorch.box_classes(), variable_classes()

        self.root = self._add(Place(tree), "model" if callable(tree) else "tree", None)
        order = [self.root]
        for row in order:
            if not (row.is_array or "static" in row.marks):
                self._open(row)
                order.extend(row.children)
        for path in edited:
            while path not in self.rows:  # a setting, a wrapper, or something that has gone
                path = path[: max(path.rfind("."), path.rfind("@"), 0)]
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
        row = Row(place.bare_path if label else place.path, label, [place], parent)
        self.rows[row.id] = row
        if parent and parent.is_read_only:
            row.is_read_only = True
        if is_array(place.node):
            self._count(row, place.node)
            return row
        self._unwrap(row)
        if is_array(row.node):
            self._count(row, row.node)
        elif pytorch.is_tensor(row.node):
            self._count_tensor(row, row.node)
        elif issubclass(type(row.node), Request):
            self._connect(row)
        elif type(row.node) is float:
            self.numbers.append(row)
        return row

    def _unwrap(self, row: Row) -> None:
        for link in row.chain:
            node = link.node
            if type(node) is Frozen:
                self._frozen.update(at.address for at in arrays_frozen_by(link))
            if issubclass(type(node), Handler):
                return
            if link.wraps and not link.is_cycle:
                row.chain.extend(child for child in link.children() if child.is_wrapped)
            elif isinstance(node, self._boxes):
                inside = link.children()
                if len(inside) == 1 and _is_boxable(inside[0].node, self._boxes):
                    row.chain.extend(inside)

    def _is_new(self, row: Row, identity: Any) -> bool:
        first = self._first_use.setdefault(identity, row)
        if first is not row:
            self._uses.setdefault(identity, [first]).append(row)
        return first is row

    def _count(self, row: Row, array: Any) -> None:
        row.signature, size, nbytes, row.is_weight = _measure(array.shape, array.dtype)
        row.is_array, top = True, row.chain[0].node
        self.arrays.append(row)
        if self._has_buffers or top is not array:  # only then is the slower test needed
            row.is_weight = is_parameter(row.place)
        if self._is_new(row, id(top)):
            self.bytes += nbytes
        elif isinstance(top, self._variables):
            return  # JAX trains each use of one array separately, but a variable is truly tied
        if row.is_weight:
            row.params = size
            row.frozen = size if self._frozen and row.place.address in self._frozen else 0

    def _count_tensor(self, row: Row, tensor: Any) -> None:
        row.is_array = row.is_read_only = True
        row.signature, size = hash(row.array_type), math.prod(row.array_type[0])
        self.arrays.append(row)
        is_declared = isinstance(tensor, loaded_classes("torch.nn", "Parameter"))
        in_module = pytorch.is_torch_module(row.parent and row.parent.node)
        row.is_weight = is_declared or (tensor.is_floating_point() and not in_module)
        if self._is_new(row, _identity(row)):
            self.bytes += row.nbytes
            row.params = size * row.is_weight
            row.frozen = row.params * (is_declared and not tensor.requires_grad)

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
            self._is_new(row, _identity(row))

    def _children(self, row: Row) -> list[Row]:
        found, statics = [], []
        for link in row.chain:
            node, is_last = link.node, link is row.place
            own = f"@{link.tag}." if link.wraps and not is_last else ""
            is_ours = isinstance(node, Node)
            self._has_buffers |= link.key == "batch_stats" or (
                is_ours and any(True for _ in node.buffers())
            )
            children = self._inside(row, link)
            if type(node) in _CONTAINERS:
                found += [self._add(child, child.step, row) for child in children]
                continue
            for child in itertools.filterfalse(_is_clutter, children):
                found.append(self._add(child, "" if child.is_wrapped else own + child.step, row))
            if not row.is_read_only:
                settings = link.settings()
                row.signature = hash((row.signature, type(node), *map(_fingerprint, settings)))
                statics += [(at, own) for at in _static_arrays(link, settings)]
        for place, own in statics:
            found.append(static := Row(place.path, own + place.step, [place], row))
            self.rows[static.id] = static
            static.is_array, static.is_read_only = is_array(place.node), True
            static.note = "an array in a static field: jit can't hash it, and it gets no gradient"
            static.mark("static")
        if row.role == "handler":  # whose body comes last
            found.sort(key=lambda child: not child.label)
        return found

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
            items = pytorch.contents(node)
            row.is_read_only = row.is_read_only or bool(items)
        kept = list(itertools.islice(items, room + 1))
        if len(kept) > room:
            row.note = f"cut off after {room:,}: the limit is {MAX_ROWS:,} rows, {MAX_DEPTH:,} deep"
            row.mark("truncated")
        return link.below(kept[:room], itertools.count())

    def _mark_shared(self) -> None:
        shared = [row for uses in self._uses.values() for row in uses]
        ids = {row.id for row in shared}
        for row in shared:
            if not (row.parent and row.parent.id in ids):
                row.marks |= {"shared"}
        if self.requests["Ask"]:
            self._mark_provided()

    def _mark_provided(self) -> None:
        """An array that its handler gives to several Asks is shared too."""
        asks = [row for row in self.rows.values() if row.handlers and isinstance(row.node, Ask)]
        counts = Counter((it.handlers[0], it.node.name) for it in asks)
        for (handler, name), count in counts.items():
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
    is_tensor = row.is_array and pytorch.is_tensor(node) and all(row.array_type[0])
    # A state dict holds a tied weight as two tensors over the same memory.
    if is_tensor and str(node.layout) == "torch.strided" and node.data_ptr():
        return node.data_ptr(), node.shape, node.stride()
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
    arrays = [leaf for leaf in _leaves(flatten_one_level(node)[1].node_data()[1]) if is_array(leaf)]
    names = {id(value): name for name, value in getattr(node, "__dict__", {}).items()}
    items = [(names.get(id(array), "static"), array) for array in arrays]
    return place.below(items, itertools.count(-1, -1))


def _leaves(value: Any) -> list[Any]:
    return [] if type(value) in _PLAIN else [at.node for at in Place(value).leaves()]
