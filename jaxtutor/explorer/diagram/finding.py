"""Finds the nodes of a diagram that stand for a row, or that match a query."""

import functools
import re
from collections import defaultdict

from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.outline.search import search

_SHAPE = re.compile(r"(?:\w*\[|\()?(?P<sizes>\d+(?:\s*[x×,]\s*\d+)+)[\])]?")
"""Matches 8x16, (8, 16) and f32[8, 16]."""


def has_own_row(node: FlowNode) -> bool:
    """Returns whether a node is the layer or the request in its row, and not just a part of it."""
    return node.layer is not None and node.layer.has_row


class BoxFinder:
    """Looks up the nodes of one graph."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._nodes = [node for node in flow.nodes.values() if node.kind != FlowKind.WRAPPER]

    def nodes_for(self, row: Row) -> list[FlowNode]:
        """Returns the nodes that best stand for a row. A layer has one for each of its calls.

        A list of layers has those of its members. An array has those of the layer that holds it.
        If only the whole model does, the array has the operations that read it.
        """
        if nodes := self._by_row.get(row.id):
            return nodes
        if nodes := [node for child in row.children for node in self._by_row.get(child.id, ())]:
            return nodes
        holder = next((above for above in row.ancestors() if above.id in self._by_row), None)
        holders = self._by_row[holder.id] if holder else []
        is_in_a_layer = any(node is not self._flow.root.core for node in holders)
        return holders if is_in_a_layer else self._readers.get(row.id, holders)

    def search(self, query: str) -> list[FlowNode]:
        """Returns the nodes that match a query, in the order of the call.

        The query is that of the Structure tab. It also finds what has no row there, such as an
        operation, and a shape finds the layers whose output has it.
        """
        found = {node for row in search(self._flow.outline, query) for node in self.nodes_for(row)}
        words = query.lower().split()
        shape = _shape_in(query)
        return [
            node
            for node in self._nodes
            if node in found
            or (not has_own_row(node) and _matches_words(node, words))
            or (node.layer and any(value.shape == shape for value in node.outputs))
        ]

    @functools.cached_property
    def _by_row(self) -> dict[str, list[FlowNode]]:
        """The layers and requests of each row, without those that merely lie inside one of them."""
        by_row = defaultdict(list)
        for node in self._nodes:
            if node.layer is None or node.row_id is None:
                continue
            is_inherited = node.parent is not None and node.parent.row_id == node.row_id
            if has_own_row(node) or not is_inherited:
                by_row[node.row_id].append(node)
        return dict(by_row)

    @functools.cached_property
    def _readers(self) -> dict[str, list[FlowNode]]:
        """The nodes that read each array of the model, by the id of the array's row."""
        readers = defaultdict(list)
        for node in self._nodes:
            for row_id in node.weights:
                readers[row_id].append(node)
        return dict(readers)


def _shape_in(query: str) -> tuple[int, ...] | None:
    match = _SHAPE.fullmatch(query.strip())
    return tuple(int(size) for size in re.findall(r"\d+", match["sizes"])) if match else None


def _matches_words(node: FlowNode, words: list[str]) -> bool:
    """Returns whether each word is in a node's text or path, and one is about the node itself."""
    own_text = f"{node.label} {node.detail}".lower()
    path = (nearest_path(node) or "").lower()
    is_named = node.path is not None and any(path.endswith(word) for word in words)
    if not (is_named or any(word in own_text for word in words)):
        return False
    return all(word in own_text or word in path for word in words)


def nearest_path(node: FlowNode) -> str | None:
    """Returns the path of a node's layer, or of the nearest layer around it."""
    return next((outer.path for outer in (node, *node.ancestors()) if outer.layer), None)
