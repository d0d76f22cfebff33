"""Low-rank adapters: train a small change to a weight, in place of the weight."""

import math
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor import nn
from jaxtutor.effects.random import as_key
from jaxtutor.nn.input_checks import check_input
from jaxtutor.nn.precision import at_least_float32
from jaxtutor.nn.stack import stacks_above
from jaxtutor.tree import patterns
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.errors import locating_errors_in
from jaxtutor.tree.freezing import Frozen, freeze_arrays, nearest_layer_of
from jaxtutor.tree.interop.variables import variable_classes
from jaxtutor.tree.layer import Model
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.parameters import parameters
from jaxtutor.tree.rewrite import edited, rewrite
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.shapes import axis_names, shape_text
from jaxtutor.tree.walk import Place
from jaxtutor.validation import check_count

_WEIGHT = re.compile(r"(^|\.)(weight|kernel)(\.value)?$")  # as we, Equinox and NNX name it


class LoRA(nn.Wrapper):
    """Runs its body as if `multiplier * up @ down` were added to the weight at `target`."""

    supports_kv_cache = True

    down: Array  # [rank, *inputs]
    up: Array  # [*outputs, rank]
    target: str = nn.static()
    multiplier: float = nn.static()
    names: tuple[tuple[str, ...], tuple[str, ...]] = nn.static()  # of the outputs and the inputs
    parts: tuple[int, ...] | None = nn.static(default=None)  # of the first output axis, in `up`

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        *wrappers, core = (at.node for at in Place(self).chain())
        is_linear = type(core) is nn.Linear and all(type(it) in (LoRA, Frozen) for it in wrappers)
        if is_linear and len(args) == 1:  # never build the full-size change
            outputs, inputs = self.names
            check_input(self, args[0], inputs, self.down.shape[1:])
            hidden = nn.Linear(self.down, None, inputs, ("rank",))(*args)
            up = nn.Linear(self._full_up(core.weight), None, ("rank",), outputs)
            y = self.body(*args)
            return y + (self.multiplier * up(hidden)).astype(y.dtype)
        adapted = self.adapted()
        with locating_errors_in(adapted, self):
            return adapted.body(*args, **kwargs)

    def _weights(self) -> list[Place]:
        if not (found := patterns.find([Place(self).chain()[1]], self.target)):
            raise nn.ShapeError(self, f"has an adapter for {self.target}, which is gone.")
        return found

    def merged(self) -> Any:
        """The body with the change added to its weight, in a dtype that is wide enough for it."""

        def added(_: Place, weight: Array) -> Array:
            change = self._change_to(weight)
            exact = at_least_float32(weight) + change
            rounded = exact.astype(weight.dtype)
            return rounded if _keeps_change(rounded, exact, change) else exact

        return rewrite(self, self._weights(), added).body

    def adapted(self) -> "LoRA":
        """The copy to run. A Frozen inside would stop the adapter's gradient with the weight's."""
        chain = Place(self).chain()
        locks = [at for at in chain if isinstance(at.node, Frozen) and self.target in at.node.held]
        thawed = rewrite(
            self,
            locks,
            lambda _, it: with_fields(it, held=tuple(at for at in it.held if at != self.target)),
        )

        def added(_: Place, weight: Array) -> Array:
            base = jax.lax.stop_gradient(weight) if locks else weight
            return base + self._change_to(weight).astype(weight.dtype)

        return rewrite(thawed, thawed._weights(), added)

    def _stacked(self) -> int:
        return self.down.ndim - 1 - len(self.names[1])

    def _full_up(self, weight: Array) -> Array:
        if self.parts is None:
            return self.up
        stacked = self._stacked()
        zeros = jnp.zeros(
            (*weight.shape[: stacked + 1], *self.up.shape[stacked + 1 :]), self.up.dtype
        )
        return zeros.at[(*[slice(None)] * stacked, jnp.array(self.parts))].set(self.up)

    def _change_to(self, weight: Array) -> Array:
        stack, rank = self.down.shape[: self._stacked()], self.up.shape[-1]
        up, down = (
            self._full_up(weight).reshape(*stack, -1, rank),
            self.down.reshape(*stack, rank, -1),
        )
        return (self.multiplier * up @ down).reshape(weight.shape)

    def _body_for(self, attribute: str) -> Any:
        # A model may tie weights through `self.embed.weight` or a method, and must see the change.
        fields = getattr(Place(self).chain()[-1].node, "__dict__", ())
        is_unchanged = attribute in fields and attribute != patterns.steps(self.target)[0]
        return self.body if is_unchanged or not is_array(self.up) else self.adapted().body

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {"down": ("rank", *self.names[1]), "up": (*self.names[0], "rank")}

    def summary(self) -> str:
        rank = f"rank {self.up.shape[-1]} " if is_array(self.up) else ""
        return f"{rank}adapter on {self.target}"


def _keeps_change(rounded: Array, exact: Array, change: Array) -> bool:
    """Whether rounding a merged weight loses no more than a hundredth of the adapter's change."""
    if jnp.finfo(rounded.dtype).bits >= 32:
        return True
    if isinstance(exact, jax.core.Tracer):  # there is no telling
        return False
    return bool(jnp.linalg.norm(exact - rounded) <= 0.01 * jnp.linalg.norm(change))


