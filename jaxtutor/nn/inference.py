"""Switches a model from training to inference."""

import dataclasses
import sys
from typing import Any

from jaxtutor import nn
from jaxtutor.effects.handlers import handler_of, requests_in
from jaxtutor.tree.interop.variables import loaded_classes
from jaxtutor.tree.layer import Model
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.rewrite import edited, rewrite
from jaxtutor.tree.walk import Place


def inference(model: Model) -> Model:
    """A copy of the model with dropout off, and with batch norms using their running statistics.

    It switches our layers, and those of Flax NNX, Equinox and Penzai. Linen and Haiku keep no such
    switch in their trees, so their `apply` must be told.

    >>> jt.inference(nn.Dropout(0.5))(jnp.ones(3)).tolist()
    [1.0, 1.0, 1.0]
    """
    layers = [place for place in Place(model).walk() if _has_a_switch(place.node)]
    model = edited(model, layers, lambda _, layer: _switched_off(layer))
    # `edited` has copied every NNX module, so `.eval()` does not reach the user's own.
    for place in _outermost(model, loaded_classes("flax.nnx", "Module")):
        place.node.eval()
    return model


def _has_a_switch(node: Any) -> bool:
    kind = type(node)
    if issubclass(kind, loaded_classes("equinox", "Module")):
        return any(field.name == "inference" for field in dataclasses.fields(node))
    return issubclass(kind, (nn.Dropout, *loaded_classes("penzai.nn.dropout", "StochasticDropout")))


def _switched_off(layer: Any) -> Any:
    if isinstance(layer, nn.Dropout):
        return nn.Dropout(0.0)
    if isinstance(layer, loaded_classes("equinox", "Module")):
        return with_fields(layer, inference=True)
    return sys.modules["penzai.nn.dropout"].DisabledDropout(
        layer.drop_rate, layer.share_across_axes
    )


def _outermost(model: Any, kinds: tuple[type, ...]) -> list[Place]:
    found, stack = [], [Place(model)] if kinds else []
    while stack:
        place = stack.pop()
        if issubclass(type(place.node), kinds):
            found.append(place)
        else:
            stack.extend(place.children())
    return found


def without_unseeded_dropout(model: Model) -> Model:
    """The model with dropout off, except where the model holds a Seed for it."""
    idle = [
        at.parent
        for at in requests_in(Place(model))
        if at.parent and isinstance(at.parent.node, nn.Dropout) and not handler_of(at)
    ]
    return rewrite(model, idle, lambda *_: nn.Dropout(0.0))
