"""Each test fails if JAX changes a part of a jaxpr that jaxprs.py reads."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtutor.tracing.jax_internals import jaxprs


def only_equation(function, *args):
    [equation] = jax.make_jaxpr(function)(*args).eqns
    return equation


def with_custom_jvp(x):
    function = jax.custom_jvp(lambda x: x)
    function.defjvp(lambda primals, tangents: (primals[0], tangents[0]))
    return function(x)


def with_defjvps(x):
    function = jax.custom_jvp(lambda x: x)
    function.defjvps(lambda tangent, *_: tangent)
    return function(x)


def with_custom_vjp(x):
    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), lambda _, slope: (slope,))
    return function(x)


def test_constants_literals_and_variables_are_told_apart():
    weights = jnp.arange(3.0)
    trace = jax.make_jaxpr(lambda x: x * weights + 2.0)(jnp.ones(3))
    jaxpr = jaxprs.without_values(trace)
    assert jaxprs.is_jaxpr(trace) and jaxprs.is_jaxpr(jaxpr) and not jaxprs.is_jaxpr(weights)
    assert len(jaxpr.constvars) == len(jaxpr.invars) == 1
    np.testing.assert_array_equal(jaxprs.constants_of(trace), [weights])

    product, two = jaxpr.eqns[-1].invars
    assert not jaxprs.is_literal(product)
    assert jaxprs.is_literal(two) and jaxprs.literal_value(two) == 2


def test_an_equation_can_be_applied_to_new_inputs():
    sine = only_equation(jax.lax.sin, 1.0)
    assert jaxprs.primitive_name(sine) == "sin"
    assert jaxprs.apply_equation(sine, [0.0]) == [0]

    call = only_equation(jax.jit(lambda x: (x + 1, x + 2)), 1.0)
    assert jaxprs.apply_equation(call, [5.0]) == [6, 7]
    assert [len(jaxpr.eqns) for jaxpr in jaxprs.inner_jaxprs(call)] == [2]


def test_a_new_equation_takes_the_scope_and_the_source_of_an_old_one():
    def scoped(x):
        with jax.named_scope("mine"):
            return jax.lax.sin(x)

    old = only_equation(scoped, 1.0)

    def repeat(x):
        with jaxprs.context_of(old):
            return jaxprs.apply_equation(old, [x])

    new = only_equation(repeat, 1.0)
    assert jaxprs.context_key(new) == jaxprs.context_key(old)
    assert jaxprs.context_key(new) != jaxprs.context_key(only_equation(jax.lax.sin, 1.0))
    frames = jaxprs.traceback_of(new).frames
    assert (__file__, "scoped") in [(f.file_name, f.function_name.split(".")[-1]) for f in frames]


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, jax.checkpoint])
def test_a_running_transformation_is_noticed(transform):
    outside = jaxprs.current_trace()

    def function(x):
        assert not jaxprs.is_eager() and jaxprs.current_trace() != outside
        return x

    transform(function)(1.0)
    assert jaxprs.is_eager() and jaxprs.current_trace() == outside


@pytest.mark.parametrize("function", [with_custom_jvp, with_defjvps, with_custom_vjp])
def test_a_users_derivative_rule_is_found_at_any_depth(function):
    assert jaxprs.has_own_derivative_rule(jax.make_jaxpr(function)(1.0))
    assert jaxprs.has_own_derivative_rule(jax.make_jaxpr(jax.jit(function))(1.0))


def test_a_derivative_rule_from_jax_is_not_taken_for_a_users():
    trace = jax.make_jaxpr(jax.nn.softplus)(1.0)
    assert "custom_jvp" in str(trace)
    assert not jaxprs.has_own_derivative_rule(trace)


def test_each_listed_parameter_of_a_derivative_rule_exists():
    params = only_equation(with_custom_jvp, 1.0).params | only_equation(with_custom_vjp, 1.0).params
    assert set(jaxprs.DERIVATIVE_RULE_PARAMS) <= set(params)
