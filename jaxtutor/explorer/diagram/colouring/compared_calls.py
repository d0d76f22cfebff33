"""Lists the calls of a run that can be compared, and sums up their arrays in a few numbers."""

import dataclasses
import functools
import math
from collections import defaultdict

import numpy as np

from jaxtutor.explorer.diagram.colouring.canvas import place_of
from jaxtutor.explorer.diagram.colouring.measuring import (
    MeasuredCall,
    Measurements,
    Moments,
    moments_of,
)
from jaxtutor.explorer.diagram.colouring.probed_call import LayerCall
from jaxtutor.explorer.diagram.watching import WatchedLayer
from jaxtutor.surgery.sites import is_edit
from jaxtutor.tree.arrays import keys_as_integers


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

    @property
    def parent(self) -> LayerCall | None:
        """The call that it is made in. The whole model has none."""
        return self.measured.call.parent

    @functools.cached_property
    def input_summary(self) -> np.ndarray:
        """The summary of its first floating-point input. It is all zeros if there is none."""
        return summary_of(next(iter(self.measured.inputs), Moments()))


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
            compared.append(ComparedCall(measured, calls, summary_of(measured.output)))
    return compared


def summary_of(output: Moments) -> np.ndarray:
    """Returns a few numbers that are nearly equal for two arrays that are, in any layout."""
    if output.count == output.nan_count + output.inf_count:
        return np.zeros(5)
    rms = output.norm / math.sqrt(output.count)
    means = [output.total / output.count, output.absolute_total / output.count]
    return np.array([rms, *means, output.lowest, output.highest])


def summary_distance(summary: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns how far a summary is from each of some others, relative to its own size."""
    rms, _, _, lowest, highest = summary
    if not rms:  # outputs of only zeros say nothing about which layers they are from
        return np.full(others.shape[:-1], np.inf)
    furthest = 4 * max(-lowest, highest)  # a single number is rounded more than a mean is
    return np.abs((others - summary) / [rms, rms, rms, furthest, furthest]).max(axis=-1)


class WeightSummaries:
    """Sums up the weights that the calls of one run read. No array is measured twice."""

    def __init__(self, run: Measurements) -> None:
        self._probed = run.probed
        self._moments: dict[int, Moments] = {}

    def summary_for(self, call: ComparedCall) -> np.ndarray:
        """Returns a summary that is the same however the weights are transposed or split up."""
        total = Moments()
        for index, array in self._probed.weights_read_by(call.measured.call).items():
            if index not in self._moments:
                self._moments[index] = moments_of(keys_as_integers(array))
            total += self._moments[index]
        return summary_of(total)
