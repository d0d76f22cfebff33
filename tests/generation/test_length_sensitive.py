"""Which layers are trusted with the KV cache, and which are examined first."""

import functools

import jax
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.generation.length_sensitive import may_be_sensitive, sensitive_layers
from tests.support import greedy
from tests.training.tiny import transformer

PROMPT = np.array([3, 0, 41], np.int32)


def with_layer(layer):
    return jt.select(transformer(), "blocks.0").insert_after(layer)


def sensitive_paths(model):
    return [layer.place.bare_path for layer in sensitive_layers(model, PROMPT, None)]


def centred(x):
    return x - x.mean(axis=-2, keepdims=True)


def test_a_layer_that_declares_support_is_not_examined_and_keeps_the_cache():
    lengths = []

    class Declared(nn.Layer):
        supports_kv_cache = True

        def __call__(self, x):
            lengths.append(x.shape[-2])
            return centred(x)  # an examination would find this, and turn the cache off

    model = with_layer(Declared())
    assert not may_be_sensitive(model)
    jax.eval_shape(lambda: jt.generate(model, PROMPT, 3))
    assert lengths[-1] == 1  # only with a cache does a layer see one token alone


def test_a_declared_layer_that_asks_for_positions_generates_what_a_plain_loop_does(model):
    class AddPosition(nn.Layer):
        supports_kv_cache = True

        positions: fx.Ask

        def __call__(self, x):
            return x + 10 * jax.nn.one_hot(self.positions(), x.shape[-1])

    edited = jt.select(model, "blocks.0").insert_after(AddPosition(fx.Ask("positions")))
    expected = greedy(edited, PROMPT.tolist())
    assert expected != greedy(model, PROMPT.tolist())
    assert not may_be_sensitive(edited)
    assert jt.generate(edited, PROMPT, 4, temperature=0).tolist() == expected


def test_the_name_of_its_module_does_not_make_a_layer_trusted(monkeypatch):
    class Undeclared(nn.Layer):
        def __call__(self, x):
            return centred(x)

    monkeypatch.setattr(Undeclared, "__module__", nn.Linear.__module__)
    monkeypatch.setattr(Undeclared.__call__, "__module__", nn.Linear.__module__)
    assert len(sensitive_paths(with_layer(Undeclared()))) == 1


def test_the_layers_inside_a_declared_layer_are_still_examined():
    class Declared(nn.Wrapper):
        supports_kv_cache = True

        def __call__(self, x):
            return self.body(x)

    assert len(sensitive_paths(with_layer(Declared(nn.Lambda(centred))))) == 1


def test_a_subclass_of_a_built_in_layer_does_not_inherit_the_declaration():
    class Centred(nn.Identity):
        def __call__(self, x):
            return centred(x)

    assert nn.Identity.supports_kv_cache and not Centred.supports_kv_cache
    assert sensitive_paths(jt.select(transformer(), "norm").set(Centred())) == ["norm"]


@pytest.mark.parametrize(
    "layer_class, path",
    [
        (nn.MLP, "blocks.0.mlp"),
        (nn.Attention, "blocks.0.attention"),
        (nn.Lambda, "blocks.0.mlp.activation"),
    ],
)
def test_a_built_in_class_whose_call_was_replaced_is_examined(monkeypatch, layer_class, path):
    assert not may_be_sensitive(transformer())
    original = layer_class.__call__

    @functools.wraps(original)
    def replacement(self, x):
        return centred(original(self, x))

    monkeypatch.setattr(layer_class, "__call__", replacement)
    assert sensitive_paths(transformer()) == [path]


def test_every_built_in_layer_declares_support():
    exported = [getattr(nn, name) for name in nn.__all__]
    layers = [item for item in exported if isinstance(item, type) and issubclass(item, nn.Layer)]
    undeclared = {layer for layer in layers if not layer.supports_kv_cache}
    assert undeclared == {nn.Layer, nn.Wrapper, nn.Lambda}
