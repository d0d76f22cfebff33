import jax
import jax.numpy as jnp
import pytest

import jaxtutor as jt
from jaxtutor import nn
from tests.explorer.diagram import models
from tests.explorer.diagram.colouring.painting import Painter, about, legend_text, number, paint


def matrix(inputs=4, outputs=4):
    return nn.Linear(jnp.ones((outputs, inputs)))


def test_a_tied_weight_counts_in_each_layer_that_reads_it():
    model = models.transformer()  # 11 tokens, 16 positions, width 8
    overlay = paint("parameters", model, opened=["blocks"])
    assert number(overlay.shades["embed"]) == 11 * 8 + 16 * 8
    assert number(overlay.shades["unembed"]) == 11 * 8
    assert number(overlay.shades["blocks.2"]) == jt.count_params(model.blocks[2])
    assert f"{jt.count_params(model):,}" in legend_text(overlay)
    assert "counts in each" in legend_text(overlay)


def test_frozen_weights_count_and_so_do_those_of_an_adapter():
    model = jt.lora(nn.Sequential([matrix(4, 6), matrix(6, 2)]), "0", rank=1, key=models.KEY)
    overlay = paint("parameters", model, jnp.ones(4))
    assert [number(overlay.shades[box]) for box in "01"] == [24 + 4 + 6, 12]
    assert "36 are frozen" in legend_text(overlay)


@pytest.mark.parametrize(
    ("make", "path", "count"),
    [(models.linen_net, "stem", 3 * 3 * 3 * 8 + 8), (models.haiku_net, "encoder", 40 + 36)],
)
def test_modules_count_the_weights_that_they_read(make, path, count):
    assert number(paint("parameters", *make(), opened=[]).shades[path]) == count


def test_flops_without_an_input_say_how_many_tokens_they_are_for():
    painter = Painter(models.transformer(bias=False))
    choices = painter.session.colours.choices(painter.session.inspection)
    assert [choice.id for choice in choices] == ["none", "parameters", "flops"]
    overlay = painter.paint("flops", opened=["blocks.0.mlp"])
    assert overlay.legend.title.startswith("FLOPs for 8 tokens")
    assert number(overlay.shades["blocks.0.mlp.up"]) == about(2 * 8 * 8 * 32)
    with pytest.raises(ValueError, match="needs an input"):
        painter.paint("activations")


class Controlled(nn.Layer):
    twice: nn.Layer
    scanned: nn.Layer
    mapped: nn.Layer

    def __call__(self, x):
        x = self.twice(self.twice(x))
        x, _ = jax.lax.scan(lambda x, _: (self.scanned(x), None), x, length=5)
        return jax.vmap(self.mapped)(jnp.stack([x, x, x]))


def test_flops_count_each_call_each_turn_and_each_lane():
    shades = paint("flops", Controlled(matrix(), matrix(), matrix()), jnp.ones(4)).shades
    counts = [number(shades[box]) for box in ("twice", "twice#2", "scanned", "mapped")]
    assert counts == [32, 32, 5 * 32, 3 * 32]


class Choosing(nn.Layer):
    small: nn.Layer
    large: nn.Layer

    def __call__(self, x):
        return jax.lax.switch(1, [self.small, self.large], x)


def test_a_cond_costs_as_much_as_its_costliest_branch():
    choosing = Choosing(matrix(100, 100), nn.Sequential([matrix(100, 200), matrix(200, 100)]))
    overlay = paint("flops", nn.Sequential([choosing, jnp.negative]), jnp.ones(100), opened=[])
    assert number(overlay.shades["0"]) == about(2 * 2 * 100 * 200)
