"""Runs two models side by side, and measures how far the outputs of their layers differ."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxtutor.explorer.diagram.colouring.canvas import Canvas
from jaxtutor.explorer.diagram.colouring.compared_calls import ComparedCall
from jaxtutor.explorer.diagram.colouring.distance import ArrayDistance, distance_between
from jaxtutor.explorer.diagram.colouring.matching import CallMatcher
from jaxtutor.explorer.diagram.colouring.measuring import Measurements
from jaxtutor.explorer.diagram.colouring.probed_call import (
    CallEvent,
    CallSite,
    LayerCall,
    ProbedCall,
)
from jaxtutor.explorer.diagram.graph import FlowNode

# The relative difference that rounding may cause, by the coarsest dtype in either model.
_TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 1e-5, "float64": 1e-10}

# A layer may magnify rounding. It is then allowed more, but only up to these two limits.
_MOST_MAGNIFICATION = 300
_LARGEST_TOLERANCE = 0.2
_MARGIN_OVER_NOISE = 2

# Two outputs that are closer than this are those of the same layer, and not of a wrong guess.
_CLOSEST_WRONG_GUESS = 1e-3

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

    Args:
        run: The measurements of the model that is drawn.
        other_run: Those of the other model.
        canvas: It has the graph of the first model.

    Attributes:
        dtype_name: The dtype whose rounding is ignored.
        tolerance: The relative difference up to which two outputs count as the same.
        raised_tolerances: The same for the calls that are allowed more, as they magnify rounding.
        calls: The calls of the model that is drawn, in the order in which they return.
        other_calls: Those of the other model.
        is_lined_up: False if there were too many calls to match any by their order.
        pairs: For each call that has one, its pair.
        differences: For the same calls, how they differ.
        result_distances: How far each array that the model returns is off, under its path.
    """

    def __init__(self, run: Measurements, other_run: Measurements, canvas: Canvas) -> None:
        self.run = run
        self.other_run = other_run
        self.dtype_name = _rounded_dtype(run, other_run)
        self.tolerance = _TOLERANCES[self.dtype_name]
        matcher = CallMatcher(run, other_run, self.tolerance)
        self.calls = matcher.own
        self.other_calls = matcher.others
        self.is_lined_up = matcher.is_lined_up
        self.pairs = matcher.pairs
        self.result_distances: dict[str, ArrayDistance] = {}
        self.differences = dict(self._compare_pairs())
        self.raised_tolerances = dict(self._tolerances_of_sensitive_layers())
        self._drop_wrong_guesses(canvas)

    def differs(self, call: ComparedCall) -> bool:
        """Returns whether a call has a pair, and differs from it by more than rounding."""
        tolerance = self.tolerance_for(call)
        return call in self.differences and self.differences[call].output.exceeds(tolerance)

    def tolerance_for(self, call: ComparedCall) -> float:
        """Returns the relative difference up to which a call's output counts as the same."""
        return self.raised_tolerances.get(call, self.tolerance)

    def _tolerances_of_sensitive_layers(self) -> Iterator[tuple[ComparedCall, float]]:
        """Yields the calls that differ by more than the tolerance, but may do so by rounding.

        A softmax of large scores magnifies rounding errors hundreds of times. To see how much, the
        model runs once more with its weights moved as rounding would move them.
        """
        limit = min(_MOST_MAGNIFICATION * self.tolerance, _LARGEST_TOLERANCE)
        doubtful = {
            _turn_of(call.measured.call): call
            for call, difference in self.differences.items()
            if self.tolerance < difference.output.relative <= limit
        }
        if not doubtful:
            return
        probed = self.run.probed
        moved = probed.with_rounding_errors(float(jnp.finfo(self.dtype_name).eps))
        both_ends = zip(_ends_of_calls(probed), _ends_of_calls(moved), strict=False)
        noise = 0.0
        for (turn, event), (moved_turn, moved_event) in both_ends:
            if turn != moved_turn or not doubtful:  # a cond may have taken another branch
                return
            # What one layer has magnified may reach any later one.
            distance = distance_between(
                event.outputs or [], moved_event.outputs or [], can_transpose=False
            )
            noise = max(noise, np.nan_to_num(distance.relative))
            tolerance = min(_MARGIN_OVER_NOISE * noise, limit)
            call = doubtful.pop(turn, None)
            if call and self.differences[call].output.relative <= tolerance:
                yield call, tolerance

    def _compare_pairs(self) -> Iterator[tuple[ComparedCall, LayerDifference]]:
        """Runs both models. The other one goes only as far as the next pair needs."""
        own_calls = {_turn_of(call.measured.call): call for call in self.pairs}
        uses_left = Counter(_turn_of(pair.other.measured.call) for pair in self.pairs.values())
        waiting: dict[_Turn, CallEvent] = {}
        other_ends = _ends_of_calls(self.other_run.probed)
        for turn, event in _ends_of_calls(self.run.probed):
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
        if is_root:
            arrays = zip(event.output_paths, outputs, other_outputs, strict=False)
            self.result_distances = {
                path: distance_between([array], [other_array], can_transpose=True)
                for path, array, other_array in arrays
            }
        if not (distance.exceeds(self.tolerance) and event.inputs and other.inputs):
            return LayerDifference(distance)
        of_input = distance_between(event.inputs[:1], other.inputs[:1], can_transpose=True)
        if not of_input.fits:
            return LayerDifference(distance)
        # The input may hold magnified rounding. If so, it is too small to explain the output.
        tolerance = max(self.tolerance, np.nan_to_num(distance.relative) / _MOST_MAGNIFICATION)
        return LayerDifference(distance, has_same_input=not of_input.exceeds(tolerance))

    def _drop_wrong_guesses(self, canvas: Canvas) -> None:
        """Drops a guessed pair that differs, if what is computed from its output agrees again."""
        agreeing = {
            call
            for call in self.differences
            if not self.differs(call) and call.measured.output.norm
        }
        harmless = self._calls_that_lead_to(agreeing, canvas)
        agreeing_inputs = {
            call.measured.inputs[0]
            for call, known in self.differences.items()
            if known.has_same_input and len(call.measured.inputs) == 1
        }
        for call, pair in list(self.pairs.items()):
            if call not in self.differences:
                del self.pairs[call]
                continue
            distance = self.differences[call].output
            is_sure = pair.is_sure and distance.has_same_shapes
            if is_sure or not self.differs(call) or not distance.exceeds(_CLOSEST_WRONG_GUESS):
                continue
            if call in harmless or call.measured.output in agreeing_inputs:
                del self.pairs[call]
                del self.differences[call]

    def _calls_that_lead_to(self, ends: set[ComparedCall], canvas: Canvas) -> set[ComparedCall]:
        """Returns the calls from whose output a later call among `ends` is computed."""
        boxes = canvas.nodes_by_site(self.run.probed)

        def sources_of_output(call: ComparedCall) -> list[FlowNode]:
            box = boxes.get(call.measured.call.site)
            return [value.source for value in box.outputs] if box else []

        # For each operation, the index of the last of `ends` that depends on it.
        last_end: dict[FlowNode, int] = {}
        for index, call in enumerate(self.calls):
            if call in ends:
                last_end.update(dict.fromkeys(sources_of_output(call), index))
        for node in reversed(canvas.flow.nodes.values()):
            for value in node.inputs if node in last_end else ():
                last_end[value.source] = max(last_end.get(value.source, -1), last_end[node])
        return {
            call
            for index, call in enumerate(self.calls)
            if any(last_end.get(source, -1) > index for source in sources_of_output(call))
        }


def _turn_of(call: LayerCall) -> _Turn:
    return call.site, call.turn


def _ends_of_calls(probed: ProbedCall) -> Iterator[tuple[_Turn, CallEvent]]:
    events = probed.run()
    return ((_turn_of(event.call), event) for event in events if event.outputs is not None)


def _rounded_dtype(run: Measurements, other_run: Measurements) -> str:
    """Returns the name of the coarsest dtype in which the two models may round differently."""
    dtypes: set[Any] = run.probed.dtypes | other_run.probed.dtypes
    names = {jnp.finfo(dtype).dtype.name for dtype in dtypes}
    if run.probed.program == other_run.probed.program and names != {"float64"}:
        return "float32"  # the same operations round in the same way, so less can be ignored
    return next((name for name in _TOLERANCES if name in names), "float32")
