"""Defines one row of the explorer's tree, and the text that describes it."""

import dataclasses
import math
import reprlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jaxtutor.effects import Handler, Request
from jaxtutor.explorer.protocol import RowFlag, RowRole
from jaxtutor.nn.stack import stack_axis_names
from jaxtutor.system.plurals import counted
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.interop.boxes import axis_names_in_box
from jaxtutor.tree.interop.pytorch import TensorType, is_tensor, is_torch_module, module_summary
from jaxtutor.tree.node import Node
from jaxtutor.tree.shapes import axis_names, type_text
from jaxtutor.tree.walk import Place, type_name

WireEnd = tuple[str | None, str]
"""Where requests go: the id of their handler's row, or None if they have none, and their effect."""

_MAX_DESCRIPTION = 200

_SHORT_REPR = reprlib.Repr()
_SHORT_REPR.maxstring = _SHORT_REPR.maxother = _SHORT_REPR.maxlong = 80


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Row:
    """Shows one node together with its wrappers, or a group of siblings.

    A handler is a wrapper too, but it has a row of its own.

    Attributes:
        id: The node's path. A group has an id that is not a path.
        label: The node's key in its parent. It is empty for the body of a handler.
        chain: The places that the row shows, from the outermost wrapper in. A group has none.
        parent: The row above.
        children: The rows below, or the members of a group.
        is_array: Whether the node is an array or a tensor.
        is_weight: Whether it is a parameter, even one that is tied and so is counted elsewhere.
        is_read_only: Whether it is in an object that can't be edited, such as a PyTorch module.
        params: The number of parameters in this row and below it.
        frozen_params: How many of those are frozen.
        signature: A hash that is equal for rows that have the same structure.
        note: Extra text to show.
        own_flags: The flags about this row itself, apart from `nan` and `inf`.
        subtree_flags: The flags about this row or any row below it, apart from `shared`.
        handlers: For a request, the id of the row that answers it, and then those that it shadows.
        wires: Counts the requests, in this row or below it, that no handler below it answers.
    """

    id: str
    label: str
    chain: list[Place]
    parent: "Row | None"
    children: Sequence["Row"] = ()
    is_array: bool = False
    is_weight: bool = False
    is_read_only: bool = False
    params: int = 0
    frozen_params: int = 0
    signature: int = 0
    note: str = ""
    own_flags: frozenset[RowFlag] = frozenset()
    subtree_flags: frozenset[RowFlag] = frozenset()
    handlers: tuple[str, ...] = ()
    wires: Counter[WireEnd] | None = None

    @property
    def place(self) -> Place:
        """The place of the node that is inside all the row's wrappers."""
        return self.chain[-1]

    @property
    def outer_place(self) -> Place:
        """The place of the row's outermost wrapper, or of its node if it has none."""
        return self.chain[0]

    @property
    def node(self) -> Any:
        """The node that is inside all the row's wrappers. It is None for a group."""
        return self.chain[-1].node if self.chain else None

    @property
    def is_group(self) -> bool:
        """Whether the row stands for several siblings."""
        return not self.chain

    @property
    def role(self) -> RowRole:
        """What kind of thing the row stands for."""
        if self.is_array:
            return RowRole.ARRAY
        if self.is_group:
            return RowRole.GROUP
        node_class = type(self.node)
        if issubclass(node_class, Request):
            return RowRole.REQUEST
        return RowRole.HANDLER if issubclass(node_class, Handler) else RowRole.NODE

    @property
    def is_unhandled(self) -> bool:
        """Whether the row is a request that needs a handler, and has none."""
        return self.role == RowRole.REQUEST and not (self.handlers or self.node._is_optional)

    @property
    def effect(self) -> str | None:
        """The name of the effect, if the row is a request or a handler."""
        return self.node.effect if self.role in (RowRole.REQUEST, RowRole.HANDLER) else None

    @property
    def representative(self) -> "Row | None":
        """The row itself, or a group's first member. It is None if the members are not alike."""
        if not self.is_group:
            return self
        return self.children[0] if self.signature else None

    @property
    def type_label(self) -> str:
        """The types in the row, as in `Residual(MLP)`. It is empty for an array with no box."""
        if self.is_group:
            first = self.representative
            return f"{first.type_label or first.text} × {len(self.children)}" if first else ""
        places = self._visible_places()
        nodes = [place.node for place in (places[:-1] if self.is_array else places)]
        if len(nodes) > 1 and type(nodes[-1]) in (list, tuple, dict):
            nodes.pop()  # `Sequential` says as much as `Sequential(list)`
        names = ["None" if node is None else type_name(node) for node in nodes]
        closing_brackets = ")" * (len(names) - 1)
        return "(".join(names) + closing_brackets

    @property
    def text(self) -> str:
        """An array's shape or a layer's settings, followed by the row's note."""
        if self.is_array:
            phrases = [type_text(*self.array_type, self.axes)]
        else:
            phrases = [_description(place) for place in self._visible_places()]
        return " · ".join(phrase for phrase in [*phrases, self.note] if phrase)

    @property
    def array_type(self) -> tuple[tuple[int, ...], Any]:
        """The shape and the dtype of the row's array."""
        array = self.node
        return (array.shape, array.dtype) if is_array(array) else TensorType.of(array)

    @property
    def nbytes(self) -> int:
        """The size of the row's array in bytes, or 0 if it is not an array."""
        if not self.is_array:
            return 0
        shape, _ = self.array_type
        return math.prod(shape) * self.node.dtype.itemsize

    @property
    def axes(self) -> tuple[str, ...]:
        """The names of the last axes of the row's array."""
        if len(self.chain) > 1 and (names := axis_names_in_box(self.chain[-2].node)) is not None:
            return names
        try:
            stack_names = stack_axis_names(self.place)
            return with_layer_axes(tuple(axis_names(self.place)), self.node.ndim, stack_names)
        except Exception:  # a layer's `axes` may fail once `jax.tree.map` has changed its arrays
            return ()

    @property
    def flags(self) -> list[RowFlag]:
        """All the flags to show on the row."""
        flags = sorted(self.own_flags | self.subtree_flags)
        if self.frozen_params:
            is_all_frozen = self.frozen_params == self.params
            flags.append(RowFlag.FROZEN if is_all_frozen else RowFlag.PARTLY_FROZEN)
        if self.is_group:
            # These are read each time, since the check for NaN goes on after a group is made.
            flags += sorted({flag for member in self.children for flag in member.subtree_flags})
        return flags

    def members(self) -> Sequence["Row"]:
        """Returns the members of a group. For any other row, returns only the row itself."""
        return self.children if self.is_group else [self]

    def ancestors(self) -> Iterator["Row"]:
        """Yields the rows above this one, from the parent to the root."""
        row = self.parent
        while row:
            yield row
            row = row.parent

    def walk(self) -> Iterator["Row"]:
        """Yields this row and every row below it. A parent comes before its children."""
        stack = [self]
        while stack:
            row = stack.pop()
            yield row
            stack.extend(reversed(row.children))

    def add_flag(self, flag: RowFlag) -> None:
        """Gives the row a flag of its own, which also shows on every row above."""
        self.own_flags |= {flag}
        self.flag_up_to_root(flag)

    def flag_up_to_root(self, flag: RowFlag) -> None:
        """Shows a flag on this row and on every row above."""
        row: Row | None = self
        while row and flag not in row.subtree_flags:
            row.subtree_flags |= {flag}
            row = row.parent

    def add_children_to_totals(self) -> None:
        """Adds the children's parameters and wires to this row's."""
        for child in self.children:
            self.params += child.params
            self.frozen_params += child.frozen_params
            if not child.wires:
                continue
            self.wires = self.wires or Counter()
            for (handler, effect), count in child.wires.items():
                if handler != child.id:  # a wire ends at its handler
                    self.wires[handler, effect] += count

    def _visible_places(self) -> list[Place]:
        """Returns the chain without any Frozen, which is shown as a flag instead."""
        return [place for place in self.chain if type(place.node) is not Frozen]


