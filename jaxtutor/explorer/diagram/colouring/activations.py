"""Colours a diagram by the size of each layer's output, or by where NaN and inf are."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxtutor.explorer.diagram.colouring.canvas import Canvas
from jaxtutor.explorer.diagram.colouring.measuring import FirstTrouble, Measurements, Moments
from jaxtutor.explorer.diagram.colouring.probed_call import CallSite, LayerCall, ProbedCall
from jaxtutor.explorer.diagram.colouring.scale import ShadeScale
from jaxtutor.explorer.diagram.colouring.thumbnails import THUMBNAIL_NOTE, thumbnail_url
from jaxtutor.explorer.diagram.graph import FlowKind, FlowNode
from jaxtutor.explorer.diagram.overlay import Overlay, OverlayLegend, Shade
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.protocol import RowFlag
from jaxtutor.explorer.values.finite_check import non_finite_flags
from jaxtutor.system.plurals import counted
from jaxtutor.tracing.jax_internals import markers
from jaxtutor.tracing.jax_internals.jaxprs import Equation
from jaxtutor.tree.arrays import is_inexact

FRAME_NOTE = "A folded frame that hides several layers shows the largest of their values."

_NOT_RUN = Shade("grey", 0.0, "not run")
_INTEGERS = Shade("grey", 0.0, "integers")
_NAN_OUTPUT = Shade("red", 1.0, "NaN")
_INF_OUTPUT = Shade("amber", 1.0, "inf")
_BAD_WEIGHTS = Shade("purple", 1.0, "NaN or inf in weights")
_STRENGTH_IF_INSIDE = 0.35
_MOST_WEIGHTS_NAMED = 3


def activation_overlay(canvas: Canvas, run: Measurements) -> Overlay:
    """Colours each box by the root mean square of its output."""
    all_sizes: dict[FlowNode, list[float]] = defaultdict(list)
    shades: dict[str, Shade] = {}
    has_turns = False
    for site, layer in canvas.nodes_by_site(run.probed).items():
        node = canvas.box_for_value_of(layer)
        if node is None or site in run.probed.unreadable_sites:
            continue
        output = run.output_at(site)
        if output is None:
            shades.update({} if run.probed.error else {node.id: _NOT_RUN})
        elif output.count:
            all_sizes[node].append(output.rms)
            has_turns |= len(run.by_site[site]) > 1
        elif run.by_site[site][0].sizes:
            shades[node.id] = _INTEGERS

    sizes = {node: float(np.max(several)) for node, several in all_sizes.items()}
    sizes = canvas.with_wrappers_ends(sizes)
    scale = ShadeScale(canvas.painted_values(sizes))
    shades |= {node.id: scale.shade(size) for node, size in sizes.items()}
    notes = ["In a loop, it is over all the turns."] if has_turns else []
    if any(len(several) > 1 for several in all_sizes.values()):
        notes.append(FRAME_NOTE)
    title = scale.title("Root mean square of each layer's output")
    return Overlay(shades, legend=OverlayLegend(title, scale.samples(), notes + run_notes(run)))


def run_notes(run: Measurements) -> list[str]:
    """Returns the sentences of a legend that say what a run has left out."""
    notes = run.probed.failure_note()
    if run.probed.unreadable_sites:
        count = counted(len(run.probed.unreadable_sites), "layer")
        notes.append(f"Not measured: {count} inside a shard_map, a solver or a mapped while loop.")
    return notes


def with_thumbnails(overlay: Overlay, canvas: Canvas, run: Measurements) -> Overlay:
    """Adds a picture of its output to each folded box."""
    folded = set(canvas.folded)
    sites: dict[FlowNode, list[CallSite]] = defaultdict(list)
    for site, layer in canvas.nodes_by_site(run.probed).items():
        node = canvas.box_for_value_of(layer)
        if node and node in folded:
            sites[node].append(site)
    thumbnails = {
        node.id: thumbnail_url(run.pictures[site])
        for node, (site, *more_sites) in sites.items()
        if site in run.pictures and not more_sites
    }
    legend = overlay.legend or OverlayLegend("Each layer's output", [])
    notes = [*legend.notes, THUMBNAIL_NOTE]
    if any(len(calls) > 1 for calls in run.by_site.values()):
        notes.append("In a loop, it shows the first turn.")
    notes = list(dict.fromkeys(notes + run_notes(run)))
    return dataclasses.replace(overlay, thumbnails=thumbnails, legend=legend._replace(notes=notes))


class NanFindings:
    """Holds what the colours for NaN need, besides the measurements of a run.

    Attributes:
        weights: For the path of each array that holds NaN or inf, which of the two it holds. In a
            model that is an argument, the path starts with the argument's name.
        operation: The operation that made the first NaN, if an operation did.
    """

    def __init__(self, outline: Outline, arguments: Mapping[str, Any], run: Measurements) -> None:
        rows = {row.id: row for row in outline.array_rows}
        for name, model in arguments.items():
            rows |= {f"{name}.{row.id}": row for row in Outline(model).array_rows}
        self.weights: dict[str, str] = {}
        for path, row in rows.items():
            flags = non_finite_flags(row.node)
            if RowFlag.NAN in flags or RowFlag.INF in flags:
                self.weights[path] = "NaN" if RowFlag.NAN in flags else "inf"
        self.operation = _operation_before(run.first_nan, run.probed) if run.first_nan else None


def _operation_before(trouble: FirstTrouble, probed: ProbedCall) -> Equation | None:
    """Runs the call again, and returns the first operation to give NaN in the call to blame."""
    culprit = _call_to_blame(trouble)
    if culprit is None:
        return None
    found: list[Equation] = []
    running: LayerCall | None = None

    def check(equation: Equation, outputs: list[Any]) -> None:
        if found or not running or (running.site, running.turn) != (culprit.site, culprit.turn):
            return
        floats = [array for array in outputs if hasattr(array, "dtype") and is_inexact(array.dtype)]
        if any(np.isnan(np.asarray(array)).any() for array in floats):
            found.append(equation)

    for call, _, outputs, _ in probed.run(check):
        if found:
            break
        running = call if outputs is None else call.parent
    return found[0] if found else None


def _call_to_blame(trouble: FirstTrouble) -> LayerCall | None:
    """Returns the call that computed a bad value, or None if it was in the model's input."""
    # If no earlier layer returned a bad input, the caller has computed it itself.
    return trouble.call.parent if trouble.is_in_input else trouble.call


