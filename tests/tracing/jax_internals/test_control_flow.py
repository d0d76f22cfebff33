"""Each test fails if JAX renames or changes a primitive that runs other jaxprs."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.extend.core.primitives import closed_call_p

from jaxtutor.tracing.jax_internals import control_flow, jaxprs
from tests.tracing.jax_internals.test_jaxprs import with_custom_jvp, with_custom_vjp


def last_equation(function, *args):
    return jax.make_jaxpr(function)(*args).eqns[-1]


def read(function, *args):
    return control_flow.read_control_flow(last_equation(function, *args))


def names_in(jaxpr):
    return [jaxprs.primitive_name(equation) for equation in jaxpr.eqns]


def scan(x):
    return lax.scan(lambda x, _: (lax.sin(x), None), x, length=2)[0]


def cond(x):
    return lax.cond(x > 0, lax.sin, lax.cos, x)


def while_loop(x):
    return lax.while_loop(lambda x: x < 3, lax.exp, x)


def test_a_jit_is_read():
    def add(x, y):
        return lax.add(x, y)

    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:1], ("data",)), jax.P())
    jit = read(jax.jit(add, out_shardings=sharding, donate_argnums=1), 1.0, 2.0)
    assert (jit.name, names_in(jit.body), jit.donated_inputs) == ("add", ["add"], [1])
    assert (jit.in_shardings, jit.out_shardings) == ([None, None], [sharding])


@pytest.mark.parametrize("prevent_cse", [True, False])
def test_a_checkpoint_is_read(prevent_cse):
    policy = jax.checkpoint_policies.dots_saveable
    checkpoint = read(jax.checkpoint(lax.sin, policy=policy, prevent_cse=prevent_cse), 1.0)
    assert names_in(checkpoint.body) == ["sin"]
    assert (checkpoint.policy, checkpoint.prevent_cse) == (policy, prevent_cse)


def test_a_scan_is_read_and_its_inputs_are_in_the_expected_order():
    def function(constant, first, second, xs):
        def step(carry, x):
            return (carry[0] * constant, carry[1] + x), 2 * x

        return lax.scan(step, (first, second), xs, reverse=True, unroll=2)

    trace = jax.make_jaxpr(function)(jnp.ones(()), jnp.ones(3), jnp.ones(()), jnp.ones(4))
    [equation] = trace.eqns
    scan = control_flow.read_control_flow(equation)
    assert (scan.length, scan.reverse, scan.unroll, scan.carry_count) == (4, True, 2, 2)
    constant, first, second, xs = trace.jaxpr.invars
    assert scan.split_inputs(equation.invars) == ([constant], [first, second], [xs])


def test_a_cond_is_read():
    assert [names_in(branch) for branch in read(cond, 1.0).branches] == [["cos"], ["sin"]]


def test_a_while_loop_is_read_and_its_inputs_are_in_the_expected_order():
    def function(limit, step, start):
        return lax.while_loop(lambda x: x < limit, lambda x: x + step, start)

    trace = jax.make_jaxpr(function)(*jnp.ones(3))
    [equation] = trace.eqns
    loop = control_flow.read_control_flow(equation)
    assert (names_in(loop.condition), names_in(loop.body)) == (["lt"], ["add"])
    limit, step, start = trace.jaxpr.invars
    assert loop.split_inputs(equation.invars) == ([limit], [step], [start])
    assert not loop.has_mapped_condition
    assert read(jax.vmap(while_loop), jnp.ones(2)).has_mapped_condition


def test_a_plain_call_is_read():
    body = jax.make_jaxpr(lax.sin)(1.0)
    [sine] = body.eqns
    equation = sine.replace(primitive=closed_call_p, params={"call_jaxpr": body})
    assert control_flow.read_control_flow(equation) == control_flow.CallEquation(body)
    assert jaxprs.apply_equation(equation, [jnp.zeros(())]) == [0]


@pytest.mark.parametrize(
    "function", [jax.jit(lax.sin), jax.checkpoint(lax.sin), with_custom_jvp, with_custom_vjp]
)
def test_the_body_of_a_call_is_found(function):
    assert jaxprs.is_jaxpr(control_flow.called_jaxpr(last_equation(function, 1.0)))


def test_an_ordinary_equation_is_no_control_flow():
    equation = last_equation(lax.sin, 1.0)
    assert control_flow.read_control_flow(equation) is None
    assert control_flow.called_jaxpr(equation) is None
    assert not control_flow.is_compiled_for_each_jaxpr(equation)


@pytest.mark.parametrize("function", [scan, cond, while_loop, jax.checkpoint(lax.sin)])
def test_loops_and_branches_are_known_to_be_compiled_for_each_trace(function):
    assert control_flow.is_compiled_for_each_jaxpr(last_equation(function, 1.0))
