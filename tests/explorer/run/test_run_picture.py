"""A saved notebook shows the Run tab's last results."""

import html
import re

import jax
import jax.numpy as jnp

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.explorer.run import run_picture
from jaxtutor.explorer.tab_pictures import MAX_PICTURE_BYTES
from tests.explorer.asking import ask, edit
from tests.explorer.run.test_prompt_continuing import LETTERS, continued, text_of
from tests.explorer.run.test_prompt_patching import patched


def saved(view, open_view="Predictions"):
    view._view_state = {"tab": "Run", "run.tab": open_view}
    return view._repr_html_()


def as_text(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def test_every_result_is_saved_with_its_code_and_the_open_one_comes_first(model, monkeypatch):
    view = jt.show(model, "<b>'\n", tokenizer=LETTERS)
    assert "no results yet" in saved(view)
    edit(view, "remove", "blocks.0.attention")
    for operation in ("predictions", "attention", "lens"):
        ask(view, operation)
    ask(view, "attention_over_text", source={"kind": "attention", "layer": 0, "head": 2})
    patching = patched(view, other='<i>"a')
    continuing = continued(view, tokenCount=3)

    markup = saved(view, "Patching")
    text = as_text(markup)
    titles = re.findall(r"<details class='jt-still-run'( open)?><summary><b>(.*?)<", markup)
    assert titles[0] == (" open", "Patching") and len(titles) == 3
    assert "<i>" not in markup and "<b>'" not in markup
    assert patching["code"].strip() in text and continuing["code"].strip() in text
    cells = [cell for row in patching["figure"]["grids"][0]["cells"] for cell in row]
    assert len(cells) == 8 and all(cell["description"] in html.unescape(markup) for cell in cells)
    assert all(f"<b>'\n{text_of(continuing[side])}" in text for side in ("before", "after"))
    for tree in (model, view.tree):
        assert f"{jax.nn.softmax(tree(LETTERS.encode(continuing['prompt']))[-1]).max():.1%}" in text
    assert "Layer 1, head 2, after the edits" in as_text(saved(view, "Attention"))
    assert as_text(saved(view, "Logit lens")).count("Bold agrees with the last block") == 2

    monkeypatch.setattr(run_picture, "_MAX_BYTES", 100)
    text = as_text(saved(view, "Patching"))
    strongest = max(cells, key=lambda cell: abs(cell["value"]))
    assert f"strongest effects:\n{strongest['description']}" in text
    assert patching["code"].strip() in text

    edit(view, "zero", "norm")
    text = as_text(saved(view, "Patching"))
    assert "has changed since this was measured" in text
    assert "continue_text" not in text and "mean loss" not in text


def test_many_large_results_stay_within_the_size_of_a_snapshot(model):
    view = jt.show(model, "abcde", tokenizer=LETTERS)
    edit(view, "remove", "blocks.0.attention")
    ask(view, "predictions")
    ask(view, "lens")
    patched(view)
    # They are made as large as those of a model with 30 blocks, without running one.
    session = view._session
    for table in session.last_result("lens").values():
        table["stages"] = 8 * table["stages"]
    [grid] = session.experiments.describe_patching(session.inspection)["figure"]["grids"]
    grid["cells"] = 32 * grid["cells"]
    grid["rowLabels"] = 32 * grid["rowLabels"]
    for open_view in ("Patching", "Logit lens"):
        saved(view, open_view)
        picture = run_picture.run_picture(session)
        assert len(picture.encode()) < MAX_PICTURE_BYTES
        assert "def patch_each_head" in picture and "What follows" in picture
    assert re.search("the last [1-4] of 5 tokens", picture)


def test_another_model_saves_its_output_or_its_error():
    view = jt.show(nn.Lambda(jnp.sin), jnp.ones(3))
    ask(view, "activation", row="")
    assert "f32[3]" in run_picture.run_picture(view._session)
    failing = jt.show(nn.Lambda(lambda x: x @ jnp.ones(7)), jnp.ones(3))
    assert "TypeError" in run_picture.run_picture(failing._session)
