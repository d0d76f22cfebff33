"""Tries many patches, one at a time, and measures the effect of each.

All the patches are put in the model together, and an argument says which one is switched on. So
the model is compiled only once.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxtutor import nn
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.nn.inference import without_unseeded_dropout
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.axes import along_axis, axes_at, check_has_axes, find_axis
from jaxtutor.surgery.capture import activation_shapes
from jaxtutor.surgery.metric import Metric, apply_metric
from jaxtutor.surgery.patch_layer import broadcast_replacement
from jaxtutor.surgery.patching import with_stack_axes
from jaxtutor.surgery.results.origin import LAYER, Tool, with_origin
from jaxtutor.surgery.sites import values_by_site, wrap_site
from jaxtutor.tracing.compiling import Retraced
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.layer import as_layer
from jaxtutor.tree.patterns import in_order
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place


def sweep(
    model: Any,
    values: Mapping[str, Any],
    *args: Any,
    metric: Metric,
    over: str | Sequence[str] = (),
    **kwargs: Any,
) -> dict[str, Array]:
    """Applies each of several patches alone, and measures the model's output each time.

    Args:
        model: Any model whose layers are callable pytrees.
        values: The replacement for each path, as for `jt.patch`. Use 0 for an ablation sweep.
        *args: The arguments to call the model with.
        metric: A function from the model's output to one number.
        over: "head", "position", or a list of both. Each head or each position is then patched
            alone. By default, a whole activation is patched at once.
        **kwargs: The keyword arguments to call the model with.

    Returns:
        The values of the metric for each path, as an array with one axis for each name in `over`.
        `jt.show` draws them as a grid.

    >>> _, clean = jt.capture(model, "blocks.*.attention.heads")([3, 1, 4])
    >>> effects = jt.sweep(model, clean, [3, 9, 4], metric=lambda y: y[-1, 7], over="head")
    >>> jnp.stack(list(effects.values())).shape  # layer, head
    (2, 4)
    """
    runs = SweepRuns(model, values, args, kwargs, metric, over)
    scores = [runs.measure(index) for index in range(runs.patch_count)]
    return runs.result(scores, runs.measure_unpatched())


class SweepRuns:
    """Does the runs of one sweep, one at a time. Its arguments are those of `sweep`.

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
    ) -> None:
        self._given_model = model
        self._tokens = args[0] if args else kwargs.get("tokens")
        self._metric = metric
        self._axis_names = (over,) if isinstance(over, str) else tuple(over)

        model = without_unseeded_dropout(model)
        site_values = values_by_site(model, values)
        self._sites = list(site_values)
        shapes = activation_shapes(model, self._sites, *args, **kwargs)
        swept_axes = {
            site: _swept_axes(site, shapes.get(site.path), self._axis_names) for site in self._sites
        }
        self._replacements = [_as_replacement(site, value) for site, value in site_values.items()]

        # There is one switch for each run of the model. All of them lie in one long vector, which
        # `split_by_site` cuts into an array for each site.
        all_off, split_by_site = ravel_pytree(
            [_switches_off(site, shapes[site.path], swept_axes[site]) for site in self._sites]
        )
        self._split_by_site = split_by_site
        self._least_dtype = all_off.dtype
        self.patch_count: int = all_off.size

        def measure(replacements: list[Any], switch_index: Array) -> Array:
            switches = split_by_site(all_off + (jnp.arange(all_off.size) == switch_index))
            switched_model = _with_switched_patches(model, swept_axes, replacements, switches)
            output = with_effects_handled(switched_model)(*args, **kwargs)
            return apply_metric(metric, output)

        # Unlike `jax.jit`, this does not compile the weights into the code.
        self._compiled = Retraced(measure)

    def measure(self, index: int) -> Array:
        """Returns the metric with one patch. They are counted in the order of the result."""
        return self._compiled(self._replacements, np.int32(index))

    def measure_unpatched(self) -> Array:
        """Returns the metric with no patch. Pictures compare each patch with it."""
        return self.measure(self.patch_count)  # no switch has this index

    def result(self, scores: Sequence[Any], unpatched: Any) -> ByPath:
        """Arranges the metric's value for every patch as `sweep` returns them."""
        all_scores = jnp.array(jax.device_get([*scores, unpatched]))
        all_scores = all_scores.astype(jnp.promote_types(all_scores.dtype, self._least_dtype))
        paths = [site.path for site in self._sites]
        axes = {site.path: _result_axes(site, self._axis_names) for site in in_order(self._sites)}
        return with_origin(
            ByPath(zip(paths, self._split_by_site(all_scores[:-1]), strict=True)),
            Tool.SWEEP,
            axes=axes,
            model=self._given_model,
            tokens=self._tokens,
            metric=self._metric,
            baseline=all_scores[-1],
        )


