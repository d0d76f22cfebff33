"""Removes from a graph what a reader need not see: constants, unused results, and markers."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode, FlowValue
from jaxtutor.explorer.diagram.marking import Marker
from jaxtutor.explorer.diagram.reading import JaxprReader


def prune(flow: Flow, reader: JaxprReader) -> None:
    """Keeps only the operations that lie on a way from an input or a layer to a result."""
    leaves = [node for node in flow.root.walk() if not node.is_box]
    flowing = _flowing_nodes(flow, leaves, reader)
    _pass_weights_on([*leaves, *flow.outputs], flowing)

    ends = [node for node in leaves if node.kind != FlowKind.OPERATION or node in reader.results]
    needed = _reached([*ends, *flow.outputs], _sources_of)
    removed = {leaf for leaf in leaves if leaf not in flowing or leaf not in needed}

    replacements: dict[FlowValue, FlowValue] = {}
    for node in leaves:
        if node not in removed and _only_passes_on(node, reader, replacements):
            [value] = node.inputs
            replacements[node.outputs[0]] = replacements.get(value, value)
            removed.add(node)
    remove_nodes(flow, removed, replacements)


def _sources_of(node: FlowNode) -> list[FlowNode]:
    return [value.source for value in node.inputs + node.loop_inputs]


def _reached(
    starts: Iterable[FlowNode], neighbours: Callable[[FlowNode], Iterable[FlowNode]]
) -> set[FlowNode]:
    """Returns some nodes, and all that can be reached from them."""
    queue = list(starts)
    reached = set(queue)
    for node in queue:  # which grows during the loop
        for neighbour in neighbours(node):
            if neighbour not in reached:
                reached.add(neighbour)
                queue.append(neighbour)
    return reached


def _flowing_nodes(flow: Flow, leaves: list[FlowNode], reader: JaxprReader) -> set[FlowNode]:
    """Returns the nodes that depend on an input, on a request, or on the result of a layer."""
    readers: dict[FlowNode, list[FlowNode]] = defaultdict(list)
    for leaf in leaves:
        for source in _sources_of(leaf):
            readers[source].append(leaf)

    starts = [*flow.inputs, *(leaf for leaf in leaves if leaf.kind != FlowKind.OPERATION)]
    starts += [node for node, marker in reader.results.items() if marker == Marker.RESULT]
    flowing = _reached(starts, readers.__getitem__)

    # What a handler has gathered starts to flow when the handler returns it.
    for handler, secret in reader.handler_secrets.items():
        holding = _reached([secret], readers.__getitem__) - flowing
        returned = [node for node in handler.children if node in holding and node in reader.results]
        if returned:
            flowing |= _reached(returned, readers.__getitem__)
            _join_as_one(returned, f"from {handler.layer.effect}" if handler.layer else "")
            flowing.difference_update(returned[1:])
    return flowing


def _join_as_one(nodes: list[FlowNode], label: str) -> None:
    """Gives the first node the outputs of all. The others are then read by nothing."""
    first, *others = nodes
    first.label = label
    for other in others:
        for value in other.outputs:
            value.source = first
        first.outputs += other.outputs
        other.outputs = []


def _pass_weights_on(nodes: list[FlowNode], flowing: set[FlowNode]) -> None:
    """Replaces each input that is a constant by the names of the weights that it is made from."""
    for node in nodes:
        for value in node.inputs:
            if value.source not in flowing:
                node.weights |= value.source.weights
                node.argument_weights |= value.source.argument_weights
        node.inputs = [value for value in node.inputs if value.source in flowing]
        node.loop_inputs = [
            value
            for value in node.loop_inputs
            if value.source in flowing and value.source is not node
        ]


def _only_passes_on(
    node: FlowNode, reader: JaxprReader, replacements: dict[FlowValue, FlowValue]
) -> bool:
    """Returns whether a marker, or the carry of a loop, can be left out of its arrow."""
    if node.kind != FlowKind.OPERATION or node.equations or node.loop_inputs:
        return False
    if len(node.inputs) != 1:
        return False
    if reader.results.get(node) != Marker.RESULT:
        return True
    # A layer that returns its input keeps the marker, so that the arrow goes through its box.
    [value] = node.inputs
    source = replacements.get(value, value).source
    return any(box is node.parent for box in source.ancestors())


def remove_nodes(
    flow: Flow, removed: set[FlowNode], replacements: dict[FlowValue, FlowValue]
) -> None:
    """Takes nodes out of a graph. Their equations go to the box that they were in.

    Args:
        flow: The graph.
        removed: The nodes to take out.
        replacements: For an output of a removed node, the value to read in its place.
    """

    def replaced(values: list[FlowValue]) -> list[FlowValue]:
        return list(dict.fromkeys(replacements.get(value, value) for value in values))

    for node in [*flow.root.walk(), *flow.outputs]:
        node.inputs = replaced(node.inputs)
        node.loop_inputs = replaced(node.loop_inputs)
        if node.is_box:
            node.outputs = replaced(node.outputs)
            for child in node.children:
                if child in removed:
                    node.equations += child.equations
            node.children = [child for child in node.children if child not in removed]
