"""The links between a request and its handler, and the records that pass along them."""

import contextvars
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from jaxtutor.effects.form import Form, Structure
from jaxtutor.tree.errors import ErrorLocation, LocatedError
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Address


class Unhandled(LocatedError, RuntimeError):
    """A request was made with no handler around it.

    >>> try:
    ...     nn.Dropout(0.5)(jnp.ones(3))
    ... except fx.Unhandled as error:
    ...     print(str(error).partition(":")[0])
    rng has no handler for its Random request
    """


class Refused(LocatedError, RuntimeError):
    """A request was made inside a JAX transformation where it has no meaning.

    >>> class Repeat(nn.Wrapper):
    ...     def __call__(self, x):
    ...         return jax.lax.while_loop(lambda x: x < 9, self.body, x)
    >>> try:
    ...     fx.Seed(Repeat(nn.Dropout(0.5)), jax.random.key(0))(1.0)
    ... except fx.Refused as error:
    ...     print(str(error).partition(",")[0])
    rng is inside a while_loop (or an ODE solve)
    """


class Reply(NamedTuple):
    """What a handler's step returns. Each part is an array, a pytree of arrays, or None.

    >>> def next_ticket(count, call):
    ...     return fx.Reply(state=count + 1, result=count)
    >>> next_ticket(7, None)
    Reply(state=8, result=7, log=None)
    """

    state: Any = None
    """The handler's new state, shaped like the old one."""
    result: Any = None
    """What the request's `perform` returns."""
    log: Any = None
    """A value to keep under the request's path. Those from the steps of a scan are stacked."""


Step = Callable[..., Reply]
"""A handler's pure rule: `step(state, call, *args)`."""

Log = dict[str, list[Any]]

Outcome = tuple[Any, list[Any], Log]
"""A handler's new state, the results, and the log."""

InVmap = Literal["refuse", "each", "shared"]


@dataclasses.dataclass(eq=False)
class Live:
    """The state of a handler that answers at once, under `jax.disable_jit`."""

    state: Any
    trace: Any
    log: Log = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Line:
    """One running handler. Its depth tells it from the handlers around it."""

    step: Step
    state: Form
    depth: int
    in_while: bool
    why_not_in_while: str
    manual_axes: tuple[str, ...]  # those of the `shard_map`s that the handler is inside
    live: Live | None = None


class StateVaries(BaseException):
    """A step made the state differ between shards, so the handler must start again with that type.

    Inside `shard_map`, an array's type says along which axes it varies. The body is traced with
    the types of the first state, and a loop's carry must keep them.
    """

    def __init__(self, line: Line, state: Form) -> None:
        self.line = line
        self.state = state


# Only the lines are listed here, never an answer. That is why reusing a jitted function under
# another handler is safe: its jaxpr holds the question, and the interpreter supplies the answer.
open_lines: contextvars.ContextVar[tuple[Line, ...]] = contextvars.ContextVar("lines", default=())


@dataclasses.dataclass(frozen=True)
class Wire:
    """Links a request to a line. It is the same at every call, so an inner `jit` compiles once."""

    line: Line
    path: str
    address: Address

    @property
    def is_open(self) -> bool:
        return self.line in open_lines.get()

    def close(self) -> None:
        """A wire holds no value, so there is nothing to let go of."""

    def refused(self, problem: str) -> Refused:
        error = Refused(f"{self.path} {problem}")
        error._trail = ErrorLocation(self.line, self.address, problem)
        return error


@dataclasses.dataclass(frozen=True)
class Use:
    """One use of a request, as a jaxpr holds it."""

    wire: Wire
    operation: str
    in_vmap: InVmap
    one_way: bool
    arguments: Structure  # before they were flattened
    result: Form | None = None  # in one lane
    lanes: tuple[int, ...] = ()
    shared: frozenset[int] = frozenset()  # the flat arguments that some vmap does not map

    def reply(self, state: Any, leaves: Sequence[Any]) -> Reply:
        """The handler's reply, once it is checked against what the body was promised."""
        line = self.wire.line
        arguments = self.arguments.treedef.unflatten(map(jnp.asarray, leaves))
        reply = line.step(state, Call(self), *arguments)
        if not isinstance(reply, Reply):
            raise TypeError(f"A step returns an fx.Reply, but this one gave {shape_text(reply)}.")
        reply = jax.tree.map(jnp.asarray, reply)
        if not line.state.fits(reply.state):
            raise self.wire.refused(
                f"made its handler's state {Form.of(reply.state)}, where it was {line.state}. "
                "A step must keep the state's shapes and dtypes."
            )
        if self.result and not self.result.with_axes(self.lanes).fits(reply.result):
            raise self.wire.refused(
                f"is in a vmap, and needs the result {self.result.with_axes(self.lanes)}, but its "
                f"handler gave {Form.of(reply.result)}. Lead with the axes in call.lanes."
            )
        if line.live or not line.manual_axes:
            return reply
        if (wider := line.state.also_varying_like(reply.state)) != line.state:
            raise StateVaries(line, wider)
        reply = reply._replace(state=line.state.mark_varying(reply.state))
        if self.result:
            reply = reply._replace(result=self.result.mark_varying(reply.result))
        return reply

    def __repr__(self) -> str:
        return f"{self.operation or 'request'} at {self.wire.path}"


class Call:
    """What a handler's step is told about the use of a request that it is replying to.

    >>> def count_lanes(state, call, value):
    ...     return fx.Reply(log=sum(call.lanes))
    >>> handler = fx.Collect(nn.Branch({"out": fx.Emit()}))
    >>> _, _, log = handler.thread(lambda wired: jax.vmap(wired.body)(jnp.ones(3)), count_lanes)
    >>> log["out"][0].item()
    3
    """

    def __init__(self, use: Use) -> None:
        self._use = use

    @property
    def path(self) -> str:
        """The request's path, from its handler."""
        return self._use.wire.path

    @property
    def operation(self) -> str:
        """What the request gave to `perform` as its `operation`."""
        return self._use.operation

    @property
    def lanes(self) -> tuple[int, ...]:
        """The sizes of the vmaps around the request, outermost first."""
        return self._use.lanes

    @property
    def varies(self) -> tuple[bool, ...]:
        """For each argument, whether every vmap around the request maps it."""
        arguments, shared = self._use.arguments.treedef, self._use.shared
        mapped = (index not in shared for index in range(arguments.num_leaves))
        return tuple(any(jax.tree.leaves(arg)) for arg in arguments.unflatten(mapped))

    def refused(self, problem: str) -> Refused:
        """An error for a step to raise. Its message is the request's path, then `problem`."""
        return self._use.wire.refused(problem)

    def __repr__(self) -> str:
        return repr(self._use)
