"""`jt.show` draws a sweep, an attribution and a lens as labelled grids."""

import gc
import json
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.data.tokenizers import CharTokenizer
from jaxtutor.explorer.results import grids
from tests.support import close
from tests.training.tiny import transformer

TOKENS = np.array([3, 1, 4, 1, 5])
HEADS = "blocks.*.attention.heads"
TOKENIZER = CharTokenizer("".join(map(chr, range(ord("A"), ord("A") + 50))))


def last_logit(logits):
    return logits[-1, 7]


@pytest.fixture(scope="module")
def parts(model):
    return jt.logit_attribution(model, TOKENS, 7, against=8)


def values_in(grid):
    return [[cell["value"] for cell in row if cell] for row in grid["cells"]]


def send(view, **message):
    """Sends a message as the browser does, and returns the replies."""
    replies = []
    view.send = replies.append
    view._on_message(view, message, [])
    return [reply["text"] for reply in replies]


def test_an_attribution_is_one_grid_of_layers_by_heads_at_the_chosen_token(parts):
    view = jt.show(parts, tokenizer=TOKENIZER)
    assert view.tree is parts
    assert view._figure["title"] == "Direct effect on the logit of “H” − “I”"
    for position in (4, 2):
        [grid] = view._figure["grids"]
        assert grid["rowLabels"] == ["0", "1", "2"]
        assert grid["columnLabels"] == ["0", "1", "2", "3", "", "mlp"]
        for layer, row in enumerate(values_in(grid)):
            heads = parts[f"blocks.{layer}.attention.heads"][position].tolist()
            assert row == [*heads, parts[f"blocks.{layer}.mlp"][position]]
        extras = {name: cell["value"] for name, cell in view._figure["extras"]}
        assert extras == {name: parts[name][position] for name in ("embed", "rest")}
        largest = max(abs(share[position]).max() for share in parts.values())
        assert view._figure["scale"]["radius"] == largest

        exact = grid["cells"][1][2]["description"].rpartition(" ")[2].replace("−", "-")
        assert np.float32(exact) == parts["blocks.1.attention.heads"][position, 2]
        send(view, kind="choose", name="position", index=2)


def test_layer_10_is_drawn_after_layer_9_whatever_order_the_paths_are_in():
    sorted_as_text = {f"blocks.{layer}.attention.heads": np.full(2, layer) for layer in range(12)}
    sorted_as_text = jax.tree.map(np.float32, sorted_as_text)
    [grid] = jt.show(sorted_as_text)._figure["grids"]
    assert values_in(grid) == [[layer, layer] for layer in range(12)]


def test_a_sweep_of_heads_and_positions_shows_changes_from_the_plain_call(model):
    effects = jt.sweep(model, {HEADS: 0.0}, TOKENS, metric=last_logit, over=["position", "head"])
    changes = np.stack(list(effects.values())) - last_logit(model(TOKENS))  # layer, position, head
    by_token, by_head = jt.show(effects, TOKENIZER)._figure["grids"]
    assert by_token["columnLabels"] == list("DBEBF")
    close(np.abs(values_in(by_token)), abs(changes).max(axis=2))
    strongest_position = abs(changes).max(axis=(0, 2)).argmax()
    close(np.array(values_in(by_head)), changes[:, strongest_position])


def test_a_sweep_of_a_stack_has_a_row_for_each_layer(model):
    stacked = jt.select(model, "blocks").apply(nn.Stack.of)
    effects = jt.sweep(stacked, {"blocks.each.mlp@MLP": 0.0}, TOKENS, metric=last_logit)
    [grid] = jt.show(effects)._figure["grids"]
    ablated = [jt.ablate(model, f"blocks.{layer}.mlp@MLP")(TOKENS) for layer in range(3)]
    changes = [[last_logit(logits) - last_logit(model(TOKENS))] for logits in ablated]
    close(np.array(values_in(grid)), np.array(changes))


