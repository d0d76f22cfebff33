"""What requests and handlers have in common, and the one rule that pairs them."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

from jaxtutor.tree.errors import LocatedError, locate, trail_of
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import Node, static
from jaxtutor.tree.walk import Place, rewrite


class Unhandled(LocatedError, RuntimeError):
    """A request was made with no handler around it."""


class Refused(LocatedError, RuntimeError):
    """A request was made inside a JAX transformation where it has no meaning."""


class Request(Node):
    """A field through which a layer asks for something."""

    effect: ClassVar[str]

    # A handler sets this on a copy of the request, for one call. It is static, so that it reaches
    # the request through `jit`, `scan` and `vmap` and is part of their cache keys.
    link: Any = static(default=None, kw_only=True, repr=False)

    def remedy(self) -> str:
        """How to give this request a handler."""
        raise NotImplementedError

    def linked(self) -> Any:
        if self.link is None:
            raise Unhandled(self, f"has no handler for its {self.effect} request: {self.remedy()}.")
        if not self.link.is_open:
            raise Unhandled(self, "outlived its handler. Use it only during the handler's call.")
        return self.link


class Handler(Layer):
    """A layer that answers requests below it. A wrapper answers only those in its body."""

    effect: ClassVar[str]

    def serves(self, request: Request) -> bool:
        raise NotImplementedError


def handler_of(request: Place) -> Place | None:
    """The nearest handler that serves a request. Running and drawing both use this rule."""
    below = request
    for above in request.ancestors():
        in_scope = below.is_wrapped or not above.wraps
        if in_scope and isinstance(above.node, Handler) and above.node.serves(request.node):
            return above
        below = above
    return None


def requests_in(root: Place) -> list[Place]:
    return [place for place in root.walk() if isinstance(place.node, Request)]


def served_by(handler: Handler) -> list[Place]:
    """The requests that a handler answers, with paths that start at the handler."""
    root = Place(handler)
    return [place for place in requests_in(root) if handler_of(place) is root]


def wiring(model: Any) -> dict[str, str | None]:
    """Each request's path with its handler's, or with None. The model is not run.

    >>> fx.wiring(nn.Sequential([nn.Dropout(0.1), fx.Seed(nn.Dropout(0.1), jax.random.key(0))]))
    {'0.rng': None, '1.rng': '1@Seed'}
    """
    handlers = {place.path: handler_of(place) for place in requests_in(Place(model))}
    return {path: handler.typed_path if handler else None for path, handler in handlers.items()}


H = TypeVar("H", bound=Handler)


@contextlib.contextmanager
def connected(handler: H, connect: Callable[[Place], Request]) -> Iterator[H]:
    """A copy of a handler in which `connect` has replaced each request that it serves."""
    links = []

    def change(place: Place, _: Any) -> Request:
        request = connect(place)
        links.append(request.link)
        return request

    wired = rewrite(handler, served_by(handler), change)
    try:
        yield wired
    except Exception as error:
        if trail := trail_of(error):  # the culprit is in the copy, where outer layers can't look
            locate(error, wired)
            if trail.anchor is wired:
                trail.anchor = handler
        raise
    finally:
        for link in links:
            link.close()


def released(handler: Handler, result: Any) -> Any:
    """A handler's result, with the handler's links taken off any layers in it."""

    def is_linked(node: Any) -> bool:
        return isinstance(node, Request) and node.link is not None and handler.serves(node)

    places = [place for place in Place(result).walk() if is_linked(place.node)]
    return rewrite(result, places, lambda place, _: with_link(place, None))


def with_link(place: Place, link: Any, **fields: Any) -> Request:
    return dataclasses.replace(place.node, link=link, **fields)
