import dataclasses
import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.tracing.compiling import Retraced, compiled_for, runs_only_our_code


def scaling_layer(factor):
    class Scale(nn.Layer):
        def __call__(self, x):
            return x * factor

    return Scale()


def scaling_dataclass(factor):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Scale:
        def __call__(self, x):
            return x * factor

    return Scale()


def call(layer, x):
    return layer(x)


def test_a_layers_class_is_part_of_its_structure():
    assert jax.tree.structure(nn.Identity()) != jax.tree.structure(nn.Softmax())
    jitted = jax.jit(call)
    assert [jitted(scaling_layer(factor), 1.0) for factor in range(30)] == [*range(30)]


@pytest.mark.parametrize("build", [scaling_layer, scaling_dataclass])
def test_a_class_that_is_defined_again_runs_its_own_code(build):
    for factor in range(10):
        layer = build(factor)
        assert compiled_for(layer, call)(layer, jnp.float32(1)) == factor


READERS = {
    "literal": lambda x, value: x * value,
    "array": lambda x, value: x * jnp.asarray(np.full(2, value)),
    "inner jit": lambda x, value: jax.jit(lambda x: x * np.full(2, value))(x),
    "scan": lambda x, value: jax.lax.scan(lambda x, _: (x * value, None), x, length=2)[0],
    "cond": lambda x, value: jax.lax.cond(x[0] > 0, lambda: x * value, lambda: x),
    "setting": lambda x, value: x ** int(value),
    "operation": lambda x, value: (jnp.sin if value > 1 else jnp.cos)(jax.nn.relu(x)),
    "sign of zero": lambda x, value: jnp.copysign(x, 0.0 if value > 1 else -0.0),
    "key": lambda x, value: jax.random.normal(jax.random.key(int(value)), x.shape),
    "callback": lambda x, value: jax.pure_callback(lambda x: x * value, x, x),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_changed_variable_is_seen_wherever_it_is_read(reader):
    x, settings = jnp.array([2.0, 3.0]), {}

    def function(x):
        return READERS[reader](x, settings["value"])

    for value in (1.0, 2.0, 3.0, 1.0):
        settings["value"] = value
        np.testing.assert_allclose(Retraced(function)(x), function(x), rtol=1e-6)


@pytest.mark.parametrize("reader", [name for name in READERS if name != "callback"])
def test_an_unchanged_function_is_not_compiled_again(reader, compilations):
    x = jnp.array([2.0, 3.0])
    Retraced(lambda x: READERS[reader](x, 2.0))(x)
    compilations.clear()
    Retraced(lambda x: READERS[reader](x, 2.0))(x)
    assert not compilations


def test_an_array_that_a_function_reads_is_an_argument_and_is_not_kept(compilations):
    x, vectors = jnp.ones(7), [jnp.full(7, 2.0), jnp.full(7, 5.0)]
    first = weakref.ref(vectors[0])
    assert Retraced(lambda x: x + vectors[0])(x).tolist() == [3] * 7
    del vectors[0]
    compilations.clear()
    assert Retraced(lambda x: x + vectors[0])(x).tolist() == [6] * 7
    gc.collect()
    assert not compilations and first() is None


def test_a_changed_derivative_rule_is_used_by_a_grad_outside():
    def with_slope(slope):
        function = jax.custom_jvp(lambda x: x)
        function.defjvps(lambda tangent, *_: slope * tangent)
        return function

    for slope in (3.0, 4.0):
        assert jax.grad(Retraced(with_slope(slope)))(jnp.float32(1)) == slope


def test_a_grad_outside_shares_compiled_code_too(compilations):
    x = jnp.float32(0)
    for _ in range(2):
        compilations.clear()
        assert jax.grad(Retraced(lambda x: 2 * jax.nn.softplus(x)))(x) == 1
    assert not compilations


def test_leaves_that_are_not_arrays_stay_as_they_are():
    repeat = Retraced(lambda x, times: (jnp.tile(x, times), "done"))
    assert [len(repeat(jnp.ones(1), times)[0]) for times in (2, 3)] == [2, 3]
    assert repeat(jnp.ones(1), 2)[1] == "done"


def test_only_models_without_the_users_code_skip_tracing(model, modern, monkeypatch):
    assert runs_only_our_code(model) and runs_only_our_code(jt.ablate(modern, "blocks.0"))
    assert not runs_only_our_code(jt.patch(model, {"blocks.0": lambda x: x}))
    monkeypatch.setattr(nn.Softmax, "__call__", lambda self, x: x)
    assert not runs_only_our_code(model)