def lora(
    model: Model,
    where: Where,
    rank: int = 8,
    *,
    key: Array,
    alpha: float | None = None,
    parts: Iterable[int] | None = None,
    freeze: bool = True,
) -> Model:
    """The model with an adapter on each weight at `where`, and the base frozen. It starts the same.

    `where` picks arrays, such as the tied `embedding`, or layers, for every `weight` in them. The
    change is scaled by `alpha / rank`, which is 1 by default. `parts` limits it to some of a fused
    weight's first axis: `parts=[0, 2]` on `qkv` adapts queries and values.

    >>> tuned = jt.lora(model, "blocks.*.attention.qkv", rank=2, key=jax.random.key(0))
    >>> jt.count_params(tuned, trainable=True)  # in each of 2 blocks, 2 × (16 + 48)
    256
    """
    check_count("rank", rank)
    weights, parts = _weights(model, where), None if parts is None else tuple(parts)
    if any(at.parent and isinstance(at.parent.node, variable_classes()) for at in weights):
        warnings.warn(
            "Adapters are plain arrays: train them with jax.grad and optax.", stacklevel=2
        )
    multiplier = 1.0 if alpha is None else alpha / rank
    adapters: dict[Any, list[Any]] = {}
    holders = []
    for place, own_key in zip(weights, jax.random.split(as_key(key), len(weights)), strict=True):
        holder, target = nearest_layer_of(place)
        down, up, names = _factors(place, rank, parts, own_key)
        holders.append(holder)
        adapters.setdefault(holder.address, []).append((down, up, target, multiplier, names, parts))

    def wrap(place: Place, node: Any) -> Any:
        for fields in adapters[place.address]:
            node = LoRA(node, *fields)
        return node

    model = edited(model, holders, wrap)
    base = [at for at in parameters([Place(model)]) if not _is_adapter(at)]
    return freeze_arrays(model, base, until_merged=True) if freeze else model


def _is_adapter(place: Place) -> bool:
    return bool(place.parent and isinstance(place.parent.node, LoRA))


def is_adaptable(array: Place, is_named: bool) -> bool:
    """Whether a parameter is a weight matrix. One picked by its own path need not be called so."""
    is_weight = _WEIGHT.search(array.path) or (is_named and array.key != "bias")
    return (
        bool(is_weight)
        and not _is_adapter(array)
        and array.node.ndim - len(stacks_above(array)) >= 2
    )


def _weights(model: Any, where: Where) -> list[Place]:
    selection = select(model, where)
    named = {place.address for place in selection._places}
    found = [at for at in parameters(selection._places) if is_adaptable(at, at.address in named)]
    if not found:
        raise ValueError(
            f"There is no weight matrix at {', '.join(selection.paths[:3]) or 'the root'}. "
            "For a tied weight, give the path of the array itself, such as 'embedding'."
        )
    return found


def _factors(place: Place, rank: int, parts: Any, key: Array) -> tuple[Array, Array, Any]:
    weight, stack, layer = place.node, stacks_above(place), place.parent and place.parent.node
    shape = weight.shape[len(stack) :]
    names = axis_names(place) or ("out", "in")
    if len(names) != len(shape):
        raise ValueError(
            f"{place.path} is {shape_text(weight)}, and nothing says which axes are its inputs. "
            "Only a matrix, or the weight of an nn.Linear, can have an adapter."
        )
    split = len(layer.outputs) if isinstance(layer, nn.Linear) else -1
    outputs, inputs = shape[:split], shape[split:]
    if parts is not None:
        if len(outputs) < 2 or not parts or len({*parts} & {*range(shape[0])}) < len(parts):
            raise ValueError(
                f"{place.path} is {shape_text(weight, names)}: it has no parts {parts}."
            )
        outputs = (len(parts), *outputs[1:])
    dtype = jnp.promote_types(weight.dtype, jnp.float32)  # bfloat16 would round small updates away
    down = jax.random.normal(key, (*stack, rank, *inputs), dtype) * math.prod(inputs) ** -0.5
    return down, jnp.zeros((*stack, *outputs, rank), dtype), (names[:split], names[split:])


def merge_lora(model: Model) -> Model:
    """The model with each adapter added into its weight, and with what `lora` froze thawed.

    A bfloat16 or float16 weight becomes float32 if its own dtype would round the adapter away.

    >>> adapted = jt.lora(model, "blocks.0.attention.qkv", rank=2, key=jax.random.key(0))
    >>> tuned = jt.select(adapted, "**@LoRA.up").apply(lambda up: up + 0.1)  # as training would
    >>> [change.path for change in jt.diff(model, jt.merge_lora(tuned))]
    ['blocks.0.attention.qkv.weight']
    """
    merged = select(model, LoRA).apply(LoRA.merged)
    is_wider = _bytes_of_weights(merged) > _bytes_of_weights(model)
    if is_wider and select(merged, nn.Stack, allow_empty=True):
        # A scan must give back the dtype that it takes, so the stream must be wide from the start.
        merged = select(merged).parameters().apply(at_least_float32)
    frozen = select(merged, Frozen, allow_empty=True)
    return frozen.where(lambda it: it.until_merged or not it.arrays()).remove()


def _bytes_of_weights(model: Any) -> int:
    weights = [place.node for place in parameters([Place(model)]) if not _is_adapter(place)]
    return sum(weight.size * weight.dtype.itemsize for weight in weights)
