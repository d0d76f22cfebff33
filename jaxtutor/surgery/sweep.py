"""Patches one site at a time, and measures each. Which one is an argument, so it compiles once."""

from collections.abc import Callable, Mapping, Sequence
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
from jaxtutor.surgery.capture import tapped
from jaxtutor.surgery.patching import (
    along,
    applied_at,
    axes_at,
    axis_of,
    check_axes,
    fitted,
    with_stack_axes,
)
from jaxtutor.surgery.sites import sites_of
from jaxtutor.tracing.compiling import Retraced
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.layer import as_layer
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place


class Switch(nn.Wrapper):
    """Replaces its body's output wherever `on` is true. `on` has an axis for each of `over`."""

    patch: Any
    on: Array
    over: tuple[int, ...] = nn.static()
    names: tuple[str, ...] = nn.static()

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        y = self.body(*args, **kwargs)
        check_axes(self, y, self.names if self.over else ())
        on = self.on[tuple(along(jnp.arange(y.shape[axis]), axis) for axis in self.over)]
        new = self.patch(y) if callable(self.patch) else self.patch
        return jnp.where(on, fitted(self, new, y, self.names), y)


def sweep(
    model: Any,
    values: Mapping[str, Any],
    *args: Any,
    metric: Callable[[Any], Array],
    over: str | Sequence[str] = (),
    **kwargs: Any,
) -> dict[str, Array]:
    """`metric(model(*args))` with each of `values` patched in, one at a time.

    `over` splits each patch further, by "head", "position" or both. The result maps each path to
    an array with those axes. Use a value of 0 for an ablation sweep.

    >>> _, clean = jt.capture(model, "blocks.*.attention.heads")([3, 1, 4])
    >>> effects = jt.sweep(model, clean, [3, 9, 4], metric=lambda y: y[-1, 7], over="head")
    >>> jnp.stack([*effects.values()]).shape  # layer, head
    (2, 4)
    """
    model, over = without_unseeded_dropout(model), (over,) if isinstance(over, str) else tuple(over)
    sites = sites_of(model, values)
    acts = jax.eval_shape(lambda: tapped(model, sites)(*args, **kwargs)[1])
    axes = [_axes(at, acts.get(at.path), over) for at in sites]
    blank, unravel = ravel_pytree(
        [
            jnp.zeros(stacks_above(at) + tuple(acts[at.path].shape[axis] for axis in split))
            for at, split in zip(sites, axes, strict=True)
        ]
    )
    patches = [
        as_layer(value) if callable(value) else with_stack_axes(at, value)
        for at, value in sites.items()
    ]

    def measure(patches: list[Any], index: Array) -> Array:
        switches = zip(patches, unravel(blank.at[index].set(1)), axes, strict=True)
        settings = dict(zip(sites, switches, strict=True))

        def with_switch(site: Place, layer: Any) -> Any:
            return applied_at(site, layer, lambda it: Switch(it, *settings[site], axes_at(site)))

        switched = with_effects_handled(rewrite(model, sites, with_switch))
        return scalar(metric(switched(*args, **kwargs)))

    compiled = Retraced(measure)  # which passes the weights in as arguments
    results = [compiled(patches, np.int32(index)) for index in range(blank.size)]
    scores = jnp.array(jax.device_get(results))
    by_site = unravel(scores.astype(jnp.promote_types(scores.dtype, blank.dtype)))
    return ByPath((site.path, result) for site, result in zip(sites, by_site, strict=True))


def _axes(place: Place, act: Any, over: Sequence[str]) -> tuple[int, ...]:
    if not is_array(act):
        raise ValueError(f"{place.path} does not give one array in a call, so it can't be swept.")
    names = axes_at(place)
    found = [axis for name in over if (axis := axis_of(names, name))]
    if len({*found}) < len(over):
        raise ValueError(
            f"{place.path} gives {shape_text(act, names)}. It can't be split by {over}."
        )
    return tuple(found)


def scalar(value: Any) -> Array:
    if jnp.shape(value):
        raise ValueError(f"The metric must return one number, but gave {shape_text(value)}.")
    return value
