"""Colours a diagram by a result from Python: any mapping from paths to numbers or arrays."""

import contextlib
import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jaxtutor import nn
from jaxtutor.explorer.diagram.colouring.canvas import Canvas, place_of
from jaxtutor.explorer.diagram.colouring.scale import ShadeScale, number_text
from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode
from jaxtutor.explorer.diagram.overlay import Overlay, OverlayLegend
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.surgery.results.axis_matching import UNNAMED
from jaxtutor.surgery.results.origin import EXAMPLE, HEAD, POSITION, VOCAB, Tool
from jaxtutor.surgery.results.result import ResultEntry, ToolResult, strongest
from jaxtutor.system.plurals import counted
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place, type_name

_REST_OF_ATTRIBUTION = "rest"
_MOST_PATHS_NAMED = 3


def read_result(result: Mapping[Any, Any]) -> ToolResult:
    """Reads a mapping, or raises an error that names the first entry that can't be used."""
    if not result:
        raise ValueError("This result is empty, so there is nothing to colour by.")
    if read := ToolResult.of(result):
        return read
    arrays = {}
    for path, value in result.items():
        if not isinstance(path, str):
            raise TypeError(
                f"A result's keys are paths, such as 'blocks.0.mlp', but one is {path!r}."
            )
        arrays[path] = value
        if isinstance(value, list | tuple):
            with contextlib.suppress(ValueError):  # its items have different shapes
                arrays[path] = np.asarray(value)
        if not ToolResult.of({path: arrays[path]}):
            raise TypeError(
                f"A result holds real numbers, or arrays of them that are not empty. "
                f"The {type_name(value)} at {path!r} is neither."
            )
    return read_result(arrays)


def paths_outside_tree(result: ToolResult, outline: Outline) -> list[str]:
    """Returns the paths of a result that name nothing in a tree."""
    return [
        entry.path
        for entry in result.entries
        if not (_is_rest(result, entry.path) or _places_at(entry.path, outline))
    ]