def with_layer_axes(
    names: tuple[str, ...], ndim: int, stack_names: tuple[str, ...]
) -> tuple[str, ...]:
    """Puts the names of the axes of the Stacks that an array is in before its own axis names.

    If that would not name exactly `ndim` axes, the names are returned as they are.
    """
    if ndim != len(names) + len(stack_names):
        return names
    return (*stack_names, *names)


def short_repr(value: Any) -> str:
    """Returns a function's name, or a short `repr` on one line. It works even if `repr` raises."""
    name = getattr(value, "__name__", None) if callable(value) else None
    if isinstance(name, str):
        return name
    return " ".join(_SHORT_REPR.repr(value).split())


def _description(place: Place) -> str:
    """Returns a few words about a node that is not an array."""
    node = place.node
    try:
        if node is None or is_tensor(node) or place.is_cycle:
            return ""
        if isinstance(node, Node):
            return str(node.summary())[:_MAX_DESCRIPTION]
        if is_torch_module(node):
            return module_summary(node)[:_MAX_DESCRIPTION]
        if isinstance(node, dict | list | tuple):
            return "" if place.is_wrapped else counted(len(node), "item")
        if jax.tree_util.is_tree_node(type(node)):
            return _plain_settings_text(place)[:_MAX_DESCRIPTION]
        if dataclasses.is_dataclass(node) or type(node).__repr__ is object.__repr__:
            return ""
        if type(node).__module__ != "builtins":
            repr(node)  # called only to see whether it raises, which `short_repr` would hide
        return short_repr(node)
    except Exception as error:  # one broken object must not hide the rest of the tree
        return f"could not be described ({type(error).__name__})"


def _plain_settings_text(place: Place) -> str:
    """Lists the public numbers and strings of another library's node."""
    settings = {setting.key: setting.node for setting in place.settings()}
    attributes = settings or getattr(place.node, "__dict__", {})
    return ", ".join(
        f"{name} {short_repr(value)}"
        for name, value in attributes.items()
        if isinstance(value, int | float | str) and not name.startswith("_")
    )
