"""Defines the base classes of requests and handlers, and the rule that pairs them.

When a handler is called, it finds the requests that it serves among its fields. It then makes a
copy of itself in which each of them holds a *link* back to it, and runs that *wired* copy.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self, get_args

from jaxtutor.effects import primitive
from jaxtutor.effects.active_handler import ActiveHandler, HandlerLink
from jaxtutor.effects.errors import Refused, Unhandled
from jaxtutor.effects.step_function import InVmap, StepFunction
from jaxtutor.effects.threaded_call import ThreadResult, run_threaded, start_handler
from jaxtutor.effects.value_link import ValueLink
from jaxtutor.tree.errors import locate, locating_errors_in, location_of
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import Node, static, with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.walk import Address, Place

Link = ValueLink | HandlerLink


class Request(Node):
    """The base class of requests. A request is a field through which a layer asks for something.

    Each direct subclass is a new effect. Its methods call `perform`.

    >>> class Clock(fx.Request):
    ...     def __call__(self):
    ...         return self.perform()
    >>> fx.wiring({"now": Clock()})  # it has no handler yet
    {'now': None}
    """

    effect: ClassVar[str]
    """The name of the direct subclass. Errors and the explorer show it."""

    _is_optional: ClassVar[bool] = False
    """Whether the request also works with no handler."""

    # A handler sets this on a copy of the request, for one call. It is static, so that it reaches
    # the request through `jit`, `scan` and `vmap`, and is part of their cache keys.
    link: Link | None = static(default=None, kw_only=True, repr=False)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not hasattr(cls, "effect"):
            cls.effect = cls.__name__

    def perform(
        self, *args: Any, operation: str = "", in_vmap: InVmap = "refuse", one_way: bool = False
    ) -> Any:
        """Sends some arguments to the handler, and returns its answer.

        Args:
            *args: Arrays, or pytrees of arrays.
            operation: Tells the handler's step function which method of the request this is.
            in_vmap: What to do in a vmap that is inside the handler. "refuse" raises an error.
                With "each", the step function runs once for all lanes, and its arguments and its
                result start with the axes `call.lanes`. "shared" is the same, except that lanes
                which all send the same arguments share one result.
            one_way: Pass True if the arguments only leave the model, as they do with `Emit`, and
                never affect a result. That is needed to send values from inside a `jax.grad`.

        Returns:
            The `result` of the step function's reply, or the value from `Handler.answer`.
        """
        if in_vmap not in get_args(InVmap):
            raise ValueError(f"in_vmap is one of {get_args(InVmap)}, not {in_vmap!r}.")
        link = self._checked_link()
        if isinstance(link, ValueLink):
            return link.read()
        return primitive.perform(link, args, operation, in_vmap, one_way)

    def in_use(self) -> Self:
        """Returns the copy that takes this request's place while its handler runs."""
        return self

    def remedy(self) -> str:
        """Returns advice on how to give this request a handler, for the error if it has none."""
        if handler_class := handler_class_for(self):
            return f"wrap the model in {handler_class.__name__}"
        return f"define an fx.Handler with `handles = {self.effect}`, and wrap the model in it"

    def _checked_link(self) -> Link:
        """Returns the link to the handler, or raises an error if no handler can answer here."""
        if self.link is None:
            raise Unhandled(self, f"has no handler for its {self.effect} request: {self.remedy()}.")
        if isinstance(self.link, HandlerLink):
            primitive.refuse_if_out_of_reach(self.link)
        if not self.link.is_open:
            raise Unhandled(self, "outlived its handler. Use it only during the handler's call.")
        return self.link


