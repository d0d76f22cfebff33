"""Describes a handler with state while it runs, and the links from its requests to it."""

import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

import jax

from jaxtutor.effects.errors import Refused
from jaxtutor.effects.log import Log
from jaxtutor.effects.tree_spec import TreeSpec
from jaxtutor.tracing.jax_internals.call_stack import running_frames
from jaxtutor.tree.errors import ErrorLocation
from jaxtutor.tree.walk import Address

T = TypeVar("T")


@dataclasses.dataclass(eq=False)
class UntracedRun:
    """The state and the log of a handler that replies at once, as under `jax.disable_jit`.

    Attributes:
        state: The handler's state after the latest reply.
        trace: Tells which JAX transformation was running when the handler started.
        log: The values logged so far.
    """

    state: Any
    trace: object
    log: Log = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class ActiveHandler:
    """A call of `Handler.thread` that is under way.

    It holds no arrays, unless it is `untraced`. So two calls of a handler give equal objects, and a
    `jax.jit` inside the handler is compiled only once.

    Attributes:
        step: The step function, which replies to each use of a request.
        state_spec: The shapes and dtypes of the state.
        depth: The number of active handlers around this one. It tells equal handlers apart.
        in_while: Whether a request may be used inside a `while_loop`.
        why_not_in_while: The end of the error message, if it may not.
        shard_map_axes: The mesh axes of the `shard_map`s around the handler.
        untraced: The state and the log, if the handler replies at once. It is usually None.
    """

    step: Callable[..., Any]
    state_spec: TreeSpec
    depth: int
    in_while: bool
    why_not_in_while: str
    shard_map_axes: tuple[str, ...]
    untraced: UntracedRun | None = None


@dataclasses.dataclass(frozen=True)
class HandlerLink:
    """Links a request to an active handler.

    Attributes:
        handler: The handler that replies to the request.
        path: The request's path, from that handler.
        address: The request's address, from that handler.
    """

    handler: ActiveHandler
    path: str
    address: Address

    @property
    def is_open(self) -> bool:
        """Whether the handler is still running."""
        return self.handler in active_handlers()

    def close(self) -> None:
        """Does nothing. Unlike a `ValueLink`, this link holds no value that it should release."""

    def refused(self, problem: str) -> Refused:
        """Returns an error whose message is the request's path, followed by `problem`."""
        error = Refused(f"{self.path} {problem}")
        error._location = ErrorLocation(self.handler, self.address, problem)
        return error


# No state and no reply is kept here. So it is safe to reuse a jitted function under another
# handler: its jaxpr holds only the requests, and the interpreter adds the replies.
_active_handlers = contextvars.ContextVar[tuple[ActiveHandler, ...]]("active_handlers", default=())


def active_handlers() -> tuple[ActiveHandler, ...]:
    """Returns the handlers whose bodies are running, with the outermost first."""
    return _active_handlers.get()


def call_under(handler: ActiveHandler, function: Callable[[], T]) -> T:
    """Calls a function. During that call, the handler is the innermost active one."""
    previous = _active_handlers.set((*active_handlers(), handler))
    try:
        return function()
    finally:
        _active_handlers.reset(previous)


def frames_inside(handler: ActiveHandler) -> Iterator[FrameType]:
    """Yields the frames of Python's call stack, from the innermost one up to the handler's."""
    for frame in running_frames():
        if frame.f_code is call_under.__code__ and frame.f_locals["handler"] == handler:
            return
        yield frame


def current_shard_map_axes() -> tuple[str, ...]:
    """Returns the mesh axes of the `shard_map`s that are running."""
    return tuple(jax.sharding.get_abstract_mesh().manual_axes)
