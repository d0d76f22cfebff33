"""Defines `LoRA`, the wrapper that adds a low-rank change to one weight of a layer."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor import nn
from jaxtutor.nn.input_checks import check_input
from jaxtutor.nn.precision import at_least_float32
from jaxtutor.surgery.lora_base import ModelSource
from jaxtutor.tree import patterns
from jaxtutor.tree.arrays import is_array, is_tracer
from jaxtutor.tree.errors import locating_errors_in
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.quantized import dequantized
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.walk import Place

# A merged weight keeps its 16-bit dtype only if rounding loses at most this fraction of the change.
_MOST_LOST_TO_ROUNDING = 0.01


class LoRA(nn.Wrapper):
    """A wrapper that runs its body as if `multiplier * up @ down` were added to one weight.

    Attributes:
        down: The factor that maps the input to `rank` numbers, `[rank, *inputs]`.
        up: The factor that maps those numbers to the output, `[*outputs, rank]`.
        target: The path of the weight inside the body.
        multiplier: The number by which the change is scaled.
        names: The names of the weight's output axes, and the names of its input axes.
        parts: The indices along the weight's first axis that are adapted, or None for all. `up`
            holds only these parts.
        base: Where the adapted model was loaded from, if that is known. `jt.save_pretrained` names
            it as the adapter's base.
    """

    supports_kv_cache = True
    _changes_only_weights = True
    _hidden = Hidden.FROM_LAYERS

    down: Array
    up: Array
    target: str = nn.static()
    multiplier: float = nn.static()
    names: tuple[tuple[str, ...], tuple[str, ...]] = nn.static()
    parts: tuple[int, ...] | None = nn.static(default=None)
    base: ModelSource | None = nn.static(default=None, repr=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the output that the body would give with the changed weight."""
        linear = self._plain_linear()
        if linear is not None and len(args) == 1:
            return self._call_linear(linear, args[0])
        adapted = self._with_adapted_weight()
        with locating_errors_in(adapted, self):
            return adapted.body(*args, **kwargs)

    def merged(self) -> Any:
        """Returns the body, with the change added to its weight.

        A 16-bit weight becomes float32 if rounding would lose too much of the change.
        """

        def add_change(_: Place, weight: Array) -> Array:
            weight = dequantized(weight)
            change = self._change_to(weight)
            exact = at_least_float32(weight) + change
            rounded = exact.astype(weight.dtype)
            return rounded if _rounding_keeps_change(rounded, exact, change) else exact

        return rewrite(self, self._target_places(), add_change).body

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        """Returns the names of the axes of `down` and `up`."""
        output_names, input_names = self.names
        return {"down": ("rank", *input_names), "up": (*output_names, "rank")}

    def summary(self) -> str:
        """Returns one line that gives the rank and the adapted weight."""
        if is_array(self.up):
            return f"rank {self.up.shape[-1]} adapter on {self.target}"
        return f"adapter on {self.target}"  # a tree such as an optax mask holds no arrays

    @classmethod
    def _after_removal(cls, tree: Any) -> Any:
        """Unfreezes what `jt.lora` froze, in each model of the tree that has no adapter left."""
        unneeded = []
        for model in _outermost_layers(Place(tree)):
            places = list(model.walk())
            if not any(isinstance(place.node, LoRA) for place in places):
                frozen = [place for place in places if isinstance(place.node, Frozen)]
                unneeded += [place for place in frozen if place.node.until_merged]
        return rewrite(tree, unneeded, lambda _, frozen: frozen.body)

    def _plain_linear(self) -> nn.Linear | None:
        """Returns the `nn.Linear` inside, if only LoRA and Frozen wrappers are around it."""
        *wrappers, innermost = [place.node for place in Place(self).chain()]
        if type(innermost) is not nn.Linear:
            return None
        if not all(type(wrapper) in (LoRA, Frozen) for wrapper in wrappers):
            return None
        return innermost

    def _call_linear(self, linear: nn.Linear, x: Array) -> Array:
        """Returns `body(x) + multiplier * up(down(x))`. This never builds a full-size change."""
        output_names, input_names = self.names
        check_input(self, x, input_names, self.down.shape[1:])
        project_down = nn.Linear(self.down, None, input_names, ("rank",))
        hidden = project_down(x)  # [..., rank]
        project_up = nn.Linear(self._up_for_all_parts(linear.weight), None, ("rank",), output_names)
        output = self.body(x)  # [..., *outputs]
        change = self.multiplier * project_up(hidden)  # [..., *outputs]
        return output + change.astype(output.dtype)

    def _with_adapted_weight(self) -> "LoRA":
        """Returns a copy of this layer in which the change is added to the body's weight.

        A Frozen wrapper in the body would stop the gradient of that sum, and so the adapter's too.
        So the weight is taken off the list of each such wrapper, and its gradient is stopped here.
        """
        freezing_wrappers = [
            place
            for place in Place(self).chain()
            if isinstance(place.node, Frozen) and self.target in place.node.held
        ]

        def release_target(_: Place, frozen: Frozen) -> Frozen:
            others = tuple(path for path in frozen.held if path != self.target)
            return with_fields(frozen, held=others)

        def add_change(_: Place, weight: Array) -> Array:
            weight = dequantized(weight)
            base = jax.lax.stop_gradient(weight) if freezing_wrappers else weight
            return base + self._change_to(weight).astype(weight.dtype)

        unfrozen = rewrite(self, freezing_wrappers, release_target)
        return rewrite(unfrozen, unfrozen._target_places(), add_change)

    def _body_for(self, attribute: str) -> Any:
        """Returns the body to read an attribute from. It is adapted if that could matter.

        A model may tie two weights by reading `self.embed.weight`, or by calling a method of the
        layer. It must see the change in both cases.
        """
        innermost = Place(self).chain()[-1].node
        is_field = attribute in getattr(innermost, "__dict__", ())
        is_another_field = is_field and attribute != patterns.steps(self.target)[0]
        if is_another_field or not is_array(self.up):
            return self.body
        return self._with_adapted_weight().body

    def _target_places(self) -> list[Place]:
        """Returns the place of the adapted weight, in a list."""
        body = Place(self).chain()[1]
        places = patterns.find([body], self.target)
        if not places:
            raise nn.ShapeError(self, f"has an adapter for {self.target}, which is gone.")
        return places

    def _stack_shape(self) -> tuple[int, ...]:
        """Returns the sizes of the first axes that the factors have for the Stacks around them."""
        _, input_names = self.names
        own_axis_count = 1 + len(input_names)  # rank and the inputs
        return self.down.shape[: self.down.ndim - own_axis_count]

    def _up_for_all_parts(self, weight: Array) -> Array:
        """Returns `up`, with zeros for the parts of the weight that are not adapted."""
        if self.parts is None:
            return self.up
        part_axis = len(self._stack_shape())
        shape = weight.shape[: part_axis + 1] + self.up.shape[part_axis + 1 :]
        zeros = jnp.zeros(shape, self.up.dtype)
        all_layers = (slice(None),) * part_axis
        return zeros.at[(*all_layers, jnp.array(self.parts))].set(self.up)

    def _change_to(self, weight: Array) -> Array:
        """Returns `multiplier * up @ down`, in the shape of the weight."""
        stack_shape = self._stack_shape()
        rank = self.up.shape[-1]
        up_matrix = self._up_for_all_parts(weight).reshape(*stack_shape, -1, rank)
        down_matrix = self.down.reshape(*stack_shape, rank, -1)
        return (self.multiplier * up_matrix @ down_matrix).reshape(weight.shape)


def _outermost_layers(top: Place) -> list[Place]:
    """Returns the models in a tree, which may be one model or a container of several."""
    if is_callable(top.node):
        return [top]
    return [layer for child in top.children() for layer in _outermost_layers(child)]


def _rounding_keeps_change(rounded: Array, exact: Array, change: Array) -> bool:
    """Returns whether a merged weight still holds nearly all of the change after it is rounded."""
    if jnp.finfo(rounded.dtype).bits >= 32:
        return True
    if is_tracer(exact):  # the values are not known yet
        return False
    lost = jnp.linalg.norm(exact - rounded)
    return bool(lost <= _MOST_LOST_TO_ROUNDING * jnp.linalg.norm(change))
