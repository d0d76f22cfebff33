"""Finds the residual stream of any model, which is what its skip connections carry."""

from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode


def stream_sources(flow: Flow) -> set[FlowNode]:
    """Returns the nodes whose results are added to by a branch, and the nodes that add to them."""
    order = {node: index for index, node in enumerate(flow.nodes.values())}
    sources = set()
    for node in flow.nodes.values():
        if node.kind != FlowKind.OPERATION or node.label != "+" or len(node.inputs) < 2:
            continue
        skip = min(node.inputs, key=lambda value: order[value.source])
        also_feeds_a_branch = len(flow.readers[skip.source]) > 1
        if also_feeds_a_branch and skip.shape == node.outputs[-1].shape:
            sources.update([skip.source, node])
    return sources