def nan_overlay(canvas: Canvas, run: Measurements, findings: NanFindings) -> Overlay:
    """Colours the boxes whose weights or outputs hold NaN or inf, and marks where that begins."""
    nodes = canvas.nodes_by_site(run.probed)
    outputs = {node: output for site, node in nodes.items() if (output := run.output_at(site))}
    shades = _shades_of_outputs(canvas, outputs)
    for node in canvas.folded if findings.weights else ():
        if kinds := _bad_weights_in(canvas, node, findings):
            shades[node.id] = _BAD_WEIGHTS._replace(text=f"{min(kinds.values())} in weights")

    remarks: dict[str, str] = {}
    for kind, trouble in (("inf", run.first_inf), ("NaN", run.first_nan)):
        if trouble is None:
            continue
        call = _call_to_blame(trouble)
        if call is None:
            marked = canvas.flow.inputs if len(canvas.flow.inputs) == 1 else [canvas.flow.root]
            remarks |= canvas.remark_on(marked[0], f"{kind} in the input")
            continue
        sites = (outer.site for outer in (call, *call.ancestors()))
        box = next((nodes[site] for site in sites if site in nodes), canvas.flow.root)
        operation = findings.operation if kind == "NaN" else None
        text = f"first {kind}{turn_text(call, run)}"
        remarks |= _remark_on_cause(canvas, box, text, operation, findings)

    notes = run_notes(run)
    if findings.weights:
        names = list(findings.weights)
        more = ", …" if len(names) > _MOST_WEIGHTS_NAMED else ""
        notes.insert(0, f"Weights with NaN or inf: {', '.join(names[:_MOST_WEIGHTS_NAMED])}{more}.")
    if not (findings.weights or run.first_nan or run.first_inf):
        return Overlay(legend=OverlayLegend("No NaN or inf in weights or outputs", [], notes))
    samples = [
        _NAN_OUTPUT._replace(text="NaN in output"),
        _INF_OUTPUT._replace(text="inf in output"),
        _BAD_WEIGHTS,
    ]
    return Overlay(shades, remarks=remarks, legend=OverlayLegend("NaN and inf", samples, notes))


