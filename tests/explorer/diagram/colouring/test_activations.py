import base64
import io
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.explorer.diagram.colouring.probed_call import ProbedCall
from jaxtutor.explorer.diagram.colouring.thumbnails import shrink
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.run.model_input import ModelInput
from tests.explorer.diagram import models
from tests.explorer.diagram.colouring.painting import Painter, about, legend_text, number, paint
from tests.explorer.diagram.models import linear

TOKENS = np.array([3, 1, 4, 1, 5])
X = jnp.array([0.5, -1.0, 2.0, 0.25])


def rms(*arrays):
    numbers = np.concatenate([np.asarray(array).astype(np.float64).ravel() for array in arrays])
    return np.sqrt(np.mean(numbers**2))


def test_sizes_agree_with_a_capture(model):
    painter = Painter(model, TOKENS)
    shades = painter.paint("activations", opened=["blocks.1.attention"]).shades
    boxes = {
        "blocks.2": "blocks.2",
        "blocks.1.attention.pattern": "blocks.1.attention.pattern",
        "blocks.1.mlp@MLP": "blocks.1.mlp",
        "blocks.1.mlp": painter.wrapper_id("blocks.1.mlp"),
    }
    for path, box in boxes.items():
        _, captured = jt.capture(model, path)(TOKENS)
        assert number(shades[box]) == about(rms(*captured.values()))


class Controlled(nn.Layer):
    twice: nn.Layer
    scanned: nn.Layer
    looped: nn.Layer
    taken: nn.Layer
    skipped: nn.Layer
    mapped: nn.Layer
    pick: nn.Layer

    def __call__(self, x):
        call = jax.jit(lambda layer, x: layer(x))  # which is traced only once for the two calls
        x = call(self.twice, call(self.twice, x))
        x, steps = jax.lax.scan(lambda x, _: (self.scanned(x), x), x, length=3)
        _, x = jax.lax.while_loop(
            lambda s: s[0] < 2, lambda s: (s[0] + 1, self.looped(s[1])), (0, x)
        )
        x = jax.lax.cond(x[0] < 1e9, self.taken, self.skipped, x)
        return self.pick(jax.vmap(self.mapped)(steps + x))


def test_sizes_in_control_flow_agree_with_a_plain_loop():
    model = Controlled(*[linear(seed) for seed in range(6)], nn.Lambda(jnp.argmax))
    shades = paint("activations", model, X).shades

    first = model.twice(X)
    steps = [model.twice(first)]
    for _ in range(3):
        steps.append(model.scanned(steps[-1]))
    looped = [model.looped(steps[-1]), model.looped(model.looped(steps[-1]))]
    taken = model.taken(looped[-1])
    expected = {
        "twice": rms(first),
        "twice#2": rms(steps[0]),
        "scanned": rms(*steps[1:]),
        "looped": rms(*looped),
        "taken": rms(taken),
        "mapped": rms(*[model.mapped(step + taken) for step in steps[:3]]),
    }
    for box, size in expected.items():
        assert number(shades[box]) == about(size)
    assert (shades["skipped"].text, shades["pick"].text) == ("not run", "integers")


def test_low_precision_neither_overflows_nor_rounds_the_sum():
    x = jnp.asarray(np.random.default_rng(0).normal(size=50_000) * 1e30, jnp.bfloat16)
    shades = paint("activations", nn.Sequential([jnp.negative, jnp.abs]), x).shades
    assert number(shades["0"]) == about(rms(x))


def test_linen_modules_agree_with_their_intermediates():
    apply, variables, images = models.linen_net()
    _, state = apply(variables, images, capture_intermediates=True)
    [expected] = state["intermediates"]["LinenBlock_2"]["__call__"]
    shades = paint("activations", apply, variables, images).shades
    assert number(shades["LinenBlock_2"]) == about(rms(expected))


def test_haiku_modules_and_effects_are_measured():
    apply, weights, x = models.haiku_net()
    assert number(paint("activations", apply, weights, x).shades["head"]) == about(
        rms(apply(weights, x))
    )

    model, sequence = models.all_four_effects()
    (output, _), _ = model(sequence)
    assert number(paint("activations", model, sequence).shades["head"]) == about(rms(output))


def test_a_failing_run_is_coloured_as_far_as_it_goes():
    model = nn.Sequential([linear(0), linear(1, inputs=3), linear(2)])
    overlay = paint("activations", model, X, values=True)
    assert list(overlay.shades) == list(overlay.thumbnails) == ["0"]
    assert number(overlay.shades["0"]) == about(rms(model[0](X)))
    assert "fails part-way" in legend_text(overlay)


def test_a_token_that_the_model_refuses_gives_no_made_up_numbers(model):
    overlay = paint("nan", model, [1, 999])
    assert not overlay.shades and not overlay.remarks and "fails part-way" in legend_text(overlay)
    with pytest.raises(ValueError, match="no gradient.*999"):
        paint("gradients", model, [1, 999])


def test_a_run_keeps_only_the_arrays_that_are_still_needed():
    probed = ProbedCall(Outline(nn.Sequential([linear(0)] * 30)), ModelInput((X,)))
    outputs = []
    for event in probed.run():
        outputs += [weakref.ref(array) for array in event.outputs or ()]
        assert len({id(output()) for output in outputs if output() is not None}) <= 3
    assert len(outputs) == 31


