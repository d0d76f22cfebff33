"""Implements `jt.sweep`, which tries many patches alone, and measures the effect of each."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor.nn.inference import without_unseeded_dropout
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.capture import activation_shapes
from jaxtutor.surgery.metric import LogitsAt, Metric
from jaxtutor.surgery.results.origin import LAYER, Tool, with_origin
from jaxtutor.surgery.sites import values_by_site
from jaxtutor.surgery.sweeping.progress import as_score_array, measure_all
from jaxtutor.surgery.sweeping.sweep_ways import way_to_sweep
from jaxtutor.surgery.sweeping.switched_patch import swept_sites
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.patterns import in_order
from jaxtutor.tree.walk import Place


def sweep(
    model: Any,
    values: Mapping[str, Any],
    *args: Any,
    metric: Metric,
    over: str | Sequence[str] = (),
    logits_at: LogitsAt = None,
    **kwargs: Any,
) -> dict[str, Array]:
    """Applies each of several patches alone, and measures the model's output each time.

    It gives what a loop over `jt.patch` would. In a `jt.Transformer` of built-in layers, it skips
    the blocks and the tokens that a patch can't change. A long sweep shows a progress bar.

    Args:
        model: Any model whose layers are callable pytrees.
        values: The replacement for each path, as for `jt.patch`. Use 0 for an ablation sweep.
        *args: The arguments to call the model with.
        metric: A function from the model's output to one number.
        over: "head", "position", or a list of both. Each head or each position is then patched
            alone. By default, a whole activation is patched at once.
        logits_at: A position, or `jt.per_prompt` with one for each prompt. The metric then gets
            only the logits there, `[..., vocab]`, which is faster. It must not be padding.
        **kwargs: The keyword arguments to call the model with.

    Returns:
        The values of the metric for each path, as an array with one axis for each name in `over`.
        `jt.show` draws them as a grid.

    >>> _, clean = jt.capture(model, "blocks.*.attention.heads")([3, 1, 4])
    >>> effects = jt.sweep(model, clean, [3, 9, 4], metric=jnp.max, over="head", logits_at=-1)
    >>> jnp.stack(list(effects.values())).shape  # layer, head
    (2, 4)
    """
    runs = SweepRuns(model, values, args, kwargs, metric, over, logits_at)
    scores = measure_all(runs.measure, runs.patch_count, "jt.sweep")
    return runs.result(scores, runs.measure_unpatched())


class SweepRuns:
    """Does the runs of one sweep, a few at a time. Its arguments are those of `sweep`.

    Attributes:
        patch_count: The number of patches to try.
    """

    def __init__(
        self,
        model: Any,
        values: Mapping[str, Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        metric: Metric,
        over: str | Sequence[str],
        logits_at: LogitsAt = None,
    ) -> None:
        self._given_model = model
        self._tokens = args[0] if args else kwargs.get("tokens")
        self._metric = metric
        self._axis_names = (over,) if isinstance(over, str) else tuple(over)

        model = without_unseeded_dropout(model)
        site_values = values_by_site(model, values)
        shapes = activation_shapes(model, list(site_values), *args, **kwargs)
        self._sites = swept_sites(site_values, shapes, self._axis_names)
        self.patch_count: int = sum(site.patch_count for site in self._sites)
        self._way = way_to_sweep(model, self._sites, args, kwargs, metric, logits_at)

    def measure(self, index: int) -> list[Any]:
        """Returns the metric for one patch or more, from this index on, in the result's order."""
        return self._way.measure(index)

    def measure_unpatched(self) -> Array:
        """Returns the metric with no patch. Pictures compare each patch with it."""
        return self._way.measure_unpatched()

    def result(self, scores: Sequence[Any], unpatched: Any) -> ByPath:
        """Arranges the metric's value for every patch as `sweep` returns them."""
        all_scores = as_score_array([*scores, unpatched])
        by_path = ByPath()
        for swept in self._sites:
            site_scores = all_scores[swept.first_index : swept.first_index + swept.patch_count]
            by_path[swept.site.path] = jnp.asarray(site_scores.reshape(swept.shape))

        places = in_order([swept.site for swept in self._sites])
        return with_origin(
            by_path,
            Tool.SWEEP,
            axes={place.path: _result_axes(place, self._axis_names) for place in places},
            model=self._given_model,
            tokens=self._tokens,
            metric=self._metric,
            baseline=all_scores[-1],
        )


def _result_axes(site: Place, over: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the names of the axes of a site's result."""
    return (LAYER,) * len(stacks_above(site)) + over
