"""Evaluates a jaxpr, and replies to the requests in it. This is what threads a handler's state.

Most equations are simply applied again. A `perform` equation is replaced by a call of the handler's
step function. An equation that has a request somewhere inside it, such as a `scan`, is built again
with the state as one more input and one more output. The result is the code that you would write
if you passed the state around by hand.
"""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxtutor.effects.active_handler import ActiveHandler, HandlerLink
from jaxtutor.effects.errors import out_of_reach
from jaxtutor.effects.log import Log, Maybe, extend_log, log_of_one
from jaxtutor.effects.primitive import use_of, uses_in
from jaxtutor.effects.step_function import RequestUse, reply_to
from jaxtutor.effects.tree_spec import TreeSpec
from jaxtutor.tracing.compiling import Retraced
from jaxtutor.tracing.jax_internals import control_flow, jaxprs
from jaxtutor.tracing.jax_internals.jaxprs import Atom, Equation, Jaxpr
from jaxtutor.tracing.jax_internals.new_primitive import new_token, shared_token


class Evaluated(NamedTuple):
    """What a jaxpr or an equation gives: the handler's new state, the outputs, and the log."""

    state: Any
    outputs: list[Any]
    log: Log


def evaluate(jaxpr: Jaxpr, handler: ActiveHandler, inputs: Sequence[Any], state: Any) -> Evaluated:
    """Runs a jaxpr, and lets one handler reply to its own requests in it.

    Args:
        jaxpr: The jaxpr. Any requests of other handlers are passed on to the trace outside.
        handler: The handler that replies.
        inputs: The values of the jaxpr's inputs.
        state: The handler's state at the start.

    Returns:
        The handler's state at the end, the jaxpr's outputs, and the values that were logged.
    """
    constants = _constants_for(jaxpr, handler)
    jaxpr = jaxprs.without_values(jaxpr)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))
    log: Log = {}

    def read(atom: Atom) -> Any:
        return jaxprs.literal_value(atom) if jaxprs.is_literal(atom) else values[atom]

    for equation in jaxpr.eqns:
        operands = [read(atom) for atom in equation.invars]
        with jaxprs.context_of(equation):
            state, outputs, new_log = _evaluator_for(equation, handler)(operands, state)
        values.update(zip(equation.outvars, outputs, strict=True))
        extend_log(log, new_log)
    return Evaluated(state, [read(atom) for atom in jaxpr.outvars], log)


def _constants_for(jaxpr: Jaxpr, handler: ActiveHandler) -> Sequence[Any]:
    """Returns a jaxpr's constants, with None for the token if no other handler will need it.

    This token is not text. It is JAX's name for a dummy value, which is the first input of every
    `perform` equation (see primitive.py). Replacing it keeps it out of the compiled code.
    """
    constants = jaxprs.constants_of(jaxpr)
    if any(use.link.handler != handler for use in uses_in(jaxpr.eqns)):
        return constants
    return [None if constant is shared_token() else constant for constant in constants]


def _evaluator_for(equation: Equation, handler: ActiveHandler) -> Callable[..., Evaluated]:
    """Returns a function that takes an equation's inputs and the state, and evaluates it."""
    evaluator = functools.partial(_evaluate_equation, equation, handler)
    if control_flow.is_compiled_for_each_jaxpr(equation) and jaxprs.is_eager():
        # Each call of a handler traces new jaxprs, and JAX would compile every one of them.
        # `Retraced` reuses the code that an earlier call compiled for the same operations.
        return Retraced(evaluator)
    return evaluator


def _evaluate_equation(
    equation: Equation, handler: ActiveHandler, inputs: Sequence[Any], state: Any
) -> Evaluated:
    first_use = next(uses_in([equation], handler), None)
    if first_use is None:
        return _apply_unchanged(equation, inputs, state)
    if use_of(equation):
        return _reply(first_use, inputs, state)

    match control_flow.read_control_flow(equation):
        case control_flow.CallEquation() as call:
            return evaluate(call.body, handler, inputs, state)
        case control_flow.JitEquation() as jit:
            return _thread_jit(jit, handler, inputs, state)
        case control_flow.CheckpointEquation() as checkpoint:
            return _thread_checkpoint(checkpoint, handler, inputs, state)
        case control_flow.ScanEquation() as scan:
            return _thread_scan(scan, handler, inputs, state)
        case control_flow.CondEquation() as cond:
            return _thread_cond(cond, handler, inputs, state)
        case control_flow.WhileEquation() as loop:
            return _thread_while(loop, first_use.link, inputs, state)
    raise first_use.link.refused(out_of_reach(jaxprs.primitive_name(equation)))


