"""Colours a diagram by how far each layer's output is from that of another model."""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from jaxtutor.explorer.diagram.colouring.activations import FRAME_NOTE, run_notes, turn_text
from jaxtutor.explorer.diagram.colouring.canvas import Canvas
from jaxtutor.explorer.diagram.colouring.compared_calls import ComparedCall
from jaxtutor.explorer.diagram.colouring.comparing import ModelComparison
from jaxtutor.explorer.diagram.colouring.distance import ArrayDistance
from jaxtutor.explorer.diagram.colouring.matching import PairedBy
from jaxtutor.explorer.diagram.colouring.scale import ShadeScale, number_text
from jaxtutor.explorer.diagram.graph import FlowKind, FlowNode
from jaxtutor.explorer.diagram.overlay import Overlay, OverlayLegend, Shade
from jaxtutor.system.plurals import counted

_SAME = Shade("green", 0.15, "same")
_NO_MATCH = Shade("grey", 0.0, "no match")
_OTHER_SHAPE = Shade("purple", 1.0, "other shape")
_MOST_PATHS_NAMED = 3

_BASES_IN_WORDS = {
    PairedBy.PATH: "by path",
    PairedBy.NAME: "by name",
    PairedBy.WEIGHTS: "by weights",
    PairedBy.INPUT: "by input and shape",
    PairedBy.ORDER: "by order and shape",
}


class _Outcome(NamedTuple):
    distance: ArrayDistance
    differs: bool


def difference_overlay(canvas: Canvas, comparison: ModelComparison, other_name: str) -> Overlay:
    """Colours each box by how far its output is from the other model's, and marks the first.

    Args:
        canvas: The nodes to colour.
        comparison: The differences.
        other_name: What to call the other model, such as "the original".
    """
    nodes = canvas.nodes_by_site(comparison.run.probed)
    by_node: dict[FlowNode, list[ComparedCall]] = defaultdict(list)
    for call in comparison.calls:
        for layer in (nodes[inner.site] for inner in call.calls if inner.site in nodes):
            if box := canvas.box_for_value_of(layer):
                by_node[box].append(call)
    outcomes = {
        node: [
            _Outcome(comparison.differences[call].output, comparison.differs(call))
            for call in calls
            if call in comparison.pairs
        ]
        for node, calls in canvas.with_wrappers_ends(by_node).items()
    }
    outcomes |= {output: _outcomes_of_output(output, comparison) for output in canvas.flow.outputs}

    shades: dict[str, Shade] = {}
    largest: dict[FlowNode, float] = {}
    for node, paired in outcomes.items():
        worst = float(np.max([outcome.distance.relative for outcome in paired], initial=0))
        if not paired:
            shades[node.id] = _NO_MATCH
        elif not all(outcome.distance.fits for outcome in paired):
            shades[node.id] = _OTHER_SHAPE
        elif any(outcome.differs for outcome in paired):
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
        has_other_input = comparison.differences[first].has_same_input is False
        if has_other_input and not comparison.pairs[first].is_guess:
            text += ", from its input"
        if not first.layer.path:  # the whole model, so the mistake comes after its last layer
            outputs = canvas.flow.outputs
            wrong = (output for output in outputs if any(one.differs for one in outcomes[output]))
            node = next(wrong, node)
        remarks = canvas.remark_on(node, text)
    title = scale.title(f"How far each output is from that of {other_name}")
    notes = _notes(comparison, first, other_name)
    frames = (calls for node, calls in by_node.items() if node.kind == FlowKind.FRAME)
    if any(len({call.measured.call.site for call in calls}) > 1 for calls in frames):
        notes.append(FRAME_NOTE)
    return Overlay(shades, remarks=remarks, legend=OverlayLegend(title, samples, notes))


