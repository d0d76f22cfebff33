"""Replaces activations. Each edit returns a new model, in which every path is still valid."""

import operator
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtutor import nn
from jaxtutor.effects import Ask
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.sites import OnInput, is_input, sites_of
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.layer import After, Model, as_layer
from jaxtutor.tree.rewrite import edited
from jaxtutor.tree.shapes import axis_names, shape_text
from jaxtutor.tree.walk import Place

Indices = int | Iterable[int] | None


def output_axes(place: Place) -> tuple[str, ...]:
    """The names of the last axes of a layer's output, the layer being part of a sequence model."""
    place = place.outermost()
    while place.parent and isinstance(place.parent.node, After):
        place = place.parent.outermost()
    core = place.chain()[-1].node
    return axis_names(place) or (
        "seq",
        *(core.outputs if isinstance(core, nn.Linear) else ["width"]),
    )


def input_axes(place: Place) -> tuple[str, ...]:
    """The names of the last axes of a layer's input, the layer being part of a sequence model."""
    core = place.chain()[-1].node
    if isinstance(core, nn.Embed | Transformer):
        return ("seq",)
    if isinstance(core, nn.Linear):
        return ("seq", *core.inputs)
    if isinstance(core, nn.Unembed):
        return ("seq", "width")
    return output_axes(place)


def axes_at(site: Place) -> tuple[str, ...]:
    return input_axes(site) if is_input(site) else output_axes(site)


def applied_at(site: Place, layer: Any, wrap: Callable[[Any], Any]) -> Any:
    """The layer with a wrapper that replaces an output, put to work on its output or its input."""
    return OnInput(layer, wrap(nn.Identity())) if is_input(site) else wrap(layer)


def axis_of(axes: tuple[str, ...], name: str) -> int | None:
    """Where "position" or another name is among some last axes, as a negative number."""
    names = ("seq", "query") if name == "position" else (name,)
    return next((index - len(axes) for index, axis in enumerate(axes) if axis in names), None)


def along(vector: Array, axis: int) -> Array:
    return vector.reshape(-1, *[1] * (-axis - 1))


def fitted(layer: nn.Layer, new: Any, like: Array, axes: tuple[str, ...]) -> Array:
    """A replacement in the shape and dtype of what it replaces, or an error with both shapes."""
    try:
        return jnp.broadcast_to(jnp.asarray(new, like.dtype), like.shape)
    except ValueError:
        problem = f"gives {shape_text(like, axes)}, but its patch is {shape_text(new)}."
        raise nn.ShapeError(layer, problem) from None


def check_axes(layer: nn.Layer, y: Array, axes: tuple[str, ...]) -> None:
    if y.ndim < len(axes):
        problem = (
            f"gives {shape_text(y)}, whose axes are not {axes}. A layer inside a vmap over "
            "positions sees one at a time: patch a layer outside that vmap."
        )
        raise nn.ShapeError(layer, problem)