def _apply_unchanged(equation: Equation, inputs: Sequence[Any], state: Any) -> Evaluated:
    """Evaluates an equation that holds none of the handler's requests."""
    inputs = [new_token() if value is None else value for value in inputs]  # see `_constants_for`
    return Evaluated(state, jaxprs.apply_equation(equation, inputs), {})


def _reply(use: RequestUse, inputs: Sequence[Any], state: Any) -> Evaluated:
    """Evaluates a `perform` equation."""
    _token, *arguments = inputs
    reply = reply_to(use, state, arguments)
    outputs = jax.tree.leaves(reply.result)
    return Evaluated(reply.state, outputs, log_of_one(use.link.path, reply.log))


# For the body of each `jit`, the functions that thread a state through it. Reusing one means that
# it is compiled only once. An entry is removed when JAX drops the body.
_threaded_jits = weakref.WeakKeyDictionary[Jaxpr, dict[Hashable, Callable[..., Evaluated]]]()


def _thread_jit(
    jit: control_flow.JitEquation, handler: ActiveHandler, inputs: Sequence[Any], state: Any
) -> Evaluated:
    """Evaluates a `jit`, and keeps its name, its shardings and its donated arguments."""
    weak_body = weakref.ref(jit.body)  # a plain reference would keep the entry above for ever

    def threaded(state: Any, *inputs: Any) -> Evaluated:
        return evaluate(weak_body(), handler, inputs, state)

    threaded.__name__ = jit.name
    donated = tuple(index + 1 for index in jit.donated_inputs)  # the state is argument 0
    known = _threaded_jits.setdefault(jit.body, {})
    key = (handler, *jit.in_shardings, *jit.out_shardings, donated)
    if key not in known:
        any_sharding: Any = None
        known[key] = jax.jit(
            threaded,
            in_shardings=(any_sharding, *jit.in_shardings),
            out_shardings=Evaluated(any_sharding, jit.out_shardings, any_sharding),
            donate_argnums=donated,
        )
    return known[key](state, *inputs)


def _thread_checkpoint(
    checkpoint: control_flow.CheckpointEquation,
    handler: ActiveHandler,
    inputs: Sequence[Any],
    state: Any,
) -> Evaluated:
    def body(inputs: Sequence[Any], state: Any) -> Evaluated:
        return evaluate(checkpoint.body, handler, inputs, state)

    threaded = jax.checkpoint(body, policy=checkpoint.policy, prevent_cse=checkpoint.prevent_cse)
    return threaded(inputs, state)


def _thread_scan(
    scan: control_flow.ScanEquation, handler: ActiveHandler, inputs: Sequence[Any], state: Any
) -> Evaluated:
    """Evaluates a `scan`. The state joins the carry, and the log joins the stacked outputs."""
    constants, first_carry, xs = scan.split_inputs(inputs)

    def body(state_and_carry: tuple[Any, list[Any]], x: list[Any]) -> Any:
        state, carry = state_and_carry
        state, outputs, log = evaluate(scan.body, handler, [*constants, *carry, *x], state)
        carry = outputs[: scan.carry_count]
        y = outputs[scan.carry_count :]
        return (state, carry), (y, log)

    (state, last_carry), (ys, log) = jax.lax.scan(
        body, (state, first_carry), xs, length=scan.length, reverse=scan.reverse, unroll=scan.unroll
    )
    return Evaluated(state, [*last_carry, *ys], log)


