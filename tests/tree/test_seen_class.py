"""A model that chooses what to compute with `isinstance` computes the same under every tool."""

import abc
import copy
import dataclasses
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import nn
from tests.explorer.diagram.pictures import Picture
from tests.support import close

KEY = jax.random.key(0)
X = jnp.array([5.0, -4.0, 3.0])
LAYERS = [nn.Linear.init(3, 3, key=jax.random.key(seed), std=0.4) for seed in range(2)]


def forward(layers, x):
    for layer in layers:
        x = layer(x)
        if isinstance(layer, nn.Linear):
            x = jnp.tanh(x)
    return x


def by_hand(layers=LAYERS):
    x = X
    for layer in layers:
        x = jnp.tanh(layer.weight @ x + layer.bias)
    return x


class Network(nn.Layer):
    layers: list

    def __call__(self, x):
        return forward(self.layers, x)


class EquinoxNetwork(eqx.Module):
    layers: list

    def __call__(self, x):
        return forward(self.layers, x)


EDITS_THAT_CHANGE_NOTHING = {
    "freeze": lambda model: jt.freeze(model, "layers.0"),
    "lora": lambda model: jt.lora(model, "layers.0", 2, key=KEY),
    "patch": lambda model: jt.patch(model, {"layers.0": lambda x: x}),
    "patch input": lambda model: jt.patch(model, {"layers.0": lambda x: x}, inputs=True),
    "insert before": lambda model: jt.select(model, "layers.0").insert_before(nn.Identity()),
    "insert after": lambda model: jt.select(model, "layers.0").insert_after(nn.Identity()),
    "checkpoint": lambda model: jt.select(model, "layers.0").apply(nn.Checkpoint),
}

each_network = pytest.mark.parametrize("network", [Network, EquinoxNetwork])


@each_network
@pytest.mark.parametrize("edit", EDITS_THAT_CHANGE_NOTHING)
def test_an_edit_does_not_change_what_the_model_computes(network, edit):
    edited = EDITS_THAT_CHANGE_NOTHING[edit](network(LAYERS))
    close(edited(X), by_hand())
    close(jt.capture(edited, "layers.*")(X)[0], by_hand())


@each_network
def test_nor_does_a_tool_that_watches_it(network):
    model = network(LAYERS)
    close(
        jt.sweep(model, {"layers.0": lambda x: x}, X, metric=jnp.sum)["layers.0"], by_hand().sum()
    )
    assert Picture(jt.to_svg(model, X)).labels("operation") == ["tanh", "tanh"]
    size = np.sqrt(np.mean(LAYERS[1](by_hand(LAYERS[:1])) ** 2))
    assert f"{size:.3g}" in Picture(jt.to_svg(model, X, colour_by="activations")).text


def test_nor_does_training_with_less_memory():
    def loss(model, batch):
        return model(batch[0]).sum()

    options = {"loss": loss, "optimizer": optax.sgd(0.1), "show": False, "remat": "layers.*"}
    close(jt.train(Network(LAYERS), [X[None]], 1, **options).losses[0], by_hand().sum())


def test_a_plain_function_is_drawn_as_it_runs():
    drawn = Picture(jt.to_svg(lambda x: forward(LAYERS, x), X))
    assert drawn.paths == ["LAYERS.0", "LAYERS.1"]
    assert drawn.labels("operation") == ["tanh", "tanh"]


def test_a_wrapper_that_is_part_of_the_model_hides_its_body_but_not_itself():
    class Asks(nn.Layer):
        inner: nn.Layer

        def __call__(self):
            return isinstance(self.inner, nn.Residual), isinstance(self.inner, nn.Linear)

    model = Asks(nn.Residual(LAYERS[0]))
    assert model() == jt.freeze(model, "inner")() == (True, False)


@pytest.mark.parametrize(("activation", "gain"), [(jax.nn.relu, 2.0), (jnp.tanh, 1.0)])
def test_a_captured_function_still_equals_itself(activation, gain):
    class Gain(eqx.Module):
        activation: object

        def __call__(self, x):
            is_relu = self.activation == jax.nn.relu
            assert is_relu == (self.activation in (jax.nn.relu, jax.nn.gelu))
            assert is_relu != (self.activation != jax.nn.relu)
            return self.activation(x * (2.0 if is_relu else 1.0))

    close(jt.capture(Gain(activation), "activation")(X)[0], activation(gain * X))


def test_an_abstract_class_is_seen_too():
    class Marked(nn.Layer, abc.ABC):
        def __call__(self, x):
            return x

    class Asks(nn.Layer):
        inner: nn.Layer

        def __call__(self):
            return isinstance(self.inner, Marked)

    assert Asks(nn.Checkpoint(Marked()))()


def test_code_that_walks_a_tree_sees_the_wrapper_and_its_body_apart():
    model = jt.lora(Network(LAYERS), "layers.0", 2, key=KEY, freeze=False)

    def linear_types(model):
        nodes = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, nn.Linear))
        return [type(node) for node in nodes if isinstance(node, nn.Linear)]

    def loss(model, batch):
        assert linear_types(model) == [nn.Linear, nn.Linear]
        return model(batch[0]).sum()

    assert linear_types(model) == [nn.Linear, nn.Linear]
    jt.evaluate(model, [X[None]], loss=loss)


def test_a_layer_can_still_copy_an_edited_layer_and_select_in_it():
    class Copies(nn.Layer):
        inner: nn.Layer

        def __call__(self):
            copies = [dataclasses.replace(self.inner), copy.copy(self.inner)]
            copies += [copy.deepcopy(self.inner), pickle.loads(pickle.dumps(self.inner))]
            found = jt.select(self.inner, lambda node: isinstance(node, nn.Linear)).get()
            return [type(layer) for layer in [*copies, *found]]

    assert Copies(nn.Checkpoint(LAYERS[0]))() == [nn.Checkpoint] * 4 + [nn.Linear]
