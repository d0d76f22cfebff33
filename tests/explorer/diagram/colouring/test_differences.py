import equinox as eqx
import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.explorer.diagram.graph import FlowKind
from jaxtutor.explorer.diagram.scene import shown_nodes
from jaxtutor.explorer.diagram.tracing import trace_flow
from jaxtutor.explorer.diagram.view import top_view
from jaxtutor.explorer.operations import edit
from tests.explorer.diagram import models
from tests.explorer.diagram.colouring.painting import Painter, about, legend_text, number, paint
from tests.explorer.diagram.models import linear

TOKENS = np.array([3, 1, 4, 1, 5])
X = jnp.array([0.5, -1.0, 2.0, 0.25])
FIRST = "first to differ"


def distance(a, b):
    return np.linalg.norm(a - b) / max(np.linalg.norm(a), np.linalg.norm(b))


def nudged(weight):
    return weight * (
        1 + 0.05 * np.cos(np.arange(weight.size, dtype=np.float32)).reshape(weight.shape)
    )


def test_a_diff_shows_each_layers_relative_distance(model):
    changed = jt.select(model, "blocks.1.mlp.up.weight").apply(nudged)
    overlay = paint("original", jt.diff(model, changed), TOKENS, opened=["blocks.1.mlp"])
    assert overlay.remarks == {"blocks.1.mlp.up": FIRST}
    assert overlay.shades["blocks.1.mlp.norm"].text == overlay.shades["blocks.0"].text == "same"
    for path in ("blocks.1.mlp.up", "blocks.2", "unembed"):
        before, after = (jt.capture(one, path)(TOKENS)[1][path] for one in (model, changed))
        assert number(overlay.shades[path]) == about(distance(before, after))
    folded = paint("original", jt.diff(model, changed), TOKENS, opened=["blocks"])
    assert folded.remarks == {"blocks.1": f"{FIRST}: mlp.up"}


def test_an_edit_marks_the_layer_that_it_wraps(model):
    painter = Painter(model, TOKENS)
    path = "blocks.1.attention.heads"
    edit(painter.session, "ablate", [path], {"head": 2, "zeroed": True})
    heads = jt.capture(model, path)(TOKENS)[1][path]
    overlay = painter.paint("original", opened=["blocks.1.attention"])
    assert overlay.remarks == {path: FIRST}
    assert number(overlay.shades[path]) == about(distance(heads, heads.at[:, 2].set(0)))

    restored = paint(jt.ablate(model, path, heads=2), model, TOKENS, opened=["blocks.1.attention"])
    assert restored.remarks == {path: FIRST}


def random_model(random, depth=0):
    if depth == 3 or (depth and random.random() < 0.3):
        return linear(int(random.integers(1000)))
    parts = [random_model(random, depth + 1) for _ in range(random.integers(2, 4))]
    kind = random.integers(3)
    if kind == 0:
        return nn.Sum(parts)
    chain = nn.Sequential([*parts, jnp.sin])
    return nn.Residual(chain) if kind == 1 else chain


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("has_same_paths", [True, False])
def test_the_layer_that_was_broken_is_marked(seed, has_same_paths):
    random = np.random.default_rng(seed)
    model = random_model(random)
    path = str(random.choice(jt.select(model, nn.Linear).paths))
    broken = jt.select(model, f"{path}.weight").apply(nudged)
    other = model if has_same_paths else nn.Sum({"moved": model})
    painter = Painter(broken, X)
    [(marked, text)] = painter.paint(other, opened=[path.rpartition(".")[0]]).remarks.items()
    assert (marked, text) == (path, FIRST)
    assert not Painter(model, X).paint(other).remarks


def test_rounding_is_ignored_and_a_stack_matches_its_layers(model):
    stacked = jt.select(model, "blocks").apply(nn.Stack.of)
    overlay = paint(jax.tree.map(lambda w: w * (1 + 2e-7), stacked), model, TOKENS)
    assert not overlay.remarks and "No matched layer differs" in legend_text(overlay)

    broken = jt.select(model, "blocks.1.attention.out.weight").apply(nudged)
    remarks = paint(broken, stacked, TOKENS).remarks
    assert remarks == {"blocks.each.attention.out": f"{FIRST} at turn 2 of 3"}


