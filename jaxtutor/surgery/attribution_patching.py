"""Implements `jt.attribution_patch`, which estimates a whole sweep from one backward pass.

Each part of an activation moves towards its patch by some share. With a share of 0 the model is
unchanged, and with 1 that part is patched. The estimate follows the metric's slope at 0 as far
as 1. One gradient gives that slope for all the parts.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.nn.inference import without_unseeded_dropout
from jaxtutor.nn.precision import at_least_float32
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.capture import activation_shapes
from jaxtutor.surgery.metric import LogitsAt, Metric, apply_metric, padding_mask_in
from jaxtutor.surgery.results.origin import LAYER, Tool, with_origin
from jaxtutor.surgery.sites import values_by_site
from jaxtutor.surgery.sweeping.switched_patch import (
    SweptSite,
    SwitchedPatch,
    swept_sites,
    with_switched_patches,
)
from jaxtutor.tracing.compiling import Retraced
from jaxtutor.tracing.dataflow import Dataflow
from jaxtutor.tree.arrays import is_tracer
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.patterns import in_order
from jaxtutor.tree.shapes import shape_text

_USE_A_SWEEP = "jt.sweep takes the same arguments, and needs no gradient."


def attribution_patch(
    model: Any,
    values: Mapping[str, Any],
    *args: Any,
    metric: Metric,
    over: str | Sequence[str] = (),
    logits_at: LogitsAt = None,
    **kwargs: Any,
) -> dict[str, Array]:
    """Estimates the result of `jt.sweep` from one forward and one backward pass.

    A patch's estimate is the unpatched metric, plus the change in the activation times the metric's
    gradient there. That is exact if the rest of the model and the metric are linear. It can be far
    off for a large change, so check the patches that matter with `jt.sweep`.

    Args:
        model: Any model whose layers are callable pytrees.
        values: The replacement for each path, as for `jt.patch`. Use 0 for an ablation.
        *args: The arguments to call the model with.
        metric: A function from the model's output to one number. It must have a gradient, as a
            difference of logits has and an accuracy has not.
        over: "head", "position", or a list of both. Each head or each position then gets its own
            estimate. By default, there is one for a whole activation.
        logits_at: A position, or `jt.per_prompt` with one for each prompt. The metric then gets
            only the logits there, `[..., vocab]`. It must not be padding.
        **kwargs: The keyword arguments to call the model with.

    Returns:
        The estimated values of the metric for each path, with the axes that `jt.sweep` gives.
        `jt.show` draws them as a grid.

    >>> _, clean = jt.capture(model, "blocks.*.attention.heads")([3, 1, 4])
    >>> metric = lambda logits: logits[7] - logits[8]
    >>> effects = jt.attribution_patch(
    ...     model, clean, [3, 9, 4], metric=metric, over="head", logits_at=-1
    ... )
    >>> jnp.stack(list(effects.values())).shape  # layer, head
    (2, 4)
    """
    axis_names = (over,) if isinstance(over, str) else tuple(over)
    runnable = without_unseeded_dropout(model)
    site_values = values_by_site(runnable, values)
    shapes = activation_shapes(runnable, list(site_values), *args, **kwargs)
    sites = swept_sites(site_values, shapes, axis_names)
    for swept in sites:
        _check_is_float(shapes[swept.site.path], f"{swept.site.path} is")
    padding_mask = padding_mask_in(runnable, args, kwargs)

    def measure(shares: list[Array]) -> Array:
        blended = with_switched_patches(runnable, sites, shares, BlendedPatch)
        output = with_effects_handled(blended)(*args, **kwargs)
        value = jnp.asarray(apply_metric(metric, output, logits_at, padding_mask, args))
        _check_is_float(value, "The metric gives")
        return at_least_float32(value)

    no_shares = [jnp.zeros(swept.shape) for swept in sites]
    baseline, slopes = Retraced(jax.value_and_grad(measure))(no_shares)
    # Only a slope of exactly zero can come from a missing gradient, so the check is rarely needed.
    if any(is_tracer(slope) or not np.any(np.asarray(slope)) for slope in slopes):
        _check_has_gradients(measure, sites, no_shares)
    _check_is_finite(baseline, slopes)

    estimates = ByPath()
    for swept, slope in zip(sites, slopes, strict=True):
        estimates[swept.site.path] = baseline + slope
    places = in_order([swept.site for swept in sites])
    return with_origin(
        estimates,
        Tool.ATTRIBUTION_PATCH,
        axes={place.path: (LAYER,) * len(stacks_above(place)) + axis_names for place in places},
        model=model,
        tokens=args[0] if args else kwargs.get("tokens"),
        metric=metric,
        baseline=baseline,
    )


class BlendedPatch(SwitchedPatch):
    """A patch whose switches are shares, from 0 to 1, of the way to the replacement."""

    def _patched(self, output: Array, switches: Array) -> Array:
        """Returns `output + share * (replacement - output)`."""
        # At a share of 0 the difference adds nothing to any gradient, so none is computed for it.
        fixed = jax.lax.stop_gradient(output)
        replacement = self._replacement_for(fixed)
        difference = at_least_float32(replacement) - at_least_float32(fixed)
        difference = jnp.where(replacement == fixed, 0, difference)  # -inf minus -inf is NaN
        return output + (switches * difference).astype(output.dtype)


def _check_is_float(array: Any, subject: str) -> None:
    if not jnp.issubdtype(array.dtype, jnp.floating):
        raise ValueError(f"{subject} {shape_text(array)}, which has no gradient. {_USE_A_SWEEP}")


def _check_has_gradients(
    measure: Callable[[list[Array]], Array], sites: list[SweptSite], shares: list[Array]
) -> None:
    """Raises a ValueError if the metric depends on a site, but no gradient goes back to it.

    The trace shows this. A gradient that is zero only for these numbers still depends on the
    gradient of the metric, and one that an `argmax` or a comparison has cut off does not.
    """

    def value_and_slopes(metric_gradient: Array, shares: list[Array]) -> Any:
        value, pull_back = jax.vjp(measure, shares)
        return value, pull_back(metric_gradient.astype(value.dtype))

    flow = Dataflow(jax.make_jaxpr(value_and_slopes)(jnp.ones(()), shares))
    metric_gradient, *site_shares = flow.inputs
    value, *slopes = flow.outputs
    sources = flow.sources()
    for swept, share, slope in zip(sites, site_shares, slopes, strict=True):
        if share in sources.get(value, ()) and metric_gradient not in sources.get(slope, ()):
            raise ValueError(
                f"The metric has no gradient for {swept.site.path}, so every estimate there would "
                "be zero. An argmax, a comparison, a rounding or a stop_gradient lies between "
                f"them. Use a smooth metric, such as a difference of logits. {_USE_A_SWEEP}"
            )


def _check_is_finite(baseline: Array, slopes: list[Array]) -> None:
    # All the patches are in one run, so one that is not finite spoils every estimate.
    for numbers in [baseline, *slopes]:
        if not is_tracer(numbers) and not np.isfinite(np.asarray(numbers)).all():
            raise ValueError(
                "A patch, the metric or its gradient is NaN or infinite, so there is no linear "
                f"estimate. {_USE_A_SWEEP}"
            )