def unknown_path_error(path: str, known_paths: Collection[str]) -> ValueError:
    """Returns the error for a path that is not in the model."""
    close = difflib.get_close_matches(path, known_paths, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return ValueError(f"The result has the path {path!r}, which is not in this model.{hint}")


def _is_rest(result: ToolResult, path: str) -> bool:
    return result.tool == Tool.ATTRIBUTION and path == _REST_OF_ATTRIBUTION


def _places_at(path: str, outline: Outline) -> list[Place]:
    """Returns the places that a path or a pattern names. The layers of a Stack share one."""
    if path in outline.rows:
        return [outline.rows[path].outer_place]
    for row in outline.rows.values():
        if isinstance(row.node, nn.Stack):
            start = f"{row.id}." if row.id else ""
            numbered = re.fullmatch(rf"{re.escape(start)}(\d+)(\W.*)?", path)
            if numbered and int(numbered[1]) < len(row.node):
                path = f"{start}each{numbered[2] or ''}"
    try:
        return list(select(outline.tree, path, allow_empty=True)._places)
    except (LookupError, ValueError):
        return []


class _NodeFinder:
    """Finds the nodes that a path names."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._by_path: dict[str, list[FlowNode]] = defaultdict(list)
        self._by_weight: dict[str, list[FlowNode]] = defaultdict(list)
        for node in flow.nodes.values():
            if node.path is not None:
                self._by_path[node.path].append(node)
            for weight in node.weights:
                self._by_weight[weight].append(node)

    def nodes_at(self, path: str) -> list[FlowNode]:
        """Returns a layer's boxes and wrappers, or the operations that read a weight."""
        if path in self._by_path:
            return self._by_path[path]
        places = _places_at(path, self._flow.outline)
        return [node for place in places for node in self._nodes_of(place)]

    def _nodes_of(self, place: Place) -> list[FlowNode]:
        row = self._flow.outline.row_of(place)
        if row.is_array:
            return self._by_weight[row.id]
        if row.id not in self._by_path:  # the weights of a Linen module, or a list of layers
            layers = [node for child in row.children for node in self._by_path.get(child.id, ())]
            return self._flow.nodes_of_row(row.id)[:1] or layers
        # A tag picks the layer, or one wrapper with what is inside it.
        return [
            node
            for node in self._by_path[row.id]
            if node.layer and len(place_of(node.layer, row).address) >= len(place.address)
        ]


def result_overlay(canvas: Canvas, result: ToolResult, label: str | None) -> Overlay:
    """Colours the boxes at a result's paths. A label, if there is one, is the legend's title."""
    finder = _NodeFinder(canvas.flow)
    numbers = result.number_by_path()
    numbers_by_head = result.numbers_by_head()
    values: dict[FlowNode, list[float]] = {}
    head_values: dict[FlowNode, list[list[float]]] = defaultdict(list)
    path_lengths: dict[FlowNode, int] = {}
    undrawn = []
    for entry in result.entries:
        nodes = [] if _is_rest(result, entry.path) else finder.nodes_at(entry.path)
        if not nodes:
            undrawn.append(entry.path)
        for node in nodes:
            # With `mlp` and `mlp@MLP`, the first is the wrapper's value and the second the layer's.
            if len(nodes) < path_lengths.setdefault(node, len(nodes)):
                path_lengths[node] = len(nodes)
                values[node] = []
            if len(nodes) == path_lengths[node] or "@" in entry.path or not node.is_box:
                values.setdefault(node, []).append(numbers[entry.path])
        if heads := numbers_by_head.get(entry.path) or _heads_in(entry, nodes, canvas.flow.outline):
            for core in {node.core for node in nodes}:
                head_values[core].append(heads)

    own = {node: strongest(np.array(node_values)) for node, node_values in values.items()}
    shown = {node: own[node] for node in canvas.shown if node in own}
    shown_heads: dict[FlowNode, list[float]] = {}
    is_summarised = any(len(node_values) > 1 for node_values in values.values())
    for box in canvas.folded:
        inside = [own[node] for node in box.walk() if node in own]
        if inside and box not in own:
            shown[box] = strongest(np.array(inside))
            is_summarised = True
        rows = head_values.get(box.core) or [
            row for node in box.walk() for row in head_values.get(node, ())
        ]
        if len(rows) == 1:
            shown_heads[box] = rows[0]

    # The scale covers the whole result, so that a colour stays the same when a box is opened.
    all_heads = [value for rows in head_values.values() for row in rows for value in row]
    is_centred = result.tool in (Tool.SWEEP, Tool.PATH_PATCH, Tool.ATTRIBUTION_PATCH)
    scale = ShadeScale([*own.values(), *all_heads], is_centred=is_centred)
    notes = _notes(result, has_heads=bool(head_values))
    if is_summarised:
        notes.append("A box that hides several values shows the one furthest from 0.")
    if undrawn:
        listed = [f"{path} ({number_text(numbers[path])})" for path in undrawn[:_MOST_PATHS_NAMED]]
        more = ", …" if len(undrawn) > _MOST_PATHS_NAMED else ""
        notes.append(f"Not in the diagram: {', '.join(listed)}{more}.")
    return Overlay(
        shades={node.id: scale.shade(value) for node, value in shown.items()},
        head_shades={
            node.id: [scale.shade(value) for value in heads] for node, heads in shown_heads.items()
        },
        legend=OverlayLegend(scale.title(label or result_title(result)), scale.samples(), notes),
    )


def _heads_in(entry: ResultEntry, nodes: list[FlowNode], outline: Outline) -> list[float]:
    """Returns a number for each head, if an array that no tool made fits a layer's heads."""
    if set(entry.axes) != {UNNAMED} or not nodes or nodes[0].kind == FlowKind.OPERATION:
        return []
    layer = nodes[0].core
    shape = entry.values.shape
    for output in layer.outputs[:1]:
        if HEAD in output.axes and output.shape == shape:  # as from jt.capture
            axis = output.axes.index(HEAD) - len(output.axes)
            return [strongest(of_head) for of_head in np.moveaxis(entry.numbers(), axis, 0)]
    head_counts = {
        output.shape[output.axes.index(HEAD) - len(output.axes)]
        for node in layer.walk()
        for output in node.outputs
        if HEAD in output.axes
    }
    if row := outline.rows.get(layer.path or ""):
        head_counts.add(getattr(row.node, "num_heads", 0))  # the name in most other libraries
    return entry.numbers().tolist() if len(shape) == 1 and shape[0] in head_counts else []


def result_title(result: ToolResult) -> str:
    """Returns a few words that say what a result's numbers are."""
    if not result.is_unchanged:
        return f"Values computed from jt.{result.tool}" if result.tool else "Values from Python"
    if result.subject:
        return result.subject
    if result.tool == Tool.ATTRIBUTION_PATCH:
        return f"Estimated effect on {result.metric_name or 'the metric'}"
    if result.tool == Tool.SWEEP:
        if result.baseline is None:
            return f"Value of {result.metric_name or 'the metric'} with one patch"
        return f"Effect on {result.metric_name or 'the metric'}"
    if result.tool == Tool.ATTRIBUTION:
        is_difference = len(result.targets) > 1
        return f"Direct effect on the {'logit difference' if is_difference else 'logit'}"
    return "Logit lens" if result.tool == Tool.LENS else f"Values from jt.{result.tool}"


def _notes(result: ToolResult, has_heads: bool) -> list[str]:
    """Returns the sentences that say how a result's arrays became single numbers."""
    notes = []
    is_at_last_token = result.tool in (Tool.ATTRIBUTION, Tool.LENS) and result.has_axis(POSITION)
    if result.centre:
        notes.append(
            f"It is the change from {number_text(result.centre)}, the value with no patch."
        )
    if is_at_last_token:
        notes.append("It is for the last token.")
    if result.is_unchanged and result.has_axis(VOCAB):
        notes.append("It is the probability that the layer gives to the model's final guess.")
    elif result.is_unchanged and result.tool == Tool.ATTRIBUTION:
        notes += ["A layer's value is the sum over its heads."] if has_heads else []
    else:
        kept = {EXAMPLE, POSITION} if is_at_last_token else {EXAMPLE}
        if any(set(entry.axes) - kept for entry in result.entries):
            notes.append("Of an array, the value furthest from 0 is shown.")
    if result.size_of(EXAMPLE) > 1:
        notes.append(f"It is for the first of {counted(result.size_of(EXAMPLE), 'example')}.")
    return notes
