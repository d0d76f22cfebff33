"""Compiles the call of a layer whose requests are linked to handlers outside it, as in a Stack.

A link is a static field. With a plain `jax.jit`, each new answer to an Ask, such as a new mask,
would therefore be compiled in. Here the answers are taken out, and passed in as arguments.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxtutor.effects.active_handler import active_handlers
from jaxtutor.effects.handlers import Link, Request, requests_in
from jaxtutor.effects.value_link import ValueLink
from jaxtutor.tracing.compiling import Retraced, runs_only_our_code
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.walk import Address, Place

LayerFunction = Callable[[Any, Any], Any]


def call_compiled(function: LayerFunction, layer: Any, x: Any) -> Any:
    """Calls a function, and compiles it only if its operations have not been compiled before.

    Args:
        function: One of jaxtutor's own functions.
        layer: Its first argument. No cache keeps the answers to its Asks. If it holds the user's
            code, it is traced at each call, so the compiled code is never out of date.
        x: Its second argument.

    Returns:
        The result of `function(layer, x)`.
    """
    if active_handlers():  # a handler is tracing this call, and its interpreter shares the code
        return function(layer, x)
    unlinked, answers = _take_out_answers(layer)
    if runs_only_our_code((unlinked, x)):
        return _call_with_answers(function, unlinked, answers, x)
    return Retraced(function)(layer, x)


def _take_out_answers(layer: Any) -> tuple[Any, dict[Address, Any]]:
    """Returns the layer without the links that hold only arrays, and the values of those links."""
    places = [place for place in requests_in(Place(layer)) if _holds_only_arrays(place.node.link)]
    answers = {place.address: place.node.link.value for place in places}
    unlinked = rewrite(layer, places, lambda _, request: with_fields(request, link=None))
    return unlinked, answers


def _holds_only_arrays(link: Link | None) -> bool:
    if not (isinstance(link, ValueLink) and link.is_open):
        return False
    leaves = jax.tree.leaves(link.value)
    return all(is_array(leaf) for leaf in leaves) and runs_only_our_code(link.value)


@functools.partial(jax.jit, static_argnums=0)
def _call_with_answers(
    function: LayerFunction, unlinked: Any, answers: dict[Address, Any], x: Any
) -> Any:
    """Links the requests to their answers again, and calls the function."""
    links = {address: ValueLink(value) for address, value in answers.items()}

    def with_link(place: Place, request: Request) -> Request:
        return with_fields(request, link=links[place.address])

    places = [Place(unlinked).at(address) for address in links]
    layer = rewrite(unlinked, places, with_link)
    try:
        return function(layer, x)
    finally:
        for link in links.values():
            link.close()
