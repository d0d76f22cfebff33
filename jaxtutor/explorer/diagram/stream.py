"""Finds the residual stream of any model, which is what its skip connections carry."""

from collections import Counter

from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode
from jaxtutor.explorer.diagram.scene import DiagramScene, ShownArrow


def stream_arrows(flow: Flow, scene: DiagramScene) -> set[ShownArrow]:
    """Returns the arrows of skip connections, and those on which the stream goes on after them."""
    skips = _skips(flow)
    arrows = {arrow for arrow, ends in scene.ends.items() if skips.intersection(ends)}
    has_own_stream = {arrow.sink for arrow in arrows}
    sums = {addition for _, addition in skips}
    arrow_counts = Counter(arrow.source for arrow in scene.arrows)
    return arrows | {
        arrow
        for arrow, ends in scene.ends.items()
        if arrow.sink not in has_own_stream
        and arrow_counts[arrow.source] == 1
        and any(source in sums for source, _ in ends)
    }


def _skips(flow: Flow) -> set[tuple[FlowNode, FlowNode]]:
    """Returns each node whose result goes around a branch, with the addition that it goes to."""
    order = {node: index for index, node in enumerate(flow.nodes.values())}
    skips = set()
    for node in flow.nodes.values():
        if node.kind != FlowKind.OPERATION or node.label != "+" or len(node.inputs) < 2:
            continue
        skip = min(node.inputs, key=lambda value: order[value.source])
        also_feeds_a_branch = len(flow.readers[skip.source]) > 1
        if also_feeds_a_branch and skip.shape == node.outputs[-1].shape:
            skips.add((skip.source, node))
    return skips
