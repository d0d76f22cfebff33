"""Each test fails if JAX renames a primitive or a parameter that primitive_names.py knows."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from jaxtutor.tracing.dataflow import Dataflow
from jaxtutor.tracing.jax_internals import primitive_names

INDICES = jnp.array([2, 0])

ALONG_AXIS_1 = {
    "cumsum": lambda x: lax.cumsum(x, 1),
    "cummax": lambda x: lax.cummax(x, 1),
    "rev": lambda x: lax.rev(x, (1,)),
    "sort": lambda x: lax.sort(x, 1),
    "top_k": lambda x: lax.top_k(x, 2),
    "gather": lambda x: x[:, INDICES],
    "scatter": lambda x: x.at[:, INDICES].set(0.0),
    "scatter-add": lambda x: x.at[:, INDICES].add(1.0),
}


def operations_of(function, *args):
    return Dataflow(jax.make_jaxpr(function)(*args)).operations


@pytest.mark.parametrize("name", ALONG_AXIS_1)
def test_the_axis_that_a_primitive_runs_along_is_found(name):
    operation = operations_of(ALONG_AXIS_1[name], jnp.ones((2, 3)))[-1]
    assert operation.name == name
    assert set(primitive_names.axes_run_along(name, operation.settings)) == {1}


def test_an_elementwise_primitive_runs_along_no_axis():
    assert primitive_names.axes_run_along("sin", {}) == ()
