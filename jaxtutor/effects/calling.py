"""Runs compiled code on a layer whose requests are linked to the handlers around it."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxtutor.effects.answer import Answer
from jaxtutor.effects.handlers import requests_in
from jaxtutor.effects.line import open_lines
from jaxtutor.tracing.compiling import Retraced, runs_only_our_code
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.walk import Address, Place

LayerFunction = Callable[[Any, Any], Any]


def call_compiled(function: LayerFunction, layer: Any, x: Any) -> Any:
    """Returns `function(layer, x)`, and compiles it only if the operations are new.

    `function` is one of ours. A new answer to an Ask, such as a mask, compiles nothing, and no
    cache keeps it. A layer that holds the user's code is traced at each call, so it is never stale.
    """
    if open_lines.get():  # the handler that is tracing this call shares the compiled code
        return function(layer, x)
    unlinked, answers = _without_answers(layer)
    if runs_only_our_code((unlinked, x)):
        return _call_with_answers(function, unlinked, answers, x)
    return Retraced(function)(layer, x)


def _without_answers(layer: Any) -> tuple[Any, dict[Address, Any]]:
    """Returns the layer without the links that hold only arrays, and the values of those links."""
    places = [place for place in requests_in(Place(layer)) if _holds_only_arrays(place.node.link)]
    answers = {place.address: place.node.link.value for place in places}
    unlinked = rewrite(layer, places, lambda _, request: with_fields(request, link=None))
    return unlinked, answers


def _holds_only_arrays(link: Any) -> bool:
    if not (isinstance(link, Answer) and link.is_open):
        return False
    leaves = jax.tree.leaves(link.value)
    return all(is_array(leaf) for leaf in leaves) and runs_only_our_code(link.value)


@functools.partial(jax.jit, static_argnums=0)
def _call_with_answers(
    function: LayerFunction, unlinked: Any, answers: dict[Address, Any], x: Any
) -> Any:
    """Links the requests again, to answers that have come in as arguments."""
    links = {address: Answer(value) for address, value in answers.items()}
    places = [Place(unlinked).at(address) for address in links]
    layer = rewrite(
        unlinked, places, lambda place, request: with_fields(request, link=links[place.address])
    )
    try:
        return function(layer, x)
    finally:
        for link in links.values():
            link.close()
