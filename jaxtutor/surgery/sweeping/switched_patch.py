"""Defines the patches of a sweep. Each has switches, so one compiled program can try them all."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor import nn
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.axes import along_axis, axes_at, check_has_axes, find_axis
from jaxtutor.surgery.patch_layer import broadcast_replacement
from jaxtutor.surgery.patching import with_stack_axes
from jaxtutor.surgery.sites import wrap_site
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.layer import as_layer
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place


@dataclasses.dataclass(frozen=True, eq=False)
class SweptSite:
    """Holds one site of a sweep, whose parts are patched one at a time.

    Attributes:
        site: The site.
        replacement: An array, or a layer that computes one from the activation.
        axes: The axes of the activation along which the parts lie, counted from the end.
        shape: The number of parts along each axis. In a Stack, the layer axis comes first.
        first_index: The number of patches that the sweep tries before those of this site.
    """

    site: Place
    replacement: Any
    axes: tuple[int, ...]
    shape: tuple[int, ...]
    first_index: int

    @property
    def patch_count(self) -> int:
        """The number of parts."""
        return math.prod(self.shape)

    def switches_for(self, index: Any) -> Array:
        """Returns a switch for each part. Only the one with this index in the sweep is on."""
        indices = self.first_index + jnp.arange(self.patch_count)
        return (indices == index).reshape(self.shape)


def swept_sites(
    values: Mapping[Place, Any], shapes: Mapping[str, Any], over: tuple[str, ...]
) -> list[SweptSite]:
    """Returns the sites of a sweep.

    Args:
        values: The user's replacement for each site.
        shapes: The shape and the dtype of each site's activation, by its path.
        over: The names of the axes to split each activation along.
    """
    sites = []
    first_index = 0
    for site, value in values.items():
        activation = shapes.get(site.path)
        axes = _swept_axes(site, activation, over)
        shape = stacks_above(site) + tuple(shapes[site.path].shape[axis] for axis in axes)
        replacement = as_layer(value) if callable(value) else with_stack_axes(site, value)
        sites.append(SweptSite(site, replacement, axes, shape, first_index))
        first_index += sites[-1].patch_count
    return sites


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


class SwitchedPatch(nn.Wrapper):
    """A wrapper that replaces those parts of its body's output whose switches are on.

    Attributes:
        patch: The replacement. It is an array, or a layer that computes one from the output.
        switches: True for each part to replace, and false for the others. It has an axis for each
            of `swept_axes`.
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
        return self._patched(output, self.switches[tuple(indices)])

    def _patched(self, output: Array, switches: Array) -> Array:
        """Returns the patched output. The switches broadcast to it."""
        return jnp.where(switches, self._replacement_for(output), output)

    def _replacement_for(self, output: Array) -> Array:
        replacement = self.patch(output) if callable(self.patch) else self.patch
        return broadcast_replacement(self, replacement, output, self.names)


def with_switched_patches(
    model: Any,
    sites: Sequence[SweptSite],
    switches: Sequence[Any],
    patch_class: type[SwitchedPatch] = SwitchedPatch,
) -> Any:
    """Returns the model with a `patch_class` at each site, which has that site's switches."""
    by_place = {swept.site: (swept, on) for swept, on in zip(sites, switches, strict=True)}

    def add_patch(site: Place, layer: Any) -> Any:
        swept, site_switches = by_place[site]

        def wrap(body: Any) -> SwitchedPatch:
            return patch_class(body, swept.replacement, site_switches, swept.axes, axes_at(site))

        return wrap_site(site, layer, wrap)

    return rewrite(model, by_place, add_patch)
