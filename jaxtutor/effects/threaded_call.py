"""Runs the body of a handler that has state. This is the work behind `Handler.thread`.

A Python variable could not hold the state, because a request may be inside a `jit` or a `scan`.
JAX traces those once, and may then run them many times. So the handler works in two steps:

1. It traces its body to a jaxpr, in which each use of a request is an equation (primitive.py).
2. It evaluates that jaxpr, and passes its state from each use to the next (interpreter.py).
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor.effects.active_handler import (
    ActiveHandler,
    HandlerLink,
    UntracedRun,
    active_handlers,
    call_under,
    current_shard_map_axes,
)
from jaxtutor.effects.errors import LANES_NEED_ONE_RESULT
from jaxtutor.effects.interpreter import evaluate
from jaxtutor.effects.log import Log
from jaxtutor.effects.primitive import NeedsTracing, uses_in
from jaxtutor.effects.step_function import StateVaries, StepFunction
from jaxtutor.effects.tree_spec import TreeSpec
from jaxtutor.tracing.jax_internals import call_stack, jaxprs
from jaxtutor.tracing.jax_internals.jaxprs import Jaxpr
from jaxtutor.tree.arrays import is_tracer
from jaxtutor.tree.partition import Skeleton, partition

ThreadResult = tuple[Any, Any, Log]
"""The body's result, the handler's last state, and the log."""


def run_threaded(body: Callable[[], Any], link: HandlerLink, state: Any) -> ThreadResult:
    """Calls a handler's body, and replies to the requests in it.

    Args:
        body: A function that uses requests which are linked to the handler.
        link: The link of one of those requests. An error that is about all of them names this one.
        state: The handler's first state.

    Returns:
        The body's result, the last state, and the log.
    """
    handler = link.handler
    with jax.disable_jit(False):  # or a scan would be a Python loop, and its logs not be stacked
        if handler.untraced:
            result = call_under(handler, body)
            return result, handler.untraced.state, handler.untraced.log
        jaxpr, result_skeleton = call_under(handler, lambda: _trace(body, link))
    state, outputs, log = evaluate(jaxpr, handler, [], state)
    return result_skeleton.combine(outputs), state, log


def _trace(body: Callable[[], Any], link: HandlerLink) -> tuple[Jaxpr, Skeleton]:
    """Returns the body's jaxpr, and the parts of its result that are not traced, such as text."""
    skeletons = []

    def traced_leaves() -> list[Any]:
        try:
            result = body()
        except Exception as error:  # caught here, because JAX has not yet hidden its own frames
            _refuse_if_in_mapped_cond(error)
            raise
        tracers, skeleton = partition(result, is_tracer)
        skeletons.append(skeleton)
        return tracers

    try:
        jaxpr = jax.make_jaxpr(traced_leaves)()
    except jax.errors.JAXTypeError as error:
        error.add_note(
            f"The handler of {link.path} traces its body, as jax.jit does. "
            "To see numbers there, run it under `with jax.disable_jit():`."
        )
        raise
    except ValueError as error:
        if call_stack.is_about_mapped_output(error):
            problem = f"(or another request of its handler) {LANES_NEED_ONE_RESULT}"
            raise link.refused(problem) from error
        raise
    return jaxpr, skeletons[0]


def _refuse_if_in_mapped_cond(error: Exception) -> None:
    """Raises `Refused` if the error comes from a request in a `cond` that differs between lanes."""
    for branch in call_stack.branches_of_failed_cond(error):
        if use := next(uses_in(branch.eqns), None):
            raise use.link.refused(
                "is in a cond whose branch differs between the lanes of a vmap, so both branches "
                "would run. Move the handler inside the vmap."
            ) from error


def start_handler(
    attempt: Callable[[ActiveHandler, Any], ThreadResult],
    step: StepFunction,
    state: Any,
    in_while: bool,
    why_not_in_while: str,
) -> ThreadResult:
    """Describes a handler's call as an `ActiveHandler`, and returns `attempt(handler, state)`.

    One attempt is usually enough. Under `jax.disable_jit` or inside a `shard_map`, an attempt can
    show that the description was wrong. The handler then starts again. The other arguments are
    those of `Handler.thread`.
    """
    state = jax.tree.map(_with_strong_dtype, state)
    handler = ActiveHandler(
        step=step,
        state_spec=TreeSpec.of(state),
        depth=len(active_handlers()),
        in_while=in_while,
        why_not_in_while=why_not_in_while,
        shard_map_axes=current_shard_map_axes(),
    )

    if _should_try_without_tracing():
        untraced = UntracedRun(state, jaxprs.current_trace())
        try:
            return attempt(dataclasses.replace(handler, untraced=untraced), state)
        except NeedsTracing as signal:
            if signal.run is not untraced:  # it is meant for a handler further out
                raise

    # This ends, because each new attempt marks the state as varying along one more mesh axis.
    while True:
        try:
            return attempt(handler, state)
        except StateVaries as signal:
            if signal.handler != handler:
                raise
            state = signal.state_spec.mark_varying(state)
            handler = dataclasses.replace(handler, state_spec=signal.state_spec)


def _should_try_without_tracing() -> bool:
    """Returns whether `jax.disable_jit` or `replying_at_once` has asked for an untraced body."""
    if outer_handlers := active_handlers():  # these have turned `jit` on again, so follow them
        return outer_handlers[-1].untraced is not None
    return jax.config.jax_disable_jit or _replies_at_once.get()


_replies_at_once = contextvars.ContextVar("replies_at_once", default=False)


@contextlib.contextmanager
def replying_at_once() -> Iterator[None]:
    """Makes the handlers in a block try to run without tracing, as under `jax.disable_jit`."""
    previous = _replies_at_once.set(True)
    try:
        yield
    finally:
        _replies_at_once.reset(previous)


def _with_strong_dtype(leaf: Any) -> jax.Array:
    """Returns the leaf as an array whose dtype is fixed, as the carry of a scan needs.

    The dtype of a Python number is "weak": it gives way to that of any array that it meets.
    """
    array = jnp.asarray(leaf)
    return array.astype(array.dtype) if jax.typeof(array).weak_type else array
