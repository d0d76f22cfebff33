"""Reads the arguments of `jt.path_patch`: which heads send, which receive, and what is frozen."""

import dataclasses
import reprlib
from collections.abc import Mapping
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxtutor import nn
from jaxtutor.surgery.capture import activation_shapes
from jaxtutor.surgery.placement import Indices, checked_heads
from jaxtutor.surgery.positions import Positions, position_mask
from jaxtutor.surgery.sites import sites_at
from jaxtutor.transformer.block import Block
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.walk import Place, type_name

Receivers = Mapping[str, Indices] | Literal["logits"]
"""The heads that receive, under the path of their queries, keys or values. Or the output."""

_RECEIVING_STEPS = ("queries", "keys", "values")
_EXAMPLE = '{"blocks.9.attention.queries": [6, 9]}'


@dataclasses.dataclass(frozen=True)
class Sender:
    """Holds one attention layer, whose heads send one at a time.

    Attributes:
        path: The path of its `heads`.
        head_count: The number of its heads.
        first_index: The number of heads in the layers before it.
        positions: True at the tokens at which a head's output is replaced.
    """

    path: str
    head_count: int
    first_index: int
    positions: Bool[Array, "*batch seq"]


@dataclasses.dataclass(frozen=True)
class Receiver:
    """Holds the queries, the keys or the values of one attention layer.

    Attributes:
        path: Their path.
        heads: True for each head that receives.
        positions: True at the tokens at which they receive.
        layer_number: The number of attention layers before this one.
    """

    path: str
    heads: Bool[np.ndarray, " head"]
    positions: Bool[Array, "*batch seq"]
    layer_number: int


@dataclasses.dataclass(frozen=True)
class PathPlan:
    """Holds what one call of `jt.path_patch` is to do.

    Attributes:
        senders: All attention layers, in the order of the model.
        receivers: The receivers. There are none if the paths lead to the logits.
        frozen_paths: The paths that keep their clean activations: all heads, and perhaps the MLPs.
    """

    senders: list[Sender]
    receivers: list[Receiver]
    frozen_paths: list[str]

    @property
    def patch_count(self) -> int:
        """The number of sending heads."""
        return sum(sender.head_count for sender in self.senders)


def plan_paths(
    model: Any,
    tokens: Any,
    kwargs: Mapping[str, Any],
    receivers: Receivers,
    sender_positions: Positions,
    receiver_positions: Positions,
    freeze_mlps: bool,
) -> PathPlan:
    """Checks the arguments of `jt.path_patch`, and returns its plan. It computes only shapes."""
    attention_paths = [
        _prefix_of(place) for place in Place(model).walk() if isinstance(place.node, nn.Attention)
    ]
    if not attention_paths:
        raise TypeError(f"This {type_name(model)} has no nn.Attention layer, so it has no heads.")
    sender_paths = [f"{path}heads" for path in attention_paths]
    frozen_paths = sender_paths + (_mlp_paths(model) if freeze_mlps else [])
    heads_by_path = _heads_by_path(model, receivers, attention_paths)
    if not heads_by_path and receiver_positions is not None:
        raise ValueError('With receivers="logits", give logits_at and not receiver_positions.')

    paths = [*frozen_paths, *heads_by_path]
    shapes = activation_shapes(model, sites_at(model, paths), tokens, **kwargs)
    for path in paths:
        if not is_array(shapes.get(path)):
            raise ValueError(f"{path} does not run exactly once in a call, so it can't be patched.")

    senders = []
    first_index = 0
    for path in sender_paths:
        *token_shape, head_count, _ = shapes[path].shape
        positions = position_mask(sender_positions, tuple(token_shape), "sender_positions")
        senders.append(Sender(path, head_count, first_index, positions))
        first_index += head_count

    planned_receivers = []
    for path, heads in heads_by_path.items():
        *token_shape, head_count, _ = shapes[path].shape
        positions = position_mask(receiver_positions, tuple(token_shape), "receiver_positions")
        layer_number = attention_paths.index(_without_last_step(path))
        is_chosen = _chosen_heads(path, heads, head_count)
        planned_receivers.append(Receiver(path, is_chosen, positions, layer_number))
    return PathPlan(senders, planned_receivers, frozen_paths)


def _prefix_of(place: Place) -> str:
    """Returns what the paths of a layer's fields start with."""
    return f"{place.bare_path}." if place.bare_path else ""


def _without_last_step(path: str) -> str:
    return path[: path.rfind(".") + 1]


def _heads_by_path(
    model: Any, receivers: Receivers, attention_paths: list[str]
) -> dict[str, list[int] | None]:
    """Returns the receiving heads under each full path, or nothing if the logits receive."""
    if isinstance(receivers, str) and receivers == "logits":
        return {}
    if not isinstance(receivers, Mapping) or not receivers:
        raise TypeError(
            f'receivers is "logits", or {{path: heads}} as in {_EXAMPLE}, not '
            f"{reprlib.repr(receivers)}."
        )

    allowed = {prefix + step for prefix in attention_paths for step in _RECEIVING_STEPS}
    heads_by_path: dict[str, list[int] | None] = {}
    for pattern, given_heads in receivers.items():
        if isinstance(given_heads, list | tuple) and not given_heads:
            raise ValueError(f"The list of heads for {pattern} is empty. None means all heads.")
        heads = checked_heads(given_heads)
        for site in sites_at(model, pattern):
            if site.path not in allowed:
                raise ValueError(
                    f"{site.path} can't be a receiver. Give the queries, keys or values of an "
                    f'attention layer, as in {_EXAMPLE}, or give receivers="logits".'
                )
            earlier_heads = heads_by_path.get(site.path, [])  # two patterns may name one layer
            if heads is None or earlier_heads is None:
                heads_by_path[site.path] = None
            else:
                heads_by_path[site.path] = [*earlier_heads, *heads]
    return heads_by_path


def _chosen_heads(path: str, heads: list[int] | None, head_count: int) -> Bool[np.ndarray, " head"]:
    if heads is None:
        return np.ones(head_count, bool)
    for head in heads:
        if not -head_count <= head < head_count:
            hint = "" if path.endswith("queries") else " Heads that queries share count as one."
            raise IndexError(f"{path} has heads 0 to {head_count - 1}, and no head {head}.{hint}")
    is_chosen = np.zeros(head_count, bool)
    is_chosen[heads] = True
    return is_chosen


def _mlp_paths(model: Any) -> list[str]:
    """Returns the path of what each block's `mlp` adds to the residual stream."""
    blocks = [place for place in Place(model).walk() if isinstance(place.node, Block)]
    if not blocks:
        raise ValueError("freeze_mlps needs the blocks of a jt.Transformer, to find the MLPs.")
    paths = []
    for block in blocks:
        [mlp] = [child for child in block.children() if child.key == "mlp"]
        chain = mlp.chain()
        bodies = [place for place in chain[1:] if isinstance(place.parent.node, nn.Residual)]  # type: ignore[union-attr]
        if bodies:
            paths.append(bodies[0].path)
        elif not isinstance(chain[-1].node, nn.Identity):  # an Identity is a removed MLP
            raise ValueError(f"{mlp.path} is no nn.Residual, so what it adds can't be frozen.")
    return paths


def where_chosen(positions: Bool[Array, "*batch seq"], heads: Bool[Array, "*lane head"]) -> Array:
    """Returns a mask that broadcasts to `[*lane, *batch, seq, head, dim]`."""
    lane_shape = heads.shape[:-1]
    heads = jnp.reshape(heads, (*lane_shape, *(1,) * positions.ndim, -1))
    return (positions[..., None] & heads)[..., None]
