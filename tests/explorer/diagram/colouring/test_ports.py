"""A port of an attention layer calls its projections in any order, under names of any kind."""

import itertools

import flax.linen as linen
import jax
import numpy as np
import pytest

from jaxtutor import nn
from tests.explorer.diagram.colouring.painting import about, legend_text, number, paint
from tests.explorer.diagram.colouring.test_differences import FIRST, distance
from tests.explorer.diagram.models import linear

X = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
ORDERS = ["".join(order) for order in itertools.permutations("qkv")]
CAPITALS = {"q": "Q", "k": "K", "v": "V", "o": "O"}
WORDS = {"q": "query", "k": "key", "v": "value", "o": "out"}


class Projections(nn.Layer):
    q: nn.Layer
    k: nn.Layer
    v: nn.Layer
    o: nn.Layer

    def __call__(self, x):
        q, k, v = self.q(x), self.k(x), self.v(x)
        return self.o(jax.nn.softmax(q @ k.T) @ v)


class PortedProjections(linen.Module):
    order: str
    names: dict
    scale: float = 1.0

    @linen.compact
    def __call__(self, x):
        y = {role: linen.Dense(4, name=self.names[role])(x) for role in self.order}
        mixed = jax.nn.softmax(self.scale * y["q"] @ y["k"].T) @ y["v"]
        return linen.Dense(4, name=self.names["o"])(mixed)


MODEL = Projections(*(linear(seed) for seed in range(4)))


def port(order, names, scale=1.0, sources="qkvo", **kernels):
    weights = {}
    for role, source in zip("qkvo", sources, strict=True):
        layer = getattr(MODEL, source)
        weights[names[role]] = {"kernel": kernels.get(role, layer.weight.T), "bias": layer.bias}
    return PortedProjections(order, names, scale).apply, {"params": weights}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("names", "basis"), [(CAPITALS, "name"), (WORDS, "weights")])
def test_a_weight_that_was_not_transposed_is_blamed_in_any_order(order, names, basis):
    overlay = paint(port(order, names, k=MODEL.k.weight), MODEL, X)
    assert overlay.remarks == {"k": FIRST}
    assert f"matched with {names['k']} by {basis}." in legend_text(overlay)
    wrong = X @ MODEL.k.weight + MODEL.k.bias
    assert number(overlay.shades["k"]) == about(distance(MODEL.k(X), wrong))
    is_pointed_out = "against the order of the calls" in legend_text(overlay)
    assert is_pointed_out == (names is WORDS and order != "qkv")


@pytest.mark.parametrize("order", ["vkq", "kqv", "qvk"])
def test_a_layer_with_other_weights_and_another_name_is_found_by_its_input(order):
    overlay = paint(port(order, WORDS, k=linear(9).weight), MODEL, X)
    assert overlay.remarks == {"k": FIRST}
    assert "matched with key by input and shape." in legend_text(overlay)


@pytest.mark.parametrize("order", ["qkv", "vkq"])
@pytest.mark.parametrize("prefix", ["", "inner."])
def test_swapped_weights_are_blamed_if_the_names_show_it(order, prefix):
    model = nn.Sum({"inner": MODEL}) if prefix else MODEL
    overlay = paint(port(order, CAPITALS, sources="kqvo"), model, X)
    assert overlay.remarks == {f"{prefix}q": FIRST}
    assert number(overlay.shades[f"{prefix}k"]) == about(distance(MODEL.k(X), MODEL.q(X)))
    assert f"{prefix}q has those of K, {prefix}k has those of Q" in legend_text(overlay)


def test_swapped_weights_are_blamed_in_a_model_of_the_same_class():
    assert paint(Projections(MODEL.k, MODEL.q, MODEL.v, MODEL.o), MODEL, X).remarks == {"q": FIRST}


def test_weights_that_contradict_the_order_or_the_numbers_in_names_are_pointed_out():
    text = legend_text(paint(port("qkv", WORDS, sources="kqvo"), MODEL, X))
    assert "against the order of the calls: q with key, k with query." in text
    overlay = paint(nn.Sum([MODEL.k, MODEL.q]), nn.Sum([MODEL.q, MODEL.k]), X)
    assert not overlay.remarks
    assert "against their names: 0 with 1, 1 with 0." in legend_text(overlay)


def test_the_input_is_blamed_only_if_the_match_is_no_guess():
    assert paint(port("vkq", WORDS, 0.5), MODEL, X).remarks == {"o": f"{FIRST}, from its input"}
    overlay = paint(port("vkq", WORDS, 0.5, o=linear(9).weight), MODEL, X)
    assert overlay.remarks == {"o": FIRST}
    assert "1 by order and shape" in legend_text(overlay) and "may be wrong" in legend_text(overlay)
