"""Replaces layers with their linear approximations around one input."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor import nn
from jaxtutor.surgery.capture import capture
from jaxtutor.surgery.sites import sites_at
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.layer import Model
from jaxtutor.tree.rewrite import edited
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.select import Where
from jaxtutor.tree.shapes import shape_text


def linearize(model: Model, where: Where, *args: Any, **kwargs: Any) -> Model:
    """Returns a copy of the model in which some layers are replaced by linear approximations.

    Each layer is replaced by its first-order Taylor expansion, around the input that it gets in
    `model(*args, **kwargs)`.

    Args:
        model: Any model whose layers are callable pytrees.
        where: The layers to replace, in any form that `jt.select` takes.
        *args: The arguments to call the model with.
        **kwargs: The keyword arguments to call the model with.

    Returns:
        A new model, which runs only on inputs of the length that it was made for.

    >>> jt.linearize(nn.Lambda(jnp.square), "", 3.0)(4.0).item()  # 9 + 6 * (4 - 3)
    15.0
    """
    _, inputs = capture(model, where, inputs=True)(*args, **kwargs)
    sites = sites_at(model, where)
    points = {site: _expansion_point(site.path, inputs.get(site.path)) for site in sites}
    return edited(model, sites, lambda site, layer: Linearized(layer, points[site]))


def _expansion_point(path: str, captured_input: Any) -> Array:
    """Returns a layer's first input, or raises a ValueError if that is not an array of floats."""
    point = captured_input
    if isinstance(captured_input, tuple) and captured_input:
        point = captured_input[0]
    if not is_array(point) or not jnp.issubdtype(point.dtype, jnp.floating):
        raise ValueError(f"{path or 'The model'} does not take one floating-point array a call.")
    return point


class Linearized(nn.Wrapper):
    """A wrapper that computes the first-order Taylor expansion of its body.

    Attributes:
        point: The input around which the body is expanded.
    """

    _hidden = Hidden.FROM_LAYERS

    point: Array

    def __call__(self, x: Array, *args: Any, **kwargs: Any) -> Any:
        """Returns the body's output at `point`, plus its derivative there times `x - point`."""
        if self.point.ndim and jnp.shape(x)[-self.point.ndim :] != self.point.shape:
            problem = f"is linearised around {shape_text(self.point)}, but got {shape_text(x)}."
            raise nn.ShapeError(self, problem)

        def body(first_input: Array) -> Any:
            return self.body(first_input, *args, **kwargs)

        point = jnp.broadcast_to(self.point, jnp.shape(x))
        output_at_point, change = jax.jvp(body, (point,), (x - point,))
        return jax.tree.map(jnp.add, output_at_point, change)

    def buffers(self) -> Iterable[tuple[str, ...]]:
        """Returns the one field that is not a parameter, which is `point`."""
        return [("point",)]

    def summary(self) -> str:
        """Returns the word that the explorer shows beside this layer."""
        return "linearised"