def _outcomes_of_output(output: FlowNode, comparison: ModelComparison) -> list[_Outcome]:
    """Returns how each array in one part of the model's result differs."""
    whole_model = comparison.calls[-1] if comparison.calls else None
    if whole_model is None:
        return []
    tolerance = comparison.tolerance_for(whole_model)
    part = output.result_path
    return [
        _Outcome(distance, distance.exceeds(tolerance))
        for path, distance in comparison.result_distances.items()
        if not part or f"{path}.".startswith((f"{part}.", f"{part}@"))
    ]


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
    elif pairs[first].basis != PairedBy.PATH:
        pair = pairs[first]
        match = f"{_name_of(pair.other)} {_BASES_IN_WORDS[pair.basis]}"
        notes.append(f"The first to differ is {_name_of(first)}, which was matched with {match}.")
        if pair.is_guess and comparison.differences[first].has_same_input is False:
            notes.append("Their inputs differ too, so that match may be wrong.")

    notes += _notes_on_matching(comparison)
    if not comparison.is_lined_up:
        notes.append("There are too many calls to match any by order.")
    notes += _unmatched_note("Only in this model", comparison.calls, set(pairs))
    paired_others = {pair.other for pair in pairs.values()}
    notes += _unmatched_note(f"Only in {other_name}", comparison.other_calls, paired_others)
    other_failure = comparison.other_run.probed.failure_note(other_name.capitalize())
    return notes + run_notes(comparison.run) + other_failure


def _notes_on_matching(comparison: ModelComparison) -> list[str]:
    """Returns how many layers were matched in each way, and where the evidence disagrees."""
    pairs = {call: comparison.pairs[call] for call in comparison.calls if call in comparison.pairs}
    bases: dict[str, PairedBy] = {}
    for call, pair in pairs.items():
        bases.setdefault(_name_of(call), pair.basis)
    counts = Counter(bases.values())
    parts = [
        f"{counts[basis]:,} {words}" for basis, words in _BASES_IN_WORDS.items() if counts[basis]
    ]
    notes = [f"Matched {counted(len(bases), 'layer')}: {', '.join(parts)}."] if parts else []

    swapped = [
        f"{_name_of(call)} has those of {_name_of(pair.swapped_with)}"
        for call, pair in pairs.items()
        if pair.swapped_with
    ]
    notes += _listed("The weights seem to be swapped", swapped)
    by_weights = [call for call, pair in pairs.items() if pair.basis == PairedBy.WEIGHTS]
    against_names = [call for call in by_weights if pairs[call].is_against_names]
    out_of_order = _out_of_order(comparison) - set(against_names)
    against_order = [call for call in by_weights if call in out_of_order]
    for evidence, calls in (
        ("their names", against_names),
        ("the order of the calls", against_order),
    ):
        matches = [f"{_name_of(call)} with {_name_of(pairs[call].other)}" for call in calls]
        notes += _listed(f"Matched by weights, against {evidence}", matches)
    return notes


def _out_of_order(comparison: ModelComparison) -> set[ComparedCall]:
    """Returns the calls that come before another in one model, and after it in the other model."""
    positions = {other: index for index, other in enumerate(comparison.other_calls)}
    calls = [
        call
        for call in comparison.calls
        if call in comparison.pairs and comparison.pairs[call].basis != PairedBy.ORDER
    ]
    order = np.array([positions[comparison.pairs[call].other] for call in calls], int)
    latest_so_far = np.maximum.accumulate(order)
    earliest_to_come = np.minimum.accumulate(order[::-1])[::-1]
    return set(itertools.compress(calls, latest_so_far != earliest_to_come))


def _name_of(call: ComparedCall) -> str:
    return call.layer.path or "the whole model"


def _unmatched_note(start: str, calls: list[ComparedCall], paired: set[ComparedCall]) -> list[str]:
    paired_names = {_name_of(call) for call in paired}
    return _listed(start, [name for name in map(_name_of, calls) if name not in paired_names])


def _listed(start: str, names: list[str]) -> list[str]:
    """Returns a sentence with the first few of some names, or nothing if there are none."""
    names = list(dict.fromkeys(names))
    if not names:
        return []
    more_count = len(names) - _MOST_PATHS_NAMED
    more = f" and {more_count:,} more" if more_count > 0 else ""
    return [f"{start}: {', '.join(names[:_MOST_PATHS_NAMED])}{more}."]