def test_a_lens_names_each_stages_guess_and_leaves_out_padding(model, monkeypatch):
    monkeypatch.setattr(grids, "MAX_COLUMNS", 3)
    tokens, mask = jt.pad([TOKENS.tolist(), [9, 2]])
    view = jt.show(jt.logit_lens(model, tokens, mask), tokenizer=TOKENIZER)
    assert view._figure["grids"][0]["columnLabels"] == list("EBF")
    send(view, kind="choose", name="page", index=1)
    assert view._figure["grids"][0]["columnLabels"] == list("DB")

    send(view, kind="choose", name="example", index=1)
    [grid] = view._figure["grids"]
    chances = jax.nn.softmax(model(np.array([9, 2])))
    assert (grid["rowLabels"], grid["columnLabels"]) == (["embed", "0", "1", "2"], ["J", "C"])
    assert "".join(cell["text"] for cell in grid["cells"][-1]) == TOKENIZER.decode(
        chances.argmax(-1)
    )
    close(np.array(values_in(grid)[-1]), chances.max(-1))


def test_probabilities_that_the_user_made_get_no_second_softmax(model):
    chances = jax.tree.map(jax.nn.softmax, jt.logit_lens(model, TOKENS))
    [grid] = jt.show(chances)._figure["grids"]
    assert values_in(grid)[0] == chances["embed"].max(-1).tolist()


def test_gradients_are_a_tree_until_one_number_is_left_for_each_head():
    model = transformer(layers=2)
    acts, grads = jt.activation_grads(model, HEADS, TOKENS, metric=last_logit)
    assert "grids" not in getattr(jt.show(grads), "_figure", {})
    effects = jax.tree.map(lambda act, grad: (act * grad).sum((0, 2)), acts, grads)
    [grid] = jt.show(effects)._figure["grids"]
    assert grid["columnTitle"] == "head"
    assert values_in(grid) == [effect.tolist() for effect in effects.values()]


def test_nan_and_inf_are_named_and_do_not_stretch_the_scale():
    result = {"blocks.0.attention.heads": jnp.array([np.nan, np.inf, -np.inf, 1.89, -0.5])}
    figure = json.loads(json.dumps(jt.show(result)._figure, allow_nan=False))
    assert values_in(figure["grids"][0])[0][:3] == ["nan", "inf", "-inf"]
    assert figure["scale"]["radius"] == pytest.approx(1.89)
    hovers = re.findall(r"<td title='[^']*: ([^']*)'", jt.to_html(result))
    assert hovers == ["nan", "inf", "−inf", "1.89", "−0.5"]


def test_paths_stay_text_in_a_page():
    page = jt.to_html({"<script>'\"\n.heads": np.ones(2)})
    assert "<script" not in page and "&lt;script&gt;&#39;&#34;" in page


def test_a_tokenizer_is_known_from_the_explorer_even_for_an_edit_of_the_model(model):
    mine = jax.tree.map(jnp.copy, model)
    assert jt.show(jt.logit_lens(mine, TOKENS))._figure["grids"][0]["columnLabels"] == list("01234")
    jt.show(mine, tokenizer=TOKENIZER).close()
    lens = jt.logit_lens(jt.ablate_heads(mine, [(0, 0)]), TOKENS)
    assert jt.show(lens)._figure["grids"][0]["columnLabels"] == list("DBEBF")


def test_a_click_picks_the_head_only_in_the_explorer_of_its_own_model(model, monkeypatch):
    mine = jax.tree.map(jnp.copy, model)
    monkeypatch.setattr(sys.modules["__main__"], "mine", mine, raising=False)
    view = jt.show(jt.logit_attribution(mine, TOKENS, 7))
    other = jt.show(model)
    click = {"kind": "pick", "path": "blocks.2.attention.heads", "head": 3}
    assert "`jt.show(mine)`" in send(view, **click)[0]

    explorer = jt.show(mine)
    send(view, **click)
    assert (explorer.selection.paths, explorer._picked_head) == ([click["path"]], 3)
    assert other.selection.paths == []
    explorer.selection = "norm"
    assert explorer._picked_head is None

    explorer.close()
    monkeypatch.undo()
    del mine
    gc.collect()
    assert "no longer in memory" in send(view, **click)[0]


def test_a_click_finds_the_one_row_of_a_stacks_layers(model):
    stacked = jt.select(model, "blocks").apply(nn.Stack.of)
    explorer = jt.show(stacked)
    send(jt.show(jt.logit_lens(stacked, TOKENS)), kind="pick", path="blocks.1", head=None)
    assert explorer.selection.paths == ["blocks.each"]
