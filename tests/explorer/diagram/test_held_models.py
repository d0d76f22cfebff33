"""The diagram of a function that holds a model, or reads one from outside."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from tests.explorer.diagram import models
from tests.explorer.diagram.models import KEY
from tests.explorer.diagram.pictures import Picture
from tests.explorer.diagram.random_models import WIDTH, random_network, true_arrows

X = jnp.ones(3)


def dense(seed=0):
    return nn.Linear.init(3, 3, key=jax.random.key(seed))


def pair():
    return nn.Sequential([dense(0), dense(1)])


def picture(function, *args, **options):
    return Picture(jt.to_svg(function, *args, **{"depth": 9, **options}))


def in_notebook(source, **variables):
    """Returns `f`, as a cell that reads these global variables would define it."""
    exec(f"import jax\n{source}", variables)
    return variables["f"], variables


WAYS_TO_HOLD = {
    "closure": lambda model: lambda x: model(x),
    "default": lambda model: lambda x, inner=model: inner(x),
    "global": lambda model: in_notebook("def f(x): return model(x)", model=model)[0],
    "helper": lambda model: in_notebook("g = lambda x: model(x)\nf = lambda x: g(x)", model=model)[
        0
    ],
    "partial": lambda model: functools.partial(lambda inner, x: inner(x), model),
    "jit": jax.jit,
    "jit of global": lambda model: in_notebook("f = jax.jit(lambda x: model(x))", model=model)[0],
    "checkpoint": jax.checkpoint,
    "jit of checkpoint": lambda model: jax.jit(jax.checkpoint(model)),
}


@pytest.mark.parametrize(("seed", "way"), list(enumerate([*WAYS_TO_HOLD] * 2)))
def test_the_arrows_inside_a_function_are_the_true_dependences(seed, way):
    layers, arrows = true_arrows(random_network(seed))
    drawn = picture(WAYS_TO_HOLD[way](random_network(seed)), jnp.ones(WIDTH), depth=10)
    assert drawn.paths == [f"model.{path}" for path in layers]
    assert drawn.layer_arrows() == {(f"model.{a}", f"model.{b}") for a, b in arrows}


def test_an_equinox_model_opens_under_vmap():
    network = eqx.nn.MLP(3, 2, 4, 1, key=KEY)
    drawn = picture(jax.vmap(network), jnp.ones((5, 3)), depth=1)
    assert {"model.layers.0", "model.layers.1"} <= set(drawn.paths)
    assert "vmap × 5" in drawn.text


def test_a_method_opens_by_the_layers_that_it_calls():
    class Autoencoder(nn.Layer):
        encoder: nn.Layer
        decoder: nn.Layer

        def __call__(self, x):
            return self.decoder(self.encode(x))

        def encode(self, x):
            return self.encoder(x)

    assert picture(Autoencoder(dense(0), dense(1)).encode, X).paths == ["model.encoder"]


def test_models_have_the_names_of_their_variables_and_never_that_of_an_argument():
    source = (
        "def g(x): return heads['<a>'](layers[1](model(x)))\ndef f(model, x): return g(model(x))"
    )
    f, _ = in_notebook(source, model=dense(0), layers=[None, dense(1)], heads={"<a>": dense(2)})
    assert picture(f, dense(3), X).paths == ["model", "model_2", "layers.1", "heads.<a>"]


def test_a_model_that_is_a_keyword_argument_opens_too():
    assert picture(lambda x, net: net(x), X, net=pair()).paths == ["net.0", "net.1"]


def test_drawing_leaves_the_function_and_its_variables_alone():
    model = pair()
    f, variables = in_notebook("def f(x): return layers[0](x)", layers=[model])
    jt.to_svg(f, X, colour_by="activations")
    assert variables["layers"][0] is model
    np.testing.assert_array_equal(f(X), model(X))


def test_a_held_models_layers_are_coloured_and_its_nan_is_blamed_on_its_weights():
    model = pair()
    size = float(jnp.sqrt(jnp.mean(model(X) ** 2)))
    assert f"{size:.3g}" in picture(jax.jit(model), X, colour_by="activations").text
    broken = jt.select(model, "1.weight").apply(lambda weight: weight * jnp.nan)
    text = picture(jax.jit(broken), X, colour_by="nan").text
    assert "model.1.weight" in text and "first NaN, from weights" in text


def test_a_function_that_chooses_a_number_by_its_models_type_is_drawn_with_that_number():
    model = dense()

    def f(x):
        return model(x) * (7.0 if type(model) is nn.Linear else 1.0)

    assert "× 7" in picture(f, X).text


@pytest.mark.parametrize("number", [2, 0.5])
def test_a_jitted_function_of_a_number_still_opens(number):
    model = dense()
    assert picture(jax.jit(lambda x, n: model(x) * n), X, number).paths == ["model"]


def test_a_held_transformer_keeps_its_wires():
    model = models.transformer(layers=2)
    tokens = jnp.array([1, 2])
    as_argument = picture(lambda model, x: model(x), model, tokens)
    held = picture(jax.jit(model), tokens)
    assert len(held.wires) == len(as_argument.wires) > 0
    assert held.paths == as_argument.paths


def test_a_function_that_asks_for_the_type_of_its_model_is_not_blamed():
    model = dense()

    def f(x):
        assert type(model) is nn.Linear
        return model(x)

    assert "stopped here" not in picture(f, X).text
    assert "fails" not in picture(f, X, colour_by="activations").text