class Handler(Layer):
    """The base class of handlers. A handler is a layer that answers the requests inside it.

    Name the class of request in `handles`, and call `answer` or `thread` from `__call__`. A handler
    that is also an `nn.Wrapper` answers only the requests in its body.

    >>> class Penalty(fx.Request):
    ...     def __call__(self, amount):
    ...         self.perform(amount)
    >>> def add(total, call, amount):
    ...     return fx.Reply(state=total + amount)
    >>> class Penalised(nn.Wrapper, fx.Handler):
    ...     handles = Penalty
    ...     def __call__(self, x):
    ...         _, total, _ = self.thread(lambda wired: wired.body(x), add, 0.0)
    ...         return total
    >>> Penalised(nn.Branch([Penalty(), Penalty()]))(1.5).item()
    3.0
    """

    handles: ClassVar[type[Request]]
    """The class of the requests to answer."""

    def __init_subclass__(cls, **options: Any) -> None:
        request_class = getattr(cls, "handles", None)
        if not (isinstance(request_class, type) and issubclass(request_class, Request)):
            raise TypeError(f"{cls.__name__} must name one kind of request: `handles = MyRequest`.")
        super().__init_subclass__(**options)

    @property
    def effect(self) -> str:
        """The name of the effect that this handler is for."""
        return self.handles.effect

    def serves(self, request: Any) -> bool:
        """Returns whether to answer a request. If not, it is left to a handler further out."""
        return True

    def requests(self) -> dict[str, Any]:
        """Returns the requests that this handler answers, by their paths from the handler."""
        return {place.path: place.node for place in served_by(self)}

    def answer(self, run: Callable[[Self], Any], value: Callable[[str, Any], Any]) -> Any:
        """Runs the body, and gives each request the same value at every use. Nothing is traced.

        Args:
            run: A function that is given a copy of this handler, in which the requests work.
            value: A function `value(path, request)` that returns the answer for one request.

        Returns:
            The result of `run`.
        """
        links = {place: ValueLink(value(place.path, place.node)) for place in served_by(self)}
        return self._run_wired(run, links)

    def thread(
        self,
        run: Callable[[Self], Any],
        step: StepFunction,
        state: Any = None,
        *,
        in_while: bool = False,
        why_not_in_while: str = "where an adaptive solver would also make requests at the steps "
        "that it rejects. For a plain loop, its handler can pass in_while=True to thread.",
    ) -> ThreadResult:
        """Runs the body, and passes a state from each use of a request to the next.

        Args:
            run: A function that is given a copy of this handler, in which the requests work.
            step: A function `step(state, call, *args)` that returns an `fx.Reply` for one use. It
                must be pure, because it is traced, and runs in any jit, scan or cond that holds
                the request.
            state: The first state, which is an array or a pytree of arrays.
            in_while: Whether a request may be used inside a `while_loop`.
            why_not_in_while: The end of the error message for a request that is used there.

        Returns:
            The result of `run`, the last state, and the log as `{path: [values]}`.
        """

        def attempt(active: ActiveHandler, state: Any) -> ThreadResult:
            places = served_by(self)
            links = {place: HandlerLink(active, place.path, place.address) for place in places}

            def run_with_replies(wired: Self) -> ThreadResult:
                if not places:  # with no requests, there is no need to trace
                    return run(wired), state, {}
                try:
                    return run_threaded(lambda: run(wired), links[places[0]], state)
                except Refused as error:
                    # The error points at `active`, which is not a layer. Point it at `wired`.
                    location = location_of(error)
                    if location and location.anchor == active:
                        location.anchor = wired
                    raise

            return self._run_wired(run_with_replies, links)

        return start_handler(attempt, step, state, in_while, why_not_in_while)

    def _run_wired(self, run: Callable[[Self], Any], links: Mapping[Place, Link]) -> Any:
        """Calls `run` with a copy of this handler, in which each request has its link."""

        def with_link(place: Place, request: Request) -> Request:
            return with_fields(request.in_use(), link=links[place])

        wired = rewrite(self, links, with_link)
        try:
            with locating_errors_in(wired, self):
                result = run(wired)
        except Unhandled as error:
            _correct_advice(error, self, [place.address for place in links])
            raise
        finally:
            for link in links.values():
                link.close()
        return _without_links_to(self, result)


def _without_links_to(handler: Handler, result: Any) -> Any:
    """Removes a handler's links from any layer in its result, such as one that a Stateful returns.

    That layer is then ready for its next handler.
    """
    requests = requests_in(Place(result))
    linked = [place for place in requests if place.node.link and _serves(handler, place.node)]
    return rewrite(result, linked, lambda _, request: with_fields(request, link=None))


def _correct_advice(error: Unhandled, handler: Handler, served: list[Address]) -> None:
    """Replaces the advice to add a handler, if this handler is there but missed the request."""
    locate(error, handler)
    location = location_of(error)
    if location is None:
        return
    request = Place(location.anchor).at(location.address).node
    name = type(handler).__name__
    is_among_fields = location.anchor is handler
    if is_among_fields and location.address in served:
        location.problem = (
            f"was reached through a function that closes over it, or through the {name} "
            "itself. Use the copy that is passed in: a layer's `self`, or `run`'s argument."
        )
    elif not is_among_fields and _serves(handler, request) and request.link is None:
        location.problem = (
            f"has no handler, because the {name} around it can't see into a function such as "
            "jax.vmap(layer). Make the layer a field of another, and transform it in that "
            "one's __call__."
        )
    locate(error, location.anchor)  # which writes the new problem into the message


def handler_class_for(request: Request) -> type[Handler] | None:
    """Returns the most basic class of handler that is defined for a request, or None."""
    queue = deque([Handler])
    while queue:
        handler_class = queue.popleft()
        if isinstance(request, getattr(handler_class, "handles", ())):
            return handler_class
        # The newest goes first, in case a notebook's cell has defined a class twice.
        queue.extend(reversed(handler_class.__subclasses__()))
    return None


def _serves(node: Any, request: Request) -> bool:
    return isinstance(node, Handler) and isinstance(request, node.handles) and node.serves(request)


def handlers_of(request: Place) -> Iterator[Place]:
    """Yields every handler that could serve a request, with the nearest first."""
    child = request
    for ancestor in request.ancestors():
        is_outside_body = ancestor.wraps and not child.is_wrapped  # in another field of a wrapper
        if not is_outside_body and _serves(ancestor.node, request.node):
            yield ancestor
        child = ancestor


def handler_of(request: Place) -> Place | None:
    """Returns the nearest handler that serves a request. Calls and the explorer both use this."""
    return next(handlers_of(request), None)


def requests_in(root: Place) -> list[Place]:
    """Returns the places of all requests at or below a place."""
    return [place for place in root.walk() if isinstance(place.node, Request)]


def served_by(handler: Handler) -> list[Place]:
    """Returns the places of the requests that a handler answers. Their root is the handler."""
    root = Place(handler)
    return [place for place in requests_in(root) if handler_of(place) is root]


def wiring(model: Any) -> dict[str, str | None]:
    """Shows which handler would answer each request. The model is not run.

    Args:
        model: Any model.

    Returns:
        For the path of each request, the path of its handler, or None if it has no handler.

    >>> fx.wiring(nn.Sequential([nn.Dropout(0.1), fx.Seed(nn.Dropout(0.1), jax.random.key(0))]))
    {'0.rng': None, '1.rng': '1@Seed'}
    """
    handler_paths = {}
    for request in requests_in(Place(model)):
        handler = handler_of(request)
        handler_paths[request.path] = handler.typed_path if handler else None
    return handler_paths