def test_bfloat16_is_allowed_its_own_rounding():
    model = nn.Sequential([linear(0, 4, 64), jnp.tanh, linear(1, 64, 64), linear(2, 64, 8)])
    low = jax.tree.map(lambda weight: weight.astype(jnp.bfloat16), model)
    assert not paint(model, low, X).remarks
    broken = jt.select(low, "2.weight").apply(jnp.transpose)
    assert paint(model, broken, X).remarks == {"2": FIRST}
    # Two models that do the same operations round alike, so a small change is a real one.
    slightly = jt.select(low, "2.weight").apply(lambda weight: weight.at[0].multiply(1.05))
    assert paint(low, slightly, X.astype(jnp.bfloat16)).remarks == {"2": FIRST}


class LinenPort(linen.Module):
    activation: object = jax.nn.relu

    @linen.compact
    def __call__(self, x):
        x = linen.Dense(4)(x)
        x = linen.Dropout(0.1, deterministic=True)(x)
        x = linen.Dense(4)(self.activation(x))
        return linen.Dense(4)(jnp.tanh(x))


def mlp_and_its_weights():
    layers = [linear(seed) for seed in range(3)]
    weights = {
        f"Dense_{index}": {"kernel": layer.weight.T, "bias": layer.bias}
        for index, layer in enumerate(layers)
    }
    return nn.Sequential([layers[0], jax.nn.relu, layers[1], jnp.tanh, layers[2]]), weights


def test_a_port_is_matched_by_order_and_says_what_was_not():
    model, weights = mlp_and_its_weights()
    overlay = paint((LinenPort().apply, {"params": weights}), model, X)
    assert not overlay.remarks
    assert [overlay.shades[box].text[:4] for box in "01234"] == ["same", "no m"] * 2 + ["same"]
    assert "3 by weights" in legend_text(overlay)
    assert "Only in this model: 1, 3." in legend_text(overlay)
    assert "Dropout_0" in legend_text(overlay)


def test_a_ports_mistake_is_marked_on_either_side():
    model, weights = mlp_and_its_weights()
    wrong_function = paint(model, LinenPort(jax.nn.gelu).apply, {"params": weights}, X)
    assert wrong_function.remarks == {"Dense_1": f"{FIRST}, from its input"}

    weights["Dense_1"]["kernel"] = weights["Dense_1"]["kernel"].T
    assert paint(model, LinenPort().apply, {"params": weights}, X).remarks == {"Dense_1": FIRST}
    overlay = paint((LinenPort().apply, {"params": weights}), model, X)
    assert overlay.remarks == {"2": FIRST} and "matched with Dense_1" in legend_text(overlay)


class ChannelsFirst(eqx.Module):
    convs: list

    def __call__(self, images):
        x = images.transpose(0, 3, 1, 2)
        for conv in self.convs:
            x = jnp.tanh(jax.vmap(conv)(x))
        return x.mean((2, 3))


class ChannelsLast(linen.Module):
    @linen.compact
    def __call__(self, x):
        for _ in range(2):
            x = jnp.tanh(linen.Conv(3, (3, 3), use_bias=False)(x))
        return x.mean((1, 2))


def test_a_port_may_have_its_axes_in_another_order():
    keys = jax.random.split(models.KEY, 3)
    convs = [eqx.nn.Conv2d(3, 3, 3, padding=1, use_bias=False, key=key) for key in keys[:2]]
    images = jax.random.normal(keys[2], (2, 5, 5, 3))
    weights = {
        "Conv_0": {"kernel": convs[0].weight.transpose(2, 3, 1, 0)},
        "Conv_1": {"kernel": convs[1].weight.transpose(3, 2, 1, 0)},  # its rows are its columns
    }
    overlay = paint((ChannelsLast().apply, {"params": weights}), ChannelsFirst(convs), images)
    assert overlay.shades["convs.0"].text.startswith("same")
    assert overlay.remarks == {"convs.1": FIRST}


class Pair(nn.Layer):
    first: nn.Layer
    second: nn.Layer

    def __call__(self, x):
        return self.second(self.first(x))


class PairThatAdds(Pair):
    def __call__(self, x):
        x = x + self.first(x)
        return x + self.second(x)


def test_a_learner_may_add_the_residual_elsewhere():
    reference = Pair(nn.Residual(linear(0)), nn.Residual(linear(1)))
    assert not paint(PairThatAdds(linear(0), linear(1)), reference, X).remarks
    assert paint(PairThatAdds(linear(0), linear(2)), reference, X).remarks == {"second": FIRST}
    assert paint(reference, PairThatAdds(linear(0), linear(2)), X).remarks == {"second": FIRST}