def test_a_very_long_scan_is_refused_at_once():
    class Long(nn.Layer):
        step: nn.Layer

        def __call__(self, x):
            return jax.lax.scan(lambda x, _: (self.step(x), None), x, length=10**7)[0]

    with pytest.raises(ValueError, match="too many to watch"):
        paint("activations", Long(linear()), X)


def test_the_model_runs_again_only_when_something_has_changed(monkeypatch):
    runs = []
    run = ProbedCall.run
    monkeypatch.setattr(ProbedCall, "run", lambda *args: runs.append(1) or run(*args))
    settings = {"gain": 2.0, "offset": np.zeros(4, np.float32)}
    inner = nn.Sequential([lambda x: settings["gain"] * x + settings["offset"], jnp.abs])
    painter = Painter(nn.Sequential([inner, jnp.negative]), X)

    assert number(painter.paint("activations", opened=[]).shades["0"]) == about(2 * rms(X))
    painter.paint("activations", opened=["0"], values=True)
    painter.paint("nan")
    assert len(runs) == 1
    settings["gain"] = 3.0
    assert number(painter.paint("activations").shades["0"]) == about(3 * rms(X))
    settings["offset"] += 1
    assert number(painter.paint("activations").shades["0"]) == about(rms(3 * X + 1))


# NaN


def test_nan_is_marked_where_it_first_appears():
    model = nn.Sequential([jnp.abs, nn.Sequential([jnp.negative, jnp.sqrt]), jnp.square])
    overlay = paint("nan", model, X)
    assert list(overlay.remarks) == [jt.find_nan(model, X).path] == ["1.1"]
    assert overlay.remarks["1.1"] == "first NaN, from sqrt"
    assert {box for box, shade in overlay.shades.items() if shade.colour == "red"} == {
        "",
        "1",
        "1.1",
        "2",
    }
    assert paint("nan", model, X, opened=[]).remarks == {"1": "first NaN, from sqrt: 1"}


def test_nan_in_weights_is_told_from_nan_in_activations(model):
    broken = jt.select(model, "blocks.1.mlp.up.weight").apply(lambda w: w.at[0, 0].set(jnp.nan))
    overlay = paint("nan", broken, TOKENS, opened=["blocks.1.mlp"])
    assert overlay.remarks == {"blocks.1.mlp.up": "first NaN, from weights"}
    assert overlay.shades["blocks.1.mlp.up"].text == "NaN in weights"
    assert overlay.shades["blocks.1.mlp.down"].text == "NaN"
    assert "blocks.1.mlp.norm" not in overlay.shades


def test_nan_in_a_weight_that_is_not_used_marks_no_activation(model):
    broken = jt.select(model, "embed.position_table").apply(lambda w: w.at[7].set(jnp.nan))
    overlay = paint("nan", broken, TOKENS, opened=[])
    assert not overlay.remarks and list(overlay.shades) == ["embed"]


def test_nan_is_found_in_an_operation_in_a_turn_and_in_the_input():
    painter = Painter(lambda x: jnp.tanh(jnp.log(jnp.sin(x))), X)
    [marked] = painter.paint("nan").remarks
    assert painter.flow.nodes[marked].label == "log"

    class Falling(nn.Layer):
        root: nn.Layer

        def __call__(self, x):
            return jax.lax.scan(lambda x, _: (x - 1, self.root(x)), x, length=6)[1]

    remarks = paint("nan", Falling(nn.Lambda(jnp.sqrt)), jnp.array(2.5)).remarks
    assert remarks == {"root": "first NaN at turn 4 of 6, from sqrt"}
    remarks = paint("nan", nn.Sequential([jnp.abs]), X * jnp.nan).remarks
    assert list(remarks.values()) == ["NaN in the input"]


def test_an_inf_that_comes_before_the_nan_is_marked_too():
    model = nn.Sequential([lambda x: 1 / (0 * x), jnp.abs, lambda x: x - x])
    assert paint("nan", model, X).remarks == {"0": "first inf", "2": "first NaN, from −"}
    assert paint("nan", linear(), X).legend.title.startswith("No NaN")


# Thumbnails


def test_a_thumbnail_shows_the_strongest_head_at_each_place(model):
    path = "blocks.0.attention.pattern"
    url = paint(None, model, TOKENS, opened=["blocks.0.attention"], values=True).thumbnails[path]
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))
    _, captured = jt.capture(model, path)(TOKENS)
    expected = np.maximum(np.asarray(captured[path]).max(axis=0), 0.06)
    np.testing.assert_allclose(pixels[..., 3] / 255, expected, atol=0.01)


@pytest.mark.parametrize("shape", [(), (500,), (100, 70), (2, 30, 30, 3), (1, 5, 1), (3, 4, 5)])
@pytest.mark.parametrize("outlier", [-9.0, np.nan])
def test_a_thumbnail_hides_no_outlier(shape, outlier):
    array = np.ones(shape, np.float32)
    array.flat[array.size // 3] = outlier
    table = shrink(array, ())
    assert table.ndim == 2 and max(table.shape) <= 24
    np.testing.assert_array_equal(table[table != 1], [outlier])
