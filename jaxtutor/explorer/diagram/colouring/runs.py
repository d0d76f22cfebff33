"""Keeps what has been measured of one model and one input, for as long as it stays true."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from jaxtutor.explorer.diagram.colouring.measuring import Measurements
from jaxtutor.explorer.diagram.colouring.probed_call import CallSite, ProbedCall
from jaxtutor.explorer.diagram.graph import Flow
from jaxtutor.explorer.diagram.watching import is_changed_by_watching
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.tracing.compiling import runs_only_our_code

T = TypeVar("T")


class CachedRuns:
    """Holds the results of the runs of one model on one input.

    The user's code may read a variable that has changed. So a model that has any is traced again
    at each `refresh`, which computes nothing. The results are kept if the trace is the same.
    """

    def __init__(self, tree: Any, model_input: ModelInput) -> None:
        self.tree = tree
        self._input = model_input
        self._is_pure = runs_only_our_code((tree, model_input.args, model_input.kwargs))
        self._results: dict[str, tuple[object, Any]] = {}
        outline = Outline(tree)
        self._watches_layers = not is_changed_by_watching(outline, model_input)
        self.probed = ProbedCall(outline, model_input, self._watches_layers)

    def refresh(self) -> None:
        """Drops the results if the call would no longer give them."""
        if self._is_pure:
            return
        # The outline is made again too, since some libraries change a model in place.
        probed = ProbedCall(Outline(self.tree), self._input, self._watches_layers)
        if not probed.is_same_as(self.probed):
            self.probed = probed
            self._results = {}

    def result(self, name: str, compute: Callable[[], T], depends_on: object = None) -> T:
        """Returns a result. It is computed again only if `depends_on` is another object now."""
        if name not in self._results or self._results[name][0] is not depends_on:
            self._results[name] = depends_on, compute()
        return self._results[name][1]

    def measurements(self, flow: Flow | None) -> Measurements:
        """Returns the measurements of a run. They have thumbnails if the graph is given."""
        axes = _axes_by_site(flow) if flow else {}
        return self.result("measurements", lambda: Measurements(self.probed, axes))


def _axes_by_site(flow: Flow) -> dict[CallSite, tuple[str, ...]]:
    counts: Counter[Any] = Counter()
    axes = {}
    for node in flow.nodes.values():
        if node.layer:
            site = CallSite(node.layer, counts[node.layer])
            axes[site] = node.outputs[0].axes if node.outputs else ()
            counts[node.layer] += 1
    return axes
