"""Works out which boxes, arrows and wires are drawn when some boxes are open."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from jaxtutor.effects import Ask
from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode, FlowValue
from jaxtutor.explorer.diagram.stacking import stacked_runs
from jaxtutor.explorer.diagram.view import DiagramView, is_open, stack_id


@dataclasses.dataclass(eq=False, repr=False)
class ShownItem:
    """One thing that is drawn: a node, or a stack of layers.

    Attributes:
        members: The node, or the layers of the stack.
        parent: The open box that it is in.
        children: What is drawn in it, if it is open.
    """

    members: list[FlowNode]
    parent: "ShownItem | None"
    children: list["ShownItem"] = dataclasses.field(default_factory=list)

    @property
    def node(self) -> FlowNode:
        """The node, or the first layer of the stack."""
        return self.members[0].core

    @property
    def is_stack(self) -> bool:
        """Whether it stands for several layers."""
        return len(self.members) > 1

    @property
    def id(self) -> str:
        """The id of its node, or of its stack."""
        return stack_id(self.node) if self.is_stack else self.node.id


class ShownArrow(NamedTuple):
    """An arrow between two nodes that are drawn, either of which may be a layer in a stack."""

    source: FlowNode
    sink: FlowNode
    goes_back: bool
    """Whether it leads to the next turn of a loop."""


class ShownWire(NamedTuple):
    """The wire from a handler to one item. The handler is None if the requests have none."""

    handler: FlowNode | None
    effect: str
    name: str
    item: ShownItem


class DiagramScene:
    """Holds what is drawn for one view of a graph.

    Attributes:
        top: The inputs, the root and the outputs.
        items: Everything, in the order of the call. An open box comes before its contents.
        arrows: The arrays that each arrow carries.
        ends: The nodes at which each arrow starts and ends, inside any folded boxes.
        wires: The requests that each wire stands for.
    """

    def __init__(self, flow: Flow, view: DiagramView) -> None:
        self._flow = flow
        self._view = view
        self._separate = view.opened | view.separate
        self.items: list[ShownItem] = []
        self._items: dict[FlowNode, ShownItem] = {}
        self._shown_as: dict[FlowNode, FlowNode] = {}
        self.top = [
            item
            for node in [*flow.inputs, flow.root, *flow.outputs]
            for item in self._add([node], parent=None)
        ]
        self.arrows: dict[ShownArrow, list[FlowValue]] = {}
        self.ends: dict[ShownArrow, list[tuple[FlowNode, FlowNode]]] = {}
        self.wires: dict[ShownWire, list[FlowNode]] = {}
        for node in flow.nodes.values():
            self._add_arrows_to(node)
            if node.kind == FlowKind.REQUEST:
                self._add_wire_to(node)

    def item_of(self, node: FlowNode) -> ShownItem:
        """Returns the item that shows a node, which may be a folded box around it."""
        return self._items[node.core]

    def _add(self, run: list[FlowNode], parent: ShownItem | None) -> list[ShownItem]:
        node = run[0]
        if len(run) == 1 and node.kind == FlowKind.WRAPPER:
            return self._add_children(node, parent)
        item = ShownItem(run, parent)
        self.items.append(item)
        if len(run) == 1 and is_open(self._flow, self._view, node):
            self._items[node] = item
            item.children = self._add_children(node, item)
            return [item]
        for member in run:
            core = member.core
            for inner in member.walk():
                self._items[inner] = item
                self._shown_as[inner] = core
        return [item]

    def _add_children(self, box: FlowNode, parent: ShownItem | None) -> list[ShownItem]:
        runs = stacked_runs(self._flow, box, self._separate)
        return [item for run in runs for item in self._add(run, parent)]

    def _add_arrows_to(self, node: FlowNode) -> None:
        for values, goes_back in ((node.inputs, False), (node.loop_inputs, True)):
            for value in values:
                arrow = ShownArrow(self._shown_as[value.source], self._shown_as[node], goes_back)
                if arrow.source is not arrow.sink:
                    self.arrows.setdefault(arrow, []).append(_as_it_leaves(arrow.source, value))
                    self.ends.setdefault(arrow, []).append((value.source, node))

    def _add_wire_to(self, request: FlowNode) -> None:
        item = self._items[request]
        handler = request.handler
        is_inside_folded_box = handler is not None and self._items[handler] is item
        is_answered_in_the_call = handler is None and not request.has_failed
        if request.layer is None or is_inside_folded_box or is_answered_in_the_call:
            return
        row = self._flow.outline.rows.get(request.layer.path) if request.layer.has_row else None
        name = row.node.name if row and isinstance(row.node, Ask) else request.layer.effect
        wire = ShownWire(handler, request.layer.effect, str(name), item)
        self.wires.setdefault(wire, []).append(request)

    def pairs_that_share_weights(self) -> Iterator[tuple[ShownItem, ShownItem]]:
        """Yields the items that hold layers with a parameter in common, with the earlier first."""
        order = {item: index for index, item in enumerate(self.items)}
        pairs = {
            (self.item_of(node), self.item_of(other)): None
            for node in self._flow.nodes.values()
            for other in node.shares_with
        }
        for first, second in pairs:
            if order[first] < order[second]:
                yield first, second


def _as_it_leaves(shown: FlowNode, value: FlowValue) -> FlowValue:
    """Returns an array as it comes out of a node, which may be a folded box around its source."""
    if shown.result or shown is value.source:
        return shown.result or value
    hidden = itertools.takewhile(lambda box: box is not shown.parent, value.source.ancestors())
    may_be_stacked = any(box.kind == FlowKind.FRAME and not box.is_part for box in hidden)
    return dataclasses.replace(value, is_shape_unknown=True) if may_be_stacked else value


def shown_nodes(flow: Flow, view: DiagramView) -> list[FlowNode]:
    """Returns the nodes that are drawn, with each layer of a stack."""
    return [member.core for item in DiagramScene(flow, view).items for member in item.members]
