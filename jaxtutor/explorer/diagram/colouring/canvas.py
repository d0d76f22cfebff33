"""Holds the nodes that are to be coloured, and finds their weights and their calls."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

from jaxtutor.explorer.diagram.colouring.probed_call import CallSite, ProbedCall
from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode
from jaxtutor.explorer.diagram.reading import BACKWARD_LABEL
from jaxtutor.explorer.diagram.watching import WatchedLayer
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.protocol import RowRole
from jaxtutor.surgery.sites import is_layer
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.walk import Place

T = TypeVar("T")


class Canvas:
    """Holds a graph, and the part of it that is drawn.

    Attributes:
        flow: The graph.
        shown: The nodes that are drawn, with the wrappers around them.
        folded: Those of them whose insides are not drawn. An operation is one of them.
    """

    def __init__(self, flow: Flow, shown: Sequence[FlowNode]) -> None:
        self.flow = flow
        around = [box for node in shown for box in node.ancestors()]
        cores = [node.core for node in shown]
        self._shown = {*shown, *around, *cores}
        self.shown = [node for node in flow.nodes.values() if node in self._shown]
        open_boxes = set(around)
        self.folded = [node for node in self.shown if node.core not in open_boxes]
        self._painted = {node for node in self.folded if node.kind != FlowKind.WRAPPER}

    def painted_values(self, values: Mapping[FlowNode, T]) -> list[T]:
        """Returns the values whose colours can be seen. An open box or a wrapper shows none."""
        return [value for node, value in values.items() if node in self._painted]

    def with_wrappers_ends(self, values: Mapping[FlowNode, T]) -> dict[FlowNode, T]:
        """Gives the value for a wrapper's output to the operation that makes it, such as a +."""
        extended = dict(values)
        for node, value in values.items():
            if node.kind == FlowKind.WRAPPER and len(node.outputs) == 1:
                end = node.outputs[0].source
                if end.parent is node and end in self._painted:
                    extended[end] = value
        return extended

    def box_for_value_of(self, layer: FlowNode) -> FlowNode | None:
        """Returns the node that shows a layer's value, or None if another layer hides it.

        That is the layer if it is drawn. A frame has no value of its own, so a folded one shows
        those of the outermost layers in it.
        """
        if layer in self._shown:
            return layer
        for box in layer.ancestors():
            if box.kind != FlowKind.FRAME:
                break
            if box in self._shown:
                return box
        return None

    def stand_in_for(self, node: FlowNode) -> FlowNode:
        """Returns a node if it is drawn, or else the box that hides it. A wrapper has no box."""
        return next(box for box in (node, *node.ancestors()) if box in self._shown).core

    def remark_on(self, node: FlowNode, text: str) -> dict[str, str]:
        """Returns a remark about a node. If a box hides the node, the remark says where it is."""
        box = self.stand_in_for(node)
        path = next((inner.path for inner in (node, *node.ancestors()) if inner.layer), None)
        if box.is_box and box in node.ancestors() and path and path != box.path:
            text = f"{text}: {path.removeprefix(f'{box.path}.')}"
        return {box.id: text}

    def weights_of(self, node: FlowNode) -> list[Row]:
        """Returns the rows of the arrays that a node holds or reads, each of them once."""
        if node.kind == FlowKind.OUTPUT:  # it may return a model, but it does not use one
            return []
        rows = self.flow.outline.rows
        weights = {rows[weight] for inner in node.walk() for weight in inner.weights}
        if node is self.flow.root:
            weights.update(self.flow.outline.array_rows)
        elif node.is_box and node.layer and node.layer.has_row:
            weights.update(rows_held_by(node.layer, rows[node.layer.path]))
        return sorted(weights, key=lambda row: row.place.address)

    def nodes_by_site(self, probed: ProbedCall) -> Mapping[CallSite, FlowNode]:
        """Pairs each call in a trace with its box. Both have a layer's calls in the same order."""
        sites: dict[WatchedLayer, list[CallSite]] = defaultdict(list)
        for site in probed.sites:
            sites[site.layer].append(site)
        nodes: dict[CallSite, FlowNode] = {}
        for layer, boxes in self._forward_boxes.items():
            # If a call has no box, it is not known which one. But a backward pass comes last.
            if len(boxes) >= len(sites[layer]) or self._in_backward_pass:
                nodes.update(zip(sites[layer], boxes, strict=False))
        return {site: node for site, node in nodes.items() if node.has_run}

    @functools.cached_property
    def _in_backward_pass(self) -> set[FlowNode]:
        frames = (node for node in self.flow.nodes.values() if node.kind == FlowKind.FRAME)
        return {node for frame in frames if frame.label == BACKWARD_LABEL for node in frame.walk()}

    @functools.cached_property
    def _forward_boxes(self) -> dict[WatchedLayer, list[FlowNode]]:
        boxes: dict[WatchedLayer, list[FlowNode]] = defaultdict(list)
        for node in self.flow.nodes.values():
            if node.is_box and node.layer and node not in self._in_backward_pass:
                boxes[node.layer].append(node)
        return boxes


def rows_held_by(layer: WatchedLayer, row: Row) -> list[Row]:
    """Returns the rows of the arrays in a layer, without those of the wrappers around it."""
    address = place_of(layer, row).address
    return [
        inner
        for inner in row.walk()
        if inner.is_array and inner.place.address[: len(address)] == address
    ]


def place_of(layer: WatchedLayer, row: Row) -> Place:
    """Returns the place of a layer, or of the one of its wrappers that is meant, in its row."""
    places = [place for place in row.chain if is_layer(place) and type(place.node) is not Frozen]
    steps_outwards = layer.wrapper_count - (row.role == RowRole.REQUEST)
    if layer.type_name == row.type_label or not places:
        return row.outer_place
    return places[::-1][min(max(steps_outwards, 0), len(places) - 1)]
