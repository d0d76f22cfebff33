"""Says which boxes of a diagram are open."""

import dataclasses
from collections.abc import Iterable
from typing import Self

from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode
from jaxtutor.explorer.diagram.stacking import has_sublayers, stacked_runs

MAX_SHOWN_NODES = 3000

_NODES_AT_FIRST_SIGHT = 18
_MAX_OPERATIONS_IN_OPEN_FRAME = 20


@dataclasses.dataclass(frozen=True)
class DiagramView:
    """Holds the ids of some boxes. It stays valid when the model is edited.

    Attributes:
        opened: The boxes that are open, if the boxes around them are. The root always is.
        separate: The layers that are drawn on their own, and not in a stack. Open ones always are.
    """

    opened: frozenset[str] = frozenset()
    separate: frozenset[str] = frozenset()

    def opening(self, flow: Flow, node_id: str) -> Self:
        """Returns the view with a box open. The id of a stack stands for its first layer."""
        return self.opening_each([_node_of(flow, node_id)])

    def opening_each(self, boxes: Iterable[FlowNode]) -> Self:
        """Returns the view with some boxes open, and all the boxes around them."""
        cores = [box.core for box in boxes]
        around = {outer for box in cores for outer in box.ancestors()}
        newly_open = [*cores, *(outer for outer in around if outer.id not in self.opened)]
        return self.opening_all(inner for box in newly_open for inner in _with_what_opens_too(box))

    def opening_all(self, boxes: Iterable[FlowNode]) -> Self:
        """Returns the view with exactly these boxes open too."""
        ids = {box.id for box in boxes if box.is_box}
        return dataclasses.replace(self, opened=self.opened | ids)

    def folding(self, flow: Flow, node_id: str) -> Self:
        """Returns the view with a box folded, and back in its stack if it has one."""
        box_id = _node_of(flow, node_id).id
        return type(self)(self.opened - {box_id}, self.separate - {box_id})

    def revealing(self, flow: Flow, node_id: str) -> Self:
        """Returns the view in which a node can be seen, on its own."""
        node = _node_of(flow, node_id)
        view = self.opening_each(box for box in node.ancestors() if box.core.id not in self.opened)
        return dataclasses.replace(view, separate=view.separate | {node.id})


def stack_id(first_member: FlowNode) -> str:
    """Returns the id of the stack that starts with a layer."""
    return f"stack:{first_member.core.id}"


def _node_of(flow: Flow, node_id: str) -> FlowNode:
    node = flow.nodes.get(node_id) or flow.nodes.get(node_id.removeprefix("stack:"))
    if node is None:
        raise LookupError(f"The diagram has no box {node_id!r}.")
    return node.core


def _with_what_opens_too(box: FlowNode) -> list[FlowNode]:
    """Returns a box, and the boxes in it that would say nothing while they are folded."""
    boxes = [box]
    for outer in boxes:  # which grows during the loop
        inner_boxes = [child for child in outer.children if child.is_box]
        for inner in inner_boxes:
            is_body = inner.layer is not None and not inner.label
            is_all_there_is = _fills_a_layer(inner) and has_sublayers(inner)
            if (
                inner.kind == FlowKind.WRAPPER
                or is_body
                or is_all_there_is
                or _is_small_frame(inner)
            ):
                boxes.append(inner)
    return boxes


def _fills_a_layer(box: FlowNode) -> bool:
    """Returns whether a box is all that the layer around it holds, apart from frames around it."""
    for outer in box.ancestors():
        if len(outer.children) != 1:
            return False
        if outer.layer:
            return True
    return False


def _is_small_frame(box: FlowNode) -> bool:
    if box.kind != FlowKind.FRAME or box.is_part:
        return False
    operations = [child for child in box.children if child.kind == FlowKind.OPERATION]
    return has_sublayers(box) or len(operations) <= _MAX_OPERATIONS_IN_OPEN_FRAME


def top_view(flow: Flow) -> DiagramView:
    """Returns the view that shows the root's children, and the point at which a call stopped."""
    stops = [node for node in flow.nodes.values() if node.kind == FlowKind.STOP]
    around_stops = [box for stop in stops for box in stop.ancestors()]
    boxes = [*_with_what_opens_too(flow.root), *_with_what_opens_too(flow.root.core)]
    return DiagramView().opening_all([*boxes, *around_stops])


def folded_runs(flow: Flow, view: DiagramView) -> list[list[FlowNode]]:
    """Returns all that is shown and is not open. A run of several nodes is a stack."""
    folded = []
    boxes = [flow.root]
    for box in boxes:  # which grows during the loop
        for run in stacked_runs(flow, box, view.opened | view.separate):
            if len(run) == 1 and is_open(flow, view, run[0]):
                boxes.append(run[0])
            else:
                folded.append(run)
    return folded


def is_open(flow: Flow, view: DiagramView, node: FlowNode) -> bool:
    """Returns whether the children of a node are drawn, if the node itself is."""
    is_always_open = node.kind == FlowKind.WRAPPER or node is flow.root.core
    return bool(node.children) and (is_always_open or node.id in view.opened)


def first_view(flow: Flow) -> DiagramView:
    """Returns the view to start with. It opens as many levels as can be taken in at a glance."""
    view = top_view(flow)
    while runs := [run for run in folded_runs(flow, view) if _is_block(run[0])]:
        wider = view.opening_each(run[0] for run in runs)
        if wider == view or len(folded_runs(flow, wider)) > _NODES_AT_FIRST_SIGHT:
            break
        view = wider
        if any(len(run) > 1 for run in runs):
            break  # one open layer shows what all the layers of its stack hold
    return view


def _is_block(node: FlowNode) -> bool:
    """Returns whether a box has sublayers that hold weights."""
    sublayers = (inner for inner in node.walk() if inner.layer and inner.path != node.path)
    return any(leaf.weights for layer in sublayers for leaf in layer.children)


def full_view(flow: Flow) -> DiagramView:
    """Returns the view in which every layer is shown, or as many levels as fit the limit."""
    return view_to_depth(flow, len(flow.nodes))


def view_to_depth(flow: Flow, depth: int) -> DiagramView:
    """Returns the view that shows some levels of layers, or as many as fit the limit."""
    view = top_view(flow)
    for _ in range(depth - 1):
        folded = [node for run in folded_runs(flow, view) for node in run if has_sublayers(node)]
        wider = view.opening_each(folded)
        if wider == view or len(folded_runs(flow, wider)) > MAX_SHOWN_NODES:
            break
        view = wider
    return view
