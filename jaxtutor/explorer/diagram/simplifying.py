"""Joins the operations of a graph into the few steps that a reader would name."""

import itertools
from collections import Counter

from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode, FlowValue
from jaxtutor.explorer.diagram.pruning import remove_nodes
from jaxtutor.explorer.diagram.reading import simple_equations
from jaxtutor.tracing.jax_internals import markers

_MAX_CHILDREN = 400
_MAX_OPERATIONS = 60
_MAX_NAMES_IN_LABEL = 3


def simplify(flow: Flow) -> None:
    """Changes a pruned graph in place. No arrow between layers is added or lost."""
    reader_counts = _reader_counts(flow)
    for box in _boxes(flow):
        _join_library_calls(box, reader_counts)
    _hide_rearranging(flow)
    reader_counts = _reader_counts(flow)
    for box in reversed(_boxes(flow)):  # so that a box comes after those in it
        _join_chains(box, reader_counts)
        _remove_empty_boxes(box)
        _split_into_parts(box)
    for node in flow.root.walk():
        node.equations = [
            simple for counted in node.equations for simple in simple_equations(counted)
        ]


def _boxes(flow: Flow) -> list[FlowNode]:
    return [node for node in flow.root.walk() if node.is_box]


def _is_computation(node: FlowNode) -> bool:
    """Returns whether a node stands for equations. A loop's carry, for one, does not."""
    return node.kind == FlowKind.OPERATION and bool(node.equations)


def _only_rearranges(node: FlowNode) -> bool:
    return all(markers.only_rearranges(counted.equation) for counted in node.equations)


def _absorb(earlier: FlowNode, later: FlowNode) -> None:
    """Makes an operation also stand for an earlier one, whose result it reads."""
    own_inputs = [value for value in later.inputs if value.source is not earlier]
    later.inputs = list(dict.fromkeys(earlier.inputs + own_inputs))
    for value in earlier.outputs:
        value.source = later
    # The earlier node's lists are reused, so that a long chain takes no quadratic time.
    earlier.outputs += later.outputs
    earlier.equations += later.equations
    earlier.weights |= later.weights
    earlier.argument_weights |= later.argument_weights
    later.outputs = earlier.outputs
    later.equations = earlier.equations
    later.weights = earlier.weights
    later.argument_weights = earlier.argument_weights


def _join_library_calls(box: FlowNode, reader_counts: Counter[FlowNode]) -> None:
    """Makes one node of the equations that one call made, as a call of `jax.nn.softmax` does."""

    def call_of(node: FlowNode) -> markers.LibraryCall | None:
        if not _is_computation(node):
            return None
        return markers.library_call_of(node.equations[0].equation)

    children: list[FlowNode] = []
    for call, run in itertools.groupby(box.children, call_of):
        nodes = list(run)
        if call and _has_one_result(nodes, reader_counts):
            nodes = [_joined(nodes, call.function)]
        children += nodes
    box.children = children


def _has_one_result(run: list[FlowNode], reader_counts: Counter[FlowNode]) -> bool:
    """Returns whether each node but the last is read by the others, and by nothing else."""
    counts = Counter(source for node in run for source in {value.source for value in node.inputs})
    return all(0 < counts[node] == reader_counts[node] for node in run[:-1])


def _joined(run: list[FlowNode], function: str | None) -> FlowNode:
    """Makes the last of some nodes stand for all of them, and returns it."""
    names = [node.label for node in run if not _only_rearranges(node)]
    end = run[-1]
    members = set(run)
    label = function or _label_from(names) or end.label
    inputs = [value for node in run for value in node.inputs if value.source not in members]
    end.label = label
    end.inputs = list(dict.fromkeys(inputs))
    end.equations = [counted for node in run for counted in node.equations]
    end.weights = {weight for node in run for weight in node.weights}
    end.argument_weights = {weight for node in run for weight in node.argument_weights}
    end.outputs = [value for node in run for value in node.outputs]
    for value in end.outputs:
        value.source = end
    return end


def _label_from(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    if len(distinct) > _MAX_NAMES_IN_LABEL:
        distinct = [distinct[0], "…", distinct[-1]]
    return ", ".join(distinct)


def _hide_rearranging(flow: Flow) -> None:
    """Leaves reshapes and their kind out of the arrows, but not one that a layer takes or gives."""
    replacements: dict[FlowValue, FlowValue] = {}
    removed = set()
    entering_a_box = {
        value.source
        for node in flow.root.walk()
        for value in node.inputs
        if node.parent is not value.source.parent
    }
    for box in _boxes(flow):
        steps = [node for node in box.children if not _is_computation(node)]
        if not steps and all(_only_rearranges(node) for node in box.children):
            continue
        returned = {value.source for value in box.outputs}
        for node in box.children:
            is_hidden = _is_computation(node) and len(node.inputs) == 1 and _only_rearranges(node)
            is_flattening = node.label == "reshape" and node in entering_a_box
            if is_hidden and node not in returned and not is_flattening:
                removed.add(node)
                replacements.update(dict.fromkeys(node.outputs, node.inputs[0]))
    for value, replacement in replacements.items():
        while replacement in replacements:
            replacement = replacements[replacement]
        replacements[value] = replacement
    remove_nodes(flow, removed, replacements)


def _reader_counts(flow: Flow) -> Counter[FlowNode]:
    """Counts, for each node, the nodes that read from it."""
    return Counter(
        source
        for node in [*flow.root.walk(), *flow.outputs]
        for source in {value.source for value in node.inputs + node.loop_inputs}
    )


def _join_chains(box: FlowNode, reader_counts: Counter[FlowNode]) -> None:
    """Joins an operation to the one before it, where there is a layer to give the box its sense."""
    if box.kind != FlowKind.WRAPPER and not any(child.layer for child in box.children):
        return
    names = {node: [node.label] for node in box.children if _is_computation(node)}
    absorbed = set()
    for node in names:
        sources = {value.source for value in node.inputs}
        if len(sources) != 1:
            continue
        [source] = sources
        is_junction = len(source.label) == 1 and len(source.inputs) > 1  # as the + of a skip
        if source in names and reader_counts[source] == 1 and not is_junction:
            _absorb(source, node)
            absorbed.add(source)
            names[node] = list(dict.fromkeys(names[source] + names[node]))
            node.label = _label_from(names[node])
    box.children = [child for child in box.children if child not in absorbed]


def _remove_empty_boxes(box: FlowNode) -> None:
    """Removes the boxes that no arrow goes through."""
    kept = []
    for child in box.children:
        if child.is_box and not child.children:
            box.equations += child.equations
        else:
            kept.append(child)
    box.children = kept


def _split_into_parts(box: FlowNode) -> None:
    """Puts the children of a very full box into frames, which start folded."""
    operation_count = sum(child.kind == FlowKind.OPERATION for child in box.children)
    has_layers = any(child.layer and child.is_box for child in box.children)
    size = _MAX_CHILDREN if has_layers else _MAX_OPERATIONS
    if not has_layers and operation_count <= _MAX_OPERATIONS:
        return
    steps_in_child = 1
    step_count = len(box.children)
    while len(box.children) > size:
        parts = []
        for start in range(0, len(box.children), size):
            first = start * steps_in_child + 1
            last = min((start + size) * steps_in_child, step_count)
            part = FlowNode(FlowKind.FRAME, f"steps {first:,} … {last:,}", parent=box)
            part.is_part = True
            part.children = box.children[start : start + size]
            for child in part.children:
                child.parent = part
            parts.append(part)
        box.children = parts
        steps_in_child *= size
