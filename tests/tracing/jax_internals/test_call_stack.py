"""Each test fails if JAX renames a function, a variable or an error that call_stack.py reads."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from jaxtutor.tracing.jax_internals import call_stack, new_primitive


def custom_derivative_here():
    return call_stack.custom_derivative_in(call_stack.running_frames())


@pytest.mark.parametrize(
    "transform, expected",
    [(jax.jacfwd, True), (jax.hessian, True), (jax.jacrev, False), (jax.vmap, False)],
)
def test_jacfwd_is_found_on_the_call_stack(transform, expected):
    seen = []

    def function(x):
        seen.append(call_stack.is_in_jacfwd(call_stack.running_frames()))
        return x

    transform(function)(jnp.ones(2))
    assert seen == [expected]


def test_the_axis_of_jacfwd_is_told_from_those_of_the_users_vmaps():
    is_from_jacfwd = {}

    def vmap_rule(axis, operands, mapped_axes):
        is_from_jacfwd[axis.size] = call_stack.is_axis_of_jacfwd(axis)
        return spy.bind(*operands), []

    def jvp_rule(operands, tangents):
        return spy.bind(*operands), []

    spy = new_primitive.effectful_primitive(
        "spy", output_shapes=list, vmap_rule=vmap_rule, jvp_rule=jvp_rule, on_run=None
    )

    def inner(x):
        spy.bind(new_primitive.shared_token())
        return x

    jacobian = jax.jacfwd(lambda x: jax.vmap(inner)(x[:2]))
    jax.make_jaxpr(jax.vmap(jacobian))(jnp.ones((4, 3)))
    assert is_from_jacfwd == {2: False, 3: True, 4: False}


def test_a_custom_vjp_and_each_of_its_rules_are_found():
    seen = {}

    @jax.custom_vjp
    def function(x):
        seen["function"] = custom_derivative_here()
        return x

    def forward(x):
        seen["forward"] = custom_derivative_here()
        return x, None

    def backward(_, slope):
        seen["backward"] = custom_derivative_here()
        return (slope,)

    function.defvjp(forward, backward)
    jax.grad(jax.jit(function))(1.0)  # under jit, the rules run after the function has returned
    assert seen == dict.fromkeys(["function", "forward", "backward"], "custom_vjp")
    assert custom_derivative_here() is None


def test_a_custom_jvp_and_its_rule_are_found():
    seen = {}

    @jax.custom_jvp
    def function(x):
        seen["function"] = custom_derivative_here()
        return x

    @function.defjvp
    def rule(primals, tangents):
        seen["rule"] = custom_derivative_here()
        return primals[0], tangents[0]

    jax.grad(jax.jit(function))(1.0)
    assert seen == {"function": "custom_jvp", "rule": "custom_jvp"}


def test_a_custom_root_is_found():
    seen = []

    def residual(x):
        seen.append(custom_derivative_here())
        return x - 1

    lax.custom_root(residual, 0.0, lambda _, x: x + 1, lambda _, y: y)
    assert seen[0] == "custom_root"


def test_the_branches_of_a_cond_are_read_from_the_error_of_a_vmap_over_its_condition():
    spy = new_primitive.effectful_primitive(
        "spy", output_shapes=list, vmap_rule=None, jvp_rule=None, on_run=None
    )
    found = []

    def choose(x):
        lax.cond(x > 0, lambda: spy.bind(new_primitive.shared_token()), lambda: [])

    def traced(x):
        try:
            jax.vmap(choose)(x)
        except Exception as error:
            found.extend(call_stack.branches_of_failed_cond(error))

    jax.make_jaxpr(traced)(jnp.ones(2))
    assert [[equation.primitive for equation in branch.eqns] for branch in found] == [[], [spy]]
    assert call_stack.branches_of_failed_cond(ValueError()) == ()


def test_the_error_about_a_mapped_output_is_recognised():
    with pytest.raises(ValueError) as mapped_output:
        jax.vmap(jnp.sin, out_axes=None)(jnp.ones(2))
    with pytest.raises(ValueError) as other:
        jax.vmap(jnp.add)(jnp.ones(2), jnp.ones(3))
    assert call_stack.is_about_mapped_output(mapped_output.value)
    assert not call_stack.is_about_mapped_output(other.value)