def test_a_wrong_shape_is_marked_in_a_run_that_then_fails():
    reference = nn.Sequential([linear(0), linear(1), linear(2)])
    broken = nn.Sequential([linear(0), linear(1, outputs=3), linear(2)])
    overlay = paint(reference, broken, X)
    assert overlay.remarks == {"1": FIRST} and overlay.shades["1"].text == "other shape"
    overlay = paint(broken, reference, X)
    assert overlay.remarks == {"1": FIRST} and "other model fails part-way" in legend_text(overlay)


def test_masks_nan_and_integers_hide_no_difference():
    def masked(scale):
        return lambda x: jnp.where(x > 0, scale * x, jnp.finfo(x.dtype).min)

    shades = paint(nn.Sequential([masked(1)]), nn.Sequential([masked(2)]), X).shades
    assert number(shades["0"]) == 0.5
    assert paint(nn.Sequential([jnp.abs]), nn.Sequential([jnp.sqrt]), X).shades["0"].text == "NaN"
    assert not paint(nn.Sequential([jnp.sqrt]), nn.Sequential([jnp.sqrt]), X).remarks
    counts = jnp.array([10**8, 0])
    assert paint(nn.Sequential([jnp.abs]), nn.Sequential([lambda x: x + 1]), counts).remarks


def test_rounding_that_a_layer_magnifies_is_ignored_but_a_mistake_after_it_is_not():
    def waves(weight, last):
        return nn.Sequential([nn.Linear(weight), jnp.sin, last])

    weight = 500 * linear(0, 4, 64).weight  # the sine of a large number keeps few of its digits
    rounded = jnp.nextafter(weight, 0)
    last = linear(1, 64, 4)
    outputs = [jnp.sin(one @ X) for one in (weight, rounded)]
    assert distance(*outputs) > 1e-5

    overlay = paint(waves(rounded, last), waves(weight, last), X)
    assert not overlay.remarks and "magnify rounding" in legend_text(overlay)
    broken = waves(rounded, jt.select(last, "weight").apply(nudged))
    assert paint(broken, waves(weight, last), X).remarks == {"2": FIRST}


class Subtracting(Pair):
    def __call__(self, x):
        return self.first(x) - self.second(x)


class Flipped(Pair):
    def __call__(self, x):
        return -(self.first(x) - self.second(x))


def test_a_mistake_after_the_last_layer_is_marked_at_the_output():
    overlay = paint(Flipped(linear(0), linear(1)), Subtracting(linear(0), linear(1)), X)
    assert overlay.remarks == {"output:output": FIRST}
    assert number(overlay.shades["output:output"]) == 2  # ‖a + a‖ ÷ ‖a‖
    assert overlay.shades["first"].text == overlay.shades["second"].text == "same"


def test_each_part_of_a_result_has_its_own_difference():
    def scaling(factor):
        return lambda x: (jnp.ones(2), jnp.sin(x), {"a": x + 1, "b": factor * x})

    overlay = paint(scaling(4), scaling(3), X)
    assert overlay.remarks == {"output:output.2": FIRST}
    assert overlay.shades["output:output.1"].text == "same"
    assert number(overlay.shades["output:output.2"]) == 0.25


class Mapped(Pair):
    def __call__(self, rows):
        return jax.vmap(lambda x: self.first(x) + self.second(x))(rows)


def test_a_folded_frame_shows_the_largest_value_of_the_layers_that_it_hides():
    rows = jnp.stack([X, 2 * X, -X])
    first = nn.Sequential([lambda x: 100 * x, jnp.tanh])  # what a layer hides does not count
    painter = Painter(Mapped(first, linear(1)), rows)
    inspection = painter.session.inspection
    flow = trace_flow(inspection.outline, inspection.model_input)
    [frame] = [node for node in flow.nodes.values() if node.kind == FlowKind.FRAME]
    shown = shown_nodes(flow, top_view(flow).folding(flow, frame.id))

    def number_of_frame(colour_by):
        colours = painter.session.colours
        colours.choose(colour_by, inspection)
        return number(colours.overlay(inspection, flow, colours.chosen, shown).shades[frame.id])

    sizes = [np.sqrt(np.mean(layer(rows) ** 2)) for layer in (first, linear(1))]
    assert number_of_frame("activations") == about(max(sizes))
    expected = distance(linear(1)(rows), linear(2)(rows))
    assert number_of_frame(Mapped(first, linear(2))) == about(expected)
