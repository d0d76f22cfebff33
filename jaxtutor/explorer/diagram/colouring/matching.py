"""Pairs the calls of one model's layers with those of another model's.

1. Calls are paired if their paths are equal, or equal but for case and separators.
2. A layer is paired with one that has as many weights and gives the same numbers, or with the only
   one whose weights hold the same numbers. If the names of the two cross over, the names win.
3. A layer with weights is paired with one of its size that gets the same input.
4. The rest are lined up by the order of the calls and the sizes of their outputs.

`comparing.py` then compares each pair's arrays, and drops the guesses that prove wrong.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from jaxtutor.explorer.diagram.colouring.compared_calls import (
    ComparedCall,
    WeightSummaries,
    compared_calls,
    summary_distance,
)
from jaxtutor.explorer.diagram.colouring.measuring import Measurements
from jaxtutor.explorer.diagram.colouring.probed_call import LayerCall

MAX_PAIRS_TO_LINE_UP = 25_000_000

# Unrelated weights, or unrelated inputs after a norm, have summaries that are not far apart.
_LOOSEST_EVIDENCE = 2e-3

# What lining up gains from a pair. One that is sure must outweigh several that only fit.
_FITS = 1
_SAME_TYPE = 1
_SAME_WEIGHT_COUNT = 4
_SAME_NUMBERS = 3
_SAME_NUMBERS_AND_WEIGHT_COUNT = 8
_PAIRED_ALREADY = 20


class PairedBy(Enum):
    """The evidence that two calls are of the same layer."""

    PATH = auto()
    NAME = auto()
    WEIGHTS = auto()
    INPUT = auto()
    ORDER = auto()


class CallPair(NamedTuple):
    """The call in the other model that a call is compared with.

    Attributes:
        other: That call.
        basis: Why the two were paired.
        is_sure: Whether they are known to be the same layer, whatever their outputs are.
        swapped_with: The call that its weights would pair it with, if the names overruled that.
        is_against_names: Whether the weights overruled the name of either call.
    """

    other: ComparedCall
    basis: PairedBy
    is_sure: bool = False
    swapped_with: ComparedCall | None = None
    is_against_names: bool = False

    @property
    def is_guess(self) -> bool:
        """Whether neither names nor weights say that the two are the same layer."""
        return self.basis in (PairedBy.INPUT, PairedBy.ORDER)


class CallMatcher:
    """Pairs the calls of two runs.

    Args:
        run: The run of the model that is drawn.
        other_run: That of the other model.
        tolerance: The relative difference up to which two numbers count as the same.

    Attributes:
        own: The calls of the first run.
        others: Those of the other run.
        pairs: For each of `own` that has one, its pair.
        is_lined_up: False if there were too many calls for any step but the first.
    """

    def __init__(self, run: Measurements, other_run: Measurements, tolerance: float) -> None:
        self.own = compared_calls(run)
        self.others = compared_calls(other_run)
        self._tolerance = tolerance
        self._strict_tolerance = min(tolerance, _LOOSEST_EVIDENCE)
        self.pairs: dict[ComparedCall, CallPair] = {}
        self.is_lined_up = len(self.own) * len(self.others) <= MAX_PAIRS_TO_LINE_UP

        self._pair_by_path()
        if self.is_lined_up:
            named = dict(self.pairs)
            self._pair_twins()
            self._pair_by_weights(WeightSummaries(run), WeightSummaries(other_run))
            self._weigh_against_names(named)
            self._pair_by_input()
            self._line_up()

    def _agree(self, call: ComparedCall, other: ComparedCall) -> bool:
        is_close = summary_distance(call.summary, other.summary) <= self._tolerance
        return call.size == other.size and bool(is_close)

    def _pair_by_path(self) -> None:
        own_chains = _chains_by_path(self.own)
        other_chains = _chains_by_path(self.others)
        own_paths = _grouped_by_plain_name(own_chains.keys() - other_chains.keys())
        other_paths = _grouped_by_plain_name(other_chains.keys() - own_chains.keys())
        for path, chains in own_chains.items():
            name = _plain_name(path)
            if path in other_chains:
                other_path, basis = path, PairedBy.PATH
            elif len(own_paths[name]) == len(other_paths[name]) == 1:
                other_path, basis = other_paths[name][0], PairedBy.NAME
            else:
                continue
            for chain, other_chain in zip(chains, other_chains[other_path], strict=False):
                self._pair_chains(chain, other_chain, basis)

    def _pair_chains(
        self, chain: list[ComparedCall], other_chain: list[ComparedCall], basis: PairedBy
    ) -> None:
        """Pairs a layer and its wrappers with those that have the same path."""
        type_names = [call.layer.type_name for call in chain]
        other_type_names = [other.layer.type_name for other in other_chain]
        if len(chain) == len(other_chain) and type_names[-1] == other_type_names[-1]:
            for call, other in zip(chain, other_chain, strict=True):
                self.pairs[call] = CallPair(other, basis, is_sure=basis == PairedBy.PATH)
            return

        # One model may add the residual inside the layer, and the other outside it.
        for call in chain:
            fitting = [other for other in other_chain if other.size == call.size]
            if fitting:
                closest = min(
                    fitting, key=lambda other: summary_distance(call.summary, other.summary).item()
                )
                self.pairs[call] = CallPair(closest, basis)
        if chain[-1].parent is None and other_chain[-1].parent is None:
            self.pairs[chain[-1]] = CallPair(other_chain[-1], basis, is_sure=True)

    def _pair_twins(self) -> None:
        """Pairs layers that have moved, as those after an inserted layer have in a list."""
        settled = {call for call, pair in self.pairs.items() if self._agree(call, pair.other)}
        taken = {self.pairs[call].other for call in settled}
        candidates: dict[tuple[int, int], list[ComparedCall]] = defaultdict(list)
        for other in self.others:
            if other.weight_count and other not in taken and other.parent:
                candidates[other.size, other.weight_count].append(other)

        twins: dict[ComparedCall, ComparedCall] = {}
        for call in self.own:
            alike = candidates.get((call.size, call.weight_count))
            if call in settled or not alike or not call.parent:
                continue
            distances = summary_distance(call.summary, np.stack([other.summary for other in alike]))
            if distances.min() <= self._tolerance:
                twins[call] = alike.pop(int(distances.argmin()))
        moved = set(twins.values())
        self.pairs = {call: pair for call, pair in self.pairs.items() if pair.other not in moved}
        self.pairs |= {call: CallPair(other, PairedBy.WEIGHTS) for call, other in twins.items()}

    def _unpaired(self) -> tuple[list[ComparedCall], list[ComparedCall]]:
        """Returns the layers of each model that have weights, and no pair yet."""
        taken = {*self.pairs, *(pair.other for pair in self.pairs.values())}
        own, others = (
            [call for call in calls if call.weight_count and call.parent and call not in taken]
            for calls in (self.own, self.others)
        )
        return own, others

    def _pair_by_weights(self, weights: WeightSummaries, other_weights: WeightSummaries) -> None:
        """Pairs two layers whose weights hold the same numbers, if those of no third one do."""
        own, others = map(_grouped_by_sizes, self._unpaired())
        for sizes in own.keys() & others.keys():
            summaries = np.stack([other_weights.summary_for(other) for other in others[sizes]])
            distances = [
                summary_distance(weights.summary_for(call), summaries) for call in own[sizes]
            ]
            are_same = np.stack(distances) <= self._strict_tolerance  # [own, other]
            is_only = (are_same.sum(axis=1, keepdims=True) == 1) & (are_same.sum(axis=0) == 1)
            for row, column in np.argwhere(are_same & is_only):
                self.pairs[own[sizes][row]] = CallPair(others[sizes][column], PairedBy.WEIGHTS)

    def _weigh_against_names(self, named: dict[ComparedCall, CallPair]) -> None:
        """Undoes the pairs that cross two names, as `q` with `K` does if weights were swapped.

        Names that differ only in their numbers don't count, since an added layer changes those.
        """
        named_others = {pair.other for pair in named.values()}
        own_siblings = _sibling_finder(self.own)
        other_siblings = _sibling_finder(self.others)
        by_name: dict[ComparedCall, CallPair] = {}
        for call, pair in list(self.pairs.items()):
            if pair.basis != PairedBy.WEIGHTS:
                continue
            twin = pair.other
            rival = named.get(call)
            if rival and rival.other is twin:
                continue
            if rival is None and (sibling := other_siblings(twin, call.layer.label)):
                rival = None if sibling is twin else CallPair(sibling, PairedBy.NAME)
            is_crossed = twin in named_others or own_siblings(call, twin.layer.label)
            if rival and is_crossed and _words_in(rival.other) != _words_in(twin):
                by_name[call] = rival._replace(swapped_with=twin)
            elif rival or twin in named_others:
                self.pairs[call] = pair._replace(is_against_names=True)

        claimed = {pair.other for pair in by_name.values()}
        self.pairs = {call: pair for call, pair in self.pairs.items() if pair.other not in claimed}
        self.pairs |= by_name
        taken = {pair.other for pair in self.pairs.values()}
        for call, pair in named.items():  # a twin that is now undone may have taken its place
            if pair.other not in taken:
                self.pairs.setdefault(call, pair)

    def _pair_by_input(self) -> None:
        """Pairs layers that read the same array, in whichever order the two models call them."""
        own, others = self._unpaired()
        if not others:
            return
        parents = {call.parent for call in [*self.own, *self.others]}
        sizes = np.array([other.size for other in others])
        weight_counts = np.array([other.weight_count for other in others])
        labels = np.array([_plain_name(other.layer.label) for other in others])
        inputs = np.stack([other.input_summary for other in others])
        are_leaves = np.array([other.calls[0] not in parents for other in others])
        is_free = np.ones(len(others), bool)
        for needs_same_label in (True, False):
            for call in own:
                if call in self.pairs:
                    continue
                ratios = np.abs(np.log2(weight_counts / call.weight_count))
                # A single layer may have gained or lost a bias.
                is_alike = (ratios == 0) | (
                    (ratios <= 1) & are_leaves & (call.calls[0] not in parents)
                )
                fits = is_free & is_alike & (sizes == call.size)
                fits &= summary_distance(call.input_summary, inputs) <= self._strict_tolerance
                if needs_same_label:
                    fits &= labels == _plain_name(call.layer.label)
                if fits.any():
                    index = int(np.where(fits, ratios, np.inf).argmin())
                    is_free[index] = False
                    self.pairs[call] = CallPair(others[index], PairedBy.INPUT)

    def _line_up(self) -> None:
        """Pairs the rest so that they keep their order, with the best total score."""
        if len(self.pairs) == len(self.own) or not self.others:
            return
        scores = self._scores()
        best = np.zeros((len(self.own) + 1, len(self.others) + 1), np.int32)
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
                pair = CallPair(self.others[column], PairedBy.ORDER)
                self.pairs.setdefault(self.own[row], pair)

    def _scores(self) -> np.ndarray:
        """Returns what each pair would be worth, as `[own, other]`. It is 0 if it can't be one."""
        others = self.others
        columns = {other: column for column, other in enumerate(others)}
        taken = {pair.other for pair in self.pairs.values()}
        is_free = np.array([other not in taken for other in others])
        sizes = np.array([other.size for other in others])
        weight_counts = np.array([other.weight_count for other in others])
        type_names = np.array([other.layer.type_name.lower() for other in others])
        change_nothing = np.array([other.changes_nothing for other in others])
        summaries = np.stack([other.summary for other in others])

        scores = np.zeros((len(self.own), len(others)), np.int8)
        for row, call in enumerate(self.own):
            if call in self.pairs:
                scores[row, columns[self.pairs[call].other]] = _PAIRED_ALREADY
                continue
            has_same_numbers = summary_distance(call.summary, summaries) <= self._tolerance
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
        if earlier and earlier[-1][-1].parent in call.calls:
            earlier[-1].append(call)
        else:
            earlier.append([call])
    return chains


