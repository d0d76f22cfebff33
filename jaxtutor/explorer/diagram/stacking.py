"""Finds the runs of identical layers that can be drawn as one stack."""

from collections.abc import Collection, Hashable

from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode

_MIN_BLOCKS = 3
_MIN_SINGLE_LAYERS = 6


def stacked_runs(flow: Flow, box: FlowNode, separate: Collection[str]) -> list[list[FlowNode]]:
    """Splits a box's children into runs. A run of more than one is a stack.

    The layers of a stack are built alike. Either each reads from the one before it and nothing
    else reads from them but the last, or they all work side by side between the same two things.

    Args:
        flow: The whole graph.
        box: An open box.
        separate: The ids of the layers to draw on their own.
    """
    if box not in flow.runs:
        flow.runs[box] = _runs_of_alike_layers(flow, box)
    return [part for run in flow.runs[box] for part in _parts_of(run, separate)]


def _runs_of_alike_layers(flow: Flow, box: FlowNode) -> list[list[FlowNode]]:
    children = box.children
    if sum(child.is_box for child in children) < _MIN_BLOCKS:
        return [[child] for child in children]
    neighbours = _Neighbours(flow, box)
    runs: list[list[FlowNode]] = []
    previous_signature = None
    for child in children:
        signature = _signature(flow, child)
        is_alike = signature is not None and signature == previous_signature
        if is_alike and neighbours.continues(runs[-1], child):
            runs[-1].append(child)
        else:
            runs.append([child])
        previous_signature = signature
    return runs


def has_sublayers(node: FlowNode) -> bool:
    """Returns whether another layer is called inside a box."""
    return any(inner.is_box and inner.path not in (None, node.path) for inner in node.walk())


def _parts_of(run: list[FlowNode], separate: Collection[str]) -> list[list[FlowNode]]:
    """Takes the separate layers out of a run. A run that is too short is taken apart."""
    if len(run) == 1 or len(run) < (_MIN_BLOCKS if has_sublayers(run[0]) else _MIN_SINGLE_LAYERS):
        return [[node] for node in run]
    parts: list[list[FlowNode]] = [[]]
    for node in run:
        if node.core.id in separate:
            parts += [[node], []]
        else:
            parts[-1].append(node)
    return [part for part in parts if part]


def _signature(flow: Flow, node: FlowNode) -> Hashable:
    """Returns a value that is equal for layers that are built alike, and None for other nodes."""
    if not (node.is_box and node.layer):
        return None
    row = flow.outline.rows[node.layer.path] if node.layer.has_row else None
    steps = tuple(
        (
            inner.label if inner.kind == FlowKind.OPERATION else inner.detail,
            inner.has_failed,
            inner.has_run,
            *(value.shape for value in inner.outputs),
        )
        for inner in node.walk()
    )
    return row.signature if row else None, steps


class _Neighbours:
    """Knows what each child of a box reads from, and what reads from it."""

    def __init__(self, flow: Flow, box: FlowNode) -> None:
        child_of = {inner: child for child in box.children for inner in child.walk()}
        self._sources: dict[FlowNode, set[FlowNode]] = {child: set() for child in box.children}
        self._readers: dict[FlowNode, set[FlowNode]] = {child: set() for child in box.children}
        for inner, child in child_of.items():
            for value in inner.inputs + inner.loop_inputs:
                self._sources[child].add(child_of.get(value.source, value.source))
            self._readers[child].update(
                child_of.get(reader, reader) for reader in flow.readers.get(inner, ())
            )
        for child in box.children:
            self._sources[child].discard(child)
            self._readers[child].discard(child)

    def continues(self, run: list[FlowNode], node: FlowNode) -> bool:
        """Returns whether a layer is joined to a run in the way that the run's own layers are."""
        last = run[-1]
        sources = self._sources[node]
        is_chain = len(run) > 1 and run[-2] in self._sources[last]
        if last in sources:
            side_inputs = sources - {last}
            is_only_reader = self._readers[last] == {node}
            return (
                (is_chain or len(run) == 1)
                and is_only_reader
                and side_inputs <= self._sources[last]
            )
        has_same_ends = (
            sources == self._sources[last] and self._readers[node] == self._readers[last]
        )
        return has_same_ends and not is_chain
