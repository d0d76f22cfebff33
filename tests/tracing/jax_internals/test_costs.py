import jax
import jax.numpy as jnp
import pytest

from jaxtutor.tracing.jax_internals import costs
from jaxtutor.tracing.jax_internals.call_stack import is_note_about_hidden_frames

X = jnp.ones((2, 3))


def last_equation(function, *args):
    return jax.make_jaxpr(function)(*args).eqns[-1]


def scan(x):
    return jax.lax.scan(lambda carry, _: (2 * carry, None), x, length=5)[0]


def while_loop(x):
    return jax.lax.while_loop(lambda carry: carry.sum() < 9, lambda carry: 2 * carry, x)


def cond(x):
    return jax.lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, x)


def shard_map(x):
    mesh = jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Auto,))
    return jax.shard_map(jnp.sin, mesh=mesh, in_specs=jax.P("data"), out_specs=jax.P("data"))(x)


@pytest.mark.parametrize(
    "function, body_count, run_count, is_loop",
    [
        (scan, 1, 5, True),
        (while_loop, 2, 1, True),
        (cond, 2, 1, False),
        (shard_map, 1, 2, False),
        (jax.jit(lambda x: 2 * x), 1, 1, False),
        (lambda x: x.at[jnp.array([0, 0])].add(1.0), 0, 1, False),
    ],
)
def test_the_bodies_of_an_equation_and_how_often_they_run(function, body_count, run_count, is_loop):
    equation = last_equation(function, X)
    assert len(costs.bodies_of(equation)) == body_count
    assert costs.runs_of_body(equation) == run_count and costs.is_loop(equation) == is_loop


def test_a_new_shape_is_free_and_a_sum_is_not():
    for function in (jnp.ravel, lambda x: x[None], lambda x: x[None].squeeze()):
        assert costs.is_free(last_equation(function, X))
    assert not costs.is_free(last_equation(jnp.sum, X))


def test_a_sum_shows_its_axes():
    assert costs.readable_params(last_equation(lambda x: x.sum(1), X)) == {"axes": (1,)}


def test_xla_counts_a_product_and_a_sine_but_not_a_library_routine():
    flops_of = costs.FlopCounter().flops_of
    assert flops_of(last_equation(jnp.dot, X, X.T)) == 2 * 2 * 3 * 2
    assert flops_of(last_equation(jax.lax.sin, X)) == 6
    assert flops_of(last_equation(jax.lax.linalg.lu, jnp.eye(3))) is None


def test_the_note_that_jax_adds_to_an_error_is_recognised():
    previous = jax.config.jax_traceback_filtering
    jax.config.update("jax_traceback_filtering", "quiet_remove_frames")
    try:
        with pytest.raises(ZeroDivisionError) as raised:
            jax.jit(lambda: 1 // 0)()
    finally:
        jax.config.update("jax_traceback_filtering", previous)
    [note] = raised.value.__notes__
    assert is_note_about_hidden_frames(note) and not is_note_about_hidden_frames("In norm.")
