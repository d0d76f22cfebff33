import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.training import gpu_forms
from jaxtutor.training.gpu_forms import loss_for_gpu, model_for_gpu
from jaxtutor.training.objective import next_token_loss
from tests.support import close
from tests.training.tiny import transformer


def batch_of(rows):
    rng = np.random.default_rng(0)
    return {"tokens": rng.integers(50, size=(rows, 9)), "scored": rng.random((rows, 8)) < 0.8}


def gpu_loss(model, batch):
    return loss_for_gpu(next_token_loss)(model_for_gpu(model), batch)


def stacked(model):
    return jt.select(model, "blocks").apply(lambda blocks: nn.Stack.of(list(blocks)))


@pytest.mark.parametrize(
    "make_model, rows",
    [
        (transformer, 2),  # fewer tokens than the vocabulary has
        (lambda: stacked(transformer(layers=2, bias=False, tied=False)), 20),
    ],
)
def test_the_forms_give_the_plain_loss_and_gradient(make_model, rows):
    model, batch = make_model(), batch_of(rows)
    found = jax.jit(jax.value_and_grad(gpu_loss))(model, batch)
    expected = jax.jit(jax.value_and_grad(next_token_loss))(model, batch)
    jax.tree.map(lambda *arrays: close(*arrays, atol=2e-6), found, expected)


def test_each_form_is_used_and_subclasses_and_other_activations_are_left_alone():
    class Doubled(nn.Linear):
        def __call__(self, x):
            return 2 * super().__call__(x)

    model = transformer(layers=2)
    model = jt.select(model, "blocks.1.attention.qkv").apply(lambda old: Doubled(**vars(old)))
    model = jt.select(model, "blocks.1.mlp.activation").apply(lambda _: nn.Lambda(jnp.tanh))
    model = model_for_gpu(model)
    assert jt.select(model, gpu_forms.LinearByParts).paths == ["blocks.0.attention.qkv"]
    assert jt.select(model, gpu_forms.RecomputedGelu).paths == ["blocks.0.mlp.activation"]
    assert jt.select(model, gpu_forms.OrderedEmbed).paths == ["embed"]


def test_the_gradient_of_a_common_token_is_not_rounded_away_in_bfloat16():
    embed = model_for_gpu(nn.Embed(fx.Ask("table"), None, None, nn.Identity()))

    def total(table):
        return fx.Provide(embed, {"table": table})(jnp.ones(1024, int)).sum()

    gradient = jax.jit(jax.grad(total))(jnp.zeros((3, 1), jnp.bfloat16))
    assert gradient.tolist() == [[0], [1024], [0]]  # adding ones in turn would stop at 256


def test_a_target_outside_the_vocabulary_gives_nan_only_if_it_is_scored():
    def loss(scored):
        batch = {"tokens": np.array([[0, 1, 7]]), "scored": np.array([scored])}
        return loss_for_gpu(next_token_loss)(lambda ids: jnp.zeros((*ids.shape, 4)), batch)

    assert np.isnan(loss([True, True]))
    close(loss([True, False]), np.log(4))
