"""Colours a diagram by how far each layer's output is from that of another model."""

import itertools
from collections import defaultdict

import numpy as np

from jaxtutor.explorer.diagram.colouring.activations import run_notes, turn_text
from jaxtutor.explorer.diagram.colouring.canvas import Canvas
from jaxtutor.explorer.diagram.colouring.comparing import ModelComparison
from jaxtutor.explorer.diagram.colouring.matching import ComparedCall
from jaxtutor.explorer.diagram.colouring.scale import ShadeScale, number_text
from jaxtutor.explorer.diagram.graph import FlowNode
from jaxtutor.explorer.diagram.overlay import Overlay, OverlayLegend, Shade
from jaxtutor.system.plurals import counted

_SAME = Shade("green", 0.15, "same")
_NO_MATCH = Shade("grey", 0.0, "no match")
_OTHER_SHAPE = Shade("purple", 1.0, "other shape")
_MOST_PATHS_NAMED = 3


def difference_overlay(canvas: Canvas, comparison: ModelComparison, other_name: str) -> Overlay:
    """Colours each box by how far its output is from the other model's, and marks the first.

    Args:
        canvas: The nodes to colour.
        comparison: The differences.
        other_name: What to call the other model, such as "the original".
    """
    nodes = canvas.nodes_by_site(comparison.run.probed)
    shown = set(canvas.shown)
    by_node: dict[FlowNode, list[ComparedCall]] = defaultdict(list)
    for call in comparison.calls:
        for inner in call.calls:
            if nodes.get(inner.site) in shown:
                by_node[nodes[inner.site]].append(call)

    shades: dict[str, Shade] = {}
    largest: dict[FlowNode, float] = {}
    for node, calls in canvas.with_wrappers_ends(by_node).items():
        paired = [call for call in calls if call in comparison.pairs]
        distances = [comparison.differences[call].output for call in paired]
        worst = float(np.max([distance.relative for distance in distances], initial=0))
        if not paired:
            shades[node.id] = _NO_MATCH
        elif not all(distance.fits for distance in distances):
            shades[node.id] = _OTHER_SHAPE
        elif any(comparison.differs(call) for call in paired):
            largest[node] = worst
        else:
            shades[node.id] = (
                _SAME._replace(text=f"same ({number_text(worst)})") if worst else _SAME
            )

    scale = ShadeScale(canvas.painted_values(largest), "orange")
    special = [shade for shade in (_OTHER_SHAPE, _NO_MATCH) if shade in shades.values()]
    samples = [_SAME, *(shade for shade in scale.samples() if shade.strength), *special]
    shades |= {node.id: scale.shade(value) for node, value in largest.items()}

    first = next((call for call in comparison.calls if comparison.differs(call)), None)
    remarks = {}
    if first:
        around = itertools.chain(first.calls, first.measured.call.ancestors())
        node = next((nodes[call.site] for call in around if call.site in nodes), canvas.flow.root)
        text = f"first to differ{turn_text(first.measured.call, comparison.run)}"
        if comparison.differences[first].has_same_input is False:
            text += ", from its input"
        remarks = canvas.remark_on(node, text)
    title = scale.title(f"How far each output is from that of {other_name}")
    notes = _notes(comparison, first, other_name)
    return Overlay(shades, remarks=remarks, legend=OverlayLegend(title, samples, notes))


def _notes(comparison: ModelComparison, first: ComparedCall | None, other_name: str) -> list[str]:
    """Returns the sentences that say what was measured, and how the layers were matched."""
    pairs = comparison.pairs
    notes = [
        "It is ‖a − b‖ ÷ max(‖a‖, ‖b‖). "
        f"Up to {number_text(comparison.tolerance)} counts as rounding."
    ]
    if comparison.raised_tolerances:
        most = number_text(max(comparison.raised_tolerances.values()))
        notes.append(f"Some layers magnify rounding, so after those the limit is up to {most}.")
    if any(call.measured.call.turn for call in pairs):
        notes.append("In a loop, it is the largest of all the turns.")
    if first is None:
        notes.append("No matched layer differs." if pairs else "No layer could be matched.")
    elif not pairs[first].is_by_path:
        names = _name_of(first), _name_of(pairs[first].other)
        notes.append("The first to differ is {}, which was matched with {}.".format(*names))

    by_path = {_name_of(call) for call, pair in pairs.items() if pair.is_by_path}
    by_order = {_name_of(call) for call, pair in pairs.items() if not pair.is_by_path} - by_path
    matched = f"Matched {counted(len(by_path), 'layer')} by path"
    notes.append(
        f"{matched}, and {len(by_order):,} by order and shape." if by_order else f"{matched}."
    )
    if not comparison.is_lined_up:
        notes.append("There are too many calls to match any by order.")
    notes += _unmatched_note("Only in this model", comparison.calls, set(pairs))
    paired_others = {pair.other for pair in pairs.values()}
    notes += _unmatched_note(f"Only in {other_name}", comparison.other_calls, paired_others)
    other_failure = comparison.other_run.probed.failure_note(other_name.capitalize())
    return notes + run_notes(comparison.run) + other_failure


def _name_of(call: ComparedCall) -> str:
    return call.layer.path or "the whole model"


def _unmatched_note(start: str, calls: list[ComparedCall], paired: set[ComparedCall]) -> list[str]:
    paired_names = {_name_of(call) for call in paired}
    names = list(dict.fromkeys(name for name in map(_name_of, calls) if name not in paired_names))
    if not names:
        return []
    more_count = len(names) - _MOST_PATHS_NAMED
    more = f" and {more_count:,} more" if more_count > 0 else ""
    return [f"{start}: {', '.join(names[:_MOST_PATHS_NAMED])}{more}."]
