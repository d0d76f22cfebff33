"""Works out what the Diagram tab shows of one model with one input."""

import dataclasses
import weakref
from typing import NamedTuple

from markupsafe import Markup

from jaxtutor import nn
from jaxtutor.explorer.diagram.colouring.choices import DiagramColours
from jaxtutor.explorer.diagram.finding import BoxFinder
from jaxtutor.explorer.diagram.graph import Flow, FlowNode, FlowValue
from jaxtutor.explorer.diagram.overlay import Overlay, Shade
from jaxtutor.explorer.diagram.protocol import BoxDetails, ViewChange
from jaxtutor.explorer.diagram.scene import shown_nodes
from jaxtutor.explorer.diagram.tracing import trace_flow
from jaxtutor.explorer.diagram.view import DiagramView, full_view, top_view
from jaxtutor.explorer.inspection import Inspection
from jaxtutor.explorer.run.errors import error_text
from jaxtutor.tree.shapes import type_text

MAX_LISTED_VALUES = 8

_UNCOLOURED_HEAD = Shade("grey", 0.0, "")


class PaintedView(NamedTuple):
    """The open boxes, and what is painted over them. `error` says why the colours are missing."""

    view: DiagramView
    overlay: Overlay
    error: str | None


class DiagramTab:
    """Holds the graph of one inspection's call, which is traced only once.

    Attributes:
        flow: The graph.
        finder: Looks up its nodes.
        last_painted: What the browser was last sent, which a snapshot draws again.
        still_picture: That drawing as HTML for a saved notebook, once it has been made.
    """

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.finder = BoxFinder(flow)
        self.last_painted: PaintedView | None = None
        self.still_picture: Markup | None = None

    def changed(self, view: DiagramView, change: ViewChange) -> tuple[DiagramView, str | None]:
        """Returns a view after a change, and the id of the node that the change was about.

        A change to something that an edit has just removed does nothing.
        """
        flow = self.flow
        match change:
            case {"kind": "openAll"}:
                return full_view(flow), None
            case {"kind": "foldAll"}:
                return top_view(flow), None
            case {"kind": "open" | "fold" | "reveal" as kind, "node": str(node_id)}:
                if node_id not in flow.nodes:
                    return view, None
                methods = {"open": view.opening, "fold": view.folding, "reveal": view.revealing}
                return methods[kind](flow, node_id), node_id
            case {"kind": "revealRow", "row": str(row_id), **options}:
                row = flow.outline.rows.get(row_id)
                nodes = self.finder.nodes_for(row) if row else []
                if not nodes:
                    return view, None
                use = options.get("use")
                node = nodes[use % len(nodes) if isinstance(use, int) else 0]
                return view.revealing(flow, node.id), node.id
        raise ValueError(f"A diagram has no change {change}.")

    def paint(
        self, inspection: Inspection, colours: DiagramColours, view: DiagramView, values: bool
    ) -> PaintedView:
        """Returns the colours for a view. If they fail, the boxes are still drawn."""
        shown = shown_nodes(self.flow, view)
        overlay, problem = Overlay(), None
        try:
            choice = colours.current(inspection)
            overlay = colours.overlay(inspection, self.flow, choice, shown, values)
        except Exception as error:
            problem = error_text(error)
        # Heads can be picked even while they have no colours.
        head_counts = {node.id: self._head_count(node) for node in shown}
        plain = {key: [_UNCOLOURED_HEAD] * count for key, count in head_counts.items() if count}
        overlay = dataclasses.replace(overlay, head_shades={**plain, **overlay.head_shades})
        return PaintedView(view, overlay, problem)

    def describe_node(self, node_id: str) -> BoxDetails:
        """Returns what goes into a node and what comes out of it."""
        node = self.flow.nodes.get(node_id)
        if node is None:
            raise LookupError(f"The diagram has no box {node_id!r}.")
        inside = list(node.walk())
        is_inside = set(inside).__contains__
        read = [value for inner in inside for value in inner.inputs if not is_inside(value.source)]
        weights = sorted({weight for inner in inside for weight in inner.weights})
        return {
            "label": node.path or node.label,
            "detail": node.detail,
            "reads": _types_of(read),
            "gives": _types_of([node.result] if node.result else node.outputs),
            "weights": weights[:MAX_LISTED_VALUES],
        }

    def _head_count(self, node: FlowNode) -> int:
        """Returns how many heads a node has, if it is the `heads` of an attention layer."""
        row = self.flow.outline.rows.get(node.path) if node.path else None
        if not (row and row.label == "heads" and row.parent and len(node.outputs) == 1):
            return 0
        [value] = node.outputs
        sizes = dict(zip(reversed(value.axes), reversed(value.shape), strict=False))
        return sizes.get("head", 0) if isinstance(row.parent.node, nn.Attention) else 0


_tabs: weakref.WeakKeyDictionary[Inspection, DiagramTab] = weakref.WeakKeyDictionary()


def tab_of(inspection: Inspection) -> DiagramTab:
    """Returns the diagram of an inspection. The first call for each one traces its model."""
    if inspection not in _tabs:
        _tabs[inspection] = DiagramTab(trace_flow(inspection.outline, inspection.model_input))
    return _tabs[inspection]


def _types_of(values: list[FlowValue]) -> list[str]:
    listed = [value for value in dict.fromkeys(values) if not value.is_shape_unknown][
        :MAX_LISTED_VALUES
    ]
    return [type_text(value.shape, value.dtype, value.axes) for value in listed]