def _plain_name(path: str) -> str:
    """Returns a path in lower case, with separators only where they keep two numbers apart."""
    dotted = re.sub(r"[\W_]+", ".", path.lower())
    return re.sub(r"(?<!\d)\.|\.(?!\d)", "", dotted)


def _words_in(call: ComparedCall) -> str:
    return re.sub(r"[\W\d_]", "", call.layer.path.lower())


def _grouped_by_plain_name(paths: set[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        groups[_plain_name(path)].append(path)
    return groups


def _grouped_by_sizes(calls: list[ComparedCall]) -> dict[tuple[int, int], list[ComparedCall]]:
    groups: dict[tuple[int, int], list[ComparedCall]] = defaultdict(list)
    for call in calls:
        groups[call.size, call.weight_count].append(call)
    return groups


def _sibling_finder(
    calls: list[ComparedCall],
) -> Callable[[ComparedCall, str], ComparedCall | None]:
    """Returns a function that finds the only call with some label beside a given call."""
    groups: dict[tuple[LayerCall | None, str], list[ComparedCall]] = defaultdict(list)
    for call in calls:
        groups[call.parent, _plain_name(call.layer.label)].append(call)

    def find(call: ComparedCall, label: str) -> ComparedCall | None:
        found = groups.get((call.parent, _plain_name(label)), [])
        is_a_name = any(map(str.isalpha, label))  # and not only a position in a list
        return found[0] if is_a_name and len(found) == 1 else None

    return find
