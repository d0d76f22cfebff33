import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import nn
from tests.explorer.diagram import models
from tests.explorer.diagram.colouring.painting import Painter, about, legend_text, number, paint
from tests.explorer.diagram.colouring.test_activations import X, rms
from tests.explorer.diagram.models import linear
from tests.support import import_nnx


def rms_of(tree):
    return about(rms(*jax.tree.leaves(tree)))


def test_a_language_model_has_the_next_token_loss_without_its_padding():
    model = models.transformer(layers=1)
    prompts = [np.array([3, 1, 4, 1, 5]), np.array([2, 7, 1])]

    def loss(model):
        cross_entropy = optax.softmax_cross_entropy_with_integer_labels
        return jnp.concatenate([cross_entropy(model(ids)[:-1], ids[1:]) for ids in prompts]).mean()

    value, gradient = jax.jit(jax.value_and_grad(loss))(model)
    overlay = paint("gradients", model, *jt.pad(prompts), opened=["blocks.0"])
    assert number(overlay.shades["blocks.0.mlp"]) == rms_of(gradient.blocks[0].mlp)
    assert number(overlay.shades["unembed"]) == rms_of(gradient.embedding)
    assert number(overlay.shades["embed"]) == rms_of([gradient.embedding, gradient.embed])
    assert f"next-token loss, which is {value:.3g}" in legend_text(overlay)
    assert "sum over all its uses" in legend_text(overlay)
    with pytest.raises(ValueError, match="two tokens or more"):
        paint("gradients", model, [3])


def test_any_other_model_has_the_mean_square_of_its_output():
    apply, weights, x = models.haiku_net()
    gradient = jax.grad(lambda weights: jnp.mean(apply(weights, x) ** 2))(weights)
    overlay = paint("gradients", apply, weights, x)
    assert number(overlay.shades["head"]) == rms_of(gradient["head"])
    assert "mean of the output's squares" in legend_text(overlay)


def test_an_output_of_one_number_is_the_loss_and_a_tiny_gradient_is_kept():
    model = nn.Sequential([nn.Stack.of([linear(0), linear(1)]), lambda y: 1e-30 * y.sum()])
    gradient = jax.grad(lambda model: model(X))(model)
    overlay = paint("gradients", model, X)
    assert number(overlay.shades["0.each"]) == pytest.approx(
        rms(*jax.tree.leaves(gradient)), rel=0.01, abs=0
    )


def test_frozen_weights_are_shown_as_frozen_and_left_out():
    model = nn.Sequential([linear(0), linear(1)])
    gradient = jax.grad(lambda model: jnp.mean(model(X) ** 2))(model)
    shades = paint("gradients", jt.freeze(jt.freeze(model, "0"), "1.bias"), X).shades
    assert shades["0"].text == "frozen"
    assert number(shades["1"]) == rms_of(gradient[1].weight)


def test_bfloat16_gradients_are_added_up_in_float32():
    model = nn.Sequential([linear(0, 4, 3000), linear(1, 3000, 2)])
    model = jax.tree.map(lambda weight: weight.astype(jnp.bfloat16), model)
    x = X.astype(jnp.bfloat16)
    gradient = jax.grad(lambda model: jnp.mean(model(x).astype(jnp.float32) ** 2))(model)
    size = number(paint("gradients", model, x).shades["0"])
    assert size == pytest.approx(rms(*jax.tree.leaves(gradient[0])), rel=0.02)


def test_a_model_with_no_gradient_says_why():
    with pytest.raises(ValueError, match="no floating-point numbers"):
        paint("gradients", nn.Sequential([linear(), jnp.argmax]), X)
    with pytest.raises(ValueError, match="There is no gradient. ShapeError"):
        paint("gradients", nn.Sequential([linear(), linear(inputs=3)]), X)
    with pytest.raises(ValueError, match="holds no parameters"):
        Painter(jnp.sin, X).paint("gradients")


