"""Each test fails if JAX renames a primitive or a parameter that primitive_names.py knows."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core
from jax.extend.core import primitives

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


def names_of_jax_primitives():
    exported = [*vars(primitives).values(), *vars(lax).values()]
    names = {value.name for value in exported if isinstance(value, core.Primitive)}

    def uses_the_unexported(x):
        return checkpoint_name(lax.stop_gradient(x), "x") / x.shape[0]

    symbolic_input = jax.ShapeDtypeStruct(jax.export.symbolic_shape("length"), jnp.float32)
    traced = operations_of(uses_the_unexported, symbolic_input)
    traced += operations_of(lambda x: jnp.stack(jnp.unstack(x)), jnp.ones(2))
    return names | {operation.name for operation in traced}


def test_every_listed_name_is_that_of_a_primitive():
    listed = set()
    for constant, value in vars(primitive_names).items():
        if constant.isupper() and not constant.startswith("_"):
            listed |= {value} if isinstance(value, str) else value
    ours = {primitive_names.SCAN_INPUT, primitive_names.SCAN_OUTPUT, primitive_names.COND_OUTPUT}
    only_in_newer_versions = {"stack", "unstack"} if jax.__version_info__ < (0, 11) else set()
    assert listed - names_of_jax_primitives() - only_in_newer_versions == ours


@pytest.mark.parametrize(
    "function, name",
    [
        (lambda x: x + x, primitive_names.ADD),
        (lambda x: x - x, primitive_names.SUBTRACT),
        (lambda x: x / x, primitive_names.DIVIDE),
        (jnp.sum, primitive_names.REDUCE_SUM),
        (jnp.ravel, primitive_names.RESHAPE),
        (lambda x: lax.dynamic_update_slice(x, x[:1], (1, 0)), primitive_names.WRITE_SLICE),
        (lambda x: jax.random.bernoulli(jax.random.key(0), x), primitive_names.RANDOM_BITS),
        (lax.stop_gradient, primitive_names.STOP_GRADIENT),
    ],
)
def test_a_function_is_traced_to_the_expected_primitive(function, name):
    assert name in [operation.name for operation in operations_of(function, jnp.ones((2, 3)))]


def test_the_parameters_of_reshape_and_iota_are_read():
    x = jnp.ones((2, 3))
    [plain] = operations_of(lambda x: lax.reshape(x, (6,)), x)
    [transposing] = operations_of(lambda x: lax.reshape(x, (6,), dimensions=(1, 0)), x)
    assert primitive_names.also_transposes(transposing.settings)
    assert not primitive_names.also_transposes(plain.settings)
    assert any(primitive_names.is_about_sharding(name) for name in plain.settings)

    [iota] = operations_of(lambda: lax.broadcasted_iota(jnp.int32, (2, 3), 1))
    assert primitive_names.axis_counted_along(iota.name, iota.settings) == 1
    assert primitive_names.axis_counted_along(plain.name, plain.settings) is None
