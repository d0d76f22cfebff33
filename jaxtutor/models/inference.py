"""Prepares a model for a tool, which wants its result and none of its side effects."""

import dataclasses
import sys
from typing import Any, TypeVar

from jaxtutor import nn
from jaxtutor.effects import Collect, Emit, State, Stateful
from jaxtutor.effects.protocol import handler_of, requests_in
from jaxtutor.tree.errors import standing_in
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.variables import kinds_in
from jaxtutor.tree.walk import Place, edited, rewrite, with_own_variables

Model = TypeVar("Model")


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
    for place in _outermost(model, kinds_in("flax.nnx", "Module")):
        place.node.eval()
    return model


def _has_a_switch(node: Any) -> bool:
    kind = type(node)
    if issubclass(kind, kinds_in("equinox", "Module")):
        return any(field.name == "inference" for field in dataclasses.fields(node))
    return issubclass(kind, (nn.Dropout, *kinds_in("penzai.nn.dropout", "StochasticDropout")))


def _switched_off(layer: Any) -> Any:
    if isinstance(layer, nn.Dropout):
        return nn.Dropout(0.0)
    if isinstance(layer, kinds_in("equinox", "Module")):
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


def quiet(model: Model) -> Model:
    """The model with dropout off, except where the model holds a Seed for it."""
    idle = [
        at.parent
        for at in requests_in(Place(model))
        if at.parent and isinstance(at.parent.node, nn.Dropout) and not handler_of(at)
    ]
    return rewrite(model, idle, lambda *_: nn.Dropout(0.0))


class OptionalEmit(Emit):
    """An Emit that drops its value if no Collect is there to take it."""

    def __call__(self, value: Any) -> None:
        if self.link is not None:
            super().__call__(value)


def with_optional_emits(model: Model) -> Model:
    """The model, which then runs with or without a Collect around it."""
    unheard = [place for place in _unanswered(model) if type(place.node) is Emit]
    return rewrite(model, unheard, lambda _, emit: OptionalEmit(emit.channel))


def _unanswered(model: Any) -> list[Place]:
    """The requests that have no handler in the model, and none around the call under way."""
    requests = requests_in(Place(model))
    return [place for place in requests if place.node.link is None and not handler_of(place)]


def without_side_results(model: Model) -> Model:
    """The model less any Collect or Stateful around it, which would return more than its output."""
    handlers = [place for place in Place(model).chain() if type(place.node) in (Collect, Stateful)]
    return rewrite(model, handlers, lambda _, handler: handler.body)


class Standalone(nn.Wrapper):
    """Calls its body without changing it, and without needing a Collect or a Stateful.

    Where there is none, emitted values are dropped, and each call starts from the model's State.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        model = _Copied(with_optional_emits(self.body))
        has_idle_state = any(isinstance(place.node, State) for place in _unanswered(model))
        with standing_in(model, self):
            if has_idle_state:
                return Stateful(model)(*args, **kwargs)[0]
            return model(*args, **kwargs)


class _Copied(nn.Wrapper):
    """Runs a copy that is made inside the trace, which is the only place NNX lets it change."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        copy, args, kwargs = with_own_variables((self, args, kwargs))
        with standing_in(copy, self):
            return copy.body(*args, **kwargs)