class Patch(nn.Wrapper):
    """Replaces its body's output, at some positions and heads or at all."""

    supports_kv_cache = True

    patch: Any  # an array, or a layer that maps the output to one
    slots: Ask | None  # only a Transformer says where its tokens are
    marked: Array | None  # [..., seq], 1 at the positions to patch, if they differ by prompt
    names: tuple[str, ...] = nn.static(repr=False)
    at_positions: tuple[int, ...] | None = nn.static(default=None)
    at_heads: tuple[int, ...] | None = nn.static(default=None)
    prompt_length: int | None = nn.static(default=None, repr=False)  # set while generating

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        y = self.body(*args, **kwargs)
        new = self.patch(y) if callable(self.patch) else self.patch
        if is_array(y) and self.names:
            new, chosen = self._by_position(y, jnp.asarray(new))
            return jnp.where(chosen & self._by_head(y), fitted(self, new, y, self.names), y)
        if self.at_positions or self.at_heads or self.marked is not None:
            raise nn.ShapeError(self, f"gives a {shape_text(y)}. Patch one of its parts instead.")
        return jax.tree.map(
            lambda new, old: jax.tree.map(lambda it: fitted(self, new, it, ()), old), new, y
        )

    def _by_position(self, y: Array, new: Array) -> tuple[Array, Array]:
        """The patch's rows for the tokens of this call, and which of them to use."""
        check_axes(self, y, self.names)
        axis = axis_of(self.names, "position") or 0
        slots = self.slots() if self.slots else jnp.arange(y.shape[axis])
        if y.shape[axis] != len(slots):
            raise nn.ShapeError(self, f"gives {shape_text(y)}, whose axes are not {self.names}.")
        chosen = jnp.ones(len(slots), bool)
        if self.has_rows:
            length = new.shape[axis]
            self._check_length(y, new, length, len(slots))
            if self.names[-1] == "key" and new.shape[-1] == length:  # later keys are masked anyway
                new = jnp.take(new, jnp.arange(y.shape[-1]), -1, mode="fill", fill_value=0)
            new, chosen = jnp.take(new, slots, axis, mode="clip"), slots < length
        if self.at_positions is not None:
            end = self.prompt_length or len(slots)
            wanted = np.array([at + end * (at < 0) for at in self.at_positions], int)
            if (wanted < 0).any() or (not self.prompt_length and (wanted >= end).any()):
                problem = f"is patched at positions {[*self.at_positions]}, but got {end} tokens."
                raise nn.ShapeError(self, problem)
            chosen &= (slots[:, None] == wanted).any(axis=-1)
        if self.marked is not None:
            *batch, length = self.marked.shape
            if y.shape[: -len(self.names)][-len(batch) :] != (*batch,) and batch:
                problem = f"gives {shape_text(y)}, but its positions are {shape_text(self.marked)}."
                raise nn.ShapeError(self, problem)
            self._check_length(y, self.marked, length, len(slots))
            chosen &= jnp.take(self.marked, slots, -1, mode="fill", fill_value=0) > 0
        shape = [len(slots) if at == axis else 1 for at in range(-len(self.names), 0)]
        return new, chosen.reshape(*chosen.shape[:-1], *shape)

    @property
    def has_rows(self) -> bool:
        """Whether the patch has a row for each position. One row broadcasts, if there are more."""
        axis = axis_of(self.names, "position")
        if not (self.slots and axis and is_array(self.patch) and self.patch.ndim >= -axis):
            return False
        return self.patch.shape[axis] > 1 or self.prompt_length == 1

    def _check_length(self, y: Array, new: Array, length: int, tokens: int) -> None:
        tokens = self.prompt_length or tokens
        shapes = f"gives {shape_text(y, self.names)}, but its patch is {shape_text(new)}."
        if length > tokens and not self.prompt_length and self.at_positions is None:
            raise nn.ShapeError(self, shapes)
        if length < tokens:
            warnings.warn(
                f"A patch covers {length} positions, but there are {tokens} tokens. It applies "
                "from the first token on: check that the two prompts line up.",
                stacklevel=1,
            )

    def _by_head(self, y: Array) -> Any:
        if self.at_heads is None:
            return True
        axis = axis_of(self.names, "head") or 0
        if any(not -y.shape[axis] <= head < y.shape[axis] for head in self.at_heads):
            problem = f"has {y.shape[axis]} heads, but is patched at heads {[*self.at_heads]}."
            raise nn.ShapeError(self, problem)
        return along(jnp.zeros(y.shape[axis], bool).at[np.array(self.at_heads)].set(True), axis)

    def buffers(self) -> Iterable[tuple[str, ...]]:
        return [("marked",)] if callable(self.patch) else [("marked",), ("patch",)]

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {"patch": self.names}

    def summary(self) -> str:
        picks = {"positions": self.at_positions, "heads": self.at_heads}
        return "patched" + "".join(f" · {what} {[*at]}" for what, at in picks.items() if at)


