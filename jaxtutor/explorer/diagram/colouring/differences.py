"""Runs two models side by side, and colours a diagram by how far their layers' outputs differ."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxtutor.explorer.diagram.colouring.activations import run_notes, turn_text
from jaxtutor.explorer.diagram.colouring.canvas import Canvas
from jaxtutor.explorer.diagram.colouring.distance import ArrayDistance, distance_between
from jaxtutor.explorer.diagram.colouring.matching import CallMatcher, ComparedCall, compared_calls
from jaxtutor.explorer.diagram.colouring.measuring import Measurements, Moments
from jaxtutor.explorer.diagram.colouring.scale import ShadeScale, number_text
from jaxtutor.explorer.diagram.colouring.tapped_call import CallEvent, CallSite, LayerCall
from jaxtutor.explorer.diagram.graph import FlowNode
from jaxtutor.explorer.diagram.overlay import Overlay, OverlayLegend, Shade
from jaxtutor.system.plurals import counted

# The relative difference that rounding may cause, by the coarsest dtype in either model.
_TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 3e-5, "float64": 1e-10}

_SAME = Shade("green", 0.15, "same")
_NO_MATCH = Shade("grey", 0.0, "no match")
_OTHER_SHAPE = Shade("purple", 1.0, "other shape")
_MOST_PATHS_NAMED = 3

_Turn = tuple[CallSite, int]
"""Names one call of a layer. It is the same in every run."""


class LayerDifference(NamedTuple):
    """How one call differs from its pair.

    Attributes:
        output: How far their outputs are apart.
        has_same_input: If those differ, whether their first inputs agree. None if it is not known.
    """

    output: ArrayDistance
    has_same_input: bool | None = None


class ModelComparison:
    """Compares the outputs of two models' layers. It holds few of them at any time.

    Attributes:
        run: The measurements of the model that is drawn.
        other_run: Those of the other model.
        dtype_name: The dtype whose rounding is ignored.
        tolerance: The relative difference up to which two outputs count as the same.
        calls: The calls of the model that is drawn, in the order in which they return.
        other_calls: Those of the other model.
        pairs: For each call that has one, its pair.
        differences: For the same calls, how they differ.
    """

    def __init__(self, run: Measurements, other_run: Measurements) -> None:
        self.run = run
        self.other_run = other_run
        self.dtype_name = _rounded_dtype(run, other_run)
        self.tolerance = _TOLERANCES[self.dtype_name]
        self.calls = compared_calls(run)
        self.other_calls = compared_calls(other_run)
        matcher = CallMatcher(self.calls, self.other_calls, self.tolerance)
        self.is_lined_up = matcher.is_lined_up
        self.pairs = matcher.pairs
        self.differences = dict(self._compare_pairs())
        self._drop_wrong_guesses()

    def differs(self, call: ComparedCall) -> bool:
        """Returns whether a call has a pair, and differs from it by more than rounding."""
        return call in self.differences and self.differences[call].output.exceeds(self.tolerance)

    def _compare_pairs(self) -> Iterator[tuple[ComparedCall, LayerDifference]]:
        """Runs both models. The other one goes only as far as the next pair needs."""
        own_calls = {_turn_of(call.measured.call): call for call in self.pairs}
        uses_left = Counter(_turn_of(pair.other.measured.call) for pair in self.pairs.values())
        waiting: dict[_Turn, CallEvent] = {}
        other_ends = _ends_of_calls(self.other_run)
        for turn, event in _ends_of_calls(self.run):
            if turn not in own_calls:
                continue
            pair = self.pairs[own_calls[turn]]
            wanted = _turn_of(pair.other.measured.call)
            while wanted not in waiting:
                other_turn, other_event = next(other_ends, (None, None))
                if other_turn is None or other_event is None:
                    raise ValueError("The other model does not do the same in every run.")
                if other_turn in uses_left:
                    waiting[other_turn] = other_event
            uses_left[wanted] -= 1
            other = waiting[wanted] if uses_left[wanted] else waiting.pop(wanted)
            yield own_calls[turn], self._difference(event, other, pair.is_sure)

    def _difference(self, event: CallEvent, other: CallEvent, is_sure: bool) -> LayerDifference:
        outputs = event.outputs or []
        other_outputs = other.outputs or []
        if len(outputs) != len(other_outputs):  # one of them also returns a state or a log
            outputs = outputs[:1]
            other_outputs = other_outputs[:1]
        # The same layer must keep the order of its axes. A port may have them in another.
        is_root = event.call.parent is None
        distance = distance_between(outputs, other_outputs, can_transpose=is_root or not is_sure)
        if not (distance.exceeds(self.tolerance) and event.inputs and other.inputs):
            return LayerDifference(distance)
        of_input = distance_between(event.inputs[:1], other.inputs[:1], can_transpose=True)
        has_same_input = not of_input.exceeds(self.tolerance) if of_input.fits else None
        return LayerDifference(distance, has_same_input)

    def _drop_wrong_guesses(self) -> None:
        """Drops a guessed pair that differs, if the layer around it or the next input agrees."""
        agreeing = [
            call
            for call in self.differences
            if not self.differs(call) and call.measured.output.norm
        ]
        agreeing_calls = {call.measured.call for call in agreeing}
        harmless: set[Moments] = {given for call in agreeing for given in call.measured.inputs}
        for call, known in self.differences.items():
            if known.has_same_input and len(call.measured.inputs) == 1:
                harmless.update(call.measured.inputs)
        for call, pair in list(self.pairs.items()):
            difference = self.differences.get(call)
            is_sure = difference and pair.is_sure and difference.output.has_same_shapes
            if is_sure or (difference and not self.differs(call)):
                continue
            is_inside_agreeing = not agreeing_calls.isdisjoint(call.measured.call.ancestors())
            is_wrong = is_inside_agreeing or call.measured.output in harmless
            if is_wrong or not difference:
                del self.pairs[call]
                self.differences.pop(call, None)


def _turn_of(call: LayerCall) -> _Turn:
    return call.site, call.turn


def _ends_of_calls(run: Measurements) -> Iterator[tuple[_Turn, CallEvent]]:
    events = run.tapped.run()
    return ((_turn_of(event.call), event) for event in events if event.outputs is not None)


def _rounded_dtype(run: Measurements, other_run: Measurements) -> str:
    """Returns the name of the coarsest dtype in which the two models may round differently."""
    dtypes: set[Any] = run.tapped.dtypes | other_run.tapped.dtypes
    names = {jnp.finfo(dtype).dtype.name for dtype in dtypes}
    if run.tapped.program == other_run.tapped.program and names != {"float64"}:
        return "float32"  # the same operations round in the same way, so less can be ignored
    return next((name for name in _TOLERANCES if name in names), "float32")


def difference_overlay(canvas: Canvas, comparison: ModelComparison, other_name: str) -> Overlay:
    """Colours each box by how far its output is from the other model's, and marks the first.

    Args:
        canvas: The nodes to colour.
        comparison: The differences.
        other_name: What to call the other model, such as "the original".
    """
    nodes = canvas.nodes_by_site(comparison.run.tapped)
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
    other_failure = comparison.other_run.tapped.failure_note(other_name.capitalize())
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