def _thread_cond(
    cond: control_flow.CondEquation, handler: ActiveHandler, inputs: Sequence[Any], state: Any
) -> Evaluated:
    """Evaluates a `cond`. JAX needs all branches to return the same shapes, even in their logs."""
    index, *operands = inputs

    def run_branch(number: int) -> Evaluated:
        return evaluate(cond.branches[number], handler, operands, state)

    def log_spec_of(number: int) -> TreeSpec:
        return TreeSpec.of(jax.eval_shape(lambda: run_branch(number).log))

    log_specs = [log_spec_of(number) for number in range(len(cond.branches))]
    if all(log_specs[0].fits(spec.placeholders()) for spec in log_specs):
        return _switch_with_one_log(index, run_branch, log_specs)
    return _switch_with_maybes(index, run_branch, log_specs)


def _switch_with_one_log(
    index: jax.Array, run_branch: Callable[[int], Evaluated], log_specs: list[TreeSpec]
) -> Evaluated:
    """Runs one of several branches that all log the same shapes under the same paths."""
    common_spec = log_specs[0]
    for spec in log_specs:  # inside a `shard_map`, their varying axes must agree as well
        common_spec = common_spec.also_varying_like(spec.placeholders())

    def branch(number: int) -> Evaluated:
        state, outputs, log = run_branch(number)
        return Evaluated(state, outputs, common_spec.mark_varying(log))

    return _switch(index, branch, len(log_specs))


def _switch_with_maybes(
    index: jax.Array, run_branch: Callable[[int], Evaluated], log_specs: list[TreeSpec]
) -> Evaluated:
    """Runs one of several branches that log different things. Each value becomes a `Maybe`."""

    def branch(number: int) -> tuple[Any, list[Any], list[Log]]:
        # Every branch returns a log for every branch. All but its own are filled with zeros.
        state, outputs, own_log = run_branch(number)
        logs = [own_log if i == number else spec.zeros() for i, spec in enumerate(log_specs)]
        return state, outputs, logs

    def as_maybe(value: Any, number: int) -> Maybe:
        # A `Maybe` pairs a logged value with whether its branch ran. One from an inner cond needs
        # no change, because its `taken` is already zero if this branch did not run.
        return value if isinstance(value, Maybe) else Maybe(value, jnp.asarray(index == number))

    state, outputs, logs = _switch(index, branch, len(log_specs))
    merged: Log = {}
    for number, log in enumerate(logs):
        for path, values in log.items():
            extend_log(merged, {path: [as_maybe(value, number) for value in values]})
    return Evaluated(state, outputs, merged)


def _switch(index: jax.Array, branch: Callable[[int], Any], count: int) -> Any:
    """Returns `branch(index)`, for an index that may be a tracer."""
    return jax.lax.switch(index, [functools.partial(branch, number) for number in range(count)])


def _thread_while(
    loop: control_flow.WhileEquation, link: HandlerLink, inputs: Sequence[Any], state: Any
) -> Evaluated:
    """Evaluates a `while_loop`. The state joins the carry. `link` is the first request's."""
    _check_while(loop, link)
    condition_constants, body_constants, first_carry = loop.split_inputs(inputs)

    def condition(state_and_carry: tuple[Any, list[Any]]) -> jax.Array:
        state, carry = state_and_carry
        result = evaluate(loop.condition, link.handler, [*condition_constants, *carry], state)
        return result.outputs[0]

    def body(state_and_carry: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
        state, carry = state_and_carry
        state, carry, log = evaluate(loop.body, link.handler, [*body_constants, *carry], state)
        if log:
            raise link.refused("logs in a while_loop, whose steps can't be stacked. Use lax.scan.")
        return state, carry

    state, last_carry = jax.lax.while_loop(condition, body, (state, first_carry))
    return Evaluated(state, last_carry, {})


def _check_while(loop: control_flow.WhileEquation, link: HandlerLink) -> None:
    """Refuses the requests in a `while_loop`, unless they are allowed and have a clear meaning."""
    handler = link.handler
    if not handler.in_while:
        raise link.refused(f"is inside a while_loop (or an ODE solve), {handler.why_not_in_while}")
    if use := next(uses_in(loop.condition.eqns, handler), None):
        raise use.link.refused("is in a while_loop's condition. Move it into the loop's body.")
    if loop.has_mapped_condition:
        raise link.refused(
            "is in a while_loop that ends at different times in the lanes of a vmap, so finished "
            "lanes would go on making requests. Move the handler inside the vmap."
        )
