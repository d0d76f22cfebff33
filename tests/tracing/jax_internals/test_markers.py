"""What the diagram assumes about markers, scopes and the origins of equations."""

import jax
import jax.numpy as jnp

from jaxtutor.tracing.jax_internals import markers
from jaxtutor.tracing.jax_internals.control_flow import called_jaxpr

X = jnp.ones((2, 3))


def equations_of(function):
    return jax.make_jaxpr(function)(X).eqns


def test_a_marker_changes_nothing_and_stays_in_the_trace_even_if_unused():
    assert jax.grad(lambda x: markers.mark(x, "here") ** 2)(3.0) == 6.0
    equations = equations_of(lambda x: [markers.mark(x, "here"), jnp.sin(x)][1])
    assert [markers.marker_label(equation) for equation in equations] == ["here", None]


def test_scopes_and_each_use_of_a_transformation_can_be_told_apart():
    def function(x):
        with jax.named_scope("outer"):
            x = jax.vmap(lambda row: jnp.cos(jnp.sin(row)))(x)
            return jax.vmap(jnp.exp)(x)

    sine, cosine, exponential = map(markers.scopes_around, equations_of(function))
    assert [scope.name for scope in sine] == ["outer", markers.VMAP]
    assert sine[0].transformation is None
    assert sine == cosine != exponential


def test_the_backward_pass_is_a_scope():
    last = equations_of(jax.grad(lambda x: jnp.sin(x).sum()))[-1]
    assert markers.BACKWARD_PASS in [scope.name for scope in markers.scopes_around(last)]


def test_the_equations_of_one_library_call_share_a_site_and_a_name():
    *softmax, sine = map(
        markers.library_call_of, equations_of(lambda x: jnp.sin(jax.nn.softmax(x)))
    )
    assert [call.function for call in set(softmax)] == ["softmax"]
    assert sine.site != softmax[0].site


def test_jaxs_own_functions_are_known_and_named():
    relu, own = equations_of(lambda x: jax.jit(lambda y: y)(jax.nn.relu(x)))
    assert markers.is_library_function(called_jaxpr(relu))
    assert not markers.is_library_function(called_jaxpr(own))
    assert markers.short_name(relu) == "relu"


def test_short_names_and_rearranging():
    equations = equations_of(lambda x: 1 - x.T @ x * 0.5)
    names = [markers.short_name(equation) for equation in equations]
    assert names == ["transpose", "matmul", "× 0.5", "1 −"]
    assert [markers.only_rearranges(equation) for equation in equations] == [True, *[False] * 3]
