"""Gives the nodes of a graph their ids, rows and notes, and names the axes of its arrays."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode, FlowValue
from jaxtutor.explorer.diagram.marking import MarkedCall
from jaxtutor.explorer.diagram.reading import BACKWARD_LABEL, VMAP_LABEL
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.run.shapes import fitting_axes, transformer_around
from jaxtutor.transformer.model import find_transformer

_MAX_WEIGHTS_NAMED = 2
_SIGNS_WITH_AN_ORDER = ("−", "÷", "<", "≤", ">", "≥")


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
        node.result = FlowValue(node, shape, value.dtype)
        if call.layer.has_row:
            row = rows[call.layer.path]
            transformer = transformer_around(row)
            token_count = token_counts.get(transformer.id) if transformer else None
            node.result.axes = fitting_axes(row, shape, token_count)
        if not value.is_shape_unknown and value.shape == shape:
            value.axes = value.axes or node.result.axes
            node.result.axes = value.axes

    if find_transformer(flow.outline.tree) and flow.inputs:
        [tokens, *_] = flow.inputs[0].outputs
        tokens.axes = ("seq",) if tokens.shape else ()


def _mark_values_in_vmaps(root: FlowNode) -> None:
    in_vmap = set()
    for node in root.walk():
        if node.parent in in_vmap or (node.kind == FlowKind.FRAME and node.label == VMAP_LABEL):
            in_vmap.add(node)
            for value in node.outputs:
                value.is_shape_unknown = True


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
    if node.kind == FlowKind.OPERATION and len(node.weights) == 1:
        return next(iter(node.weights))  # so that an edit applies to that weight alone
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
        names = [_name_of_weight(outline.rows[weight], node) for weight in node.weights]
        node.detail = ", ".join(sorted(names))
    elif node.label in _SIGNS_WITH_AN_ORDER and len(node.inputs) == 2:
        left, right = (_name_of_operand(value.source, node) for value in node.inputs)
        if left != right and left[:1].isalnum() and right[:1].isalnum():
            node.label = f"{left} {node.label} {right}"


def _layer_around(node: FlowNode) -> FlowNode | None:
    return next((box for box in node.ancestors() if box.layer), None)


def _name_of_weight(row: Row, reader: FlowNode) -> str:
    """Returns a weight's name. That of another layer's weight starts with that layer's name."""
    layer = _layer_around(reader)
    holder = row.parent
    if holder is None or layer is None or layer.layer is None or not layer.layer.has_row:
        return row.label
    return row.label if holder.id == layer.path else f"{holder.label}.{row.label}"


def _name_of_operand(source: FlowNode, reader: FlowNode) -> str:
    """Returns the name of the outermost layer that makes an operand and does not also read it."""
    around_reader = set(reader.ancestors())
    layer = _layer_around(reader)
    if source.kind != FlowKind.INPUT and not any(box is layer for box in source.ancestors()):
        return "input"
    apart = [box for box in source.ancestors() if box.layer and box not in around_reader]
    return (apart[-1] if apart else source).label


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
    calls: dict[tuple[str | None, str], list[FlowNode]] = defaultdict(list)
    for node in _forward_layers(nodes):
        calls[node.path, node.detail].append(node)  # a module's other methods are counted apart
    for boxes in calls.values():
        for number, box in enumerate(boxes, start=1):
            around = (other for other in box.ancestors() if other.path not in (None, box.path))
            outer = next(around, None)
            outer_count = len(calls.get((outer.path, outer.detail), ())) if outer else 1
            if len(boxes) > max(outer_count, 1):
                box.note = f"call {number} of {len(boxes)}"


def _note_shared_weights(nodes: list[FlowNode], outline: Outline) -> None:
    """Joins the operations that are in different layers, and read the same parameter."""
    readers: dict[int, dict[str | None, FlowNode]] = defaultdict(dict)  # by the id of the array
    for layer in _forward_layers(nodes):
        for operation in _own_operations(layer):
            for weight in operation.weights:
                row = outline.rows[weight]
                if row.is_weight:
                    readers[id(row.node)].setdefault(layer.path, operation)
    for operations in readers.values():
        first, *others = operations.values()
        for other in others:
            first.shares_with.append(other)
            other.shares_with.append(first)


def _own_operations(box: FlowNode) -> Iterator[FlowNode]:
    """Yields a layer's operations, without those of its sublayers and of a backward pass."""
    for child in box.children:
        if child.kind == FlowKind.FRAME and child.label != BACKWARD_LABEL:
            yield from _own_operations(child)
        elif child.kind == FlowKind.OPERATION:
            yield child
