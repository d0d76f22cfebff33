"""Implements `jt.steer`, which adds a vector to an activation while the model runs."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxtutor import nn
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.activation_edit import ActivationEdit, shape_mismatch
from jaxtutor.surgery.axes import axes_at, find_axis
from jaxtutor.surgery.placement import Indices, checked_heads, placement_at
from jaxtutor.surgery.positions import Positions, checked_positions
from jaxtutor.surgery.sites import sites_at, wrap_site
from jaxtutor.tree.arrays import is_array, is_inexact
from jaxtutor.tree.by_path import InputPath
from jaxtutor.tree.layer import Model
from jaxtutor.tree.rewrite import edited
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.select import Where
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place


def steer(
    model: Model,
    path: Where,
    vector: ArrayLike,
    strength: ArrayLike = 1.0,
    positions: Positions = None,
    *,
    heads: Indices = None,
    trainable: bool = False,
) -> Model:
    """Returns a copy of the model that adds `strength * vector` to the output of some layers.

    The vector and the strength are arrays in the model. So other values compile nothing new, and
    you can call this under `jax.vmap` or `jax.grad`. `jt.generate` keeps its KV cache.

    Args:
        model: Any model whose layers are callable pytrees.
        path: The layers to steer, in any form that `jt.select` takes.
        vector: One token's activation, such as `[width]`, or any array that broadcasts to the
            output. With `[batch, 1, width]`, each prompt has its own vector.
        strength: The number to multiply the vector by.
        positions: The positions to steer, as for `jt.patch`, or None for all. `slice(n, None)`
            steers token `n` and all later ones, also those that `jt.generate` adds.
        heads: The attention heads to steer, or None for all.
        trainable: If true, the vector is a parameter, which `jt.train` updates.

    Returns:
        A new model. The old one is unchanged.

    >>> steered = jt.steer(model, "blocks.0", jnp.arange(16), 0.5, positions=slice(3, None))
    >>> jt.select(steered, "blocks.0").get()
    Steer(steered · positions [3:])
    >>> jt.generate(steered, [3, 1, 4], max_new_tokens=5).shape
    (5,)
    """
    sites = sites_at(model, path, inputs=isinstance(path, InputPath))
    vector_array = _checked_vector(vector)
    strength_array = _checked_strength(strength)
    chosen_positions = checked_positions(positions)
    chosen_heads = checked_heads(heads)

    def add_steer(site: Place, layer: Any) -> Any:
        own_vector = _for_each_stacked_layer(site, vector_array)
        own_strength = _repeated(strength_array, stacks_above(site))
        placement = placement_at(site, own_vector, chosen_positions, chosen_heads)

        def wrap(body: Any) -> Steer:
            return Steer(body, own_vector, own_strength, is_trained=bool(trainable), **placement)

        return wrap_site(site, layer, wrap)

    return edited(model, sites, add_steer)


class Steer(ActivationEdit):
    """A wrapper that adds a vector to its body's output, everywhere or at some positions and heads.

    Attributes:
        vector: What to add. The fields that say where are those of `ActivationEdit`.
        strength: The number to multiply the vector by.
        is_trained: Whether the vector is a parameter.
    """

    supports_kv_cache = True
    _hidden = Hidden.FROM_LAYERS
    _verb = "steered"
    _noun = "steering vector"

    vector: Array
    strength: Float[Array, ""]
    is_trained: bool = nn.static(default=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        """Calls the body, and returns its output with the vector added."""
        output = self.body(*args, **kwargs)
        if not (is_array(output) and is_inexact(output.dtype)):
            problem = f"gives {shape_text(output)}, but only an array of floats can be steered."
            raise nn.ShapeError(self, problem)
        if not self.names:
            return self._added_to(output, self.vector)
        is_chosen, vector = self._choose(output, self.vector)
        return jnp.where(is_chosen, self._added_to(output, vector), output)

    def _added_to(self, output: Array, vector: Array) -> Array:
        try:
            vector = jnp.broadcast_to(vector, output.shape)
        except ValueError:
            raise shape_mismatch(self, self.vector, output, self.names, self._noun) from None
        # The strength is float32, so in a 16-bit model the sum is rounded only once.
        return (output + self.strength * vector).astype(output.dtype)

    @property
    def edit_value(self) -> Array:
        """The vector."""
        return self.vector

    def buffers(self) -> Iterable[tuple[str, ...]]:
        """Returns the fields that hold no parameters."""
        if self.is_trained:
            return [("marked",), ("strength",)]
        return [("marked",), ("strength",), ("vector",)]

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        """Returns the names of the vector's axes."""
        return {"vector": self.names}


def _checked_vector(vector: Any) -> Array:
    try:
        array = jnp.asarray(vector)
    except (TypeError, ValueError):
        raise TypeError(
            f"The steering vector must be one array, not {shape_text(vector)}. From what "
            "jt.capture returns, take one path and one position, as in acts[path][-1]."
        ) from None
    return array if is_inexact(array.dtype) else array.astype(float)


def _checked_strength(strength: Any) -> Float[Array, ""]:
    """Returns the strength with one dtype, so that 2, 2.0 and an array share compiled code."""
    is_number = isinstance(strength, int | float) or (is_array(strength) and strength.ndim == 0)
    if not is_number:
        raise TypeError(
            f"strength must be one number, not {shape_text(strength)}. To try several, call "
            "jt.steer in a loop, or under jax.vmap."
        )
    return jnp.asarray(strength, jnp.result_type(float))


def _for_each_stacked_layer(site: Place, vector: Array) -> Array:
    """Returns a vector with one leading axis for each Stack around a site.

    One token's activation is shared by all the layers. Anything larger must have those axes.
    """
    stack_shape = stacks_above(site)
    if not stack_shape:
        return vector
    names = axes_at(site)
    position_axis = find_axis(names, "position")
    feature_axis_count = len(names) if position_axis is None else -position_axis - 1
    if vector.ndim <= feature_axis_count:
        return _repeated(vector, stack_shape)
    if vector.shape[: len(stack_shape)] != stack_shape:
        raise ValueError(
            f"{site.path} is in a Stack of {stack_shape[0]}, so a steering vector must be one "
            f"token's activation, or lead with a layer axis. It is {shape_text(vector)}."
        )
    return vector


def _repeated(array: Array, leading_shape: tuple[int, ...]) -> Array:
    return jnp.broadcast_to(array, leading_shape + array.shape) if leading_shape else array
