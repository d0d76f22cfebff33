"""Defines what a handler's step function is given and what it returns, and calls that function.

A step function is pure. It replies to one use of a request:

    def step(state, call, *args):
        return Reply(state=..., result=..., log=...)
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from jaxtutor.effects.active_handler import ActiveHandler, HandlerLink
from jaxtutor.effects.errors import Refused
from jaxtutor.effects.tree_spec import TreeSpec, TreeStructure
from jaxtutor.tree.shapes import shape_text


class Reply(NamedTuple):
    """What a handler's step function returns. Each part is an array, a pytree of arrays, or None.

    >>> def next_ticket(count, call):
    ...     return fx.Reply(state=count + 1, result=count)
    >>> next_ticket(7, None)
    Reply(state=8, result=7, log=None)
    """

    state: Any = None
    """The handler's new state. It must have the shapes and dtypes of the old one."""
    result: Any = None
    """The value that the request's `perform` returns."""
    log: Any = None
    """A value to keep under the request's path. The values from a scan's steps are stacked."""


StepFunction = Callable[..., Reply]

InVmap = Literal["refuse", "each", "shared"]
"""What a request does inside a vmap. `Request.perform` explains the choices."""


@dataclasses.dataclass(frozen=True)
class RequestUse:
    """One call of `Request.perform`, without its arrays. A jaxpr holds this as a parameter.

    Attributes:
        link: The link from the request to its handler.
        operation: As given to `perform`.
        in_vmap: As given to `perform`.
        one_way: As given to `perform`.
        argument_structure: The structure of the arguments, before they were flattened.
        result_spec: The shapes of the result in one lane, which is one element of a vmap. It is
            None until the step function has been traced once.
        lanes: The sizes of the vmaps between the request and its handler, with the outermost first.
        unmapped_inputs: The indices of the flattened arguments that some such vmap does not map.
    """

    link: HandlerLink
    operation: str
    in_vmap: InVmap
    one_way: bool
    argument_structure: TreeStructure
    result_spec: TreeSpec | None = None
    lanes: tuple[int, ...] = ()
    unmapped_inputs: frozenset[int] = frozenset()

    @property
    def result_count(self) -> int:
        """The number of arrays in the result."""
        return len(self.result_spec.leaves) if self.result_spec else 0

    def __repr__(self) -> str:
        return f"{self.operation or 'request'} at {self.link.path}"


class Call:
    """Describes one use of a request to a step function: its path, its operation and its vmaps.

    >>> def count_lanes(state, call, value):
    ...     return fx.Reply(log=sum(call.lanes))
    >>> handler = fx.Collect(nn.Branch({"out": fx.Emit()}))
    >>> _, _, log = handler.thread(lambda wired: jax.vmap(wired.body)(jnp.ones(3)), count_lanes)
    >>> log["out"][0].item()
    3
    """

    def __init__(self, use: RequestUse) -> None:
        self._use = use

    @property
    def path(self) -> str:
        """The request's path, from its handler."""
        return self._use.link.path

    @property
    def operation(self) -> str:
        """The `operation` that the request gave to `perform`."""
        return self._use.operation

    @property
    def lanes(self) -> tuple[int, ...]:
        """The sizes of the vmaps between the request and its handler, with the outermost first."""
        return self._use.lanes

    @property
    def varies(self) -> tuple[bool, ...]:
        """For each argument, whether every one of those vmaps maps it."""
        structure = self._use.argument_structure
        indices = range(structure.treedef.num_leaves)
        is_mapped = [index not in self._use.unmapped_inputs for index in indices]
        return tuple(any(jax.tree.leaves(flags)) for flags in structure.unflatten(is_mapped))

    def refused(self, problem: str) -> Refused:
        """Makes an error for the step function to raise.

        Args:
            problem: The rest of a sentence that starts with the request's path.

        Returns:
            An `fx.Refused` with that sentence as its message.
        """
        return self._use.link.refused(problem)

    def __repr__(self) -> str:
        return repr(self._use)


class StateVaries(BaseException):
    """Makes a handler start again, because its state has begun to differ between shards.

    Inside `shard_map`, an array's type says along which mesh axes it varies. The body was traced
    with the types of the first state, and the carry of a loop may not change its type. This is a
    `BaseException`, so that an `except Exception` in the body does not catch it.

    Attributes:
        handler: The handler that must start again.
        state_spec: The types with which its state must start.
    """

    def __init__(self, handler: ActiveHandler, state_spec: TreeSpec) -> None:
        self.handler = handler
        self.state_spec = state_spec


def reply_to(use: RequestUse, state: Any, inputs: Sequence[Any]) -> Reply:
    """Calls the handler's step function, and checks its reply.

    Args:
        use: The use of a request to reply to.
        state: The handler's state before this use.
        inputs: The request's arguments, flattened.

    Returns:
        The reply, in which every leaf is an array.
    """
    handler = use.link.handler
    arguments = use.argument_structure.unflatten([jnp.asarray(leaf) for leaf in inputs])
    reply = handler.step(state, Call(use), *arguments)
    if not isinstance(reply, Reply):
        raise TypeError(f"A step returns an fx.Reply, but this one gave {shape_text(reply)}.")
    reply = jax.tree.map(jnp.asarray, reply)
    _check_shapes(use, reply)
    if handler.shard_map_axes and not handler.untraced:
        return _with_shard_map_types(use, reply)
    return reply


def _check_shapes(use: RequestUse, reply: Reply) -> None:
    """Refuses a reply whose state or result does not have the shapes that the body expects."""
    state_spec = use.link.handler.state_spec
    if not state_spec.fits(reply.state):
        raise use.link.refused(
            f"made its handler's state {TreeSpec.of(reply.state)}, where it was {state_spec}. "
            "A step must keep the state's shapes and dtypes."
        )
    if use.result_spec is None:
        return
    expected = use.result_spec.with_leading_axes(add=use.lanes)
    if not expected.fits(reply.result):
        raise use.link.refused(
            f"is in a vmap, and needs the result {expected}, but its "
            f"handler gave {TreeSpec.of(reply.result)}. Lead with the axes in call.lanes."
        )


def _with_shard_map_types(use: RequestUse, reply: Reply) -> Reply:
    """Gives the state and the result the varying axes that the body was traced with."""
    handler = use.link.handler
    needed_spec = handler.state_spec.also_varying_like(reply.state)
    if needed_spec != handler.state_spec:
        raise StateVaries(handler, needed_spec)
    reply = reply._replace(state=handler.state_spec.mark_varying(reply.state))
    if use.result_spec is not None:
        reply = reply._replace(result=use.result_spec.mark_varying(reply.result))
    return reply
