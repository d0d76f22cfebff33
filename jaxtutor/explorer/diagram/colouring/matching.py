"""Pairs the calls of one model's layers with those of another model's.

1. Calls that have the same path are paired.
2. A layer with weights is paired with one that has as many and gives the same numbers.
3. The rest are lined up by the order of the calls and the sizes of their outputs.

`comparing.py` then compares each pair's arrays, and drops the guesses that prove wrong.
"""

import dataclasses
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from jaxtutor.explorer.diagram.colouring.canvas import place_of
from jaxtutor.explorer.diagram.colouring.measuring import MeasuredCall, Measurements, Moments
from jaxtutor.explorer.diagram.colouring.probed_call import LayerCall
from jaxtutor.explorer.diagram.watching import WatchedLayer
from jaxtutor.surgery.sites import is_edit

MAX_PAIRS_TO_LINE_UP = 25_000_000

# What lining up gains from a pair. One that is sure must outweigh several that only fit.
_FITS = 1
_SAME_TYPE = 1
_SAME_WEIGHT_COUNT = 4
_SAME_NUMBERS = 3
_SAME_NUMBERS_AND_WEIGHT_COUNT = 8
_PAIRED_ALREADY = 20


@dataclasses.dataclass(eq=False)
class ComparedCall:
    """A call of a layer together with the edits around it, such as a patch.

    Attributes:
        measured: The outermost of those calls. Its output is what the rest of the model sees.
        calls: All of them, with the innermost first.
        summary: A few numbers that are nearly equal for two outputs that are nearly equal.
    """

    measured: MeasuredCall
    calls: list[LayerCall]
    summary: np.ndarray

    @property
    def layer(self) -> WatchedLayer:
        """The layer inside the edits."""
        return self.calls[0].layer

    @property
    def size(self) -> int:
        """The size of the first array in the output."""
        return self.measured.sizes[0]

    @property
    def changes_nothing(self) -> bool:
        """Whether the call returns its input, as dropout does during inference."""
        return self.measured.output in self.measured.inputs

    @property
    def weight_count(self) -> int:
        """How many weights the call reads."""
        return self.measured.call.weight_count


class CallPair(NamedTuple):
    """The call in the other model that a call is compared with.

    Attributes:
        other: That call.
        is_by_path: Whether the two have the same path.
        is_sure: Whether they are known to be the same layer, whatever their outputs are.
    """

    other: ComparedCall
    is_by_path: bool
    is_sure: bool = False


def compared_calls(run: Measurements) -> list[ComparedCall]:
    """Returns the calls of a run that give an array, in the order in which they return."""
    rows = run.probed.outline.rows

    def is_edit_around(wrapper: LayerCall, inner: LayerCall) -> bool:
        layer = wrapper.layer
        if layer.path != inner.layer.path or not (layer.has_row and layer.wrapper_count):
            return False
        return is_edit(place_of(layer, rows[layer.path]))

    compared = []
    inner_calls: dict[LayerCall, list[LayerCall]] = defaultdict(list)
    for measured in run.calls:
        call = measured.call
        calls = [*inner_calls.pop(call, ()), call]
        if call.parent and is_edit_around(call.parent, call):
            inner_calls[call.parent] += calls
        elif measured.sizes:
            compared.append(ComparedCall(measured, calls, _summary(measured.output)))
    return compared


def _summary(output: Moments) -> np.ndarray:
    if output.count == output.nan_count + output.inf_count:
        return np.zeros(5)
    rms = output.norm / math.sqrt(output.count)
    means = [output.total / output.count, output.absolute_total / output.count]
    return np.array([rms, *means, output.lowest, output.highest])


