"""Gradients with respect to activations, and layers replaced by their tangents."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.effects.handlers import served_by
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.nn.inference import without_unseeded_dropout
from jaxtutor.surgery.capture import by_label, capture, tapped
from jaxtutor.surgery.observe import Observer, observe
from jaxtutor.surgery.sites import layers_at
from jaxtutor.surgery.sweep import scalar
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.layer import Model
from jaxtutor.tree.node import Node
from jaxtutor.tree.rewrite import edited
from jaxtutor.tree.select import Where
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place


class Nudge(fx.Request):
    """Adds a zero to an activation. The zero's gradient is the activation's."""

    def __call__(self, y: Array) -> Array:
        return self.perform(y, in_vmap="each")


def _nudge_output(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
    nudge = observer.requests
    return nudge(observer.body(*args, **kwargs))


class Use(Node):
    """One activation, and where each of its elements' zeros lies."""

    value: Array
    index: Array


def _take_zeros(state: dict[str, Any], call: fx.Call, y: Array) -> fx.Reply:
    # Each use takes the next stretch, so a layer in a scan or a vmap gets a zero for every element.
    zeros, used = state[call.path]
    mine = jax.lax.dynamic_slice_in_dim(zeros, used, y.size).reshape(y.shape).astype(y.dtype)
    index = used + jnp.arange(y.size).reshape(y.shape)
    return fx.Reply({**state, call.path: (zeros, used + y.size)}, y + mine, Use(y, index))


class Nudging(nn.Wrapper, fx.Handler):
    handles = Nudge

    def __call__(self, zeros: dict[str, Array], /, *args: Any, **kwargs: Any) -> Any:
        state = {path: (vector, 0) for path, vector in zeros.items()}
        y, _, log = self.thread(lambda wired: wired.body(*args, **kwargs), _take_zeros, state)
        return y, log


def activation_grads(
    model: Any, where: Where, *args: Any, metric: Callable[[Any], Array], **kwargs: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The activations at `where`, as from `jt.capture`, and the metric's gradient for each.

    >>> acts, grads = jt.activation_grads(model, "blocks.*", [3, 1, 4], metric=lambda y: y[-1, 7])
    >>> grads["blocks.0"].shape == acts["blocks.0"].shape
    True
    """
    model = without_unseeded_dropout(model)
    return gradients_at(model, layers_at(model, where), metric, args, kwargs)


def gradients_at(
    model: Any, places: list[Place], metric: Callable[[Any], Array], args: Any, kwargs: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    seen = jax.eval_shape(lambda: tapped(model, places)(*args, **kwargs)[1])
    first, places = places[0], [at for at in places if _differentiable(seen.get(at.path))]
    if not places:
        raise ValueError(f"{first.path} does not give a floating-point array in this call.")
    with_probes = observe(model, {place: place.path for place in places}, _nudge_output, Nudge())
    probed = Nudging(with_effects_handled(with_probes))
    labels = {at.parent.node.label: at.path for at in served_by(probed) if at.parent}
    zeros = {path: _zeros_for(seen[label]) for label, path in labels.items()}

    def measure(zeros: dict[str, Array]) -> tuple[Array, Any]:
        y, log = probed(zeros, *args, **kwargs)
        return scalar(metric(y)), by_label(probed, log)

    slopes, uses = jax.grad(measure, has_aux=True)(zeros)

    def each(pick: Callable[[Use, Array], Array]) -> dict[str, Any]:
        picked = ByPath()
        for label, path in labels.items():
            picked[label] = jax.tree.map(
                lambda it, path=path: pick(it, slopes[path]) if isinstance(it, Use) else it,
                uses[label],
                is_leaf=lambda it: isinstance(it, Use),
            )
        return picked

    return each(lambda use, _: use.value), each(lambda use, slope: slope[use.index])


def _differentiable(act: Any) -> bool:
    runs = act if isinstance(act, list) else [act]
    values = [run.value if isinstance(run, fx.Maybe) else run for run in runs]
    return all(is_array(it) and jnp.issubdtype(it.dtype, jnp.floating) for it in values)


def _zeros_for(act: Any) -> Array:
    leaves = jax.tree.leaves(act)
    dtype = jnp.result_type(jnp.float32, *leaves)
    return jnp.zeros(sum(math.prod(leaf.shape) for leaf in leaves), dtype)


class Linearized(nn.Wrapper):
    """Its body's first-order Taylor expansion around one input."""

    point: Array

    def __call__(self, x: Array, *args: Any, **kwargs: Any) -> Any:
        if jnp.shape(x)[-self.point.ndim :] != self.point.shape and self.point.ndim:
            problem = f"is linearised around {shape_text(self.point)}, but got {shape_text(x)}."
            raise nn.ShapeError(self, problem)
        point = jnp.broadcast_to(self.point, jnp.shape(x))
        y, change = jax.jvp(lambda x: self.body(x, *args, **kwargs), (point,), (x - point,))
        return jax.tree.map(jnp.add, y, change)

    def buffers(self) -> Iterable[tuple[str, ...]]:
        return [("point",)]

    def summary(self) -> str:
        return "linearised"


def linearize(model: Model, where: Where, *args: Any, **kwargs: Any) -> Model:
    """The model with each layer at `where` made affine, around its input in `model(*args)`.

    >>> jt.linearize(nn.Lambda(jnp.square), "", 3.0)(4.0).item()  # 9 + 6 * (4 - 3)
    15.0
    """
    _, inputs = capture(model, where, inputs=True)(*args, **kwargs)
    places = layers_at(model, where)
    points: dict[str, Any] = {at.path: inputs.get(at.path) for at in places}
    for path, point in points.items():
        points[path] = point = point[0] if isinstance(point, tuple) and point else point
        if not (is_array(point) and _differentiable(point)):
            raise ValueError(
                f"{path or 'The model'} does not take one floating-point array a call."
            )
    return edited(model, places, lambda at, node: Linearized(node, points[at.path]))
