"""Lays any object out as rows. It reads the shapes of arrays, and never their values."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import jax

from jaxtutor.effects import Ask, Handler, Request
from jaxtutor.effects.handlers import handlers_of
from jaxtutor.explorer.outline.counting import ArrayCounter
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.outline.static_fields import (
    PLAIN_TYPES,
    setting_hash,
    static_fields_with_arrays,
)
from jaxtutor.explorer.protocol import RowFlag, RowRole
from jaxtutor.system.garbage import garbage_collector_paused
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.interop.boxes import NNX_BOOKKEEPING_KEYS, box_classes
from jaxtutor.tree.interop.contents import contents
from jaxtutor.tree.interop.pytorch import is_tensor
from jaxtutor.tree.walk import Place

MAX_ROWS = 400_000
MAX_DEPTH = 1_000

_ROWS_OF_OVERLONG_CONTAINER = 1000
_CONTAINER_TYPES = (dict, list, tuple)


class Outline:
    """Holds every row of a tree, with the parameters and the wires added up towards the root.

    Args:
        tree: Any object.
        edited_paths: The paths of the rows to flag as edited.

    Attributes:
        root: The top row.
        rows: Every row, by its id.
        array_rows: The rows of arrays and tensors.
        float_rows: The rows of Python floats, which can be NaN too.
        request_counts: The number of requests of each effect, and the number "unhandled".
    """

    @garbage_collector_paused()
    def __init__(self, tree: Any, edited_paths: Iterable[str] = ()) -> None:
        self.tree = tree
        self.rows: dict[str, Row] = {}
        self.array_rows: list[Row] = []
        self.float_rows: list[Row] = []
        self.request_counts: Counter[str] = Counter()
        self._counter = ArrayCounter()
        self._box_classes = box_classes()

        self.root = self._add_row(Place(tree), "model" if callable(tree) else "tree", None)
        parents_first = [self.root]
        for row in parents_first:
            if not (row.is_array or RowFlag.STATIC in row.own_flags):
                self._open(row)
                parents_first.extend(row.children)
        for path in edited_paths:
            self.row_at(path).add_flag(RowFlag.EDITED)
        self._flag_shared_objects()
        if self.request_counts["Ask"]:
            self._flag_arrays_with_several_asks()
        _add_up(reversed(parents_first))

    @property
    def bytes(self) -> int:
        """The size of all arrays. One that is at several places counts once."""
        return self._counter.bytes

    def row_of(self, place: Place) -> Row:
        """Returns the row that shows a place. That may be the row of a wrapper or of a parent."""
        paths = (candidate.path for candidate in (place, *place.ancestors()))
        return next(self.rows[path] for path in paths if path in self.rows)

    def rows_sharing(self, row: Row) -> list[Row]:
        """Returns the other rows that hold the same object as this one."""
        return self._counter.rows_with_same_object(row) if RowFlag.SHARED in row.own_flags else []

    def row_at(self, path: str) -> Row:
        """Returns the row that shows a path, which may name a wrapper, a setting or nothing."""
        nearest_path = path
        while nearest_path not in self.rows:
            start_of_last_step = max(nearest_path.rfind("."), nearest_path.rfind("@"), 0)
            nearest_path = nearest_path[:start_of_last_step]
        row = self.rows[nearest_path]
        if nearest_path == path:
            return row

        # A handler and its body have one path but two rows, so the path may be in the body's row.
        while not any(f"{path}.".startswith(f"{place.typed_path}.") for place in row.chain):
            body = next((child for child in row.children if not child.label), None)
            if body is None:
                break
            row = body
        return row

    def _add_row(self, place: Place, label: str, parent: Row | None) -> Row:
        """Makes the row for a place, without its children."""
        # A handler's body has no label. Its id needs its type, to differ from the handler's.
        row = Row(place.bare_path if label else place.path, label, [place], parent)
        self.rows[row.id] = row
        if parent and parent.is_read_only:
            row.is_read_only = True

        node = place.node
        row.is_array = is_array(node)
        if not row.is_array:
            self._extend_chain(row)
            node = row.node
            row.is_array = is_array(node)

        if row.is_array:
            self.array_rows.append(row)
            self._counter.count_array(row, node)
        elif is_tensor(node):
            row.is_array = row.is_read_only = True
            self.array_rows.append(row)
            self._counter.count_tensor(row, node)
        elif issubclass(type(node), Request):
            self._connect_request(row)
        elif type(node) is float:
            self.float_rows.append(row)
        return row

    def _extend_chain(self, row: Row) -> None:
        """Adds to a row what is inside its wrappers and boxes, as far as a handler."""
        for place in row.chain:  # which grows during the loop
            node = place.node
            if type(node) is Frozen:
                self._counter.note_frozen(place)
            if issubclass(type(node), Handler):
                return
            if place.wraps and not place.is_cycle:
                row.chain.extend(child for child in place.children() if child.is_wrapped)
            elif isinstance(node, self._box_classes):
                inside = place.children()
                if len(inside) == 1 and self._is_array_or_box(inside[0].node):
                    row.chain.extend(inside)

    def _is_array_or_box(self, node: object) -> bool:
        return is_array(node) or isinstance(node, self._box_classes)

    def _connect_request(self, row: Row) -> None:
        """Finds a request's handlers, and starts its wire."""
        row.handlers = tuple(self.row_of(handler).id for handler in handlers_of(row.place))
        if not (row.handlers or row.is_unhandled):
            return  # it is optional, and there is nothing for a wire to lead to
        nearest_handler = row.handlers[0] if row.handlers else None
        row.wires = Counter({(nearest_handler, row.node.effect): 1})
        self.request_counts[row.node.effect if row.handlers else "unhandled"] += 1

    def _open(self, row: Row) -> None:
        """Gives a row its children."""
        row.signature = hash(type(row.node))
        if type(row.node) in PLAIN_TYPES:
            return
        if row.outer_place.is_cycle:
            row.note = "contains itself"
            return
        try:
            row.children = self._add_children(row)
        except Exception as error:  # one broken object must not hide the rest of the tree
            row.note = f"could not be opened ({type(error).__name__})"
        if row.children:
            self._counter.note_parent(row)

    def _add_children(self, row: Row) -> list[Row]:
        """Makes rows for the children of a row's node, and for those of each of its wrappers."""
        children = []
        static_arrays = []
        for place in row.chain:
            self._counter.note_buffers(place)
            child_places = self._child_places(row, place)
            if type(place.node) in _CONTAINER_TYPES:
                children += [self._add_row(child, child.step, row) for child in child_places]
                continue

            # A wrapper's own fields are labelled with its type, as in `@LoRA.down`.
            prefix = f"@{place.tag}." if place.wraps and place is not row.place else ""
            for child in child_places:
                if not _is_hidden(child):
                    label = "" if child.is_wrapped else prefix + child.step
                    children.append(self._add_row(child, label, row))
            if not row.is_read_only:
                settings = place.settings()
                hashes = [setting_hash(place.node, setting) for setting in settings]
                row.signature = hash((row.signature, type(place.node), *hashes))
                for field in static_fields_with_arrays(place, settings):
                    static_arrays.append((field, prefix + field.step))

        children += [self._add_static_row(field, label, row) for field, label in static_arrays]
        if row.role == RowRole.HANDLER:
            children.sort(key=lambda child: not child.label)  # its body comes last
        return children

    def _add_static_row(self, field: Place, label: str, parent: Row) -> Row:
        """Makes a row that warns of an array in a static field."""
        row = Row(field.path, label, [field], parent, is_read_only=True)
        self.rows[row.id] = row
        row.is_array = is_array(field.node)
        row.note = "an array in a static field: jit can't hash it, and it gets no gradient"
        row.add_flag(RowFlag.STATIC)
        return row

    def _child_places(self, row: Row, place: Place) -> list[Place]:
        """Returns the children of one place in a row's chain, or as many as there is room for."""
        node = place.node
        room = max(MAX_ROWS - len(self.rows), 0) if len(place.address) < MAX_DEPTH else 0

        if type(node) in _CONTAINER_TYPES:
            if len(node) > room:  # it will be cut off anyway, so spend little time on it
                room = min(room, _ROWS_OF_OVERLONG_CONTAINER)
            items = node.items() if type(node) is dict else enumerate(node)
            return _first_places(row, place, items, room)

        children = place.children()
        if children and place is not row.place:
            body = row.chain[row.chain.index(place) + 1]  # which this row already shows
            return [child for child in children if child.address != body.address]
        if len(children) > room:
            return _first_places(row, place, [(child.key, child.node) for child in children], room)
        if children or jax.tree_util.is_tree_node(type(node)):
            return children

        # JAX takes this node for a leaf, so what is inside it can't be replaced.
        leaf_items = contents(node)
        if leaf_items:
            row.is_read_only = True
        return _first_places(row, place, leaf_items, room)

    def _flag_shared_objects(self) -> None:
        """Flags the outermost rows whose objects are in other rows too."""
        shared = self._counter.shared_rows()
        shared_ids = {row.id for row in shared}
        for row in shared:
            if not (row.parent and row.parent.id in shared_ids):
                row.own_flags |= {RowFlag.SHARED}

    def _flag_arrays_with_several_asks(self) -> None:
        """Flags an array as shared if its handler gives it to more than one Ask."""
        asks = [row for row in self.rows.values() if row.handlers and isinstance(row.node, Ask)]
        ask_counts = Counter((ask.handlers[0], ask.node.name) for ask in asks)
        for (handler_id, name), count in ask_counts.items():
            if count == 1:
                continue
            for row in _provided_rows(self.rows[handler_id]):
                if row.is_array and row.place.key == name:
                    row.note = f"asked for by {count} layers"
                    row.own_flags |= {RowFlag.SHARED}