def turn_text(call: LayerCall, run: Measurements) -> str:
    """Returns words such as " at turn 3 of 12" for a call in a loop, and otherwise nothing."""
    turn_count = len(run.by_site.get(call.site, ()))
    return f" at turn {call.turn + 1:,} of {turn_count:,}" if turn_count > 1 else ""


def _shades_of_outputs(canvas: Canvas, outputs: Mapping[FlowNode, Moments]) -> dict[str, Shade]:
    """Returns a shade for each bad output. A box that hides one, and is fine itself, is paler."""
    own: dict[FlowNode, Shade] = {}
    for node, output in outputs.items():
        if output.nan_count or output.inf_count:
            own[node] = _NAN_OUTPUT if output.nan_count else _INF_OUTPUT
    own = canvas.with_wrappers_ends(own)
    shades = {node.id: own[node] for node in canvas.shown if node in own}
    for box in canvas.folded:
        inside = {own[node] for node in box.walk() if node in own}
        if inside and box not in own:
            worst = _NAN_OUTPUT if _NAN_OUTPUT in inside else _INF_OUTPUT
            shades[box.id] = Shade(worst.colour, _STRENGTH_IF_INSIDE, f"{worst.text} inside")
    return shades


def _bad_weights_in(canvas: Canvas, node: FlowNode, findings: NanFindings) -> dict[str, str]:
    paths = {row.id for row in canvas.weights_of(node)}
    if node.kind != FlowKind.OUTPUT:
        paths.update(path for inner in node.walk() for path in _weights_read_by(inner))
    if _is_outside_tree(node):
        paths.update(path for path in findings.weights if path.startswith(f"{node.path}."))
    return {path: findings.weights[path] for path in paths if path in findings.weights}


def _is_outside_tree(node: FlowNode) -> bool:
    """Returns whether a node is a layer that has no row, as those that a function holds are.

    The weights of a held model are constants in the trace, so only their paths say whose they are.
    """
    return node.layer is not None and not node.layer.has_row and node.kind != FlowKind.WRAPPER


def _weights_read_by(node: FlowNode) -> set[str]:
    return node.weights | {f"{name}.{row_id}" for name, row_id in node.argument_weights}


def _remark_on_cause(
    canvas: Canvas, box: FlowNode, text: str, operation: Equation | None, findings: NanFindings
) -> dict[str, str]:
    """Returns the remark for the box in which NaN or inf begins, with the cause if it is known."""
    own_nodes = _own_nodes(box)
    weights = {weight for node in own_nodes for weight in _weights_read_by(node)}
    if _is_outside_tree(box):
        weights.update(path for path in findings.weights if path.rpartition(".")[0] == box.path)
    if not weights.isdisjoint(findings.weights):
        return canvas.remark_on(box, f"{text}, from weights")
    if operation is None:
        return canvas.remark_on(box, text)
    place_in_code = markers.library_call_of(operation).site
    candidates = [
        node
        for node in own_nodes
        if node.kind == FlowKind.OPERATION
        and any(markers.library_call_of(own).site == place_in_code for own, _ in node.equations)
    ]
    marked = candidates[0] if len(candidates) == 1 else box
    return canvas.remark_on(marked, f"{text}, from {markers.short_name(operation)}")


def _own_nodes(box: FlowNode) -> list[FlowNode]:
    """Returns the operations and the requests of a layer, without those of its sublayers."""
    nodes = []
    for child in box.children:
        if child.kind == FlowKind.FRAME:
            nodes += _own_nodes(child)
        elif not child.is_box:
            nodes.append(child)
    return nodes