class SwitchedPatch(nn.Wrapper):
    """A wrapper that replaces those parts of its body's output whose switches are on.

    Attributes:
        patch: The replacement. It is an array, or a layer that computes one from the output.
        switches: 1 for each part to replace, and 0 for the others. It has an axis for each of
            `swept_axes`.
        swept_axes: The axes of the output along which the parts lie, counted from the end.
        names: The names of the last axes of the output.
    """

    _hidden = Hidden.FROM_LAYERS

    patch: Any
    switches: Array
    swept_axes: tuple[int, ...] = nn.static()
    names: tuple[str, ...] = nn.static()

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        """Calls the body, and returns its output with the chosen parts replaced."""
        output = self.body(*args, **kwargs)
        if self.swept_axes:
            check_has_axes(self, output, self.names)
        # Indexing with these moves each axis of the switches to its place in the output.
        indices = [along_axis(jnp.arange(output.shape[axis]), axis) for axis in self.swept_axes]
        is_on = self.switches[tuple(indices)]
        replacement = self.patch(output) if callable(self.patch) else self.patch
        replacement = broadcast_replacement(self, replacement, output, self.names)
        return jnp.where(is_on, replacement, output)


def _swept_axes(site: Place, activation: Any, over: tuple[str, ...]) -> tuple[int, ...]:
    """Returns the axis of an activation for each name in `over`, counted from the end."""
    if not is_array(activation):
        raise ValueError(f"{site.path} does not give one array in a call, so it can't be swept.")
    names = axes_at(site)
    axes: list[int] = []
    for name in over:
        axis = find_axis(names, name)
        if axis is None or axis in axes:
            raise ValueError(
                f"{site.path} gives {shape_text(activation, names)}. It can't be split by {over}."
            )
        axes.append(axis)
    return tuple(axes)


def _result_axes(site: Place, over: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the names of the axes of a site's result."""
    return (LAYER,) * len(stacks_above(site)) + over


def _switches_off(site: Place, activation: jax.ShapeDtypeStruct, axes: tuple[int, ...]) -> Array:
    """Returns a zero for each part of an activation. In a Stack, each layer has its own."""
    sizes = tuple(activation.shape[axis] for axis in axes)
    return jnp.zeros(stacks_above(site) + sizes)


def _as_replacement(site: Place, value: Any) -> Any:
    return as_layer(value) if callable(value) else with_stack_axes(site, value)


def _with_switched_patches(
    model: Any,
    swept_axes: Mapping[Place, tuple[int, ...]],
    replacements: list[Any],
    switches: list[Array],
) -> Any:
    """Returns the model with a `SwitchedPatch` at each site.

    Args:
        model: Any model.
        swept_axes: The sites, each with the axes that are swept there.
        replacements: The replacement for each site, in the same order.
        switches: The switches for each site, in the same order.
    """
    replacement_at = dict(zip(swept_axes, replacements, strict=True))
    switches_at = dict(zip(swept_axes, switches, strict=True))

    def add_patch(site: Place, layer: Any) -> Any:
        def wrap(body: Any) -> SwitchedPatch:
            return SwitchedPatch(
                body, replacement_at[site], switches_at[site], swept_axes[site], axes_at(site)
            )

        return wrap_site(site, layer, wrap)

    return rewrite(model, swept_axes, add_patch)