def _distance(summary: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns how far a summary is from each of some others, relative to its own size."""
    rms, _, _, lowest, highest = summary
    if not rms:  # outputs of only zeros say nothing about which layers they are from
        return np.full(others.shape[:-1], np.inf)
    furthest = 4 * max(-lowest, highest)  # a single number is rounded more than a mean is
    return np.abs((others - summary) / [rms, rms, rms, furthest, furthest]).max(axis=-1)


class CallMatcher:
    """Pairs the calls of two runs.

    Args:
        own: The calls of the model that is drawn.
        others: Those of the other model.
        tolerance: The relative difference up to which two numbers count as the same.

    Attributes:
        pairs: For each of `own` that has one, its pair.
        is_lined_up: False if there were too many calls for the third step.
    """

    def __init__(
        self, own: list[ComparedCall], others: list[ComparedCall], tolerance: float
    ) -> None:
        self._own = own
        self._others = others
        self._tolerance = tolerance
        self.pairs: dict[ComparedCall, CallPair] = {}
        self.is_lined_up = len(own) * len(others) <= MAX_PAIRS_TO_LINE_UP

        self._pair_by_path()
        if self.is_lined_up:
            self._pair_twins()
            self._line_up()

    def _agree(self, call: ComparedCall, other: ComparedCall) -> bool:
        is_close = _distance(call.summary, other.summary) <= self._tolerance
        return call.size == other.size and bool(is_close)

    def _pair_by_path(self) -> None:
        other_chains = _chains_by_path(self._others)
        for path, chains in _chains_by_path(self._own).items():
            for chain, other_chain in zip(chains, other_chains.get(path, ()), strict=False):
                self._pair_chains(chain, other_chain)

    def _pair_chains(self, chain: list[ComparedCall], other_chain: list[ComparedCall]) -> None:
        """Pairs a layer and its wrappers with those that have the same path."""
        type_names = [call.layer.type_name for call in chain]
        other_type_names = [other.layer.type_name for other in other_chain]
        if len(chain) == len(other_chain) and type_names[-1] == other_type_names[-1]:
            for call, other in zip(chain, other_chain, strict=True):
                self.pairs[call] = CallPair(other, is_by_path=True, is_sure=True)
            return

        # One model may add the residual inside the layer, and the other outside it.
        for call in chain:
            fitting = [other for other in other_chain if other.size == call.size]
            if fitting:
                closest = min(
                    fitting, key=lambda other: _distance(call.summary, other.summary).item()
                )
                self.pairs[call] = CallPair(closest, is_by_path=True)
        if chain[-1].measured.call.parent is None and other_chain[-1].measured.call.parent is None:
            self.pairs[chain[-1]] = CallPair(other_chain[-1], is_by_path=True, is_sure=True)

    def _pair_twins(self) -> None:
        """Pairs layers that have moved, as those after an inserted layer have in a list."""
        settled = {call for call, pair in self.pairs.items() if self._agree(call, pair.other)}
        taken = {self.pairs[call].other for call in settled}
        candidates: dict[tuple[int, int], list[ComparedCall]] = defaultdict(list)
        for other in self._others:
            if other.weight_count and other not in taken and other.measured.call.parent:
                candidates[other.size, other.weight_count].append(other)

        twins: dict[ComparedCall, ComparedCall] = {}
        for call in self._own:
            alike = candidates.get((call.size, call.weight_count))
            if call in settled or not alike or not call.measured.call.parent:
                continue
            distances = _distance(call.summary, np.stack([other.summary for other in alike]))
            if distances.min() <= self._tolerance:
                twins[call] = alike.pop(int(distances.argmin()))
        moved = set(twins.values())
        self.pairs = {call: pair for call, pair in self.pairs.items() if pair.other not in moved}
        self.pairs |= {call: CallPair(other, is_by_path=False) for call, other in twins.items()}

    def _line_up(self) -> None:
        """Pairs the rest so that they keep their order, with the best total score."""
        if len(self.pairs) == len(self._own) or not self._others:
            return
        scores = self._scores()
        best = np.zeros((len(self._own) + 1, len(self._others) + 1), np.int32)
        for row, row_scores in enumerate(scores):
            if_paired = np.where(row_scores > 0, best[row, :-1] + row_scores, 0)
            best[row + 1, 1:] = np.maximum.accumulate(np.maximum(best[row, 1:], if_paired))

        # Walk back. A call is skipped where that costs nothing, so inner layers are paired first.
        row, column = scores.shape
        while row and column:
            if best[row, column] == best[row - 1, column]:
                row -= 1
            elif best[row, column] == best[row, column - 1]:
                column -= 1
            else:
                row -= 1
                column -= 1
                pair = CallPair(self._others[column], is_by_path=False)
                self.pairs.setdefault(self._own[row], pair)

    def _scores(self) -> np.ndarray:
        """Returns what each pair would be worth, as `[own, other]`. It is 0 if it can't be one."""
        others = self._others
        columns = {other: column for column, other in enumerate(others)}
        taken = {pair.other for pair in self.pairs.values()}
        is_free = np.array([other not in taken for other in others])
        sizes = np.array([other.size for other in others])
        weight_counts = np.array([other.weight_count for other in others])
        type_names = np.array([other.layer.type_name.lower() for other in others])
        change_nothing = np.array([other.changes_nothing for other in others])
        summaries = np.stack([other.summary for other in others])

        scores = np.zeros((len(self._own), len(others)), np.int8)
        for row, call in enumerate(self._own):
            if call in self.pairs:
                scores[row, columns[self.pairs[call].other]] = _PAIRED_ALREADY
                continue
            has_same_numbers = _distance(call.summary, summaries) <= self._tolerance
            has_same_count = (weight_counts == call.weight_count) & (weight_counts > 0)
            score = _FITS + _SAME_NUMBERS * has_same_numbers + _SAME_WEIGHT_COUNT * has_same_count
            is_twin = has_same_numbers & (weight_counts == call.weight_count)
            score += _SAME_NUMBERS_AND_WEIGHT_COUNT * is_twin
            has_same_type = type_names == call.layer.type_name.lower()
            score += _SAME_TYPE * has_same_type
            # Unless two give the same numbers, both must have weights or not, and do work or not.
            is_same_kind = (weight_counts > 0) == (call.weight_count > 0)
            is_same_kind &= has_same_type | (change_nothing == call.changes_nothing)
            fits = is_free & (sizes == call.size) & (is_same_kind | has_same_numbers)
            scores[row] = np.where(fits, score, 0)
        return scores


def _chains_by_path(calls: list[ComparedCall]) -> dict[str, list[list[ComparedCall]]]:
    """Returns, for each call at a path, the layer and then the wrappers around it."""
    chains: dict[str, list[list[ComparedCall]]] = defaultdict(list)
    for call in calls:
        earlier = chains[call.layer.path]
        if earlier and earlier[-1][-1].measured.call.parent in call.calls:
            earlier[-1].append(call)
        else:
            earlier.append([call])
    return chains
