"""Gives the nodes of a graph their ids, rows and notes, and names the axes of its arrays."""

from collections import Counter, defaultdict

from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode
from jaxtutor.explorer.diagram.marking import MarkedCall
from jaxtutor.explorer.diagram.reading import BACKWARD_LABEL, VMAP_LABEL
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.run.shapes import fitting_axes, transformer_around
from jaxtutor.transformer.model import find_transformer

_MAX_WEIGHTS_NAMED = 2


def name_axes(flow: Flow, calls: dict[FlowNode, MarkedCall]) -> None:
    """Names the axes of what each layer returns. The innermost layer's names come first."""
    rows = flow.outline.rows
    token_counts = {
        call.layer.path: call.argument_shape[-1] for call in calls.values() if call.argument_shape
    }
    _mark_values_in_vmaps(flow.root)
    for node, call in reversed(calls.items()):
        shape = call.result_shape
        if shape is None or len(node.outputs) != 1:
            continue
        [value] = node.outputs
        if value.is_in_vmap and value.lane_shape is None:
            value.lane_shape = shape
        if call.layer.has_row and not value.axes and value.shown_shape == shape:
            row = rows[call.layer.path]
            transformer = transformer_around(row)
            token_count = token_counts.get(transformer.id) if transformer else None
            value.axes = fitting_axes(row, shape, token_count)

    if find_transformer(flow.outline.tree) and flow.inputs:
        [tokens, *_] = flow.inputs[0].outputs
        tokens.axes = ("seq",) if tokens.shape else ()


def _mark_values_in_vmaps(root: FlowNode) -> None:
    in_vmap = set()
    for node in root.walk():
        if node.parent in in_vmap or (node.kind == FlowKind.FRAME and node.label == VMAP_LABEL):
            in_vmap.add(node)
            for value in node.outputs:
                value.is_in_vmap = True


def name_nodes(flow: Flow) -> None:
    """Fills in `flow.nodes`, and each node's id, row and note."""
    nodes = [*flow.inputs, *flow.root.walk(), *flow.outputs]
    for node in reversed(nodes):
        if node.kind == FlowKind.WRAPPER and node.core is node:  # it never called its body
            node.kind = FlowKind.LAYER
    _assign_ids(nodes)
    flow.nodes = {node.id: node for node in nodes}
    for node in nodes:
        node.row_id = _row_id_of(node, flow.outline)
        if node.layer:
            node.label = _label_of(node)
        if node.kind == FlowKind.OPERATION:
            _describe_operation(node, flow.outline)
    _note_repeated_calls(nodes)
    _note_shared_weights(nodes, flow.outline)


def _assign_ids(nodes: list[FlowNode]) -> None:
    """Gives out ids that an edit somewhere else in the model does not change."""
    taken: set[str] = set()
    counts: Counter[str] = Counter()

    def unused(name: str) -> str:
        candidate = name
        while candidate in taken:
            counts[name] += 1
            candidate = f"{name}#{counts[name] + 1}"
        taken.add(candidate)
        return candidate

    layers = [node for node in nodes if node.layer and node.kind != FlowKind.WRAPPER]
    for node in layers:  # these go first, so that a path is never taken by something else
        node.id = unused(node.path or "")
    for node in nodes:
        if node.kind == FlowKind.WRAPPER:
            node.id = unused(f"{node.kind}:{node.path}")
        elif not node.layer:
            owner = next((box.path for box in node.ancestors() if box.layer), None)
            node.id = unused(f"{node.kind}:{node.label if owner is None else owner}")


def _label_of(node: FlowNode) -> str:
    """Returns a layer's path from the box around it. A bare number also gets that box's name."""
    path = node.path or ""
    outer = next((box for box in node.ancestors() if box.path not in (None, path)), None)
    if outer is None or not node.label or "/" in path:  # a path with a slash is Haiku's
        return node.label
    outer_path, _, _ = (outer.path or "").partition("@")  # a handler's body has a tag
    label = path.removeprefix(f"{outer_path}.") if outer_path else path
    if label.isdigit() and outer_path:
        return f"{outer_path.rpartition('.')[-1]}.{label}"
    return node.label if "@" in label else label


def _row_id_of(node: FlowNode, outline: Outline) -> str | None:
    """Returns a layer's row. A module of Linen or Haiku has the row that holds its weights."""
    if node.layer and node.layer.has_row:
        return node.layer.path
    if node.layer:
        weights = {weight for inner in node.walk() for weight in inner.weights}
        if row := _common_ancestor([outline.rows[weight] for weight in weights]):
            return row.id
    return node.parent.row_id if node.parent else None


def _common_ancestor(rows: list[Row]) -> Row | None:
    """Returns the lowest row that is above all the parameters among some arrays."""
    ways_down = [list(row.ancestors())[::-1] for row in rows if row.is_weight]
    shared = [steps[0] for steps in zip(*ways_down, strict=False) if len(set(steps)) == 1]
    return shared[-1] if shared else None


def _describe_operation(node: FlowNode, outline: Outline) -> None:
    """Names the weights that an operation reads, or the wrapper that it belongs to."""
    if not node.inputs and not node.equations and node.label == "unchanged":
        node.label = "constant"
    is_junction = len(node.label) == 1 and len(node.inputs) > 1
    if node.parent and node.parent.kind == FlowKind.WRAPPER and not is_junction:
        node.detail = node.label
        node.label = node.parent.detail
    elif node.equations and 0 < len(node.weights) <= _MAX_WEIGHTS_NAMED:
        node.detail = ", ".join(sorted(outline.rows[weight].label for weight in node.weights))


def _forward_layers(nodes: list[FlowNode]) -> list[FlowNode]:
    """Returns the boxes of layers, without those of a backward pass."""
    backward = [
        node for node in nodes if node.kind == FlowKind.FRAME and node.label == BACKWARD_LABEL
    ]
    in_backward = {inner for frame in backward for inner in frame.walk()}
    kinds = (FlowKind.LAYER, FlowKind.HANDLER)
    return [node for node in nodes if node.kind in kinds and node not in in_backward]


def _note_repeated_calls(nodes: list[FlowNode]) -> None:
    """Numbers the calls of a layer that is called more than once. Its sublayers are not marked."""
    calls: dict[str | None, list[FlowNode]] = defaultdict(list)
    for node in _forward_layers(nodes):
        calls[node.path].append(node)
    for boxes in calls.values():
        for number, box in enumerate(boxes, start=1):
            around = (other for other in box.ancestors() if other.path not in (None, box.path))
            outer = next(around, None)
            outer_count = len(calls.get(outer.path, ())) if outer else 1
            if len(boxes) > max(outer_count, 1):
                box.note = f"call {number} of {len(boxes)}"


def _note_shared_weights(nodes: list[FlowNode], outline: Outline) -> None:
    """Marks the layers that have different paths, and read the same parameter."""
    users: dict[int, dict[str | None, FlowNode]] = defaultdict(dict)  # by the id of the array
    for layer in _forward_layers(nodes):
        for weight in _own_weights(layer):
            row = outline.rows[weight]
            if row.is_weight:
                users[id(row.node)].setdefault(layer.path, layer)
    for layers in users.values():
        first, *others = layers.values()
        for other in others:
            first.shares_with.append(other)
            other.shares_with.append(first)


def _own_weights(box: FlowNode) -> set[str]:
    """Returns the weights that a layer reads itself, and not through a sublayer or a request."""
    weights: set[str] = set()
    for child in box.children:
        if child.kind == FlowKind.FRAME:
            weights |= _own_weights(child)
        elif child.kind == FlowKind.OPERATION:
            weights |= child.weights
    return weights