def patch(
    model: Model,
    values: Mapping[str, Any],
    *,
    positions: Indices = None,
    heads: Indices = None,
    inputs: bool = False,
) -> Model:
    """The model with the output at each path replaced, at these positions and heads or at all.

    A value is a whole activation, as from `jt.capture`, anything that broadcasts to one, or a
    function of the output. Its rows go by absolute position, so tokens that `jt.generate` adds
    after them are left alone. `positions` may also be a boolean array shaped like the tokens.

    What was captured as an input replaces that layer's input. `inputs=True` does so for any value.

    >>> _, acts = jt.capture(model, "blocks.1")(jnp.array([3, 1, 4]))
    >>> patched = jt.patch(model, acts, positions=-1)
    >>> bool(jnp.allclose(patched([9, 9, 9])[-1], model([3, 1, 4])[-1], atol=1e-5))
    True
    """
    return patched(model, sites_of(model, values, inputs=inputs), positions, heads)


def patched(model: Model, sites: Mapping[Place, Any], positions: Any, heads: Indices) -> Model:
    if not (is_array(positions) and positions.dtype == bool):
        positions = _indices("positions", positions)
    heads = _indices("heads", heads)

    def change(site: Place, layer: Any) -> Any:
        return applied_at(site, layer, lambda it: _patch(site, it, sites[site], positions, heads))

    return edited(model, sites, change)


def _patch(place: Place, node: Any, value: Any, positions: Any, heads: Any) -> Patch:
    inside = any(isinstance(above.node, Transformer) for above in place.ancestors())
    names = axes_at(place) if inside or positions is not None or heads is not None else ()
    if heads is not None and "head" not in names and not inside:
        raise ValueError(
            f"Nothing names a head axis in the output of {place.path}. Patch it with a function "
            "that changes the head's features, as in `lambda y: y.at[..., 4:8].set(0)`."
        )
    if heads is not None and "head" not in names:
        raise ValueError(
            f"{place.path} has the axes {names}, and no heads. In an attention layer, patch "
            "queries, keys, values, scores, pattern or heads."
        )
    value, stack = as_layer(value), stacks_above(place)
    if isinstance(value, list):
        raise TypeError(f"The patch for {place.path} is a list. Give one array.")
    if not callable(value):
        value = jax.tree.map(lambda it: with_stack_axes(place, it), value)
    axis, marked = axis_of(names, "position") or 0, None
    if is_array(positions):  # as floats, since plain jax.grad takes no other leaves
        marked, positions = jnp.broadcast_to(positions, stack + positions.shape).astype(float), None
    if positions and is_array(value) and value.ndim - len(stack) >= -axis and value.shape[axis] > 1:
        length = value.shape[axis]
        if not all(-length <= at < length for at in positions):
            raise IndexError(
                f"The patch for {place.path} is {shape_text(value, names)}, which has no positions "
                f"{[*positions]}. Give the whole activation, or one vector for all of them."
            )
        positions = tuple(at % length for at in positions)
    return Patch(node, value, Ask("slots") if inside else None, marked, names, positions, heads)


def with_stack_axes(place: Place, value: Any) -> Array:
    value, stack = jnp.asarray(value), stacks_above(place)
    if value.ndim and value.shape[: len(stack)] != stack:
        raise ValueError(
            f"{place.path} is in a Stack of {stack[0]}, so its patch must lead with a layer axis, "
            f"but is {shape_text(value)}."
        )
    return value if value.ndim else jnp.broadcast_to(value, stack)


def _indices(name: str, given: Any) -> tuple[int, ...] | None:
    if given is None:
        return None
    values = np.atleast_1d(
        given if is_array(given) or not isinstance(given, Iterable) else [*given]
    )
    if values.ndim != 1 or values.dtype.kind not in "iu":
        raise TypeError(f"{name} takes an integer, or a list or range of them, not {given!r}.")
    return tuple(map(operator.index, values))
