"""What every request and handler is built from, and the one rule that pairs them."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, get_args

import jax
import jax.numpy as jnp

from jaxtutor.effects import lift
from jaxtutor.effects.answer import Answer
from jaxtutor.effects.form import Form
from jaxtutor.effects.line import (
    InVmap,
    Line,
    Log,
    Refused,
    StateVaries,
    Step,
    Unhandled,
    Wire,
    open_lines,
)
from jaxtutor.tree.errors import locate, locating_errors_in, location_of
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import Node, static, with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.walk import Address, Place


class Request(Node):
    """A field through which a layer asks for something. Each direct subclass is an effect.

    >>> class Clock(fx.Request):
    ...     def __call__(self):
    ...         return self.perform()
    >>> fx.wiring({"now": Clock()})  # it has no handler yet
    {'now': None}
    """

    effect: ClassVar[str]
    """The name that errors and the explorer use: that of the direct subclass."""

    # A handler sets this on a copy of the request, for one call. It is static, so that it reaches
    # the request through `jit`, `scan` and `vmap` and is part of their cache keys.
    link: Any = static(default=None, kw_only=True, repr=False)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not hasattr(cls, "effect"):
            cls.effect = cls.__name__

    def perform(
        self, *args: Any, operation: str = "", in_vmap: InVmap = "refuse", one_way: bool = False
    ) -> Any:
        """Sends arrays, or pytrees of them, to the handler and returns its result.

        `operation` tells a step which of a request's methods this is.

        `in_vmap` says what to do in a vmap that the handler is outside of. With "each", the step
        runs once for all lanes, and its arguments and result lead with the axes `call.lanes`.
        "shared" is the same, but lanes that send the same arguments share one result.

        `one_way` promises that the arguments affect no result, now or later. Only then can they be
        values that a `jax.grad` inside the handler is following.
        """
        if in_vmap not in get_args(InVmap):
            raise ValueError(f"in_vmap is one of {get_args(InVmap)}, not {in_vmap!r}.")
        link = self._linked()
        if isinstance(link, Answer):
            return link.read()
        return lift.perform(link, args, operation, in_vmap, one_way)

    def in_use(self) -> Self:
        """The copy that stands for this request while its handler runs."""
        return self

    def remedy(self) -> str:
        """How to give this request a handler."""
        if kind := handler_class_for(self):
            return f"wrap the model in {kind.__name__}"
        return f"define an fx.Handler with `handles = {self.effect}`, and wrap the model in it"

    def _linked(self) -> Any:
        if self.link is None:
            raise Unhandled(self, f"has no handler for its {self.effect} request: {self.remedy()}.")
        if isinstance(self.link, Wire):
            lift.refuse_if_out_of_reach(self.link)
        if not self.link.is_open:
            raise Unhandled(self, "outlived its handler. Use it only during the handler's call.")
        return self.link


class Handler(Layer):
    """A layer that answers requests below it. An `nn.Wrapper` answers only those in its body.

    Name the kind of request in `handles`, and have `__call__` use `answer` or `thread`. Both take
    `run`, a function that is given a copy of the handler whose requests work.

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
    """The kind of request to answer."""

    def __init_subclass__(cls, **options: Any) -> None:
        kind = getattr(cls, "handles", None)
        if not (isinstance(kind, type) and issubclass(kind, Request)):
            raise TypeError(f"{cls.__name__} must name one kind of request: `handles = MyRequest`.")
        super().__init_subclass__(**options)

    @property
    def effect(self) -> str:
        """The name of the effect in `handles`."""
        return self.handles.effect

    def serves(self, request: Any) -> bool:
        """Whether to answer a request of the kind in `handles`, or leave it to one further out."""
        return True

    def requests(self) -> dict[str, Any]:
        """The requests that this handler answers, by their paths from here."""
        return {place.path: place.node for place in served_by(self)}

    def answer(self, run: Callable[[Self], Any], value: Callable[[str, Any], Any]) -> Any:
        """Calls `run`, with each request always getting `value(path, request)`."""
        return self._connected(run, lambda place: Answer(value(place.path, place.node)))

    def thread(
        self,
        run: Callable[[Self], Any],
        step: Step,
        state: Any = None,
        *,
        in_while: bool = False,
        why_not_in_while: str = "where an adaptive solver would also make requests at the steps "
        "that it rejects. For a plain loop, its handler can pass in_while=True to thread.",
    ) -> tuple[Any, Any, Log]:
        """Calls `run`, with `step(state, call, *args)` replying to each use of a request in turn.

        Returns what `run` returned, the last state, and the log as `{path: [values]}`. The step
        must be pure: it is traced, and runs inside whatever jit, scan or cond holds the request.
        """
        state = jax.tree.map(_definite, state)
        depth = len(open_lines.get())
        line = Line(step, Form.of(state), depth, in_while, why_not_in_while, lift.manual_axes())

        def attempt(line: Line, state: Any) -> tuple[Any, Any, Log]:
            wires: list[Wire] = []

            def wire_up(place: Place) -> Wire:
                wires.append(Wire(line, place.path, place.address))
                return wires[-1]

            def interpret(wired: Self) -> tuple[Any, Any, Log]:
                if not wires:
                    return run(wired), state, {}
                try:
                    return lift.interpret(lambda: run(wired), wires[0], state)
                except Refused as error:
                    if (trail := location_of(error)) and trail.anchor == line:
                        trail.anchor = wired
                    raise

            return self._connected(interpret, wire_up)

        if live := lift.live(state):
            try:
                return attempt(dataclasses.replace(line, live=live), state)
            except lift.NeedsTracing as signal:
                if signal.live is not live:
                    raise
        while True:  # each new start adds a varying axis, and there are only so many
            try:
                return attempt(line, state)
            except StateVaries as signal:
                if signal.line != line:
                    raise
                state = signal.state.mark_varying(state)
                line = dataclasses.replace(line, state=signal.state)

    def _connected(self, run: Callable[[Self], Any], link_for: Callable[[Place], Any]) -> Any:
        links = {place: link_for(place) for place in served_by(self)}
        wired = rewrite(self, links, lambda at, it: with_fields(it.in_use(), link=links[at]))
        try:
            with locating_errors_in(wired, self):
                result = run(wired)
        except Unhandled as error:
            self._explain(error, [at.address for at in links])
            raise
        finally:
            for link in links.values():
                link.close()
        # A layer in the result, as from a Stateful inside, must be ready for its next handler.
        stale = [at for at in requests_in(Place(result)) if at.node.link and _serves(self, at.node)]
        return rewrite(result, stale, lambda _, request: with_fields(request, link=None))

    def _explain(self, error: Unhandled, served: list[Address]) -> None:
        """The usual advice is to add a handler, which is wrong if this one should have answered."""
        locate(error, self)
        if not (trail := location_of(error)):
            return
        request, name = Place(trail.anchor).at(trail.address).node, type(self).__name__
        if trail.anchor is self and trail.address in served:
            trail.problem = (
                f"was reached through a function that closes over it, or through the {name} "
                "itself. Use the copy that is passed in: a layer's `self`, or `run`'s argument."
            )
        elif trail.anchor is not self and _serves(self, request) and request.link is None:
            trail.problem = (
                f"has no handler, because the {name} around it can't see into a function such as "
                "jax.vmap(layer). Make the layer a field of another, and transform it in that "
                "one's __call__."
            )
        locate(error, trail.anchor)


def _definite(leaf: Any) -> jax.Array:
    """An array whose dtype is not weak, since a scan's carry must keep its type."""
    array = jnp.asarray(leaf)
    return array.astype(array.dtype) if jax.typeof(array).weak_type else array


def handler_class_for(request: Request) -> type[Handler] | None:
    kinds = [Handler]
    for kind in kinds:
        if isinstance(request, getattr(kind, "handles", ())):
            return kind
        kinds.extend(reversed(kind.__subclasses__()))  # the newest, if a cell was run twice
    return None


def _serves(node: Any, request: Request) -> bool:
    return isinstance(node, Handler) and isinstance(request, node.handles) and node.serves(request)


def handlers_of(request: Place) -> Iterator[Place]:
    """Every handler that could serve a request, nearest first."""
    below = request
    for above in request.ancestors():
        if (below.is_wrapped or not above.wraps) and _serves(above.node, request.node):
            yield above
        below = above


def handler_of(request: Place) -> Place | None:
    """The nearest handler that serves a request. Running and drawing both use this rule."""
    return next(handlers_of(request), None)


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
