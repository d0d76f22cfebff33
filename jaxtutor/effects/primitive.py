"""Defines the JAX primitive `perform`, which marks each use of a request in a jaxpr.

While a handler traces its body, a request gets no real reply. It adds a `perform` equation to the
jaxpr, and returns tracers. Afterwards, interpreter.py replaces each such equation by the reply.
This module also tells JAX what `vmap` and `grad` do to the primitive.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp

from jaxtutor.effects.active_handler import (
    ActiveHandler,
    HandlerLink,
    UntracedRun,
    current_shard_map_axes,
    frames_inside,
)
from jaxtutor.effects.errors import LANES_NEED_ONE_RESULT, out_of_reach
from jaxtutor.effects.log import extend_log, log_of_one
from jaxtutor.effects.step_function import InVmap, RequestUse, reply_to
from jaxtutor.effects.tree_spec import TreeSpec, TreeStructure
from jaxtutor.tracing.jax_internals import call_stack, jaxprs, new_primitive
from jaxtutor.tracing.jax_internals.jaxprs import Equation


def perform(link: HandlerLink, args: Any, operation: str, in_vmap: InVmap, one_way: bool) -> Any:
    """Records one use of a request in the jaxpr that is being traced, and returns its result."""
    leaves, structure = TreeStructure.flatten(args)
    inputs = [jnp.asarray(leaf) for leaf in leaves]
    use = RequestUse(link, operation, in_vmap, one_way, structure)
    if link.handler.untraced:
        return _reply_at_once(link.handler.untraced, use, inputs)

    # The body goes on before the handler has replied, so it needs the shapes of the result now.
    result_spec = _trace_result(use, inputs)
    use = dataclasses.replace(use, result_spec=result_spec)
    outputs = _perform_primitive.bind(new_primitive.shared_token(), *inputs, use=use)
    return result_spec.structure.unflatten(outputs)


def _trace_result(use: RequestUse, inputs: Sequence[jax.Array]) -> TreeSpec:
    """Traces the step function, to find the shapes of its result."""
    state = use.link.handler.state_spec.placeholders()
    input_placeholders = TreeSpec.of(inputs).placeholders()
    reply = jax.eval_shape(functools.partial(reply_to, use), state, input_placeholders)
    return TreeSpec.of(reply.result)


def use_of(equation: Equation) -> RequestUse | None:
    """Returns the use of a request that an equation stands for, or None if it is no `perform`."""
    return equation.params["use"] if equation.primitive is _perform_primitive else None


def uses_in(
    equations: Sequence[Equation], handler: ActiveHandler | None = None
) -> Iterator[RequestUse]:
    """Yields the uses of requests in some equations, at any depth. With a handler, only its own."""
    for equation in equations:
        if use := use_of(equation):
            if handler is None or use.link.handler == handler:
                yield use
        elif equation.effects:  # `perform` has a side effect, so any equation around it has one
            for jaxpr in jaxprs.inner_jaxprs(equation):
                yield from uses_in(jaxpr.eqns, handler)


def refuse_if_out_of_reach(link: HandlerLink) -> None:
    """Refuses a request if a `shard_map` or a custom derivative is between it and its handler.

    The interpreter would notice these too late. In a `shard_map`, JAX fails first, on the token. A
    `grad` replaces a custom function by its rules, and may run them after the handler has returned.
    """
    if link.is_open and current_shard_map_axes() != link.handler.shard_map_axes:
        raise link.refused(out_of_reach("shard_map"))
    if transformation := call_stack.custom_derivative_in(frames_inside(link.handler)):
        raise link.refused(out_of_reach(transformation))


# Under `jax.disable_jit`, a handler replies at once, so that `print` and a debugger show numbers.


class NeedsTracing(BaseException):
    """Makes an untraced handler start again and trace, because a request is in a transformation.

    This is a `BaseException`, so that an `except Exception` in the body does not catch it.
    """

    def __init__(self, run: UntracedRun) -> None:
        self.run = run


def _reply_at_once(run: UntracedRun, use: RequestUse, inputs: Sequence[jax.Array]) -> Any:
    if jaxprs.current_trace() != run.trace:
        raise NeedsTracing(run)
    reply = reply_to(use, run.state, inputs)
    run.state = reply.state
    extend_log(run.log, log_of_one(use.link.path, reply.log))
    return reply.result


# The rules of the primitive. Its first operand is the token, and the others are the arguments.


def _output_shapes(*, use: RequestUse) -> list[jax.ShapeDtypeStruct]:
    assert use.result_spec is not None
    return jax.tree.leaves(use.result_spec.with_leading_axes(add=use.lanes).placeholders())


def _vmap_rule(
    axis: Any, operands: Sequence[Any], mapped_axes: Sequence[int | None], *, use: RequestUse
) -> tuple[Sequence[Any], Sequence[int | None]]:
    """Replaces the uses in all lanes of a vmap by one use, whose arrays have a new first axis."""
    token, *inputs = operands
    input_axes = mapped_axes[1:]
    unmapped_inputs = {index for index, mapped in enumerate(input_axes) if mapped is None}
    is_same_in_all_lanes = len(unmapped_inputs) == len(inputs)

    if use.in_vmap == "refuse":
        raise use.link.refused(
            "is inside a vmap (or jacfwd), whose lanes have no order. Move the handler inside "
            'the vmap, or perform with in_vmap="each" and have the step reply to all call.lanes.'
        )
    if use.in_vmap == "shared" and is_same_in_all_lanes:
        return _perform_once_for_all_lanes(operands, use)

    # The lanes of jacfwd are the directions of a derivative, and all belong to one call. So they
    # must get the same result, and must count as one use. JAX stopped checking that in 0.12.2.
    if use.result_count and call_stack.is_in_jacfwd(frames_inside(use.link.handler)):
        raise use.link.refused(LANES_NEED_ONE_RESULT)
    if is_same_in_all_lanes and call_stack.is_axis_of_jacfwd(axis):
        return _perform_once_for_all_lanes(operands, use)

    pairs = zip(inputs, input_axes, strict=True)
    inputs = [_with_lanes_first(array, mapped, axis.size) for array, mapped in pairs]
    use = dataclasses.replace(
        use, lanes=(axis.size, *use.lanes), unmapped_inputs=use.unmapped_inputs | unmapped_inputs
    )
    outputs = _perform_primitive.bind(token, *inputs, use=use)
    return outputs, [0] * len(outputs)


def _perform_once_for_all_lanes(
    operands: Sequence[Any], use: RequestUse
) -> tuple[Sequence[Any], Sequence[None]]:
    outputs = _perform_primitive.bind(*operands, use=use)
    return outputs, [None] * len(outputs)


def _with_lanes_first(array: jax.Array, mapped_axis: int | None, lane_count: int) -> jax.Array:
    if mapped_axis is None:
        return jnp.broadcast_to(array, (lane_count, *jnp.shape(array)))
    return jnp.moveaxis(array, mapped_axis, 0)


def _jvp_rule(
    operands: Sequence[Any], tangents: Sequence[Any], *, use: RequestUse
) -> tuple[Sequence[Any], Sequence[Any]]:
    """Treats the result as a constant, since a `grad` inside the handler can't see the state."""
    input_tangents = tangents[1:]
    if not use.one_way and any(map(new_primitive.is_differentiated, input_tangents)):
        raise use.link.refused(
            "is given a value inside jax.grad, which can't follow it through the handler outside. "
            "Give it jax.lax.stop_gradient(value), or move the handler inside the grad."
        )
    outputs = _perform_primitive.bind(*operands, use=use)
    return outputs, [new_primitive.zero_tangent(output) for output in outputs]


def _refuse_to_run(*args: Any, use: RequestUse) -> NoReturn:
    """Refuses a use that the interpreter missed. Only a custom derivative's rule can hide one."""
    raise use.link.refused(out_of_reach("custom_jvp or custom_vjp"))


_perform_primitive = new_primitive.effectful_primitive(
    "perform",
    output_shapes=_output_shapes,
    vmap_rule=_vmap_rule,
    jvp_rule=_jvp_rule,
    on_run=_refuse_to_run,
)