def _add_up(children_first: Iterable[Row]) -> None:
    """Works out each row's totals and its signature from those of its children."""
    for row in children_first:
        if not row.is_array:
            row.add_children_to_totals()
            below = [(child.label, child.signature) for child in row.children]
            row.signature = hash((row.signature, *below))
        if row.own_flags:  # such a row must not be folded together with plain ones
            row.signature = hash((row.signature, RowFlag.EDITED in row.own_flags))


def _first_places(
    row: Row, parent: Place, items: Iterable[tuple[Any, Any]], room: int
) -> list[Place]:
    """Returns places for the first `room` items, and flags the row if there are more."""
    first_items = list(itertools.islice(items, room + 1))
    if len(first_items) > room:
        row.note = f"cut off after {room:,}: the limit is {MAX_ROWS:,} rows, {MAX_DEPTH:,} deep"
        row.add_flag(RowFlag.TRUNCATED)
    return parent.below(first_items[:room], itertools.count())


def _is_hidden(place: Place) -> bool:
    """Returns whether a place gets no row, as a field that a layer has left at None does not."""
    is_in_layer = place.parent is not None and callable(place.parent.node)
    return (place.node is None and is_in_layer) or place.key in NNX_BOOKKEEPING_KEYS


def _provided_rows(handler: Row) -> Iterator[Row]:
    """Yields the rows that a handler may answer an Ask with: its fields, and its `values`."""
    for field in handler.children:
        if field.label:
            yield field
        if field.label == "values":
            yield from field.children
