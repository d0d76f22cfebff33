import copy
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn

KEY = jax.random.key(0)


def test_a_layer_is_frozen_and_its_settings_are_not_leaves():
    layer = nn.LayerNorm.init(4, eps=0.1)
    assert len(jax.tree.leaves(layer)) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        layer.eps = 0.2


def test_linear_contracts_all_of_its_input_axes():
    layer = nn.Linear.init({"head": 2, "dim": 3}, {"width": 5}, KEY)
    layer = dataclasses.replace(layer, bias=jnp.arange(5.0))
    x = np.random.default_rng(0).normal(size=(7, 4, 2, 3))
    expected = np.einsum("bshd,whd->bsw", x, layer.weight) + np.arange(5)
    np.testing.assert_allclose(layer(x), expected, atol=1e-5)


def test_dropout_keeps_the_mean():
    y = fx.Seed(nn.Dropout(0.25), KEY)(jnp.ones(40_000))
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert y.mean() == pytest.approx(1, abs=0.02)
    assert fx.wiring(nn.Dropout(0.0)) == {}
    with pytest.raises(ValueError, match="not 1"):
        nn.Dropout(1)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_a_wrong_width_names_the_layer_and_both_sizes(model, transform):
    edited = jt.select(model, "blocks.2.mlp.norm").insert_after(lambda x: x[..., :9])
    message = r"^blocks\.2\.mlp\.up takes width 16, but got f32\[seq 3, 9\]\.\n"
    message += r"Its input comes from blocks\.2\.mlp\.norm\."
    with pytest.raises(nn.ShapeError, match=message) as caught:
        transform(edited)(jnp.arange(3))
    assert str(copy.copy(caught.value)) == str(caught.value)


def test_a_residual_add_does_not_broadcast(model):
    edited = jt.select(model, "blocks.1.mlp.down").insert_after(lambda x: x[..., :1])
    message = r"^blocks\.1\.mlp adds f32\[3, 1\] to its input f32\[seq 3, width 16\]"
    with pytest.raises(nn.ShapeError, match=message):
        edited(jnp.arange(3))


def test_any_other_error_keeps_its_type_and_gains_the_path(model):
    edited = jt.select(model, "blocks.1.mlp.activation").set(nn.Lambda(lambda x: 1 // 0))
    with pytest.raises(ZeroDivisionError) as caught:
        edited(jnp.arange(3))
    assert caught.value.__notes__ == [
        "In blocks.1.mlp.activation, called with (f32[seq 3, hidden 64]).\n"
        "Its input comes from blocks.1.mlp.up."
    ]


def test_an_error_inside_attention_has_its_axes(model):
    edited = jt.select(model, "blocks.0.attention.pattern").set(lambda x: x @ jnp.ones(7))
    message = r"In blocks\.0\.attention\.pattern, called with \(f32\[head 4, query 3, key 3\]"
    with pytest.raises(TypeError, match=message):
        jax.jit(edited)(jnp.arange(3))


def test_a_constructor_runs_once_and_not_at_each_transformation():
    class Doubled(nn.Layer):
        weight: jax.Array

        def __post_init__(self):
            assert self.weight.ndim == 0
            object.__setattr__(self, "weight", 2 * self.weight)

        def __call__(self, x):
            return self.weight * x

    layer = Doubled(jnp.ones(()))
    assert jax.jit(lambda layer: layer(1.0))(layer) == 2
    assert jax.grad(lambda layer: layer(1.0))(layer).weight == 1
    assert jax.vmap(Doubled)(jnp.ones(3)).weight.tolist() == [2, 2, 2]


def test_a_function_in_place_of_a_layer_works_under_jit():
    model = nn.Sequential([jax.nn.relu, nn.Identity()])
    assert jax.jit(lambda model: model(4.0))(jt.select(model, "1").set(jnp.sqrt)) == 2


def test_a_request_that_could_never_be_served_is_refused_early():
    with pytest.raises(TypeError, match="rng is not a field"):

        class Unannotated(nn.Layer):
            rng = fx.Random()

    with pytest.raises(TypeError, match=r"fx\.Emit\(\), not fx\.Emit"):
        fx.Emit(jnp.ones(3))


def test_a_mapped_layer_still_prints():
    assert repr(jax.tree.map(jnp.shape, nn.Linear.init(2, 3, KEY))) == "Linear()"