@pytest.mark.nnx
def test_a_variable_that_two_layers_share_has_the_sum_of_both_gradients():
    nnx = import_nnx()
    layers = [nnx.Linear(4, 4, use_bias=False, rngs=nnx.Rngs(seed)) for seed in range(2)]
    layers[1].kernel = layers[0].kernel
    gradient = jax.grad(lambda weight: jnp.mean((X @ weight @ weight) ** 2))(layers[0].kernel[...])
    overlay = paint("gradients", nnx.Sequential(*layers), X)
    assert [number(shade) for shade in overlay.shades.values()] == [rms_of(gradient)] * 2
    assert "sum over all its uses" in legend_text(overlay)


class LinenDropout(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dropout(0.5, deterministic=False)(linen.Dense(8, name="dense")(x))


@pytest.mark.parametrize("key", [jax.random.key(1), jax.random.key(1, impl="rbg")])
def test_the_input_may_hold_a_key(key):
    apply = LinenDropout().apply
    weights = LinenDropout().init(models.KEY, X)
    rngs = {"dropout": key}
    gradient = jax.grad(lambda weights: jnp.mean(apply(weights, X, rngs=rngs) ** 2))(weights)
    overlay = paint("gradients", apply, weights, X, rngs=rngs)
    assert number(overlay.shades["dense"]) == rms_of(gradient)

    model = nn.Sequential([linear()])

    def noisy(model, key):
        return model(jax.random.normal(key, (4,))).sum()

    gradient = jax.grad(noisy)(model, key)
    assert number(paint("gradients", noisy, model, key).shades["model.0"]) == rms_of(gradient)


def test_a_model_that_is_an_argument_has_parameters_and_gradients():
    model = models.transformer(layers=1)  # 11 tokens, width 8, and a tied embedding
    tokens = jnp.array([3, 1, 4])

    def loss(model, tokens):
        return jnp.mean(jnp.sin(model(tokens)))

    gradient = jax.jit(jax.grad(loss))(model, tokens)
    painter = Painter(loss, model, tokens)
    overlay = painter.paint("gradients", opened=["model.blocks.0"])
    assert number(overlay.shades["model.blocks.0.mlp"]) == rms_of(gradient.blocks[0].mlp)
    assert number(overlay.shades["model.unembed"]) == rms_of(gradient.embedding)
    overlay = painter.paint("parameters", opened=["model.blocks.0"])
    assert number(overlay.shades["model.unembed"]) == 11 * 8
    assert number(overlay.shades["model.blocks.0.mlp"]) == jt.count_params(model.blocks[0].mlp)
    assert f"The argument model has {jt.count_params(model):,}." in legend_text(overlay)


class Student(nn.Layer):
    layers: list

    def __call__(self, teacher, x, *, critic):
        return critic(self.layers[0](x) * teacher(x)).sum()


def test_the_weights_of_a_model_and_of_its_arguments_are_kept_apart():
    student = Student([linear(0)])
    teacher = jt.freeze(nn.Sequential([linear(1), linear(2)]), "0")
    critic = linear(3)
    gradients = jax.grad(lambda three: three[0](three[1], X, critic=three[2]))(
        (student, teacher, critic)
    )
    shades = paint("gradients", student, teacher, X, critic=critic).shades
    assert number(shades["layers.0"]) == rms_of(gradients[0])
    assert shades["teacher.0"].text == "frozen"
    assert number(shades["teacher.1"]) == rms_of(gradients[1][1])
    assert number(shades["critic"]) == rms_of(gradients[2])


def test_plain_weights_are_refused_with_advice_that_works():
    def f(params, x):
        return jnp.tanh(x @ params["w"]).sum()

    params = {"w": linear().weight}
    with pytest.raises(ValueError, match=r"plain arrays in an argument.*Partial\(f, params\)"):
        paint("gradients", f, params, X)
    [shade] = paint("gradients", jax.tree_util.Partial(f, params), X).shades.values()
    assert number(shade) == rms_of(jax.grad(f)(params, X))
